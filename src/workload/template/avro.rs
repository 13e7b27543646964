//! Compiles nodes to an Avro datum. What they leave out is drawn from the schema.

use super::draw::{Number, Stream, TimeUnit};
use super::mistake::{Checked, Mistake};
use super::node::{Kind, Node, unfit};
use super::program::{Form, Length, Listing, Op, Program};
use super::sampler::{MAP_KEYS, Sampler, TEXT_LENGTHS};
use super::text;
use crate::format::avro::{Logical, Meaning, RecordField, Schema, Type, TypeId};
use crate::format::push_zigzag;

/// The share of nulls in a union that is drawn.
const NULL_SHARE: f64 = 0.1;
/// With more, a number of 64 bits could overflow 128.
const ZEROS_MAX: u32 = 19;
/// As many as 63 bits hold.
const DIGITS_MAX: usize = 18;
const END_OF_BLOCKS: [u8; 1] = [0];

pub(super) struct Compiler<'a> {
    schema: &'a Schema,
    sampler: Sampler,
}

impl<'a> Compiler<'a> {
    pub fn new(schema: &'a Schema, stream: Stream) -> Self {
        Self { schema, sampler: Sampler::new(stream) }
    }

    pub fn datum(&mut self, node: Option<&Node>) -> Checked<Program> {
        self.given_or_drawn(self.schema.root, node)
    }

    fn given_or_drawn(&mut self, id: TypeId, node: Option<&Node>) -> Checked<Program> {
        match node {
            Some(node) => self.given(id, node),
            None => self.drawn(id),
        }
    }

    fn given(&mut self, id: TypeId, node: &Node) -> Checked<Program> {
        self.sampler.budget.spend(node.own_bytes())?;
        let program = match (&node.kind, &self.schema.types[id]) {
            (Kind::Choice(choice), _) => {
                choice.try_map(|option| self.given(id, option)).map(|choice| Op::Choice(choice).into())
            }
            (Kind::Literal(_) | Kind::String(_), _) => self.constant(id, node),
            (_, Type::Union(branches)) => self.union(branches, node),
            (Kind::Object(members), Type::Record(_, fields)) => self.record(fields, members),
            (Kind::Object(members), Type::Map(item)) => {
                self.map(*item, members.iter().map(|(name, member)| (&**name, Some(member))))
            }
            // `{"hex": …}`
            (Kind::Object(_), Type::Bytes(_) | Type::Fixed(..)) => self.constant(id, node),
            (Kind::List(items), Type::Array(item)) => {
                items.iter().map(|node| self.given(*item, node)).collect::<Checked<_>>().map(block)
            }
            (Kind::Repeat { counts, stream, item: node }, Type::Array(item)) => {
                let item = Box::new(self.given(*item, node)?);
                let items = Op::Repeat { counts: counts.clone(), stream: *stream, item, listing: Listing::Counted };
                Ok(Program::from(items).then_bytes(END_OF_BLOCKS))
            }
            _ => self.generated(id, node),
        };
        program.map_err(|mistake| mistake.at(node.line))
    }

    fn constant(&self, id: TypeId, node: &Node) -> Checked<Program> {
        let json = text::constant_json(node).ok_or_else(|| self.misfit(id, node))?;
        self.schema.encode(id, &json).map(Program::constant).map_err(unfit)
    }

    fn misfit(&self, id: TypeId, node: &Node) -> Mistake {
        match &self.schema.types[id] {
            Type::Bytes(Logical::Decimal { precision, scale })
            | Type::Fixed(.., Logical::Decimal { precision, scale }) => {
                node.misfit(&format!("decimal({precision}, {scale})"))
            }
            Type::Fixed(name, size, _) => node.misfit(&format!("{}, which has {size} bytes", name.full)),
            other => node.misfit(other.label()),
        }
    }

    /// Takes the first branch that fits. Nearly anything can be spelled out, so strings and bytes come last.
    fn union(&mut self, branches: &[TypeId], node: &Node) -> Checked<Program> {
        let mut candidates = Vec::from_iter(branches.iter().copied().enumerate());
        candidates.sort_by_key(|(_, id)| match self.schema.types[*id] {
            Type::Null => 3,
            Type::Bytes(Logical::Plain) | Type::Fixed(.., Logical::Plain) => 2,
            Type::String => 1,
            _ => 0,
        });
        let mut furthest: Option<Mistake> = None;
        for (index, id) in candidates {
            match self.given(id, node) {
                Ok(program) => return Ok(zigzag(index).then(program)),
                Err(mistake) if furthest.as_ref().is_none_or(|other| mistake.depth() > other.depth()) => {
                    furthest = Some(mistake);
                }
                Err(_) => {}
            }
            self.sampler.budget.check()?;
        }
        Err(furthest.unwrap_or_else(|| node.misfit("union")))
    }

