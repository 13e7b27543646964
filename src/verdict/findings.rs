//! Sets what was written beside what was seen. Field names are part of the report's promise: add, never rename.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::failover::Failover;
use crate::admin::ByPartition;
use crate::client::consumer::Ends;
use crate::report::Percentiles;
use crate::workload::{Seen, Sequences, Written};

const MISSING_RANGES_MAX: usize = 1_000;

/// What the members of one group saw.
pub(crate) struct GroupAccount {
    pub name: String,
    pub topics: Vec<String>,
    pub seen: Vec<Seen>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) struct Findings {
    pub acknowledged: u64,
    /// Each reading of a record counts, by whichever group.
    pub consumed: u64,
    /// Acknowledged records that were found.
    pub verified: u64,
    /// Null if the check did not run to the end, or no group read the topic.
    pub lost: Option<u64>,
    pub duplicated: u64,
    pub reordered: u64,
    /// Records that were found, though their producer was told that they had failed.
    pub unexpected: u64,
}

/// Acknowledged records in a row that are not in the log, by the sequence numbers of their stamps.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Missing {
    pub topic: String,
    pub partition: i32,
    pub producer: u32,
    pub first: u64,
    pub last: u64,
}

pub(crate) struct VerdictFigures {
    /// `None` if no group read anything back. Topics without a group are in none of its verdict's fields.
    pub total: Option<Findings>,
    /// Where groups differ about a partition, the worst counts.
    pub topics: BTreeMap<String, Findings>,
    pub groups: BTreeMap<String, Findings>,
    /// By group.
    pub end_to_end: BTreeMap<String, Percentiles>,
    pub missing: Vec<Missing>,
    pub failover: Failover,
}

impl Default for Findings {
    fn default() -> Self {
        Self { acknowledged: 0, consumed: 0, verified: 0, lost: Some(0), duplicated: 0, reordered: 0, unexpected: 0 }
    }
}

impl Findings {
    pub fn has_faults(&self) -> bool {
        self.lost.unwrap_or(0) + self.duplicated + self.reordered + self.unexpected > 0
    }

    fn of(written: &[&Written], seen: &Seen) -> Self {
        let mut findings = Self { duplicated: seen.duplicated, reordered: seen.reordered, ..Self::default() };
        for written in written {
            findings.acknowledged += written.acknowledged.count();
            findings.verified += written.acknowledged.count() - unseen(&written.acknowledged, written, seen).count();
            findings.unexpected += written.failed.count() - unseen(&written.failed, written, seen).count();
        }
        Self { lost: Some(findings.acknowledged - findings.verified), ..findings }
    }

    /// For other records.
    fn add(&mut self, other: &Self) {
        self.acknowledged += other.acknowledged;
        self.consumed += other.consumed;
        self.verified += other.verified;
        self.lost = self.lost.zip(other.lost).map(|(own, other)| own + other);
        self.duplicated += other.duplicated;
        self.reordered += other.reordered;
        self.unexpected += other.unexpected;
    }

    /// For the same records, as two groups found them.
    fn worst(self, other: Self) -> Self {
        Self {
            acknowledged: self.acknowledged,
            consumed: self.consumed + other.consumed,
            verified: self.verified.min(other.verified),
            lost: self.lost.zip(other.lost).map(|(own, other)| own.max(other)),
            duplicated: self.duplicated.max(other.duplicated),
            reordered: self.reordered.max(other.reordered),
            unexpected: self.unexpected.max(other.unexpected),
        }
    }
}

/// Those of `sequences`, which are `written`'s producer's, that are not among the `seen`.
fn unseen(sequences: &Sequences, written: &Written, seen: &Seen) -> Sequences {
    seen.sequences.get(&written.producer).map_or_else(|| sequences.clone(), |seen| sequences.without(seen))
}

/// All accounts, by partition.
pub(super) struct Accounts<'a> {
    partitions: ByPartition<Partition<'a>>,
    group_names: Vec<String>,
    /// The groups that read each topic.
    readers: BTreeMap<String, Vec<usize>>,
}

#[derive(Default)]
struct Partition<'a> {
    written: Vec<&'a Written>,
    /// By group, with its members' accounts merged.
    seen: BTreeMap<usize, Seen>,
    /// Whether two members of a group read it. A record that both saw may or may not be in the log twice.
    has_moved: bool,
    /// Whether its log may have been cut after it was read.
    is_truncated: bool,
    /// What a second reading found.
    log: Option<Seen>,
    /// Whether a second reading was wanted, and retention had been quicker.
    has_expired: bool,
}

