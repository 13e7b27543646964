//! No stall is silent: warnings, probes, metrics and the exit code all name its cause. And how a run ends.

use std::fs;
use std::process::Command;

use kafka_protocol::messages::{ApiKey, MetadataRequest};
use oms_engine::{Config, ErrorKind, Producer, Record, Topology};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::metrics::{announced, await_stall, get, waiting_seconds};
use crate::support::faults::{Faults, Switch};
use crate::support::proxy::{Proxy, Verdict};
use crate::support::{
    Kafka, Running, Topic, admin, embedded, engine, engine_command, limited_engine_command, one_core, unique,
    wait_until,
};

#[test]
#[ignore = "needs Apache Kafka"]
fn a_frozen_broker_is_named_once_for_all_shards_by_the_log_the_probe_the_metric_and_the_library() {
    let brokers = Kafka::shared().bootstrap.clone();
    let topic = Topic::routed(&brokers, 4);
    let proxy = Proxy::start(&brokers, ());
    let mut router = topic.run_via(&proxy.bootstrap(), "route --shards-per-core 4 --metrics-listen 0");
    let address = announced(&mut router, "metrics are at");
    let config = Config::new(&proxy.bootstrap()).unwrap().set("stall.timeout.ms", "120000").unwrap();
    let topology = Topology::source(&topic.name, &unique("group")).sink(&topic.outputs[0].name).start(&config).unwrap();
    topic.fill(40);
    router.runs_until("both work", |_| get(&address, "/readyz").0 == 200 && topology.progress().routed == 40);
    assert_eq!((waiting_seconds(&address, "quota"), topology.stall()), (0.0, None));

    proxy.freeze(true);
    let place = format!("for an answer from broker {}", proxy.bootstrap());
    router.runs_until_it_says(&place);
    let (status, words) = get(&address, "/readyz");
    assert!(status == 503 && words.contains(&place) && words.contains("Check that the broker is up"), "{words}");
    assert!(waiting_seconds(&address, "broker") >= 10.0);
    assert_eq!(get(&address, "/healthz").0, 200);
    wait_until("the library knows", || topology.stall().is_some_and(|stall| stall.cause().contains(&place)));
    assert_eq!(router.stderr().matches(&place).count(), 1, "{}", router.stderr());

    proxy.freeze(false);
    router.runs_until("both have recovered", |_| {
        get(&address, "/readyz").0 == 200 && waiting_seconds(&address, "broker") == 0.0 && topology.stall().is_none()
    });
    router.stop();
}

