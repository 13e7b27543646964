//! `audit`, and what `replay` does where groups share an error topic.

mod forged;
mod groups;
mod identity;
mod ranges;
mod transactions;

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use crate::support::{Finished, Running, Topic, engine, one_core};

/// The options of a router that passes any record on to `T.low`.
const TO_LOW: &str = "--format raw --route default:{t}.low";

/// Audits `topic`, for which `{t}` stands in `options`.
fn audit(topic: &Topic, options: &str) -> Running {
    engine(
        &format!("audit -b {} --from {{t}} --report {{report}} {options}", topic.brokers).replace("{t}", &topic.name),
    )
}

/// Routes `topic` to its end in `group`.
fn route(topic: &Topic, group: &str, options: &str) -> Finished {
    let command =
        format!("route -b {} --from {{t}} --group {group} --until-end {options} {}", topic.brokers, one_core());
    let run = engine(&command.replace("{t}", &topic.name)).exits(0);
    topic.outputs.iter().for_each(Topic::await_markers);
    run
}

/// Writes records, given as `consume --format raw` prints them.
fn write(topic: &Topic, lines: impl IntoIterator<Item = Value>) {
    let lines = String::from_iter(lines.into_iter().map(|line| format!("{line}\n")));
    topic.run("produce --format raw --input -").input(lines).exits(0);
}

/// Makes the input again, and keeps its outputs.
fn recreate(mut topic: Topic) -> Topic {
    let outputs = std::mem::take(&mut topic.outputs);
    let mut topic = topic.recreate();
    topic.outputs = outputs;
    topic
}

fn minutes_ago(minutes: i64) -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64 - 60_000 * minutes
}

#[track_caller]
fn assert_prints(run: &Finished, text: &str) {
    assert!(run.stdout.contains(text), "expected '{text}' in:\n{}", run.stdout);
}
