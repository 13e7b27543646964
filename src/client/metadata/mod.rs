//! Which broker leads which partition.
//!
//! What is known is only ever replaced by something newer. A broker with a stale view may omit a live
//! topic or name an old leader, and believing it would void sequences or send to the wrong log.
//!
//! A refresh asks about every topic. A lookup asks only about those that are awaited or in doubt, and waits for no
//! refresh's pause. Only an answer that brings nothing new is followed by a pause.

mod absence;
mod topic;

pub(crate) use topic::Topic;

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use super::network::{Call, Endpoint, Lane, Link, Network, Reply, RequestOptions};
use super::waits::{Obstacle, Reason, Wait};
use super::{Backoff, Context};
use crate::error::{Error, ErrorKind, PartitionLabel, Result};
use crate::time::Time;
use absence::Witness;
use topic::News;

/// Of the topics that records name. Those that the user names come on top.
const TOPICS_MAX: usize = 10_000;
const TOPIC_NAME_LEN_MAX: usize = 249;
const REBOOTSTRAP_REQUIRED: i16 = 129;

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

/// A Metadata request in flight.
struct Inquiry {
    call: Call<MetadataRequest>,
    broker: Endpoint,
    asked_at: Time,
    topics: Vec<TopicRef>,
}

impl Inquiry {
    /// Empties `slot` when its request has ended, and gives the reply unless that was lost.
    fn take_ended(slot: &mut Option<Self>) -> Result<Option<(Self, Option<MetadataResponse>)>> {
        let Some(inquiry) = slot.take() else { return Ok(None) };
        Ok(match inquiry.call.poll()? {
            Reply::Waiting => {
                *slot = Some(inquiry);
                None
            }
            Reply::Lost => Some((inquiry, None)),
            Reply::Got(reply) => Some((inquiry, Some(reply))),
        })
    }
}

