//! What a value looks like, for those who have not said what it is.

use std::fmt;

use oms_protocol::batch::Record;

use super::json;
use super::record_format::{Format, PartFormat};
use super::registry::{Frame, SchemaId, VALUE_HEADER};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Look {
    Registry,
    Json,
    Text,
}

impl Look {
    /// `None` for other bytes, as our own messages are, and for a tombstone.
    pub fn of(record: &Record<'_>) -> Option<Self> {
        let value = record.value?;
        let header = record.headers.last(VALUE_HEADER);
        // Registries count from 1. Before the payload, a GUID begins as our own version 1 does.
        if Frame::parse(value, header)
            .is_some_and(|frame| header.is_some() || matches!(frame.id, SchemaId::Number(1..)))
        {
            Some(Self::Registry)
        } else if matches!(value.trim_ascii_start(), [b'{' | b'[', ..]) && json::check(value).is_ok() {
            Some(Self::Json)
        } else {
            as_text(value).map(|_| Self::Text)
        }
    }
}

impl fmt::Display for Look {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Registry => "Schema Registry's framing",
            Self::Json => "JSON",
            Self::Text => "text",
        })
    }
}

/// The bytes, if they are UTF-8 with no control character but white space.
pub(super) fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.chars().any(|c| c.is_control() && !matches!(c, '\n' | '\r' | '\t')))
}

impl PartFormat {
    /// Becomes the format that the value of `record` looks like, as far as it has the means to read that.
    pub(crate) fn guess(&mut self, record: &Record<'_>) -> Option<Look> {
        let is_version = record.value.and_then(<[u8]>::first).is_some_and(|first| self.schemas.has(*first));
        let look = Look::of(record).filter(|_| !is_version);
        self.format = match look {
            None => Format::Oms,
            Some(Look::Json) => Format::Json,
            Some(Look::Registry) if self.registry.is_some() => Format::Registry,
            Some(Look::Text | Look::Registry) => Format::Raw,
        };
        look
    }
}
