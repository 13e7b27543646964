//! `topics`, `groups` and `skew`, and the admin API under them.

mod doctor;
mod group_changes;
mod groups;
mod skew;
mod three_nodes;
mod topics;
mod transactions;

use kafka_protocol::messages::{ApiKey, DescribeLogDirsResponse, FetchResponse};
use oms_protocol::code::Code;
use serde_json::Value;

use crate::support::faults::Faults;
use crate::support::{Finished, engine, one_core};

fn json_of(run: &Finished) -> Value {
    serde_json::from_str(&run.stdout).unwrap_or_else(|flaw| panic!("{flaw} in:\n{}\n{}", run.stdout, run.stderr))
}

/// What a command that must succeed prints under `--json`.
#[track_caller]
fn ask(bootstrap: &str, command: &str) -> Value {
    json_of(&engine(&format!("{command} -b {bootstrap} --json")).exits(0))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("{list} is not a list"))
}

/// One field of each item of a list.
fn column(list: &Value, field: &str) -> Value {
    items(list).iter().map(|item| item[field].clone()).collect()
}

/// Writes small records to every partition of a topic.
fn fill(bootstrap: &str, topic: &str, records: usize) {
    let shape = format!("--num-records {records} --record-size 100 -X batch.size=1024");
    engine(&format!("produce -b {bootstrap} --topic {topic} {shape} {}", one_core())).exits(0);
}

/// Has `group` read a topic to its end, and commit.
fn consume(bootstrap: &str, topic: &str, group: &str) {
    engine(&format!("consume -b {bootstrap} --topic {topic} --group {group} --until-end --quiet {}", one_core()))
        .exits(0);
}

/// Adds a broker's answer to a principal that may not describe the cluster.
fn deny_sizes(faults: Faults) -> Faults {
    faults.reply(ApiKey::DescribeLogDirs, |frame| {
        frame.edit(|reply: &mut DescribeLogDirsResponse| {
            reply.error_code = Code::ClusterAuthorizationFailed.code();
            reply.results = Vec::new();
        })
    })
}

/// Adds a broker's answer to a principal that may not read topics.
fn deny_records(faults: Faults) -> Faults {
    faults.reply(ApiKey::Fetch, |frame| {
        frame.edit(|reply: &mut FetchResponse| {
            for answer in reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
                answer.error_code = Code::TopicAuthorizationFailed.code();
                answer.records = None;
            }
        })
    })
}
