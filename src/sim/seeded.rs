//! Writers, routers and a reader under seeded faults.
//!
//! `OMS_SIM_SEEDS=A..B` chooses the seeds, and `OMS_SIM_SEEDS=N` replays one, with a log of its requests.

use std::ops::Range;
use std::panic::catch_unwind;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use oms_protocol::version::{TransactionProtocol, spoken};

use super::jobs::{GROUP, INPUT, OUTPUTS, Reader, Receipts, Sightings, Writer, spawn_router};
use super::{Pid, World, checker};
use crate::error::ErrorKind;
use crate::pipeline::{Failure, Message, PriorityRoutes, Processor, Verdict};
use crate::stats::{Count, Gauge};

const DEFAULT_SEEDS: Range<u64> = 0..300;
/// Seeds that once found a bug.
const REGRESSIONS: [u64; 6] = [920, 1967, 2089, 6277, 6403, 8960];
const FAULTS: usize = 30;
/// After the last fault, everything must be routed within this long.
const RECOVERY: Duration = Duration::from_secs(60);
const TIMEOUTS: &str = "request.timeout.ms=1500 session.timeout.ms=6000 max.poll.interval.ms=8000 transaction.timeout.ms=4000 \
    metadata.max.age.ms=3000 drain.timeout.ms=90000 fetch.max.wait.ms=900";

/// Messages of this type always fail; those of the next fail at times.
const POISON: u8 = 20;
const FLAKY: u8 = 19;

struct Moody(PriorityRoutes, fastrand::Rng);

impl Processor for Moody {
    fn process<'a>(&'a mut self, message: &mut Message<'_>) -> Result<Verdict<'a>, Failure> {
        match message.header().unwrap().kind {
            POISON => Err(Failure::permanent("poison")),
            FLAKY if self.1.bool() => Err(Failure::transient("flaky")),
            _ => self.0.process(message),
        }
    }
}

fn allowed_routes(value: Option<&[u8]>) -> Vec<&'static str> {
    let [high, normal, low, errors] = OUTPUTS;
    let Some(&[_, kind @ 0..POISON, priority @ 1..=10, ..]) = value else { return vec![errors] };
    let route = [low, low, low, normal, normal, normal, normal, high, high, high][usize::from(priority) - 1];
    if kind == FLAKY { vec![route, errors] } else { vec![route] }
}

