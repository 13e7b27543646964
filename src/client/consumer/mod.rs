//! The consumer: which partitions are ours, where each stands, and their records.
//!
//! Nothing is committed unless the owner says so. When the group wants a rebalance, the consumer stops
//! delivering and waits, still heartbeating, until the owner has settled its work and calls
//! [`rejoin`](Consumer::rejoin). A classic group checks generations and not ownership, so work that
//! straddled a rebalance could commit offsets for partitions that are by then another member's.

mod assignor;
mod decoder;
mod extent;
mod fetcher;
mod group;
mod handout;
mod lag;
mod offsets;
mod origins;
mod reading;
mod rebalance;
mod replicas;
mod reply;
mod session;
mod setback;
mod truncation;

pub(crate) use assignor::Share;
pub(crate) use decoder::{Fetched, Flow};
pub(crate) use group::{Credentials, Summons};
pub(crate) use offsets::{EARLIEST, LATEST, list_offsets, listed_offsets};

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use oms_protocol::code::Code;

use super::metadata::{PartitionRef, TopicRef};
use super::{Client, TURN_BYTES};
use crate::error::{Error, ErrorKind, Result};
use crate::stats::Count;
use crate::time::Time;
use decoder::{Budget, Decoder};
use fetcher::Fetcher;
use group::{Assignment, Group};
use lag::Surveys;
use offsets::{GroupOffsets, Resets};
use reading::{Place, Readings};
use truncation::Validations;

/// How often every partition is looked at, for its lag and its waits.
const REVIEW_INTERVAL: Duration = Duration::from_secs(2);

/// The next offset to read in each of some partitions, sorted by partition.
pub(crate) type Offsets = Vec<(PartitionRef, i64)>;

/// Where a bounded run stops, by topic and partition. A partition that is left out has nothing to read.
pub(crate) type Ends = BTreeMap<(String, i32), i64>;

/// A bounded run has promised to read all up to its end, so it fails if any offsets were `skipped`.
pub(crate) fn check_none_skipped(skipped: u64) -> Result<()> {
    if skipped == 0 {
        return Ok(());
    }
    let cause = format_args!("{skipped} offsets were deleted before they were read, and were skipped");
    let remedy = "Raise the topic's retention or read it sooner. With auto.offset.reset=none a run stops at such a gap";
    Err(Error::new(ErrorKind::Interrupted, cause, remedy))
}

/// How a consumer comes by its partitions.
#[derive(Debug, Clone)]
pub(crate) enum Membership {
    Group {
        group: String,
        /// A static member keeps its partitions across a restart.
        instance: Option<String>,
    },
    /// Without a group: every partition whose index leaves the remainder `part` when divided by `parts`.
    Share { part: usize, parts: usize },
}

pub(crate) struct Consumer {
    topics: Vec<TopicRef>,
    source: Source,
    readings: Readings,
    resets: Resets,
    validations: Validations,
    fetcher: Fetcher,
    decoder: Decoder,
    surveys: Surveys,
    review_due: Time,
    /// After an error the owner still settles its work, which the same error would cut short if it came again.
    has_fetch_failed: bool,
    is_leaving: bool,
    /// How far the whole group is from the ends, as last surveyed.
    group_distance: Option<i64>,
    /// When there was last a record at hand, or another reason not to expect one.
    progressed_at: Time,
}

enum Source {
    Group(Box<Group>, Box<GroupOffsets>),
    Share { part: usize, parts: usize, as_of: Option<Time> },
    Fixed,
}

impl Consumer {
    pub fn new(client: &mut Client, topics: &[&str], membership: &Membership) -> Result<Self> {
        let topics = topics.iter().map(|name| client.metadata.expect(name)).collect::<Result<Vec<_>>>()?;
        let source = match membership {
            Membership::Group { group, instance } => {
                Source::Group(Box::new(Group::new(group, instance.as_deref(), topics.clone())), Box::default())
            }
            &Membership::Share { part, parts } => Source::Share { part, parts, as_of: None },
        };
        Ok(Self {
            topics,
            source,
            readings: Readings::default(),
            resets: Resets::default(),
            validations: Validations::default(),
            fetcher: Fetcher::default(),
            decoder: Decoder::new(client.context.config.receive_bytes_max),
            surveys: Surveys::default(),
            review_due: Time::default(),
            has_fetch_failed: false,
            is_leaving: false,
            group_distance: None,
            progressed_at: Time::default(),
        })
    }

