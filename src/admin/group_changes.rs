//! Changes to a group's offsets. Each is planned first, so that it can be shown, and none is made to a group with members.

use std::collections::BTreeSet;

use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, TopicName};
use oms_protocol::code::Code;

use super::cluster::{Cluster, doubted};
use super::groups::unknown_group;
use super::shape::ByPartition;
use crate::client::request::{Coordinator, EARLIEST, LATEST};
use crate::client::text;
use crate::config::Isolation;
use crate::error::{Error, ErrorKind, Printable, Result};
use crate::position::Position;
use crate::printable::listed;

/// A change to a group that has not been made yet. [`Admin::apply`](super::Admin::apply) makes it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupChange {
    /// The group that changes.
    pub group: String,
    /// In order of topic and partition.
    pub offsets: Vec<OffsetChange>,
    deletes_group: bool,
}

/// What becomes of a group's offset in one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OffsetChange {
    /// The topic's name.
    pub topic: String,
    /// The partition's index.
    pub partition: i32,
    /// The offset now, if the group has one.
    pub old_offset: Option<i64>,
    /// `None` if the group is deleted.
    pub new_offset: Option<i64>,
}

impl GroupChange {
    fn setting(group: &str, old: &ByPartition<i64>, new: ByPartition<i64>) -> Self {
        let offsets = new.into_iter().map(|(at, offset)| OffsetChange {
            old_offset: old.get(&at).copied(),
            new_offset: Some(offset),
            topic: at.0,
            partition: at.1,
        });
        Self { group: group.to_owned(), offsets: offsets.collect(), deletes_group: false }
    }
}

/// A group as its coordinator has it.
struct Standing {
    exists: bool,
    members: Vec<String>,
    offsets: ByPartition<i64>,
}

impl Cluster {
    fn standing(&mut self, group: &str) -> Result<Standing> {
        let attempt = format!("describe group '{group}'");
        let mut coordinator = Coordinator::of_group(group);
        let membership = self.membership(&attempt, &mut coordinator)?;
        let offsets = self.committed_offsets(&attempt, &mut coordinator)?;
        let exists = membership.is_some() || !offsets.is_empty();
        let members = membership.into_iter().flat_map(|(_, members)| members);
        Ok(Standing {
            exists,
            members: members.map(|member| member.instance_id.unwrap_or(member.id)).collect(),
            offsets,
        })
    }

    fn standing_without_members(&mut self, group: &str) -> Result<Standing> {
        let standing = self.standing(group)?;
        if standing.members.is_empty() { Ok(standing) } else { Err(has_members(group, &standing.members)) }
    }

    pub(super) fn plan_reset(
        &mut self,
        group: &str,
        topic: &str,
        indexes: &[i32],
        to: Position,
    ) -> Result<GroupChange> {
        let partitions = self.chosen_partitions(topic, indexes)?;
        let Standing { exists, offsets: old, .. } = self.standing_without_members(group)?;
        if !exists {
            tracing::warn!("there is no group '{}' yet; this creates it", Printable(group));
        }
        let starts = self.all_offsets(&partitions, Isolation::Uncommitted, EARLIEST)?;
        // The ends come before a time, or a record that arrived between the two answers would be passed over.
        let ends = self.all_offsets(&partitions, Isolation::Uncommitted, LATEST)?;
        let timely = match to {
            Position::TimestampMs(time_ms) => self.all_offsets(&partitions, Isolation::Uncommitted, time_ms.max(0))?,
            _ => ByPartition::new(),
        };
        let mut new = ByPartition::new();
        let mut outside = Vec::new();
        for at in partitions {
            let wanted = match to {
                Position::Earliest => starts[&at],
                Position::Latest => ends[&at],
                Position::Offset(offset) => offset,
                Position::TimestampMs(_) => {
                    if timely[&at] < 0 {
                        ends[&at]
                    } else {
                        timely[&at].min(ends[&at])
                    }
                }
                Position::Shift(by) => old.get(&at).ok_or_else(|| nothing_to_shift(group, &at))?.saturating_add(by),
            };
            let offset = wanted.max(starts[&at]).min(ends[&at]);
            if offset != wanted {
                outside.push(format!("{}-{}", at.0, at.1));
            }
            new.insert(at, offset);
        }
        if !outside.is_empty() {
            tracing::warn!("the offset lies outside the log of {}, so the nearer end is taken", listed(&outside));
        }
        Ok(GroupChange::setting(group, &old, new))
    }

