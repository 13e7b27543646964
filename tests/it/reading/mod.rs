//! Reading when something is in the way: what waits, what stops, and what is never passed over in silence.

mod groups;
mod output;
mod seeking;
mod stalls;
mod starts;

use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::*;
use oms_engine::{Config, Topology};
use serde_json::{Value, json};

use crate::metrics::{announced, sample};
use crate::support::admin::{ask, text};
use crate::support::faults::Faults;
use crate::support::judge::Record;
use crate::support::{Kafka, Topic, embedded};

const ROUTE: &str = "route --format raw --route default:{t}.low";

fn config(topic: &Topic) -> Config {
    Config::new(&topic.brokers).unwrap().set("stall.timeout.ms", "120000").unwrap()
}

fn routed_topic(partitions: usize) -> Topic {
    Topic::routed(&Kafka::shared().bootstrap, partitions)
}

fn copying(topic: &Topic) -> Topology {
    let core = core_affinity::get_core_ids().unwrap()[0].id;
    Topology::source(&topic.name, &topic.name)
        .format(oms_engine::Format::Raw)
        .sink(&topic.outputs[2].name)
        .cores([core])
}

/// Adds `count` records to each partition.
fn write(topic: &Topic, count: usize) {
    let lines = (0..count * topic.partitions)
        .map(|n| format!("{}\n", json!({ "partition": n % topic.partitions, "value": "v" })));
    topic.run("produce --input - --format raw --keep-partitions").input(String::from_iter(lines)).exits(0);
}

fn delete_records(topic: &Topic, before: i64) {
    let partitions = vec![DeleteRecordsPartition::default().with_offset(before)];
    let deletion = DeleteRecordsTopic::default().with_name(text(&topic.name)).with_partitions(partitions);
    let request = DeleteRecordsRequest::default().with_topics(vec![deletion]).with_timeout_ms(60_000);
    assert_eq!(ask(&topic.brokers, 1, &request).unwrap().topics[0].partitions[0].error_code, 0);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_bounded_run_that_skips_deleted_offsets_reads_the_rest_and_fails() {
    for command in [ROUTE, "consume --format raw --group {t}"] {
        let topic = routed_topic(1);
        let run = || topic.run(&format!("{command} --until-end"));
        write(&topic, 10);
        run().exits(0);
        // The second time, nothing is left of the log.
        for (written, deleted_before, skipped) in [(90, 65, 55), (20, 120, 20)] {
            write(&topic, written);
            delete_records(&topic, deleted_before);
            let cause = format!("{skipped} offsets were deleted before they were read");
            run().exits(1).says(&cause).reports([("skipped_offsets", skipped)]);
            assert_eq!(topic.committed(), topic.size());
        }
        run().exits(0);
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_replay_that_skips_deleted_letters_sends_the_rest_back_and_fails() {
    let topic = routed_topic(1);
    let errors = &topic.outputs[3];
    write(errors, 10);
    topic.run("replay").exits(0).reports([("routed", 10)]);
    write(errors, 10);
    delete_records(errors, 15);
    topic.run("replay").exits(1).reports([("routed", 5), ("skipped_offsets", 5)]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn offsets_that_a_router_skips_at_its_start_are_in_the_series_that_the_alert_reads() {
    let topic = routed_topic(1);
    write(&topic, 10);
    topic.run(&format!("{ROUTE} --until-end")).exits(0);
    write(&topic, 90);
    delete_records(&topic, 65);
    let mut router = topic.run(&format!("{ROUTE} --metrics-listen 0"));
    let address = announced(&mut router, "metrics are at");
    router.runs_until("it counts them", |_| sample(&address, r#"oms_errors_total{kind="skipped_offset"}"#) == 55.0);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_damaged_segment_stops_the_router_after_the_records_before_it() {
    use std::os::unix::fs::FileExt;

    let topic = routed_topic(1);
    let folder = &ask(&topic.brokers, 1, &DescribeLogDirsRequest::default()).unwrap().results[0].log_dir;
    let segment = std::fs::File::options().write(true).open(format!("{folder}/{topic}-0/{:020}.log", 0)).unwrap();
    write(&topic, 10);
    let sound_bytes = segment.metadata().unwrap().len();
    write(&topic, 10);
    segment.write_all_at(&[0; 64], sound_bytes).unwrap();

    let run = topic.run(ROUTE).exits(1);
    run.says(&format!("offset 10 of {topic}-0")).says("CORRUPT_MESSAGE").reports([("routed", 10)]);
}

/// No broker since 3.0 can be made to write the old formats, so the proxy serves a log that Kafka's classes wrote.
#[test]
fn a_log_in_record_formats_0_and_1_is_read_from_any_offset() {
    let vectors = include_str!("../../../protocol/tests/wire/legacy.jsonl").lines();
    let vectors: Vec<Value> = vectors.map(|line| serde_json::from_str(line).unwrap()).collect();
    let log: Vec<u8> =
        vectors.iter().flat_map(|vector| hex::decode(vector["log"].as_str().unwrap()).unwrap()).collect();
    let expected: Vec<_> = vectors.iter().flat_map(|vector| vector["records"].as_array().unwrap().clone()).collect();

    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 1);
    write(&topic, 5 * vectors.len());
    let faults =
        Faults::default().reply(ApiKey::Fetch, move |frame| frame.edit_batches(|batches| batches.clone_from(&log)));
    let proxy = faults.before(&address);
    let mut found = Vec::new();
    // The first run ends inside a compressed message.
    for end in ["--num-records 10", "--until-end"] {
        let run = topic.run_via(&proxy.address, &format!("consume --format raw --group {{t}} {end}")).exits(0);
        found.extend(run.lines().iter().map(Record::from_engine).map(|record| {
            json!({ "offset": record.offset, "timestamp": record.timestamp, "key": record.key, "value": record.value })
        }));
    }
    assert_eq!(found, expected);
}
