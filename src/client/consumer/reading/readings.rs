//! The readings of all the consumer's partitions.

use std::collections::BTreeMap;

use super::partition::{Lease, Place, Reading, Validation, Watermark};
use super::totals::{ReadingMut, Status, Totals};
use crate::client::consumer::extent::Extent;
use crate::client::consumer::origins::Origins;
use crate::client::consumer::setback::Setback;
use crate::client::metadata::{PartitionRef, TopicRef};
use crate::client::{Backoff, Client};
use crate::time::Time;

/// The next offset to read in each of some partitions, sorted by partition.
pub(crate) type Offsets = Vec<(PartitionRef, i64)>;

#[derive(Default)]
pub(in crate::client::consumer) struct Readings {
    pub(super) by_partition: BTreeMap<PartitionRef, Reading>,
    pub(super) totals: Totals,
    ends: Option<Offsets>,
    pub origins: Origins,
    leases: u64,
    pub(super) checkpoints: u64,
    /// Counts the times that a partition was added or removed, or its earlier checkpoints were voided.
    pub tenures_version: u64,
    has_shrunk: bool,
    /// When metadata was last compared with the readings.
    as_of: Time,
}

impl Readings {
    pub fn bound(&mut self, mut ends: Offsets) {
        ends.sort_unstable();
        for (partition, reading) in &mut self.by_partition {
            ReadingMut::new(*partition, reading, &mut self.totals).end = end_of(&ends, *partition);
        }
        self.ends = Some(ends);
    }

    pub fn ends(&self) -> Option<&Offsets> {
        self.ends.as_ref()
    }

