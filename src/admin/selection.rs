//! A part of a topic, chosen by time and by offsets.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{ByPartition, Cluster};
use crate::client::consumer::{EARLIEST, LATEST};
use crate::config::Isolation;
use crate::error::{Error, Result};

/// By default, all of it.
///
/// A time stands for the first offset whose record is no older, as in Kafka's tools. So the same time as an end and as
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
    /// What `selection` covers of each of one topic's `partitions` now, open transactions included.
    pub fn select(
        &mut self,
        partitions: &BTreeSet<(String, i32)>,
        selection: &Selection,
    ) -> Result<ByPartition<Range<i64>>> {
        let mut named = selection.offsets.iter().filter_map(|range| range.partition);
        if let Some(index) = named.find(|index| *index as usize >= partitions.len()) {
            let remedy = format_args!("Name partitions below {}", partitions.len());
            return Err(Error::config(format_args!("the topic has no partition {index}"), remedy));
        }
        let mut look_up = |timestamp| self.all_offsets(partitions, Isolation::Uncommitted, timestamp);
        let ends = look_up(LATEST)?;
        let starts = look_up(selection.since_ms.unwrap_or(EARLIEST))?;
        let limits = selection.until_ms.map(look_up).transpose()?;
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
}