struct Run {
    world: World,
    settings: String,
    nodes: i32,
    input_partitions: i32,
    output_partitions: i32,
    writers: Vec<(Pid, Receipts)>,
    reader: (Pid, Sightings),
    /// By slot: the latest router with that slot's id.
    routers: [Option<Pid>; 3],
    all_routers: Vec<Pid>,
    /// Whether two holders of one id, or a request and its own retry, may have raced.
    is_contested: bool,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed).fork();
        let (nodes, has_old_brokers) = (random.i32(1..=3), random.u8(..8) == 0);
        let mut world = World::new(seed, nodes as usize, |settings| {
            settings.transactions =
                if random.bool() || has_old_brokers { TransactionProtocol::V1 } else { TransactionProtocol::V2 };
            settings.message_bytes_max = if random.u8(..4) == 0 { 1_400 } else { 1 << 20 };
        });
        for api in ApiKey::iter().filter(|_| has_old_brokers) {
            world.cluster.cap_version(api, *spoken(api).start());
        }
        let (input_partitions, output_partitions) = (random.i32(1..=5), random.i32(1..=3));
        world.cluster.create_topic(INPUT, input_partitions);
        OUTPUTS.iter().for_each(|topic| world.cluster.create_topic(topic, output_partitions));
        world.cluster.set_marker_delay(Duration::from_millis(random.u64(..3) * 15));
        {
            let wires = &mut *world.wires.borrow_mut();
            (wires.is_choppy, wires.latency) = (random.bool(), Duration::from_micros(random.u64(100..20_000)));
            wires.send_buffer_bytes = if random.bool() { 700 } else { 1 << 20 };
        }
        let mut pick = |options: &[&'static str]| *random.choice(options).unwrap();
        let settings = format!(
            "{TIMEOUTS} buffer.memory=65536 fetch.memory=65536 compression.type={} batch.size={} linger.ms={} commit.interval.ms={} \
             max.partition.fetch.bytes={} delivery.timeout.ms={} partition.assignment.strategy={} max.poll.records={}",
            pick(&["none", "none", "lz4", "lz4", "snappy"]),
            pick(&["200", "600", "8000"]),
            pick(&["0", "5", "80"]),
            pick(&["100", "700"]),
            pick(&["333", "3001", "1000000"]),
            pick(&["2500", "120000"]),
            pick(&["range", "cooperative-sticky"]),
            pick(&["3", "10000"]),
        );

        // Node 3 may not exist, in which case leaders name a replica that metadata lacks.
        let settings = format!("{settings} client.rack={}", pick(&["", "", "1", "2", "3"]));
        world.cluster.serve_from_followers(0);

        let writers = [false, true].into_iter().zip(0..).map(|(is_transactional, number)| {
            let (receipts, pace) = (Receipts::default(), Duration::from_millis(600));
            (
                world.spawn(world.config(&settings), |client| {
                    Writer::new(client, number, is_transactional, pace, receipts.clone())
                }),
                receipts,
            )
        });
        let (writers, sightings) = (writers.collect(), Sightings::default());
        let reader = world.spawn(world.config(&settings), |client| Reader::new(client, &OUTPUTS, sightings.clone()));
        let (reader, routers) = ((reader, sightings), [None; 3]);
        Self {
            world,
            settings,
            nodes,
            input_partitions,
            output_partitions,
            writers,
            reader,
            routers,
            all_routers: Vec::new(),
            is_contested: false,
        }
    }

    fn start_router(&mut self, slot: usize) {
        self.is_contested |= self.routers[slot].is_some();
        let processor = Moody(PriorityRoutes::new(INPUT), self.world.random.fork());
        let pid = spawn_router(&mut self.world, &self.settings, &format!("router-{slot}"), processor);
        tracing::info!("{pid:?} is router {slot}");
        self.routers[slot] = Some(pid);
        self.all_routers.push(pid);
    }

    fn stop(&mut self, pid: Pid) {
        let deadline = self.world.now() + 2 * RECOVERY;
        self.world.order(pid, |orders| orders.stop_by = orders.stop_by.or(Some(deadline)));
    }

    fn disturb_cluster(&mut self) {
        let world = &mut self.world;
        let (node, span, share, now) =
            (world.random.i32(1..=self.nodes), world.random_span(4.0), world.random.f64(), world.now());
        match world.random.u8(..12) {
            0..=2 => (0..3).for_each(|_| world.inject_error()),
            3 => world.reset_connections(share),
            4 => world.delay_replies(share / 2.0, span),
            5 => {
                self.is_contested = true;
                world.delay_requests(share / 2.0, span);
            }
            6 => {
                world.cluster.move_leader(INPUT, world.random.i32(0..self.input_partitions), node);
                OUTPUTS.iter().for_each(|topic| {
                    world.cluster.move_leader(topic, world.random.i32(0..self.output_partitions), node)
                });
            }
            7 => world.cluster.move_coordinators(1),
            8 => {
                world.node(node, |node| node.is_down = true);
                world.run_for(span);
                world.node(node, |node| node.is_down = false);
            }
            9 => {
                self.is_contested = true;
                world.node(node, |node| node.frozen_until = now + span);
            }
            10 => world.cluster.throttle(if share < 0.3 { 150 } else { 0 }),
            _ if share < 0.3 => {
                world.cluster.add_partitions(INPUT, 1);
                self.input_partitions += 1;
            }
            _ => {
                // A reply is lost only if it is under way, so this catches the connections at a busy moment.
                world.delay_replies(share, span);
                world.run_for(span / 8);
                world.reset_connections(1.0);
            }
        }
    }

    fn disturb_routers(&mut self) {
        let (slot, span) = (self.world.random.usize(..self.routers.len()), self.world.random_span(10.0));
        let Some(pid) = self.routers[slot].filter(|pid| !self.world.has_ended(*pid)) else {
            return self.start_router(slot);
        };
        match self.world.random.u8(..5) {
            0 => self.stop(pid),
            1 => self.world.kill(pid),
            2 => {
                self.world.kill(pid);
                self.start_router(slot);
            }
            3 => self.world.pause(pid, span),
            _ => {
                // A zombie: it wakes after its successor has started.
                self.world.pause(pid, span);
                self.start_router(slot);
            }
        }
    }

    fn is_all_routed(&self) -> bool {
        let (cluster, committed) = (&self.world.cluster, self.world.cluster.committed_offsets(GROUP));
        let is_routed =
            |partition| committed.get(&(INPUT.into(), partition)) == Some(&checker::log(cluster, INPUT, partition).end);
        let is_closed = |topic: &&str| {
            (0..self.output_partitions).all(|partition| !checker::log(cluster, topic, partition).has_open_transaction)
        };
        (0..self.input_partitions).all(is_routed) && OUTPUTS.iter().all(is_closed)
    }

    /// With no more faults, and a router kept running as a service manager would, all work must get done.
    fn recover(&mut self) {
        self.world.cluster.throttle(0);
        self.world.cluster.serve_from_followers(0);
        self.writers.clone().into_iter().for_each(|(pid, _)| self.stop(pid));
        let deadline = self.world.now() + RECOVERY;
        while !(self.writers.iter().all(|(pid, _)| self.world.has_ended(*pid)) && self.is_all_routed()) {
            assert!(
                self.world.now() < deadline,
                "no progress after the faults stopped: committed {:?} of {:?}, with {}",
                self.world.cluster.committed_offsets(GROUP),
                Vec::from_iter((0..self.input_partitions).map(|at| checker::log(&self.world.cluster, INPUT, at).end)),
                self.settings,
            );
            if self.routers[0].is_none_or(|pid| self.world.has_ended(pid)) {
                self.start_router(0);
            }
            self.world.run_for(Duration::from_secs(2));
        }
    }

    fn check(&mut self) {
        let is_running = |pid: &Pid| !self.world.has_ended(*pid);
        let running: Vec<_> = self.all_routers.iter().copied().filter(is_running).collect();
        let holders =
            [running.clone(), self.writers.iter().map(|(pid, _)| *pid).collect(), vec![self.reader.0]].concat();
        let holds_nothing = |world: &World, pid: &Pid| {
            let is_fenced = world.process(*pid).task.failure().is_some();
            // A router that is stopped leaves what it has prefetched unread.
            let prefetched = if world.has_ended(*pid) { 0 } else { world.stats(*pid)[Gauge::FetchPoolBytes] };
            is_fenced || world.stats(*pid)[Gauge::SendPoolBytes] + prefetched == 0
        };
        self.world.run_for(Duration::from_secs(8));
        assert!(
            self.world.run_until(RECOVERY, |world| holders.iter().all(|pid| holds_nothing(world, pid))),
            "a pool's memory did not come back"
        );
        running.iter().for_each(|pid| self.stop(*pid));
        assert!(
            self.world.run_until(RECOVERY, |world| running.iter().all(|pid| world.has_ended(*pid))),
            "a router did not stop"
        );

        for pid in self.all_routers.iter().chain(&holders) {
            let process = self.world.process(*pid);
            let is_excused = |error: &crate::Error| self.is_contested && error.kind() == ErrorKind::Fenced;
            assert!(process.task.failure().is_none_or(is_excused), "{pid:?} failed: {:?}", process.task.failure());
            assert!(process.turns < 50_000, "{pid:?} spins: {} turns", process.turns);
        }
        let cluster = &self.world.cluster;
        checker::check_receipts(
            cluster,
            self.input_partitions,
            &self.writers.iter().map(|(_, receipts)| receipts.clone()).collect::<Vec<_>>(),
        );
        checker::check_routing(cluster, self.input_partitions, self.output_partitions, allowed_routes);
        OUTPUTS
            .iter()
            .for_each(|topic| checker::check_sightings(cluster, topic, self.output_partitions, &self.reader.1));
    }
}

