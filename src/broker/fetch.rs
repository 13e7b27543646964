//! Reading the logs: Fetch, ListOffsets and OffsetForLeaderEpoch.

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, EpochEndOffset, FetchableTopicResponse, PartitionData,
};
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{self, OffsetForLeaderTopicResult};
use kafka_protocol::messages::*;
use oms_protocol::code::Code;
use oms_protocol::fetch::FIRST_TOPIC_ID_VERSION;

use super::api::{Api, Served};
use super::log::Log;
use super::outbox::Call;
use super::parked_fetch::ParkedFetch;
use super::topics::PartitionId;
use super::{Cluster, error_code, millis};

const READ_COMMITTED: i8 = 1;
/// The records in one reply, whatever the request allows. Each connection can hold a reply outside the memory cap.
const REPLY_BYTES_MAX: usize = 16 << 20;

/// One partition of a Fetch that passed its checks.
struct Reading<'a> {
    partition: PartitionId,
    log: &'a Log,
    /// The epoch and offset at which the log stops matching what the client has read.
    divergence: Option<(i32, i64)>,
    /// The log's end, or less on a follower that lags.
    high_watermark: i64,
    preferred_read_replica: Option<i32>,
}

impl Reading<'_> {
    fn visible_end(&self, isolation_level: i8) -> i64 {
        visible_end(self.log, isolation_level).min(self.high_watermark)
    }
}

fn visible_end(log: &Log, isolation_level: i8) -> i64 {
    if isolation_level == READ_COMMITTED { log.last_stable_offset() } else { log.end_offset() }
}

fn byte_count(count: i32) -> usize {
    count.max(0) as usize
}

fn locate<'a>(
    cluster: &'a Cluster,
    call: Call,
    rack: &str,
    topic: &FetchTopic,
    wanted: &FetchPartition,
) -> Result<Reading<'a>, Code> {
    let by_id = call.version() >= FIRST_TOPIC_ID_VERSION;
    let topic = if by_id { cluster.topics.with_id(topic.topic_id) } else { cluster.topics.named(&topic.topic) }?;
    let log = topic.log(wanted.partition)?;
    let follower_lag = cluster.conditions.follower_lag;
    let high_watermark = match (log.check_leader(call.node, wanted.current_leader_epoch), follower_lag) {
        (Err(Code::NotLeaderOrFollower), Some(lag)) => (log.end_offset() - lag).max(log.start_offset()),
        (checked, _) => checked.map(|()| log.end_offset())?,
    };
    let partition = PartitionId { topic: topic.id, index: wanted.partition };
    let mut reading = Reading { partition, log, divergence: None, high_watermark, preferred_read_replica: None };
    if follower_lag.is_some() && call.node == log.leader {
        reading.preferred_read_replica = rack.parse().ok().filter(|node| *node != log.leader);
    }
    // As in Kafka, a leader that names a follower does not look at the offset.
    if reading.preferred_read_replica.is_some() {
        return Ok(reading);
    }
    if wanted.last_fetched_epoch >= 0 {
        let (epoch, end_offset) = log.end_of_epoch(wanted.last_fetched_epoch).ok_or(Code::OffsetOutOfRange)?;
        let end_offset = end_offset.min(high_watermark);
        reading.divergence =
            (epoch < wanted.last_fetched_epoch || end_offset < wanted.fetch_offset).then_some((epoch, end_offset));
    }
    if wanted.fetch_offset < log.start_offset()
        || (wanted.fetch_offset > high_watermark && reading.divergence.is_none())
    {
        return Err(Code::OffsetOutOfRange);
    }
    Ok(reading)
}

fn each_partition(request: &FetchRequest) -> impl Iterator<Item = (&FetchTopic, &FetchPartition)> {
    request.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |wanted| (topic, wanted)))
}

/// Whether there is something to tell: `min_bytes` of records, an error, a divergence or a replica to prefer.
fn is_ready(cluster: &Cluster, call: Call, request: &FetchRequest) -> bool {
    let mut missing = byte_count(request.min_bytes).min(REPLY_BYTES_MAX);
    for (topic, wanted) in each_partition(request) {
        let located = locate(cluster, call, &request.rack_id, topic, wanted);
        let Ok(reading @ Reading { divergence: None, preferred_read_replica: None, .. }) = located else { return true };
        let useful = missing.min(byte_count(wanted.partition_max_bytes).max(1));
        let mut available = 0;
        for batch in reading.log.read(wanted.fetch_offset, reading.visible_end(request.isolation_level)) {
            available += batch.bytes.len();
            if available >= useful {
                break;
            }
        }
        missing = missing.saturating_sub(available);
    }
    missing == 0 || request.topics.is_empty()
}

