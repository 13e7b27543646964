//! One seed: its jobs, the recovery after its faults, and the verdict.

use std::collections::BTreeMap;
use std::time::Duration;

use super::routes::{COMPUTED, ERRORS, LOW, Moody};
use super::scenario::{Hazard, Scenario};
use super::stalls::{Pending, Stalls, Work};
use crate::error::{Error, ErrorKind};
use crate::sim::checker::{self, History};
use crate::sim::jobs::{GROUP, INPUT, OUTPUTS, Reader, Sightings, spawn_router};
use crate::sim::writer::{Receipts, Told, Writer};
use crate::sim::{Pid, World};
use crate::stats::{Count, Gauge};

const FAULTS: usize = 30;
const SECOND: Duration = Duration::from_secs(1);
/// After the last fault, everything must be routed within this long.
const RECOVERY: Duration = Duration::from_secs(60);
/// Once everything is routed, all waits must end within this long.
const SETTLING: Duration = Duration::from_secs(10);
pub(super) const ROUTER_SLOTS: usize = 3;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Outcome {
    fingerprint: u64,
    /// How often each thing happened that the faults are there to bring about.
    pub events: BTreeMap<&'static str, u64>,
}

pub(super) struct Run {
    pub world: World,
    pub scenario: Scenario,
    pub history: History,
    writers: Vec<(Pid, Receipts)>,
    reader: Pid,
    read_topics: Vec<&'static str>,
    sightings: Sightings,
    /// Each router that was started, with its slot. The last of a slot is its rightful holder.
    pub routers: Vec<(usize, Pid)>,
    /// Whether two holders of one id, or a request and its own retry, may have raced.
    pub is_contested: bool,
    pub foreign_transactions: u64,
    reconnections: u64,
    stalls: Stalls,
}

fn router_id(slot: usize) -> String {
    format!("router-{slot}")
}

