//! What a consumer says that it waits for, and what it counts as lag meanwhile.

use std::task::Waker;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use oms_protocol::code::Code;

use super::jobs::{GROUP, INPUT, Reader, Sightings, create_routed_topics, spawn_load, spawn_router};
use super::writer::{Receipts, Writer};
use super::{Pid, World};
use crate::broker::Fault;
use crate::client::Client;
use crate::client::consumer::{Consumer, Ends, Membership};
use crate::client::waits::{Reason, Waiting};
use crate::engine::{Page, PageChannel};
use crate::error::{Error, Result};
use crate::format::Format;
use crate::format::jsonl::Naming;
use crate::pipeline::PriorityRoutes;
use crate::shard::{Job, Orders, Status};
use crate::stats::{Count, Gauge};
use crate::workload::{Printer, PrinterPlan};

const SECOND: Duration = Duration::from_secs(1);

fn routed_world(partitions: i32) -> World {
    let mut world = World::new(7, 1, |_| ());
    create_routed_topics(&mut world, partitions);
    world
}

/// Writes keyed records for a second, and returns how many.
fn fill(world: &mut World) -> u64 {
    let load = spawn_load(world, "compression.type=none", 1_000..=1_000, 1 << 20, 100.0);
    world.run_for(SECOND);
    let deadline = world.now() + 10 * SECOND;
    world.order(load, |orders| orders.stop_by = Some(deadline));
    assert!(world.run_until(10 * SECOND, |world| world.has_ended(load)));
    world.stats(load)[Count::Acknowledged]
}

fn router(world: &mut World, settings: &str, id: &str) -> Pid {
    spawn_router(world, settings, id, PriorityRoutes::new(INPUT))
}

fn transactional_writer(world: &mut World, number: u8, pace: Duration) -> Pid {
    let config = world.config("transaction.timeout.ms=100000");
    world.spawn(config, |client| Writer::new(client, number, true, pace, Receipts::default()))
}

fn stall(world: &World, pid: Pid) -> Option<Waiting> {
    world.process(pid).task.client.context.waits.longest().filter(|waiting| waiting.is_stall(world.now()))
}

#[track_caller]
fn assert_stalls(world: &mut World, pid: Pid, reason: Reason, words: &str) {
    assert!(world.run_until(15 * SECOND, |world| stall(world, pid).is_some()), "no stall");
    let waiting = stall(world, pid).unwrap();
    let error = waiting.error(world.now());
    assert!(waiting.reason == reason && error.cause().contains(words), "{error}");
}

#[track_caller]
fn assert_never_stalls(world: &mut World, pid: Pid, span: Duration) {
    assert!(!world.run_until(span, |world| stall(world, pid).is_some()), "{:?}", stall(world, pid));
    assert!(!world.has_ended(pid), "{:?}", world.process(pid).task.failure());
}

/// Fetches, and takes no record, as when an output is blocked.
struct Blocked(Consumer);

impl Job for Blocked {
    fn turn(&mut self, client: &mut Client, _orders: &Orders) -> Result<Status> {
        self.0.receive(client)?;
        self.0.send(client);
        client.context.stats[Gauge::Lag] = self.0.lag();
        client.context.stats[Gauge::HeldBack] = self.0.held_back();
        Ok(Status::Running)
    }

    fn abandon(&mut self, _client: &mut Client, _reason: &Error) {}
}

#[test]
fn an_idle_topic_and_steady_short_transactions_are_no_stall() {
    let mut world = routed_world(2);
    let reader = world.spawn(world.config(""), |client| Reader::new(client, &[INPUT], Sightings::default()));
    assert_never_stalls(&mut world, reader, 30 * SECOND);
    for number in 0..3 {
        transactional_writer(&mut world, number, SECOND);
    }
    assert_never_stalls(&mut world, reader, 30 * SECOND);
}

#[test]
fn an_open_transaction_is_a_stall_until_it_ends_and_the_cause_of_a_run_that_gives_up() {
    let mut world = routed_world(1);
    let writer = transactional_writer(&mut world, 0, 1_000 * SECOND);
    world.run_for(SECOND);
    world.kill(writer);
    let records = fill(&mut world);

    let bounded = router(&mut world, "", "a");
    world.order(bounded, |orders| orders.ends = Some(Ends::from([((INPUT.into(), 0), records as i64)]).into()));
    assert_stalls(&mut world, bounded, Reason::OpenTransaction, "in-0 at offset 0");
    assert!(world.stats(bounded)[Gauge::HeldBack] > records);
    assert_eq!(world.stats(bounded)[Gauge::Lag], 0);
    assert!(world.run_until(60 * SECOND, |world| world.has_ended(bounded)));
    let failure = world.process(bounded).task.failure().unwrap();
    assert!(failure.cause().contains("an open transaction to end in in-0"), "{failure}");

    let steady = router(&mut world, "", "a");
    assert!(world.run_until(60 * SECOND, |world| world.stats(steady)[Count::Routed] == records));
    assert_never_stalls(&mut world, steady, 15 * SECOND);
    assert_eq!(world.stats(steady)[Gauge::HeldBack], 0);
}

#[test]
fn requests_that_keep_failing_are_a_stall_with_the_last_answer_until_one_succeeds() {
    for (api, code, reason) in [
        (ApiKey::Fetch, Code::UnknownServerError, Reason::Fetch),
        (ApiKey::Fetch, Code::KafkaStorageError, Reason::Fetch),
        (ApiKey::ListOffsets, Code::OffsetNotAvailable, Reason::Offsets),
        (ApiKey::OffsetFetch, Code::UnstableOffsetCommit, Reason::Offsets),
        (ApiKey::SyncGroup, Code::UnknownServerError, Reason::Rebalance),
    ] {
        let mut world = routed_world(1);
        let records = fill(&mut world);
        (0..60).for_each(|_| world.cluster.inject(api, code, Fault::Before));
        let router = router(&mut world, "", "a");
        assert_stalls(&mut world, router, reason, &oms_protocol::code::Name(code).to_string());
        if matches!(api, ApiKey::Fetch | ApiKey::OffsetFetch) {
            assert_eq!(world.stats(router)[Gauge::Lag], records, "{api:?}");
        }
        assert!(world.run_until(120 * SECOND, |world| world.stats(router)[Count::Routed] == records), "{api:?}");
        assert_never_stalls(&mut world, router, 15 * SECOND);
    }
}

