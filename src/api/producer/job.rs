//! The job behind a producer handle: works through its inbox in order, and settles the tickets.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::chunk::{Chunks, number_of, serial_of};
use super::inbox::{Command, Inbox, Reader, Submission};
use super::linger::Linger;
use crate::api::consumer::{SourceConsumer, TransactionOffsets};
use crate::api::engine_handle::check_deadline;
use crate::api::pending::{Receipt, ResultTable, SettledRun};
use crate::client::consumer::{MemberIdentity, Offsets};
use crate::client::metadata::PartitionRef;
use crate::client::producer::{Outcome, Refusal};
use crate::client::transaction::{AnyProducer, Ending};
use crate::client::{Client, TURN_BYTES};
use crate::error::{Error, ErrorKind, Result};
use crate::shard::{Job, Orders, Status};
use crate::stats::Gauge;
use crate::time::Time;

/// While a transaction has a consumer's offsets, that consumer's standing in its group is looked at this often.
const MEMBERSHIP_CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct ProducerJob {
    producer: AnyProducer,
    reader: Reader,
    linger: Linger,
    /// Taken from the inbox, and not yet dealt with in full.
    current: Option<Submission>,
    outstanding: Outstanding,
    /// A commit or an abort that has begun. Later submissions wait for it.
    ending: Option<Submission>,
    /// Whether the open transaction has records.
    has_records: bool,
    has_failed: bool,
    /// Whose offsets were last given.
    source: Option<SourceConsumer>,
    /// After a commit with offsets has failed, records that follow it may be made from messages that come again. Only
    /// the user knows when there will be no more of those.
    needs_abort: bool,
}

/// Who waits for what.
struct Outstanding {
    inbox: Arc<Inbox>,
    /// By serial: a submission's result table, and how many of its records have not ended.
    submissions: BTreeMap<u64, (ResultTable, usize)>,
    /// Each ends when every earlier submission has.
    flushes: VecDeque<Submission>,
    is_transactional: bool,
    /// Why the transaction cannot commit. Until the user has ended it, every record fails.
    spoiled: Option<Error>,
}

impl Outstanding {
    /// Settles records of one submission.
    fn settle(&mut self, serial: u64, runs: impl Iterator<Item = SettledRun>) {
        let Some((table, left)) = self.submissions.get_mut(&serial) else { return };
        table.settle(runs.inspect(|run| *left -= run.records));
        if *left == 0 {
            self.submissions.remove(&serial);
            self.inbox.release(serial);
        }
    }

    /// Notes a record that the producer never took.
    fn refuse(&mut self, error: &Error) {
        self.inbox.note_failure(error);
        self.inbox.note_fates(|fates| fates.failed += 1);
        if self.is_transactional {
            self.spoiled.get_or_insert_with(|| error.clone());
        }
    }

    fn conclude(&self, submission: &Submission, result: Result<()>) {
        submission.table.conclude(result);
        self.inbox.release(submission.serial);
    }

    fn collect(&mut self, producer: &mut AnyProducer) {
        producer.drain_deliveries(|delivery| {
            let base = match &delivery.outcome {
                Outcome::Acknowledged { base_offset } => Ok(*base_offset),
                Outcome::Failed(error) => Err(error.clone()),
                Outcome::Unknown(error) => Err(error.in_doubt()),
            };
            base.as_ref().err().inspect(|error| self.inbox.note_failure(error));
            let records = u64::from(delivery.manifest.records);
            self.inbox.note_fates(|fates| match delivery.outcome {
                Outcome::Acknowledged { .. } => {
                    fates.acknowledged += records;
                    fates.acknowledged_bytes += delivery.manifest.payload_bytes as u64;
                }
                Outcome::Failed(_) => fates.failed += records,
                Outcome::Unknown(_) => fates.in_doubt += records,
            });
            let partition = delivery.partition.index;
            let mut position = 0;
            for runs in delivery.manifest.runs.chunk_by(|a, b| serial_of(a.tag) == serial_of(b.tag)) {
                let settled = runs.iter().map(|run| {
                    let receipt = |base: Option<i64>| Receipt { partition, offset: base.map(|base| base + position) };
                    let result = base.clone().map(receipt);
                    position += i64::from(run.records);
                    SettledRun { first: number_of(run.tag), records: run.records as usize, result }
                });
                self.settle(serial_of(runs[0].tag), settled);
            }
        });
        let oldest = self.submissions.keys().next().map_or(u64::MAX, |serial| *serial);
        while self.flushes.front().is_some_and(|flush| flush.serial < oldest) {
            self.conclude(&self.flushes[0], self.inbox.take_failure().map_or(Ok(()), Err));
            self.flushes.pop_front();
        }
    }
}

