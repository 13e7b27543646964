//! Fetch requests: one at a time per broker, and only while little is waiting to be delivered.
//!
//! Each partition that is to be fetched is in the [`Session`] of exactly one broker. It is looked at again only when
//! its reading changes, its backoff ends, its replica changes or new metadata arrives.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::{ApiKey, FetchRequest};
use oms_protocol::code::{self, Code, Handling, Recovery};

use super::queues::Queues;
use super::reading::{Readings, Validation};
use super::replicas::Replicas;
use super::reply;
use super::session::{FIRST_LAST_EPOCH_VERSION, FetchPosition, Session};
use super::setback::Setback;
use crate::client::metadata::{PartitionRef, TopicRef};
use crate::client::network::{Call, Link, Received, Reply, RequestOptions};
use crate::client::request::{no_answer, no_leader};
use crate::client::waits::{Obstacle, RAISE_QUOTA, Reason};
use crate::client::{Backoff, Client, text};
use crate::config::Isolation;
use crate::error::{Error, ErrorKind, Result};
use crate::time::{Time, wire_millis};

/// A new leader's end of log may trail the old one's for a moment, and a follower's its leader's.
const SHORT_LOG_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Fetcher {
    /// The one that it fetches, if the consumer's other topics have fetchers of their own.
    topic: Option<TopicRef>,
    /// Among how many the pool is shared.
    pool_parts: usize,
    /// Each is either in `in_flight` or in `idle`.
    brokers: BTreeMap<Link, Broker>,
    in_flight: Vec<(Link, Call<FetchRequest>)>,
    idle: Vec<Link>,
    /// The brokers that have sent no small reply lately, and so share the pool.
    busy: BTreeSet<Link>,
    /// Whose session each partition is in.
    sources: BTreeMap<PartitionRef, Link>,
    backing_off: BTreeSet<(Time, PartitionRef)>,
    replicas: Replicas,
    /// When metadata was last compared with the sources.
    as_of: Time,
    /// Since when no fetch could leave, because the owner wants no records or has not taken those at hand.
    paused_since: Option<Time>,
}

#[derive(Default)]
struct Broker {
    session: Session,
    backoff: Backoff,
    /// How often in a row its connection had failed when last looked at. Only a further failure is news.
    connection_failures: u32,
    /// When it last answered for its partitions, or was first wanted.
    answered_at: Time,
    setback: Setback,
    /// Partitions that have another leader epoch than at their last fetch, and that epoch.
    new_epochs: BTreeMap<PartitionRef, i32>,
}

/// How a whole request came to nothing.
enum Failure {
    NoAnswer,
    Incomplete,
    Refused(Code),
}

fn connection_failures(client: &Client, link: Link) -> u32 {
    client.network.trouble(link).map_or(0, |(_, failures)| failures)
}

impl Fetcher {
    pub fn new(topic: Option<TopicRef>, lane: u8, pool_parts: usize) -> Self {
        let mut fetcher = Self { topic, pool_parts, ..Self::default() };
        fetcher.replicas.lane = lane;
        fetcher
    }

    fn pool_bytes(&self, client: &Client) -> usize {
        client.network.fetch_pool().capacity() / self.pool_parts
    }

    /// The most that one request asks for.
    fn reply_bytes_max(&self, client: &Client) -> usize {
        let config = &client.context.config;
        config.fetch_bytes_max.min(self.pool_bytes(client) / 4).min(config.receive_bytes_max / 2)
    }
}

/// Keeping the sessions up to date.
impl Fetcher {
    fn update_sessions(&mut self, client: &mut Client, readings: &mut Readings) {
        while let Some(partition) = readings.pop_changed(self.topic) {
            self.assign(client, readings, partition);
        }
        while let Some(&(until, partition)) = self.backing_off.first()
            && client.context.clock.reached(until)
        {
            self.backing_off.pop_first();
            self.assign(client, readings, partition);
        }
        if self.as_of != client.metadata.answered_at() {
            self.as_of = client.metadata.answered_at();
            let is_ours = |partition: &PartitionRef| self.topic.is_none_or(|topic| topic == partition.topic);
            for partition in Vec::from_iter(readings.partitions().filter(is_ours)) {
                self.assign(client, readings, partition);
            }
        }
    }

