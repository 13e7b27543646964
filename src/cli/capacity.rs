//! `oms-engine capacity`: trials at fixed rates, each on fresh shards and connections.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use clap::Args;
use serde::Serialize;

use super::Verdict;
use super::args::{
    ClusterArgs, CreateArgs, EngineArgs, FormatArgs, SendingArgs, ShapeArgs, SubjectArgs, WorkersArgs, parse_duration,
    parse_rate, parse_topic,
};
use super::progress::{self, Shown};
use super::signals;
use super::terminal::say;
use crate::admin::Cluster;
use crate::config::Config;
use crate::control::capacity::{Cause, Evidence, Limit, Search, Slo};
use crate::control::{RATE_MAX, RatePlan};
use crate::engine::{Drive, Interrupt, Layout, Measured, jobs};
use crate::error::{Error, ErrorKind, Result};
use crate::report::summary::aligned;
use crate::report::units::{self, grouped, mebibytes, rounded, span};
use crate::report::{About, Chart, Contents, Figure, Row, Series, Workload};
use crate::report::{Percentiles, REPORT_VERSION, ReportFiles, cpu_time, first_error};
use crate::scenario::{GroupSpec, LoadSpec, Phase, PhaseKind, Roles, Scenario, Site, Topics, coordinate};
use crate::stats::{Count, Span, Stats};
use crate::workload::{LoadPlan, Schedule, Shape};

const SECONDS_PER_DAY: f64 = 86_400.0;
/// The part of its rate that a throttled trial must achieve. Under a loose SLO, buffers could hide the rest.
const SUSTAINED: f64 = 0.95;

/// Find the highest rate at which a topic holds a latency SLO, and what limits it
#[derive(Args)]
pub(super) struct Capacity {
    /// The topic to send to
    #[arg(short, long, value_parser = parse_topic)]
    topic: String,
    /// A bound on latency: 'p99<20ms' to the acknowledgement, or 'e2e-p99<50ms' to a consumer group. May be repeated
    #[arg(long, required = true, value_delimiter = ',')]
    slo: Vec<Slo>,
    /// Fail unless at least N records per second hold the SLO. N itself is always tried
    #[arg(long, value_name = "N", value_parser = parse_rate)]
    require: Option<f64>,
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
    workers: WorkersArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

/// What all trials share.
struct Rig {
    config: Config,
    layout: Layout,
    shape: Shape,
    interrupt: Interrupt,
    about: About,
    cluster: Cluster,
    site: Site,
}

/// What a trial has measured.
struct Sample {
    /// Of the producers, and then of any consumers.
    totals: Vec<Stats>,
    measured: Measured,
    cpu_share: f64,
    /// Whether consumers found a record lost, repeated or out of order.
    has_faults: bool,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    end_to_end_us: Option<Percentiles>,
    #[serde(skip)]
    has_faults: bool,
    /// Of each SLO's percentile.
    #[serde(skip)]
    readings: Vec<Option<f64>>,
}

#[derive(Serialize)]
struct CapacityReport {
    report_version: u32,
    command: &'static str,
    ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    about: About,
    cores: Vec<usize>,
    shards: usize,
    driver: String,
    config: BTreeMap<String, String>,
    slo: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    required_per_second: Option<f64>,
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
        self.check_goals()?;
        let config = self.format.complete(self.cluster.config()?)?;
        config.validate_producing()?;
        let layout = self.engine.layout(&config, usize::MAX)?;
        let format = self.shape.format(&self.format)?;
        let mut shape = Shape { generators: layout.shards(), ..self.shape.shape(format)? };
        if self.duration.as_secs_f64() * self.throughput.min(self.max_throughput.unwrap_or(RATE_MAX)) < 1.0 {
            return Err(Error::config("the first trial would measure no record", "Raise --duration or --throughput"));
        }
        shape.template = self.shape.template(&self.format, &self.subjects, &self.topic, &config)?;
        let workload = self
            .shape
            .describe(&shape, format, Workload::default())
            .with("duration_seconds", self.duration.as_secs_f64())
            .with("warmup_seconds", self.warmup.as_secs_f64());
        let (files, (about, cluster, site)) = ReportFiles::create(&self.engine.report)?.after("capacity", || {
            let topics = std::slice::from_ref(&self.topic);
            let mut cluster = Cluster::connect(&config)?;
            self.create.provide(&mut cluster, topics, CreateArgs::DEFAULT_PARTITIONS)?;
            let site = self.workers.site(&config, layout.clone())?;
            Ok((About::gather(&mut cluster, topics, workload), cluster, site))
        })?;
        let mut rig = Rig { config, layout, shape, interrupt: signals::catch()?, about, cluster, site };
        let mut trials = Vec::new();
        let limit = self.search(&mut rig, &mut trials);

