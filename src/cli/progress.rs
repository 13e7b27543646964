//! Starts a command's run, and shows how it is getting on.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::terminal;
use crate::config::Config;
use crate::engine::{Interrupt, JobSet, Layout, Observer, Run};
use crate::error::{Printable, Result};
use crate::report::units::{grouped, mebibytes, span};
use crate::scenario::Glimpse;
use crate::stats::{Count, Gauge, Span, Stats};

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
    let mut line = Line::new(shown);
    Box::new(move |run| {
        if line.is_due(run.interrupt()) {
            let totals = run.main().totals();
            line.show(run.elapsed(), run.main().records(), totals[run.main().meter.bytes], details(run, &totals));
        }
    })
}

pub(super) fn scenario_observer(interrupt: Interrupt, shown: Shown) -> impl FnMut(&Glimpse<'_>) {
    // A backlog that drains is progress too.
    let mut line = Line { is_always_news: true, ..Line::new(shown) };
    move |&Glimpse { elapsed, phase, produced, consumed, backlog }| {
        if !line.is_due(&interrupt) {
            return;
        }
        let mut details = vec![format!("{} acknowledged", grouped(produced[Count::Acknowledged]))];
        details.push(format!("{} read", grouped(consumed)));
        details.extend(
            produced.span(Span::Acknowledgement).map(|micros| format!("p99 {}", span(micros.value_at_quantile(0.99)))),
        );
        details.push(format!("backlog {}", grouped(backlog.records)));
        details.push(Printable(phase).to_string());
        line.show(elapsed, produced[Count::Acknowledged], produced[Count::AcknowledgedBytes], details);
    }
}

/// The line of progress, and the main totals when it was last shown.
struct Line {
    is_visible: bool,
    is_always_news: bool,
    has_noticed_signal: bool,
    shown_at: Instant,
    records: u64,
    bytes: u64,
}

impl Line {
    fn new(shown: Shown) -> Self {
        let is_visible = match shown {
            Shown::Always => true,
            Shown::WhereErasable => terminal::is_live(),
            Shown::BesideData => !std::io::stdout().is_terminal(),
        };
        Self {
            is_visible,
            is_always_news: false,
            has_noticed_signal: false,
            shown_at: Instant::now(),
            records: 0,
            bytes: 0,
        }
    }

    /// It also answers a signal, the first time that it sees one.
    fn is_due(&mut self, interrupt: &Interrupt) -> bool {
        if !self.has_noticed_signal && interrupt.is_raised() {
            self.has_noticed_signal = true;
            terminal::say("finishing the work in progress; a second signal exits at once");
        }
        self.is_visible && self.shown_at.elapsed() >= if terminal::is_live() { LIVE_INTERVAL } else { PLAIN_INTERVAL }
    }

    fn show(&mut self, elapsed: Duration, records: u64, bytes: u64, details: Vec<String>) {
        // A load may have begun since the last line.
        let seconds = self.shown_at.elapsed().min(elapsed).as_secs_f64().max(1e-3);
        let mut parts = vec![
            format!("{:>4.0} s", elapsed.as_secs_f64()),
            format!("{:>9}/s", grouped((records.saturating_sub(self.records) as f64 / seconds) as u64)),
            format!("{:>6.1} MiB/s", mebibytes(bytes.saturating_sub(self.bytes) as f64) / seconds),
        ];
        parts.extend(details);
        if terminal::is_live() {
            terminal::redraw(&parts);
        } else if records > self.records || self.is_always_news {
            terminal::say(parts.join("  "));
        }
        self.shown_at = Instant::now();
        self.records = records;
        self.bytes = bytes;
    }
}

fn details(run: &Run, totals: &Stats) -> Vec<String> {
    let main = run.main();
    let mut parts = Vec::new();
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
    parts
}
