//! Prints a record as one line, without allocating.

use std::sync::Arc;

use oms_protocol::batch::Record;
use oms_protocol::message::{Body, Header, MetadataBuffer};
use oms_protocol::wire::Encode;

use crate::format::decoder::{Decoder, Invalid, Undecoded};
use crate::format::document::Document;
use crate::format::layout::Layout;
use crate::format::look::Look;
use crate::format::message::Message;
use crate::format::print::Printer;
use crate::format::record_format::{Format, RecordFormat};
use crate::format::registry::{Awaited, Frame, KEY_HEADER, SchemaId, VALUE_HEADER};

/// Is told what the values look like, if their format has not been named and they cannot be decoded.
pub(crate) type Hint = Arc<dyn Fn(Look) + Send + Sync>;

/// How the format of the records is known.
#[derive(Clone, Default)]
pub(crate) enum Naming {
    #[default]
    Named,
    /// It is only the default. Until a record has been in it, those that are plainly something else get no `error`.
    Assumed(Hint),
    /// Each record is taken for what it looks like. One that is not, is raw, unless it has a schema's id.
    Guessed { guesses_keys: bool, hint: Hint },
}

pub(crate) struct LineWriter {
    decoder: Decoder,
    naming: Naming,
    metadata: MetadataBuffer,
    encoded: Vec<u8>,
}

impl LineWriter {
    pub fn new(format: &RecordFormat, naming: Naming, inflated_bytes_max: usize) -> Self {
        let decoder = Decoder::new(format, inflated_bytes_max);
        Self { decoder, naming, metadata: MetadataBuffer::default(), encoded: Vec::new() }
    }

    /// Like [`write`](Self::write) without a line. A sound record is only checked, and no message is put together.
    #[inline(always)]
    pub fn check(&mut self, topic: &str, partition: i32, record: &Record<'_>) -> Result<bool, Box<Awaited>> {
        if matches!(self.naming, Naming::Named) && self.decoder.decode(topic, partition, *record).is_ok() {
            return Ok(true);
        }
        self.check_slowly(topic, partition, *record)
    }

    #[cold]
    #[inline(never)]
    fn check_slowly(&mut self, topic: &str, partition: i32, record: Record<'_>) -> Result<bool, Box<Awaited>> {
        self.write(None, topic, partition, &record)
    }

    /// Appends the line to `out`, or without that only decodes. Returns false if the record is not in the format, and
    /// was printed as bytes. One whose schema is awaited gives no line.
    #[inline(always)]
    pub fn write(
        &mut self,
        out: Option<&mut Vec<u8>>,
        topic: &str,
        partition: i32,
        record: &Record<'_>,
    ) -> Result<bool, Box<Awaited>> {
        if let Naming::Guessed { guesses_keys, hint } = &self.naming {
            guess(&mut self.decoder.format, record, *guesses_keys, hint);
            let guesses_keys = *guesses_keys;
            self.retract_wrong_guesses(topic, partition, record, guesses_keys);
        }
        let key_format = self.decoder.format.key.format;
        let value_format = self.decoder.format.value.format;
        let (message, flaw) = match self.decoder.decode(topic, partition, *record) {
            Ok(message) => (Some(message), None),
            Err(Undecoded::NotYet(awaited)) => return Err(awaited),
            Err(Undecoded::Invalid(flaw)) => (None, Some(flaw)),
        };
        // Whoever names a registry wants to know why it does not explain a value that has an id.
        let is_raw = matches!(self.naming, Naming::Guessed { .. }) && value_format != Format::Registry;
        let is_fine = flaw.is_none() || is_raw;
        let flaw = match (flaw, &self.naming) {
            (None, Naming::Assumed(_)) => {
                self.naming = Naming::Named;
                None
            }
            (Some(Invalid::Mistaken(_, look)), Naming::Assumed(hint)) => {
                hint(look);
                None
            }
            (flaw, _) => flaw.filter(|_| !is_fine),
        };
        let Some(out) = out else { return Ok(is_fine) };
        let mut printer = Printer::new(out);
        let mut line = printer.nest(b'{');
        write_place(&mut line, topic, partition, record);
        if let Some((key, document)) = record.key.zip(message.as_ref().and_then(Message::key_document)) {
            if key_format == Format::Registry {
                write_schema_id(&mut line, "key_schema_id", key, record.headers.last(KEY_HEADER));
            }
            line.name("key_body").document(document);
        }
        write_headers(&mut line, record);
        let is_exact = message.zip(record.value).is_some_and(|(message, value)| {
            if value_format == Format::Registry {
                write_schema_id(&mut line, "schema_id", value, record.headers.last(VALUE_HEADER));
            }
            write_body(&mut line, &message, &mut self.metadata, &mut self.encoded) && value_format != Format::Registry
        });
        if let Some(flaw) = flaw {
            line.name("error").displayed(flaw);
        }
        if !is_exact {
            line.bytes("value", record.value);
        }
        line.close(b"}\n");
        Ok(is_fine)
    }

