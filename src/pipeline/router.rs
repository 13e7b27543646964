//! Ties a consumer to a transactional producer, so that each input record is in the committed output once.
//!
//! - The offsets in a transaction are exactly those of the records whose output it holds, unless the plan limits them.
//! - Whenever a transaction does not commit, everything read since the last commit is read again.
//! - A record that a broker refuses costs an abort. Read again, it goes to the error topic.
//! - A transaction commits only if its records' partitions have been ours ever since they were read.
//! - The transactional id is claimed only while the group confirms our static membership. So a router that
//!   has been replaced finds that out. It fences its successor only if it is held up just before the claim.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::line::{Line, Opening, Steps};
use super::offset_guard::{LOST_OFFSETS_REMEDY, OffsetGuard};
use super::outlet::Tally;
use super::{Event, RouterPlan, RouterShard};
use crate::client::consumer::{Consumer, Membership, MembershipEvent, Offsets};
use crate::client::metadata::PartitionRef;
use crate::client::transaction::{Claim, Ending, TransactionalProducer};
use crate::client::waits::{Obstacle, Reason, Wait};
use crate::client::{BACKLOG_BYTES_MAX, Backoff, Client};
use crate::error::{Error, ErrorKind, Printable, Result};
use crate::shard::{Job, JobState, Orders, Status};
use crate::stats::{Count, Gauge, Span};
use crate::time::Time;

/// How long a successor looks out for the record that its predecessor hung on.
const PROBATION: Duration = Duration::from_secs(10);
/// A router that has had nothing to do for this long after an abort no longer waits for a commit.
const IDLE_AFTER: Duration = Duration::from_secs(5);

/// The records of one transaction.
struct Work {
    tally: Tally,
    offsets: Offsets,
}

impl Work {
    fn clear(&mut self) {
        self.tally.clear();
        self.offsets.clear();
    }
}

/// What a router needs to change its steps while it runs.
struct Reviser {
    plan: RouterPlan,
    make: Box<dyn Fn() -> Steps>,
    followed: Option<Arc<[String]>>,
}

pub(crate) struct Router {
    consumer: Consumer,
    producer: TransactionalProducer,
    line: Line,
    reviser: Option<Reviser>,
    offset_guards: Vec<OffsetGuard>,
    commit_limits: BTreeMap<i32, i64>,
    /// The partitions that the steps have been told are theirs.
    assigned: BTreeSet<PartitionRef>,
    /// How waits name this router.
    place: String,
    stopwatch: fn() -> Duration,
    filling: Work,
    /// Empty unless the producer is committing.
    committing: Work,
    has_joined: bool,
    /// Whether work is left from partitions that have been lost.
    must_abort: bool,
    /// Whether to commit without waiting for the interval.
    is_commit_urgent: bool,
    aborted_at: Option<Time>,
    first_record_at: Option<Time>,
    /// Stands while no transaction has committed, though some were tried.
    wait: Wait,
    /// Whether the transaction has failed for a record or a computed topic, which the next will avoid.
    has_learned: bool,
    /// After any other failure, the next transaction may fail just as fast.
    backoff: Backoff,
}

