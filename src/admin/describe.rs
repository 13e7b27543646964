//! Asks which brokers and topics there are.
//!
//! A description is one broker's word at one moment. [`Cluster::partition_counts`] and [`Cluster::missing`] go by the
//! client's metadata instead, as a job would, which gives a topic that was just made time to show.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, TopicName};
use uuid::Uuid;

use super::cluster::{Cluster, doubted, not_yet};
use super::shape::{ClusterShape, TopicDescription};
use crate::client::consumer::TopicPattern;
use crate::client::metadata::{TopicRef, check_topic_name};
use crate::client::text;
use crate::error::{Error, ErrorKind, Result};
use crate::printable::listed;
use crate::spelling::nearest;

const ATTEMPT: &str = "describe the cluster";
const SUGGESTION_PATIENCE: Duration = Duration::from_secs(2);
const IDENTITY_PATIENCE: Duration = Duration::from_secs(5);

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

    /// Its [`id`](Self::id) and what [`describe`](Self::describe) gives, from one answer that is not long waited for.
    pub fn identify(&mut self, topics: &[String]) -> Result<(Option<String>, ClusterShape)> {
        let patience = IDENTITY_PATIENCE.min(self.config.api_timeout);
        let reply = self.within(patience, |cluster| cluster.ask_any(ATTEMPT, &request(Some(topics))))?;
        Ok((reply.cluster_id.as_ref().map(|id| id.to_string()), ClusterShape::read(reply)?))
    }

    /// Fails unless every live broker answers at the address that it advertises.
    pub fn reach_each_broker(&mut self, patience: Duration) -> Result<()> {
        self.within(patience, |cluster| cluster.ask_each_broker("reach every broker", |_| request(Some(&[])))).map(drop)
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
        match shape.topics.pop() {
            Some(topic) => Ok((shape, topic)),
            None => Err(self.with_suggestion(Error::unknown_topic(name).with_remedy("Check the name"))),
        }
    }

    /// If `error` is that a topic does not exist, adds the name that it may be a slip for.
    fn with_suggestion(&mut self, error: Error) -> Error {
        let Some(name) = error.topic().filter(|_| error.kind() == ErrorKind::UnknownTopic) else { return error };
        let Ok(shape) = self.within(SUGGESTION_PATIENCE, Self::whole) else { return error };
        let Some(nearest) =
            nearest(name, shape.topics.iter().map(|topic| topic.name.as_str()).filter(|known| *known != name))
        else {
            return error;
        };
        let remedy = format!("Did you mean '{nearest}'? {}", error.remedy());
        error.with_remedy(remedy)
    }

    /// The topics that `pattern` selects now, in order of name.
    pub fn matching(&mut self, pattern: &TopicPattern) -> Result<Vec<String>> {
        pattern.select(&self.ask_any(ATTEMPT, &request(None))?)
    }

    /// The partitions of `topic` that have one of these `indexes`. Without any, all.
    pub fn chosen_partitions(&mut self, topic: &str, indexes: &[i32]) -> Result<BTreeSet<(String, i32)>> {
        let count = self.partition_count(topic)?;
        let all = 0..count as i32;
        if let Some(index) = indexes.iter().find(|index| !all.contains(index)) {
            return Err(Error::unknown_partition(topic, *index, count));
        }
        Ok(all
            .filter(|index| indexes.is_empty() || indexes.contains(index))
            .map(|index| (topic.to_owned(), index))
            .collect())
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
        let counted = self.drive(format_args!("describe topic {}", listed(names)), |client| {
            for topic in &topics[counts.len()..] {
                let Some(count) = client.metadata.partition_count(*topic, &mut client.context)? else {
                    return Ok(None);
                };
                counts.push(count);
            }
            Ok(Some(()))
        });
        counted.map_err(|error| self.with_suggestion(error))?;
        Ok(counts)
    }

    /// Whether brokers give a counted topic an id, by which it can be told from a later one of its name.
    pub fn has_topic_id(&self, name: &str) -> bool {
        !self.topic_id(name).is_nil()
    }

    /// That of a counted topic. It is nil before Kafka 2.8.
    pub fn topic_id(&self, name: &str) -> Uuid {
        self.client.metadata.find(name).map_or(Uuid::nil(), |topic| self.client.metadata.topic(topic).id)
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
