//! Stops a running router whose group has lost its offsets, before it routes everything again.
//!
//! Offsets expire, or can be deleted, only while the group is empty, or before Kafka 3.1.1 during the rebalance that
//! ends that (KAFKA-13636). So it takes a router that has yet to join, or was dropped from its group and comes back, as
//! after a long pause or outage. It then has a new member id, and looks before it goes on.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{GroupId, OffsetFetchRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use oms_protocol::code::Code;

use super::plan::Input;
use crate::client::consumer::{MemberIdentity, Offsets};
use crate::client::metadata::TopicRef;
use crate::client::network::RequestOptions;
use crate::client::request::{Coordinator, Destination, RetriedRequest};
use crate::client::{Client, text};
use crate::error::{Error, ErrorKind, Result};
use crate::time::Time;

pub(crate) const LOST_OFFSETS_REMEDY: &str = "Set the group's offsets to where it had got, as with oms-engine groups reset, \
    or start over on purpose with Topology::start_over";

/// How often a router asks which offsets other members have committed, while it knows of partitions without one.
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);

/// Whether to wait for a transaction that may yet commit an offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stability {
    Any,
    Stable,
}

/// Asks for which partitions of a topic a group has no committed offset.
pub(crate) struct OffsetLookup {
    coordinator: Coordinator,
    retried: RetriedRequest<OffsetFetchRequest>,
}

impl OffsetLookup {
    pub fn new(group: &str) -> Self {
        Self { coordinator: Coordinator::of_group(group), retried: RetriedRequest::default() }
    }

    /// Gives those of `partitions` that have none, once the coordinator has answered.
    pub fn poll(
        &mut self,
        client: &mut Client,
        topic: &str,
        partitions: &BTreeSet<i32>,
        stability: Stability,
    ) -> Result<Option<BTreeSet<i32>>> {
        let group = self.coordinator.key().clone();
        let options = RequestOptions::quick(&client.context.config);
        let answer = self.coordinator.run(client, &mut self.retried, options, |_| {
            let wanted = OffsetFetchRequestTopic::default()
                .with_name(TopicName(text(topic)))
                .with_partition_indexes(partitions.iter().copied().collect());
            OffsetFetchRequest::default()
                .with_group_id(GroupId(group.clone()))
                .with_topics(Some(vec![wanted]))
                .with_require_stable(stability == Stability::Stable)
        })?;
        let Some(answer) = answer else { return Ok(None) };
        match answer.result {
            Ok(()) | Err(Code::GroupIdNotFound) => {}
            Err(code) => return Err(Error::refused(format_args!("read the offsets of group '{group}'"), code, None)),
        }
        let mut without = partitions.clone();
        for listed in answer.reply.topics.iter().flat_map(|topic| &topic.partitions) {
            if listed.committed_offset >= 0 {
                without.remove(&listed.partition_index);
            }
        }
        Ok(Some(without))
    }
}

enum State {
    Starting,
    Cleared {
        member_id: StrBytes,
    },
    Asking {
        member_id: StrBytes,
        lookup: Box<OffsetLookup>,
        suspects: BTreeSet<i32>,
        /// A busy group's offsets are never all stable at once, so only those that seem gone are asked for that way.
        stability: Stability,
    },
    /// Deleting a topic deletes its offsets too, so only newer metadata can tell what has happened.
    Missing {
        partition: i32,
        since: Time,
    },
}

pub(super) struct OffsetGuard {
    group: String,
    input: TopicRef,
    /// The partitions that are known to have had an offset, in this incarnation of the input.
    placed: BTreeSet<i32>,
    incarnation: u32,
    state: State,
    /// A lookup of the partitions that are not known to be `placed`.
    survey: Option<Box<(OffsetLookup, BTreeSet<i32>)>>,
    survey_due: Time,
}

impl OffsetGuard {
    /// There is none if the plan lets the router start over.
    pub fn new(client: &mut Client, group: &str, input: &Input) -> Result<Option<Self>> {
        let Some(placed) = input.placed.clone() else { return Ok(None) };
        let input = client.metadata.expect(&input.topic)?;
        Ok(Some(Self {
            group: group.to_owned(),
            input,
            placed,
            incarnation: 0,
            state: State::Starting,
            survey: None,
            survey_due: client.now() + SURVEY_INTERVAL,
        }))
    }

    pub fn note_committed(&mut self, offsets: &Offsets) {
        let own = offsets.iter().filter(|(partition, _)| partition.topic == self.input);
        self.placed.extend(own.map(|(partition, _)| partition.index));
    }

    /// Whether `member` may route and commit.
    pub fn clears(&mut self, client: &mut Client, member: Option<MemberIdentity>) -> Result<bool> {
        let incarnation = client.metadata.topic(self.input).incarnation;
        if incarnation != self.incarnation {
            self.incarnation = incarnation;
            self.placed.clear();
            self.survey = None;
        }
        let Some(member) = member else {
            self.survey = None;
            return Ok(false);
        };
        if self.placed.is_empty() {
            self.state = State::Cleared { member_id: member.member_id.clone() };
        }
        match &mut self.state {
            State::Cleared { member_id } if *member_id == member.member_id => {
                return self.survey(client).map(|()| true);
            }
            State::Asking { member_id, lookup, suspects, stability } if *member_id == member.member_id => {
                let input = client.metadata.name(self.input).to_owned();
                let Some(without) = lookup.poll(client, &input, suspects, *stability)? else { return Ok(false) };
                match without.first() {
                    None => self.state = State::Cleared { member_id: member.member_id },
                    // A first commit shows only once its marker is written.
                    Some(_) if *stability == Stability::Any => {
                        *suspects = without;
                        *stability = Stability::Stable;
                    }
                    Some(partition) => self.state = State::Missing { partition: *partition, since: client.now() },
                }
            }
            State::Missing { partition, since } => {
                if !client.metadata.is_fresher_than(*since) {
                    return Ok(false);
                }
                let cause = format!(
                    "while this router was out of group '{}', the group lost its offset for {}-{partition}: it \
                     expired, or the group or the topic was deleted",
                    self.group,
                    client.metadata.name(self.input)
                );
                return Err(Error::new(ErrorKind::Refused, cause, LOST_OFFSETS_REMEDY));
            }
            _ => {
                self.state = State::Asking {
                    member_id: member.member_id,
                    lookup: Box::new(OffsetLookup::new(&self.group)),
                    suspects: self.placed.clone(),
                    stability: Stability::Any,
                };
            }
        }
        client.context.clock.again();
        Ok(false)
    }

    /// Learns of the offsets that other members have committed. This router may be the only one to come back.
    fn survey(&mut self, client: &mut Client) -> Result<()> {
        let count = client.metadata.topic(self.input).leaders.len();
        if self.survey.is_none() && self.placed.len() < count && client.context.clock.reached(self.survey_due) {
            let unplaced = (0..count as i32).filter(|index| !self.placed.contains(index));
            self.survey = Some(Box::new((OffsetLookup::new(&self.group), unplaced.collect())));
        }
        let Some((lookup, unplaced)) = self.survey.as_deref_mut() else { return Ok(()) };
        let input = client.metadata.name(self.input).to_owned();
        if let Some(without) = lookup.poll(client, &input, unplaced, Stability::Any)? {
            self.placed.extend(unplaced.difference(&without));
            self.survey = None;
            self.survey_due = client.now() + SURVEY_INTERVAL;
            client.context.clock.wake_at(self.survey_due);
        }
        Ok(())
    }
}
