//! A rate that changes with time: ramps, steps and bursts.
//!
//! Records are numbered from zero over all producers, and each number has one time at which it is due. So producers
//! share a schedule without talking to each other, and one that is late still knows how late.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::control::RATE_MAX;

const SEGMENTS_MAX: usize = 1_000;
/// Keeps a record that is due exactly at a boundary on its later side, whatever the rounding.
const COUNT_TOLERANCE: f64 = 1e-6;
const FORM: &str = "write RATE:TIME or FROM..TO:TIME, several separated by commas, such as 1000..50000:1m,50000:5m";

/// Segments, which start over after the last. It is written as `1000..50000:1m,50000:5m`, or as one number.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Schedule {
    segments: Vec<Segment>,
    /// A steady rate has no length of its own.
    is_steady: bool,
}

/// A time in which the rate moves evenly from one value to another. Times are seconds.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Segment {
    from: f64,
    to: f64,
    length: f64,
    start: f64,
    records_before: f64,
}

impl Segment {
    fn slope(&self) -> f64 {
        (self.to - self.from) / self.length
    }

    fn records_within(&self, seconds: f64) -> f64 {
        seconds * (self.from + self.slope() * seconds / 2.0)
    }

    /// The inverse of [`records_within`](Self::records_within), in a form that holds for a slope of zero too.
    fn seconds_for(&self, records: f64) -> f64 {
        let rate_then = (self.from * self.from + 2.0 * self.slope() * records).max(0.0).sqrt();
        if records > 0.0 { 2.0 * records / (self.from + rate_then) } else { 0.0 }
    }

    fn records_at_end(&self) -> f64 {
        self.records_before + self.records_within(self.length)
    }
}

impl Schedule {
    pub fn steady(rate: f64) -> Self {
        let segment = Segment { from: rate, to: rate, length: 1.0, start: 0.0, records_before: 0.0 };
        Self { segments: vec![segment], is_steady: true }
    }

    /// The rate, if it was given as one number.
    pub fn steady_rate(&self) -> Option<f64> {
        self.is_steady.then_some(self.segments[0].from)
    }

    /// How long the segments take once.
    pub fn length(&self) -> Duration {
        Duration::from_secs_f64(self.cycle_seconds())
    }

    pub fn mean_rate(&self) -> f64 {
        self.last().records_at_end() / self.cycle_seconds()
    }

    fn last(&self) -> &Segment {
        &self.segments[self.segments.len() - 1]
    }

    fn cycle_seconds(&self) -> f64 {
        self.last().start + self.last().length
    }

    /// The number of whole cycles before `seconds`, the segment then, and the seconds into that.
    fn locate(&self, seconds: f64) -> (f64, &Segment, f64) {
        let cycles = (seconds / self.cycle_seconds()).floor();
        let within = (seconds - cycles * self.cycle_seconds()).max(0.0);
        let segment = &self.segments[self.segments.partition_point(|segment| segment.start <= within) - 1];
        (cycles, segment, within - segment.start)
    }

    fn records_within(&self, seconds: f64) -> f64 {
        let (cycles, segment, within) = self.locate(seconds);
        cycles * self.last().records_at_end() + segment.records_before + segment.records_within(within)
    }

    fn seconds_for(&self, records: f64) -> f64 {
        let per_cycle = self.last().records_at_end();
        if per_cycle == 0.0 {
            return f64::INFINITY;
        }
        let cycles = ((records + COUNT_TOLERANCE) / per_cycle).floor();
        let within = (records - cycles * per_cycle).max(0.0);
        // Of segments that begin at the same count, all but the last are pauses.
        let after = self.segments.partition_point(|segment| segment.records_before <= within + COUNT_TOLERANCE);
        let segment = &self.segments[after - 1];
        let seconds = segment.seconds_for(within - segment.records_before).min(segment.length);
        cycles * self.cycle_seconds() + segment.start + seconds
    }
}

impl FromStr for Schedule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rate = |text: &str| text.trim().parse().ok().filter(|rate| (0.0..=RATE_MAX).contains(rate)).ok_or(FORM);
        if !text.contains(':') {
            return rate(text).map(Self::steady);
        }
        let mut segments = Vec::<Segment>::new();
        for part in text.split(',') {
            let (rates, time) = part.split_once(':').ok_or(FORM)?;
            let (from, to) = rates.split_once("..").unwrap_or((rates, rates));
            let length = humantime::parse_duration(time.trim()).map_err(|_| FORM)?.as_secs_f64();
            if !(1e-3..=1e8).contains(&length) || segments.len() == SEGMENTS_MAX {
                return Err("a schedule has up to 1000 parts, each between 1 ms and 3 years long");
            }
            let start = segments.last().map_or(0.0, |last| last.start + last.length);
            let records_before = segments.last().map_or(0.0, Segment::records_at_end);
            segments.push(Segment { from: rate(from)?, to: rate(to)?, length, start, records_before });
        }
        if segments.iter().all(|segment| segment.from + segment.to == 0.0) {
            return Err("give at least one part a rate above 0");
        }
        Ok(Self { segments, is_steady: false })
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(rate) = self.steady_rate() {
            return write!(out, "{rate}");
        }
        let part = |segment: &Segment| {
            let length = humantime::format_duration(Duration::from_secs_f64(segment.length));
            let to = if segment.to == segment.from { String::new() } else { format!("..{}", segment.to) };
            format!("{}{to}:{length}", segment.from)
        };
        out.write_str(&Vec::from_iter(self.segments.iter().map(part)).join(","))
    }
}

