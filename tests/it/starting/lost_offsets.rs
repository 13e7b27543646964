//! A group without offsets may be new, or may have lost them. Deleting a group does what their expiry does.

use std::time::SystemTime;

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use kafka_protocol::messages::{
    ApiKey, DeleteGroupsRequest, LeaveGroupRequest, OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest,
    OffsetFetchResponse,
};
use oms_engine::ErrorKind;
use rustix::process::Signal;
use serde_json::json;

use super::{TO_HIGH, run, source, write};
use crate::flow::assert_clean;
use crate::support::admin::{ask, text};
use crate::support::faults::{Faults, Switch};
use crate::support::proxy::Verdict;
use crate::support::{Finished, Kafka, Topic, embedded, engine, one_core, wait_until};

const DAY_MS: u64 = 86_400_000;

fn delete_group(topic: &Topic, group: &str) {
    topic.await_markers();
    topic.outputs.iter().for_each(Topic::await_markers);
    let request = DeleteGroupsRequest::default().with_groups_names(vec![text(group)]);
    wait_until("the group is deleted", || ask(&topic.brokers, 2, &request).unwrap().results[0].error_code == 0);
}

fn remove_member(topic: &Topic, instance: &str) {
    let member = MemberIdentity::default().with_group_instance_id(Some(text(&format!("{topic}-{instance}-0"))));
    let removal = LeaveGroupRequest::default().with_group_id(text(&topic.name)).with_members(vec![member]);
    assert_eq!(ask(&topic.brokers, 3, &removal).unwrap().members[0].error_code, 0);
}

fn routed(partitions: usize) -> Topic {
    let topic = Topic::routed(&Kafka::shared().bootstrap, partitions);
    write(&topic, &["a", "b", "c"]);
    assert_sure(topic.run(TO_HIGH).exits(0).reports([("routed", 3 * partitions as u64)]));
    topic
}

