//! Requests about the cluster's shape: Metadata, FindCoordinator, CreateTopics and DeleteTopics.

use std::collections::BTreeSet;

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use oms_protocol::code::Code;
use uuid::Uuid;

use super::api::{Api, Served};
use super::outbox::Call;
use super::topic_config::TopicConfig;
use super::topics::{self, Topic};
use super::{Cluster, error_code, text};

pub(crate) const CLUSTER_ID: &str = "oms-engine-embedded";
/// As on a usual cluster. Naming every node of a large one would make metadata many times its real size.
const REPLICAS_MAX: i32 = 3;

impl Cluster {
    pub(super) fn add_topic(&mut self, name: &str, partitions: i32, config: TopicConfig) -> Result<Uuid, Code> {
        // The high half keeps clear of the ids that Kafka reserves.
        let id = Uuid::from_u64_pair(u64::from_be_bytes(*b"embedded"), self.fresh_id() as u64);
        self.topics.create(id, name, partitions, config).map(|()| id)
    }

    /// Partition `n` starts out on node `n % nodes + 1`.
    #[cfg(any(test, feature = "internals"))]
    pub fn create_topic(&mut self, name: &str, partitions: i32) {
        self.add_topic(name, partitions, TopicConfig::default()).expect("the topic can be created");
    }

    pub(super) fn remove_topic(&mut self, name: &str) -> Result<(), Code> {
        let id = self.topics.delete(name)?;
        self.groups.retain(|_, group| {
            group.offsets.forget_topic(id);
            !group.is_vacant()
        });
        Ok(())
    }

    fn node_ids(&self) -> impl Iterator<Item = BrokerId> {
        (1..=self.settings.nodes.len() as i32).map(BrokerId)
    }

    /// The leader and the nodes that follow it, in the order of their ids.
    fn replicas(&self, leader: i32) -> Vec<BrokerId> {
        let nodes = self.settings.nodes.len() as i32;
        self.node_ids().filter(|node| (node.0 - leader).rem_euclid(nodes) < REPLICAS_MAX).collect()
    }

    fn host_and_port(&self, node: BrokerId) -> (StrBytes, i32) {
        let address = self.settings.nodes[node.0 as usize - 1];
        (address.ip().to_string().into(), address.port().into())
    }

    fn describe(&self, topic: &Topic) -> MetadataResponseTopic {
        let partitions = topic.logs.iter().zip(0..).map(|(log, index)| {
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(log.leader.into())
                .with_leader_epoch(log.leader_epoch())
                .with_replica_nodes(self.replicas(log.leader))
                .with_isr_nodes(self.replicas(log.leader))
        });
        MetadataResponseTopic::default()
            .with_name(Some(text(&topic.name).into()))
            .with_topic_id(topic.id)
            .with_is_internal(topic.is_internal())
            .with_partitions(partitions.collect())
    }

    fn find_or_create(&mut self, wanted: &MetadataRequestTopic, may_create: bool) -> Result<Uuid, Code> {
        let Some(name) = wanted.name.as_ref().filter(|_| wanted.topic_id.is_nil()) else {
            return self.topics.with_id(wanted.topic_id).map(|topic| topic.id);
        };
        topics::check_name(name)?;
        match self.topics.named(name) {
            Err(_) if may_create => self.add_topic(name, self.settings.default_partitions, TopicConfig::default()),
            found => found.map(|topic| topic.id),
        }
    }

    fn create_as_asked(&mut self, topic: &CreatableTopic, validate_only: bool) -> Result<CreatableTopicResult, Code> {
        let nodes = self.settings.nodes.len() as i16;
        if !topic.assignments.is_empty() {
            return Err(Code::InvalidReplicaAssignment);
        }
        if topic.replication_factor != -1 && !(1..=nodes).contains(&topic.replication_factor) {
            return Err(Code::InvalidReplicationFactor);
        }
        let mut config = TopicConfig::default();
        for setting in &topic.configs {
            match (setting.name.as_str(), setting.value.as_deref().unwrap_or_default()) {
                (name, value) if TopicConfig::is_known(name) => config.set(name, Some(value))?,
                // It would change what a reader sees. The rest tune storage and replication, which are absent.
                ("message.timestamp.type", value) if value != "CreateTime" => return Err(Code::InvalidConfig),
                _ => {}
            }
        }
        let partitions =
            if topic.num_partitions == -1 { self.settings.default_partitions } else { topic.num_partitions };
        self.topics.check_new(&topic.name, partitions)?;
        let id = if validate_only { Uuid::nil() } else { self.add_topic(&topic.name, partitions, config)? };
        let replicas = nodes.min(REPLICAS_MAX as i16);
        Ok(creation(topic).with_topic_id(id).with_num_partitions(partitions).with_replication_factor(replicas))
    }
}

fn undescribed(wanted: &MetadataRequestTopic, code: Code) -> MetadataResponseTopic {
    MetadataResponseTopic::default()
        .with_name(Some(wanted.name.clone().unwrap_or_default()))
        .with_topic_id(wanted.topic_id)
        .with_error_code(code.code())
}

