//! The producing job: takes records from a source at the ordered rate, and times each from when it was due.

use std::time::Duration;

use super::account::Account;
use super::pacer::Pacer;
use super::plan::LoadPlan;
use super::receipt::BatchReceipt;
use super::stamper::{Appender, Stamper, Stamping};
use super::uncommitted::Uncommitted;
use crate::client::metadata::TopicRef;
use crate::client::producer::{Outcome, Producer, Refusal, SettledBatch, TaggedRun};
use crate::client::transaction::{AnyProducer, Ending};
use crate::client::{BACKLOG_BYTES_MAX, Client, TURN_BYTES};
use crate::control::BatchSizer;
use crate::error::{Error, Result};
use crate::shard::{Job, JobState, Orders, Status};
use crate::stats::{Count, Gauge};
use crate::time::Time;

/// Waking for every record would cost more than the record. Those that fall due within this are taken together, even
/// if they could have left at once.
const PAUSE_MIN: Duration = Duration::from_micros(100);
/// For how long one full batch suggests that the next will be full too.
const FILLING_MEMORY: Duration = Duration::from_millis(100);
/// A load that is this far behind its schedule has a backlog.
const LATENESS_MAX: Duration = Duration::from_millis(10);

/// What a source did when asked for a record.
pub(crate) enum Supply {
    /// Appended one of about this many bytes.
    Appended(usize),
    /// Has none now, and will see to a turn when it has.
    Dry,
    Exhausted,
}

pub(crate) trait Source {
    /// Appends the next record, with a tag that tells when it was `due`. If that is refused, the same record is next.
    fn append_next(
        &mut self,
        client: &mut Client,
        producer: &mut impl Appender,
        topic: TopicRef,
        due: Time,
    ) -> Result<Supply, Refusal>;

    /// Appends up to `limit` more records that are all `due`, if it has a quicker way than one by one.
    /// Returns how many, and about how many bytes.
    fn append_many(&mut self, _: &mut Producer, _: TopicRef, _due: Time, _limit: u64) -> (u32, usize) {
        (0, 0)
    }

    /// A batch's runs, tagged with when they were due in nanoseconds.
    fn due_times<'a>(&'a mut self, runs: &'a [TaggedRun], _now: Time) -> &'a [TaggedRun] {
        runs
    }

    /// Whether the load goes on after a batch has failed, since the fault lies with its records alone.
    fn skips_refused(&mut self, _: &SettledBatch) -> bool {
        false
    }

    /// The error that a load ends with, if it skipped any.
    fn take_refusal(&mut self) -> Option<Error> {
        None
    }

    /// Whether it is known that no record has a key or names a partition.
    fn is_keyless(&self) -> bool {
        false
    }

    /// Whether records exist before they are asked for. Those are sent even after the order to stop.
    fn is_owed(&self) -> bool {
        false
    }
}

pub(crate) struct Load<S> {
    source: S,
    producer: AnyProducer,
    topics: Vec<TopicRef>,
    /// Which of them gets the next record.
    turn: usize,
    stamper: Option<Box<Stamper>>,
    plan: LoadPlan,
    pacer: Pacer,
    sizer: Option<BatchSizer>,
    /// Only with transactions.
    uncommitted: Option<Uncommitted>,
    /// When the first record was appended that no commit covers yet.
    transaction_begun_at: Option<Time>,
    measured_from: Time,
    /// The records taken from the source, by this job and its predecessors.
    taken: u64,
    /// The records that are due, and not yet taken.
    overdue: u64,
    is_ready: bool,
    is_held_back: bool,
    is_spent: bool,
    has_failed: bool,
}