/// Returns a fingerprint of the run, and how many records its routers committed.
fn simulate(seed: u64) -> (u64, u64) {
    let mut run = Run::new(seed);
    run.start_router(0);
    for _ in 0..FAULTS {
        let calm = run.world.random_span(1.0);
        run.world.run_for(calm);
        if run.world.random.u8(..4) == 0 {
            run.world.disturb_fetches();
        }
        if run.world.random.u8(..4) == 0 { run.disturb_routers() } else { run.disturb_cluster() }
    }
    run.recover();
    run.check();
    (
        run.world.now().nanos() ^ run.world.random.u64(..),
        run.all_routers.iter().map(|pid| run.world.stats(*pid)[Count::Routed]).sum(),
    )
}

#[test]
fn every_record_is_routed_once_whatever_fails() {
    let chosen = std::env::var("OMS_SIM_SEEDS").ok().map(|text| match text.split_once("..") {
        Some((first, end)) => first.parse().unwrap()..end.parse().unwrap(),
        None => text.parse().map(|seed: u64| seed..seed + 1).unwrap(),
    });
    let seeds = chosen.unwrap_or(DEFAULT_SEEDS);
    let _log = (seeds.end == seeds.start + 1).then(|| {
        tracing::subscriber::set_default(
            tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).without_time().with_test_writer().finish(),
        )
    });
    let (mut failed, mut routed) = (Vec::new(), 0);
    for seed in seeds.clone() {
        match catch_unwind(|| simulate(seed)) {
            Ok((_, records)) => routed += records,
            Err(_) => {
                eprintln!("seed {seed} failed. To replay it: OMS_SIM_SEEDS={seed} cargo test --lib sim::seeded\n");
                failed.push(seed);
            }
        }
        assert!(failed.len() < 10, "seeds {failed:?} failed, and the rest were not tried");
    }
    assert!(failed.is_empty(), "seeds {failed:?} failed");
    println!("seeds {seeds:?} passed, and routed {routed} records");
}

#[test]
fn bugs_that_seeds_have_found_stay_fixed() {
    assert!(REGRESSIONS.into_iter().all(|seed| simulate(seed).1 > 0));
}

#[test]
fn a_seed_replays_exactly() {
    let (first, other) = (simulate(1), simulate(2));
    assert!(first == simulate(1) && first != other && first.1 > 0);
}