impl ProducerJob {
    pub fn new(client: &Client, inbox: Arc<Inbox>, transactional_id: Option<&str>, waker: Waker) -> Result<Self> {
        let config = &client.context.config;
        let is_transactional = transactional_id.is_some();
        Ok(Self {
            producer: AnyProducer::new(config, transactional_id)?,
            reader: inbox.reader(waker),
            linger: Linger::new(config.linger),
            current: None,
            outstanding: Outstanding {
                inbox,
                submissions: BTreeMap::new(),
                flushes: VecDeque::new(),
                is_transactional,
                spoiled: None,
            },
            ending: None,
            has_records: false,
            has_failed: false,
            source: None,
            needs_abort: false,
        })
    }

    fn work(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        let member = self.committing_member(client);
        if let Some(ending) = self.producer.receive(client, member.as_ref())? {
            self.conclude(ending)?;
        }
        let is_drained = self.take_submissions(client, orders.stop_by.is_some())?;
        // While records wait for the producer, batches leave as they fill, and hurrying would only make them smaller.
        let has_lingered = is_drained && self.linger.has_ended(&mut client.context.clock);
        if has_lingered {
            self.producer.end_linger(client);
        }
        self.producer.set_flushing(orders.stop_by.is_some() || !self.outstanding.flushes.is_empty());
        self.producer.send(client)?;
        self.outstanding.collect(&mut self.producer);
        if has_lingered || self.outstanding.submissions.is_empty() {
            self.linger.reset();
        }
        if orders.stop_by.is_none() || !is_drained {
            return check_deadline(&mut client.context.clock, orders).map(|()| Status::Running);
        }
        if let Some(producer) = self.producer.transactional().filter(|_| self.has_records) {
            let cause = "the producer was closed with records that were not committed, and are aborted";
            let reason = Error::new(ErrorKind::Stopped, cause, "Commit or abort before closing");
            self.outstanding.inbox.note_failure(&reason);
            producer.abort(client, reason);
        } else if self.outstanding.submissions.is_empty() && self.producer.is_at_rest() {
            return self
                .outstanding
                .inbox
                .take_failure()
                .or(self.outstanding.spoiled.take())
                .map_or(Ok(Status::Finished), Err);
        }
        check_deadline(&mut client.context.clock, orders).map(|()| Status::Running)
    }

    /// As whom the offsets of the commit that is under way are sent. If they no longer can be, it is aborted.
    fn committing_member(&mut self, client: &mut Client) -> Option<MemberIdentity> {
        let Command::CommitWith(offsets) = &self.ending.as_ref()?.command else { return None };
        let next_check = client.now() + MEMBERSHIP_CHECK_INTERVAL;
        client.context.clock.wake_at(next_check);
        let producer = self.producer.transactional()?;
        offsets.identity().map_err(|reason| producer.abort(client, reason)).ok()?
    }

