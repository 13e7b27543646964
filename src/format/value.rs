//! A body's values as views of its bytes, whatever its format. Nothing is built, so nothing grows with its shape.

use std::fmt::{self, Display, Write};

use super::decimal;

/// Stands in a path for every item or entry.
pub(crate) const EVERY: &str = "*";

/// One field of a body, as [`Message::field`](super::Message::field) finds it.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Field<'a> {
    /// A null.
    Null,
    /// A boolean.
    Bool(bool),
    /// A whole number. Avro's dates and times are their numbers.
    Integer(i64),
    /// Any other number.
    Float(f64),
    /// A string, an enum's symbol, a UUID, a decimal, or a whole number beyond 63 bits.
    Text(&'a str),
    /// Avro's or Protobuf's `bytes`, or Avro's `fixed`.
    Bytes(&'a [u8]),
    /// A record, a map or an array. A longer path looks inside.
    Nested,
}

/// Like a [`Field`], with every digit of a number.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Scalar<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    /// A number of JSON that is no `Integer`, as it is spelled.
    Number(&'a str),
    Text(&'a str),
    Bytes(&'a [u8]),
    Encoded(Encoded<'a>),
    Nested,
}

/// Text that does not stand in the body as it reads. Displaying it spells it out.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Encoded<'a> {
    /// What is between the quotes of a JSON string that has escapes.
    Escaped(&'a str),
    /// A whole number beyond 63 bits.
    Unsigned(u64),
    /// Big-endian two's complement, and the number of decimal places.
    Decimal(&'a [u8], i32),
    Uuid(&'a [u8; 16]),
}

#[derive(Clone, Copy)]
pub(crate) enum Value<'a, C> {
    Scalar(Scalar<'a>),
    Container(C),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    List,
    Map,
    /// Its names come from a schema.
    Record,
}

/// A list, a map or a record in bytes that have been checked.
pub(crate) trait Container<'a>: Copy {
    fn shape(self) -> Shape;

    /// The entry called `name`, or the item with that number. Of repeated names, the last counts.
    fn child(self, name: &str) -> Option<Value<'a, Self>>;

    /// Shows each entry with its name, or each item with a null.
    fn each(self, visit: &mut dyn FnMut(Scalar<'a>, Value<'a, Self>));
}

impl<'a, C: Container<'a>> Value<'a, C> {
    #[inline]
    pub fn child(self, name: &str) -> Option<Self> {
        match self {
            Self::Container(container) => container.child(name),
            Self::Scalar(_) => None,
        }
    }

    /// Follows names that are joined by dots. The last name may itself have dots.
    #[inline]
    pub fn find(mut self, mut path: &str) -> Option<Self> {
        loop {
            if let Some(found) = self.child(path) {
                return Some(found);
            }
            let (first, rest) = path.split_once('.')?;
            self = self.child(first)?;
            path = rest;
        }
    }

    /// Shows `test` the values at `path` until it holds for one. A `*` is every child, and what one lacks is `None`.
    pub fn any(self, path: &str, test: &mut dyn FnMut(Option<Scalar<'a>>) -> bool) -> bool {
        let (first, rest) = path.split_once('.').map_or((path, None), |(first, rest)| (first, Some(rest)));
        if first != EVERY {
            return match rest.filter(|rest| rest.split('.').any(|name| name == EVERY)) {
                Some(rest) => self.child(first).is_some_and(|child| child.any(rest, test)),
                None => test(self.find(path).map(Self::scalar)),
            };
        }
        let Self::Container(container) = self else { return false };
        let mut holds = false;
        container.each(&mut |_, child| {
            holds = holds || if let Some(rest) = rest { child.any(rest, test) } else { test(Some(child.scalar())) };
        });
        holds
    }

    #[inline]
    pub fn scalar(self) -> Scalar<'a> {
        match self {
            Self::Scalar(scalar) => scalar,
            Self::Container(_) => Scalar::Nested,
        }
    }
}

impl<'a> Scalar<'a> {
    pub fn unsigned(number: u64) -> Self {
        number.try_into().map_or(Self::Encoded(Encoded::Unsigned(number)), Self::Integer)
    }

    /// By way of its digits, so that 0.1 does not become 0.10000000149.
    pub fn single(number: f32) -> Self {
        Self::Float(ShortText::of(format_args!("{number:e}")).as_str().parse().unwrap_or(number.into()))
    }

    /// Text, unless `bytes` are not UTF-8.
    pub fn text_or_bytes(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or(Self::Bytes(bytes), Self::Text)
    }

    /// Whether this is the name of an entry that a path calls `name`.
    pub fn is_called(self, name: &str) -> bool {
        match self {
            Self::Text(text) => text == name,
            Self::Encoded(Encoded::Escaped(text)) => unescaped(text).eq(name.chars().map(Some)),
            Self::Encoded(Encoded::Unsigned(number)) => name.parse() == Ok(number),
            Self::Integer(number) => name.parse() == Ok(number),
            Self::Bool(truth) => name.parse() == Ok(truth),
            _ => false,
        }
    }

    /// What is [`Encoded`] must have been spelled out before.
    pub fn field(self) -> Field<'a> {
        match self {
            Self::Null => Field::Null,
            Self::Bool(truth) => Field::Bool(truth),
            Self::Integer(number) => Field::Integer(number),
            Self::Float(number) => Field::Float(number),
            // A float would round the last digits of an id away.
            Self::Number(text) => match text.parse::<f64>() {
                Ok(number) if number.is_finite() && text.contains(['.', 'e', 'E']) => Field::Float(number),
                _ => Field::Text(text),
            },
            Self::Text(text) => Field::Text(text),
            Self::Bytes(bytes) => Field::Bytes(bytes),
            Self::Encoded(_) | Self::Nested => Field::Nested,
        }
    }
}

impl Display for Encoded<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Escaped(text) => unescaped(text)
                .try_for_each(|character| out.write_char(character.unwrap_or(char::REPLACEMENT_CHARACTER))),
            Self::Unsigned(number) => number.fmt(out),
            Self::Decimal(unscaled, scale) => decimal::spell(out, unscaled, scale),
            Self::Uuid(bytes) => uuid::Uuid::from_bytes_ref(bytes).fmt(out),
        }
    }
}

