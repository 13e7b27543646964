//! Which broker leads which partition.
//!
//! What is known is only ever replaced by something newer. A broker with a stale view may omit a live
//! topic or name an old leader, and believing it would void sequences or send to the wrong log.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use oms_protocol::code::{self, Code, Recovery};
use uuid::Uuid;

use super::network::{Call, Endpoint, Lane, Link, Network, Reply, Terms};
use super::{Backoff, Context, text};
use crate::error::{Error, ErrorKind, Printable, Result};
use crate::time::Time;

const TOPICS_MAX: usize = 10_000;
const TOPIC_NAME_LEN_MAX: usize = 249;
/// A new topic takes a moment to reach every broker.
const CREATION_GRACE: Duration = Duration::from_secs(2);
/// A broker that has just started may deny a live topic for a while.
const DELETION_GRACE: Duration = Duration::from_secs(15);
const REBOOTSTRAP_REQUIRED: i16 = 129;
const OUTAGE_WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// A topic, interned. Small and dense, for tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TopicRef(u32);

impl TopicRef {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartitionRef {
    pub topic: TopicRef,
    pub index: i32,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Leader {
    /// -1 without a leader.
    pub id: i32,
    pub endpoint: Option<Endpoint>,
    pub epoch: i32,
}

pub(crate) struct Topic {
    pub name: TopicName,
    /// Nil on clusters without topic ids.
    pub id: Uuid,
    /// Counts the times that the topic was deleted and made again.
    pub incarnation: u32,
    /// By partition. Empty until a broker has described the topic.
    pub leaders: Vec<Leader>,
    /// By partition: the ids of the brokers that have a replica of it online.
    replicas: Vec<Vec<i32>>,
    /// What brokers have said instead of describing it, and since when.
    absence: Option<(Code, Time)>,
    /// It was seen to exist before this client started.
    pub is_expected: bool,
    /// When someone began to wait for its first description.
    awaited_since: Option<Time>,
}

pub(crate) struct Metadata {
    topics: Vec<Topic>,
    by_name: BTreeMap<String, TopicRef>,
    brokers: BTreeMap<i32, Endpoint>,
    controller_id: i32,
    bootstrap: Vec<Endpoint>,
    /// Whom to ask: the brokers, then the bootstrap list, which is resolved anew on every connection.
    candidates: Vec<Endpoint>,
    candidate: usize,
    call: Option<Call<MetadataRequest>>,
    wanted: bool,
    /// Grows while refreshes follow each other closely, as they do when a leader is missing.
    pace: Backoff,
    asked_at: Time,
    /// When the request was sent that was last answered.
    as_of: Time,
    answered_at: Time,
    failures: usize,
    warned_at: Time,
}

/// Checks a name against Kafka's rules.
pub(crate) fn check_topic_name(name: &str) -> Result<()> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=TOPIC_NAME_LEN_MAX).contains(&name.len()) && name.bytes().all(is_legal) && name != "." && name != ".." {
        return Ok(());
    }
    Err(Error::config(
        format_args!("'{name:.300}' is not a topic name"),
        "Use 1 to 249 letters, digits, '.', '_' and '-'",
    ))
}

impl Metadata {
    pub(super) fn new(network: &mut Network, context: &mut Context) -> Result<Self> {
        let addresses = context.config.bootstrap.iter();
        let mut bootstrap =
            addresses.map(|at| network.endpoint(&at.host, at.port.into())).collect::<Result<Vec<_>>>()?;
        if bootstrap.is_empty() {
            return Err(Error::config("no broker is named", "Give -b HOST:PORT, or set bootstrap.servers"));
        }
        context.random.shuffle(&mut bootstrap);
        Ok(Self {
            topics: Vec::new(),
            by_name: BTreeMap::new(),
            brokers: BTreeMap::new(),
            controller_id: -1,
            candidates: bootstrap.clone(),
            bootstrap,
            candidate: 0,
            call: None,
            wanted: true,
            pace: Backoff::default(),
            asked_at: Time::default(),
            as_of: Time::default(),
            answered_at: Time::default(),
            failures: 0,
            warned_at: Time::default(),
        })
    }

