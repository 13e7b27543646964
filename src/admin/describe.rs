//! Asks which brokers and topics there are.
//!
//! A description is one broker's word at one moment. [`Cluster::partition_counts`] and [`Cluster::missing`] go by the
//! client's metadata instead, as a job would, which gives a topic that was just made time to show.

use std::collections::BTreeSet;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, TopicName};

use super::cluster::{Cluster, doubted, not_yet};
use super::shape::{ClusterShape, TopicDescription};
use crate::client::metadata::{TopicRef, check_topic_name};
use crate::client::text;
use crate::error::{Error, Result};
use crate::printable::listed;

const ATTEMPT: &str = "describe the cluster";

fn request(topics: Option<&[String]>) -> MetadataRequest {
    let topic = |name: &String| MetadataRequestTopic::default().with_name(Some(TopicName(text(name))));
    MetadataRequest::default()
        .with_topics(topics.map(|names| names.iter().map(topic).collect()))
        .with_allow_auto_topic_creation(false)
}

impl Cluster {
    /// The brokers, and all topics.
    pub fn whole(&mut self) -> Result<ClusterShape> {
        ClusterShape::read(self.ask_any(ATTEMPT, &request(None))?)
    }

    /// The brokers, and those of `topics` that exist.
    pub fn describe(&mut self, topics: &[String]) -> Result<ClusterShape> {
        ClusterShape::read(self.ask_any(ATTEMPT, &request(Some(topics)))?)
    }

    pub fn id(&mut self) -> Result<Option<String>> {
        Ok(self.ask_any(ATTEMPT, &request(Some(&[])))?.cluster_id.map(|id| id.to_string()))
    }

    /// Every partition of topics that are known to exist.
    pub fn partitions_of(&mut self, names: &[String]) -> Result<BTreeSet<(String, i32)>> {
        self.repeat(|cluster| {
            let shape = cluster.describe(names)?;
            let shown = BTreeSet::from_iter(shape.partitions().map(|(topic, _)| topic));
            match names.iter().find(|name| !shown.contains(name.as_str())) {
                Some(name) => Err(not_yet(ATTEMPT, format!("the broker does not show topic '{name}'"))),
                None => Ok(shape.partitions().map(|(topic, it)| (topic.to_owned(), it.index)).collect()),
            }
        })
    }

    /// The brokers, and a topic that must exist.
    pub(super) fn topic(&mut self, name: &str) -> Result<(ClusterShape, TopicDescription)> {
        check_topic_name(name)?;
        let mut shape = self.describe(&[name.to_owned()])?;
        let topic = shape.topics.pop().ok_or_else(|| Error::unknown_topic(name).with_remedy("Check the name"))?;
        Ok((shape, topic))
    }

    /// Waits until every live broker describes a topic as `is_current` expects. Each learns of a change in its own
    /// time, and a client that asked a late one would not find what was just made.
    pub(super) fn await_brokers(
        &mut self,
        name: &str,
        is_current: impl Fn(Option<&TopicDescription>) -> bool,
    ) -> Result<()> {
        let attempt = format!("confirm the change to topic '{name}', which the controller has accepted");
        self.repeat(|cluster| {
            for (id, reply) in cluster.ask_each_broker(&attempt, |_| request(Some(&[name.to_owned()])))?.by_broker {
                if !is_current(ClusterShape::read(reply)?.topics.first()) {
                    return Err(not_yet(&attempt, format!("broker {id} does not show it")));
                }
            }
            Ok(())
        })
        .map_err(doubted)
    }

    fn track(&mut self, names: &[String]) -> Result<Vec<TopicRef>> {
        names.iter().map(|name| self.client.metadata.track_named(name)).collect()
    }

    /// The number of partitions of a topic that must exist.
    pub fn partition_count(&mut self, name: &str) -> Result<usize> {
        Ok(self.partition_counts(&[name.to_owned()])?[0])
    }

    /// The same for several, which brokers describe together. The error is that of the first that has one.
    pub fn partition_counts(&mut self, names: &[String]) -> Result<Vec<usize>> {
        let topics = self.track(names)?;
        let mut counts = Vec::new();
        self.drive(format_args!("describe topic {}", listed(names)), |client| {
            for topic in &topics[counts.len()..] {
                let Some(count) = client.metadata.partition_count(*topic, &mut client.context)? else {
                    return Ok(None);
                };
                counts.push(count);
            }
            Ok(Some(()))
        })?;
        Ok(counts)
    }

    /// Whether brokers give a counted topic an id, by which it can be told from a later one of its name.
    pub fn has_topic_id(&self, name: &str) -> bool {
        self.client.metadata.find(name).is_some_and(|topic| !self.client.metadata.topic(topic).id.is_nil())
    }

    /// Those of `names` that a broker does not know just now.
    pub fn missing(&mut self, names: &[String]) -> Result<Vec<String>> {
        let topics = self.track(names)?;
        self.refresh_metadata()?;
        let missing =
            names.iter().zip(topics).filter(|(_, topic)| self.client.metadata.topic(*topic).leaders.is_empty());
        Ok(missing.map(|(name, _)| name.clone()).collect())
    }

    /// Waits until every partition of these topics has a leader.
    pub(super) fn await_leaders(&mut self, names: &[String]) -> Result<()> {
        let topics = self.track(names)?;
        self.drive("see the new topics get leaders", |client| {
            let is_led = |topic: &TopicRef| {
                let leaders = &client.metadata.topic(*topic).leaders;
                !leaders.is_empty() && leaders.iter().all(|leader| leader.endpoint.is_some())
            };
            let are_led = topics.iter().all(is_led);
            if !are_led {
                client.metadata.refresh();
            }
            Ok(are_led.then_some(()))
        })
    }
}
