//! What coordinators know: groups, their members and their offsets.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::consumer_group_describe_response::Member;
use kafka_protocol::messages::describe_groups_response::DescribedGroupMember;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use oms_protocol::code::Code;

use super::cluster::{Cluster, check, not_yet, refused};
use super::lag::PartitionLag;
use super::shape::ByPartition;
use crate::client::consumer::Share;
use crate::client::network::RequestOptions;
use crate::client::request::{AnyBroker, Coordinator, Retriable};
use crate::client::text;
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::{OffsetLookup, Stability};

/// The state in which a coordinator describes a group that it does not have, or that is of a newer type.
const DEAD: &str = "Dead";
const UNKNOWN: &str = "Unknown";
const LIST: &str = "list groups";

/// A group, as its coordinator lists it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupListing {
    /// Its `group.id`.
    pub id: String,
    /// Such as `Stable` or `Empty`. Brokers before Kafka 2.6 leave it `Unknown`.
    pub state: String,
    /// Such as `consumer` or `connect`. It is empty for a group that only commits offsets.
    pub protocol_type: String,
    /// The id of the broker that coordinates it.
    pub coordinator: i32,
}

/// A consumer group, and how far behind it is.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupDescription {
    /// Its `group.id`.
    pub id: String,
    /// Such as `Stable` or `Empty`. It is `Unknown` for a type of group whose members cannot be told.
    pub state: String,
    /// In order of id.
    pub members: Vec<GroupMember>,
    /// Each partition that it has an offset for, or that a member is assigned, in order.
    pub partitions: Vec<PartitionLag>,
}

impl GroupDescription {
    /// The sum over the partitions whose lag is known.
    pub fn lag(&self) -> u64 {
        self.partitions.iter().filter_map(|partition| partition.lag).fold(0, u64::saturating_add)
    }

    /// The sum of the offsets that open transactions [hold back](PartitionLag::held_back).
    pub fn held_back(&self) -> u64 {
        self.partitions.iter().filter_map(|partition| partition.held_back).fold(0, u64::saturating_add)
    }
}

/// One consumer in a group.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupMember {
    /// The id that the coordinator knows it by.
    pub id: String,
    /// Its `group.instance.id`, if it is a static member.
    pub instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// Where it connects from.
    pub host: String,
    /// Its topics and partitions.
    pub assignment: Vec<(String, i32)>,
}

impl GroupMember {
    fn classic(member: DescribedGroupMember, protocol_type: &str) -> Self {
        // The bytes are the group's own affair, and only consumers are known to put partitions in them.
        let share = (protocol_type == "consumer").then(|| Share::decode(member.member_assignment));
        let assigned = share.and_then(Result::ok).unwrap_or_default().partitions;
        Self {
            id: member.member_id.to_string(),
            instance_id: member.group_instance_id.map(|id| id.to_string()),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            assignment: assigned.iter().flat_map(|(topic, indexes)| spread(topic, indexes)).collect(),
        }
    }

    /// A member under the consumer protocol of KIP-848.
    fn modern(member: Member) -> Self {
        let assigned = member.assignment.topic_partitions;
        Self {
            id: member.member_id.to_string(),
            instance_id: member.instance_id.map(|id| id.to_string()),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            assignment: assigned.iter().flat_map(|topic| spread(&topic.topic_name, &topic.partitions)).collect(),
        }
    }
}

fn spread<'a>(topic: &'a str, indexes: &'a [i32]) -> impl Iterator<Item = (String, i32)> + 'a {
    indexes.iter().map(|index| (topic.to_owned(), *index))
}

pub(super) fn unknown_group(id: &str) -> Error {
    Error::new(ErrorKind::UnknownGroup, format_args!("there is no consumer group '{id}'"), "Check the name")
}

/// A reply, or a code that no retry would change.
type FinalAnswer<R> = Result<<R as Request>::Response, Code>;

impl Cluster {
    /// Each broker knows only the groups that it coordinates, and two may claim one that is moving.
    pub(super) fn list_groups(&mut self) -> Result<Vec<GroupListing>> {
        let replies = self.repeat(|cluster| {
            let replies = cluster.ask_each_broker(LIST, |_| ListGroupsRequest::default())?;
            // Just after a failover, a broker may not know yet that it has inherited groups, and leave them out.
            if replies.was_disturbed { Err(not_yet(LIST, "groups are moving between brokers")) } else { Ok(replies) }
        })?;
        let mut groups = BTreeMap::new();
        for (coordinator, reply) in replies.by_broker {
            check(LIST, reply.error_code, None)?;
            groups.extend(reply.groups.into_iter().map(|group| {
                let id = group.group_id.to_string();
                let protocol_type = group.protocol_type.to_string();
                let state = if group.group_state.is_empty() { UNKNOWN } else { &group.group_state }.to_owned();
                (id.clone(), GroupListing { id, state, protocol_type, coordinator })
            }));
        }
        Ok(groups.into_values().collect())
    }

