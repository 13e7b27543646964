//! A record as a processor sees it: a view of the fetch buffer, and whatever has been changed.

use std::fmt;

use oms_protocol::batch::{HeaderBuffer, Headers, Record};
use oms_protocol::message::{self, Body, HEADER_LEN, Header, MetadataBuffer};
use oms_protocol::wire::{Encode, Writer};

use super::avro::Change;
use super::document::Document;
use super::edits::Edits;
use super::print::Printer;
use super::schemas::Schemas;
use super::value::{Field, Scalar};

/// A value that has been checked against its format.
#[derive(Clone, Copy)]
pub(super) enum Payload<'a> {
    /// Version 1, and the datum that the body is a view of.
    BuiltIn(Header, Body<'a>, &'a [u8]),
    /// A datum in one of the user's schemas.
    Registered(Header, Document<'a>, &'a [u8]),
    Framed(Framed<'a>),
    Raw,
}

/// A key or a value in a format that is not our own.
#[derive(Clone, Copy)]
pub(super) struct Framed<'a> {
    pub document: Document<'a>,
    /// A registry's framing, if that stands before it.
    pub prefix: &'a [u8],
}

impl<'a> Framed<'a> {
    /// The document as it is after a `replacement` of the whole, which must be in the same schema to have one.
    #[inline]
    fn current(self, replacement: Option<&'a Vec<u8>>) -> Option<Document<'a>> {
        replacement.map_or(Some(self.document), |bytes| self.document.replaced(bytes.strip_prefix(self.prefix)?))
    }
}

/// A record that was read, borrowed from the buffer that it arrived in.
///
/// What is not changed is passed on byte for byte. Getters show the changes made so far. A change that the
/// message's [`Format`](super::Format) or schema has no place for sends it to the error topic.
pub struct Message<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: i32,
    pub(crate) record: Record<'a>,
    pub(super) payload: Payload<'a>,
    pub(super) framed_key: Option<Framed<'a>>,
    pub(super) schemas: &'a Schemas,
    pub(super) edits: &'a mut Edits,
}

/// The Kafka record.
impl Message<'_> {
    /// The topic that it was read from.
    pub fn topic(&self) -> &str {
        self.topic
    }

    /// The partition that it was read from.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// Its offset in that partition.
    pub fn offset(&self) -> i64 {
        self.record.offset
    }

    /// The record's timestamp, in milliseconds since the epoch.
    pub fn timestamp_ms(&self) -> i64 {
        self.edits.timestamp_ms.unwrap_or(self.record.timestamp_ms)
    }

    /// The record's key.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.edits.key.get().map(Vec::as_slice).or(self.record.key)
    }

    /// The field at `path` in a key that has a format of its own. An empty path gives the whole, as of an Avro string.
    pub fn key_field(&self, path: &str) -> Option<Field<'_>> {
        self.key_scalar(path).map(Scalar::field)
    }

    /// The record's whole value as it was read, without any change. Nothing for a tombstone.
    pub fn original_value(&self) -> Option<&[u8]> {
        self.record.value
    }

    /// The value of the last Kafka header called `name`, unless that is null.
    pub fn kafka_header(&self, name: &str) -> Option<&[u8]> {
        self.headers().last(name)
    }

    /// The name and value of every Kafka header, in order.
    pub fn kafka_headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.headers().iter()
    }

    /// Gives `record` this message's key and Kafka headers as they are: null ones, repeated ones and their order too.
    pub fn pass_on<'a>(&'a self, record: super::record::Record<'a>) -> super::record::Record<'a> {
        record.passing_on(self.key(), self.headers())
    }

    /// Replaces the key, and with it the choice of the partition.
    pub fn set_key(&mut self, key: impl AsRef<[u8]>) {
        self.edits.change().key.set(|_, buffer| key.as_ref().clone_into(buffer));
    }

    /// Replaces every Kafka header called `name` by one, after the others.
    pub fn set_kafka_header(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.remove_kafka_header(name);
        self.edits.headers.current.push(name.as_bytes(), Some(value.as_ref()));
    }

    /// Removes every Kafka header called `name`.
    pub fn remove_kafka_header(&mut self, name: &str) {
        self.retain_headers(|found| found != name.as_bytes());
    }
}

