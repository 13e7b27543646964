//! Turns a line into a record. What a line leaves out gets a default; what it misspells is an error.

use std::fmt;

use oms_protocol::batch::{HeaderBuffer, Headers, NewRecord};
use oms_protocol::message::{Body, Header, MetadataBuffer, PRIORITIES};
use oms_protocol::wire::Encode;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::split::Layout;
use crate::error::Error;
use crate::format::registry::{KEY_HEADER, VALUE_HEADER};
use crate::format::value::Scalar;
use crate::format::{BodyCompressor, BodyWriter, Dialect, Schemas, json};

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    partition: Option<u32>,
    timestamp: Option<i64>,
    key: Option<String>,
    key_hex: Option<String>,
    #[serde(borrow, default, deserialize_with = "present")]
    key_body: Option<&'a RawValue>,
    headers: Option<Vec<LineHeader>>,
    header: Option<HeaderFields>,
    /// What it holds depends on the format and the version.
    #[serde(borrow, default, deserialize_with = "present")]
    body: Option<&'a RawValue>,
    /// A null value is a tombstone, and is not the same as none.
    #[serde(default, deserialize_with = "present")]
    value: Option<Option<String>>,
    value_hex: Option<String>,
    /// These describe where a printed record was.
    #[serde(default, rename = "topic")]
    _topic: IgnoredAny,
    #[serde(default, rename = "offset")]
    _offset: IgnoredAny,
    #[serde(default, rename = "error")]
    _error: IgnoredAny,
    #[serde(default, rename = "schema_id")]
    _schema_id: IgnoredAny,
    #[serde(default, rename = "key_schema_id")]
    _key_schema_id: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LineHeader {
    name: Option<String>,
    name_hex: Option<String>,
    value: Option<String>,
    value_hex: Option<String>,
}

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields)]
struct HeaderFields {
    version: Option<u8>,
    #[serde(rename = "type")]
    kind: Option<u8>,
    priority: Option<u8>,
    flags: Option<u8>,
    seconds: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BodyFields {
    id: Option<String>,
    timestamp: Option<i64>,
    priority: Option<i32>,
    content: Option<String>,
    content_hex: Option<String>,
    #[serde(default, deserialize_with = "entries_in_order")]
    metadata: Vec<(String, String)>,
}

/// What a line's `body` or `key_body` becomes.
pub(crate) enum Encoding {
    /// One of our own messages.
    Oms(Schemas, Dialect),
    /// Nothing: a line has to give the bytes. With the reason.
    Raw(String),
    /// Nothing, for want of a schema. That stops the input at the first line that needs one.
    Unavailable(Error),
    /// Bytes that the line gives too take precedence, so that a copy is exact.
    Written(BodyWriter),
    /// They do not, since they may carry the ids of another registry.
    Rewritten(BodyWriter),
}

impl Encoding {
    fn writer(&self) -> Option<&BodyWriter> {
        if let Self::Written(writer) | Self::Rewritten(writer) = self { Some(writer) } else { None }
    }

    fn has_schema(&self) -> bool {
        matches!(self, Self::Unavailable(_)) || self.writer().is_some_and(BodyWriter::has_schema)
    }

    /// The one of `body` and the bytes that counts, if that is `body`.
    fn choose<'a>(&self, body: Option<&'a RawValue>, has_bytes: bool) -> Option<&'a [u8]> {
        body.filter(|_| !has_bytes || matches!(self, Self::Rewritten(_))).map(|body| body.get().as_bytes())
    }

    fn write(&self, name: &str, body: &[u8]) -> Result<Vec<u8>, Unread> {
        match self {
            Self::Written(writer) | Self::Rewritten(writer) => {
                Ok(writer.write(body).map_err(|flaw| format!("in `{name}`: {flaw}"))?)
            }
            Self::Raw(reason) => Err(format!("it has a `{name}`, {reason}").into()),
            Self::Oms(..) => Err(format!("a `{name}` cannot be a message").into()),
            Self::Unavailable(error) => Err(Unread::Job(error.clone())),
        }
    }
}

/// Why a line gives no record, by whose fault it is.
#[derive(Debug)]
pub(crate) enum Unread {
    Line(String),
    Job(Error),
}

impl<T: Into<String>> From<T> for Unread {
    fn from(flaw: T) -> Self {
        Self::Line(flaw.into())
    }
}