    /// Puts `partition` in the session where it belongs now, or in none.
    fn assign(&mut self, client: &mut Client, readings: &mut Readings, partition: PartitionRef) {
        let Some(mut reading) = readings.get_mut(partition).filter(|reading| reading.is_fetchable()) else {
            self.replicas.return_to_leader(partition);
            return self.unassign(partition);
        };
        if !reading.backoff.elapsed(&mut client.context) {
            self.backing_off.insert((reading.backoff.until(), partition));
            return self.unassign(partition);
        }
        let Some((link, leader_epoch)) = self.replicas.choose(client, partition) else {
            reading.setback.note(&mut client.context, Reason::Fetch, client.metadata.label(partition), no_leader());
            return self.unassign(partition);
        };
        if self.sources.get(&partition) != Some(&link) {
            self.unassign(partition);
            self.sources.insert(partition, link);
            reading.high_watermark = -1;
            reading.short_since = None;
        }
        let broker = self.brokers.entry(link).or_insert_with(|| {
            self.idle.push(link);
            self.busy.insert(link);
            Broker {
                connection_failures: connection_failures(client, link),
                answered_at: client.now(),
                ..Broker::default()
            }
        });
        if reading.last_epoch < 0 {
            reading.validation = Validation::DoneAt(leader_epoch);
        } else if reading.validation != Validation::DoneAt(leader_epoch) {
            broker.new_epochs.insert(partition, leader_epoch);
        }
        let position = FetchPosition {
            lease: reading.lease,
            topic_id: client.metadata.topic(partition.topic).id,
            leader_epoch,
            fetch_offset: reading.fetch_offset,
            last_epoch: reading.last_epoch,
        };
        broker.session.set(partition, position);
    }

    fn unassign(&mut self, partition: PartitionRef) {
        if let Some(link) = self.sources.remove(&partition) {
            self.broker(link).session.forget(partition);
        }
    }

    fn broker(&mut self, link: Link) -> &mut Broker {
        self.brokers.get_mut(&link).expect("a broker is kept while it has partitions or a request")
    }

    /// Sends the partitions that `link` serves as a follower back to their leaders.
    fn fall_back(&mut self, client: &mut Client, readings: &mut Readings, link: Link, reason: &str) {
        for partition in self.replicas.followed_on(link, Time::NEVER) {
            self.replicas.fall_back(client, partition, reason);
            if let Some(mut reading) = readings.get_mut(partition) {
                reading.backoff.fail(&mut client.context);
            }
        }
    }
}

/// What fetches have told, and what not.
impl Fetcher {
    /// Whether no fetch could leave for `span` or longer.
    pub fn is_paused_for(&self, now: Time, span: Duration) -> bool {
        self.paused_since.is_some_and(|since| now - since >= span)
    }

    pub fn suspend_waits(&mut self) {
        self.brokers.values_mut().for_each(|broker| broker.setback.suspend());
    }

    /// When a reply last covered `partition`. One that leaves it out says that nothing has changed.
    pub fn answered_at(&self, partition: PartitionRef) -> Option<Time> {
        Some(self.brokers[self.sources.get(&partition)?].answered_at)
    }
}

/// Sending.
impl Fetcher {
    pub fn send(&mut self, client: &mut Client, readings: &mut Readings, queues: &mut Queues) {
        // One reply to work on and one on its way keep a shard busy. More would only age in the cache. Replies that
        // are still arriving do not count, or a broker that hangs in the middle of one would hold up the others.
        let held_bytes_max = self.reply_bytes_max(client) * 3 / 2;
        if queues.held_bytes() > held_bytes_max {
            // A paused partition must not keep the others from being fetched.
            for partition in queues.discard_paused(|_| true) {
                readings.refetch(partition);
            }
        }
        self.update_sessions(client, readings);
        if queues.held_bytes() > held_bytes_max {
            return;
        }
        self.paused_since = None;
        let mut idle = std::mem::take(&mut self.idle);
        idle.retain(|&link| {
            if self.broker(link).session.is_empty() {
                self.retire(client, link);
                return false;
            }
            !self.fetch(client, readings, link)
        });
        self.idle = idle;
    }

