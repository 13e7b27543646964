//! Cases that random faults would not reach, or not judge.

use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use oms_protocol::batch::{Batches, Headers, NewRecord};
use oms_protocol::code::Code;

use super::jobs::{INPUT, OUTPUTS, Reader, Sightings, create_routed_topics, spawn_load, spawn_router};
use super::writer::{Dates, Receipts, Told, Writer};
use super::{Pid, World, checker};
use crate::broker::Fault;
use crate::client::Client;
use crate::client::consumer::Ends;
use crate::client::metadata::TopicRef;
use crate::client::producer::Placement;
use crate::client::transaction::{Claim, Ending, TransactionalProducer};
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::PriorityRoutes;
use crate::shard::{Job, Orders, Status};
use crate::stats::{Count, Gauge};

const SECOND: Duration = Duration::from_secs(1);

fn one_partition(nodes: usize) -> World {
    let mut world = World::new(7, nodes, |_| ());
    create_routed_topics(&mut world, 1);
    world
}

fn spawn_writer(world: &mut World, settings: &str) -> (Pid, Receipts) {
    let receipts = Receipts::default();
    (
        world.spawn(world.config(settings), |client| Writer::new(client, 0, false, SECOND / 10, receipts.clone())),
        receipts,
    )
}

fn finish(world: &mut World, pid: Pid) {
    let deadline = world.now() + 20 * SECOND;
    world.order(pid, |orders| orders.stop_by = Some(deadline));
    assert!(world.run_until(21 * SECOND, |world| world.has_ended(pid)));
}

#[test]
fn a_batch_that_expires_after_it_was_sent_is_unknown_and_one_never_sent_has_failed() {
    let mut world = one_partition(1);
    let (writer, receipts) = spawn_writer(&mut world, "delivery.timeout.ms=2000");
    world.run_for(SECOND);
    world.delay_replies(1.0, 60 * SECOND);
    world.run_for(SECOND);
    world.node(1, |node| node.is_down = true);
    world.run_for(5 * SECOND);
    world.node(1, |node| node.is_down = false);
    world.run_for(3 * SECOND);
    finish(&mut world, writer);

    let mut story = receipts.borrow().iter().map(std::mem::discriminant).collect::<Vec<_>>();
    story.dedup();
    assert_eq!(
        story,
        [Told::Written(None), Told::Unknown, Told::NotWritten, Told::Written(None)]
            .map(|told| std::mem::discriminant(&told))
    );
    checker::check_receipts(&world.cluster, 1, &[receipts]);
}

#[test]
fn duplicate_sequence_number_is_success_without_an_offset() {
    let mut world = one_partition(1);
    world.cluster.inject(ApiKey::Produce, Code::DuplicateSequenceNumber, Fault::After);
    let (writer, receipts) = spawn_writer(&mut world, "");
    world.run_for(SECOND);
    finish(&mut world, writer);
    assert_eq!(receipts.borrow()[0], Told::Written(None));
    checker::check_receipts(&world.cluster, 1, &[receipts]);
}

#[test]
fn a_truncated_log_is_reported_by_the_producer_and_followed_by_the_consumer() {
    let mut world = one_partition(1);
    let (writer, _) = spawn_writer(&mut world, "");
    let sightings = Sightings::default();
    let reader = world.spawn(world.config(""), |client| Reader::new(client, &[INPUT], sightings.clone()));
    world.run_for(2 * SECOND);
    // While the reader is away, the new log grows past its position. Only the epochs show the divergence.
    world.pause(reader, 4 * SECOND);
    world.run_for(SECOND);
    world.cluster.truncate(INPUT, 0, sightings.borrow().len() as i64 / 2);
    let kept = checker::log(&world.cluster, INPUT, 0).end;
    let read_before = sightings.borrow().len();
    world.run_for(5 * SECOND);
    finish(&mut world, writer);
    world.run_for(SECOND);

    assert_eq!(world.stats(writer)[Count::SequenceGaps], 1);
    let after: Vec<_> = sightings.borrow()[read_before..].iter().map(|seen| seen.2).collect();
    assert!(after.ends_with(&Vec::from_iter(kept..checker::log(&world.cluster, INPUT, 0).end)), "{after:?}");
}

