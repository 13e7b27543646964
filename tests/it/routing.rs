//! `produce`, `route` and `replay` on Apache Kafka, with the Java client and Java Avro as judges.

use std::collections::BTreeSet;

use kafka_protocol::messages::ApiKey;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::faults::{Faults, STALL, Switch};
use crate::support::judge::{self, Record};
use crate::support::{Kafka, Topic};

const PRIORITY_AT: usize = 2;
const FLAGS_AT: usize = 3;

fn header_byte(record: &Record, at: usize) -> u8 {
    hex::decode(record.value.as_ref().unwrap()).unwrap()[at]
}

fn source_header(topic: &Topic, record: &Record) -> (String, Option<String>) {
    ("oms.source".into(), Some(hex::encode(format!("{topic}:{}:{}", record.partition, record.offset))))
}

#[test]
#[ignore = "needs Apache Kafka"]
fn javas_messages_reach_the_right_topic_once_and_byte_for_byte() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 3);
    let command = format!("generate -b {} --topic {topic} --count 2000 --seed 7 --content-max 1000", topic.brokers);
    let mut written: Vec<Record> = judge::run(&command, "");
    written.sort();
    assert!(written.iter().map(|record| header_byte(record, FLAGS_AT)).collect::<BTreeSet<_>>().len() > 200);

    topic.run("route --until-end --shards-per-core 2").exits(0).reports([("routed", 2_000), ("dead_lettered", 0)]);

    topic.assert_routed_once(2_000);
    for (output, priorities) in topic.outputs.iter().zip([8..=10, 4..=7, 1..=3]) {
        let routed = written.iter().filter(|record| priorities.contains(&header_byte(record, PRIORITY_AT)));
        let expected = routed.map(|record| {
            let headers = [record.headers.clone(), vec![source_header(&topic, record)]].concat();
            Record { offset: 0, headers, ..record.clone() }
        });
        let found = output.java_reads().into_iter().map(|record| Record { offset: 0, ..record });
        assert!(found.eq(expected), "{output} differs from its share of the input");
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn java_avro_decodes_what_produce_generates() {
    let topic = Topic::new(&Kafka::shared().bootstrap, 2);
    topic.run("produce --num-records 500").exits(0).reports([("acknowledged", 500)]);

    let lines: Vec<Value> = judge::run(&format!("dump --decode -b {} --topic {topic}", topic.brokers), "");
    let messages: Vec<_> = lines.iter().map(|line| &line["message"]).collect();
    let distinct = |pointer| {
        messages.iter().map(|message| message.pointer(pointer).unwrap().to_string()).collect::<BTreeSet<_>>().len()
    };
    assert_eq!((messages.len(), distinct("/id"), distinct("/priority"), distinct("/header/type")), (500, 500, 10, 5));
    for message in messages {
        let number = |pointer| message.pointer(pointer).and_then(Value::as_u64).unwrap();
        assert!(uuid::Uuid::try_parse(message["id"].as_str().unwrap()).is_ok(), "{message}");
        assert!((100..=5099).contains(&number("/content_length")), "{message}");
        assert_eq!(number("/header/priority"), number("/priority"));
        assert_eq!(number("/header/seconds"), number("/timestamp") / 1_000);
        assert!(message["metadata"]["source"].is_string() && message["metadata"]["threadId"].is_string(), "{message}");
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_thousand_keys_land_where_java_puts_them() {
    let topic = Topic::new(&Kafka::shared().bootstrap, 7);
    let mut random = fastrand::Rng::with_seed(11);
    // Every length of the hash's tail, bytes with the sign bit set, and the empty key.
    let key = |index: usize| (0..index.min(4 + index % 37)).map(|_| random.u8(..)).collect::<Vec<_>>();
    let keys: Vec<_> = (0..1_000).map(key).map(hex::encode).collect();
    let by_java = topic.java_writes("", keys.iter().map(|key| json!({ "key": key, "value": hex::encode("java") })));
    let lines: String = keys.iter().map(|key| format!("{}\n", json!({ "key_hex": key, "value": "ours" }))).collect();
    topic.run("produce --input - --format raw").input(lines).exits(0);

    let places = |records: Vec<Record>| BTreeSet::from_iter(records.into_iter().map(|at| (at.key, at.partition)));
    let mut ours = topic.java_reads();
    ours.retain(|record| record.value == Some(hex::encode("ours")));
    assert_eq!(ours.len(), 1_000);
    assert_eq!(places(ours), places(by_java));
}

/// Has Java write the vectors, a tombstone and a message of priority 0. Returns those that cannot be decoded.
fn write_sound_and_undecodable(topic: &Topic) -> Vec<Record> {
    let vectors = include_str!("../../protocol/tests/wire/messages.jsonl").lines();
    let vectors: Vec<Value> = vectors.map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut without_priority = hex::decode(vectors[0]["hex"].as_str().unwrap()).unwrap();
    without_priority[PRIORITY_AT] = 0;
    let values = vectors.iter().map(|vector| (vector["hex"].clone(), vector["error"] == true));
    let values = values.chain([(Value::Null, true), (json!(hex::encode(without_priority)), true)]);
    let lines = values.map(|(value, is_bad)| {
        let key = hex::encode(if is_bad { "bad" } else { "sound" });
        json!({ "key": key, "value": value, "headers": [["trace", "00ff"], ["trace", null]] })
    });
    let mut written = topic.java_writes("", lines);
    written.retain(|record| record.key == Some(hex::encode("bad")));
    assert_eq!(written.len(), 7);
    written
}

#[test]
#[ignore = "needs Apache Kafka"]
fn undecodable_records_reach_the_error_topic_intact_with_their_cause() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 1);
    let bad = write_sound_and_undecodable(&topic);
    topic.run("route --until-end").exits(0).reports([("routed", 6), ("dead_lettered", 7)]);

    topic.assert_routed_once(13);
    let dead = topic.outputs[3].java_reads();
    assert_eq!(dead.len(), bad.len());
    for (dead, bad) in dead.iter().zip(&bad) {
        assert_eq!((&dead.key, &dead.value, dead.timestamp), (&bad.key, &bad.value, bad.timestamp));
        assert!(dead.headers.starts_with(&bad.headers) && dead.headers.contains(&source_header(&topic, bad)));
        assert_eq!(dead.header("oms.error.cause").as_deref(), Some("undecodable"));
        assert!(dead.header("oms.error.message").is_some_and(|message| !message.is_empty()));
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn replay_sends_each_dead_letter_back_once_without_its_cause() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 1);
    let bad = write_sound_and_undecodable(&topic);
    topic.run("route --until-end").exits(0);
    topic.outputs[3].await_markers();

    topic.run("replay").exits(0).reports([("routed", 7)]);
    topic.run("replay").exits(0).reports([("routed", 0)]);

    topic.await_markers();
    let replayed = topic.java_reads().split_off(13);
    assert_eq!(replayed.len(), bad.len());
    for (replayed, bad) in replayed.iter().zip(&bad) {
        assert_eq!((&replayed.key, &replayed.value), (&bad.key, &bad.value));
        assert!(replayed.headers.starts_with(&bad.headers) && replayed.header("oms.error.cause").is_none());
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_router_killed_in_mid_stream_and_restarted_routes_each_input_once() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 3);
    // Each dies with work committed and a transaction open, at another step of the commit.
    for step in [ApiKey::TxnOffsetCommit, ApiKey::EndTxn] {
        let stall = Switch::default();
        let proxy = Faults::default().request(step, stall.guard(|_| STALL)).before(&topic.brokers);
        let mut router = topic.run_via(&proxy.address, "route");
        topic.fill(1_000);
        router.runs_until("it has caught up", |_| topic.committed() == topic.size());
        stall.turn(true);
        let outputs = topic.outputs_size();
        topic.fill(1_000);
        router.runs_until("it is committing", |_| proxy.strikes() > 0 && topic.outputs_size() > outputs);
        router.signal(Signal::KILL);
        assert!(topic.committed() < topic.size());
    }
    topic.run("route --until-end").exits(0);
    topic.assert_routed_once(4_000);
}