impl Router {
    pub fn new(client: &mut Client, plan: &RouterPlan, shard: RouterShard, steps: impl Into<Steps>) -> Result<Self> {
        let membership = Membership::Group { group: plan.group.clone(), instance: Some(shard.ids.member.clone()) };
        let config = client.context.config.for_routing();
        let producer = TransactionalProducer::new(&config, &shard.ids.transactional, Claim::Manual)?
            .with_records_up_to(2 * config.receive_bytes_max);
        let topics = Vec::from_iter(plan.inputs.iter().map(|input| input.topic.as_str()));
        let mut consumer = Consumer::new(client, &topics, &membership)?;
        consumer.set_weights(client, &plan.weights)?;
        let mut offset_guards = Vec::new();
        for input in &plan.inputs {
            offset_guards.extend(OffsetGuard::new(client, &plan.group, input)?);
            if let Some(offsets) = &input.latest {
                consumer.set_latest(client.metadata.track(&input.topic)?, offsets);
            }
        }
        if !offset_guards.is_empty() {
            consumer.refuse_to_reread(LOST_OFFSETS_REMEDY);
        }
        Ok(Self {
            consumer,
            producer,
            line: Line::new(client, plan, shard.probation, steps.into())?,
            reviser: None,
            offset_guards,
            commit_limits: plan.commit_limits.clone(),
            assigned: BTreeSet::new(),
            place: format!("group '{}'", plan.group),
            stopwatch: shard.stopwatch,
            filling: Work { tally: Tally::new(plan), offsets: Offsets::default() },
            committing: Work { tally: Tally::new(plan), offsets: Offsets::default() },
            has_joined: false,
            must_abort: false,
            is_commit_urgent: false,
            aborted_at: None,
            first_record_at: None,
            wait: Wait::default(),
            has_learned: false,
            backoff: Backoff::default(),
        })
    }

    /// Lets it follow [`Orders::revision`], with the steps that `make` then gives.
    pub fn revised_by(self, plan: &RouterPlan, make: impl Fn() -> Steps + 'static) -> Self {
        Self { reviser: Some(Reviser { plan: plan.clone(), make: Box::new(make), followed: None }), ..self }
    }

    /// Changes the steps if that is ordered, and no transaction would then hold the work of both. Returns whether the
    /// steps are the ordered ones.
    fn revise(&mut self, client: &mut Client, orders: &Orders) -> Result<bool> {
        let Some((reviser, outputs)) = self.reviser.as_mut().zip(orders.revision.as_ref()) else { return Ok(true) };
        if reviser.followed.as_ref().is_some_and(|followed| Arc::ptr_eq(followed, outputs)) {
            return Ok(true);
        }
        if self.filling.tally.records > 0 || self.line.unfinished() > 0 {
            self.is_commit_urgent = true;
            return Ok(false);
        }
        reviser.followed = Some(outputs.clone());
        reviser.plan.outputs = outputs.to_vec();
        self.line.replace_steps(client, &reviser.plan, (reviser.make)(), &self.assigned).map(|()| true)
    }

    fn has_work(&self) -> bool {
        self.filling.tally.records > 0 || self.producer.is_committing()
    }

    fn is_backlogged(&self) -> bool {
        self.producer.released_backlog_bytes() >= BACKLOG_BYTES_MAX
    }

    fn conclude(&mut self, client: &mut Client, ending: Ending, is_bounded: bool) -> Result<()> {
        let reason = match ending {
            Ending::Committed => {
                self.credit(client);
                return Ok(());
            }
            Ending::Aborted(reason) => reason,
            Ending::Unknown(reason) => {
                client.context.stats[Count::Unconfirmed] += self.committing.tally.records;
                reason
            }
        };
        let first_turn = self.committing.tally.reads.first().or(self.filling.tally.reads.first());
        let begun_at = first_turn.map_or(client.now(), |(read_at, _)| *read_at);
        self.committing.clear();
        self.filling.clear();
        self.consumer.rewind();
        self.line.window().into_iter().for_each(|window| window.note_aborted(client));
        self.line.notify(Event::Aborted);
        self.aborted_at = Some(client.now());

        let obstacle = Obstacle::new(reason.cause(), reason.remedy());
        self.wait.note_since(begun_at, &mut client.context, Reason::Commit, &self.place, obstacle);
        let failing_for = self.wait.current().map_or(Duration::ZERO, |waiting| client.now() - waiting.since);
        if !self.has_learned {
            self.backoff.fail(&mut client.context);
        }
        let is_passing =
            std::mem::take(&mut self.has_learned) && reason.kind() != ErrorKind::Fenced || reason.is_passing();
        if !is_passing || is_bounded && failing_for > client.context.config.api_timeout {
            return Err(reason);
        }
        tracing::warn!("a transaction did not commit, so its input is read again: {}", Printable(reason.cause()));
        Ok(())
    }

