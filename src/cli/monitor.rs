//! Watches a running engine from the main thread: waits, steers its rate, shows progress, and notices signals.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use super::args::Drive;
use super::signals::Interrupt;
use super::terminal::{self, grouped, mebibytes, span};
use super::timeline::{self, Timeline};
use crate::config::Config;
use crate::control::{Governor, TICK};
use crate::driver;
use crate::engine::{Engine, JobSet, Layout};
use crate::error::Result;
use crate::stats::{Count, Gauge, Span, Stats};
use crate::time::Time;

const POLL: Duration = Duration::from_millis(20);
const LIVE_INTERVAL: Duration = Duration::from_millis(250);
const PLAIN_INTERVAL: Duration = Duration::from_secs(2);

/// Which of a job set's figures tell its progress.
#[derive(Debug, Clone, Copy)]
pub(super) struct Meter {
    pub verb: &'static str,
    pub records: &'static [Count],
    pub bytes: Count,
    pub latency: Option<Span>,
}

impl Meter {
    pub const PRODUCING: Self = Self {
        verb: "acknowledged",
        records: &[Count::Acknowledged],
        bytes: Count::AcknowledgedBytes,
        latency: Some(Span::Acknowledgement),
    };
    pub const ROUTING: Self = Self {
        verb: "routed",
        records: &[Count::Routed, Count::DeadLettered, Count::Dropped],
        bytes: Count::RoutedBytes,
        latency: Some(Span::Commit),
    };
    pub const CONSUMING: Self =
        Self { verb: "read", records: &[Count::Consumed], bytes: Count::ConsumedBytes, latency: None };

    pub fn records(&self, job_set: &JobSet) -> u64 {
        self.records.iter().map(|count| job_set.count(*count)).sum()
    }
}

/// The first job set's rate, without start-up, warm-up and idle tail.
pub(super) struct Measured {
    pub seconds: f64,
    pub records_per_second: f64,
    pub bytes_per_second: f64,
}

pub(super) struct Monitor {
    engine: Engine,
    pub layout: Layout,
    pub interrupt: Interrupt,
    /// The first is the one whose rate is the run's.
    pub job_sets: Vec<(Arc<JobSet>, Meter)>,
    pub timeline: Timeline,
    /// With the time of its last tick.
    governor: Option<(Governor, Time)>,
    started_at: Time,
    /// While the warm-up lasts, its end.
    warm_at: Option<Time>,
    /// The first job set's records and bytes during the warm-up.
    left_out: (u64, u64),
    /// When the first job set was first and last seen to make progress, for a rate without start-up and idle tail.
    busy: Option<(Time, Time)>,
    polled: (Time, u64),
    shown: (Time, u64, u64),
    /// `None` while progress would garble the data on the same terminal.
    interval: Option<Duration>,
}

impl Monitor {
    pub fn start(
        layout: Layout,
        config: &Config,
        interrupt: Interrupt,
        job_sets: Vec<(Arc<JobSet>, Meter)>,
    ) -> Result<Self> {
        let engine =
            Engine::start(&layout, config, &job_sets.iter().map(|(job_set, _)| job_set.clone()).collect::<Vec<_>>())?;
        let (now, interval) = (driver::now(), Some(if terminal::is_live() { LIVE_INTERVAL } else { PLAIN_INTERVAL }));
        Ok(Self {
            engine,
            layout,
            interrupt,
            job_sets,
            timeline: Timeline::default(),
            governor: None,
            started_at: now,
            warm_at: None,
            left_out: (0, 0),
            busy: None,
            polled: (now, 0),
            shown: (now, 0, 0),
            interval,
        })
    }

    /// Shows no progress if data goes to the terminal.
    pub fn yield_to_data(&mut self) {
        self.interval.take_if(|_| std::io::stdout().is_terminal());
    }

    /// Shows progress only where it can be erased again.
    pub fn leave_no_lines(&mut self) {
        self.interval.take_if(|_| !terminal::is_live());
    }

