//! One partition: its batches, its leader, and the indexes that readers need.
//!
//! The batches cover `start_offset..end_offset` without a gap. An index entry goes when its batch does.

use std::cmp::Ordering;
use std::collections::VecDeque;

use oms_protocol::batch::{Batch, BatchHeader, Batches, Marker, RecordCursor, assign_offset};
use oms_protocol::code::Code;
use oms_protocol::compression::Inflater;

use super::producers::Producers;

/// What a batch costs besides its bytes: its slot in a half-empty deque, the allocator's header, an index entry.
const BATCH_OVERHEAD_BYTES: usize = 128;
/// A search by time gives the first offset of a batch that is larger once inflated.
const INFLATED_BYTES_MAX: usize = 32 << 20;

#[derive(Debug)]
pub(super) struct Stored {
    pub bytes: Box<[u8]>,
    pub next_offset: i64,
    /// Its rank by age among the batches of all partitions.
    pub arrival: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Aborted {
    pub producer_id: i64,
    pub first_offset: i64,
    marker_offset: i64,
    /// The last stable offset just before the marker. No transaction aborted later begins below it.
    stable_offset: i64,
}

#[derive(Debug, Clone, Copy)]
struct Term {
    epoch: i32,
    start_offset: i64,
}

#[derive(Debug)]
pub(super) struct Log {
    pub leader: i32,
    pub producers: Producers,
    /// The highest offset that a Fetch has asked for.
    pub fetched_offset: i64,
    /// The leader epochs, oldest first. The last is the current one.
    terms: Vec<Term>,
    start_offset: i64,
    end_offset: i64,
    batches: VecDeque<Stored>,
    /// In the order of their markers.
    aborted: VecDeque<Aborted>,
    memory_bytes: usize,
}

impl Log {
    pub fn new(leader: i32) -> Self {
        Self {
            leader,
            producers: Producers::default(),
            fetched_offset: 0,
            terms: vec![Term { epoch: 0, start_offset: 0 }],
            start_offset: 0,
            end_offset: 0,
            batches: VecDeque::new(),
            aborted: VecDeque::new(),
            memory_bytes: 0,
        }
    }

    pub fn start_offset(&self) -> i64 {
        self.start_offset
    }

    pub fn end_offset(&self) -> i64 {
        self.end_offset
    }