    fn learn_from_deliveries(&mut self, client: &Client) {
        self.producer.drain_deliveries(|delivery| {
            self.has_learned |= self.line.outlet().refusals.learn(client, delivery);
            if let Some(states) = self.line.window().and_then(|window| window.states.as_mut()) {
                states.note_delivery(delivery);
            }
        });
    }

    /// Ends the waits for work that this router no longer has.
    fn end_idle_waits(&mut self, client: &mut Client) {
        if !self.has_work()
            && self.producer.is_open()
            && self.aborted_at.is_some_and(|time| client.context.clock.reached(time + IDLE_AFTER))
        {
            self.wait.end();
        }
    }

    /// Only committed records count as routed.
    fn credit(&mut self, client: &mut Client) {
        let now = client.now();
        let stats = &mut client.context.stats;
        let Work { tally, offsets } = &self.committing;
        stats[Count::Routed] += tally.records - tally.dead_lettered - tally.dropped;
        stats[Count::DeadLettered] += tally.dead_lettered;
        stats[Count::Dropped] += tally.dropped;
        stats[Count::RoutedBytes] += tally.bytes;
        for (topic, records) in tally.by_topic.iter().filter_map(|(topic, records)| Some(((*topic)?, *records))) {
            stats.add_route(client.metadata.name(topic), records);
        }
        for (read_at, records) in &tally.reads {
            stats.record(Span::Commit, now - *read_at, *records);
        }
        for (topic, timestamp_ms, records) in tally.timestamps.iter().flatten() {
            stats.record_age(client.metadata.name(*topic), now.millis().saturating_sub(*timestamp_ms), *records);
        }
        self.consumer.note_committed(offsets);
        self.offset_guards.iter_mut().for_each(|guard| guard.note_committed(offsets));
        self.line.outlet().refusals.forget(offsets, now);
        if let Some(states) = self.line.window().and_then(|window| window.states.as_mut()) {
            states.note_committed();
        }
        for &(PartitionRef { topic, index }, offset) in offsets {
            self.line.notify(Event::Committed { topic: client.metadata.name(topic), partition: index, offset });
        }
        self.committing.clear();
        self.backoff.succeed();
        self.wait.end();
    }

    /// `admits` allows new records. Those under way go on in any case.
    fn process(&mut self, client: &mut Client, admits: bool) -> Result<()> {
        let is_open = !self.must_abort && !self.is_backlogged();
        let tally = &mut self.filling.tally;
        let producer = self.producer.appender().filter(|_| is_open);
        let opening = producer.map(|producer| Opening { producer, tally, admits });
        let result = self.line.turn(client, &mut self.consumer, opening, self.stopwatch);
        self.is_commit_urgent |= std::mem::take(&mut self.line.outlet().refusals.has_met_one);
        if self.filling.tally.records > 0
            && client.now() - *self.first_record_at.get_or_insert(client.now()) > PROBATION
        {
            self.line.end_probation();
        }
        if let Some(reason) = self.line.window().and_then(|window| window.take_tear()) {
            self.has_learned = true;
            self.producer.abort(client, reason);
            client.context.clock.again();
        }
        result
    }

    /// Call before the producer is told of a new identity, under which it would commit lost partitions' offsets.
    fn follow_membership(&mut self, client: &mut Client) {
        self.has_joined |= self.consumer.is_settled();
        while let Some(event) = self.consumer.next_event() {
            match event {
                MembershipEvent::Assigned(partitions) => partitions.into_iter().for_each(|it| self.assign(client, it)),
                MembershipEvent::Revoking(partitions) => {
                    self.line.window().into_iter().for_each(|it| it.drain(client, |at| partitions.contains(at)));
                }
                MembershipEvent::Lost(partitions) => {
                    self.must_abort = true;
                    partitions.into_iter().for_each(|partition| self.unassign(client, partition));
                }
            }
        }
        self.follow_hand_over(client);
        // A commit whose verdict is on its way cannot be aborted. What was read behind it is, afterwards.
        self.must_abort &= self.has_work();
        if self.must_abort {
            let remedy = "Check for long pauses of this host";
            self.producer.abort(client, Error::new(ErrorKind::Interrupted, "the group dropped this member", remedy));
        }
    }

