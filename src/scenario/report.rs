//! A scenario's outcome as a report. Field names are part of the product's promise: add, never rename.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::coordinator::Outcome;
use super::hosts::LoadFigures;
use super::plan::{LoadSpec, Phase, PhaseKind, Topics};
use super::recorder::{PhaseFigures, measure};
use super::roles::Roles;
use super::workers::WorkerFigures;
use crate::config::Config;
use crate::report::units::{counts, grouped, mebibytes, rounded, span};
use crate::report::{MarkKind, Percentiles, Produced, Report, Row, Section, Table, Workload};
use crate::stats::{Count, Span};

#[derive(Serialize)]
struct LoadReport {
    acknowledged: u64,
    unsent: u64,
    records_per_second: f64,
    bytes_per_second: f64,
    latency_us: Option<Percentiles>,
}

impl Outcome {
    pub fn report(mut self, roles: &Roles, config: &Config) -> Report {
        let loads = roles.scenario.loads.iter().zip(&self.loads);
        for (load, figures) in loads.clone() {
            for (group, consumed) in figures.consumed.iter().enumerate() {
                self.verdict.time_group(&roles.group_name(load, group), consumed);
            }
        }
        let loads = loads_section(loads, self.measurements.measured.seconds);
        let produced = Produced::from(&self.measurements.totals[0]);
        let mut report =
            Report { produced: Some(produced), ..Report::from_measurements("run", self.measurements, config) };
        for phase in &self.phases {
            report.marks.add(Duration::from_secs_f64(phase.at_seconds), MarkKind::Phase, &phase.name);
        }
        report.sections.extend([Section::new("complete", &self.is_complete), phases_section(&self.phases), loads]);
        if !self.workers.is_empty() {
            report.cpu_seconds = self.cpu_seconds;
            report.peak_memory_bytes = None;
            report.sections.extend(workers_sections(&self.workers));
        }
        self.verdict.add_to(&mut report);
        report
    }
}

fn loads_section<'a>(loads: impl Iterator<Item = (&'a LoadSpec, &'a LoadFigures)>, seconds: f64) -> Section {
    let loads = BTreeMap::from_iter(loads.map(|(load, LoadFigures { produced, .. })| {
        let measured = measure(produced, seconds);
        let report = LoadReport {
            acknowledged: produced[Count::Acknowledged],
            unsent: produced[Count::Unsent],
            records_per_second: measured.records_per_second,
            bytes_per_second: measured.bytes_per_second,
            latency_us: produced.span(Span::Acknowledgement).map(Into::into),
        };
        (&load.name, report)
    }));
    let section = Section::new("loads", &loads);
    if loads.len() == 1 {
        return section;
    }
    loads.iter().fold(section, |section, (name, load)| {
        let latency = load.latency_us.map(|latency| format!(", p99 {}", span(latency.p99))).unwrap_or_default();
        let volume = mebibytes(load.bytes_per_second);
        section
            .row("load", format!("{name}: {} records/s, {volume:.1} MiB/s{latency}", rounded(load.records_per_second)))
    })
}

fn phases_section(phases: &[PhaseFigures]) -> Section {
    let p99 = |latency: Option<Percentiles>| latency.map_or("-".into(), |latency| span(latency.p99));
    let section = Section::new("phases", &phases);
    if phases.len() < 2 {
        return section;
    }
    phases.iter().fold(section, |section, phase| {
        let text = format!(
            "{}: {:.1} s, {} acknowledged/s, {} consumed/s, p99 {}, end to end {}",
            phase.name,
            phase.seconds,
            rounded(phase.records_per_second),
            rounded(phase.consumed_per_second),
            p99(phase.latency_us),
            p99(phase.end_to_end_us)
        );
        section.row("phase", text)
    })
}

