//! Members of a group that come and go: `consume`, the library's consumer and routers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver};
use std::task::Waker;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use oms_protocol::code::Code;

use super::jobs::{GROUP, INPUT, OUTPUTS, Reader, Sightings, create_routed_topics, spawn_load, spawn_router};
use super::{Pid, World, checker};
use crate::client::Client;
use crate::client::consumer::{Consumer, Flow, Membership};
use crate::client::metadata::PartitionRef;
use crate::engine::{Page, PageChannel};
use crate::error::{Error, Result};
use crate::format::Format;
use crate::format::jsonl::Naming;
use crate::pipeline::PriorityRoutes;
use crate::shard::{Job, Orders, Status};
use crate::stats::Count;
use crate::time::Time;
use crate::workload::{Printer, PrinterPlan};

const SECOND: Duration = Duration::from_secs(1);
const PARTITIONS: i32 = 5;

/// The job behind `consume`, with an output that takes a page now and then.
struct Printing {
    printer: Printer,
    pages: Receiver<Page>,
    write_due: Time,
    sightings: Sightings,
}

impl Printing {
    fn new(client: &mut Client, membership: Membership, sightings: Sightings) -> Result<Self> {
        let (outlet, pages) = mpsc::channel();
        let plan = PrinterPlan {
            topics: vec![INPUT.into()],
            weights: Vec::new(),
            membership,
            format: Format::Raw.into(),
            naming: Naming::Named,
            records_max: None,
            choice: Default::default(),
            layout: None,
        };
        let printer = Printer::new(client, plan, Some(PageChannel::outlet(outlet, Waker::noop().clone())))?;
        Ok(Self { printer, pages, write_due: Time::default(), sightings })
    }
}

impl Job for Printing {
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        if client.context.clock.reached(self.write_due) {
            for page in self.pages.try_iter() {
                for line in serde_json::Deserializer::from_slice(&page.text).into_iter::<serde_json::Value>() {
                    let line = line.unwrap();
                    let number = |name: &str| line[name].as_i64().unwrap();
                    self.sightings.borrow_mut().push((INPUT.into(), number("partition") as i32, number("offset")));
                }
                page.acknowledge();
            }
            self.write_due = client.now() + Duration::from_millis(client.context.random.u64(20..300));
            client.context.clock.wake_at(self.write_due);
        }
        self.printer.turn(client, orders)
    }

    fn abandon(&mut self, client: &mut Client, reason: &Error) {
        self.printer.abandon(client, reason);
    }
}

fn stop(world: &mut World, pid: Pid) {
    let deadline = world.now() + 60 * SECOND;
    world.order(pid, |orders| orders.stop_by = Some(deadline));
}

fn spawn_member(world: &mut World, settings: &str, sightings: &Sightings) -> Pid {
    let membership = Membership::Group { group: GROUP.into(), instance: None };
    let config = world.config(settings);
    if world.random.bool() {
        world.spawn(config, |client| Printing::new(client, membership, sightings.clone()))
    } else {
        world.spawn(config, |client| Reader::in_group(client, &[INPUT], &membership, sightings.clone()))
    }
}

/// Returns how often each record was read. With `crashes`, members also die, freeze and lose their connections.
fn come_and_go(seed: u64, crashes: bool) -> BTreeMap<(i32, i64), usize> {
    let mut world = World::new(seed, 2, |_| ());
    world.cluster.create_topic(INPUT, PARTITIONS);
    let assignor = ["cooperative-sticky", "range"][seed as usize % 2];
    let settings = format!("partition.assignment.strategy={assignor} session.timeout.ms=6000 request.timeout.ms=2000");
    let load = spawn_load(&mut world, "compression.type=none", 10..=10, 1_000, 40.0);
    let sightings = Sightings::default();
    let mut members = Vec::new();
    for _ in 0..12 {
        let choice = if members.is_empty() { 0 } else { world.random.u8(..if crashes { 7 } else { 4 }) };
        let index = world.random.usize(..members.len().max(1));
        match choice {
            0..=2 => members.push(spawn_member(&mut world, &settings, &sightings)),
            3 => stop(&mut world, members.swap_remove(index)),
            4 => world.kill(members.swap_remove(index)),
            5 => world.pause(members[index], 8 * SECOND),
            _ => world.reset_connections(0.5),
        }
        let calm = world.random_span(2.0);
        world.run_for(calm);
    }
    members.push(spawn_member(&mut world, &settings, &sightings));
    stop(&mut world, load);
    let end = |world: &World, index| world.cluster.extent(INPUT, index).unwrap().end_offset;
    let total = |world: &World| (0..PARTITIONS).map(|index| end(world, index)).sum::<i64>();
    let is_committed = |world: &World| world.cluster.committed_offsets(GROUP).values().sum::<i64>() == total(world);
    world.run_for(15 * SECOND);
    assert!(world.has_ended(load) && world.run_until(60 * SECOND, is_committed), "seed {seed} made no progress");
    for pid in members {
        stop(&mut world, pid);
        assert!(world.run_until(60 * SECOND, |world| world.has_ended(pid)));
        assert_eq!(world.process(pid).task.failure(), None, "seed {seed}");
    }
    let mut times_read = BTreeMap::new();
    for (_, partition, offset) in sightings.borrow().iter() {
        *times_read.entry((*partition, *offset)).or_default() += 1;
    }
    assert_eq!(times_read.len() as i64, total(&world), "seed {seed} missed records");
    times_read
}

