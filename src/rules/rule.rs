//! One rule: its tests, and its destination.

use std::cmp::Ordering;
use std::fmt::Write;

use crate::format::{Field, Message};

#[derive(Debug, Clone)]
pub(super) struct Rule {
    pub text: String,
    /// It matches if all the tests of any one alternative hold. The default is one alternative without tests.
    pub alternatives: Vec<Vec<Test>>,
    pub destination: Destination,
}

#[derive(Debug, Clone)]
pub(super) enum Destination {
    Drop,
    Topic(String),
    /// Each subject with the text before it, and then the text after the last.
    Computed(Vec<(String, Subject)>, String),
}

#[derive(Debug, Clone)]
pub(super) struct Test {
    pub subject: Subject,
    pub check: Check,
    pub is_negated: bool,
}

/// A part of a message, and how the rule spelled it.
#[derive(Debug, Clone)]
pub(super) struct Subject {
    pub part: Part,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Priority,
    Type,
    Version,
    Key,
    Header(String),
    Metadata(String),
    Body(String),
}

#[derive(Debug, Clone)]
pub(super) enum Check {
    Exists,
    StartsWith(String),
    Number(fn(Ordering) -> bool, Number),
    Text(fn(Ordering) -> bool, String),
}

/// Whole numbers stay whole, so that long ids compare exactly.
#[derive(Debug, Clone, Copy)]
pub(super) enum Number {
    Whole(i128),
    Real(f64),
}

impl Rule {
    pub fn is_default(&self) -> bool {
        self.alternatives.iter().any(Vec::is_empty)
    }
}

impl Test {
    pub fn holds(&self, message: &Message<'_>) -> bool {
        self.subject.part.read(message).is_some_and(|field| self.check.accepts(field)) != self.is_negated
    }
}

impl Check {
    pub fn accepts(&self, field: Field<'_>) -> bool {
        let mut digits = itoa::Buffer::new();
        match self {
            Self::Exists => true,
            Self::StartsWith(start) => bytes(field, &mut digits).is_some_and(|all| all.starts_with(start.as_bytes())),
            Self::Text(accepts, text) => bytes(field, &mut digits).is_some_and(|all| accepts(all.cmp(text.as_bytes()))),
            Self::Number(accepts, number) => {
                Number::of(field).and_then(|own| own.compare(*number)).is_some_and(accepts)
            }
        }
    }
}

impl Part {
    /// A null is as good as missing.
    pub fn read<'a>(&self, message: &'a Message<'_>) -> Option<Field<'a>> {
        match self {
            Part::Priority => Some(Field::Integer(message.priority().into())),
            Part::Type => Some(Field::Integer(message.kind().into())),
            Part::Version => Some(Field::Integer(message.version().into())),
            Part::Key => message.key().map(Field::Bytes),
            Part::Header(name) => message.kafka_header(name).map(Field::Bytes),
            Part::Metadata(key) => message.metadata(key).map(Field::Text),
            Part::Body(path) => message.field(path).filter(|field| *field != Field::Null),
        }
    }
}

impl Subject {
    /// Adds its text to the name of a topic.
    pub fn spell(&self, message: &Message<'_>, topic: &mut String) -> Result<(), String> {
        let lacks = |why| format!("its topic needs {}, which is {why}", self.name);
        let field = self.part.read(message).ok_or_else(|| lacks("missing"))?;
        let mut digits = itoa::Buffer::new();
        match (field, bytes(field, &mut digits).map(str::from_utf8)) {
            (_, Some(Ok(""))) => return Err(lacks("empty")),
            (_, Some(Ok(text))) => topic.push_str(text),
            (Field::Float(number), _) => write!(topic, "{number}").expect("a string takes any text"),
            _ => return Err(lacks("not text")),
        }
        Ok(())
    }
}

/// A field as text would spell it.
pub(super) fn bytes<'a>(field: Field<'a>, digits: &'a mut itoa::Buffer) -> Option<&'a [u8]> {
    match field {
        Field::Text(text) => Some(text.as_bytes()),
        Field::Bytes(bytes) => Some(bytes),
        Field::Integer(number) => Some(digits.format(number).as_bytes()),
        Field::Bool(truth) => Some(if truth { b"true" } else { b"false" }),
        Field::Null | Field::Float(_) | Field::Nested => None,
    }
}

impl Number {
    /// Only plain decimals, so that neither `inf` nor an id such as `12e4` is taken for a number.
    pub fn parse(text: &str) -> Option<Self> {
        let is_real = || text.contains('.') && text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.".contains(&byte));
        text.parse().ok().map(Self::Whole).or_else(|| text.parse().ok().filter(|_| is_real()).map(Self::Real))
    }

    pub fn of(field: Field<'_>) -> Option<Self> {
        match field {
            Field::Integer(number) => Some(Self::Whole(number.into())),
            Field::Float(number) => Some(Self::Real(number)),
            Field::Text(text) => Self::parse(text),
            Field::Bytes(bytes) => Self::parse(str::from_utf8(bytes).ok()?),
            Field::Null | Field::Bool(_) | Field::Nested => None,
        }
    }

    pub fn as_real(self) -> f64 {
        match self {
            Self::Whole(number) => number as f64,
            Self::Real(number) => number,
        }
    }

    pub fn compare(self, other: Self) -> Option<Ordering> {
        if let (Self::Whole(a), Self::Whole(b)) = (self, other) {
            Some(a.cmp(&b))
        } else {
            self.as_real().partial_cmp(&other.as_real())
        }
    }
}
