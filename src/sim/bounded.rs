//! Routers and producers whose brokers take less than they are offered.

use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use oms_protocol::code::Code;

use super::jobs::{INPUT, PROCESSING_TIME, create_routed_topics, spawn_load, spawn_router};
use super::{Pid, World, checker};
use crate::client::waits::Reason;
use crate::format::Message;
use crate::pipeline::{Failure, PriorityRoutes, Processor, Verdict};
use crate::stats::{Count, Gauge, Span};

const SECOND: Duration = Duration::from_secs(1);
const MIB: f64 = (1 << 20) as f64;
/// Large records keep the simulation cheap: its cost is per record.
const RECORD_BYTES: usize = 8_000;

/// One node, whose input holds at least `bytes`.
fn with_backlog(bytes: f64) -> World {
    let mut world = World::new(7, 1, |_| ());
    create_routed_topics(&mut world, 3);
    let load = spawn_load(&mut world, "compression.type=none", RECORD_BYTES..=RECORD_BYTES, 0, 5_000.0);
    assert!(world.run_until(10 * SECOND, |world| world.stats(load)[Count::AcknowledgedBytes] as f64 >= bytes));
    world.kill(load);
    world
}

fn router(world: &mut World) -> Pid {
    spawn_router(world, "compression.type=none", "a", PriorityRoutes::new(INPUT))
}

/// Asserts that a router commits at least 85% of `bytes_per_second` over a minute, and returns how often it aborted.
#[track_caller]
fn aborts_in_a_minute(world: &mut World, router: Pid, bytes_per_second: f64) -> u64 {
    let before = world.stats(router)[Count::RoutedBytes];
    world.run_for(60 * SECOND);
    let share = (world.stats(router)[Count::RoutedBytes] - before) as f64 / 60.0 / bytes_per_second;
    assert!(share >= 0.85, "it committed {share:.2} of what the broker takes");
    world.stats(router)[Count::TransactionsAborted]
}

#[test]
fn a_router_with_a_backlog_commits_its_quota_and_aborts_nothing() {
    let mut world = with_backlog(90.0 * MIB);
    world.cluster.set_produce_quota(Some(MIB));
    let router = router(&mut world);
    // A quota's first seconds pass at once, which would flatter the figure.
    world.run_for(12 * SECOND);
    assert_eq!(aborts_in_a_minute(&mut world, router, MIB), 0);
}

#[test]
fn a_router_with_a_backlog_fills_a_slow_link_and_aborts_nothing() {
    let mut world = with_backlog(20.0 * MIB);
    world.node(1, |node| node.bytes_per_second = Some(0.2 * MIB));
    let router = router(&mut world);
    assert_eq!(aborts_in_a_minute(&mut world, router, 0.2 * MIB), 0);
}

#[test]
fn on_a_link_too_slow_for_the_first_window_transactions_shrink_until_they_commit() {
    let mut world = with_backlog(10.0 * MIB);
    world.node(1, |node| node.bytes_per_second = Some(0.03 * MIB));
    let router = router(&mut world);
    world.run_for(120 * SECOND);
    let aborted = world.stats(router)[Count::TransactionsAborted];
    assert_eq!(aborts_in_a_minute(&mut world, router, 0.03 * MIB), aborted);
}

#[test]
fn under_a_quota_no_batch_leaves_after_its_delivery_timeout() {
    let mut world = World::new(7, 1, |_| ());
    create_routed_topics(&mut world, 1);
    world.cluster.set_produce_quota(Some(20_000.0));
    let settings = "compression.type=none delivery.timeout.ms=5000 drain.timeout.ms=600000";
    let load = spawn_load(&mut world, settings, RECORD_BYTES..=RECORD_BYTES, 0, 1_000.0);
    assert!(world.run_until(600 * SECOND, |world| world.has_ended(load)));
    let stats = world.stats(load);
    assert!(stats[Count::Failed] > 0 && stats[Count::Unknown] == 0);
    assert_eq!(stats[Count::Acknowledged] as i64, checker::log(&world.cluster, INPUT, 0).end);
    // From when each record was due until it was last sent.
    let longest = Duration::from_micros(stats.span(Span::Queue).unwrap().max());
    assert!(longest < 6 * SECOND, "{longest:?}");
}

#[test]
fn a_router_without_enough_replicas_says_so_through_all_its_aborts_and_then_recovers() {
    let mut world = with_backlog(MIB);
    world.cluster.fail_always(Some((ApiKey::Produce, Code::NotEnoughReplicas)));
    let router = router(&mut world);
    world.run_for(15 * SECOND);
    for _ in 0..75 {
        let waiting = world.longest_wait(router).unwrap();
        assert!(waiting.is_stall(world.now()) && matches!(waiting.reason, Reason::Produce | Reason::Commit));
        assert!(waiting.obstacle.answer.contains("NOT_ENOUGH_REPLICAS"), "{waiting:?}");
        assert!(waiting.obstacle.remedy.contains("min.insync.replicas"), "{waiting:?}");
        assert!(world.stats(router)[Gauge::Lag] as f64 >= MIB / (RECORD_BYTES + 100) as f64);
        world.run_for(SECOND);
    }
    world.cluster.fail_always(None);
    world.run_for(25 * SECOND);
    assert!(world.stats(router)[Count::RoutedBytes] as f64 >= MIB);
    assert_eq!(world.longest_wait(router), None);
}

struct Slow;

impl Processor for Slow {
    fn process<'a>(&'a mut self, _message: &mut Message<'_>) -> Result<Verdict<'a>, Failure> {
        PROCESSING_TIME.set(PROCESSING_TIME.get() + Duration::from_millis(4));
        Ok(Verdict::Drop)
    }
}

#[test]
fn a_turn_ends_once_a_slow_processor_has_had_its_time() {
    let mut world = with_backlog(MIB);
    let router = spawn_router(&mut world, "", "a", Slow);
    let mut last_seen = PROCESSING_TIME.get();
    let mut longest_turn = Duration::ZERO;
    world.run_until(10 * SECOND, |_| {
        longest_turn = longest_turn.max(PROCESSING_TIME.get() - last_seen);
        last_seen = PROCESSING_TIME.get();
        false
    });
    assert!(world.stats(router)[Count::Dropped] > 100);
    assert_eq!(longest_turn, Duration::from_millis(12));
}
