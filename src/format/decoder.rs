//! What a topic's values are, and how a record becomes a [`Message`].

use oms_protocol::batch::Record;
use oms_protocol::compression::{Codec, Compressor, Inflater};
use oms_protocol::message::{Body, COMPRESSED, Header, MessageError};
use oms_protocol::wire::Encode;

use super::message::{Edits, Message, Payload};
use super::schema::Schemas;

/// What a topic's values are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// An 8-byte header and an Avro datum.
    #[default]
    Oms,
    /// A JSON document, or a tombstone.
    Json,
    /// Any bytes, or a tombstone.
    Raw,
}

/// Why a value is not in its format.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Undecodable {
    #[error(transparent)]
    Message(#[from] MessageError),
    #[error("the body does not follow schema version {0}: {1}")]
    Datum(u8, Box<str>),
    #[error("the value is not JSON: {0}")]
    Json(#[from] serde_json::Error),
}

/// Holds the memory that messages borrow, one at a time.
pub(crate) struct Decoder {
    format: Format,
    schemas: Schemas,
    inflater: Inflater,
    edits: Edits,
}

impl Decoder {
    pub fn new(format: Format, schemas: &Schemas, inflated_bytes_max: usize) -> Self {
        Self { format, schemas: schemas.clone(), inflater: Inflater::new(inflated_bytes_max), edits: Edits::default() }
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// Checks the whole value. Version 1 and the raw format allocate nothing.
    #[inline(always)]
    pub fn decode<'a>(
        &'a mut self,
        topic: &'a str,
        partition: i32,
        record: Record<'a>,
    ) -> Result<Message<'a>, Undecodable> {
        self.forget();
        self.resume(topic, partition, record)
    }

    #[inline]
    pub fn forget(&mut self) {
        self.edits.clear();
    }

    /// Like [`decode`](Self::decode), and keeps what was changed in the same record before.
    #[inline(always)]
    pub fn resume<'a>(
        &'a mut self,
        topic: &'a str,
        partition: i32,
        record: Record<'a>,
    ) -> Result<Message<'a>, Undecodable> {
        let payload = match self.format {
            Format::Oms => {
                let (header, rest) = Header::split(record.value)?;
                if header.version != 1 && !self.schemas.has(header.version) {
                    return Err(MessageError::UnknownVersion(header.version).into());
                }
                let datum = header.datum(rest, &mut self.inflater)?;
                if header.version == 1 {
                    Payload::BuiltIn(header, Body::decode(datum).map_err(MessageError::from)?, datum)
                } else {
                    check_datum(&mut self.edits, &self.schemas, header.version, datum)?;
                    Payload::Registered(header, datum)
                }
            }
            Format::Json => {
                check_json(&mut self.edits, record.value)?;
                Payload::Json
            }
            Format::Raw => Payload::Raw,
        };
        Ok(Message { topic, partition, record, payload, schemas: &self.schemas, edits: &mut self.edits })
    }
}

fn check_datum(edits: &mut Edits, schemas: &Schemas, version: u8, datum: &[u8]) -> Result<(), Undecodable> {
    edits.plant(schemas.read(version, datum).map_err(|flaw| Undecodable::Datum(version, flaw.into()))?);
    Ok(())
}

fn check_json(edits: &mut Edits, value: Option<&[u8]>) -> Result<(), Undecodable> {
    if let Some(value) = value {
        edits.plant(serde_json::from_slice(value)?);
    }
    Ok(())
}

/// Writes messages whose datum is in an LZ4 frame.
pub(crate) struct BodyCompressor {
    compressor: Compressor,
    datum: Vec<u8>,
}

impl Default for BodyCompressor {
    fn default() -> Self {
        Self { compressor: Compressor::new(Codec::Lz4), datum: Vec::new() }
    }
}

impl BodyCompressor {
    /// The two parts of the value. A datum that a frame would not shrink stays as it is, with the flag clear.
    pub fn compress(&mut self, header: Header, body: &(impl Encode + ?Sized)) -> (Header, &[u8]) {
        self.datum.clear();
        body.append_to(&mut self.datum);
        match self.compressor.compress(&self.datum) {
            frame if frame.len() < self.datum.len() => (Header { flags: header.flags | COMPRESSED, ..header }, frame),
            _ => (Header { flags: header.flags & !COMPRESSED, ..header }, &self.datum),
        }
    }
}