impl<S: Source> Load<S> {
    pub fn new(client: &mut Client, plan: LoadPlan, source: S) -> Result<Self> {
        let is_transactional = plan.transactional_id.is_some();
        Ok(Self {
            source,
            producer: AnyProducer::new(&client.context.config, plan.transactional_id.as_deref())?,
            topics: plan.topics.iter().map(|topic| client.metadata.expect(topic)).collect::<Result<_>>()?,
            turn: 0,
            stamper: plan.stamped_run.map(|run| Box::new(Stamper::new(run, plan.producer, is_transactional))),
            pacer: Pacer::default(),
            sizer: plan.sizes_batches.then(BatchSizer::default),
            uncommitted: is_transactional.then(Uncommitted::default),
            transaction_begun_at: None,
            plan,
            measured_from: Time::default(),
            taken: 0,
            overdue: 0,
            is_ready: false,
            is_held_back: false,
            is_spent: false,
            has_failed: false,
        })
    }

    /// Counts the records that predecessors have `taken` towards the plan.
    pub fn after(self, taken: u64) -> Self {
        Self { taken, ..self }
    }

    /// Counts what has ended, and returns the first error among it.
    fn account(&mut self, client: &mut Client) -> Option<Error> {
        let now = client.now();
        let mut first_error = None;
        self.producer.drain_deliveries(|delivery| {
            if let Some(stamper) = &mut self.stamper {
                stamper.settle(client, delivery);
            }
            let Outcome::Acknowledged { .. } = delivery.outcome else {
                let error = delivery.count(&mut client.context.stats);
                // A transaction does not commit without all its records.
                if !self.source.skips_refused(delivery) || self.uncommitted.is_some() {
                    first_error = first_error.take().or(error.cloned());
                }
                return;
            };
            // A successor, or a load that began before it was connected, has had no other chance to say so.
            self.is_ready = true;
            let receipt = BatchReceipt::new(client, delivery);
            let runs = self.source.due_times(&delivery.manifest.runs, now);
            match &mut self.uncommitted {
                Some(uncommitted) => uncommitted.hold(receipt, runs),
                None => receipt.enter(&mut client.context.stats, runs, now, self.measured_from),
            }
        });
        client.context.stats[Gauge::SendPoolBytes] = self.producer.pool().lent_bytes() as u64;
        first_error
    }

    fn records_left(&self) -> u64 {
        self.plan.records.unwrap_or(u64::MAX).saturating_sub(self.taken)
    }

    /// How many more bytes may be queued, if any.
    fn room(&self) -> Option<usize> {
        BACKLOG_BYTES_MAX.checked_sub(self.producer.backlog_bytes()).filter(|room| *room > 0)
    }

    /// Sends what is due, and keeps count of what could not be.
    fn generate(&mut self, client: &mut Client, start: Time, orders: &Orders) -> Result<()> {
        let now = client.now();
        let taken_before = self.taken;
        let (end, rate) = self.pacer.follow(&self.plan, now, start, orders);
        if let Some(sizer) = &mut self.sizer {
            let has_backlog = self.producer.backlog_bytes() > 0 || now - self.pacer.next_due(now) > LATENESS_MAX;
            self.producer.set_batch_bytes(sizer.bytes(now, rate, has_backlog));
        } else if self.topics.len() > 1 {
            // Every topic has a batch open, and as many again may be on their way.
            self.producer.set_batch_bytes(Some(self.producer.pool().capacity() / (2 * self.topics.len())));
        }
        let result = self.append_due(client, end, rate);
        if self.uncommitted.is_some() && self.taken > taken_before {
            self.transaction_begun_at.get_or_insert(now);
        }

        let overdue = self.pacer.overdue(end.min(now)).min(self.records_left());
        self.overdue = overdue;
        client.context.stats[Gauge::Overdue] = overdue;
        match self.pacer.closes_at() {
            Some(deadline) => self.is_spent |= overdue == 0 || client.context.clock.reached(deadline),
            None => client.context.clock.wake_at(end),
        }
        result
    }

