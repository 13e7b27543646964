//! Writes JSON as a message. No value changes on its way in: what does not fit exactly is refused, with its path.

use std::borrow::Cow;
use std::time::UNIX_EPOCH;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;

use super::types::{DEPTH_MAX, FieldType, Kind, Label, MessageId, MessageType, Schema};
use super::wire::{END_GROUP, SIZED};
use crate::format::given::{self, Dialect, Fit, Misfit, push_varint, push_zigzag};
use crate::format::json::{self, Json};
use crate::format::value::{Scalar, Value};

impl Schema {
    /// Appends the message.
    pub fn write(&self, id: MessageId, value: Json<'_>, dialect: Dialect, out: &mut Vec<u8>) -> Fit {
        Writer { schema: self, dialect, depth: 0 }.message(&self.messages[id], value, out)
    }

    /// The bytes of `text`, which is JSON, as they follow the tag of a field of this kind.
    pub fn encode(&self, kind: Kind, text: &[u8]) -> Fit<Vec<u8>> {
        let writer = Writer { schema: self, dialect: Dialect::Plain, depth: 1 };
        let mut out = Vec::new();
        writer.payload(kind, json::check(text).map_err(Misfit::new)?, &mut out).map(|()| out)
    }

    /// Appends one field, or nothing if `value` is null or does not fit.
    pub(super) fn write_field(&self, field: &FieldType, value: Json<'_>, out: &mut Vec<u8>) -> Fit {
        let writer = Writer { schema: self, dialect: Dialect::Plain, depth: 1 };
        let len = out.len();
        let written = match field.label {
            _ if value.scalar() == Scalar::Null && field.label != Label::Required => Ok(()),
            Label::Repeated { .. } | Label::Map => writer.field(field, value, out),
            Label::Implicit | Label::Optional | Label::Required => writer.entry(field, value, out),
        };
        written.inspect_err(|_| out.truncate(len))
    }
}

#[derive(Clone, Copy)]
struct Writer<'a> {
    schema: &'a Schema,
    dialect: Dialect,
    depth: usize,
}

