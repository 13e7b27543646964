//! Runs a plan on borrowed bytes: once over all of them as a check, and then only as far as a field that is read.

use oms_protocol::wire::{Malformed, Reader};

use super::plan::{Numeric, Plan, RecordStep, Source, Step, StepId};
use super::types::{DEPTH_MAX, Logical};
use crate::format::decimal;
use crate::format::value::{Container, Encoded, Scalar, Shape, Value};

/// Nulls and empty records take no bytes, so a datum's length is no bound on how many it has.
const EMPTY_VALUES_MAX: usize = 1 << 19;

/// Why bytes are no datum of a schema.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NotAvro {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it is nested more than {DEPTH_MAX} deep")]
    TooDeep,
    #[error("it is too large to decode: the limit is {EMPTY_VALUES_MAX} values that take no bytes")]
    TooMany,
    #[error("{0}")]
    Invalid(&'static str),
    #[error("{0}")]
    Mismatch(Box<str>),
}

pub(crate) type Avro<'a> = Value<'a, Part<'a>>;

/// A record, an array or a map.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    plan: &'a Plan,
    step: &'a Step,
    /// From its first byte to the end of the datum.
    bytes: &'a [u8],
    /// Where in `bytes` each of the writer's fields begins, if that was noted when it was checked.
    starts: &'a [usize],
}

/// Where the fields of a datum's outermost record are, in memory that is reused.
#[derive(Default)]
pub(crate) struct Index(Vec<usize>);

impl Plan {
    /// Like [`check`](Self::check), and makes reading a field cheap.
    pub fn check_noting<'a>(&'a self, datum: &'a [u8], index: &'a mut Index) -> Result<Avro<'a>, NotAvro> {
        let step @ Step::Record(record) = &self.steps[self.root] else { return self.check(datum) };
        let mut walk = Walk::<true> { plan: self, empty_values_left: EMPTY_VALUES_MAX + datum.len() };
        let mut reader = Reader::new(datum);
        index.0.clear();
        for field in &record.written {
            index.0.push(datum.len() - reader.rest().len());
            walk.value(&mut reader, *field, 1).map_err(|flaw| *flaw)?;
        }
        reader.finish()?;
        Ok(Value::Container(Part { plan: self, step, bytes: datum, starts: &index.0 }))
    }

    /// Checks that `datum` is one value that the reader can have.
    pub fn check<'a>(&'a self, datum: &'a [u8]) -> Result<Avro<'a>, NotAvro> {
        let mut walk = Walk::<true> { plan: self, empty_values_left: EMPTY_VALUES_MAX + datum.len() };
        let mut reader = Reader::new(datum);
        walk.value(&mut reader, self.root, 0).map_err(|flaw| *flaw)?;
        reader.finish()?;
        Ok(self.value(self.root, datum))
    }

    /// Passes one value in bytes that have been checked.
    pub(super) fn skip(&self, id: StepId, reader: &mut Reader<'_>) {
        let _ = Walk::<false> { plan: self, empty_values_left: usize::MAX }.value(reader, id, 0);
    }

    /// The value that `bytes`, which have been checked, begin with.
    fn value<'a>(&'a self, id: StepId, bytes: &'a [u8]) -> Avro<'a> {
        self.try_value(id, Reader::new(bytes)).unwrap_or(Value::Scalar(Scalar::Null))
    }

    fn try_value<'a>(&'a self, id: StepId, mut reader: Reader<'a>) -> Result<Avro<'a>, Malformed> {
        Ok(Value::Scalar(match &self.steps[id] {
            Step::Null | Step::Mismatch(_) => Scalar::Null,
            Step::Boolean => Scalar::Bool(reader.u8()? == 1),
            Step::Int(numeric) | Step::Long(numeric) => match numeric {
                Numeric::Whole => Scalar::Integer(reader.varlong()?),
                Numeric::Float => Scalar::single(reader.varlong()? as f32),
                Numeric::Double => Scalar::Float(reader.varlong()? as f64),
            },
            Step::Float(Numeric::Double) => Scalar::Float(f32::from_le_bytes(reader.array()?).into()),
            Step::Float(_) => Scalar::single(f32::from_le_bytes(reader.array()?)),
            Step::Double => Scalar::Float(f64::from_le_bytes(reader.array()?)),
            Step::String => Scalar::Text(reader.sized_str()?),
            Step::BytesAsString => Scalar::text_or_bytes(reader.sized()?),
            Step::Bytes(logical) => interpret(reader.sized()?, *logical),
            Step::Fixed(size, logical) => interpret(reader.take(*size)?, *logical),
            Step::Enum(symbols) => symbols[reader.varlong()? as usize].as_deref().map_or(Scalar::Null, Scalar::Text),
            Step::Union(branches) => return self.try_value(branches[reader.varlong()? as usize], reader),
            step @ (Step::Array(_) | Step::Map(_) | Step::Record(_)) => {
                return Ok(Value::Container(Part { plan: self, step, bytes: reader.rest(), starts: &[] }));
            }
        }))
    }
}

