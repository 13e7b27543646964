//! `client.rack` on three nodes. The brokers' own metrics say who served, and Java judges what was routed.

use kafka_protocol::messages::{ApiKey, FetchRequest, FetchResponse};
use oms_protocol::code::Code;

use super::{printed_numbers, write_numbers};
use crate::chaos::QUICK_FAILOVER;
use crate::support::faults::Faults;
use crate::support::{Kafka, Topic, admin, wait_until};

/// Node 1 leads, and node 3 is in the client's rack.
const REPLICAS: [i32; 3] = [1, 2, 3];
const IN_RACK: &str = "-X client.rack=rack-3";

#[test]
#[ignore = "needs Apache Kafka"]
fn on_three_nodes_with_racks() {
    let kafka = Kafka::own(&format!("--nodes 3 --racks {QUICK_FAILOVER}"));
    an_offset_that_a_follower_refuses_is_read_from_the_leader(&kafka);
    a_router_reads_from_its_follower_and_outlives_it(&kafka);
    // It is here to save the start of another three nodes.
    crate::waiting::a_router_whose_output_lacks_replicas_in_sync_says_so(&kafka.bootstrap);
}

/// The bytes of `topic` that each of `nodes` has sent to consumers. Replication is counted apart.
fn bytes_out<const N: usize>(kafka: &Kafka, topic: &Topic, nodes: [i32; N]) -> [u64; N] {
    let printed = kafka.metrics(&format!("bytes-out={topic}"), &nodes);
    Vec::from_iter(printed.lines().map(|line| line.parse().unwrap())).try_into().unwrap()
}

/// A leader names only followers that are in sync, and that it has seen reach the offset.
fn await_followers(kafka: &Kafka) {
    wait_until("all replicas are in sync", || admin::is_in_sync(&kafka.bootstrap));
}

fn an_offset_that_a_follower_refuses_is_read_from_the_leader(kafka: &Kafka) {
    let topic = Topic::placed(&kafka.bootstrap, &REPLICAS, "min.insync.replicas=3");
    write_numbers(&topic, 0..300);
    await_followers(kafka);
    let follower = kafka.bootstrap.split(',').nth(2).unwrap().to_owned();
    let faults = Faults::default().reply(ApiKey::Fetch, move |frame| {
        let request: FetchRequest = frame.request.decode(&frame.request.body);
        let is_midway = request.topics.iter().any(|topic| topic.partitions[0].fetch_offset >= 100);
        (is_midway && frame.request.broker.to_string() == follower).then_some(())?;
        frame.edit(|reply: &mut FetchResponse| {
            let answer = &mut reply.responses[0].partitions[0];
            answer.error_code = Code::OffsetOutOfRange.code();
            answer.records = None;
        })
    });
    let proxy = faults.before(&kafka.bootstrap);
    let command = format!("consume --format raw --until-end -X fetch.max.bytes=1 {IN_RACK}");
    let run = topic.run_via(&proxy.address, &command).exits(0);
    run.says("broker 3, answered OFFSET_OUT_OF_RANGE").reports([("skipped_offsets", 0)]);
    assert_eq!(printed_numbers(&run), Vec::from_iter(0..300));
}

fn a_router_reads_from_its_follower_and_outlives_it(kafka: &Kafka) {
    let mut topic = Topic::placed(&kafka.bootstrap, &REPLICAS, "");
    let output = |route| Topic::named(&format!("{topic}.{route}"), &kafka.bootstrap, 1, "");
    topic.outputs = ["high", "normal", "low", "errors"].map(output).into();
    topic.fill(2_000);
    await_followers(kafka);
    // The follower's term outlasts the test, so only its death can end it.
    let options = format!("{IN_RACK} -X metadata.max.age.ms=3600000 -X fetch.max.bytes=4096");
    let mut router = topic.run(&format!("route {options}"));
    router.runs_until("all is routed", |_| topic.committed() == 2_000);
    let [leader, other, follower] = bytes_out(kafka, &topic, REPLICAS);
    assert!(leader == 0 && other == 0 && follower > 0, "{leader}, {other} and {follower} bytes");

    let load = topic.run("produce --num-records 4000 --throughput 1000 --record-size 20 --keys 1000");
    router.runs_until("the load is being routed", |_| topic.committed() > 2_000);
    kafka.script("kill 3").exits(0);
    load.exits(0);
    // However late the kill came, these can only come from the leader.
    topic.fill(500);
    router.runs_until("all is routed without the follower", |_| topic.committed() == 6_500);
    router.stop().says("from its leader");
    let [leader, other] = bytes_out(kafka, &topic, [1, 2]);
    assert!(leader > 0 && other == 0, "{leader} and {other} bytes");
    topic.assert_routed_once(6_500);
}