    fn conclude(&mut self, ending: Ending) -> Result<()> {
        self.outstanding.collect(&mut self.producer);
        self.has_records = false;
        let failure = match ending {
            Ending::Committed => None,
            Ending::Aborted(reason) => Some(reason),
            Ending::Unknown(reason) => Some(reason.in_doubt()),
        };
        self.outstanding.spoiled = self.outstanding.spoiled.take().or(failure.clone());
        if let Some(submission) = self.ending.take() {
            self.answer_ending(submission);
        }
        // Claiming the id again could fence a successor, and only the user can know that there is none.
        let has_lost_id = self.producer.transactional().is_some_and(|producer| producer.unclaimed_id().is_some());
        failure.filter(|_| has_lost_id).map_or(Ok(()), Err)
    }

    /// The transaction is over, and its failures are told of here or nowhere.
    fn answer_ending(&mut self, mut submission: Submission) {
        self.outstanding.inbox.take_failure();
        let failure = self.outstanding.spoiled.take().filter(|_| submission.command.is_commit());
        match &mut submission.command {
            Command::CommitWith(offsets) => {
                self.source = Some(offsets.consumer());
                self.needs_abort |= failure.is_some();
                offsets.settle(failure.is_none());
            }
            Command::Abort => {
                self.needs_abort = false;
                self.source.iter().for_each(SourceConsumer::rewind);
            }
            _ => {}
        }
        if self.needs_abort {
            let remedy = "Drop the messages that are held, stop sending, and call abort";
            self.outstanding.spoiled = Some(Error::new(ErrorKind::Refused, "a commit with offsets has failed", remedy));
        }
        self.outstanding.conclude(&submission, failure.map_or(Ok(()), Err));
    }

    /// The next submission. The open chunks are collected once in a turn if that is due, or for a last turn, every time.
    fn next_submission(
        &mut self,
        client: &mut Client,
        is_stopping: bool,
        has_collected: &mut bool,
    ) -> Option<Submission> {
        let clock = &mut client.context.clock;
        let mut submission = self.outstanding.inbox.take(&self.reader);
        let collects = submission.is_none() && (is_stopping || !*has_collected && self.linger.is_collection_due(clock));
        if collects {
            submission = self.outstanding.inbox.collect(&self.reader);
        }
        if let Some(Submission { command: Command::Send(_), queued_at, .. }) = submission {
            self.linger.note_records(queued_at);
        }
        if collects {
            self.linger.note_collection(clock, submission.is_some());
            *has_collected = true;
        }
        submission
    }

    /// Returns whether no submission is left.
    fn take_submissions(&mut self, client: &mut Client, is_stopping: bool) -> Result<bool> {
        let mut budget = TURN_BYTES;
        let mut has_collected = false;
        loop {
            if let Some(ending) = &self.ending {
                return check_patience(client, ending).map(|()| false);
            }
            let next = self.current.take().or_else(|| self.next_submission(client, is_stopping, &mut has_collected));
            let Some(mut submission) = next else { return Ok(true) };
            let transaction = match self.producer.transactional().map(|producer| producer.open_transaction()) {
                Some(None) => return check_patience(client, self.current.insert(submission)).map(|()| false),
                transaction => transaction.flatten(),
            };
            match (&mut submission.command, transaction) {
                (Command::Send(chunks), _) => {
                    self.outstanding
                        .submissions
                        .entry(submission.serial)
                        .or_insert_with(|| (submission.table.clone(), chunks.records()));
                    if !self.append(client, submission.serial, submission.queued_at, chunks, &mut budget) {
                        self.current = Some(submission);
                        return Ok(false);
                    }
                    self.outstanding.inbox.recycle(std::mem::take(chunks));
                }
                (Command::Reject(error), _) => {
                    let error = error.clone();
                    self.outstanding.refuse(&error);
                    self.outstanding.conclude(&submission, Err(error));
                }
                (Command::Flush, _) => self.outstanding.flushes.push_back(submission),
                (_, None) => {
                    let error = Error::config("this producer has no transactions", "Build it with a transactional id");
                    self.outstanding.conclude(&submission, Err(error));
                }
                (command, Some(transaction)) => {
                    let mut offsets = Offsets::new();
                    if let Command::CommitWith(wanted) = command {
                        match locate(client, wanted) {
                            Ok(located) => offsets = located,
                            Err(reason) => _ = self.outstanding.spoiled.get_or_insert(reason),
                        }
                    }
                    if command.is_commit() && self.outstanding.spoiled.is_none() {
                        transaction.commit(client, offsets);
                    } else {
                        let reason = Error::new(ErrorKind::Stopped, "the transaction was aborted", "Send it again");
                        transaction.abort(client, reason);
                    }
                    self.ending = Some(Submission { queued_at: client.now(), ..submission });
                }
            }
        }
    }

