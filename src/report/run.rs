//! The figures of a run. Field names are part of the product's promise: add, never rename.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::about::About;
use super::judgement::Judgement;
use super::marks::Marks;
use super::measurements::Measurements;
use super::process::{cpu_time, peak_memory_bytes};
use super::samples::as_timeline;
use super::section::{Section, as_fields};
use crate::config::Config;
use crate::control::Pace;
use crate::control::capacity::Slo;
use crate::engine::Run;
use crate::stats::{Count, Span, Stats};

pub(crate) const REPORT_VERSION: u32 = 1;

#[derive(Serialize)]
pub(crate) struct Report {
    pub report_version: u32,
    pub command: &'static str,
    /// Whether the exit code is 0.
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub about: Option<About>,
    pub cores: Vec<usize>,
    pub shards: usize,
    pub driver: String,
    pub config: BTreeMap<String, String>,
    #[serde(flatten)]
    pub produced: Option<Produced>,
    #[serde(flatten)]
    pub routed: Option<Routed>,
    #[serde(flatten)]
    pub replayed: Option<Replayed>,
    #[serde(flatten)]
    pub consumed: Option<Consumed>,
    #[serde(flatten)]
    pub verified: Option<Verified>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_control: Option<Pace>,
    pub shard_restarts: u64,
    pub seconds: f64,
    pub records_per_second: f64,
    pub bytes_per_second: f64,
    pub cpu_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_memory_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_us: Option<Percentiles>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_us: Option<Percentiles>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker_us: Option<Percentiles>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_to_end_us: Option<Percentiles>,
    /// Empty unless there are several.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, Input>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slo_results: Vec<Judgement>,
    #[serde(flatten, serialize_with = "as_fields")]
    pub sections: Vec<Section>,
    #[serde(flatten)]
    pub marks: Marks,
    /// What the charts are drawn from, and SLOs are judged by.
    #[serde(rename = "timeline", serialize_with = "as_timeline")]
    pub measurements: Measurements,
}

#[derive(Serialize)]
pub(crate) struct Produced {
    pub acknowledged: u64,
    pub failed: u64,
    pub unknown: u64,
    /// Times that a leader lacked records that had been acknowledged.
    pub sequence_gaps: u64,
    pub retries: u64,
    /// Records that were due at a fixed rate, and never sent.
    pub unsent: u64,
    pub pool_waits: u64,
    pub backlog_waits: u64,
    pub throttle_ms: u64,
    pub batches: u64,
    /// Bytes before compression over bytes after.
    pub compression_ratio: f64,
    pub partitions: Vec<PartitionLoad>,
}

/// What a partition took after the warm-up, while one broker led it.
#[derive(Serialize)]
pub(crate) struct PartitionLoad {
    partition: i32,
    broker: i32,
    records: u64,
    bytes: u64,
    mean_broker_us: u64,
}

#[derive(Serialize)]
pub(crate) struct Routed {
    pub routed: u64,
    pub dead_lettered: u64,
    pub dropped: u64,
    pub unconfirmed: u64,
    pub routes: BTreeMap<String, u64>,
    pub transactions_committed: u64,
    pub transactions_aborted: u64,
    pub skipped_offsets: u64,
}

#[derive(Serialize)]
pub(crate) struct Replayed {
    /// Dead letters that wait for a later replay.
    pub left: u64,
    pub causes: BTreeMap<String, CauseCount>,
}

/// The dead letters of one cause that waited when a replay began.
#[derive(Serialize, Clone, Copy, Default)]
pub(crate) struct CauseCount {
    pub chosen: u64,
    pub left: u64,
}

/// One of several topics that were read.
#[derive(Serialize)]
pub(crate) struct Input {
    pub records: u64,
    /// Offsets that were not read.
    pub lag: u64,
    /// From a record's timestamp until it was committed or printed.
    pub latency_us: Option<Percentiles>,
}

impl Input {
    fn all(stats: &Stats) -> BTreeMap<String, Self> {
        let input = |(topic, lag): (&String, &u64)| {
            let ages = stats.ages.get(topic).filter(|ages| !ages.is_empty());
            (
                topic.clone(),
                Self { records: ages.map_or(0, Histogram::len), lag: *lag, latency_us: ages.map(Into::into) },
            )
        };
        stats.lags.iter().map(input).collect()
    }
}

#[derive(Serialize)]
pub(crate) struct Consumed {
    pub consumed: u64,
    /// Those that were printed, if a condition chose them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matched: Option<u64>,
    pub undecodable: u64,
    pub skipped_offsets: u64,
}

#[derive(Serialize)]
pub(crate) struct Verified {
    pub verified: u64,
    /// Null if the check did not run to the end.
    pub lost: Option<u64>,
    pub duplicated: u64,
    pub reordered: u64,
    pub unexpected: u64,
}

#[derive(Serialize, Deserialize, Clone, Copy)]
pub(crate) struct Percentiles {
    pub p50: u64,
    pub p95: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
}

