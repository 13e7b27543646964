//! Where partitions start and end, and how large they are.

use std::collections::BTreeSet;

use super::cluster::Cluster;
use super::logs::BRIEF_PATIENCE;
use super::shape::ByPartition;
use crate::client::request::{EARLIEST, LATEST};
use crate::config::Isolation;
use crate::error::{Printable, Result};

/// One partition's log. Each offset is `None` while the partition is offline.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionExtent {
    /// The topic's name.
    pub topic: String,
    /// The partition's index.
    pub partition: i32,
    /// The first offset that retention has left.
    pub start_offset: Option<i64>,
    /// The last stable offset, at which a `read_committed` consumer stops.
    pub stable_offset: Option<i64>,
    /// The high watermark.
    pub end_offset: Option<i64>,
    /// What the leader's copy takes on its disks. `None` too if brokers do not tell this principal.
    pub size_bytes: Option<u64>,
}

impl Cluster {
    pub(super) fn extents(&mut self, topics: &[String]) -> Result<Vec<PartitionExtent>> {
        self.partition_counts(topics)?;
        let shape = self.describe(topics)?;
        let partitions = BTreeSet::from_iter(shape.partitions().map(|(topic, it)| (topic.to_owned(), it.index)));
        let starts = self.offsets(&partitions, Isolation::Uncommitted, EARLIEST)?;
        // In the other order, whatever was written between the two answers would seem held back.
        let ends = self.offsets(&partitions, Isolation::Uncommitted, LATEST)?;
        let stable = self.offsets(&partitions, Isolation::Committed, LATEST)?;
        let sizes = self.within(BRIEF_PATIENCE, Self::log_sizes).unwrap_or_else(|error| {
            tracing::warn!("sizes are not known: {}", Printable(error.cause()));
            ByPartition::new()
        });
        let extents = shape.partitions().map(|(topic, partition)| {
            let at = (topic.to_owned(), partition.index);
            let end_offset = ends.get(&at).copied();
            PartitionExtent {
                start_offset: starts.get(&at).copied(),
                stable_offset: stable.get(&at).copied().min(end_offset),
                end_offset,
                size_bytes: partition.leader.and_then(|leader| sizes.get(&at)?.get(&leader).copied()),
                topic: at.0,
                partition: at.1,
            }
        });
        Ok(extents.collect())
    }
}
