//! A part of a topic, chosen by time and by offsets.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{ByPartition, Cluster, RangeReader, Visit};
use crate::client::request::{EARLIEST, LATEST};
use crate::config::Isolation;
use crate::error::{Error, Result};

/// Each round of the search for a time reads this many times more of a partition than the last.
const DEPTH_FACTOR: i64 = 16;
/// A round reads its ranges to their ends, even those in which it has found the time.
const ROUND_OFFSETS_MAX: i64 = 1 << 18;

/// By default, all of it.
///
/// A time stands for the first committed record that is no older. So the same time as an end and as
/// a start cuts a partition in two without a gap, even where its timestamps are out of order.
#[derive(Debug, Clone, Default)]
pub(crate) struct Selection {
    pub since_ms: Option<i64>,
    pub until_ms: Option<i64>,
    /// If there are any, a partition that none of them covers is left out.
    pub offsets: Vec<OffsetRange>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct OffsetRange {
    /// `None` stands for each partition without a range of its own.
    pub partition: Option<i32>,
    pub offsets: Range<i64>,
}

impl Selection {
    pub fn is_whole(&self) -> bool {
        self.since_ms.is_none() && self.until_ms.is_none() && self.offsets.is_empty()
    }

    /// Whether it ends anywhere by a time or an offset.
    pub fn has_end(&self) -> bool {
        self.until_ms.is_some() || self.offsets.iter().any(|range| range.offsets.end != i64::MAX)
    }

    /// Whether it leaves the partition out.
    pub fn excludes(&self, index: i32) -> bool {
        self.offsets_of(index).is_empty()
    }

    /// The first offset that is asked for by its number in a partition, if any is.
    pub fn first_named(&self, index: i32) -> Option<i64> {
        Some(self.offsets_of(index))
            .filter(|range| !self.offsets.is_empty() && !range.is_empty())
            .map(|range| range.start)
    }

    fn offsets_of(&self, index: i32) -> Range<i64> {
        let find = |partition| self.offsets.iter().find(|range| range.partition == partition);
        match find(Some(index)).or_else(|| find(None)) {
            Some(range) => range.offsets.clone(),
            None if self.offsets.is_empty() => 0..i64::MAX,
            None => 0..0,
        }
    }
}

impl Cluster {
    /// What `selection` covers of each of `partitions` now, open transactions included.
    pub fn select(
        &mut self,
        partitions: &BTreeSet<(String, i32)>,
        selection: &Selection,
    ) -> Result<ByPartition<Range<i64>>> {
        let count = partitions.iter().map(|(_, index)| index + 1).max().unwrap_or(0);
        let mut named = selection.offsets.iter().filter_map(|range| range.partition);
        if let Some(index) = named.find(|index| *index >= count) {
            let remedy = format_args!("Name partitions below {count}");
            return Err(Error::config(format_args!("the topic has no partition {index}"), remedy));
        }
        let ends = self.all_offsets(partitions, Isolation::Uncommitted, LATEST)?;
        let starts = match selection.since_ms {
            Some(time_ms) => self.first_records_since(partitions, time_ms)?,
            None => self.all_offsets(partitions, Isolation::Uncommitted, EARLIEST)?,
        };
        let limits = selection.until_ms.map(|time_ms| self.first_records_since(partitions, time_ms)).transpose()?;
        let ranges = partitions.iter().map(|at| {
            // Where every record is older than a time, the answer is -1.
            let within_log = |offset: i64| if offset < 0 { ends[at] } else { offset.min(ends[at]) };
            let named = selection.offsets_of(at.1);
            let start = within_log(starts[at]).max(named.start).min(ends[at]);
            let end = limits.as_ref().map_or(ends[at], |limits| within_log(limits[at])).min(named.end);
            (at.clone(), start..end.max(start))
        });
        Ok(ranges.collect())
    }

    /// The offset of the first committed record that is no older than `time_ms`, or -1 if a partition has none.
    ///
    /// A broker's answer may be a transaction's marker, which bears the time of the commit. So the log is read on
    /// from there, as far as it is stable.
    fn first_records_since(&mut self, partitions: &BTreeSet<(String, i32)>, time_ms: i64) -> Result<ByPartition<i64>> {
        let mut offsets = self.all_offsets(partitions, Isolation::Uncommitted, time_ms)?;
        let stable = self.all_offsets(partitions, Isolation::Committed, LATEST)?;
        let mut reader = RangeReader::for_samples(&self.config)?;
        let mut undecided = partitions.clone();
        let mut depth = 1;
        loop {
            undecided.retain(|at| (0..stable[at]).contains(&offsets[at]));
            if undecided.is_empty() {
                return Ok(offsets);
            }
            let next = |at: &(String, i32)| offsets[at]..stable[at].min(offsets[at] + depth);
            let ranges = ByPartition::from_iter(undecided.iter().map(|at| (at.clone(), next(at))));
            offsets.extend(ranges.iter().map(|(at, range)| (at.clone(), range.end)));
            reader.read(&ranges, |client, fetched| {
                let topic = client.metadata.name(fetched.partition.topic);
                if fetched.record.timestamp_ms >= time_ms
                    && let Some(at) = undecided.take(&(topic.to_owned(), fetched.partition.index))
                {
                    offsets.insert(at, fetched.record.offset);
                }
                Ok(Visit::Next)
            })?;
            depth = (depth * DEPTH_FACTOR).min(ROUND_OFFSETS_MAX / undecided.len().max(1) as i64).max(1);
        }
    }
}