#[test]
fn a_rebalance_that_waits_for_a_dead_member_is_a_stall() {
    let mut world = routed_world(2);
    let dead = router(&mut world, "session.timeout.ms=40000", "a");
    world.run_for(5 * SECOND);
    world.kill(dead);
    let joiner = router(&mut world, "", "b");
    assert_stalls(&mut world, joiner, Reason::Rebalance, "group 'routers': not every member has joined");
    assert!(world.run_until(40 * SECOND, |world| world.process(joiner).task.state().is_ready));
    assert_never_stalls(&mut world, joiner, 15 * SECOND);
}

#[test]
fn lag_grows_while_nothing_is_fetched() {
    let mut world = routed_world(4);
    let mut records = fill(&mut world);
    let whole = Membership::Share { part: 0, parts: 1 };
    let config = world.config("fetch.max.bytes=1000");
    let blocked = world.spawn(config, |client| Consumer::new(client, &[INPUT], &whole).map(Blocked));
    for _ in 0..2 {
        assert_never_stalls(&mut world, blocked, 15 * SECOND);
        assert_eq!([Gauge::Lag, Gauge::HeldBack].map(|gauge| world.stats(blocked)[gauge]), [records, 0]);
        records += fill(&mut world);
    }
}

#[test]
fn routers_that_prefer_range_are_replaced_one_at_a_time_and_then_outlive_a_member_without_a_pause() {
    let mut world = routed_world(6);
    let load = spawn_load(&mut world, "", 10..=10, 1_000, 100.0);
    let ids = ["a", "b", "c"];
    let mut routers = ids.map(|id| router(&mut world, "partition.assignment.strategy=range,cooperative-sticky", id));
    for (index, id) in ids.into_iter().enumerate() {
        world.run_for(3 * SECOND);
        world.kill(routers[index]);
        routers[index] = router(&mut world, "", id);
    }
    world.run_for(3 * SECOND);

    let [survivor, _, doomed] = routers;
    assert!(world.run_until(SECOND, |world| world.process(doomed).task.state().committing > 0));
    world.kill(doomed);
    for second in 0..40 {
        let routed = world.stats(survivor)[Count::Routed];
        assert!(world.run_until(SECOND, |world| world.stats(survivor)[Count::Routed] > routed), "second {second}");
        world.run_for(SECOND / 2);
    }
    let deadline = world.now() + 10 * SECOND;
    world.order(load, |orders| orders.stop_by = Some(deadline));
    world.run_for(20 * SECOND);
    let committed: i64 = world.cluster.committed_offsets(GROUP).values().sum();
    assert_eq!(committed as u64, world.stats(load)[Count::Acknowledged]);
}

#[test]
fn a_member_that_has_not_seen_its_topic_made_again_goes_on_from_the_groups_offset() {
    let mut world = routed_world(2);
    let routers = ["a", "b", "c"].map(|id| {
        let pid = router(&mut world, "", id);
        world.run_for(10 * SECOND);
        pid
    });
    let routed = |world: &World| routers.map(|pid| world.stats(pid)[Count::Routed]);
    world.cluster.delete_topic(INPUT);
    world.cluster.create_topic(INPUT, 2);
    let written = fill(&mut world);
    world.run_for(10 * SECOND);
    assert_eq!(routed(&world)[2], 0, "the last member has a partition, and so has noticed");

    let deadline = world.now() + 10 * SECOND;
    world.order(routers[1], |orders| orders.stop_by = Some(deadline));
    world.run_for(20 * SECOND);
    let written = written + fill(&mut world);
    world.run_for(10 * SECOND);
    assert!(routed(&world)[2] > 0);
    assert_eq!(routed(&world).iter().sum::<u64>(), written);
}

#[test]
fn a_printer_whose_lines_nobody_takes_says_so_until_they_are_taken() {
    let mut world = routed_world(1);
    fill(&mut world);
    let (outlet, pages) = std::sync::mpsc::channel();
    let plan = PrinterPlan {
        topics: vec![INPUT.into()],
        weights: Vec::new(),
        membership: Membership::Share { part: 0, parts: 1 },
        format: Format::Oms.into(),
        naming: Naming::Named,
        records_max: None,
        choice: Default::default(),
        layout: None,
    };
    let printer = world.spawn(world.config(""), |client| {
        Printer::new(client, plan, Some(PageChannel::outlet(outlet, Waker::noop().clone())))
    });
    world.run_for(15 * SECOND);
    assert_eq!(stall(&world, printer).map(|waiting| waiting.reason), Some(Reason::Output));
    for _ in 0..5 {
        pages.try_iter().for_each(Page::acknowledge);
        world.run_for(SECOND);
    }
    assert_eq!(world.longest_wait(printer), None);
}

#[test]
fn rebalances_that_never_complete_are_tried_again_with_pauses() {
    let mut world = routed_world(1);
    world.cluster.fail_always(Some((ApiKey::SyncGroup, Code::RebalanceInProgress)));
    let router = router(&mut world, "", "a");
    world.run_for(20 * SECOND);
    assert!(world.process(router).turns < 1_000, "{} turns", world.process(router).turns);
}