/// What is not valid as its logical type stays bytes.
fn interpret(bytes: &[u8], logical: Logical) -> Scalar<'_> {
    let decimal = |unscaled, scale| Some(Encoded::Decimal(unscaled, scale));
    let encoded = match logical {
        Logical::Plain => None,
        Logical::Uuid => bytes.try_into().ok().map(Encoded::Uuid),
        _ if !(1..=decimal::BYTES_MAX).contains(&bytes.len()) => None,
        Logical::Decimal { scale, .. } => decimal(bytes, scale),
        Logical::BigDecimal => {
            let mut reader = Reader::new(bytes);
            reader.sized().ok().and_then(|unscaled| decimal(unscaled, reader.varint().ok()?))
        }
    };
    encoded.map_or(Scalar::Bytes(bytes), Scalar::Encoded)
}

/// Calls `pass` for each item of an array or a map, which moves the reader past it.
#[inline(always)]
pub(super) fn each_item<'a, E: From<Malformed>>(
    reader: &mut Reader<'a>,
    mut pass: impl FnMut(&mut Reader<'a>) -> Result<(), E>,
) -> Result<(), E> {
    loop {
        let count = reader.varlong()?;
        if count == 0 {
            return Ok(());
        }
        if count < 0 {
            let _block_bytes = reader.varlong()?;
        }
        for _ in 0..count.unsigned_abs() {
            pass(reader)?;
        }
    }
}

struct Walk<'a, const CHECKS_TEXT: bool> {
    plan: &'a Plan,
    empty_values_left: usize,
}

/// Boxed, so that success is one word in a register.
type Walked = Result<(), Box<NotAvro>>;

impl From<Malformed> for Box<NotAvro> {
    #[cold]
    fn from(flaw: Malformed) -> Self {
        Box::new(flaw.into())
    }
}

impl<const CHECKS_TEXT: bool> Walk<'_, CHECKS_TEXT> {
    /// Only containers cost a call.
    #[inline(always)]
    fn value(&mut self, reader: &mut Reader<'_>, id: StepId, depth: usize) -> Walked {
        let mut step = &self.plan.steps[id];
        if let Step::Union(branches) = step {
            step = &self.plan.steps[*choose(reader, branches, "a union has no such branch")?];
        }
        match step {
            Step::Null => {}
            Step::Boolean if reader.u8()? > 1 => return Err(NotAvro::Invalid("a boolean is neither 0 nor 1").into()),
            Step::Boolean => {}
            Step::Int(_) if skip_short_number::<4>(reader) => {}
            Step::Long(_) if skip_short_number::<8>(reader) => {}
            Step::String if CHECKS_TEXT && skip_short_ascii(reader) => {}
            Step::Int(_) => _ = reader.varint()?,
            Step::Long(_) => _ = reader.varlong()?,
            Step::Float(_) => _ = reader.take(4)?,
            Step::Double => _ = reader.take(8)?,
            Step::String if CHECKS_TEXT => _ = reader.sized_str()?,
            Step::String | Step::BytesAsString | Step::Bytes(_) => _ = reader.sized()?,
            Step::Fixed(size, _) => _ = reader.take(*size)?,
            Step::Enum(symbols) => {
                if let Err(mismatch) = choose(reader, symbols, "an enum has no such symbol")? {
                    return Err(NotAvro::Mismatch(mismatch.as_str().into()).into());
                }
            }
            _ => {
                let mut rest = Reader::new(reader.rest());
                self.container(&mut rest, step, depth + 1)?;
                *reader = rest;
            }
        }
        Ok(())
    }

    fn container(&mut self, reader: &mut Reader<'_>, step: &Step, depth: usize) -> Walked {
        if depth > DEPTH_MAX {
            return Err(NotAvro::TooDeep.into());
        }
        match step {
            Step::Record(record) => {
                let before = reader.rest().len();
                // A copy can stay in registers.
                let mut rest = Reader::new(reader.rest());
                for field in &record.written {
                    self.value(&mut rest, *field, depth)?;
                }
                *reader = rest;
                self.count_if_empty(before, reader)
            }
            Step::Array(item) | Step::Map(item) => each_item(reader, |reader| {
                let before = reader.rest().len();
                if let Step::Map(_) = step {
                    reader.sized_str()?;
                }
                self.value(reader, *item, depth)?;
                self.count_if_empty(before, reader)
            }),
            Step::Mismatch(mismatch) => Err(NotAvro::Mismatch(mismatch.as_str().into()).into()),
            _ => Err(NotAvro::Invalid("a union is inside a union").into()),
        }
    }

    #[inline(always)]
    fn count_if_empty(&mut self, len_before: usize, reader: &Reader<'_>) -> Walked {
        if reader.rest().len() == len_before {
            self.empty_values_left = self.empty_values_left.checked_sub(1).ok_or(NotAvro::TooMany)?;
        }
        Ok(())
    }
}

