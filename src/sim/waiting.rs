//! What the network, metadata and coordinators give as the reason for a wait, and what a lookup of a topic costs.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use oms_protocol::code::Code;

use super::jobs::{INPUT, create_routed_topics, spawn_load, spawn_router};
use super::{Pid, World};
use crate::broker::Fault;
use crate::client::Client;
use crate::client::waits::Reason;
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::PriorityRoutes;
use crate::shard::{Job, Orders, Status};
use crate::stats::Count;

const SECOND: Duration = Duration::from_secs(1);

fn routed_world(nodes: usize) -> World {
    let mut world = World::new(7, nodes, |_| ());
    create_routed_topics(&mut world, 3);
    world
}

/// The reason and the words of the stall that the process would report.
fn stall(world: &World, pid: Pid) -> Option<(Reason, String)> {
    let waits = &world.process(pid).task.client.context.waits;
    let cause = waits.root_cause(world.now()).filter(|waiting| waiting.is_stall(world.now()))?;
    Some((cause.reason, cause.error(world.now()).to_string()))
}

#[track_caller]
fn assert_stalls(world: &mut World, pid: Pid, reason: Reason, words: &[&str]) {
    world.run_for(13 * SECOND);
    let (found, text) = stall(world, pid).expect("there is a stall");
    assert!(found == reason && words.iter().all(|words| text.contains(words)), "{found:?}: {text}");
}

#[track_caller]
fn assert_recovers(world: &mut World, pid: Pid) {
    world.run_for(5 * SECOND);
    assert_eq!(stall(world, pid), None);
}

#[test]
fn a_frozen_broker_is_named_across_timeouts_and_one_that_is_down_too() {
    let mut world = routed_world(3);
    let load = spawn_load(&mut world, "", 20..=20, 100, 20.0);
    world.run_for(SECOND);
    assert_eq!(world.process(load).task.client.context.waits.all(), []);

    let thaw = world.now() + 60 * SECOND;
    world.node(2, |node| node.frozen_until = thaw);
    assert_stalls(&mut world, load, Reason::Broker, &["broker 127.0.0.1:2", "no reply to Produce"]);
    assert!(!world.run_until(46 * SECOND, |world| stall(world, load).is_none()));
    assert_recovers(&mut world, load);

    world.node(3, |node| node.is_down = true);
    assert_stalls(&mut world, load, Reason::Broker, &["broker 127.0.0.1:3", "connection reset"]);
    assert!(!world.run_until(20 * SECOND, |world| stall(world, load).is_none()));
    world.node(3, |node| node.is_down = false);
    assert_recovers(&mut world, load);
}

#[test]
fn a_broker_that_is_down_and_leads_nothing_any_more_is_no_stall() {
    let mut world = routed_world(3);
    let load = spawn_load(&mut world, "", 20..=20, 100, 20.0);
    world.run_for(SECOND);
    world.node(3, |node| node.is_down = true);
    world.run_for(4 * SECOND);
    (0..3).for_each(|partition| world.cluster.move_leader(INPUT, partition, 1));
    assert!(!world.run_until(70 * SECOND, |world| stall(world, load).is_some()));
}

#[test]
fn a_long_throttle_is_put_down_to_the_quota() {
    let mut world = routed_world(1);
    let load = spawn_load(&mut world, "", 20..=20, 0, 20.0);
    world.run_for(SECOND);
    world.cluster.throttle(16_000);
    world.run_for(SECOND / 2);
    world.cluster.throttle(0);
    assert_stalls(&mut world, load, Reason::Quota, &["a pause of 16s"]);
    assert_recovers(&mut world, load);
}

#[test]
fn a_coordinator_that_is_missing_or_keeps_refusing_is_named_with_its_answer() {
    let unavailable = "COORDINATOR_NOT_AVAILABLE";
    let cases = [
        (1, ApiKey::FindCoordinator, Code::CoordinatorNotAvailable, [unavailable, "offsets.topic.replication.factor"]),
        (3, ApiKey::FindCoordinator, Code::CoordinatorNotAvailable, [unavailable, "__consumer_offsets has a leader"]),
        (1, ApiKey::InitProducerId, Code::CoordinatorLoadInProgress, ["LOAD_IN_PROGRESS", "transactional id 'r'"]),
    ];
    for (nodes, api, code, words) in cases {
        let mut world = routed_world(nodes);
        (0..25).for_each(|_| world.cluster.inject(api, code, Fault::Before));
        let router = spawn_router(&mut world, "", "r", PriorityRoutes::new(INPUT));
        assert_stalls(&mut world, router, Reason::Coordinator, &words);
        assert!(world.run_until(30 * SECOND, |world| world.process(router).task.state().is_ready));
        assert_eq!(stall(&world, router), None);
    }
}

#[test]
fn a_connection_is_closed_before_a_load_balancer_forgets_it() {
    let mut world = routed_world(1);
    let load = spawn_load(&mut world, "connections.max.idle.ms=2000", 20..=20, 0, 0.2);
    assert!(world.run_until(30 * SECOND, |world| world.stats(load)[Count::Acknowledged] == 2));
    world.run_for(3 * SECOND);
    world.delay_requests(1.0, 3_600 * SECOND);
    assert!(world.run_until(3 * SECOND, |world| world.stats(load)[Count::Acknowledged] == 3));
    assert_eq!(world.stats(load)[Count::Disconnects], 0);
}

