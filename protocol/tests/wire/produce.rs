//! The Produce writer and reply reader, against kafka-protocol at every version.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use oms_protocol::code::Code;
use oms_protocol::produce::{Answer, Preamble, RequestWriter, read_reply};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use crate::{blob, encoded, seeded, str_bytes, text};

const VERSIONS: RangeInclusive<i16> = 3..=12;

prop_compose! {
    fn topic_data()(name in text(), batches in vec((any::<i32>(), blob()), 1..4)) -> TopicProduceData {
        let partitions = batches.into_iter().map(|(index, batch)| {
            PartitionProduceData::default().with_index(index).with_records(Some(batch.into()))
        });
        TopicProduceData::default().with_name(str_bytes(&name).into()).with_partition_data(partitions.collect())
    }
}

/// Writes the body around the records, then puts them where the writer said.
fn write(version: i16, preamble: Preamble<'_>, topics: &[TopicProduceData]) -> Vec<u8> {
    let mut body = Vec::new();
    let mut gaps = Vec::new();
    let mut writer = RequestWriter::new(&mut body, version, preamble, topics.len());
    for topic in topics {
        writer.topic(&topic.name, topic.partition_data.len());
        for partition in &topic.partition_data {
            let batch = partition.records.as_deref().unwrap();
            let (header, records) = batch.split_at(batch.len() / 3);
            gaps.push((writer.batch(partition.index, header, records.len()), records));
        }
    }
    writer.finish();
    for (position, records) in gaps.into_iter().rev() {
        body.splice(position..position, records.iter().copied());
    }
    body
}

prop_compose! {
    fn partition_reply(version: i16)(
        index: i32,
        error_code in prop_oneof![Just(0), -1..140_i16],
        base_offset: i64,
        message in option::of(text()),
        culprits in vec((any::<i32>(), option::of(text())), 0..3),
        leader_epoch: i32,
    ) -> PartitionProduceResponse {
        let mut reply = PartitionProduceResponse::default()
            .with_index(index)
            .with_error_code(error_code)
            .with_base_offset(base_offset);
        if version >= 8 {
            reply.error_message = message.as_deref().map(str_bytes);
            reply.record_errors.extend(culprits.iter().map(|(index, message)| {
                BatchIndexAndErrorMessage::default()
                    .with_batch_index(*index)
                    .with_batch_index_error_message(message.as_deref().map(str_bytes))
            }));
        }
        if version >= 10 {
            reply.current_leader = LeaderIdAndEpoch::default().with_leader_epoch(leader_epoch);
            reply.unknown_tagged_fields.insert(300, Bytes::from_static(b"from a newer broker"));
        }
        reply
    }
}

pub fn reply(version: i16) -> impl Strategy<Value = ProduceResponse> {
    let topic = (text(), vec(partition_reply(version), 0..3)).prop_map(|(name, partitions)| {
        TopicProduceResponse::default().with_name(str_bytes(&name).into()).with_partition_responses(partitions)
    });
    (vec(topic, 0..3), any::<i32>()).prop_map(|(topics, throttle_time_ms)| {
        ProduceResponse::default().with_responses(topics).with_throttle_time_ms(throttle_time_ms)
    })
}

fn answer<'a>(topic: &'a str, reply: &'a PartitionProduceResponse) -> Answer<'a> {
    Answer {
        topic,
        partition: reply.index,
        result: Code::try_from_code(reply.error_code).map_or(Ok(reply.base_offset), Err),
        message: reply.error_message.as_deref(),
        culprit: reply
            .record_errors
            .first()
            .map(|error| (error.batch_index, error.batch_index_error_message.as_deref())),
    }
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn requests_are_byte_for_byte_those_of_kafka_protocol(
        transactional_id in option::of(text()), acks: i16, timeout_ms: i32, topics in vec(topic_data(), 0..4),
    ) {
        let preamble = Preamble { transactional_id: transactional_id.as_deref(), acks, timeout_ms };
        let request = ProduceRequest::default()
            .with_transactional_id(preamble.transactional_id.map(|id| str_bytes(id).into()))
            .with_acks(acks)
            .with_timeout_ms(timeout_ms)
            .with_topic_data(topics);
        for version in VERSIONS {
            prop_assert_eq!(write(version, preamble, &request.topic_data), encoded(&request, version), "v{}", version);
        }
    }

    #[test]
    fn replies_give_every_answer_and_fail_when_cut(replies in VERSIONS.map(reply).collect::<Vec<_>>()) {
        for (version, reply) in VERSIONS.zip(replies) {
            let body = encoded(&reply, version);
            let mut answers = Vec::new();
            prop_assert_eq!(read_reply(&body, version, |answer| answers.push(answer)), Ok(reply.throttle_time_ms));
            let expected = reply.responses.iter().flat_map(|topic| {
                topic.partition_responses.iter().map(|partition| answer(&topic.name, partition))
            });
            prop_assert_eq!(answers, expected.collect::<Vec<_>>(), "v{}", version);

            // The tags that end a flexible reply are not read.
            for length in 0..body.len() - 1 {
                prop_assert!(read_reply(&body[..length], version, drop).is_err(), "v{} cut at {}", version, length);
            }
        }
    }
}