    pub(super) fn describe_group(&mut self, id: &str) -> Result<GroupDescription> {
        let attempt = format!("describe group '{id}'");
        let mut coordinator = Coordinator::of_group(id);
        let membership = self.membership(&attempt, &mut coordinator)?;

        let committed = self.committed_offsets(&attempt, &mut coordinator)?;
        let (state, mut members) = match membership {
            Some(membership) => membership,
            None if committed.is_empty() => return Err(unknown_group(id)),
            None => (UNKNOWN.to_owned(), Vec::new()),
        };
        members.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        let owners =
            members.iter().flat_map(|member| member.assignment.iter().map(|at| (at.clone(), member.id.clone())));
        let partitions = self.lags(&committed, &owners.collect())?;
        Ok(GroupDescription { id: id.to_owned(), state, members, partitions })
    }

    /// What a group has committed. Offsets in an open transaction neither show nor hold up the answer: among many
    /// routers there is hardly an instant without any, so `require_stable` could wait for ever.
    pub fn committed_offsets(&mut self, attempt: &str, coordinator: &mut Coordinator) -> Result<ByPartition<i64>> {
        let request = OffsetFetchRequest::default().with_group_id(GroupId(coordinator.key().clone())).with_topics(None);
        let topics = match self.ask_coordinator(attempt, coordinator, &request)? {
            Ok(reply) => reply.topics,
            Err(Code::GroupIdNotFound) => Vec::new(),
            Err(code) => return Err(refused(attempt, code, None)),
        };
        Ok(BTreeMap::from_iter(topics.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter().filter(|partition| partition.committed_offset >= 0);
            partitions.map(|it| ((topic.name.to_string(), it.partition_index), it.committed_offset))
        })))
    }

    pub fn delete_group(&mut self, id: &str) -> Result<()> {
        let attempt = format!("delete group '{id}'");
        let request = DeleteGroupsRequest::default().with_groups_names(vec![GroupId(text(id))]);
        match self.ask_coordinator(&attempt, &mut Coordinator::of_group(id), &request)? {
            Ok(_) | Err(Code::GroupIdNotFound) => Ok(()),
            Err(code) => Err(Error::refused(attempt, code, None)),
        }
    }

    /// Those of `partitions` for which `group` has no committed offset.
    pub fn without_offset(
        &mut self,
        group: &str,
        topic: &str,
        partitions: &BTreeSet<i32>,
        stability: Stability,
    ) -> Result<BTreeSet<i32>> {
        let mut lookup = OffsetLookup::new(group);
        self.drive(format_args!("read the offsets of group '{group}'"), |client| {
            lookup.poll(client, topic, partitions, stability)
        })
    }

    /// Whether a broker says that this principal has no ACL on `id`. Asking fences no one.
    pub fn denies_transactional_id(&mut self, id: &str) -> Result<bool> {
        let request = Coordinator::of_transaction(id).lookup_request();
        let attempt = format!("find the coordinator of '{id}'");
        // Brokers check the ACL first, so there is no need to wait until they have a coordinator.
        let expected = Some(Code::CoordinatorNotAvailable);
        let answer = self.ask(&attempt, &mut AnyBroker, RequestOptions::quick(&self.config), &request, expected)?;
        Ok(answer.result == Err(Code::TransactionalIdAuthorizationFailed))
    }

    pub(super) fn ask_coordinator<R: Retriable + Clone>(
        &mut self,
        attempt: &str,
        coordinator: &mut Coordinator,
        request: &R,
    ) -> Result<FinalAnswer<R>> {
        let answer = self.ask(attempt, coordinator, self.options(), request, None)?;
        Ok(answer.result.map(|()| answer.reply))
    }

    /// A group's state and members. The two consumer protocols each have their own request for that.
    pub(super) fn membership(
        &mut self,
        attempt: &str,
        coordinator: &mut Coordinator,
    ) -> Result<Option<(String, Vec<GroupMember>)>> {
        let ids = vec![GroupId(coordinator.key().clone())];
        let request = DescribeGroupsRequest::default().with_groups(ids.clone());
        let reply =
            self.ask_coordinator(attempt, coordinator, &request)?.map_err(|code| refused(attempt, code, None))?;
        if let Some(group) = reply.groups.into_iter().find(|group| &*group.group_state != DEAD) {
            let members = group.members.into_iter().map(|member| GroupMember::classic(member, &group.protocol_type));
            return Ok(Some((group.group_state.to_string(), members.collect())));
        }
        if !self.serves(ApiKey::ConsumerGroupDescribe)? {
            return Ok(None);
        }
        match self.ask_coordinator(
            attempt,
            coordinator,
            &ConsumerGroupDescribeRequest::default().with_group_ids(ids),
        )? {
            Ok(reply) => Ok(reply.groups.into_iter().next().map(|group| {
                (group.group_state.to_string(), group.members.into_iter().map(GroupMember::modern).collect())
            })),
            Err(Code::GroupIdNotFound | Code::UnsupportedVersion) => Ok(None),
            Err(code) => Err(refused(attempt, code, None)),
        }
    }
}
