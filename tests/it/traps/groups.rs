//! Consumer groups, shared with Java's members where the two must understand each other.

use std::collections::BTreeSet;
use std::io::Read;
use std::time::Duration;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::*;
use oms_protocol::code::Code;
use serde_json::Value;

use super::{printed_numbers, shared_topic, write_numbers};
use crate::support::admin::{ask, text};
use crate::support::faults::{Faults, STALL};
use crate::support::judge::as_text;
use crate::support::proxy::Verdict;
use crate::support::{Kafka, Running, Topic, engine_command};

const MEMBER: &str = "consume --format raw --group {t}";

fn java_member(topic: &Topic, assignor: &str) -> Running {
    let class = format!("org.apache.kafka.clients.consumer.{assignor}");
    let options = format!("-X partition.assignment.strategy={class} -X heartbeat.interval.ms=200");
    Kafka::shared().judge(&format!("member --topic {topic} --group {topic} --seconds 900 {options}"))
}

#[track_caller]
fn await_members(topic: &Topic, member: &mut Running, count: usize) {
    member.runs_until(&format!("the group has {count} members"), |_| topic.members() == Some(count));
}

fn last_assignment(java: &Running) -> Option<usize> {
    let lines = java.stdout();
    lines.lines().rev().find_map(|line| Some(serde_json::from_str::<Value>(line).ok()?["assigned"].as_array()?.len()))
}

