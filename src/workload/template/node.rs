//! What a template says, apart from any encoding.

use std::ops::RangeInclusive;

use super::draw::{Choice, Letters, Number, Stream};
use super::mistake::Mistake;

#[derive(Debug)]
pub(super) struct Node {
    pub line: usize,
    pub kind: Kind,
}

#[derive(Debug)]
pub(super) enum Kind {
    /// A number, a boolean or null, as JSON spells it.
    Literal(String),
    String(String),
    Number(Number),
    Letters(Letters),
    Uuid(Stream),
    /// A string of several parts.
    Joined(Vec<Node>),
    Choice(Choice<Node>),
    Object(Vec<(String, Node)>),
    List(Vec<Node>),
    /// A list whose length is drawn.
    Repeat {
        counts: RangeInclusive<usize>,
        stream: Stream,
        item: Box<Node>,
    },
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.kind, Kind::Literal(text) if text == "null")
    }

    pub fn is_container(&self) -> bool {
        matches!(self.kind, Kind::Object(_) | Kind::List(_) | Kind::Repeat { .. })
    }

    /// The length of the text that it holds itself, without that of its children.
    pub fn own_bytes(&self) -> usize {
        match &self.kind {
            Kind::Literal(text) | Kind::String(text) => text.len(),
            Kind::Object(members) => members.iter().map(|(name, _)| name.len()).sum(),
            _ => 0,
        }
    }

    /// It cannot be written as `wanted`, which is a type in the schema's words.
    pub fn misfit(&self, wanted: &str) -> Mistake {
        let given = match &self.kind {
            Kind::Literal(text) => format!("{text:.60}"),
            Kind::Number(number) if number.is_time() => "a time in this unit".into(),
            Kind::Number(number) => {
                let divisor = 10f64.powi(number.places as i32);
                let (least, most) = number.bounds().into_inner();
                match number.places {
                    0 => format!("a number from {least} to {most}"),
                    places => {
                        let [least, most] = [least, most].map(|bound| bound as f64 / divisor);
                        format!("a number from {least} to {most} with {places} places")
                    }
                }
            }
            Kind::Uuid(_) => "a UUID".into(),
            Kind::String(_) | Kind::Letters(_) | Kind::Joined(_) | Kind::Choice(_) => "this text".into(),
            Kind::Object(_) => "an object".into(),
            Kind::List(_) | Kind::Repeat { .. } => "an array".into(),
        };
        unfit(format_args!("{given} does not fit the type {wanted}")).at(self.line)
    }
}

/// A value that a schema has no place for.
pub(super) fn unfit(cause: impl std::fmt::Display) -> Mistake {
    Mistake::new(cause, "Give what the schema takes there, or leave the field out to have it drawn")
}
