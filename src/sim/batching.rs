//! How records share batches, requests and wake-ups, and what that adds to their latency.

use std::time::Duration;

use oms_protocol::batch::{Headers, NewRecord};
use oms_protocol::version::TransactionProtocol;

use super::World;
use super::jobs::{INPUT, create_routed_topics, spawn_load, spawn_router};
use crate::client::Client;
use crate::client::producer::Placement;
use crate::client::transaction::AnyProducer;
use crate::error::{Error, Result};
use crate::pipeline::PriorityRoutes;
use crate::shard::{Job, Orders, Status};
use crate::stats::{Count, Span};
use crate::time::Time;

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
    let requests = after[0] - before[0];
    let records = after[1] - before[1];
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
        // A batch holds 13 records, or 12 with a key, and is full when the next is due.
        ("linger.ms=50 batch.size=1400 compression.type=none", 0, 10_000.0, 1_500),
        ("linger.ms=50 batch.size=1400 compression.type=none", 1, 10_000.0, 1_400),
    ] {
        let mut world = World::new(1, 3, |settings| settings.discard = true);
        world.cluster.create_topic(INPUT, 6);
        world.wires.borrow_mut().latency = Duration::from_micros(20);
        let load = spawn_load(&mut world, settings, 10..=10, keys, rate);
        let measured_from = world.now() + 100 * MILLISECOND;
        world.order(load, |orders| orders.measured_from = measured_from);
        world.run_for(400 * MILLISECOND);
        if settings.contains("batch.size") {
            let stats = world.stats(load);
            let records_per_batch = stats[Count::Acknowledged] as f64 / stats[Count::BatchesSealed] as f64;
            assert_eq!(records_per_batch.round() as u64, 13 - keys);
        }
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

/// Appends a record whenever it is given a start, and ends its linger at once, as the library's producer does.
struct Sender {
    producer: AnyProducer,
    last_start: Option<Time>,
}

impl Job for Sender {
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        let topic = client.metadata.track(INPUT)?;
        self.producer.receive(client, None)?;
        self.producer.drain_deliveries(|delivery| assert!(delivery.count(&mut client.context.stats).is_none()));
        if orders.start == self.last_start {
            self.producer.warm_up(client, topic)?;
        } else {
            self.last_start = orders.start;
            let record = NewRecord::<&[u8]> { timestamp_ms: 0, key: None, value: None, headers: [Headers::NONE; 2] };
            self.producer.appender().unwrap().append(client, topic, Placement::Default, &record, 0).unwrap();
            self.producer.end_linger(client);
        }
        self.producer.send(client).map(|()| Status::Running)
    }

    fn abandon(&mut self, _: &mut Client, _: &Error) {}
}

/// The first waits for its partition to be added to a transaction, and the second for the first's reply.
#[test]
fn a_batch_whose_linger_has_ended_leaves_as_soon_as_it_can() {
    for (is_transactional, records) in [(true, 1), (false, 2)] {
        let mut world = World::new(1, 1, |settings| settings.transactions = TransactionProtocol::V1);
        world.cluster.create_topic(INPUT, 1);
        let sender = world.spawn(world.config("linger.ms=1000"), |client| {
            let producer = AnyProducer::new(&client.context.config, is_transactional.then_some("t"))?;
            Ok(Sender { producer, last_start: None })
        });
        world.run_for(100 * MILLISECOND);
        for _ in 0..records {
            let now = world.now();
            world.order(sender, |orders| orders.start = Some(now));
            world.run_for(MILLISECOND / 20);
        }
        assert!(world.run_until(5 * MILLISECOND, |world| world.stats(sender)[Count::Acknowledged] == records));
    }
}
