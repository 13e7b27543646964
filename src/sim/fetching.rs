//! Fetch sessions, followers and wide clusters: what they cost, and cases that random faults would not judge.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use oms_protocol::code::Code;

use super::jobs::{INPUT, Reader, Sightings, create_routed_topics, spawn_load, spawn_router};
use super::{Pid, World, checker};
use crate::broker::Fault;
use crate::client::consumer::Ends;
use crate::pipeline::PriorityRoutes;
use crate::stats::{Count, Gauge};

const SECOND: Duration = Duration::from_secs(1);

fn spawn_reader(world: &mut World, settings: &str) -> (Pid, Sightings) {
    let sightings = Sightings::default();
    let reader = world.spawn(world.config(settings), |client| Reader::new(client, &[INPUT], sightings.clone()));
    (reader, sightings)
}

/// Writes about `records` keyed records, and returns how many.
fn fill(world: &mut World, records: u64, record_bytes: usize) -> usize {
    let settings = "compression.type=none batch.size=4096";
    let load = spawn_load(world, settings, record_bytes..=record_bytes, 1 << 20, 10.0 * records as f64);
    assert!(world.run_until(10 * SECOND, |world| world.stats(load)[Count::Submitted] >= records));
    let deadline = world.now() + 10 * SECOND;
    world.order(load, |orders| orders.stop_by = Some(deadline));
    assert!(world.run_until(10 * SECOND, |world| world.has_ended(load)));
    world.stats(load)[Count::Acknowledged] as usize
}

/// One partition, which node 1 leads and node 2 serves to `client.rack=2`.
fn with_follower() -> World {
    let mut world = World::new(7, 2, |_| ());
    create_routed_topics(&mut world, 1);
    world.cluster.move_leader(INPUT, 0, 1);
    world.cluster.serve_from_followers(0);
    world
}

fn route_until(world: &mut World, settings: &str, end: usize) -> Pid {
    let router = spawn_router(world, settings, "a", PriorityRoutes::new(INPUT));
    world.order(router, |orders| orders.ends = Some(Ends::from([((INPUT.into(), 0), end as i64)]).into()));
    router
}

#[test]
fn idle_partitions_cost_no_bytes_and_no_allocations() {
    let [few, many] = [3, 1_000].map(|partitions| {
        let mut world = World::new(7, 3, |_| ());
        world.cluster.create_topic(INPUT, partitions);
        let (reader, _) = spawn_reader(&mut world, "");
        let mut run = |span| {
            world.run_for(span);
            let stats = world.stats(reader);
            [stats[Count::BytesSent], stats[Count::BytesReceived], world.process(reader).allocations]
        };
        let before = run(2 * SECOND);
        let after = run(10 * SECOND);
        [0, 1, 2].map(|index| after[index] - before[index])
    });
    assert!(few.iter().zip(many).all(|(few, many)| *few > 0 && many < few + few / 4), "{few:?} and {many:?}");
}

#[test]
fn sixty_brokers_with_more_than_the_pool_holds_are_all_served() {
    let mut world = World::new(7, 60, |_| ());
    world.cluster.create_topic(INPUT, 60);
    let records = fill(&mut world, 12_000, 1_000);
    let (_, sightings) = spawn_reader(&mut world, "fetch.memory=1048576");
    assert!(world.run_until(10 * SECOND, |_| sightings.borrow().len() > records / 4));
    assert_eq!(BTreeSet::from_iter(sightings.borrow().iter().map(|seen| seen.1)).len(), 60);
    assert!(world.run_until(10 * SECOND, |_| sightings.borrow().len() == records));
    checker::check_sightings(&world.cluster, INPUT, 60, &sightings);
}

#[test]
fn no_partition_starves_with_a_session_or_without() {
    for slots in [0, 1] {
        let mut world = World::new(7, 1, |_| ());
        world.cluster.create_topic(INPUT, 8);
        world.cluster.evict_fetch_sessions(slots);
        let records = fill(&mut world, 800, 1_000);
        let (_, sightings) = spawn_reader(&mut world, "fetch.max.bytes=1");
        assert!(world.run_until(SECOND, |_| sightings.borrow().len() > records / 8));
        assert_eq!(BTreeSet::from_iter(sightings.borrow().iter().map(|seen| seen.1)).len(), 8);
        assert_eq!(world.cluster.fetch_session_count(), slots);
    }
}

#[test]
fn reading_goes_on_while_topic_ids_come_and_go() {
    let mut world = World::new(7, 2, |_| ());
    world.cluster.create_topic(INPUT, 4);
    let (_, sightings) = spawn_reader(&mut world, "metadata.max.age.ms=1000");
    let metadata = ApiKey::Metadata;
    let fetch = ApiKey::Fetch;
    for (api, version) in [(metadata, 9), (metadata, 13), (fetch, 12), (fetch, 11), (fetch, 13), (metadata, 9)] {
        // Versions are agreed when a connection opens, so the nodes restart.
        (1..=2).for_each(|id| world.node(id, |node| node.is_down = true));
        world.run_for(SECOND / 10);
        world.cluster.cap_version(api, version);
        (1..=2).for_each(|id| world.node(id, |node| node.is_down = false));
        fill(&mut world, 50, 10);
        world.run_for(3 * SECOND);
        checker::check_sightings(&world.cluster, INPUT, 4, &sightings);
    }
}

