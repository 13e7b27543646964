//! The job behind a producer handle: works through its inbox in order, and settles the tickets.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use super::chunk::{Chunks, number_of, serial_of};
use super::inbox::{Errand, Inbox, Parcel, Reader};
use super::linger::Linger;
use crate::api::crew::check_deadline;
use crate::api::pending::{Board, Receipt, SettledRun};
use crate::client::producer::{Outcome, Refusal};
use crate::client::transaction::{AnyProducer, Ending};
use crate::client::{Client, TURN_BYTES};
use crate::error::{Error, ErrorKind, Result};
use crate::shard::{Job, Orders, Status};
use crate::time::Time;

pub(super) struct Courier {
    producer: AnyProducer,
    reader: Reader,
    linger: Linger,
    /// Taken from the inbox, and not yet dealt with in full.
    current: Option<Parcel>,
    books: Books,
    /// A commit or an abort that has begun. Later parcels wait for it.
    ending: Option<Parcel>,
    /// Whether the open transaction has records.
    has_records: bool,
    has_failed: bool,
}

/// Who waits for what.
struct Books {
    inbox: Arc<Inbox>,
    /// By serial: a parcel's board, and how many of its records have not ended.
    parcels: BTreeMap<u64, (Board, usize)>,
    /// Each ends when every earlier parcel has.
    flushes: VecDeque<Parcel>,
    is_transactional: bool,
    /// Why the transaction cannot commit. Until the user has ended it, every record fails.
    spoiled: Option<Error>,
}

impl Books {
    /// Settles records of one parcel.
    fn settle(&mut self, serial: u64, runs: impl Iterator<Item = SettledRun>) {
        let Some((board, left)) = self.parcels.get_mut(&serial) else { return };
        board.settle(runs.inspect(|run| *left -= run.records));
        if *left == 0 {
            self.parcels.remove(&serial);
            self.inbox.release(serial);
        }
    }

    /// Notes a record that the producer never took.
    fn refuse(&mut self, error: &Error) {
        self.inbox.note_failure(error);
        if self.is_transactional {
            self.spoiled.get_or_insert_with(|| error.clone());
        }
    }

    fn conclude(&self, parcel: &Parcel, result: Result<()>) {
        parcel.board.conclude(result);
        self.inbox.release(parcel.serial);
    }