    /// Reads exactly `stretches`, by topic and partition, without a group.
    pub fn over(client: &mut Client, stretches: &BTreeMap<(String, i32), Range<i64>>) -> Result<Self> {
        let mut names: Vec<_> = stretches.keys().map(|(name, _)| name.as_str()).collect();
        names.dedup();
        let mut consumer =
            Self { source: Source::Fixed, ..Self::new(client, &names, &Membership::Share { part: 0, parts: 1 })? };
        for ((name, index), stretch) in stretches {
            let partition = PartitionRef { topic: client.metadata.expect(name)?, index: *index };
            consumer.readings.add(partition, Place::Known, client).settle_at(stretch.start);
        }
        consumer
            .bound(client, &stretches.iter().map(|(partition, stretch)| (partition.clone(), stretch.end)).collect());
        Ok(consumer)
    }

    /// Has `auto.offset.reset=latest` mean these offsets, which are by partition, and not where `topic` ends once its
    /// partitions are ours. Call it before the first turn.
    pub fn set_latest(&mut self, topic: TopicRef, offsets: &[i64]) {
        self.readings.origins.note_partition_count(topic, offsets.len());
        for (index, offset) in (0..).zip(offsets) {
            self.readings.origins.note_offset(PartitionRef { topic, index }, *offset);
        }
    }

    /// Makes an offset past the end of its log an error with this remedy, where a reset would read the log again.
    pub fn refuse_to_reread(&mut self, remedy: &'static str) {
        self.resets.rereading_remedy = Some(remedy);
    }

    /// Makes the run a bounded one. Only the first call counts.
    pub fn bound(&mut self, client: &Client, ends: &Ends) {
        if self.readings.ends().is_none() {
            let ends = ends.iter().filter_map(|((name, index), end)| {
                Some((PartitionRef { topic: client.metadata.find(name)?, index: *index }, *end))
            });
            self.readings.bound(ends.filter(|(partition, _)| self.topics.contains(&partition.topic)).collect());
            self.progressed_at = client.now();
        }
    }

    /// Takes in replies, and keeps membership and positions up to date.
    pub fn receive(&mut self, client: &mut Client) -> Result<()> {
        for &topic in &self.topics {
            if let Some(count) = client.metadata.partition_count(topic, &mut client.context)? {
                self.readings.origins.note_partition_count(topic, count);
            }
            client.metadata.check_exists(topic, &mut client.context)?;
        }
        match &mut self.source {
            Source::Group(group, offsets) => {
                if let Some(Assignment { partitions, continuous }) = group.turn(client)? {
                    let partitions = BTreeSet::from_iter(partitions);
                    // Only with no generation in between is it certain that no one else had them meanwhile.
                    self.readings.retain(|partition| continuous && partitions.contains(&partition));
                    for partition in partitions {
                        self.readings.add(partition, Place::Committed, client);
                    }
                    **offsets = GroupOffsets::default();
                }
                offsets.turn(client, group, &mut self.readings)?;
            }
            Source::Fixed => {}
            Source::Share { part, parts, as_of } => {
                let is_described = self.topics.iter().all(|topic| !client.metadata.topic(*topic).leaders.is_empty());
                if is_described && as_of.replace(client.metadata.answered_at()) != *as_of {
                    for &topic in &self.topics {
                        for index in (*part..client.metadata.topic(topic).leaders.len()).step_by(*parts) {
                            self.readings.add(PartitionRef { topic, index: index as i32 }, Place::Reset, client);
                        }
                    }
                }
            }
        }
        self.readings.follow_topics(client);
        self.resets.turn(client, &mut self.readings)?;
        self.validations.turn(client, &mut self.readings)?;
        let fetched = self.fetcher.receive(client, &mut self.readings, &mut self.decoder);
        fetched.inspect_err(|_| self.has_fetch_failed = true)?;
        self.surveys.receive(client, &mut self.readings);
        if !self.is_leaving && client.context.clock.reached(self.review_due) {
            self.review(client);
        }
        self.check_progress(client)
    }

