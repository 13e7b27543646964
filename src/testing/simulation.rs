//! Records through a topology, with all going wrong that a seed can think of.

use std::time::Duration;

use oms_protocol::version::TransactionProtocol;

use super::bench::{Bench, LOOK_INTERVAL};
use super::committed::Committed;
use super::store::Disk;
use crate::api::Topology;
use crate::error::{ErrorKind, Result};
use crate::format::Record;
use crate::sim::{Pid, World};

/// Short, so that what times out does so within a run.
const TIMEOUTS: [(&str, &str); 5] = [
    ("request.timeout.ms", "1500"),
    ("session.timeout.ms", "6000"),
    ("max.poll.interval.ms", "8000"),
    ("transaction.timeout.ms", "4000"),
    ("metadata.max.age.ms", "3000"),
];
/// The input is written in this many parts, with a fault after each.
const ROUNDS: usize = 16;
const INSTANCES: usize = 3;
/// After the last fault.
const PATIENCE: Duration = Duration::from_secs(3_600);

/// Runs a topology on several instances, while they crash, pause, come and go and lose their disks, and while brokers
/// refuse, delay and cut off their requests. It hands back what has been committed.
///
/// If the steps keep all that they remember in their [`Context`](crate::Context), each partition's output is that of a
/// run without faults, whatever the seed. Try some hundreds: a seed that fails replays exactly.
#[derive(Debug, Clone)]
#[must_use = "nothing runs before `run`"]
pub struct Simulation {
    topology: Topology,
    seed: u64,
    partitions: u16,
    settings: Vec<(String, String)>,
}

struct Instance {
    id: String,
    disk: Disk,
    pid: Option<Pid>,
}

struct Run {
    bench: Bench,
    nodes: i32,
    instances: Vec<Instance>,
    call_latency_max: Duration,
}

impl Simulation {
    /// With seed 0, on topics of 3 partitions. They are those that a [`Driver`](super::Driver) has.
    pub fn new(topology: &Topology) -> Self {
        Self { topology: topology.clone(), seed: 0, partitions: 3, settings: Vec::new() }
    }

    /// It chooses the cluster, the sizes of buffers, the faults and the order in which calls end.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// How many partitions each topic has.
    pub fn partitions(self, partitions: u16) -> Self {
        Self { partitions: partitions.max(1), ..self }
    }

    /// Fixes a setting of the routers, which the seed might otherwise choose.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.settings.push((key.to_owned(), value.to_owned()));
        self
    }

    /// Writes `records` to their topics, over about half a minute of virtual time, and waits until all are committed.
    ///
    /// # Errors
    ///
    /// If the topology could not start, a record's topic is no input, or a router stops for a reason that a restart
    /// would not mend.
    pub fn run<'a>(&self, records: impl IntoIterator<Item = Record<'a>>) -> Result<Committed> {
        let records = Vec::from_iter(records);
        let mut run = self.set_up()?;
        run.start(0);
        run.start(1);
        for part in records.chunks(records.len().div_ceil(ROUNDS).max(1)) {
            run.round(part)?;
        }
        run.bench.world.end_faults();
        let deadline = run.bench.world.now() + PATIENCE;
        while !run.bench.is_done() {
            if run.bench.world.now() >= deadline {
                return Err(run.bench.stuck(PATIENCE));
            }
            run.restart_ended()?;
            run.bench.world.run_for(4 * LOOK_INTERVAL);
        }
        Ok(run.bench.take_committed())
    }

    fn set_up(&self) -> Result<Run> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let nodes = random.i32(1..=3);
        let protocol = if random.bool() { TransactionProtocol::V1 } else { TransactionProtocol::V2 };
        let mut world = World::new(random.u64(..), nodes as usize, |settings| settings.transactions = protocol);
        world.cluster.set_marker_delay(Duration::from_millis(random.u64(..3) * 15));
        let choices: [(&str, &[&str]); 9] = [
            ("buffer.memory", &["65536", "4194304"]),
            ("fetch.memory", &["1048576"]),
            ("batch.size", &["200", "8000"]),
            ("commit.interval.ms", &["100", "700"]),
            ("max.poll.records", &["3", "10000"]),
            ("partition.assignment.strategy", &["range", "cooperative-sticky"]),
            ("window.records", &["1", "8", "1000", "1000"]),
            ("window.memory", &["65536", "16777216"]),
            ("state.memory", &["65536", "16777216"]),
        ];
        let drawn = choices.map(|(key, values)| (key, values[random.usize(..values.len())]));
        let settings = TIMEOUTS.into_iter().chain(drawn).map(|(key, value)| (key.to_owned(), value.to_owned()));
        let settings = Vec::from_iter(settings.chain(self.settings.clone()));
        let partitions = self.partitions.into();
        let instance = |number| Instance { id: format!("instance-{number}"), disk: Disk::new(partitions), pid: None };
        Ok(Run {
            bench: Bench::new(world, &self.topology, partitions, &settings)?,
            nodes,
            instances: (0..INSTANCES).map(instance).collect(),
            call_latency_max: Duration::from_millis([5, 100, 800][random.usize(..3)]),
        })
    }
}

