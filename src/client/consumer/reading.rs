//! Where the consumer stands in each of its partitions.
//!
//! A reading changes only through a [`ReadingMut`], which keeps the totals up to date. So no question that is
//! asked in every turn walks the partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};

use super::extent::Extent;
use super::origins::Origins;
use super::setback::Setback;
use crate::client::metadata::{PartitionRef, TopicRef};
use crate::client::waits::{Obstacle, Reason};
use crate::client::{Backoff, Client};
use crate::config::Reset;
use crate::time::Time;

/// The next offset to read in each of some partitions, sorted by partition.
pub(crate) type Offsets = Vec<(PartitionRef, i64)>;

/// Where delivery stood at one moment. Once the owner has finished with all that came before, it can be committed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Checkpoint {
    serial: u64,
    positions: Vec<Position>,
}

#[derive(Debug, Clone, Copy)]
struct Position {
    partition: PartitionRef,
    offset: i64,
    /// Whether a record lies between the group's offset and this, and not only markers and gaps.
    covers_records: bool,
}

impl Checkpoint {
    /// Of two that one consumer has made.
    pub fn is_later_than(&self, other: &Self) -> bool {
        self.serial > other.serial
    }

    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// The positions up to which records were delivered that the group has not committed.
    pub fn offsets(&self) -> impl Iterator<Item = (PartitionRef, i64)> {
        self.positions.iter().filter(|it| it.covers_records).map(|it| (it.partition, it.offset))
    }

    /// Leaves out the records from the offset that `first_unfinished` gives for a partition.
    pub fn hold_back(&mut self, first_unfinished: impl Fn(PartitionRef) -> Option<i64>) {
        for position in &mut self.positions {
            position.offset = position.offset.min(first_unfinished(position.partition).unwrap_or(i64::MAX));
        }
    }
}

/// How far the owner has finished with one partition's records.
#[derive(Debug, Clone, Copy)]
struct Watermark {
    /// All before this is finished, and may be committed.
    offset: Option<i64>,
    /// The checkpoint that set it.
    set_by: u64,
    /// Earlier checkpoints are of another assignment or log, or of records that are to be read again.
    first_valid: u64,
}

