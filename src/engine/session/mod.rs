//! A client for calls that block: the checks before a run, and the care of its topics.

mod coordinators;
mod reading;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use oms_protocol::code::{self, Code, Recovery};

use crate::client::consumer::{Ends, LATEST, list_offsets, listed_offsets};
use crate::client::metadata::{PartitionRef, TopicRef};
use crate::client::network::{Call, Endpoint, Lane, Link, Reply, RequestOptions};
use crate::client::{Backoff, Client, text};
use crate::config::{Config, Isolation};
use crate::driver::{self, Blocking};
use crate::error::{Error, ErrorKind, Result};
use crate::time::wire_millis;

/// Addresses that refuse at once are tried for this long, in case a broker is just coming up.
const CONNECT_PATIENCE: Duration = Duration::from_secs(1);
/// A controller refuses a request that takes over 10,000 records: one for each topic, partition and setting.
const CREATION_RECORDS_MAX: usize = 5_000;
const LISTED_MAX: usize = 5;

#[derive(Debug, Clone, Default)]
pub(crate) struct NewTopic {
    pub partitions: i32,
    /// By default three, or as many as there are brokers.
    pub replicas: Option<i16>,
    pub configs: Vec<(String, String)>,
}

pub(crate) struct Session {
    client: Client,
    driver: Blocking,
    is_cancelled: Box<dyn Fn() -> bool>,
}

impl Session {
    /// Returns once a broker has described the cluster.
    pub fn connect(config: &Config) -> Result<Self> {
        Self::open(config.split(usize::MAX))
    }

    fn open(config: Config) -> Result<Self> {
        let client = Client::new(config, fastrand::u64(..))?;
        let mut session = Self { client, driver: Blocking::new()?, is_cancelled: Box::new(|| false) };
        let patient_until = driver::now() + CONNECT_PATIENCE;
        session.drive("reach a broker", |client| match client.metadata.outage(&client.network, 1) {
            Some(outage) if client.context.clock.reached(patient_until) => Err(outage),
            _ => Ok((!client.metadata.brokers().is_empty()).then_some(())),
        })?;
        Ok(session)
    }

    /// Has calls give up as soon as `is_cancelled` says so.
    pub fn cancel_when(&mut self, is_cancelled: impl Fn() -> bool + 'static) {
        self.is_cancelled = Box::new(is_cancelled);
    }

    /// Takes turns until `step` has a result, or `default.api.timeout.ms` has passed.
    pub fn drive<T>(
        &mut self,
        attempt: impl Display,
        mut step: impl FnMut(&mut Client) -> Result<Option<T>>,
    ) -> Result<T> {
        let timeout = self.client.context.config.api_timeout;
        let deadline = driver::now() + timeout;
        let step = |client: &mut Client| match step(client)? {
            None if (self.is_cancelled)() => Err(Error::new(
                ErrorKind::Stopped,
                format_args!("stopped while trying to {attempt}"),
                "Check that the cluster is up",
            )),
            None if client.context.clock.reached(deadline) => {
                Err(client.metadata.outage(&client.network, 1).unwrap_or_else(|| {
                    let remedy = "Check the cluster's health, or raise default.api.timeout.ms";
                    let cause = format_args!("could not {attempt} within {timeout:?}");
                    client.context.waits.explain(Error::new(ErrorKind::TimedOut, cause, remedy), client.now())
                }))
            }
            result => Ok(result),
        };
        self.driver.run_until(&mut self.client, step)
    }

