//! Deterministic simulation: real tasks against the embedded broker's logic as a cluster, on a virtual clock.
//!
//! Nothing here reads a clock or starts a thread, so a seed replays a run exactly.

#[cfg(test)]
mod allocations;
#[cfg(test)]
pub(crate) mod allocator;
#[cfg(test)]
mod batching;
#[cfg(test)]
mod bounded;
#[cfg(test)]
mod checker;
#[cfg(test)]
mod consuming;
#[cfg(test)]
mod directed;
mod faults;
#[cfg(test)]
mod fetching;
#[cfg(test)]
mod jobs;
mod late;
pub(crate) mod log;
#[cfg(test)]
mod members;
#[cfg(test)]
mod old_brokers;
#[cfg(test)]
mod rates;
#[cfg(test)]
mod seeded;
#[cfg(test)]
mod waiting;
mod wire;
#[cfg(test)]
mod writer;

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use crate::broker::{Cluster, Settings};
use crate::client::Client;
use crate::client::network::Network;
use crate::client::waits::Waiting;
use crate::config::Config;
use crate::driver::{Machine, Pump};
use crate::error::Result;
use crate::shard::{Job, Orders, Task};
use crate::stats::ShardStats;
use crate::time::Time;
pub(crate) use wire::{Node, Pid};
use wire::{SimulatedSockets, Wires};

/// Some moment in 2026.
const EPOCH: Time = Time::from_nanos(1_780_000_000_000_000_000);
/// What a turn costs. Without it, time would stand still for a task that always has more to do.
const TURN: Duration = Duration::from_micros(20);

pub(crate) struct Process {
    pub task: Task,
    pub orders: Orders,
    /// Heap allocations made in its cycles.
    pub allocations: u64,
    pub turns: u64,
}

impl Machine for Process {
    fn network(&mut self) -> &mut Network {
        &mut self.task.client.network
    }

    fn turn(&mut self, now: Time) -> Option<Time> {
        self.turns += 1;
        self.task.turn(now, self.orders.clone())
    }
}

struct Scheduled {
    process: Process,
    /// `None` once the process has ended.
    pump: Option<Pump<SimulatedSockets>>,
    due: Time,
    paused_until: Time,
}

pub(crate) struct World {
    pub cluster: Cluster,
    pub random: fastrand::Rng,
    now: Time,
    wires: Rc<RefCell<Wires>>,
    processes: Vec<Scheduled>,
    bootstrap: String,
}

impl World {
    /// A cluster of `nodes`, whose settings `adjust` may change.
    pub fn new(seed: u64, nodes: usize, adjust: impl FnOnce(&mut Settings)) -> Self {
        let addresses: Vec<SocketAddr> = (1..=nodes).map(|node| ([127, 0, 0, 1], node as u16).into()).collect();
        let bootstrap = addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(",");
        let mut settings = Settings::new(addresses);
        let mut random = fastrand::Rng::with_seed(seed);
        adjust(&mut settings);
        let mut cluster = Cluster::new(settings);
        cluster.tick(EPOCH - Time::default());
        // The network draws from a stream of its own, so that a change to it leaves the faults as they were.
        let wires = Rc::new(RefCell::new(Wires::new(nodes, random.fork())));
        Self { cluster, random, now: EPOCH, wires, processes: Vec::new(), bootstrap }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// The defaults for this cluster, with `key=value` settings separated by spaces.
    pub fn config(&self, settings: &str) -> Config {
        let settings = settings.split_whitespace().map(|setting| setting.split_once('=').unwrap());
        settings.fold(Config::new(&self.bootstrap).unwrap(), |config, (key, value)| config.set(key, value).unwrap())
    }

    pub fn spawn<J: Job + 'static>(&mut self, config: Config, make_job: impl FnOnce(&mut Client) -> Result<J>) -> Pid {
        let pid = Pid(self.processes.len());
        let mut client = Client::new(config, self.random.u64(..)).unwrap();
        let job = Box::new(make_job(&mut client).unwrap());
        // A job gets only the turns that it books, so that a forgotten wake-up stalls it.
        let orders = Orders { turn_interval_max: Some(Duration::MAX), ..Orders::default() };
        self.processes.push(Scheduled {
            process: Process { task: Task::new(client, job), orders, allocations: 0, turns: 0 },
            pump: Some(Pump::new(SimulatedSockets::new(self.wires.clone(), pid), Waker::noop().clone())),
            due: self.now,
            paused_until: self.now,
        });
        pid
    }

