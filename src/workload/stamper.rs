//! Stamps a load's records, and keeps account of which were acknowledged, and of when a partition took none.
//!
//! Batches of one partition end in order, so counting their records tells which sequence numbers each had.

use std::ops::Range;
use std::time::Duration;

use oms_protocol::batch::{HeaderBuffer, NewRecord};
use oms_protocol::wire::{Encode, Writer};

use super::account::Written;
use super::receipt::leader_id;
use super::sequences::Sequences;
use super::stamp::{ClockOffset, HEADER, Stamp};
use super::table::PartitionTable;
use crate::client::Client;
use crate::client::metadata::TopicRef;
use crate::client::producer::{Outcome, Placement, Producer, Refusal, SettledBatch};
use crate::time::Time;

/// What a stamp adds to a record: its name and value, their lengths, and the growth of two other lengths.
const STAMP_BYTES_MAX: usize = HEADER.len() + 24 + 4;
/// A shorter wait for an acknowledgement is latency, unless the leader changed during it.
const GAP_MIN: Duration = Duration::from_millis(500);
/// For one partition. Beyond that, the longest are kept.
const GAPS_MAX: usize = 100;

/// What a source appends to.
pub(crate) trait Appender {
    /// As [`Producer::append`].
    fn append<V: Encode>(
        &mut self,
        client: &mut Client,
        topic: TopicRef,
        placement: Placement,
        record: &NewRecord<'_, V>,
        tag: u64,
    ) -> Result<(), Refusal>;
}

impl Appender for Producer {
    #[inline(always)]
    fn append<V: Encode>(
        &mut self,
        client: &mut Client,
        topic: TopicRef,
        placement: Placement,
        record: &NewRecord<'_, V>,
        tag: u64,
    ) -> Result<(), Refusal> {
        Producer::append(self, client, topic, placement, record, tag)
    }
}

pub(super) struct Stamper {
    run: u64,
    producer: u32,
    is_transactional: bool,
    clock_offset: ClockOffset,
    last_turn: Time,
    /// Before this the process itself was held up, which is no partition's gap.
    awake_since: Time,
    header: HeaderBuffer,
    lanes: PartitionTable<Lane>,
}

#[derive(Default)]
struct Lane {
    next_sequence: u64,
    /// The lowest sequence number whose batch has not ended.
    unsettled: u64,
    uncommitted: Sequences,
    written: Written,
    answered_at: Time,
    leader: Option<i32>,
}

/// Appends one record, which was `due` then.
pub(super) struct Stamping<'a> {
    pub stamper: &'a mut Stamper,
    pub producer: &'a mut Producer,
    pub due: Time,
}

struct Borrowed<'a, V>(&'a V);

impl<V: Encode> Encode for Borrowed<'_, V> {
    #[inline(always)]
    fn encoded_len(&self) -> usize {
        self.0.encoded_len()
    }

    #[inline(always)]
    fn encode(&self, out: &mut Writer<'_>) {
        self.0.encode(out);
    }
}

impl Appender for Stamping<'_> {
    #[inline(always)]
    fn append<V: Encode>(
        &mut self,
        client: &mut Client,
        topic: TopicRef,
        placement: Placement,
        record: &NewRecord<'_, V>,
        tag: u64,
    ) -> Result<(), Refusal> {
        let Stamper { run, producer, clock_offset, header, lanes, .. } = &mut *self.stamper;
        debug_assert!(record.headers[1].is_empty(), "the second run of headers is the stamp's");
        let stamped = |header| NewRecord {
            timestamp_ms: record.timestamp_ms,
            key: record.key,
            value: record.value.as_ref().map(Borrowed),
            headers: [record.headers[0], header],
        };
        let len = record.len_alone() + STAMP_BYTES_MAX;
        let partition = self.producer.place(client, topic, placement, record.key, len)?;
        let lane = lanes.entry(partition);
        let due_micros = clock_offset.run_micros(self.due);
        let stamp = Stamp { run: *run, producer: *producer, sequence: lane.next_sequence, due_micros };
        header.clear();
        header.push(HEADER.as_bytes(), Some(&stamp.encode()));
        self.producer.append(client, topic, Placement::Exactly(partition.index), &stamped(header.headers()), tag)?;
        lane.next_sequence += 1;
        Ok(())
    }
}

