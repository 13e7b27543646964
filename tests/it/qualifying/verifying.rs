//! `produce --verify`, and schedules.

use std::collections::BTreeSet;

use kafka_protocol::messages::{ApiKey, ProduceRequest};
use serde_json::json;

use super::{CLEAN, stamps};
use crate::support::faults::{Faults, Passing};
use crate::support::proxy::Verdict;
use crate::support::{Kafka, Topic, embedded, engine};

#[test]
#[ignore = "needs Apache Kafka"]
fn it_finds_its_own_records_among_other_peoples() {
    let kafka = Kafka::shared();
    let topic = Topic::new(&kafka.bootstrap, 4);
    let foreign = || (0..50).map(|_| json!({ "value": "ff", "headers": [["oms.verify", "00"]] }));
    topic.java_writes("", foreign());
    let load = "produce --verify --num-records 3000 --throughput 2000 --record-size 50 --shards-per-core 2";
    let keyed = topic.run(&format!("{load} --keys 100 --format raw --consumer-groups 2"));
    let transactional = topic.run(&format!("{load} --transactional-id {{t}}"));
    topic.java_writes("", foreign());

    let keyed = keyed.exits(0);
    keyed.reports([("acknowledged", 3_000), ("verified", 3_000), ("consumed", 6_000)]).reports(CLEAN);
    assert_eq!(keyed.report["groups"].as_object().unwrap().len(), 2);
    assert!(keyed.report["end_to_end_us"]["p50"].as_u64().unwrap() > 0);
    transactional.exits(0).reports([("verified", 3_000), ("consumed", 3_000)]).reports(CLEAN);
    assert_eq!(topic.java_reads().len(), 6_100);
    let groups = engine(&format!("groups list -b {}", kafka.bootstrap)).exits(0).stdout;
    assert!(keyed.report["groups"].as_object().unwrap().keys().all(|group| !groups.contains(group)), "{groups}");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn lines_that_the_topic_refuses_are_not_lost() {
    let kafka = Kafka::shared();
    let topic = Topic::configured(&kafka.bootstrap, 1, "cleanup.policy=compact");
    // A compacted topic refuses a record without a key.
    let line =
        |n: u32| if n % 7 == 3 { json!({ "value": "x" }) } else { json!({ "key": n.to_string(), "value": "x" }) };
    let lines = String::from_iter((0..70).map(|n| format!("{}\n", line(n))));
    let run = topic.run("produce --verify --format raw --input -").input(lines).exits(1);
    run.reports([("acknowledged", 60), ("failed", 10), ("verified", 60)]).reports(CLEAN).says("is compacted");
    let expected = BTreeSet::from_iter((0..70).filter(|n| n % 7 != 3).map(|n| (0, 0, n)));
    assert_eq!(stamps(&topic.java_reads()), expected);
}

#[test]
fn a_batch_that_is_written_twice_fails_the_run() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 1);
    let mut has_struck = false;
    let cut_once = move |_: Passing<'_>| (!std::mem::replace(&mut has_struck, true)).then_some(Verdict::Cut);
    let proxy = Faults::default().reply(ApiKey::Produce, cut_once).before(&address);
    let run =
        topic.run_via(&proxy.bootstrap(), "produce --verify --num-records 200 --record-size 20 -X acks=1").exits(1);
    assert!(proxy.requests::<ProduceRequest>().len() > 1 && topic.size() > 200);
    run.reports([("verified", 200), ("lost", 0), ("duplicated", topic.size() - 200)]).says("FAILED");
}

#[test]
fn an_end_to_end_slo_has_the_records_read_back() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 2);
    let load = "produce --num-records 100 --record-size 20 --slo";
    topic.run(&format!("{load} e2e-p99<1h")).exits(0).reports([("verified", 100)]);
    topic.run(&format!("{load} e2e-p99<1us")).exits(1).reports(CLEAN).says("BROKEN");
}

#[test]
fn each_record_of_a_schedule_has_the_time_at_which_it_was_due() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 3);
    // 100 records in the ramp, none in the pause, and 200 in the step.
    let schedule = "0..400:500ms,0:300ms,1000:200ms";
    let run = topic.run(&format!("produce --throughput {schedule} --record-size 20 --shards-per-core 3")).exits(0);
    assert_eq!(run.count("acknowledged") + run.count("unsent"), 300);
    assert_eq!(run.report["about"]["workload"]["schedule"], schedule);

    // With more time than the records need, none is left unsent however slow the machine is.
    let topic = Topic::new(&address, 3);
    topic
        .run(&format!("produce --throughput {schedule} --num-records 600 --record-size 20 --shards-per-core 3"))
        .exits(0);
    let lines = topic.run("consume --until-end --format raw").exits(0).lines();
    let mut times = Vec::from_iter(lines.iter().map(|line| line["timestamp"].as_i64().unwrap()));
    times.sort();
    for (number, millis) in [(25, 250), (99, 497), (100, 800), (299, 999), (325, 1_250), (599, 1_999)] {
        assert!((times[number] - times[0] - millis).abs() <= 1, "{number} at {}", times[number] - times[0]);
    }
}

#[test]
fn a_schedule_that_cannot_be_followed_is_refused() {
    for (options, words) in [
        ("--throughput 100..200", "write RATE:TIME"),
        ("--throughput 0:1s", "a rate above 0"),
        ("--throughput 100:1s --rate-control pid", "at a fixed rate"),
        ("--throughput 100:1s --warmup 2s", "leaves nothing"),
    ] {
        engine(&format!("produce -b 127.0.0.1:1 --topic t {options}")).exits(2).says(words);
    }
}