impl TryFrom<String> for Schedule {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Schedule> for String {
    fn from(schedule: Schedule) -> Self {
        schedule.to_string()
    }
}

/// Schedules, one after another. Times count from the start of the load.
#[derive(Debug, Clone)]
pub(crate) struct Timetable {
    stages: Vec<Stage>,
}

#[derive(Debug, Clone)]
struct Stage {
    start: f64,
    records_before: f64,
    schedule: Schedule,
}

impl Timetable {
    pub fn new(schedule: Schedule) -> Self {
        Self { stages: vec![Stage { start: 0.0, records_before: 0.0, schedule }] }
    }

    /// Has `schedule` begin at `time`. That changes nothing for the records that are due before.
    pub fn switch(&mut self, time: Duration, schedule: Schedule) {
        let records_before = self.records_within(time);
        self.stages.push(Stage { start: time.as_secs_f64(), records_before, schedule });
    }

    fn records_within(&self, time: Duration) -> f64 {
        let seconds = time.as_secs_f64();
        let stage = &self.stages[self.stages.partition_point(|stage| stage.start <= seconds) - 1];
        stage.records_before + stage.schedule.records_within(seconds - stage.start)
    }

    /// How many records are due before `time`.
    pub fn count_before(&self, time: Duration) -> u64 {
        (self.records_within(time) - COUNT_TOLERANCE).ceil() as u64
    }

    /// The mean rate from `start` to `end`.
    pub fn rate_between(&self, start: Duration, end: Duration) -> f64 {
        (self.records_within(end) - self.records_within(start)) / end.saturating_sub(start).as_secs_f64().max(1e-6)
    }

    /// When the record with this number is due. It is `Duration::MAX` if the rate stays at zero before that.
    pub fn due(&self, number: u64) -> Duration {
        let number = number as f64;
        let after = self.stages.partition_point(|stage| stage.records_before <= number + COUNT_TOLERANCE);
        let stage = &self.stages[after - 1];
        let seconds = stage.start + stage.schedule.seconds_for((number - stage.records_before).max(0.0));
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timetable(text: &str) -> Timetable {
        Timetable::new(text.parse().unwrap())
    }

    #[test]
    fn a_ramp_makes_due_the_area_under_it() {
        let ramp = timetable("0..1000:10s,1000:5s,1000..0:10s");
        let counts = [5, 10, 15, 20, 25].map(|seconds| ramp.count_before(Duration::from_secs(seconds)));
        assert_eq!(counts, [1_250, 5_000, 10_000, 13_750, 15_000]);
        assert_eq!([0, 1_250, 10_000, 13_750].map(|number| ramp.due(number).as_millis()), [0, 5_000, 15_000, 20_000]);
    }

    #[test]
    fn bursts_repeat_and_nothing_is_due_in_a_pause() {
        let bursts = timetable("100:1s,0:9s");
        let millis = [0, 50, 100, 150, 200].map(|number| bursts.due(number).as_millis());
        assert_eq!(millis, [0, 500, 10_000, 10_500, 20_000]);
    }

    #[test]
    fn counts_and_due_times_agree() {
        let mut mixed = timetable("3:700ms,0:1s,7777..13:3s");
        mixed.switch(Duration::from_millis(6_100), Schedule::steady(0.0));
        mixed.switch(Duration::from_secs(7), Schedule::steady(333.3));
        for millis in (1..12_000).step_by(37) {
            let time = Duration::from_millis(millis);
            let count = mixed.count_before(time);
            assert!(mixed.due(count - 1) < time && mixed.due(count) >= time - Duration::from_micros(1), "{millis}");
        }
    }

    #[test]
    fn it_is_written_as_it_is_read() {
        for text in ["5000", "0", "1000..50000:1m,50000:5m", "0.5:1s 500ms,0:100ms"] {
            assert_eq!(text.parse::<Schedule>().unwrap().to_string(), text);
        }
        for bad in ["", "-5", "NaN", "5:", "5:0s", "5:1", "0:1s", "1..:1s", "5:1s,", "5:1s,7", "1e13:1s"] {
            assert!(bad.parse::<Schedule>().is_err(), "{bad}");
        }
    }
}
