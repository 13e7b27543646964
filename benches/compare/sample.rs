//! What one round measures, and what several say together.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::contender::{Contender, Program};
use crate::work::{FIXED_RATE, Work};

/// Below this share of the fixed rate, a contender has not kept up. The rest allows for the last acknowledgements.
const RATE_HELD_MIN: f64 = 0.95;

/// What this process or this thread has used, as `clock` chooses.
pub fn cpu_time(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// In the form that peers print.
#[derive(Default, Deserialize, Serialize)]
pub struct Sample {
    pub records: u64,
    /// User and system time, of all threads.
    pub cpu_seconds: f64,
    pub wall_seconds: f64,
    pub peak_rss_bytes: Option<u64>,
    pub latency_us: Option<Latency>,
    pub version: Option<String>,
    /// The engine's, as its report names it.
    pub driver: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Latency {
    pub p50: f64,
    pub p99: f64,
}

#[derive(Clone, Copy, Serialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(figures: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut figures = Vec::from_iter(figures);
        figures.sort_by(f64::total_cmp);
        let last = figures.len().checked_sub(1)?;
        Some(Self {
            median: figures[last / 2].midpoint(figures[last.div_ceil(2)]),
            min: figures[0],
            max: figures[last],
        })
    }
}

/// One contender's rounds of one work.
#[derive(Serialize)]
pub struct Row {
    pub work: &'static str,
    pub contender: &'static str,
    #[serde(skip)]
    pub program: Program,
    pub version: Option<String>,
    pub driver: Option<String>,
    pub records_per_round: u64,
    pub records_per_cpu_second: Spread,
    pub records_per_second: Spread,
    pub peak_memory_bytes: Option<u64>,
    pub p50_us: Option<Spread>,
    pub p99_us: Option<Spread>,
    /// Whether it failed to hold the work's fixed rate.
    pub falls_behind: bool,
    /// The same rounds by the build in `--baseline`.
    pub baseline: Option<Box<Row>>,
}

impl Row {
    pub fn new(work: &Work, contender: &Contender, samples: &[Sample]) -> Self {
        let spread = |figure: fn(&Sample) -> Option<f64>| Spread::of(samples.iter().filter_map(figure));
        let rate = |figure| spread(figure).expect("there is at least one round");
        let records_per_second = rate(|sample| Some(sample.records as f64 / sample.wall_seconds));
        Self {
            work: work.id,
            contender: contender.name,
            program: contender.program,
            version: samples[0].version.clone(),
            driver: samples[0].driver.clone(),
            records_per_round: samples[0].records,
            records_per_cpu_second: rate(|sample| Some(sample.records as f64 / sample.cpu_seconds)),
            records_per_second,
            peak_memory_bytes: samples.iter().filter_map(|sample| sample.peak_rss_bytes).max(),
            p50_us: spread(|sample| Some(sample.latency_us.as_ref()?.p50)),
            p99_us: spread(|sample| Some(sample.latency_us.as_ref()?.p99)),
            falls_behind: work.is_steady() && records_per_second.median < RATE_HELD_MIN * FIXED_RATE as f64,
            baseline: None,
        }
    }

    /// The median of the records per CPU-second.
    pub fn speed(&self) -> f64 {
        self.records_per_cpu_second.median
    }

    pub fn is_peer(&self) -> bool {
        matches!(self.program, Program::Peer(_))
    }
}

/// From `/proc`, because `getrusage` would count what the parent held when it forked.
pub fn peak_rss_bytes() -> crate::Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(kibibytes.ok_or("/proc/self/status has no VmHWM")?.trim().parse::<u64>()? << 10)
}