        let failure = limit.as_ref().err().cloned();
        let report = self.report(&rig, trials, limit);
        let contents = Contents {
            rows: self.rows(&report),
            about: report.about.rows(),
            figures: self.curve(&report.trials).into_iter().collect(),
            ..Contents::default()
        };
        // A reader that has gone away is no reason to lose the report.
        let _ = writeln!(std::io::stdout(), "{}", aligned(&contents.rows));
        let written = files.write_with(&report, &contents);
        first_error(failure.map_or(Ok(()), Err), written)?;
        Ok(if report.ok { Verdict::Good } else { Verdict::Bad })
    }

    fn check_goals(&self) -> Result<()> {
        if let Some(slo) = self.slo.iter().find(|slo| matches!(slo, Slo::Rate { .. })) {
            let cause = format_args!("capacity searches for the rate, so '{slo}' cannot be its SLO");
            return Err(Error::config(cause, format_args!("Give --require {}, and an --slo on latency", slo.bound())));
        }
        if self.is_scenario() && self.sending.is_given() {
            let cause = "trials on workers, or with an end-to-end SLO, have no transactions and no adaptive batches";
            return Err(Error::config(cause, "Leave out --transactional-id and --batch-sizing"));
        }
        match self.require.zip(self.max_throughput) {
            Some((required, ceiling)) if required > ceiling => Err(Error::config(
                format_args!("--require {required} is above --max-throughput {ceiling}, so it cannot be met"),
                "Lower it, or raise --max-throughput",
            )),
            _ => Ok(()),
        }
    }

