//! The cluster's shape at one moment: its live brokers, and where the replicas of its topics are.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use oms_protocol::code::Code;

use super::cluster::{Cluster, check, not_yet};
use crate::client::metadata::check_topic_name;
use crate::client::text;
use crate::error::{Error, Result};

const ATTEMPT: &str = "describe the cluster";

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
    /// The live broker that takes changes.
    pub controller: i32,
    /// In order of name. Those that do not exist are left out.
    pub topics: Vec<TopicDescription>,
}

impl ClusterShape {
    fn read(reply: MetadataResponse) -> Result<Self> {
        let brokers = BTreeMap::from_iter(reply.brokers.into_iter().map(|broker| {
            let rack = broker.rack.map(|rack| rack.to_string());
            (broker.node_id.0, Broker { host: broker.host.to_string(), port: broker.port, rack })
        }));
        let controller = brokers.get_key_value(&reply.controller_id.0).or(brokers.first_key_value());
        let controller = *controller.ok_or_else(|| not_yet(ATTEMPT, "the broker knows of no live broker"))?.0;
        let mut topology = Self { brokers, controller, topics: Vec::new() };
        // Before Kafka 2.8, the second is the answer for an internal topic that has too few brokers to be created.
        let absent = [Code::UnknownTopicOrPartition, Code::InvalidReplicationFactor].map(|code| code.code());
        for topic in reply.topics.into_iter().filter(|topic| !absent.contains(&topic.error_code)) {
            topology.topics.push(topology.read_topic(topic)?);
        }
        topology.topics.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(topology)
    }

    fn read_topic(&self, topic: MetadataResponseTopic) -> Result<TopicDescription> {
        let name = topic.name.unwrap_or_default().to_string();
        check(&format!("describe topic '{name}'"), topic.error_code, None)?;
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

fn request(topics: Option<&[&str]>) -> MetadataRequest {
    let topic = |name: &&str| MetadataRequestTopic::default().with_name(Some(TopicName(text(name))));
    MetadataRequest::default()
        .with_topics(topics.map(|names| names.iter().map(topic).collect()))
        .with_allow_auto_topic_creation(false)
}

impl Cluster {
    /// One try at the brokers and `topics`, or at all topics.
    pub(super) fn topology(&mut self, topics: Option<&[&str]>) -> Result<ClusterShape> {
        ClusterShape::read(self.ask_any(ATTEMPT, request(topics))?)
    }

    /// The brokers, and all topics.
    pub fn whole(&mut self) -> Result<ClusterShape> {
        self.persist(|cluster| cluster.topology(None))
    }

    /// The brokers, and those of `topics` that exist.
    pub fn describe(&mut self, topics: &[String]) -> Result<ClusterShape> {
        let names = Vec::from_iter(topics.iter().map(String::as_str));
        self.persist(|cluster| cluster.topology(Some(&names)))
    }

    pub fn id(&mut self) -> Result<Option<String>> {
        let reply = self.persist(|cluster| cluster.ask_any(ATTEMPT, request(Some(&[]))))?;
        Ok(reply.cluster_id.map(|id| id.to_string()))
    }

    /// Every partition of topics that are known to exist.
    pub fn partitions_of(&mut self, names: &[String]) -> Result<BTreeSet<(String, i32)>> {
        let names = Vec::from_iter(names.iter().map(String::as_str));
        self.persist(|cluster| {
            let topology = cluster.topology(Some(&names))?;
            let shown = BTreeSet::from_iter(topology.partitions().map(|(topic, _)| topic));
            match names.iter().find(|name| !shown.contains(*name)) {
                Some(name) => Err(not_yet(ATTEMPT, format!("the broker does not show topic '{name}'"))),
                None => Ok(topology.partitions().map(|(topic, it)| (topic.to_owned(), it.index)).collect()),
            }
        })
    }

    /// The brokers, and a topic that must exist.
    pub(super) fn topic(&mut self, name: &str) -> Result<(ClusterShape, TopicDescription)> {
        check_topic_name(name)?;
        let mut topology = self.persist(|cluster| cluster.topology(Some(&[name])))?;
        let topic = topology.topics.pop().ok_or_else(|| Error::unknown_topic(name).with_remedy("Check the name"))?;
        Ok((topology, topic))
    }

    /// Waits until every live broker describes a topic as `is_current` expects. Each learns of a change in its own
    /// time, and a client that asked a late one would not find what was just made.
    pub(super) fn await_brokers(
        &mut self,
        name: &str,
        is_current: impl Fn(Option<&TopicDescription>) -> bool,
    ) -> Result<()> {
        let attempt = format!("confirm the change to topic '{name}', which the controller has accepted");
        self.persist(|cluster| {
            let topology = cluster.topology(Some(&[]))?;
            for (id, reply) in cluster.ask_all(&attempt, &topology, &request(Some(&[name])))? {
                if !is_current(ClusterShape::read(reply)?.topics.first()) {
                    return Err(not_yet(&attempt, format!("broker {id} does not show it")));
                }
            }
            Ok(())
        })
    }
}
