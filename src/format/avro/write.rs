//! Writes JSON as a datum. No value changes on its way in: what does not fit exactly is refused, with its path.

use std::borrow::Cow;

use num_bigint::{BigInt, Sign};

use super::types::{DEPTH_MAX, Logical, RecordField, Schema, Type, TypeId};
use crate::format::decimal;
use crate::format::given::{self, Dialect, Fit, Misfit, push_zigzag, unexpected};
use crate::format::json::{self, Json};
use crate::format::number::Digits;
use crate::format::value::{Container, Scalar, Shape, Value};

/// Trying the branches of unions inside each other could take exponential time.
const ATTEMPTS_MAX: usize = 1 << 22;
const AMBIGUOUS: &str = "beside unions with tags, a decimal in quotes may be a number or its bytes. \
                         Leave out the tags or the quotes, or ask for standard JSON";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Spelling {
    Plain,
    /// Avro's JSON: a union is `{"TYPE": value}`, and each character of a string stands for one byte.
    Tagged,
    /// A default in a schema: bytes as in Avro's JSON, and unions without a tag.
    Default,
}

impl Schema {
    /// Appends the datum. JSON that does not fit in the plain dialect is taken as Avro's own, if it plainly is.
    pub fn write(&self, value: Json<'_>, dialect: Dialect, out: &mut Vec<u8>) -> Fit {
        if dialect == Dialect::Standard {
            return Writer::new(self, Spelling::Tagged).attempt(self.root, value, out);
        }
        let len = out.len();
        let Err(plain) = Writer::new(self, Spelling::Plain).attempt(self.root, value, out) else { return Ok(()) };
        let mut writer = Writer::new(self, Spelling::Tagged);
        let tagged = writer.attempt(self.root, value, out);
        let flaw = match tagged {
            _ if !writer.has_met_tag => plain,
            Ok(()) if writer.has_met_numeral => Misfit::new(AMBIGUOUS),
            _ => return tagged,
        };
        out.truncate(len);
        Err(flaw)
    }

    /// The bytes of `text`, which is JSON, as a value of one of its types.
    pub fn encode(&self, id: TypeId, text: &[u8]) -> Fit<Vec<u8>> {
        let mut out = Vec::new();
        write_plain(self, id, json::check(text).map_err(Misfit::new)?, &mut out).map(|()| out)
    }
}

pub(super) fn write_plain(schema: &Schema, id: TypeId, value: Json<'_>, out: &mut Vec<u8>) -> Fit {
    Writer::new(schema, Spelling::Plain).attempt(id, value, out)
}

pub(super) fn write_default(schema: &Schema, field: &RecordField, out: &mut Vec<u8>) -> Fit {
    Writer::new(schema, Spelling::Default).default(field, out)
}

struct Writer<'a> {
    schema: &'a Schema,
    spelling: Spelling,
    depth: usize,
    attempts_left: usize,
    /// Signs for and against JSON being Avro's own: a union's tag, and a decimal's bytes that spell a number.
    has_met_tag: bool,
    has_met_numeral: bool,
    /// How many values will read back spelled otherwise, or were not given at all.
    differences: usize,
}

impl<'a> Writer<'a> {
    fn new(schema: &'a Schema, spelling: Spelling) -> Self {
        Self {
            schema,
            spelling,
            depth: 0,
            attempts_left: ATTEMPTS_MAX,
            has_met_tag: false,
            has_met_numeral: false,
            differences: 0,
        }
    }

    /// Leaves `out` as it was if it fails.
    fn attempt(&mut self, id: TypeId, value: Json<'_>, out: &mut Vec<u8>) -> Fit {
        let len = out.len();
        self.value(id, value, out).inspect_err(|_| out.truncate(len))
    }

    fn value(&mut self, id: TypeId, value: Json<'_>, out: &mut Vec<u8>) -> Fit {
        self.attempts_left = self.attempts_left.saturating_sub(1);
        if self.attempts_left == 0 {
            return Err(Misfit::new("it has too many values, or too many ways through its unions"));
        }
        let kind = &self.schema.types[id];
        match kind {
            Type::Union(branches) if self.spelling == Spelling::Tagged => return self.tagged(branches, value, out),
            Type::Union(branches) => return self.union(branches, value, out),
            Type::Record(..) | Type::Array(_) | Type::Map(_) if self.depth < DEPTH_MAX => {}
            _ => return self.leaf(kind, value, out),
        }
        self.depth += 1;
        let written = match kind {
            Type::Record(_, fields) => self.record(fields, value, out),
            Type::Map(item) => self.map(*item, value, out),
            Type::Array(item) => self.array(*item, value, out),
            _ => unreachable!("the others have returned"),
        };
        self.depth -= 1;
        written
    }

