//! A producer and some routers carry on while nodes, routers and connections fail. `tests/chaos` runs it at full size.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::admin::{self, Coordinated};
use crate::support::proxy::{Hook, Proxy, Request, Verdict};
use crate::support::{Kafka, Running, Topic, engine, setting, wait_until};

/// Options for `tests/kafka up` that have a dead node noticed in seconds.
pub const QUICK_FAILOVER: &str = "--set broker.session.timeout.ms=5000 --set broker.heartbeat.interval.ms=500 \
                                  --set replica.lag.time.max.ms=10000";
const PARTITIONS: usize = 6;
/// The load is paced to be through its messages at about this many seconds a fault.
const SECONDS_PER_FAULT: u64 = 12;
/// The routes take any batch of the load, and refuse a record of [`REFUSED_BYTES`].
const ROUTE_SETTINGS: &str = "max.message.bytes=100000";
const REFUSED_BYTES: usize = 200_000;
const REFUSED_RECORDS: u64 = 5;
/// The quota's bytes for each message of the load, which needs about three times as many of each of three nodes. A broker
/// pauses a client for as long as it is over its quota, so a fixed one would cost a large load many minutes.
const QUOTA_BYTES: u64 = 12;

#[derive(Debug, Clone, Copy)]
enum Fault {
    KillRouter,
    CutConnections,
    KillTransactionCoordinator,
    AddRouter,
    FreezeRouter,
    RemoveRouter,
    KillLeader,
    KillGroupCoordinator,
    RollingRestart,
    LateRequests,
    Quota,
    RefusedRecords,
}

/// Taken in turn. The short run has the first six, in which the node that dies leads partitions too.
const FAULTS: [Fault; 12] = [
    Fault::KillRouter,
    Fault::CutConnections,
    Fault::KillTransactionCoordinator,
    Fault::AddRouter,
    Fault::FreezeRouter,
    Fault::RemoveRouter,
    Fault::KillLeader,
    Fault::KillGroupCoordinator,
    Fault::RollingRestart,
    Fault::LateRequests,
    Fault::Quota,
    Fault::RefusedRecords,
];

/// Holds the routers' batches back on demand, and counts the replies that throttle.
#[derive(Default)]
struct Interference {
    is_holding: AtomicBool,
    held: AtomicUsize,
    throttles: AtomicUsize,
}

impl Hook for Arc<Interference> {
    fn request(&mut self, request: &Request) -> Verdict {
        if request.header.api == ApiKey::Produce
            && self.is_holding.load(SeqCst)
            && request.decode::<ProduceRequest>(&request.body).transactional_id.is_some()
        {
            self.held.fetch_add(1, SeqCst);
            return Verdict::Hold;
        }
        Verdict::Forward
    }

    fn reply(&mut self, request: &Request, body: &Bytes) -> Verdict {
        if request.header.api == ApiKey::Produce && request.decode::<ProduceResponse>(body).throttle_time_ms > 0 {
            self.throttles.fetch_add(1, SeqCst);
        }
        Verdict::Forward
    }
}

#[derive(Clone, Copy)]
pub struct Size {
    messages: u64,
    faults: u64,
}

impl Size {
    pub const SHORT: Self = Self { messages: 10_000, faults: 6 };
}

#[test]
#[ignore = "needs Apache Kafka"]
fn nothing_is_lost_duplicated_or_reordered_on_three_nodes() {
    let Size { messages, faults } = Size::SHORT;
    let size = Size { messages: setting("CHAOS_MESSAGES", messages), faults: setting("CHAOS_FAULTS", faults) };
    let version = std::env::var("CHAOS_TRANSACTION_VERSION");
    let protocol = version.map_or(String::new(), |version| format!("--transaction-version {version}"));
    run(&Kafka::own(&format!("--nodes 3 {protocol} {QUICK_FAILOVER}")), size);
}

