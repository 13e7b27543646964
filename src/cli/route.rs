//! `oms-engine route`

use std::sync::{Arc, Mutex};
use std::time::Duration;

use clap::Args;

use super::Verdict;
use super::args::{
    ClusterArgs, CreateArgs, EngineArgs, FormatArgs, RuleArgs, Sources, parse_duration, parse_id, parse_topic,
};
use super::dry_run::dry_run;
use super::reload::Reloader;
use super::routing::{Routing, router_config};
use crate::admin::Cluster;
use crate::api::Topology;
use crate::error::{Error, Result};
use crate::format::Format;
use crate::pipeline::{ByRules, PriorityRoutes};
use crate::registry::{self, Caller};
use crate::rules::Scope;
use crate::startup::ComputedOutputs;

/// Route messages exactly once, by rules or else by priority: 8-10 to T.high, 4-7 to T.normal, 1-3 to T.low.
/// Failures go to T.errors
#[derive(Args)]
pub(super) struct Route {
    /// The topic to read. Or several, as a,b, or in their order of preference with their shares, as T.high:9,T.low:1
    #[arg(long, value_name = "T", value_parser = Sources::parse)]
    from: Sources,
    /// The consumer group. Processes in one group share the work
    #[arg(long, value_parser = parse_id, required_unless_present = "dry_run")]
    group: Option<String>,
    /// This process's name within the group. Keep it across restarts [default: the host name]
    #[arg(long, value_name = "NAME", value_parser = parse_id)]
    instance: Option<String>,
    /// Stop once the group has routed all that the topic held when the command began
    #[arg(long)]
    until_end: bool,
    /// Route partitions for which the group has no offset even if the outputs already hold their records, as they do
    /// after the group's offsets have expired
    #[arg(long)]
    start_over: bool,
    /// Stop after this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Only show where the topic's first N records would go [default: 20]
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "20", conflicts_with = "report")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    dry_run: Option<u32>,
    /// How long a message counts as seen
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "24h", requires = "dedupe_by", help_heading = "Rules")]
    dedupe_for: Duration,
    /// The compacted topic that remembers what was seen. It is created if it is missing [default: GROUP.state]
    #[arg(long, value_name = "TOPIC", value_parser = parse_topic, requires = "dedupe_by", help_heading = "Rules")]
    state_topic: Option<String>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    create: CreateArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

impl Route {
    pub fn run(self) -> Result<Verdict> {
        let config = self.format.complete(router_config(&self.cluster)?)?.for_routing();
        let format = self.format.for_reading()?;
        let scope = Scope { inputs: &self.from.topics, format: &format };
        let rules = self.rules.rules(&scope)?;
        let changes = self.rules.changes(&scope)?;
        let identity = self.rules.identity(&scope)?;
        if rules.is_none() && format.value.format != Format::Oms {
            return Err(Error::config("values in this format have no priority to be routed by", "Give a --route"));
        }
        if rules.is_none() && self.from.topics.len() > 1 {
            return Err(Error::config(
                "several inputs have no routes by default",
                "Give a --route, such as default:TOPIC",
            ));
        }
        // Without rules or changes, the priority is read directly.
        let by_priority = PriorityRoutes::new(&self.from.topics[0]);
        let is_by_priority = rules.is_none() && changes.is_empty() && identity.is_none();
        let step = ByRules {
            rules: rules.map_or_else(|| by_priority.as_rules(&scope), Ok)?,
            changes,
            dedupe: identity.map(|identity| (identity, self.dedupe_for)),
        };
        let outputs = step.rules.topics();
        let group = self.group.as_deref().unwrap_or_default();
        let sources = Topology::sources(self.from.topics.iter().map(String::as_str), group);
        let mut topology = outputs.iter().fold(sources, |so_far, topic| so_far.output(topic));
        topology.plan.weights = self.from.weights.clone();
        topology.plan.format = format;
        if let Some(topic) = &self.rules.errors_to {
            topology = topology.errors_to(topic);
        }
        if step.dedupe.is_some() {
            if self.dedupe_for.is_zero() {
                return Err(Error::config("--dedupe-for is zero, so nothing would be dropped", "Give a longer time"));
            }
            topology = topology.state(&self.state_topic.clone().unwrap_or_else(|| format!("{group}.state")));
        }
        topology.check_topics()?;
        if self.rules.errors_to.as_ref().is_some_and(|errors| outputs.contains(errors)) && !step.changes.is_empty() {
            tracing::warn!("--errors-to names an output, and dead letters go there without --set and --redact");
        }

        if let Some(records) = self.dry_run {
            if step.dedupe.is_some() {
                tracing::warn!("a dry run keeps no state, so it shows no record as a duplicate");
            }
            topology.plan.format = registry::attach(&topology.plan.format, &config, Caller::Patient)?;
            return dry_run(&config, &topology.plan, step, records as usize).map(|()| Verdict::Good);
        }
        if step.rules.computes_topics() || outputs.is_empty() {
            topology.intent.computed = ComputedOutputs::ByRules(step.rules.clone());
        }
        topology.intent.starts_over = self.start_over;
        let in_force = Arc::new(Mutex::new(step));
        topology = if is_by_priority {
            topology.processor(move || by_priority.clone())
        } else {
            topology.rules(in_force.clone())
        };
        if let Some(name) = &self.instance {
            topology = topology.instance(name);
        }
        if self.until_end {
            topology = topology.until_end();
        }
        let reloader = self.rules.file.is_some().then(|| Reloader {
            args: self.rules.clone(),
            create: self.create.clone(),
            config: config.clone(),
            topology: topology.clone(),
            in_force,
        });
        topology.check(&config)?;
        let routing = Routing {
            command: "route",
            engine: &self.engine,
            shards_max: usize::MAX,
            duration: self.duration,
            reloader,
        };
        let prepare =
            |cluster: &mut Cluster| self.create.provide_for_router(cluster, &topology.plan).map(|()| (topology, None));
        let (report, files, failure) = routing.run_to_end(&config, prepare)?;
        report.conclude(files, failure)
    }
}