impl Watermark {
    fn after_checkpoint(serial: u64) -> Self {
        Self { offset: None, set_by: 0, first_valid: serial + 1 }
    }
}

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

    #[inline]
    fn status(&self) -> Status {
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

/// What one reading adds to the [`Totals`]. The default is that of a partition which is not read.
#[derive(Clone, Copy, Default)]
struct Status {
    lag: u64,
    held_back: u64,
    /// Whether all that is left to read is behind an open transaction.
    is_held: bool,
    is_unplaced: bool,
    is_validation_due: bool,
    is_unfinished: bool,
    is_uncommitted: bool,
    is_short: bool,
    /// Only compared, to notice a change.
    next_fetch: Option<(Lease, i64, i32, Time)>,
}

#[derive(Default)]
struct Totals {
    /// Wide enough for any offsets that brokers may claim.
    lag: u128,
    /// By the index of a [`TopicRef`].
    lag_by_topic: Vec<u128>,
    held_back: u128,
    unfinished: usize,
    unplaced: BTreeSet<PartitionRef>,
    validations_due: BTreeSet<PartitionRef>,
    uncommitted: BTreeSet<PartitionRef>,
    short: BTreeSet<PartitionRef>,
    /// Those whose next fetch has changed since the fetcher last looked.
    changed: BTreeSet<PartitionRef>,
}

impl Totals {
    fn replace(&mut self, partition: PartitionRef, before: Status, after: Status) {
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
pub(super) struct ReadingMut<'a> {
    partition: PartitionRef,
    reading: &'a mut Reading,
    before: Status,
    totals: &'a mut Totals,
}

impl<'a> ReadingMut<'a> {
    #[inline]
    fn new(partition: PartitionRef, reading: &'a mut Reading, totals: &'a mut Totals) -> Self {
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

    pub fn checkpoint(&mut self) -> Checkpoint {
        self.checkpoints += 1;
        let positions = self.totals.uncommitted.iter().map(|&partition| {
            let reading = &self.by_partition[&partition];
            Position {
                partition,
                offset: reading.position,
                covers_records: reading.delivered_until > reading.committed
                    || reading.delivered_until.is_some() && Some(reading.position) < reading.committed,
            }
        });
        Checkpoint { serial: self.checkpoints, positions: positions.collect() }
    }

    pub fn empty_checkpoint(&mut self) -> Checkpoint {
        self.checkpoints += 1;
        Checkpoint { serial: self.checkpoints, positions: Vec::new() }
    }

    pub fn tenures(&self) -> impl Iterator<Item = (PartitionRef, u64)> {
        self.by_partition.iter().map(|(partition, reading)| (*partition, reading.watermark.first_valid))
    }

    pub fn is_covered_by(&self, partition: PartitionRef, checkpoint: &Checkpoint) -> bool {
        self.by_partition.get(&partition).is_some_and(|reading| checkpoint.serial >= reading.watermark.first_valid)
    }

    /// Raises the watermarks to `checkpoint`. Returns false if it no longer applies to some of its records.
    pub fn finish(&mut self, checkpoint: &Checkpoint) -> bool {
        let mut applies_to_all = true;
        for Position { partition, offset, covers_records } in &checkpoint.positions {
            match self.by_partition.get_mut(partition) {
                Some(reading) if checkpoint.serial >= reading.watermark.first_valid => {
                    if checkpoint.serial > reading.watermark.set_by {
                        reading.watermark.set_by = checkpoint.serial;
                        // The log may have been truncated since.
                        reading.watermark.offset = Some(reading.position.min(*offset));
                    }
                }
                _ => applies_to_all &= !covers_records,
            }
        }
        applies_to_all
    }

    /// The watermarks that differ from what is committed. Their partitions await that commit from now on.
    pub fn begin_commit(&mut self) -> Offsets {
        let watermarks = self.totals.uncommitted.iter().filter_map(|partition| {
            let reading = self.by_partition.get_mut(partition)?;
            let offset = reading.watermark.offset.filter(|offset| Some(*offset) != reading.committed)?;
            reading.committing = Some(offset);
            Some((*partition, offset))
        });
        watermarks.collect()
    }

    /// Makes `offsets` the watermarks. Their partitions await that commit from now on.
    pub fn begin_commit_of(&mut self, offsets: &Offsets) {
        for (partition, offset) in offsets {
            if let Some(reading) = self.by_partition.get_mut(partition) {
                reading.watermark.offset = Some(*offset);
                reading.committing = Some(*offset);
            }
        }
    }

    /// Whether a commit for `partition` is under way, or a record was delivered from it that no commit covers.
    pub fn awaits_commit(&self, partition: PartitionRef) -> bool {
        self.by_partition.get(&partition).is_some_and(|reading| {
            let has_work = self.totals.uncommitted.contains(&partition) && reading.delivered_until > reading.committed;
            reading.committing.is_some() || has_work
        })
    }

    /// No longer [awaits a commit](Self::awaits_commit) in any partition.
    pub fn abandon_commits(&mut self) {
        for reading in self.by_partition.values_mut() {
            reading.delivered_until = None;
            reading.committing = None;
        }
    }

    /// No longer [awaits a commit](Self::awaits_commit) for the records past the watermark.
    pub fn give_up_unfinished(&mut self, partition: PartitionRef) {
        if let Some(reading) = self.by_partition.get_mut(&partition) {
            reading.delivered_until = reading.delivered_until.min(reading.watermark.offset);
        }
    }

    pub fn has_uncommitted(&self) -> bool {
        !self.totals.uncommitted.is_empty()
    }

    pub fn note_committed(&mut self, offsets: &Offsets) {
        for (partition, offset) in offsets {
            if let Some(mut reading) = self.get_mut(*partition) {
                reading.committed = Some(*offset);
                reading.committing.take_if(|latest| latest == offset);
            }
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
