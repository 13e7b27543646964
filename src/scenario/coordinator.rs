//! Takes a scenario through its phases to one verdict, in this process or on workers.

use std::time::Duration;

use super::host::Host;
use super::hosts::{Directions, HandedIn, Hosts, LoadFigures, Progress, Stage};
use super::phases::{Backlog, Phases};
use super::recorder::{PhaseFigures, Recorder};
use super::roles::{Roles, Slot};
use super::workers::{Fleet, WorkerFigures};
use crate::admin::Cluster;
use crate::client::consumer::Ends;
use crate::config::Config;
use crate::driver;
use crate::engine::{Interrupt, Layout};
use crate::error::{Error, ErrorKind, Result};
use crate::report::Measurements;
use crate::report::units::grouped;
use crate::stats::{Count, Stats};
use crate::time::Time;
use crate::verdict::{GroupAccount, VerdictFigures, Verification, delete_groups};
use crate::workload::Written;

const READY_NOTICE_AFTER: Duration = Duration::from_secs(10);

/// Who does a run's work.
pub(crate) enum Site {
    Here(Layout),
    Workers(Box<Fleet>),
}

impl Site {
    /// Finds free workers for the next run, if workers do the work.
    pub fn gather(&mut self, cluster: &mut Cluster, interrupt: &Interrupt) -> Result<()> {
        match self {
            Self::Here(_) => Ok(()),
            Self::Workers(fleet) => fleet.gather(cluster.id()?.as_deref(), interrupt),
        }
    }

    pub fn shards(&self) -> usize {
        match self {
            Self::Here(layout) => layout.shards(),
            Self::Workers(fleet) => fleet.shards(),
        }
    }
}

/// How a run stands, for a line of progress.
pub(crate) struct Glimpse<'a> {
    pub elapsed: Duration,
    pub phase: &'a str,
    pub produced: &'a Stats,
    pub consumed: u64,
    pub backlog: Backlog,
}

pub(crate) struct Outcome {
    pub measurements: Measurements,
    pub loads: Vec<LoadFigures>,
    pub phases: Vec<PhaseFigures>,
    pub verdict: VerdictFigures,
    pub workers: Vec<WorkerFigures>,
    /// Of the hosts, during the run.
    pub cpu_seconds: f64,
    /// Whether every host stayed, and every phase ran.
    pub is_complete: bool,
    pub failure: Option<Error>,
}

