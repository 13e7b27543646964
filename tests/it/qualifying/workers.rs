//! `worker`, under `run` and `capacity`. `tests/workers` does the same across network namespaces and clocks.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{CLEAN, file};
use crate::support::judge::as_text;
use crate::support::{Kafka, Running, Topic, embedded, engine, one_core, unique};

const SCENARIO: &str = "partitionsPerTopic: 6
producersPerTopic: 3
subscriptionsPerTopic: 1
consumerPerSubscription: 3
messageSize: 100
producerRate: 1000
phases: [{duration: 2s}]
";

fn workers<const N: usize>(names: [&str; N], options: &str) -> [Running; N] {
    let mut workers = names.map(|name| engine(&format!("worker --name {name} {options} {}", one_core())));
    workers.iter_mut().for_each(|worker| worker.runs_until_it_says("is waiting for a run"));
    workers
}

fn column(report: &Value, field: &str) -> Value {
    report["workers"].as_array().unwrap().iter().map(|worker| worker[field].clone()).collect()
}

#[test]
#[ignore = "needs Apache Kafka"]
fn three_workers_send_what_one_process_would_and_tell_nothing_of_their_settings() {
    let kafka = Kafka::shared();
    let meeting = Topic::named(&unique("workers"), &kafka.bootstrap, 1, "");
    let topic = Topic::new(&kafka.bootstrap, 6);
    let cluster = format!("-b {} --workers-topic {meeting}", kafka.bootstrap);
    let workers =
        workers(["a", "b", "c"], &format!("{cluster} --once -X client.id=private-name -X sasl.password=hunter2"));
    let (_template, template) = file(r#"{"version": 1, "value": "{{counter}}"}"#);
    let scenario = SCENARIO.replace("messageSize: 100", &format!("template: {template}"));
    let (_file, path) = file(&scenario.replace("partitionsPerTopic: 6", &format!("topic: {topic}")));
    let options = "--workers 3 --worker-timeout 4m -X sasl.password=hunter3 -X acks=1 --report {report}";
    let run = engine(&format!("run {path} {cluster} {options}")).exits(0);
    let acknowledged = run.count("acknowledged");
    assert_eq!(acknowledged + run.count("unsent"), 2_000);
    run.reports(CLEAN).reports([("verified", acknowledged), ("consumed", acknowledged)]);
    let records = topic.java_reads();
    let counters = BTreeSet::from_iter(records.iter().map(|record| &record.value));
    assert_eq!([records.len() as u64, counters.len() as u64], [acknowledged; 2]);
    assert_eq!(column(&run.report, "complete"), json!([true, true, true]));
    // All share one clock, but for the moment that each process takes to read it at its start.
    for worker in run.report["workers"].as_array().unwrap() {
        assert!(
            worker["clock_offset_us"].as_i64().unwrap().abs()
                <= worker["clock_uncertainty_us"].as_i64().unwrap() + 100_000
        );
    }
    workers.into_iter().for_each(|worker| drop(worker.exits(0)));
    let said = String::from_iter(meeting.java_reads().iter().map(|record| as_text(record.value.as_ref().unwrap())));
    assert!(said.contains(r#"["acks","1"]"#), "the tuning is passed on");
    assert!(["hunter", "private-name", &template, &kafka.bootstrap].iter().all(|private| !said.contains(private)));
}

#[test]
fn a_worker_that_dies_makes_the_run_incomplete_and_workers_stop_without_their_coordinator() {
    let (_broker, address) = embedded();
    let (_other, meeting) = embedded();
    let cluster = format!("-b {address} --workers-bootstrap-server {meeting}");
    let [mut survivor, victim] = workers(["survivor", "victim"], &cluster);
    let (_file, path) = file(SCENARIO);
    let run = |workers| {
        let options = format!("--duration 1h --workers {workers} --worker-timeout 15s --report {{report}}");
        let mut running = engine(&format!("run {path} {cluster} {options}"));
        running.runs_until_it_says("acknowledged");
        running
    };

    let first = run(2);
    victim.signal(Signal::KILL);
    let first = first.exits(1);
    first.says("worker victim has not answered").says("It had 1 of 3 producers of load 'load', 2 of 3 consumers");
    assert_eq!(
        [&first.report["ok"], &first.report["complete"], &first.report["lost"]],
        [&json!(false), &json!(false), &Value::Null]
    );
    assert_eq!(column(&first.report, "complete"), json!([true, false]));

    survivor.runs_until_it_says("the run is over");
    run(1).signal(Signal::KILL);
    survivor.exits(1).says("has not heard from the coordinator for 15s; its load has stopped");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_worker_on_another_cluster_is_not_used() {
    let kafka = Kafka::shared();
    let (_broker, address) = embedded();
    let _workers = workers(["stray"], &format!("-b {address}"));
    let (_file, path) = file(SCENARIO);
    let options = format!("--workers 1 --worker-timeout 15s --workers-bootstrap-server {address}");
    let run = engine(&format!("run {path} -b {} {options}", kafka.bootstrap)).exits(1);
    run.says("0 of 1 workers answered").says("stray is connected to another cluster");
}

#[test]
fn two_coordinators_at_once_get_different_workers() {
    let (_broker, address) = embedded();
    let _workers = workers(["a", "b"], &format!("-b {address} --once"));
    let (_file, path) = file(SCENARIO);
    let start = |_| engine(&format!("run {path} -b {address} --workers 1 --worker-timeout 4m --report {{report}}"));
    let [first, second] = [1, 2].map(start).map(|running| column(&running.exits(0).report, "name"));
    assert_ne!(first, second);
}

#[test]
fn capacity_uses_workers_and_end_to_end_slos() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 2);
    let _workers = workers(["a", "b"], &format!("-b {address}"));
    let search =
        "--throughput 100 --max-throughput 200 --duration 500ms --warmup 0s --record-size 20 --report {report}";
    for site in ["--workers 2 --worker-timeout 4m".to_owned(), one_core()] {
        let before = topic.size();
        let run = engine(&format!("capacity -b {address} --topic {topic} --slo e2e-p99<1h {search} {site}")).finish();
        // A busy machine may leave records unsent, which breaks a trial.
        let trials = run.report["trials"].as_array().unwrap_or_else(|| panic!("{}", run.stderr));
        let held = Vec::from_iter(trials.iter().filter(|trial| trial["unsent"] == 0));
        assert!(
            !held.is_empty()
                && held.iter().all(|trial| trial["holds"] == true && trial["end_to_end_us"]["p99"].is_u64())
        );
        assert!(topic.size() > before);
    }
}
