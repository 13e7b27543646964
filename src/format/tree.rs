//! A body of any shape: a JSON document, or a datum in a user's schema.

use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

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
    /// Avro's `bytes` or `fixed`.
    Bytes(&'a [u8]),
    /// A record, a map or an array. A longer path looks inside.
    Nested,
}

/// Entries keep the order in which they were written.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Tree {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<Tree>),
    /// Its names come from a schema.
    Record(Vec<(String, Tree)>),
    Map(Vec<(String, Tree)>),
}

impl Tree {
    /// The entry called `name`, or the item with that number. Of repeated names, the last counts.
    pub fn child(&self, name: &str) -> Option<&Self> {
        match self {
            Self::List(items) => items.get(name.parse::<usize>().ok()?),
            Self::Record(entries) | Self::Map(entries) => {
                entries.iter().rfind(|(found, _)| found == name).map(|(_, child)| child)
            }
            _ => None,
        }
    }

    /// Follows names that are joined by dots. The last name may itself have dots.
    pub fn find(&self, path: &str) -> Option<&Self> {
        self.child(path).or_else(|| path.split_once('.').and_then(|(first, rest)| self.child(first)?.find(rest)))
    }

    pub fn field(&self) -> Field<'_> {
        match self {
            Self::Null => Field::Null,
            Self::Bool(truth) => Field::Bool(*truth),
            Self::Integer(number) => Field::Integer(*number),
            Self::Float(number) => Field::Float(*number),
            Self::Text(text) => Field::Text(text),
            Self::Bytes(bytes) => Field::Bytes(bytes),
            Self::List(_) | Self::Record(_) | Self::Map(_) => Field::Nested,
        }
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Grower)
    }
}

struct Grower;

impl<'de> Visitor<'de> for Grower {
    type Value = Tree;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Tree::Null)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Tree, E> {
        Ok(Tree::Bool(truth))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Tree, E> {
        Ok(Tree::Integer(number))
    }

    /// A float would round the last digits of an id away.
    fn visit_u64<E>(self, number: u64) -> Result<Tree, E> {
        Ok(number.try_into().map_or_else(|_| Tree::Text(number.to_string()), Tree::Integer))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Tree, E> {
        Ok(Tree::Float(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Tree, E> {
        Ok(Tree::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Tree::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Tree::Map)
    }
}
