//! `oms-engine capacity`: trials at fixed rates, each on fresh shards and connections.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use clap::Args;
use serde::Serialize;

use super::Verdict;
use super::args::{
    ClusterArgs, CreateArgs, EngineArgs, FormatArgs, RATE_MAX, SendingArgs, ShapeArgs, SubjectArgs, parse_duration,
    parse_rate, parse_topic,
};
use super::progress::{self, Shown};
use super::signals;
use super::terminal::say;
use crate::admin::Cluster;
use crate::config::Config;
use crate::control::RatePlan;
use crate::control::capacity::{Cause, Evidence, Limit, Search, Slo};
use crate::engine::{Drive, Interrupt, Layout, jobs};
use crate::error::{Error, ErrorKind, Result};
use crate::report::summary::aligned;
use crate::report::units::rounded;
use crate::report::units::{grouped, mebibytes, span};
use crate::report::{Chart, Series};
use crate::report::{Contents, Figure, Row};
use crate::report::{Percentiles, REPORT_VERSION, ReportFiles, cpu_time, first_error};
use crate::stats::{Count, Span};
use crate::workload::{LoadPlan, Shape};

const SECONDS_PER_DAY: f64 = 86_400.0;
/// The part of its rate that a throttled trial must achieve. Under a loose SLO, buffers could hide the rest.
const SUSTAINED: f64 = 0.95;

/// Find the highest rate at which a topic holds a latency SLO, and what limits it
#[derive(Args)]
pub(super) struct Capacity {
    /// The topic to send to
    #[arg(short, long, value_parser = parse_topic)]
    topic: String,
    /// A bound on acknowledgement latency, such as 'p99<20ms'. May be repeated
    #[arg(long, required = true, value_delimiter = ',')]
    slo: Vec<Slo>,
    /// Records per second in the first trial
    #[arg(long, value_name = "N", default_value_t = 1_000.0, value_parser = parse_rate)]
    throughput: f64,
    /// Try no rate above this
    #[arg(long, value_name = "N", value_parser = parse_rate)]
    max_throughput: Option<f64>,
    /// For how long each trial is measured. With its warm-up, it must outlast the brokers' quota window
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    duration: Duration,
    /// For how long each trial runs before it is measured
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_duration)]
    warmup: Duration,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    subjects: SubjectArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    sending: SendingArgs,
    #[command(flatten)]
    shape: ShapeArgs,
    #[command(flatten)]
    create: CreateArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

/// What all trials share.
struct Rig {
    config: Config,
    layout: Layout,
    shape: Shape,
    interrupt: Interrupt,
}

#[derive(Serialize)]
struct Trial {
    target_per_second: f64,
    records_per_second: f64,
    bytes_per_second: f64,
    holds: bool,
    unsent: u64,
    throttle_ms: u64,
    cpu_share: f64,
    latency_us: Option<Percentiles>,
    /// Of each SLO's percentile.
    #[serde(skip)]
    readings: Vec<u64>,
}

#[derive(Serialize)]
struct CapacityReport {
    report_version: u32,
    command: &'static str,
    ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    cores: Vec<usize>,
    shards: usize,
    driver: String,
    config: BTreeMap<String, String>,
    slo: Vec<String>,
    /// The highest rate that held, or zero.
    records_per_second: f64,
    bytes_per_second: f64,
    records_per_day: f64,
    limit: Option<Limit>,
    /// By rate.
    trials: Vec<Trial>,
}

