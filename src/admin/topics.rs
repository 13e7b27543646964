//! Creates, grows and deletes topics.
//!
//! Each change first checks that it has not been made. A refusal that says it has, after a try whose reply was
//! lost, can then be taken for that try's success.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use oms_protocol::code::Code;

use super::cluster::{Cluster, check, refused};
use super::shape::TopicDescription;
use crate::client::text;
use crate::error::{Error, ErrorKind, Result};
use crate::printable::listed;
use crate::time::wire_millis;

/// Has the cluster choose.
const DEFAULT: i16 = -1;
/// A controller refuses a request that takes over 10,000 records: one for each topic, partition and setting.
const CREATION_RECORDS_MAX: usize = 5_000;
/// Deleting takes records too.
const DELETIONS_PER_REQUEST: usize = 500;
const DURABLE_REPLICAS: usize = 3;

/// A topic to create. What is not set here is left to the cluster's defaults.
#[derive(Debug, Clone)]
pub struct NewTopic {
    name: String,
    shape: TopicShape,
}

/// All of a new topic but its name. `None` leaves a number to the cluster.
#[derive(Debug, Clone, Default)]
pub(crate) struct TopicShape {
    pub partitions: Option<u32>,
    pub replicas: Option<u16>,
    pub configs: Vec<(String, String)>,
}

impl NewTopic {
    /// A topic called `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), shape: TopicShape::default() }
    }

    /// How many partitions it gets.
    #[must_use]
    pub fn partitions(mut self, count: u32) -> Self {
        self.shape.partitions = Some(count);
        self
    }

    /// How many copies each partition gets.
    #[must_use]
    pub fn replication_factor(mut self, replicas: u16) -> Self {
        self.shape.replicas = Some(replicas);
        self
    }

    /// Gives it a setting of its own, such as `retention.ms`.
    #[must_use]
    pub fn config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.shape.configs.push((name.into(), value.into()));
        self
    }
}

impl TopicShape {
    fn creatable(&self) -> Result<CreatableTopic> {
        let configs = self.configs.iter();
        let configs = configs
            .map(|(name, value)| CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value))));
        Ok(CreatableTopic::default()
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
        let exists = || {
            let cause = format_args!("topic '{}' already exists", topic.name);
            let error = Error::new(ErrorKind::Refused, cause, "Choose another name");
            error.with_code(Code::TopicAlreadyExists).in_topic(&topic.name)
        };
        match self.topic(&topic.name) {
            Err(error) if error.kind() == ErrorKind::UnknownTopic => {}
            Err(error) => return Err(error),
            Ok(_) => return Err(exists()),
        }
        if self.request_creation(std::slice::from_ref(&topic.name), &topic.shape)? > 0 {
            return Err(exists());
        }
        self.await_brokers(&topic.name, |seen| {
            seen.is_some_and(|seen| seen.partitions.iter().all(|partition| !partition.is_offline()))
        })?;
        Ok(self.topic(&topic.name)?.1)
    }

    /// Creates topics for a run, and waits until their partitions have leaders. One that exists is left as it is.
    pub fn create_for_run(&mut self, names: &[String], shape: &TopicShape) -> Result<()> {
        let shape = TopicShape { replicas: Some(self.replicas_for_run(shape)), ..shape.clone() };
        self.request_creation(names, &shape)?;
        self.await_leaders(names)
    }

    /// Kafka's own default is one replica, with which a run's guarantees would end at a broker's failure.
    pub fn replicas_for_run(&self, shape: &TopicShape) -> u16 {
        shape.replicas.unwrap_or(self.client.metadata.brokers().len().min(DURABLE_REPLICAS) as u16)
    }

    /// Returns how many of the topics are known to have existed before.
    fn request_creation(&mut self, names: &[String], shape: &TopicShape) -> Result<usize> {
        let template = shape.creatable()?;
        let records_per_topic = 1 + shape.partitions.unwrap_or(1) as usize + shape.configs.len();
        let mut existing = 0;
        for names in names.chunks((CREATION_RECORDS_MAX / records_per_topic).max(1)) {
            let attempt = format!("create topic {}", listed(names));
            let request = CreateTopicsRequest::default()
                .with_topics(names.iter().map(|name| template.clone().with_name(TopicName(text(name)))).collect())
                .with_timeout_ms(controller_timeout_ms(self));
            let answer = self.ask_controller(&attempt, &request, Some(Code::TopicAlreadyExists))?;
            for result in &answer.reply.topics {
                if result.error_code == Code::TopicAlreadyExists.code() {
                    existing += usize::from(!answer.may_be_repeat);
                } else {
                    check_topic(&attempt, &result.name, result.error_code, result.error_message.as_ref())?;
                }
            }
        }
        Ok(existing)
    }

    pub(super) fn delete_topic(&mut self, name: &str) -> Result<()> {
        self.topic(name)?;
        self.delete_topics(&[name.to_owned()])?;
        self.await_brokers(name, |seen| seen.is_none())
    }

    /// Returns once the controller has accepted it. A topic that is gone already is no error.
    pub fn delete_topics(&mut self, names: &[String]) -> Result<()> {
        names.chunks(DELETIONS_PER_REQUEST).try_for_each(|names| self.request_deletion(names))
    }

    fn request_deletion(&mut self, names: &[String]) -> Result<()> {
        let attempt = format!("delete topic {}", listed(names));
        let request = DeleteTopicsRequest::default()
            .with_topic_names(names.iter().map(|name| TopicName(text(name))).collect())
            .with_timeout_ms(controller_timeout_ms(self));
        let reply = self.ask_controller(&attempt, &request, Some(Code::UnknownTopicOrPartition))?.reply;
        let mut results = reply.responses.iter().filter(|it| it.error_code != Code::UnknownTopicOrPartition.code());
        results.try_for_each(|result| {
            let name = result.name.as_ref().map_or("", |name| name);
            check_topic(&attempt, name, result.error_code, result.error_message.as_ref())
        })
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
        let answer = self.ask_controller(&attempt, &request, Some(Code::UnknownTopicOrPartition))?;
        for result in &answer.reply.results {
            match Code::try_from_code(result.error_code) {
                Some(Code::InvalidPartitions) if answer.may_be_repeat => {}
                Some(code @ Code::UnknownTopicOrPartition) => return Err(refused(&attempt, code, None).in_topic(name)),
                _ => check_topic(&attempt, name, result.error_code, result.error_message.as_ref())?,
            }
        }
        self.await_brokers(name, |seen| seen.is_some_and(|seen| seen.partitions.len() >= total as usize))
    }
}

fn check_topic(attempt: &str, topic: &str, code: i16, message: Option<&StrBytes>) -> Result<()> {
    check(attempt, code, message).map_err(|error| error.in_topic(topic))
}
