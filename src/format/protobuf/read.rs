//! Reads a message in place. Fields that the schema lacks, or has in another wire type, are passed over.

use oms_protocol::wire::{Malformed, Reader};
use protox::prost_reflect::DynamicMessage;
use protox::prost_reflect::prost::Message as _;

use super::types::{DEPTH_MAX, FieldType, Kind, Label, MessageId, MessageType, Schema};
use super::wire::{self, Entry, NotProtobuf, Payload, SIZED};
use crate::format::value::{Container, Scalar, Shape, Value};

/// Merging builds the whole message, in many times its size.
const MERGED_BYTES_MAX: usize = 1 << 20;

pub(crate) type Protobuf<'a> = Value<'a, Part<'a>>;

/// A message, or one of its repeated fields or maps.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    schema: &'a Schema,
    message: &'a MessageType,
    /// The whole message, since the items of a field may stand anywhere in it.
    bytes: &'a [u8],
    field: Option<&'a FieldType>,
}

impl Schema {
    /// Checks that `bytes` are a message of the type `id`.
    ///
    /// Messages that were joined end to end give fields twice, and mean their merger. That is made in `merged`.
    pub fn check<'a>(
        &'a self,
        id: MessageId,
        mut bytes: &'a [u8],
        merged: Option<&'a mut Vec<u8>>,
    ) -> Result<Protobuf<'a>, NotProtobuf> {
        let mut has_repeats = false;
        self.walk(&self.messages[id], bytes, 0, &mut has_repeats)?;
        if has_repeats {
            let merged = merged.filter(|_| bytes.len() <= MERGED_BYTES_MAX).ok_or(NotProtobuf::Unmergeable)?;
            let whole = DynamicMessage::decode(self.messages[id].descriptor.clone(), bytes);
            *merged = whole.map_err(|_| NotProtobuf::Unmergeable)?.encode_to_vec();
            bytes = merged;
        }
        Ok(self.value(Kind::Message(id), Payload { bits: 0, bytes }))
    }

    fn walk(
        &self,
        message: &MessageType,
        bytes: &[u8],
        depth: usize,
        has_repeats: &mut bool,
    ) -> Result<(), NotProtobuf> {
        if depth > DEPTH_MAX {
            return Err(NotProtobuf::TooDeep);
        }
        let mut seen = Seen::default();
        let mut reader = Reader::new(bytes);
        while !reader.rest().is_empty() {
            let entry = wire::entry(&mut reader)?;
            let Some(place) = message.place_of_number(entry.number) else { continue };
            let field = &message.fields[place];
            if is_packed(field, entry) {
                let mut items = Reader::new(entry.payload.bytes);
                while !items.rest().is_empty() {
                    wire::payload(&mut items, field.kind.wire_type())?;
                }
            } else if entry.wire_type == field.kind.wire_type() {
                *has_repeats |= seen.repeats(place, field);
                match field.kind {
                    Kind::String if message.checks_utf8 && !entry.payload.bytes.is_ascii() => {
                        str::from_utf8(entry.payload.bytes).map_err(|_| Malformed::NotUtf8)?;
                    }
                    Kind::Message(id) | Kind::Group(id) => {
                        self.walk(&self.messages[id], entry.payload.bytes, depth + 1, has_repeats)?;
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    pub(super) fn value<'a>(&'a self, kind: Kind, Payload { bits, bytes }: Payload<'a>) -> Protobuf<'a> {
        Value::Scalar(match kind {
            Kind::Double => Scalar::Float(f64::from_bits(bits)),
            Kind::Float => Scalar::single(f32::from_bits(bits as u32)),
            Kind::Int32 | Kind::Sfixed32 => Scalar::Integer((bits as i32).into()),
            Kind::Int64 | Kind::Sfixed64 => Scalar::Integer(bits as i64),
            Kind::Uint32 | Kind::Fixed32 => Scalar::Integer((bits as u32).into()),
            Kind::Uint64 | Kind::Fixed64 => Scalar::unsigned(bits),
            Kind::Sint32 => Scalar::Integer(i64::from(bits as u32 >> 1) ^ -((bits & 1) as i64)),
            Kind::Sint64 => Scalar::Integer((bits >> 1) as i64 ^ -((bits & 1) as i64)),
            Kind::Bool => Scalar::Bool(bits != 0),
            Kind::String => Scalar::text_or_bytes(bytes),
            Kind::Bytes => Scalar::Bytes(bytes),
            Kind::Enum(id) => match self.enums[id].iter().find(|(number, _)| *number == bits as i32) {
                Some((_, symbol)) => Scalar::Text(symbol),
                None => Scalar::Integer((bits as i32).into()),
            },
            Kind::Message(id) | Kind::Group(id) => {
                return Value::Container(Part { schema: self, message: &self.messages[id], bytes, field: None });
            }
        })
    }
}

/// Readers take a repeated number packed or not, whatever the schema says.
fn is_packed(field: &FieldType, entry: Entry<'_>) -> bool {
    entry.wire_type == SIZED && matches!(field.label, Label::Repeated { .. }) && field.kind.is_packable()
}

/// The fields and oneofs that a message has given. In a very wide one some share a bit, which costs a needless merge.
#[derive(Default)]
struct Seen {
    fields: [u64; 8],
    oneofs: u128,
    /// No field from here on has been given.
    frontier: usize,
}

impl Seen {
    #[inline]
    fn repeats(&mut self, place: usize, field: &FieldType) -> bool {
        if matches!(field.label, Label::Repeated { .. } | Label::Map) {
            return false;
        }
        let word = &mut self.fields[place / 64 % 8];
        let bit = 1 << (place % 64);
        let oneof_bit = field.oneof.map_or(0, |index| 1 << (index % 128));
        let is_repeat = place < self.frontier && *word & bit != 0 || self.oneofs & oneof_bit != 0;
        *word |= bit;
        self.oneofs |= oneof_bit;
        self.frontier = self.frontier.max(place + 1);
        is_repeat
    }
}

impl<'a> Part<'a> {
    /// The message, merged if it came in pieces.
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// `None` if it can be left out, and is.
    fn read(self, field: &'a FieldType) -> Option<Protobuf<'a>> {
        if matches!(field.label, Label::Repeated { .. } | Label::Map) {
            return Some(Value::Container(Self { field: Some(field), ..self }));
        }
        let given = single(self.bytes, field).or_else(|| (field.label == Label::Implicit).then(Payload::default));
        given.map(|payload| self.schema.value(field.kind, payload))
    }

    fn each_item(self, field: &'a FieldType, visit: &mut dyn FnMut(Scalar<'a>, Protobuf<'a>)) {
        for entry in wire::entries(self.bytes).filter(|entry| entry.number == field.number) {
            match (field.label, field.kind) {
                _ if is_packed(field, entry) => {
                    let mut items = Reader::new(entry.payload.bytes);
                    while let Ok(item) = wire::payload(&mut items, field.kind.wire_type()) {
                        visit(Scalar::Null, self.schema.value(field.kind, item));
                    }
                }
                _ if entry.wire_type != field.kind.wire_type() => {}
                (Label::Map, Kind::Message(pair)) => {
                    let [key, value] = [0, 1].map(|place| {
                        let part = &self.schema.messages[pair].fields[place];
                        self.schema.value(part.kind, single(entry.payload.bytes, part).unwrap_or_default())
                    });
                    visit(key.scalar(), value);
                }
                _ => visit(Scalar::Null, self.schema.value(field.kind, entry.payload)),
            }
        }
    }
}

/// The check has made sure that there is no second.
fn single<'a>(message: &'a [u8], field: &FieldType) -> Option<Payload<'a>> {
    let is_it = |entry: &Entry<'_>| entry.number == field.number && entry.wire_type == field.kind.wire_type();
    wire::entries(message).find(is_it).map(|entry| entry.payload)
}

impl<'a> Container<'a> for Part<'a> {
    fn shape(self) -> Shape {
        match self.field {
            None => Shape::Record,
            Some(field) if field.label == Label::Map => Shape::Map,
            Some(_) => Shape::List,
        }
    }

    fn child(self, wanted: &str) -> Option<Protobuf<'a>> {
        let Some(field) = self.field else {
            let field = &self.message.fields[self.message.place_of_name(wanted)?];
            return Some(self.read(field).unwrap_or(Value::Scalar(Scalar::Null)));
        };
        let index = if field.label == Label::Map { None } else { Some(wanted.parse::<usize>().ok()?) };
        let mut found = None;
        let mut count = 0;
        self.each_item(field, &mut |name, item| {
            if index == Some(count) || name.is_called(wanted) {
                found = Some(item);
            }
            count += 1;
        });
        found
    }

    fn each(self, visit: &mut dyn FnMut(Scalar<'a>, Protobuf<'a>)) {
        if let Some(field) = self.field {
            return self.each_item(field, visit);
        }
        for field in &self.message.fields {
            if let Some(value) = self.read(field) {
                visit(Scalar::Text(&field.name), value);
            }
        }
    }
}
