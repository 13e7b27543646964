//! The consumer: which partitions are ours, where each stands, and their records.
//!
//! A turn is [`receive`](Consumer::receive), then the owner's work, then [`send`](Consumer::send).
//!
//! Each partition has three offsets. Its *position* is the next to deliver. Its *watermark* says how far the owner has
//! [finished](Consumer::finish) with the records, and only that can be committed. The third is what the group has.
//! Nothing is committed unless the owner says so.

mod assignor;
mod commits;
mod decoder;
mod extent;
mod fetcher;
mod finishing;
mod group;
mod handout;
mod inputs;
mod lag;
mod member;
mod membership;
mod offsets;
mod origins;
mod pattern;
mod queues;
mod reading;
mod rebalance;
mod replicas;
mod reply;
mod resets;
mod session;
mod setback;
mod subscription;
mod truncation;

pub(crate) use assignor::Share;
pub(crate) use decoder::{Fetched, Flow};
pub(crate) use group::MemberIdentity;
pub(crate) use inputs::check_weights;
pub(crate) use member::MembershipEvent;
pub(crate) use pattern::TopicPattern;
pub(crate) use reading::{Checkpoint, Offsets};

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::Client;
use super::metadata::{PartitionRef, TopicRef};
use crate::error::{Error, ErrorKind, Result};
use crate::position::Position;
use crate::stats::Gauge;
use crate::time::Time;
use inputs::Inputs;
use lag::Surveys;
use member::Member;
use offsets::CommittedOffsets;
use pattern::PatternWatch;
use reading::{Place, Readings};
use resets::Resets;
use truncation::Validations;

/// How often every partition is looked at, for its lag and its waits.
const REVIEW_INTERVAL: Duration = Duration::from_secs(2);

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
    /// Those that it is [assigned](Consumer::assign). It keeps its offsets in a `group` without joining that.
    Assigned { group: Option<String> },
}

pub(crate) struct Consumer {
    topics: Vec<TopicRef>,
    pattern: Option<Box<PatternWatch>>,
    source: Source,
    readings: Readings,
    resets: Resets,
    validations: Validations,
    inputs: Inputs,
    surveys: Surveys,
    review_due: Time,
    commit_due: Time,
    /// After an error the owner still settles its work, which the same error would cut short if it came again.
    has_fetch_failed: bool,
    is_fetching: bool,
    phase: Phase,
    /// How far the whole group is from the ends, as last surveyed.
    group_distance: Option<i64>,
    /// When there was last a record at hand, or another reason not to expect one.
    progressed_at: Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Reading,
    /// Before it leaves, it waits for the commit of what it has delivered.
    HandingOver,
    Leaving,
}

enum Source {
    Group(Box<Member>),
    Share { part: usize, parts: usize, as_of: Option<Time> },
    Fixed,
}

impl Consumer {
    pub fn new(client: &mut Client, topics: &[&str], membership: &Membership) -> Result<Self> {
        let topics = topics.iter().map(|name| client.metadata.expect(name)).collect::<Result<Vec<_>>>()?;
        let source = match membership {
            Membership::Group { group, instance } => {
                Source::Group(Box::new(Member::new(group, instance.as_deref(), topics.clone())))
            }
            &Membership::Share { part, parts } => Source::Share { part, parts, as_of: None },
            Membership::Assigned { group: Some(group) } => Source::Group(Box::new(Member::standalone(group))),
            Membership::Assigned { group: None } => Source::Fixed,
        };
        Ok(Self {
            topics,
            pattern: None,
            source,
            readings: Readings::default(),
            resets: Resets::default(),
            validations: Validations::default(),
            inputs: Inputs::together(client),
            surveys: Surveys::default(),
            review_due: Time::default(),
            commit_due: Time::default(),
            has_fetch_failed: false,
            is_fetching: true,
            phase: Phase::Reading,
            group_distance: None,
            progressed_at: Time::default(),
        })
    }

    /// Gives its topics these shares of the records, in their order. Call it before the first turn.
    pub fn set_weights(&mut self, client: &Client, weights: &[u32]) -> Result<()> {
        check_weights(weights)?;
        if !weights.is_empty() {
            self.inputs = Inputs::weighted(client, &self.topics, weights);
        }
        Ok(())
    }

    /// Reads the partitions of a changelog that it is [assigned](Self::assign), beside another consumer of `client`.
    pub fn restoring(client: &mut Client, topic: &str) -> Result<Self> {
        let consumer = Self::new(client, &[topic], &Membership::Assigned { group: None })?;
        Ok(Self { inputs: Inputs::restoring(client), ..consumer })
    }

