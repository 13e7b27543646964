//! What passes between a run's coordinator and the hosts that do its work, whether in one process or through a topic.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::plan::{Phase, PhaseKind, Scenario};
use crate::error::Error;
use crate::stats::Stats;
use crate::time::Time;
use crate::workload::{Account, Timetable};

/// Totals are taken this long before a phase begins, so that nothing that it sets off counts for the one before.
pub(super) const DIVISION_LEAD: Duration = Duration::from_millis(20);

/// All that the coordinator has decided so far. A host that misses one version loses nothing by that.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Directions {
    /// On the coordinator's clock.
    pub start_micros: Option<u64>,
    /// Since the start, as far as they are known. After the last phase's start comes the end.
    pub phase_starts: Vec<Duration>,
    pub stage: Stage,
    /// Where reading stops, by topic and partition.
    pub ends: Option<Vec<(String, i32, i64)>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Stage {
    #[default]
    Producing,
    OnlyReading,
    Stopping,
}

impl Directions {
    /// The phase at `time` since the start, unless all are over.
    pub fn phase_at(&self, scenario: &Scenario, time: Duration) -> Option<usize> {
        let phase = self.phase_starts.partition_point(|start| *start <= time).saturating_sub(1);
        (phase < scenario.phases.len()).then_some(phase)
    }

    /// When, on the coordinator's clock, the totals are next to be taken for the end of a phase.
    pub fn next_division(&self, after: Time) -> Time {
        let start = Time::from_nanos(self.start_micros.unwrap_or(0) * 1_000);
        let mut divisions =
            self.phase_starts.iter().map(|phase_start| start + phase_start.saturating_sub(DIVISION_LEAD));
        divisions.find(|division| *division > after).unwrap_or(Time::NEVER)
    }

    pub fn end(&self, scenario: &Scenario) -> Option<Duration> {
        self.phase_starts.get(scenario.phases.len()).copied()
    }

    /// That of one load, through the phases whose starts are known. `None` if its rate follows latency.
    pub fn timetable(&self, scenario: &Scenario, load: usize) -> Option<Timetable> {
        let own = scenario.loads[load].rate.as_ref()?;
        let mut timetable = Timetable::new(own.clone());
        let mut is_own = true;
        for (phase, start) in scenario.phases.iter().zip(&self.phase_starts) {
            let rate = phase.rates.get(load).and_then(Option::as_ref);
            // The load's own schedule runs on from phase to phase.
            if rate.is_some() || !is_own {
                timetable.switch(*start, rate.unwrap_or(own).clone());
            }
            is_own = rate.is_none();
        }
        Some(timetable)
    }
}

impl Scenario {
    /// Puts a warm-up before the other phases, unless its length is zero.
    pub fn add_warmup(&mut self, length: Duration) {
        if !length.is_zero() {
            self.phases.insert(0, Phase { name: "warm-up".into(), kind: PhaseKind::Warmup(length), rates: Vec::new() });
        }
    }

    pub fn warmup(&self) -> Duration {
        let length = |kind| if let PhaseKind::Warmup(length) = kind { length } else { Duration::ZERO };
        self.phases.iter().map(|phase| length(phase.kind)).sum()
    }
}

/// How one host stands, or all of them together. Figures are totals since the start.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// Whether every client is connected and placed.
    pub is_ready: bool,
    pub has_produced_all: bool,
    pub has_read_all: bool,
    pub is_finished: bool,
    pub loads: Vec<LoadFigures>,
    pub cpu_seconds: f64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LoadFigures {
    pub produced: Stats,
    /// By group.
    pub consumed: Vec<Stats>,
}

impl Progress {
    /// What hosts are [added](Self::add) to.
    pub fn of_no_host(scenario: &Scenario) -> Self {
        let loads = scenario.loads.iter().map(|load| LoadFigures {
            produced: Stats::default(),
            consumed: vec![Stats::default(); load.groups.len()],
        });
        let loads = loads.collect();
        Self { is_ready: true, has_produced_all: true, has_read_all: true, is_finished: true, loads, cpu_seconds: 0.0 }
    }

    /// Histograms are merged, so a percentile is that of all records.
    pub fn add(&mut self, other: &Self) {
        self.is_ready &= other.is_ready;
        self.has_produced_all &= other.has_produced_all;
        self.has_read_all &= other.has_read_all;
        self.is_finished &= other.is_finished;
        self.cpu_seconds += other.cpu_seconds;
        for (own, other) in self.loads.iter_mut().zip(&other.loads) {
            own.produced.add(&other.produced);
            own.consumed.iter_mut().zip(&other.consumed).for_each(|(own, other)| own.add(other));
        }
    }

    pub fn produced(&self) -> Stats {
        self.loads.iter().map(|load| &load.produced).sum()
    }

    pub fn consumed(&self) -> Stats {
        self.loads.iter().flat_map(|load| &load.consumed).sum()
    }
}

/// What some clients of a load have handed in.
#[derive(Serialize, Deserialize)]
pub(super) struct HandedIn {
    pub load: usize,
    /// `None` for producers.
    pub group: Option<usize>,
    pub account: Account,
}

/// How all hosts stood at about one time.
pub(super) struct Round {
    pub at: Time,
    pub progress: Progress,
    /// Since the last round.
    pub accounts: Vec<HandedIn>,
    /// The first thing that went wrong on any host.
    pub failure: Option<Error>,
    /// Whether every client's account has come, or still will.
    pub is_whole: bool,
}

pub(super) trait Hosts {
    /// Passes `directions` on, and waits a moment for the news.
    fn round(&mut self, directions: &Directions) -> Round;

    /// How long before a time it must be announced, for every host to know of it.
    fn notice(&self) -> Duration;

    /// Why the clients are not all ready.
    fn shortfall(&self) -> Option<Error>;
}
