//! How to read a writer's bytes as a reader's values, worked out once by the specification's rules of resolution.
//!
//! Where the specification leaves a choice, it is the one of Java's Avro.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use super::types::{DEPTH_MAX, Logical, RecordField, Schema, Type, TypeId};
use super::write::write_default;

/// A limit on the pairs of types that two schemas may give.
const STEPS_MAX: usize = 1 << 20;

pub(super) type StepId = usize;

#[derive(Debug)]
pub(crate) struct Plan {
    pub(super) steps: Vec<Step>,
    pub(super) root: StepId,
}

/// What stands in the bytes, and what it is read as.
#[derive(Debug)]
pub(super) enum Step {
    Null,
    Boolean,
    Int(Numeric),
    Long(Numeric),
    Float(Numeric),
    Double,
    String,
    /// Bytes that the reader takes for a string.
    BytesAsString,
    Bytes(Logical),
    Fixed(usize, Logical),
    /// For each of the writer's symbols: the reader's, or why there is none.
    Enum(Vec<Result<String, String>>),
    Array(StepId),
    Map(StepId),
    Union(Vec<StepId>),
    Record(RecordStep),
    /// A value that comes here cannot be read. Others can, as in another branch of a union.
    Mismatch(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Numeric {
    Whole,
    Float,
    Double,
}

#[derive(Debug, Default)]
pub(super) struct RecordStep {
    /// The writer's fields, whether the reader has them or not.
    pub written: Vec<StepId>,
    /// The reader's fields.
    pub fields: Vec<(String, Source)>,
}

#[derive(Debug)]
pub(super) enum Source {
    /// The place in [`RecordStep::written`].
    Written(usize),
    /// The reader's default, as a datum.
    Default(StepId, Vec<u8>),
}

impl Plan {
    pub fn new(writer: &Schema, reader: &Schema) -> Self {
        Self::compile([writer, reader], READER)
    }

    pub fn as_written(writer: &Schema) -> Self {
        Self::compile([writer, writer], WRITER)
    }

    fn compile(schemas: [&Schema; 2], target: Side) -> Self {
        let mut compiler = Compiler { schemas, steps: Vec::new(), known: BTreeMap::new(), depth: 0 };
        let root = compiler.step(WRITER.at(schemas[WRITER.0].root), target.at(schemas[target.0].root));
        Self { steps: compiler.steps, root }
    }

    /// `None` if `reader` is for something else, or has a part that no value of `writer` can fill.
    pub fn resolving(writer: &Schema, reader: &Schema) -> Option<Self> {
        let names = reader.types[reader.root].name().zip(writer.types[writer.root].name());
        let plan = names.is_none_or(|(own, written)| own.resembles(written)).then(|| Self::new(writer, reader))?;
        (!plan.is_hopeless(plan.root, &mut vec![None; plan.steps.len()])).then_some(plan)
    }

    fn is_hopeless(&self, id: StepId, known: &mut [Option<bool>]) -> bool {
        if let Some(is_hopeless) = known[id] {
            return is_hopeless;
        }
        known[id] = Some(false);
        let is_hopeless = match &self.steps[id] {
            Step::Mismatch(_) => true,
            Step::Enum(symbols) => symbols.iter().all(Result::is_err),
            Step::Array(inner) | Step::Map(inner) => self.is_hopeless(*inner, known),
            Step::Union(branches) => branches.iter().all(|branch| self.is_hopeless(*branch, known)),
            Step::Record(record) => record.written.iter().any(|field| self.is_hopeless(*field, known)),
            _ => false,
        };
        known[id] = Some(is_hopeless);
        is_hopeless
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Side(usize);

const WRITER: Side = Side(0);
const READER: Side = Side(1);

/// A type of either schema. A skipped field is read as its own type, and so is a default.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    side: Side,
    id: TypeId,
}

impl Side {
    fn at(self, id: TypeId) -> Place {
        Place { side: self, id }
    }
}

struct Compiler<'a> {
    schemas: [&'a Schema; 2],
    steps: Vec<Step>,
    known: BTreeMap<(Place, Place), StepId>,
    depth: usize,
}

impl<'a> Compiler<'a> {
    fn kind(&self, place: Place) -> &'a Type {
        &self.schemas[place.side.0].types[place.id]
    }

    fn step(&mut self, from: Place, to: Place) -> StepId {
        if let Some(id) = self.known.get(&(from, to)) {
            return *id;
        }
        if let Type::Union(branches) = self.kind(to)
            && !matches!(self.kind(from), Type::Union(_))
            && let Some(branch) = self.choose_branch(from, to.side, branches)
        {
            return self.step(from, branch);
        }
        // A recursive type comes back to this pair, so it has its place before its parts.
        let id = self.steps.len();
        self.steps.push(Step::Record(RecordStep::default()));
        self.known.insert((from, to), id);
        self.depth += 1;
        self.steps[id] = if self.depth > DEPTH_MAX || id > STEPS_MAX {
            Step::Mismatch("the schema has too many types inside each other".into())
        } else {
            self.resolve(from, to)
        };
        self.depth -= 1;
        id
    }

    fn resolve(&mut self, from: Place, to: Place) -> Step {
        match (self.kind(from), self.kind(to)) {
            (Type::Union(branches), _) => {
                // A union that is read as itself keeps each branch, however like another that is.
                let target = |branch| if from == to { from.side.at(branch) } else { to };
                Step::Union(branches.iter().map(|branch| self.step(from.side.at(*branch), target(*branch))).collect())
            }
            (Type::Null, Type::Null) => Step::Null,
            (Type::Boolean, Type::Boolean) => Step::Boolean,
            (Type::Int, Type::Int | Type::Long) => Step::Int(Numeric::Whole),
            (Type::Int, Type::Float) => Step::Int(Numeric::Float),
            (Type::Int, Type::Double) => Step::Int(Numeric::Double),
            (Type::Long, Type::Long) => Step::Long(Numeric::Whole),
            (Type::Long, Type::Float) => Step::Long(Numeric::Float),
            (Type::Long, Type::Double) => Step::Long(Numeric::Double),
            (Type::Float, Type::Float) => Step::Float(Numeric::Float),
            (Type::Float, Type::Double) => Step::Float(Numeric::Double),
            (Type::Double, Type::Double) => Step::Double,
            (Type::String, Type::String) => Step::String,
            (Type::Bytes(_), Type::String) => Step::BytesAsString,
            (Type::String, Type::Bytes(logical)) => Step::Bytes(*logical),
            (Type::Bytes(written), Type::Bytes(own)) => Step::Bytes(meaning(*written, *own)),
            (Type::Fixed(written_name, written_size, written), Type::Fixed(name, size, own))
                if name.resembles(written_name) && size == written_size =>
            {
                Step::Fixed(*size, meaning(*written, *own))
            }
            (Type::Enum { name: written_name, symbols: written, .. }, Type::Enum { name, symbols, default })
                if name.resembles(written_name) =>
            {
                let own = BTreeSet::from_iter(symbols);
                let read = |symbol: &String| {
                    let found = own.get(symbol).copied().or(default.as_ref()).cloned();
                    found.ok_or_else(|| format!("the reader's {} has no symbol {symbol}", name.full))
                };
                Step::Enum(written.iter().map(read).collect())
            }
            (Type::Array(written), Type::Array(own)) => {
                Step::Array(self.step(from.side.at(*written), to.side.at(*own)))
            }
            (Type::Map(written), Type::Map(own)) => Step::Map(self.step(from.side.at(*written), to.side.at(*own))),
            (Type::Record(_, written), Type::Record(_, own)) => {
                self.record(from, written, to, own).map_or_else(Step::Mismatch, Step::Record)
            }
            (written, own) => {
                Step::Mismatch(format!("the writer's {} cannot be read as {}", written.label(), own.label()))
            }
        }
    }

    fn record(
        &mut self,
        from: Place,
        written: &[RecordField],
        to: Place,
        own: &[RecordField],
    ) -> Result<RecordStep, String> {
        let sources = if from == to { Vec::from_iter((0..own.len()).map(Some)) } else { match_fields(written, own) };
        let mut targets = Vec::from_iter(written.iter().map(|field| from.side.at(field.kind)));
        let mut fields = Vec::new();
        for (field, source) in own.iter().zip(sources) {
            let kind = to.side.at(field.kind);
            let source = if let Some(place) = source {
                targets[place] = kind;
                Source::Written(place)
            } else {
                let mut datum = Vec::new();
                write_default(self.schemas[to.side.0], field, &mut datum)
                    .map_err(|misfit| format!("the writer's {} lacks a field: {misfit}", self.kind(from).label()))?;
                Source::Default(self.step(kind, kind), datum)
            };
            fields.push((field.name.clone(), source));
        }
        let written = written.iter().zip(targets).map(|(field, target)| self.step(from.side.at(field.kind), target));
        Ok(RecordStep { written: written.collect(), fields })
    }

    /// The branch of the same type and name; or else a record of the same structure; or else the first promotion.
    fn choose_branch(&mut self, from: Place, side: Side, branches: &[TypeId]) -> Option<Place> {
        let written = self.kind(from);
        let branches = Vec::from_iter(branches.iter().map(|id| (side.at(*id), self.kind(side.at(*id)))));
        let alike = || branches.iter().filter(|(_, own)| discriminant(*own) == discriminant(written));
        let resembles = |own: &Type| own.name().zip(written.name()).is_some_and(|(own, name)| own.resembles(name));
        if let Some((place, _)) =
            alike().find(|(_, own)| own.name().zip(written.name()).is_none_or(|(own, name)| own.is(name)))
        {
            return Some(*place);
        }
        let mut chosen = None;
        for (place, own) in alike() {
            let is_candidate = resembles(own) || chosen.is_none() && matches!(own, Type::Record(..));
            if is_candidate && self.has_structure_of(from, *place) {
                chosen = Some(*place);
            }
        }
        let is_promotion = |own: &Type| {
            matches!(
                (written, own),
                (Type::Int, Type::Long)
                    | (Type::Int | Type::Long, Type::Float)
                    | (Type::Int | Type::Long | Type::Float, Type::Double)
                    | (Type::String, Type::Bytes(_))
                    | (Type::Bytes(_), Type::String)
            )
        };
        chosen.or_else(|| branches.iter().find(|(_, own)| is_promotion(own)).map(|(place, _)| *place))
    }

    fn has_structure_of(&mut self, from: Place, to: Place) -> bool {
        let id = self.step(from, to);
        let is_mismatch = |id: &StepId| matches!(self.steps[*id], Step::Mismatch(_));
        match &self.steps[id] {
            Step::Record(record) => !record.written.iter().any(is_mismatch),
            _ => !is_mismatch(&id),
        }
    }
}

/// A decimal keeps the scale that it was written with. With the reader's it would be another number.
fn meaning(written: Logical, own: Logical) -> Logical {
    let is_decimal = |logical| matches!(logical, Logical::Decimal { .. } | Logical::BigDecimal);
    if is_decimal(written) && is_decimal(own) { written } else { own }
}

/// For each of the reader's fields, the place of the writer's that fills it. An alias renames the writer's field.
fn match_fields(written: &[RecordField], own: &[RecordField]) -> Vec<Option<usize>> {
    let mut by_name = BTreeMap::from_iter(own.iter().enumerate().map(|(place, field)| (&field.name, place)));
    by_name.extend(
        own.iter().enumerate().flat_map(|(place, field)| field.aliases.iter().map(move |alias| (alias, place))),
    );
    let mut sources = vec![None; own.len()];
    for (place, field) in written.iter().enumerate() {
        if let Some(&target) = by_name.get(&field.name)
            && (sources[target].is_none() || own[target].name == field.name)
        {
            sources[target] = Some(place);
        }
    }
    sources
}
