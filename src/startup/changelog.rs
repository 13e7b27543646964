//! The topic that holds a router's state. It is the engine's own, so it is created if it is missing.

use std::time::Duration;

use super::settings::{CLEANUP_POLICY, MIN_IN_SYNC};
use super::{go_on_without, listed};
use crate::admin::{Cluster, RangeReader, TopicShape, Visit};
use crate::client::request::{Coordinator, EARLIEST, LATEST};
use crate::config::{Config, Isolation};
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::{RouterPlan, partition_mismatch};

const TOMBSTONE_RETENTION: &str = "delete.retention.ms";
const DEFAULT_TOMBSTONE_RETENTION: Duration = Duration::from_secs(24 * 60 * 60);

/// Gives for how long it keeps a deletion, if the plan has state. `partition_counts` are those of the inputs.
pub(super) fn provide(
    cluster: &mut Cluster,
    config: &Config,
    plan: &RouterPlan,
    partition_counts: &[usize],
    has_run: bool,
    is_replay: bool,
) -> Result<Option<Duration>> {
    let Some(changelog) = &plan.changelog else { return Ok(None) };
    let partitions = partition_counts[0];
    let first = (&*plan.input().topic, partitions);
    if let Some((input, count)) = plan.inputs.iter().zip(partition_counts).find(|(_, count)| **count != partitions) {
        return Err(partition_mismatch(first, (&input.topic, *count)));
    }
    let names = std::slice::from_ref(changelog);
    if !cluster.missing(names)?.is_empty() {
        // A replay has no state until it first leaves a letter.
        if has_run && !is_replay {
            tracing::warn!(
                "group '{}' has run before, but {} does not exist. It is created, and the state begins empty",
                plan.group,
                listed(names)
            );
        }
        create(cluster, names, partitions)?;
    }
    let count = cluster.partition_count(changelog)?;
    if count != partitions {
        return Err(partition_mismatch(first, (changelog, count)));
    }
    if !has_run {
        let remedy = match is_replay {
            true => "To start over, delete that topic. Or, to go on with it, set the group's offsets",
            false => "Name a new topic for the state. Or, to go on with this one, set the group's offsets",
        };
        check_unused(cluster, config, &plan.group, changelog, remedy)?;
    }
    let answers = cluster.settings_of_topics(names, &[CLEANUP_POLICY, TOMBSTONE_RETENTION]);
    let settings = match answers.and_then(|answers| answers.into_values().next().transpose()) {
        Ok(Some(settings)) => settings,
        Ok(None) => return Ok(Some(DEFAULT_TOMBSTONE_RETENTION)),
        Err(error) => {
            return go_on_without("the changelog's settings are", error).map(|()| Some(DEFAULT_TOMBSTONE_RETENTION));
        }
    };
    if settings.value(CLEANUP_POLICY).is_some_and(|policy| policy.contains("delete")) {
        let cause = format_args!("'{changelog}' deletes old records, and would lose state");
        let remedy = "Set its cleanup.policy to compact, or name a topic that does not exist yet";
        return Err(Error::new(ErrorKind::Refused, cause, remedy).in_topic(changelog));
    }
    Ok(Some(settings.number(TOMBSTONE_RETENTION).map_or(DEFAULT_TOMBSTONE_RETENTION, Duration::from_millis)))
}

/// State is committed with offsets. So any that a group without offsets finds is another's, or has outlived them.
fn check_unused(cluster: &mut Cluster, config: &Config, group: &str, changelog: &str, remedy: &str) -> Result<()> {
    let starts = cluster.topic_offsets(changelog, Isolation::Committed, EARLIEST)?;
    let ends = cluster.topic_offsets(changelog, Isolation::Committed, LATEST)?;
    let ranges = (0..).zip(starts).zip(ends).map(|((index, start), end)| ((changelog.to_owned(), index), start..end));
    let mut has_state = false;
    RangeReader::for_samples(config)?.read(&ranges.collect(), |_, _| {
        has_state = true;
        Ok(Visit::Stop)
    })?;
    // Another process of the group may have made its first commit meanwhile.
    let attempt = format!("read the offsets of group '{group}'");
    if !has_state || !cluster.committed_offsets(&attempt, &mut Coordinator::of_group(group))?.is_empty() {
        return Ok(());
    }
    let cause = format_args!("'{changelog}' holds state, and group '{group}' has no offsets that it could belong to");
    Err(Error::new(ErrorKind::Refused, cause, remedy).in_topic(changelog))
}

fn create(cluster: &mut Cluster, names: &[String], partitions: usize) -> Result<()> {
    let configs = vec![(CLEANUP_POLICY.to_owned(), "compact".to_owned())];
    let mut shape = TopicShape { partitions: Some(partitions as u32), replicas: None, configs };
    if cluster.replicas_for_run(&shape) >= 3 {
        shape.configs.push((MIN_IN_SYNC.to_owned(), "2".to_owned()));
    }
    cluster.create_for_run(names, &shape)
}