pub(crate) struct LineReader {
    keys: Encoding,
    values: Encoding,
    compressor: Option<BodyCompressor>,
    /// Whether a line is a body or a value, with no fields around it.
    is_bare: bool,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: HeaderBuffer,
}

impl LineReader {
    pub fn new(keys: Encoding, values: Encoding) -> Self {
        let headers = HeaderBuffer::default();
        Self { keys, values, compressor: None, is_bare: false, key: None, value: None, headers }
    }

    /// Has each body that it encodes put in an LZ4 frame.
    pub fn compressing(self, is_compressing: bool) -> Self {
        Self { compressor: is_compressing.then(BodyCompressor::default), ..self }
    }

    /// Has each line taken as a body alone, or in the raw format as a value.
    pub fn bare(self, is_bare: bool) -> Self {
        Self { is_bare, ..self }
    }

    /// How its input is to be cut up.
    pub fn layout(&self) -> Layout {
        match &self.values {
            Encoding::Raw(_) if self.is_bare => Layout::Lines,
            values if self.is_bare && values.writer().is_some_and(BodyWriter::takes_arrays) => Layout::Values,
            _ => Layout::Objects,
        }
    }

    /// The record, and the partition that the line names.
    pub fn read(&mut self, line: &[u8], now_ms: i64) -> Result<(NewRecord<'_>, Option<i32>), Unread> {
        let line = match (self.is_bare, &self.values) {
            (true, Encoding::Raw(_)) => Line { value_hex: Some(hex::encode(line)), ..Line::default() },
            (true, _) => Line { body: Some(parse(line)?), ..Line::default() },
            (false, _) => parse(line).map_err(|flaw| match flaw.split_once(", expected one of `partition`") {
                Some((unknown, _)) => {
                    format!("{unknown}; if lines are not in the form that consume prints, use --bare")
                }
                None if flaw.contains(", expected a string") => {
                    format!("{flaw}; `key` and `value` take text, and `key_body` and `body` any JSON")
                }
                None => flaw,
            })?,
        };
        let timestamp_ms = line.timestamp.unwrap_or(now_ms);
        // Where keys have a schema, a key in text alone is a string in it.
        let key_text = line.key.as_ref().filter(|_| self.keys.has_schema());
        let key_text = key_text.filter(|_| line.key_body.is_none()).map(|text| serde_json::json!(text).to_string());
        let key_body = self.keys.choose(line.key_body, line.key.is_some() || line.key_hex.is_some());
        let key_body = key_body.or(key_text.as_deref().map(str::as_bytes));
        self.key = match key_body {
            Some(body) => Some(self.keys.write("key_body", body)?),
            None => bytes("key", line.key, line.key_hex)?,
        };
        let has_bytes = line.value.is_some() || line.value_hex.is_some();
        let body = self.values.choose(line.body, has_bytes);
        self.value = match (body, &self.values, line.header) {
            (None, ..) if has_bytes => bytes("value", line.value.flatten(), line.value_hex)?,
            (None, ..) => return Err("it has neither `body` nor `value`".into()),
            (Some(body), Encoding::Oms(schemas, dialect), header) => {
                let (header, datum) =
                    encode_message(schemas, *dialect, header.unwrap_or_default(), body, timestamp_ms)?;
                let parts = self.compressor.as_mut().map(|compressor| compressor.compress(header, &datum[..]));
                Some(parts.unwrap_or((header, &datum)).encode_to_vec())
            }
            (Some(_), _, Some(_)) => return Err("it has a `header`, which needs --format oms".into()),
            (Some(body), values, None) => Some(values.write("body", body)?),
        };
        self.set_headers(line.headers.unwrap_or_default(), [key_body.is_some(), body.is_some()])?;
        let record = NewRecord {
            timestamp_ms,
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: [self.headers.headers(), Headers::NONE],
        };
        Ok((record, line.partition.map(|index| index.try_into().unwrap_or(i32::MAX))))
    }

