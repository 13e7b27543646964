//! `transactions`, beside Kafka's own tool.

use bytes::BytesMut;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ApiKey, DescribeConfigsResponse, ProduceRequest};
use kafka_protocol::records::{Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType};
use serde_json::json;

use super::{ask, column, json_of};
use crate::support::admin::{self, text};
use crate::support::faults::Faults;
use crate::support::{Kafka, Topic, embedded, engine};

const TOOL: &str = "tool TransactionsCommand --bootstrap-server {b}";

/// Writes a transactional record of which no coordinator has heard, as a request that arrives late does.
fn leave_hanging(topic: &Topic, producer_id: i64) {
    let record = Record {
        transactional: true,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id,
        producer_epoch: 0,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: 0,
        timestamp: std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 3_600_000,
        key: None,
        value: Some("late".into()),
        headers: Default::default(),
    };
    let mut batch = BytesMut::new();
    RecordBatchEncoder::encode(
        &mut batch,
        [&record],
        &RecordEncodeOptions { version: 2, compression: Compression::None },
    )
    .unwrap();
    let partition = PartitionProduceData::default().with_records(Some(batch.freeze()));
    let data = TopicProduceData::default().with_name(text(&topic.name)).with_partition_data(vec![partition]);
    let request = ProduceRequest::default()
        .with_transactional_id(Some(text("unheard-of")))
        .with_acks(-1)
        .with_timeout_ms(60_000)
        .with_topic_data(vec![data]);
    assert_eq!(admin::ask(&topic.brokers, 8, &request).unwrap().responses[0].partition_responses[0].error_code, 0);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn open_and_hanging_transactions_are_found_as_by_kafkas_tool_and_cleared() {
    let is_old = Kafka::shared().release() < (3, 0);
    let kafka = Kafka::own("--set transaction.partition.verification.enable=false");
    let b = &kafka.bootstrap;
    if is_old {
        engine(&format!("transactions -b {b}")).exits(1).says("Kafka 3.0");
        return;
    }
    let topic = Topic::new(b, 2);
    let plain = |partition: i32| json!({ "partition": partition, "value": "00" });
    topic.java_writes("", [plain(0), plain(1)]);
    leave_hanging(&topic, 77_000);
    let step = |step: &str| json!({ "transaction": step, "id": "forgotten" });
    let open = json!({ "partition": 1, "value": "01", "transaction_id": "forgotten" });
    topic.java_writes("-X transaction.timeout.ms=900000", [step("begin"), open, step("leave-open")]);
    topic.java_writes("", [plain(0), plain(0), plain(1)]);

    let listed = ask(b, "transactions");
    assert_eq!(column(&listed, "state"), json!(["Hanging", "Ongoing"]));
    assert_eq!(column(&listed, "transactional_id"), json!([null, "forgotten"]));
    let held = |partition: i32, held_back: i32| json!([{ "topic": topic.name, "partition": partition, "start_offset": 1, "held_back": held_back }]);
    assert_eq!(column(&listed, "partitions"), json!([held(0, 3), held(1, 2)]));
    let row = |arguments: &str| {
        let output = kafka.script(&format!("{TOOL} {arguments}")).exits(0).stdout;
        let [_heading, row] = Vec::from_iter(output.lines())[..] else { panic!("{output}") };
        Vec::from_iter(row.split_whitespace().map(String::from))
    };
    let hanging = row(&format!("find-hanging --topic {topic}"));
    assert_eq!([&hanging[1], &hanging[2], &hanging[5]], ["0", "77000", "1"]);
    let described = row("describe --transactional-id forgotten");
    let ours = ["producer_id", "producer_epoch", "state", "timeout_ms", "began_ms"];
    assert_eq!(described[2..7], ours.map(|field| listed[1][field].to_string().replace('"', "")));
    assert!(engine(&format!("doctor -b {b}")).exits(0).stdout.contains("older than a minute: 'producer 77000'"));

    // Where there are ACLs, and it is younger than the longest timeout, its id may only be hidden.
    let denial = Faults::default().reply(ApiKey::DescribeConfigs, |frame| {
        frame.edit(|reply: &mut DescribeConfigsResponse| {
            // As an authorizer's name, or as two hours.
            reply.results[0].configs.iter_mut().for_each(|setting| setting.value = Some(text("7200000")));
        })
    });
    let proxy = denial.before(b);
    let run = engine(&format!("transactions abort --producer-id 77000 --execute --json -b {}", proxy.address)).exits(1);
    assert_eq!(column(&json_of(run.says("may be alive").says("--force")), "state"), json!(["Unknown"]));

    engine(&format!("transactions abort forgotten -b {b}")).exits(0).says("give --execute");
    assert_eq!(topic.java_reads().len(), 2);
    ask(b, &format!("transactions abort --topic {topic} --partition 0 --start-offset 1 --execute"));
    ask(b, "transactions abort --transactional-id forgotten --execute");
    assert_eq!(ask(b, "transactions list"), json!([]));
    assert_eq!(Vec::from_iter(topic.java_reads().into_iter().filter_map(|record| record.value)), ["00"; 5]);
    engine(&format!("transactions abort forgotten --execute -b {b}")).exits(1).says("no such transaction is open");
}

#[test]
fn brokers_that_cannot_list_them_say_so() {
    let (_broker, b) = embedded();
    engine(&format!("transactions -b {b}")).exits(1).says("cannot list transactions");
}