    fn append_due(&mut self, client: &mut Client, end: Time, rate: Option<f64>) -> Result<()> {
        let room = self.room();
        let was_held_back = std::mem::replace(&mut self.is_held_back, room.is_none());
        client.context.stats[Count::BacklogWaits] += u64::from(self.is_held_back && !was_held_back);
        let Some(room) = room else { return Ok(()) };
        let now = client.now();
        let mut budget = room.min(TURN_BYTES);
        let mut left = self.records_left();
        let Some(producer) = self.producer.appender() else { return Ok(()) };
        producer.linger_from(self.pacer.next_due(now));
        let mut topic = self.topics[self.turn];
        let is_plain = self.topics.len() == 1 && self.stamper.is_none();
        while left > 0 {
            let due = self.pacer.next_due(now);
            if due > now || due >= end {
                let wake_time = self.wake_time(client, due, rate);
                client.context.clock.wake_at(wake_time);
                return Ok(());
            }
            let supply = match &mut self.stamper {
                None => self.source.append_next(client, producer, topic, due),
                Some(stamper) => append_stamped(&mut self.source, client, Stamping { stamper, producer, due }, topic),
            };
            match supply {
                Ok(Supply::Appended(bytes)) => budget = budget.saturating_sub(bytes),
                Ok(Supply::Dry) | Err(Refusal::Later) => return Ok(()),
                Ok(Supply::Exhausted) => break,
                Err(Refusal::Never(error)) => {
                    self.taken += 1;
                    client.context.stats[Count::Submitted] += 1;
                    client.context.stats[Count::Failed] += 1;
                    self.pacer.take();
                    self.has_failed = true;
                    return Err(error);
                }
            }
            self.pacer.take();
            let mut appended = 1;
            if !is_plain {
                self.turn = if self.turn + 1 < self.topics.len() { self.turn + 1 } else { 0 };
                topic = self.topics[self.turn];
            } else if rate.is_none() {
                let (records, bytes) = self.source.append_many(producer, topic, due, left - 1);
                appended += u64::from(records);
                budget = budget.saturating_sub(bytes);
            }
            self.taken += appended;
            client.context.stats[Count::Submitted] += appended;
            left -= appended;
            if budget == 0 && left > 0 {
                client.context.clock.again();
                return Ok(());
            }
        }
        self.is_spent = true;
        Ok(())
    }

    /// When to take the record that is `due` next, and those after it. Until the producer's next tick they would only
    /// linger, unless they fill a batch first.
    fn wake_time(&self, client: &Client, due: Time, rate: Option<f64>) -> Time {
        let now = client.now();
        let tick = self.producer.tick();
        if tick.is_zero() {
            return due.max(now + PAUSE_MIN);
        }
        match self.time_to_fill(client, rate).filter(|time| *time < tick) {
            Some(time) => (due + time).max(now + PAUSE_MIN),
            None => due.max(now + Duration::from_nanos(1)).round_up(tick),
        }
    }

    /// About how long after the next record a batch will be full, and could leave.
    /// Sleeping past that would delay all of its records.
    fn time_to_fill(&self, client: &Client, rate: Option<f64>) -> Option<Duration> {
        if !self.source.is_keyless() || self.topics.len() > 1 {
            // There is no telling which partition's batch is next to fill.
            return (client.now() - self.producer.last_filled_at() < FILLING_MEMORY).then_some(Duration::ZERO);
        }
        let stats = &client.context.stats;
        let record_bytes = stats[Count::BytesBeforeCompression].checked_div(stats[Count::Acknowledged])?;
        let records = (self.producer.keyless_room(self.topics[0]) as u64).checked_div(record_bytes)?;
        Duration::try_from_secs_f64(records as f64 / rate?).ok()
    }

    fn follow(&mut self, client: &mut Client, orders: &Orders) -> Result<()> {
        match (orders.start, orders.stop_by) {
            (_, Some(_)) if self.source.is_owed() => {
                self.generate(client, client.now(), &Orders::default())?;
                self.is_spent |= self.producer.is_idle();
            }
            (None, Some(_)) => self.is_spent = true,
            (Some(start), stop_by) => {
                if stop_by.is_some() {
                    self.pacer.stop(client.now());
                }
                self.generate(client, start, orders)?;
            }
            (None, None) => {
                self.pacer.await_start();
                self.is_ready = true;
                for &topic in &self.topics {
                    self.is_ready &= self.producer.warm_up(client, topic)?;
                }
            }
        }
        Ok(())
    }

