//! `oms-engine replay`, which is a router from the error topic back to the input.

use std::sync::Arc;

use clap::Args;

use super::Verdict;
use super::args::{ClusterArgs, EngineArgs, FormatArgs, parse_id, parse_topic};
use super::routing::{Routing, router_config};
use super::table::print;
use super::terminal::{self, say};
use crate::admin::Cluster;
use crate::api::Topology;
use crate::audit::{Letter, LetterChoice, ReplayPlan};
use crate::config::{Config, Reset};
use crate::error::{Printable, Result};
use crate::format::Format;
use crate::pipeline::{self, errors_topic};
use crate::printable::json_line;
use crate::registry::{self, Caller};
use crate::report::Replayed;
use crate::rules::Filter;

/// Send what is in T.errors back to T, each record once, so that it is routed again
#[derive(Args)]
pub(super) struct Replay {
    /// The router's input topic
    #[arg(long, value_name = "T", value_parser = parse_topic)]
    from: String,
    /// The router's error topic. Letters of other inputs in it are passed over [default: T.errors]
    #[arg(long, value_name = "TOPIC", value_parser = parse_topic)]
    errors_to: Option<String>,
    /// The group that remembers what has been replayed [default: T.replay]
    #[arg(long, value_parser = parse_id)]
    group: Option<String>,
    /// Send only the letters for which this holds, such as 'header.oms.error.cause==exhausted'. The others wait
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,
    /// Send at most N letters. The others wait
    #[arg(long, value_name = "N")]
    num_records: Option<u64>,
    /// Only list the letters that would be sent, and count all that wait by their cause
    #[arg(long, conflicts_with = "report")]
    dry_run: bool,
    /// Send back dead letters for which the group has no offset even if they may have been sent back before
    #[arg(long)]
    start_over: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

impl Replay {
    pub fn run(self) -> Result<Verdict> {
        // With any other policy, a first replay would pass over the dead letters, and no later one see them.
        let config =
            Config { reset: Reset::Earliest, ..self.format.complete(router_config(&self.cluster)?)?.for_routing() };
        let group = self.group.clone().unwrap_or_else(|| format!("{}.replay", self.from));
        let errors = self.errors_to.clone().unwrap_or_else(|| errors_topic(&self.from));
        let changelog = changelog_of(&group);
        let choice = LetterChoice {
            input: &self.from,
            errors: &errors,
            is_shared: self.errors_to.is_some(),
            group: &group,
            changelog: &changelog,
            filter: self.filter(&config)?,
            letters_max: self.num_records,
        };
        let plan = |cluster: &mut Cluster, show: fn(&Letter<'_>) -> Result<()>| {
            // The output is the topic that the user named, so it is the one to miss first.
            cluster.partition_count(&self.from)?;
            choice.plan(cluster, &config, terminal::reading_progress(), show)
        };
        if self.dry_run {
            let plan = plan(&mut Cluster::connect(&config)?, |letter| print(json_line(letter) + "\n"))?;
            return Ok(show_dry_run(&plan));
        }

        let mut source = Topology::source(&errors, &group)
            .format(Format::Raw)
            .output(&self.from)
            .stop_on_error()
            // Without an end, a record that fails again would go round for ever.
            .until_end();
        source.intent.is_replay = true;
        source.intent.starts_over = self.start_over;
        let mut planned = ReplayPlan::default();
        let prepare = |cluster: &mut Cluster| {
            planned = plan(cluster, |_| Ok(()))?;
            let step = pipeline::Replay {
                input: self.from.clone(),
                errors_id: planned.errors_id,
                passed_over: Arc::new(std::mem::take(&mut planned.passed_over)),
                first_left: planned.first_left.clone(),
            };
            source.plan.commit_limits = planned.first_left.clone();
            let topology = match planned.needs_state {
                true => source.state(&changelog).step(move || step.clone()),
                false => source.processor(move || step.clone()),
            };
            topology.check(&config)?;
            Ok((topology, Some(planned.ends.clone())))
        };
        let routing =
            Routing { command: "replay", engine: &self.engine, shards_max: 1, duration: None, reloader: None };
        let (mut report, files, failure) = routing.run_to_end(&config, prepare)?;
        let total = planned.total();
        if let Some(routed) = &mut report.routed {
            // The step also drops the letters that wait, and those that were sent before.
            routed.dropped = routed.dropped.min(planned.dropped);
            let left = (total.chosen + total.left).saturating_sub(routed.routed);
            report.replayed = Some(Replayed { left, causes: planned.causes });
        }
        report.conclude(files, failure)
    }

    fn filter(&self, config: &Config) -> Result<Option<Filter>> {
        let format = self.format.for_reading()?;
        let Some(text) = &self.condition else { return Ok(None) };
        let condition = self.format.condition(text, &format)?;
        Ok(Some(Filter::new(condition, &registry::attach(&format, config, Caller::Patient)?, config.receive_bytes_max)))
    }
}

/// A group may have a name that no topic can.
pub(super) fn changelog_of(group: &str) -> String {
    let plain = format!("{group}.sent");
    parse_topic(&plain).unwrap_or_else(|_| format!("oms.replay-{:08x}.sent", crc32c::crc32c(group.as_bytes())))
}

fn show_dry_run(plan: &ReplayPlan) -> Verdict {
    let total = plan.total();
    say(format_args!("a dry run: {} letters would be sent and {} left; nothing was written", total.chosen, total.left));
    for (cause, count) in &plan.causes {
        say(format_args!("{:>8} chosen {:>8} left  {}", count.chosen, count.left, Printable(cause)));
    }
    Verdict::Good
}