    /// Returns false if some records must wait for another turn.
    fn append(
        &mut self,
        client: &mut Client,
        serial: u64,
        queued_at: Time,
        chunks: &mut Chunks,
        budget: &mut usize,
    ) -> bool {
        let Some(producer) = self.producer.appender() else { return false };
        while !chunks.is_read() {
            if *budget == 0 {
                client.context.clock.again();
                return false;
            }
            let appended = match &self.outstanding.spoiled {
                None => chunks.append_next(client, producer, serial),
                Some(reason) => Err(Refusal::Never(reason.clone())),
            };
            let timeout = client.context.config.delivery_timeout;
            let error = match appended {
                Ok(bytes) => {
                    self.has_records = true;
                    *budget = budget.saturating_sub(bytes);
                    continue;
                }
                Err(Refusal::Never(error)) => error,
                Err(Refusal::Later) if !client.context.clock.reached(queued_at + timeout) => return false,
                Err(Refusal::Later) => Error::new(
                    ErrorKind::TimedOut,
                    format_args!("a record found no place in a batch within delivery.timeout.ms ({timeout:?})"),
                    "Check the brokers' health, or send less",
                ),
            };
            let (number, bytes) = chunks.skip_next();
            *budget = budget.saturating_sub(bytes);
            self.outstanding.refuse(&error);
            self.outstanding.settle(serial, [SettledRun { first: number, records: 1, result: Err(error) }].into_iter());
        }
        true
    }
}

fn locate(client: &mut Client, wanted: &TransactionOffsets) -> Result<Offsets> {
    wanted.identity()?;
    let mut offsets = Offsets::new();
    for (name, index, offset) in wanted.iter() {
        offsets.push((PartitionRef { topic: client.metadata.track_named(name)?, index }, offset));
    }
    offsets.sort_unstable();
    Ok(offsets)
}

/// A transaction's requests are repeated for ever, so the patience of a `submission` that waits for them is kept here.
fn check_patience(client: &mut Client, submission: &Submission) -> Result<()> {
    let patience = client.context.config.api_timeout;
    if !client.context.clock.reached(submission.queued_at + patience) {
        return Ok(());
    }
    let cause = format_args!("the transaction coordinator did not answer within {patience:?}");
    let error = Error::new(ErrorKind::TimedOut, cause, "Check the cluster's health, and connect a new producer");
    Err(client.context.waits.explain(error, client.now()))
}

impl Job for ProducerJob {
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        if self.has_failed {
            return Ok(Status::Finished);
        }
        let status = self.work(client, orders).inspect_err(|error| self.abandon(client, error));
        client.context.stats[Gauge::SendPoolBytes] = self.producer.pool().lent_bytes() as u64;
        status
    }

    fn abandon(&mut self, _client: &mut Client, reason: &Error) {
        self.has_failed = true;
        self.outstanding.inbox.close(reason.clone());
        self.outstanding.flushes.iter().for_each(|flush| flush.table.conclude(Err(reason.clone())));
        self.producer.fail_all(reason);
        self.outstanding.collect(&mut self.producer);
        // What is left of the current submission never went out. A commit may have, and the inbox answers it as in doubt.
        if let Some(submission) = self.current.take() {
            self.outstanding.conclude(&submission, Err(reason.clone()));
        }
        self.outstanding.inbox.wind_up(reason);
    }
}