pub fn run(kafka: &Kafka, Size { messages, faults }: Size) {
    let mut topic = Topic::new(&kafka.bootstrap, PARTITIONS);
    for (route, settings) in
        [("high", ROUTE_SETTINGS), ("normal", ROUTE_SETTINGS), ("low", ROUTE_SETTINGS), ("errors", "")]
    {
        topic.outputs.push(Topic::named(&format!("{topic}.{route}"), &kafka.bootstrap, PARTITIONS, settings));
    }
    let interference = Arc::<Interference>::default();
    let proxy = Proxy::start(&kafka.bootstrap, interference.clone());
    let rate = (messages / faults.max(1) / SECONDS_PER_FAULT).max(200);
    let load = format!("produce --duration 24h --throughput {rate} --record-size 10..50 --keys 1000");
    let patience = "-X delivery.timeout.ms=600000 -X drain.timeout.ms=120000";
    let producer = topic.run_via(&proxy.bootstrap(), &format!("{load} {patience}"));
    let mut scene =
        Scene { kafka, topic: &topic, proxy: &proxy, interference, rate, producer, routers: Vec::new(), refused: 0 };
    scene.add_router();
    scene.add_router();

    for (index, fault) in (0..faults).zip(FAULTS.into_iter().cycle()) {
        scene.await_that("the next fault is due", |topic| topic.size() >= messages * index / faults);
        let began = Instant::now();
        let produced = topic.size();
        let routed = topic.committed();
        let what = scene.inflict(fault);
        scene.await_traffic();
        let produced = topic.size() - produced;
        let routed = topic.committed() - routed;
        let seconds = began.elapsed().as_secs();
        println!("fault {:>2} of {faults}: {what}. In {seconds} s, {produced} produced and {routed} routed", index + 1);
    }
    scene.await_that("all messages are sent", |topic| topic.size() >= messages);
    let refused = scene.refused;
    let acknowledged = scene.finish() + refused;

    topic.assert_routed_once(acknowledged);
    assert_eq!(topic.outputs[3].java_reads().len() as u64, refused, "the error topic holds other records");
    println!("Java: {acknowledged} messages through {faults} faults, 0 lost, 0 duplicated, 0 reordered");
    let audit =
        engine(&format!("audit -b {} --from {topic} --group {topic} --report {{report}}", kafka.bootstrap)).exits(0);
    print!("audit:\n{}", audit.stdout);
    audit.reports([
        ("verified", acknowledged),
        ("not_routed_yet", 0),
        ("lost", 0),
        ("duplicated", 0),
        ("reordered", 0),
    ]);
}

struct Scene<'a> {
    kafka: &'a Kafka,
    topic: &'a Topic,
    proxy: &'a Proxy,
    interference: Arc<Interference>,
    /// The load's messages a second.
    rate: u64,
    producer: Running,
    /// Records that were sent beside the load, for the routes to refuse.
    refused: u64,
    /// A router's instance name is its index.
    routers: Vec<Running>,
}