    /// Waits until every job set is connected, then starts the first one's load. If a job set that is to read the load is
    /// still stalled after `patience`, it fails, and there is no load.
    pub fn begin_load(&mut self, drive: Drive, patience: Duration) {
        let deadline = driver::now() + patience;
        self.wait(|monitor| {
            monitor.job_sets.iter().all(|(job_set, _)| job_set.is_ready())
                || monitor.is_disturbed()
                || driver::now() > deadline
        });
        for (job_set, _) in self.job_sets[1..].iter().filter(|(job_set, _)| !job_set.is_ready()) {
            if let Some(stall) = job_set.stall() {
                job_set.fail(stall);
                self.job_sets[0].0.stop();
            }
        }
        let now = driver::now();
        (self.started_at, self.busy, self.shown.0) = (now, Some((now, now)), now);
        self.warm_at = (!drive.warmup.is_zero()).then(|| now + drive.warmup);
        self.timeline = Timeline::new(drive.log);
        self.governor = drive.rate.map(|plan| (Governor::new(plan, self.layout.shards()), now));
        self.job_sets.iter().for_each(|(job_set, _)| job_set.order(|orders| orders.measured_from = now + drive.warmup));
        self.governor.iter().for_each(|(governor, _)| self.job_sets[0].0.set_pace(governor.pace()));
        self.job_sets[0].0.order(|orders| orders.start = Some(now));
    }

    /// Whether a signal has come, or a job set has failed.
    pub fn is_disturbed(&self) -> bool {
        self.interrupt.is_raised() || self.job_sets.iter().any(|(job_set, _)| job_set.failure().is_some())
    }

    /// Waits for the first job set to finish, and stops it on a signal, a failure or `should_stop`. A run that
    /// `should_stop` ends has failed if it is stalled then, or has never been ready.
    pub fn run_to_end(&mut self, mut should_stop: impl FnMut(&Self) -> bool) {
        let job_set = self.job_sets[0].0.clone();
        self.wait(|monitor| job_set.is_finished() || monitor.is_disturbed() || should_stop(monitor));
        if self.interrupt.is_raised() {
            terminal::say("finishing what is in hand; a second signal exits at once");
            if job_set.is_bounded() && !job_set.is_finished() {
                tracing::warn!("the run was stopped before it had reached its end");
            }
        } else if !job_set.is_finished() && !self.is_disturbed() {
            for (job_set, _) in &self.job_sets {
                job_set.shortfall().into_iter().for_each(|error| job_set.fail(error));
            }
        }
        job_set.stop();
        self.wait(|_| job_set.is_finished());
        // At a low rate the last record comes well before the end, and the wait after it is part of the rate.
        if let Some((_, last)) = self.busy.as_mut().filter(|_| self.governor.is_some()) {
            *last = self.polled.0;
        }
        if self.warm_at.is_some() {
            tracing::warn!("the run ended within its warm-up, so it has no latencies");
        }
        self.end_interval();
    }

    pub fn wait(&mut self, mut is_over: impl FnMut(&Self) -> bool) {
        loop {
            let is_over = is_over(self);
            self.poll();
            if is_over {
                return;
            }
            // A short run is timed more finely.
            let until_tick = self.governor.as_ref().map_or(POLL, |(_, ticked_at)| *ticked_at + TICK - driver::now());
            std::thread::sleep(POLL.min(until_tick).min(self.elapsed() / 100).max(Duration::from_millis(1)));
        }
    }

    fn poll(&mut self) {
        let (now, (job_set, meter)) = (driver::now(), &self.job_sets[0]);
        let records = meter.records(job_set);
        let (polled_at, polled_records) = std::mem::replace(&mut self.polled, (now, records));
        // A router's first records show only when they commit, so its time counts from when it had partitions.
        if self.busy.is_none() && (records > 0 || job_set.gauge(Gauge::Ready) > 0) {
            self.busy = Some((polled_at, now));
        }
        if let Some((_, last)) = self.busy.as_mut().filter(|_| records > polled_records) {
            *last = now;
        }
        if self.warm_at.take_if(|warm_at| now >= *warm_at && !job_set.is_finished()).is_some() {
            (self.busy, self.left_out) = (Some((now, now)), (records, job_set.count(meter.bytes)));
        }
        self.steer(now);
        if (now - self.started_at).saturating_sub(self.timeline.end()) >= timeline::INTERVAL {
            self.end_interval();
        }
        if self.interval.is_some_and(|interval| now - self.shown.0 >= interval) {
            self.show(now, records);
        }
    }