    /// Readers trust a header's schema id over a prefix, so a key or a value that was encoded anew loses its old one.
    fn set_headers(&mut self, given: Vec<LineHeader>, are_encoded: [bool; 2]) -> Result<(), String> {
        let parts = [(KEY_HEADER, &self.keys), (VALUE_HEADER, &self.values)].into_iter().zip(are_encoded);
        let writers = parts.filter_map(|((name, encoding), is_encoded)| {
            Some((name.as_bytes(), encoding.writer().filter(|writer| is_encoded && writer.has_schema())?))
        });
        self.headers.clear();
        for header in given {
            let name = bytes("name", header.name, header.name_hex)?.ok_or("a header has no `name`")?;
            if writers.clone().all(|(outdated, _)| outdated != name) {
                self.headers.push(&name, bytes("value", header.value, header.value_hex)?.as_deref());
            }
        }
        for (name, frame) in writers.filter_map(|(name, writer)| Some((name, writer.header()?))) {
            self.headers.push(name, Some(frame));
        }
        Ok(())
    }
}

/// The header and the datum. Without a version, the body is in the highest that has a schema.
fn encode_message(
    schemas: &Schemas,
    dialect: Dialect,
    header: HeaderFields,
    body: &[u8],
    record_timestamp_ms: i64,
) -> Result<(Header, Vec<u8>), String> {
    let in_body = |flaw: &dyn fmt::Display| format!("in `body`: {flaw}");
    let version = header.version.unwrap_or(schemas.highest());
    let (datum, priority, timestamp_ms) = if version == 1 {
        let body: BodyFields = parse(body).map_err(|flaw| in_body(&flaw))?;
        let priority = body.priority;
        let timestamp_ms = body.timestamp.unwrap_or(record_timestamp_ms);
        let datum = encode_built_in(body, header.priority.unwrap_or(0), timestamp_ms)?;
        (datum, priority.map(i64::from), timestamp_ms)
    } else {
        let schema = &schemas.version(version).ok_or_else(|| format!("schema version {version} is unknown"))?.writer;
        let body = json::check(body).map_err(|flaw| in_body(&flaw))?;
        let mut datum = Vec::new();
        schema.write(body, dialect, &mut datum).map_err(|misfit| in_body(&misfit))?;
        let priority = body.child("priority").map(|priority| priority.scalar());
        (datum, if let Some(Scalar::Integer(number)) = priority { Some(number) } else { None }, record_timestamp_ms)
    };
    let priority = header.priority.map(i64::from).or(priority).ok_or("it has no `priority`, in `header` or `body`")?;
    let valid_priority = u8::try_from(priority).ok().filter(|priority| PRIORITIES.contains(priority));
    let header = Header {
        version,
        kind: header.kind.unwrap_or(1),
        priority: valid_priority.ok_or_else(|| format!("priority {priority} is not from 1 to 10"))?,
        flags: header.flags.unwrap_or(0),
        seconds: header.seconds.unwrap_or((timestamp_ms / 1_000) as u32),
    };
    Ok((header, datum))
}

fn encode_built_in(body: BodyFields, header_priority: u8, timestamp_ms: i64) -> Result<Vec<u8>, String> {
    let content = bytes("content", body.content, body.content_hex)?.unwrap_or_default();
    let mut metadata = MetadataBuffer::default();
    let body = Body {
        id: body.id.as_deref().unwrap_or_default(),
        timestamp_ms,
        priority: body.priority.unwrap_or(header_priority.into()),
        content: &content[..],
        metadata: metadata.set(body.metadata.iter().map(|(key, value)| (&**key, &**value))),
    };
    Ok(body.encode_to_vec())
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, String> {
    serde_json::from_slice(json).map_err(|flaw| {
        flaw.to_string().replace(" at line 1 column ", " at column ").replace(" at line ", " at its line ")
    })
}

fn bytes(name: &str, text: Option<String>, hex: Option<String>) -> Result<Option<Vec<u8>>, String> {
    match (text, hex) {
        (Some(_), Some(_)) => Err(format!("it has both `{name}` and `{name}_hex`")),
        (None, Some(hex)) => {
            hex::decode(hex).map(Some).map_err(|flaw| format!("`{name}_hex` is not hexadecimal: {flaw}"))
        }
        (text, None) => Ok(text.map(String::into_bytes)),
    }
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

/// A map's order, and any repeated key, are part of a message's bytes.
fn entries_in_order<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<(String, String)>, D::Error> {
    struct Entries;

    impl<'de> Visitor<'de> for Entries {
        type Value = Vec<(String, String)>;

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("an object of strings")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }

    input.deserialize_map(Entries)
}
