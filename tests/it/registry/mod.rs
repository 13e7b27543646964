//! Schema Registry. franz-go's srfake is the registry, and Confluent's serializers are the other side.

mod access;
mod commands;
mod confluent;
mod fake;
mod library;
mod outage;
mod templates;

use serde_json::{Value, json};

use crate::support::{Finished, Running, Topic, engine};

const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/registry");
const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/registry");
/// For a command that is to give up. It leaves a busy host the time to meet the cause first.
const SOON: &str = "-X default.api.timeout.ms=6000";

/// A record of one `long`, named `n`. Each name makes another schema.
fn counter_schema(name: &str) -> String {
    json!({"type": "record", "name": name, "fields": [{"name": "n", "type": "long"}]}).to_string()
}

/// A value of such a schema, in hexadecimal.
fn counter(id: i32, n: u8) -> String {
    assert!(n < 64, "it must take one byte");
    format!("00{id:08x}{:02x}", 2 * n)
}

fn json_lines(lines: impl IntoIterator<Item = Value>) -> String {
    lines.into_iter().map(|line| format!("{line}\n")).collect()
}

/// Adds values that are given in hexadecimal.
fn add(topic: &Topic, values: impl IntoIterator<Item = String>) {
    let lines = json_lines(values.into_iter().map(|value| json!({"value_hex": value})));
    topic.run("produce --format raw --input -").input(lines).exits(0);
}

/// One field of each line that was printed.
fn column(finished: &Finished, field: &str) -> Vec<Value> {
    finished.lines().iter().map(|line| line[field].clone()).collect()
}

/// Like [`Topic::run`], also for `audit`, which has no shards, and for a dry run, which has no report.
fn run(topic: &Topic, command: &str) -> Running {
    if command.starts_with("audit") || command.contains("--dry-run") {
        engine(&format!("{command} --from {{t}} -b {}", topic.brokers).replace("{t}", &topic.name))
    } else {
        topic.run(command)
    }
}
