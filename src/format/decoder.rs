//! How a record becomes a [`Message`]. The answer is ready, not yet or invalid.

use std::sync::Arc;

use oms_protocol::batch::Record;
use oms_protocol::compression::Inflater;
use oms_protocol::message::{Body, Header, MessageError};

use super::avro::{self, NotAvro};
use super::document::Document;
use super::edits::{Edits, SavedEdits};
use super::json::{self, NotJson};
use super::look::Look;
use super::message::{Framed, Message, Payload};
use super::protobuf::NotProtobuf;
use super::record_format::{Format, PartFormat, RecordFormat};
use super::registry::{Awaited, Cache, Frame, KEY_HEADER, Lookup, SchemaId, VALUE_HEADER};
use super::schema::Schema;

#[derive(Debug)]
pub(crate) enum Undecoded {
    /// No fault of the record, which is to be shown again.
    NotYet(Box<Awaited>),
    Invalid(Invalid),
}

/// Why a record is not in its format.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Invalid {
    #[error(transparent)]
    Message(MessageError),
    #[error("the body does not follow schema version {0}: {1}")]
    Datum(u8, NotAvro),
    /// With "key" or "value".
    #[error("the {0} {1}")]
    Part(&'static str, Flaw),
    #[error("{0}; it looks like {1}")]
    Mistaken(Box<Invalid>, Look),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("is not JSON: {0}")]
    Json(#[from] NotJson),
    #[error("does not follow its Avro schema: {0}")]
    Avro(#[from] NotAvro),
    #[error("does not follow its Protobuf schema: {0}")]
    Protobuf(#[from] NotProtobuf),
    #[error("has no schema id, before it or in a header")]
    NoId,
    #[error("names a message that schema {0} does not have")]
    NoMessage(SchemaId),
    #[error("names schema {0}, but {1}")]
    Refused(SchemaId, Arc<str>),
}

/// Holds the memory that messages borrow, one at a time.
pub(crate) struct Decoder {
    pub format: RecordFormat,
    inflater: Inflater,
    key: PartDecoder,
    value: PartDecoder,
    edits: Edits,
}

impl Decoder {
    pub fn new(format: &RecordFormat, inflated_bytes_max: usize) -> Self {
        Self {
            format: format.clone(),
            inflater: Inflater::new(inflated_bytes_max),
            key: PartDecoder::new("key", KEY_HEADER),
            value: PartDecoder::new("value", VALUE_HEADER),
            edits: Edits::default(),
        }
    }

    /// Checks the whole key and value, without allocating.
    #[inline(always)]
    pub fn decode<'a>(
        &'a mut self,
        topic: &'a str,
        partition: i32,
        record: Record<'a>,
    ) -> Result<Message<'a>, Undecoded> {
        self.forget();
        self.resume(topic, partition, record)
    }

    #[inline]
    pub fn forget(&mut self) {
        self.edits.clear();
    }

    /// Keeps the changes in the last message.
    pub fn save_edits(&self, saved: &mut SavedEdits) {
        saved.save(&self.edits);
    }

    /// Has the next [`resume`](Self::resume) begin with these changes.
    pub fn restore_edits(&mut self, saved: &SavedEdits) {
        saved.restore(&mut self.edits);
    }

    /// Like [`decode`](Self::decode), and keeps what was changed in the same record before.
    #[inline(always)]
    pub fn resume<'a>(
        &'a mut self,
        topic: &'a str,
        partition: i32,
        record: Record<'a>,
    ) -> Result<Message<'a>, Undecoded> {
        let RecordFormat { key, value } = &self.format;
        self.edits.spellings.clear();
        let payload = match value.format {
            Format::Oms => {
                let refuse = |flaw| explained(Invalid::Message(flaw), Format::Oms, &record);
                let (header, rest) = Header::split(record.value).map_err(refuse)?;
                if header.version == 1 {
                    let datum = header.datum(rest, &mut self.inflater).map_err(refuse)?;
                    Payload::BuiltIn(header, Body::decode(datum).map_err(|flaw| refuse(flaw.into()))?, datum)
                } else {
                    let version = value.schemas.version(header.version);
                    let version = version.ok_or_else(|| refuse(MessageError::UnknownVersion(header.version)))?;
                    let datum = header.datum(rest, &mut self.inflater).map_err(refuse)?;
                    let document = Document::indexed_avro(datum, version, &mut self.value.avro_index);
                    let document = document.map_err(|flaw| Undecoded::Invalid(Invalid::Datum(header.version, flaw)))?;
                    Payload::Registered(header, document, datum)
                }
            }
            Format::Raw => Payload::Raw,
            Format::Json | Format::Registry | Format::Avro | Format::Protobuf => {
                Payload::Framed(self.value.decode(value, record.value, &record).map_err(|failure| match failure {
                    Undecoded::Invalid(invalid) => explained(invalid, value.format, &record),
                    not_yet => not_yet,
                })?)
            }
        };
        let framed_key =
            if key.format == Format::Raw { None } else { Some(self.key.decode(key, record.key, &record)?) };
        Ok(Message { topic, partition, record, payload, framed_key, schemas: &value.schemas, edits: &mut self.edits })
    }
}