impl Run {
    fn start(&mut self, number: usize) {
        let instance = &mut self.instances[number];
        instance.pid = Some(self.bench.start_router(&instance.id, &instance.disk, self.call_latency_max));
    }

    /// The fault comes while the records are under way.
    fn round(&mut self, records: &[Record<'_>]) -> Result<()> {
        for record in records {
            self.bench.write(record)?;
            let pause = self.bench.world.random_span(0.02);
            self.bench.world.run_for(pause);
        }
        let pause = self.bench.world.random_span(0.1);
        self.bench.world.run_for(pause);
        self.strike();
        let pause = self.bench.world.random_span(4.0);
        self.bench.world.run_for(pause);
        self.restart_ended()
    }

    fn strike(&mut self) {
        let topics = self.bench.topics();
        let world = &mut self.bench.world;
        let number = world.random.usize(..INSTANCES);
        let span = world.random_span(8.0);
        match (world.random.u8(..12), self.instances[number].pid) {
            (0..=3, None) => self.start(number),
            (0 | 1, Some(pid)) => {
                world.kill(pid);
                if world.random.bool() {
                    self.instances[number].disk = Disk::new(self.bench.partitions);
                }
                self.start(number);
            }
            (2, Some(pid)) => world.pause(pid, span),
            (3, Some(pid)) if number > 0 => {
                let stop_by = world.now() + Duration::from_secs(10);
                if world.random.bool() {
                    world.kill(pid)
                } else {
                    world.order(pid, |orders| orders.stop_by = Some(stop_by))
                }
                self.instances[number].pid = None;
            }
            (4, _) => world.reset_connections(0.5),
            (5, _) => world.delay_replies(0.3, span),
            (6, _) => world.delay_requests(0.3, span),
            (7, _) => {
                let topic = &topics[world.random.usize(..topics.len())];
                let partition = world.random.i32(0..self.bench.partitions);
                world.cluster.move_leader(topic, partition, world.random.i32(1..=self.nodes));
                world.cluster.move_coordinators(world.random.usize(..3));
            }
            (8, _) => self.instances[number].disk.displace_owners(),
            _ => (0..4).for_each(|_| world.inject_error()),
        }
    }

    /// As a service manager would.
    fn restart_ended(&mut self) -> Result<()> {
        for number in 0..INSTANCES {
            let Some(pid) = self.instances[number].pid.filter(|pid| self.bench.world.has_ended(*pid)) else { continue };
            match self.bench.world.process(pid).task.failure() {
                Some(error) if !error.is_retriable() && error.kind() != ErrorKind::Fenced => return Err(error.clone()),
                _ => self.start(number),
            }
        }
        Ok(())
    }
}
