//! The figures of a run, and `--report`. Field names are part of the product's promise: add, never rename.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hdrhistogram::Histogram;
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;
use serde_json::json;

use super::html::{self, Contents, Figure};
use super::monitor::Monitor;
use super::terminal::say;
use super::{Verdict, advice, figures, summary};
use crate::config::Config;
use crate::control::Pace;
use crate::error::{Error, ErrorKind, Result};
use crate::stats::{Count, Span, Stats};

pub(super) const REPORT_VERSION: u32 = 1;

#[derive(Serialize)]
pub(super) struct Report {
    pub report_version: u32,
    pub command: &'static str,
    /// Whether the exit code is 0.
    pub ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub cores: Vec<usize>,
    pub shards: usize,
    pub driver: String,
    pub config: BTreeMap<String, String>,
    #[serde(flatten)]
    pub produced: Option<Produced>,
    #[serde(flatten)]
    pub routed: Option<Routed>,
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
    #[serde(skip)]
    pub figures: Vec<Figure>,
}

#[derive(Serialize)]
pub(super) struct Produced {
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
pub(super) struct PartitionLoad {
    partition: i32,
    broker: i32,
    records: u64,
    bytes: u64,
    mean_broker_us: u64,
}

#[derive(Serialize)]
pub(super) struct Routed {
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
pub(super) struct Consumed {
    pub consumed: u64,
    pub undecodable: u64,
    pub skipped_offsets: u64,
}

#[derive(Serialize)]
pub(super) struct Verified {
    pub verified: u64,
    /// Null if the check did not run to the end.
    pub lost: Option<u64>,
    pub duplicated: u64,
    pub reordered: u64,
    pub unexpected: u64,
}

#[derive(Serialize, Clone, Copy)]
pub(super) struct Percentiles {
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
            undecodable: stats[Count::Undecodable],
            skipped_offsets: stats[Count::SkippedOffsets],
        }
    }
}

impl Report {
    /// What every command reports. The rate and the latency are the first job set's.
    pub fn new(command: &'static str, monitor: &Monitor, config: &Config) -> Self {
        let (job_set, meter) = &monitor.job_sets[0];
        let (totals, measured) = (job_set.totals(), monitor.measured());
        let percentiles = |span| totals.span(span).map(Percentiles::from);
        Self {
            report_version: REPORT_VERSION,
            command,
            ok: false,
            error: None,
            cores: monitor.layout.used_cores(),
            shards: monitor.layout.shards(),
            driver: monitor.layout.driver.to_string(),
            config: config.effective(),
            produced: None,
            routed: None,
            consumed: None,
            verified: None,
            rate_control: job_set.pace(),
            shard_restarts: totals[Count::ShardRestarts],
            seconds: measured.seconds,
            records_per_second: measured.records_per_second,
            bytes_per_second: measured.bytes_per_second,
            cpu_seconds: cpu_time().as_secs_f64(),
            peak_memory_bytes: peak_memory_bytes(),
            latency_us: meter.latency.and_then(percentiles),
            queue_us: percentiles(Span::Queue),
            broker_us: percentiles(Span::Broker),
            end_to_end_us: None,
            figures: figures::of_run(monitor),
        }
    }

    /// Whether every record is accounted for, and where it should be.
    pub fn is_clean(&self) -> bool {
        self.produced.as_ref().is_none_or(|produced| produced.failed + produced.unknown + produced.sequence_gaps == 0)
            && self
                .verified
                .as_ref()
                .is_none_or(|found| found.lost == Some(0) && found.duplicated + found.reordered + found.unexpected == 0)
    }

    /// Prints the summary, writes the files, and gives the command's result.
    pub fn conclude(mut self, files: ReportFiles, failure: Option<Error>) -> Result<Verdict> {
        self.ok = failure.is_none() && self.is_clean();
        self.error = failure.as_ref().map(|error| advice::with_flags(error).to_string());
        let contents = Contents { rows: summary::rows(&self), figures: std::mem::take(&mut self.figures) };
        say(format_args!("\n{}", summary::aligned(&contents.rows)));
        let written = files.write_with(&self, &contents);
        first_error(failure.map_or(Ok(()), Err), written)?;
        Ok(if self.ok { Verdict::Good } else { Verdict::Bad })
    }
}

/// Opened before the run, so that a wrong path does not cost its figures.
pub(super) struct ReportFiles(Vec<(PathBuf, File)>);

impl ReportFiles {
    /// If one of them cannot be opened, all are left as they were.
    pub fn create(paths: &[PathBuf]) -> Result<Self> {
        let new_paths = Vec::from_iter(paths.iter().filter(|path| path.symlink_metadata().is_err()));
        let files = paths.iter().map(|path| Ok((path.clone(), open(path)?))).collect::<Result<Vec<_>>>();
        let files = files.inspect_err(|_| new_paths.iter().for_each(|path| drop(fs::remove_file(path))))?;
        for (_, file) in &files {
            // An earlier run's report must not pass for this one's. A pipe or a device has no length to set.
            let _ = file.set_len(0);
        }
        Ok(Self(files))
    }

    pub fn write(self, report: &impl Serialize) -> Result<()> {
        self.write_with(report, &Contents::default())
    }

    /// Writes every file that can be written. `contents` are for the HTML reports.
    pub fn write_with(self, report: &impl Serialize, contents: &Contents) -> Result<()> {
        const PLAIN: &str = "a report has only strings for keys";
        let results = self.0.into_iter().map(|(path, mut file)| {
            let text = if has_extension(&path, "html") {
                html::page(&serde_json::to_value(report).expect(PLAIN), contents)
            } else {
                crate::printable::json_pretty(report) + "\n"
            };
            file.write_all(text.as_bytes()).map_err(|error| unwritable(ErrorKind::Host, &path, error))
        });
        results.fold(Ok(()), first_error)
    }

    /// Runs the checks before a run. If they fail, the reports say so, and are not left empty.
    pub fn after<T>(self, command: &'static str, checks: impl FnOnce() -> Result<T>) -> Result<(Self, T)> {
        match checks() {
            Ok(result) => Ok((self, result)),
            Err(error) => {
                let words = advice::with_flags(&error).to_string();
                let report =
                    json!({ "report_version": REPORT_VERSION, "command": command, "ok": false, "error": words });
                let written = self.write(&report);
                first_error(Err(error), written)
            }
        }
    }
}

fn open(path: &Path) -> Result<File> {
    if !has_extension(path, "json") && !has_extension(path, "html") {
        let cause = format_args!("the kind of report '{}' is not known", path.display());
        return Err(Error::config(cause, "End its name in .json or .html"));
    }
    let file = File::options().write(true).create(true).truncate(false).open(path);
    file.map_err(|error| unwritable(ErrorKind::Config, path, error))
}

/// If both have failed, the second's error is logged, so that neither hides the other.
pub(super) fn first_error<T>(first: Result<T>, second: Result<()>) -> Result<T> {
    if let (Err(_), Err(error)) = (&first, &second) {
        tracing::error!("{error}");
    }
    first.and_then(|value| second.map(|()| value))
}

/// Of the whole process, so far.
pub(super) fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// The most that the process has had resident. `getrusage` would count its parent's memory from before the `exec`.
fn peak_memory_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.strip_suffix("kB")?;
    kibibytes.trim().parse::<u64>().ok().map(|kibibytes| kibibytes << 10)
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

pub(super) fn unwritable(kind: ErrorKind, path: &Path, error: std::io::Error) -> Error {
    Error::new(
        kind,
        format_args!("cannot write the report '{}': {error}", path.display()),
        "Check the folder, and its permissions and space",
    )
}
