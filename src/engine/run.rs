//! A run, from the start of its threads to its result. Commands and the library's handles both hold one.
//!
//! The first job set is the *main* one: the run has its rate, and ends when it does. A run has no thread of its own.
//! It steers and measures while its holder is in [`Run::wait`].

use std::sync::Arc;
use std::time::Duration;

use super::threads::Engine;
use super::throughput::{Measured, Throughput};
use super::timeline::{self, Point, Timeline};
use super::{Interrupt, IntervalLog, JobSet, Layout, Steering};
use crate::config::Config;
use crate::control::RatePlan;
use crate::driver;
use crate::error::{Error, Result};
use crate::stats::{Meter, Stats};
use crate::time::Time;
use crate::workload::Timetable;

const POLL: Duration = Duration::from_millis(20);

/// How a load is driven and measured.
#[derive(Default)]
pub(crate) struct Drive {
    /// `None` means no limit.
    pub rate: Option<RatePlan>,
    /// Says when records are due. The rate is then only its mean.
    pub timetable: Option<Arc<Timetable>>,
    pub warmup: Duration,
    pub log: Option<IntervalLog>,
}

/// Is shown the run many times a second while that is waited for.
pub(crate) type Observer = Box<dyn FnMut(&Run) + Send>;

/// Dropping it ends its threads at once.
pub(crate) struct Run {
    engine: Engine,
    layout: Layout,
    job_sets: Vec<Arc<JobSet>>,
    interrupt: Interrupt,
    observer: Option<Observer>,
    steering: Option<Steering>,
    timetable: Option<Arc<Timetable>>,
    started_at: Time,
    throughput: Throughput,
    timeline: Timeline,
    /// Whether the main job set had ended when the current interval began.
    has_load_ended: bool,
}

impl Run {
    pub fn start(layout: Layout, config: &Config, job_sets: Vec<Arc<JobSet>>) -> Result<Self> {
        let engine = Engine::start(&layout, config, &job_sets)?;
        let now = driver::now();
        Ok(Self {
            engine,
            layout,
            job_sets,
            interrupt: Interrupt::default(),
            observer: None,
            steering: None,
            timetable: None,
            started_at: now,
            throughput: Throughput::new(now),
            timeline: Timeline::default(),
            has_load_ended: false,
        })
    }

    pub fn interrupted_by(self, interrupt: Interrupt) -> Self {
        Self { interrupt, ..self }
    }

    pub fn observed_by(self, observer: Observer) -> Self {
        Self { observer: Some(observer), ..self }
    }

    /// Waits until every job set is connected, then starts the main one's load. If a job set that is to read the load
    /// is still stalled after `patience`, it fails, and there is no load.
    pub fn begin_load(&mut self, drive: Drive, patience: Duration) {
        let deadline = driver::now() + patience;
        self.wait(|run| {
            run.job_sets.iter().all(|job_set| job_set.is_ready()) || run.is_disturbed() || driver::now() > deadline
        });
        for reader in self.job_sets[1..].iter().filter(|job_set| !job_set.is_ready()) {
            if let Some(stall) = reader.stall() {
                reader.fail(stall);
                self.main().stop();
            }
        }
        let now = driver::now();
        self.started_at = now;
        self.throughput.begin(now, (!drive.warmup.is_zero()).then(|| now + drive.warmup));
        self.timeline = Timeline::new(drive.log);
        for job_set in &self.job_sets {
            job_set.order(|orders| orders.measured_from = now + drive.warmup);
        }
        let steering = drive.rate.map(|plan| Steering::begin(self.main(), plan, self.layout.shards(), now));
        // A governor would take a burst for an overrun.
        self.steering = steering.filter(|_| drive.timetable.is_none());
        self.timetable.clone_from(&drive.timetable);
        self.main().order(|orders| {
            orders.timetable = drive.timetable;
            orders.start = Some(now);
        });
    }

