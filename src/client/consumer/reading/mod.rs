//! Where the consumer stands in each of its partitions.
//!
//! A reading changes only through a [`ReadingMut`], which keeps the totals up to date. So no question that is
//! asked in every turn walks the partitions.

mod checkpoints;
mod totals;

pub(crate) use checkpoints::Checkpoint;

use std::collections::BTreeMap;

use super::extent::Extent;
use super::origins::Origins;
use super::setback::Setback;
use crate::client::metadata::{PartitionRef, TopicRef};
use crate::client::waits::{Obstacle, Reason};
use crate::client::{Backoff, Client};
use crate::config::Reset;
use crate::time::Time;
use checkpoints::Watermark;
use totals::{ReadingMut, Status, Totals};

/// The next offset to read in each of some partitions, sorted by partition.
pub(crate) type Offsets = Vec<(PartitionRef, i64)>;

/// Where reading goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// At the group's committed offset, which is being looked up.
    Committed,
    /// Where `auto.offset.reset` says, which is being looked up.
    Reset,
    /// At the start of the log, which is being looked up.
    Start,
    /// Likewise, at its end.
    End,
    /// Likewise, at the first record that is no older than this timestamp.
    Time(i64),
    Known,
}

/// Whether the leader's log is known to hold what was fetched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Validation {
    /// Under this leader epoch it is, or the fetch will tell.
    DoneAt(i32),
    Due,
    Asked,
}

/// A leader's answer that its log does not hold an offset.
#[derive(Debug, Clone, Copy)]
pub(super) struct OutOfRange {
    pub offset: i64,
    pub answered_at: Time,
}

/// Ties a request or a reply to the position that it was made for. A seek voids all earlier leases.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lease(u64);

pub(super) struct Reading {
    pub place: Place,
    pub lease: Lease,
    /// The next offset to deliver.
    pub position: i64,
    /// Just past the last record that was delivered. Markers and gaps move `position` and not this.
    pub delivered_until: Option<i64>,
    watermark: Watermark,
    /// Whether nothing is to be fetched or delivered for now.
    pub is_paused: bool,
    /// The next offset to fetch. What lies between the two is in memory.
    pub fetch_offset: i64,
    /// The leader epoch of the last batch fetched, by which a new leader can tell that its log diverges.
    pub last_epoch: i32,
    pub validation: Validation,
    pub committed: Option<i64>,
    /// What the group had when it was last asked.
    pub found: Option<i64>,
    /// The latest offset whose commit has begun and has not ended.
    committing: Option<i64>,
    /// Where we began without a committed offset. A rewind goes back here: "latest" would have moved on.
    pub origin: Option<i64>,
    /// Whether the partition came into being after the consumer did.
    is_new: bool,
    /// Set while a replacement for the offset is being looked up.
    pub out_of_range: Option<OutOfRange>,
    /// Whether a broker has accepted a fetch since the position was set.
    pub is_in_range: bool,
    /// Skipped offsets below this have been counted. After an abort they are skipped again.
    pub skipped_until: i64,
    /// Where a bounded run stops.
    pub end: i64,
    /// Since when the log has ended short of `end`.
    pub short_since: Option<Time>,
    pub extent: Extent,
    /// As last told by the broker that it is fetched from. Negative until then.
    pub high_watermark: i64,
    /// Whether a ListOffsets request for it is out.
    pub is_busy: bool,
    pub backoff: Backoff,
    /// Why its offset is not known yet, or why it cannot be fetched.
    pub setback: Setback,
    incarnation: u32,
}

impl Reading {
    /// Puts off the next question to the partition's leader, which may be another broker by then.
    pub fn ask_later(&mut self, client: &mut Client, partition: PartitionRef, obstacle: Obstacle) {
        client.metadata.refresh();
        self.backoff.fail(&mut client.context);
        self.setback.note(&mut client.context, Reason::Offsets, client.metadata.label(partition), obstacle);
    }

    pub fn settle_at(&mut self, offset: i64) {
        self.place = Place::Known;
        self.position = offset;
        self.delivered_until = self.delivered_until.min(Some(offset));
        self.watermark.offset = self.watermark.offset.min(Some(offset));
        self.fetch_offset = offset;
        self.last_epoch = -1;
        self.is_in_range = false;
        self.validation = Validation::DoneAt(-1);
        self.backoff.succeed();
        self.setback.end();
    }

    /// Whether the offset to look up is the first, not the last. `None` if there is to be no reset.
    pub fn resets_to_start(&self, policy: Reset) -> Option<bool> {
        match (self.place, policy) {
            (Place::End | Place::Time(_), _) => Some(false),
            (Place::Start, _) | (_, Reset::Earliest) => Some(true),
            (_, Reset::Latest) => Some(self.is_new && self.out_of_range.is_none()),
            (_, Reset::ByDuration(_)) => Some(false),
            (_, Reset::Never) => None,
        }
    }

    /// Whether records that were fetched wait to be delivered.
    pub fn has_undelivered(&self) -> bool {
        self.position < self.fetch_offset
    }

    /// A position past the end of a bounded run may be another member's progress, or past the end of the log too.
    /// One fetch tells which.
    fn needs_range_check(&self) -> bool {
        self.position > self.end && !self.is_in_range
    }

    /// Whether there is anything to fetch, now or after its backoff.
    pub fn is_fetchable(&self) -> bool {
        let is_wanted = !self.is_paused && (self.fetch_offset < self.end || self.needs_range_check());
        self.place == Place::Known && is_wanted && matches!(self.validation, Validation::DoneAt(_))
    }
}

#[derive(Default)]
pub(super) struct Readings {
    by_partition: BTreeMap<PartitionRef, Reading>,
    totals: Totals,
    ends: Option<Offsets>,
    pub origins: Origins,
    leases: u64,
    checkpoints: u64,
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
