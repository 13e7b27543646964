//! The verdict while brokers go down, on one start of three Apache Kafka nodes. The Java consumer is the judge.

use std::collections::BTreeSet;

use rustix::process::{Pid, Signal, kill_process, test_kill_process};

use super::{CLEAN, stamps};
use crate::support::admin::{is_in_sync, metadata, patiently};
use crate::support::{Kafka, Running, Topic, wait_until};

const LOAD: &str = "produce --verify --duration 1h --throughput 200 --record-size 20 \
                    -X drain.timeout.ms=200000 -X delivery.timeout.ms=280000";

#[test]
#[ignore = "needs Apache Kafka"]
fn the_verdict_is_right_through_failovers() {
    let kafka = Kafka::own("--nodes 3 --set auto.leader.rebalance.enable=false");
    a_rolling_restart_loses_nothing_and_shows_each_gap(&kafka);
    an_unclean_election_loses_exactly_what_java_cannot_find(&kafka);
}

/// Waits until every partition has taken more records.
fn await_progress(topic: &Topic, load: &mut Running) {
    let before = topic.ends();
    load.runs_until("records arrive", |_| topic.ends().iter().zip(&before).all(|(end, before)| *end > before + 20));
}

fn a_rolling_restart_loses_nothing_and_shows_each_gap(kafka: &Kafka) {
    let topic = Topic::new(&kafka.bootstrap, 6);
    let mut load = topic.run(LOAD);
    for node in 1..=3 {
        await_progress(&topic, &mut load);
        let pid = kafka.script(&format!("pid {node}")).exits(0).stdout.trim().parse().unwrap();
        let pid = Pid::from_raw(pid).unwrap();
        kill_process(pid, Signal::TERM).unwrap();
        wait_until("the node has shut down", || test_kill_process(pid).is_err());
        kafka.script(&format!("start {node}")).exits(0);
        wait_until("all replicas are in sync", || is_in_sync(&kafka.bootstrap));
    }
    await_progress(&topic, &mut load);
    let run = load.stop();
    run.reports(CLEAN).reports([("verified", topic.java_reads().len() as u64)]).says("could not be written for");
    let failover = &run.report["failover"];
    let partitions = |list: &str, is_counted: fn(&serde_json::Value) -> bool| {
        let counted = failover[list].as_array().unwrap().iter().filter(|entry| is_counted(entry));
        BTreeSet::from_iter(counted.map(|entry| entry["partition"].as_u64().unwrap()))
    };
    let all = BTreeSet::from_iter(0..6);
    assert_eq!(partitions("partitions", |gaps| gaps["unwritable_us"].as_u64() > Some(0)), all);
    assert_eq!(partitions("changes", |change| change["kind"] == "leader"), all);
    assert_eq!(partitions("changes", |change| change["kind"] == "isr"), all);
}

fn an_unclean_election_loses_exactly_what_java_cannot_find(kafka: &Kafka) {
    let topic = Topic::placed(&kafka.bootstrap, &[1, 2], "min.insync.replicas=1 unclean.leader.election.enable=true");
    // With ZooKeeper, a node that has just started knows of no topic.
    let described = || metadata(&kafka.bootstrap, Some(&topic.name)).topics.remove(0).partitions.pop();
    let partition = || patiently("a broker knows the topic", described);
    let mut load = topic.run(&format!("{LOAD} -X acks=1"));
    await_progress(&topic, &mut load);
    kafka.script("kill 2").exits(0);
    wait_until("the follower has left the ISR", || partition().isr_nodes.len() == 1);
    await_progress(&topic, &mut load);
    kafka.script("kill 1").exits(0);
    kafka.script("start 2").exits(0);
    wait_until("the follower leads", || partition().leader_id == 2);
    await_progress(&topic, &mut load);
    load.signal(Signal::TERM);
    let run = load.exits(1);
    run.reports([("failed", 0), ("unknown", 0)]).says("FAILED");

    let records = topic.java_reads();
    let found = stamps(&records);
    let absent = Vec::from_iter((0..run.count("acknowledged")).filter(|sequence| !found.contains(&(0, 0, *sequence))));
    let range = |range: &serde_json::Value| range["first"].as_u64().unwrap()..=range["last"].as_u64().unwrap();
    assert!(absent.len() > 20);
    assert_eq!(Vec::from_iter(run.report["missing"].as_array().unwrap().iter().flat_map(range)), absent);
    run.reports([("lost", absent.len() as u64), ("duplicated", (records.len() - found.len()) as u64)]);
}
