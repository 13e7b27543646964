//! Compiles nodes to a Protobuf message. What they leave out is drawn from the schema.

use std::collections::BTreeMap;

use super::draw::{Number, Stream, TimeUnit};
use super::mistake::{Checked, Mistake};
use super::node::{Kind, Node, unfit};
use super::program::{Form, Length, Listing, Op, Program};
use super::sampler::{MAP_KEYS, Sampler, TEXT_LENGTHS};
use super::text;
use crate::format::protobuf::{END_GROUP, FieldType, Kind as Type, Label, MessageId, SIZED, Schema, push_tag};

pub(super) struct Compiler<'a> {
    schema: &'a Schema,
    root: MessageId,
    sampler: Sampler,
}

impl<'a> Compiler<'a> {
    pub fn new(schema: &'a Schema, root: MessageId, stream: Stream) -> Self {
        Self { schema, root, sampler: Sampler::new(stream) }
    }

    pub fn whole(&mut self, node: Option<&Node>) -> Checked<Program> {
        match node {
            Some(node) => self.message(self.root, node),
            None => self.drawn_message(self.root),
        }
    }

    fn name(&self, id: MessageId) -> &'a str {
        self.schema.messages[id].descriptor.full_name()
    }

    /// Of Google's own messages, the name without the package.
    fn well_known(&self, id: MessageId) -> Option<&'a str> {
        self.name(id).strip_prefix("google.protobuf.")
    }

    fn message(&mut self, id: MessageId, node: &Node) -> Checked<Program> {
        match (&node.kind, self.well_known(id), &self.schema.messages[id].fields[..]) {
            (Kind::Object(members), ..) => self.fields(id, members),
            (Kind::Number(number), Some("Timestamp"), _) if number.is_time() => Ok(timestamp(*number)),
            (_, Some(name), [only]) if name.ends_with("Value") => self.field(only, node),
            _ => Err(node.misfit(self.name(id))),
        }
    }

    fn fields(&mut self, id: MessageId, members: &[(String, Node)]) -> Checked<Program> {
        let message = &self.schema.messages[id];
        let mut given = BTreeMap::new();
        let mut settled_oneofs = BTreeMap::new();
        for (name, node) in members {
            let names = message.fields.iter().map(|field| &*field.name);
            let unknown = || Mistake::unknown(&format!("field of {} called", self.name(id)), name, names).at(node.line);
            let place = message.place_of_name(name).ok_or_else(unknown)?;
            let oneof = message.fields[place].oneof.filter(|_| !node.is_null());
            let rival = oneof.and_then(|oneof| settled_oneofs.insert(oneof, name));
            if let Some(rival) = given.insert(place, (name, node)).map(|(rival, _)| rival).or(rival) {
                let cause = format_args!("`{rival}` and `{name}` are one field, or of one oneof");
                return Err(Mistake::new(cause, "Leave one out, or put a $choice around the object").at(node.line));
            }
        }
        let mut program = Program::default();
        let mut oneofs = BTreeMap::<u32, Vec<Program>>::new();
        for (place, field) in message.fields.iter().enumerate() {
            let within = |mistake: Mistake| mistake.within(&field.name);
            match (given.get(&place), field.oneof) {
                (Some((_, node)), _) => program = program.then(self.field(field, node).map_err(within)?),
                (None, Some(oneof)) if settled_oneofs.contains_key(&oneof) => {}
                (None, _) if !self.is_drawn(field) => {}
                (None, Some(oneof)) => oneofs.entry(oneof).or_default().push(self.drawn_field(field).map_err(within)?),
                (None, None) => program = program.then(self.drawn_field(field).map_err(within)?),
            }
        }
        for options in oneofs.into_values() {
            program = program.then(self.sampler.any_of(options)?);
        }
        Ok(program)
    }

    fn field(&mut self, field: &FieldType, node: &Node) -> Checked<Program> {
        self.sampler.budget.spend(0)?;
        let program = match (&node.kind, field.label, field.kind) {
            (Kind::Choice(choice), ..) => Op::Choice(choice.try_map(|option| self.field(field, option))?).into(),
            (_, label, _) if node.is_null() && label != Label::Required => Program::default(),
            (Kind::List(items), Label::Repeated { .. }, kind) => {
                let mut program = Program::default();
                for item in items {
                    program = program.then(item_of(field, self.payload(kind, item)?));
                }
                list_of(field, program)
            }
            (Kind::Repeat { counts, stream, item }, Label::Repeated { .. }, kind) => {
                let item = Box::new(item_of(field, self.payload(kind, item)?));
                let items = Op::Repeat { counts: counts.clone(), stream: *stream, item, listing: Listing::Bare };
                list_of(field, items.into())
            }
            (Kind::Object(members), Label::Map, Type::Message(pair)) => {
                let mut program = Program::default();
                for (name, member) in members {
                    let placed = |mistake: Mistake| mistake.at(member.line).within(name);
                    program = program.then(entry(field, self.pair(pair, name, Some(member)).map_err(placed)?));
                }
                program
            }
            (_, Label::Repeated { .. }, _) => return Err(node.misfit("repeated")),
            (_, Label::Map, _) => return Err(node.misfit("map")),
            (_, _, kind) => entry(field, self.payload(kind, node)?),
        };
        Ok(program)
    }

    /// What follows the tag of a map's entry. Without a node, its value is drawn.
    fn pair(&mut self, pair: MessageId, name: &str, node: Option<&Node>) -> Checked<Program> {
        let [key, value] = &self.schema.messages[pair].fields[..] else { unreachable!("a map has pairs") };
        let json = if key.kind == Type::Bool { name.to_owned() } else { text::quoted(name) };
        let name = self.constant(key.kind, json.as_bytes())?;
        let payload = match node {
            Some(node) => self.payload(value.kind, node)?,
            None => self.drawn_payload(value.kind)?,
        };
        Ok(entry(key, name).then(entry(value, payload)).sized(Length::Varint))
    }

    fn constant(&self, kind: Type, json: &[u8]) -> Checked<Program> {
        self.schema.encode(kind, json).map(Program::constant).map_err(unfit)
    }

    /// What follows a tag.
    fn payload(&mut self, kind: Type, node: &Node) -> Checked<Program> {
        self.sampler.budget.spend(node.own_bytes())?;
        let misfit = || match kind {
            Type::Enum(_) => node.misfit("enum"),
            _ => node.misfit(&format!("{kind:?}").to_lowercase()),
        };
        let program = match (&node.kind, kind) {
            (Kind::Choice(choice), _) => {
                choice.try_map(|option| self.payload(kind, option)).map(|choice| Op::Choice(choice).into())
            }
            // The object is `{"hex": …}`.
            (Kind::Literal(_) | Kind::String(_), _) | (Kind::Object(_), Type::Bytes) => {
                self.constant(kind, &text::constant_json(node).ok_or_else(misfit)?)
            }
            (_, Type::Message(id)) => self.message(id, node).map(|message| message.sized(Length::Varint)),
            (_, Type::Group(id)) => self.message(id, node),
            _ if node.is_container() => Err(misfit()),
            (_, Type::String | Type::Bytes) => text::plain(node).map(|text| text.sized(Length::Varint)),
            (Kind::Number(given), _) => number(kind, *given).ok_or_else(misfit),
            _ => Err(misfit()),
        };
        program.map_err(|mistake| mistake.at(node.line))
    }

    fn is_drawn(&self, field: &FieldType) -> bool {
        match (field.label, field.kind) {
            (Label::Required, _) => true,
            (Label::Map, Type::Message(pair)) => self.is_drawn(&self.schema.messages[pair].fields[1]),
            // Readers look up the type that an `Any` names, and would not find one that was made up.
            (_, Type::Message(id) | Type::Group(id)) => {
                self.sampler.has_room_for(id) && self.well_known(id) != Some("Any")
            }
            _ => true,
        }
    }

    fn drawn_message(&mut self, id: MessageId) -> Checked<Program> {
        if self.well_known(id) == Some("Timestamp") {
            return Ok(timestamp(Number::now(TimeUnit::Micros)));
        }
        self.sampler.enter(id)?;
        let program = self.fields(id, &[]);
        self.sampler.leave();
        program
    }

    fn drawn_field(&mut self, field: &FieldType) -> Checked<Program> {
        match (field.label, field.kind) {
            (Label::Map, Type::Message(pair)) => {
                let keys = match self.schema.messages[pair].fields[0].kind {
                    Type::String => MAP_KEYS,
                    Type::Bool => ["false", "true"],
                    _ => ["1", "2"],
                };
                let mut program = Program::default();
                for key in keys {
                    program = program.then(entry(field, self.pair(pair, key, None)?));
                }
                Ok(program)
            }
            (Label::Repeated { .. }, kind) => {
                let item = item_of(field, self.drawn_payload(kind)?);
                Ok(list_of(field, self.sampler.items(item, Listing::Bare)))
            }
            (_, kind) => Ok(entry(field, self.drawn_payload(kind)?)),
        }
    }

    fn drawn_payload(&mut self, kind: Type) -> Checked<Program> {
        self.sampler.budget.spend(0)?;
        let drawn = match kind {
            Type::Bool => return self.sampler.boolean(),
            Type::String | Type::Bytes => return Ok(self.sampler.letters(TEXT_LENGTHS).sized(Length::Varint)),
            Type::Message(id) => return Ok(self.drawn_message(id)?.sized(Length::Varint)),
            Type::Group(id) => return self.drawn_message(id),
            Type::Enum(id) => {
                let symbol = |(number, _): &(i32, String)| self.constant(kind, number.to_string().as_bytes());
                let symbols = self.schema.enums[id].iter().map(symbol).collect::<Checked<Vec<_>>>()?;
                return self.sampler.any_of(symbols);
            }
            Type::Float | Type::Double => self.sampler.fraction(),
            _ => self.sampler.whole(),
        };
        Ok(number(kind, drawn).expect("every type of number holds six digits"))
    }
}