/// The characters of a JSON string that has been checked. Half of a surrogate pair is `None`.
pub(super) fn unescaped(mut text: &str) -> impl Iterator<Item = Option<char>> {
    let code_unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    std::iter::from_fn(move || {
        let (character, len) = match (text.chars().next()?, text.as_bytes().get(1)) {
            ('\\', Some(b'u')) => {
                let units = [code_unit(text), text.get(6..).and_then(code_unit)];
                let character = char::decode_utf16(units.into_iter().flatten()).next()?.ok();
                (character, 6 * character.map_or(1, char::len_utf16))
            }
            ('\\', Some(b'b')) => (Some('\u{8}'), 2),
            ('\\', Some(b'f')) => (Some('\u{c}'), 2),
            ('\\', Some(b'n')) => (Some('\n'), 2),
            ('\\', Some(b'r')) => (Some('\r'), 2),
            ('\\', Some(b't')) => (Some('\t'), 2),
            ('\\', Some(other)) => (Some(char::from(*other)), 2),
            (plain, _) => (Some(plain), plain.len_utf8()),
        };
        text = text.get(len..)?;
        Some(character)
    })
}

/// The digits of a number of the machine, on the stack.
pub(crate) struct ShortText {
    bytes: [u8; 48],
    len: usize,
}

impl Default for ShortText {
    fn default() -> Self {
        Self { bytes: [0; _], len: 0 }
    }
}

impl ShortText {
    pub fn of(number: impl Display) -> Self {
        let mut text = Self::default();
        write!(text, "{number}").expect("128 bits and a float's exponent form fit");
        text
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.len]).expect("only whole strings were added")
    }
}

impl Write for ShortText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.bytes.get_mut(self.len..self.len + text.len()).ok_or(fmt::Error)?.copy_from_slice(text.as_bytes());
        self.len += text.len();
        Ok(())
    }
}
