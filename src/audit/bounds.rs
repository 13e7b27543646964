//! Fixes what an audit reads, and how far routing is known to have come by then.
//!
//! The routers may be running. An offset is lost only if routing had passed it *before* the last look at the outputs'
//! ends: by then, every transaction that covers it lay wholly below those ends.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::AuditPlan;
use super::scan::Ranges;
use crate::admin::{ByPartition, Cluster};
use crate::client::request::Coordinator;
use crate::client::request::{EARLIEST, LATEST};
use crate::config::{Config, Isolation};
use crate::error::Result;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A healthy router's transaction has ended long before this.
const WARN_AFTER: Duration = Duration::from_secs(3);

type Partitions = BTreeSet<(String, i32)>;

pub(super) struct Bounds {
    pub input: Ranges,
    /// By input partition: the group's offset, or 0.
    pub committed: Vec<i64>,
    /// By input partition: its end after the outputs' ends were fixed. No output of its records names a later offset.
    pub input_ends: Vec<i64>,
    /// No open transaction lies within these.
    pub outputs: Ranges,
    /// In the order of `outputs`: an output below this was committed before the last look at the ends.
    pub early_ends: Vec<i64>,
    pub held_back: u64,
    pub outputs_held_back: u64,
}

impl Bounds {
    pub fn find(cluster: &mut Cluster, config: &Config, plan: &AuditPlan) -> Result<Self> {
        let input_partitions = cluster.partitions_of(std::slice::from_ref(&plan.input))?;
        let mut input = cluster.select(&input_partitions, &plan.selection)?;
        let stable = cluster.all_offsets(&input_partitions, Isolation::Committed, LATEST)?;
        let held_back = cut_at(&mut input, &stable);
        let committed = committed_offsets(cluster, plan.group.as_deref(), &input_partitions)?;
        let starts = cluster.all_offsets(&input_partitions, Isolation::Uncommitted, EARLIEST)?;
        for (((topic, index), start), committed) in starts.iter().zip(&committed) {
            let unrouted = (1..*start).contains(committed).then_some(*committed);
            let named = plan.selection.first_named(*index).filter(|first| first < start);
            if let Some(first) = unrouted.or(named) {
                let when = if unrouted.is_some() { " before the group had routed them" } else { "" };
                tracing::warn!(
                    "offsets {first} to {} of {topic}-{index} were deleted{when}, and are not checked",
                    start - 1
                );
            }
        }

        let early = Outputs::look(cluster, &plan.outputs, config.api_timeout)?;
        let early_ends = early.ranges.clone();
        let last = if early.held_back > 0 { early } else { Outputs::look(cluster, &plan.outputs, config.api_timeout)? };
        if let Some(((topic, _), _)) = last.ranges.iter().find(|(_, range)| range.start > 0) {
            tracing::warn!(
                "retention has deleted records of {topic}; any whose input is still there will count as lost, \
                 unless --since leaves them out"
            );
        }
        Ok(Self {
            input,
            committed,
            input_ends: cluster.all_offsets(&input_partitions, Isolation::Uncommitted, LATEST)?.into_values().collect(),
            early_ends: last.ranges.keys().map(|at| early_ends.get(at).map_or(0, |range| range.end)).collect(),
            outputs: last.ranges,
            held_back,
            outputs_held_back: last.held_back,
        })
    }
}

/// Ends each range at its last stable offset, and returns how many offsets that cuts off.
fn cut_at(ranges: &mut Ranges, stable: &ByPartition<i64>) -> u64 {
    let mut cut = 0;
    for (at, range) in ranges {
        let end = stable[at].min(range.end).max(range.start);
        cut += range.end.abs_diff(end);
        range.end = end;
    }
    cut
}

fn committed_offsets(cluster: &mut Cluster, group: Option<&str>, input: &Partitions) -> Result<Vec<i64>> {
    let Some(group) = group else { return Ok(vec![0; input.len()]) };
    let attempt = format!("read the offsets of group '{group}'");
    let committed = cluster.committed_offsets(&attempt, &mut Coordinator::of_group(group))?;
    if !input.iter().any(|at| committed.contains_key(at)) {
        tracing::warn!("group '{group}' has committed no offset for this topic");
    }
    Ok(input.iter().map(|at| committed.get(at).copied().unwrap_or(0)).collect())
}

struct Outputs {
    ranges: Ranges,
    held_back: u64,
}

impl Outputs {
    /// What `topics` hold now, once the transactions that are open now have ended, or `patience` has.
    fn look(cluster: &mut Cluster, topics: &[String], patience: Duration) -> Result<Self> {
        let partitions = cluster.partitions_of(topics)?;
        let starts = cluster.all_offsets(&partitions, Isolation::Uncommitted, EARLIEST)?;
        let ends = cluster.all_offsets(&partitions, Isolation::Uncommitted, LATEST)?;
        let whole = Ranges::from_iter(partitions.iter().map(|at| (at.clone(), starts[at]..ends[at].max(starts[at]))));
        let began = Instant::now();
        let mut has_warned = false;
        loop {
            let mut ranges = whole.clone();
            let held_back = cut_at(&mut ranges, &cluster.all_offsets(&partitions, Isolation::Committed, LATEST)?);
            let Some(((topic, index), range)) = ranges.iter().find(|(at, range)| **range != whole[at]) else {
                return Ok(Self { ranges, held_back });
            };
            if !has_warned && began.elapsed() >= WARN_AFTER.min(patience) {
                has_warned = true;
                tracing::warn!(
                    "a transaction is open at offset {} of {topic}-{index}; waiting up to default.api.timeout.ms \
                     ({patience:?}) for it to end",
                    range.end
                );
            }
            if has_warned && began.elapsed() >= patience {
                return Ok(Self { ranges, held_back });
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
