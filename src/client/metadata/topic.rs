//! What is known of one topic, and the wait for it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use oms_protocol::code::{self, Code};
use uuid::Uuid;

use super::absence::{Absence, DELETION_GRACE, EXPECTED_GRACE, Witness};
use crate::client::network::Endpoint;
use crate::client::waits::{Obstacle, Reason, Wait};
use crate::client::{Backoff, Context, text};
use crate::error::{Error, Result};
use crate::time::Time;

const REPLACED_IDS_MAX: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Leader {
    /// -1 without a leader.
    pub id: i32,
    pub endpoint: Option<Endpoint>,
    pub epoch: i32,
}

/// How a reply compares with what was known. Of several, the greatest counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum News {
    Nothing,
    Change,
    /// It is older, or may be.
    Outdated,
}

pub(crate) struct Topic {
    pub name: TopicName,
    /// Nil on clusters without topic ids.
    pub id: Uuid,
    /// The ids that it had before. A broker that lags may still name one.
    replaced_ids: VecDeque<Uuid>,
    /// Counts the times that the topic was deleted and made again.
    pub incarnation: u32,
    /// By partition. Empty until a broker has described the topic.
    pub leaders: Vec<Leader>,
    /// By partition: the ids of the brokers that have a replica of it online.
    pub(super) replicas: Vec<Vec<i32>>,
    /// It was seen to exist before this client started.
    pub is_expected: bool,
    absence: Option<Absence>,
    /// Between lookups that settle nothing.
    backoff: Backoff,
    asked_again_at: Time,
    /// When someone began to wait for its first description, and when someone last asked for it.
    awaited_since: Time,
    awaited_at: Time,
    wait: Wait,
}

impl Topic {
    pub(super) fn new(name: &str) -> Self {
        Self {
            name: TopicName(text(name)),
            id: Uuid::nil(),
            replaced_ids: VecDeque::new(),
            incarnation: 0,
            leaders: Vec::new(),
            replicas: Vec::new(),
            is_expected: false,
            absence: None,
            backoff: Backoff::default(),
            asked_again_at: Time::default(),
            awaited_since: Time::default(),
            awaited_at: Time::default(),
            wait: Wait::default(),
        }
    }

    /// The answer that no retry would change, if there has been one.
    #[inline]
    fn final_absence(&self) -> Option<&Absence> {
        self.absence.as_ref().filter(|absence| absence.is_certain() || absence.is_refusal())
    }

    pub(super) fn is_denied(&self) -> bool {
        self.absence.is_some()
    }

    #[inline]
    pub(super) fn verdict(&self) -> Result<()> {
        match self.final_absence() {
            None => Ok(()),
            Some(absence) if absence.is_certain() => Err(Error::unknown_topic(&self.name)),
            Some(absence) => {
                Err(Error::refused(format_args!("use topic '{}'", &*self.name), absence.code, None)
                    .in_topic(&self.name))
            }
        }
    }

    #[inline]
    pub(super) fn has_outdated_verdict(&self, now: Time) -> bool {
        self.final_absence().is_some_and(|absence| absence.is_outdated(now))
    }

