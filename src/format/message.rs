//! A record as a processor sees it: a view of the fetch buffer, and whatever has been changed.

use std::cell::{Cell, OnceCell};
use std::fmt;

use oms_protocol::batch::{HeaderBuffer, Headers, Record};
use oms_protocol::message::{self, Body, HEADER_LEN, Header, MetadataBuffer};
use oms_protocol::wire::{Encode, Writer};

use super::schema::Schemas;
use super::tree::{Field, Tree};

/// What a processor has changed, in memory that is reused from message to message.
#[derive(Default)]
pub(super) struct Edits {
    /// Whether anything below is in use, so that a message that was only looked at costs one test.
    is_dirty: bool,
    header: Option<Header>,
    timestamp_ms: Option<i64>,
    key: Edit<Vec<u8>>,
    /// The content of a built-in body. Of any other payload, the whole datum or value.
    content: Edit<Vec<u8>>,
    metadata: Edit<MetadataBuffer>,
    headers: Edit<HeaderBuffer>,
    /// The first change that could not be made.
    refusal: Option<String>,
    /// The body as it now is, once someone has needed it in this form.
    tree: OnceCell<Option<Tree>>,
    /// A getter that was called for something that the format does not have. It outlasts the message.
    vain_read: Cell<Option<&'static str>>,
}

/// A replacement, and a spare in which the next can be built from this one.
#[derive(Default)]
struct Edit<T> {
    is_set: bool,
    current: T,
    spare: T,
}

impl<T> Edit<T> {
    #[inline]
    fn get(&self) -> Option<&T> {
        self.is_set.then_some(&self.current)
    }

    fn set(&mut self, build: impl FnOnce(Option<&T>, &mut T)) {
        build(self.is_set.then_some(&self.current), &mut self.spare);
        std::mem::swap(&mut self.current, &mut self.spare);
        self.is_set = true;
    }
}

impl Edits {
    #[inline]
    pub fn clear(&mut self) {
        if self.is_dirty || self.tree.get().is_some() {
            self.key.is_set = false;
            self.content.is_set = false;
            self.metadata.is_set = false;
            self.headers.is_set = false;
            self.is_dirty = false;
            self.header = None;
            self.refusal = None;
            self.tree.take();
            self.timestamp_ms = None;
        }
    }

    /// Keeps the tree that checking the value has grown.
    pub fn plant(&mut self, tree: Tree) {
        self.tree.get_or_init(|| Some(tree));
    }

    fn change(&mut self) -> &mut Self {
        self.is_dirty = true;
        self
    }
}

/// A value that has been checked against its format.
#[derive(Clone, Copy)]
pub(super) enum Payload<'a> {
    /// Version 1, and the datum that the body is a view of.
    BuiltIn(Header, Body<'a>, &'a [u8]),
    /// A datum in one of the user's schemas.
    Registered(Header, &'a [u8]),
    Json,
    Raw,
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

    /// The body's `content`, or in the JSON and raw formats the whole value. Empty if there is none.
    pub fn content(&self) -> &[u8] {
        match self.payload {
            Payload::Json | Payload::Raw => self.edited(self.record.value.unwrap_or_default()),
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
        if let Tree::Text(text) = self.tree()?.child("metadata")?.child(key)? { Some(text) } else { None }
    }

    /// The field at `path` in an Avro or JSON body, such as `customer.address.country` or `items.0.price`.
    ///
    /// An Avro body is seen through the reader's schema: see [`Schemas`].
    pub fn field(&self, path: &str) -> Option<Field<'_>> {
        if matches!(self.payload, Payload::Raw) {
            self.edits.vain_read.set(Some("field"));
        }
        match (self.body(), path) {
            (Some(body), "id") => Some(Field::Text(body.id)),
            (Some(body), "timestamp") => Some(Field::Integer(body.timestamp_ms)),
            (Some(body), "priority") => Some(Field::Integer(body.priority.into())),
            (Some(body), "content") => Some(Field::Bytes(body.content)),
            (Some(_), "metadata") => Some(Field::Nested),
            (Some(body), _) if path.starts_with("metadata.") => {
                body.metadata.get(&path["metadata.".len()..]).map(Field::Text)
            }
            _ => self.tree()?.find(path).map(Tree::field),
        }
    }

    /// Replaces what [`content`](Self::content) returns.
    pub fn set_content(&mut self, content: impl AsRef<[u8]>) {
        match self.payload {
            Payload::Registered(..) => self.rewrite("content", None, Tree::Bytes(content.as_ref().to_vec())),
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
            Payload::Registered(..) => self.rewrite("metadata", Some(key), Tree::Text(value.to_owned())),
            Payload::Json | Payload::Raw => self.refuse("metadata", "this format has none"),
        }
    }
}

impl Message<'_> {
    #[inline]
    pub(crate) fn header(&self) -> Option<Header> {
        match self.payload {
            Payload::BuiltIn(header, ..) | Payload::Registered(header, _) => Some(self.edits.header.unwrap_or(header)),
            Payload::Json | Payload::Raw => None,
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

    /// The body as a tree. One of version 1 has that form only if a later schema reads it.
    pub(crate) fn tree(&self) -> Option<&Tree> {
        let grow = || match self.payload {
            Payload::BuiltIn(.., datum) if self.schemas.is_resolved(1) => self.schemas.read(1, datum).ok(),
            Payload::Registered(header, datum) => self.schemas.read(header.version, self.edited(datum)).ok(),
            Payload::Json => serde_json::from_slice(self.content()).ok(),
            Payload::BuiltIn(..) | Payload::Raw => None,
        };
        self.edits.tree.get_or_init(grow).as_ref()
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
    fn edited<'a>(&'a self, original: &'a [u8]) -> &'a [u8] {
        self.edits.content.get().map_or(original, Vec::as_slice)
    }

    fn replace_content(&mut self, bytes: &[u8]) {
        self.edits.change().content.set(|_, buffer| bytes.clone_into(buffer));
        self.edits.tree.take();
    }

    /// Encodes a datum again, in the schema that it came in, with one field or one entry of a field replaced.
    fn rewrite(&mut self, field: &str, key: Option<&str>, value: Tree) {
        let Payload::Registered(header, datum) = self.payload else { return };
        match self.schemas.rewrite(header.version, self.edited(datum), field, key, value) {
            Ok(datum) => self.replace_content(&datum),
            Err(flaw) => self.refuse(field, &flaw),
        }
    }

    fn refuse(&mut self, what: &str, why: &str) {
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