    /// Keeps the lag and the waits true for the partitions of which replies say nothing.
    fn review(&mut self, client: &mut Client) {
        let now = client.now();
        let is_first = self.review_due == Time::default();
        self.review_due = now + REVIEW_INTERVAL;
        client.context.clock.wake_at(self.review_due);
        if is_first {
            return;
        }
        let is_paused = self.fetcher.is_paused_for(now, REVIEW_INTERVAL);
        if is_paused {
            self.fetcher.suspend_waits();
        }
        self.readings.review_waits(client, !is_paused);
        let silence_max = REVIEW_INTERVAL + client.context.config.fetch_wait_max;
        let is_fetched = |partition| self.fetcher.answered_at(partition).is_some_and(|time| now - time < silence_max);
        self.surveys.ask(client, &self.readings, is_fetched);
    }

    /// An unbounded run outwaits any outage. A bounded one has promised to end.
    fn check_progress(&mut self, client: &mut Client) -> Result<()> {
        let patience = client.context.config.api_timeout;
        if self.is_leaving
            || self.readings.ends().is_none()
            || !client.context.clock.reached(self.progressed_at + patience)
        {
            return Ok(());
        }
        self.progressed_at = client.now();
        let root_cause = || Some(client.context.waits.root_cause(client.now())?.error(client.now()));
        Err(client.metadata.outage(&client.network, 1).or_else(root_cause).unwrap_or_else(|| {
            let cause = format_args!("reading came no closer to the end within default.api.timeout.ms ({patience:?})");
            Error::new(ErrorKind::TimedOut, cause, "Check the group's other members, which say what they wait for")
        }))
    }