    fn assign(&mut self, client: &mut Client, partition: PartitionRef) {
        self.unassign(client, partition);
        self.assigned.insert(partition);
        self.line.window().into_iter().for_each(|window| window.assign(client, partition));
        self.line.notify(Event::Assigned { topic: client.metadata.name(partition.topic), partition: partition.index });
    }

    fn unassign(&mut self, client: &Client, partition: PartitionRef) {
        if self.assigned.remove(&partition) {
            self.line.window().into_iter().for_each(|window| window.unassign(client, partition));
            self.line
                .notify(Event::Revoked { topic: client.metadata.name(partition.topic), partition: partition.index });
        }
    }

    /// Call after whatever may have made the consumer give partitions up.
    fn follow_hand_over(&mut self, client: &Client) {
        if self.assigned.len() > self.consumer.partition_count() {
            let gone = Vec::from_iter(self.assigned.iter().copied().filter(|it| !self.consumer.is_assigned(*it)));
            gone.into_iter().for_each(|partition| self.unassign(client, partition));
        }
    }

    /// Leaves the group, and lets the state reach its store. Returns whether all that is done.
    fn leave(&mut self, client: &mut Client) -> bool {
        let has_left = self.consumer.leave(client);
        self.follow_hand_over(client);
        let states = self.line.window().and_then(|window| window.states.as_mut());
        states.is_none_or(|states| states.are_closed()) && has_left
    }

    /// `is_cleared` allows a transaction of offsets alone, such as those of markers.
    fn commit_if_due(&mut self, client: &mut Client, is_cleared: bool) -> Result<()> {
        // While records are under way, the positions have moved though there may be nothing to commit.
        let may_have_moved = self.line.unfinished() == 0 || self.consumer.is_revoking();
        let has_moved = is_cleared && may_have_moved && self.consumer.is_settled() && self.consumer.has_uncommitted();
        let has_work = self.has_work();
        let is_mid_record = self.line.window().is_some_and(|window| window.is_mid_record());
        let is_wanted =
            !self.must_abort && !is_mid_record && (has_work || has_moved) && self.consumer.identity().is_some();
        let Some(transaction) = self.producer.open_transaction().filter(|_| is_wanted) else { return Ok(()) };
        if !self.is_commit_urgent && !self.consumer.is_commit_due(client) {
            return Ok(());
        }
        self.is_commit_urgent = false;
        let mut checkpoint = self.consumer.checkpoint();
        self.line.window().into_iter().for_each(|window| window.hold_back(&mut checkpoint));
        self.consumer.finish(&checkpoint);
        self.filling.offsets = self.consumer.begin_commit(client);
        if self.filling.offsets.is_empty() {
            if has_work {
                // The input was made again, and has no positions yet to commit this output with.
                let reason = Error::new(ErrorKind::Interrupted, "the input topic was replaced", "Check who deleted it");
                transaction.abort(client, reason);
            }
            return Ok(());
        }
        let mut offsets = self.filling.offsets.clone();
        for (partition, offset) in &mut offsets {
            if let Some(&limit) = self.commit_limits.get(&partition.index) {
                // Another process may have moved the group past the limit since the plan was made.
                *offset = limit.max(self.consumer.found_offset(*partition).unwrap_or(0)).min(*offset);
            }
        }
        transaction.commit(client, offsets);
        std::mem::swap(&mut self.filling, &mut self.committing);
        self.line
            .window()
            .and_then(|window| window.states.as_mut())
            .map_or(Ok(()), |states| states.begin_commit(client))
    }

