//! How records share batches, requests and wake-ups, and what that adds to their latency.

use std::time::Duration;

use super::World;
use super::jobs::{INPUT, create_routed_topics, spawn_load, spawn_router};
use crate::pipeline::PriorityRoutes;
use crate::stats::{Count, Span};

const MILLISECOND: Duration = Duration::from_millis(1);

#[test]
fn a_broker_gets_one_request_per_linger_however_many_partitions_it_leads() {
    const BROKERS: u64 = 20;
    let mut world = World::new(1, BROKERS as usize, |settings| settings.discard = true);
    world.cluster.create_topic(INPUT, 16 * BROKERS as i32);
    let load = spawn_load(&mut world, "linger.ms=5", 50..=50, 100_000, 20_000.0);
    world.run_for(100 * MILLISECOND);
    let figures = |world: &World| [world.wires.borrow().requests_read, world.stats(load)[Count::Acknowledged]];
    let before = figures(&world);
    world.run_for(200 * MILLISECOND);
    let after = figures(&world);
    let (requests, records) = (after[0] - before[0], after[1] - before[1]);
    assert!(records > 3_800 && requests <= BROKERS * 200 / 5, "{requests} requests for {records} records");
}

/// The limits are those of a sender that takes each record when it is due, plus 0.2 ms.
#[test]
fn taking_records_together_adds_no_more_than_a_fifth_of_a_millisecond() {
    for (settings, keys, rate, queue_micros_max) in [
        ("linger.ms=0", 0, 20_000.0, 200),
        ("linger.ms=0", 1_000, 300.0, 200),
        ("linger.ms=1", 1_000, 20_000.0, 1_200),
        ("linger.ms=5", 1_000, 20_000.0, 5_200),
        ("linger.ms=5", 0, 300.0, 5_200),
        // A batch holds 9 records, and is full when the tenth is due.
        ("linger.ms=50 batch.size=1400 compression.type=none", 0, 10_000.0, 1_100),
        ("linger.ms=50 batch.size=1400 compression.type=none", 1, 10_000.0, 1_100),
    ] {
        let mut world = World::new(1, 3, |settings| settings.discard = true);
        world.cluster.create_topic(INPUT, 6);
        world.wires.borrow_mut().latency = Duration::from_micros(20);
        let load = spawn_load(&mut world, settings, 10..=10, keys, rate);
        let measured_from = world.now() + 100 * MILLISECOND;
        world.order(load, |orders| orders.measured_from = measured_from);
        world.run_for(400 * MILLISECOND);
        let longest = world.stats(load).span(Span::Queue).unwrap().max();
        assert!(longest <= queue_micros_max, "{longest} µs with {settings} and {keys} keys at {rate} a second");
    }
}

#[test]
fn a_router_lingers_until_its_commit_unless_told_otherwise() {
    let [by_default, as_told] = ["", "linger.ms=5"].map(|settings| {
        let mut world = World::new(1, 1, |_| ());
        create_routed_topics(&mut world, 1);
        spawn_load(&mut world, "", 50..=50, 0, 1_000.0);
        let router = spawn_router(&mut world, settings, "a", PriorityRoutes::new(INPUT));
        world.run_for(2_000 * MILLISECOND);
        let stats = world.stats(router);
        assert!(stats[Count::Routed] > 1_500);
        stats[Count::BatchesSealed] / stats[Count::TransactionsCommitted]
    });
    assert!(by_default <= 3 && as_told > 15, "{by_default} and {as_told} batches in a transaction");
}
