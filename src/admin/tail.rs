//! Finds where the last records of partitions begin.
//!
//! Offsets do not tell: markers, aborted records and compaction leave gaps. So records are counted, in ranges that
//! go back from the end and grow. That takes no memory for each record.

use std::ops::Range;

use super::cluster::Cluster;
use super::range_reader::{RangeReader, Visit, sampling};
use super::shape::ByPartition;
use crate::error::Result;

const DEPTH_FACTOR: i64 = 4;

impl Cluster {
    /// Moves the start of each range up, so that it holds at most `records` records at the configured isolation.
    pub fn keep_tails(&mut self, ranges: &mut ByPartition<Range<i64>>, records: u64) -> Result<()> {
        let mut reader = RangeReader::isolated(&sampling(&self.config), self.config.isolation)?;
        // What has not been counted, and how many records are still wanted from it.
        let mut unread =
            ByPartition::from_iter(ranges.iter().map(|(at, range)| (at.clone(), (range.clone(), records))));
        let mut overshot = ByPartition::new();
        let mut surplus = ByPartition::new();
        let mut depth = i64::try_from(records).unwrap_or(i64::MAX);
        while !unread.is_empty() {
            let last_part = |rest: &Range<i64>| rest.start.max(rest.end.saturating_sub(depth))..rest.end;
            let round = ByPartition::from_iter(unread.iter().map(|(at, (rest, _))| (at.clone(), last_part(rest))));
            let mut counts = vec![0; round.len()];
            reader.read_by_place(&round, |place, _| {
                counts[place] += 1;
                Ok(Visit::Next)
            })?;
            for ((at, part), count) in round.into_iter().zip(counts) {
                let (rest, wanted) = unread.remove(&at).expect("the round was made from it");
                ranges.entry(at.clone()).and_modify(|range| range.start = part.start);
                if count > wanted {
                    surplus.insert(at.clone(), count - wanted);
                    overshot.insert(at, part);
                } else if count < wanted && rest.start < part.start {
                    unread.insert(at, (rest.start..part.start, wanted - count));
                }
            }
            depth = depth.saturating_mul(DEPTH_FACTOR);
        }

        let mut skips = Vec::from_iter(surplus.values().map(|records| (*records, None)));
        reader.read_by_place(&overshot, |place, fetched| {
            let (records, last_skipped) = &mut skips[place];
            if *records > 0 {
                *records -= 1;
                *last_skipped = Some(fetched.record.offset);
            }
            Ok(Visit::Next)
        })?;
        for (at, (_, last_skipped)) in overshot.into_keys().zip(skips) {
            ranges.entry(at).and_modify(|range| range.start = last_skipped.map_or(range.start, |offset| offset + 1));
        }
        Ok(())
    }
}