    /// Interns a topic, and keeps it up to date from now on.
    pub fn track(&mut self, name: &str) -> Result<TopicRef> {
        if let Some(topic) = self.find(name) {
            return Ok(topic);
        }
        check_topic_name(name)?;
        if self.topics.len() == TOPICS_MAX {
            return Err(Error::config(
                format_args!("topic '{name}' is one more than the limit of {TOPICS_MAX}"),
                "Use fewer topics",
            ));
        }
        let topic = TopicRef(self.topics.len() as u32);
        self.by_name.insert(name.to_owned(), topic);
        let name = TopicName(text(name));
        self.topics.push(Topic {
            name,
            id: Uuid::nil(),
            incarnation: 0,
            leaders: Vec::new(),
            replicas: Vec::new(),
            absence: None,
            is_expected: false,
            awaited_since: None,
        });
        self.refresh();
        Ok(topic)
    }

    /// Like [`track`](Self::track), for a topic that is known to exist. Brokers that deny it get more time.
    pub fn expect(&mut self, name: &str) -> Result<TopicRef> {
        let topic = self.track(name)?;
        self.topics[topic.index()].is_expected = true;
        Ok(topic)
    }

    #[inline]
    pub fn find(&self, name: &str) -> Option<TopicRef> {
        self.by_name.get(name).copied()
    }

    #[inline]
    pub fn topic(&self, topic: TopicRef) -> &Topic {
        &self.topics[topic.index()]
    }

    #[inline]
    pub fn name(&self, topic: TopicRef) -> &str {
        &self.topic(topic).name
    }

    /// Displays a partition as Kafka does: `orders-3`.
    pub fn label(&self, partition: PartitionRef) -> impl fmt::Display + use<> {
        format!("{}-{}", self.name(partition.topic), partition.index)
    }

    /// How many partitions `topic` has, nothing while that is being found out, or why it cannot be used.
    pub fn partition_count(&mut self, topic: TopicRef, context: &mut Context) -> Result<Option<usize>> {
        let known = &mut self.topics[topic.index()];
        if !known.leaders.is_empty() {
            return Ok(Some(known.leaders.len()));
        }
        self.wanted = true;
        let awaited_since = *known.awaited_since.get_or_insert(context.clock.now());
        self.check_exists(topic, context)?;
        if context.clock.reached(awaited_since + context.config.api_timeout) {
            self.topics[topic.index()].awaited_since = None;
            let cause = format_args!(
                "no broker described topic '{}' within {:?}",
                self.name(topic),
                context.config.api_timeout
            );
            return Err(Error::new(ErrorKind::Unreachable, cause, "Check that the cluster is up"));
        }
        Ok(None)
    }

    /// Fails if brokers refuse `topic`, or have denied its existence for some time.
    pub fn check_exists(&self, topic: TopicRef, context: &mut Context) -> Result<()> {
        let grace = if self.topic(topic).is_expected { DELETION_GRACE } else { CREATION_GRACE };
        match self.topic(topic).absence {
            Some((Code::UnknownTopicOrPartition, since)) if context.clock.reached(since + grace) => {
                Err(Error::unknown_topic(self.name(topic)))
            }
            Some((code, _)) if Recovery::of(code) == Recovery::GiveUp => {
                Err(Error::refused(format_args!("use topic '{}'", self.name(topic)), code, None))
            }
            _ => Ok(()),
        }
    }

    /// The partition's leader and its epoch. If it has none, a refresh is started.
    #[inline]
    pub fn leader(&mut self, partition: PartitionRef) -> Option<(Endpoint, i32)> {
        let leader = self.topic(partition.topic).leaders.get(partition.index as usize);
        let leader = leader.and_then(|leader| Some((leader.endpoint?, leader.epoch)));
        self.wanted |= leader.is_none();
        leader
    }

    /// The address of broker `id`, if it is live and has a replica of `partition` online.
    pub fn replica(&self, partition: PartitionRef, id: i32) -> Option<Endpoint> {
        let replicas = self.topic(partition.topic).replicas.get(partition.index as usize)?;
        self.brokers.get(&id).copied().filter(|_| replicas.contains(&id))
    }

    pub fn refresh(&mut self) {
        self.wanted = true;
    }

    /// Whether what is known was asked for after `time`. If not, a refresh is started, without the usual pause.
    pub fn is_fresher_than(&mut self, time: Time) -> bool {
        let is_fresher = self.as_of > time;
        if !is_fresher && self.asked_at <= time {
            self.wanted = true;
            self.pace.succeed();
        }
        is_fresher
    }

    /// When brokers last answered. It changes whenever anything else here does.
    pub fn answered_at(&self) -> Time {
        self.answered_at
    }

    /// By broker id.
    pub fn brokers(&self) -> &BTreeMap<i32, Endpoint> {
        &self.brokers
    }

