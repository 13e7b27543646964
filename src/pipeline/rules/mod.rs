//! Routing without code: ordered rules, of which the first that matches decides. docs/routing.md has the language.

mod index;
mod parse;

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt::Write;

pub(crate) use parse::Scope;

use super::provenance::Cause;
use super::{Failure, Field, Message, Processor, Verdict};
use index::{Candidate, Index};

/// With up to this many tests, a turn's records take milliseconds even if each meets them all.
const QUICK_TESTS_MAX: usize = 32;

/// Matching allocates nothing.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rules {
    rules: Vec<Rule>,
    index: Index,
    /// Over all the rules.
    test_count: usize,
    /// Where a computed topic's name is put together.
    topic: String,
}

#[derive(Debug, Clone)]
struct Rule {
    text: String,
    /// It matches if all the tests of any one alternative hold. The default is one alternative without tests.
    alternatives: Vec<Vec<Test>>,
    destination: Destination,
}

#[derive(Debug, Clone)]
enum Destination {
    Drop,
    Topic(String),
    /// Each subject with the text before it, and then the text after the last.
    Computed(Vec<(String, Subject)>, String),
}

#[derive(Debug, Clone)]
struct Test {
    subject: Subject,
    check: Check,
    is_negated: bool,
}

/// A part of a message, and how the rule spelled it.
#[derive(Debug, Clone)]
struct Subject {
    part: Part,
    name: String,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Priority,
    Type,
    Version,
    Key,
    Header(String),
    Metadata(String),
    Body(String),
}

#[derive(Debug, Clone)]
enum Check {
    Exists,
    StartsWith(String),
    Number(fn(Ordering) -> bool, Number),
    Text(fn(Ordering) -> bool, String),
}

/// Whole numbers stay whole, so that long ids compare exactly.
#[derive(Debug, Clone, Copy)]
enum Number {
    Whole(i128),
    Real(f64),
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// The topics that are named outright, each once.
    pub fn topics(&self) -> Vec<String> {
        let mut topics = Vec::new();
        let mut seen = BTreeSet::new();
        for rule in &self.rules {
            if let Destination::Topic(topic) = &rule.destination
                && seen.insert(topic)
            {
                topics.push(topic.clone());
            }
        }
        topics
    }

    pub fn computes_topics(&self) -> bool {
        self.rules.iter().any(|rule| matches!(rule.destination, Destination::Computed(..)))
    }

    pub fn drops(&self, message: &Message<'_>) -> bool {
        self.first_match(message).is_some_and(|rule| matches!(self.rules[rule].destination, Destination::Drop))
    }

    /// The rule that decides about `message`, as it was written.
    pub fn deciding(&self, message: &Message<'_>) -> Option<&str> {
        self.first_match(message).map(|rule| &*self.rules[rule].text)
    }

    fn push(&mut self, rule: Rule) {
        for (alternative, tests) in rule.alternatives.iter().enumerate() {
            self.index.add(Candidate { rule: self.rules.len(), alternative }, tests);
            self.test_count += tests.len();
        }
        self.rules.push(rule);
    }

    fn first_match(&self, message: &Message<'_>) -> Option<usize> {
        self.index.first_match(message, |candidate| self.holds(candidate, message))
    }

    fn holds(&self, candidate: Candidate, message: &Message<'_>) -> bool {
        self.rules[candidate.rule].alternatives[candidate.alternative].iter().all(|test| test.holds(message))
    }
}

impl Processor for Rules {
    fn process<'a>(&'a mut self, message: &mut Message<'_>) -> Result<Verdict<'a>, Failure> {
        let Some(rule) = self.first_match(message) else { return Ok(Verdict::Next) };
        Ok(match &self.rules[rule].destination {
            Destination::Drop => Verdict::Drop,
            Destination::Topic(topic) => Verdict::Send(topic),
            Destination::Computed(pieces, tail) => {
                self.topic.clear();
                for (text, subject) in pieces {
                    self.topic.push_str(text);
                    subject.spell(message, &mut self.topic)?;
                }
                self.topic.push_str(tail);
                Verdict::Send(&self.topic)
            }
        })
    }

    fn may_block(&self) -> bool {
        self.test_count > QUICK_TESTS_MAX
    }
}

impl Rule {
    fn is_default(&self) -> bool {
        self.alternatives.iter().any(Vec::is_empty)
    }
}

impl Test {
    fn holds(&self, message: &Message<'_>) -> bool {
        self.subject.part.read(message).is_some_and(|field| self.check.accepts(field)) != self.is_negated
    }
}

impl Check {
    fn accepts(&self, field: Field<'_>) -> bool {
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
    fn read<'a>(&self, message: &'a Message<'_>) -> Option<Field<'a>> {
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
    fn spell(&self, message: &Message<'_>, topic: &mut String) -> Result<(), Failure> {
        let lacks =
            |why| Failure::new(Cause::Unroutable, format_args!("its topic needs {}, which is {why}", self.name));
        let (field, mut digits) = (self.part.read(message).ok_or_else(|| lacks("missing"))?, itoa::Buffer::new());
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
fn bytes<'a>(field: Field<'a>, digits: &'a mut itoa::Buffer) -> Option<&'a [u8]> {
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
    fn parse(text: &str) -> Option<Self> {
        let is_real = || text.contains('.') && text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.".contains(&byte));
        text.parse().ok().map(Self::Whole).or_else(|| text.parse().ok().filter(|_| is_real()).map(Self::Real))
    }

    fn of(field: Field<'_>) -> Option<Self> {
        match field {
            Field::Integer(number) => Some(Self::Whole(number.into())),
            Field::Float(number) => Some(Self::Real(number)),
            Field::Text(text) => Self::parse(text),
            Field::Bytes(bytes) => Self::parse(str::from_utf8(bytes).ok()?),
            Field::Null | Field::Bool(_) | Field::Nested => None,
        }
    }

    fn as_real(self) -> f64 {
        match self {
            Self::Whole(number) => number as f64,
            Self::Real(number) => number,
        }
    }

    fn compare(self, other: Self) -> Option<Ordering> {
        if let (Self::Whole(a), Self::Whole(b)) = (self, other) {
            Some(a.cmp(&b))
        } else {
            self.as_real().partial_cmp(&other.as_real())
        }
    }
}

#[cfg(test)]
mod tests;