impl Api for MetadataRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<MetadataResponse> {
        let mut topics = Vec::new();
        // Version 0 has no null, and asks for every topic with an empty list.
        match self.topics.as_ref().filter(|wanted| call.version() > 0 || !wanted.is_empty()) {
            None => topics.extend(cluster.topics.iter().map(|topic| cluster.describe(topic))),
            Some(wanted) => {
                // A topic named many times is described once, which bounds the reply.
                let mut described = BTreeSet::new();
                for wanted in wanted {
                    match cluster.find_or_create(wanted, self.allow_auto_topic_creation) {
                        Ok(id) if described.insert(id) => topics.push(cluster.describe(cluster.topics.with_id(id)?)),
                        Ok(_) => {}
                        Err(code) => topics.push(undescribed(wanted, code)),
                    }
                }
            }
        }
        let brokers = cluster.node_ids().map(|node| {
            let (host, port) = cluster.host_and_port(node);
            MetadataResponseBroker::default().with_node_id(node).with_host(host).with_port(port)
        });
        let reply = MetadataResponse::default()
            .with_brokers(brokers.collect())
            .with_cluster_id(Some(CLUSTER_ID.into()))
            .with_controller_id(BrokerId(1))
            .with_topics(topics);
        Ok(Some(reply))
    }

    fn refusal(&self, code: Code, _version: i16) -> MetadataResponse {
        let topics = self.topics.iter().flatten().map(|wanted| undescribed(wanted, code));
        MetadataResponse::default().with_topics(topics.collect()).with_error_code(code.code())
    }
}

/// Answers for each key, in the shape of the request's version.
fn coordinators(
    request: &FindCoordinatorRequest,
    version: i16,
    find: impl Fn(&str) -> Coordinator,
) -> FindCoordinatorResponse {
    let reply = FindCoordinatorResponse::default();
    if version >= 4 {
        let keys = request.coordinator_keys.iter();
        return reply.with_coordinators(keys.map(|key| find(key).with_key(key.clone())).collect());
    }
    let Coordinator { error_code, node_id, host, port, .. } = find(&request.key);
    reply.with_error_code(error_code).with_error_message(None).with_node_id(node_id).with_host(host).with_port(port)
}

impl Api for FindCoordinatorRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<FindCoordinatorResponse> {
        const GROUP: i8 = 0;
        const TRANSACTION: i8 = 1;
        if !matches!(self.key_type, GROUP | TRANSACTION) {
            return Err(Code::InvalidRequest);
        }
        Ok(Some(coordinators(self, call.version(), |key| {
            let node = BrokerId(cluster.coordinator(key));
            let (host, port) = cluster.host_and_port(node);
            Coordinator::default().with_node_id(node).with_host(host).with_port(port)
        })))
    }

    fn refusal(&self, code: Code, version: i16) -> FindCoordinatorResponse {
        let nobody = Coordinator::default().with_error_code(code.code()).with_node_id(BrokerId(-1)).with_port(-1);
        coordinators(self, version, |_| nobody.clone())
    }
}

fn creation(topic: &CreatableTopic) -> CreatableTopicResult {
    CreatableTopicResult::default().with_name(topic.name.clone()).with_error_message(None)
}

fn failed_creation(topic: &CreatableTopic, code: Code) -> CreatableTopicResult {
    let message = match code {
        Code::InvalidTopicException => Some("A topic's name is 1 to 249 letters, digits, '.', '_' and '-'"),
        Code::PolicyViolation => Some("The embedded broker has no room for more topics or partitions"),
        Code::InvalidReplicaAssignment => Some("The embedded broker takes no replica assignments"),
        Code::InvalidConfig => Some(
            "The embedded broker needs numbers for limits and compact or delete for cleanup.policy, and has no LogAppendTime",
        ),
        _ => None,
    };
    creation(topic).with_error_code(code.code()).with_error_message(message.map(StrBytes::from))
}

impl Api for CreateTopicsRequest {
    fn serve(&self, cluster: &mut Cluster, _call: Call) -> Served<CreateTopicsResponse> {
        let topics = self.topics.iter().map(|topic| {
            cluster.create_as_asked(topic, self.validate_only).unwrap_or_else(|code| failed_creation(topic, code))
        });
        Ok(Some(CreateTopicsResponse::default().with_topics(topics.collect())))
    }

    fn refusal(&self, code: Code, _version: i16) -> CreateTopicsResponse {
        CreateTopicsResponse::default()
            .with_topics(self.topics.iter().map(|topic| failed_creation(topic, code)).collect())
    }
}

fn deletions(request: &DeleteTopicsRequest, mut delete: impl FnMut(&str) -> Result<(), Code>) -> DeleteTopicsResponse {
    let results = request.topic_names.iter().map(|name| {
        DeletableTopicResult::default().with_name(Some(name.clone())).with_error_code(error_code(&delete(name)))
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

impl Api for DeleteTopicsRequest {
    fn serve(&self, cluster: &mut Cluster, _call: Call) -> Served<DeleteTopicsResponse> {
        Ok(Some(deletions(self, |name| cluster.remove_topic(name))))
    }

    fn refusal(&self, code: Code, _version: i16) -> DeleteTopicsResponse {
        deletions(self, |_| Err(code))
    }
}
