//! Calls, state and several inputs, in the library and without code.

mod library;
mod order_service;
mod without_code;

use serde_json::{Value, json};

use crate::support::Topic;
use crate::support::judge::as_text;

fn java_writes(topic: &Topic, records: impl IntoIterator<Item = (impl AsRef<[u8]>, Value)>) {
    let line = |(key, value): (_, Value)| json!({"key": hex::encode(key), "value": hex::encode(value.to_string())});
    topic.java_writes("", records.into_iter().map(line));
}

/// The committed keys and values, by partition and offset.
fn java_reads(topic: &Topic) -> Vec<(String, Value)> {
    topic.await_markers();
    let parse = |value: &Option<String>| serde_json::from_str(&as_text(value.as_ref().unwrap())).unwrap();
    topic.java_reads().iter().map(|record| (as_text(record.key.as_ref().unwrap()), parse(&record.value))).collect()
}
