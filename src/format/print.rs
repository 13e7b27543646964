//! Writes JSON on one line, without allocating. Unlike `serde_json`, it escapes all that a terminal would obey or hide.

use std::fmt::{self, Write};

use oms_protocol::message::Body;

use super::document::Document;
use super::look::as_text;
use super::value::{Container, Encoded, Scalar, Shape, Value};
use crate::printable::{JsonEscape, is_unprintable};

/// A value, an object or an array being written.
pub(crate) struct Printer<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
}

impl<'a> Printer<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, is_empty: true }
    }

    pub fn nest(&mut self, bracket: u8) -> Printer<'_> {
        self.out.push(bracket);
        Printer::new(self.out)
    }

    pub fn close(mut self, ending: &[u8]) {
        self.raw(ending);
    }

    fn raw(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.out.extend_from_slice(text.as_ref());
        self
    }

    pub fn item(&mut self) -> &mut Self {
        if std::mem::take(&mut self.is_empty) { self } else { self.raw(",") }
    }

    /// For names of our own, which need no escape.
    pub fn name(&mut self, name: &str) -> &mut Self {
        self.item().raw("\"").raw(name).raw("\":")
    }

    pub fn number(&mut self, number: impl itoa::Integer) {
        self.raw(itoa::Buffer::new().format(number));
    }

    pub fn string(&mut self, text: &str) -> &mut Self {
        self.raw("\"").escaped(text).raw("\"")
    }

    pub fn displayed(&mut self, text: impl fmt::Display) -> &mut Self {
        self.raw("\"").formatted(format_args!("{text}")).raw("\"")
    }

    fn formatted(&mut self, text: fmt::Arguments<'_>) -> &mut Self {
        self.write_fmt(text).expect("a vector takes any text");
        self
    }

    fn escaped(&mut self, text: &str) -> &mut Self {
        let mut plain_from = 0;
        for (at, special) in text.char_indices().filter(|(_, c)| is_unprintable(*c) || matches!(c, '"' | '\\')) {
            self.raw(&text[plain_from..at]);
            plain_from = at + special.len_utf8();
            match special {
                '"' | '\\' => self.raw([b'\\', special as u8]),
                '\n' => self.raw("\\n"),
                '\t' => self.raw("\\t"),
                _ => self.escape(special),
            };
        }
        self.raw(&text[plain_from..])
    }

    fn escape(&mut self, character: char) -> &mut Self {
        std::io::Write::write_fmt(self.out, format_args!("{}", JsonEscape(character)))
            .expect("a vector takes any text");
        self
    }

    fn hex(&mut self, bytes: &[u8]) -> &mut Self {
        let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
        self.out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 0xf)]));
        self
    }

    /// An entry that is text if it can be, and otherwise hexadecimal under `NAME_hex`.
    pub fn bytes(&mut self, name: &str, bytes: Option<&[u8]>) {
        self.item().raw("\"").escaped(name);
        match (bytes, bytes.and_then(as_text)) {
            (None, _) => self.raw("\":null"),
            (_, Some(text)) => self.raw("\":").string(text),
            (Some(bytes), None) => self.raw("_hex\":\"").hex(bytes).raw("\""),
        };
    }

    pub fn built_in(&mut self, body: &Body<'_>) {
        let mut fields = self.nest(b'{');
        fields.name("id").string(body.id);
        fields.name("timestamp").number(body.timestamp_ms);
        fields.name("priority").number(body.priority);
        let mut metadata = fields.name("metadata").nest(b'{');
        for (key, value) in body.metadata.iter() {
            metadata.item().string(key).raw(":").string(value);
        }
        metadata.close(b"}");
        fields.bytes("content", Some(body.content));
        fields.close(b"}");
    }

    /// Returns what it has written.
    pub fn document(&mut self, document: Document<'_>) -> &[u8] {
        let start = self.out.len();
        match document {
            Document::Json(_, text) => self.copy(text.trim_ascii()),
            Document::Avro(value, _) => self.value(value),
            Document::Protobuf(value, ..) => self.value(value),
        }
        &self.out[start..]
    }

    fn copy(&mut self, json: &[u8]) {
        if json.iter().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~')) {
            self.raw(json);
            return;
        }
        // Outside a string, only white space can be unprintable. Inside one, an escape means the same.
        for c in String::from_utf8_lossy(json).chars() {
            match c {
                '\n' | '\r' | '\t' => self.raw(" "),
                _ if is_unprintable(c) => self.escape(c),
                _ => self.raw(c.encode_utf8(&mut [0; 4])),
            };
        }
    }

    fn value<'v, C: Container<'v>>(&mut self, value: Value<'v, C>) {
        let Value::Container(container) = value else { return self.scalar(value.scalar()) };
        let shape = container.shape();
        let mut inner = self.nest(if shape == Shape::List { b'[' } else { b'{' });
        container.each(&mut |name, child| match (shape, name, child) {
            (Shape::List, ..) => inner.item().value(child),
            (Shape::Record, Scalar::Text(name), Value::Scalar(Scalar::Bytes(bytes))) => inner.bytes(name, Some(bytes)),
            _ => inner.item().key(name).value(child),
        });
        inner.close(if shape == Shape::List { b"]" } else { b"}" });
    }

    /// Protobuf's maps may have keys that are no strings.
    fn key(&mut self, name: Scalar<'_>) -> &mut Self {
        match name {
            Scalar::Text(text) => self.string(text),
            Scalar::Integer(number) => self.displayed(number),
            Scalar::Bool(truth) => self.displayed(truth),
            Scalar::Encoded(encoded) => self.displayed(encoded),
            Scalar::Bytes(bytes) => self.displayed(bytes.escape_ascii()),
            _ => self.string(""),
        }
        .raw(":")
    }

    fn scalar(&mut self, scalar: Scalar<'_>) {
        match scalar {
            Scalar::Null | Scalar::Nested => self.raw("null"),
            Scalar::Bool(truth) => self.raw(if truth { "true" } else { "false" }),
            Scalar::Integer(number) => self.raw(itoa::Buffer::new().format(number)),
            Scalar::Encoded(Encoded::Unsigned(number)) => self.raw(itoa::Buffer::new().format(number)),
            Scalar::Number(digits) => self.raw(digits),
            Scalar::Float(number) if number.is_finite() => self.formatted(format_args!("{number:?}")),
            Scalar::Float(number) if number.is_nan() => self.string("NaN"),
            Scalar::Float(number) => self.string(if number > 0.0 { "Infinity" } else { "-Infinity" }),
            Scalar::Text(text) => self.string(text),
            Scalar::Encoded(encoded) => self.displayed(encoded),
            Scalar::Bytes(bytes) => match as_text(bytes) {
                Some(text) => self.string(text),
                None => self.raw("{\"hex\":\"").hex(bytes).raw("\"}"),
            },
        };
    }
}

/// Takes the inside of a string.
impl Write for Printer<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.escaped(text);
        Ok(())
    }
}
