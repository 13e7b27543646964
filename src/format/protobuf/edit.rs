//! Copies a message with the field at a path changed. All else keeps its bytes, unknown fields too.

use oms_protocol::wire::Reader;

use super::types::{FieldType, Kind, Label, MessageId, MessageType, Schema};
use super::wire::{self, END_GROUP, SIZED};
use super::write::push_tag;
use crate::format::action::{Action, Reach, reach};
use crate::format::given::push_varint;
use crate::format::value::{EVERY, Scalar, Value};

impl Schema {
    /// `bytes` have been checked. A field that is redacted is left out, which is how Protobuf says empty.
    pub fn edit(
        &self,
        id: MessageId,
        bytes: &[u8],
        path: &str,
        action: &Action,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let message = &self.messages[id];
        let is_setting = matches!(action, Action::Set(_));
        let target = message.fields.iter().find_map(|field| Some((field, reach_field(path, field)?)));
        let mut is_found = false;
        let mut count = 0;
        let mut reader = Reader::new(bytes);
        while !reader.rest().is_empty() {
            let start = reader.rest();
            let entry = wire::entry(&mut reader).map_err(|flaw| flaw.to_string())?;
            let whole = &start[..start.len() - reader.rest().len()];
            let Some(field) = message.place_of_number(entry.number).map(|place| &message.fields[place]) else {
                out.extend_from_slice(whole);
                continue;
            };
            let mut is_item = false;
            let mut way = reach_field(path, field);
            if let (Some(Reach::Within(rest)), Label::Repeated { .. } | Label::Map) = (way, field.label) {
                if is_setting || rest != EVERY && field.kind.is_packable() {
                    return Err("a repeated field or a map can be changed only as a whole".into());
                }
                way = match (field.label, field.kind) {
                    (Label::Map, Kind::Message(pair)) => {
                        self.reach_entry(&self.messages[pair], entry.payload.bytes, rest)
                    }
                    _ => reach(rest, Scalar::Integer(count)),
                };
                is_item = field.label != Label::Map && rest != EVERY;
                count += 1;
            }
            let is_rival = target.is_some_and(|(set, _)| is_setting && set.oneof.is_some() && set.oneof == field.oneof);
            match (way, field.kind) {
                (Some(Reach::Here), _) if field.label == Label::Required && !is_setting => {
                    return Err("it is required".into());
                }
                // Later items keep their places, which another path may name.
                (Some(Reach::Here), _) if is_item => enclose(field, out, |_| Ok(()))?,
                (Some(Reach::Here), _) => {}
                (Some(Reach::Within(rest)), Kind::Message(inner) | Kind::Group(inner))
                    if entry.wire_type == field.kind.wire_type() =>
                {
                    is_found = true;
                    enclose(field, out, |out| match field.label {
                        Label::Map => self.edit_entry(inner, entry.payload.bytes, rest, action, out),
                        _ => self.edit(inner, entry.payload.bytes, rest, action, out),
                    })?;
                }
                _ if is_rival => {}
                _ => out.extend_from_slice(whole),
            }
        }
        let Action::Set(constant) = action else { return Ok(()) };
        match target {
            _ if is_found => Ok(()),
            Some((field, Reach::Here)) if path != EVERY => {
                constant.write(|value| self.write_field(field, value, out)).map_err(|misfit| misfit.to_string())
            }
            Some((
                field @ FieldType { kind: Kind::Message(inner) | Kind::Group(inner), label: Label::Optional, .. },
                Reach::Within(rest),
            )) => enclose(field, out, |out| self.edit(*inner, &[], rest, action, out)),
            _ => Err("its schema has no single field there".into()),
        }
    }

    fn reach_entry<'a>(&self, pair: &MessageType, entry: &[u8], path: &'a str) -> Option<Reach<'a>> {
        let key = wire::entries(entry).filter(|part| part.number == 1).last().map(|part| part.payload);
        reach(path, Value::scalar(self.value(pair.fields[0].kind, key.unwrap_or_default())))
    }

    /// Goes on in the value of a map's entry.
    fn edit_entry(
        &self,
        pair: MessageId,
        entry: &[u8],
        path: &str,
        action: &Action,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let value = &self.messages[pair].fields[1];
        let mut reader = Reader::new(entry);
        while !reader.rest().is_empty() {
            let start = reader.rest();
            let part = wire::entry(&mut reader).map_err(|flaw| flaw.to_string())?;
            match value.kind {
                Kind::Message(inner) if part.number == value.number && part.wire_type == SIZED => {
                    enclose(value, out, |out| self.edit(inner, part.payload.bytes, path, action, out))?;
                }
                _ => out.extend_from_slice(&start[..start.len() - reader.rest().len()]),
            }
        }
        Ok(())
    }
}

fn reach_field<'a>(path: &'a str, field: &FieldType) -> Option<Reach<'a>> {
    reach(path, Scalar::Text(&field.name)).or_else(|| reach(path, Scalar::Text(&field.json_name)))
}

/// Appends an entry of a field that is a message, which `fill` writes.
fn enclose(
    field: &FieldType,
    out: &mut Vec<u8>,
    fill: impl FnOnce(&mut Vec<u8>) -> Result<(), String>,
) -> Result<(), String> {
    push_tag(out, field.number, field.kind.wire_type());
    let start = out.len();
    fill(out)?;
    if let Kind::Group(_) = field.kind {
        push_tag(out, field.number, END_GROUP);
    } else {
        let len = out.len() - start;
        push_varint(out, len as u64);
        out[start..].rotate_left(len);
    }
    Ok(())
}