    fn record(&mut self, fields: &[RecordField], value: Json<'_>, out: &mut Vec<u8>) -> Fit {
        let members = given::members(value, fields.len(), |name| fields.iter().position(|field| field.name == name))?;
        // Before any field is written, so that the wrong branch of a union fails at once.
        for (field, member) in fields.iter().zip(&members) {
            if member.value().is_none() && field.default.is_none() {
                return self.default(field, out);
            }
        }
        fields.iter().zip(&members).try_for_each(|(field, member)| match member.value() {
            Some(value) => self.value(field.kind, value, out).map_err(|misfit| misfit.within(&field.name)),
            None => self.default(field, out),
        })
    }

    fn default(&mut self, field: &RecordField, out: &mut Vec<u8>) -> Fit {
        let Some(default) = field.default.as_ref().and_then(|text| json::check(text.as_bytes()).ok()) else {
            return Err(Misfit::new(format_args!("`{}` is missing, and has no default", field.name)));
        };
        self.differences += 1;
        let spelling = std::mem::replace(&mut self.spelling, Spelling::Default);
        let written = self.value(field.kind, default, out);
        self.spelling = spelling;
        written
            .map_err(|_| Misfit::new(format_args!("`{}` is missing, and its default is not of its type", field.name)))
    }

    fn array(&mut self, id: TypeId, value: Json<'_>, out: &mut Vec<u8>) -> Fit {
        let items = given::items(value)?;
        begin_block(out, items.len());
        for (index, item) in items.into_iter().enumerate() {
            self.value(id, item, out).map_err(|misfit| misfit.within(index))?;
        }
        out.push(0);
        Ok(())
    }

    fn map(&mut self, id: TypeId, value: Json<'_>, out: &mut Vec<u8>) -> Fit {
        let entries = given::entries(value)?;
        begin_block(out, entries.len());
        for (name, entry) in entries {
            push_sized(out, name.as_bytes());
            self.value(id, entry, out).map_err(|misfit| misfit.within(name))?;
        }
        out.push(0);
        Ok(())
    }

    fn tagged(&mut self, branches: &[TypeId], value: Json<'_>, out: &mut Vec<u8>) -> Fit {
        let (tag, inner) = match (value, given::entries(value).as_deref()) {
            (Value::Scalar(Scalar::Null), _) => ("null".into(), value),
            (_, Ok([only])) => only.clone(),
            _ => return Err(unexpected(value, "a union's {\"TYPE\": value}")),
        };
        let kinds = || branches.iter().map(|id| &self.schema.types[*id]);
        let index = kinds()
            .position(|kind| kind.label() == tag)
            .or_else(|| kinds().position(|kind| kind.name().is_some_and(|name| name.unqualified() == tag)))
            .ok_or_else(|| Misfit::new(format_args!("its union has no branch {tag}")))?;
        self.has_met_tag |= tag != "null";
        push_zigzag(out, index as i64);
        self.value(branches[index], inner, out).map_err(|misfit| misfit.within(tag))
    }

    /// Takes the branch from which the value reads back with the fewest differences.
    fn union(&mut self, branches: &[TypeId], value: Json<'_>, out: &mut Vec<u8>) -> Fit {
        let len = out.len();
        let differences_before = self.differences;
        let mut best: Option<(usize, Vec<u8>)> = None;
        let mut furthest: Option<Misfit> = None;
        for index in self.candidates(branches, value) {
            self.differences = differences_before;
            push_zigzag(out, index as i64);
            match self.value(branches[index], value, out) {
                Ok(()) if self.differences == differences_before || self.spelling == Spelling::Default => return Ok(()),
                Ok(()) if best.as_ref().is_none_or(|(fewest, _)| self.differences < *fewest) => {
                    best = Some((self.differences, out[len..].to_vec()));
                }
                Err(misfit) if furthest.as_ref().is_none_or(|furthest| misfit.depth() > furthest.depth()) => {
                    furthest = Some(misfit);
                }
                _ => {}
            }
            out.truncate(len);
        }
        let Some((differences, bytes)) = best else {
            let labels = || Vec::from_iter(branches.iter().map(|id| self.schema.types[*id].label())).join(" or ");
            return Err(furthest.unwrap_or_else(|| unexpected(value, labels())));
        };
        self.differences = differences;
        out.extend(bytes);
        Ok(())
    }