#[test]
fn a_sequence_error_is_a_gap_unless_the_producer_was_idle_for_long_enough_to_be_forgotten() {
    let cases = [
        (Code::UnknownProducerId, 5, 1),
        (Code::UnknownProducerId, 61, 0),
        (Code::OutOfOrderSequenceNumber, 61, 1),
        (Code::OutOfOrderSequenceNumber, 86_400, 0),
    ];
    for (code, idle_seconds, gaps) in cases {
        let mut world = one_partition(1);
        let receipts = Receipts::default();
        let writer = world.spawn(world.config("delivery.timeout.ms=100000000"), |client| {
            Ok(Writer::new(client, 0, false, SECOND, receipts.clone())?.dated(Dates::WithinHours))
        });
        world.run_for(5 * SECOND);
        assert!(world.run_until(5 * SECOND, |_| !receipts.borrow().contains(&Told::Nothing)));
        world.pause(writer, idle_seconds * SECOND);
        world.cluster.inject(ApiKey::Produce, code, Fault::Before);
        world.run_for((idle_seconds + 5) * SECOND);
        finish(&mut world, writer);
        assert_eq!(world.stats(writer)[Count::SequenceGaps], gaps, "{code:?} after {idle_seconds} s");
        assert!(receipts.borrow().iter().all(|told| matches!(told, Told::Written(_))));
        checker::check_receipts(&world.cluster, 1, &[receipts]);
    }
}

#[test]
fn a_thousand_keyed_partitions_fill_their_batches_from_a_small_pool() {
    let mut world = World::new(7, 3, |settings| settings.discard = true);
    world.cluster.create_topic(INPUT, 1_000);
    (1..=3).for_each(|node| world.node(node, |node| node.bytes_per_second = Some(20e6)));
    let load = spawn_load(&mut world, "buffer.memory=2097152 compression.type=none", 20..=20, 1 << 20, 1e7);
    assert!(world.run_until(10 * SECOND, |world| world.stats(load)[Count::Acknowledged] > 150_000));
    let stats = world.stats(load);
    assert!(
        stats[Count::PoolWaits] > 0 && stats[Count::Submitted] > 5 * stats[Count::BatchesSealed],
        "{} batches",
        stats[Count::BatchesSealed]
    );
}

#[test]
fn keyless_records_avoid_a_broker_that_is_down() {
    let mut world = World::new(7, 3, |_| ());
    world.cluster.create_topic(INPUT, 6);
    let load = spawn_load(&mut world, "", 50..=50, 0, 2_000.0);
    world.run_for(SECOND);
    world.node(2, |node| node.is_down = true);
    world.run_for(5 * SECOND);
    assert!(world.stats(load)[Count::Submitted] - world.stats(load)[Count::Acknowledged] < 500);
}

#[test]
fn a_client_returns_to_its_bootstrap_list_when_every_broker_that_it_knows_is_gone() {
    let mut world = World::new(7, 2, |_| ());
    world.cluster.create_topic(INPUT, 1);
    // Node 2 is in the bootstrap list alone: the cluster names node 1's address for both.
    world.cluster.advertise(2, ([127, 0, 0, 1], 1).into());
    let (writer, receipts) = spawn_writer(&mut world, "");
    world.run_for(SECOND);
    world.node(1, |node| node.is_down = true);
    (1..=2).for_each(|node| world.cluster.advertise(node, ([127, 0, 0, 1], 2).into()));
    world.cluster.move_leader(INPUT, 0, 2);
    world.run_for(5 * SECOND);
    finish(&mut world, writer);
    assert!(receipts.borrow().iter().all(|told| matches!(told, Told::Written(_))));
}

