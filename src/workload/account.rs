//! What a producer wrote and what a reader saw, partition by partition. The verdict sets the two side by side.

use std::collections::BTreeMap;

use oms_protocol::batch::Record;
use serde::{Deserialize, Serialize};

use super::sequences::{Arrival, Sequences};
use super::stamp::Stamp;

/// A compacted topic could otherwise cost a range for every other record.
const RANGES_MAX: usize = 1 << 14;

/// What a job hands in when it ends.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Account {
    pub written: Vec<Written>,
    pub seen: Vec<Seen>,
}

impl Account {
    pub fn add(&mut self, other: Self) {
        self.written.extend(other.written);
        self.seen.extend(other.seen);
    }
}

/// One producer's records in one partition.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Written {
    pub topic: String,
    pub partition: i32,
    pub producer: u32,
    pub acknowledged: Sequences,
    /// Those that are known not to be in the log.
    pub failed: Sequences,
    /// The lowest at which a batch was acknowledged, if a broker said.
    pub lowest_offset: Option<i64>,
    /// Where the last acknowledged batch ended, if the broker said.
    pub end_offset: Option<i64>,
    /// When records waited and none was acknowledged, in microseconds on the run's clock.
    pub gaps: Vec<(u64, u64)>,
}

/// The run's records that one reader saw in one partition.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Seen {
    pub topic: String,
    pub partition: i32,
    pub consumed: u64,
    pub duplicated: u64,
    pub reordered: u64,
    /// By producer.
    pub sequences: BTreeMap<u32, Sequences>,
    pub lowest_offset: i64,
    /// One more than the highest.
    pub end_offset: i64,
    /// Whether an offset came twice, after a rebalance or a truncation.
    pub has_gone_back: bool,
    /// Whether there were too many gaps to keep track of.
    pub has_overflowed: bool,
}

impl Seen {
    /// Enters `record`, and returns when it was due, if it is one of `run`'s.
    #[inline]
    pub fn enter(&mut self, run: u64, record: &Record<'_>) -> Option<u64> {
        // After a truncation, it may be someone else's record that takes the place of one of ours.
        let is_read_again = record.offset < self.end_offset;
        self.has_gone_back |= is_read_again;
        let stamp = Stamp::find(record.headers, run)?;
        if self.consumed == 0 || is_read_again {
            self.lowest_offset = if self.consumed == 0 { record.offset } else { self.lowest_offset.min(record.offset) };
        }
        self.end_offset = self.end_offset.max(record.offset + 1);
        self.consumed += 1;
        let sequences = self.sequences.entry(stamp.producer).or_default();
        if sequences.ranges().len() >= RANGES_MAX {
            self.has_overflowed = true;
            return Some(stamp.due_micros);
        }
        match sequences.insert(stamp.sequence) {
            Arrival::InOrder => {}
            // Reading an offset twice says nothing about the log.
            _ if is_read_again => {}
            Arrival::Late => self.reordered += 1,
            Arrival::Repeated => self.duplicated += 1,
        }
        Some(stamp.due_micros)
    }
}

#[cfg(test)]
mod tests {
    use oms_protocol::batch::{HeaderBuffer, Headers};

    use super::super::stamp::HEADER;
    use super::*;

    #[test]
    fn a_strangers_record_in_the_place_of_ours_shows_that_the_log_was_cut() {
        let mut stamped = HeaderBuffer::default();
        stamped.push(HEADER.as_bytes(), Some(&Stamp { run: 7, producer: 0, sequence: 0, due_micros: 5 }.encode()));
        let record = |offset, headers| Record { offset, timestamp_ms: 0, key: None, value: None, headers };
        let mut seen = Seen::default();
        assert_eq!(seen.enter(7, &record(90, stamped.headers())), Some(5));
        assert_eq!(seen.enter(7, &record(91, Headers::NONE)), None);
        assert!(!seen.has_gone_back);
        seen.enter(7, &record(90, Headers::NONE));
        assert!(seen.has_gone_back);
    }
}
