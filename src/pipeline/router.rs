//! Ties a consumer to a transactional producer, so that each input record is in the committed output once.
//!
//! - The offsets in a transaction are exactly those of the records whose output it holds.
//! - Whenever a transaction does not commit, everything read since the last commit is read again.
//! - A record that a broker refuses costs an abort. Read again, it goes to the error topic.
//! - A transaction commits only if its records' partitions have been ours ever since they were read.
//! - The transactional id is claimed only while the group confirms our static membership. So a router that
//!   has been replaced finds that out. It fences its successor only if it is held up just before the claim.

use std::time::Duration;

use super::offset_guard::{LOST_OFFSETS_REMEDY, OffsetGuard};
use super::stage::{Stage, Tally};
use super::{Processor, RouterPlan, RouterShard};
use crate::client::consumer::{Consumer, Flow, Membership, MembershipEvent, Offsets};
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
#[derive(Default)]
struct Work {
    tally: Tally,
    /// How many were read in each turn.
    turns: Vec<(Time, u32)>,
    offsets: Offsets,
}

impl Work {
    fn clear(&mut self) {
        self.tally.clear();
        self.turns.clear();
        self.offsets.clear();
    }
}

pub(crate) struct Router {
    consumer: Consumer,
    producer: TransactionalProducer,
    stage: Stage,
    offset_guard: Option<OffsetGuard>,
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
    pub fn new(
        client: &mut Client,
        plan: &RouterPlan,
        shard: RouterShard,
        processor: Box<dyn Processor>,
    ) -> Result<Self> {
        let membership = Membership::Group { group: plan.group.clone(), instance: Some(shard.ids.member.clone()) };
        let config = client.context.config.for_routing();
        let producer = TransactionalProducer::new(&config, &shard.ids.transactional, Claim::Manual)?
            .with_records_up_to(2 * config.receive_bytes_max);
        let mut consumer = Consumer::new(client, &[&plan.input], &membership)?;
        if plan.placed.is_some() {
            consumer.refuse_to_reread(LOST_OFFSETS_REMEDY);
        }
        if let Some(offsets) = &plan.latest {
            consumer.set_latest(client.metadata.track(&plan.input)?, offsets);
        }
        Ok(Self {
            consumer,
            producer,
            stage: Stage::new(client, plan, shard.probation, processor)?,
            offset_guard: OffsetGuard::new(client, plan)?,
            place: format!("group '{}'", plan.group),
            stopwatch: shard.stopwatch,
            filling: Work::default(),
            committing: Work::default(),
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
        let first_turn = self.committing.turns.first().or(self.filling.turns.first());
        let begun_at = first_turn.map_or(client.now(), |(read_at, _)| *read_at);
        self.committing.clear();
        self.filling.clear();
        self.consumer.rewind();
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
        self.producer.drain_deliveries(|delivery| self.has_learned |= self.stage.refusals.learn(client, delivery));
    }

    /// Ends the waits for work that this router no longer has.
    fn end_idle_waits(&mut self, client: &mut Client) {
        if !self.consumer.is_settled() {
            self.stage.wait.end();
        }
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
        let Work { tally, turns, offsets } = &self.committing;
        stats[Count::Routed] += tally.records - tally.dead_lettered - tally.dropped;
        stats[Count::DeadLettered] += tally.dead_lettered;
        stats[Count::Dropped] += tally.dropped;
        stats[Count::RoutedBytes] += tally.bytes;
        for (topic, records) in tally.by_topic.iter().filter_map(|(topic, records)| Some(((*topic)?, *records))) {
            stats.add_route(client.metadata.name(topic), records);
        }
        for (read_at, records) in turns {
            stats.record(Span::Commit, now - *read_at, *records);
        }
        self.consumer.note_committed(offsets);
        if let Some(guard) = &mut self.offset_guard {
            guard.note_committed(offsets);
        }
        self.stage.refusals.forget(offsets, now);
        self.committing.clear();
        self.backoff.succeed();
        self.wait.end();
    }

    fn process(&mut self, client: &mut Client) -> Result<()> {
        let Some(producer) = self.producer.appender() else { return Ok(()) };
        let stopwatch = self.stopwatch;
        let before = self.filling.tally.records;
        let slice_end = self.stage.time_slice().map(|slice| stopwatch() + slice);
        let result = self.consumer.deliver(client, |client, fetched| {
            Ok(match self.stage.pass(client, producer, &mut self.filling.tally, fetched)? {
                Flow::Taken if slice_end.is_some_and(|end| stopwatch() >= end) => Flow::TakenLast,
                flow => flow,
            })
        });
        self.is_commit_urgent |= std::mem::take(&mut self.stage.refusals.has_met_one);
        if let records @ 1.. = self.filling.tally.records - before {
            self.filling.turns.push((client.now(), records as u32));
            if client.now() - *self.first_record_at.get_or_insert(client.now()) > PROBATION {
                self.stage.probation = None;
            }
        }
        result
    }

    /// Call before the producer is told of a new identity, under which it would commit lost partitions' offsets.
    fn follow_membership(&mut self, client: &mut Client) {
        self.has_joined |= self.consumer.is_settled();
        while let Some(event) = self.consumer.next_event() {
            self.must_abort |= matches!(event, MembershipEvent::Lost(_));
        }
        // A commit whose verdict is on its way cannot be aborted. What was read behind it is, afterwards.
        self.must_abort &= self.has_work();
        if self.must_abort {
            let remedy = "Check for long pauses of this host";
            self.producer.abort(client, Error::new(ErrorKind::Interrupted, "the group dropped this member", remedy));
        }
    }

    /// `is_cleared` allows a transaction of offsets alone, such as those of markers.
    fn commit_if_due(&mut self, client: &mut Client, is_cleared: bool) {
        let has_moved = is_cleared && self.consumer.is_settled() && self.consumer.has_uncommitted();
        let is_wanted = !self.must_abort && (self.has_work() || has_moved) && self.consumer.identity().is_some();
        let Some(transaction) = self.producer.open_transaction().filter(|_| is_wanted) else { return };
        if !self.is_commit_urgent && !self.consumer.is_commit_due(client) {
            return;
        }
        self.is_commit_urgent = false;
        self.consumer.finish_all();
        self.filling.offsets = self.consumer.begin_commit(client);
        if self.filling.offsets.is_empty() {
            // The input was made again, and has no positions yet to commit this output with.
            let reason = Error::new(ErrorKind::Interrupted, "the input topic was replaced", "Check who deleted it");
            return transaction.abort(client, reason);
        }
        transaction.commit(client, self.filling.offsets.clone());
        std::mem::swap(&mut self.filling, &mut self.committing);
    }

    fn report(&self, client: &mut Client) {
        let stats = &mut client.context.stats;
        stats[Gauge::BreakerOpen] = (!self.stage.breaker.is_closed()).into();
        stats[Gauge::SendPoolBytes] = self.producer.pool().lent_bytes() as u64;
        stats[Gauge::Lag] =
            self.consumer.lag().saturating_add(self.filling.tally.records + self.committing.tally.records);
        stats[Gauge::HeldBack] = self.consumer.held_back();
    }
}

impl Job for Router {
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        if let Some(ends) = &orders.ends {
            self.consumer.bound(client, ends);
        }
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
            || self.consumer.is_at_end() && self.consumer.is_group_at_end(client)?;
        // A transaction that is left open would hold readers back until it times out. Ending it takes membership.
        let can_abort = self.producer.is_left_open() && self.consumer.is_settled();
        if is_done && !self.has_work() && !can_abort {
            self.report(client);
            if !self.consumer.leave(client) {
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
        let is_cleared = match &mut self.offset_guard {
            Some(guard) => guard.clears(client, self.consumer.identity())?,
            None => true,
        };
        let is_cleared = is_cleared && !is_stopping && !self.must_abort && self.backoff.elapsed(&mut client.context);
        let was_backlogged = self.is_backlogged();
        if is_cleared && !was_backlogged {
            self.process(client)?;
        }
        self.stage.schema_waits.steer(client, &mut self.consumer);
        self.is_commit_urgent |= is_stopping;
        self.commit_if_due(client, is_cleared);
        if !is_stopping {
            self.consumer.set_fetching(self.stage.breaker.admits(&mut client.context.clock));
            self.consumer.send(client);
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
            is_ready: self.consumer.is_settled() && self.producer.accepts_records(),
            has_joined: self.has_joined,
            committing: self.committing.tally.records,
            ..JobState::default()
        }
    }
}