#[test]
fn an_idle_router_commits_nothing_more_and_seldom_wakes() {
    let mut world = one_partition(1);
    let router = spawn_router(&mut world, "", "a", PriorityRoutes::new(INPUT));
    world.run_for(SECOND);
    let figures = |world: &World| (world.stats(router)[Count::TransactionsCommitted], world.process(router).turns);
    let before = figures(&world);
    world.run_for(60 * SECOND);
    let after = figures(&world);
    assert!(after.0 == before.0 && after.1 - before.1 < 60 * 20, "{before:?} then {after:?}");
}

#[test]
fn a_load_that_waits_for_a_slow_broker_sleeps() {
    let mut world = World::new(7, 1, |settings| settings.discard = true);
    world.cluster.create_topic(INPUT, 16);
    world.node(1, |node| node.bytes_per_second = Some(5e6));
    let load = spawn_load(&mut world, "compression.type=none", 100..=100, 0, 1e6);
    world.run_for(2 * SECOND);
    let turns = world.process(load).turns;
    let batches = world.stats(load)[Count::BatchesSealed];
    assert!(batches > 100 && turns < 3 * batches, "{turns} turns for {batches} batches");
}

#[test]
fn a_router_reads_no_further_ahead_than_the_brokers_take() {
    let mut world = World::new(7, 1, |_| ());
    create_routed_topics(&mut world, 4);
    let load = spawn_load(&mut world, "compression.type=none", 20_000..=20_000, 0, 2_000.0);
    world.run_for(SECOND);
    finish(&mut world, load);

    world.node(1, |node| node.bytes_per_second = Some(20e6));
    let settings = "compression.type=none commit.interval.ms=10000";
    let router = spawn_router(&mut world, settings, "a", PriorityRoutes::new(INPUT));
    let mut held_bytes_max = 0;
    assert!(world.run_until(20 * SECOND, |world| {
        held_bytes_max = held_bytes_max.max(world.stats(router)[Gauge::SendPoolBytes]);
        world.stats(router)[Count::Routed] == world.stats(load)[Count::Acknowledged]
    }));
    assert!(held_bytes_max < 16 << 20, "it held {held_bytes_max} bytes of an input of 40 MB");
}

#[test]
fn a_bounded_router_that_waits_for_an_output_is_not_taken_for_a_stuck_reader() {
    let mut world = World::new(7, 3, |_| ());
    world.cluster.create_topic(INPUT, 1);
    OUTPUTS.iter().for_each(|topic| world.cluster.create_topic(topic, 3));
    let load = spawn_load(&mut world, "compression.type=none", 20_000..=20_000, 100, 1_000.0);
    world.run_for(SECOND);
    finish(&mut world, load);
    let records = world.stats(load)[Count::Acknowledged];

    let settings = "compression.type=none commit.interval.ms=10000 default.api.timeout.ms=2000";
    let router = spawn_router(&mut world, settings, "a", PriorityRoutes::new(INPUT));
    world.order(router, |orders| orders.ends = Some(Ends::from([((INPUT.into(), 0), records as i64)]).into()));
    assert!(world.run_until(20 * SECOND, |world| world.stats(router)[Count::BatchesSealed] > 10));
    let until = world.now() + 5 * SECOND;
    world.node(2, |node| node.frozen_until = until);
    assert!(world.run_until(60 * SECOND, |world| world.has_ended(router)));
    assert_eq!(world.process(router).task.failure().map(Error::cause), None);
    assert_eq!(world.stats(router)[Count::Routed], records);
}

