//! What `auto.offset.reset=latest` means for a partition without a committed offset: all that was written since the
//! consumer began. The end of the log would move on with every rebalance, and skip a new partition's first records.

use std::collections::BTreeMap;

use crate::client::Client;
use crate::client::metadata::{PartitionRef, TopicRef};
use crate::config::Reset;

#[derive(Default)]
pub(super) struct Origins {
    offsets: BTreeMap<PartitionRef, i64>,
    /// How many partitions each topic had at first.
    partition_counts: BTreeMap<TopicRef, usize>,
}

impl Origins {
    /// Only a partition's first offset counts.
    pub fn note_offset(&mut self, partition: PartitionRef, offset: i64) {
        self.offsets.entry(partition).or_insert(offset);
    }

    /// Only a topic's first description counts.
    pub fn note_partition_count(&mut self, topic: TopicRef, count: usize) {
        self.partition_counts.entry(topic).or_insert(count);
    }

    /// Whether `partition` did not exist when the consumer began.
    pub fn is_new(&self, client: &Client, partition: PartitionRef) -> bool {
        let is_added =
            self.partition_counts.get(&partition.topic).is_some_and(|count| partition.index as usize >= *count);
        is_added || client.metadata.topic(partition.topic).incarnation > 0
    }

    pub fn offset(&self, client: &Client, partition: PartitionRef) -> Option<i64> {
        let applies = client.context.config.reset == Reset::Latest && !self.is_new(client, partition);
        self.offsets.get(&partition).copied().filter(|_| applies)
    }
}