    /// Waits for the main job set to finish, and stops it on an interrupt, a failure or `should_stop`. A run that
    /// `should_stop` ends has failed if it is stalled then, or has never been ready.
    pub fn run_to_end(&mut self, mut should_stop: impl FnMut(&Self) -> bool) {
        self.wait(|run| run.main().is_finished() || run.is_disturbed() || should_stop(run));
        let is_cut_short = !self.main().is_finished();
        if is_cut_short && self.interrupt.is_raised() && self.main().is_bounded() {
            tracing::warn!("the run was stopped before it had reached its end");
        }
        if is_cut_short && !self.is_disturbed() {
            for job_set in &self.job_sets {
                if let Some(shortfall) = job_set.shortfall() {
                    job_set.fail(shortfall);
                }
            }
        }
        self.main().stop();
        self.wait(|run| run.main().is_finished());
        // At a low rate the last record comes well before the end, and the wait after it is part of the rate.
        if self.main().pace().is_some() {
            self.throughput.include_tail();
        }
        if self.is_warming_up() {
            tracing::warn!("the run ended within its warm-up, so it has no latencies");
        }
        self.end_interval();
    }

    /// Steers and measures until `is_over`.
    pub fn wait(&mut self, mut is_over: impl FnMut(&Self) -> bool) {
        loop {
            let is_over = is_over(self);
            self.poll();
            if is_over {
                return;
            }
            let until_tick = self.steering.as_ref().map_or(POLL, |steering| steering.until_tick(driver::now()));
            // A short run is timed more finely.
            std::thread::sleep(POLL.min(until_tick).min(self.elapsed() / 100).max(Duration::from_millis(1)));
        }
    }

    /// Sleeps until every job set has finished, for a run that is neither steered nor measured.
    pub fn sleep_until_finished(&self) {
        for job_set in &self.job_sets {
            job_set.wait_until_finished();
        }
    }

    /// Closes the interval log, if there is one.
    pub fn finish_log(&mut self) -> Result<()> {
        self.end_interval();
        self.timeline.finish()
    }

    fn poll(&mut self) {
        let now = driver::now();
        self.throughput.sample(&self.job_sets[0], now);
        if let Some(steering) = &mut self.steering {
            steering.tick(&self.job_sets[0], self.engine.active_shards(), now);
        }
        if (now - self.started_at).saturating_sub(self.timeline.end()) >= timeline::INTERVAL {
            self.end_interval();
        }
        if let Some(mut observer) = self.observer.take() {
            observer(self);
            self.observer = Some(observer);
        }
    }

    fn end_interval(&mut self) {
        let scheduled =
            self.timetable.as_ref().map(|timetable| timetable.rate_between(self.timeline.end(), self.elapsed()));
        let target =
            self.main().pace().filter(|_| !self.has_load_ended).map(|pace| scheduled.unwrap_or(pace.target_per_second));
        self.has_load_ended = self.main().is_stopping() || self.main().is_finished();
        self.timeline.add(self.elapsed(), self.main().records(), target, &self.totals());
    }
}

/// How it stands.
impl Run {
    pub fn main(&self) -> &JobSet {
        &self.job_sets[0]
    }

    pub fn job_sets(&self) -> &[Arc<JobSet>] {
        &self.job_sets
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn interrupt(&self) -> &Interrupt {
        &self.interrupt
    }

    /// That of the first job set that has one.
    pub fn failure(&self) -> Option<Error> {
        self.job_sets.iter().find_map(|job_set| job_set.failure().cloned())
    }

    fn is_disturbed(&self) -> bool {
        self.interrupt.is_raised() || self.failure().is_some()
    }

    pub fn is_warming_up(&self) -> bool {
        self.throughput.is_warming_up()
    }

    /// Shards that have work, and have lately shown signs of life.
    pub fn active_shards(&self) -> usize {
        self.engine.active_shards()
    }

    /// When the threads were started, or the load began.
    pub fn started_at(&self) -> Time {
        self.started_at
    }

    /// Since the start, or since the load began.
    pub fn elapsed(&self) -> Duration {
        driver::now() - self.started_at
    }

    /// Of the main job set, and of all that read its load back. The routers between them know of no warm-up.
    pub fn totals(&self) -> Vec<Stats> {
        let readers = self.job_sets[1..].iter().filter(|job_set| job_set.meter.bytes == Meter::CONSUMING.bytes);
        let read = Vec::from_iter(readers.map(|job_set| job_set.totals()));
        std::iter::once(self.main().totals()).chain((!read.is_empty()).then(|| read.iter().sum())).collect()
    }

    pub fn measured(&self) -> Measured {
        self.throughput.measured(self.main())
    }

    pub fn intervals(&self) -> &[Point] {
        &self.timeline.points
    }
}
