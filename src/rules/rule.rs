//! One rule: its tests, and its destination.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use crate::format::{Field, Message, Number, Scalar};

#[derive(Debug, Clone)]
pub(super) struct Rule {
    pub text: String,
    /// It matches if all the tests of any one alternative hold. The default is one alternative without tests.
    pub alternatives: Vec<Vec<Test>>,
    /// With none, the message is dropped.
    pub destinations: Vec<Destination>,
}

#[derive(Debug, Clone)]
pub(super) enum Destination {
    Topic(String),
    /// Each subject with the text before it, and then the text after the last.
    Computed(Vec<(String, Subject)>, String),
}

#[derive(Debug, Clone)]
pub(super) struct Test {
    pub subject: Subject,
    pub check: Check,
    pub is_negated: bool,
    pub range: Range,
}

/// Which values of its subject a test is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Range {
    Only,
    /// The subject's path has a `*`. The test holds if one of its values passes the check, or if one fails it.
    AnyPassing,
    AnyFailing,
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
    In(Box<List>),
}

/// The values of a test with `in`.
#[derive(Debug, Clone, Default)]
pub(super) struct List {
    pub texts: BTreeSet<Vec<u8>>,
    /// By [`Number::fingerprint`].
    pub numbers: BTreeMap<u64, Vec<Literal>>,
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
        if self.range != Range::Only {
            return self.holds_for_any(message) != self.is_negated;
        }
        self.subject.part.read(message).is_some_and(|field| self.check.accepts(field)) != self.is_negated
    }

    #[inline(never)]
    fn holds_for_any(&self, message: &Message<'_>) -> bool {
        let mut test = |field: Option<Scalar<'_>>| {
            let passes = field.is_some_and(|field| field != Scalar::Null && self.check.accepts(field));
            passes == (self.range == Range::AnyPassing)
        };
        match &self.subject.part {
            Part::Body(path) => message.any_in_body(path, &mut test),
            Part::KeyField(path) => message.any_in_key(path, &mut test),
            _ => unreachable!("only paths are parsed after 'any'"),
        }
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
            Self::In(list) => {
                let is_listed = |own: Number<'_>| {
                    let alike = list.numbers.get(&own.fingerprint());
                    alike.into_iter().flatten().any(|literal| own.compare(literal.number()).is_eq())
                };
                bytes(field, &mut digits).is_some_and(|text| list.texts.contains(text))
                    || !list.numbers.is_empty() && Number::of(field, &mut None).is_some_and(is_listed)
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

impl Destination {
    /// Adds the topic's name to `name`.
    pub fn spell(&self, message: &Message<'_>, name: &mut String) -> Result<(), String> {
        match self {
            Self::Topic(topic) => name.push_str(topic),
            Self::Computed(pieces, tail) => {
                for (text, subject) in pieces {
                    name.push_str(text);
                    subject.spell(message, name)?;
                }
                name.push_str(tail);
            }
        }
        Ok(())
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