    /// Who takes requests that change topics.
    pub fn controller(&self) -> Endpoint {
        self.brokers.get(&self.controller_id).copied().unwrap_or(self.any_endpoint())
    }

    pub fn any_endpoint(&self) -> Endpoint {
        self.candidates[self.candidate % self.candidates.len()]
    }

    /// Has [`any_endpoint`](Self::any_endpoint) give another.
    pub fn try_another(&mut self) {
        self.candidate += 1;
    }

    /// Why no broker answers, once each that is known has failed `attempts` times in a row.
    pub fn outage(&self, network: &Network, attempts: usize) -> Option<Error> {
        (self.failures >= attempts * self.candidates.len()).then(|| self.unreachable(network))
    }

    pub fn unreachable(&self, network: &Network) -> Error {
        let links = self.candidates.iter().map(|endpoint| Link::new(*endpoint, Lane::Control));
        let describe = |link| {
            format!("{} ({})", network.address(link), network.trouble(link).map_or("no answer", |(reason, _)| reason))
        };
        let cause = format!("cannot reach a broker at {}", links.take(5).map(describe).collect::<Vec<_>>().join(", "));
        Error::new(
            ErrorKind::Unreachable,
            cause,
            "Check the address, that the broker is up, and that its listener matches these settings",
        )
    }

    pub(super) fn request(&mut self, network: &mut Network, context: &mut Context) {
        if self.call.is_some() {
            return;
        }
        let is_due = self.wanted || context.clock.reached(self.answered_at + context.config.metadata_age_max);
        if !is_due || !self.pace.elapsed(context) {
            return;
        }
        if self.failures == 0 && context.clock.now() - self.answered_at > 2 * context.config.backoff_max {
            self.pace.succeed();
        }
        (self.wanted, self.asked_at) = (false, context.clock.now());
        let topics =
            self.topics.iter().map(|topic| MetadataRequestTopic::default().with_name(Some(topic.name.clone())));
        let request =
            MetadataRequest::default().with_topics(Some(topics.collect())).with_allow_auto_topic_creation(false);
        self.call =
            Some(network.call(Link::new(self.any_endpoint(), Lane::Control), request, Terms::quick(&context.config)));
    }

    pub(super) fn receive(&mut self, network: &mut Network, context: &mut Context) -> Result<()> {
        match Call::poll_slot(&mut self.call)? {
            Reply::Waiting => return Ok(()),
            Reply::Got(reply) if reply.error_code == REBOOTSTRAP_REQUIRED => {
                self.candidates.clone_from(&self.bootstrap);
                self.wanted = true;
            }
            Reply::Got(reply) if !reply.brokers.is_empty() => self.update(reply, network, context)?,
            Reply::Got(_) | Reply::Lost => {
                self.failures += 1;
                self.wanted = true;
                self.try_another();
                self.warn_of_outage(network, context);
                if !self.failures.is_multiple_of(self.candidates.len()) {
                    // Only a whole round of failures earns a pause.
                    return Ok(());
                }
            }
        }
        self.pace.fail(context);
        Ok(())
    }

    fn warn_of_outage(&mut self, network: &Network, context: &Context) {
        let now = context.clock.now();
        // Before the first answer, whoever waits for it reports the failure.
        if !self.brokers.is_empty()
            && now - self.warned_at >= OUTAGE_WARNING_INTERVAL
            && let Some(outage) = self.outage(network, 2)
        {
            self.warned_at = now;
            tracing::warn!("{}; still trying", Printable(outage.cause()));
        }
    }

    fn update(&mut self, reply: MetadataResponse, network: &mut Network, context: &mut Context) -> Result<()> {
        (self.as_of, self.answered_at, self.failures) = (self.asked_at, context.clock.now(), 0);
        let answering = self.any_endpoint();
        self.controller_id = reply.controller_id.0;
        self.brokers.clear();
        for broker in &reply.brokers {
            self.brokers.insert(broker.node_id.0, network.endpoint(&broker.host, broker.port)?);
        }
        self.candidates = self.brokers.values().copied().collect();
        self.candidates
            .extend(self.bootstrap.iter().filter(|endpoint| !self.brokers.values().any(|known| known == *endpoint)));
        self.candidate = self.candidates.iter().position(|endpoint| *endpoint == answering).unwrap_or(0);

        let mut is_stale = false;
        for described in &reply.topics {
            let Some(topic) = described.name.as_ref().and_then(|name| self.find(name)) else { continue };
            let topic = &mut self.topics[topic.index()];
            is_stale |= topic.update(described, &self.brokers, self.answered_at)?;
            // An absence that will be acted on must be one that brokers keep confirming.
            self.wanted |= topic.is_expected && topic.absence.is_some();
        }
        // A broker that is cut off from the controller would repeat its old view for ever.
        if is_stale || self.pace.failures() > 3 {
            self.try_another();
        }
        Ok(())
    }
}