    pub fn last_stable_offset(&self) -> i64 {
        self.producers.first_unstable_offset().map_or(self.end_offset, |offset| offset.max(self.start_offset))
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// What the batches would take on a disk.
    pub fn batch_bytes(&self) -> usize {
        self.memory_bytes - self.batches.len() * BATCH_OVERHEAD_BYTES
    }

    pub fn leader_epoch(&self) -> i32 {
        self.terms.last().map_or(0, |term| term.epoch)
    }

    /// Checks that `node` leads, in the epoch that the client believes in. A negative epoch is no belief.
    pub fn check_leader(&self, node: i32, believed_epoch: i32) -> Result<(), Code> {
        match believed_epoch.cmp(&self.leader_epoch()) {
            Ordering::Less if believed_epoch >= 0 => Err(Code::FencedLeaderEpoch),
            Ordering::Greater => Err(Code::UnknownLeaderEpoch),
            _ if node != self.leader => Err(Code::NotLeaderOrFollower),
            _ => Ok(()),
        }
    }

    /// The leader epoch in which `offset` was written, or will be.
    pub fn epoch_at(&self, offset: i64) -> i32 {
        self.terms.iter().rfind(|term| term.start_offset <= offset).map_or(-1, |term| term.epoch)
    }

    /// The latest epoch of this log up to `epoch`, and the offset at which it ends. None if `epoch` is yet to come.
    pub fn end_of_epoch(&self, epoch: i32) -> Option<(i32, i64)> {
        let (through, after) = self.terms.split_at(self.terms.partition_point(|term| term.epoch <= epoch));
        let found = through.last().map_or(epoch, |term| term.epoch);
        match after.first() {
            Some(next) => Some((found, next.start_offset)),
            None => (found == epoch).then_some((epoch, self.end_offset)),
        }
    }

    /// Appends a checked batch and returns its base offset. Without an `arrival`, nothing of it is stored.
    pub fn append(&mut self, batch: &Batch<'_>, arrival: Option<u64>) -> i64 {
        let header = BatchHeader { base_offset: self.end_offset, ..batch.header };
        let aborted = self.track(&header, batch.records());
        self.end_offset = header.next_offset();
        if let Some(arrival) = arrival {
            let mut bytes = Box::<[u8]>::from(batch.bytes());
            assign_offset(&mut bytes, header.base_offset, self.leader_epoch());
            self.memory_bytes += bytes.len() + BATCH_OVERHEAD_BYTES;
            self.batches.push_back(Stored { bytes, next_offset: self.end_offset, arrival });
            self.aborted.extend(aborted);
        } else {
            self.start_offset = self.end_offset;
        }
        header.base_offset
    }

    /// Updates the producer's state, and returns the transaction that the batch aborts.
    fn track(&mut self, header: &BatchHeader, records: &[u8]) -> Option<Aborted> {
        if !header.control {
            self.producers.record_data(header);
            return None;
        }
        let stable_offset = self.producers.first_unstable_offset().unwrap_or(header.base_offset);
        let first_offset = self.producers.record_marker(header)?;
        let producer_id = header.producer.id;
        let marker_offset = header.base_offset;
        let aborts = Marker::read(header, records) == Ok(Some(Marker::Abort));
        aborts.then_some(Aborted { producer_id, first_offset, marker_offset, stable_offset })
    }

    /// The batches from the one that holds `from`, as far as they end by `until`.
    pub fn read(&self, from: i64, until: i64) -> impl Iterator<Item = &Stored> + Clone {
        let first = self.batches.partition_point(|batch| batch.next_offset <= from);
        self.batches.range(first..).take_while(move |batch| batch.next_offset <= until)
    }

    /// The first record below `until` whose timestamp is `time_ms` or later. Only the batch that holds it is opened.
    pub fn offset_at(&self, time_ms: i64, until: i64) -> Option<i64> {
        let mut batches = self.read(self.start_offset, until).flat_map(|stored| Batches::new(&stored.bytes).flatten());
        let batch = batches.find(|batch| batch.header.max_timestamp_ms >= time_ms)?;
        let mut inflater = Inflater::new(INFLATED_BYTES_MAX);
        let records = inflater.inflate(batch.header.codec, batch.records()).unwrap_or_default();
        let mut cursor = RecordCursor::new(&batch.header);
        let found = std::iter::from_fn(|| cursor.next(records).ok()?).find(|record| record.timestamp_ms >= time_ms);
        Some(found.map_or(batch.header.base_offset, |record| record.offset))
    }

    /// The aborted transactions that overlap `from..until`.
    pub fn aborted(&self, from: i64, until: i64) -> impl Iterator<Item = &Aborted> {
        let first = self.aborted.partition_point(|aborted| aborted.marker_offset < from);
        let candidates = self.aborted.range(first..).take_while(move |aborted| aborted.stable_offset < until);
        candidates.filter(move |aborted| aborted.first_offset < until)
    }

    pub fn oldest(&self) -> Option<&Stored> {
        self.batches.front()
    }

    pub fn drop_oldest(&mut self) {
        let Some(batch) = self.batches.pop_front() else { return };
        self.memory_bytes -= batch.bytes.len() + BATCH_OVERHEAD_BYTES;
        self.start_offset = batch.next_offset;
        if self.aborted.front().is_some_and(|aborted| aborted.marker_offset < self.start_offset) {
            self.aborted.pop_front();
        }
        // Otherwise every partition would keep the room that it needed in its busiest hour.
        if self.batches.len() < self.batches.capacity() / 4 {
            self.batches.shrink_to(2 * self.batches.len());
            self.aborted.shrink_to(2 * self.aborted.len());
        }
    }
}

#[cfg(feature = "testing")]
impl Log {
    /// Begins a new leader epoch under `leader`.
    pub fn elect(&mut self, leader: i32) {
        let term = Term { epoch: self.leader_epoch() + 1, start_offset: self.end_offset };
        self.terms.retain(|earlier| earlier.start_offset < term.start_offset);
        self.terms.push(term);
        self.leader = leader;
    }

    /// Drops the batches that reach `offset` or beyond, and all that was learnt from them.
    pub fn truncate(&mut self, offset: i64) {
        let mut batches = std::mem::take(&mut self.batches);
        batches.retain(|batch| batch.next_offset <= offset);
        self.end_offset = batches.back().map_or(self.start_offset, |batch| batch.next_offset);
        self.fetched_offset = self.fetched_offset.min(self.end_offset);
        self.memory_bytes = batches.iter().map(|batch| batch.bytes.len() + BATCH_OVERHEAD_BYTES).sum();
        self.aborted.retain(|aborted| aborted.marker_offset < self.end_offset);
        self.producers = Producers::default();
        for batch in batches.iter().flat_map(|stored| oms_protocol::batch::Batches::new(&stored.bytes)).flatten() {
            self.track(&batch.header, batch.records());
        }
        self.batches = batches;
    }
}
