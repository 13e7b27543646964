//! Sums over all readings, which follow each change of one.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};

use super::partition::{Lease, Place, Reading, Validation};
use crate::client::metadata::PartitionRef;
use crate::time::Time;

/// What one reading adds to the [`Totals`]. The default is that of a partition which is not read.
#[derive(Clone, Copy, Default)]
pub(super) struct Status {
    lag: u64,
    held_back: u64,
    /// Whether all that is left to read is behind an open transaction.
    pub is_held: bool,
    is_unplaced: bool,
    is_validation_due: bool,
    pub is_unfinished: bool,
    is_uncommitted: bool,
    is_short: bool,
    /// Only compared, to notice a change.
    next_fetch: Option<(Lease, i64, i32, Time)>,
}

impl Reading {
    #[inline]
    pub(super) fn status(&self) -> Status {
        if self.place != Place::Known {
            // Until the group says more, all that the log holds may be unread.
            let likely_position = self.committed.or(self.origin).max(self.extent.start);
            return Status {
                lag: likely_position.map_or(0, |position| self.extent.lag(position)),
                held_back: self.extent.held_back(likely_position.unwrap_or(0)),
                is_unplaced: true,
                is_unfinished: true,
                ..Status::default()
            };
        }
        let lag = self.extent.lag(self.position);
        let held_back = self.extent.held_back(self.position);
        let next_fetch = (self.lease, self.fetch_offset, self.last_epoch, self.backoff.until());
        Status {
            lag,
            held_back,
            is_held: lag == 0 && held_back > 0 && self.position < self.end && !self.is_paused,
            is_unplaced: false,
            is_validation_due: self.validation == Validation::Due,
            is_unfinished: self.position < self.end || self.needs_range_check(),
            is_uncommitted: self.committed != Some(self.position),
            is_short: self.is_fetchable() && self.end != i64::MAX && (0..self.end).contains(&self.high_watermark),
            next_fetch: self.is_fetchable().then_some(next_fetch),
        }
    }
}

#[derive(Default)]
pub(super) struct Totals {
    /// Wide enough for any offsets that brokers may claim.
    pub lag: u128,
    /// By the index of a [`TopicRef`].
    pub lag_by_topic: Vec<u128>,
    pub held_back: u128,
    pub unfinished: usize,
    pub unplaced: BTreeSet<PartitionRef>,
    pub validations_due: BTreeSet<PartitionRef>,
    pub uncommitted: BTreeSet<PartitionRef>,
    pub short: BTreeSet<PartitionRef>,
    /// Those whose next fetch has changed since the fetcher last looked.
    pub changed: BTreeSet<PartitionRef>,
}

impl Totals {
    pub fn replace(&mut self, partition: PartitionRef, before: Status, after: Status) {
        self.lag = self.lag + u128::from(after.lag) - u128::from(before.lag);
        self.lag_by_topic.resize(self.lag_by_topic.len().max(partition.topic.index() + 1), 0);
        let of_topic = &mut self.lag_by_topic[partition.topic.index()];
        *of_topic = *of_topic + u128::from(after.lag) - u128::from(before.lag);
        self.held_back = self.held_back + u128::from(after.held_back) - u128::from(before.held_back);
        self.unfinished = self.unfinished + usize::from(after.is_unfinished) - usize::from(before.is_unfinished);
        let update = |set: &mut BTreeSet<PartitionRef>, was_in: bool, is_in: bool| {
            if is_in && !was_in {
                set.insert(partition);
            } else if was_in && !is_in {
                set.remove(&partition);
            }
        };
        update(&mut self.unplaced, before.is_unplaced, after.is_unplaced);
        update(&mut self.validations_due, before.is_validation_due, after.is_validation_due);
        update(&mut self.uncommitted, before.is_uncommitted, after.is_uncommitted);
        update(&mut self.short, before.is_short, after.is_short);
        if before.next_fetch != after.next_fetch {
            self.changed.insert(partition);
        }
    }
}

/// A reading that may be changed. The totals follow when this is dropped.
pub(in crate::client::consumer) struct ReadingMut<'a> {
    partition: PartitionRef,
    reading: &'a mut Reading,
    before: Status,
    totals: &'a mut Totals,
}

impl<'a> ReadingMut<'a> {
    #[inline]
    pub(super) fn new(partition: PartitionRef, reading: &'a mut Reading, totals: &'a mut Totals) -> Self {
        Self { partition, before: reading.status(), reading, totals }
    }
}

impl Deref for ReadingMut<'_> {
    type Target = Reading;

    #[inline]
    fn deref(&self) -> &Reading {
        self.reading
    }
}

impl DerefMut for ReadingMut<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Reading {
        self.reading
    }
}

impl Drop for ReadingMut<'_> {
    #[inline]
    fn drop(&mut self) {
        let after = self.reading.status();
        if !after.is_held {
            self.reading.extent.open_transaction.end();
        }
        self.totals.replace(self.partition, self.before, after);
    }
}