impl Writer<'_> {
    fn message(self, message: &MessageType, value: Json<'_>, out: &mut Vec<u8>) -> Fit {
        if self.depth > DEPTH_MAX {
            return Err(Misfit::new(format_args!("it is nested more than {DEPTH_MAX} deep")));
        }
        // Protobuf's JSON spells these two kinds of message as plain values.
        match (message.descriptor.full_name().strip_prefix("google.protobuf."), value, &message.fields[..]) {
            (Some("Timestamp"), Value::Scalar(_), _) => return timestamp(&given::text(value)?, out),
            (Some(name), Value::Scalar(_), [only]) if name.ends_with("Value") => return self.field(only, value, out),
            _ => {}
        }
        let members = given::members(value, message.fields.len(), |name| message.place_of_name(name));
        // The first message of a schema is taken by default, and may not be the one that was meant.
        let members = members.map_err(|misfit| match self.depth {
            0 => Misfit::new(format_args!("as a {}: {misfit}", message.descriptor.full_name())),
            _ => misfit,
        })?;
        let mut chosen = Vec::<&FieldType>::new();
        for (field, member) in message.fields.iter().zip(&members) {
            let Some(value) = member.value().filter(|value| value.scalar() != Scalar::Null) else {
                if field.label == Label::Required {
                    return Err(Misfit::new(format_args!("`{}` is missing, and is required", field.name)));
                }
                continue;
            };
            if let Some(rival) = chosen.iter().find(|rival| rival.oneof == field.oneof) {
                return Err(Misfit::new(format_args!("`{}` and `{}` are of one oneof", rival.name, field.name)));
            }
            chosen.extend(field.oneof.map(|_| field));
            Self { depth: self.depth + 1, ..self }
                .field(field, value, out)
                .map_err(|misfit| misfit.within(&field.name))?;
        }
        Ok(())
    }

    fn field(self, field: &FieldType, value: Json<'_>, out: &mut Vec<u8>) -> Fit {
        match (field.label, field.kind) {
            (Label::Repeated { is_packed }, kind) => {
                let mut packed = Vec::new();
                for (index, item) in given::items(value)?.into_iter().enumerate() {
                    let written =
                        if is_packed { self.payload(kind, item, &mut packed) } else { self.entry(field, item, out) };
                    written.map_err(|misfit| misfit.within(index))?;
                }
                if !packed.is_empty() {
                    push_tag(out, field.number, SIZED);
                    push_sized(out, &packed);
                }
            }
            (Label::Map, Kind::Message(pair)) => {
                let parts = &self.schema.messages[pair].fields;
                for (name, item) in given::entries(value)? {
                    let truth = name.parse().ok().filter(|_| parts[0].kind == Kind::Bool);
                    let key = Value::Scalar(truth.map_or(Scalar::Text(&name), Scalar::Bool));
                    let mut entry = Vec::new();
                    let written =
                        self.entry(&parts[0], key, &mut entry).and_then(|()| self.entry(&parts[1], item, &mut entry));
                    written.map_err(|misfit| misfit.within(&name))?;
                    push_tag(out, field.number, SIZED);
                    push_sized(out, &entry);
                }
            }
            (Label::Implicit, kind) => {
                let mut payload = Vec::new();
                self.payload(kind, value, &mut payload)?;
                // A zero of any type, and an empty string, are zero bytes. Writers leave those out.
                if payload.iter().any(|byte| *byte != 0) {
                    push_tag(out, field.number, kind.wire_type());
                    out.extend(payload);
                }
            }
            _ => self.entry(field, value, out)?,
        }
        Ok(())
    }

    fn entry(self, field: &FieldType, value: Json<'_>, out: &mut Vec<u8>) -> Fit {
        push_tag(out, field.number, field.kind.wire_type());
        self.payload(field.kind, value, out)?;
        if let Kind::Group(_) = field.kind {
            push_tag(out, field.number, END_GROUP);
        }
        Ok(())
    }

    fn payload(self, kind: Kind, value: Json<'_>, out: &mut Vec<u8>) -> Fit {
        // Protobuf's JSON has long numbers in quotes.
        let numeral = || if given::is_string(value) { given::text(value) } else { given::numeral(value) };
        match kind {
            Kind::Double => out.extend(given::float::<f64>(&numeral()?, "double")?.to_le_bytes()),
            Kind::Float => out.extend(given::float::<f32>(&numeral()?, "float")?.to_le_bytes()),
            Kind::Int32 => push_varint(out, given::whole::<i32>(&numeral()?, "int32")? as u64),
            Kind::Int64 => push_varint(out, given::whole::<i64>(&numeral()?, "int64")? as u64),
            Kind::Uint32 => push_varint(out, given::whole::<u32>(&numeral()?, "uint32")?.into()),
            Kind::Uint64 => push_varint(out, given::whole(&numeral()?, "uint64")?),
            Kind::Sint32 => push_zigzag(out, given::whole::<i32>(&numeral()?, "sint32")?.into()),
            Kind::Sint64 => push_zigzag(out, given::whole(&numeral()?, "sint64")?),
            Kind::Fixed32 => out.extend(given::whole::<u32>(&numeral()?, "fixed32")?.to_le_bytes()),
            Kind::Fixed64 => out.extend(given::whole::<u64>(&numeral()?, "fixed64")?.to_le_bytes()),
            Kind::Sfixed32 => out.extend(given::whole::<i32>(&numeral()?, "sfixed32")?.to_le_bytes()),
            Kind::Sfixed64 => out.extend(given::whole::<i64>(&numeral()?, "sfixed64")?.to_le_bytes()),
            Kind::Bool => out.push(given::boolean(value)?.into()),
            Kind::String => push_sized(out, given::text(value)?.as_bytes()),
            Kind::Bytes => push_sized(out, &self.bytes(value)?),
            Kind::Enum(id) => push_varint(out, symbol_number(&self.schema.enums[id], value)? as u64),
            Kind::Group(id) => self.message(&self.schema.messages[id], value, out)?,
            Kind::Message(id) => {
                let mut inner = Vec::new();
                self.message(&self.schema.messages[id], value, &mut inner)?;
                push_sized(out, &inner);
            }
        }
        Ok(())
    }

    fn bytes(self, value: Json<'_>) -> Fit<Cow<'_, [u8]>> {
        if self.dialect == Dialect::Plain || !given::is_string(value) {
            return given::bytes(value);
        }
        let digits = given::text(value)?.trim_end_matches('=').replace('-', "+").replace('_', "/");
        BASE64_STANDARD_NO_PAD.decode(digits).map(Cow::from).map_err(|_| Misfit::new("it is not Base64"))
    }
}

fn symbol_number(symbols: &[(i32, String)], value: Json<'_>) -> Fit<i32> {
    if !given::is_string(value) {
        return given::whole(&given::numeral(value)?, "enum");
    }
    let symbol = given::text(value)?;
    symbols.iter().find(|(_, known)| *known == symbol).map(|(number, _)| *number).ok_or_else(|| {
        let known = Vec::from_iter(symbols.iter().map(|(_, known)| known.as_str()));
        Misfit::new(format_args!("'{symbol:.60}' is not one of {}", known.join(", ")))
    })
}

fn timestamp(text: &str, out: &mut Vec<u8>) -> Fit {
    // The parser would change a leap second, and what is finer than a nanosecond.
    let is_exact = text.get(17..19) != Some("60") && text.len() <= "2026-03-01T12:00:00.123456789Z".len();
    let time = humantime::parse_rfc3339(text).ok().filter(|_| is_exact);
    let since_epoch = time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let since_epoch = since_epoch.ok_or_else(|| {
        Misfit::new("a timestamp is {\"seconds\": …, \"nanos\": …}, or since 1970 text such as 2026-03-01T12:00:00Z")
    })?;
    for (number, part) in [(1, since_epoch.as_secs()), (2, since_epoch.subsec_nanos().into())] {
        if part > 0 {
            push_tag(out, number, Kind::Int64.wire_type());
            push_varint(out, part);
        }
    }
    Ok(())
}

pub(crate) fn push_tag(out: &mut Vec<u8>, number: u32, wire_type: u8) {
    push_varint(out, u64::from(number) << 3 | u64::from(wire_type));
}

fn push_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    push_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}