    /// Without a group: starts to read `partition` at `offset`, or at the start of its log.
    pub fn assign(&mut self, client: &Client, partition: PartitionRef, offset: Option<i64>) {
        let mut reading = self.readings.add(partition, Place::Start, client);
        offset.into_iter().for_each(|offset| reading.settle_at(offset));
    }

    /// Like [`assign`](Self::assign), at its group's offset or else where `auto.offset.reset` says.
    pub fn assign_where_left(&mut self, client: &Client, partition: PartitionRef) {
        if !self.topics.contains(&partition.topic) {
            self.topics.push(partition.topic);
        }
        let place = self.member_mut().map_or(Place::Reset, |member| {
            member.committed = CommittedOffsets::default();
            Place::Committed
        });
        self.readings.add(partition, place, client);
    }

    pub fn unassign(&mut self, partition: PartitionRef) {
        self.readings.retain(|other| other != partition);
    }

    /// Reads exactly `ranges`, by topic and partition, without a group.
    pub fn over(client: &mut Client, ranges: &BTreeMap<(String, i32), Range<i64>>) -> Result<Self> {
        let mut names: Vec<_> = ranges.keys().map(|(name, _)| name.as_str()).collect();
        names.dedup();
        let mut consumer = Self::new(client, &names, &Membership::Assigned { group: None })?;
        for ((name, index), range) in ranges {
            let partition = PartitionRef { topic: client.metadata.expect(name)?, index: *index };
            consumer.readings.add(partition, Place::Known, client).settle_at(range.start);
        }
        consumer.bound(client, &ranges.iter().map(|(partition, range)| (partition.clone(), range.end)).collect());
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
        self.follow_pattern(client)?;
        for &topic in &self.topics {
            if let Some(count) = client.metadata.partition_count(topic, &mut client.context)? {
                self.readings.origins.note_partition_count(topic, count);
            }
            client.metadata.check_exists(topic, &mut client.context)?;
        }
        match &mut self.source {
            Source::Group(member) => member.turn(client, &mut self.readings)?,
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
        for input in &mut self.inputs.all {
            let fetched = input.fetcher.receive(client, &mut self.readings, &mut input.decoder.queues);
            fetched.inspect_err(|_| self.has_fetch_failed = true)?;
        }
        self.surveys.receive(client, &mut self.readings);
        if self.phase == Phase::Reading && client.context.clock.reached(self.review_due) {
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
        let mut is_fetching = false;
        for input in &mut self.inputs.all {
            if input.fetcher.is_paused_for(now, REVIEW_INTERVAL) {
                input.fetcher.suspend_waits();
            } else {
                is_fetching = true;
            }
        }
        self.readings.review_waits(client, is_fetching);
        let silence_max = REVIEW_INTERVAL + client.context.config.fetch_wait_max;
        let is_fetched = |partition| {
            let answered_at = self.inputs.all.iter().find_map(|input| input.fetcher.answered_at(partition));
            answered_at.is_some_and(|time| now - time < silence_max)
        };
        self.surveys.ask(client, &self.readings, is_fetched);
    }

    /// An unbounded run outwaits any outage. A bounded one has promised to end.
    fn check_progress(&mut self, client: &mut Client) -> Result<()> {
        let patience = client.context.config.api_timeout;
        if self.phase != Phase::Reading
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
    /// A record counts as delivered once `take` has accepted it.
    #[inline]
    pub fn deliver(
        &mut self,
        client: &mut Client,
        take: impl FnMut(&mut Client, &Fetched<'_>) -> Result<Flow>,
    ) -> Result<()> {
        if self.phase != Phase::Reading || !self.inputs.has_turns() {
            return Ok(());
        }
        self.note_progress(client);
        self.inputs.deliver(client, &mut self.readings, take)
    }

    /// Tells a bounded run that it is not stuck, though no record is at hand.
    pub fn note_progress(&mut self, client: &Client) {
        self.progressed_at = client.now();
    }

    /// Ends a turn: hands over the partitions that are free to go, and asks for more records if there is room.
    pub fn send(&mut self, client: &mut Client) {
        self.hand_over(client);
        for input in &mut self.inputs.all {
            input.decoder.find_turn(&self.readings);
            if self.phase == Phase::Reading && self.is_fetching && !self.has_fetch_failed {
                input.fetcher.send(client, &mut self.readings, &mut input.decoder.queues);
            }
        }
    }

    /// While this is off, no more records are asked for.
    pub fn set_fetching(&mut self, is_fetching: bool) {
        self.is_fetching = is_fetching;
    }

    /// Returns whether no partition is on its way out.
    fn hand_over(&mut self, client: &mut Client) -> bool {
        let Source::Group(member) = &mut self.source else { return true };
        let is_free = member.hand_over(client, &mut self.readings);
        if self.readings.take_has_shrunk() {
            for input in &mut self.inputs.all {
                input.decoder.queues.discard_paused(|partition| !self.readings.contains(partition));
            }
        }
        is_free
    }

    /// Stops fetching and delivering in one partition. What is fetched is kept, until other partitions need the room.
    pub fn pause(&mut self, partition: PartitionRef) {
        self.readings.set_paused(partition, true);
    }

    /// False too for a partition that is not ours.
    pub fn is_paused(&self, partition: PartitionRef) -> bool {
        self.readings.get(partition).is_some_and(|reading| reading.is_paused)
    }

    pub fn resume(&mut self, client: &mut Client, partition: PartitionRef) {
        if !self.member().is_some_and(|member| member.is_revoking_partition(partition)) {
            self.readings.set_paused(partition, false);
            self.inputs.all.iter_mut().for_each(|input| input.decoder.queues.resume(partition));
            client.context.clock.again();
        }
    }

    /// Has `offset` delivered next, if the partition is ours.
    pub fn seek(&mut self, partition: PartitionRef, offset: i64) {
        self.readings.seek(partition, offset);
    }

    /// Like [`seek`](Self::seek). Returns false for a shift from a position that is not known yet.
    pub fn seek_to(&mut self, partition: PartitionRef, to: Position) -> bool {
        match (to, self.position(partition)) {
            (Position::Offset(offset), _) => self.seek(partition, offset),
            (Position::Shift(by), Some(position)) => self.seek(partition, position.saturating_add(by).max(0)),
            (Position::Shift(_), None) => return false,
            (Position::Earliest, _) => self.readings.seek_place(partition, Place::Start),
            (Position::Latest, _) => self.readings.seek_place(partition, Place::End),
            (Position::TimestampMs(time_ms), _) => self.readings.seek_place(partition, Place::Time(time_ms.max(0))),
        }
        true
    }

    /// Seeks back to a record that was delivered and will not be finished. A hand-over then waits only for a commit of
    /// what lies before `finished_until`.
    pub fn take_back(&mut self, partition: PartitionRef, offset: i64, finished_until: Option<i64>) {
        self.seek(partition, offset);
        if let Some(mut reading) = self.readings.get_mut(partition) {
            reading.delivered_until = reading.delivered_until.min(finished_until);
        }
    }

    /// The next offset to deliver, if the partition is ours and that is known.
    pub fn position(&self, partition: PartitionRef) -> Option<i64> {
        self.readings.get(partition).filter(|reading| reading.place == Place::Known).map(|reading| reading.position)
    }

    /// The group's offset, as last looked up or committed.
    pub fn committed(&self, partition: PartitionRef) -> Option<i64> {
        self.readings.get(partition)?.committed
    }

    /// The group's offset, as last looked up.
    pub fn found_offset(&self, partition: PartitionRef) -> Option<i64> {
        self.readings.get(partition)?.found
    }

    pub fn partitions(&self) -> impl Iterator<Item = PartitionRef> {
        self.readings.partitions()
    }

    /// Whether every partition has its position.
    pub fn is_placed(&self) -> bool {
        self.readings.unplaced().next().is_none()
    }

    pub fn partition_count(&self) -> usize {
        self.readings.len()
    }

    pub fn is_assigned(&self, partition: PartitionRef) -> bool {
        self.readings.contains(partition)
    }

    /// Offsets that were deleted before they were read.
    pub fn skipped_offsets(&self) -> u64 {
        self.resets.skipped_offsets
    }

    /// Fails if this is a bounded run, and it has skipped offsets.
    pub fn check_none_skipped(&self) -> Result<()> {
        check_none_skipped(self.readings.ends().map_or(0, |_| self.resets.skipped_offsets))
    }

    /// Whether the assignment is known, and nothing calls it into question.
    pub fn is_settled(&self) -> bool {
        match &self.source {
            Source::Group(member) => member.group.is_settled(),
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
        let (Source::Group(member), Some(ends)) = (&mut self.source, self.readings.ends()) else {
            return Ok(false);
        };
        let distance = member.committed.distance_to(client, &mut member.coordinator, ends)?;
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

    /// Sets the gauges of what is left to read.
    pub fn report_lag(&self, client: &mut Client) {
        let stats = &mut client.context.stats;
        stats[Gauge::Lag] = self.lag();
        stats[Gauge::HeldBack] = self.held_back();
        if self.topics.len() > 1 {
            self.topics
                .iter()
                .for_each(|topic| stats.set_lag(client.metadata.name(*topic), self.readings.lag_of(*topic)));
        }
    }

    fn member(&self) -> Option<&Member> {
        if let Source::Group(member) = &self.source { Some(member) } else { None }
    }

    fn member_mut(&mut self) -> Option<&mut Member> {
        if let Source::Group(member) = &mut self.source { Some(member) } else { None }
    }
}