/// Passes a number of at most `BYTES` bytes, which cannot be out of range. Returns false for any other, and near the
/// end. No branch depends on its length, which a processor cannot foresee.
#[inline(always)]
fn skip_short_number<const BYTES: usize>(reader: &mut Reader<'_>) -> bool {
    let Some(word) = reader.rest().first_chunk().copied().map(u64::from_le_bytes) else { return false };
    let len = (!word & u64::from_ne_bytes([0x80; 8])).trailing_zeros() as usize / 8 + 1;
    len <= BYTES && reader.take(len).is_ok()
}

/// Likewise for a string of up to 15 characters of ASCII.
#[inline(always)]
fn skip_short_ascii(reader: &mut Reader<'_>) -> bool {
    let Some(bytes) = reader.rest().first_chunk::<16>() else { return false };
    // The first byte is twice the length, and odd for a negative one.
    let len = usize::from(bytes[0] / 2) + 1;
    let ascii_len = (u128::from_le_bytes(*bytes) & u128::from_ne_bytes([0x80; 16])).trailing_zeros() as usize / 8;
    bytes[0] % 2 == 0 && len <= ascii_len && reader.take(len).is_ok()
}

#[inline(always)]
fn choose<'a, T>(reader: &mut Reader<'_>, choices: &'a [T], flaw: &'static str) -> Result<&'a T, Box<NotAvro>> {
    let chosen = usize::try_from(reader.varlong()?).ok().and_then(|index| choices.get(index));
    chosen.ok_or_else(|| NotAvro::Invalid(flaw).into())
}

impl<'a> Part<'a> {
    /// `cursor` is at one of the writer's fields. In the usual case, in which the order is the same, it only moves on.
    fn field(self, record: &'a RecordStep, source: &'a Source, cursor: &mut (usize, Reader<'a>)) -> Avro<'a> {
        match source {
            Source::Default(step, datum) => self.plan.value(*step, datum),
            Source::Written(place) if !self.starts.is_empty() => {
                self.plan.value(record.written[*place], &self.bytes[self.starts[*place]..])
            }
            Source::Written(place) => {
                if cursor.0 > *place {
                    *cursor = (0, Reader::new(self.bytes));
                }
                record.written[cursor.0..*place].iter().for_each(|step| self.plan.skip(*step, &mut cursor.1));
                cursor.0 = *place;
                self.plan.value(record.written[*place], cursor.1.rest())
            }
        }
    }

    /// Shows each item's name, or a null, and where its value begins.
    fn each_start(self, item: StepId, mut visit: impl FnMut(Scalar<'a>, &'a [u8])) {
        let _ = each_item(&mut Reader::new(self.bytes), |reader| {
            let name = if let Step::Map(_) = self.step { Scalar::Text(reader.sized_str()?) } else { Scalar::Null };
            visit(name, reader.rest());
            self.plan.skip(item, reader);
            Ok::<_, Malformed>(())
        });
    }
}

impl<'a> Container<'a> for Part<'a> {
    fn shape(self) -> Shape {
        match self.step {
            Step::Record(_) => Shape::Record,
            Step::Map(_) => Shape::Map,
            _ => Shape::List,
        }
    }

    fn child(self, wanted: &str) -> Option<Avro<'a>> {
        let (item, index) = match self.step {
            Step::Record(record) => {
                let (_, source) = record.fields.iter().find(|(name, _)| name == wanted)?;
                return Some(self.field(record, source, &mut (0, Reader::new(self.bytes))));
            }
            Step::Array(item) => (*item, Some(wanted.parse::<usize>().ok()?)),
            Step::Map(item) => (*item, None),
            _ => return None,
        };
        let mut found = None;
        let mut count = 0;
        self.each_start(item, |name, start| {
            if index == Some(count) || name.is_called(wanted) {
                found = Some(start);
            }
            count += 1;
        });
        found.map(|start| self.plan.value(item, start))
    }

    fn each(self, visit: &mut dyn FnMut(Scalar<'a>, Avro<'a>)) {
        match self.step {
            Step::Record(record) => {
                let mut cursor = (0, Reader::new(self.bytes));
                for (name, source) in &record.fields {
                    visit(Scalar::Text(name), self.field(record, source, &mut cursor));
                }
            }
            Step::Array(item) | Step::Map(item) => {
                self.each_start(*item, |name, start| visit(name, self.plan.value(*item, start)));
            }
            _ => {}
        }
    }
}
