//! What a consumer is to read, and its checks at the start.

use std::collections::{BTreeMap, BTreeSet};

use super::job::Subscription;
use super::mailbox::{Named, Order};
use crate::admin::Cluster;
use crate::api::check_id;
use crate::client::consumer::{Membership, TopicPattern, check_weights};
use crate::client::request::LATEST;
use crate::config::{Config, Reset};
use crate::error::{Error, Result};
use crate::format::{Format, PartFormat, RecordFormat, Schemas};
use crate::position::Position;
use crate::registry::{self, Caller};

/// What a [`Consumer`](super::Consumer) is to read.
#[derive(Debug, Clone, Default)]
#[must_use = "nothing runs before `connect`"]
pub struct ConsumerBuilder {
    topics: Vec<String>,
    weights: BTreeMap<String, u32>,
    pattern: Option<String>,
    assignment: Vec<(Named, Option<Position>)>,
    group: Option<String>,
    instance: Option<String>,
    format: RecordFormat,
}

impl ConsumerBuilder {
    /// Adds a topic to read.
    pub fn topic(mut self, topic: &str) -> Self {
        self.topics.retain(|known| known != topic);
        self.topics.push(topic.to_owned());
        self
    }

    /// Adds one of up to five topics, in their order of preference, with a weight from 1 to 1,000. While several have a
    /// backlog, each gets its weight's share of the messages. A topic that is given none then has the weight 1.
    pub fn weighted_topic(mut self, topic: &str, weight: u32) -> Self {
        self.weights.insert(topic.to_owned(), weight);
        self.topic(topic)
    }

    /// Also reads every topic whose whole name matches this regular expression, Kafka's own excepted.
    ///
    /// One that is created later is found within `metadata.max.age.ms`, and read from its start.
    pub fn pattern(self, expression: &str) -> Self {
        Self { pattern: Some(expression.to_owned()), ..self }
    }

    /// Reads this partition, in place of whole topics. It starts at its group's offset, or where `auto.offset.reset` says.
    ///
    /// The consumer then joins no group. With a [`group`](Self::group) that has no members, it can still commit.
    /// Brokers check that for plain commits alone: a transaction would overwrite the members' offsets.
    pub fn assign(mut self, topic: &str, partition: i32) -> Self {
        self.assignment.push(((topic.to_owned(), partition), None));
        self
    }

    /// Like [`assign`](Self::assign), from `position` on.
    pub fn assign_at(mut self, topic: &str, partition: i32, position: Position) -> Self {
        self.assignment.push(((topic.to_owned(), partition), Some(position)));
        self
    }

    /// Shares the topics with this group's other members. Without one, every partition is read from where
    /// `auto.offset.reset` says, and nothing can be committed.
    pub fn group(self, group: &str) -> Self {
        Self { group: Some(group.to_owned()), ..self }
    }

    /// Is a static member of the group under this name, and so keeps its partitions across a crash.
    pub fn instance(self, name: &str) -> Self {
        Self { instance: Some(name.to_owned()), ..self }
    }

    /// What the values are. The default is [`Format::Oms`].
    pub fn format(mut self, format: Format) -> Self {
        self.format.value.format = format;
        self
    }

    /// The schemas that the format needs.
    pub fn schemas(mut self, schemas: Schemas) -> Self {
        self.format.value.schemas = schemas;
        self
    }

    /// What the keys are, for [`Message::key_field`](crate::Message::key_field). The default is [`Format::Raw`].
    pub fn key_format(mut self, format: Format, schemas: Schemas) -> Self {
        self.format.key = PartFormat { schemas, ..format.into() };
        self
    }

    fn membership(&self) -> Result<Membership> {
        self.group.iter().try_for_each(|group| check_id("group", group))?;
        self.instance.iter().try_for_each(|instance| check_id("instance", instance))?;
        let subscribes = !self.topics.is_empty() || self.pattern.is_some();
        let is_assigned = !self.assignment.is_empty();
        match (self.group.clone(), self.instance.clone()) {
            (group, None) if is_assigned && !subscribes => Ok(Membership::Assigned { group }),
            _ if is_assigned => {
                let remedy = "Leave out its topics, its pattern and its instance";
                Err(Error::config("a consumer that is assigned partitions cannot also subscribe", remedy))
            }
            _ if !subscribes => Err(Error::config("the consumer has no topic", "Name one")),
            (Some(group), instance) => Ok(Membership::Group { group, instance }),
            (None, None) => Ok(Membership::Share { part: 0, parts: 1 }),
            (None, Some(_)) => Err(Error::config("an instance is a member of a group", "Name the group")),
        }
    }

    /// Blocks until a broker has described the topics.
    pub(super) fn subscription(&self, config: &Config) -> Result<Subscription> {
        config.validate()?;
        if self.group.is_some() {
            config.validate_membership()?;
            config.warn_of_auto_commit(false);
        }
        let format = registry::attach(&self.format, config, Caller::Shard)?;
        let membership = self.membership()?;
        let pattern = self.pattern.as_deref().map(TopicPattern::new).transpose()?;
        let weighted = self.topics.iter().filter(|_| !self.weights.is_empty());
        let weights = Vec::from_iter(weighted.map(|topic| self.weights.get(topic).copied().unwrap_or(1)));
        check_weights(&weights)?;
        if pattern.is_some() && !weights.is_empty() {
            return Err(Error::config("the topics of a pattern have no weights", "Name each topic"));
        }

        let mut cluster = Cluster::connect(config)?;
        let mut others = BTreeSet::from_iter(self.assignment.iter().map(|((topic, _), _)| topic.clone()));
        if let Some(pattern) = &pattern {
            others.extend(cluster.matching(pattern)?);
        }
        let mut topics = self.topics.clone();
        topics.extend(others.into_iter().filter(|topic| !self.topics.contains(topic)));
        if topics.is_empty() {
            tracing::warn!("no topic matches the consumer's pattern yet");
        }
        cluster.partition_counts(&topics)?;
        let mut latest = Vec::new();
        for topic in topics.iter().filter(|_| config.reset == Reset::Latest) {
            latest.push((topic.clone(), cluster.topic_offsets(topic, config.isolation, LATEST)?));
        }
        Ok(Subscription { topics, weights, pattern, membership, latest, format })
    }

    pub(super) fn first_orders(&self) -> impl Iterator<Item = Order> {
        self.assignment.iter().flat_map(|(partition, position)| {
            let seek = position.map(|position| Order::Seek(partition.clone(), position));
            [Order::Assign(partition.clone())].into_iter().chain(seek)
        })
    }
}