fn tag(field: &FieldType, wire_type: u8) -> Program {
    let mut bytes = Vec::new();
    push_tag(&mut bytes, field.number, wire_type);
    Program::constant(bytes)
}

fn entry(field: &FieldType, payload: Program) -> Program {
    let entry = tag(field, field.kind.wire_type()).then(payload);
    if matches!(field.kind, Type::Group(_)) { entry.then(tag(field, END_GROUP)) } else { entry }
}

fn is_packed(field: &FieldType) -> bool {
    field.label == Label::Repeated { is_packed: true }
}

fn item_of(field: &FieldType, payload: Program) -> Program {
    if is_packed(field) { payload } else { entry(field, payload) }
}

fn list_of(field: &FieldType, items: Program) -> Program {
    if is_packed(field) { tag(field, SIZED).then(items.sized(Length::Varint)) } else { items }
}

fn timestamp(time: Number) -> Program {
    Op::Number(time.in_unit(TimeUnit::Micros), Form::Timestamp).into()
}

/// `None` unless the type holds every value of `number`.
fn number(kind: Type, number: Number) -> Option<Program> {
    let range = match kind {
        Type::Float => return Some(Op::Number(number, Form::Float).into()),
        Type::Double => return Some(Op::Number(number, Form::Double).into()),
        Type::Int32 | Type::Sint32 | Type::Sfixed32 => i32::MIN.into()..=i32::MAX.into(),
        Type::Uint32 | Type::Fixed32 => 0..=u32::MAX.into(),
        Type::Int64 | Type::Sint64 | Type::Sfixed64 => i64::MIN..=i64::MAX,
        Type::Uint64 | Type::Fixed64 => 0..=i64::MAX,
        _ => return None,
    };
    let form = match kind {
        Type::Sint32 | Type::Sint64 => Form::Zigzag,
        Type::Fixed32 | Type::Sfixed32 => Form::Fixed32,
        Type::Fixed64 | Type::Sfixed64 => Form::Fixed64,
        _ => Form::Varint,
    };
    Some(Op::Number(number.within(range)?, form).into())
}