    /// The places of the branches that may hold `value`, the closest first. A default belongs to the first that does.
    fn candidates(&self, branches: &[TypeId], value: Json<'_>) -> Vec<usize> {
        let closeness = |index: &usize| closeness(&self.schema.types[branches[*index]], value);
        let mut candidates = Vec::from_iter((0..branches.len()).filter(|index| closeness(index).is_some()));
        if self.spelling != Spelling::Default {
            candidates.sort_by_key(closeness);
        }
        candidates
    }

    /// Kept out of the recursion, whose frames would otherwise hold its many temporaries.
    #[inline(never)]
    fn leaf(&mut self, kind: &Type, value: Json<'_>, out: &mut Vec<u8>) -> Fit {
        self.differences += usize::from(matches!(
            (value.scalar(), kind),
            (Scalar::Integer(_), Type::Float | Type::Double) | (Scalar::Number(_), Type::Int | Type::Long)
        ));
        match kind {
            Type::Null if matches!(value, Value::Scalar(Scalar::Null)) => {}
            Type::Null => return Err(unexpected(value, "null")),
            Type::Boolean => out.push(given::boolean(value)?.into()),
            Type::Int => push_zigzag(out, given::whole::<i32>(&given::numeral(value)?, "int")?.into()),
            Type::Long => push_zigzag(out, given::whole(&given::numeral(value)?, "long")?),
            Type::Float => out.extend(self.float::<f32>(value, "float")?.to_le_bytes()),
            Type::Double => out.extend(self.float::<f64>(value, "double")?.to_le_bytes()),
            Type::String => push_sized(out, given::text(value)?.as_bytes()),
            Type::Bytes(logical) => push_sized(out, &self.bytes(value, *logical, None)?),
            Type::Fixed(name, size, logical) => match self.bytes(value, *logical, Some(*size))? {
                bytes if bytes.len() == *size => out.extend_from_slice(&bytes),
                bytes => return Err(Misfit::new(format_args!("{} has {size} bytes, not {}", name.full, bytes.len()))),
            },
            Type::Enum { symbols, .. } => {
                let symbol = given::text(value)?;
                let index = symbols.iter().position(|known| *known == symbol);
                let unknown = || Misfit::new(format_args!("'{symbol:.60}' is not one of {}", symbols.join(", ")));
                push_zigzag(out, index.ok_or_else(unknown)? as i64);
            }
            _ => return Err(Misfit::new(format_args!("it is nested more than {DEPTH_MAX} deep"))),
        }
        Ok(())
    }

    fn float<T: std::str::FromStr + std::fmt::LowerExp>(&self, value: Json<'_>, kind: &str) -> Fit<T> {
        let numeral = match value {
            Value::Scalar(Scalar::Text(special @ ("NaN" | "Infinity" | "-Infinity"))) => special.into(),
            _ => given::numeral(value)?,
        };
        // A default is the schema's own, and means the nearest float.
        let rounded = numeral.parse().ok().filter(|_| self.spelling == Spelling::Default);
        rounded.map_or_else(|| given::float(&numeral, kind), Ok)
    }

    fn bytes<'v>(&mut self, value: Json<'v>, logical: Logical, size: Option<usize>) -> Fit<Cow<'v, [u8]>> {
        if self.spelling != Spelling::Plain && given::is_string(value) {
            let text = given::text(value)?;
            self.has_met_numeral |=
                logical != Logical::Plain && self.spelling == Spelling::Tagged && Digits::parse(&text).is_some();
            let bytes = text.chars().map(u8::try_from).collect::<Result<Vec<_>, _>>();
            return bytes.map(Cow::from).map_err(|_| Misfit::new("bytes in Avro's JSON are characters up to U+00FF"));
        }
        if logical == Logical::Plain || matches!(value, Value::Container(_) | Value::Scalar(Scalar::Bytes(_))) {
            self.differences += usize::from(logical != Logical::Plain);
            return given::bytes(value);
        }
        let text = if given::is_string(value) { given::text(value)? } else { given::numeral(value)? };
        self.differences += usize::from(!given::is_string(value));
        Ok(Cow::Owned(match logical {
            Logical::Decimal { precision, scale } => {
                let places = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
                self.differences += usize::from(places != scale as usize);
                unscaled(&text, precision, scale, size)?
            }
            Logical::BigDecimal => big_decimal(&text)?,
            _ => uuid::Uuid::try_parse(&text).map_err(|_| Misfit::new(format_args!("'{text}' is not a UUID")))?.into(),
        }))
    }
}

