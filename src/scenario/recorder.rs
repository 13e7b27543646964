//! Turns the hosts' totals, round by round, into a timeline and the figures of each phase.

use std::time::Duration;

use serde::Serialize;

use super::hosts::{DIVISION_LEAD, Directions, Progress};
use super::plan::Scenario;
use crate::engine::{Measured, Timeline};
use crate::report::{Measurements, Percentiles};
use crate::stats::{Count, Meter, Span, Stats};
use crate::time::Time;

/// Rounds come a little irregularly, and each second one of this process's is to make a point.
const POINT_LENGTH_MIN: Duration = Duration::from_millis(450);

/// Field names are part of the report's promise: add, never rename.
#[derive(Serialize)]
pub(crate) struct PhaseFigures {
    pub name: String,
    /// Since the load began.
    pub at_seconds: f64,
    pub seconds: f64,
    pub records_per_second: f64,
    pub consumed_per_second: f64,
    /// Of the records that were acknowledged during it.
    pub latency_us: Option<Percentiles>,
    /// Of those that were read during it.
    pub end_to_end_us: Option<Percentiles>,
}

/// Times count from the start of the load.
pub(super) struct Recorder {
    start: Time,
    timeline: Timeline,
    phases: Vec<PhaseFigures>,
    /// When the totals were last divided between two phases, and what was produced and consumed by then.
    divided: (Duration, [Stats; 2]),
    /// From when no record was due.
    load_end: Option<Duration>,
    noted_at: Duration,
}

impl Recorder {
    pub fn new(start: Time) -> Self {
        let timeline = Timeline::default();
        Self {
            start,
            timeline,
            phases: Vec::new(),
            divided: Default::default(),
            load_end: None,
            noted_at: Duration::ZERO,
        }
    }

    pub fn start(&self) -> Time {
        self.start
    }

    pub fn end_load(&mut self, scenario: &Scenario, directions: &Directions, now: Time) {
        self.load_end = Some(directions.end(scenario).unwrap_or(Duration::MAX).min(now - self.start));
    }

    /// `totals` are what was produced, and what was consumed.
    pub fn note(&mut self, scenario: &Scenario, directions: &Directions, at: Time, totals: &[Stats; 2]) {
        let now = at - self.start;
        let load_end = self.load_end.or(directions.end(scenario)).unwrap_or(Duration::MAX);
        self.noted_at = now;
        let since = self.timeline.end();
        if now.saturating_sub(since) >= POINT_LENGTH_MIN {
            let rates = (0..scenario.loads.len()).map(|load| directions.timetable(scenario, load));
            let target: Option<f64> =
                rates.map(|timetable| Some(timetable?.rate_between(since, now.min(load_end)))).sum();
            self.add_point(scenario, if since < load_end { target } else { None }, totals);
        }
        while let Some((phase, &start)) = scenario.phases.iter().zip(&directions.phase_starts).nth(self.phases.len()) {
            let end = directions.phase_starts.get(self.phases.len() + 1).map_or(load_end, |end| load_end.min(*end));
            if now + DIVISION_LEAD < end || start >= load_end {
                break;
            }
            let (since, before) = std::mem::replace(&mut self.divided, (now, totals.clone()));
            // Nothing is produced after the end, so the time since then is no part of the rate.
            let per_second = |side: usize, count: Count, until: Duration| {
                let seconds = until.saturating_sub(since).as_secs_f64();
                if seconds > 0.0 {
                    totals[side][count].saturating_sub(before[side][count]) as f64 / seconds
                } else {
                    0.0
                }
            };
            let percentiles = |side: usize, span| totals[side].span_since(&before[side], span).as_ref().map(Into::into);
            self.phases.push(PhaseFigures {
                name: phase.name.clone(),
                at_seconds: start.as_secs_f64(),
                seconds: (end - start).as_secs_f64(),
                records_per_second: per_second(0, Count::Acknowledged, now.min(load_end)),
                consumed_per_second: per_second(1, Count::Consumed, now.min(load_end)),
                latency_us: percentiles(0, Span::Acknowledgement),
                end_to_end_us: percentiles(1, Span::EndToEnd),
            });
        }
    }

    fn add_point(&mut self, scenario: &Scenario, target: Option<f64>, totals: &[Stats; 2]) {
        let has_readers = scenario.loads.iter().any(|load| !load.groups.is_empty());
        let sides = &totals[..1 + usize::from(has_readers)];
        self.timeline.add(self.noted_at, totals[0][Count::Acknowledged], target, sides);
    }

    /// It leaves to the caller what tells of the hosts.
    pub fn finish(mut self, scenario: &Scenario, progress: &Progress) -> (Measurements, Vec<PhaseFigures>) {
        let totals = [progress.produced(), progress.consumed()];
        self.add_point(scenario, None, &totals);
        let seconds = self.load_end.unwrap_or_default().saturating_sub(scenario.warmup()).as_secs_f64();
        let measurements = Measurements {
            meter: Meter::PRODUCING,
            measured: measure(&totals[0], seconds),
            totals: totals.into(),
            points: self.timeline.points,
            pace: None,
            is_cut_short: false,
            cores: Vec::new(),
            shards: 0,
            driver: String::new(),
        };
        (measurements, self.phases)
    }
}

/// The rate of the records that were due in the `seconds` after the warm-up, and were acknowledged.
pub(super) fn measure(produced: &Stats, seconds: f64) -> Measured {
    let per_second = |total: u64| if seconds > 0.0 { total as f64 / seconds } else { 0.0 };
    let bytes = produced.places.values().map(|traffic| traffic.bytes).fold(0, u64::saturating_add);
    let records = produced.span(Span::Acknowledgement).map_or(0, |micros| micros.len());
    Measured { seconds, records_per_second: per_second(records), bytes_per_second: per_second(bytes) }
}
