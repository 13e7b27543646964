//! A group's committed offsets, and the requests that write and read them.
//!
//! Offsets committed in a transaction are held apart until its marker lands.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::txn_offset_commit_request::TxnOffsetCommitRequestPartition;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use oms_protocol::batch::{Marker, ProducerIdentity};
use oms_protocol::code::Code;
use uuid::Uuid;

use super::api::{Api, Served};
use super::outbox::Call;
use super::topics::PartitionId;
use super::transaction_state::Participant;
use super::wire::Claim;
use super::{Cluster, error_code, text};

/// Kafka's default `offset.metadata.max.bytes`.
const METADATA_BYTES_MAX: usize = 4096;
const FIRST_MANY_GROUPS_VERSION: i16 = 8;

#[derive(Debug, Clone)]
pub(super) struct Committed {
    pub offset: i64,
    leader_epoch: i32,
    metadata: StrBytes,
    /// When it was sent, in microseconds and never twice the same. The commit that was sent last wins, even over a
    /// transaction that ends after it.
    rank: i64,
}

impl Committed {
    const NONE: Self = Self { offset: -1, leader_epoch: -1, metadata: StrBytes::new(), rank: 0 };

    fn new(offset: i64, leader_epoch: i32, metadata: Option<&str>, rank: i64) -> Result<Self, Code> {
        match metadata.unwrap_or_default() {
            metadata if metadata.len() > METADATA_BYTES_MAX => Err(Code::OffsetMetadataTooLarge),
            metadata => Ok(Self { offset, leader_epoch, metadata: text(metadata), rank }),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Offsets {
    stable: BTreeMap<PartitionId, Committed>,
    /// By producer id.
    pending: BTreeMap<i64, BTreeMap<PartitionId, Committed>>,
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.stable.is_empty() && self.pending.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (PartitionId, &Committed)> {
        self.stable.iter().map(|(partition, committed)| (*partition, committed))
    }

    pub fn end_transaction(&mut self, producer_id: i64, verdict: Marker) {
        let pending = self.pending.remove(&producer_id).filter(|_| verdict == Marker::Commit);
        for (partition, committed) in pending.into_iter().flatten() {
            if self.stable.get(&partition).is_none_or(|stable| stable.rank < committed.rank) {
                self.stable.insert(partition, committed);
            }
        }
    }

    pub fn forget_topic(&mut self, topic: Uuid) {
        for offsets in self.pending.values_mut().chain([&mut self.stable]) {
            offsets.retain(|partition, _| partition.topic != topic);
        }
    }

    fn get(&self, partition: PartitionId, require_stable: bool) -> Result<Committed, Code> {
        if require_stable && self.pending.values().any(|pending| pending.contains_key(&partition)) {
            return Err(Code::UnstableOffsetCommit);
        }
        Ok(self.stable.get(&partition).cloned().unwrap_or(Committed::NONE))
    }
}

#[cfg(feature = "testing")]
impl Offsets {
    /// Removes and returns the offsets that `has_expired` picks by their commit time, unless a commit is pending.
    pub fn expire(&mut self, has_expired: impl Fn(std::time::Duration) -> bool) -> Vec<(PartitionId, i64)> {
        let mut expired = Vec::new();
        self.stable.retain(|partition, committed| {
            let is_pending = self.pending.values().any(|pending| pending.contains_key(partition));
            let is_kept = is_pending || !has_expired(std::time::Duration::from_micros(committed.rank as u64));
            expired.extend((!is_kept).then_some((*partition, committed.offset)));
            is_kept
        });
        expired
    }

    pub fn has_pending(&self) -> bool {
        self.pending.values().any(|offsets| !offsets.is_empty())
    }

    pub fn add_pending(&mut self, producer_id: i64, partition: PartitionId, offset: i64, rank: i64) {
        self.pending.entry(producer_id).or_default().insert(partition, Committed { offset, rank, ..Committed::NONE });
    }
}

impl Cluster {
    /// Checks that `claim` may commit for group `id`.
    fn check_committer(&mut self, id: &str, claim: Claim<'_>, transactional: bool) -> Result<(), Code> {
        if claim.generation >= 0 && !self.groups.contains_key(id) {
            return Err(Code::IllegalGeneration);
        }
        self.with_group(id, |group, now, _| group.check_commit(claim, transactional, now))
    }

    /// Notes a write to the log that holds the offsets of `group`. Like any log, it refuses an epoch below its latest.
    pub(super) fn advance_offset_log(&mut self, group: &str, producer: ProducerIdentity) -> Result<(), Code> {
        let latest = self.conditions.offset_log_epochs.entry((group.to_owned(), producer.id)).or_default();
        if producer.epoch < *latest {
            return Err(Code::InvalidProducerEpoch);
        }
        *latest = producer.epoch;
        Ok(())
    }

    /// The offsets of the `wanted` partitions, or of all that have one.
    fn read_offsets<'a>(
        &self,
        id: &str,
        wanted: Option<impl Iterator<Item = (&'a TopicName, &'a Vec<i32>)>>,
        require_stable: bool,
    ) -> Vec<OffsetFetchResponseTopics> {
        let none = Offsets::default();
        let offsets = self.groups.get(id).map_or(&none, |group| &group.offsets);
        let answer = |name: &TopicName, indexes: &[i32]| {
            let partitions = indexes.iter().map(|&index| {
                let partition = self.topics.resolve(name, index);
                let found = partition.map_or(Ok(Committed::NONE), |partition| offsets.get(partition, require_stable));
                let reply = OffsetFetchResponsePartitions::default().with_error_code(error_code(&found));
                let committed = found.unwrap_or(Committed::NONE);
                reply
                    .with_partition_index(index)
                    .with_committed_offset(committed.offset)
                    .with_committed_leader_epoch(committed.leader_epoch)
                    .with_metadata(Some(committed.metadata))
            });
            OffsetFetchResponseTopics::default().with_name(name.clone()).with_partitions(partitions.collect())
        };
        let mut indexes_by_name = BTreeMap::<TopicName, Vec<i32>>::new();
        match wanted {
            Some(wanted) => {
                wanted.for_each(|(name, indexes)| indexes_by_name.entry(name.clone()).or_default().extend(indexes))
            }
            None => {
                for (partition, _) in offsets.iter() {
                    if let Ok(topic) = self.topics.with_id(partition.topic) {
                        indexes_by_name.entry(text(&topic.name).into()).or_default().push(partition.index);
                    }
                }
            }
        }
        // A partition named many times is answered once, which bounds the reply.
        for indexes in indexes_by_name.values_mut() {
            indexes.sort_unstable();
            indexes.dedup();
        }
        indexes_by_name.iter().map(|(name, indexes)| answer(name, indexes)).collect()
    }
}

fn commits(
    request: &OffsetCommitRequest,
    mut commit: impl FnMut(&str, &OffsetCommitRequestPartition) -> Result<(), Code>,
) -> OffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(error_code(&commit(&topic.name, partition)))
        });
        OffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