/// How like a value a branch is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Closeness {
    Same,
    Near,
    Far,
}

/// `None` if the branch cannot hold such a value.
fn closeness(kind: &Type, value: Json<'_>) -> Option<Closeness> {
    use Closeness::{Far, Near, Same};
    let is_bytes = matches!(kind, Type::Bytes(_) | Type::Fixed(..));
    let is_plain_bytes = matches!(kind, Type::Bytes(Logical::Plain) | Type::Fixed(_, _, Logical::Plain));
    match value {
        Value::Container(brackets) if brackets.shape() == Shape::List => matches!(kind, Type::Array(_)).then_some(Same),
        Value::Container(_) => match kind {
            Type::Record(..) => Some(Same),
            Type::Map(_) => Some(Near),
            // `{"hex": …}` is how bytes are printed.
            _ => (is_bytes && value.child("hex").is_some()).then_some(Same),
        },
        Value::Scalar(scalar) => match (scalar, kind) {
            (Scalar::Null, Type::Null) | (Scalar::Bool(_), Type::Boolean) => Some(Same),
            (Scalar::Null | Scalar::Bool(_), _) => None,
            (Scalar::Integer(_), Type::Int | Type::Long) | (Scalar::Number(_), Type::Double) => Some(Same),
            (Scalar::Integer(_) | Scalar::Number(_), Type::Float | Type::Double) => Some(Near),
            (Scalar::Number(_), Type::Int | Type::Long) => Some(Far),
            (Scalar::Integer(_) | Scalar::Number(_), _) => (is_bytes && !is_plain_bytes).then_some(Far),
            (Scalar::Bytes(_), _) => {
                if is_bytes {
                    Some(Same)
                } else {
                    matches!(kind, Type::String).then_some(Near)
                }
            }
            (_, Type::String | Type::Enum { .. }) => Some(Same),
            (Scalar::Text("NaN" | "Infinity" | "-Infinity"), Type::Float | Type::Double) => Some(Near),
            _ => is_bytes.then_some(if is_plain_bytes { Far } else { Near }),
        },
    }
}

pub(super) fn begin_block(out: &mut Vec<u8>, items: usize) {
    if items > 0 {
        push_zigzag(out, items as i64);
    }
}

pub(super) fn push_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    push_zigzag(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// The number times ten to the `scale`, in as few bytes as hold it, or in `size`.
fn unscaled(text: &str, precision: usize, scale: i32, size: Option<usize>) -> Fit<Vec<u8>> {
    let precision = precision.min(2 * decimal::BYTES_MAX);
    let fits = |digits: &Digits<'_>| {
        digits.len() == 0 || digits.places() <= scale.into() && digits.magnitude + i64::from(scale) <= precision as i64
    };
    let digits = Digits::parse(text).filter(fits).ok_or_else(|| {
        Misfit::new(format_args!("'{text:.60}' is not a decimal of {precision} digits with at most {scale} places"))
    })?;
    let zeros = if digits.len() == 0 { 0 } else { (i64::from(scale) - digits.places()) as usize };
    let all = Vec::from_iter(digits.iter().map(|digit| digit - b'0').chain(std::iter::repeat_n(0, zeros)));
    let sign = if digits.is_negative { Sign::Minus } else { Sign::Plus };
    let mut bytes = BigInt::from_radix_be(sign, &all, 10).expect("these are digits").to_signed_bytes_be();
    let padding = size.unwrap_or(0).min(decimal::BYTES_MAX).saturating_sub(bytes.len());
    bytes.splice(..0, std::iter::repeat_n(if digits.is_negative { 0xff } else { 0 }, padding));
    Ok(bytes)
}

/// A decimal that brings its own scale, which is as many places as it was given with.
fn big_decimal(text: &str) -> Fit<Vec<u8>> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let scale = exponent.parse().ok().and_then(|exponent| i32::try_from(places).ok()?.checked_sub(exponent));
    let scale = scale.ok_or_else(|| Misfit::new(format_args!("'{text:.60}' is not a decimal")))?;
    let mut bytes = Vec::new();
    push_sized(&mut bytes, &unscaled(text, usize::MAX, scale, None)?);
    push_zigzag(&mut bytes, scale.into());
    Ok(bytes)
}