    fn record(&mut self, fields: &[RecordField], members: &[(String, Node)]) -> Checked<Program> {
        let names = fields.iter().map(|field| &*field.name);
        if let Some((name, member)) = members.iter().find(|(name, _)| names.clone().all(|known| known != name)) {
            return Err(Mistake::unknown("field", name, names).at(member.line));
        }
        let mut program = Program::default();
        for field in fields {
            let node = members.iter().find(|(name, _)| *name == field.name).map(|(_, node)| node);
            program =
                program.then(self.given_or_drawn(field.kind, node).map_err(|mistake| mistake.within(&field.name))?);
        }
        Ok(program)
    }

    fn map<'n>(
        &mut self,
        item: TypeId,
        entries: impl Iterator<Item = (&'n str, Option<&'n Node>)>,
    ) -> Checked<Program> {
        let entry = |(name, node)| {
            let value = self.given_or_drawn(item, node).map_err(|mistake| mistake.within(name))?;
            Ok(Program::constant(name).sized(Length::Zigzag).then(value))
        };
        entries.map(entry).collect::<Checked<_>>().map(block)
    }

    /// A placeholder, or a text with some.
    fn generated(&self, id: TypeId, node: &Node) -> Checked<Program> {
        let program = match (&node.kind, &self.schema.types[id]) {
            _ if node.is_container() => None,
            (_, Type::String | Type::Bytes(Logical::Plain)) => Some(text::plain(node)?.sized(Length::Zigzag)),
            (Kind::Number(number), _) => self.number(id, *number),
            (Kind::Uuid(stream), Type::Bytes(Logical::Uuid)) => Some(uuid_bytes(*stream).sized(Length::Zigzag)),
            (Kind::Uuid(stream), Type::Fixed(_, 16, Logical::Uuid | Logical::Plain)) => Some(uuid_bytes(*stream)),
            (Kind::Letters(letters), Type::Fixed(_, size, Logical::Plain)) if letters.lengths == (*size..=*size) => {
                Some(text::plain(node)?)
            }
            _ => None,
        };
        program.ok_or_else(|| self.misfit(id, node))
    }

    fn number(&self, id: TypeId, number: Number) -> Option<Program> {
        let number = self.time_unit(id).map_or(number, |unit| number.in_unit(unit));
        let written = |number, form| Some(Program::from(Op::Number(number, form)));
        match self.schema.types[id] {
            Type::Int => written(number.within(i32::MIN.into()..=i32::MAX.into())?, Form::Zigzag),
            Type::Long => written(number.within(i64::MIN..=i64::MAX)?, Form::Zigzag),
            Type::Float => written(number, Form::Float),
            Type::Double => written(number, Form::Double),
            Type::Bytes(Logical::Decimal { precision, scale }) => {
                Some(decimal(number, precision, scale, None)?.sized(Length::Zigzag))
            }
            Type::Fixed(_, size, Logical::Decimal { precision, scale }) => {
                decimal(number, precision, scale, Some(size))
            }
            Type::Bytes(Logical::BigDecimal) => {
                let unscaled = written(number, Form::Unscaled { zeros: 0, size: None })?.sized(Length::Zigzag);
                Some(unscaled.then(zigzag(number.places as usize)).sized(Length::Zigzag))
            }
            _ => None,
        }
    }

    fn time_unit(&self, id: TypeId) -> Option<TimeUnit> {
        match self.schema.meanings.get(&id)? {
            Meaning::Date => Some(TimeUnit::Days),
            Meaning::TimestampMillis => Some(TimeUnit::Millis),
            Meaning::TimestampMicros => Some(TimeUnit::Micros),
            Meaning::TimestampNanos => Some(TimeUnit::Nanos),
            Meaning::Uuid => None,
        }
    }

    fn drawn(&mut self, id: TypeId) -> Checked<Program> {
        self.sampler.budget.spend(0)?;
        let time = self.time_unit(id).map(Number::now);
        let sampler = &mut self.sampler;
        let number = match &self.schema.types[id] {
            Type::Null => return Ok(Program::default()),
            Type::Boolean => return sampler.boolean(),
            Type::String if self.schema.meanings.contains_key(&id) => {
                return Ok(Program::from(Op::UuidText(sampler.stream())).sized(Length::Zigzag));
            }
            Type::String | Type::Bytes(Logical::Plain) => {
                return Ok(sampler.letters(TEXT_LENGTHS).sized(Length::Zigzag));
            }
            Type::Bytes(Logical::Uuid) => return Ok(uuid_bytes(sampler.stream()).sized(Length::Zigzag)),
            Type::Fixed(_, 16, Logical::Uuid) => return Ok(uuid_bytes(sampler.stream())),
            Type::Enum { symbols, .. } => return sampler.any_of((0..symbols.len()).map(zigzag)),
            Type::Union(branches) => return self.drawn_union(branches),
            Type::Record(..) | Type::Array(_) | Type::Map(_) => {
                sampler.enter(id)?;
                let program = self.drawn_container(id);
                self.sampler.leave();
                return program;
            }
            Type::Bytes(Logical::Decimal { precision, scale })
            | Type::Fixed(.., Logical::Decimal { precision, scale }) => {
                // The two places are the first of the scale, if the precision reaches that far.
                let scale = *scale as usize;
                let zeros = scale.saturating_sub(2).min(ZEROS_MAX as usize).min(precision - 1);
                let digits = (precision - zeros).min(scale - zeros + 3).min(DIGITS_MAX);
                sampler.number(digits as u32, (scale - zeros) as u32)
            }
            Type::Fixed(_, size, _) => return Ok(sampler.letters(*size..=*size)),
            Type::Int | Type::Long => time.unwrap_or_else(|| sampler.whole()),
            Type::Float | Type::Double | Type::Bytes(Logical::BigDecimal) => sampler.fraction(),
        };
        let too_small = || Mistake::new("the decimal has too few bytes for its precision", "Correct the schema");
        self.number(id, number).ok_or_else(too_small)
    }

    fn drawn_container(&mut self, id: TypeId) -> Checked<Program> {
        match self.schema.types[id] {
            Type::Record(_, ref fields) => self.record(fields, &[]),
            Type::Map(item) if self.has_room_for(item) => self.map(item, MAP_KEYS.into_iter().map(|key| (key, None))),
            Type::Array(item) if self.has_room_for(item) => {
                let item = self.drawn(item)?;
                Ok(self.sampler.items(item, Listing::Counted).then_bytes(END_OF_BLOCKS))
            }
            _ => Ok(Program::constant(END_OF_BLOCKS)),
        }
    }

    fn has_room_for(&self, id: TypeId) -> bool {
        match &self.schema.types[id] {
            Type::Record(..) | Type::Array(_) | Type::Map(_) => self.sampler.has_room_for(id),
            Type::Union(branches) => branches.iter().any(|branch| self.has_room_for(*branch)),
            _ => true,
        }
    }

    fn drawn_union(&mut self, branches: &[TypeId]) -> Checked<Program> {
        let all = branches.iter().copied().enumerate();
        let mut chosen = Vec::from_iter(all.clone().filter(|(_, id)| self.has_room_for(*id)));
        if chosen.is_empty() {
            // An array or a map can be empty, and a record that is not inside itself may end.
            let cost = |id| (matches!(self.schema.types[id], Type::Record(..)), self.sampler.is_open(id));
            chosen.extend(all.min_by_key(|(_, id)| cost(*id)));
        }
        let others = chosen.len().saturating_sub(1).max(1) as f64;
        let mut options = Vec::new();
        for (index, id) in chosen {
            let is_null = matches!(self.schema.types[id], Type::Null);
            let weight = if is_null { NULL_SHARE } else { (1.0 - NULL_SHARE) / others };
            options.push((zigzag(index).then(self.drawn(id)?), weight));
        }
        self.sampler.weighted(options)
    }
}

