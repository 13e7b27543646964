//! `oms-engine audit`

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;

use super::Verdict;
use super::args::{ClusterArgs, FormatArgs, RangeArgs, RuleArgs, Sources, parse_id, parse_topic};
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
use crate::report::{About, Contents, REPORT_VERSION, ReportFiles, Workload};
use crate::rules::{Rules, Scope};

const RUNS_SHOWN: usize = 20;

/// Prove from the topics alone that each record of T is in the router's outputs once
#[derive(Args)]
pub(super) struct Audit {
    /// The router's input topic, or several as a,b
    #[arg(long, value_name = "T", value_parser = Sources::parse)]
    from: Sources,
    /// The routers' group. Without it, a record lost at the very end of a partition looks not routed yet, and
    /// every group's dead letters count
    #[arg(long, value_parser = parse_id)]
    group: Option<String>,
    /// The output topics, besides T.errors [default: those that the rules name, or T.high, T.normal, T.low]
    #[arg(long, value_name = "TOPIC", value_delimiter = ',', value_parser = parse_topic)]
    to: Vec<String>,
    /// The router changes no key, value or header, so an output that differs in those is of another record
    #[arg(long, conflicts_with_all = ["set", "redact"])]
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
    about: &'a About,
    outputs: &'a [String],
    #[serde(flatten)]
    findings: &'a Findings,
    /// If there are several, the findings above are their sums.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    parts: Vec<Part<'a>>,
}

/// The audit of one input, and of one route if the rules make copies.
#[derive(Serialize)]
struct Part<'a> {
    from: &'a str,
    to: Option<&'a str>,
    #[serde(flatten)]
    findings: &'a Findings,
}

impl Audit {
    pub fn run(self) -> Result<Verdict> {
        let config = self.cluster.config()?;
        let (files, (about, audits)) = ReportFiles::create(&self.report)?.after("audit", || {
            let run = |plan: AuditPlan| {
                let findings = audit(&config, &plan, terminal::reading_progress())?;
                check_usage(&plan, &findings).map(|()| (plan, findings))
            };
            let plans = self.plans(&config)?;
            let topics = BTreeSet::from_iter(plans.iter().flat_map(|plan| plan.outputs.iter().chain([&plan.input])));
            let topics = Vec::from_iter(topics.into_iter().cloned());
            let about = About::gather(&mut Cluster::connect(&config)?, &topics, Workload::default());
            Ok((about, plans.into_iter().map(run).collect::<Result<Vec<_>>>()?))
        })?;
        let is_single = audits.len() == 1;
        let mut total = Findings::default();
        audits.iter().for_each(|(_, findings)| total.add(findings));
        let ok = total.is_ok();
        terminal::say("");
        let printed = print(Vec::from_iter(audits.iter().map(|(plan, found)| text(plan, found, is_single))).join("\n"));
        let outputs = BTreeSet::from_iter(audits.iter().flat_map(|(plan, _)| plan.outputs.clone()));
        let parts =
            audits.iter().map(|(plan, findings)| Part { from: &plan.input, to: plan.only_route.as_deref(), findings });
        let report = Report {
            report_version: REPORT_VERSION,
            command: "audit",
            ok,
            about: &about,
            outputs: &Vec::from_iter(outputs),
            findings: if is_single { &audits[0].1 } else { &total },
            parts: parts.filter(|_| !is_single).collect(),
        };
        files.write_with(&report, &Contents { about: about.rows(), ..Contents::default() })?;
        printed.map(|()| if ok { Verdict::Good } else { Verdict::Bad })
    }

