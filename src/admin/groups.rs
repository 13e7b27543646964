//! Finds groups, and who their members are.

use std::collections::BTreeMap;

use kafka_protocol::messages::consumer_group_describe_response::Member;
use kafka_protocol::messages::describe_groups_response::DescribedGroupMember;
use kafka_protocol::messages::*;
use oms_protocol::code::Code;

use super::cluster::{Cluster, check, not_yet, refused};
use super::{ByPartition, PartitionLag};
use crate::client::Coordinator;
use crate::client::consumer::Share;
use crate::error::{Error, ErrorKind, Result};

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

impl Cluster {
    pub(super) fn list_groups(&mut self) -> Result<Vec<GroupListing>> {
        let mut is_after_failure = false;
        self.persist(|cluster| {
            let listed = cluster.ask_for_groups();
            // Just after a failover, a broker may not know yet that it has inherited groups, and leave them out.
            match std::mem::replace(&mut is_after_failure, listed.is_err()) {
                true if listed.is_ok() => Err(not_yet(LIST, "groups are moving between brokers")),
                _ => listed,
            }
        })
    }

    /// Each broker knows only the groups that it coordinates, and two may claim one that is moving.
    fn ask_for_groups(&mut self) -> Result<Vec<GroupListing>> {
        let (topology, mut groups) = (self.topology(Some(&[]))?, BTreeMap::new());
        for (coordinator, reply) in self.ask_all(LIST, &topology, &ListGroupsRequest::default())? {
            check(LIST, reply.error_code, None)?;
            groups.extend(reply.groups.into_iter().map(|group| {
                let (id, protocol_type) = (group.group_id.to_string(), group.protocol_type.to_string());
                let state = if group.group_state.is_empty() { UNKNOWN } else { &group.group_state }.to_owned();
                (id.clone(), GroupListing { id, state, protocol_type, coordinator })
            }));
        }
        Ok(groups.into_values().collect())
    }

    pub(super) fn describe_group(&mut self, id: &str) -> Result<GroupDescription> {
        let (attempt, mut coordinator) = (format!("describe group '{id}'"), Coordinator::of_group(id));
        let membership = self.membership(&attempt, &mut coordinator)?;

        let committed = self.committed_offsets(&attempt, &mut coordinator)?;
        let (state, mut members) = match membership {
            Some(membership) => membership,
            None if committed.is_empty() => {
                let cause = format_args!("there is no consumer group '{id}'");
                return Err(Error::new(ErrorKind::UnknownGroup, cause, "Check the name"));
            }
            None => (UNKNOWN.to_owned(), Vec::new()),
        };
        members.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        let partitions = self.lags(&committed, &members)?;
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

    /// A group's state and members. The two consumer protocols each have their own request for that.
    fn membership(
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
