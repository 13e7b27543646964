//! A run interval by interval: for the report's charts, and for an HdrHistogram interval log.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use super::report::unwritable;
use crate::error::{ErrorKind, Result};
use crate::stats::{Span, Stats};

pub(super) const INTERVAL: Duration = Duration::from_millis(500);
/// At this many, neighbours are merged, so that a run of days takes no more memory than one of minutes.
const POINTS_MAX: usize = 1_000;

/// One stretch of a run.
#[derive(Debug, Clone, Copy)]
pub(super) struct Point {
    pub start: Duration,
    pub end: Duration,
    pub records: u64,
    pub target: Option<f64>,
    /// By [`Span`]: the median and the 99th percentile in microseconds. Of merged stretches, the worst.
    pub latencies: [Option<(u64, u64)>; Span::ALL.len()],
}

impl Point {
    fn extend(&mut self, later: &Self) {
        (self.end, self.records, self.target) = (later.end, self.records + later.records, later.target);
        for (own, other) in self.latencies.iter_mut().zip(later.latencies) {
            *own = own.iter().copied().chain(other).reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)));
        }
    }
}

#[derive(Default)]
pub(super) struct Timeline {
    pub points: Vec<Point>,
    /// An interval is added to the last point until that is this long.
    point_length: Duration,
    records: u64,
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
        let Some(IntervalLog { path, file: Err(error) }) = self.log.take() else { return Ok(()) };
        Err(unwritable(ErrorKind::Host, &path, error))
    }

    /// Where the next interval begins.
    pub fn end(&self) -> Duration {
        self.points.last().map_or(Duration::ZERO, |point| point.end)
    }

    /// Ends an interval at `end`. `records` and `job_sets` are totals since the start.
    pub fn add(&mut self, end: Duration, records: u64, target: Option<f64>, job_sets: &[Stats]) {
        let records = records.saturating_sub(std::mem::replace(&mut self.records, records));
        let mut point = Point { start: self.end(), end, records, target, latencies: Default::default() };
        for &span in Span::ALL {
            let Some(total) = job_sets.iter().find_map(|totals| totals.span(span)) else { continue };
            let mut interval = total.clone();
            if let Some(earlier) = self.spans[span as usize].replace(total.clone()) {
                interval.subtract(earlier).expect("totals only grow");
            }
            if !interval.is_empty() {
                point.latencies[span as usize] =
                    Some((interval.value_at_quantile(0.5), interval.value_at_quantile(0.99)));
                self.log.iter_mut().for_each(|log| log.write(span, &point, &interval));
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

/// `--latency-log`. Written as the run goes, so that a run that is killed leaves what it had.
pub(super) struct IntervalLog {
    path: PathBuf,
    /// The first error ends the log, but not the run.
    file: io::Result<File>,
}

impl IntervalLog {
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).map_err(|error| unwritable(ErrorKind::Config, path, error))?;
        Ok(Self { path: path.to_owned(), file: Ok(file) })
    }

    fn begin(&mut self) {
        let now = SystemTime::now();
        self.append(|text| {
            let mut header = IntervalLogWriterBuilder::new();
            header.add_comment("Values are microseconds.").with_start_time(now).with_base_time(now);
            header.begin_log_with(text, &mut V2DeflateSerializer::new()).map(drop)
        });
    }

    /// Readers take the untagged lines unless they are told a tag.
    fn write(&mut self, span: Span, point: &Point, micros: &Histogram<u64>) {
        let tag = match span {
            Span::Acknowledgement => None,
            Span::Queue => Tag::new("queue"),
            Span::Broker => Tag::new("broker"),
            Span::EndToEnd => Tag::new("end_to_end"),
            Span::Commit => Tag::new("commit"),
        };
        self.append(|text| {
            IntervalLogWriterBuilder::new()
                .begin_log_with(text, &mut V2DeflateSerializer::new())?
                .write_histogram(micros, point.start, point.end - point.start, tag)
                .map_err(|error| io::Error::other(error.to_string()))
        });
    }

    /// Whole lines at a time.
    fn append(&mut self, compose: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) {
        let mut text = Vec::new();
        if let Ok(file) = &mut self.file
            && let Err(error) = compose(&mut text).and_then(|()| file.write_all(&text))
        {
            self.file = Err(error);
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