impl From<&Histogram<u64>> for Percentiles {
    fn from(histogram: &Histogram<u64>) -> Self {
        let [p50, p95, p99, p999] = [0.5, 0.95, 0.99, 0.999].map(|quantile| histogram.value_at_quantile(quantile));
        Self { p50, p95, p99, p999, max: histogram.max() }
    }
}

impl From<&Stats> for Produced {
    fn from(stats: &Stats) -> Self {
        Self {
            acknowledged: stats[Count::Acknowledged],
            failed: stats[Count::Failed],
            unknown: stats[Count::Unknown],
            sequence_gaps: stats[Count::SequenceGaps],
            retries: stats[Count::BatchRetries],
            unsent: stats[Count::Unsent],
            pool_waits: stats[Count::PoolWaits],
            backlog_waits: stats[Count::BacklogWaits],
            throttle_ms: stats[Count::ThrottleMillis],
            batches: stats[Count::BatchesSealed],
            compression_ratio: stats[Count::BytesBeforeCompression].max(1) as f64
                / stats[Count::BytesAfterCompression].max(1) as f64,
            partitions: Vec::from_iter(stats.places.iter().map(|(place, traffic)| PartitionLoad {
                partition: place.partition,
                broker: place.broker,
                records: traffic.records,
                bytes: traffic.bytes,
                mean_broker_us: traffic.mean_broker_micros(),
            })),
        }
    }
}

impl From<&Stats> for Routed {
    fn from(stats: &Stats) -> Self {
        Self {
            routed: stats[Count::Routed],
            dead_lettered: stats[Count::DeadLettered],
            dropped: stats[Count::Dropped],
            unconfirmed: stats[Count::Unconfirmed],
            routes: stats.routes.clone(),
            transactions_committed: stats[Count::TransactionsCommitted],
            transactions_aborted: stats[Count::TransactionsAborted],
            skipped_offsets: stats[Count::SkippedOffsets],
        }
    }
}

impl From<&Stats> for Consumed {
    fn from(stats: &Stats) -> Self {
        Self {
            consumed: stats[Count::Consumed],
            matched: None,
            undecodable: stats[Count::Undecodable],
            skipped_offsets: stats[Count::SkippedOffsets],
        }
    }
}

impl Report {
    /// What every command reports. The rate and the latency are the main job set's.
    pub fn new(command: &'static str, run: &Run, config: &Config) -> Self {
        Self::from_measurements(command, Measurements::of(run), config)
    }

    /// The same from plain data. The CPU time and the memory are this process's.
    pub fn from_measurements(command: &'static str, measurements: Measurements, config: &Config) -> Self {
        let percentiles = |span| measurements.span(span).map(Percentiles::from);
        Self {
            report_version: REPORT_VERSION,
            command,
            ok: false,
            error: None,
            about: None,
            cores: measurements.cores.clone(),
            shards: measurements.shards,
            driver: measurements.driver.clone(),
            config: config.effective(),
            produced: None,
            routed: None,
            inputs: measurements.totals.first().map(Input::all).unwrap_or_default(),
            replayed: None,
            consumed: None,
            verified: None,
            rate_control: measurements.pace,
            shard_restarts: measurements.count(Count::ShardRestarts),
            seconds: measurements.measured.seconds,
            records_per_second: measurements.measured.records_per_second,
            bytes_per_second: measurements.measured.bytes_per_second,
            cpu_seconds: cpu_time().as_secs_f64(),
            peak_memory_bytes: peak_memory_bytes(),
            latency_us: measurements.meter.latency.and_then(percentiles),
            queue_us: percentiles(Span::Queue),
            broker_us: percentiles(Span::Broker),
            end_to_end_us: percentiles(Span::EndToEnd),
            slo_results: Vec::new(),
            sections: Vec::new(),
            marks: Marks::default(),
            measurements,
        }
    }

    /// Says what ran.
    pub fn about(mut self, about: About) -> Self {
        // A load that is past its duration only waits for answers, however long those take.
        if let Some(length) = about.workload.length {
            let late = self.measurements.points.iter_mut().filter(|point| point.start >= length);
            late.for_each(|point| point.target = None);
        }
        Self { about: Some(about), ..self }
    }

    /// Adds whether each of `slos` held. If one did not, the command fails.
    pub fn judged_by(mut self, slos: &[Slo]) -> Self {
        self.slo_results.extend(slos.iter().map(|slo| Judgement::of(slo, &self.measurements)));
        self
    }

    pub fn holds_slos(&self) -> bool {
        self.slo_results.iter().all(|result| result.holds)
    }

    /// Whether every record is accounted for, and where it should be.
    pub fn is_clean(&self) -> bool {
        self.produced.as_ref().is_none_or(|produced| produced.failed + produced.unknown + produced.sequence_gaps == 0)
            && self
                .verified
                .as_ref()
                .is_none_or(|found| found.lost == Some(0) && found.duplicated + found.reordered + found.unexpected == 0)
    }
}
