//! A run's timeline as a JSON report holds it.

use serde::{Deserialize, Serialize, Serializer};

use super::measurements::Measurements;
use crate::engine::Point;
use crate::stats::Span;

/// One interval, which begins where the one before ends.
#[derive(Serialize, Deserialize)]
pub(super) struct Sample {
    /// Its end.
    pub seconds: f64,
    pub records_per_second: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumed_per_second: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_per_second: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_us: Option<Latency>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_to_end_us: Option<Latency>,
}

#[derive(Serialize, Deserialize, Clone, Copy)]
pub(super) struct Latency {
    pub p50: u64,
    pub p99: u64,
}

impl Sample {
    fn of(point: &Point, latency: Option<Span>) -> Self {
        let of_span = |span: Span| point.latencies[span as usize].map(|(p50, p99)| Latency { p50, p99 });
        let tenths = |rate: f64| (rate * 10.0).round() / 10.0;
        Self {
            seconds: point.end.as_millis() as f64 / 1e3,
            records_per_second: tenths(point.per_second(point.records)),
            consumed_per_second: point.consumed.map(|records| tenths(point.per_second(records))),
            target_per_second: point.target,
            latency_us: latency.and_then(of_span),
            end_to_end_us: of_span(Span::EndToEnd),
        }
    }
}

pub(super) fn as_timeline<S: Serializer>(measurements: &Measurements, out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(measurements.points.iter().map(|point| Sample::of(point, measurements.meter.latency)))
}