#[track_caller]
fn assert_sure(run: &Finished) {
    assert!(!run.stderr.contains("has no offset"), "{}", run.stderr);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_group_that_has_lost_its_offsets_routes_nothing_again_unless_told_to() {
    let topic = routed(2);
    // Other people's records bury the copies.
    write(&topic.outputs[0], &["other"; 200]);
    delete_group(&topic, &topic.name);
    let size = topic.outputs_size();

    topic.run(TO_HIGH).exits(1).says(&format!("no offset for {topic}-0")).says("offset 2").says("--start-over");
    let library = source(&topic).sink(&topic.outputs[0].name);
    let refusal = run(library.clone(), &topic).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Refused);
    assert!(refusal.remedy().contains("start_over"), "{refusal}");
    assert_eq!(topic.outputs_size(), size);

    assert_eq!(run(library.start_over(), &topic), Ok(6));
    topic.run(&format!("{TO_HIGH} --start-over")).exits(0).reports([("routed", 0)]);

    delete_group(&topic, &topic.name);
    write(&topic, &["d"]);
    topic.run(&format!("{TO_HIGH} -X auto.offset.reset=latest")).exits(0).says("is skipped").reports([("routed", 0)]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn an_offset_past_the_end_of_its_log_stops_the_router_unless_it_is_told_to_start_over() {
    let topic = routed(1);
    topic.outputs[0].await_markers();
    let partitions = vec![OffsetCommitRequestPartition::default().with_committed_offset(10)];
    let topics = vec![OffsetCommitRequestTopic::default().with_name(text(&topic.name)).with_partitions(partitions)];
    let request = OffsetCommitRequest::default().with_group_id(text(&topic.name)).with_topics(topics);
    wait_until("the offset is set", || ask(&topic.brokers, 7, &request).is_some() && topic.committed() == 10);

    let command = "route --format raw --route default:{t}.high";
    topic.run(command).exits(1).says(&format!("offset 10 is out of range in {topic}-0")).says("--start-over");
    topic.run(TO_HIGH).exits(1).says("offset 10 is out of range");
    topic
        .run("consume --format raw --group {t} --until-end -X auto.offset.reset=none")
        .exits(1)
        .says("no usable offset");
    engine(&format!("groups lag {topic} -b {}", topic.brokers)).exits(0).says("is past the end of");
    assert_eq!(topic.outputs[0].java_reads().len(), 3);
    let mut router = topic.run(&format!("{command} --start-over"));
    router.runs_until("it has routed again", |_| topic.committed() == 3);
    router.stop().says("goes back to offset 0").reports([("routed", 3)]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn copies_are_found_under_append_times_that_are_before_their_own() {
    let brokers = &Kafka::shared().bootstrap;
    let mut topic = Topic::new(brokers, 1);
    for route in ["high", "errors"] {
        topic.outputs.push(Topic::named(
            &format!("{topic}.{route}"),
            brokers,
            1,
            "message.timestamp.type=LogAppendTime",
        ));
    }
    let in_half_an_hour = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 + DAY_MS / 48;
    topic.java_writes("", [json!({ "value": "00", "timestamp": in_half_an_hour })]);
    topic.run(TO_HIGH).exits(0).reports([("routed", 1)]);
    delete_group(&topic, &topic.name);
    topic.run(TO_HIGH).exits(1).says("already holds");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_copy_whose_source_offset_is_now_a_marker_stops_no_one() {
    let mut topic = routed(1);
    let outputs = std::mem::take(&mut topic.outputs);
    let mut topic = topic.recreate();
    topic.outputs = outputs;
    wait_until("the old offsets are gone", || topic.committed() == 0);
    let steer = |step| json!({ "transaction": step, "id": topic.name });
    let record = json!({ "transaction_id": topic.name, "value": "00" });
    topic.java_writes("", [steer("begin"), record.clone(), record, steer("commit")]);
    topic.await_markers();
    topic.run(TO_HIGH).exits(0).reports([("routed", 2)]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn one_lost_offset_is_noticed_and_an_offset_that_has_just_come_is_not_taken_for_lost() {
    let topic = routed(2);
    topic.outputs[0].await_markers();
    // As if another process had committed its first transaction just after this one had asked.
    let proxy = Faults::default()
        .reply(ApiKey::OffsetFetch, |frame| {
            (frame.nth <= 2).then_some(())?;
            frame.edit(|reply: &mut OffsetFetchResponse| {
                reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions).for_each(|it| it.committed_offset = -1);
            })
        })
        .before(&topic.brokers);
    assert_sure(topic.run_via(&proxy.address, TO_HIGH).exits(0).reports([("routed", 0)]));

    let second = OffsetDeleteRequestTopic::default()
        .with_name(text(&topic.name))
        .with_partitions(vec![OffsetDeleteRequestPartition::default().with_partition_index(1)]);
    let request = OffsetDeleteRequest::default().with_group_id(text(&topic.name)).with_topics(vec![second]);
    wait_until("the offset is deleted", || ask(&topic.brokers, 0, &request).is_some() && topic.committed() == 3);
    topic.run(TO_HIGH).exits(1).says(&format!("no offset for {topic}-1"));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn aborted_copies_and_those_of_an_earlier_input_stop_no_one() {
    let mut topic = Topic::routed(&Kafka::shared().bootstrap, 1);
    let written = topic.java_writes("", ["a", "b"].map(|value| json!({ "value": hex::encode(value) })));
    let headers = [["oms.source".to_owned(), hex::encode(format!("{topic}:0:0"))]];
    let id = format!("{topic}-java");
    let copy = json!({ "transaction_id": id, "timestamp": written[0].timestamp, "headers": headers });
    let steer = |step| json!({ "transaction": step, "id": id });
    topic.outputs[0].java_writes("", [steer("begin"), copy, steer("abort")]);
    topic.outputs[0].await_markers();
    assert_sure(topic.run(TO_HIGH).exits(0).reports([("routed", 2)]));

    let outputs = std::mem::take(&mut topic.outputs);
    let mut topic = topic.recreate();
    topic.outputs = outputs;
    wait_until("the old offsets are gone", || topic.committed() == 0);
    write(&topic, &["a", "b", "c"]);
    assert_sure(topic.run(TO_HIGH).exits(0).reports([("routed", 3)]));

    delete_group(&topic, &topic.name);
    topic.run(TO_HIGH).exits(1).says("--start-over");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_second_group_starts_beside_the_dead_letters_of_the_first() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 1);
    write(&topic, &["{}", "junk"]);
    let route = |group: &str, output: &str| {
        let options = format!("--until-end --format json --report {{report}} -b {} {}", topic.brokers, one_core());
        engine(&format!("route --from {topic} --group {topic}-{group} --route default:{topic}.{output} {options}"))
    };
    route("first", "high").exits(0).reports([("routed", 1), ("dead_lettered", 1)]);
    topic.outputs[3].await_markers();
    assert_sure(route("second", "low").exits(0).reports([("routed", 1), ("dead_lettered", 1)]));

    // Its own dead letters do count, here beside an output that is new.
    delete_group(&topic, &format!("{topic}-second"));
    route("second", "normal").exits(1).says(&format!("'{topic}.errors' already holds"));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_router_that_returns_to_its_group_goes_on_only_if_the_offsets_are_still_there() {
    let topic = routed(1);
    let mut router = topic.run("route --format raw --route default:{t}.high --instance a");
    write(&topic, &["d"]);
    router.runs_until("it has routed", |_| topic.committed() == 4);

    remove_member(&topic, "a");
    write(&topic, &["e"]);
    router.runs_until("it is back and has routed", |_| topic.committed() == 5);

    router.signal(Signal::STOP);
    remove_member(&topic, "a");
    delete_group(&topic, &topic.name);
    router.signal(Signal::CONT);
    router.exits(1).says("lost its offset").says("--start-over");
    assert_eq!(topic.committed(), 0);
    assert_eq!(topic.outputs[0].java_reads().len(), 5);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn offsets_that_are_lost_between_the_check_and_the_first_join_stop_the_router() {
    let topic = routed(1);
    let no_joins = Switch::default();
    no_joins.turn(true);
    let proxy =
        Faults::default().request(ApiKey::JoinGroup, no_joins.guard(|_| Some(Verdict::Cut))).before(&topic.brokers);
    let mut router = topic.run_via(&proxy.address, TO_HIGH);
    router.runs_until("it tries to join", |_| proxy.strikes() > 0);
    delete_group(&topic, &topic.name);
    no_joins.turn(false);
    router.exits(1).says("lost its offset");
    assert_eq!(topic.outputs[0].java_reads().len(), 3);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_router_that_stood_by_knows_of_the_offsets_that_others_committed() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 1);
    let command = "route --format raw --route default:{t}.high -X partition.assignment.strategy=range --instance";
    // Both pass their checks before there is any offset, and the range assignor prefers the first.
    let no_joins = Switch::default();
    no_joins.turn(true);
    let proxy =
        Faults::default().request(ApiKey::JoinGroup, no_joins.guard(|_| Some(Verdict::Cut))).before(&topic.brokers);
    let mut standby = topic.run_via(&proxy.address, &format!("{command} b"));
    standby.runs_until("it tries to join", |_| proxy.strikes() > 0);
    let mut active = topic.run(&format!("{command} a"));
    write(&topic, &["a", "b", "c"]);
    active.runs_until("it has routed", |_| topic.committed() == 3);
    no_joins.turn(false);
    standby.runs_until("it has been told of the offset", |_| {
        let topics = proxy.replies_to::<OffsetFetchRequest>().into_iter().flat_map(|reply| reply.topics);
        topics.flat_map(|topic| topic.partitions).any(|found| found.committed_offset == 3)
    });
    let heartbeats = proxy.count(ApiKey::Heartbeat);
    standby.runs_until("it has read that answer", |_| proxy.count(ApiKey::Heartbeat) > heartbeats + 1);

    standby.signal(Signal::STOP);
    active.stop();
    remove_member(&topic, "b");
    delete_group(&topic, &topic.name);
    standby.signal(Signal::CONT);
    standby.exits(1).says("lost its offset");
    assert_eq!(topic.outputs[0].java_reads().len(), 3);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn computed_outputs_are_looked_into_if_rules_name_them() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 1);
    write(&topic, &[r#"{"to": "low"}"#]);
    let command = "route --until-end --format json --route default:{t}.{body.to}";
    assert_sure(topic.run(command).exits(0).reports([("routed", 1)]));
    delete_group(&topic, &topic.name);
    topic.run(command).exits(1).says(&format!("'{topic}.low' already holds"));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_computed_output_that_only_late_records_name_is_found_and_another_groups_is_left_out() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 1);
    write(&topic, &[vec!["{}"; 900], vec![r#"{"to": "low"}"#; 5]].concat());
    let other = format!("route --from {topic} --group {topic}-other --route default:{topic}.high --format raw");
    engine(&format!("{other} --until-end -b {} {}", topic.brokers, one_core())).exits(0);
    topic.outputs[0].await_markers();

    let command = "route --until-end --format json --route body.to:{t}.{body.to} --route default:drop";
    assert_sure(topic.run(command).exits(0).reports([("routed", 5)]));
    delete_group(&topic, &topic.name);
    topic.run(command).exits(1).says(&format!("'{topic}.low' already holds"));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_replay_that_has_lost_its_offsets_sends_nothing_back_again() {
    let brokers = &Kafka::shared().bootstrap;
    let mut topic = Topic::configured(brokers, 1, "retention.ms=-1");
    topic.outputs.push(Topic::named(&format!("{topic}.errors"), brokers, 1, "retention.ms=-1"));
    let long_ago = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 - 10 * DAY_MS;
    topic.outputs[0].java_writes("", [json!({ "value": "00", "timestamp": long_ago })]);
    let group = format!("{topic}.replay");

    assert_sure(topic.run("replay -X auto.offset.reset=latest").exits(0).reports([("routed", 1)]));
    write(&topic, &["other"; 100]);
    delete_group(&topic, &group);
    topic.run("replay -X auto.offset.reset=none").exits(1).says("already holds").says("--start-over");

    // Now the copy lies beyond what is read.
    topic.run("produce --num-records 70 --record-size 500000").exits(0);
    topic.run("replay").exits(1).says("too many other records").says("--start-over");
    topic.run("replay --start-over").exits(0).reports([("routed", 1)]);
}

#[test]
fn the_flow_a_dry_run_a_verdict_and_an_audit_read_from_the_start_under_any_reset_policy() {
    let (_broker, brokers) = embedded();
    let topic = Topic::routed(&brokers, 2);
    topic.fill(10);
    for policy in ["latest", "none"] {
        let options = format!("-b {brokers} -X auto.offset.reset={policy} {}", one_core());
        assert_eq!(engine(&format!("route --from {topic} --dry-run {options}")).exits(0).lines().len(), 10);
        assert_clean(&engine(&format!("--num-records 500 --report {{report}} {options}")).exits(0), 500);
        let reset = format!("-X auto.offset.reset={policy}");
        let other = Topic::routed(&brokers, 2);
        other.run(&format!("produce --verify --num-records 10 {reset}")).exits(0).reports([("verified", 10)]);
        other.run("route --until-end").exits(0);
        engine(&format!("audit --from {other} --group {other} -b {brokers} {reset} --report {{report}}"))
            .exits(0)
            .reports([("verified", 10)]);
    }
}