/// The 8-byte header. In formats without one, each of its fields reads as 0.
impl Message<'_> {
    /// The version of the schema that the body was written in.
    pub fn version(&self) -> u8 {
        self.header_for("version").map_or(0, |header| header.version)
    }

    /// The message's type, which means nothing to the engine.
    pub fn kind(&self) -> u8 {
        self.header_for("kind").map_or(0, |header| header.kind)
    }

    /// From 1 to 10, and 10 is the highest.
    #[inline]
    pub fn priority(&self) -> u8 {
        self.header_for("priority").map_or(0, |header| header.priority)
    }

    /// The flags, as the writer set them.
    pub fn flags(&self) -> u8 {
        self.header_for("flags").map_or(0, |header| header.flags)
    }

    /// The header's time, in seconds since the epoch.
    pub fn seconds(&self) -> u32 {
        self.header_for("seconds").map_or(0, |header| header.seconds)
    }

    /// Changes the header's priority, held within 1 to 10. The body is not encoded again.
    pub fn set_priority(&mut self, priority: u8) {
        let priority = priority.clamp(*message::PRIORITIES.start(), *message::PRIORITIES.end());
        match self.header() {
            Some(header) => self.edits.change().header = Some(Header { priority, ..header }),
            None => self.refuse("priority", "this format has none"),
        }
    }
}

/// The body.
impl Message<'_> {
    /// The body's `id`. Empty if it has none.
    pub fn id(&self) -> &str {
        if let Some(Field::Text(id)) = self.field("id") { id } else { "" }
    }

    /// The body's `content`, or in formats other than `Oms` the whole value. Empty if there is none.
    pub fn content(&self) -> &[u8] {
        match self.payload {
            Payload::Framed(_) | Payload::Raw => self.edited(self.record.value.unwrap_or_default()),
            _ => match self.field("content") {
                Some(Field::Bytes(bytes)) => bytes,
                Some(Field::Text(text)) => text.as_bytes(),
                _ => &[],
            },
        }
    }

    /// One entry of the body's `metadata`.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        if let Some(body) = self.body() {
            return body.metadata.get(key);
        }
        if matches!(self.payload, Payload::Raw) {
            self.edits.vain_read.set(Some("metadata"));
        }
        let entry = self.edits.spellings.spell(self.document()?.entry("metadata", key)?);
        if let Scalar::Text(text) = entry { Some(text) } else { None }
    }

    /// The field at `path` in the body, such as `customer.address.country` or `items.0.price`.
    ///
    /// An Avro body is seen through the reader's schema: see [`Schemas`].
    pub fn field(&self, path: &str) -> Option<Field<'_>> {
        self.scalar(path).map(Scalar::field)
    }

    /// The whole body as JSON, as `consume` prints it. Nothing for raw bytes or a tombstone. This allocates.
    pub fn to_json(&self) -> Option<String> {
        let mut json = Vec::new();
        self.write_json(&mut json)?;
        String::from_utf8(json).ok()
    }

    pub(super) fn write_json(&self, json: &mut Vec<u8>) -> Option<()> {
        let mut printer = Printer::new(json);
        match (self.document(), self.body()) {
            (_, Some(body)) if self.edits.is_dirty => printer.built_in(&body),
            (Some(document), _) if self.output().is_some() => _ = printer.document(document),
            (_, body) => printer.built_in(&body?),
        }
        Some(())
    }

    /// Replaces what [`content`](Self::content) returns.
    pub fn set_content(&mut self, content: impl AsRef<[u8]>) {
        match self.payload {
            Payload::Registered(..) => self.rewrite("content", Change::Bytes(content.as_ref())),
            _ => self.replace_content(content.as_ref()),
        }
    }

    /// Sets one entry of an Avro body's `metadata`, and keeps the others.
    pub fn set_metadata(&mut self, key: &str, value: &str) {
        match self.payload {
            Payload::BuiltIn(_, body, _) => self.edits.change().metadata.set(|current, buffer| {
                let entries = current.map_or(body.metadata, MetadataBuffer::metadata).iter();
                buffer.set(entries.filter(|(found, _)| *found != key).chain([(key, value)]));
            }),
            Payload::Registered(..) => self.rewrite("metadata", Change::Entry(key, value)),
            Payload::Framed(_) | Payload::Raw => self.refuse("metadata", "this format has none"),
        }
    }
}