pub(crate) struct Metadata {
    topics: Vec<Topic>,
    by_name: BTreeMap<String, TopicRef>,
    topics_max: usize,
    brokers: BTreeMap<i32, Endpoint>,
    controller_id: i32,
    bootstrap: Vec<Endpoint>,
    /// Whom to ask: the brokers, then the bootstrap list, which is resolved anew on every connection.
    candidates: Vec<Endpoint>,
    candidate: usize,
    refresh: Option<Inquiry>,
    wanted: bool,
    /// Grows while refreshes bring nothing new, as when a leader is missing.
    pace: Backoff,
    asked_at: Time,
    /// When the refresh was sent that was last answered.
    as_of: Time,
    refreshed_at: Time,
    answered_at: Time,
    /// Refreshes in a row that went unanswered, and when the first was sent.
    failures: usize,
    failing_since: Time,
    wait: Wait,
    lookup: Option<Inquiry>,
    /// The topics that are looked up until they are described, refused, or certain not to exist.
    unsettled: BTreeSet<TopicRef>,
    /// Counts the lookups that sought a second opinion, so that brokers take turns.
    second_opinions: usize,
    /// When a topic that had never been described was last found not to exist.
    last_in_vain: Option<Time>,
    /// Whether a topic's description is awaited for any time, and not only for `default.api.timeout.ms`.
    pub outwaits_outages: bool,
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
            return Err(Error::config("no broker is named", "Set bootstrap.servers"));
        }
        context.random.shuffle(&mut bootstrap);
        Ok(Self {
            topics: Vec::new(),
            by_name: BTreeMap::new(),
            topics_max: TOPICS_MAX,
            brokers: BTreeMap::new(),
            controller_id: -1,
            candidates: bootstrap.clone(),
            bootstrap,
            candidate: 0,
            refresh: None,
            wanted: true,
            pace: Backoff::default(),
            asked_at: Time::default(),
            as_of: Time::default(),
            answered_at: Time::default(),
            refreshed_at: Time::default(),
            failures: 0,
            failing_since: Time::default(),
            wait: Wait::default(),
            lookup: None,
            unsettled: BTreeSet::new(),
            second_opinions: 0,
            last_in_vain: None,
            outwaits_outages: false,
        })
    }

    /// Interns a topic, and keeps it up to date from now on.
    pub fn track(&mut self, name: &str) -> Result<TopicRef> {
        if let Some(topic) = self.find(name) {
            return Ok(topic);
        }
        check_topic_name(name)?;
        if self.topics.len() == self.topics_max {
            return Err(Error::config(
                format_args!("topic '{name}' is one more than the limit of {TOPICS_MAX}"),
                "Use fewer topics",
            ));
        }
        let topic = TopicRef(self.topics.len() as u32);
        self.by_name.insert(name.to_owned(), topic);
        self.topics.push(Topic::new(name));
        self.unsettled.insert(topic);
        Ok(topic)
    }

    /// Like [`track`](Self::track), for a topic that the user has named.
    pub fn track_named(&mut self, name: &str) -> Result<TopicRef> {
        self.topics_max += usize::from(self.find(name).is_none());
        self.track(name)
    }

    /// Like [`track_named`](Self::track_named), for a topic that is known to exist. Brokers that deny it get more time.
    pub fn expect(&mut self, name: &str) -> Result<TopicRef> {
        let topic = self.track_named(name)?;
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

    pub fn label(&self, partition: PartitionRef) -> PartitionLabel {
        PartitionLabel { topic: self.name(partition.topic).to_owned(), index: partition.index }
    }

    /// How many partitions `topic` has, `None` while that is being found out, or why it cannot be used.
    pub fn partition_count(&mut self, topic: TopicRef, context: &mut Context) -> Result<Option<usize>> {
        match self.topic(topic).leaders.len() {
            0 => self.await_description(topic, context).map(|()| None),
            count => Ok(Some(count)),
        }
    }

    fn await_description(&mut self, topic: TopicRef, context: &mut Context) -> Result<()> {
        let now = context.clock.now();
        let verdict = self.check_exists(topic, context);
        let known = &mut self.topics[topic.index()];
        if verdict.is_err() && !known.has_outdated_verdict(now) {
            return verdict;
        }
        self.unsettled.insert(topic);
        let awaited_since = known.await_description(context);
        let timeout = context.config.api_timeout;
        if self.outwaits_outages || !context.clock.reached(awaited_since + timeout) {
            return Ok(());
        }
        known.stop_awaiting();
        let cause = format_args!("no broker described topic '{}' within {timeout:?}", self.name(topic));
        Err(context.waits.explain(Error::new(ErrorKind::Unreachable, cause, "Check that the cluster is up"), now))
    }

    /// Fails if brokers refuse `topic`, or it is certain not to exist. That holds too for one that had leaders: a refresh
    /// finds that it was deleted, and lookups confirm it. Whoever keeps asking learns when it is back.
    #[inline]
    pub fn check_exists(&mut self, topic: TopicRef, context: &mut Context) -> Result<()> {
        let now = context.clock.now();
        if self.topic(topic).has_outdated_verdict(now) && !self.unsettled.contains(&topic) {
            // All in one request, or records for many absent topics would each wait for a round trip.
            let indexes = (0..).map(TopicRef).zip(&self.topics);
            self.unsettled.extend(indexes.filter(|(_, known)| known.has_outdated_verdict(now)).map(|(topic, _)| topic));
        }
        self.topic(topic).verdict()
    }

    /// Like [`check_exists`](Self::check_exists), for one who would give a record up. An old denial is not enough for
    /// that, so this returns false while brokers are asked again.
    pub fn confirm_exists(&mut self, topic: TopicRef, context: &mut Context) -> Result<bool> {
        if self.topic(topic).has_outdated_verdict(context.clock.now()) {
            return self.await_description(topic, context).map(|()| false);
        }
        self.check_exists(topic, context).map(|()| true)
    }

    /// Whether the last word of a broker on `topic` was an error.
    pub fn is_denied(&self, topic: TopicRef) -> bool {
        self.topic(topic).is_denied()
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

    /// Like [`try_another`](Self::try_another), unless that has been done since `broker` was asked.
    pub fn turn_from(&mut self, broker: Endpoint) {
        if self.any_endpoint() == broker {
            self.try_another();
        }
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
        let is_due = self.wanted || context.clock.reached(self.refreshed_at + context.config.metadata_age_max);
        if self.refresh.is_none() && is_due && self.pace.elapsed(context) {
            self.start_refresh(network, context);
        }
        // Until a broker answers, refreshes go from one to the next, and ask about every topic.
        if !self.unsettled.is_empty() && self.lookup.is_none() && self.failures == 0 && !self.brokers.is_empty() {
            self.start_lookup(network, context);
        }
    }

    fn start_refresh(&mut self, network: &mut Network, context: &mut Context) {
        let is_new_trouble = context.clock.now() - self.refreshed_at > 2 * context.config.backoff_max;
        if self.failures == 0 && (is_new_trouble || !self.wanted) {
            self.pace.succeed();
        }
        self.wanted = false;
        self.asked_at = context.clock.now();
        let topics = (0..self.topics.len() as u32).map(TopicRef).collect();
        self.refresh = Some(self.ask(self.any_endpoint(), topics, network, context));
    }

    fn start_lookup(&mut self, network: &mut Network, context: &mut Context) {
        let is_due = |topic: &&TopicRef| context.clock.reached(self.topic(**topic).next_lookup());
        let topics: Vec<_> = self.unsettled.iter().filter(is_due).copied().collect();
        if topics.is_empty() {
            return;
        }
        let mut broker = self.any_endpoint();
        if topics.iter().any(|topic| self.topic(*topic).is_in_doubt()) {
            let first = topics.iter().find_map(|topic| self.topic(*topic).sole_witness());
            match self.other_broker(first.unwrap_or(broker), network) {
                Some(second) => broker = second,
                None => topics.iter().for_each(|topic| self.topics[topic.index()].waive_second_witness()),
            }
        }
        self.lookup = Some(self.ask(broker, topics, network, context));
    }

    /// A broker other than `first`, if there is any that has not failed to answer.
    fn other_broker(&mut self, first: Endpoint, network: &Network) -> Option<Endpoint> {
        let is_sound = |other: &Endpoint| network.trouble(Link::new(*other, Lane::Control)).is_none();
        let others: Vec<_> = self.brokers.values().copied().filter(|other| *other != first).filter(is_sound).collect();
        self.second_opinions += 1;
        others.get(self.second_opinions % others.len().max(1)).copied()
    }

    fn ask(&self, broker: Endpoint, topics: Vec<TopicRef>, network: &mut Network, context: &Context) -> Inquiry {
        let named = |topic: &TopicRef| MetadataRequestTopic::default().with_name(Some(self.topic(*topic).name.clone()));
        let request = MetadataRequest::default()
            .with_topics(Some(topics.iter().map(named).collect()))
            .with_allow_auto_topic_creation(false);
        let call = network.call(Link::new(broker, Lane::Control), request, RequestOptions::quick(&context.config));
        Inquiry { call, broker, asked_at: context.clock.now(), topics }
    }

    pub(super) fn receive(&mut self, network: &mut Network, context: &mut Context) -> Result<()> {
        if let Some((refresh, reply)) = Inquiry::take_ended(&mut self.refresh)? {
            self.end_refresh(&refresh, reply, network, context)?;
        }
        if let Some((lookup, reply)) = Inquiry::take_ended(&mut self.lookup)? {
            match reply.filter(|reply| reply.error_code != REBOOTSTRAP_REQUIRED && !reply.brokers.is_empty()) {
                Some(reply) => _ = self.update(&lookup, &reply, network, context)?,
                None => {
                    self.wanted = true;
                    self.turn_from(lookup.broker);
                    let obstacle = network.obstacle(Link::new(lookup.broker, Lane::Control));
                    lookup.topics.iter().for_each(|topic| self.topics[topic.index()].postpone(&obstacle, context));
                }
            }
        }
        Ok(())
    }

    fn end_refresh(
        &mut self,
        refresh: &Inquiry,
        reply: Option<MetadataResponse>,
        network: &mut Network,
        context: &mut Context,
    ) -> Result<()> {
        match reply {
            Some(reply) if reply.error_code == REBOOTSTRAP_REQUIRED => {
                self.candidates.clone_from(&self.bootstrap);
                self.wanted = true;
                self.pace.fail(context);
            }
            Some(reply) if !reply.brokers.is_empty() => {
                self.as_of = refresh.asked_at;
                self.refreshed_at = context.clock.now();
                self.failures = 0;
                self.wait.end();
                let news = self.update(refresh, &reply, network, context)?;
                // A broker that is cut off from the controller would repeat its old view for ever.
                if news == News::Outdated || news == News::Nothing && self.pace.failures() > 3 {
                    self.try_another();
                }
                match news {
                    News::Change => self.pace.succeed(),
                    News::Nothing | News::Outdated => self.pace.fail(context),
                }
            }
            Some(_) => {
                let obstacle = Obstacle::new("the last answer named no broker", "Check that the cluster has started");
                self.note_failure(refresh, obstacle, context);
            }
            None => self.note_failure(refresh, network.obstacle(Link::new(refresh.broker, Lane::Control)), context),
        }
        Ok(())
    }

    fn note_failure(&mut self, refresh: &Inquiry, obstacle: Obstacle, context: &mut Context) {
        if self.failures == 0 {
            self.failing_since = refresh.asked_at;
        }
        self.failures += 1;
        self.wanted = true;
        self.turn_from(refresh.broker);
        // Only a whole round of failures earns a pause.
        if self.failures.is_multiple_of(self.candidates.len()) {
            self.pace.fail(context);
        }
        // One broker that is down is no outage.
        if self.failures >= self.candidates.len().min(2) {
            self.wait.note_since(self.failing_since, context, Reason::Broker, "any broker", obstacle);
        }
    }

    fn update(
        &mut self,
        inquiry: &Inquiry,
        reply: &MetadataResponse,
        network: &mut Network,
        context: &mut Context,
    ) -> Result<News> {
        let now = context.clock.now();
        self.answered_at = now;
        let mut news = self.update_brokers(reply, network)?;
        let witness = Witness { broker: inquiry.broker, asked_at: inquiry.asked_at };
        let creation_grace = absence::creation_grace(self.last_in_vain, now);
        for described in &reply.topics {
            let Some(topic) = described.name.as_ref().and_then(|name| self.find(name)) else { continue };
            let known = &mut self.topics[topic.index()];
            let was_in_doubt = known.is_in_doubt();
            news = news.max(known.update(described, &self.brokers, witness, creation_grace, now)?);
            if !known.is_settled() {
                self.unsettled.insert(topic);
                continue;
            }
            if was_in_doubt && known.leaders.is_empty() {
                self.last_in_vain = Some(now);
            }
            known.stop_awaiting();
            self.unsettled.remove(&topic);
        }
        let silence =
            Obstacle::new("the last answer left it out", "Check the brokers' logs, and any proxy before them");
        for topic in inquiry.topics.iter().filter(|topic| self.unsettled.contains(topic)) {
            self.topics[topic.index()].postpone(&silence, context);
        }
        Ok(news)
    }

    fn update_brokers(&mut self, reply: &MetadataResponse, network: &mut Network) -> Result<News> {
        self.controller_id = reply.controller_id.0;
        let mut brokers = BTreeMap::new();
        for broker in &reply.brokers {
            brokers.insert(broker.node_id.0, network.endpoint(&broker.host, broker.port)?);
        }
        let news = if brokers == self.brokers { News::Nothing } else { News::Change };
        let in_use = self.any_endpoint();
        self.candidates = brokers.values().copied().collect();
        self.candidates.extend(self.bootstrap.iter().filter(|first| !brokers.values().any(|known| known == *first)));
        self.candidate = self.candidates.iter().position(|endpoint| *endpoint == in_use).unwrap_or(0);
        self.brokers = brokers;
        Ok(news)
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
    use kafka_protocol::messages::metadata_response::{
        MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
    };
    use kafka_protocol::messages::{BrokerId, TopicName};
    use uuid::Uuid;

    use super::*;
    use crate::client::{Client, text};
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
        let broker = client.metadata.any_endpoint();
        let inquiry = client.metadata.ask(broker, Vec::new(), &mut client.network, &client.context);
        client.metadata.update(&inquiry, &reply, &mut client.network, &mut client.context).unwrap();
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