/// Adds what the value looks like, if that is plainly not its `format`.
#[cold]
fn explained(invalid: Invalid, format: Format, record: &Record<'_>) -> Undecoded {
    Undecoded::Invalid(match (Look::of(record), format) {
        (None, _) | (Some(Look::Registry), Format::Registry) | (Some(Look::Text), Format::Json) => invalid,
        (Some(look), _) => Invalid::Mistaken(Box::new(invalid), look),
    })
}

/// Decodes keys or values in the formats that are not our own.
struct PartDecoder {
    name: &'static str,
    header: &'static str,
    index: json::Index,
    avro_index: avro::Index,
    merged: Vec<u8>,
    /// This shard's own, so that a known schema costs no lock.
    cache: Cache,
}

impl PartDecoder {
    fn new(name: &'static str, header: &'static str) -> Self {
        Self {
            name,
            header,
            index: json::Index::default(),
            avro_index: avro::Index::default(),
            merged: Vec::new(),
            cache: Cache::default(),
        }
    }

    fn decode<'a>(
        &'a mut self,
        format: &'a PartFormat,
        bytes: Option<&'a [u8]>,
        record: &Record<'a>,
    ) -> Result<Framed<'a>, Undecoded> {
        let Some(bytes) = bytes else { return Ok(Framed { document: Document::NULL, prefix: &[] }) };
        let name = self.name;
        let invalid = |flaw| Undecoded::Invalid(Invalid::Part(name, flaw));
        let (schema, message, payload) = match (format.format, format.schemas.only()) {
            (Format::Registry, _) => {
                let frame = Frame::parse(bytes, record.headers.last(self.header)).ok_or_else(|| invalid(Flaw::NoId))?;
                if self.cache.get(frame.id).is_none() {
                    self.look_up(format, frame.id)?;
                }
                let schema = &*self.cache.get(frame.id).expect("it is there now").schema;
                let (message, payload) = match schema {
                    Schema::Protobuf(schema) => {
                        frame.message(schema).ok_or_else(|| invalid(Flaw::NoMessage(frame.id)))?
                    }
                    Schema::Avro(_) | Schema::Json => (0, frame.payload()),
                };
                (schema, message, payload)
            }
            (Format::Avro | Format::Protobuf, Some(only)) => (&*only.schema, only.message, bytes),
            // Only the first comes here: the next two have no document, and the last two are checked for their schema.
            (Format::Json | Format::Oms | Format::Raw, _) | (Format::Avro | Format::Protobuf, None) => {
                (&Schema::Json, 0, bytes)
            }
        };
        let document = match schema {
            Schema::Json => Document::json(payload, &mut self.index).map_err(Flaw::from),
            Schema::Avro(compiled) => {
                Document::indexed_avro(payload, compiled, &mut self.avro_index).map_err(Flaw::from)
            }
            Schema::Protobuf(schema) => {
                Document::protobuf(payload, schema, message, Some(&mut self.merged)).map_err(Flaw::from)
            }
        };
        Ok(Framed { document: document.map_err(invalid)?, prefix: &bytes[..bytes.len() - payload.len()] })
    }

    #[cold]
    fn look_up(&mut self, format: &PartFormat, id: SchemaId) -> Result<(), Undecoded> {
        let source = format.registry.as_ref().expect("a registry is connected before any record is read");
        match source.look_up(id) {
            Lookup::Found(found) => self.cache.insert(id, found),
            Lookup::Refused(why) => return Err(Undecoded::Invalid(Invalid::Part(self.name, Flaw::Refused(id, why)))),
            Lookup::Pending(obstacle) => {
                return Err(Undecoded::NotYet(Box::new(Awaited { id, source: source.clone(), obstacle })));
            }
        }
        Ok(())
    }
}