    /// Like [`write`](Self::write), in the user's own layout. Only a format that was named or guessed is decoded.
    #[inline]
    pub fn write_as(
        &mut self,
        layout: &Layout,
        out: &mut Vec<u8>,
        topic: &str,
        partition: i32,
        record: &Record<'_>,
    ) -> Result<bool, Box<Awaited>> {
        match &self.naming {
            Naming::Assumed(_) => self.decoder.format.value.format = Format::Raw,
            Naming::Guessed { guesses_keys, hint } => {
                guess(&mut self.decoder.format, record, *guesses_keys, hint);
                self.retract_wrong_guesses(topic, partition, record, *guesses_keys);
            }
            Naming::Named => {}
        }
        let may_be_raw =
            matches!(self.naming, Naming::Guessed { .. }) && self.decoder.format.value.format != Format::Registry;
        let message = match self.decoder.decode(topic, partition, *record) {
            Err(Undecoded::NotYet(awaited)) => return Err(awaited),
            decoded => decoded.ok(),
        };
        layout.write(out, topic, partition, record, message.as_ref());
        Ok(message.is_some() || may_be_raw)
    }

    /// A wrong guess at the key or at the value is no reason to leave the other undecoded.
    fn retract_wrong_guesses(&mut self, topic: &str, partition: i32, record: &Record<'_>, guesses_keys: bool) {
        while self.decoder.format.key.format != Format::Raw {
            let Err(Undecoded::Invalid(flaw)) = self.decoder.decode(topic, partition, *record) else { return };
            let RecordFormat { key, value } = &mut self.decoder.format;
            match flaw {
                Invalid::Part("key", _) if guesses_keys => key.format = Format::Raw,
                _ if value.format == Format::Oms => value.format = Format::Raw,
                _ => return,
            }
        }
    }
}

fn guess(format: &mut RecordFormat, record: &Record<'_>, guesses_keys: bool, hint: &Hint) {
    if format.value.guess(record) == Some(Look::Registry) && format.value.registry.is_none() {
        hint(Look::Registry);
    }
    if guesses_keys {
        // A binary number begins with a zero too. It is taken for an id only where the topic uses the registry.
        let may_be_framed = format.value.format == Format::Registry || record.value.is_none();
        let header = record.headers.last(KEY_HEADER);
        let frame = record.key.and_then(|key| Frame::parse(key, header));
        let is_framed = frame.is_some_and(|frame| header.is_some() || matches!(frame.id, SchemaId::Number(1..)));
        let is_readable = may_be_framed && is_framed && format.key.registry.is_some();
        format.key.format = if is_readable { Format::Registry } else { Format::Raw };
    }
}

fn write_place(line: &mut Printer<'_>, topic: &str, partition: i32, record: &Record<'_>) {
    line.name("topic").string(topic);
    line.name("partition").number(partition);
    line.name("offset").number(record.offset);
    line.name("timestamp").number(record.timestamp_ms);
    line.bytes("key", record.key);
}

fn write_headers(line: &mut Printer<'_>, record: &Record<'_>) {
    let mut headers = line.name("headers").nest(b'[');
    for (name, value) in record.headers.iter() {
        let mut header = headers.item().nest(b'{');
        header.bytes("name", Some(name));
        header.bytes("value", value);
        header.close(b"}");
    }
    headers.close(b"]");
}

fn write_schema_id(line: &mut Printer<'_>, name: &str, bytes: &[u8], header: Option<&[u8]>) {
    match Frame::parse(bytes, header).map(|frame| frame.id) {
        Some(SchemaId::Number(number)) => line.name(name).number(number),
        Some(SchemaId::Guid(guid)) => _ = line.name(name).displayed(guid),
        None => {}
    }
}

/// Returns whether the fields alone give the value's bytes back.
fn write_body(
    line: &mut Printer<'_>,
    message: &Message<'_>,
    metadata: &mut MetadataBuffer,
    encoded: &mut Vec<u8>,
) -> bool {
    if let Some(header) = message.header() {
        write_header(line, header);
    }
    match (message.document(), message.header().zip(message.body())) {
        (Some(document), _) => {
            let printed = line.name("body").document(document);
            matches!(document, Document::Json(..)) && message.record.value == Some(printed)
        }
        (None, Some((header, body))) => {
            line.name("body").built_in(&body);
            // They do not say that a body was compressed, or how its writer cut the map into blocks.
            encoded.clear();
            (header, Body { metadata: metadata.set(body.metadata.iter()), ..body }).append_to(encoded);
            message.record.value == Some(encoded)
        }
        (None, None) => false,
    }
}

fn write_header(line: &mut Printer<'_>, header: Header) {
    let mut fields = line.name("header").nest(b'{');
    for (name, byte) in
        [("version", header.version), ("type", header.kind), ("priority", header.priority), ("flags", header.flags)]
    {
        fields.name(name).number(byte);
    }
    fields.name("seconds").number(header.seconds);
    fields.close(b"}");
}