    /// Whether it has been denied, and that is not yet believed.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.absence.is_some() && self.final_absence().is_none()
    }

    pub(super) fn is_settled(&self) -> bool {
        if self.absence.is_some() { !self.is_in_doubt() } else { !self.leaders.is_empty() }
    }

    /// The broker that alone has denied it.
    pub(super) fn sole_witness(&self) -> Option<Endpoint> {
        self.absence.as_ref()?.sole_witness.filter(|_| self.is_in_doubt())
    }

    pub(super) fn waive_second_witness(&mut self) {
        self.absence.iter_mut().for_each(Absence::waive_second_witness);
    }

    pub(super) fn next_lookup(&self) -> Time {
        self.asked_again_at
    }

    /// A request has settled nothing. `obstacle` says why, unless a broker has.
    pub(super) fn postpone(&mut self, obstacle: &Obstacle, context: &mut Context) {
        self.backoff.fail(context);
        self.asked_again_at = self.backoff.until();
        let doubt = self.absence.as_ref().filter(|_| self.is_in_doubt());
        if let Some(absence) = doubt.filter(|absence| absence.grace_ends_at >= context.clock.now()) {
            self.asked_again_at = self.asked_again_at.min(absence.grace_ends_at);
        }
        if self.wait.is_waiting() {
            let obstacle = doubt.map_or_else(|| obstacle.clone(), |absence| absence.code.into());
            self.note(obstacle, context);
        }
    }

    /// Call in every turn in which someone needs its description. Returns since when someone has.
    pub(super) fn await_description(&mut self, context: &mut Context) -> Time {
        self.awaited_at = context.clock.now();
        if !self.wait.is_waiting() {
            self.awaited_since = context.clock.now();
            let silence = || Obstacle::new("no broker has answered yet", "Check that the cluster is up");
            self.note(self.absence.as_ref().map_or_else(silence, |absence| absence.code.into()), context);
        }
        self.wait.renew(self.awaited_at);
        self.awaited_since
    }

    fn note(&mut self, obstacle: Obstacle, context: &mut Context) {
        self.wait.note(context, Reason::Topic, format_args!("topic '{}'", &*self.name), obstacle);
        self.wait.renew(self.awaited_at);
    }

    pub(super) fn stop_awaiting(&mut self) {
        self.wait.end();
        self.backoff.succeed();
        self.asked_again_at = Time::default();
    }

    pub(super) fn update(
        &mut self,
        described: &MetadataResponseTopic,
        brokers: &BTreeMap<i32, Endpoint>,
        witness: Witness,
        creation_grace: Duration,
        now: Time,
    ) -> Result<News> {
        match code::check(described.error_code) {
            Ok(()) => self.describe(described, brokers),
            Err(code) => Ok(self.deny(code, witness, creation_grace, now)),
        }
    }

    fn deny(&mut self, code: Code, witness: Witness, creation_grace: Duration, now: Time) -> News {
        if let Some(absence) = self.absence.as_mut().filter(|absence| absence.code == code) {
            absence.repeat(witness, now);
            return News::Nothing;
        }
        let grace = if self.is_expected {
            EXPECTED_GRACE
        } else if self.leaders.is_empty() {
            creation_grace
        } else {
            DELETION_GRACE
        };
        self.absence = Some(Absence::new(code, witness, grace, now));
        if self.leaders.is_empty() { News::Nothing } else { News::Outdated }
    }

    fn describe(&mut self, described: &MetadataResponseTopic, brokers: &BTreeMap<i32, Endpoint>) -> Result<News> {
        if self.replaced_ids.contains(&described.topic_id) {
            return Ok(News::Outdated);
        }
        self.absence = None;
        let earlier_id = std::mem::replace(&mut self.id, described.topic_id);
        if earlier_id != self.id && !earlier_id.is_nil() && !self.id.is_nil() {
            tracing::warn!("topic '{}' was deleted and created again", &*self.name);
            self.replaced_ids.push_front(earlier_id);
            self.replaced_ids.truncate(REPLACED_IDS_MAX);
            self.incarnation += 1;
            self.leaders.clear();
            self.replicas.clear();
        }
        let count = described.partitions.len();
        let mut news = News::Nothing;
        if self.leaders.len() < count {
            self.leaders.resize(count, Leader { id: -1, endpoint: None, epoch: -1 });
            self.replicas.resize(count, Vec::new());
            news = News::Change;
        }
        for partition in &described.partitions {
            let Some(known) = self.leaders[..count].get_mut(partition.partition_index as usize) else {
                return Err(Error::corrupt_reply("a Metadata reply", "a partition's index is out of range"));
            };
            // Without topic ids, a lower epoch may also mean that the topic was made again.
            if partition.leader_epoch >= known.epoch || partition.leader_epoch < 0 || described.topic_id.is_nil() {
                let id = partition.leader_id.0;
                let leader = Leader { id, endpoint: brokers.get(&id).copied(), epoch: partition.leader_epoch };
                if std::mem::replace(known, leader) != leader {
                    news = news.max(News::Change);
                }
                let offline = BTreeSet::from_iter(&partition.offline_replicas);
                let online = partition.replica_nodes.iter().filter(|id| !offline.contains(id));
                self.replicas[partition.partition_index as usize] = online.map(|id| id.0).collect();
            } else {
                news = News::Outdated;
            }
        }
        Ok(news)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lagging_broker_that_names_a_replaced_id_changes_nothing() {
        let mut topic = Topic::new("t");
        for id in [1, 2, 1, 2, 1] {
            let described = MetadataResponseTopic::default().with_topic_id(Uuid::from_u128(id));
            topic.describe(&described, &BTreeMap::new()).unwrap();
        }
        assert_eq!((topic.id, topic.incarnation), (Uuid::from_u128(2), 1));
    }
}