    pub(super) fn plan_copy(&mut self, from: &str, to: &str) -> Result<GroupChange> {
        if from == to {
            return Err(Error::config(format_args!("group '{from}' cannot be copied to itself"), "Name another"));
        }
        let source = self.standing(from)?;
        if !source.exists {
            return Err(unknown_group(from));
        }
        if source.offsets.is_empty() {
            let cause = format_args!("group '{from}' has no offsets to copy");
            return Err(Error::new(ErrorKind::Refused, cause, "Check the name"));
        }
        let old = self.standing_without_members(to)?.offsets;
        if !source.members.is_empty() {
            tracing::warn!("group '{}' has members, so it may move on from these offsets", Printable(from));
        }
        Ok(GroupChange::setting(to, &old, source.offsets))
    }

    pub(super) fn plan_deletion(&mut self, group: &str) -> Result<GroupChange> {
        let Standing { exists, offsets, .. } = self.standing_without_members(group)?;
        if !exists {
            return Err(unknown_group(group));
        }
        let offsets = offsets.into_iter().map(|((topic, partition), offset)| OffsetChange {
            topic,
            partition,
            old_offset: Some(offset),
            new_offset: None,
        });
        Ok(GroupChange { group: group.to_owned(), offsets: offsets.collect(), deletes_group: true })
    }

    /// The coordinator itself refuses if a member has joined since the plan was made.
    pub(super) fn apply(&mut self, change: &GroupChange) -> Result<()> {
        let applied = if change.deletes_group { self.delete_group(&change.group) } else { self.set_offsets(change) };
        let in_use = [Code::NonEmptyGroup, Code::UnknownMemberId, Code::IllegalGeneration, Code::RebalanceInProgress];
        applied.map_err(|error| match in_use.into_iter().find(|code| error.broker_code() == Some(code.code())) {
            Some(code) => has_members(&change.group, &[]).with_code(code),
            None => doubted(error),
        })
    }

    fn set_offsets(&mut self, change: &GroupChange) -> Result<()> {
        let names = BTreeSet::from_iter(change.offsets.iter().map(|it| it.topic.clone()));
        // A commit for a topic that is gone would be retried until the time is up.
        self.partition_counts(&Vec::from_iter(names))?;
        let topics = change.offsets.chunk_by(|a, b| a.topic == b.topic).map(|changes| {
            let partitions = changes.iter().filter_map(|it| {
                let partition = OffsetCommitRequestPartition::default().with_partition_index(it.partition);
                Some(partition.with_committed_offset(it.new_offset?))
            });
            OffsetCommitRequestTopic::default()
                .with_name(TopicName(text(&changes[0].topic)))
                .with_partitions(partitions.collect())
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(GroupId(text(&change.group)))
            .with_generation_id_or_member_epoch(-1)
            .with_topics(topics.collect());
        let attempt = format!("set the offsets of group '{}'", change.group);
        let answer = self.ask_coordinator(&attempt, &mut Coordinator::of_group(&change.group), &request)?;
        answer.map(drop).map_err(|code| Error::refused(attempt, code, None))
    }
}

fn has_members(group: &str, members: &[String]) -> Error {
    let names = if members.is_empty() { String::new() } else { format!(": {}", listed(members)) };
    let remedy = "Stop them first. One that was killed counts until its session.timeout.ms has passed";
    Error::new(ErrorKind::Refused, format_args!("group '{group}' has live members{names}"), remedy)
}

fn nothing_to_shift(group: &str, (topic, index): &(String, i32)) -> Error {
    let cause = format_args!("group '{group}' has no offset for {topic}-{index} to shift");
    Error::new(ErrorKind::Refused, cause, "Name only partitions that have one, or another position").in_topic(topic)
}
