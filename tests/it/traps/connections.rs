//! Versions, addresses, quotas, and hosts that lack something.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::*;
use oms_protocol::code::Code;
use oms_protocol::{frame, version};

use super::{PRODUCE_LINES, assert_holds_numbers, numbered, shared_topic};
use crate::flow::assert_clean;
use crate::support::admin::{self, text};
use crate::support::faults::Faults;
use crate::support::proxy::{Proxy, Verdict};
use crate::support::{Running, Topic, engine, limited_engine_command, one_core, unique, wait_until};

/// Has brokers seem to end each API's versions at `newest`, and to know of no features.
pub(super) fn with_versions(newest: impl Fn(ApiKey) -> i16 + Send + 'static) -> Faults {
    Faults::default().reply(ApiKey::ApiVersions, move |frame| {
        frame
            .edit(|reply: &mut ApiVersionsResponse| {
                reply.finalized_features.clear();
                for offer in &mut reply.api_keys {
                    let newest = ApiKey::try_from(offer.api_key).map_or(i16::MAX, &newest);
                    offer.max_version = offer.max_version.min(newest);
                }
            })
            // An old broker may have nothing to take away.
            .or(Some(Verdict::Forward))
    })
}

#[test]
#[ignore = "needs Apache Kafka"]
fn every_version_that_the_client_claims_works() {
    const APIS: [ApiKey; 4] = [ApiKey::Metadata, ApiKey::JoinGroup, ApiKey::ListOffsets, ApiKey::InitProducerId];
    for step in 0..=6 {
        let chosen = move |api| (version::spoken(api).start() + step).min(*version::spoken(api).end());
        let topic = shared_topic(1);
        let proxy = with_versions(chosen).before(&topic.brokers);
        let load = "--num-records 200 --record-size 20 --partitions 1";
        assert_clean(&engine(&format!("-b {} {load} {} --report {{report}}", proxy.address, one_core())).exits(0), 200);
        topic.run_via(&proxy.address, "produce --num-records 10").exits(0);
        topic.run_via(&proxy.address, "consume --group {t} --until-end").exits(0).reports([("consumed", 10)]);
        assert_eq!(topic.committed(), 10);
        assert_eq!(APIS.map(|api| proxy.versions(api).into_iter().max()), APIS.map(|api| Some(chosen(api))));
        // Fetch 13 needs topic ids, which come with Metadata 10.
        let fetch = if chosen(ApiKey::Metadata) < 10 { chosen(ApiKey::Fetch).min(12) } else { chosen(ApiKey::Fetch) };
        assert_eq!(proxy.versions(ApiKey::Fetch).into_iter().max(), Some(fetch));
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_broker_older_than_the_oldest_version_is_named_as_such() {
    let topic = shared_topic(1);
    let proxy = with_versions(|api| if api == ApiKey::Produce { 6 } else { i16::MAX }).before(&topic.brokers);
    topic.run_via(&proxy.address, "produce --num-records 1").exits(1).says("no version of Produce").says("Kafka 2.5");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_refusal_of_api_versions_is_read_as_version_0_and_asked_again() {
    let offer = ApiVersion::default().with_api_key(ApiKey::ApiVersions as i16).with_max_version(2);
    let refusal =
        ApiVersionsResponse::default().with_error_code(Code::UnsupportedVersion.code()).with_api_keys(vec![offer]);
    let mut body = Vec::new();
    frame::encode(&refusal, 0, &mut body).unwrap();
    let faults = Faults::default().reply(ApiKey::ApiVersions, move |frame| {
        (frame.request.header.version > 2).then(|| Verdict::Replace(body.clone().into()))
    });
    let topic = shared_topic(1);
    let proxy = faults.before(&topic.brokers);
    topic.run_via(&proxy.address, PRODUCE_LINES).input(numbered(&topic, 0..100)).exits(0);
    assert_holds_numbers(&topic, 100);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn the_bootstrap_list_is_asked_again_when_every_known_broker_is_gone() {
    const REBOOTSTRAP_REQUIRED: i16 = 129;
    let topic = shared_topic(1);
    let [old, new] = [(); 2].map(|()| Proxy::start(&topic.brokers, ()));
    let advertised = Arc::new(AtomicI32::new(old.port()));
    let current = advertised.clone();
    let faults = Faults::default().reply(ApiKey::Metadata, move |frame| {
        frame.edit(|reply: &mut MetadataResponse| match frame.nth {
            1 => reply.error_code = REBOOTSTRAP_REQUIRED,
            _ => reply.brokers[0].port = current.load(SeqCst),
        })
    });
    let bootstrap = faults.before(&topic.brokers);
    let mut producer = topic.run_via(&bootstrap.address, PRODUCE_LINES).input(numbered(&topic, 0..100));
    producer.runs_until("the first records are in", |_| topic.size() == 100);

    advertised.store(new.port(), SeqCst);
    drop(old);
    producer.input(numbered(&topic, 100..200)).exits(0);
    assert_holds_numbers(&topic, 200);
    assert_eq!(bootstrap.count(ApiKey::Produce), 0);
}

/// Needs a cluster of its own, whose settings it may change.
pub fn a_quota_slows_the_engine_and_ends_nothing_early(brokers: &str) {
    let topic = Topic::new(brokers, 1);
    let client = unique("throttled");
    admin::set_quota(brokers, &client, &["producer_byte_rate", "consumer_byte_rate"], Some(50e3));

    // Brokers average over ten seconds, so this is a few seconds more than the quota allows.
    let proxy = Faults::default().before(brokers);
    let options = format!("-X client.id={client} -X fetch.max.bytes=100000");
    let produced = topic.run_via(&proxy.address, &format!("produce --num-records 650 --record-size 1000 {options}"));
    produced.exits(0).reports([("acknowledged", 650), ("retries", 0)]);
    let consumed = topic.run_via(&proxy.address, &format!("consume --until-end --quiet {options}"));
    consumed.exits(0).reports([("consumed", 650)]);
    assert!(proxy.replies_to::<ProduceRequest>().iter().any(|reply| reply.throttle_time_ms > 0));
    assert!(proxy.replies_to::<FetchRequest>().iter().any(|reply| reply.throttle_time_ms > 0));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_router_with_a_backlog_aborts_nothing_under_a_quota() {
    let topic = Topic::routed(&crate::support::Kafka::shared().bootstrap, 2);
    admin::set_quota(&topic.brokers, &topic.name, &["producer_byte_rate"], Some(250e3));
    // The first ten seconds' worth pass at once. The rest takes longer than a transaction may.
    topic.run("produce --num-records 8000 --record-size 1000").exits(0);
    let run = topic.run(&format!("route --until-end -X client.id={topic} -X buffer.memory=33554432")).exits(0);
    run.reports([("routed", 8_000), ("transactions_aborted", 0)]);
    topic.assert_routed_once(8_000);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn records_that_expire_under_a_quota_are_never_sent() {
    let topic = shared_topic(1);
    admin::set_quota(&topic.brokers, &topic.name, &["producer_byte_rate"], Some(5e3));
    let proxy = Faults::default().before(&topic.brokers);
    let options = "-X client.id={t} -X compression.type=none -X delivery.timeout.ms=8000";
    // It is worth three minutes of the quota.
    let large = format!("{}\n", serde_json::json!({ "value": "x".repeat(900_000) }));
    let mut producer = topic.run_via(&proxy.address, &format!("produce --input - --format raw {options}")).input(large);
    producer.runs_until("the record is answered", |_| !proxy.replies_to::<ProduceRequest>().is_empty());
    assert!(proxy.replies_to::<ProduceRequest>()[0].throttle_time_ms > 60_000);

    let run = producer.input(numbered(&topic, 0..10)).exits(1);
    run.says("quota").reports([("acknowledged", 1), ("failed", 10), ("unknown", 0)]);
    assert_eq!((proxy.count(ApiKey::Produce), topic.size()), (1, 1));
}

#[test]
fn a_port_that_speaks_something_else_is_named_as_such() {
    let tls_alert = &b"\x15\x03\x03\x00\x02\x02\x50"[..];
    for (answer, diagnosis) in [(tls_alert, "TLS"), (b"HTTP/1.1 400 Bad Request\r\n\r\n", "does not speak Kafka")] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut consumer = engine(&format!("consume --topic t -b {}", listener.local_addr().unwrap()));
        let mut answered = Vec::new();
        wait_until("it gives up", || {
            if let Ok((mut stream, _)) = listener.accept() {
                let _ = stream.read(&mut [0; 1024]).and_then(|_| stream.write_all(answer));
                answered.push(stream);
            }
            consumer.has_ended()
        });
        consumer.exits(1).says(diagnosis).says("its listener matches");
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn localhost_reaches_a_broker_that_listens_only_on_ipv4() {
    let topic = shared_topic(1);
    let rename = |reply: &mut MetadataResponse| reply.brokers[0].host = text("localhost");
    let proxy = Faults::default().reply(ApiKey::Metadata, move |frame| frame.edit(rename)).before(&topic.brokers);
    topic.run_via(&format!("localhost:{}", proxy.port()), PRODUCE_LINES).input(numbered(&topic, 0..100)).exits(0);
    assert_holds_numbers(&topic, 100);
}

#[test]
fn too_little_lockable_memory_means_epoll_or_an_explanation() {
    let start = |driver: &str| {
        let arguments = format!("--num-records 500 --driver {driver} {} --report {{report}}", one_core());
        let mut command = limited_engine_command("-l 64");
        command.env_remove("OMS_DRIVER");
        Running::start(command, &arguments)
    };
    let fallback = start("auto").exits(0);
    assert_eq!(fallback.says("using epoll: io_uring").report["driver"], "epoll");
    assert_clean(&fallback, 500);
    start("io-uring").exits(1).says("io_uring").says("--driver epoll");
}
