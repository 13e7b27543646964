//! `oms-engine audit`

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;

use super::Verdict;
use super::args::{ClusterArgs, FormatArgs, RangeArgs, RuleArgs, parse_id, parse_topic};
use super::table::print;
use super::terminal;
use crate::admin::Cluster;
use crate::audit::{AuditPlan, Findings, OffsetRun, audit};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::pipeline::{PriorityRoutes, errors_topic};
use crate::registry::{self, Caller};
use crate::report::summary::aligned;
use crate::report::units::counts;
use crate::report::{REPORT_VERSION, ReportFiles};
use crate::rules::Rules;

const RUNS_SHOWN: usize = 20;

/// Prove from the topics alone that each record of T is in the router's outputs once
#[derive(Args)]
pub(super) struct Audit {
    /// The router's input topic
    #[arg(long, value_name = "T", value_parser = parse_topic)]
    from: String,
    /// The routers' group. Without it, a record lost at the very end of a partition looks not routed yet, and
    /// every group's dead letters count
    #[arg(long, value_parser = parse_id)]
    group: Option<String>,
    /// The output topics, besides T.errors [default: those that the rules name, or T.high, T.normal, T.low]
    #[arg(long, value_name = "TOPIC", value_delimiter = ',', value_parser = parse_topic)]
    to: Vec<String>,
    /// The router changes no key, value or header, so an output that differs in those is of another record
    #[arg(long)]
    unchanged: bool,
    /// Memory for the input's fingerprints, at 8 bytes an offset. An input that needs more takes several passes
    #[arg(long, value_name = "BYTES", default_value_t = 128 << 20, value_parser = clap::value_parser!(u64).range(8..=1 << 40))]
    memory_bytes: u64,
    /// Write the findings to FILE.json
    #[arg(long, value_name = "FILE")]
    report: Vec<PathBuf>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    range: RangeArgs,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Serialize)]
struct Report<'a> {
    report_version: u32,
    command: &'static str,
    ok: bool,
    outputs: &'a [String],
    #[serde(flatten)]
    findings: &'a Findings,
}

impl Audit {
    pub fn run(self) -> Result<Verdict> {
        let config = self.cluster.config()?;
        let (files, (plan, findings)) = ReportFiles::create(&self.report)?.after("audit", || {
            let plan = self.plan(&config)?;
            let findings = audit(&config, &plan, terminal::reading_progress())?;
            check_usage(&plan, &findings)?;
            Ok((plan, findings))
        })?;
        let ok = findings.is_ok();
        terminal::say("");
        let printed = print(text(&plan, &findings));
        files.write(&Report {
            report_version: REPORT_VERSION,
            command: "audit",
            ok,
            outputs: &plan.outputs,
            findings: &findings,
        })?;
        printed.map(|()| if ok { Verdict::Good } else { Verdict::Bad })
    }

    fn plan(&self, config: &Config) -> Result<AuditPlan> {
        let selection = self.range.selection()?;
        let format =
            registry::attach(&self.format.for_reading()?, &self.format.complete(config.clone())?, Caller::Patient)?;
        let rules = self.rules.rules(&self.from, &format)?;
        if self.to.is_empty() && rules.as_ref().is_some_and(Rules::computes_topics) {
            return Err(Error::config("a rule computes its topic, so not all outputs are known", "List them by --to"));
        }
        if self.to.contains(&self.from) {
            return Err(Error::config("--to names the input", "List only the router's outputs"));
        }
        Ok(AuditPlan {
            input: self.from.clone(),
            selection,
            outputs: self.outputs(config, rules.as_ref())?,
            named_outputs: self.to.clone(),
            group: self.group.clone(),
            is_unchanged: self.unchanged,
            memory_bytes_max: self.memory_bytes as usize,
            rules: rules.map(|rules| (rules, format)),
        })
    }

    /// Topics that the user names must exist. Of the others, those that do not are taken as empty, if some route does.
    fn outputs(&self, config: &Config, rules: Option<&Rules>) -> Result<Vec<String>> {
        let routes = match rules {
            Some(rules) => rules.topics(),
            None if self.to.is_empty() => PriorityRoutes::new(&self.from).topics().to_vec(),
            None => Vec::new(),
        };
        let mut outputs = [&routes[..], &self.to, &[errors_topic(&self.from)]].concat();
        outputs.sort();
        outputs.dedup();

        let mut cluster = Cluster::connect(config)?;
        cluster.partition_count(&self.from)?;
        let mut missing = cluster.missing(&outputs)?;
        for topic in missing.extract_if(.., |topic| self.to.contains(topic)) {
            // A topic that was just made gets a moment to show.
            cluster.partition_count(&topic)?;
        }
        if self.to.is_empty() && !routes.is_empty() && routes.iter().all(|topic| missing.contains(topic)) {
            let cause = format_args!("none of the outputs exists: {}", routes.join(", "));
            return Err(Error::config(cause, "Give the router's --route or --routes, or list its outputs by --to"));
        }
        if !missing.is_empty() {
            tracing::warn!("taken as empty, since they do not exist: {}", missing.join(", "));
        }
        outputs.retain(|topic| !missing.contains(topic));
        Ok(outputs)
    }
}