impl Partition<'_> {
    fn lacks_records(&self) -> bool {
        self.seen.values().any(|seen| Findings::of(&self.written, self.log.as_ref().unwrap_or(seen)).lost != Some(0))
    }
}

impl<'a> Accounts<'a> {
    pub fn new(written: &'a [Written], groups: Vec<GroupAccount>) -> Self {
        let mut accounts = Self { partitions: ByPartition::new(), group_names: Vec::new(), readers: BTreeMap::new() };
        for (group, GroupAccount { name, topics, seen }) in groups.into_iter().enumerate() {
            accounts.group_names.push(name);
            topics.into_iter().for_each(|topic| accounts.readers.entry(topic).or_default().push(group));
            seen.into_iter().for_each(|seen| accounts.enter(group, seen));
        }
        for written in written {
            let partition = accounts.partitions.entry((written.topic.clone(), written.partition)).or_default();
            partition.written.push(written);
            for group in accounts.readers.get(&written.topic).into_iter().flatten() {
                partition.seen.entry(*group).or_default();
            }
        }
        accounts
    }

    fn enter(&mut self, group: usize, seen: Seen) {
        let partition = self.partitions.entry((seen.topic.clone(), seen.partition)).or_default();
        let Some(merged) = partition.seen.get_mut(&group) else { return drop(partition.seen.insert(group, seen)) };
        partition.has_moved = true;
        merged.has_gone_back |= seen.has_gone_back;
        merged.end_offset = merged.end_offset.max(seen.end_offset);
        merged.consumed += seen.consumed;
        merged.duplicated += seen.duplicated;
        merged.reordered += seen.reordered;
        merged.lowest_offset = merged.lowest_offset.min(seen.lowest_offset);
        merged.has_overflowed |= seen.has_overflowed;
        seen.sequences.iter().for_each(|(producer, set)| merged.sequences.entry(*producer).or_default().add_all(set));
    }

    /// The partitions that have to be read again, each with the lowest offset at which a record of the run has been.
    pub fn doubtful(&mut self, ends: &Ends) -> ByPartition<i64> {
        let mut doubtful = ByPartition::new();
        for (name, partition) in &mut self.partitions {
            let end = ends.get(name).copied().unwrap_or(0);
            partition.is_truncated = partition.seen.values().any(|seen| seen.has_gone_back || seen.end_offset > end);
            if partition.has_moved || partition.is_truncated || partition.lacks_records() {
                let offsets = partition.seen.values().filter(|seen| seen.consumed > 0).map(|seen| seen.lowest_offset);
                doubtful.insert(
                    name.clone(),
                    offsets
                        .chain(partition.written.iter().filter_map(|written| written.lowest_offset))
                        .min()
                        .unwrap_or(i64::MAX),
                );
            }
        }
        doubtful
    }

    pub fn note_logs(&mut self, mut logs: ByPartition<Seen>, expired: BTreeSet<(String, i32)>) {
        for (name, partition) in &mut self.partitions {
            partition.log = logs.remove(name);
            partition.has_expired = expired.contains(name);
        }
    }

    /// The partitions in which a lost record cannot be told from one that was rightly removed.
    pub fn unknowable(&self) -> Vec<(String, i32)> {
        let is_unknowable = |partition: &Partition<'_>| match &partition.log {
            Some(log) => log.has_overflowed,
            None => partition.has_expired && (partition.is_truncated || partition.lacks_records()),
        };
        self.partitions.iter().filter(|(_, partition)| is_unknowable(partition)).map(|(name, _)| name.clone()).collect()
    }

    pub fn judge(self, is_checked: bool, failover: Failover) -> VerdictFigures {
        let nothing = Findings { lost: is_checked.then_some(0), ..Findings::default() };
        let mut groups = vec![nothing; self.group_names.len()];
        let mut topics = BTreeMap::from_iter(self.readers.keys().map(|topic| (topic.clone(), nothing)));
        let mut total = nothing;
        let mut missing = Vec::new();
        for ((topic, _), partition) in &self.partitions {
            let by_group = partition.seen.iter().map(|(group, seen)| {
                let found = Findings::of(&partition.written, partition.log.as_ref().unwrap_or(seen));
                let found = Findings { consumed: seen.consumed, ..found };
                groups[*group].add(&found);
                found
            });
            let found = by_group.reduce(Findings::worst);
            found.iter().for_each(|found| total.add(found));
            let unread = || Findings { lost: None, ..Findings::of(&partition.written, &Seen::default()) };
            topics.entry(topic.clone()).or_insert(nothing).add(&found.unwrap_or_else(unread));
            if let Some(log) = partition.log.as_ref().filter(|_| is_checked) {
                let ranges = partition.written.iter().flat_map(|written| missing_from(log, written));
                missing.extend(ranges.take(MISSING_RANGES_MAX - missing.len()));
            }
        }
        VerdictFigures {
            total: (!groups.is_empty()).then_some(total),
            topics,
            groups: self.group_names.into_iter().zip(groups).collect(),
            end_to_end: BTreeMap::new(),
            missing,
            failover,
        }
    }
}

