//! The product's jobs as simulations start them, and a program that reads with the library's consumer.

use std::cell::{Cell, RefCell};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use super::{Pid, World};
use crate::api::TestConsumer;
use crate::client::Client;
use crate::client::consumer::Membership;
use crate::error::{Error, Result};
use crate::pipeline::{PriorityRoutes, Processor, Router, RouterPlan, RouterShard};
use crate::shard::{Job, Orders, Status};
use crate::time::Time;
use crate::workload::{Generator, Keys, Load, LoadPlan, Shape};

pub(super) const INPUT: &str = "in";
pub(super) const OUTPUTS: [&str; 4] = ["in.high", "in.normal", "in.low", "in.errors"];
pub(super) const GROUP: &str = "routers";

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
    let plan = LoadPlan { topics: vec![INPUT.into()], ..LoadPlan::default() };
    let pid = world.spawn(world.config(settings), |client| Load::new(client, plan, Generator::new(shape, 0, 0)));
    let now = world.now();
    world.order(pid, |orders| (orders.start, orders.rate) = (Some(now), Some(rate)));
    pid
}

pub(super) fn spawn_router(world: &mut World, settings: &str, id: &str, processor: impl Processor + 'static) -> Pid {
    let plan =
        RouterPlan { attempts_max: 3, ..RouterPlan::new(INPUT, PriorityRoutes::new(INPUT).topics(), GROUP, None) };
    let ids = crate::pipeline::RouterIds { member: id.into(), transactional: id.into() };
    let shard = RouterShard { ids, probation: None, stopwatch: || PROCESSING_TIME.get() };
    world.spawn(world.config(settings).for_routing(), |client| Router::new(client, &plan, shard, Box::new(processor)))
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