fn zigzag(number: usize) -> Program {
    let mut bytes = Vec::new();
    push_zigzag(&mut bytes, number as i64);
    Program::constant(bytes)
}

fn uuid_bytes(stream: Stream) -> Program {
    Op::UuidBytes(stream).into()
}

/// An array or a map of these items.
fn block(items: Vec<Program>) -> Program {
    let count = if items.is_empty() { Program::default() } else { zigzag(items.len()) };
    items.into_iter().fold(count, Program::then).then_bytes(END_OF_BLOCKS)
}

/// `None` unless the type holds every value of `number` exactly.
fn decimal(number: Number, precision: usize, scale: i32, size: Option<usize>) -> Option<Program> {
    let zeros = u32::try_from(scale).ok()?.checked_sub(number.places).filter(|zeros| *zeros <= ZEROS_MAX)?;
    let (least, most) = number.bounds().into_inner();
    let largest = u128::from(least.unsigned_abs().max(most.unsigned_abs())) * 10u128.pow(zeros);
    let has_digits = largest.checked_ilog10().is_none_or(|power| (power as usize) < precision);
    let has_bytes = size.is_none_or(|size| (128 - largest.leading_zeros() as usize) / 8 < size);
    (has_digits && has_bytes).then(|| Op::Number(number, Form::Unscaled { zeros, size }).into())
}