/// Writer 1 uses transactions, and writer 0 does not.
fn spawn_writer(world: &mut World, scenario: &Scenario, number: u8, receipts: &Receipts) -> Pid {
    world.spawn(world.config(&scenario.settings), |client| {
        let writer = Writer::new(client, number, number == 1, Duration::from_millis(800), receipts.clone())?;
        Ok(writer.dated(scenario.dates()))
    })
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed).fork();
        let scenario = Scenario::draw(&mut random);
        tracing::info!("{scenario:?}");
        let mut world = scenario.build(seed, &mut random);
        let writers = Vec::from_iter((0..2).map(|number| {
            let receipts = Receipts::default();
            (spawn_writer(&mut world, &scenario, number, &receipts), receipts)
        }));
        let mut read_topics = OUTPUTS.to_vec();
        read_topics.retain(|topic| *topic != LOW || scenario.hazard != Some(Hazard::NamedOutputDeleted));
        let sightings = Sightings::default();
        let config = world.config(&scenario.settings);
        let reader = world.spawn(config, |client| Reader::new(client, &read_topics, sightings.clone()));
        Self {
            world,
            scenario,
            history: History::default(),
            writers,
            reader,
            read_topics,
            sightings,
            routers: Vec::new(),
            is_contested: false,
            foreign_transactions: 0,
            reconnections: 0,
            stalls: Stalls::default(),
        }
    }

    /// The slot's latest router, unless that has ended.
    pub fn router(&self, slot: usize) -> Option<Pid> {
        let (_, pid) = self.routers.iter().rfind(|(its_slot, _)| *its_slot == slot)?;
        Some(*pid).filter(|pid| !self.world.has_ended(*pid))
    }

    pub fn running_routers(&self) -> Vec<Pid> {
        self.routers.iter().map(|(_, pid)| *pid).filter(|pid| !self.world.has_ended(*pid)).collect()
    }

    pub fn start_router(&mut self, slot: usize) {
        self.is_contested |= self.routers.iter().any(|(its_slot, _)| *its_slot == slot);
        let processor = Moody::new(self.world.random.fork());
        let pid = spawn_router(&mut self.world, &self.scenario.settings, &router_id(slot), processor);
        tracing::info!("{pid:?} is router {slot}");
        self.routers.push((slot, pid));
    }

    pub fn stop(&mut self, pid: Pid) {
        let deadline = self.world.now() + 2 * RECOVERY;
        self.world.order(pid, |orders| orders.stop_by = orders.stop_by.or(Some(deadline)));
    }

    /// Lets time pass, and watches for stalls meanwhile.
    pub fn pass(&mut self, span: Duration) {
        self.pass_until(span, |_| false);
    }

    /// Looks at `is_over` once a second. Returns whether it was over within `span_max`.
    fn pass_until(&mut self, span_max: Duration, mut is_over: impl FnMut(&mut Self) -> bool) -> bool {
        let deadline = self.world.now() + span_max;
        while !is_over(self) {
            if self.world.now() >= deadline {
                return false;
            }
            self.world.run_for(SECOND.min(deadline - self.world.now()));
            self.reconnect_writer();
            let pending = self.pending_work();
            tracing::debug!("pending: {pending:?}");
            self.stalls.check(&self.world, pending);
        }
        true
    }

    /// A transactional producer that cannot reach its coordinator, or may have lost its id, says so and ends. Its
    /// program then connects another.
    fn reconnect_writer(&mut self) {
        let (pid, receipts) = self.writers[1].clone();
        let process = self.world.process(pid);
        let Some(error) = process.task.failure().filter(|_| self.world.has_ended(pid)) else { return };
        assert!(error.is_retriable() || error.kind() == ErrorKind::Fenced, "{pid:?} failed: {error:?}");
        let stop_by = process.orders.stop_by;
        let successor = spawn_writer(&mut self.world, &self.scenario, 1, &receipts);
        self.world.order(successor, |orders| orders.stop_by = stop_by);
        self.writers[1].0 = successor;
        self.reconnections += 1;
    }

    fn pending_work(&self) -> Vec<Pending> {
        let cluster = &self.world.cluster;
        let mut pending = Vec::new();
        for (pid, receipts) in &self.writers {
            let told = receipts.borrow().iter().filter(|told| **told != Told::Nothing).count();
            pending.push(Pending { pid: *pid, work: Work::Write, position: told as i64 });
        }
        // Whoever reads from a follower cannot know of what that lacks.
        let visible_end = |topic, index| cluster.extent(topic, index).unwrap().end_offset - cluster.follower_lag();
        // Partitions take turns, a fetch reply at a time. Under a quota a round may outlast a stall, so there it is
        // enough that a job gets on in any of them.
        let progress = |in_partition: i64, in_all: i64| if self.scenario.has_quotas { in_all } else { in_partition };
        let indexes = 0..self.scenario.output_partitions;
        let read =
            Vec::from_iter(self.read_topics.iter().flat_map(|topic| indexes.clone().map(|index| (*topic, index))));
        let fetched = |&(topic, index): &(&str, i32)| cluster.extent(topic, index).unwrap().fetched_offset;
        let fetched_in_all = read.iter().map(fetched).sum();
        for at @ &(topic, index) in &read {
            if fetched(at) < visible_end(topic, index) {
                let position = progress(fetched(at), fetched_in_all);
                pending.push(Pending { pid: self.reader, work: Work::Read(topic, index), position });
            }
        }
        let committed = cluster.committed_offsets(GROUP);
        for &(slot, pid) in self.routers.iter().filter(|(_, pid)| !self.world.has_ended(*pid)) {
            let process = self.world.process(pid);
            if process.orders.stop_by.is_some() || process.task.failure().is_some() {
                pending.push(Pending { pid, work: Work::Stop, position: 0 });
                continue;
            }
            // Without an assignment, any partition may be its work.
            let assigned = cluster.assigned_partitions(GROUP, &router_id(slot));
            let assigned = assigned.unwrap_or_else(|| (0..self.scenario.input_partitions).collect());
            let position_in = |index: &i32| committed.get(&(INPUT.into(), *index)).copied().unwrap_or(0);
            for &index in &assigned {
                if position_in(&index) < visible_end(INPUT, index) {
                    let position = progress(position_in(&index), assigned.iter().map(position_in).sum());
                    pending.push(Pending { pid, work: Work::Route(index), position });
                }
            }
        }
        pending.retain(|pending| !self.world.has_ended(pending.pid) && !self.world.is_paused(pending.pid));
        pending
    }

    fn is_all_routed(&self) -> bool {
        let cluster = &self.world.cluster;
        let committed = cluster.committed_offsets(GROUP);
        let is_routed = |index| {
            committed.get(&(INPUT.into(), index)).copied().unwrap_or(0)
                == cluster.extent(INPUT, index).unwrap().end_offset
        };
        let is_closed = |topic| {
            let mut extents = (0..self.scenario.output_partitions).filter_map(|index| cluster.extent(topic, index));
            extents.all(|extent| extent.last_stable_offset == extent.end_offset)
        };
        (0..self.scenario.input_partitions).all(is_routed)
            && OUTPUTS.into_iter().chain([COMPUTED]).all(is_closed)
            && !cluster.has_pending_offsets(GROUP)
    }

    /// With no more faults, and a router kept running as a service manager would, all work must get done.
    fn recover(&mut self) {
        tracing::info!("the faults are over");
        self.world.end_faults();
        self.writers.clone().into_iter().for_each(|(pid, _)| self.stop(pid));
        let is_done = |run: &mut Self| {
            if run.router(0).is_none() {
                run.start_router(0);
            }
            run.writers.iter().all(|(pid, _)| run.world.has_ended(*pid)) && run.is_all_routed()
        };
        // The processor still fails by chance, and a run of failures has the breaker pause for most of a minute. That
        // time is given back once, so a breaker that stays open still fails.
        let mut paused = Duration::ZERO;
        let has_recovered = self.pass_until(RECOVERY, |run| {
            let mut routers = (0..ROUTER_SLOTS).filter_map(|slot| run.router(slot));
            paused += SECOND * u32::from(routers.any(|pid| run.world.stats(pid)[Gauge::BreakerOpen] > 0));
            is_done(run)
        }) || self.pass_until(paused, is_done);
        let cluster = &self.world.cluster;
        assert!(
            has_recovered,
            "no progress after the faults stopped: committed {:?} of {:?}, with the waits {:?}, in {:?}",
            cluster.committed_offsets(GROUP),
            Vec::from_iter((0..self.scenario.input_partitions).map(|at| cluster.extent(INPUT, at).unwrap().end_offset)),
            self.standing_waits(),
            self.scenario,
        );
    }

    fn pids(&self) -> impl Iterator<Item = Pid> {
        let routers = self.routers.iter().map(|(_, pid)| *pid);
        routers.chain(self.writers.iter().map(|(pid, _)| *pid)).chain([self.reader])
    }

    fn standing_waits(&self) -> Vec<(Pid, String)> {
        let running = self.pids().filter(|pid| !self.world.has_ended(*pid));
        running
            .filter_map(|pid| Some((pid, self.world.longest_wait(pid)?.error(self.world.now()).to_string())))
            .collect()
    }

    /// Every job comes to rest, with no wait standing and no memory held, and stops when it is told to.
    fn settle(&mut self) {
        let mut holders = self.running_routers();
        holders.extend(self.writers.iter().map(|(pid, _)| *pid).chain([self.reader]));
        self.pass(8 * SECOND);
        let holds_nothing = |world: &World, pid: &Pid| {
            let has_failed = world.process(*pid).task.failure().is_some();
            // A router that is stopped leaves what it has prefetched unread.
            let prefetched = if world.has_ended(*pid) { 0 } else { world.stats(*pid)[Gauge::FetchPoolBytes] };
            has_failed || world.stats(*pid)[Gauge::SendPoolBytes] + prefetched == 0
        };
        let is_all_back = |world: &World| holders.iter().all(|pid| holds_nothing(world, pid));
        assert!(self.world.run_until(RECOVERY, is_all_back), "a pool's memory did not come back");
        let is_at_rest = self.pass_until(RECOVERY, |run| run.pending_work().iter().all(|it| it.work == Work::Stop));
        assert!(is_at_rest, "the reader did not reach the end, with the waits {:?}", self.standing_waits());
        let has_no_waits = self.pass_until(SETTLING, |run| run.standing_waits().is_empty());
        assert!(has_no_waits, "all is well, and waits are left standing: {:?}", self.standing_waits());
        self.running_routers().into_iter().for_each(|pid| self.stop(pid));
        assert!(self.pass_until(RECOVERY, |run| run.running_routers().is_empty()), "a router did not stop");
    }

    fn check(&self) {
        let is_excused = |error: &Error| match error.kind() {
            ErrorKind::Fenced => self.is_contested,
            ErrorKind::UnknownTopic => self.history.has_deleted(LOW) && error.cause().contains(LOW),
            _ => false,
        };
        for pid in self.pids() {
            let process = self.world.process(pid);
            assert!(process.task.failure().is_none_or(is_excused), "{pid:?} failed: {:?}", process.task.failure());
            assert!(process.turns < 50_000, "{pid:?} spins: {} turns", process.turns);
        }
        let cluster = &self.world.cluster;
        let Scenario { input_partitions, output_partitions, ref rules, .. } = self.scenario;
        let receipts = Vec::from_iter(self.writers.iter().map(|(_, receipts)| receipts.clone()));
        // A leader that has forgotten the writer without transactions cannot tell its retries from new records.
        let forgotten_writer = (self.scenario.hazard == Some(Hazard::ProducersExpire)).then_some(0);
        checker::check_writers(cluster, input_partitions, &receipts, forgotten_writer);
        let was_computed_deleted = self.history.has_deleted(COMPUTED);
        let outputs = [&OUTPUTS[..], &[COMPUTED]].concat();
        checker::check_routes(cluster, &self.history, &outputs, |input| {
            rules.allowed_routes(input, self.world.now(), was_computed_deleted)
        });
        for topic in &self.read_topics {
            checker::check_sightings(cluster, topic, output_partitions, &self.sightings);
        }
    }

    fn outcome(&mut self) -> Outcome {
        let total = |count| self.routers.iter().map(|(_, pid)| self.world.stats(*pid)[count]).sum();
        let dead_letters = checker::log(&self.world.cluster, ERRORS, 0).committed;
        let with_header = |name, value: Option<&str>| {
            let matches = |found: &[u8]| value.is_none_or(|value| found == value.as_bytes());
            dead_letters.iter().filter(|letter| letter.header(name).is_some_and(matches)).count() as u64
        };
        let events = BTreeMap::from([
            ("records routed", total(Count::Routed)),
            ("transactions aborted", total(Count::TransactionsAborted)),
            ("records refused, in one partition", with_header("oms.error.cause", Some("refused"))),
            ("dead letters redated, in one partition", with_header("oms.error.timestamp", None)),
            ("late requests", self.world.late_requests()),
            ("connections muted", self.world.wires.borrow().mutes),
            ("foreign transactions", self.foreign_transactions),
            ("computed outputs deleted", self.history.has_deleted(COMPUTED).into()),
            ("named outputs deleted", self.history.has_deleted(LOW).into()),
            ("offsets expired", self.history.expired_offsets.len() as u64),
            ("producers connected again", self.reconnections),
            ("stalls with a reason", self.stalls.count),
        ]);
        Outcome { fingerprint: self.world.now().nanos() ^ self.world.random.u64(..), events }
    }
}

pub(super) fn simulate(seed: u64) -> Outcome {
    let mut run = Run::new(seed);
    run.start_router(0);
    let long_fault_at = run.scenario.has_long_fault.then(|| run.world.random.usize(..FAULTS));
    for fault in 0..FAULTS {
        let calm = run.world.random_span(1.0);
        run.pass(calm);
        if long_fault_at == Some(fault) { run.disturb_for_long() } else { run.disturb() }
    }
    run.recover();
    run.settle();
    run.check();
    run.outcome()
}
