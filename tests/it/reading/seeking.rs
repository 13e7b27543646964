//! `consume` finds records: by place, by time and by content. kcat and the Java consumer are the judges.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use kafka_protocol::messages::ApiKey;
use serde_json::{Value, json};

use super::{delete_records, write};
use crate::support::faults::Faults;
use crate::support::judge::Record;
use crate::support::proxy::Verdict;
use crate::support::{Kafka, Running, Topic, embedded, engine, one_core, unique, wait_until};

const EVERY_TOKEN: &str = r"%p:%o|%t|%T|%k|%K|%s|%S|%R|%h|%%\t\x41\n";

fn sorted(output: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(output.lines());
    lines.sort_unstable();
    lines
}

fn hour_ago_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 3_600_000
}

/// The record with this number is a second younger than the one before.
fn record(then_ms: i64, number: i64, key: i64, partition: i64) -> Value {
    let value = (number % 7 != 3).then(|| hex::encode(format!("value {number}")));
    let headers = json!([["a", hex::encode("1")], ["a", null], ["b", ""]]);
    json!({
        "partition": partition, "timestamp": then_ms + number * 1_000, "key": hex::encode(format!("key-{key}")),
        "value": value, "headers": if number % 2 == 0 { headers } else { json!([]) },
    })
}

#[track_caller]
fn assert_seeks_as_others_do(topic: &Topic, then_ms: i64) {
    let [since, until] = [6_500, 13_000].map(|millis| then_ms + millis);
    for (ours, kcats) in [
        ("--from-beginning -X auto.offset.reset=latest".to_owned(), "-o beginning".to_owned()),
        ("--partition 0 --offset 5".to_owned(), "-p 0 -o 5".to_owned()),
        (format!("--since {since}"), format!("-o s@{since}")),
        (format!("--since {since} --until {until}"), format!("-o s@{since} -o e@{until}")),
    ] {
        let found = topic.run(&format!("consume --until-end {ours} --print {EVERY_TOKEN}")).exits(0).stdout;
        let options = format!("-C -e -q -b {} -t {topic} {kcats} -f {EVERY_TOKEN}", topic.brokers);
        let expected = Running::start(Command::new("kcat"), &options).exits(0).stdout;
        assert!(!expected.is_empty(), "{kcats}");
        assert_eq!(sorted(&found), sorted(&expected), "{ours}");
    }
    // kcat counts back by offsets, and so gives too few where there are gaps.
    let all = topic.java_reads();
    for tail in [0, 1, 4, 7, 1_000] {
        let partitions = all.chunk_by(|a, b| a.partition == b.partition);
        let expected = Vec::from_iter(partitions.flat_map(|it| &it[it.len().saturating_sub(tail)..]).cloned());
        let run = topic.run(&format!("consume --format raw --until-end --tail {tail}")).exits(0);
        let mut found = Vec::from_iter(run.lines().iter().map(Record::from_engine));
        found.sort();
        assert_eq!(found, expected, "--tail {tail}");
    }
}

#[test]
#[ignore = "needs Apache Kafka and kcat"]
fn a_plain_topic_is_sought_in_as_by_kcat() {
    let topic = Topic::new(&Kafka::shared().bootstrap, 2);
    let then_ms = hour_ago_ms();
    topic.java_writes("", (0..20).map(|number| record(then_ms, number, number, number % 2)));
    assert_seeks_as_others_do(&topic, then_ms);

    let offsets = |options: &str| topic.run(&format!(r"consume -e {options} --print %o,")).finish();
    assert_eq!(offsets("-p 1 -o -3").stdout, "7,8,9,");
    assert_eq!(offsets("--offsets 1:2..4").stdout, "2,3,4,");
    assert_eq!(offsets(&format!("-p 0 --tail 2 --until {}", then_ms + 9_000)).stdout, "3,4,");
    offsets("-p 0 -o 11").says("past the end of the log");
    offsets("-p 2").says("has no partition 2");
    delete_records(&topic, 8);
    assert_eq!(offsets("-p 0 -o 5").says("have been deleted").stdout, "8,9,");
}

#[test]
#[ignore = "needs Apache Kafka and kcat"]
fn a_transactional_topic_is_sought_in_as_by_kcat() {
    let topic = Topic::new(&Kafka::shared().bootstrap, 2);
    let then_ms = hour_ago_ms();
    let mut lines = Vec::new();
    for (round, end) in (0..).zip(["commit", "abort", "commit", "commit", "abort", "abort"]) {
        lines.push(json!({ "transaction": "begin", "id": topic.name }));
        lines.extend((round * 5..round * 5 + 5).map(|number| {
            let mut line = record(then_ms, number, number, number % 2);
            line["transaction_id"] = json!(topic.name);
            line
        }));
        lines.push(json!({ "transaction": end, "id": topic.name }));
    }
    topic.java_writes("", lines);
    topic.await_markers();
    assert_seeks_as_others_do(&topic, then_ms);
}

#[test]
#[ignore = "needs Apache Kafka and kcat"]
fn a_compacted_topic_is_sought_in_as_by_kcat() {
    let settings = "cleanup.policy=compact segment.ms=1000 min.cleanable.dirty.ratio=0";
    let topic = Topic::configured(&Kafka::shared().bootstrap, 1, settings);
    let then_ms = hour_ago_ms();
    // Each call is one segment. Of the first, the records with odd numbers from 11 on are replaced.
    let write = |lines: Vec<Value>| topic.java_writes("-X linger.ms=10000", lines);
    write((0..30).map(|number| record(then_ms, number, if number > 10 { number | 1 } else { number }, 0)).collect());
    write(vec![record(then_ms, 60, 60, 0)]);
    wait_until("the cleaner has run", || topic.java_reads().len() < 31);
    assert_seeks_as_others_do(&topic, then_ms);
}