    /// Returns whether a request was sent.
    fn fetch(&mut self, client: &mut Client, readings: &mut Readings, link: Link) -> bool {
        let failures = connection_failures(client, link);
        if failures > std::mem::replace(&mut self.broker(link).connection_failures, failures) {
            self.fall_back(client, readings, link, "cannot be reached");
        }
        let Some(versions) = client.ready(link, 1) else { return false };
        // Without a common version, the connection reports the failure when it gets the request.
        let version_max = versions.choose(ApiKey::Fetch, i16::MAX).unwrap_or(0);
        let needs_validation =
            version_max < FIRST_LAST_EPOCH_VERSION && versions.choose(ApiKey::OffsetForLeaderEpoch, i16::MAX).is_ok();
        self.take_new_epochs(client, readings, link, needs_validation);
        if self.broker(link).session.is_empty() || !self.broker(link).backoff.elapsed(&mut client.context) {
            return false;
        }
        // The busy brokers' replies fit in half of the pool together, so none waits for room while others take it.
        let bytes_max = self.reply_bytes_max(client).min(self.pool_bytes(client) / 2 / self.busy.len().max(1));
        let config = &client.context.config;
        let rack = config.rack.as_deref().filter(|_| !self.replicas.is_rack_withheld(link, client.now()));
        let session = &mut self.broker(link).session;
        let request = session
            .next_request(client, version_max)
            .with_max_wait_ms(wire_millis(config.fetch_wait_max))
            .with_min_bytes(config.fetch_bytes_min as i32)
            .with_max_bytes(bytes_max as i32)
            .with_isolation_level((config.isolation == Isolation::Committed).into())
            .with_rack_id(rack.map(text).unwrap_or_default());
        let options =
            RequestOptions { timeout: config.request_timeout + config.fetch_wait_max, version_max: session.version() };
        self.in_flight.push((link, client.network.call(link, request, options)));
        true
    }

    /// With `needs_validation`, a partition under a new leader epoch is not fetched until its position is checked.
    fn take_new_epochs(&mut self, client: &mut Client, readings: &mut Readings, link: Link, needs_validation: bool) {
        while let Some((partition, leader_epoch)) = self.broker(link).new_epochs.pop_first() {
            let is_ours = self.sources.get(&partition) == Some(&link);
            let Some(mut reading) = readings.get_mut(partition).filter(|_| is_ours) else { continue };
            if needs_validation && reading.last_epoch >= 0 {
                reading.validation = Validation::Due;
                self.unassign(partition);
                client.context.clock.again();
            } else {
                reading.validation = Validation::DoneAt(leader_epoch);
            }
        }
    }

    /// Ends the dealings with an idle broker. Its session is closed if that needs no wait. Otherwise the broker
    /// evicts it when it needs the slot.
    fn retire(&mut self, client: &mut Client, link: Link) {
        self.busy.remove(&link);
        self.broker(link).setback.end();
        let session = &mut self.broker(link).session;
        if session.is_open() && client.network.trouble(link).is_none() && client.ready(link, 1).is_some() {
            let options =
                RequestOptions { version_max: session.version(), ..RequestOptions::quick(&client.context.config) };
            let call = client.network.call(link, session.closing_request(), options);
            self.in_flight.push((link, call));
        } else if session.is_empty() {
            self.brokers.remove(&link);
        }
    }

    /// For a consumer that will fetch no more. Returns whether any request was queued.
    ///
    /// A session with a fetch in flight stays open, since a broker reads nothing behind a fetch that waits.
    pub fn close_sessions(&mut self, client: &mut Client) -> bool {
        let requests_before = self.in_flight.len();
        for link in std::mem::take(&mut self.idle) {
            self.retire(client, link);
        }
        self.in_flight.len() > requests_before
    }
}

/// Receiving.
impl Fetcher {
    pub fn receive(&mut self, client: &mut Client, readings: &mut Readings, queues: &mut Queues) -> Result<()> {
        self.paused_since.get_or_insert(client.now());
        let mut index = 0;
        while let Some((link, call)) = self.in_flight.get(index) {
            let link = *link;
            let received = match call.poll_raw() {
                Reply::Waiting => {
                    index += 1;
                    continue;
                }
                Reply::Lost => None,
                Reply::Got(received) => Some(received),
            };
            self.in_flight.swap_remove(index);
            self.idle.push(link);
            // The session must know what has changed, to tell which answers are out of date.
            self.update_sessions(client, readings);
            match received {
                _ if self.broker(link).session.is_closing() => {}
                None => self.fail(client, readings, link, Failure::NoAnswer),
                Some(received) => {
                    let result = self.take_reply(client, readings, queues, link, received);
                    result.inspect_err(|_| self.broker(link).session.restart())?;
                }
            }
        }
        Ok(())
    }

