//! Reads the brokers' raw logs. It shares no logic with the client: it takes a transaction's fate from its markers, not
//! from any list of aborted ones.

use std::collections::BTreeMap;

use oms_protocol::batch::{Batches, Marker, RecordCursor};
use oms_protocol::compression::Inflater;

use crate::broker::Cluster;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Stored {
    pub offset: i64,
    pub timestamp_ms: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Vec<u8>)>,
}

impl Stored {
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().rfind(|(found, _)| found == name).map(|(_, value)| &value[..])
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.header(name).map(|value| str::from_utf8(value).unwrap())
    }
}

/// One partition, as it stands.
pub(crate) struct Log {
    pub committed: Vec<Stored>,
    pub end: i64,
    pub has_open_transaction: bool,
    /// The records of open transactions.
    pub undecided: Vec<Stored>,
}

pub(crate) fn log(cluster: &Cluster, topic: &str, partition: i32) -> Log {
    let mut committed = Vec::new();
    let mut open = BTreeMap::<i64, Vec<Stored>>::new();
    let mut end = 0;
    let mut inflater = Inflater::new(1 << 30);
    for batch in Batches::new(&cluster.batches(topic, partition)).map(Result::unwrap) {
        let header = batch.header;
        let records = inflater.inflate(batch.header.codec, batch.records()).unwrap();
        end = header.next_offset();
        if header.control {
            let ended = open.remove(&header.producer.id).into_iter().flatten();
            committed.extend(ended.filter(|_| Marker::read(&header, records).unwrap() == Some(Marker::Commit)));
            continue;
        }
        let mut cursor = RecordCursor::new(&header);
        let stored = std::iter::from_fn(|| cursor.next(records).unwrap()).map(|record| Stored {
            offset: record.offset,
            timestamp_ms: record.timestamp_ms,
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
            headers: record
                .headers
                .iter()
                .map(|(name, value)| (String::from_utf8_lossy(name).into(), value.unwrap_or_default().into()))
                .collect(),
        });
        if header.transactional { open.entry(header.producer.id).or_default() } else { &mut committed }.extend(stored);
    }
    committed.sort_by_key(|record| record.offset);
    Log { committed, end, has_open_transaction: !open.is_empty(), undecided: open.into_values().flatten().collect() }
}