    fn steer(&mut self, now: Time) {
        let job_set = &self.job_sets[0].0;
        let Some((governor, ticked_at)) = self.governor.as_mut().filter(|(_, ticked_at)| now - *ticked_at >= TICK)
        else {
            return;
        };
        let elapsed = now - std::mem::replace(ticked_at, now);
        // Shards that have finished are not live, and the last to finish has no more to send for that.
        if job_set.is_whole() {
            job_set.set_pace(governor.tick(elapsed, self.engine.active_shards(), |count| job_set.count(count)));
        }
    }

    /// Of the first job set, and of the last if it verifies. The routers between them know of no warm-up.
    pub fn totals(&self) -> Vec<Stats> {
        self.job_sets[..1].iter().chain(self.job_sets[1..].last()).map(|(job_set, _)| job_set.totals()).collect()
    }

    fn end_interval(&mut self) {
        let (job_set, meter) = &self.job_sets[0];
        let target = job_set.pace().map(|pace| pace.target_per_second);
        self.timeline.add(self.elapsed(), meter.records(job_set), target, &self.totals());
    }

    /// Closes the interval log, if there is one.
    pub fn finish_log(&mut self) -> Result<()> {
        self.end_interval();
        self.timeline.finish()
    }

    fn show(&mut self, now: Time, records: u64) {
        let (job_set, meter) = &self.job_sets[0];
        let totals = job_set.totals();
        let (shown_at, shown_records, shown_bytes) =
            std::mem::replace(&mut self.shown, (now, records, totals[meter.bytes]));
        let seconds = (now - shown_at).as_secs_f64();
        let mut parts = vec![
            format!("{:>4.0} s", self.elapsed().as_secs_f64()),
            format!("{:>9}/s", grouped((records.saturating_sub(shown_records) as f64 / seconds) as u64)),
            format!("{:>6.1} MiB/s", mebibytes(totals[meter.bytes].saturating_sub(shown_bytes) as f64) / seconds),
        ];
        parts.extend(
            self.job_sets.iter().map(|(job_set, meter)| format!("{} {}", grouped(meter.records(job_set)), meter.verb)),
        );
        parts.extend(
            meter
                .latency
                .and_then(|kind| totals.span(kind))
                .map(|latency| format!("p99 {}", span(latency.value_at_quantile(0.99)))),
        );
        parts.extend(self.warm_at.map(|_| "warming up".into()));
        parts.extend((totals[Gauge::Lag] > 0).then(|| format!("lag {}", grouped(totals[Gauge::Lag]))));
        let (active, shards) = (self.engine.active_shards(), self.layout.shards());
        parts
            .extend((active < shards && !job_set.is_finished()).then(|| format!("{active} of {shards} shards active")));
        if terminal::is_live() {
            terminal::redraw(&parts.join("  "));
        } else if records > shown_records {
            terminal::say(parts.join("  "));
        }
    }

    pub fn elapsed(&self) -> Duration {
        driver::now() - self.started_at
    }

    pub fn measured(&self) -> Measured {
        let (job_set, meter) = &self.job_sets[0];
        let seconds = self.busy.map_or(0.0, |(first, last)| (last - first).as_secs_f64());
        let per_second = |total: u64| if seconds > 0.0 { total as f64 / seconds } else { 0.0 };
        Measured {
            seconds,
            records_per_second: per_second(meter.records(job_set) - self.left_out.0),
            bytes_per_second: per_second(job_set.count(meter.bytes) - self.left_out.1),
        }
    }
}
