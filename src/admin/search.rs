//! Turns what a reader asks for into the offsets at which it starts and ends.

use std::collections::BTreeSet;
use std::ops::Range;

use super::cluster::Cluster;
use super::selection::{OffsetRange, Selection};
use super::shape::ByPartition;
use crate::client::consumer::Ends;
use crate::client::request::{EARLIEST, LATEST};
use crate::config::Isolation;
use crate::driver;
use crate::error::{Error, ErrorKind, Result};
use crate::printable::listed;

#[derive(Debug, Clone, Default)]
pub(crate) struct Search {
    /// Of each topic. Without any, all.
    pub partitions: Vec<i32>,
    pub selection: Selection,
    /// In every partition.
    pub first_offset: Option<i64>,
    /// Keeps only so many records at the end of each partition's range.
    pub tail: Option<u64>,
    /// If not, `auto.offset.reset` or a group says where to start.
    pub has_start: bool,
    pub is_bounded: bool,
}

pub(crate) struct Found {
    /// Each partition to read, with its first offset if the search has one.
    pub starts: ByPartition<Option<i64>>,
    /// Whether those are all, so that partitions which are added later are to be read too.
    pub has_every_partition: bool,
    pub ends: Option<Ends>,
}

impl Cluster {
    pub fn search(&mut self, topics: &[String], search: &Search) -> Result<Found> {
        let counts = self.partition_counts(topics)?;
        let mut selection = search.selection.clone();
        selection
            .offsets
            .extend(search.first_offset.map(|first| OffsetRange { partition: None, offsets: first..i64::MAX }));
        let mut partitions = BTreeSet::new();
        for topic in topics {
            partitions.extend(self.chosen_partitions(topic, &search.partitions)?);
        }
        let mut ranges = ByPartition::new();
        if search.has_start || search.is_bounded {
            ranges = self.select(&partitions, &selection)?;
            ranges.retain(|(_, index), _| !selection.excludes(*index));
            self.check_named_offsets(&ranges, &selection)?;
            self.end_before_open_transactions(&mut ranges, search)?;
        }
        if let Some(records) = search.tail {
            self.keep_tails(&mut ranges, records)?;
        }
        if selection.until_ms.is_some_and(|until_ms| until_ms > driver::now().millis()) {
            tracing::info!("the time to end at is in the future, so the run ends with what has been written by now");
        }
        if selection.since_ms.is_some_and(|since_ms| since_ms > driver::now().millis()) && !search.is_bounded {
            tracing::warn!("the time to start at is in the future, and whatever is written from now on is read");
        }
        partitions.retain(|(_, index)| !selection.excludes(*index));
        let start = |at: &(String, i32)| ranges.get(at).filter(|_| search.has_start).map(|range| range.start);
        let ends = ranges.iter().filter(|(_, range)| range.end > 0).map(|(at, range)| (at.clone(), range.end));
        Ok(Found {
            has_every_partition: partitions.len() == counts.iter().sum::<usize>() && search.partitions.is_empty(),
            starts: partitions.iter().map(|at| (at.clone(), start(at))).collect(),
            ends: search.is_bounded.then(|| ends.collect()),
        })
    }

    /// A reader who names an offset is told if that is not where it starts.
    fn check_named_offsets(&mut self, ranges: &ByPartition<Range<i64>>, selection: &Selection) -> Result<()> {
        if selection.offsets.is_empty() {
            return Ok(());
        }
        let partitions = ranges.keys().cloned().collect();
        let starts = self.all_offsets(&partitions, Isolation::Uncommitted, EARLIEST)?;
        let ends = self.all_offsets(&partitions, Isolation::Uncommitted, LATEST)?;
        let mut deleted = Vec::new();
        let mut short = Vec::new();
        for at @ (topic, index) in &partitions {
            match selection.first_named(*index) {
                Some(first) if first > ends[at] => short.push(format!("{topic}-{index} at {}", ends[at])),
                Some(first) if (1..starts[at]).contains(&first) => {
                    deleted.push(format!("{topic}-{index} at {}", starts[at]))
                }
                _ => {}
            }
        }
        if !deleted.is_empty() {
            tracing::warn!("the first offsets have been deleted, so reading starts later: {}", listed(&deleted));
        }
        if short.len() == partitions.len() {
            let cause = format_args!("the offset is past the end of the log: {}", listed(&short));
            return Err(Error::new(ErrorKind::Refused, cause, "Name a lower one"));
        }
        if !short.is_empty() {
            tracing::warn!(
                "the offset is past the end of some logs, which are read from their end: {}",
                listed(&short)
            );
        }
        Ok(())
    }

    fn end_before_open_transactions(&mut self, ranges: &mut ByPartition<Range<i64>>, search: &Search) -> Result<()> {
        if self.config.isolation == Isolation::Uncommitted {
            return Ok(());
        }
        let stable = self.all_offsets(&ranges.keys().cloned().collect(), Isolation::Committed, LATEST)?;
        let mut held_back = 0;
        let mut topics = BTreeSet::new();
        for (at, range) in ranges.iter_mut().filter(|(at, range)| stable[*at] < range.end) {
            let end = stable[at].max(range.start);
            held_back += range.end.abs_diff(end);
            range.end = end;
            topics.insert(at.0.as_str());
        }
        if held_back > 0 && search.is_bounded {
            let topics = Vec::from_iter(topics).join(",");
            tracing::warn!(
                "open transactions hold back {held_back} offsets of '{topics}', and this run ends before them"
            );
        }
        Ok(())
    }
}
