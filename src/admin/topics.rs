//! Creates, grows and deletes topics.
//!
//! Each change first checks that it has not been made. A refusal that says it has, after a try whose reply was
//! lost, can then be taken for that try's success.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, TopicName};
use oms_protocol::code::Code;

use super::TopicDescription;
use super::cluster::{Cluster, check, refused};
use crate::client::text;
use crate::error::{Error, ErrorKind, Result};
use crate::time::wire_millis;

/// Has the cluster choose.
const DEFAULT: i16 = -1;

/// A topic to create. What is not set here is left to the cluster's defaults.
#[derive(Debug, Clone)]
pub struct NewTopic {
    name: String,
    partitions: Option<u32>,
    replicas: Option<u16>,
    configs: Vec<(String, String)>,
}

impl NewTopic {
    /// A topic called `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), partitions: None, replicas: None, configs: Vec::new() }
    }

    /// How many partitions it gets.
    #[must_use]
    pub fn partitions(self, count: u32) -> Self {
        Self { partitions: Some(count), ..self }
    }

    /// How many copies each partition gets.
    #[must_use]
    pub fn replication_factor(self, replicas: u16) -> Self {
        Self { replicas: Some(replicas), ..self }
    }

    /// Gives it a setting of its own, such as `retention.ms`.
    #[must_use]
    pub fn config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.push((name.into(), value.into()));
        self
    }

    fn creatable(&self) -> Result<CreatableTopic> {
        let configs = self.configs.iter();
        let configs = configs
            .map(|(name, value)| CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value))));
        Ok(CreatableTopic::default()
            .with_name(TopicName(text(&self.name)))
            .with_num_partitions(self.partitions.map_or(Ok(DEFAULT.into()), |count| on_wire(count, "partitions"))?)
            .with_replication_factor(self.replicas.map_or(Ok(DEFAULT), |count| on_wire(count.into(), "replicas"))?)
            .with_configs(configs.collect()))
    }
}

fn on_wire<T: TryFrom<u32>>(count: u32, what: &str) -> Result<T> {
    T::try_from(count).map_err(|_| Error::config(format_args!("a topic cannot have {count} {what}"), "Ask for fewer"))
}

/// The controller gives up a little before we would, so that its reason reaches us.
pub(super) fn controller_timeout_ms(cluster: &Cluster) -> i32 {
    wire_millis(cluster.config.request_timeout.mul_f64(0.9))
}

impl Cluster {
    pub(super) fn create_topic(&mut self, topic: &NewTopic) -> Result<TopicDescription> {
        let attempt = format!("create topic '{}'", topic.name);
        match self.topic(&topic.name) {
            Err(error) if error.kind() == ErrorKind::UnknownTopic => {}
            Err(error) => return Err(error),
            Ok(_) => {
                let cause = format_args!("topic '{}' already exists", topic.name);
                let error = Error::new(ErrorKind::Refused, cause, "Choose another name");
                return Err(error.with_code(Code::TopicAlreadyExists).in_topic(&topic.name));
            }
        }
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic.creatable()?])
            .with_timeout_ms(controller_timeout_ms(self));
        self.change(&attempt, &request, |reply, is_repeat| {
            let mut results =
                reply.topics.iter().filter(|it| !(is_repeat && it.error_code == Code::TopicAlreadyExists.code()));
            results.try_for_each(|result| check(&attempt, result.error_code, result.error_message.as_ref()))
        })?;
        self.await_brokers(&topic.name, |seen| {
            seen.is_some_and(|seen| seen.partitions.iter().all(|partition| !partition.is_offline()))
        })?;
        Ok(self.topic(&topic.name)?.1)
    }

    pub(super) fn delete_topic(&mut self, name: &str) -> Result<()> {
        let attempt = format!("delete topic '{name}'");
        self.topic(name)?;
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![TopicName(text(name))])
            .with_timeout_ms(controller_timeout_ms(self));
        self.change(&attempt, &request, |reply, _| {
            let mut results = reply.responses.iter().filter(|it| it.error_code != Code::UnknownTopicOrPartition.code());
            results.try_for_each(|result| check(&attempt, result.error_code, result.error_message.as_ref()))
        })?;
        self.await_brokers(name, |seen| seen.is_none())
    }

    pub(super) fn add_partitions(&mut self, name: &str, total: u32) -> Result<()> {
        let attempt = format!("add partitions to topic '{name}'");
        let present = self.topic(name)?.1.partitions.len();
        if total as usize <= present {
            return Err(Error::config(
                format_args!("topic '{name}' has {present} partitions, and {total} is not more"),
                "Name the new total. Kafka cannot take partitions away",
            ));
        }
        let topic = CreatePartitionsTopic::default()
            .with_name(TopicName(text(name)))
            .with_count(on_wire(total, "partitions")?)
            .with_assignments(None);
        let request =
            CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(controller_timeout_ms(self));
        self.change(&attempt, &request, |reply, is_repeat| {
            reply.results.iter().try_for_each(|result| match Code::try_from_code(result.error_code) {
                Some(Code::InvalidPartitions) if is_repeat => Ok(()),
                Some(code @ Code::UnknownTopicOrPartition) => Err(refused(&attempt, code, None)),
                _ => check(&attempt, result.error_code, result.error_message.as_ref()),
            })
        })?;
        self.await_brokers(name, |seen| seen.is_some_and(|seen| seen.partitions.len() >= total as usize))
    }
}
