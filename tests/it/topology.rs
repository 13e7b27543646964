//! The topology builder, as a program uses it: steps that fail, panic and hang leave exactly-once intact.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, RwLock};

use kafka_protocol::messages::ApiKey;
use oms_engine::{Config, ErrorKind, Failure, Format, Message, Progress, Topology};
use serde_json::json;

use crate::support::faults::Faults;
use crate::support::judge::as_text;
use crate::support::{Kafka, Topic, embedded, wait_until};

/// Well above any pause of a busy host, so that only a real hang counts.
const STALL_TIMEOUT: (&str, &str) = ("stall.timeout.ms", "4000");

fn config(input: &Topic) -> Config {
    Config::new(&input.brokers).unwrap().set("stall.timeout.ms", "120000").unwrap()
}

fn filled(messages: u64) -> Topic {
    let input = Topic::routed(&Kafka::shared().bootstrap, 2);
    input.fill(messages);
    input
}

/// The routes that the judge expects, after `work`.
fn routes(
    input: &Topic,
    work: impl Fn(&Message<'_>) -> Result<(), Failure> + Clone + Send + Sync + 'static,
) -> Topology {
    Topology::source(&input.name, &input.name)
        .process(move |message| work(message))
        .branch(|message| message.priority() >= 8, &input.outputs[0].name)
        .branch(|message| message.priority() >= 4, &input.outputs[1].name)
        .sink(&input.outputs[2].name)
        .cores([core_affinity::get_core_ids().unwrap()[0].id])
        .until_end()
}

fn run(topology: Topology, config: &Config) -> Progress {
    let router = topology.start(config).unwrap();
    router.finished().wait().unwrap();
    router.progress()
}

fn is_at(message: &Message<'_>, offset: i64) -> bool {
    (message.partition(), message.offset()) == (0, offset)
}

/// The cause of each dead letter, and its message.
fn dead_letters(input: &Topic) -> Vec<String> {
    input.outputs[3].await_markers();
    let letters = input.outputs[3].java_reads().into_iter();
    letters
        .map(|letter| ["cause", "message"].map(|name| letter.header(&format!("oms.error.{name}")).unwrap()).join(": "))
        .collect()
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_processor_that_panics_or_fails_for_good_loses_nothing() {
    let input = filled(1_000);
    let topology = routes(&input, |message| {
        assert!(!is_at(message, 10), "a bug");
        if is_at(message, 20) { Err(Failure::permanent("no such customer")) } else { Ok(()) }
    });
    let progress = run(topology, &config(&input));
    assert_eq!((progress.routed, progress.dead_lettered, progress.shard_restarts), (998, 2, 0));
    input.assert_routed_once(1_000);
    let mut letters = dead_letters(&input);
    letters.sort();
    assert_eq!(letters, ["panic: a bug", "permanent: no such customer"]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_processor_that_hangs_once_is_replaced_and_harmless_when_it_wakes() {
    let input = filled(1_000);
    let gate = Arc::new(RwLock::new(()));
    let calls = Arc::new(AtomicU64::new(0));
    let shut = gate.write().unwrap();
    let waiting = gate.clone();
    let counted = calls.clone();
    let topology = routes(&input, move |message| {
        if is_at(message, 300) && counted.fetch_add(1, Ordering::SeqCst) == 0 {
            drop(waiting.read());
        }
        Ok(())
    });
    let router = topology.start(&config(&input).set(STALL_TIMEOUT.0, STALL_TIMEOUT.1).unwrap()).unwrap();
    wait_until("the successor meets the same record", || calls.load(Ordering::SeqCst) >= 2);
    drop(shut);
    router.finished().wait().unwrap();
    assert!(router.progress().shard_restarts >= 1);
    input.assert_routed_once(1_000);
    assert_eq!(dead_letters(&input), [""; 0]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_record_that_always_hangs_the_processor_goes_to_the_error_topic() {
    let input = filled(1_000);
    let gate = Arc::new(RwLock::new(()));
    let _shut = gate.write().unwrap();
    let waiting = gate.clone();
    let topology = routes(&input, move |message| {
        drop(is_at(message, 300).then(|| waiting.read()));
        Ok(())
    });
    assert!(run(topology, &config(&input).set(STALL_TIMEOUT.0, STALL_TIMEOUT.1).unwrap()).shard_restarts >= 2);
    input.assert_routed_once(1_000);
    assert_eq!(dead_letters(&input), ["stalled: the processor did not return"]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn past_the_restart_cap_the_router_fails_loudly_and_another_takes_over() {
    let input = filled(200);
    let gate = Arc::new(RwLock::new(()));
    let _shut = gate.write().unwrap();
    let waiting = gate.clone();
    let topology = routes(&input, move |message| {
        drop((message.offset() >= 50).then(|| waiting.read()));
        Ok(())
    });
    let capped = config(&input).set(STALL_TIMEOUT.0, STALL_TIMEOUT.1).unwrap().set("shard.restarts.max", "1").unwrap();
    let error = topology.start(&capped).unwrap().finished().wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Stopped);
    assert!(error.cause().contains("after 1 restarts already"), "{error}");
    run(routes(&input, |_| Ok(())), &config(&input));
    input.assert_routed_once(200);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn an_outage_opens_the_breaker_and_does_not_empty_the_input_into_the_error_topic() {
    let input = filled(1_000);
    let calls = Arc::new(AtomicU64::new(0));
    let counted = calls.clone();
    let topology = routes(&input, move |_| match counted.fetch_add(1, Ordering::SeqCst) {
        100..109 => Err(Failure::transient("the database is down")),
        _ => Ok(()),
    });
    let router = topology.start(&config(&input)).unwrap();
    let mut was_open = false;
    wait_until("the outage is over", || {
        let is_open = router.progress().is_breaker_open;
        let calls = calls.load(Ordering::SeqCst);
        was_open |= is_open;
        calls > 109
    });
    router.finished().wait().unwrap();
    let Progress { routed, dead_lettered, retries, breaker_trips, is_breaker_open, .. } = router.progress();
    assert_eq!(
        (routed, dead_lettered, retries, breaker_trips, was_open, is_breaker_open),
        (1_000, 0, 9, 1, true, false)
    );
    input.assert_routed_once(1_000);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn an_open_breaker_pauses_fetches_and_not_heartbeats() {
    let input = filled(10);
    let proxy = Faults::default().before(&input.brokers);
    let settings = [("heartbeat.interval.ms", "100"), ("fetch.max.wait.ms", "10"), ("stall.timeout.ms", "120000")];
    let config =
        settings.iter().fold(Config::new(&proxy.address).unwrap(), |it, (key, value)| it.set(key, value).unwrap());
    // Without an end, it would otherwise go on fetching.
    let router = Topology::source(&input.name, &input.name)
        .process(|_| Err(Failure::transient("the database is down")))
        .sink(&input.outputs[0].name)
        .cores([core_affinity::get_core_ids().unwrap()[0].id])
        .start(&config)
        .unwrap();
    wait_until("the breaker is open", || router.progress().is_breaker_open);
    wait_until("five heartbeats pass without a fetch", || {
        let [fetches, heartbeats] = [ApiKey::Fetch, ApiKey::Heartbeat].map(|api| proxy.count(api));
        wait_until("five heartbeats pass", || proxy.count(ApiKey::Heartbeat) > heartbeats + 5);
        proxy.count(ApiKey::Fetch) == fetches
    });
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_run_of_undecodable_messages_does_not_hold_the_breaker_open() {
    let input = Topic::routed(&Kafka::shared().bootstrap, 1);
    input.fill(1);
    input.java_writes("", (0..300).map(|_| json!({"value": "00"})));
    input.fill(100);
    // The first record opens the breaker and is given up on, so that the run meets it open.
    let topology = routes(&input, |message| if is_at(message, 0) { Err(Failure::transient("down")) } else { Ok(()) });
    let progress = run(topology.attempts(7), &config(&input));
    assert_eq!(
        (progress.routed, progress.dead_lettered, progress.breaker_trips, progress.is_breaker_open),
        (100, 301, 1, false)
    );
    input.assert_routed_once(401);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn changes_reach_the_output_and_impossible_ones_the_error_topic() {
    let input = Topic::routed(&Kafka::shared().bootstrap, 1);
    input.java_writes("", ["keep", "drop", "rank", "lost"].map(|value| json!({"value": hex::encode(value)})));
    let topology = Topology::source(&input.name, &input.name)
        .format(Format::Raw)
        .filter(|message| message.content() != b"drop")
        .map(|message| match message.content() {
            b"rank" => message.set_priority(3),
            b"keep" => {
                message.set_key("k");
                message.set_kafka_header("seen", "yes");
                message.set_content("KEEP");
            }
            _ => {}
        })
        .branch(|message| message.original_value() != Some(b"lost"), &input.outputs[0].name);
    assert_eq!(run(topology.until_end(), &config(&input)).dropped, 1);
    input.outputs[0].await_markers();
    let [kept] = &input.outputs[0].java_reads()[..] else { panic!("one record is routed") };
    let parts = [kept.key.as_deref().map(as_text), kept.value.as_deref().map(as_text), kept.header("seen")];
    assert_eq!(parts.map(Option::unwrap), ["k", "KEEP", "yes"]);
    let expected = ["permanent: its priority cannot be set: this format has none", "unroutable: no route matches it"];
    assert_eq!(dead_letters(&input), expected);
}

#[test]
fn a_topology_that_cannot_work_is_refused_at_the_start() {
    let (_broker, brokers) = embedded();
    let input = Topic::routed(&brokers, 1);
    let source = || Topology::source(&input.name, "group");
    for (topology, kind) in [
        (source(), ErrorKind::Config),
        (source().sink(&input.name), ErrorKind::Config),
        (source().sink("not a name"), ErrorKind::Config),
        (source().sink(&input.outputs[0].name).cores([]), ErrorKind::Config),
        (source().sink("missing"), ErrorKind::UnknownTopic),
    ] {
        assert_eq!(topology.start(&config(&input)).unwrap_err().kind(), kind);
    }
}

#[test]
fn a_running_topology_serves_its_metrics() {
    let (_broker, brokers) = embedded();
    let input = Topic::routed(&brokers, 1);
    let topology = Topology::source(&input.name, "group").sink(&input.outputs[0].name);
    let router = topology.metrics(([127, 0, 0, 1], 0).into()).start(&config(&input)).unwrap();
    let mut stream = TcpStream::connect(router.metrics_address().unwrap()).unwrap();
    let mut page = String::new();
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut page).unwrap();
    assert!(page.contains("200 OK") && page.contains("# TYPE oms_"), "{page}");
    router.stop().wait().unwrap();
}
