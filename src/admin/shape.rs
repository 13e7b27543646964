//! The cluster's shape at one moment: its live brokers, and where the replicas of its topics are.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
use kafka_protocol::messages::{BrokerId, MetadataResponse};
use oms_protocol::code::Code;

use super::cluster::check;
use crate::error::Result;

/// By topic and index.
pub(crate) type ByPartition<T> = BTreeMap<(String, i32), T>;

/// A topic and its partitions.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicDescription {
    /// Its name.
    pub name: String,
    /// Whether it is one of Kafka's own, such as `__consumer_offsets`.
    pub is_internal: bool,
    /// In order of index.
    pub partitions: Vec<PartitionDescription>,
}

impl TopicDescription {
    /// How many replicas its first partition has, which is what Kafka's tools show.
    pub fn replication_factor(&self) -> usize {
        self.partitions.first().map_or(0, |partition| partition.replicas.len())
    }
}

/// Which brokers hold a partition. Brokers are named by id.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionDescription {
    /// Its number within the topic.
    pub index: i32,
    /// `None` while it is offline.
    pub leader: Option<i32>,
    /// The preferred leader first.
    pub replicas: Vec<i32>,
    /// The replicas that are in sync.
    pub isr: Vec<i32>,
}

impl PartitionDescription {
    /// Whether a replica is out of sync. One that a reassignment is still filling counts too.
    pub fn is_under_replicated(&self) -> bool {
        self.isr.len() < self.replicas.len()
    }

    /// Whether it has no leader, and so can be neither read nor written.
    pub fn is_offline(&self) -> bool {
        self.leader.is_none()
    }
}

pub(crate) struct Broker {
    pub host: String,
    pub port: i32,
    pub rack: Option<String>,
}

pub(crate) struct ClusterShape {
    /// The live ones, by id. There is at least one.
    pub brokers: BTreeMap<i32, Broker>,
    pub leader_epochs: ByPartition<i32>,
    /// In order of name. Those that do not exist are left out.
    pub topics: Vec<TopicDescription>,
}

impl ClusterShape {
    pub(super) fn read(reply: MetadataResponse) -> Result<Self> {
        let brokers = BTreeMap::from_iter(reply.brokers.into_iter().map(|broker| {
            let rack = broker.rack.map(|rack| rack.to_string());
            (broker.node_id.0, Broker { host: broker.host.to_string(), port: broker.port, rack })
        }));
        let mut shape = Self { brokers, leader_epochs: ByPartition::new(), topics: Vec::new() };
        // Before Kafka 2.8, the second is the answer for an internal topic that has too few brokers to be created.
        let absent = [Code::UnknownTopicOrPartition, Code::InvalidReplicationFactor].map(|code| code.code());
        for topic in reply.topics.into_iter().filter(|topic| !absent.contains(&topic.error_code)) {
            let topic = shape.read_topic(topic)?;
            shape.topics.push(topic);
        }
        shape.topics.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(shape)
    }

    fn read_topic(&mut self, topic: MetadataResponseTopic) -> Result<TopicDescription> {
        let name = topic.name.unwrap_or_default().to_string();
        check(&format!("describe topic '{name}'"), topic.error_code, None)?;
        for partition in &topic.partitions {
            self.leader_epochs.insert((name.clone(), partition.partition_index), partition.leader_epoch);
        }
        let ids = |brokers: Vec<BrokerId>| brokers.into_iter().map(|id| id.0).collect();
        let read = |partition: MetadataResponsePartition| PartitionDescription {
            index: partition.partition_index,
            leader: Some(partition.leader_id.0).filter(|id| self.brokers.contains_key(id)),
            replicas: ids(partition.replica_nodes),
            isr: ids(partition.isr_nodes),
        };
        let mut partitions = Vec::from_iter(topic.partitions.into_iter().map(read));
        partitions.sort_unstable_by_key(|partition| partition.index);
        Ok(TopicDescription { name, is_internal: topic.is_internal, partitions })
    }

    /// The brokers in some ISR. That of an offline partition does not count, since it keeps its last, dead member.
    pub fn brokers_in_sync(&self) -> BTreeSet<i32> {
        let online = self.partitions().filter(|(_, partition)| !partition.is_offline());
        online.flat_map(|(_, partition)| partition.isr.iter().copied()).collect()
    }

    /// Every partition, with its topic's name.
    pub fn partitions(&self) -> impl Iterator<Item = (&str, &PartitionDescription)> {
        self.topics.iter().flat_map(|topic| topic.partitions.iter().map(|partition| (&*topic.name, partition)))
    }
}
