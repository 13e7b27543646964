//! Commits a member's offsets outside any transaction.

use std::collections::BTreeMap;

use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};

use super::group::{Group, MemberIdentity};
use super::reading::{Offsets, Readings};
use crate::client::Client;
use crate::client::metadata::{Metadata, PartitionRef, by_topic};
use crate::client::network::RequestOptions;
use crate::client::request::{Coordinator, Destination, RetriedRequest};
use crate::error::Result;

/// One commit at a time keeps them in order. Those asked for meanwhile are merged.
#[derive(Default)]
pub(super) struct OffsetCommits {
    request: RetriedRequest<OffsetCommitRequest>,
    committing: Offsets,
    queued: BTreeMap<PartitionRef, i64>,
    /// The generation of the last attempt.
    sent_in: i32,
    /// A generation that a rebalance has ended. The commit waits for the next.
    outdated: Option<i32>,
}

impl OffsetCommits {
    pub fn push(&mut self, offsets: Offsets) {
        self.queued.extend(offsets);
    }

    /// Gives up the offsets of other partitions, such as those of a deleted topic, which would be retried for ever.
    pub fn retain(&mut self, keep: impl Fn(PartitionRef) -> bool) {
        self.queued.retain(|partition, _| keep(*partition));
        if self.committing.extract_if(.., |(partition, _)| !keep(*partition)).count() > 0 {
            self.request = RetriedRequest::default();
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.committing.is_empty() || !self.queued.is_empty()
    }

    pub fn turn(
        &mut self,
        client: &mut Client,
        coordinator: &mut Coordinator,
        group: &mut Group,
        readings: &mut Readings,
    ) -> Result<()> {
        if !self.is_busy() {
            return Ok(());
        }
        if self.committing.is_empty() {
            self.committing.extend(std::mem::take(&mut self.queued));
        }
        let Some(member) = group.identity().filter(|member| member.may_commit_after(self.outdated)) else {
            return Ok(());
        };
        let options = RequestOptions::quick(&client.context.config);
        let answer = coordinator.run(client, &mut self.request, options, |metadata| {
            self.sent_in = member.generation;
            request(metadata, &member, &self.committing)
        })?;
        let Some(answer) = answer else { return Ok(()) };
        match answer.result {
            Ok(()) => readings.note_committed(&std::mem::take(&mut self.committing)),
            Err(code) if member.has_overtaken(self.sent_in, code) => self.outdated = Some(self.sent_in),
            Err(code) => {
                self.committing.clear();
                group.commit_refused(code)?;
            }
        }
        Ok(())
    }
}

fn request(metadata: &Metadata, member: &MemberIdentity, offsets: &Offsets) -> OffsetCommitRequest {
    let partition = |index, offset: &i64| {
        OffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(*offset)
    };
    let topics = by_topic(metadata, offsets, partition, |topic, partitions| {
        OffsetCommitRequestTopic::default().with_name(topic.name.clone()).with_partitions(partitions)
    });
    OffsetCommitRequest::default()
        .with_group_id(member.group.clone())
        .with_generation_id_or_member_epoch(member.generation)
        .with_member_id(member.member_id.clone())
        .with_group_instance_id(member.instance_id.clone())
        .with_topics(topics)
}
