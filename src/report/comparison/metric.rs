//! The figures that two reports are compared by, and by how much each may get worse.

use std::str::FromStr;

use super::saved::Saved;
use crate::report::run::Percentiles;
use crate::report::units::{mebibytes, rate, span};

const DEFAULT_PERCENT: f64 = 10.0;

#[derive(Clone, Copy)]
enum Unit {
    RecordsPerSecond,
    BytesPerSecond,
    Micros,
    MicrosPerRecord,
    Bytes,
}

pub(super) struct Metric {
    /// Those of latencies and the rate are as in an SLO.
    pub name: &'static str,
    unit: Unit,
    /// The others differ too much between runs that are alike, or follow from the workload. They count only if named.
    is_gated: bool,
    pub read: fn(&Saved) -> Option<f64>,
}

const fn metric(name: &'static str, unit: Unit, is_gated: bool, read: fn(&Saved) -> Option<f64>) -> Metric {
    Metric { name, unit, is_gated, read }
}

fn micros(latency: Option<Percentiles>, pick: fn(Percentiles) -> u64) -> Option<f64> {
    latency.map(|percentiles| pick(percentiles) as f64)
}

pub(super) const METRICS: [Metric; 14] = [
    metric("rate", Unit::RecordsPerSecond, true, |run| run.records_per_second),
    metric("bytes", Unit::BytesPerSecond, false, |run| run.bytes_per_second),
    metric("p50", Unit::Micros, true, |run| micros(run.latency_us, |it| it.p50)),
    metric("p95", Unit::Micros, true, |run| micros(run.latency_us, |it| it.p95)),
    metric("p99", Unit::Micros, true, |run| micros(run.latency_us, |it| it.p99)),
    metric("p99.9", Unit::Micros, false, |run| micros(run.latency_us, |it| it.p999)),
    metric("max", Unit::Micros, false, |run| micros(run.latency_us, |it| it.max)),
    metric("e2e-p50", Unit::Micros, true, |run| micros(run.end_to_end_us, |it| it.p50)),
    metric("e2e-p95", Unit::Micros, true, |run| micros(run.end_to_end_us, |it| it.p95)),
    metric("e2e-p99", Unit::Micros, true, |run| micros(run.end_to_end_us, |it| it.p99)),
    metric("e2e-p99.9", Unit::Micros, false, |run| micros(run.end_to_end_us, |it| it.p999)),
    metric("e2e-max", Unit::Micros, false, |run| micros(run.end_to_end_us, |it| it.max)),
    metric("cpu", Unit::MicrosPerRecord, false, Saved::cpu_micros_per_record),
    metric("memory", Unit::Bytes, false, |run| run.peak_memory_bytes.map(|bytes| bytes as f64)),
];

impl Metric {
    pub fn show(&self, value: f64) -> String {
        match self.unit {
            Unit::RecordsPerSecond => format!("{} records/s", rate(value)),
            Unit::BytesPerSecond => format!("{:.1} MiB/s", mebibytes(value)),
            Unit::Micros => span(value as u64),
            Unit::MicrosPerRecord => format!("{value:.2} µs/record"),
            Unit::Bytes => format!("{:.1} MiB", mebibytes(value)),
        }
    }

    pub fn is_named_in(&self, allowances: &[Allowance]) -> bool {
        allowances.iter().any(|allowance| allowance.metric == Some(self.name))
    }

    /// `None` if it is only shown. An allowance that names it goes before a general one, and a later before an earlier.
    pub fn allowed_percent(&self, allowances: &[Allowance]) -> Option<f64> {
        let last = |metric| allowances.iter().rfind(|allowance| allowance.metric == metric).map(|found| found.percent);
        last(Some(self.name)).or(self.is_gated.then(|| last(None).unwrap_or(DEFAULT_PERCENT)))
    }

    /// Whether `b` is worse than `a` by more than `percent` of `a`.
    pub fn has_regressed(&self, a: f64, b: f64, percent: f64) -> bool {
        let loss = if matches!(self.unit, Unit::RecordsPerSecond | Unit::BytesPerSecond) { a - b } else { b - a };
        100.0 * loss > percent * a
    }
}

/// `5%` for every figure that counts by default, or `p99=25%` for one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Allowance {
    metric: Option<&'static str>,
    percent: f64,
}

impl FromStr for Allowance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, percent) = text.split_once('=').map_or((None, text), |(name, percent)| (Some(name), percent));
        let names = METRICS.map(|metric| metric.name);
        let known = |name: &str| {
            // As the report names it.
            let name = name.trim().to_ascii_lowercase().replace("p999", "p99.9");
            names
                .into_iter()
                .find(|known| *known == name)
                .ok_or_else(|| format!("the figures are {}", names.join(", ")))
        };
        let metric = name.map(known).transpose()?;
        let percent = percent.trim().trim_end_matches('%').trim_end().parse().ok();
        let percent = percent.filter(|percent: &f64| *percent >= 0.0 && percent.is_finite());
        Ok(Self { metric, percent: percent.ok_or("write a percentage such as 5%, or a figure's own such as p99=25%")? })
    }
}