#[test]
fn a_bounded_run_closes_its_session() {
    let mut world = with_follower();
    let records = fill(&mut world, 100, 1_000);
    let router = route_until(&mut world, "fetch.max.bytes=1", records);
    assert!(world.run_until(SECOND, |world| world.cluster.fetch_session_count() == 1));
    assert!(world.run_until(10 * SECOND, |world| world.has_ended(router)));
    assert_eq!(world.cluster.fetch_session_count(), 0);
}

#[test]
fn a_log_that_ends_short_is_reported_though_replies_leave_it_out() {
    for settings in ["", "client.rack=2"] {
        let mut world = with_follower();
        let records = fill(&mut world, 100, 10);
        let router = route_until(&mut world, settings, records + 1);
        assert!(world.run_until(40 * SECOND, |world| world.has_ended(router)));
        let cause = world.process(router).task.failure().unwrap().cause();
        assert!(cause.contains(&format!("now ends at {records}")), "{cause}");
    }
}

#[test]
fn a_follower_that_lags_fakes_neither_an_end_nor_a_lower_lag() {
    let mut world = with_follower();
    let records = fill(&mut world, 100, 1_000);
    world.cluster.serve_from_followers(50);
    let router = route_until(&mut world, "client.rack=2", records);
    world.run_for(5 * SECOND);
    let stats = world.stats(router);
    assert!(stats[Gauge::Lag] >= 50 && stats[Gauge::Lag] + stats[Count::Routed] == records as u64);
    assert!(world.run_until(20 * SECOND, |world| world.has_ended(router)));
    assert!(world.process(router).task.failure().is_none());
    assert_eq!(world.stats(router)[Count::Routed], records as u64);
}

#[test]
fn the_leader_serves_when_its_follower_fails_though_it_would_still_name_it() {
    let failures: [fn(&mut World); 4] = [
        |world| world.node(2, |node| node.is_down = true),
        |world| {
            let until = world.now() + 600 * SECOND;
            world.node(2, |node| node.frozen_until = until);
        },
        // It then reports a divergence, below what was read.
        |world| world.cluster.serve_from_followers(1_000),
        |world| {
            world.cluster.inject(ApiKey::Fetch, Code::OffsetOutOfRange, Fault::Before);
            fill(world, 1, 10);
        },
    ];
    for fail in failures {
        let mut world = with_follower();
        let (reader, sightings) = spawn_reader(&mut world, "client.rack=2 request.timeout.ms=2000");
        let records = fill(&mut world, 100, 10);
        assert!(world.run_until(SECOND, |_| sightings.borrow().len() == records));
        fail(&mut world);
        world.run_for(5 * SECOND);
        // From here on, only the leader has anything to give.
        world.cluster.serve_from_followers(1_000);
        world.node(2, |node| *node = super::Node::default());
        fill(&mut world, 100, 10);
        world.run_for(SECOND);
        checker::check_sightings(&world.cluster, INPUT, 1, &sightings);
        assert!(world.process(reader).turns < 1_000, "{} turns", world.process(reader).turns);
    }
}

#[test]
fn a_follower_is_tried_again_after_the_metadata_age() {
    let mut world = with_follower();
    world.node(2, |node| node.is_down = true);
    let (reader, sightings) = spawn_reader(&mut world, "client.rack=2 metadata.max.age.ms=10000");
    let records = fill(&mut world, 100, 10);
    assert!(world.run_until(2 * SECOND, |_| sightings.borrow().len() == records));
    world.node(2, |node| node.is_down = false);
    world.run_for(12 * SECOND);

    // What the follower lacks is not read, which shows who serves.
    world.pause(reader, SECOND);
    let records = records + fill(&mut world, 100, 10);
    world.cluster.serve_from_followers(50);
    world.run_for(2 * SECOND);
    assert!(sightings.borrow().len() <= records - 50);
    world.cluster.serve_from_followers(0);
    assert!(world.run_until(SECOND, |_| sightings.borrow().len() == records));
}

#[test]
fn followers_are_read_however_soon_they_expire() {
    let mut world = with_follower();
    let records = fill(&mut world, 100, 1_000);
    world.wires.borrow_mut().latency = Duration::from_millis(20);
    let (_, sightings) = spawn_reader(&mut world, "client.rack=2 metadata.max.age.ms=1 fetch.max.bytes=10000");
    assert!(world.run_until(20 * SECOND, |_| sightings.borrow().len() == records));
}