    fn take_reply(
        &mut self,
        client: &mut Client,
        readings: &mut Readings,
        queues: &mut Queues,
        link: Link,
        received: Received,
    ) -> Result<()> {
        // Small replies from all brokers at once take a quarter of the pool at most.
        if received.body().len() > self.pool_bytes(client) / 4 / self.brokers.len() {
            self.busy.insert(link);
        } else {
            self.busy.remove(&link);
        }
        let broker = self.brokers.get_mut(&link).expect("it had a request in flight");
        let (reply, contents) = reply::read(client, readings, &mut self.replicas, &mut broker.session, &received)?;
        client.network.throttle(link, reply.summary.throttle_time_ms, &mut client.context);
        let is_withheld = reply.summary.throttle_time_ms > 0 && contents.parts.is_empty();
        if let Some(last) = contents.parts.last() {
            broker.session.note_served(last.partition);
            queues.push(received, contents.parts);
        }
        match reply.summary.result {
            Err(code) => self.recover(client, readings, link, code)?,
            // A throttled reply is empty on purpose. Short pauses in a row can add up to a stall.
            Ok(()) if is_withheld => {
                broker.session.confirm(reply.session_id);
                let place = format_args!("broker {}", client.network.address(link));
                let obstacle = Obstacle::new("it sends no records while the fetch quota is used up", RAISE_QUOTA);
                broker.setback.note(&mut client.context, Reason::Quota, place, obstacle);
            }
            Ok(()) if broker.session.confirm(reply.session_id) => {
                broker.backoff.succeed();
                broker.setback.end();
                broker.answered_at = client.now();
                self.check_reaches_ends(client, readings, link)?;
                self.expire_followers(client, readings, link);
            }
            Ok(()) => self.fail(client, readings, link, Failure::Incomplete),
        }
        for partition in contents.redirected {
            self.assign(client, readings, partition);
        }
        Ok(())
    }

    /// Acts on an error for the request as a whole.
    fn recover(&mut self, client: &mut Client, readings: &mut Readings, link: Link, code: Code) -> Result<()> {
        let handling = Handling::of(ApiKey::Fetch, code);
        // For a whole request, it means that the session holds another id for one of its topics.
        let is_about_session = handling == Handling::ResetSession || code == Code::InconsistentTopicId;
        if !is_about_session && handling.recovery() == Recovery::GiveUp {
            return Err(Error::refused("fetch", code, None));
        }
        let session = &mut self.broker(link).session;
        match code {
            Code::FetchSessionIdNotFound => session.note_evicted(),
            Code::FetchSessionTopicIdError | Code::InconsistentTopicId => client.metadata.refresh(),
            _ => {}
        }
        if is_about_session && session.was_incremental() {
            // Brokers evict sessions as a matter of course, and a full request mends that at once.
            session.restart();
        } else {
            self.fail(client, readings, link, Failure::Refused(code));
        }
        Ok(())
    }

    fn fail(&mut self, client: &mut Client, readings: &mut Readings, link: Link, failure: Failure) {
        let (reason, obstacle) = match failure {
            Failure::NoAnswer => ("did not answer".to_owned(), no_answer()),
            Failure::Incomplete => (
                "left partitions out of its reply".to_owned(),
                Obstacle::new("the last reply left partitions out", "Check the broker's log, and its quotas"),
            ),
            Failure::Refused(code) => (format!("answered {}", code::Name(code)), code.into()),
        };
        let broker = self.broker(link);
        let place = format_args!("broker {}", client.network.address(link));
        broker.setback.note(&mut client.context, Reason::Fetch, place, obstacle);
        broker.session.restart();
        broker.backoff.fail(&mut client.context);
        client.metadata.refresh();
        self.fall_back(client, readings, link, &reason);
    }

    /// Followers expire only once they have replied, so reading goes on however low `metadata.max.age.ms` is.
    fn expire_followers(&mut self, client: &mut Client, readings: &mut Readings, link: Link) {
        for partition in self.replicas.followed_on(link, client.now()) {
            if self.broker(link).session.has_sent(partition) {
                self.replicas.return_to_leader(partition);
                self.assign(client, readings, partition);
            }
        }
    }

    /// A bounded run would wait for ever for an end that truncation has taken away. A partition that a reply leaves
    /// out ends where it did before, so this goes by the readings and not by the answers.
    fn check_reaches_ends(&mut self, client: &mut Client, readings: &mut Readings, link: Link) -> Result<()> {
        let short = Vec::from_iter(readings.short().filter(|partition| self.sources.get(partition) == Some(&link)));
        for partition in short {
            let mut reading = readings.get_mut(partition).expect("it was just listed");
            if client.now() - *reading.short_since.get_or_insert(client.now()) <= SHORT_LOG_PATIENCE {
                continue;
            }
            if self.replicas.is_on_follower(partition) {
                self.replicas.fall_back(client, partition, "lags behind");
                reading.backoff.fail(&mut client.context);
                continue;
            }
            let cause = format_args!(
                "{} ended at offset {} when the run began, and now ends at {}",
                client.metadata.label(partition),
                reading.end,
                reading.high_watermark
            );
            let remedy = "It was truncated or made again: check the cluster, then run again";
            return Err(Error::new(ErrorKind::Interrupted, cause, remedy));
        }
        Ok(())
    }
}