#[test]
fn a_partition_in_transit_is_handed_out_though_its_last_owner_is_replaced() {
    let mut world = World::new(7, 1, |_| ());
    create_routed_topics(&mut world, 2);
    let spawn = |world: &mut World, id| {
        spawn_router(world, "partition.assignment.strategy=cooperative-sticky", id, PriorityRoutes::new(INPUT))
    };
    let last_owner = spawn(&mut world, "a");
    world.run_for(5 * SECOND);
    let taker = spawn(&mut world, "b");
    assert!(world.run_until(20 * SECOND, |world| world.stats(last_owner)[Count::Rebalances] == 2));
    // Its request for the second round dies with it, and a static successor causes no rebalance.
    world.reset_connections(1.0);
    world.kill(last_owner);
    let successor = spawn(&mut world, "a");
    let load = spawn_load(&mut world, "", 10..=10, 100, 100.0);
    world.run_for(SECOND);
    finish(&mut world, load);
    let routed = |world: &World| world.stats(successor)[Count::Routed] + world.stats(taker)[Count::Routed];
    assert!(world.run_until(20 * SECOND, |world| routed(world) == world.stats(load)[Count::Acknowledged]));
}

#[test]
fn a_replaced_router_is_fenced_and_does_not_fence_back() {
    let mut world = one_partition(1);
    spawn_writer(&mut world, "");
    let zombie = spawn_router(&mut world, "", "a", PriorityRoutes::new(INPUT));
    world.run_for(SECOND);
    // Long enough that a timeout could explain its fencing.
    world.pause(zombie, 40 * SECOND);
    let successor = spawn_router(&mut world, "", "a", PriorityRoutes::new(INPUT));
    world.run_for(60 * SECOND);
    assert_eq!(world.process(zombie).task.failure().map(Error::kind), Some(ErrorKind::Fenced));
    assert!(world.has_ended(zombie) && !world.has_ended(successor));
    assert_eq!(world.stats(successor)[Count::TransactionsAborted], 0);
}

#[test]
fn a_router_that_was_paused_past_every_timeout_carries_on() {
    let mut world = one_partition(1);
    let (writer, _) = spawn_writer(&mut world, "");
    let router = spawn_router(&mut world, "", "a", PriorityRoutes::new(INPUT));
    assert!(world.run_until(SECOND, |world| checker::log(&world.cluster, "in.normal", 0).has_open_transaction));
    world.pause(router, 40 * SECOND);
    world.run_for(5 * SECOND);
    finish(&mut world, writer);
    world.run_for(45 * SECOND);
    assert!(!world.has_ended(router));
    checker::check_routing(&world.cluster, 1, 1, |_| super::jobs::OUTPUTS.into());
}

/// Commits one record after another.
struct Committer(TransactionalProducer, TopicRef);

impl Job for Committer {
    fn turn(&mut self, client: &mut Client, _orders: &Orders) -> Result<Status> {
        let Self(producer, topic) = self;
        assert!(matches!(producer.receive(client, None)?, None | Some(Ending::Committed)));
        producer.drain_deliveries(|_| ());
        let record = NewRecord::<&[u8]> { timestamp_ms: 0, key: None, value: None, headers: [Headers::NONE; 2] };
        if producer.is_open()
            && producer.appender().unwrap().append(client, *topic, Placement::Default, &record, 0).is_ok()
        {
            producer.open_transaction().unwrap().commit(client, Vec::new());
        }
        producer.send(client).map(|()| Status::Running)
    }

    fn abandon(&mut self, _client: &mut Client, reason: &Error) {
        panic!("{reason}");
    }
}

#[test]
fn a_producer_id_is_replaced_when_its_epochs_run_out() {
    let mut world = one_partition(1);
    let committer = world.spawn(world.config("compression.type=none"), |client| {
        let producer = TransactionalProducer::new(&client.context.config, "t", Claim::Automatic)?;
        Ok(Committer(producer, client.metadata.track(INPUT)?))
    });
    assert!(world.run_until(600 * SECOND, |world| world.stats(committer)[Count::TransactionsCommitted] == 33_000));
    let mut ids: Vec<_> =
        Batches::new(&world.cluster.batches(INPUT, 0)).map(|batch| batch.unwrap().header.producer.id).collect();
    ids.dedup();
    assert_eq!((ids.len(), checker::log(&world.cluster, INPUT, 0).committed.len()), (2, 33_000));
}
