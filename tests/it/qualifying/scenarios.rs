//! `run` in one process.

use rustix::process::Signal;
use serde_json::json;

use super::{CLEAN, file};
use crate::support::admin::topic_names;
use crate::support::{Kafka, Running, Topic, embedded, engine, one_core, wait_until};

fn run(brokers: &str, options: &str) -> Running {
    engine(&format!("run {options} -b {brokers} {} --report {{report}}", one_core()))
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_scenario_has_the_counts_that_java_finds_and_deletes_only_its_own_topics() {
    let kafka = Kafka::shared();
    let existing = Topic::new(&kafka.bootstrap, 2);
    existing.fill(100);
    let (_file, path) = file(&format!(
        "messageSize: 100
loads:
  - name: orders
    topics: 2
    partitionsPerTopic: 3
    producersPerTopic: 2
    producerRate: 1000
    keys: 50
    groups: [{{name: billing, consumers: 2}}, {{name: search}}]
  - name: clicks
    topic: {existing}
    producerRate: 100..300:1s
    groups: [{{name: audit}}]
phases:
  - warmup: 500ms
  - backlog: 400KB
  - drain: all
  - duration: 1s
    producerRate: {{orders: 0}}
"
    ));
    let run = run(&kafka.bootstrap, &path).exits(0);
    let report = &run.report;
    run.reports(CLEAN).reports([("verified", run.count("acknowledged"))]);
    let of_load = |name: &str| report["loads"][name]["acknowledged"].as_u64().unwrap();
    assert_eq!(existing.java_reads().len() as u64, 100 + of_load("clicks"));
    assert_eq!(report["topics"][&existing.name]["verified"], of_load("clicks"));
    for (group, load) in [("billing", "orders"), ("search", "orders"), ("audit", "clicks")] {
        assert_eq!(
            (&report["groups"][group]["verified"], &report["groups"][group]["lost"]),
            (&json!(of_load(load)), &json!(0))
        );
    }
    assert_eq!(run.count("consumed"), 2 * of_load("orders") + of_load("clicks"));
    let phases = Vec::from_iter(report["phases"].as_array().unwrap().iter().map(|phase| phase["name"].clone()));
    assert_eq!(phases, ["warm-up", "backlog", "drain", "test"]);

    let own = Vec::from_iter(report["topics"].as_object().unwrap().keys().filter(|name| name.starts_with("oms-run-")));
    assert_eq!(own.len(), 2);
    wait_until("the run's topics are gone", || !topic_names(&kafka.bootstrap).iter().any(|name| own.contains(&name)));
    assert!(topic_names(&kafka.bootstrap).contains(&existing.name));
}

#[test]
fn a_driver_file_gives_way_to_the_command_line() {
    let (_broker, address) = embedded();
    let (_workload, workload) = file(
        "name: many topics\ntopics: 70\nmessageSize: 64\nsubscriptionsPerTopic: 1\nproducerRate: 700\ntestDurationMinutes: 5\n",
    );
    let (_driver, driver) = file(
        "replicationFactor: 1\ncommonConfig: |\n  bootstrap.servers=127.0.0.1:1\nproducerConfig: |\n  linger.ms=1\n  batch.size=4096\n",
    );
    let options = format!("{workload} --drivers {driver} --warmup 0s --duration 1s --keep-topics -X linger.ms=2");
    let run = run(&address, &options).exits(0);
    run.reports(CLEAN).says("each client serves 5 topics");
    assert_eq!(run.count("acknowledged") + run.count("unsent"), 700);
    let config = &run.report["config"];
    assert_eq!([&config["linger.ms"], &config["batch.size"], &config["compression.type"]], ["2", "4096", "none"]);
    assert_eq!(topic_names(&address).len(), 70);
}

#[test]
fn a_mistake_creates_nothing() {
    let (_broker, address) = embedded();
    let load = "messageSize: 10\nproducerRate: 10\ntestDurationMinutes: 1\n";
    for (rest, code, words) in [
        ("partitionsPerTopic: many\n", 2, "line 4"),
        ("producerConfig: |\n  acks=most\n", 2, "line 5"),
        ("commonConfig: |\n  sasl.oauthbearer.token.command=true\n", 2, "line 5: a scenario may not set"),
        ("loads:\n  - {name: a, slo: p99<1s}\n", 2, "line 5: an SLO here would be ignored"),
        ("topics: 20000\n", 2, "20,000 topics"),
        ("slo: e2e-p99<1s\n", 2, "no consumers"),
        ("loads:\n  - name: new\n  - {name: old, topic: absent}\n", 1, "absent"),
    ] {
        let (_file, path) = file(&format!("{load}{rest}"));
        run(&address, &path).exits(code).says(words);
        assert_eq!(topic_names(&address), [""; 0]);
    }
}

#[test]
fn a_run_that_a_signal_cuts_short_is_checked_and_is_not_ok() {
    let (_broker, address) = embedded();
    let (_file, path) = file("messageSize: 10\nproducerRate: 0\nsubscriptionsPerTopic: 1\nphases: [{duration: 1h}]\n");
    let mut running = run(&address, &format!("{path} -X drain.timeout.ms=200000 --slo p99<1h"));
    running.runs_until_it_says("acknowledged");
    running.signal(Signal::TERM);
    let run = running.exits(1);
    run.says("the run was cut short");
    run.reports(CLEAN).reports([("verified", run.count("acknowledged"))]).says("incomplete");
    assert_eq!((&run.report["ok"], &run.report["complete"]), (&json!(false), &json!(false)));
    assert_eq!(topic_names(&address), [""; 0]);
}

#[test]
fn retention_that_takes_a_backlog_ends_the_run_without_a_verdict() {
    let broker = oms_engine::EmbeddedBroker::builder().memory_bytes(2 << 20).start().unwrap();
    let load = "messageSize: 10000\nproducerRate: 300\nsubscriptionsPerTopic: 1\n";
    let (_file, path) = file(&format!("{load}phases: [{{backlog: 6MB}}, {{drain: all}}, {{duration: 1h}}]\n"));
    let run = run(&broker.address().to_string(), &path).exits(1);
    assert!(run.says("retention has deleted").report["lost"].is_null());
}

#[test]
fn a_run_that_sends_nothing_is_not_ok() {
    let (_broker, address) = embedded();
    let (_file, path) = file("messageSize: 10\nphases: [{duration: 100ms, producerRate: 0}]\n");
    run(&address, &path).exits(1).says("sent no record");
}

#[test]
fn an_slo_in_the_file_is_a_gate() {
    let (_broker, address) = embedded();
    let (_file, path) = file("messageSize: 10\nproducerRate: 100\nphases: [{duration: 1s}]\nslo: rate>=200\n");
    let run = run(&address, &path).exits(1);
    run.says("rate>=200 BROKEN").says("no verdict on losses");
    assert!(run.report.get("lost").is_none());
}
