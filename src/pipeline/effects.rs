//! What steps have made of one record, held back until it is that record's turn: outputs, and reads and writes of state.
//!
//! All its memory is reused from record to record.

use std::ops::Range;

use oms_protocol::batch::{HeaderBuffer, Headers, NewRecord, Record};
use oms_protocol::wire::Encode;

use crate::client::metadata::TopicRef;
use crate::client::producer::Placement;
use crate::format::Sink;

/// A copy of a record.
#[derive(Default)]
pub(super) struct OwnedRecord {
    timestamp_ms: i64,
    /// The key, and then the value.
    bytes: Vec<u8>,
    key_len: Option<usize>,
    has_value: bool,
    headers: HeaderBuffer,
    headers_len: usize,
}

impl Sink for &mut OwnedRecord {
    #[inline]
    fn take(self, record: &NewRecord<'_, impl Encode>) {
        self.timestamp_ms = record.timestamp_ms;
        self.bytes.clear();
        self.bytes.extend_from_slice(record.key.unwrap_or_default());
        self.key_len = record.key.map(<[u8]>::len);
        self.has_value = record.value.is_some();
        record.value.iter().for_each(|value| value.append_to(&mut self.bytes));
        self.headers.clear();
        self.headers_len = 0;
        for (name, value) in record.headers.into_iter().flat_map(Headers::iter) {
            self.headers.push(name, value);
            self.headers_len += 2 + name.len() + value.map_or(0, <[u8]>::len);
        }
    }
}

impl OwnedRecord {
    #[inline]
    pub fn at(&self, offset: i64) -> Record<'_> {
        let (key, value) = self.bytes.split_at(self.key_len.unwrap_or(0));
        Record {
            offset,
            timestamp_ms: self.timestamp_ms,
            key: self.key_len.map(|_| key),
            value: self.has_value.then_some(value),
            headers: self.headers.headers(),
        }
    }

    pub fn len(&self) -> usize {
        self.bytes.len() + self.headers_len
    }

    /// About how much memory it holds.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity() + self.headers_len
    }
}

pub(super) struct Emitted {
    pub topic: TopicRef,
    pub placement: Placement,
    pub record: OwnedRecord,
}

/// A key of the state and its stored value, in the log. An empty value is none.
#[derive(Clone)]
pub(super) struct Access {
    pub key: Range<usize>,
    pub value: Range<usize>,
}

/// How much there was at some moment.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    outputs: usize,
    output_bytes: usize,
    log: usize,
    pub reads: usize,
    writes: usize,
}

#[derive(Default)]
pub(super) struct Effects {
    /// Those from `output_count` on are spare.
    outputs: Vec<Emitted>,
    output_count: usize,
    output_bytes: usize,
    pub log: Vec<u8>,
    pub reads: Vec<Access>,
    pub writes: Vec<Access>,
}

impl Effects {
    pub fn outputs(&self) -> &[Emitted] {
        &self.outputs[..self.output_count]
    }

    #[inline]
    pub fn add_output(&mut self, topic: TopicRef, placement: Placement, fill: impl FnOnce(&mut OwnedRecord)) {
        if self.outputs.len() == self.output_count {
            self.outputs.push(Emitted { topic, placement, record: OwnedRecord::default() });
        }
        let output = &mut self.outputs[self.output_count];
        output.topic = topic;
        output.placement = placement;
        fill(&mut output.record);
        self.output_count += 1;
        self.output_bytes += size_of::<Emitted>() + output.record.len();
    }

    /// Appends `parts` to the log as one.
    #[inline]
    pub fn note(&mut self, parts: &[&[u8]]) -> Range<usize> {
        let start = self.log.len();
        parts.iter().for_each(|part| self.log.extend_from_slice(part));
        start..self.log.len()
    }

    #[inline]
    pub fn resolve(&self, access: &Access) -> (&[u8], &[u8]) {
        (&self.log[access.key.clone()], &self.log[access.value.clone()])
    }

    /// Where the value is that was last written for `key`.
    #[inline]
    pub fn written(&self, key: &[u8]) -> Option<Range<usize>> {
        self.writes.iter().rfind(|write| self.log[write.key.clone()] == *key).map(|write| write.value.clone())
    }

    pub fn mark(&self) -> Mark {
        Mark {
            outputs: self.output_count,
            output_bytes: self.output_bytes,
            log: self.log.len(),
            reads: self.reads.len(),
            writes: self.writes.len(),
        }
    }

    /// Undoes all since `mark`.
    pub fn rewind(&mut self, mark: Mark) {
        self.output_count = mark.outputs;
        self.output_bytes = mark.output_bytes;
        self.log.truncate(mark.log);
        self.reads.truncate(mark.reads);
        self.writes.truncate(mark.writes);
    }

    pub fn len(&self) -> usize {
        self.output_bytes + self.log.len()
    }

    /// About how much memory it holds.
    pub fn capacity(&self) -> usize {
        let outputs = self.outputs.iter().map(|output| size_of::<Emitted>() + output.record.capacity());
        self.log.capacity() + outputs.sum::<usize>()
    }
}