fn missing_from(log: &Seen, written: &Written) -> Vec<Missing> {
    let lost = unseen(&written.acknowledged, written, log);
    Vec::from_iter(lost.ranges().iter().map(|range| Missing {
        topic: written.topic.clone(),
        partition: written.partition,
        producer: written.producer,
        first: range.start,
        last: range.end - 1,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(acknowledged: u64) -> Written {
        let acknowledged = vec![(0, acknowledged)].into();
        Written { topic: "t".into(), acknowledged, failed: vec![(500, 502)].into(), ..Written::default() }
    }

    fn seen(ranges: &[(u64, u64)]) -> Seen {
        let sequences = Sequences::from(ranges.to_vec());
        let consumed = sequences.count();
        let sequences = [(0, sequences)].into();
        Seen { topic: "t".into(), consumed, end_offset: consumed as i64, sequences, ..Seen::default() }
    }

    fn group(name: &str, seen: Vec<Seen>) -> GroupAccount {
        GroupAccount { name: name.into(), topics: vec!["t".into()], seen }
    }

    fn ends(end: i64) -> Ends {
        [(("t".into(), 0), end)].into()
    }

    #[test]
    fn records_that_were_read_and_then_truncated_are_lost() {
        let written = [written(100)];
        let mut accounts = Accounts::new(&written, vec![group("a", vec![seen(&[(0, 100)])])]);
        assert!(accounts.doubtful(&ends(100)).is_empty());
        assert_eq!(accounts.doubtful(&ends(90)).len(), 1);
        accounts.note_logs([(("t".into(), 0), seen(&[(0, 40), (50, 100)]))].into(), BTreeSet::new());
        let figures = accounts.judge(true, Failover::default());
        let total = figures.total.unwrap();
        assert_eq!((total.consumed, total.verified, total.lost), (100, 90, Some(10)));
        assert_eq!(figures.missing, [Missing { topic: "t".into(), partition: 0, producer: 0, first: 40, last: 49 }]);
    }

    #[test]
    fn a_partition_that_moved_or_that_no_member_read_is_in_doubt() {
        let written = [written(100)];
        for members in [vec![seen(&[(0, 60)]), seen(&[(50, 100)])], vec![]] {
            assert_eq!(Accounts::new(&written, vec![group("a", members)]).doubtful(&ends(100)).len(), 1);
        }
    }

    #[test]
    fn what_retention_took_unread_is_not_called_lost() {
        let written = [written(100)];
        let mut accounts = Accounts::new(&written, vec![group("a", vec![seen(&[(30, 100)])])]);
        accounts.note_logs(ByPartition::new(), [("t".into(), 0)].into());
        assert_eq!(accounts.unknowable(), [("t".to_owned(), 0)]);
        assert_eq!(accounts.judge(false, Failover::default()).topics["t"].lost, None);
    }

    #[test]
    fn a_cut_log_that_cannot_be_read_again_has_no_verdict() {
        let written = [written(100)];
        let mut accounts = Accounts::new(&written, vec![group("a", vec![seen(&[(0, 100)])])]);
        assert_eq!(accounts.doubtful(&ends(90)).len(), 1);
        accounts.note_logs(ByPartition::new(), [("t".into(), 0)].into());
        assert_eq!(accounts.unknowable().len(), 1);
    }

    #[test]
    fn a_topic_has_the_worst_of_its_groups_and_all_that_they_consumed() {
        let written = [written(100)];
        let groups = vec![group("a", vec![seen(&[(0, 100)])]), group("b", vec![seen(&[(0, 100), (501, 502)])])];
        let figures = Accounts::new(&written, groups).judge(true, Failover::default());
        let whole = Findings { acknowledged: 100, consumed: 100, verified: 100, ..Findings::default() };
        assert_eq!(figures.groups["a"], whole);
        assert_eq!(figures.topics["t"], Findings { consumed: 201, unexpected: 1, ..whole });
    }
}
