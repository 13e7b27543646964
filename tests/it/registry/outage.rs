//! A registry that fails makes records wait. It never makes them dead letters.

use std::time::{Duration, Instant};

use serde_json::json;

use super::fake::Registry;
use super::{SOON, add, column, counter, run};
use crate::metrics::{announced, get};
use crate::support::{Kafka, Running, Topic, embedded, setting};

const RULES: &str = "--route body.n>=32:{t}.high --route default:{t}.low";

#[test]
#[ignore = "needs Apache Kafka"]
fn a_router_goes_through_an_outage_with_no_dead_letter_and_no_duplicate() {
    let outage = Duration::from_secs(setting("REGISTRY_OUTAGE_SECONDS", 3));
    let mut registry = Registry::start();
    let [known, new] = ["Known", "New"].map(|name| registry.register_counter(name));
    let topic = Topic::routed(&Kafka::shared().bootstrap, 2);
    let write = |partition: usize, id| {
        let records = (0..64).map(|n| json!({"partition": partition, "key": "6b", "value": counter(id, n)}));
        topic.java_writes("", records).len() as u64
    };
    // A router without an end outwaits this timeout.
    let options = format!("{} {RULES} --metrics-listen 0 -X default.api.timeout.ms=20000", registry.flags());
    let mut router = topic.run(&format!("route {options}"));
    let address = announced(&mut router, "metrics are at");
    let mut routable = write(0, known) + write(1, known);
    router.runs_until("the first records are routed", |_| topic.committed() == routable);

    registry.answer("cut");
    let began = Instant::now();
    routable += write(1, known);
    let held = write(1, new) + write(1, known);
    router.runs_until("the wait shows in the metrics", |_| {
        let metrics = get(&address, "/metrics").1;
        let seconds = metrics.lines().find_map(|line| line.strip_prefix("oms_waiting_seconds{reason=\"registry\"} "));
        seconds.unwrap().parse::<f64>().unwrap() > 0.0
    });
    // A gateway answers in any of these ways. Under `lost`, only some of its requests reach a registry.
    for (mode, share) in [("cut", 1), ("503", 2), ("lost", 3), ("401", 4)] {
        registry.answer(mode);
        let asked = registry.requests("GET /schemas");
        routable += write(0, known);
        router.runs_until("the other partition flows, and the registry is asked again", |_| {
            topic.committed() == routable
                && registry.requests("GET /schemas") > asked
                && began.elapsed() >= outage * share / 4
        });
    }

    registry.answer("up");
    router.runs_until("all is routed", |_| topic.committed() == routable + held);
    let stopped = router.stop();
    // A wait is logged once it has lasted 10 s.
    assert!(outage < Duration::from_secs(15) || stopped.stderr.contains(&registry.url), "{}", stopped.stderr);

    topic.outputs.iter().for_each(Topic::await_markers);
    let inputs = topic.java_reads();
    let [high, _, low, errors] = &topic.outputs[..] else { unreachable!() };
    assert_eq!(errors.java_reads(), []);
    for (output, is_high) in [(high, true), (low, false)] {
        let meant = inputs.iter().filter(|input| (input.value.as_ref().unwrap()[10..] >= *"40") == is_high);
        let meant = meant.map(|input| (format!("{topic}:{}:{}", input.partition, input.offset), input.value.clone()));
        let copies = output.java_reads().into_iter().map(|copy| (copy.header("oms.source").unwrap(), copy.value));
        let mut copies = Vec::from_iter(copies);
        // The sort is stable, so each partition's copies stay in the order in which they were written.
        copies.sort_by_key(|(source, _)| source.rsplit_once(':').unwrap().0.to_owned());
        assert_eq!(copies, Vec::from_iter(meant));
    }
}

#[test]
#[ignore = "needs Go and Python"]
fn every_command_with_an_end_gives_up_with_the_cause_and_makes_no_dead_letter() {
    let (_broker, brokers) = embedded();
    let failures =
        [("cut", "Check the registry"), ("503", "answers 503"), ("401", "credentials"), ("lost", "as no registry")];
    let commands = [
        "consume --until-end".into(),
        format!("route --until-end {RULES}"),
        format!("route --dry-run 5 {RULES}"),
        format!("audit {RULES}"),
    ];
    let cases = failures.map(|(mode, cause)| {
        let (mut registry, topic) = (Registry::start(), Topic::routed(&brokers, 1));
        add(&topic, [counter(registry.register_counter("A"), 1)]);
        registry.answer(mode);
        // Writing asks for a subject, and not for a number.
        let writing = (mode != "lost").then(|| "produce --input - --subject A".to_owned());
        let start = |command| run(&topic, &format!("{command} {} {SOON}", registry.flags()));
        (Vec::from_iter(commands.iter().chain(&writing).map(start)), cause, registry, topic)
    });
    for (running, cause, registry, topic) in cases {
        for ended in running.into_iter().map(Running::finish) {
            assert!(matches!(ended.code, Some(1 | 2)) && ended.stdout.is_empty(), "{}", ended.stderr);
            ended.says(cause).says(&registry.url);
        }
        assert_eq!(topic.outputs_size(), 0);
    }
}

#[test]
#[ignore = "needs Go and Python"]
fn another_replica_stands_in_for_one_that_fails() {
    let (_broker, brokers) = embedded();
    let (mut first, second) = (Registry::start(), Registry::start());
    let topic = Topic::new(&brokers, 1);
    add(&topic, ["A", "B"].map(|name| counter(second.register_counter(name), 7)));
    first.answer("503");
    let read = topic.run(&format!("consume --until-end {},{}", first.flags(), second.url)).exits(0);
    assert_eq!(column(&read, "body"), [json!({"n": 7}), json!({"n": 7})]);
    assert_eq!(first.requests("GET"), 1);
}
