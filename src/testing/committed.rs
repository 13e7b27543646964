//! What a topology has written.

use std::collections::BTreeMap;

/// The records that a `read_committed` consumer would find in the outputs and the error topics.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Committed {
    pub(super) by_topic: BTreeMap<String, Vec<CommittedRecord>>,
    pub(super) aborts: u64,
}

/// One record of an output.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommittedRecord {
    /// Its partition.
    pub partition: i32,
    /// Milliseconds since the epoch.
    pub timestamp_ms: i64,
    /// Its key.
    pub key: Option<Vec<u8>>,
    /// Its value. A tombstone has none.
    pub value: Option<Vec<u8>>,
    /// Its Kafka headers, in order. A null value reads as empty.
    pub headers: Vec<(String, Vec<u8>)>,
}

impl Committed {
    /// The records of one topic, partition by partition, each in its order.
    pub fn topic(&self, name: &str) -> &[CommittedRecord] {
        self.by_topic.get(name).map_or(&[], Vec::as_slice)
    }

    /// The topics that have any.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.by_topic.keys().map(String::as_str)
    }

    /// How many transactions routers have aborted so far. Those that a crash has ended do not count.
    pub fn aborts(&self) -> u64 {
        self.aborts
    }
}

impl CommittedRecord {
    /// The value of the last header called `name`.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().rfind(|(found, _)| found == name).map(|(_, value)| &value[..])
    }
}
