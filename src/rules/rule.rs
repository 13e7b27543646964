//! One rule: its tests, and its destination.

use std::cmp::Ordering;
use std::fmt::Write;

use crate::format::{Field, Message, Number, Scalar};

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
    /// A field of a key that has a format. With an empty path, all of it.
    KeyField(String),
    Header(String),
    Metadata(String),
    Body(String),
    WholeBody,
}

#[derive(Debug, Clone)]
pub(super) enum Check {
    Exists,
    StartsWith(String),
    Number(fn(Ordering) -> bool, Literal),
    Text(fn(Ordering) -> bool, String),
}

/// A number in a rule, with every digit.
#[derive(Debug, Clone)]
pub(super) enum Literal {
    Whole(i64),
    Spelled(String),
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
    pub fn accepts(&self, field: Scalar<'_>) -> bool {
        let mut digits = itoa::Buffer::new();
        match self {
            Self::Exists => true,
            Self::StartsWith(start) => bytes(field, &mut digits).is_some_and(|all| all.starts_with(start.as_bytes())),
            Self::Text(accepts, text) => bytes(field, &mut digits).is_some_and(|all| accepts(all.cmp(text.as_bytes()))),
            Self::Number(accepts, literal) => {
                Number::of(field, &mut None).is_some_and(|own| accepts(own.compare(literal.number())))
            }
        }
    }
}

impl Part {
    /// A null is as good as missing.
    pub fn read<'a>(&self, message: &'a Message<'_>) -> Option<Scalar<'a>> {
        match self {
            Part::Priority => Some(Scalar::Integer(message.priority().into())),
            Part::Type => Some(Scalar::Integer(message.kind().into())),
            Part::Version => Some(Scalar::Integer(message.version().into())),
            Part::Key => message.key().map(Scalar::Bytes),
            Part::Header(name) => message.kafka_header(name).map(Scalar::Bytes),
            Part::Metadata(key) => message.metadata(key).map(Scalar::Text),
            Part::Body(path) => message.scalar(path).filter(|field| *field != Scalar::Null),
            Part::WholeBody => message.whole_body().filter(|body| *body != Scalar::Null),
            Part::KeyField(path) => match message.key_scalar(path)? {
                Scalar::Null => None,
                Scalar::Nested if path.is_empty() => message.key().map(Scalar::Bytes),
                field => Some(field),
            },
        }
    }
}

impl Subject {
    /// Adds its text to the name of a topic.
    pub fn spell(&self, message: &Message<'_>, topic: &mut String) -> Result<(), String> {
        let lacks = |why| format!("its topic needs {}, which is {why}", self.name);
        let field = self.part.read(message).ok_or_else(|| lacks("missing"))?;
        let mut digits = itoa::Buffer::new();
        match (field.field(), bytes(field, &mut digits).map(str::from_utf8)) {
            (_, Some(Ok(""))) => return Err(lacks("empty")),
            (_, Some(Ok(text))) => topic.push_str(text),
            (Field::Float(number), _) => write!(topic, "{number}").expect("a string takes any text"),
            _ => return Err(lacks("not text")),
        }
        Ok(())
    }
}

/// A field as text would spell it.
pub(super) fn bytes<'a>(field: Scalar<'a>, digits: &'a mut itoa::Buffer) -> Option<&'a [u8]> {
    match field {
        Scalar::Text(text) => Some(text.as_bytes()),
        Scalar::Bytes(bytes) => Some(bytes),
        Scalar::Integer(number) => Some(digits.format(number).as_bytes()),
        Scalar::Bool(truth) => Some(if truth { b"true" } else { b"false" }),
        Scalar::Number(digits) if !digits.contains(['.', 'e', 'E']) => Some(digits.as_bytes()),
        Scalar::Null | Scalar::Float(_) | Scalar::Number(_) | Scalar::Encoded(_) | Scalar::Nested => None,
    }
}

impl Literal {
    pub fn parse(text: &str) -> Option<Self> {
        Some(if let Number::Whole(number) = Number::parse(text)? {
            Self::Whole(number)
        } else {
            Self::Spelled(text.into())
        })
    }

    #[inline]
    pub fn number(&self) -> Number<'_> {
        match self {
            Self::Whole(number) => Number::Whole(*number),
            Self::Spelled(text) => Number::parse(text).expect("it was parsed before"),
        }
    }
}
