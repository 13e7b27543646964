//! JSON that is to be written in a schema: what each of its values can stand for without a change, or why it cannot.

use std::borrow::Cow;
use std::fmt::{self, Display, LowerExp};
use std::str::FromStr;

use super::json::{Brackets, Json};
use super::number::Digits;
use super::value::{Container, Encoded, Scalar, Shape, Value, unescaped};

/// How JSON spells what it has no type for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// As `consume` prints it: unions are plain values, and bytes are text or hexadecimal.
    #[default]
    Plain,
    /// Avro's or Protobuf's own JSON encoding.
    Standard,
}

/// Why a value has no place in a schema, and where.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Misfit {
    /// From the inside out.
    path: Vec<String>,
    flaw: String,
}

pub(super) type Fit<T = ()> = Result<T, Misfit>;

impl Misfit {
    pub fn new(flaw: impl Display) -> Self {
        Self { path: Vec::new(), flaw: format!("{:.200}", flaw.to_string()) }
    }

    pub fn within(mut self, name: impl Display) -> Self {
        self.path.push(format!("{:.60}", name.to_string()));
        self
    }

    /// Of several attempts, the one that came furthest is most likely the one that was meant.
    pub fn depth(&self) -> usize {
        self.path.len()
    }
}

impl Display for Misfit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_MAX: usize = 12;
        if self.path.len() > SHOWN_MAX {
            out.write_str("…: ")?;
        }
        self.path.iter().take(SHOWN_MAX).rev().try_for_each(|name| write!(out, "in `{name}`: "))?;
        out.write_str(&self.flaw)
    }
}

pub(super) fn unexpected(value: Json<'_>, expected: impl Display) -> Misfit {
    let found = match value {
        Value::Container(brackets) if brackets.shape() == Shape::List => "an array",
        Value::Container(_) => "an object",
        Value::Scalar(Scalar::Null) => "null",
        Value::Scalar(Scalar::Bool(_)) => "a boolean",
        Value::Scalar(Scalar::Integer(_) | Scalar::Number(_)) => "a number",
        Value::Scalar(Scalar::Bytes(_)) => "bytes",
        Value::Scalar(_) => "a string",
    };
    Misfit::new(format_args!("expected {expected}, not {found}"))
}

pub(super) fn is_string(value: Json<'_>) -> bool {
    matches!(value, Value::Scalar(Scalar::Text(_) | Scalar::Encoded(_)))
}

