//! Which records a producer sends, when, and where.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use crate::payloads::Rotation;
use crate::{BATCH_ROOM, Payloads, ProduceOptions, RECORD_OVERHEAD};

/// At an unlimited rate, timing every record would cost the peer CPU.
const SAMPLE_EVERY: u64 = 1024;
const LONGEST_SLEEP: Duration = Duration::from_millis(1);
const NANOS_PER_SECOND: u64 = 1_000_000_000;

pub struct Record {
    pub key: Option<&'static [u8]>,
    pub value: &'static [u8],
    /// When its latency began, if that counts.
    pub timed_from: Option<Instant>,
}

impl Record {
    /// What it takes of [`BATCH_ROOM`].
    #[inline]
    pub fn batch_bytes(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.len() + RECORD_OVERHEAD
    }
}

/// One round's records, in order.
pub struct Load {
    keys: Rotation,
    values: Rotation,
    taken: u64,
    total: u64,
    rate: Option<NonZeroU64>,
    start: Instant,
}

impl Load {
    /// The first record is due now.
    pub fn start(options: &ProduceOptions, payloads: Payloads) -> Self {
        let (total, rate) = (options.num_records, options.throughput);
        Self { keys: payloads.keys(), values: payloads.values(), taken: 0, total, rate, start: Instant::now() }
    }

    pub fn is_exhausted(&self) -> bool {
        self.taken == self.total
    }

    /// How many records are due and not yet taken.
    pub fn due(&self) -> u64 {
        let due_by_now = self.rate.map_or(u64::MAX, |rate| {
            (self.start.elapsed().as_nanos() * u128::from(rate.get()) / u128::from(NANOS_PER_SECOND)) as u64 + 1
        });
        due_by_now.min(self.total) - self.taken
    }

    /// How long to sleep when nothing is due.
    pub fn pause(&self) -> Duration {
        let until_due = |rate| self.due_time(rate).saturating_duration_since(Instant::now());
        self.rate.map_or(Duration::ZERO, until_due).min(LONGEST_SLEEP)
    }

    /// The next record. The first fifth at a fixed rate is warm-up.
    #[inline]
    pub fn take(&mut self) -> Record {
        let timed_from = match self.rate {
            Some(rate) => (self.taken >= self.total / 5).then(|| self.due_time(rate)),
            None => self.taken.is_multiple_of(SAMPLE_EVERY).then(Instant::now),
        };
        self.taken += 1;
        Record { key: self.keys.next(), value: self.values.next().expect("there is at least one value"), timed_from }
    }

    fn due_time(&self, rate: NonZeroU64) -> Instant {
        self.start + Duration::from_nanos(self.taken * NANOS_PER_SECOND / rate)
    }
}

/// Sticky partitioning for calls that take a partition: one batch's worth to each in turn.
pub struct StickyPartition {
    partitions: i32,
    partition: i32,
    batch_bytes: usize,
}

impl StickyPartition {
    pub fn new(partitions: i32) -> Self {
        Self { partitions, partition: 0, batch_bytes: 0 }
    }

    pub fn current(&self) -> i32 {
        self.partition
    }

    /// Where `record` goes: the current partition, unless its batch would overflow.
    #[inline]
    pub fn place(&mut self, record: &Record) -> i32 {
        self.batch_bytes += record.batch_bytes();
        if self.batch_bytes > BATCH_ROOM {
            self.partition = (self.partition + 1) % self.partitions;
            self.batch_bytes = record.batch_bytes();
        }
        self.partition
    }
}
