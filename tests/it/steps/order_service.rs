//! `examples/order_service.rs` on three nodes, while it and they are killed. `ORDER_FAULTS` sets how often.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;

use oms_engine::{Config, Consumer, Format, Producer, Record};
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::java_reads;
use crate::chaos::QUICK_FAILOVER;
use crate::support::{Kafka, Running, Topic, admin, example, setting, wait_until};

const PARTITIONS: usize = 4;
const ORDERS_PER_ROUND: u64 = 1_500;

struct Order {
    topic: &'static str,
    customer: String,
    cents: i64,
}

struct Scene {
    kafka: Kafka,
    program: PathBuf,
    producer: Producer,
    /// Only tells how far the service has come.
    watcher: Consumer,
    accepted: usize,
    /// By their number, which is their id.
    orders: Vec<Order>,
    folders: [TempDir; 3],
    instances: [Option<Running>; 3],
}

#[test]
#[ignore = "needs Apache Kafka"]
fn every_order_event_and_total_is_exact_on_three_nodes() {
    let program = example("order_service");
    let kafka = Kafka::own(&format!("--nodes 3 {QUICK_FAILOVER}"));
    let [_high, _low, accepted, audit, errors] = ["high", "low", "accepted", "audit", "errors"]
        .map(|name| Topic::named(&format!("orders.{name}"), &kafka.bootstrap, PARTITIONS, ""));
    let config = Config::new(&kafka.bootstrap).unwrap();
    let mut scene = Scene {
        program,
        producer: Producer::connect(&config).unwrap(),
        watcher: Consumer::builder().topic("orders.accepted").format(Format::Raw).connect(&config).unwrap(),
        kafka,
        accepted: 0,
        orders: Vec::new(),
        folders: [(); 3].map(|()| TempDir::new().unwrap()),
        instances: [None, None, None],
    };
    scene.start(0);
    scene.start(1);
    for fault in 0..setting("ORDER_FAULTS", 5) {
        // Each fault strikes while orders are under way.
        scene.send_round();
        scene.await_accepted(scene.orders.len() - ORDERS_PER_ROUND as usize / 2);
        scene.send_round();
        scene.inflict(fault);
    }
    scene.send_round();
    scene.await_accepted(scene.orders.len());

    let mut seen = BTreeSet::new();
    let mut last_taken = BTreeMap::new();
    let mut totals = BTreeMap::<String, i64>::new();
    let [accepted, events] = [&accepted, &audit].map(java_reads);
    assert_eq!((accepted.len(), events.len(), errors.java_reads().len()), (scene.orders.len(), scene.orders.len(), 0));
    for ((customer, body), event) in accepted.into_iter().zip(events) {
        let number: usize = body["id"].as_str().unwrap().parse().unwrap();
        let order = &scene.orders[number];
        assert!(seen.insert(number) && customer == order.customer, "order {number} has come twice");
        assert!(last_taken.insert((order.topic, customer.clone()), number) < Some(number), "order {number} is late");
        let total = totals.entry(customer.clone()).or_default();
        *total += order.cents;
        assert_eq!(event, (customer, json!({"order": body["id"], "risk": "low", "total": total})));
    }
    println!("Java: {} orders and events once, in key order, with exact totals", seen.len());
}

impl Scene {
    fn start(&mut self, number: usize) {
        let folder = self.folders[number].path().display();
        let settings = "session.timeout.ms=6000 transaction.timeout.ms=15000 stall.timeout.ms=120000";
        let arguments = format!("{} {number} state.dir={folder} {settings}", self.kafka.bootstrap);
        self.instances[number] = Some(Running::start(Command::new(&self.program), &arguments));
    }

    fn kill(&mut self, number: usize) {
        let instance = self.instances[number].take().unwrap();
        instance.signal(Signal::KILL);
        drop(instance);
    }

    /// New orders, and among them repeats of any earlier ones.
    fn send_round(&mut self) {
        for _ in 0..ORDERS_PER_ROUND {
            let topic = if fastrand::u8(..4) == 0 { "orders.high" } else { "orders.low" };
            let customer = format!("customer-{}", fastrand::u8(..200));
            self.orders.push(Order { topic, customer, cents: fastrand::i64(..).rem_euclid(10_000) });
            let repeat = (fastrand::u8(..10) == 0).then(|| fastrand::usize(..self.orders.len()));
            for number in [self.orders.len() - 1].into_iter().chain(repeat) {
                let Order { topic, customer, cents } = &self.orders[number];
                let body = json!({"id": number.to_string(), "cents": cents}).to_string();
                drop(self.producer.send(Record::new(topic, &body).key(customer)));
            }
        }
        self.producer.flush().wait().unwrap();
    }

    fn await_accepted(&mut self, orders: usize) {
        wait_until(&format!("{orders} orders are accepted"), || {
            self.instances.iter_mut().flatten().for_each(Running::assert_running);
            while let Some(mut batch) = self.watcher.poll(std::time::Duration::from_millis(5)).unwrap() {
                while batch.next_message().is_some() {
                    self.accepted += 1;
                }
            }
            self.accepted >= orders
        });
    }

    fn inflict(&mut self, fault: usize) {
        let victim = fault / 5 % 2;
        match fault % 5 {
            0 => {
                self.kill(victim);
                self.start(victim);
            }
            1 => self.start(2),
            2 => {
                let node = fault / 5 % 3 + 1;
                self.kafka.script(&format!("kill {node}")).exits(0);
                self.await_accepted(self.orders.len());
                self.kafka.script(&format!("start {node}")).exits(0);
                wait_until("every replica is in sync", || admin::is_in_sync(&self.kafka.bootstrap));
            }
            3 => {
                self.kill(victim);
                self.folders[victim] = TempDir::new().unwrap();
                self.start(victim);
            }
            _ => self.kill(2),
        }
    }
}