pub(super) fn text(value: Json<'_>) -> Fit<Cow<'_, str>> {
    match value {
        Value::Scalar(Scalar::Text(text)) => Ok(text.into()),
        Value::Scalar(Scalar::Encoded(Encoded::Escaped(text))) => {
            let whole = unescaped(text).collect::<Option<String>>();
            whole.map(Cow::from).ok_or_else(|| Misfit::new("a string has half of a surrogate pair"))
        }
        Value::Scalar(Scalar::Bytes(bytes)) => {
            str::from_utf8(bytes).map(Cow::from).map_err(|_| Misfit::new("expected text, not bytes that are no UTF-8"))
        }
        _ => Err(unexpected(value, "a string")),
    }
}

/// Text stands for its UTF-8, and `{"hex": …}` for any bytes.
pub(super) fn bytes(value: Json<'_>) -> Fit<Cow<'_, [u8]>> {
    match value {
        Value::Scalar(Scalar::Bytes(bytes)) => Ok(bytes.into()),
        Value::Container(_) => match &entries(value).unwrap_or_default()[..] {
            [(name, digits)] if name == "hex" => unhex(*digits).map(Cow::from),
            _ => Err(unexpected(value, "bytes")),
        },
        _ => Ok(match text(value)? {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        }),
    }
}

pub(super) fn unhex(value: Json<'_>) -> Fit<Vec<u8>> {
    hex::decode(&*text(value)?).map_err(|_| Misfit::new("it is not hexadecimal"))
}

pub(super) fn boolean(value: Json<'_>) -> Fit<bool> {
    if let Value::Scalar(Scalar::Bool(truth)) = value { Ok(truth) } else { Err(unexpected(value, "a boolean")) }
}

pub(super) fn numeral(value: Json<'_>) -> Fit<Cow<'_, str>> {
    match value {
        Value::Scalar(Scalar::Integer(number)) => Ok(number.to_string().into()),
        Value::Scalar(Scalar::Number(text)) => Ok(text.into()),
        _ => Err(unexpected(value, "a number")),
    }
}

/// `kind` names the type in the schema's words.
pub(super) fn whole<T: TryFrom<i128>>(numeral: &str, kind: &str) -> Fit<T> {
    let whole = Digits::parse(numeral).and_then(Digits::whole).and_then(|whole| whole.try_into().ok());
    whole.ok_or_else(|| Misfit::new(format_args!("{numeral:.60} does not fit the type {kind}")))
}

/// The float that `numeral` spells, in the fewest digits or in as many as it has. It is never rounded to fit.
pub(super) fn float<T: FromStr + LowerExp>(numeral: &str, kind: &str) -> Fit<T> {
    // No double has more significant digits.
    const DIGITS_MAX: usize = 800;
    let is_exact = |number: &T| {
        let Some(given) = Digits::parse(numeral) else { return matches!(numeral, "NaN" | "Infinity" | "-Infinity") };
        let spells = |text: String| Digits::parse(&text).is_some_and(|digits| digits.compare(given).is_eq());
        let places = given.len().clamp(1, DIGITS_MAX) - 1;
        spells(format!("{number:e}")) || spells(format!("{number:.places$e}"))
    };
    let number = numeral.parse().ok().filter(is_exact);
    number.ok_or_else(|| Misfit::new(format_args!("{numeral:.60} would change as a {kind}")))
}

fn brackets<'a>(value: Json<'a>, shape: Shape, expected: &str) -> Fit<Brackets<'a>> {
    match value {
        Value::Container(brackets) if brackets.shape() == shape => Ok(brackets),
        _ => Err(unexpected(value, expected)),
    }
}

pub(super) fn items(value: Json<'_>) -> Fit<Vec<Json<'_>>> {
    let mut items = Vec::new();
    brackets(value, Shape::List, "an array")?.each(&mut |_, item| items.push(item));
    Ok(items)
}

pub(super) fn entries(value: Json<'_>) -> Fit<Vec<(Cow<'_, str>, Json<'_>)>> {
    let mut entries = Vec::new();
    brackets(value, Shape::Map, "an object")?.each(&mut |name, entry| entries.push((name, entry)));
    entries.into_iter().map(|(name, entry)| Ok((text(Value::Scalar(name))?, entry))).collect()
}

/// What an object has for one field of a record.
pub(super) enum Member<'a> {
    Missing,
    Json(Json<'a>),
    /// It stood under `NAME_hex`.
    Bytes(Vec<u8>),
}

impl Member<'_> {
    pub fn value(&self) -> Option<Json<'_>> {
        match self {
            Self::Missing => None,
            Self::Json(value) => Some(*value),
            Self::Bytes(bytes) => Some(Value::Scalar(Scalar::Bytes(bytes))),
        }
    }
}

/// Sorts an object's entries into `count` fields, whose places `find` knows. None may be left over.
pub(super) fn members<'a>(value: Json<'a>, count: usize, find: impl Fn(&str) -> Option<usize>) -> Fit<Vec<Member<'a>>> {
    let mut members = Vec::from_iter((0..count).map(|_| Member::Missing));
    for (name, entry) in entries(value)? {
        let (place, member) = match (find(&name), name.strip_suffix("_hex").and_then(&find)) {
            (Some(place), _) => (place, Member::Json(entry)),
            (None, Some(place)) => (place, Member::Bytes(unhex(entry).map_err(|misfit| misfit.within(&name))?)),
            (None, None) => return Err(Misfit::new(format_args!("unknown field `{name}`"))),
        };
        if !matches!(std::mem::replace(&mut members[place], member), Member::Missing) {
            return Err(Misfit::new(format_args!("the field `{name}` is given twice")));
        }
    }
    Ok(members)
}

/// Appends an unsigned LEB128 integer.
pub(super) fn push_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub(crate) fn push_zigzag(out: &mut Vec<u8>, number: i64) {
    push_varint(out, ((number << 1) ^ (number >> 63)) as u64);
}