impl Api for OffsetCommitRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<OffsetCommitResponse> {
        cluster.check_group(call, &self.group_id)?;
        let claim = Claim::new(&self.member_id, &self.group_instance_id, self.generation_id_or_member_epoch);
        cluster.check_committer(&self.group_id, claim, false)?;
        let rank = cluster.fresh_id();
        let mut accepted = Vec::new();
        let reply = commits(self, |topic, it| {
            let metadata = it.committed_metadata.as_deref();
            let committed = Committed::new(it.committed_offset, it.committed_leader_epoch, metadata, rank)?;
            accepted.push((cluster.topics.resolve(topic, it.partition_index)?, committed));
            Ok(())
        });
        cluster.with_group(&self.group_id, |group, _, _| {
            group.offsets.stable.extend(accepted);
            Ok(Some(reply))
        })
    }

    fn refusal(&self, code: Code, _version: i16) -> OffsetCommitResponse {
        commits(self, |_, _| Err(code))
    }
}

fn transactional_commits(
    request: &TxnOffsetCommitRequest,
    mut commit: impl FnMut(&str, &TxnOffsetCommitRequestPartition) -> Result<(), Code>,
) -> TxnOffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(error_code(&commit(&topic.name, partition)))
        });
        TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

impl Api for TxnOffsetCommitRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<TxnOffsetCommitResponse> {
        cluster.check_group(call, &self.group_id)?;
        let producer = ProducerIdentity { id: self.producer_id.0, epoch: self.producer_epoch };
        let is_verified = !cluster.conditions.skips_verification;
        if is_verified {
            let participant = Participant::Group(self.group_id.to_string());
            let adds_itself = call.version() >= 5;
            let verdict = cluster.admit_write(&self.transactional_id, producer, participant, adds_itself);
            verdict.map_err(|code| match code {
                // Older producers know neither code, so they get one that they treat alike.
                Code::ConcurrentTransactions if !adds_itself => Code::CoordinatorLoadInProgress,
                Code::TransactionAbortable if call.version() < 4 => Code::InvalidTxnState,
                other => other,
            })?;
        }
        let claim = Claim::new(&self.member_id, &self.group_instance_id, self.generation_id);
        cluster.check_committer(&self.group_id, claim, true)?;
        if !is_verified {
            cluster.advance_offset_log(&self.group_id, producer)?;
        }
        let rank = cluster.fresh_id();
        let mut accepted = Vec::new();
        let reply = transactional_commits(self, |topic, it| {
            let metadata = it.committed_metadata.as_deref();
            let committed = Committed::new(it.committed_offset, it.committed_leader_epoch, metadata, rank)?;
            accepted.push((cluster.topics.resolve(topic, it.partition_index)?, committed));
            Ok(())
        });
        cluster.with_group(&self.group_id, |group, _, _| {
            group.offsets.pending.entry(producer.id).or_default().extend(accepted);
            Ok(Some(reply))
        })
    }

    fn refusal(&self, code: Code, _version: i16) -> TxnOffsetCommitResponse {
        transactional_commits(self, |_, _| Err(code))
    }
}

