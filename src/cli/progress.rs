//! Starts a command's run, and shows how it is getting on.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::terminal;
use crate::config::Config;
use crate::engine::{Interrupt, JobSet, Layout, Observer, Run};
use crate::error::Result;
use crate::report::units::{grouped, mebibytes, span};
use crate::stats::Gauge;

const LIVE_INTERVAL: Duration = Duration::from_millis(250);
const PLAIN_INTERVAL: Duration = Duration::from_secs(2);

/// Where progress is shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shown {
    Always,
    /// Only where it can be erased again.
    WhereErasable,
    /// Not if the command's data goes to the terminal, which it would garble.
    BesideData,
}

pub(super) fn start(
    layout: Layout,
    config: &Config,
    job_sets: Vec<Arc<JobSet>>,
    interrupt: Interrupt,
    shown: Shown,
) -> Result<Run> {
    Ok(Run::start(layout, config, job_sets)?.interrupted_by(interrupt).observed_by(observer(shown)))
}

fn observer(shown: Shown) -> Observer {
    let is_visible = match shown {
        Shown::Always => true,
        Shown::WhereErasable => terminal::is_live(),
        Shown::BesideData => !std::io::stdout().is_terminal(),
    };
    let interval = if terminal::is_live() { LIVE_INTERVAL } else { PLAIN_INTERVAL };
    let mut last = Sample { at: Instant::now(), records: 0, bytes: 0 };
    let mut has_noticed_signal = false;
    Box::new(move |run| {
        if !has_noticed_signal && run.interrupt().is_raised() {
            has_noticed_signal = true;
            terminal::say("finishing the work in progress; a second signal exits at once");
        }
        if is_visible && last.at.elapsed() >= interval {
            last = show(run, &last);
        }
    })
}

/// The main job set's totals when a line was shown.
struct Sample {
    at: Instant,
    records: u64,
    bytes: u64,
}

fn show(run: &Run, last: &Sample) -> Sample {
    let main = run.main();
    let totals = main.totals();
    let sample = Sample { at: Instant::now(), records: main.records(), bytes: totals[main.meter.bytes] };
    // A load may have begun since the last line.
    let seconds = (sample.at - last.at).min(run.elapsed()).as_secs_f64().max(1e-3);
    let mut parts = vec![
        format!("{:>4.0} s", run.elapsed().as_secs_f64()),
        format!("{:>9}/s", grouped((sample.records.saturating_sub(last.records) as f64 / seconds) as u64)),
        format!("{:>6.1} MiB/s", mebibytes(sample.bytes.saturating_sub(last.bytes) as f64) / seconds),
    ];
    for job_set in run.job_sets() {
        parts.push(format!("{} {}", grouped(job_set.records()), job_set.meter.verb));
    }
    if let Some(latency) = main.meter.latency.and_then(|kind| totals.span(kind)) {
        parts.push(format!("p99 {}", span(latency.value_at_quantile(0.99))));
    }
    if run.is_warming_up() {
        parts.push("warming up".into());
    }
    if totals[Gauge::Lag] > 0 {
        parts.push(format!("lag {}", grouped(totals[Gauge::Lag])));
    }
    if run.active_shards() < run.layout().shards() && !main.is_finished() {
        parts.push(format!("{} of {} shards active", run.active_shards(), run.layout().shards()));
    }
    if terminal::is_live() {
        terminal::redraw(&parts);
    } else if sample.records > last.records {
        terminal::say(parts.join("  "));
    }
    sample
}