    /// Sends `request` to the controller until `judge` accepts a reply. It is told whether an earlier attempt
    /// may have taken effect.
    fn ask_controller<R: Request + Clone + 'static>(
        &mut self,
        attempt: &str,
        request: R,
        judge: impl Fn(R::Response, bool) -> Vec<(Code, Option<String>)>,
    ) -> Result<()> {
        let (mut call, mut backoff) = (None, Backoff::default());
        self.drive(attempt, |client| {
            let reply = Call::<R>::poll_slot(&mut call)?;
            if !matches!(reply, Reply::Waiting) {
                if let Reply::Got(reply) = reply {
                    let errors = judge(reply, backoff.failures() > 0);
                    match errors.iter().find(|(code, _)| Recovery::of(*code) == Recovery::GiveUp) {
                        Some((code, message)) => return Err(Error::refused(attempt, *code, message.as_deref())),
                        None if errors.is_empty() => return Ok(Some(())),
                        None => {}
                    }
                }
                client.metadata.refresh();
                backoff.fail(&mut client.context);
            }
            if call.is_none() && backoff.elapsed(&mut client.context) {
                let (link, options) = (
                    Link::new(client.metadata.controller(), Lane::Transaction),
                    RequestOptions::within(client.context.config.request_timeout),
                );
                call = Some(client.network.call(link, request.clone(), options));
            }
            Ok(None)
        })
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
        self.drive(format_args!("describe {}", topics_called(names)), |client| {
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

    /// Whether brokers give a described topic an id, by which it can be told from a later one of its name.
    pub fn has_topic_id(&self, name: &str) -> bool {
        self.client.metadata.find(name).is_some_and(|topic| !self.client.metadata.topic(topic).id.is_nil())
    }

    pub fn replicas_for(&self, shape: &NewTopic) -> i16 {
        shape.replicas.unwrap_or(self.client.metadata.brokers().len().min(3) as i16)
    }

    /// Those of `names` that a broker does not know just now.
    pub fn missing(&mut self, names: &[String]) -> Result<Vec<String>> {
        let (topics, since) = (self.track(names)?, driver::now());
        self.drive("describe topics", |client| Ok(client.metadata.is_fresher_than(since).then_some(())))?;
        let missing =
            names.iter().zip(topics).filter(|(_, topic)| self.client.metadata.topic(*topic).leaders.is_empty());
        Ok(missing.map(|(name, _)| name.clone()).collect())
    }

    /// Creates topics, and waits until their partitions have leaders. One that exists is left as it is.
    pub fn create_topics(&mut self, names: &[String], shape: &NewTopic) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let configs = shape
            .configs
            .iter()
            .map(|(key, value)| CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value))));
        let template = CreatableTopic::default()
            .with_num_partitions(shape.partitions)
            .with_replication_factor(self.replicas_for(shape))
            .with_configs(configs.collect());
        let records_per_topic = 1 + shape.partitions.max(1) as usize + shape.configs.len();
        for names in names.chunks((CREATION_RECORDS_MAX / records_per_topic).max(1)) {
            let request = CreateTopicsRequest::default()
                .with_topics(names.iter().map(|name| template.clone().with_name(TopicName(text(name)))).collect())
                .with_timeout_ms(wire_millis(self.client.context.config.request_timeout));
            self.ask_controller(&format!("create {}", topics_called(names)), request, |reply, _| {
                let errors = reply.topics.into_iter().filter_map(|topic| {
                    Some((code::check(topic.error_code).err()?, topic.error_message.map(|text| text.to_string())))
                });
                errors.filter(|(code, _)| *code != Code::TopicAlreadyExists).collect()
            })?;
        }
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

    pub fn delete_topics(&mut self, names: &[String]) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(names.iter().map(|name| TopicName(text(name))).collect())
            .with_timeout_ms(wire_millis(self.client.context.config.request_timeout));
        self.ask_controller(&format!("delete {}", topics_called(names)), request, |reply, was_tried| {
            let codes = reply.responses.into_iter().filter_map(|topic| code::check(topic.error_code).err());
            codes
                .filter(|code| !(was_tried && *code == Code::UnknownTopicOrPartition))
                .map(|code| (code, None))
                .collect()
        })
    }

    /// Where each partition of `names` that was ever written to ends now.
    pub fn ends(&mut self, names: &[String], isolation: Isolation) -> Result<Ends> {
        let mut ends = Ends::new();
        for name in names {
            // One whose records are all deleted counts: its reader may have been behind, and must find that out.
            let used = (0..).zip(self.list_offsets(name, isolation, LATEST)?).filter(|(_, end)| *end > 0);
            ends.extend(used.map(|(index, end)| ((name.clone(), index), end)));
        }
        Ok(ends)
    }

    /// The offset at `timestamp`, which may be `EARLIEST` or [`LATEST`], by partition.
    pub fn list_offsets(&mut self, name: &str, isolation: Isolation, timestamp: i64) -> Result<Vec<i64>> {
        let (mut offsets, topic) = (vec![None; self.partition_count(name)?], self.client.metadata.track(name)?);
        let (mut calls, mut backoff) = (Vec::<Option<Call<ListOffsetsRequest>>>::new(), Backoff::default());
        self.drive(format_args!("list the offsets of every partition of '{name}'"), |client| {
            for call in &mut calls {
                if let Reply::Got(reply) = Call::poll_slot(call)? {
                    for (partition, offset) in listed_offsets(&client.metadata, &reply)? {
                        if let Some(slot) =
                            offsets.get_mut(partition.index as usize).filter(|_| partition.topic == topic)
                        {
                            *slot = Some(offset);
                        }
                    }
                }
            }
            if offsets.iter().all(Option::is_some) {
                return Ok(offsets.iter().copied().collect());
            }
            if calls.iter().all(Option::is_none) && backoff.elapsed(&mut client.context) {
                let mut by_leader = BTreeMap::<Endpoint, Vec<_>>::new();
                let partitions = (0..).map(|index| PartitionRef { topic, index });
                for (partition, _) in partitions.zip(&offsets).filter(|(_, offset)| offset.is_none()) {
                    if let Some((leader, epoch)) = client.metadata.leader(partition) {
                        by_leader.entry(leader).or_default().push((partition, (epoch, timestamp)));
                    }
                }
                if backoff.failures() > 0 {
                    client.metadata.refresh();
                }
                backoff.fail(&mut client.context);
                calls = Vec::from_iter(by_leader.into_iter().map(|(leader, wanted)| {
                    let request = list_offsets(&client.metadata, isolation, &wanted);
                    Some(client.network.call(
                        Link::new(leader, Lane::Fetch),
                        request,
                        RequestOptions::quick(&client.context.config),
                    ))
                }));
            }
            Ok(None)
        })
    }
}

fn topics_called(names: &[String]) -> String {
    format!("topic {}", listed(names))
}

/// The first few of `names`, in quotes, so that a message stays short however many topics it is about.
pub(crate) fn listed(names: &[impl AsRef<str>]) -> String {
    let first = Vec::from_iter(names.iter().take(LISTED_MAX).map(AsRef::as_ref)).join("', '");
    match names.len().saturating_sub(LISTED_MAX) {
        0 => format!("'{first}'"),
        more => format!("'{first}' and {more} more"),
    }
}