    fn commit_if_due(&mut self, client: &mut Client) {
        let Some(begun_at) = self.transaction_begun_at else { return };
        let due = begun_at + client.context.config.commit_interval;
        if let Some(transaction) = self.producer.transactional().and_then(|producer| producer.open_transaction())
            && (self.is_spent || client.context.clock.reached(due))
        {
            transaction.commit(client, Vec::new());
            self.transaction_begun_at = None;
        }
    }

    /// Returns why the transaction did not commit. That ends a load, which cannot make its records again.
    fn conclude(&mut self, client: &mut Client, ending: Ending) -> Option<Error> {
        let uncommitted = self.uncommitted.as_mut()?;
        if let Some(stamper) = &mut self.stamper {
            stamper.end_transaction(matches!(ending, Ending::Committed));
        }
        let (count, error) = match ending {
            Ending::Committed => {
                uncommitted.count_as_acknowledged(client, self.measured_from);
                return None;
            }
            Ending::Aborted(error) => (Count::Failed, error),
            Ending::Unknown(error) => (Count::Unknown, error),
        };
        uncommitted.count_as(count, &mut client.context.stats);
        self.transaction_begun_at = None;
        Some(error)
    }

    fn close_schedule(&mut self, client: &mut Client) {
        let overdue = std::mem::take(&mut self.overdue);
        client.context.stats[Gauge::Overdue] = 0;
        client.context.stats[Count::Unsent] += if self.plan.is_schedule { overdue } else { 0 };
    }
}

/// It is kept apart, so that a load without stamps does not pay for them.
#[inline(never)]
fn append_stamped(
    source: &mut impl Source,
    client: &mut Client,
    mut stamping: Stamping<'_>,
    topic: TopicRef,
) -> Result<Supply, Refusal> {
    let due = stamping.due;
    source.append_next(client, &mut stamping, topic, due)
}

impl<S: Source> Job for Load<S> {
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        self.measured_from = orders.measured_from;
        if let Some(stamper) = &mut self.stamper {
            stamper.begin_turn(client.now(), orders.clock_offset);
        }
        let ending = self.producer.receive(client, None)?;
        let failed_batch = self.account(client);
        let failed_transaction = ending.and_then(|ending| self.conclude(client, ending));
        if let Some(error) = failed_transaction.or(failed_batch).filter(|_| !self.has_failed) {
            self.has_failed = true;
            return Err(error);
        }
        self.is_spent |= self.has_failed;
        if !self.is_spent {
            self.follow(client, orders)?;
        }
        if self.is_spent {
            self.close_schedule(client);
        }
        self.commit_if_due(client);
        self.producer.set_flushing(self.is_spent);
        let was_backlogged = self.room().is_none();
        self.producer.send(client)?;
        if was_backlogged && self.room().is_some() {
            client.context.clock.again();
        }
        let is_idle = self.producer.is_at_rest() && self.transaction_begun_at.is_none();
        if !self.is_spent || !is_idle {
            return Ok(Status::Running);
        }
        self.source.take_refusal().map_or(Ok(Status::Finished), Err)
    }

    fn abandon(&mut self, client: &mut Client, reason: &Error) {
        self.producer.fail_all(reason);
        self.account(client);
        if let Some(uncommitted) = &mut self.uncommitted {
            // The coordinator aborts what is left open, but a commit under way may still succeed.
            let count = if self.producer.is_committing() { Count::Unknown } else { Count::Failed };
            uncommitted.count_as(count, &mut client.context.stats);
        }
        self.close_schedule(client);
    }

    fn state(&self) -> JobState {
        JobState { is_ready: self.is_ready, taken: self.taken, ..JobState::default() }
    }

    fn take_account(&mut self, client: &Client) -> Account {
        let written = self.stamper.as_mut().map(|stamper| stamper.take_account(client));
        Account { written: written.unwrap_or_default(), ..Account::default() }
    }
}
