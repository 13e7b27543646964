//! One host's share of a run: its producers and consumers, on the shards of this process.

use std::sync::Arc;
use std::time::Duration;

use super::hosts::{Directions, HandedIn, Hosts, LoadFigures, Progress, Round, Stage};
use super::plan::{PhaseKind, Scenario};
use super::roles::{Roles, Slot};
use crate::config::Config;
use crate::control::RatePlan;
use crate::driver;
use crate::engine::{JobSet, Layout, Run, Steering, jobs};
use crate::error::{Error, Result};
use crate::report::cpu_time;
use crate::time::Time;
use crate::workload::{ClockOffset, Shape, Starts};

/// How often [`Host::follow`] is to be called.
pub(super) const POLL: Duration = Duration::from_millis(10);
const ROUND: Duration = Duration::from_millis(250);
const NOTICE: Duration = Duration::from_millis(50);
/// However many clients share the pools, each gets this much, or else the whole setting.
const POOL_BYTES_MIN: usize = 8 << 20;

pub(super) struct Host {
    scenario: Scenario,
    loads: Vec<LocalLoad>,
    followed: Directions,
    /// On this host's clock. A better measure of that clock does not move it.
    start: Option<Time>,
    clock_offset: ClockOffset,
    is_paused: bool,
    has_ends: bool,
    cpu_before: Duration,
    run: Run,
}

struct LocalLoad {
    producers: Arc<JobSet>,
    producer_count: usize,
    /// By group.
    readers: Vec<Arc<JobSet>>,
    steering: Option<Steering>,
}

impl Host {
    pub fn start(layout: &Layout, config: &Config, roles: &Roles, slot: Slot, starts: &Arc<Starts>) -> Result<Self> {
        let shares = roles.shares(slot, starts);
        let producers: usize = shares.iter().map(|share| share.producers.len()).sum();
        let readers: usize = shares.iter().flat_map(|share| &share.readers).map(Vec::len).sum();
        let part = |bytes: usize, clients: usize| (bytes / clients.max(1)).max(POOL_BYTES_MIN.min(bytes));
        let each = Config {
            send_pool_bytes: part(config.send_pool_bytes, producers),
            fetch_pool_bytes: part(config.fetch_pool_bytes, readers),
            ..config.clone()
        };
        let mut placed = 0;
        let mut place = |members: usize| {
            placed += members;
            placed - members
        };
        let mut loads = Vec::new();
        for (load, share) in roles.scenario.loads.iter().zip(shares) {
            let producer_count = share.producers.len();
            let shape = Shape { run: roles.run, generators: load.producers(), ..load.shape.clone() };
            let producers = jobs::spread_generators(each.clone(), share.producers, shape, None, place(producer_count));
            let readers = share.readers.into_iter().map(|plans| {
                let first_shard = place(plans.len());
                jobs::readers(each.clone(), plans, first_shard)
            });
            loads.push(LocalLoad { producers, producer_count, readers: readers.collect(), steering: None });
        }
        let mut layout = layout.clone();
        layout.cores.truncate((producers + readers).max(1));
        let job_sets = loads.iter().flat_map(|load| std::iter::once(&load.producers).chain(&load.readers));
        Ok(Self {
            run: Run::start(layout, config, job_sets.cloned().collect())?,
            scenario: roles.scenario.clone(),
            loads,
            followed: Directions::default(),
            start: None,
            clock_offset: ClockOffset::default(),
            is_paused: false,
            has_ends: false,
            cpu_before: cpu_time(),
        })
    }

    fn readers(&self) -> impl Iterator<Item = &Arc<JobSet>> {
        self.loads.iter().flat_map(|load| &load.readers)
    }

    pub fn has_ends(&self) -> bool {
        self.has_ends
    }

    pub fn layout(&self) -> &Layout {
        self.run.layout()
    }

    pub fn set_clock_offset(&mut self, offset: ClockOffset) {
        if std::mem::replace(&mut self.clock_offset, offset) != offset {
            self.run.job_sets().iter().for_each(|job_set| job_set.order(|orders| orders.clock_offset = offset));
        }
    }

    /// Does what `directions` ask for by now.
    pub fn follow(&mut self, directions: &Directions) {
        let now = driver::now();
        if let Some(start_micros) = directions.start_micros {
            let start = *self.start.get_or_insert(self.clock_offset.local_time(start_micros));
            if self.followed.phase_starts != directions.phase_starts {
                self.followed.phase_starts.clone_from(&directions.phase_starts);
                self.order_phases(start);
            }
            self.steer(start, now);
        }
        if let Some(ends) = directions.ends.as_ref().filter(|_| !self.has_ends) {
            self.has_ends = true;
            let ends = Arc::new(ends.iter().map(|(topic, index, end)| ((topic.clone(), *index), *end)).collect());
            self.readers().for_each(|readers| readers.order(|orders| orders.ends = Some(Arc::clone(&ends))));
        }
        self.followed.stage = self.followed.stage.max(directions.stage);
        if self.followed.stage >= Stage::OnlyReading {
            self.loads.iter().for_each(|load| load.producers.stop());
        }
        if self.followed.stage == Stage::Stopping {
            self.readers().for_each(|readers| readers.stop());
        }
    }