impl Capacity {
    pub fn run(self) -> Result<Verdict> {
        let config = self.format.complete(self.cluster.config()?)?;
        config.validate_producing()?;
        let layout = self.engine.layout(&config, usize::MAX)?;
        let mut shape = Shape { generators: layout.shards(), ..self.shape.shape(self.shape.format(&self.format)?)? };
        if self.duration.as_secs_f64() * self.throughput.min(self.max_throughput.unwrap_or(RATE_MAX)) < 1.0 {
            return Err(Error::config("the first trial would measure no record", "Raise --duration or --throughput"));
        }
        shape.template = self.shape.template(&self.format, &self.subjects, &self.topic, &config)?;
        let (files, _) = ReportFiles::create(&self.engine.report)?.after("capacity", || {
            let topics = std::slice::from_ref(&self.topic);
            self.create.provide(&mut Cluster::connect(&config)?, topics, CreateArgs::DEFAULT_PARTITIONS)
        })?;
        let rig = Rig { config, layout, shape, interrupt: signals::catch()? };
        let mut trials = Vec::new();
        let limit = self.search(&rig, &mut trials);

        let failure = limit.as_ref().err().cloned();
        let report = self.report(&rig, trials, limit);
        let contents = Contents { rows: self.rows(&report), figures: self.curve(&report.trials).into_iter().collect() };
        // A reader that has gone away is no reason to lose the report.
        let _ = writeln!(std::io::stdout(), "{}", aligned(&contents.rows));
        let written = files.write_with(&report, &contents);
        first_error(failure.map_or(Ok(()), Err), written)?;
        Ok(if report.ok { Verdict::Good } else { Verdict::Bad })
    }

    fn search(&self, rig: &Rig, trials: &mut Vec<Trial>) -> Result<Limit> {
        let mut search = Search::new(self.throughput, self.max_throughput.unwrap_or(RATE_MAX));
        let mut held = None;
        let mut broken = None;
        while let Some(rate) = search.next_rate() {
            if trials.last().is_some_and(|last| last.throttle_ms > 0) {
                self.rest(&rig.interrupt);
            }
            let (trial, evidence) = self.trial(rig, rate)?;
            say(self.describe(&trial));
            search.note(rate, trial.holds);
            *if trial.holds { &mut held } else { &mut broken } = Some(evidence);
            trials.push(trial);
        }
        Ok(match broken {
            Some(broken) => Limit::find(&broken, held.as_ref()),
            None => Limit { cause: Cause::MaxThroughput, evidence: "every rate up to it held the SLO".into() },
        })
    }