/// The room for records in one reply.
struct Budget {
    bytes_left: usize,
    /// Until it has records, a reply takes a batch of any size. Otherwise a large one would block its reader.
    is_empty: bool,
}

impl Budget {
    /// Copies what fits, cutting the last batch. Also returns the offset that follows that batch.
    fn take(&mut self, log: &Log, wanted: &FetchPartition, until: i64) -> (Vec<u8>, i64) {
        let batches = log.read(wanted.fetch_offset, until);
        let first_len = batches.clone().next().map_or(0, |batch| batch.bytes.len());
        let limit = match self.bytes_left.min(byte_count(wanted.partition_max_bytes)) {
            limit if limit >= first_len => limit,
            _ if self.is_empty => first_len,
            _ => 0,
        };
        let mut pieces = Vec::new();
        let mut room = limit;
        let mut next_offset = wanted.fetch_offset;
        for batch in batches {
            if room == 0 {
                break;
            }
            let piece = &batch.bytes[..room.min(batch.bytes.len())];
            pieces.push(piece);
            room -= piece.len();
            next_offset = batch.next_offset;
        }
        self.bytes_left = self.bytes_left.saturating_sub(limit - room);
        self.is_empty &= pieces.is_empty();
        (pieces.concat(), next_offset)
    }
}

fn read(reading: &Reading<'_>, wanted: &FetchPartition, isolation_level: i8, budget: &mut Budget) -> PartitionData {
    let log = reading.log;
    let data = PartitionData::default()
        .with_high_watermark(reading.high_watermark)
        .with_last_stable_offset(reading.visible_end(READ_COMMITTED))
        .with_log_start_offset(log.start_offset());
    if let Some(node) = reading.preferred_read_replica {
        return data.with_preferred_read_replica(node.into());
    }
    if let Some((epoch, end_offset)) = reading.divergence {
        return data.with_diverging_epoch(EpochEndOffset::default().with_epoch(epoch).with_end_offset(end_offset));
    }
    let (records, next_offset) = budget.take(log, wanted, reading.visible_end(isolation_level));
    let aborted = (isolation_level == READ_COMMITTED && !records.is_empty()).then(|| {
        let entries = log.aborted(wanted.fetch_offset, next_offset).map(|aborted| {
            AbortedTransaction::default()
                .with_producer_id(aborted.producer_id.into())
                .with_first_offset(aborted.first_offset)
        });
        entries.collect()
    });
    data.with_aborted_transactions(aborted).with_records(Some(records.into()))
}

fn fetched(
    request: &FetchRequest,
    mut read: impl FnMut(&FetchTopic, &FetchPartition) -> Result<PartitionData, Code>,
) -> FetchResponse {
    let failure = |code: Code| PartitionData::default().with_error_code(code.code()).with_high_watermark(-1);
    let topics = request.topics.iter().map(|topic| {
        let answer = |wanted| read(topic, wanted).unwrap_or_else(failure).with_partition_index(wanted.partition);
        FetchableTopicResponse::default()
            .with_topic(topic.topic.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(topic.partitions.iter().map(answer).collect())
    });
    FetchResponse::default().with_responses(topics.collect())
}

impl Cluster {
    /// Answers the parked fetches that are ready or out of time.
    pub(super) fn answer_fetches(&mut self) {
        for fetch in std::mem::take(&mut self.fetches) {
            if fetch.deadline <= self.now || is_ready(self, fetch.call, &fetch.request) {
                let reply = self.fetch(fetch.call, &fetch.request);
                self.outbox.reply(fetch.call, &reply);
            } else {
                self.fetches.push(fetch);
            }
        }
    }

    fn fetch(&mut self, call: Call, request: &FetchRequest) -> FetchResponse {
        let throttle_time_ms = self.conditions.throttle_time_ms;
        if self.conditions.empty_fetches > 0 {
            self.conditions.empty_fetches -= 1;
            return self.fetch_sessions.withhold(request).with_throttle_time_ms(throttle_time_ms.max(1));
        }
        let bytes_max =
            byte_count(request.max_bytes).min(REPLY_BYTES_MAX).min(self.conditions.fetch_quota.burst_bytes());
        let mut budget = Budget { bytes_left: bytes_max, is_empty: true };
        let reply = fetched(request, |topic, wanted| {
            let reading = locate(self, call, &request.rack_id, topic, wanted)?;
            Ok(read(&reading, wanted, request.isolation_level, &mut budget))
        });
        let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
        let bytes = partitions.flat_map(|data| &data.records).map(|records| records.len()).sum();
        if let quota_ms @ 1.. = self.conditions.fetch_quota.record(call, bytes, self.now) {
            self.conditions.fetch_quota.unrecord(call, bytes);
            return self.fetch_sessions.withhold(request).with_throttle_time_ms(throttle_time_ms.max(quota_ms));
        }
        self.fetch_sessions.reduce(request, reply).with_throttle_time_ms(throttle_time_ms)
    }

    fn led_log(&self, call: Call, topic: &str, index: i32, believed_epoch: i32) -> Result<&Log, Code> {
        let log = self.topics.named(topic)?.log(index)?;
        log.check_leader(call.node, believed_epoch).map(|()| log)
    }
}

impl Api for FetchRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<FetchResponse> {
        let request = cluster.fetch_sessions.expand(self, call, cluster.now)?;
        for (topic, wanted) in each_partition(self) {
            if let Ok(Reading { partition, divergence: None, .. }) = locate(cluster, call, &self.rack_id, topic, wanted)
            {
                cluster
                    .topics
                    .update(partition, |log| log.fetched_offset = log.fetched_offset.max(wanted.fetch_offset))?;
            }
        }
        if self.max_wait_ms <= 0 || is_ready(cluster, call, &request) {
            return Ok(Some(cluster.fetch(call, &request)));
        }
        let deadline = cluster.now + millis(self.max_wait_ms);
        cluster.fetches.push(ParkedFetch { call, request, deadline });
        cluster.wake_by(Some(deadline));
        Ok(None)
    }

    fn refusal(&self, code: Code, _version: i16) -> FetchResponse {
        match code {
            Code::FetchSessionIdNotFound | Code::InvalidFetchSessionEpoch | Code::FetchSessionTopicIdError => {
                FetchResponse::default().with_error_code(code.code())
            }
            _ => fetched(self, |_, _| Err(code)),
        }
    }
}