    fn order_phases(&mut self, start: Time) {
        let measured_from = start + self.scenario.warmup();
        let end = self.followed.end(&self.scenario).map(|end| start + end);
        self.readers().for_each(|readers| readers.order(|orders| orders.measured_from = measured_from));
        for (index, load) in self.loads.iter_mut().enumerate().filter(|(_, load)| load.producer_count > 0) {
            let timetable = self.followed.timetable(&self.scenario, index).map(Arc::new);
            if timetable.is_none() && load.steering.is_none() {
                let plan = RatePlan::following_latency(load.producer_count);
                load.steering = Some(Steering::begin(&load.producers, plan, load.producer_count, start));
            }
            load.producers.order(|orders| {
                orders.start = Some(start);
                orders.measured_from = measured_from;
                orders.timetable = timetable;
                orders.end = end;
            });
        }
    }

    fn steer(&mut self, start: Time, now: Time) {
        for load in &mut self.loads {
            load.steering.iter_mut().for_each(|steering| steering.tick(&load.producers, load.producer_count, now));
        }
        let phase = self.followed.phase_at(&self.scenario, now - start).map(|phase| self.scenario.phases[phase].kind);
        let is_paused = matches!(phase, Some(PhaseKind::Backlog { .. })) && self.followed.stage == Stage::Producing;
        if std::mem::replace(&mut self.is_paused, is_paused) != is_paused {
            self.readers().for_each(|readers| readers.order(|orders| orders.is_paused = is_paused));
        }
    }

    pub fn failure(&self) -> Option<Error> {
        self.run.failure()
    }

    pub fn is_finished(&self) -> bool {
        self.run.job_sets().iter().all(|job_set| job_set.is_finished())
    }

    /// The accounts are those that were handed in since the last call.
    pub fn progress(&self) -> (Progress, Vec<HandedIn>) {
        // The flags are read first, so that whatever they call finished has its final figures and its account here.
        let mut progress = Progress {
            is_ready: self.run.job_sets().iter().all(|job_set| job_set.is_ready()),
            has_produced_all: self.loads.iter().all(|load| load.producers.is_finished()),
            has_read_all: self.readers().all(|readers| readers.is_at_end()),
            is_finished: self.is_finished(),
            loads: Vec::new(),
            cpu_seconds: (cpu_time() - self.cpu_before).as_secs_f64(),
        };
        let mut accounts = Vec::new();
        for (load, LocalLoad { producers, readers, .. }) in self.loads.iter().enumerate() {
            let consumed = readers.iter().map(|readers| readers.totals()).collect();
            let mut produced = producers.totals();
            // Partitions may be many, and only the final figures show them. Their numbers mean nothing across topics.
            if !progress.is_finished || self.loads.len() > 1 || self.scenario.loads[load].topics.count() > 1 {
                produced.forget_partitions();
            }
            progress.loads.push(LoadFigures { produced, consumed });
            accounts.push(HandedIn { load, group: None, account: producers.take_account() });
            let read = readers.iter().map(|readers| readers.take_account());
            accounts.extend(read.enumerate().map(|(group, account)| HandedIn { load, group: Some(group), account }));
        }
        accounts.retain(|handed_in| !handed_in.account.written.is_empty() || !handed_in.account.seen.is_empty());
        (progress, accounts)
    }

    /// Whether no reader has failed, and so has stopped short or lost its account.
    pub fn is_whole(&self) -> bool {
        self.readers().all(|readers| readers.failure().is_none())
    }
}

/// The coordinator's own process does all the work.
impl Hosts for Host {
    fn round(&mut self, directions: &Directions) -> Round {
        let is_under_way = directions.start_micros.is_some() && directions.stage == Stage::Producing;
        let began = driver::now();
        let until = directions.next_division(began).min(began + if is_under_way { ROUND } else { POLL });
        self.follow(directions);
        while driver::now() < until {
            self.follow(directions);
            std::thread::sleep(POLL.min(until - driver::now()));
        }
        let at = driver::now();
        let (progress, accounts) = self.progress();
        Round { at, progress, accounts, failure: self.failure(), is_whole: self.is_whole() }
    }

    fn notice(&self) -> Duration {
        NOTICE
    }

    fn shortfall(&self) -> Option<Error> {
        self.run.job_sets().iter().find_map(|job_set| job_set.shortfall())
    }
}
