//! Whether a finished run held its SLOs. What was not measured has not held.

use serde::Serialize;

use super::html::Row;
use super::measurements::Measurements;
use super::units::{grouped, rate, span};
use crate::control::RateControl;
use crate::control::capacity::Slo;
use crate::stats::Count;

#[derive(Serialize)]
pub(crate) struct Judgement {
    slo: String,
    pub holds: bool,
    /// Microseconds, or records per second.
    measured: Option<f64>,
    /// In words, which may change.
    detail: String,
}

impl Judgement {
    pub(super) fn of(slo: &Slo, measurements: &Measurements) -> Self {
        // A run that ends within its warm-up has no latencies, and the rate that it has is the warm-up's.
        let is_warm = measurements.meter.latency.is_none_or(|span| measurements.span(span).is_some());
        let per_second =
            (is_warm && measurements.measured.seconds > 0.0).then_some(measurements.measured.records_per_second);
        let measured = slo.read(&measurements.totals, per_second);
        let mut detail = match (slo, measured) {
            (_, None) => format!("{} was not measured", slo.name()),
            (Slo::Rate { .. }, Some(per_second)) => format!("the rate was {} records/s", rate(per_second)),
            (Slo::Latency { .. }, Some(micros)) => format!("{} was {}", slo.name(), span(micros as u64)),
        };
        let lapse = lapse(measurements);
        if let Some(lapse) = &lapse {
            detail += &format!("; the schedule was not kept, since {lapse}");
        }
        let holds = lapse.is_none() && measured.is_some_and(|reading| slo.holds(reading));
        Self { slo: slo.to_string(), holds, measured, detail }
    }

    pub(super) fn row(&self) -> Row {
        ("slo", format!("{} {}: {}", self.slo, if self.holds { "holds" } else { "BROKEN" }, self.detail))
    }
}

/// Why due records are missing from the figures, which then look better than they were.
fn lapse(measurements: &Measurements) -> Option<String> {
    let unsent = measurements.count(Count::Unsent);
    if unsent > 0 {
        return Some(format!("{} of the due records were never sent", grouped(unsent)));
    }
    if measurements.is_cut_short {
        return Some("the run was cut short".into());
    }
    let is_schedule = measurements.pace.is_some_and(|pace| pace.mode == RateControl::Fixed);
    // A shard's successor does not send what the shard owed.
    (is_schedule && measurements.count(Count::ShardRestarts) > 0).then(|| "a shard was replaced".into())
}
