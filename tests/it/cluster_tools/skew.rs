//! `skew`, on files and on one broker.

use std::fs;

use kafka_protocol::messages::ApiKey;
use oms_engine::EmbeddedBroker;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ask, column, deny_records, deny_sizes, fill, items, json_of};
use crate::support::faults::Faults;
use crate::support::{Finished, Kafka, Running, Topic, embedded, engine, one_core, wait_until};

const CASE: &str = include_str!("../../vectors/skew-96x60.json");
const CASE_OPTIONS: &str = "--topic-rate 52Gbps --fetcher-limit 1Gbps";

fn offline(assignment: &str, options: &str) -> Running {
    engine(&format!("skew --assignment - {options}")).input(assignment)
}

#[test]
fn the_case_of_96_partitions_on_60_brokers_is_predicted() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("skew-96x60.json");
    fs::write(&file, CASE).unwrap();
    for (fetchers, code, expected) in
        [(6, 1, json!([36, 156, 7])), (12, 1, json!([36, 156, 7])), (7, 0, json!([0, 192, null]))]
    {
        let run = engine(&format!("skew --assignment {} {CASE_OPTIONS} --fetchers {fetchers} --json", file.display()));
        let report = json_of(&run.exits(code));
        assert_eq!(json!([report["overloaded_threads"], report["threads"], report["recommended_fetchers"]]), expected);
    }
}

#[test]
fn the_docs_show_what_the_case_prints() {
    let printed = offline(CASE, &format!("{CASE_OPTIONS} --fetchers 6 --top 3")).exits(1).stdout;
    assert!(include_str!("../../../docs/skew.md").contains(&printed), "{printed}");
}

#[test]
fn the_plan_for_the_case_has_one_move_per_overloaded_thread_and_copies_nothing() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("plan.json");
    let options = format!("{CASE_OPTIONS} --fetchers 6 --json");
    let summary = &json_of(&offline(CASE, &format!("{options} --plan {}", file.display())).exits(1))["plan"];
    assert_eq!(json!([summary["moves"], summary["replica_copies"], summary["overloaded_threads"]]), json!([36, 0, 0]));

    let mut assignment: Value = serde_json::from_str(CASE).unwrap();
    for moved in items(&serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap()["partitions"]) {
        assignment["partitions"][moved["partition"].as_u64().unwrap() as usize] = moved.clone();
    }
    assert_eq!(json_of(&offline(&assignment.to_string(), &options).exits(0))["overloaded_threads"], 0);

    engine(&format!("skew --assignment {0} --plan {0} {options}", file.display())).exits(2).says("would overwrite");
}

#[test]
fn all_topics_share_the_threads() {
    let assignment = "\
        Topic: events Partition: 0 Leader: 1 Replicas: 1,2 Isr: 1,2\n\
        Topic: orders Partition: 0 Leader: 1 Replicas: 2,1 Isr: 1,2\n";
    let options = "--topic-rate events=700Mbps --topic-rate orders=50MB/s --topic orders --fetcher-limit 1Gbps --json";
    let run = offline(assignment, options).exits(1);
    let report = json_of(run.says("default of 1 is assumed").says("1 partition not led by the preferred leader"));
    let thread = json!({
        "follower": 2, "leader": 1, "fetcher": 0, "bits_per_second": 1_100_000_000, "overloaded": true,
        "partitions": ["events-0", "orders-0"],
    });
    assert_eq!(report["fetcher_threads"], json!([thread]));
    assert_eq!(column(&report["brokers"], "bits_per_second"), json!([2_200_000_000_u64, 1_100_000_000]));
    assert_eq!(column(&report["partitions"], "topic"), json!(["orders"]));
}

#[test]
fn what_cannot_be_cured_or_read_is_said() {
    let hot = offline(CASE, "--topic-rate 100Gbps --fetcher-limit 1Gbps --fetchers 7").exits(1).stdout;
    assert!(hot.contains("No count of fetchers clears them, with 96 partitions above the limit alone"), "{hot}");
    offline(CASE, "--topic-rate 52").exits(2).says("write a rate with its unit");
    offline(CASE, "--topic-rate evnets=1Gbps").exits(2).says("the file shows no topic 'evnets'");
    offline(CASE, "--fetchers 6").exits(2).says("--topic-rate");
    offline(&CASE[..3_000], CASE_OPTIONS).exits(2).says("cannot read the assignment").says("at line");
}