/// Answers each partition with the offset and leader epoch that `find` gives.
fn listed(
    request: &ListOffsetsRequest,
    version: i16,
    find: impl Fn(&str, &ListOffsetsPartition) -> Result<(i64, i32), Code>,
) -> ListOffsetsResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let found = find(&topic.name, wanted);
            let (offset, leader_epoch) = found.unwrap_or((-1, -1));
            ListOffsetsPartitionResponse::default()
                .with_partition_index(wanted.partition_index)
                .with_error_code(error_code(&found))
                .with_offset(offset)
                .with_leader_epoch(if version >= 4 { leader_epoch } else { -1 })
        });
        ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

impl Api for ListOffsetsRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<ListOffsetsResponse> {
        const LATEST: i64 = -1;
        const EARLIEST: i64 = -2;
        const CONSUMER: BrokerId = BrokerId(-1);
        // Kafka takes anyone else for a replica, and ignores the isolation that it asks for.
        let isolation_level = if self.replica_id == CONSUMER { self.isolation_level } else { 0 };
        Ok(Some(listed(self, call.version(), |topic, wanted| {
            let log = cluster.led_log(call, topic, wanted.partition_index, wanted.current_leader_epoch)?;
            match wanted.timestamp {
                LATEST => Ok((visible_end(log, isolation_level), log.leader_epoch())),
                EARLIEST => Ok((log.start_offset(), log.epoch_at(log.start_offset()))),
                time @ 0.. => {
                    let found = log.offset_at(time, visible_end(log, isolation_level));
                    Ok(found.map_or((-1, -1), |offset| (offset, log.epoch_at(offset))))
                }
                _ => Err(Code::InvalidRequest),
            }
        })))
    }

    fn refusal(&self, code: Code, version: i16) -> ListOffsetsResponse {
        listed(self, version, |_, _| Err(code))
    }
}

fn epoch_ends(
    request: &OffsetForLeaderEpochRequest,
    find: impl Fn(&str, &OffsetForLeaderPartition) -> Result<Option<(i32, i64)>, Code>,
) -> OffsetForLeaderEpochResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let found = find(&topic.topic, wanted);
            let (leader_epoch, end_offset) = found.ok().flatten().unwrap_or((-1, -1));
            offset_for_leader_epoch_response::EpochEndOffset::default()
                .with_partition(wanted.partition)
                .with_error_code(error_code(&found))
                .with_leader_epoch(leader_epoch)
                .with_end_offset(end_offset)
        });
        OffsetForLeaderTopicResult::default().with_topic(topic.topic.clone()).with_partitions(partitions.collect())
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

impl Api for OffsetForLeaderEpochRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<OffsetForLeaderEpochResponse> {
        Ok(Some(epoch_ends(self, |topic, wanted| {
            let log = cluster.led_log(call, topic, wanted.partition, wanted.current_leader_epoch)?;
            Ok(log.end_of_epoch(wanted.leader_epoch).filter(|_| wanted.leader_epoch >= 0))
        })))
    }

    fn refusal(&self, code: Code, _version: i16) -> OffsetForLeaderEpochResponse {
        epoch_ends(self, |_, _| Err(code))
    }
}