    /// It stays readable after it has ended.
    pub fn process(&self, pid: Pid) -> &Process {
        &self.processes[pid.0].process
    }

    pub fn stats(&self, pid: Pid) -> &ShardStats {
        &self.process(pid).task.client.context.stats
    }

    pub fn order(&mut self, pid: Pid, change: impl FnOnce(&mut Orders)) {
        change(&mut self.processes[pid.0].process.orders);
        self.processes[pid.0].due = self.now;
        self.processes[pid.0].pump.iter_mut().for_each(Pump::wake);
    }

    pub fn has_ended(&self, pid: Pid) -> bool {
        self.processes[pid.0].pump.is_none()
    }

    pub fn is_paused(&self, pid: Pid) -> bool {
        self.now < self.processes[pid.0].paused_until
    }

    pub fn longest_wait(&self, pid: Pid) -> Option<Waiting> {
        self.process(pid).task.client.context.waits.longest()
    }

    /// `kill -9`. What it has written still reaches the brokers.
    pub fn kill(&mut self, pid: Pid) {
        self.processes[pid.0].pump = None;
    }

    /// SIGSTOP, and SIGCONT after `span`.
    pub fn pause(&mut self, pid: Pid, span: Duration) {
        self.processes[pid.0].paused_until = self.now + span;
    }

    /// Changes how node `id`, counted from 1, behaves.
    pub fn node(&mut self, id: i32, change: impl FnOnce(&mut Node)) {
        change(&mut self.wires.borrow_mut().nodes[id as usize - 1]);
    }

    pub fn run_for(&mut self, span: Duration) {
        self.run_until(span, |_| false);
    }

    /// Runs until `is_over`, or for `span_max`. Returns whether it was over.
    pub fn run_until(&mut self, span_max: Duration, mut is_over: impl FnMut(&Self) -> bool) -> bool {
        let deadline = self.now + span_max;
        while !is_over(self) {
            if self.now >= deadline {
                return false;
            }
            self.now = self.step().min(deadline);
        }
        true
    }

    /// Does all that is due now, and returns when something next is.
    fn step(&mut self) -> Time {
        let now = self.now;
        self.wires.borrow_mut().serve(now, &mut self.cluster, |pid| self.processes[pid.0].due = now);
        let mut next = Time::NEVER;
        for scheduled in &mut self.processes {
            let Scheduled { process, pump: Some(pump), due, paused_until } = scheduled else { continue };
            if now >= (*due).max(*paused_until) {
                let (wanted, allocations) = allocator::count(|| pump.cycle(process, || now));
                process.allocations += allocations;
                let Some(wanted) = wanted else {
                    tracing::info!("a process ends with {:?}", process.task.failure());
                    scheduled.pump = None;
                    return now + TURN;
                };
                *due = wanted.max(now + TURN);
            }
            next = next.min((*due).max(*paused_until));
        }
        let broker_alarm = self.cluster.next_deadline().map_or(Time::NEVER, |deadline| Time::default() + deadline);
        next.min(broker_alarm).min(self.wires.borrow().next_event()).max(now + Duration::from_micros(1))
    }
}

/// Only our own tests have an allocator that counts.
#[cfg(not(test))]
mod allocator {
    pub fn count<T>(work: impl FnOnce() -> T) -> (T, u64) {
        (work(), 0)
    }
}