impl Topic {
    /// Returns whether the description was older than what is known.
    fn update(
        &mut self,
        described: &MetadataResponseTopic,
        brokers: &BTreeMap<i32, Endpoint>,
        now: Time,
    ) -> Result<bool> {
        if let Err(code) = code::check(described.error_code) {
            let since = self.absence.filter(|(earlier, _)| *earlier == code).map_or(now, |(_, since)| since);
            self.absence = Some((code, since));
            return Ok(false);
        }
        self.absence = None;
        let earlier_id = std::mem::replace(&mut self.id, described.topic_id);
        if earlier_id != self.id && !earlier_id.is_nil() && !self.id.is_nil() {
            tracing::warn!("topic '{}' was deleted and created again", &*self.name);
            self.incarnation += 1;
            self.leaders.clear();
            self.replicas.clear();
        }
        let count = described.partitions.len();
        if self.leaders.len() < count {
            self.leaders.resize(count, Leader { id: -1, endpoint: None, epoch: -1 });
            self.replicas.resize(count, Vec::new());
        }
        let mut is_stale = false;
        for partition in &described.partitions {
            let Some(known) = self.leaders[..count].get_mut(partition.partition_index as usize) else {
                return Err(Error::corrupt_reply("a Metadata reply", "a partition's index is out of range"));
            };
            // Without topic ids, a lower epoch may also mean that the topic was made again.
            if partition.leader_epoch >= known.epoch || partition.leader_epoch < 0 || described.topic_id.is_nil() {
                let id = partition.leader_id.0;
                *known = Leader { id, endpoint: brokers.get(&id).copied(), epoch: partition.leader_epoch };
                let offline = BTreeSet::from_iter(&partition.offline_replicas);
                let online = partition.replica_nodes.iter().filter(|id| !offline.contains(id));
                self.replicas[partition.partition_index as usize] = online.map(|id| id.0).collect();
            } else {
                is_stale = true;
            }
        }
        Ok(is_stale)
    }
}

/// Groups items that are sorted by topic, as requests do.
pub(crate) fn by_topic<T, P, G>(
    metadata: &Metadata,
    items: &[(PartitionRef, T)],
    mut partition: impl FnMut(i32, &T) -> P,
    mut topic: impl FnMut(&Topic, Vec<P>) -> G,
) -> Vec<G> {
    let runs = items.chunk_by(|(a, _), (b, _)| a.topic == b.topic);
    runs.map(|run| {
        topic(metadata.topic(run[0].0.topic), run.iter().map(|(at, item)| partition(at.index, item)).collect())
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::BrokerId;
    use kafka_protocol::messages::metadata_response::{MetadataResponseBroker, MetadataResponsePartition};

    use super::*;
    use crate::client::Client;
    use crate::config::Config;

    /// Tells the client that broker `leader`, at that port, leads topic `t`. Returns the port that it then believes in.
    fn tell(client: &mut Client, topic_id: u128, leader: i32, epoch: i32) -> u16 {
        let broker = |id| {
            MetadataResponseBroker::default().with_node_id(BrokerId(id)).with_host(text("localhost")).with_port(id)
        };
        let partition = MetadataResponsePartition::default().with_leader_id(BrokerId(leader)).with_leader_epoch(epoch);
        let topic = MetadataResponseTopic::default()
            .with_name(Some(TopicName(text("t"))))
            .with_topic_id(Uuid::from_u128(topic_id));
        let reply = MetadataResponse::default()
            .with_brokers(vec![broker(1), broker(2)])
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        let partition = PartitionRef { topic: client.metadata.track("t").unwrap(), index: 0 };
        client.metadata.update(reply, &mut client.network, &mut client.context).unwrap();
        client.network.address(Link::new(client.metadata.leader(partition).unwrap().0, Lane::Control)).port
    }

    #[test]
    fn a_lower_leader_epoch_is_ignored_unless_the_topic_is_a_new_one() {
        let client = &mut Client::new(Config::new("localhost:1").unwrap(), 0).unwrap();
        assert_eq!(
            [tell(client, 7, 1, 5), tell(client, 7, 2, 4), tell(client, 7, 2, 6), tell(client, 8, 1, 0)],
            [1, 1, 2, 1]
        );
    }
}