/// Needs topics one after another, as a router meets them, and notes whether each exists.
#[derive(Clone, Default)]
struct Seeker {
    names: Rc<RefCell<Vec<String>>>,
    found: Rc<RefCell<Vec<bool>>>,
}

impl Job for Seeker {
    fn turn(&mut self, client: &mut Client, _orders: &Orders) -> Result<Status> {
        let mut found = self.found.borrow_mut();
        for name in &self.names.borrow()[found.len()..] {
            let topic = client.metadata.track(name)?;
            let count = client.metadata.partition_count(topic, &mut client.context);
            match count
                .and_then(|count| count.map(|_| client.metadata.check_exists(topic, &mut client.context)).transpose())
            {
                Ok(None) => break,
                Ok(Some(())) => found.push(true),
                Err(error) if error.kind() == ErrorKind::UnknownTopic => found.push(false),
                Err(error) => return Err(error),
            }
        }
        Ok(Status::Running)
    }

    fn abandon(&mut self, _client: &mut Client, _reason: &Error) {}
}

impl Seeker {
    fn spawn(world: &mut World) -> (Self, Pid) {
        let seeker = Self::default();
        let pid = world.spawn(world.config(""), |_| Ok(seeker.clone()));
        world.run_for(SECOND);
        (seeker, pid)
    }

    fn want(&self, world: &mut World, pid: Pid, names: &[String]) {
        *self.names.borrow_mut() = names.to_vec();
        self.found.borrow_mut().clear();
        world.order(pid, |_| ());
    }

    #[track_caller]
    fn finds_within(&self, world: &mut World, span: Duration, exists: bool) {
        let is_done = world.run_until(span, |_| self.found.borrow().len() == self.names.borrow().len());
        assert!(is_done && self.found.borrow().iter().all(|found| *found == exists), "{:?}", self.found.borrow());
    }
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("topic-{number}")).collect()
}

#[test]
fn a_topic_that_exists_costs_one_round_trip() {
    let mut world = World::new(7, 3, |_| ());
    let names = names(500);
    names.iter().for_each(|name| world.cluster.create_topic(name, 1));
    let (seeker, pid) = Seeker::spawn(&mut world);
    let requests = world.wires.borrow().requests_read;
    seeker.want(&mut world, pid, &names);
    seeker.finds_within(&mut world, SECOND / 4, true);
    assert_eq!(world.wires.borrow().requests_read - requests, 500);
    assert!(world.stats(pid)[Count::BytesSent] < 500 * 100);
}

#[test]
fn missing_topics_share_one_grace_are_remembered_and_are_found_once_created() {
    for nodes in [1, 3] {
        let mut world = World::new(7, nodes, |_| ());
        let names = names(500);
        let (seeker, pid) = Seeker::spawn(&mut world);
        seeker.want(&mut world, pid, &names);
        seeker.finds_within(&mut world, 2 * SECOND, false);

        world.run_for(2 * SECOND);
        seeker.want(&mut world, pid, &names);
        seeker.finds_within(&mut world, SECOND / 1_000, false);

        names.iter().for_each(|name| world.cluster.create_topic(name, 1));
        world.run_for(2 * SECOND);
        seeker.want(&mut world, pid, &names);
        seeker.finds_within(&mut world, SECOND / 1_000, true);
    }
}

#[test]
fn a_topic_that_reaches_the_brokers_late_is_not_called_missing() {
    let mut world = World::new(7, 3, |_| ());
    let (seeker, pid) = Seeker::spawn(&mut world);
    for name in names(5) {
        seeker.want(&mut world, pid, std::slice::from_ref(&name));
        world.run_for(SECOND * 9 / 10);
        world.cluster.create_topic(&name, 1);
        seeker.finds_within(&mut world, SECOND / 5, true);
    }
}

#[test]
fn a_topic_that_had_leaders_is_absent_only_once_brokers_keep_denying_it() {
    let mut world = World::new(7, 3, |_| ());
    let names = names(1);
    world.cluster.create_topic(&names[0], 1);
    let (seeker, pid) = Seeker::spawn(&mut world);
    seeker.want(&mut world, pid, &names);
    seeker.finds_within(&mut world, SECOND, true);

    world.cluster.delete_topic(&names[0]);
    let answered_at = |world: &World| world.process(pid).task.client.metadata.answered_at();
    let before = answered_at(&world);
    assert!(world.run_until(31 * SECOND, |world| answered_at(world) > before));
    for exists in [true, false] {
        world.run_for(SECOND * 3 / 2);
        seeker.want(&mut world, pid, &names);
        seeker.finds_within(&mut world, SECOND, exists);
    }
}

#[test]
fn a_topic_that_is_awaited_and_not_described_is_a_stall_until_nobody_asks() {
    let mut world = World::new(7, 1, |_| ());
    let (seeker, pid) = Seeker::spawn(&mut world);
    world.processes[pid.0].process.task.client.metadata.expect("topic-0").unwrap();
    seeker.want(&mut world, pid, &names(1));
    assert_stalls(&mut world, pid, Reason::Topic, &["topic 'topic-0'", "UNKNOWN_TOPIC_OR_PARTITION"]);
    seeker.want(&mut world, pid, &[]);
    assert_recovers(&mut world, pid);

    world.node(1, |node| node.is_down = true);
    seeker.want(&mut world, pid, &names(2)[1..]);
    assert_stalls(&mut world, pid, Reason::Broker, &["any broker", "127.0.0.1:1", "connection reset"]);
}