/// Runs a scenario whose topics exist. An error means that no record was sent.
pub(crate) fn coordinate(
    roles: &Roles,
    site: &mut Site,
    cluster: &mut Cluster,
    config: &Config,
    interrupt: &Interrupt,
    observe: &mut dyn FnMut(&Glimpse<'_>),
) -> Result<Outcome> {
    let verification =
        Verification::begin(cluster, config, roles.run, &roles.all_topics())?.interrupted_by(interrupt.clone());
    let mut host = None;
    let hosts: &mut dyn Hosts = match site {
        Site::Here(layout) => {
            host.insert(Host::start(layout, config, roles, Slot { host: 0, hosts: 1 }, &verification.starts())?)
        }
        Site::Workers(fleet) => {
            fleet.assign(roles, config, (*verification.starts()).clone())?;
            &mut **fleet
        }
    };
    let mut coordinator = Coordinator {
        roles,
        hosts,
        observe,
        directions: Directions::default(),
        recorder: None,
        progress: Progress::of_no_host(&roles.scenario),
        at: driver::now(),
        accounts: Vec::new(),
        is_whole: true,
        failure: None,
    };
    let has_begun = coordinator.note(|coordinator| coordinator.await_readiness(config, interrupt)).is_some();
    let has_ended = has_begun && coordinator.note(|coordinator| coordinator.run_phases(config, interrupt)).is_some();
    let written = coordinator.end_load();
    let ends = has_begun.then(|| coordinator.note(|it| it.read_to_the_end(&verification, &written, config))).flatten();
    coordinator.directions.stage = Stage::Stopping;
    coordinator.wait(|coordinator| coordinator.progress.is_finished);

    let groups = coordinator.group_accounts();
    let Coordinator { recorder, progress, is_whole, failure, .. } = coordinator;
    let recorder = recorder.unwrap_or_else(|| Recorder::new(driver::now()));
    let checked_to = ends.as_ref().filter(|_| is_whole);
    let (verdict, doubt) = verification.conclude(cluster, &written, groups, checked_to, recorder.start());
    let (mut measurements, phases) = recorder.finish(&roles.scenario, &progress);
    let mut workers = Vec::new();
    if let Some(layout) = host.as_ref().map(Host::layout) {
        measurements.cores = layout.used_cores();
        measurements.shards = layout.shards();
        measurements.driver = layout.driver.to_string();
    } else if let Site::Workers(fleet) = site {
        workers = fleet.figures();
        measurements.shards = fleet.shards();
        measurements.driver = "workers".into();
    }
    if has_begun {
        delete_groups(cluster, roles.all_group_ids());
    }
    let Progress { loads, cpu_seconds, .. } = progress;
    let is_complete = has_ended && workers.iter().all(|worker| worker.complete);
    measurements.is_cut_short = !is_complete;
    let is_empty = measurements.totals[0][Count::Submitted] == 0;
    let emptiness =
        is_empty.then(|| Error::new(ErrorKind::Input, "the run sent no record", "Raise its rate or its length"));
    let failure = failure.or(doubt).or(emptiness);
    Ok(Outcome { measurements, loads, phases, verdict, workers, cpu_seconds, is_complete, failure })
}

struct Coordinator<'a> {
    roles: &'a Roles,
    hosts: &'a mut dyn Hosts,
    observe: &'a mut dyn FnMut(&Glimpse<'_>),
    directions: Directions,
    /// From the start of the load.
    recorder: Option<Recorder>,
    /// As of the last round, and when that was.
    progress: Progress,
    at: Time,
    accounts: Vec<HandedIn>,
    is_whole: bool,
    /// The first.
    failure: Option<Error>,
}