#[test]
#[ignore = "needs Apache Kafka"]
fn one_broker_with_kafkas_defaults_is_told_which_setting_to_lower() {
    let kafka = Kafka::own("--defaults");
    let topic = Topic::routed(&kafka.bootstrap, 1);
    let router = topic.run("route --duration 14s -X default.api.timeout.ms=14000");
    let mut watched = topic.run("route --instance watched --metrics-listen 0");
    let consumer = topic.run("consume --group {t} --duration 14s");
    let flow = engine(&format!("-b {} {} -X default.api.timeout.ms=14000", kafka.bootstrap, one_core()));

    let config = Config::new(&kafka.bootstrap).unwrap().set("default.api.timeout.ms", "14000").unwrap();
    let error =
        Producer::builder().transactional_id("t").connect(&config).and_then(|producer| producer.commit().wait());
    let error = error.unwrap_err().to_string();
    assert!(error.contains("set the brokers' transaction.state.log.replication.factor"), "{error}");

    let address = announced(&mut watched, "metrics are at");
    watched.runs_until("its probe and its metric tell", |_| {
        let (status, words) = get(&address, "/readyz");
        status == 503 && words.contains("replication.factor") && waiting_seconds(&address, "coordinator") >= 10.0
    });

    for run in [router, consumer, flow].map(|run| run.exits(1)) {
        for label in ["warning: ", "error: "] {
            let says = |words: &str| run.stderr.lines().any(|line| line.starts_with(label) && line.contains(words));
            let settings = ["offsets.topic.replication.factor", "transaction.state.log.replication.factor"];
            assert!(says("COORDINATOR_NOT_AVAILABLE") && settings.into_iter().all(says), "{}", run.stderr);
        }
        assert!(!run.stderr.contains("leader") && !run.stderr.contains("left behind"), "{}", run.stderr);
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_bounded_run_that_ends_behind_an_open_transaction_fails_with_that_cause() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 1);
    let id = unique("open");
    let step = |step: &str| json!({ "transaction": step, "id": id });
    let record = json!({ "topic": topic.name, "value": "00", "transaction_id": id });
    topic.java_writes("-X transaction.timeout.ms=120000", [step("begin"), record, step("leave-open")]);
    let run = topic.run("consume --duration 20s").exits(1);
    let error = run.report["error"].as_str().unwrap();
    assert!(error.contains(&format!("for an open transaction to end in {topic}-0")), "{error}");
    topic.java_writes("", [step("begin")]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn each_computed_topic_is_looked_up_by_itself_and_a_missing_one_is_soon_given_up() {
    const EACH: usize = 20;
    let brokers = Kafka::shared().bootstrap.clone();
    let input = Topic::routed(&brokers, 1);
    let existing = Vec::from_iter((0..EACH).map(|_| Topic::new(&brokers, 1)));
    let missing = Vec::from_iter((0..EACH).map(|_| unique("missing")));
    let names = existing.iter().map(|topic| &topic.name).chain(&missing);
    let lines = String::from_iter(names.map(|name| format!("{}\n", json!({ "body": { "to": name } }))));
    input.run("produce --input - --format json").input(lines).exits(0);

    let proxy = Faults::default().before(&brokers);
    let run = input.run_via(&proxy.address, "route --format json --route default:{body.to} --until-end").exits(0);
    run.reports([("routed", EACH as u64), ("dead_lettered", EACH as u64)]);
    let requests = proxy.requests::<MetadataRequest>().into_iter().map(|request| request.topics.unwrap());
    let lookups =
        Vec::from_iter(requests.filter(|topics| topics.len() == 1).map(|topics| topics[0].name.clone().unwrap()));
    let count = |name: &String| lookups.iter().filter(|asked| asked.as_str() == name).count();
    assert!(existing.iter().all(|topic| count(&topic.name) == 1), "{lookups:?}");
    // A whole grace takes seven.
    assert!(missing.iter().map(count).sum::<usize>() < 4 * EACH, "{lookups:?}");

    let producer = Producer::connect(&Config::new(&proxy.address).unwrap()).unwrap();
    let requests_before = proxy.requests::<MetadataRequest>().len();
    for delivery in Vec::from_iter(missing.iter().map(|name| producer.send(Record::new(name, b"x")))) {
        assert_eq!(delivery.wait().unwrap_err().kind(), ErrorKind::UnknownTopic);
    }
    assert!(proxy.requests::<MetadataRequest>().len() - requests_before < 4 * EACH);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn only_a_router_with_an_end_gives_up_on_a_computed_topic_that_no_broker_describes() {
    let brokers = Kafka::shared().bootstrap.clone();
    let [unbounded, bounded] = [(); 2].map(|()| Topic::routed(&brokers, 1));
    let output = Topic::new(&brokers, 1);
    let is_silent = Switch::default();
    is_silent.turn(true);
    let name = output.name.clone();
    let cut_lookups = is_silent.guard(move |frame| {
        let topics = frame.decode::<MetadataRequest>().topics?;
        topics.iter().flat_map(|topic| &topic.name).any(|asked| asked.as_str() == name).then_some(Verdict::Cut)
    });
    let proxy = Faults::default().request(ApiKey::Metadata, cut_lookups).before(&brokers);
    let [mut patient, impatient] = [(&unbounded, ""), (&bounded, "--until-end")].map(|(topic, end)| {
        topic
            .run("produce --input - --format json")
            .input(json!({ "body": { "to": output.name } }).to_string())
            .exits(0);
        let rule = "--format json --route default:{body.to} --start-over";
        topic.run_via(&proxy.address, &format!("route {rule} {end} -X default.api.timeout.ms=9000"))
    });

    impatient.exits(1).says(&format!("topic '{output}'"));
    // A warning takes longer than that timeout.
    patient.runs_until_it_says(&format!("topic '{output}'"));
    is_silent.turn(false);
    patient.runs_until("it has routed", |_| unbounded.committed() == 1);
    patient.stop().reports([("routed", 1), ("dead_lettered", 0)]);
}

/// Needs three nodes, of which the third is down.
pub fn a_router_whose_output_lacks_replicas_in_sync_says_so(brokers: &str) {
    let output = Topic::placed(brokers, &[1, 2, 3], "min.insync.replicas=3");
    wait_until("the third replica is out of sync", || {
        admin::metadata(brokers, Some(&output.name)).topics[0].partitions[0].isr_nodes.len() == 2
    });
    let inputs = [(); 2].map(|()| Topic::placed(brokers, &[1, 2], ""));
    let errors = Topic::placed(brokers, &[1, 2], "");
    let ends = ["--metrics-listen 0", "--until-end -X default.api.timeout.ms=14000"];
    let [mut unbounded, bounded] = [0, 1].map(|index| {
        inputs[index].fill(20);
        inputs[index].run(&format!("route --route default:{output} --errors-to {errors} {}", ends[index]))
    });

    unbounded.runs_until_it_says("NOT_ENOUGH_REPLICAS");
    await_stall(&mut unbounded, "produce", "min.insync.replicas", 20);
    let error = bounded.exits(1).report["error"].to_string();
    assert!(error.contains("NOT_ENOUGH_REPLICAS") && error.contains("min.insync.replicas"), "{error}");
    assert_eq!((output.size(), errors.size()), (0, 0));
}

#[test]
fn a_router_that_is_short_of_descriptors_says_so_and_routes_everything() {
    let broker = oms_engine::EmbeddedBroker::builder().nodes(12).start().unwrap();
    let topic = Topic::routed(&broker.address().to_string(), 12);
    topic.fill(600);
    let arguments = topic.arguments(&topic.brokers, "route --until-end");
    let run = Running::start(limited_engine_command("-n 28"), &arguments).exits(0);
    run.says("limit of 28").says("ulimit -n").reports([("routed", 600)]);
}

#[test]
fn a_router_with_too_few_descriptors_to_finish_fails_and_names_the_limit() {
    let broker = oms_engine::EmbeddedBroker::builder().nodes(12).start().unwrap();
    let topic = Topic::routed(&broker.address().to_string(), 12);
    topic.fill(600);
    let arguments = topic.arguments(&topic.brokers, "route --until-end -X default.api.timeout.ms=14000");
    // With more, how far it gets depends on the driver and on chance.
    let run = Running::start(limited_engine_command("-n 10"), &arguments).exits(1);
    let error = run.stderr.lines().find(|line| line.starts_with("error: ")).unwrap();
    assert!(error.contains("too many open files") && error.contains("ulimit -n"), "{}", run.stderr);
}

#[test]
fn a_hangup_drains_unless_it_is_ignored() {
    let (_broker, brokers) = embedded();
    for disposition in ["--default-signal=HUP", "--ignore-signal=HUP"] {
        let topic = Topic::routed(&brokers, 1);
        topic.fill(10);
        let mut command = Command::new("env");
        command.arg(disposition).arg(engine_command().get_program());
        let mut router = Running::start(command, &topic.arguments(&brokers, "route"));
        router.runs_until("it has routed", |_| topic.committed() == 10);
        router.signal(Signal::HUP);
        if disposition.contains("default") {
            router.exits(0).reports([("routed", 10)]);
        } else {
            topic.fill(10);
            router.runs_until("it has routed more", |_| topic.committed() == 20);
            router.stop();
        }
    }
}

#[test]
fn a_report_that_cannot_be_written_spoils_no_other_and_hides_no_error() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 1);
    let folder = TempDir::new().unwrap();
    let [full, old, new] = ["full", "old", "new"].map(|name| format!("{}/{name}.json", folder.path().display()));
    std::os::unix::fs::symlink("/dev/full", &full).unwrap();
    fs::write(&old, "an earlier report ".repeat(1_000)).unwrap();

    topic.run(&format!("produce --num-records 1 --report {old} --report {new} --report {new}/x.json")).exits(2);
    assert!(fs::read_to_string(&old).unwrap().starts_with("an earlier") && !fs::exists(&new).unwrap());

    let run = topic.run(&format!("produce --num-records 1 --report {full} --report {old}")).exits(1);
    run.says("cannot write the report").reports([("acknowledged", 1)]);
    assert_eq!(serde_json::from_slice::<Value>(&fs::read(&old).unwrap()).unwrap()["acknowledged"], 1);

    let run = engine(&format!("consume -b {brokers} --topic absent --report {full} --report {{report}}")).exits(1);
    run.says("cannot write the report").says("topic 'absent' does not exist");
    assert!(run.report["error"].as_str().unwrap().contains("does not exist"));
}
