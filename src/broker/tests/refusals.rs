//! Records that topics refuse, quotas, and what expires.

use kafka_protocol::messages::produce_response::PartitionProduceResponse;

use super::*;

const HOUR_MS: i64 = 3_600_000;
const DAY: Duration = Duration::from_secs(86_400);

impl Rig {
    /// Sends one batch. Each record is given as its key and how far ahead it is dated.
    fn offer(&mut self, version: i16, records: &[(Option<&[u8]>, i64)]) -> PartitionProduceResponse {
        let mut builder = BatchBuilder::default();
        let mut bytes = Vec::new();
        for (key, ahead_ms) in records {
            let timestamp_ms = self.now.as_millis() as i64 + ahead_ms;
            let record = NewRecord::<&[u8]> { timestamp_ms, key: *key, value: None, headers: [Headers::NONE; 2] };
            builder.append_to_vec(&mut bytes, &record);
        }
        let batch = [&builder.header().encode(&bytes)[..], &bytes].concat();
        self.ask(version, &produce_request(0, batch)).responses.remove(0).partition_responses.remove(0)
    }
}

fn record_errors(answer: &PartitionProduceResponse) -> Vec<(i32, &str)> {
    answer.record_errors.iter().map(|it| (it.batch_index, it.batch_index_error_message.as_deref().unwrap())).collect()
}

#[test]
fn a_compacted_topic_names_each_record_without_a_key() {
    let mut rig = Rig::new();
    let records = [(Some(&b""[..]), 0), (None, 0), (Some(b"k"), 0), (None, 0)];
    rig.cluster.configure_topic(TOPIC, "cleanup.policy=compact,delete");
    let answer = rig.offer(8, &records);
    let message = "Compacted topic cannot accept message without key in topic partition topic-0";
    assert_eq!(answer.error_code, Code::InvalidRecord.code());
    assert_eq!(record_errors(&answer), [(1, message), (3, message)]);
    assert!(answer.error_message.unwrap().contains("due to 2 record errors"));
    assert!(rig.offer(7, &records).record_errors.is_empty() && rig.stored(0).is_empty());
    rig.cluster.configure_topic(TOPIC, "cleanup.policy=delete");
    assert_eq!(rig.offer(8, &records).error_code, 0);
}

#[test]
fn a_timestamp_out_of_bounds_decides_the_code_of_its_batch() {
    let mut rig = Rig::new();
    let bounds = "message.timestamp.before.max.ms=3600000 message.timestamp.after.max.ms=3600000";
    rig.cluster.configure_topic(TOPIC, &format!("cleanup.policy=compact {bounds}"));
    let key = Some(&b"k"[..]);
    assert_eq!(rig.offer(12, &[(key, HOUR_MS), (key, -HOUR_MS)]).error_code, 0);
    let answer = rig.offer(12, &[(None, 0), (key, 0), (key, HOUR_MS + 1), (key, -HOUR_MS - 1)]);
    assert_eq!(answer.error_code, Code::InvalidTimestamp.code());
    let errors = record_errors(&answer);
    assert_eq!(Vec::from_iter(errors.iter().map(|error| error.0)), [0, 2, 3]);
    assert_eq!(
        errors[1].1,
        "Timestamp 1700003600001 of message with offset 2 is out of range. \
         The timestamp should be within [1699996400000, 1700003600000]"
    );
}

#[test]
fn an_internal_topic_takes_no_records() {
    let mut rig = Rig::new();
    rig.cluster.create_topic("__consumer_offsets", 1);
    let mut request = produce_request(0, plain_batch());
    request.topic_data[0].name = name("__consumer_offsets");
    let reply = rig.ask(12, &request);
    assert_eq!(reply.responses[0].partition_responses[0].error_code, Code::InvalidTopicException.code());
}

#[test]
fn a_producer_over_its_quota_is_answered_at_once_and_muted_until_it_is_within_it() {
    let mut rig = Rig::new();
    let request = produce_request(0, plain_batch());
    // A request a second, of which ten may come at once.
    rig.cluster.set_produce_quota(Some(encode(12, &request).1.len() as f64));
    let throttles = Vec::from_iter((0..12).map(|_| rig.ask(12, &request).throttle_time_ms));
    assert_eq!(throttles[9..], [0, 1_000, 2_000]);
    assert_eq!(rig.stored(0).len(), 12);
    assert_eq!(rig.cluster.take_mute(ConnectionId(10)), None);
    assert_eq!(rig.cluster.take_mute(ConnectionId(12)), Some(rig.now + Duration::from_secs(2)));
    rig.pass_ms(11_000);
    assert_eq!(rig.ask(12, &request).throttle_time_ms, 0);
}

#[test]
fn a_consumer_over_its_quota_gets_nothing_and_is_charged_nothing() {
    let mut rig = Rig::new();
    rig.fill(0, 20);
    rig.cluster.set_fetch_quota(Some(plain_batch().len() as f64));
    let request = fetch_request([from_offset(0)]);
    assert_eq!(base_offsets(records(&rig.fetch(&request))).len(), 10);
    for _ in 0..2 {
        let reply = rig.ask(12, &request);
        assert_eq!((reply.responses.len(), reply.throttle_time_ms), (0, 10_000));
    }
}

#[test]
fn a_producer_expires_by_the_time_of_its_records_and_its_retry_is_then_written_again() {
    let mut rig = Rig::new();
    let dated_1970 = batch(ProducerIdentity { id: 1, epoch: 0 }, 0, false);
    assert_eq!(rig.produce(12, 0, dated_1970.clone()), Ok(0));
    assert_eq!(rig.produce(12, 0, dated_1970.clone()), Ok(0));
    rig.cluster.expire_producers(DAY);
    assert_eq!(rig.produce(12, 0, dated_1970), Ok(1));
}

#[test]
fn offsets_of_a_group_without_members_expire_unless_a_commit_is_pending() {
    let mut rig = Rig::new();
    let minute = Duration::from_secs(60);
    rig.commit("group", "", -1, 5).unwrap();
    assert!(rig.cluster.expire_offsets("group", minute).is_empty());
    let foreign = rig.cluster.begin_foreign_transaction("other", 2 * minute);
    rig.cluster.commit_within(&foreign, "group", TOPIC, 0, 9);
    rig.cluster.tick(rig.now + minute + minute / 2);
    assert!(rig.cluster.expire_offsets("group", minute).is_empty());
    rig.cluster.end_foreign_transaction(foreign, oms_protocol::batch::Marker::Abort);
    assert_eq!(rig.cluster.expire_offsets("group", minute), [((TOPIC.into(), 0), 5)].into());
    assert!(rig.cluster.committed_offsets("group").is_empty());
}