/// Samples until it has seen the load that this puts on a new topic of one partition.
fn sample_under_load(bootstrap: &str, through: &str, topic: &str) -> Finished {
    let shape = "--throughput 200 --record-size 500 --duration 5m";
    let _load = engine(&format!("produce -b {bootstrap} --topic {topic} {shape} {}", one_core()));
    let mut last = None;
    wait_until("a sample sees the load", || {
        let run = engine(&format!("skew -b {through} --topic {topic} --duration 500ms --json")).exits(0);
        json_of(last.insert(run))["partitions"][0]["bits_per_second"].as_u64().unwrap() > 0
    });
    last.unwrap()
}

#[test]
fn without_permission_it_says_so_and_uses_what_there_is() {
    let (_broker, b) = embedded();
    ask(&b, "topics create orders --partitions 1");
    for (faults, basis, note) in [
        (Faults::default(), "measured", "sampling for 500ms"),
        (deny_sizes(Faults::default()), "estimated", "CLUSTER_AUTHORIZATION_FAILED; rates are estimated from offsets"),
        (deny_records(deny_sizes(Faults::default())), "assumed", "are guesses"),
    ] {
        let proxy = faults.before(&b);
        let run = sample_under_load(&b, &proxy.address, "orders");
        assert_eq!(json_of(run.says(note))["partitions"][0]["basis"], basis);
    }
}

#[test]
fn a_log_that_retention_keeps_from_growing_still_shows_its_load() {
    let broker = EmbeddedBroker::builder().memory_bytes(16 << 10).start().unwrap();
    let topic = Topic::new(&broker.address().to_string(), 1);
    // The log is full before the sample starts, so every new batch pushes an old one out.
    fill(&topic.brokers, &topic.name, 500);
    wait_until("a sample sees both the load and the loss", || {
        json_of(&sample_under_load(&topic.brokers, &topic.brokers, &topic.name))["partitions"][0]["basis"]
            == "estimated"
    });
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_sample_of_apache_kafka_sees_the_load_and_only_reads() {
    use ApiKey::*;
    let topic = Topic::new(&Kafka::shared().bootstrap, 1);
    let proxy = Faults::default().before(&topic.brokers);
    let report = json_of(&sample_under_load(&topic.brokers, &proxy.address, &topic.name));
    assert_eq!(json!([report["partitions"][0]["basis"], report["threads"]]), json!(["measured", 0]));
    let reads = [ApiVersions, DescribeConfigs, DescribeLogDirs, Fetch, ListOffsets, Metadata];
    assert_eq!(ApiKey::iter().find(|api| !reads.contains(api) && proxy.count(*api) > 0), None);
}

#[test]
fn a_plan_uses_a_broker_that_is_in_no_isr_only_when_told_to() {
    let mut assignment = String::from_iter(
        (0..3).map(|index| format!("Topic: hot Partition: {index} Leader: 1 Replicas: 1,2 Isr: 1,2\n")),
    );
    assignment += "Topic: cold Partition: 0 Leader: 1 Replicas: 1,3 Isr: 1\n";
    assignment += "Topic: cold Partition: 1 Leader: none Replicas: 3 Isr: 3\n";
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("plan.json");
    let options = format!("--topic-rate hot=1800Mbps --fetcher-limit 1Gbps --json --plan {}", file.display());
    let run = offline(&assignment, &options).exits(1);
    assert_eq!(json_of(run.says("in no ISR: 3"))["plan"]["replica_copies"], 0);
    let run = offline(&assignment, &format!("{options} --use-broker 3")).exits(1);
    assert_eq!(json_of(&run)["plan"]["replica_copies"], 1);
    offline(&assignment, &format!("{options} --use-broker 4")).exits(2).says("no known broker");
}
