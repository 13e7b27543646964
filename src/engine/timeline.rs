//! A run interval by interval: for the report's charts, and for an HdrHistogram interval log.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::interval_log::IntervalLog;
use crate::error::Result;
use crate::stats::{Count, Span, Stats};

pub(super) const INTERVAL: Duration = Duration::from_millis(500);
/// At this many, neighbours are merged, so that a run of days takes no more memory than one of minutes.
const POINTS_MAX: usize = 1_000;

/// One interval of a run.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Point {
    pub start: Duration,
    pub end: Duration,
    pub records: u64,
    /// What the readers of the load read, if it has any.
    pub consumed: Option<u64>,
    /// `None` if the load has no rate, or has ended.
    pub target: Option<f64>,
    /// By [`Span`]: the median and the 99th percentile in microseconds. Of merged intervals, the worst.
    pub latencies: [Option<(u64, u64)>; Span::ALL.len()],
}

impl Point {
    /// The rate of `records` in this interval.
    pub fn per_second(&self, records: u64) -> f64 {
        records as f64 / self.end.saturating_sub(self.start).as_secs_f64().max(1e-6)
    }

    fn extend(&mut self, later: &Self) {
        self.end = later.end;
        self.records += later.records;
        self.consumed = self.consumed.into_iter().chain(later.consumed).reduce(|a, b| a + b);
        self.target = later.target.or(self.target);
        for (own, other) in self.latencies.iter_mut().zip(later.latencies) {
            *own = own.iter().copied().chain(other).reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)));
        }
    }
}

#[derive(Default)]
pub(crate) struct Timeline {
    pub points: Vec<Point>,
    /// An interval is added to the last point until that is this long.
    point_length: Duration,
    records: u64,
    consumed: u64,
    /// By [`Span`]: the totals at the end of the last interval.
    spans: [Option<Histogram<u64>>; Span::ALL.len()],
    log: Option<IntervalLog>,
}

impl Timeline {
    /// One that begins now.
    pub fn new(mut log: Option<IntervalLog>) -> Self {
        log.iter_mut().for_each(IntervalLog::begin);
        Self { log, ..Self::default() }
    }

    /// Says whether the log, if there is one, was written whole.
    pub fn finish(&mut self) -> Result<()> {
        self.log.take().map_or(Ok(()), IntervalLog::finish)
    }

    /// Where the next interval begins.
    pub fn end(&self) -> Duration {
        self.points.last().map_or(Duration::ZERO, |point| point.end)
    }

    /// Ends an interval at `end`. `records` and `job_sets` are totals since the start. The job sets after the first are
    /// its readers.
    pub fn add(&mut self, end: Duration, records: u64, target: Option<f64>, job_sets: &[Stats]) {
        let records = records.saturating_sub(std::mem::replace(&mut self.records, records));
        let consumed = job_sets.iter().skip(1).map(|totals| totals[Count::Consumed]).reduce(|a, b| a + b);
        let consumed = consumed.map(|total| total.saturating_sub(std::mem::replace(&mut self.consumed, total)));
        let mut point = Point { start: self.end(), end, records, consumed, target, latencies: Default::default() };
        for &span in Span::ALL {
            let Some(total) = job_sets.iter().find_map(|totals| totals.span(span)) else { continue };
            let mut interval = total.clone();
            // Totals only grow, unless another process has sent wrong ones.
            let earlier = self.spans[span as usize].replace(total.clone());
            if earlier.is_none_or(|earlier| interval.subtract(earlier).is_ok()) && !interval.is_empty() {
                point.latencies[span as usize] =
                    Some((interval.value_at_quantile(0.5), interval.value_at_quantile(0.99)));
                self.log.iter_mut().for_each(|log| log.write(span, point.start..end, &interval));
            }
        }
        // The sliver at the end of a run would show a rate that means nothing.
        let is_sliver = end - point.start < INTERVAL / 2;
        match self.points.last_mut().filter(|last| is_sliver || last.end - last.start < self.point_length) {
            Some(last) => last.extend(&point),
            None => self.points.push(point),
        }
        if self.points.len() == POINTS_MAX {
            let merged = |&[mut first, second]: &[Point; 2]| {
                first.extend(&second);
                first
            };
            self.points = self.points.as_chunks().0.iter().map(merged).collect();
            self.point_length = end / self.points.len() as u32;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_few_points_and_all_of_its_records() {
        let mut timeline = Timeline::default();
        (1..=100_000).for_each(|step| timeline.add(INTERVAL * step, 7 * u64::from(step), None, &[]));
        assert!((POINTS_MAX / 2..POINTS_MAX).contains(&timeline.points.len()));
        assert_eq!(timeline.points.iter().map(|point| point.records).sum::<u64>(), 700_000);
        assert_eq!(timeline.end(), INTERVAL * 100_000);
    }
}