    fn report(&self, client: &mut Client) {
        self.consumer.report_lag(client);
        let stats = &mut client.context.stats;
        stats[Gauge::BreakerOpen] = self.line.is_breaker_open().into();
        stats[Gauge::WindowRecords] = self.line.unfinished() as u64;
        stats[Gauge::SendPoolBytes] = self.producer.pool().lent_bytes() as u64;
        stats[Gauge::Lag] = self
            .consumer
            .lag()
            .saturating_add(stats[Gauge::WindowRecords] + self.filling.tally.records + self.committing.tally.records);
    }
}

impl Job for Router {
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        if let Some(ends) = &orders.ends {
            self.consumer.bound(client, ends);
        }
        // A record may name a new output at any time. Before the first join, silence more likely means a wrong address.
        client.metadata.outwaits_outages = self.has_joined && orders.ends.is_none();
        let is_stopping = orders.stop_by.is_some();
        if !self.producer.is_idle() {
            // Waiting for the outputs is no fault of the reading, and has timeouts of its own.
            self.consumer.note_progress(client);
        }
        let received = self.consumer.receive(client);
        self.follow_membership(client);
        received?;
        let ending = self.producer.receive(client, self.consumer.identity().as_ref())?;
        self.learn_from_deliveries(client);
        if let Some(ending) = ending {
            self.conclude(client, ending, orders.ends.is_some())?;
        }
        if let Some(code) = self.producer.take_eviction() {
            self.consumer.note_evicted(client, code)?;
        }
        self.follow_membership(client);

        let is_done = is_stopping
            || self.consumer.is_leaving()
            || self.consumer.is_at_end()
                && (!self.commit_limits.is_empty() || self.consumer.is_group_at_end(client)?);
        // A transaction that is left open would hold readers back until it times out. Ending it takes membership.
        let can_abort = self.producer.is_left_open() && self.consumer.is_settled();
        if is_stopping && let Some(window) = self.line.window() {
            window.drain(client, |_| true);
        }
        if is_done && !self.has_work() && self.line.unfinished() == 0 && !can_abort {
            self.report(client);
            if !self.leave(client) {
                return Ok(Status::Running);
            }
            // A failure stops the other shards, so it has to wait until the whole group is at the end.
            return self.consumer.check_none_skipped().map(|()| Status::Finished);
        }
        if let Some(id) = self.producer.unclaimed_id()
            && self.consumer.is_confirmed_since(self.aborted_at.unwrap_or_default())
        {
            id.claim(client);
        }
        let mut is_cleared = !is_stopping && !self.must_abort;
        for guard in &mut self.offset_guards {
            is_cleared &= guard.clears(client, self.consumer.identity())?;
        }
        let is_cleared = is_cleared && self.backoff.elapsed(&mut client.context);
        let was_backlogged = self.is_backlogged();
        let is_current = self.revise(client, orders)?;
        self.process(client, is_cleared && is_current)?;
        self.is_commit_urgent |= is_stopping;
        self.commit_if_due(client, is_cleared)?;
        if !is_current && self.revise(client, orders)? {
            client.context.clock.again();
        }
        if !is_stopping {
            self.consumer.send(client);
            self.follow_hand_over(client);
        }
        self.producer.send(client)?;
        if was_backlogged && !self.is_backlogged() {
            client.context.clock.again();
        }
        self.end_idle_waits(client);
        self.report(client);
        Ok(Status::Running)
    }

    fn abandon(&mut self, client: &mut Client, _reason: &Error) {
        client.context.stats[Count::Unconfirmed] += self.committing.tally.records;
        self.committing.clear();
    }

    fn state(&self) -> JobState {
        JobState {
            is_ready: self.consumer.is_settled() && self.producer.accepts_records() && self.line.is_ready(),
            has_joined: self.has_joined,
            committing: self.committing.tally.records,
            ..JobState::default()
        }
    }
}