#[test]
fn a_tail_fetches_little_of_a_long_log_and_goes_on_with_what_comes() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 1);
    topic.run("produce --num-records 200000 --record-size 100 --format raw -X batch.size=16384").exits(0);
    let fetched = Arc::new(AtomicUsize::new(0));
    let counted = fetched.clone();
    let faults = Faults::default().reply(ApiKey::Fetch, move |frame| {
        frame.edit_batches(|batches| _ = counted.fetch_add(batches.len(), Ordering::Relaxed));
        Some(Verdict::Forward)
    });
    let proxy = faults.before(&address);
    let mut tail = topic.run_via(&proxy.address, r"consume --tail 10 --print %o\n");
    tail.runs_until_it_prints(10);
    assert!(fetched.load(Ordering::Relaxed) <= 4 * 16384);
    write(&topic, 1);
    tail.runs_until_it_prints(11);
    assert_eq!(tail.stop().stdout, String::from_iter((199_990..=200_000).map(|offset| format!("{offset}\n"))));
}

#[test]
fn a_condition_chooses_by_key_header_and_field() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 1);
    let lines = [
        json!({ "key": "a", "value": r#"{"total":5}"# }),
        json!({ "key": "b", "value": r#"{"total":500}"#, "headers": [{ "name": "web", "value": "1" }] }),
        json!({ "key": "a", "value": "no JSON" }),
        json!({ "key": "c", "value": r#"{"total":101}"# }),
    ];
    topic.run("produce --input - --format raw").input(String::from_iter(lines.map(|it| format!("{it}\n")))).exits(0);
    let found = |options: &str| topic.run(&format!("consume -e --print %o, {options}")).exits(0);
    assert_eq!(found("--where key==a").reports([("consumed", 4), ("matched", 2)]).stdout, "0,2,");
    assert_eq!(found("--format json --where body.total>100").reports([("undecodable", 1)]).stdout, "1,3,");
    assert_eq!(found("--format auto --where body.total>100").reports([("undecodable", 0)]).stdout, "1,3,");
    assert_eq!(found("--format json --where body.total>100||key==a --num-records 3").stdout, "0,1,2,");
    assert_eq!(found("--where header.web").stdout, "1,");
    assert_eq!(found("--where priority<5").says("Check --format").stdout, "");
    topic.run("consume --where key==a:b").exits(2).says("--where, column 7");
    topic.run("consume --group g --tail 1").exits(2).says("groups reset");
    found("--group {t} --where key==b");
    assert_eq!(topic.committed(), 4);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_pattern_takes_in_new_topics_and_lets_deleted_ones_go() {
    let brokers = Kafka::shared().bootstrap.clone();
    for membership in ["", "--group {s} -X heartbeat.interval.ms=200"] {
        let stem = unique("pattern");
        let filled = |name: &str| {
            let topic = Topic::named(&format!("{stem}{name}"), &brokers, 2, "");
            write(&topic, 1);
            topic
        };
        let [first, _unmatched] = [".a", ".a.x"].map(filled);
        let options = format!("{membership} -X metadata.max.age.ms=300 {}", one_core()).replace("{s}", &stem);
        let mut consume = engine(&format!(r"consume -b {brokers} --topic-regex {stem}\.. --print %t\n {options}"));
        consume.runs_until_it_prints(2);
        let second = filled(".b");
        consume.runs_until_it_prints(4);
        first.delete();
        consume.runs_until_it_says("has been deleted");
        write(&second, 1);
        consume.runs_until_it_prints(6);
        assert_eq!(consume.stop().stdout.replace(&stem, ""), ".a\n.a\n.b\n.b\n.b\n.b\n");
    }
}

#[test]
fn a_mistyped_topic_gets_a_suggestion_and_only_flags_that_the_command_has() {
    let (_broker, b) = embedded();
    let _topic = Topic::named("orders", &b, 1, "");
    for command in ["consume -t ordres", "topics offsets Orders", "groups reset g -t order --to-latest"] {
        let run = engine(&format!("{command} -b {b}")).exits(1);
        assert!(!run.says("Did you mean 'orders'?").stderr.contains("--create-topics"), "{}", run.stderr);
    }
    let run = engine(&format!("produce -t invoices --num-records 1 -b {b}")).exits(1);
    assert!(!run.says("--create-topics").stderr.contains("Did you mean"));
    engine(&format!("consume --topic-regex order -b {b}")).exits(1).says("whole name");
    engine(&format!("consume --topic-regex a)|(b -b {b}")).exits(2).says("not a regular expression");
}

#[test]
fn a_payload_file_of_json_is_checked_and_sent() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 1);
    let file = tempfile::NamedTempFile::new().unwrap();
    let produce = format!("produce --format json --num-records 2 --payload-file {}", file.path().display());
    std::fs::write(&file, "{\"a\": 1}\n\n{\"a\":\n").unwrap();
    topic.run(&produce).exits(2).says("line 3 of the payload file");
    std::fs::write(&file, "{\"a\": 1}\n").unwrap();
    topic.run(&produce).exits(0);
    assert_eq!(topic.run("consume -e --format json --print %s").exits(0).stdout, "{\"a\": 1}".repeat(2));
}
