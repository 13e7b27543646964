//! What a router checks and decides before its shards start, whichever command or program runs it.
//!
//! It stops a router only for a topic that is missing, or for records that would be routed again. Whatever else it
//! finds, or is not allowed to find out, is a warning: one line for each kind, however many topics share it.

mod changelog;
mod destinations;
pub(crate) mod durability;
mod history;
mod identity;
mod limits;
pub(crate) mod settings;
mod tails;

pub(crate) use identity::Slots;
pub(crate) use limits::create_outputs;

use std::collections::BTreeSet;
use std::time::Duration;

use crate::admin::Cluster;
use crate::broker::CLUSTER_ID as EMBEDDED_CLUSTER_ID;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Printable, Result};
use crate::pipeline::{RouterIds, RouterPlan};
use crate::printable::listed;
use crate::rules::Rules;

/// What the checks need to know beyond a router's plan.
#[derive(Debug, Clone, Default)]
pub(crate) struct Intent {
    /// Partitions without a committed offset are routed whatever the outputs hold.
    pub starts_over: bool,
    /// The input holds dead letters, and the output is the topic that they came from.
    pub is_replay: bool,
    pub computed: ComputedOutputs,
}

/// The outputs that a plan does not name.
#[derive(Debug, Clone, Default)]
pub(crate) enum ComputedOutputs {
    #[default]
    None,
    /// Rules have no effects, so they can be tried on the input to learn names.
    ByRules(Rules),
    /// Only the user's steps know, and those must not be called for a trial.
    Unknown,
}

/// What the shards of a router that may start go by.
pub(crate) struct Clearance {
    /// By shard.
    pub ids: Vec<RouterIds>,
    /// To be kept until the shards have ended.
    pub slots: Slots,
    /// For each input, what [`Input::placed`](crate::pipeline::Input::placed) is to be.
    pub placed: Vec<Option<BTreeSet<i32>>>,
    /// For how long the changelog keeps a deletion, if there is state.
    pub tombstone_retention: Option<Duration>,
}

pub(crate) fn check(
    cluster: &mut Cluster,
    config: &Config,
    plan: &RouterPlan,
    intent: &Intent,
    shards: usize,
) -> Result<Clearance> {
    let written = plan.written_topics();
    let topics = [plan.input_topics(), written.clone()].concat();
    let partition_counts = cluster.partition_counts(&topics)?;
    let shape = cluster.describe(&written)?;
    let cluster_id = cluster.id()?;
    let settings = settings::read(cluster, &topics)?;

    for plan in plan.by_input() {
        limits::refuse_outputs_that_take_nothing(&plan, &settings)?;
        limits::warn_of_outputs(&plan, intent, &settings);
    }
    let internal = durability::InternalTopics::describe(cluster)?;
    // Whoever runs the embedded broker knows that it is in memory.
    if cluster_id.as_deref() != Some(EMBEDDED_CLUSTER_ID) {
        durability::warn(&shape, &settings, &internal);
    }
    if !cluster.has_topic_id(&plan.input().topic) {
        tracing::warn!(
            "these brokers have no topic ids, which came with Kafka 2.8. If '{}' is deleted and created again while \
             the router runs, that may go unnoticed, and records be skipped. Stop the router first",
            plan.input().topic
        );
    }
    let mut placed = Vec::new();
    for (plan, partitions) in plan.by_input().zip(&partition_counts) {
        placed.push(if internal.rules_out_offsets(&shape) {
            Some(BTreeSet::new())
        } else {
            let may_be_compacted = settings.get(&plan.input().topic).is_none_or(limits::is_compacted);
            history::check(cluster, config, &plan, intent, *partitions, may_be_compacted)?
        });
    }
    let has_run = placed.iter().flatten().any(|partitions| !partitions.is_empty());
    let tombstone_retention =
        changelog::provide(cluster, config, plan, &partition_counts[..plan.inputs.len()], has_run, intent.is_replay)?;

    let slots = Slots::claim(cluster_id.as_deref(), plan, shards);
    Ok(Clearance { ids: slots.ids(cluster)?, slots, placed, tombstone_retention })
}

/// One line for all the `topics` that have `fault`, if any has.
fn warn_of(topics: &[&str], fault: &str, remedy: &str) {
    if !topics.is_empty() {
        tracing::warn!("{}: {fault}. {remedy}", listed(topics));
    }
}

/// Warns that `what` is unchecked because of `error`, unless that is an order to stop.
fn go_on_without(what: &str, error: Error) -> Result<()> {
    if error.kind() == ErrorKind::Stopped {
        return Err(error);
    }
    tracing::warn!("{what} not checked: {}", Printable(error.cause()));
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::client::Client;
    use crate::config::Config;

    #[test]
    fn named_outputs_do_not_count_towards_the_limit_on_computed_ones() {
        let metadata = &mut Client::new(Config::new("localhost:1").unwrap(), 0).unwrap().metadata;
        for number in 0..10_002 {
            metadata.expect(&format!("named-{number}")).unwrap();
        }
        let computed = (0..20_000).take_while(|number| metadata.track(&format!("computed-{number}")).is_ok());
        assert_eq!(computed.count(), 10_000);
    }
}