    fn search(&self, rig: &mut Rig, trials: &mut Vec<Trial>) -> Result<Limit> {
        let mut search = Search::new(self.throughput, self.max_throughput.unwrap_or(RATE_MAX)).requiring(self.require);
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

    fn is_end_to_end(&self) -> bool {
        self.slo.iter().any(Slo::is_end_to_end)
    }

    fn is_scenario(&self) -> bool {
        self.workers.is_given() || self.is_end_to_end()
    }

    /// Every shard has a producer, and for an end-to-end SLO a consumer.
    fn run_scenario(&self, rig: &mut Rig, rate: f64) -> Result<Sample> {
        let Rig { config, site, cluster, interrupt, .. } = rig;
        site.gather(cluster, interrupt)?;
        let group = GroupSpec { name: "readers".into(), consumers_per_topic: site.shards() };
        let load = LoadSpec {
            name: "capacity".into(),
            topics: Topics::Existing(vec![self.topic.clone()]),
            producers_per_topic: site.shards(),
            rate: Some(Schedule::steady(rate)),
            shape: rig.shape.clone(),
            groups: Vec::from_iter(self.is_end_to_end().then_some(group)),
        };
        let trial = Phase { name: "trial".into(), kind: PhaseKind::Timed(self.duration), rates: Vec::new() };
        let mut scenario = Scenario { name: "capacity".into(), loads: vec![load], phases: vec![trial] };
        scenario.add_warmup(self.warmup);
        let roles = Roles::new(scenario);
        roles.check()?;
        let mut observer = progress::scenario_observer(interrupt.clone(), Shown::WhereErasable);
        let outcome = coordinate(&roles, site, cluster, config, interrupt, &mut observer)?;
        outcome.failure.filter(|_| !interrupt.is_raised()).map_or(Ok(()), Err)?;
        // The busiest host is the one that limits the rate.
        let per_core =
            outcome.workers.iter().map(|worker| worker.cpu_seconds / worker.cores.max(1) as f64).reduce(f64::max);
        let cpu_seconds = per_core.unwrap_or(outcome.cpu_seconds / rig.layout.used_cores().len() as f64);
        Ok(Sample {
            totals: outcome.measurements.totals,
            measured: outcome.measurements.measured,
            cpu_share: cpu_seconds / (self.warmup + self.duration).as_secs_f64(),
            has_faults: outcome.verdict.total.is_some_and(|total| total.has_faults()),
        })
    }

    fn run_load(&self, rig: &Rig, rate: f64) -> Result<Sample> {
        let topics = vec![self.topic.clone()];
        let warmup = self.warmup;
        let duration = Some(self.duration);
        let whole = LoadPlan { topics, warmup, duration, is_schedule: true, ..LoadPlan::default() };
        let plans = self.sending.share(&whole, rig.layout.shards());
        let job_set = jobs::generators(rig.config.split(plans.len()), plans, rig.shape.clone(), None);
        let job_sets = vec![job_set.clone()];
        let mut run =
            progress::start(rig.layout.clone(), &rig.config, job_sets, rig.interrupt.clone(), Shown::WhereErasable)?;
        run.begin_load(
            Drive { rate: Some(RatePlan::fixed(rate)), warmup, ..Drive::default() },
            rig.config.connect_timeout,
        );
        let cpu_before = cpu_time();
        run.run_to_end(|_| false);
        job_set.failure().cloned().map_or(Ok(()), Err)?;
        let cpu_share =
            (cpu_time() - cpu_before).div_duration_f64(run.elapsed()) / rig.layout.used_cores().len() as f64;
        Ok(Sample { totals: run.totals(), measured: run.measured(), cpu_share, has_faults: false })
    }

    fn trial(&self, rig: &mut Rig, rate: f64) -> Result<(Trial, Evidence)> {
        let Sample { mut totals, measured, cpu_share, has_faults } =
            if self.is_scenario() { self.run_scenario(rig, rate)? } else { self.run_load(rig, rate)? };
        if rig.interrupt.is_raised() {
            let cause = "the search was interrupted, so a higher rate may hold";
            return Err(Error::new(ErrorKind::Stopped, cause, "Go on from the best rate with --throughput"));
        }

        let readings = Vec::from_iter(self.slo.iter().map(|slo| slo.read(&totals, None)));
        let end_to_end_us = totals.iter().find_map(|totals| totals.span(Span::EndToEnd)).map(Percentiles::from);
        let totals = totals.swap_remove(0);
        let latency = totals.span(Span::Acknowledgement);
        let missing: u64 = [Count::Unsent, Count::Unknown, Count::SequenceGaps].map(|count| totals[count]).iter().sum();
        let is_sustained = totals[Count::ThrottleMillis] == 0 || measured.records_per_second >= SUSTAINED * rate;
        let trial = Trial {
            target_per_second: rate,
            records_per_second: measured.records_per_second,
            bytes_per_second: measured.bytes_per_second,
            holds: missing == 0
                && !has_faults
                && is_sustained
                && self.slo.iter().zip(&readings).all(|(slo, reading)| reading.is_some_and(|micros| slo.holds(micros))),
            unsent: totals[Count::Unsent],
            throttle_ms: totals[Count::ThrottleMillis],
            cpu_share,
            latency_us: latency.map(Percentiles::from),
            end_to_end_us,
            has_faults,
            readings,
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
            ok: best.is_some() && limit.is_ok() && self.require.is_none_or(|required| rate >= required),
            error: limit.as_ref().err().map(Error::to_string),
            about: rig.about.clone(),
            cores: rig.layout.used_cores(),
            shards: rig.site.shards(),
            driver: rig.layout.driver.to_string(),
            config: rig.config.effective(),
            slo: self.slo.iter().map(Slo::to_string).collect(),
            required_per_second: self.require,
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
            self.slo
                .iter()
                .zip(&trial.readings)
                .filter_map(|(slo, micros)| Some(format!("{} {:>8}", slo.name(), span((*micros)? as u64)))),
        );
        parts.push(format!("CPU {:>3.0}%", 100.0 * trial.cpu_share));
        parts.extend((trial.throttle_ms > 0).then(|| format!("throttled {}", span(1_000 * trial.throttle_ms))));
        parts.extend((trial.unsent > 0).then(|| format!("{} never sent", grouped(trial.unsent))));
        parts.extend(trial.has_faults.then(|| "records lost, duplicated or reordered".into()));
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
        rows.extend(self.require.map(|required| {
            (
                "required",
                format!("{} records/s: {}", units::rate(required), if rate >= required { "met" } else { "NOT MET" }),
            )
        }));
        rows.extend(report.limit.iter().map(|Limit { cause, evidence }| {
            let name = match cause {
                Cause::Quota => "a quota",
                Cause::Cpu if self.workers.is_given() => "a worker's CPU",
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
            let reading = |trial: &Trial| Some((trial.target_per_second, trial.readings[index]? / 1e3));
            let bound = |trial: &Trial| (trial.target_per_second, slo.bound() / 1e3);
            [
                Series::new(&slo.name(), trials.iter().filter_map(reading)),
                Series::new(&slo.to_string(), trials.iter().map(bound)),
            ]
        });
        let svg = Chart::lines("records/s", "ms").svg(&series.collect::<Vec<_>>())?;
        Some(Figure { title: "Latency by rate", svg })
    }
}
