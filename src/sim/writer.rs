//! A program that writes numbered records with the library's producer, and keeps what it is told of each.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use oms_protocol::message::{Body, Header, Message, Metadata};
use oms_protocol::wire::Encode;

use super::jobs::INPUT;
use crate::api::{Completion, Delivery, Receipt, TestProducer};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::format::Record;
use crate::shard::{Job, Orders, Status};
use crate::time::Time;

/// The header in which a writer numbers its records: its own number, then the record's.
pub(super) const SERIAL: &str = "serial";

thread_local! {
    /// The time of the current turn, for the producer handle.
    static NOW: Cell<Time> = const { Cell::new(Time::from_nanos(0)) };
}

/// What a writer was told of one record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Told {
    Nothing,
    /// With its partition and offset, if they were given.
    Written(Option<(i32, i64)>),
    NotWritten,
    Unknown,
}

/// By record number.
pub(super) type Receipts = Rc<RefCell<Vec<Told>>>;

/// The timestamps that a writer gives its records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Dates {
    YearsAgo,
    /// Most have the current time, and a few are two hours off.
    WithinHours,
}

enum Phase {
    Writing,
    Committing(Completion),
    Aborting(Completion),
    /// Before it closes the producer.
    Flushing(Completion),
    Closing,
}

/// Writes bursts of records to the input until it is stopped. A transactional one aborts some on purpose.
pub(super) struct Writer {
    number: u8,
    is_transactional: bool,
    producer: TestProducer,
    job: Box<dyn Job>,
    phase: Phase,
    receipts: Receipts,
    /// The records whose fate is not yet noted, with their numbers.
    deliveries: Vec<(usize, Delivery)>,
    pace: Duration,
    dates: Dates,
    burst_due: Time,
    burst_left: usize,
}