impl Stamper {
    pub fn new(run: u64, producer: u32, is_transactional: bool) -> Self {
        Self {
            run,
            producer,
            is_transactional,
            clock_offset: ClockOffset::default(),
            last_turn: Time::default(),
            awake_since: Time::default(),
            header: HeaderBuffer::default(),
            lanes: PartitionTable::default(),
        }
    }

    pub fn begin_turn(&mut self, now: Time, clock_offset: ClockOffset) {
        self.clock_offset = clock_offset;
        // A job has a turn every 250 ms at least.
        if now - std::mem::replace(&mut self.last_turn, now) > 2 * GAP_MIN {
            self.awake_since = now;
        }
    }

    pub fn settle(&mut self, client: &mut Client, batch: &SettledBatch) {
        let lane = self.lanes.entry(batch.partition);
        lane.answered_at = lane.answered_at.max(self.awake_since);
        lane.note_gap(client, batch, self.clock_offset);
        let manifest = &batch.manifest;
        // Refused records are taken out of their batch, and end before the rest of it.
        if matches!(batch.outcome, Outcome::Failed(_)) && manifest.refused.len() == manifest.records as usize {
            for stamp in manifest.refused.iter().filter_map(|record| Stamp::find(record.headers.headers(), self.run)) {
                lane.written.failed.add(stamp.sequence..stamp.sequence + 1);
            }
            return;
        }
        let mut left = u64::from(manifest.records);
        while left > 0 {
            let range = lane.next_unsettled(left);
            left -= range.end - range.start;
            match batch.outcome {
                Outcome::Acknowledged { .. } if self.is_transactional => lane.uncommitted.add(range),
                Outcome::Acknowledged { .. } => lane.written.acknowledged.add(range),
                Outcome::Failed(_) => lane.written.failed.add(range),
                Outcome::Unknown(_) => {}
            }
        }
        if let Outcome::Acknowledged { base_offset } = batch.outcome {
            lane.written.lowest_offset = lane.written.lowest_offset.into_iter().chain(base_offset).min();
            lane.written.end_offset = base_offset.map(|base| base.saturating_add(manifest.records.into()));
        }
    }

    /// The records of a transaction that did not commit count as neither: `read_uncommitted` shows them.
    pub fn end_transaction(&mut self, is_committed: bool) {
        for (_, lane) in self.lanes.iter_mut() {
            if is_committed {
                lane.written.acknowledged.add_all(&lane.uncommitted);
            }
            lane.uncommitted.clear();
        }
    }

    pub fn take_account(&mut self, client: &Client) -> Vec<Written> {
        let used = self.lanes.iter_mut().filter(|(_, lane)| lane.next_sequence > 0);
        Vec::from_iter(used.map(|(partition, lane)| Written {
            topic: client.metadata.name(partition.topic).to_owned(),
            partition: partition.index,
            producer: self.producer,
            ..std::mem::take(&mut lane.written)
        }))
    }
}

impl Lane {
    /// Takes up to `count` numbers in a row, past those of refused records.
    fn next_unsettled(&mut self, count: u64) -> Range<u64> {
        let failed = &self.written.failed;
        let start = match failed.range_from(self.unsettled) {
            Some(refused) if refused.start <= self.unsettled => refused.end,
            _ => self.unsettled,
        };
        self.unsettled = (start + count).min(failed.range_from(start).map_or(u64::MAX, |refused| refused.start));
        start..self.unsettled
    }

    fn note_gap(&mut self, client: &mut Client, batch: &SettledBatch, clock_offset: ClockOffset) {
        let now = client.now();
        let ready_at = batch.manifest.opened_at + client.context.config.linger;
        let wanted_at = batch.manifest.passed_over_since.unwrap_or(ready_at).min(now);
        let since = wanted_at.max(std::mem::replace(&mut self.answered_at, now));
        let leader = leader_id(client, batch.partition);
        let has_moved = leader >= 0 && self.leader.replace(leader).is_some_and(|former| former != leader);
        if has_moved || now - since >= GAP_MIN {
            let gaps = &mut self.written.gaps;
            gaps.push((clock_offset.run_micros(since), clock_offset.run_micros(now)));
            if gaps.len() > GAPS_MAX {
                gaps.sort_by_key(|(start, end)| std::cmp::Reverse(end - start));
                gaps.pop();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_of_a_batch_has_the_numbers_around_its_refused_records() {
        let mut lane = Lane::default();
        lane.written.failed = vec![(0, 1), (3, 5)].into();
        assert_eq!([5, 3, 2].map(|count| lane.next_unsettled(count)), [1..3, 5..8, 8..10]);
    }
}