    fn collect(&mut self, producer: &mut AnyProducer) {
        producer.drain_deliveries(|delivery| {
            let base = match &delivery.outcome {
                Outcome::Acknowledged { base_offset } => Ok(*base_offset),
                Outcome::Failed(error) => Err(error.clone()),
                Outcome::Unknown(error) => Err(error.in_doubt()),
            };
            base.as_ref().err().inspect(|error| self.inbox.note_failure(error));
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
        let oldest = self.parcels.keys().next().map_or(u64::MAX, |serial| *serial);
        while self.flushes.front().is_some_and(|flush| flush.serial < oldest) {
            self.conclude(&self.flushes[0], self.inbox.take_failure().map_or(Ok(()), Err));
            self.flushes.pop_front();
        }
    }
}

impl Courier {
    pub fn new(client: &Client, inbox: Arc<Inbox>, transactional_id: Option<&str>, waker: Waker) -> Result<Self> {
        let config = &client.context.config;
        let is_transactional = transactional_id.is_some();
        Ok(Self {
            producer: AnyProducer::new(config, transactional_id)?,
            reader: inbox.reader(waker),
            linger: Linger::new(config.linger),
            current: None,
            books: Books { inbox, parcels: BTreeMap::new(), flushes: VecDeque::new(), is_transactional, spoiled: None },
            ending: None,
            has_records: false,
            has_failed: false,
        })
    }

    fn work(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        if let Some(ending) = self.producer.receive(client)? {
            self.conclude(ending)?;
        }
        let is_drained = self.take_parcels(client, orders.stop_by.is_some())?;
        // While records wait for the producer, batches leave as they fill, and hurrying would only make them smaller.
        let has_lingered = is_drained && self.linger.has_ended(&mut client.context.clock);
        if has_lingered {
            self.producer.end_linger(client);
        }
        self.producer.set_flushing(orders.stop_by.is_some() || !self.books.flushes.is_empty());
        self.producer.send(client)?;
        self.books.collect(&mut self.producer);
        if has_lingered || self.books.parcels.is_empty() {
            self.linger.reset();
        }
        if orders.stop_by.is_none() || !is_drained {
            return check_deadline(&mut client.context.clock, orders).map(|()| Status::Running);
        }
        if let Some(producer) = self.producer.transactional().filter(|_| self.has_records) {
            let cause = "the producer was closed with records that were not committed, and are aborted";
            let reason = Error::new(ErrorKind::Stopped, cause, "Commit or abort before closing");
            self.books.inbox.note_failure(&reason);
            producer.abort(client, reason);
        } else if self.books.parcels.is_empty() && self.producer.is_at_rest() {
            return self.books.inbox.take_failure().or(self.books.spoiled.take()).map_or(Ok(Status::Finished), Err);
        }
        check_deadline(&mut client.context.clock, orders).map(|()| Status::Running)
    }

    fn conclude(&mut self, ending: Ending) -> Result<()> {
        self.books.collect(&mut self.producer);
        self.has_records = false;
        let failure = match ending {
            Ending::Committed => None,
            Ending::Aborted(reason) => Some(reason),
            Ending::Unknown(reason) => Some(reason.in_doubt()),
        };
        self.books.spoiled = self.books.spoiled.take().or(failure.clone());
        if let Some(parcel) = self.ending.take() {
            self.answer_ending(&parcel);
        }
        // Claiming the id again could fence a successor, and only the user can know that there is none.
        let has_lost_id = self.producer.transactional().is_some_and(|producer| producer.unclaimed_id().is_some());
        failure.filter(|_| has_lost_id).map_or(Ok(()), Err)
    }

    /// The transaction is over, and its failures are told of here or nowhere.
    fn answer_ending(&mut self, parcel: &Parcel) {
        self.books.inbox.take_failure();
        let failure = self.books.spoiled.take().filter(|_| matches!(parcel.errand, Errand::Commit));
        self.books.conclude(parcel, failure.map_or(Ok(()), Err));
    }

    /// The next parcel. The open chunks are collected once in a turn if that is due, or for a last turn, every time.
    fn next_parcel(&mut self, client: &mut Client, is_stopping: bool, has_collected: &mut bool) -> Option<Parcel> {
        let clock = &mut client.context.clock;
        let mut parcel = self.books.inbox.take(&self.reader);
        let collects = parcel.is_none() && (is_stopping || !*has_collected && self.linger.is_collection_due(clock));
        if collects {
            parcel = self.books.inbox.collect(&self.reader);
        }
        if let Some(Parcel { errand: Errand::Send(_), queued_at, .. }) = parcel {
            self.linger.note_records(queued_at);
        }
        if collects {
            self.linger.note_collection(clock, parcel.is_some());
            *has_collected = true;
        }
        parcel
    }

    /// Returns whether no parcel is left.
    fn take_parcels(&mut self, client: &mut Client, is_stopping: bool) -> Result<bool> {
        let mut budget = TURN_BYTES;
        let mut has_collected = false;
        loop {
            if let Some(ending) = &self.ending {
                return check_patience(client, ending).map(|()| false);
            }
            let next = self.current.take().or_else(|| self.next_parcel(client, is_stopping, &mut has_collected));
            let Some(mut parcel) = next else { return Ok(true) };
            let transaction = match self.producer.transactional().map(|producer| producer.open_transaction()) {
                Some(None) => return check_patience(client, self.current.insert(parcel)).map(|()| false),
                transaction => transaction.flatten(),
            };
            match (&mut parcel.errand, transaction) {
                (Errand::Send(chunks), _) => {
                    self.books.parcels.entry(parcel.serial).or_insert_with(|| (parcel.board.clone(), chunks.records()));
                    if !self.append(client, parcel.serial, parcel.queued_at, chunks, &mut budget) {
                        self.current = Some(parcel);
                        return Ok(false);
                    }
                    self.books.inbox.recycle(std::mem::take(chunks));
                }
                (Errand::Reject(error), _) => {
                    let error = error.clone();
                    self.books.refuse(&error);
                    self.books.conclude(&parcel, Err(error));
                }
                (Errand::Flush, _) => self.books.flushes.push_back(parcel),
                (_, None) => {
                    let error = Error::config("this producer has no transactions", "Build it with a transactional id");
                    self.books.conclude(&parcel, Err(error));
                }
                (errand, Some(transaction)) => {
                    if matches!(errand, Errand::Commit) && self.books.spoiled.is_none() {
                        transaction.commit(client, Vec::new());
                    } else {
                        let reason = Error::new(ErrorKind::Stopped, "the transaction was aborted", "Send it again");
                        transaction.abort(client, reason);
                    }
                    self.ending = Some(Parcel { queued_at: client.now(), ..parcel });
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
            let appended = match &self.books.spoiled {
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
            self.books.refuse(&error);
            self.books.settle(serial, [SettledRun { first: number, records: 1, result: Err(error) }].into_iter());
        }
        true
    }
}

/// A transaction's requests are repeated for ever, so the patience of a `parcel` that waits for them is kept here.
fn check_patience(client: &mut Client, parcel: &Parcel) -> Result<()> {
    let patience = client.context.config.api_timeout;
    if !client.context.clock.reached(parcel.queued_at + patience) {
        return Ok(());
    }
    let cause = format_args!("the transaction coordinator did not answer within {patience:?}");
    let error = Error::new(ErrorKind::TimedOut, cause, "Check the cluster's health, and connect a new producer");
    Err(client.context.waits.explain(error, client.now()))
}

impl Job for Courier {
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        if self.has_failed {
            return Ok(Status::Finished);
        }
        self.work(client, orders).inspect_err(|error| self.abandon(client, error))
    }

    fn abandon(&mut self, _client: &mut Client, reason: &Error) {
        self.has_failed = true;
        self.books.inbox.close(reason.clone());
        self.books.flushes.iter().for_each(|flush| flush.board.conclude(Err(reason.clone())));
        self.producer.fail_all(reason);
        self.books.collect(&mut self.producer);
        // What is left of the current parcel never went out. A commit may have, and the inbox answers it as in doubt.
        if let Some(parcel) = self.current.take() {
            self.books.conclude(&parcel, Err(reason.clone()));
        }
        self.books.inbox.wind_up(reason);
    }
}