fn resolved<F: Future + Unpin>(future: &mut F) -> Option<F::Output> {
    match Pin::new(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

impl Told {
    fn of(result: Result<Receipt>) -> Self {
        match result {
            Ok(receipt) => Self::Written(receipt.offset.map(|offset| (receipt.partition, offset))),
            Err(error) if error.is_in_doubt() => Self::Unknown,
            Err(_) => Self::NotWritten,
        }
    }
}

impl Writer {
    /// It numbers its records on from those that `receipts` has.
    pub fn new(
        client: &mut Client,
        number: u8,
        is_transactional: bool,
        pace: Duration,
        receipts: Receipts,
    ) -> Result<Self> {
        let id = is_transactional.then(|| format!("writer-{number}"));
        let (producer, job) = TestProducer::new(client, id.as_deref(), || NOW.get())?;
        Ok(Self {
            number,
            is_transactional,
            producer,
            job,
            phase: Phase::Writing,
            receipts,
            deliveries: Vec::new(),
            pace,
            dates: Dates::YearsAgo,
            burst_due: Time::default(),
            burst_left: 0,
        })
    }

    pub fn dated(self, dates: Dates) -> Self {
        Self { dates, ..self }
    }

    fn draw_timestamp_ms(&self, client: &mut Client) -> i64 {
        const TWO_HOURS_MS: i64 = 7_200_000;
        match (self.dates, client.context.random.u8(..30)) {
            (Dates::YearsAgo, _) => client.context.random.i64(0..1 << 40),
            (Dates::WithinHours, 0) => client.now().millis() - TWO_HOURS_MS,
            (Dates::WithinHours, 1) => client.now().millis() + TWO_HOURS_MS,
            (Dates::WithinHours, _) => client.now().millis(),
        }
    }

    /// Returns false if the producer has no room.
    fn write_one(&mut self, client: &mut Client) -> bool {
        let timestamp_ms = self.draw_timestamp_ms(client);
        let serial = self.receipts.borrow().len();
        let random = &mut client.context.random;
        let content = vec![random.u8(..); if random.u8(..8) == 0 { random.usize(..900) } else { random.usize(..60) }];
        // Priority 0 makes it undecodable.
        let header = Header {
            version: 1,
            kind: random.u8(1..=20),
            priority: random.u8(0..=10),
            flags: random.u8(..),
            seconds: 0,
        };
        let value = Message {
            header,
            body: Body { id: "", timestamp_ms: 0, priority: 0, content: &content[..], metadata: Metadata::EMPTY },
        }
        .encode_to_vec();
        let key = [random.u8(..8)];
        let number = (u64::from(self.number) << 56 | serial as u64).to_be_bytes();
        let headers = [(SERIAL, &number[..])];
        let record = match random.u8(..30) {
            0 => Record::tombstone(INPUT, &key),
            1..15 => Record::new(INPUT, &value).key(&key),
            _ => Record::new(INPUT, &value),
        };
        let Poll::Ready(delivery) = self.producer.send(&record.headers(&headers).timestamp_ms(timestamp_ms)) else {
            return false;
        };
        self.receipts.borrow_mut().push(Told::Nothing);
        self.deliveries.push((serial, delivery));
        true
    }

    fn write(&mut self, client: &mut Client, is_stopping: bool) {
        let is_due = self.burst_left == 0 && (is_stopping || client.context.clock.reached(self.burst_due));
        if is_due && self.is_transactional && !self.deliveries.is_empty() {
            self.phase = match client.context.random.u8(..3) {
                0 => Phase::Aborting(self.producer.abort()),
                _ => Phase::Committing(self.producer.commit()),
            };
        } else if is_due && is_stopping {
            self.phase = Phase::Flushing(self.producer.flush());
        } else if is_due {
            self.burst_left = client.context.random.usize(1..25);
            self.burst_due = client.now() + self.pace.mul_f64(2.0 * client.context.random.f64());
            client.context.clock.wake_at(self.burst_due);
        }
        while self.burst_left > 0 && self.write_one(client) {
            self.burst_left -= 1;
        }
    }

    /// Notes what has resolved. Returns whether that has ended a phase.
    fn listen(&mut self) -> bool {
        let receipts = &mut *self.receipts.borrow_mut();
        if !self.is_transactional {
            self.deliveries.retain_mut(|(serial, delivery)| {
                resolved(delivery).map(|result| receipts[*serial] = Told::of(result)).is_none()
            });
        }
        let (Phase::Committing(completion) | Phase::Aborting(completion) | Phase::Flushing(completion)) =
            &mut self.phase
        else {
            return false;
        };
        let Some(result) = resolved(completion) else { return false };
        for (serial, mut delivery) in self.deliveries.drain(..) {
            let delivered = resolved(&mut delivery).expect("what came before has resolved");
            receipts[serial] = match (&self.phase, &result) {
                (Phase::Committing(_), Ok(())) => Told::of(Ok(delivered.expect("a commit covers every record"))),
                (Phase::Committing(_), Err(error)) => Told::of(Err(error.clone())),
                _ => Told::NotWritten,
            };
        }
        self.phase = if matches!(self.phase, Phase::Flushing(_)) { Phase::Closing } else { Phase::Writing };
        true
    }

    /// After the job has failed, nothing may be left waiting.
    fn give_up(&mut self) {
        self.listen();
        for (serial, mut delivery) in self.deliveries.drain(..) {
            assert!(resolved(&mut delivery).is_some() && self.is_transactional, "record {serial} never resolves");
            self.receipts.borrow_mut()[serial] = Told::NotWritten;
        }
        self.phase = Phase::Closing;
    }
}

impl Job for Writer {
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        NOW.set(client.now());
        if matches!(self.phase, Phase::Writing) {
            self.write(client, orders.stop_by.is_some());
        }
        let stop_by = orders.stop_by.filter(|_| matches!(self.phase, Phase::Closing));
        let status = self.job.turn(client, &Orders { stop_by, ..orders.clone() }).inspect_err(|_| self.give_up())?;
        if self.listen() {
            client.context.clock.again();
        }
        Ok(status)
    }

    fn abandon(&mut self, client: &mut Client, reason: &Error) {
        self.job.abandon(client, reason);
        self.give_up();
    }
}
