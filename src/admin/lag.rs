//! How far a group is behind.
//!
//! The log's end minus the committed offset overstates it on a transactional topic, and never reaches zero: open
//! transactions cannot be read yet, and markers and aborted records take up offsets but are never delivered.

use std::collections::BTreeSet;

use super::cluster::Cluster;
use super::shape::ByPartition;
use crate::client::request::LATEST;
use crate::config::Isolation;
use crate::error::{ErrorKind, Printable, Result};

/// A longer backlog is not looked into. It is no longer in the broker's cache, and a few markers matter little.
const INSPECTED_OFFSETS_MAX: i64 = 10_000;

/// Where a group stands on one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionLag {
    /// The topic's name.
    pub topic: String,
    /// The partition's index.
    pub partition: i32,
    /// The next offset that the group will read. Nothing before its first commit.
    pub committed_offset: Option<i64>,
    /// The high watermark, which Kafka's tools call the log end offset. `None` while the partition is offline.
    pub end_offset: Option<i64>,
    /// How many records the group can read and has not committed. `None` if either offset is missing.
    ///
    /// Open transactions never count. Nor do markers and aborted records within the first 256 KiB of a backlog of
    /// up to 10,000 offsets. Under `isolation.level=read_uncommitted` it is the plain difference of the offsets.
    pub lag: Option<u64>,
    /// How many offsets the group cannot read yet, because they follow the first record of an open transaction. They
    /// are not in the lag. `None` while the partition is offline, and 0 under `isolation.level=read_uncommitted`.
    pub held_back: Option<u64>,
    /// The id of the member that is assigned the partition.
    pub member: Option<String>,
}

impl Cluster {
    /// `owners` has the id of the member that is assigned each partition.
    pub(super) fn lags(
        &mut self,
        committed: &ByPartition<i64>,
        owners: &ByPartition<String>,
    ) -> Result<Vec<PartitionLag>> {
        let partitions = BTreeSet::from_iter(committed.keys().chain(owners.keys()).cloned());
        // In the other order, whatever was written between the two answers would seem held back.
        let ends = self.offsets(&partitions, Isolation::Uncommitted, LATEST)?;
        let mut stable = match self.config.isolation {
            Isolation::Committed => self.offsets(&partitions, Isolation::Committed, LATEST)?,
            Isolation::Uncommitted => ByPartition::new(),
        };
        for (at, offset) in &mut stable {
            *offset = ends.get(at).map_or(*offset, |end| (*offset).min(*end));
        }

        let backlogs = committed.iter().filter_map(|(at, offset)| Some((at.clone(), *offset..*stable.get(at)?)));
        let short =
            backlogs.filter(|(_, backlog)| (1..=INSPECTED_OFFSETS_MAX).contains(&(backlog.end - backlog.start)));
        let excerpts = self.excerpts(&short.collect()).or_else(|error| {
            if error.kind() != ErrorKind::Refused {
                return Err(error);
            }
            tracing::warn!("lag counts transaction markers and aborted records: {}", Printable(error.cause()));
            Ok(ByPartition::new())
        })?;

        let describe = |at: &(String, i32)| {
            let committed_offset = committed.get(at).copied();
            let end_offset = ends.get(at).copied();
            // A group that has passed the stable offset evidently reads open transactions.
            let stable_offset = stable.get(at).copied().filter(|stable| Some(*stable) >= committed_offset);
            let lag = committed_offset.zip(end_offset).map(|(committed, end)| {
                let hidden = excerpts.get(at).map_or(0, |excerpt| excerpt.hidden_offsets);
                u64::try_from(stable_offset.unwrap_or(end) - committed).unwrap_or(0).saturating_sub(hidden)
            });
            let held_back = end_offset.map(|end| end.abs_diff(stable_offset.unwrap_or(end)));
            let member = owners.get(at).cloned();
            PartitionLag { topic: at.0.clone(), partition: at.1, committed_offset, end_offset, lag, held_back, member }
        };
        Ok(partitions.iter().map(describe).collect())
    }
}
