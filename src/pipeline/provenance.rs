//! The record headers that a router adds. They are stored in users' topics, so their form is fixed.

use std::fmt;
use std::io::Write;

use oms_protocol::batch::{HeaderBuffer, Headers};

/// `topic:partition:offset` of the record that this one was made from. Each router on the way adds one.
pub(crate) const SOURCE: &str = "oms.source";
/// The group in which it failed. Every group that routes an input writes to the same error topic.
const ERROR_GROUP: &str = "oms.error.group";
/// The name of a [`Cause`].
const ERROR_CAUSE: &str = "oms.error.cause";
/// The cause in words, for people.
const ERROR_MESSAGE: &str = "oms.error.message";
/// How often the processor was called, in decimal.
const ERROR_ATTEMPTS: &str = "oms.error.attempts";
/// The record's own timestamp in decimal, if the error topic would not take it.
const ERROR_TIMESTAMP: &str = "oms.error.timestamp";
const MESSAGE_BYTES_MAX: usize = 1024;

/// Why a record went to the error topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Undecodable,
    Permanent,
    Exhausted,
    Panic,
    Stalled,
    Unroutable,
    Refused,
}

impl Cause {
    fn name(self) -> &'static str {
        match self {
            Self::Undecodable => "undecodable",
            Self::Permanent => "permanent",
            Self::Exhausted => "exhausted",
            Self::Panic => "panic",
            Self::Stalled => "stalled",
            Self::Unroutable => "unroutable",
            Self::Refused => "refused",
        }
    }
}

/// Where a routed record came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Source<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
}

impl<'a> Source<'a> {
    /// What the last router on the record's way wrote.
    pub fn read(headers: Headers<'a>) -> Option<Self> {
        let mut parts = str::from_utf8(headers.last(SOURCE)?).ok()?.splitn(3, ':');
        Some(Self { topic: parts.next()?, partition: parts.next()?.parse().ok()?, offset: parts.next()?.parse().ok()? })
    }
}

/// The timestamp that a dead letter had in the input, if it has been given another.
pub(crate) fn original_timestamp(headers: Headers<'_>) -> Option<i64> {
    DeadLetter::read(headers)?.timestamp_ms
}

/// Why the last router on a record's way failed on it, in words.
pub(crate) fn failure_message(headers: Headers<'_>) -> Option<&str> {
    str::from_utf8(headers.last(ERROR_MESSAGE)?).ok()
}

/// The name of the [`Cause`] of that.
pub(crate) fn failure_cause(headers: Headers<'_>) -> Option<&str> {
    str::from_utf8(headers.last(ERROR_CAUSE)?).ok()
}

pub(super) fn describes_failure(name: &[u8]) -> bool {
    name.starts_with(b"oms.error.")
}

/// Whether some router has added a header of this name.
pub(crate) fn is_added(name: &[u8]) -> bool {
    name == SOURCE.as_bytes() || describes_failure(name)
}

/// What the last router on a record's way wrote about its failure. Older releases wrote neither field.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct DeadLetter<'a> {
    pub group: Option<&'a str>,
    /// The timestamp that it had in the input, if it has been given another.
    pub timestamp_ms: Option<i64>,
}

impl<'a> DeadLetter<'a> {
    /// Gives `None` if that router did not fail on it. That router's headers run from the last cause to the last
    /// source. Any before them are the record's own, whatever their names.
    pub fn read(headers: Headers<'a>) -> Option<Self> {
        let mut last = None;
        let mut current: Option<Self> = None;
        for (name, value) in headers.iter() {
            if name == SOURCE.as_bytes() {
                last = current.take();
            } else if name == ERROR_CAUSE.as_bytes() {
                current = Some(Self::default());
            } else if let Some(letter) = current.as_mut().filter(|_| describes_failure(name)) {
                let text = value.and_then(|value| str::from_utf8(value).ok());
                if name == ERROR_GROUP.as_bytes() {
                    letter.group = text;
                } else if name == ERROR_TIMESTAMP.as_bytes() {
                    letter.timestamp_ms = text.and_then(|text| text.parse().ok());
                }
            } else {
                current = None;
            }
        }
        last
    }
}

/// Writes the added headers in memory that is reused from record to record.
pub(super) struct Stamper {
    group: String,
    headers: HeaderBuffer,
    text: Vec<u8>,
}

impl Stamper {
    pub fn new(group: &str) -> Self {
        Self { group: group.to_owned(), headers: HeaderBuffer::default(), text: Vec::new() }
    }

    #[inline]
    pub fn routed(&mut self, source: Source<'_>) -> Headers<'_> {
        self.headers.clear();
        self.finish(source)
    }

    pub fn failed(
        &mut self,
        source: Source<'_>,
        cause: Cause,
        message: &dyn fmt::Display,
        attempts: u32,
        original_timestamp_ms: Option<i64>,
    ) -> Headers<'_> {
        self.headers.clear();
        self.headers.push(ERROR_CAUSE.as_bytes(), Some(cause.name().as_bytes()));
        self.text.clear();
        // Only a `Display` of the user's can fail here, and then what it wrote so far will do.
        let _ = write!(self.text, "{message}");
        let message =
            self.text[..self.text.len().min(MESSAGE_BYTES_MAX)].utf8_chunks().next().map_or("", |chunk| chunk.valid());
        self.headers.push(ERROR_MESSAGE.as_bytes(), Some(message.as_bytes()));
        self.headers.push(ERROR_ATTEMPTS.as_bytes(), Some(itoa::Buffer::new().format(attempts).as_bytes()));
        if let Some(timestamp_ms) = original_timestamp_ms {
            self.headers.push(ERROR_TIMESTAMP.as_bytes(), Some(itoa::Buffer::new().format(timestamp_ms).as_bytes()));
        }
        self.headers.push(ERROR_GROUP.as_bytes(), Some(self.group.as_bytes()));
        self.finish(source)
    }

    #[inline]
    fn finish(&mut self, source: Source<'_>) -> Headers<'_> {
        self.text.clear();
        self.text.extend_from_slice(source.topic.as_bytes());
        for number in [source.partition.into(), source.offset] {
            self.text.push(b':');
            self.text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        }
        self.headers.push(SOURCE.as_bytes(), Some(&self.text));
        self.headers.headers()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_records_own_header_is_not_taken_for_its_original_timestamp() {
        for original in [None, Some(7)] {
            let mut stamper = Stamper::new("g");
            let added =
                stamper.failed(Source { topic: "t", partition: 0, offset: 0 }, Cause::Refused, &"", 1, original);
            let mut headers = HeaderBuffer::default();
            headers.push(ERROR_TIMESTAMP.as_bytes(), Some(b"5"));
            added.iter().for_each(|(name, value)| headers.push(name, value));
            assert_eq!(original_timestamp(headers.headers()), original);
        }
    }
}