    /// Hands records to `take`, in order within each partition, until it asks to stop or the turn is long enough.
    /// A record counts as read, and its offset can be committed, once `take` has accepted it.
    #[inline]
    pub fn deliver(
        &mut self,
        client: &mut Client,
        take: impl FnMut(&mut Client, &Fetched<'_>) -> Result<Flow>,
    ) -> Result<()> {
        if !self.is_delivering() || self.decoder.is_empty() {
            return Ok(());
        }
        self.note_progress(client);
        let budget = Budget { records: client.context.config.poll_records_max, bytes: TURN_BYTES };
        self.decoder.deliver(client, &mut self.readings, budget, take)
    }

    /// Tells a bounded run that it is not stuck, though no record is at hand.
    pub fn note_progress(&mut self, client: &Client) {
        self.progressed_at = client.now();
    }

    /// Asks for more records, if there is room for them.
    pub fn fetch(&mut self, client: &mut Client) {
        self.decoder.drop_stale(&self.readings);
        if self.is_delivering() && !self.has_fetch_failed {
            self.fetcher.send(client, &mut self.readings, self.decoder.held_bytes());
        }
    }

    fn is_delivering(&self) -> bool {
        !self.is_leaving && self.is_settled()
    }

    /// Whether the assignment is known, and nothing calls it into question.
    pub fn is_settled(&self) -> bool {
        match &self.source {
            Source::Group(group, _) => group.is_stable() && group.summons().is_none(),
            Source::Share { as_of, .. } => as_of.is_some(),
            Source::Fixed => true,
        }
    }

    /// Whether a bounded run has delivered all that its partitions hold.
    pub fn is_at_end(&self) -> bool {
        self.is_settled() && self.readings.are_at_end()
    }

    /// Whether the group's committed offsets have reached the end in every partition, ours or not.
    pub fn is_group_at_end(&mut self, client: &mut Client) -> Result<bool> {
        let (Source::Group(group, offsets), Some(ends)) = (&mut self.source, self.readings.ends()) else {
            return Ok(false);
        };
        let distance = offsets.distance_to(client, group, ends)?;
        if distance.is_some() && std::mem::replace(&mut self.group_distance, distance) != distance {
            self.note_progress(client);
        }
        Ok(self.group_distance == Some(0))
    }

    /// Offsets that open transactions keep from being read, as last seen. They are no part of the lag.
    pub fn held_back(&self) -> u64 {
        self.readings.held_back()
    }

    /// Offsets that could be read and have not been, in all our partitions, as last seen.
    pub fn lag(&self) -> u64 {
        self.readings.lag()
    }

    /// The positions that have moved since they were last committed.
    pub fn uncommitted(&self) -> Offsets {
        self.readings.uncommitted().collect()
    }

    pub fn has_uncommitted(&self) -> bool {
        self.readings.has_uncommitted()
    }

    /// Notes offsets that a transaction has committed.
    pub fn note_committed(&mut self, offsets: &Offsets) {
        self.readings.note_committed(offsets);
    }

    /// Notes that the group has refused a transaction's offsets, because it has dropped this member.
    pub fn note_evicted(&mut self, code: Code) -> Result<()> {
        self.group_mut().map_or(Ok(()), |group| group.commit_refused(code))
    }

    /// Forgets what was read since the last commit, so that it is read again.
    pub fn rewind(&mut self) {
        self.readings.rewind();
        if let Source::Group(_, offsets) = &mut self.source {
            **offsets = GroupOffsets::default();
        }
    }

    /// Starts to commit `offsets` to the group, after any commit that is under way.
    pub fn commit(&mut self, client: &mut Client, offsets: Offsets) {
        if let Source::Group(_, committed) = &mut self.source {
            committed.commit(offsets);
            client.context.clock.again();
        }
    }

    pub fn is_committing(&self) -> bool {
        matches!(&self.source, Source::Group(_, offsets) if offsets.is_committing())
    }

    fn group(&self) -> Option<&Group> {
        if let Source::Group(group, _) = &self.source { Some(group) } else { None }
    }

    fn group_mut(&mut self) -> Option<&mut Group> {
        if let Source::Group(group, _) = &mut self.source { Some(group) } else { None }
    }

    /// Who we are in the group, while we are in it.
    pub fn credentials(&self) -> Option<Credentials> {
        self.group()?.credentials()
    }

    /// Why the owner is to settle its work and call [`rejoin`](Self::rejoin), if it is.
    pub fn summons(&self) -> Option<Summons> {
        self.group()?.summons()
    }

    /// Whether the group has answered, as to a member in good standing, a request sent at `time` or later.
    pub fn is_confirmed_since(&self, time: Time) -> bool {
        self.group().is_none_or(|group| group.is_confirmed_since(time))
    }

    pub fn rejoin(&mut self, client: &mut Client) {
        if let Source::Group(group, _) = &mut self.source {
            group.rejoin(client, self.readings.partitions().collect());
        }
    }

    /// Like [`leave`](Self::leave), and then fails if a bounded run has skipped offsets. A failure stops the other
    /// shards, so this is for an owner that waits for the whole group to reach the end.
    pub fn finish(&mut self, client: &mut Client) -> Result<bool> {
        let has_left = self.leave(client);
        if has_left && self.readings.ends().is_some() {
            check_none_skipped(client.context.stats[Count::SkippedOffsets])?;
        }
        Ok(has_left)
    }

    /// Leaves the group, so that others take over at once. Returns whether that is done.
    pub fn leave(&mut self, client: &mut Client) -> bool {
        // Requests are written between turns, so closing sessions takes one more. Their replies are not awaited.
        let is_closing = !self.is_leaving && self.fetcher.close_sessions(client);
        self.is_leaving = true;
        if is_closing {
            client.context.clock.again();
        }
        self.group_mut().is_none_or(|group| group.leave(client)) && !is_closing
    }
}
