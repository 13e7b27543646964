//! The jobs that simulations run beside the product's own: writers and readers that keep notes.

use std::cell::{Cell, RefCell};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use oms_protocol::batch::{HeaderBuffer, Headers, NewRecord};
use oms_protocol::message::{Body, Header, Message, Metadata};
use oms_protocol::wire::Encode;

use super::{Pid, World};
use crate::api::TestConsumer;
use crate::client::Client;
use crate::client::consumer::Membership;
use crate::client::metadata::TopicRef;
use crate::client::producer::{Outcome, Placement, Refusal};
use crate::client::transaction::{AnyProducer, Ending};
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::{PriorityRoutes, Processor, Router, RouterPlan, RouterShard, Watch};
use crate::shard::{Job, Orders, Status};
use crate::stats::Gauge;
use crate::time::Time;
use crate::workload::{Generator, Keys, Load, LoadPlan, Shape};

pub(super) const INPUT: &str = "in";
pub(super) const OUTPUTS: [&str; 4] = ["in.high", "in.normal", "in.low", "in.errors"];
pub(super) const GROUP: &str = "routers";
/// The header in which a [`Writer`] numbers its records: its own number, then the record's.
pub(super) const SERIAL: &str = "serial";

thread_local! {
    /// What routers read from their stopwatch. It moves only if a processor adds to it.
    pub(super) static PROCESSING_TIME: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

pub(super) fn create_routed_topics(world: &mut World, partitions: i32) {
    [INPUT].iter().chain(&OUTPUTS).for_each(|topic| world.cluster.create_topic(topic, partitions));
}

/// The product's own generator, at a fixed rate from now on.
pub(super) fn spawn_load(
    world: &mut World,
    settings: &str,
    content_bytes: RangeInclusive<usize>,
    keys: u64,
    rate: f64,
) -> Pid {
    let shape = Shape { content_bytes, keys: Keys::new(keys, None), seed: 1, run: 1, ..Shape::default() };
    let plan = LoadPlan { topic: INPUT.into(), ..LoadPlan::default() };
    let (pid, now) = (
        world.spawn(world.config(settings), |client| Load::new(client, plan, Generator::new(shape, 0, 0))),
        world.now(),
    );
    world.order(pid, |orders| (orders.start, orders.rate) = (Some(now), Some(rate)));
    pid
}

pub(super) fn spawn_router(world: &mut World, settings: &str, id: &str, processor: impl Processor + 'static) -> Pid {
    let plan =
        RouterPlan { attempts_max: 3, ..RouterPlan::new(INPUT, PriorityRoutes::new(INPUT).topics(), GROUP, None) };
    let ids = crate::pipeline::RouterIds { member: id.into(), transactional: id.into() };
    let shard = RouterShard { ids, watch: Watch::default(), stopwatch: || PROCESSING_TIME.get() };
    world.spawn(world.config(settings).for_routing(), |client| Router::new(client, &plan, &shard, Box::new(processor)))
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

/// Writes bursts of numbered records to the input until it is stopped. A transactional one aborts some on purpose.
pub(super) struct Writer {
    number: u8,
    producer: AnyProducer,
    topic: TopicRef,
    receipts: Receipts,
    /// The first record whose transaction has not ended.
    undecided: usize,
    pace: Duration,
    dates: Dates,
    burst_due: Time,
    burst_left: usize,
}

impl Writer {
    pub fn new(
        client: &mut Client,
        number: u8,
        is_transactional: bool,
        pace: Duration,
        receipts: Receipts,
    ) -> Result<Self> {
        let id = is_transactional.then(|| format!("writer-{number}"));
        Ok(Self {
            number,
            producer: AnyProducer::new(&client.context.config, id.as_deref())?,
            topic: client.metadata.expect(INPUT)?,
            receipts,
            undecided: 0,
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
    fn write_one(&mut self, client: &mut Client) -> Result<bool> {
        let timestamp_ms = self.draw_timestamp_ms(client);
        let (serial, random) = (self.receipts.borrow().len() as u64, &mut client.context.random);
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
        let (key, mut headers) = ([random.u8(..8)], HeaderBuffer::default());
        headers.push(SERIAL.as_bytes(), Some(&(u64::from(self.number) << 56 | serial).to_be_bytes()));
        let record = NewRecord {
            timestamp_ms,
            key: random.bool().then_some(&key[..]),
            value: (random.u8(..30) > 0).then_some(&value[..]),
            headers: [headers.headers(), Headers::NONE],
        };
        match self.producer.appender().unwrap().append(client, self.topic, Placement::Default, &record, serial) {
            Ok(()) => self.receipts.borrow_mut().push(Told::Nothing),
            Err(Refusal::Later) => return Ok(false),
            Err(Refusal::Never(error)) => return Err(error),
        }
        Ok(true)
    }

    fn note_deliveries(&mut self) {
        let receipts = &mut *self.receipts.borrow_mut();
        let is_plain = self.producer.transactional().is_none();
        self.producer.drain_deliveries(|delivery| {
            for (index, serial) in delivery.manifest.tags().enumerate().filter(|_| is_plain) {
                let told = match delivery.outcome {
                    Outcome::Acknowledged { base_offset } => {
                        Told::Written(base_offset.map(|base| (delivery.partition.index, base + index as i64)))
                    }
                    Outcome::Failed(_) => Told::NotWritten,
                    Outcome::Unknown(_) => Told::Unknown,
                };
                assert_eq!(
                    std::mem::replace(&mut receipts[serial as usize], told),
                    Told::Nothing,
                    "a record ended twice"
                );
            }
        });
    }

    /// Returns whether records may be written now.
    fn transact(&mut self, client: &mut Client, ending: Option<Ending>) -> bool {
        let Some(producer) = self.producer.transactional() else { return true };
        if let Some(ending) = ending {
            let receipts = &mut *self.receipts.borrow_mut();
            receipts[self.undecided..].fill(match ending {
                Ending::Committed => Told::Written(None),
                Ending::Aborted(_) => Told::NotWritten,
                Ending::Unknown(_) => Told::Unknown,
            });
            (self.undecided, self.burst_left) = (receipts.len(), 0);
        }
        if let Some(id) = producer.unclaimed_id() {
            id.claim(client);
        }
        let has_records = self.undecided < self.receipts.borrow().len();
        if let Some(transaction) = producer.open_transaction()
            && has_records
            && self.burst_left == 0
            && client.context.clock.reached(self.burst_due)
        {
            if client.context.random.u8(..3) == 0 {
                transaction.abort(client, Error::new(ErrorKind::Interrupted, "on purpose", "None"));
            } else {
                transaction.commit(client, Vec::new());
            }
        }
        producer.is_open()
    }
}

impl Job for Writer {
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        let ending = self.producer.receive(client)?;
        self.note_deliveries();
        if self.transact(client, ending) {
            if self.burst_left == 0 && orders.stop_by.is_none() && client.context.clock.reached(self.burst_due) {
                self.burst_left = client.context.random.usize(1..25);
                self.burst_due = client.now() + self.pace.mul_f64(2.0 * client.context.random.f64());
                client.context.clock.wake_at(self.burst_due);
            }
            while self.burst_left > 0 && self.write_one(client)? {
                self.burst_left -= 1;
            }
        }
        self.producer.send(client)?;
        client.context.stats[Gauge::SendPoolBytes] = self.producer.pool().lent_bytes() as u64;
        let is_over =
            orders.stop_by.is_some() && self.producer.is_idle() && !self.receipts.borrow().contains(&Told::Nothing);
        Ok(if is_over { Status::Finished } else { Status::Running })
    }

    fn abandon(&mut self, _client: &mut Client, reason: &Error) {
        self.producer.fail_all(reason);
        self.note_deliveries();
    }
}

/// The topic, partition and offset of each record read, in order.
pub(super) type Sightings = Rc<RefCell<Vec<(String, i32, i64)>>>;

/// A program that reads with the library's consumer, in fits and starts. In a group it commits every batch.
pub(super) struct Reader {
    consumer: TestConsumer,
    job: Box<dyn Job>,
    sightings: Sightings,
    commits: bool,
    /// While it works on a batch: when it will be done.
    busy_until: Option<Time>,
}

impl Reader {
    pub fn new(client: &mut Client, topics: &[&str], sightings: Sightings) -> Result<Self> {
        Self::in_group(client, topics, &Membership::Share { part: 0, parts: 1 }, sightings)
    }

    pub fn in_group(
        client: &mut Client,
        topics: &[&str],
        membership: &Membership,
        sightings: Sightings,
    ) -> Result<Self> {
        let (consumer, job) = TestConsumer::new(client, topics, membership)?;
        let commits = matches!(membership, Membership::Group { .. });
        Ok(Self { consumer, job, sightings, commits, busy_until: None })
    }

    /// Returns whether there was a batch.
    fn take_batch(&mut self, client: &mut Client) -> bool {
        let Some(records) = self.consumer.poll() else { return false };
        self.sightings.borrow_mut().extend(records);
        let is_slow = self.commits && client.context.random.u8(..20) == 0;
        let work = Duration::from_millis(if is_slow { 700 } else { 0 });
        self.busy_until = Some(client.now() + work);
        client.context.clock.wake_at(client.now() + work);
        true
    }
}

impl Job for Reader {
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        let is_stopping = orders.stop_by.is_some();
        if self.busy_until.take_if(|time| is_stopping || client.context.clock.reached(*time)).is_some() && self.commits
        {
            self.consumer.commit();
        }
        let is_waiting = self.busy_until.is_none() && !is_stopping && !self.take_batch(client);
        let status = self.job.turn(client, orders)?;
        if is_waiting {
            self.take_batch(client);
        }
        Ok(status)
    }

    fn abandon(&mut self, client: &mut Client, reason: &Error) {
        self.job.abandon(client, reason);
    }
}
