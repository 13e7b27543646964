//! Confluent's framing: a schema's id and, for Protobuf, the indexes of a message. They stand before the payload, or in
//! a header of the record.

use std::fmt;

use oms_protocol::wire::Reader;
use uuid::Uuid;

use crate::format::given::push_zigzag;
use crate::format::protobuf::{self, MessageId};

pub(crate) const KEY_HEADER: &str = "__key_schema_id";
pub(crate) const VALUE_HEADER: &str = "__value_schema_id";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SchemaId {
    Number(i32),
    Guid(Uuid),
}

impl SchemaId {
    pub fn push(self, out: &mut Vec<u8>) {
        match self {
            Self::Number(number) => out.extend([0].into_iter().chain(number.to_be_bytes())),
            Self::Guid(guid) => out.extend([1].into_iter().chain(guid.into_bytes())),
        }
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Guid(guid) => guid.fmt(out),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub id: SchemaId,
    after_id: &'a [u8],
    /// Set if the id was in a header.
    bare_payload: Option<&'a [u8]>,
}

impl<'a> Frame<'a> {
    /// `header` is the value of the one that may hold the id of `bytes`. Either place may hold either kind of id.
    #[inline]
    pub fn parse(bytes: &'a [u8], header: Option<&'a [u8]>) -> Option<Self> {
        let mut reader = Reader::new(header.unwrap_or(bytes));
        let id = match reader.u8().ok()? {
            0 => SchemaId::Number(reader.i32().ok()?),
            1 => SchemaId::Guid(Uuid::from_bytes(reader.array().ok()?)),
            _ => return None,
        };
        Some(Self { id, after_id: reader.rest(), bare_payload: header.map(|_| bytes) })
    }

    /// Of Avro or JSON.
    pub fn payload(self) -> &'a [u8] {
        self.bare_payload.unwrap_or(self.after_id)
    }

    /// Of Protobuf, and its type. `None` if the indexes lead to no message of `schema`.
    pub fn message(self, schema: &protobuf::Schema) -> Option<(MessageId, &'a [u8])> {
        let mut reader = Reader::new(self.after_id);
        let message = match usize::try_from(reader.varint().ok()?).ok()? {
            0 => schema.message_at([0]),
            count => schema.message_at((0..count).map(|_| reader.varint().map_or(usize::MAX, |index| index as usize))),
        };
        Some((message?, self.bare_payload.unwrap_or(reader.rest())))
    }
}

pub(crate) fn push_indexes(out: &mut Vec<u8>, indexes: &[usize]) {
    // The first message, which is the usual one, is written as no index at all.
    let indexes = if indexes == [0] { &[] } else { indexes };
    push_zigzag(out, indexes.len() as i64);
    indexes.iter().for_each(|index| push_zigzag(out, *index as i64));
}