/// The same answer, in the shape of the versions that ask about one group.
fn in_single_group_shape(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}

impl Api for OffsetFetchRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<OffsetFetchResponse> {
        let reply = OffsetFetchResponse::default();
        if call.version() < FIRST_MANY_GROUPS_VERSION {
            cluster.check_group(call, &self.group_id)?;
            let wanted = self.topics.as_ref().map(|topics| topics.iter().map(|it| (&it.name, &it.partition_indexes)));
            let topics = cluster.read_offsets(&self.group_id, wanted, self.require_stable);
            return Ok(Some(reply.with_topics(topics.into_iter().map(in_single_group_shape).collect())));
        }
        let distinct: BTreeMap<_, _> = self.groups.iter().map(|group| (&group.group_id, &group.topics)).collect();
        let groups = distinct.into_iter().map(|(id, topics)| {
            let answer = OffsetFetchResponseGroup::default().with_group_id(id.clone());
            let wanted = topics.as_ref().map(|topics| topics.iter().map(|it| (&it.name, &it.partition_indexes)));
            match cluster.check_group(call, id) {
                Ok(()) => answer.with_topics(cluster.read_offsets(id, wanted, self.require_stable)),
                Err(code) => answer.with_error_code(code.code()),
            }
        });
        Ok(Some(reply.with_groups(groups.collect())))
    }

    fn refusal(&self, code: Code, version: i16) -> OffsetFetchResponse {
        let reply = OffsetFetchResponse::default();
        if version >= FIRST_MANY_GROUPS_VERSION {
            let failed = OffsetFetchResponseGroup::default().with_error_code(code.code());
            let groups = self.groups.iter().map(|group| failed.clone().with_group_id(group.group_id.clone()));
            return reply.with_groups(groups.collect());
        }
        // Version 1 has no error for the group, and no version has this one there.
        if version >= 2 && code != Code::UnstableOffsetCommit {
            return reply.with_error_code(code.code());
        }
        let failed = OffsetFetchResponsePartition::default().with_committed_offset(-1).with_error_code(code.code());
        let topics = self.topics.iter().flatten().map(|topic| {
            let partitions = topic.partition_indexes.iter().map(|&index| failed.clone().with_partition_index(index));
            OffsetFetchResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        reply.with_topics(topics.collect())
    }
}