impl Message<'_> {
    #[inline]
    pub(crate) fn header(&self) -> Option<Header> {
        match self.payload {
            Payload::BuiltIn(header, ..) | Payload::Registered(header, ..) => Some(self.edits.header.unwrap_or(header)),
            Payload::Framed(_) | Payload::Raw => None,
        }
    }

    #[inline]
    fn header_for(&self, getter: &'static str) -> Option<Header> {
        let header = self.header();
        if header.is_none() {
            self.edits.vain_read.set(Some(getter));
        }
        header
    }

    pub(crate) fn take_vain_read(&self) -> Option<&'static str> {
        self.edits.vain_read.take()
    }

    /// The body, if it is of version 1.
    #[inline]
    pub(crate) fn body(&self) -> Option<Body<'_>> {
        let Payload::BuiltIn(_, body, _) = self.payload else { return None };
        let metadata = self.edits.metadata.get().map_or(body.metadata, MetadataBuffer::metadata);
        Some(Body { content: self.edited(body.content), metadata, ..body })
    }

    /// Like [`field`](Self::field), with every digit of a number.
    #[inline]
    pub(crate) fn scalar(&self, path: &str) -> Option<Scalar<'_>> {
        if matches!(self.payload, Payload::Raw) {
            self.edits.vain_read.set(Some("field"));
        }
        match (self.body(), path) {
            (Some(body), "id") => Some(Scalar::Text(body.id)),
            (Some(body), "timestamp") => Some(Scalar::Integer(body.timestamp_ms)),
            (Some(body), "priority") => Some(Scalar::Integer(body.priority.into())),
            (Some(body), "content") => Some(Scalar::Bytes(body.content)),
            (Some(_), "metadata") => Some(Scalar::Nested),
            (Some(body), _) if path.starts_with("metadata.") => {
                body.metadata.get(&path["metadata.".len()..]).map(Scalar::Text)
            }
            _ => Some(self.edits.spellings.spell(self.document()?.find(path)?)),
        }
    }

    pub(crate) fn key_scalar(&self, path: &str) -> Option<Scalar<'_>> {
        let key = self.key_document()?;
        Some(self.edits.spellings.spell(if path.is_empty() { key.whole() } else { key.find(path)? }))
    }

    pub(crate) fn whole_body(&self) -> Option<Scalar<'_>> {
        Some(self.edits.spellings.spell(self.document()?.whole()))
    }

    #[inline]
    pub(super) fn key_document(&self) -> Option<Document<'_>> {
        self.framed_key?.current(self.edits.key.get())
    }

    /// The body as it now is. One of version 1 has this form only if a later schema reads it.
    #[inline]
    pub(super) fn document(&self) -> Option<Document<'_>> {
        let replacement = self.edits.content.get();
        match self.payload {
            Payload::BuiltIn(.., datum) => {
                Document::avro(datum, self.schemas.version(1).filter(|version| version.is_resolved())?).ok()
            }
            Payload::Registered(_, document, _) => Framed { document, prefix: &[] }.current(replacement),
            Payload::Framed(framed) => framed.current(replacement),
            Payload::Raw => None,
        }
    }

    /// The record's Kafka headers.
    #[inline]
    pub(crate) fn headers(&self) -> Headers<'_> {
        self.edits.headers.get().map_or(self.record.headers, HeaderBuffer::headers)
    }

    pub(crate) fn set_timestamp_ms(&mut self, timestamp_ms: i64) {
        self.edits.change().timestamp_ms = Some(timestamp_ms);
    }

    /// Removes the Kafka headers whose names `keep` refuses.
    pub(crate) fn retain_headers(&mut self, keep: impl Fn(&[u8]) -> bool) {
        self.edits.change().headers.set(|current, buffer| {
            buffer.clear();
            let headers = current.map_or(self.record.headers, HeaderBuffer::headers).iter();
            headers.filter(|(name, _)| keep(name)).for_each(|(name, value)| buffer.push(name, value));
        });
    }

    #[inline]
    pub(super) fn edited<'a>(&'a self, original: &'a [u8]) -> &'a [u8] {
        self.edits.content.get().map_or(original, Vec::as_slice)
    }

    pub(super) fn replace_content(&mut self, bytes: &[u8]) {
        self.edits.change().content.set(|_, buffer| bytes.clone_into(buffer));
    }

    /// Encodes one field of a datum again, in the schema that it came in.
    fn rewrite(&mut self, field: &str, change: Change<'_>) {
        let Payload::Registered(header, _, datum) = self.payload else { return };
        let Some(version) = self.schemas.version(header.version) else { return };
        let mut rewritten = std::mem::take(&mut self.edits.datum);
        rewritten.clear();
        match version.rewrite(self.edited(datum), field, change, &mut rewritten) {
            Ok(()) => self.replace_content(&rewritten),
            Err(flaw) => self.refuse(field, &flaw),
        }
        self.edits.datum = rewritten;
    }

    pub(super) fn refuse(&mut self, what: &str, why: &str) {
        self.edits.change().refusal.get_or_insert_with(|| format!("its {what} cannot be set: {why}"));
    }

    /// The first change that could not be made, in words.
    #[inline]
    pub(crate) fn refused_edit(&self) -> Option<&str> {
        self.edits.refusal.as_deref()
    }

    /// The value to write. Only what was changed is encoded again.
    #[inline(always)]
    pub(crate) fn output(&self) -> Option<Output<'_>> {
        if !self.edits.is_dirty {
            return self.record.value.map(Output::Verbatim);
        }
        let content = self.edits.content.get().map(Vec::as_slice);
        Some(match (self.header(), self.body()) {
            (Some(header), Some(body)) if content.is_some() || self.edits.metadata.is_set => {
                Output::Rebuilt(message::Message { header, body })
            }
            (Some(header), _) => Output::Reheaded(header, content.unwrap_or(&self.record.value?[HEADER_LEN..])),
            (None, _) => Output::Verbatim(content.or(self.record.value)?),
        })
    }
}

/// Shows where it is, and none of the user's data.
impl fmt::Debug for Message<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Message({}:{}:{})", self.topic, self.partition, self.record.offset)
    }
}

pub(crate) enum Output<'a> {
    Verbatim(&'a [u8]),
    Reheaded(Header, &'a [u8]),
    Rebuilt(message::Message<'a>),
}

impl Encode for Output<'_> {
    #[inline(always)]
    fn encoded_len(&self) -> usize {
        match self {
            Self::Verbatim(value) => value.len(),
            Self::Reheaded(_, rest) => HEADER_LEN + rest.len(),
            Self::Rebuilt(message) => message.encoded_len(),
        }
    }

    #[inline(always)]
    fn encode(&self, out: &mut Writer<'_>) {
        match self {
            Self::Verbatim(value) => out.put(value),
            Self::Reheaded(header, rest) => (header, rest).encode(out),
            Self::Rebuilt(message) => message.encode(out),
        }
    }
}