#[test]
fn members_that_come_and_go_in_good_order_read_each_record_once() {
    for seed in 0..30 {
        let repeated = come_and_go(seed, false).into_iter().find(|(_, times)| *times > 1);
        assert_eq!(repeated, None, "seed {seed}");
    }
}

#[test]
fn members_that_crash_miss_no_record() {
    let with_repeats = (0..30).filter(|seed| come_and_go(*seed, true).values().any(|times| *times > 1));
    assert!(with_repeats.count() > 0, "no crash struck between a read and its commit");
}

#[test]
fn a_cooperative_router_keeps_committing_while_a_rebalance_waits_for_a_dead_member() {
    let mut world = World::new(7, 1, |_| ());
    create_routed_topics(&mut world, 4);
    let load = spawn_load(&mut world, "compression.type=none", 10..=10, 1_000, 40.0);
    let router =
        |world: &mut World, id| spawn_router(world, "session.timeout.ms=30000", id, PriorityRoutes::new(INPUT));
    let survivor = router(&mut world, "a");
    let dead = router(&mut world, "b");
    world.run_for(5 * SECOND);
    world.kill(dead);
    let joiner = router(&mut world, "c");
    for _ in 0..10 {
        let routed = world.stats(survivor)[Count::Routed];
        world.run_for(2 * SECOND);
        assert!(world.stats(survivor)[Count::Routed] > routed);
    }
    assert_eq!(world.stats(joiner)[Count::Rebalances], 0);
    stop(&mut world, load);
    world.run_for(40 * SECOND);
    assert_eq!(world.stats(survivor)[Count::TransactionsAborted], 0);
    checker::check_routing(&world.cluster, 4, 4, |_| OUTPUTS.into());
}

#[test]
fn a_partition_is_not_handed_over_while_a_transaction_without_records_carries_its_offset() {
    let mut world = World::new(7, 1, |_| ());
    create_routed_topics(&mut world, 2);
    world.cluster.fail_always(Some((ApiKey::TxnOffsetCommit, Code::CoordinatorLoadInProgress)));
    let owned_by_joiner = |world: &World| world.cluster.assigned_partitions(GROUP, "b").unwrap_or_default().len();
    for id in ["a", "b"] {
        spawn_router(&mut world, "", id, PriorityRoutes::new(INPUT));
        world.run_for(5 * SECOND);
    }
    assert_eq!(owned_by_joiner(&world), 0);
    world.cluster.fail_always(None);
    world.run_for(5 * SECOND);
    assert_eq!(owned_by_joiner(&world), 1);
}

/// A consumer that the test steers, and the offsets that it has delivered, by partition.
struct Steering {
    consumer: Consumer,
    delivered: [Vec<i64>; 2],
    /// Partition 0 is paused once this many of its records have been delivered.
    pause_after: Option<usize>,
    resumes: bool,
}

struct Steered(Rc<RefCell<Option<Steering>>>);

impl Job for Steered {
    fn turn(&mut self, client: &mut Client, _orders: &Orders) -> Result<Status> {
        let mut steering = self.0.borrow_mut();
        let Steering { consumer, delivered, pause_after, resumes } = steering.as_mut().unwrap();
        let first = PartitionRef { topic: client.metadata.track(INPUT)?, index: 0 };
        consumer.receive(client)?;
        if std::mem::take(resumes) {
            consumer.resume(client, first);
        }
        consumer.deliver(client, |_, fetched| {
            delivered[fetched.partition.index as usize].push(fetched.record.offset);
            Ok(if Some(delivered[0].len()) == *pause_after { Flow::TakenLast } else { Flow::Taken })
        })?;
        if pause_after.take_if(|count| *count == delivered[0].len()).is_some() {
            consumer.pause(first);
        }
        consumer.send(client);
        Ok(Status::Running)
    }

    fn abandon(&mut self, _client: &mut Client, reason: &Error) {
        panic!("{reason}");
    }
}

#[test]
fn a_partition_that_is_paused_within_a_batch_holds_up_no_other_and_goes_on_where_it_was() {
    // With the least memory, what was fetched for the paused partition has to make room.
    for memory in ["fetch.memory=65536", ""] {
        let mut world = World::new(7, 1, |_| ());
        world.cluster.create_topic(INPUT, 2);
        let load = spawn_load(&mut world, "batch.size=8000 linger.ms=100", 500..=500, 1_000, 1_000.0);
        world.run_for(SECOND);
        stop(&mut world, load);
        world.run_for(SECOND);
        let all = [0, 1].map(|index| Vec::from_iter(0..world.cluster.extent(INPUT, index).unwrap().end_offset));

        let steering = Rc::new(RefCell::new(None));
        let reader = world.spawn(world.config(memory), |client| {
            let consumer = Consumer::new(client, &[INPUT], &Membership::Share { part: 0, parts: 1 })?;
            let delivered = Default::default();
            steering.replace(Some(Steering { consumer, delivered, pause_after: Some(3), resumes: false }));
            Ok(Steered(steering.clone()))
        });
        world.run_for(5 * SECOND);
        let delivered = || steering.borrow().as_ref().unwrap().delivered.clone();
        assert_eq!(delivered(), [vec![0, 1, 2], all[1].clone()]);
        steering.borrow_mut().as_mut().unwrap().resumes = true;
        world.order(reader, |_| ());
        world.run_for(5 * SECOND);
        assert_eq!(delivered(), all);
    }
}
