//! `--since`, `--until` and `--offsets`.

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use serde_json::json;

use super::{assert_prints, audit, minutes_ago, route, write};
use crate::support::admin::{ask, text};
use crate::support::{Kafka, Topic, embedded};

const OLD_RULES: &str = "--format raw --route key==a:drop --route default:{t}.low";
const NEW_RULES: &str = "--format raw --route key==b:drop --route default:{t}.low";

fn each_range_passes_under_the_rules_that_routed_it(brokers: &str) {
    let topic = Topic::routed(brokers, 2);
    let fill = |minutes: &[i64]| {
        let places =
            minutes.iter().flat_map(|minutes| [(0, "a"), (0, "b"), (1, "a"), (1, "b")].map(|at| (minutes, at)));
        let lines = places.map(|(minutes, (partition, key))| {
            format!(
                "{}\n",
                json!({ "partition": partition, "timestamp": minutes_ago(*minutes), "key": key, "value": "" })
            )
        });
        topic.run("produce --format raw --keep-partitions --input -").input(String::from_iter(lines)).exits(0);
    };
    fill(&[300, 240, 180]);
    route(&topic, "{t}", OLD_RULES);
    // The late records have old timestamps, and belong to the second range all the same.
    fill(&[60, 270]);
    route(&topic, "{t}", NEW_RULES);
    let check = |rules: &str, range: &str| audit(&topic, &format!("--group {{t}} {rules} {range}"));
    check(OLD_RULES, "").exits(1).reports([("lost", 4), ("misrouted", 4)]);
    check(NEW_RULES, "").exits(1).reports([("lost", 6)]);

    let date = humantime::format_rfc3339(std::time::SystemTime::now() - std::time::Duration::from_secs(7_200));
    for range in ["--until 2h", &format!("--until {date}"), "--offsets 0:..5,1:0..5"] {
        check(OLD_RULES, range).exits(0).reports([("input", 12), ("verified", 6), ("dropped", 6), ("misrouted", 0)]);
    }
    for range in ["--since 2h --until now", &format!("--since {}", minutes_ago(120)), "--offsets 6.."] {
        check(NEW_RULES, range).exits(0).reports([("input", 8), ("verified", 4), ("dropped", 4)]);
    }
    let part = check(OLD_RULES, "--since 250m --offsets 1:..4").exits(0);
    assert_eq!(part.report["ranges"], json!([{ "partition": 1, "first": 2, "last": 4 }]));
    assert_prints(&part, "-1 offsets 2 to 4");
    assert_prints(
        check(NEW_RULES, "--since 1m").exits(0).says("the range holds no record"),
        "no input record to check",
    );

    let elsewhere = check(&format!("--route key==a:{{t}}.high {NEW_RULES}"), "--offsets 6..").exits(0);
    assert_prints(elsewhere.reports([("verified", 4), ("misrouted", 4)]), "did the router have other rules?");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn ranges_separate_old_rules_from_new_on_apache_kafka() {
    each_range_passes_under_the_rules_that_routed_it(&Kafka::shared().bootstrap);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_time_cuts_at_a_record_and_not_at_a_marker_that_is_newer() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 1);
    let steer = |step| json!({ "transaction": step, "id": topic.name });
    let transactions = [300, 240, 180, 60].into_iter().flat_map(|minutes| {
        let record =
            json!({ "transaction_id": topic.name, "timestamp": minutes_ago(minutes), "key": "63", "value": "" });
        [steer("begin"), record, steer("commit")]
    });
    topic.java_writes("", transactions);
    topic.await_markers();
    route(&topic, "{t}", OLD_RULES);
    for (range, records) in [("--until 2h", 3), ("--since 2h", 1), ("--until 30m", 4)] {
        audit(&topic, &format!("--group {{t}} {OLD_RULES} {range}")).exits(0).reports([("verified", records)]);
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn offsets_that_were_deleted_before_they_were_routed_are_named() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 1);
    let fill = || write(&topic, vec![json!({ "key": "c", "value": "" }); 10]);
    fill();
    route(&topic, "{t}", OLD_RULES);
    fill();
    let partitions = vec![DeleteRecordsPartition::default().with_offset(15)];
    let topics = vec![DeleteRecordsTopic::default().with_name(text(&topic.name)).with_partitions(partitions)];
    ask(&topic.brokers, 1, &DeleteRecordsRequest::default().with_topics(topics).with_timeout_ms(60_000)).unwrap();
    let run = audit(&topic, &format!("--group {{t}} {OLD_RULES}")).exits(0);
    run.says(&format!("offsets 10 to 14 of {topic}-0 were deleted before the group had routed them"));
}

#[test]
fn ranges_separate_old_rules_from_new_on_the_embedded_broker() {
    let (_broker, b) = embedded();
    each_range_passes_under_the_rules_that_routed_it(&b);
}

#[test]
fn a_range_that_makes_no_sense_is_wrong_usage() {
    let (_broker, b) = embedded();
    let topic = Topic::routed(&b, 1);
    write(&topic, [json!({ "value": "" })]);
    audit(&topic, "--since 2026-03-01T14:30").exits(2).says("no time zone");
    audit(&topic, "--since 1h --until 2h").exits(2).says("not before --until");
    audit(&topic, "--offsets 1:0..9").exits(2).says("no partition 1");
    audit(&topic, "--offsets 0:0..4,0:7..9").exits(2).says("two ranges");
}