impl Scene<'_> {
    /// Returns once the fault is over, with what it was in words.
    fn inflict(&mut self, fault: Fault) -> String {
        let brokers = &self.kafka.bootstrap;
        let name = &self.topic.name;
        let victim = fastrand::usize(..self.routers.len());
        match fault {
            Fault::KillRouter => {
                self.routers[victim].signal(Signal::KILL);
                self.routers[victim] = self.start_router(victim);
                format!("kill -9 of router {victim}, and its restart")
            }
            Fault::CutConnections => {
                for _ in 0..5 {
                    self.proxy.cut_connections();
                    self.await_traffic();
                }
                "every connection cut, five times".into()
            }
            Fault::AddRouter => {
                self.add_router();
                "a router added".into()
            }
            Fault::RemoveRouter => {
                self.routers.pop().unwrap().stop();
                self.await_members(self.routers.len());
                "a router removed".into()
            }
            Fault::FreezeRouter => {
                self.routers[victim].signal(Signal::STOP);
                self.await_members(self.routers.len() - 1);
                let routed = self.topic.committed();
                self.await_that("the others carry on", |topic| topic.committed() > routed);
                self.routers[victim].signal(Signal::CONT);
                self.await_members(self.routers.len());
                format!("SIGSTOP of router {victim} until the group dropped it")
            }
            Fault::KillLeader => {
                let partitions = admin::metadata(brokers, Some(name)).topics.remove(0).partitions;
                self.crash(fastrand::choice(partitions).unwrap().leader_id.0, "a leader")
            }
            Fault::KillGroupCoordinator => {
                self.crash(admin::coordinator(brokers, Coordinated::Group, name).0, "the group's coordinator")
            }
            Fault::KillTransactionCoordinator => {
                let (node, _) = admin::coordinator(brokers, Coordinated::Transaction, &format!("{name}-{victim}-0"));
                self.crash(node, "a transaction coordinator")
            }
            Fault::RollingRestart => {
                (1..=self.nodes()).for_each(|node| self.restart(node, Signal::TERM));
                "a rolling restart".into()
            }
            Fault::LateRequests => self.deliver_late(),
            Fault::Quota => {
                let client_id = format!("{name}-routers");
                let interference = self.interference.clone();
                let quota = ["producer_byte_rate"];
                let throttles = interference.throttles.load(SeqCst);
                admin::set_quota(brokers, &client_id, &quota, Some((self.rate * QUOTA_BYTES) as f64));
                self.await_that("the routers are throttled", |_| interference.throttles.load(SeqCst) > throttles + 10);
                admin::set_quota(brokers, &client_id, &quota, None);
                "a quota on the routers".into()
            }
            Fault::RefusedRecords => {
                let load = format!("produce --num-records {REFUSED_RECORDS} --record-size {REFUSED_BYTES}");
                self.refused += self.topic.run(&load).exits(0).count("acknowledged");
                format!("{REFUSED_RECORDS} records too large for their routes")
            }
        }
    }

    /// Holds batches back until every router has given a transaction up and begun the next, and then delivers them.
    fn deliver_late(&mut self) -> String {
        let aborts = |router: &Running| router.stderr().matches("did not commit").count();
        let interference = self.interference.clone();
        let aborts_before = Vec::from_iter(self.routers.iter().map(aborts));
        interference.is_holding.store(true, SeqCst);
        for (router, before) in self.routers.iter_mut().zip(aborts_before) {
            router.runs_until("it has aborted", |router| aborts(router) > before);
        }
        let held = interference.held.load(SeqCst) + 3 * self.routers.len();
        self.await_that("the next transactions have begun", |_| interference.held.load(SeqCst) > held);
        let released = self.proxy.release_held().len();
        interference.is_holding.store(false, SeqCst);
        format!("{} Produce requests delivered late", released + self.proxy.release_held().len())
    }

    fn nodes(&self) -> i32 {
        self.kafka.bootstrap.split(',').count() as i32
    }

    fn crash(&mut self, node: i32, role: &str) -> String {
        self.restart(node, Signal::KILL);
        format!("kill -9 of node {node}, {role}, and its restart")
    }

    fn restart(&mut self, node: i32, signal: Signal) {
        let kafka = self.kafka;
        let pid = || kafka.script(&format!("pid {node}")).finish().stdout.trim().parse().ok().and_then(Pid::from_raw);
        kill_process(pid().expect("the node runs"), signal).unwrap();
        wait_until("the node is down", || pid().is_none());
        if self.nodes() > 1 {
            self.await_traffic();
        }
        kafka.script(&format!("start {node}")).exits(0);
        self.await_that("every replica is in sync", |topic| admin::is_in_sync(&topic.brokers));
    }

    fn start_router(&self, index: usize) -> Running {
        let options = "-X session.timeout.ms=6000 -X drain.timeout.ms=120000 -X client.id={t}-routers";
        self.topic.run_via(&self.proxy.bootstrap(), &format!("route --instance {index} {options}"))
    }

    fn add_router(&mut self) {
        self.routers.push(self.start_router(self.routers.len()));
        self.await_members(self.routers.len());
    }

    #[track_caller]
    fn await_members(&mut self, count: usize) {
        self.await_that(&format!("the group has {count} members"), |topic| topic.members() == Some(count));
    }

    /// Waits until more has been routed than has been produced by now.
    #[track_caller]
    fn await_traffic(&mut self) {
        let produced = self.topic.size();
        self.await_that("new messages are routed", |topic| topic.committed() > produced);
    }

    /// No process may end by itself meanwhile.
    #[track_caller]
    fn await_that(&mut self, what: &str, condition: impl Fn(&Topic) -> bool) {
        wait_until(what, || {
            self.routers.iter_mut().chain([&mut self.producer]).for_each(Running::assert_running);
            condition(self.topic)
        });
    }

    /// Stops everything once all is routed, and returns how many messages were acknowledged.
    fn finish(mut self) -> u64 {
        let acknowledged = self.producer.stop().count("acknowledged");
        self.routers[0].runs_until("all is routed", |_| self.topic.committed() == self.topic.size());
        self.routers.into_iter().for_each(|router| _ = router.stop());
        acknowledged
    }
}
