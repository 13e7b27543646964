//! What an audit found. As it stands it is part of the report, so its fields must last.

use std::collections::BTreeSet;

use serde::Serialize;

/// Beyond this many runs, missing and repeated offsets are counted and not listed.
const LISTED_MAX: usize = 1_000;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Findings {
    /// Committed input records. Each is in one of the next five counts.
    pub input: u64,
    /// Those that are in the outputs.
    pub verified: u64,
    /// Those that are not in the outputs, and that a rule drops.
    pub dropped: u64,
    pub lost: u64,
    pub not_routed_yet: u64,
    /// Those that routing has passed, and whose output may be behind an open transaction, or that may be repeats.
    pub unchecked: u64,
    /// Input records without an output, whose offset is named by the output of another record.
    pub mismatched: u64,
    /// Copies beyond the first.
    pub duplicated: u64,
    /// Records behind a later one of the same input partition, in one output partition.
    pub reordered: u64,
    /// Outputs that are taken for their input record though their key, value or headers differ.
    pub changed: u64,
    /// Outputs that are not where the audit's rules send their record.
    pub misrouted: u64,
    /// Outputs whose source is no committed input record: compacted away since, aborted, or replaced by another.
    pub unmatched: u64,
    /// Outputs that do not name the input as their source.
    pub foreign: u64,
    /// Dead letters of groups other than the one that is audited.
    pub other_groups: u64,
    /// Offsets that open transactions keep from being read, in the input and in the outputs.
    pub held_back: u64,
    pub outputs_held_back: u64,
    /// The input offsets that were read.
    pub ranges: Vec<OffsetRun>,
    pub missing: Listing,
    pub repeated: Listing,
    /// Some of the groups whose dead letters were counted.
    #[serde(skip)]
    pub failing_groups: BTreeSet<String>,
}

impl Findings {
    /// Adds the counts of another audit. Offsets belong to one input, and are left out.
    pub fn add(&mut self, other: &Self) {
        macro_rules! sum {
            ($($count:ident),*) => { $(self.$count += other.$count;)* };
        }
        sum!(input, verified, dropped, lost, not_routed_yet, unchecked, mismatched, duplicated, reordered);
        sum!(changed, misrouted, unmatched, foreign, other_groups, held_back, outputs_held_back);
    }

    pub fn has_faults(&self) -> bool {
        self.lost + self.mismatched + self.duplicated + self.reordered > 0
    }

    pub fn is_ok(&self) -> bool {
        !self.has_faults() && self.unchecked == 0
    }
}

/// Runs of input offsets.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Listing(pub Vec<OffsetRun>);

#[derive(Debug, Serialize, PartialEq, Eq)]
pub(crate) struct OffsetRun {
    pub partition: i32,
    pub first: i64,
    pub last: i64,
}

impl Listing {
    pub(super) fn add(&mut self, partition: i32, offset: i64) {
        let has_room = self.0.len() < LISTED_MAX;
        // Partitions are read side by side, so the run to extend may not be the last.
        match self
            .0
            .iter_mut()
            .rfind(|run| run.partition == partition)
            .filter(|run| (run.first..=run.last + 1).contains(&offset))
        {
            Some(run) => run.last = run.last.max(offset),
            None if has_room => self.0.push(OffsetRun { partition, first: offset, last: offset }),
            None => {}
        }
    }

    /// Sorts the runs, and joins those that were found in pieces.
    pub(super) fn tidy(&mut self) {
        self.0.sort_unstable_by_key(|run| (run.partition, run.first));
        self.0.dedup_by(|next, run| {
            let is_joined = next.partition == run.partition && next.first <= run.last + 1;
            if is_joined {
                run.last = run.last.max(next.last);
            }
            is_joined
        });
    }
}
