//! No record causes a heap allocation.

use std::time::Duration;

use super::jobs::{create_routed_topics, spawn_load, spawn_router};
use super::{Pid, World};
use crate::pipeline::PriorityRoutes;
use crate::stats::Count;

/// The records and the allocations of one second, after one to warm up.
fn steady_second(world: &mut World, pid: Pid, records: Count) -> (u64, u64) {
    let mut run = || {
        world.run_for(Duration::from_secs(1));
        (world.stats(pid)[records], world.process(pid).allocations)
    };
    let before = run();
    let after = run();
    (after.0 - before.0, after.1 - before.1)
}

#[test]
fn producing_allocates_nothing_once_warm() {
    for keys in [0, 1_000] {
        let mut world = World::new(1, 3, |_| ());
        world.cluster.create_topic("in", 6);
        let load = spawn_load(&mut world, "", 50..=50, keys, 20_000.0);
        world.run_for(Duration::from_secs(2));
        let (records, allocations) = steady_second(&mut world, load, Count::Acknowledged);
        // A vector that is reused may still meet its largest batch yet.
        assert!(records > 19_000 && allocations < 10, "{allocations} allocations for {records} records");
    }
}

#[test]
fn routing_allocates_per_fetch_and_per_commit_but_not_per_record() {
    let [(few, for_few), (many, for_many)] = [2_000.0, 40_000.0].map(|rate| {
        let mut world = World::new(1, 1, |_| ());
        create_routed_topics(&mut world, 1);
        // The same number of batches, and so of fetches, at either rate.
        spawn_load(&mut world, "linger.ms=50 batch.size=1000000 max.request.size=2000000", 50..=50, 0, rate);
        let router = spawn_router(&mut world, "", "a", PriorityRoutes::new("in"));
        steady_second(&mut world, router, Count::Routed)
    });
    assert!(many > 15 * few, "{few} and {many} records");
    assert!(for_many < for_few + many / 200, "{for_few} allocations for {few} records, {for_many} for {many}");
}