    /// Starts to read `partition` at `place`, unless it is being read already.
    pub fn add(&mut self, partition: PartitionRef, place: Place, client: &Client) -> ReadingMut<'_> {
        let reading = self.by_partition.entry(partition).or_insert_with(|| {
            self.leases += 1;
            self.tenures_version += 1;
            let mut reading = Reading {
                place,
                lease: Lease(self.leases),
                position: -1,
                delivered_until: None,
                watermark: Watermark::after_checkpoint(self.checkpoints),
                is_paused: false,
                fetch_offset: -1,
                last_epoch: -1,
                validation: Validation::DoneAt(-1),
                committed: None,
                found: None,
                committing: None,
                origin: self.origins.offset(client, partition),
                is_new: self.origins.is_new(client, partition),
                out_of_range: None,
                is_in_range: false,
                skipped_until: 0,
                end: self.ends.as_ref().map_or(i64::MAX, |ends| end_of(ends, partition)),
                short_since: None,
                extent: Extent::default(),
                high_watermark: -1,
                is_busy: false,
                backoff: Backoff::default(),
                setback: Setback::default(),
                incarnation: client.metadata.topic(partition.topic).incarnation,
            };
            if let (Place::Reset, Some(origin)) = (place, reading.origin) {
                reading.settle_at(origin);
            }
            self.totals.replace(partition, Status::default(), reading.status());
            reading
        });
        ReadingMut::new(partition, reading, &mut self.totals)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(PartitionRef) -> bool) {
        self.by_partition.retain(|partition, reading| {
            let is_kept = keep(*partition);
            if !is_kept {
                self.has_shrunk = true;
                self.tenures_version += 1;
                if let Some(origin) = reading.origin {
                    self.origins.note_offset(*partition, origin);
                }
                self.totals.replace(*partition, reading.status(), Status::default());
            }
            is_kept
        });
    }

    #[inline]
    pub fn get_mut(&mut self, partition: PartitionRef) -> Option<ReadingMut<'_>> {
        Some(ReadingMut::new(partition, self.by_partition.get_mut(&partition)?, &mut self.totals))
    }

    /// The reading of `partition`, if nothing has moved it since `lease` was taken.
    #[inline]
    pub fn leased(&mut self, partition: PartitionRef, lease: Lease) -> Option<ReadingMut<'_>> {
        self.get_mut(partition).filter(|reading| reading.lease == lease)
    }

    /// Whether a partition has been removed since the last call.
    pub fn take_has_shrunk(&mut self) -> bool {
        std::mem::take(&mut self.has_shrunk)
    }

    pub fn len(&self) -> usize {
        self.by_partition.len()
    }

    pub fn contains(&self, partition: PartitionRef) -> bool {
        self.by_partition.contains_key(&partition)
    }

    /// The reading of `partition`, if nothing has moved it since `lease` was taken.
    pub fn get_leased(&self, partition: PartitionRef, lease: Lease) -> Option<&Reading> {
        self.by_partition.get(&partition).filter(|reading| reading.lease == lease)
    }

    pub fn partitions(&self) -> impl Iterator<Item = PartitionRef> {
        self.by_partition.keys().copied()
    }

    /// Those whose offset is being looked up.
    pub fn unplaced(&self) -> impl Iterator<Item = (PartitionRef, &Reading)> {
        self.totals.unplaced.iter().map(|partition| (*partition, &self.by_partition[partition]))
    }

    pub fn validations_due(&self) -> impl Iterator<Item = PartitionRef> {
        self.totals.validations_due.iter().copied()
    }

    /// Those that have not reached the end of a bounded run.
    pub fn unfinished(&self) -> impl Iterator<Item = (PartitionRef, &Reading)> {
        let all = self.by_partition.iter().map(|(partition, reading)| (*partition, reading));
        all.filter(|(_, reading)| reading.status().is_unfinished)
    }

    /// Brings the waits up to date that no reply begins or ends. A fetch session, for one, says nothing of a
    /// partition that stays held back.
    pub fn review_waits(&mut self, client: &mut Client, is_fetching: bool) {
        for (partition, reading) in &mut self.by_partition {
            if reading.status().is_held {
                reading.extent.note_open_transaction(&mut client.context, client.metadata.label(*partition));
            }
            if !is_fetching && reading.place == Place::Known {
                reading.setback.suspend();
            }
        }
    }

    /// Those whose high watermark is below the end of a bounded run.
    pub fn short(&self) -> impl Iterator<Item = PartitionRef> {
        self.totals.short.iter().copied()
    }

    /// Takes a partition that is to be fetched from another offset, at another time, or no more.
    pub fn pop_changed(&mut self, topic: Option<TopicRef>) -> Option<PartitionRef> {
        let Some(topic) = topic else { return self.totals.changed.pop_first() };
        let of_topic = PartitionRef { topic, index: 0 }..=PartitionRef { topic, index: i32::MAX };
        let first = *self.totals.changed.range(of_topic).next()?;
        self.totals.changed.take(&first)
    }

    /// Has the position of `partition` looked up anew, and voids what is fetched or asked for in it.
    pub fn relocate(&mut self, partition: PartitionRef, place: Place) {
        if let Some(mut reading) = self.renew_lease(partition) {
            reading.place = place;
            // Without a position there is no offset to commit, so a hand-over must not wait for one.
            reading.delivered_until = None;
        }
    }

    pub fn seek(&mut self, partition: PartitionRef, offset: i64) {
        if let Some(mut reading) = self.renew_lease(partition) {
            reading.out_of_range = None;
            reading.settle_at(offset);
        }
    }

    /// Like [`seek`](Self::seek), to a place whose offset has to be looked up.
    pub fn seek_place(&mut self, partition: PartitionRef, place: Place) {
        self.relocate(partition, place);
        if let Some(mut reading) = self.get_mut(partition) {
            reading.out_of_range = None;
        }
    }

    /// Voids what is fetched, and has it fetched again.
    pub fn refetch(&mut self, partition: PartitionRef) {
        if let Some(reading) = self.by_partition.get(&partition).filter(|reading| reading.place == Place::Known) {
            self.seek(partition, reading.position);
        }
    }

    fn renew_lease(&mut self, partition: PartitionRef) -> Option<ReadingMut<'_>> {
        self.leases += 1;
        let lease = Lease(self.leases);
        let mut reading = self.get_mut(partition)?;
        reading.lease = lease;
        reading.is_busy = false;
        Some(reading)
    }

    pub fn get(&self, partition: PartitionRef) -> Option<&Reading> {
        self.by_partition.get(&partition)
    }

    pub fn set_paused(&mut self, partition: PartitionRef, is_paused: bool) {
        if let Some(mut reading) = self.get_mut(partition) {
            reading.is_paused = is_paused;
            reading.setback.suspend();
        }
    }

    pub fn rewind(&mut self) {
        self.tenures_version += 1;
        for partition in Vec::from_iter(self.partitions()) {
            self.relocate(partition, Place::Committed);
        }
        for reading in self.by_partition.values_mut() {
            reading.watermark = Watermark::after_checkpoint(self.checkpoints);
            reading.committing = None;
        }
    }

    /// A topic that was made again is a new log, in which the old offsets mean nothing.
    pub fn follow_topics(&mut self, client: &Client) {
        if std::mem::replace(&mut self.as_of, client.metadata.answered_at()) == self.as_of {
            return;
        }
        self.retain(|partition| {
            let topic = client.metadata.topic(partition.topic);
            topic.incarnation == 0 || (partition.index as usize) < topic.leaders.len()
        });
        let incarnation = |partition: PartitionRef| client.metadata.topic(partition.topic).incarnation;
        let outdated = self.by_partition.iter().filter(|(at, reading)| reading.incarnation != incarnation(**at));
        for partition in Vec::from_iter(outdated.map(|(partition, _)| *partition)) {
            self.relocate(partition, Place::Start);
            self.tenures_version += 1;
            let watermark = Watermark::after_checkpoint(self.checkpoints);
            let mut reading = self.get_mut(partition).expect("it was just listed");
            reading.watermark = watermark;
            reading.incarnation = incarnation(partition);
            reading.committed = None;
            reading.origin = None;
            reading.out_of_range = None;
            reading.skipped_until = 0;
            reading.extent = Extent::default();
        }
    }

    pub fn are_at_end(&self) -> bool {
        self.ends.is_some() && self.totals.unfinished == 0
    }

    pub fn lag(&self) -> u64 {
        self.totals.lag.try_into().unwrap_or(u64::MAX)
    }

    pub fn lag_of(&self, topic: TopicRef) -> u64 {
        self.totals.lag_by_topic.get(topic.index()).map_or(0, |lag| (*lag).try_into().unwrap_or(u64::MAX))
    }

    pub fn held_back(&self) -> u64 {
        self.totals.held_back.try_into().unwrap_or(u64::MAX)
    }
}

fn end_of(ends: &Offsets, partition: PartitionRef) -> i64 {
    ends.binary_search_by_key(&partition, |(partition, _)| *partition).map_or(0, |index| ends[index].1)
}
