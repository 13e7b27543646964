//! Two groups that route one input, and so share its error topic.

use serde_json::json;

use super::{audit, recreate, route, write};
use crate::support::{Kafka, Topic, embedded};

/// Group `a` fails on the keys `both` and `only-a`, and group `b` on `both` and `only-b`.
const RULES_A: &str = "--format raw --route key==fine:{t}.high --route key==only-b:{t}.high";
const RULES_B: &str = "--format raw --route key==fine:{t}.low --route key==only-a:{t}.low";

fn fill(topic: &Topic) {
    write(topic, ["fine", "both", "only-a", "only-b"].map(|key| json!({ "key": key, "value": "" })));
}

/// Replays, and asserts how many letters went back and how many were left out.
#[track_caller]
fn replay(topic: &Topic, sent: u64, left_out: u64) -> String {
    let run = topic.run("replay").exits(0);
    run.reports([("routed", sent), ("dropped", left_out)]);
    topic.await_markers();
    run.stderr
}

#[test]
#[ignore = "needs Apache Kafka"]
fn each_group_passes_its_audit_and_a_record_is_replayed_once() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 2);
    fill(&topic);
    route(&topic, "{t}-a", RULES_A);
    route(&topic, "{t}-b", RULES_B);
    for (group, rules) in [("a", RULES_A), ("b", RULES_B)] {
        let run = audit(&topic, &format!("--group {{t}}-{group} {rules}")).exits(0);
        run.reports([("verified", 4), ("other_groups", 2)]);
    }
    audit(&topic, RULES_A).exits(2).says("Name one group by --group");

    assert!(replay(&topic, 3, 1).contains("Every group reads it again"));
    replay(&topic, 0, 0);
    let replayed = topic.java_reads().into_iter().filter(|record| record.header("oms.source").is_some());
    let mut keys = Vec::from_iter(replayed.map(|record| {
        assert_eq!(record.header("oms.error.group"), None);
        record.key.unwrap()
    }));
    keys.sort();
    assert_eq!(keys, ["both", "only-a", "only-b"].map(hex::encode));
}

#[test]
fn a_group_that_fails_after_the_replay_gets_the_same_copy() {
    let (_broker, b) = embedded();
    let topic = Topic::routed(&b, 1);
    fill(&topic);
    route(&topic, "a", RULES_A);
    replay(&topic, 2, 0);
    // It fails on `only-b`, and on both the original and the copy of `both`.
    route(&topic, "b", RULES_B);
    replay(&topic, 2, 1);
}

#[test]
fn a_letter_is_no_repeat_if_the_input_was_made_again() {
    let (_broker, b) = embedded();
    let mut topic = Topic::routed(&b, 1);
    // The second round restores the very same record, and the third has another one at its offset.
    for (group, timestamp) in [("a", 1_000), ("a", 1_000), ("b", 2_000)] {
        topic = recreate(topic);
        write(&topic, [json!({ "key": "both", "value": "", "timestamp": timestamp })]);
        route(&topic, group, &format!("{RULES_A} --start-over"));
        replay(&topic, 1, 0);
    }
}

#[test]
fn letters_that_name_no_group_are_replayed_once_too() {
    let (_broker, b) = embedded();
    let topic = Topic::routed(&b, 1);
    let letter = |offset| {
        let source = json!({ "name": "oms.source", "value": format!("{topic}:0:{offset}") });
        json!({ "timestamp": 1_000, "value": "", "headers": [{ "name": "oms.error.cause", "value": "panic" }, source] })
    };
    write(&topic.outputs[3], [0, 1, 0, 1, 2].map(letter));
    replay(&topic, 3, 2);
}