    /// Brokers would hold the last trial's bytes against the next, until they have left the quota window.
    fn rest(&self, interrupt: &Interrupt) {
        let began = Instant::now();
        while began.elapsed() < self.warmup.saturating_add(self.duration) && !interrupt.is_raised() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn trial(&self, rig: &Rig, rate: f64) -> Result<(Trial, Evidence)> {
        let topic = self.topic.clone();
        let warmup = self.warmup;
        let duration = Some(self.duration);
        let whole = LoadPlan { topic, warmup, duration, is_schedule: true, ..LoadPlan::default() };
        let plans = self.sending.share(&whole, rig.layout.shards());
        let job_set = jobs::generators(rig.config.split(plans.len()), plans, rig.shape.clone(), None);
        let job_sets = vec![job_set.clone()];
        let mut run =
            progress::start(rig.layout.clone(), &rig.config, job_sets, rig.interrupt.clone(), Shown::WhereErasable)?;
        run.begin_load(Drive { rate: Some(RatePlan::fixed(rate)), warmup, log: None }, rig.config.connect_timeout);
        let cpu_before = cpu_time();
        run.run_to_end(|_| false);
        job_set.failure().cloned().map_or(Ok(()), Err)?;
        if rig.interrupt.is_raised() {
            let cause = "the search was interrupted, so a higher rate may hold";
            return Err(Error::new(ErrorKind::Stopped, cause, "Go on from the best rate with --throughput"));
        }

        let cpu_share =
            (cpu_time() - cpu_before).div_duration_f64(run.elapsed()) / rig.layout.used_cores().len() as f64;
        let totals = job_set.totals();
        let measured = run.measured();
        let latency = totals.span(Span::Acknowledgement);
        let missing: u64 = [Count::Unsent, Count::Unknown, Count::SequenceGaps].map(|count| totals[count]).iter().sum();
        let is_sustained = totals[Count::ThrottleMillis] == 0 || measured.records_per_second >= SUSTAINED * rate;
        let trial = Trial {
            target_per_second: rate,
            records_per_second: measured.records_per_second,
            bytes_per_second: measured.bytes_per_second,
            holds: missing == 0
                && is_sustained
                && latency.is_some_and(|micros| self.slo.iter().all(|slo| slo.holds(micros))),
            unsent: totals[Count::Unsent],
            throttle_ms: totals[Count::ThrottleMillis],
            cpu_share,
            latency_us: latency.map(Percentiles::from),
            readings: self.slo.iter().filter_map(|slo| Some(slo.read(latency?))).collect(),
        };
        Ok((trial, Evidence { rate, totals, cpu_share }))
    }

    fn report(&self, rig: &Rig, mut trials: Vec<Trial>, limit: Result<Limit>) -> CapacityReport {
        trials.sort_by(|a, b| a.target_per_second.total_cmp(&b.target_per_second));
        let best = trials.iter().rfind(|trial| trial.holds);
        let rate = best.map_or(0.0, |best| best.target_per_second);
        CapacityReport {
            report_version: REPORT_VERSION,
            command: "capacity",
            ok: best.is_some() && limit.is_ok(),
            error: limit.as_ref().err().map(Error::to_string),
            cores: rig.layout.used_cores(),
            shards: rig.layout.shards(),
            driver: rig.layout.driver.to_string(),
            config: rig.config.effective(),
            slo: self.slo.iter().map(Slo::to_string).collect(),
            records_per_second: rate,
            bytes_per_second: best.map_or(0.0, |best| best.bytes_per_second),
            records_per_day: (rate * SECONDS_PER_DAY).round(),
            limit: limit.ok(),
            trials,
        }
    }

    fn describe(&self, trial: &Trial) -> String {
        let verdict = if trial.holds { "holds " } else { "breaks" };
        let mut parts = vec![format!("{:>11}/s {verdict}", rounded(trial.target_per_second))];
        parts.extend(trial.latency_us.map(|latency| format!("median {:>8}", span(latency.p50))));
        parts.extend(
            self.slo.iter().zip(&trial.readings).map(|(slo, micros)| format!("{} {:>8}", slo.name(), span(*micros))),
        );
        parts.push(format!("CPU {:>3.0}%", 100.0 * trial.cpu_share));
        parts.extend((trial.throttle_ms > 0).then(|| format!("throttled {}", span(1_000 * trial.throttle_ms))));
        parts.extend((trial.unsent > 0).then(|| format!("{} never sent", grouped(trial.unsent))));
        parts.join("  ")
    }

    fn rows(&self, report: &CapacityReport) -> Vec<Row> {
        let labels = std::iter::once("trials").chain(std::iter::repeat(""));
        let mut rows: Vec<_> = labels.zip(report.trials.iter().map(|trial| self.describe(trial))).collect();
        let rate = report.records_per_second;
        let slo = report.slo.join(" and ");
        if rate > 0.0 {
            let volume = mebibytes(report.bytes_per_second);
            rows.push(("capacity", format!("{} records/s, {volume:.1} MiB/s, within {slo}", rounded(rate))));
            rows.push(("per day", format!("{} records", rounded(report.records_per_day))));
        } else {
            rows.push(("capacity", format!("no rate that was tried holds {slo}")));
        }
        rows.extend(report.limit.iter().map(|Limit { cause, evidence }| {
            let name = match cause {
                Cause::Quota => "a quota",
                Cause::Cpu => "this process's CPU",
                Cause::Pool => "the buffer pool",
                Cause::Partition => "one partition",
                Cause::Broker => "one broker",
                Cause::MaxThroughput => "--max-throughput",
                Cause::Unknown => "cannot tell",
            };
            ("limit", format!("{name}: {evidence}"))
        }));
        rows
    }

    fn curve(&self, trials: &[Trial]) -> Option<Figure> {
        let series = self.slo.iter().enumerate().flat_map(|(index, slo)| {
            let reading = |trial: &Trial| Some((trial.target_per_second, *trial.readings.get(index)? as f64 / 1e3));
            let bound = |trial: &Trial| (trial.target_per_second, slo.bound.as_secs_f64() * 1e3);
            [
                Series::new(&slo.name(), trials.iter().filter_map(reading)),
                Series::new(&slo.to_string(), trials.iter().map(bound)),
            ]
        });
        let svg = Chart::lines("records/s", "ms").svg(&series.collect::<Vec<_>>())?;
        Some(Figure { title: "Latency by rate", svg })
    }
}
