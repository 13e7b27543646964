//! Prints a record as one line. Version 1 and raw values need no allocation.

use std::io::Write;

use oms_protocol::batch::Record;
use oms_protocol::message::{Body, Header, MetadataBuffer};
use oms_protocol::wire::Encode;

use crate::format::{Decoder, Format, Schemas, Tree};
use crate::printable::{JsonEscape, is_unprintable};

pub(crate) struct LineWriter {
    pub decoder: Decoder,
    metadata: MetadataBuffer,
    text: Vec<u8>,
}

impl LineWriter {
    pub fn new(format: Format, schemas: &Schemas, inflated_bytes_max: usize) -> Self {
        Self {
            decoder: Decoder::new(format, schemas, inflated_bytes_max),
            metadata: MetadataBuffer::default(),
            text: Vec::new(),
        }
    }

    /// Appends the line to `out`. Returns false if the value is not in the format, and was printed as bytes.
    pub fn write(&mut self, out: &mut Vec<u8>, topic: &str, partition: i32, record: &Record<'_>) -> bool {
        let mut line = Json::open(out, b'{');
        line.name("topic").string(topic);
        line.name("partition").number(partition);
        line.name("offset").number(record.offset);
        line.name("timestamp").number(record.timestamp_ms);
        line.bytes("key", record.key);
        let mut headers = line.name("headers").nest(b'[');
        for (name, value) in record.headers.iter() {
            let mut header = headers.item().nest(b'{');
            header.bytes("name", Some(name));
            header.bytes("value", value);
            header.close(b"}");
        }
        headers.close(b"]");

        let is_json = self.decoder.format() == Format::Json;
        let decoded = self.decoder.decode(topic, partition, *record);
        self.text.clear();
        // Whether the fields alone give the value's bytes back.
        let is_exact = match decoded.as_ref().map(|message| (message.header(), message.tree(), message.body())) {
            Ok((Some(header), Some(tree), _)) => {
                write_header(&mut line, header);
                line.name("body").tree(tree);
                false
            }
            Ok((Some(header), None, Some(body))) => {
                write_header(&mut line, header);
                write_body(&mut line, &body);
                // They do not say that a body was compressed, or how its writer cut the map into blocks.
                (header, Body { metadata: self.metadata.set(body.metadata.iter()), ..body }).append_to(&mut self.text);
                record.value == Some(&self.text)
            }
            Ok(_) => record.value.filter(|_| is_json).is_some_and(|value| line.name("body").document(value)),
            Err(flaw) => {
                write!(self.text, "{flaw}").expect("a vector takes any text");
                line.bytes("error", Some(&self.text));
                false
            }
        };
        if !is_exact {
            line.bytes("value", record.value);
        }
        line.close(b"}\n");
        decoded.is_ok()
    }
}

fn write_header(line: &mut Json<'_>, header: Header) {
    let mut fields = line.name("header").nest(b'{');
    for (name, byte) in
        [("version", header.version), ("type", header.kind), ("priority", header.priority), ("flags", header.flags)]
    {
        fields.name(name).number(byte);
    }
    fields.name("seconds").number(header.seconds);
    fields.close(b"}");
}

fn write_body(line: &mut Json<'_>, body: &Body<'_>) {
    let mut fields = line.name("body").nest(b'{');
    fields.name("id").string(body.id);
    fields.name("timestamp").number(body.timestamp_ms);
    fields.name("priority").number(body.priority);
    let mut metadata = fields.name("metadata").nest(b'{');
    for (key, value) in body.metadata.iter() {
        metadata.item().string(key).out.push(b':');
        metadata.string(value);
    }
    metadata.close(b"}");
    fields.bytes("content", Some(body.content));
    fields.close(b"}");
}

fn printable(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.chars().any(|c| c.is_control() && !matches!(c, '\n' | '\r' | '\t')))
}

/// An object or array being written. Unlike `serde_json`, it escapes all that a terminal would obey or hide.
struct Json<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
}

impl<'a> Json<'a> {
    fn open(out: &'a mut Vec<u8>, bracket: u8) -> Self {
        out.push(bracket);
        Self { out, is_empty: true }
    }

    fn nest(&mut self, bracket: u8) -> Json<'_> {
        Json::open(self.out, bracket)
    }

    fn close(mut self, ending: &[u8]) {
        self.raw(ending);
    }

    fn raw(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.out.extend_from_slice(text.as_ref());
        self
    }

    fn item(&mut self) -> &mut Self {
        if std::mem::take(&mut self.is_empty) { self } else { self.raw(",") }
    }

    fn name(&mut self, name: &str) -> &mut Self {
        self.item().raw("\"").raw(name).raw("\":")
    }

    fn number(&mut self, number: impl itoa::Integer) {
        self.raw(itoa::Buffer::new().format(number));
    }

    fn string(&mut self, text: &str) -> &mut Self {
        let mut plain_from = 0;
        self.raw("\"");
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
        self.raw(&text[plain_from..]).raw("\"")
    }

    fn escape(&mut self, character: char) -> &mut Self {
        write!(self.out, "{}", JsonEscape(character)).expect("a vector takes any text");
        self
    }

    fn hex(&mut self, bytes: &[u8]) -> &mut Self {
        let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
        self.out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 0xf)]));
        self
    }

    /// Copies a document that is known to be JSON onto one line. Returns whether reading that gives its bytes back.
    fn document(&mut self, document: &[u8]) -> bool {
        let start = self.out.len();
        // Outside a string, only white space can be unprintable. Inside one, an escape means the same.
        for c in String::from_utf8_lossy(document.trim_ascii()).chars() {
            match c {
                '\n' | '\r' | '\t' => self.raw(" "),
                _ if is_unprintable(c) => self.escape(c),
                _ => self.raw(c.encode_utf8(&mut [0; 4])),
            };
        }
        self.out[start..] == *document
    }

    fn tree(&mut self, tree: &Tree) {
        match tree {
            Tree::Null => _ = self.raw("null"),
            Tree::Bool(truth) => _ = self.raw(if *truth { "true" } else { "false" }),
            Tree::Integer(number) => self.number(*number),
            Tree::Float(number) if number.is_finite() => _ = self.raw(format!("{number:?}")),
            Tree::Float(number) => _ = self.string(&number.to_string().replace("inf", "Infinity")),
            Tree::Text(text) => _ = self.string(text),
            Tree::Bytes(bytes) => match printable(bytes) {
                Some(text) => _ = self.string(text),
                None => _ = self.raw("{\"hex\":\"").hex(bytes).raw("\"}"),
            },
            Tree::List(items) => {
                let mut list = self.nest(b'[');
                items.iter().for_each(|item| list.item().tree(item));
                list.close(b"]");
            }
            Tree::Record(entries) | Tree::Map(entries) => {
                let mut object = self.nest(b'{');
                for (name, child) in entries {
                    match (tree, child) {
                        (Tree::Record(_), Tree::Bytes(bytes)) => object.bytes(name, Some(bytes)),
                        _ => object.item().string(name).raw(":").tree(child),
                    }
                }
                object.close(b"}");
            }
        }
    }

    fn bytes(&mut self, name: &str, bytes: Option<&[u8]>) {
        match (bytes, bytes.and_then(printable)) {
            (None, _) => self.name(name).raw("null"),
            (_, Some(text)) => self.name(name).string(text),
            (Some(bytes), None) => self.item().raw("\"").raw(name).raw("_hex\":\"").hex(bytes).raw("\""),
        };
    }
}