/// Speaks up where the findings more likely come from the arguments than from the router.
fn check_usage(plan: &AuditPlan, found: &Findings) -> Result<()> {
    let groups = Vec::from_iter(found.failing_groups.iter().map(|group| format!("'{group}'"))).join(", ");
    let letters = format!("the dead letters of {groups} were counted");
    match (&plan.group, found.failing_groups.len(), found.duplicated) {
        (None, 2.., 1..) => {
            return Err(Error::config(format_args!("{letters}, and some repeat"), "Name one group by --group"));
        }
        (None, 2.., _) | (None, 1, 1..) => tracing::warn!("{letters}; give --group to count those of one group only"),
        _ => {}
    }
    if found.lost > 0 && found.verified == 0 && found.unmatched == 0 {
        tracing::warn!(
            "no input record is in {}; if the router writes elsewhere, give its rules or --to",
            plan.outputs.join(", ")
        );
    }
    Ok(())
}

fn text(plan: &AuditPlan, found: &Findings) -> String {
    let input = counts(
        &[(found.input, "records"), (found.verified, "verified"), (found.not_routed_yet, "not routed yet")],
        &[(found.dropped, "dropped by a rule"), (found.unchecked, "not checked")],
    );
    let faults = counts(
        &[(found.lost, "lost"), (found.duplicated, "duplicated"), (found.reordered, "reordered")],
        &[
            (found.mismatched, "mismatched"),
            (found.unmatched, "outputs without an input record"),
            (found.foreign, "outputs from elsewhere"),
            (found.other_groups, "records that failed in other groups"),
        ],
    );
    let mut rows = Vec::new();
    if !plan.selection.is_whole() {
        rows.extend(runs("range", &plan.input, &found.ranges));
    }
    rows.extend([("input", input), ("findings", faults)]);
    rows.extend(runs("missing", &plan.input, &found.missing.0));
    rows.extend(runs("repeated", &plan.input, &found.repeated.0));
    rows.push(("verdict", verdict(plan, found).into()));
    rows.extend(caveats(found).map(|caveat| ("", caveat)));
    aligned(&rows) + "\n"
}

fn runs(label: &'static str, topic: &str, runs: &[OffsetRun]) -> Vec<(&'static str, String)> {
    let lines = runs.iter().take(RUNS_SHOWN).map(|run| match run.last - run.first {
        0 => format!("{topic}-{} offset {}", run.partition, run.first),
        _ => format!("{topic}-{} offsets {} to {}", run.partition, run.first, run.last),
    });
    let more = (runs.len() > RUNS_SHOWN).then(|| "and more: --report lists them".to_owned());
    lines.chain(more).map(|line| (label, line)).collect()
}

fn verdict(plan: &AuditPlan, found: &Findings) -> &'static str {
    if found.has_faults() {
        "FAILED"
    } else if !found.is_ok() {
        "UNDECIDED"
    } else if found.held_back + found.outputs_held_back > 0 {
        "ok as far as the topics can be read"
    } else if found.not_routed_yet > 0 {
        "ok as far as routing has come"
    } else if found.input == 0 {
        "ok: there is no input record to check"
    } else {
        match (plan.selection.is_whole(), found.dropped) {
            (true, 0) => "ok: every input record is in the outputs once",
            (true, _) => "ok: every input record that no rule drops is in the outputs once",
            (false, 0) => "ok: every input record in the range is in the outputs once",
            (false, _) => "ok: every input record in the range that no rule drops is in the outputs once",
        }
    }
}

/// What the verdict does not cover, or cannot be understood without.
fn caveats(found: &Findings) -> impl Iterator<Item = String> {
    let caveats = [
        (found.held_back, "offsets of the input not checked: held back by an open transaction"),
        (found.outputs_held_back, "offsets of the outputs not checked: held back by an open transaction"),
        (found.mismatched, "records with only another record's output at that offset: was the input made again?"),
        (found.changed, "outputs with another key, value or headers: give --unchanged unless a step changes those"),
    ];
    caveats.into_iter().filter(|(count, _)| *count > 0).map(|caveat| counts(&[caveat], &[]))
}
