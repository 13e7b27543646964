//! The Fetch reply reader, against kafka-protocol at every version.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, EpochEndOffset, FetchableTopicResponse, LeaderIdAndEpoch, PartitionData,
};
use oms_protocol::code;
use oms_protocol::fetch::{Answer, Summary, TopicKey, read_reply, read_session_reply};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use uuid::Uuid;

use crate::{blob, encoded, seeded, str_bytes, text};

const VERSIONS: RangeInclusive<i16> = 11..=13;

fn error_code() -> impl Strategy<Value = i16> {
    prop_oneof![Just(0), -1..140_i16]
}

prop_compose! {
    fn aborted_transaction()(producer_id: i64, first_offset: i64) -> AbortedTransaction {
        AbortedTransaction::default().with_producer_id(producer_id.into()).with_first_offset(first_offset)
    }
}

prop_compose! {
    fn partition(version: i16)(
        index: i32,
        error_code in error_code(),
        offsets: [i64; 3],
        aborted in option::of(vec(aborted_transaction(), 0..3)),
        records in option::of(blob()),
        diverges_at in option::of(-1..3_i64),
        leader_epoch in -1..1,
        preferred_read_replica in -1..3_i32,
    ) -> PartitionData {
        let mut partition = PartitionData::default()
            .with_partition_index(index)
            .with_error_code(error_code)
            .with_high_watermark(offsets[0])
            .with_last_stable_offset(offsets[1])
            .with_log_start_offset(offsets[2])
            .with_aborted_transactions(aborted)
            .with_preferred_read_replica(preferred_read_replica.into())
            .with_records(records.map(Bytes::from));
        if version >= 12 {
            partition.current_leader = LeaderIdAndEpoch::default().with_leader_epoch(leader_epoch);
            if let Some(offset) = diverges_at {
                partition.diverging_epoch = EpochEndOffset::default().with_epoch(4).with_end_offset(offset);
            }
        }
        partition
    }
}

prop_compose! {
    fn topic(version: i16)(
        name in text(), id: [u8; 16], partitions in vec(partition(version), 0..3),
    ) -> FetchableTopicResponse {
        let topic = FetchableTopicResponse::default().with_partitions(partitions);
        match version {
            13.. => topic.with_topic_id(Uuid::from_bytes(id)),
            _ => topic.with_topic(str_bytes(&name).into()),
        }
    }
}

prop_compose! {
    pub fn reply(version: i16)(
        throttle_time_ms: i32, session_id: i32, error_code in error_code(), topics in vec(topic(version), 0..3),
    ) -> FetchResponse {
        FetchResponse::default()
            .with_throttle_time_ms(throttle_time_ms)
            .with_error_code(error_code)
            .with_session_id(session_id)
            .with_responses(topics)
    }
}

fn assert_agrees(answer: &Answer<'_>, body: &[u8], expected: &PartitionData) {
    assert_eq!(
        (answer.partition, answer.result, answer.high_watermark, answer.last_stable_offset),
        (
            expected.partition_index,
            code::check(expected.error_code),
            expected.high_watermark,
            expected.last_stable_offset
        )
    );
    assert_eq!(answer.diverges_at, Some(expected.diverging_epoch.end_offset).filter(|&offset| offset != -1));
    assert_eq!(&body[answer.batches.clone()], expected.records.as_deref().unwrap_or_default());
    let aborted = expected.aborted_transactions.iter().flatten().map(|entry| (*entry.producer_id, entry.first_offset));
    assert!(answer.aborted.iter().map(|entry| (entry.producer_id, entry.first_offset)).eq(aborted));
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn replies_give_every_answer_and_fail_when_cut(replies in VERSIONS.map(reply).collect::<Vec<_>>()) {
        for (version, reply) in VERSIONS.zip(replies) {
            let body = encoded(&reply, version);
            let mut answers = Vec::new();
            let summary = Summary { throttle_time_ms: reply.throttle_time_ms, result: code::check(reply.error_code) };
            prop_assert_eq!(read_reply(&body, version, |answer| answers.push(answer)), Ok(summary));

            let mut answers = answers.iter();
            for topic in &reply.responses {
                let key = match version {
                    13.. => TopicKey::Id(topic.topic_id.into_bytes()),
                    _ => TopicKey::Name(&topic.topic),
                };
                for partition in &topic.partitions {
                    let answer = answers.next().unwrap();
                    prop_assert_eq!(answer.topic, key);
                    assert_agrees(answer, &body, partition);
                }
            }
            prop_assert_eq!(answers.next(), None);

            let mut replicas = Vec::new();
            let whole = read_session_reply(&body, version, |partition| replicas.push(partition.preferred_read_replica));
            prop_assert_eq!(whole.map(|whole| whole.session_id), Ok(reply.session_id));
            let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
            let expected = partitions.map(|partition| Some(*partition.preferred_read_replica).filter(|id| *id != -1));
            prop_assert_eq!(replicas, expected.collect::<Vec<_>>());

            // The tags that end a flexible reply are not read.
            for length in 0..body.len() - 1 {
                prop_assert!(read_reply(&body[..length], version, drop).is_err(), "v{} cut at {}", version, length);
            }
        }
    }
}