    /// One for each input, and if the rules make copies, for each of their topics.
    fn plans(&self, config: &Config) -> Result<Vec<AuditPlan>> {
        let selection = self.range.selection()?;
        let format =
            registry::attach(&self.format.for_reading()?, &self.format.complete(config.clone())?, Caller::Patient)?;
        let scope = Scope { inputs: &self.from.topics, format: &format };
        let rules = self.rules.rules(&scope)?;
        let identity = self.rules.identity(&scope)?;
        let is_changed = !self.rules.changes(&scope)?.is_empty();
        if self.to.is_empty() && rules.as_ref().is_some_and(Rules::computes_topics) {
            return Err(Error::config("a rule computes its topic, so not all outputs are known", "List them by --to"));
        }
        if self.to.iter().any(|topic| self.from.topics.contains(topic)) {
            return Err(Error::config("--to names the input", "List only the router's outputs"));
        }
        if is_changed {
            tracing::warn!(
                "what --set and --redact do is not checked: a changed output is matched by its offset and timestamp"
            );
        }
        if identity.is_some() {
            tracing::warn!(
                "that --dedupe-by has dropped every repeat is not checked, since that depends on when they came"
            );
        }
        let mut plans = Vec::new();
        for input in &self.from.topics {
            let errors = self.rules.errors_to.clone().unwrap_or_else(|| errors_topic(input));
            let outputs = self.outputs(config, input, &errors, rules.as_ref())?;
            let plan = AuditPlan {
                input: input.clone(),
                selection: selection.clone(),
                named_outputs: if is_changed { outputs.clone() } else { self.to.clone() },
                outputs,
                group: self.group.clone(),
                is_unchanged: self.unchanged,
                memory_bytes_max: self.memory_bytes as usize,
                rules: rules.clone(),
                format: format.clone(),
                only_route: None,
                identity: identity.clone(),
                shares_state: self.from.topics.len() > 1,
            };
            let Some(rules) = rules.as_ref().filter(|rules| rules.makes_copies()) else {
                plans.push(plan);
                continue;
            };
            for route in BTreeSet::from_iter(rules.topics().into_iter().chain(self.to.clone())) {
                let outputs = plan.outputs.iter().filter(|topic| [&route, &errors].contains(topic)).cloned().collect();
                plans.push(AuditPlan { outputs, only_route: Some(route), ..plan.clone() });
            }
        }
        Ok(plans)
    }

    /// Topics that the user names must exist. Of the others, those that do not are taken as empty, if some route does.
    fn outputs(&self, config: &Config, input: &str, errors: &str, rules: Option<&Rules>) -> Result<Vec<String>> {
        let routes = match rules {
            Some(rules) => rules.topics(),
            None if self.to.is_empty() => PriorityRoutes::new(input).topics().to_vec(),
            None => Vec::new(),
        };
        let mut outputs = [&routes[..], &self.to, &[errors.to_owned()]].concat();
        outputs.sort();
        outputs.dedup();

        let mut cluster = Cluster::connect(config)?;
        cluster.partition_count(input)?;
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
    if found.input == 0 && !plan.selection.is_whole() {
        tracing::warn!(
            "the range holds no record of {}. A time cuts each partition at its first record that is no older, whatever \
             follows; --offsets can cut elsewhere",
            plan.input
        );
    }
    if found.lost > 0 && found.verified == 0 && found.unmatched == 0 {
        tracing::warn!(
            "no input record is in {}; if the router writes elsewhere, give its rules or --to",
            plan.outputs.join(", ")
        );
    }
    Ok(())
}

fn text(plan: &AuditPlan, found: &Findings, is_single: bool) -> String {
    let dropped = match (&plan.only_route, &plan.identity) {
        (None, None) => "dropped by a rule",
        (None, Some(_)) => "dropped by a rule or as repeats",
        (Some(_), None) => "not meant for this topic",
        (Some(_), Some(_)) => "repeats, or not meant for this topic",
    };
    let input = counts(
        &[(found.input, "records"), (found.verified, "verified"), (found.not_routed_yet, "not routed yet")],
        &[(found.dropped, dropped), (found.unchecked, "not checked")],
    );
    let faults = counts(
        &[(found.lost, "lost"), (found.duplicated, "duplicated"), (found.reordered, "reordered")],
        &[
            (found.mismatched, "mismatched"),
            (found.misrouted, "misrouted"),
            (found.unmatched, "outputs without an input record"),
            (found.foreign, "outputs from elsewhere"),
            (found.other_groups, "records that failed in other groups"),
        ],
    );
    let mut rows = Vec::new();
    if !is_single {
        rows.push((
            "audit",
            plan.only_route.iter().fold(format!("of {}", plan.input), |text, route| text + " to " + route),
        ));
    }
    if !plan.selection.is_whole() {
        rows.extend(runs("range", &plan.input, &found.ranges));
    }
    rows.extend([("input", input), ("findings", faults)]);
    rows.extend(runs("missing", &plan.input, &found.missing.0));
    rows.extend(runs("repeated", &plan.input, &found.repeated.0));
    rows.push(("verdict", verdict(plan, found).into()));
    rows.extend(caveats(found).map(|caveat| ("", caveat)));
    if found.unchecked > 0 && found.outputs_held_back == 0 {
        rows.push((
            "",
            "the records that are not checked have no output, and may repeat ones outside this audit".into(),
        ));
    }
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
            (_, 1..) if plan.only_route.is_some() || plan.identity.is_some() => {
                "ok: every record that is meant for these outputs is in them once"
            }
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
        (found.misrouted, "outputs that these rules drop or send elsewhere: did the router have other rules?"),
        (found.changed, "outputs with another key, value or headers: give --unchanged unless the router changes those"),
    ];
    caveats.into_iter().filter(|(count, _)| *count > 0).map(|caveat| counts(&[caveat], &[]))
}
