//! What a program sends. These borrow their parts, which are copied once the record is sent.

use oms_protocol::batch::{HeaderBuffer, Headers, NewRecord};
use oms_protocol::message::{Body, Header, MetadataBuffer, PRIORITIES};
use oms_protocol::wire::Encode;

use super::compressor::BodyCompressor;
use crate::error::{Error, ErrorKind, Result};

/// A record to send.
///
/// ```
/// use oms_engine::{NewMessage, Record};
///
/// let plain = Record::new("clicks", b"any bytes").key("user-7").headers(&[("trace", b"ab12")]);
/// let order = Record::message("orders", NewMessage::new(9, b"2 crates").metadata(&[("region", "eu")]));
/// ```
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Record<'a> {
    pub(crate) topic: &'a str,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) partition: Option<i32>,
    value: Value<'a>,
    /// Of a record that was read. They come before the others.
    passed_headers: Headers<'a>,
    headers: &'a [(&'a str, &'a [u8])],
    pub(crate) timestamp_ms: Option<i64>,
}

#[derive(Debug, Clone, Copy)]
enum Value<'a> {
    Bytes(Option<&'a [u8]>),
    Message(NewMessage<'a>),
}

impl<'a> Record<'a> {
    /// A record whose value is these bytes.
    pub fn new(topic: &'a str, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self::with(topic, Value::Bytes(Some(value.as_ref())))
    }

    /// A record whose value is a message in the [engine's format](crate::Format::Oms).
    pub fn message(topic: &'a str, message: NewMessage<'a>) -> Self {
        Self::with(topic, Value::Message(message))
    }

    /// A record without a value, which deletes `key` from a compacted topic.
    pub fn tombstone(topic: &'a str, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self::with(topic, Value::Bytes(None)).key(key)
    }

    fn with(topic: &'a str, value: Value<'a>) -> Self {
        Self {
            topic,
            key: None,
            partition: None,
            value,
            passed_headers: Headers::NONE,
            headers: &[],
            timestamp_ms: None,
        }
    }

    /// `value` is `None` for a tombstone.
    pub(crate) fn of_bytes(topic: &'a str, value: Option<&'a [u8]>) -> Self {
        Self::with(topic, Value::Bytes(value))
    }

    pub(crate) fn passing_on(self, key: Option<&'a [u8]>, passed_headers: Headers<'a>) -> Self {
        Self { key, passed_headers, ..self }
    }

    /// Records with one key go to one partition, the same as from the Java client, and keep their order.
    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { key: Some(key.as_ref()), ..self }
    }

    /// Names the partition, whatever the key.
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// The Kafka headers. They follow any that are [passed on](crate::Message::pass_on) from a message.
    pub fn headers(self, headers: &'a [(&'a str, &'a [u8])]) -> Self {
        Self { headers, ..self }
    }

    /// Milliseconds since the epoch. The default is the time of sending. Beyond 64 records in a millisecond, up to 16
    /// share one reading of the clock, which is at most one tick of the kernel old: 1 to 10 ms.
    pub fn timestamp_ms(self, timestamp_ms: i64) -> Self {
        Self { timestamp_ms: Some(timestamp_ms), ..self }
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        match self.value {
            Value::Message(NewMessage { priority, .. }) if !PRIORITIES.contains(&priority) => {
                Err(Error::new(ErrorKind::Input, format_args!("a message has priority {priority}"), "Use 1 to 10"))
            }
            _ => Ok(()),
        }
    }
}

/// A message to send: the 8-byte header, and a body. Its time is its record's.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct NewMessage<'a> {
    /// With a version, `content` is a whole datum.
    version: Option<u8>,
    kind: u8,
    priority: u8,
    id: &'a str,
    content: &'a [u8],
    metadata: &'a [(&'a str, &'a str)],
    is_compressed: bool,
}

impl<'a> NewMessage<'a> {
    /// A message of version 1. `priority` is from 1 to 10; with any other, the delivery fails.
    pub fn new(priority: u8, content: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            version: None,
            kind: 1,
            priority,
            id: "",
            content: content.as_ref(),
            metadata: &[],
            is_compressed: false,
        }
    }

    /// A message whose body is `datum`, already encoded in the Avro schema of `version`. It is not checked, and
    /// [`id`](Self::id) and [`metadata`](Self::metadata) do not change it.
    pub fn from_datum(version: u8, priority: u8, datum: &'a [u8]) -> Self {
        Self { version: Some(version), ..Self::new(priority, datum) }
    }

    /// The header's type. The default is 1.
    pub fn kind(self, kind: u8) -> Self {
        Self { kind, ..self }
    }

    /// The body's `id`. The default is empty.
    pub fn id(self, id: &'a str) -> Self {
        Self { id, ..self }
    }

    /// The body's `metadata`.
    pub fn metadata(self, metadata: &'a [(&'a str, &'a str)]) -> Self {
        Self { metadata, ..self }
    }

    /// Puts the body in an LZ4 frame, if that makes it smaller. Batches are compressed as a whole in any case,
    /// which saves more; this is for large bodies that should stay small through every router.
    pub fn compressed(self) -> Self {
        Self { is_compressed: true, ..self }
    }
}

/// Takes a copy of a record.
pub(crate) trait Sink {
    fn take(self, record: &NewRecord<'_, impl Encode>);
}

/// Encodes records in memory that is reused.
#[derive(Default)]
pub(crate) struct Encoder {
    headers: HeaderBuffer,
    metadata: MetadataBuffer,
    compressor: Option<BodyCompressor>,
}

impl Encoder {
    #[inline]
    pub fn encode(&mut self, record: &Record<'_>, timestamp_ms: i64, sink: impl Sink) {
        self.headers.clear();
        if record.passed_headers != Headers::NONE {
            record.passed_headers.iter().for_each(|(name, value)| self.headers.push(name, value));
        }
        record.headers.iter().for_each(|(name, value)| self.headers.push(name.as_bytes(), Some(value)));
        let headers = [self.headers.headers(), Headers::NONE];
        let NewMessage { version, kind, priority, id, content, metadata, is_compressed } = match record.value {
            Value::Bytes(value) => {
                return sink.take(&NewRecord { timestamp_ms, key: record.key, value, headers });
            }
            Value::Message(message) => message,
        };
        let push = |value: &dyn Encode| {
            sink.take(&NewRecord { timestamp_ms, key: record.key, value: Some(value), headers });
        };
        let seconds = (timestamp_ms / 1_000) as u32;
        let header = Header { version: version.unwrap_or(1), kind, priority, flags: 0, seconds };
        let metadata = self.metadata.set(metadata.iter().copied());
        let built_in = Body { id, timestamp_ms, priority: priority.into(), content, metadata };
        let body: &dyn Encode = if version.is_some() { &content } else { &built_in };
        if is_compressed {
            push(&self.compressor.get_or_insert_default().compress(header, body));
        } else {
            push(&(header, body));
        }
    }
}
