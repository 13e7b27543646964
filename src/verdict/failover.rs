//! For how long each partition could not be written. Field names are part of the report's promise: add, never rename.

use serde::Serialize;

use super::watch::{ChangeKind, History};
use crate::admin::ByPartition;
use crate::time::Time;
use crate::workload::{Sequences, Written};

#[derive(Default, Serialize)]
pub(crate) struct Failover {
    /// Those that had a gap, the longest first.
    pub partitions: Vec<PartitionGaps>,
    pub changes: Vec<TimedChange>,
    /// Changes beyond the most that are listed.
    pub unlisted_changes: u64,
}

#[derive(Serialize)]
pub(crate) struct PartitionGaps {
    pub topic: String,
    pub partition: i32,
    /// The sum of the gaps.
    pub unwritable_us: u64,
    pub longest_us: u64,
    pub gaps: Vec<Gap>,
}

#[derive(Serialize)]
pub(crate) struct Gap {
    /// Since the load began.
    pub at_seconds: f64,
    pub length_us: u64,
}

#[derive(Serialize)]
pub(crate) struct TimedChange {
    pub at_seconds: f64,
    pub topic: String,
    pub partition: i32,
    pub kind: ChangeKind,
    pub from: Vec<i32>,
    pub to: Vec<i32>,
}

impl Failover {
    /// A gap is a time in which some producer waited for the partition, or in which it had no leader.
    pub(super) fn new(written: &[Written], history: History, start: Time) -> Self {
        let mut gaps = ByPartition::<Sequences>::new();
        for written in written.iter().filter(|written| !written.gaps.is_empty()) {
            let micros = gaps.entry((written.topic.clone(), written.partition)).or_default();
            written.gaps.iter().for_each(|(from, to)| micros.add(*from..(*to).max(from.saturating_add(1))));
        }
        let mut leaderless_since = ByPartition::new();
        let mut add_gap = |partition: &(String, i32), from: Time, to: Time| {
            gaps.entry(partition.clone()).or_default().add(from.micros()..to.micros());
        };
        for change in history.changes.iter().filter(|change| change.kind == ChangeKind::Leader) {
            if change.to.is_empty() {
                leaderless_since.insert(change.partition.clone(), change.at);
            } else if let Some(since) = leaderless_since.remove(&change.partition) {
                add_gap(&change.partition, since, change.at);
            }
        }
        // The change that ended such a time may be among the unlisted.
        for (partition, since) in leaderless_since.iter().filter(|_| history.unlisted == 0) {
            add_gap(partition, *since, history.ended_at);
        }

        let seconds = |micros: u64| micros.saturating_sub(start.micros()) as f64 / 1e6;
        let mut partitions = Vec::from_iter(gaps.into_iter().map(|((topic, partition), micros)| {
            let gaps = micros
                .ranges()
                .iter()
                .map(|gap| Gap { at_seconds: seconds(gap.start), length_us: gap.end - gap.start });
            let gaps = Vec::from_iter(gaps);
            let longest_us = gaps.iter().map(|gap| gap.length_us).max().unwrap_or(0);
            PartitionGaps { topic, partition, unwritable_us: micros.count(), longest_us, gaps }
        }));
        partitions.sort_by_key(|partition| std::cmp::Reverse(partition.longest_us));
        let changes = history.changes.into_iter().map(|change| TimedChange {
            at_seconds: seconds(change.at.micros()),
            topic: change.partition.0,
            partition: change.partition.1,
            kind: change.kind,
            from: change.from,
            to: change.to,
        });
        Self { partitions, changes: changes.collect(), unlisted_changes: history.unlisted }
    }
}