impl Coordinator<'_> {
    /// Runs `step`, and keeps its error if that is the first.
    fn note<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        step(self).map_err(|error| _ = self.failure.get_or_insert(error)).ok()
    }

    fn round(&mut self) {
        let mut round = self.hosts.round(&self.directions);
        self.accounts.append(&mut round.accounts);
        self.is_whole &= round.is_whole;
        self.failure = self.failure.take().or(round.failure);
        self.progress = round.progress;
        self.at = round.at;
        let Some(recorder) = self.recorder.as_mut().filter(|recorder| round.at >= recorder.start()) else { return };
        let scenario = &self.roles.scenario;
        let totals = [self.progress.produced(), self.progress.consumed()];
        recorder.note(scenario, &self.directions, round.at, &totals);
        let elapsed = round.at - recorder.start();
        let phase = self.directions.phase_at(scenario, elapsed).filter(|_| self.directions.stage == Stage::Producing);
        (self.observe)(&Glimpse {
            elapsed,
            phase: phase.map_or("reading to the end", |phase| &scenario.phases[phase].name),
            produced: &totals[0],
            consumed: totals[1][Count::Consumed],
            backlog: Backlog::of(&self.progress.loads),
        });
    }

    fn wait(&mut self, mut is_over: impl FnMut(&Self) -> bool) {
        self.round();
        while !is_over(self) {
            self.round();
        }
    }

    fn check(&self, interrupt: &Interrupt) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        if interrupt.is_raised() {
            return Err(Error::new(
                ErrorKind::Stopped,
                "the run is incomplete: a signal has stopped it",
                "Run it again",
            ));
        }
        Ok(())
    }

    fn await_readiness(&mut self, config: &Config, interrupt: &Interrupt) -> Result<()> {
        let began = driver::now();
        let mut has_said_so = false;
        loop {
            self.round();
            self.check(interrupt)?;
            if self.progress.is_ready {
                return Ok(());
            }
            if self.at - began > config.api_timeout {
                let cause = "not all producers and consumers were ready within default.api.timeout.ms";
                let unexplained = || Error::new(ErrorKind::TimedOut, cause, "Raise it");
                return Err(self.hosts.shortfall().unwrap_or_else(unexplained));
            }
            if self.at - began > READY_NOTICE_AFTER && !std::mem::replace(&mut has_said_so, true) {
                tracing::info!("waiting for all producers to connect, and all consumers to join their groups");
            }
        }
    }

    fn run_phases(&mut self, config: &Config, interrupt: &Interrupt) -> Result<()> {
        let scenario = &self.roles.scenario;
        let start = Time::from_nanos((driver::now() + self.hosts.notice()).micros() * 1_000);
        let mut phases = Phases::new(config.api_timeout);
        self.recorder = Some(Recorder::new(start));
        self.directions.start_micros = Some(start.micros());
        phases.begin(scenario, &mut self.directions, Duration::ZERO);
        loop {
            self.round();
            self.check(interrupt)?;
            let skipped = self.progress.consumed()[Count::SkippedOffsets];
            if skipped > 0 {
                let cause = format_args!("retention has deleted {} records before they were read", grouped(skipped));
                return Err(Error::new(
                    ErrorKind::Interrupted,
                    cause,
                    "Have the topics keep more, or build a smaller backlog",
                ));
            }
            if self.progress.has_produced_all {
                return Ok(());
            }
            let elapsed = self.at - start;
            let is_open = |phase: &usize| phase + 1 == self.directions.phase_starts.len();
            if let Some(phase) = self.directions.phase_at(scenario, elapsed).filter(is_open)
                && phases.is_reached(scenario.phases[phase].kind, elapsed, Backlog::of(&self.progress.loads))?
            {
                phases.begin(scenario, &mut self.directions, (driver::now() + self.hosts.notice()) - start);
            }
        }
    }

    fn end_load(&mut self) -> Vec<Written> {
        self.directions.stage = Stage::OnlyReading;
        if let Some(recorder) = &mut self.recorder {
            recorder.end_load(&self.roles.scenario, &self.directions, driver::now());
        }
        self.wait(|coordinator| coordinator.progress.has_produced_all);
        let written =
            Vec::from_iter(self.accounts.iter_mut().flat_map(|handed_in| handed_in.account.written.drain(..)));
        // A shard that stalled has handed nothing in.
        let accounted = written.iter().map(|written| written.acknowledged.count()).fold(0, u64::saturating_add);
        self.is_whole &= accounted == self.progress.produced()[Count::Acknowledged];
        written
    }

    fn read_to_the_end(&mut self, verification: &Verification, written: &[Written], config: &Config) -> Result<Ends> {
        let check = |coordinator: &Self| {
            let cause = "the accounts of some producers or consumers are missing";
            let unwhole = || Error::new(ErrorKind::Stopped, cause, "Run the scenario again");
            if coordinator.is_whole { verification.check_patience() } else { Err(unwhole()) }
        };
        check(self)?;
        // A partition without a leader may hold this up, and workers must go on hearing from us.
        let ends = std::thread::scope(|scope| {
            let lookup = scope.spawn(|| verification.ends(&mut Cluster::connect(config)?, written));
            self.wait(|_| lookup.is_finished());
            lookup.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        self.directions.ends = Some(ends.iter().map(|((topic, index), end)| (topic.clone(), *index, *end)).collect());
        self.wait(|coordinator| coordinator.progress.has_read_all || check(coordinator).is_err());
        if !self.progress.has_read_all {
            check(self)?;
        }
        Ok(ends)
    }

    fn group_accounts(&mut self) -> Vec<GroupAccount> {
        let mut groups = Vec::new();
        for (index, load) in self.roles.scenario.loads.iter().enumerate() {
            for group in 0..load.groups.len() {
                let own = self.accounts.iter_mut().filter(|it| it.load == index && it.group == Some(group));
                groups.push(GroupAccount {
                    name: self.roles.group_name(load, group),
                    topics: self.roles.topics(load),
                    seen: own.flat_map(|handed_in| handed_in.account.seen.drain(..)).collect(),
                });
            }
        }
        groups
    }
}