fn workers_sections(workers: &[WorkerFigures]) -> [Section; 2] {
    let clock = |worker: &WorkerFigures| {
        let sign = if worker.clock_offset_us < 0 { '-' } else { '+' };
        format!("{sign}{} ± {}", span(worker.clock_offset_us.unsigned_abs()), span(worker.clock_uncertainty_us))
    };
    let cells = workers.iter().map(|worker| {
        let standing = if worker.complete { "complete" } else { "INCOMPLETE" }.into();
        vec![
            worker.name.clone(),
            standing,
            worker.share.clone(),
            grouped(worker.acknowledged),
            grouped(worker.consumed),
            clock(worker),
        ]
    });
    let table = Table::new("Workers", &["worker", "", "share", ">acknowledged", ">consumed", ">clock"], cells);
    let section = workers.iter().fold(Section::new("workers", &workers).table(table), |section, worker| {
        let records = counts(&[(worker.acknowledged, "acknowledged"), (worker.consumed, "consumed")], &[]);
        let standing = if worker.complete { String::new() } else { format!("; INCOMPLETE, with {}", worker.share) };
        section.row("worker", format!("{}: {records}, clock {}{standing}", worker.name, clock(worker)))
    });
    // A record's time has the errors of two clocks: its producer's and its consumer's.
    let mut uncertainties = Vec::from_iter(workers.iter().map(|worker| worker.clock_uncertainty_us));
    uncertainties.sort_unstable();
    let uncertainty = uncertainties.iter().rev().take(2).fold(0_u64, |sum, micros| sum.saturating_add(*micros));
    let clocks = Section::new("end_to_end_uncertainty_us", &uncertainty);
    [section, clocks.row("clocks", format!("end-to-end latencies are right to within {}", span(uncertainty)))]
}

/// What is to run.
impl Roles {
    pub fn workload(&self) -> Workload {
        let load = |load: &LoadSpec| {
            let groups = load.groups.iter().map(|group| (&group.name, group.consumers_per_topic));
            json!({
                "name": load.name,
                "topics": load.topics.count(),
                "producers_per_topic": load.producers_per_topic,
                "consumers_per_topic": BTreeMap::from_iter(groups),
                "topics_per_client": load.topics.count() / load.bundles(),
                "rate": load.rate,
                "records": Workload::default().with_shape(&load.shape),
            })
        };
        Workload::default()
            .with("scenario", &self.scenario.name)
            .with("loads", Value::from_iter(self.scenario.loads.iter().map(load)))
            .with("phases", Vec::from_iter(self.scenario.phases.iter().map(|phase| self.describe_phase(phase))))
    }

    pub fn plan_rows(&self) -> Vec<Row> {
        let mut rows = vec![("scenario", self.scenario.name.clone())];
        for load in &self.scenario.loads {
            let topics = match &load.topics {
                Topics::New { count, partitions, .. } => {
                    format!(
                        "{} of {}",
                        counts(&[(*count as u64, "topics")], &[]),
                        counts(&[(u64::from(*partitions), "partitions")], &[])
                    )
                }
                Topics::Existing(names) => format!("existing {}", crate::printable::listed(names)),
            };
            let records = match load.shape.template {
                Some(_) => "from a template".into(),
                None => format!("about {} bytes each", grouped(load.shape.mean_content_bytes() as u64)),
            };
            let rate =
                load.rate.as_ref().map_or("as fast as latency allows".into(), |rate| format!("{rate} records/s"));
            rows.push(("load", format!("{}: {topics}, {rate}, {records}", load.name)));
            let consumers = load.groups.iter().map(|group| load.bundles() * group.consumers_per_topic).sum::<usize>();
            let clients = [(load.producers(), "producers"), (load.groups.len(), "groups"), (consumers, "consumers")];
            let mut text = counts(&clients.map(|(count, label)| (count as u64, label)), &[]);
            if load.bundles() < load.topics.count() {
                text +=
                    &format!("; each client serves {} topics", grouped((load.topics.count() / load.bundles()) as u64));
            }
            rows.push(("", text));
        }
        rows.extend(self.scenario.phases.iter().map(|phase| ("phase", self.describe_phase(phase))));
        rows
    }

    fn describe_phase(&self, phase: &Phase) -> String {
        let mut text = match phase.kind {
            PhaseKind::Warmup(length) => {
                format!("{}: {}, not measured", phase.name, humantime::format_duration(length))
            }
            PhaseKind::Timed(length) => format!("{}: {}", phase.name, humantime::format_duration(length)),
            PhaseKind::Backlog { bytes } => {
                format!("{}: until {:.1} MiB wait to be read", phase.name, mebibytes(bytes as f64))
            }
            PhaseKind::Drain { ratio } => {
                format!("{}: until {}% of the backlog is read", phase.name, (1e4 * ratio).round() / 1e2)
            }
        };
        for (load, rate) in self.scenario.loads.iter().zip(&phase.rates) {
            text.extend(rate.as_ref().map(|rate| format!(", {} at {rate} records/s", load.name)));
        }
        text
    }
}
