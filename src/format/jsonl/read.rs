//! Turns a line into a record. What a line leaves out gets a default; what it misspells is an error.

use std::fmt;

use oms_protocol::batch::{HeaderBuffer, Headers, NewRecord};
use oms_protocol::message::{Body, Header, MetadataBuffer, PRIORITIES};
use oms_protocol::wire::Encode;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::format::{BodyCompressor, Format, Schemas, Tree};

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    partition: Option<u32>,
    timestamp: Option<i64>,
    key: Option<String>,
    key_hex: Option<String>,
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

pub(crate) struct LineReader {
    format: Format,
    schemas: Schemas,
    compressor: Option<BodyCompressor>,
    /// Whether a line is a body or a value, with no fields around it.
    is_bare: bool,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: HeaderBuffer,
}

impl LineReader {
    pub fn new(format: Format, schemas: Schemas) -> Self {
        let headers = HeaderBuffer::default();
        Self { format, schemas, compressor: None, is_bare: false, key: None, value: None, headers }
    }

    /// Has each body that it encodes put in an LZ4 frame.
    pub fn compressing(self, is_compressing: bool) -> Self {
        Self { compressor: is_compressing.then(BodyCompressor::default), ..self }
    }

    /// Has each line taken as a body alone, or in the raw format as a value.
    pub fn bare(self, is_bare: bool) -> Self {
        Self { is_bare, ..self }
    }

    /// The record, and the partition that the line names. The error says what is wrong with the line.
    pub fn read(&mut self, line: &[u8], now_ms: i64) -> Result<(NewRecord<'_>, Option<i32>), String> {
        let line = match (self.is_bare, self.format) {
            (true, Format::Raw) => Line { value_hex: Some(hex::encode(line)), ..Line::default() },
            (true, _) => Line { body: Some(parse(line)?), ..Line::default() },
            (false, _) => parse(line).map_err(|flaw| match flaw.split_once(", expected one of `partition`") {
                Some((unknown, _)) => {
                    format!("{unknown}; if lines are not in the form that consume prints, use --bare")
                }
                None => flaw,
            })?,
        };
        let timestamp_ms = line.timestamp.unwrap_or(now_ms);
        self.key = bytes("key", line.key, line.key_hex)?;
        self.headers.clear();
        for header in line.headers.into_iter().flatten() {
            let name = bytes("name", header.name, header.name_hex)?.ok_or("a header has no `name`")?;
            self.headers.push(&name, bytes("value", header.value, header.value_hex)?.as_deref());
        }
        self.value = match (line.value.is_some() || line.value_hex.is_some(), line.body) {
            (true, _) => bytes("value", line.value.flatten(), line.value_hex)?,
            (false, Some(body)) => Some(match (self.format, line.header) {
                (Format::Oms, header) => {
                    self.encode(header.unwrap_or_default(), body.get().as_bytes(), timestamp_ms)?
                }
                (Format::Json, None) => body.get().into(),
                (_, Some(_)) => return Err("it has a `header`, which needs --format oms".into()),
                (Format::Raw, None) => return Err("it has a `body`, which needs --format oms or json".into()),
            }),
            (false, None) => return Err("it has neither `body` nor `value`".into()),
        };
        let record = NewRecord {
            timestamp_ms,
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: [self.headers.headers(), Headers::NONE],
        };
        Ok((record, line.partition.map(|index| index.try_into().unwrap_or(i32::MAX))))
    }

    /// Without a version, the body is in the highest that has a schema.
    fn encode(&mut self, header: HeaderFields, body: &[u8], record_timestamp_ms: i64) -> Result<Vec<u8>, String> {
        let in_body = |flaw| format!("in `body`: {flaw}");
        let version = header.version.unwrap_or(self.schemas.highest());
        let (datum, priority, timestamp_ms) = if version == 1 {
            let body: BodyFields = parse(body).map_err(in_body)?;
            let priority = body.priority;
            let timestamp_ms = body.timestamp.unwrap_or(record_timestamp_ms);
            let datum = encode_built_in(body, header.priority.unwrap_or(0), timestamp_ms)?;
            (datum, priority.map(i64::from), timestamp_ms)
        } else {
            let body: Tree = parse(body).map_err(in_body)?;
            let priority = if let Some(Tree::Integer(number)) = body.child("priority") { Some(*number) } else { None };
            (self.schemas.write(version, &body).map_err(in_body)?, priority, record_timestamp_ms)
        };
        let priority =
            header.priority.map(i64::from).or(priority).ok_or("it has no `priority`, in `header` or `body`")?;
        let valid_priority = u8::try_from(priority).ok().filter(|priority| PRIORITIES.contains(priority));
        let header = Header {
            version,
            kind: header.kind.unwrap_or(1),
            priority: valid_priority.ok_or_else(|| format!("priority {priority} is not from 1 to 10"))?,
            flags: header.flags.unwrap_or(0),
            seconds: header.seconds.unwrap_or((timestamp_ms / 1_000) as u32),
        };
        let parts = self.compressor.as_mut().map(|compressor| compressor.compress(header, &datum[..]));
        Ok(parts.unwrap_or((header, &datum)).encode_to_vec())
    }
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
    serde_json::from_slice(json).map_err(|flaw| flaw.to_string().replace(" at line 1 column ", " at column "))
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