/// Whoever joins first leads, and so makes the assignments that the other must understand.
fn assert_shares_a_group_with_java(ours: &str, javas: &str) {
    for is_java_first in [true, false] {
        let topic = shared_topic(4);
        let start_ours = || topic.run(&format!("{MEMBER} -X partition.assignment.strategy={ours}"));
        let mut first = if is_java_first { java_member(&topic, javas) } else { start_ours() };
        write_numbers(&topic, 0..100);
        first.runs_until("it has read all", |_| topic.committed() == 100);
        let second = if is_java_first { start_ours() } else { java_member(&topic, javas) };
        let (mut java, mut engine) = if is_java_first { (first, second) } else { (second, first) };

        java.runs_until("Java has half", |java| last_assignment(java) == Some(2) && topic.members() == Some(2));
        write_numbers(&topic, 100..200);
        engine.runs_until("both have read their halves", |_| topic.committed() == 200);
        let mut numbers = printed_numbers(&engine.stop());
        assert_eq!(numbers.len(), if is_java_first { 50 } else { 150 });

        write_numbers(&topic, 200..300);
        java.runs_until("Java has taken over", |_| topic.committed() == 300);
        let lines = java.exits(0).lines();
        numbers.extend(lines.iter().filter_map(|line| as_text(line["value"].as_str()?).parse::<usize>().ok()));
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..300));
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_group_is_shared_with_java_under_range() {
    assert_shares_a_group_with_java("range", "RangeAssignor");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_group_is_shared_with_java_under_roundrobin() {
    assert_shares_a_group_with_java("roundrobin", "RoundRobinAssignor");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_group_is_shared_with_java_under_cooperative_sticky() {
    assert_shares_a_group_with_java("cooperative-sticky", "CooperativeStickyAssignor");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_static_member_returns_from_a_crash_without_a_rebalance_and_leaves_on_a_clean_exit() {
    let topic = shared_topic(4);
    let proxy = Faults::default().before(&topic.brokers);
    let start =
        |name| topic.run_via(&proxy.address, &format!("{MEMBER} --instance {name} -X session.timeout.ms=600000"));
    let generation = || proxy.replies_to::<JoinGroupRequest>().iter().map(|reply| reply.generation_id).max();
    let mut steady = start("a");
    let mut crashing = start("b");
    await_members(&topic, &mut steady, 2);
    write_numbers(&topic, 0..100);
    crashing.runs_until("both have read their halves", |_| topic.committed() == 100);
    let before = generation();

    drop(crashing);
    let mut restarted = start("b");
    write_numbers(&topic, 100..200);
    restarted.runs_until("both have read their halves", |_| topic.committed() == 200);
    assert_eq!(generation(), before);
    restarted.stop().reports([("consumed", 50)]);
    await_members(&topic, &mut steady, 1);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn routers_join_and_leave_while_transactions_are_open() {
    for assignor in ["range", "cooperative-sticky"] {
        let topic = Topic::routed(&Kafka::shared().bootstrap, 4);
        // The interval is so long that only a rebalance or a stop ends a transaction.
        let options = "-X commit.interval.ms=500000 -X transaction.timeout.ms=600000";
        let start =
            |name| topic.run(&format!("route --instance {name} {options} -X partition.assignment.strategy={assignor}"));
        let producer = topic.run("produce --duration 1h --throughput 300 --record-size 20 --keys 100");
        let mut router = start("a");
        for name in ["b", "c"] {
            let outputs = topic.outputs_size();
            router.runs_until("a transaction is open", |_| topic.outputs_size() > outputs + 100);
            let mut next = start(name);
            await_members(&topic, &mut next, 2);
            std::mem::replace(&mut router, next).stop();
            await_members(&topic, &mut router, 1);
        }
        let produced = producer.stop().count("acknowledged");
        router.stop();
        topic.run("route --until-end").exits(0);
        topic.assert_routed_once(produced);
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn an_offset_that_a_reply_leaves_out_is_not_taken_for_none() {
    let topic = shared_topic(2);
    write_numbers(&topic, 0..100);
    topic.run(&format!("{MEMBER} --until-end")).exits(0);
    write_numbers(&topic, 100..120);
    let faults = Faults::default().reply(ApiKey::OffsetFetch, |frame| {
        frame.edit(|reply: &mut OffsetFetchResponse| match frame.nth {
            1 => (reply.error_code, reply.topics) = (Code::CoordinatorLoadInProgress.code(), Vec::new()),
            2 => reply.topics.clear(),
            3 | 4 => _ = reply.topics[0].partitions.pop(),
            _ => {}
        })
    });
    let proxy = faults.before(&topic.brokers);
    let run = topic.run_via(&proxy.address, &format!("{MEMBER} --until-end")).exits(0);
    assert_eq!((printed_numbers(&run), proxy.strikes()), ((100..120).collect(), 4));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_coordinator_that_moves_is_found_again_however_often() {
    let topic = shared_topic(2);
    write_numbers(&topic, 0..100);
    let faults = Faults::default()
        .reply(ApiKey::FindCoordinator, |frame| {
            let unavailable =
                |reply: &mut FindCoordinatorResponse| reply.error_code = Code::CoordinatorNotAvailable.code();
            (frame.nth <= 30).then(|| frame.edit(unavailable))?
        })
        .request(ApiKey::JoinGroup, |frame| (frame.nth == 1).then_some(Verdict::Cut))
        .reply(ApiKey::SyncGroup, |frame| (frame.nth == 1).then_some(Verdict::Cut))
        .reply(ApiKey::OffsetCommit, |frame| {
            let moved = |reply: &mut OffsetCommitResponse| {
                reply.topics[0].partitions[0].error_code = Code::NotCoordinator.code()
            };
            (frame.nth <= 3).then(|| frame.edit(moved))?
        });
    let proxy = faults.before(&topic.brokers);
    let run = topic.run_via(&proxy.address, &format!("{MEMBER} --until-end -X retry.backoff.max.ms=20")).exits(0);
    assert_eq!((printed_numbers(&run), topic.committed()), ((0..100).collect(), 100));
    assert!(proxy.count(ApiKey::FindCoordinator) >= 30 + 2 + 3);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_join_may_take_longer_than_other_requests() {
    let topic = shared_topic(1);
    write_numbers(&topic, 0..10);
    let slow = Verdict::Delay(Duration::from_secs(4));
    let faults = Faults::default().reply(ApiKey::JoinGroup, move |frame| {
        (frame.decode::<JoinGroupResponse>().error_code == 0).then(|| slow.clone())
    });
    let proxy = faults.before(&topic.brokers);
    let command = format!("{MEMBER} --until-end -X request.timeout.ms=3000 -X session.timeout.ms=60000");
    topic.run_via(&proxy.address, &command).exits(0).reports([("consumed", 10)]);
    let codes: Vec<_> = proxy.replies_to::<JoinGroupRequest>().iter().map(|reply| reply.error_code).collect();
    assert!(codes.ends_with(&[Code::MemberIdRequired.code(), 0]) && proxy.strikes() == 1, "{codes:?}");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn heartbeats_go_on_while_a_fetch_is_unanswered() {
    let topic = shared_topic(1);
    let proxy = Faults::default().reply(ApiKey::Fetch, |_| STALL).before(&topic.brokers);
    let options = "-X heartbeat.interval.ms=50 -X request.timeout.ms=600000";
    let mut member = topic.run_via(&proxy.address, &format!("{MEMBER} {options}"));
    member.runs_until("a fetch is held up", |_| proxy.strikes() > 0);
    let beats = proxy.count(ApiKey::Heartbeat);
    member.runs_until("it has beaten", |_| proxy.count(ApiKey::Heartbeat) > beats + 5);
    member.stop();
    assert_eq!(proxy.count(ApiKey::Fetch), 1);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn partitions_that_are_added_are_written_and_read() {
    let mut topic = shared_topic(1);
    let alert = "-X metadata.max.age.ms=100";
    let mut readers = [MEMBER, "consume --format raw"].map(|command| topic.run(&format!("{command} {alert}")));
    let mut producer =
        topic.run(&format!("produce --format raw --duration 1h --throughput 200 --record-size 8 --keys 100 {alert}"));
    readers.iter_mut().for_each(|reader| reader.runs_until_it_prints(1));

    let grown = CreatePartitionsTopic::default().with_name(text(&topic.name)).with_count(3).with_assignments(None);
    ask(&topic.brokers, 2, &CreatePartitionsRequest::default().with_topics(vec![grown]).with_timeout_ms(60_000))
        .unwrap();
    topic.partitions = 3;
    producer.runs_until("it writes to every partition", |_| !topic.ends().contains(&0));

    let produced = producer.stop().count("acknowledged") as usize;
    for mut reader in readers {
        reader.runs_until_it_prints(produced);
        let lines = reader.stop().lines();
        let places =
            BTreeSet::from_iter(lines.iter().map(|line| (line["partition"].as_u64(), line["offset"].as_u64())));
        assert_eq!((lines.len(), places.len()), (produced, produced));
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_member_killed_with_its_output_blocked_has_committed_only_what_it_wrote() {
    let topic = shared_topic(1);
    let proxy = Faults::default().before(&topic.brokers);
    let command = format!("{MEMBER} -X heartbeat.interval.ms=50");
    let mut member = Running::piped(engine_command(), &topic.arguments(&proxy.address, &command));
    write_numbers(&topic, 0..10);
    member.runs_until("it has committed", |_| topic.committed() == 10);
    write_numbers(&topic, 10..5_000);
    let beats = proxy.count(ApiKey::Heartbeat);
    member.runs_until("several commits were due", |_| proxy.count(ApiKey::Heartbeat) > beats + 20);

    let mut pipe = member.child.stdout.take().unwrap();
    let mut written = String::new();
    drop(member);
    pipe.read_to_string(&mut written).unwrap();
    let lines = written.matches('\n').count() as u64;
    assert!(lines < 5_000 && topic.committed() <= lines, "{lines} lines were written");
}
