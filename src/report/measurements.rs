//! What a run measured, as plain data. It may come from this process, or be merged from several.

use hdrhistogram::Histogram;

use crate::control::Pace;
use crate::engine::{Measured, Point, Run};
use crate::stats::{Count, Meter, Span, Stats};

pub(crate) struct Measurements {
    /// Which of the main totals tell the run's progress.
    pub meter: Meter,
    /// The main job set's first, then those of its readers. A span is taken from the first that has it, so whoever has
    /// several sources of one span merges them with [`Stats::absorb`].
    pub totals: Vec<Stats>,
    pub measured: Measured,
    pub points: Vec<Point>,
    pub pace: Option<Pace>,
    /// Whether a signal or a lost host kept it from doing all that was planned.
    pub is_cut_short: bool,
    pub cores: Vec<usize>,
    pub shards: usize,
    pub driver: String,
}

impl Measurements {
    pub fn of(run: &Run) -> Self {
        Self {
            meter: run.main().meter,
            totals: run.totals(),
            measured: run.measured(),
            points: run.intervals().to_vec(),
            pace: run.main().pace(),
            is_cut_short: run.interrupt().is_raised(),
            cores: run.layout().used_cores(),
            shards: run.layout().shards(),
            driver: run.layout().driver.to_string(),
        }
    }

    pub fn span(&self, span: Span) -> Option<&Histogram<u64>> {
        self.totals.iter().find_map(|totals| totals.span(span))
    }

    /// Of the main job set.
    pub(super) fn count(&self, count: Count) -> u64 {
        self.totals.first().map_or(0, |totals| totals[count])
    }
}
