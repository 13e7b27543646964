//! A template's JSON as a tree that knows its lines, keeps its members' order, and keeps every digit of its numbers.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::mistake::{Checked, Mistake};

const TEXT_BYTES_MAX: usize = 1 << 20;
/// Each level takes stack, in compiling and in writing a record.
pub(super) const DEPTH_MAX: usize = 32;

pub(super) struct Json<'a> {
    pub line: usize,
    pub body: Body<'a>,
}

pub(super) enum Body<'a> {
    /// A number, a boolean or null, as it is spelled.
    Literal(&'a str),
    String(String),
    Array(Vec<Json<'a>>),
    Object(Vec<(String, Json<'a>)>),
}

impl<'a> Json<'a> {
    pub fn parse(text: &'a str) -> Checked<Self> {
        if text.len() > TEXT_BYTES_MAX {
            return Err(Mistake::new("it is larger than 1 MiB", "Make long values with {{text N}} or $repeat"));
        }
        let text = text.trim_start_matches('\u{feff}');
        let whole = serde_json::from_str(text).map_err(|flaw| not_json(&flaw, 1))?;
        let line_ends = text.match_indices('\n').map(|(at, _)| text.as_ptr().addr() + at).collect();
        Lines(line_ends).tree(whole, 0)
    }

    /// The member called `name`, or the item with that number.
    pub fn child(&self, name: &str) -> Option<&Self> {
        match &self.body {
            Body::Object(members) => members.iter().find(|(known, _)| known == name).map(|(_, member)| member),
            Body::Array(items) => items.get(name.parse::<usize>().ok()?),
            Body::Literal(_) | Body::String(_) => None,
        }
    }

    /// None, unless it is an object.
    pub fn members(&self) -> &[(String, Self)] {
        if let Body::Object(members) = &self.body { members } else { &[] }
    }

    /// Refuses a member that is not among `known`.
    pub fn allow_only(&self, known: &[&str]) -> Checked<()> {
        match self.members().iter().find(|(name, _)| !known.contains(&name.as_str())) {
            Some((name, member)) => Err(Mistake::unknown("entry", name, known.iter().copied()).at(member.line)),
            None => Ok(()),
        }
    }
}

/// The addresses of the line ends. serde_json lends each value's text, so its address tells its line.
struct Lines(Vec<usize>);

impl Lines {
    fn tree<'a>(&self, raw: &'a RawValue, depth: usize) -> Checked<Json<'a>> {
        let text = raw.get();
        let line = 1 + self.0.partition_point(|end| *end < text.as_ptr().addr());
        if depth > DEPTH_MAX {
            return Err(too_deep().at(line));
        }
        let flawed = |flaw| not_json(&flaw, line);
        let body = match text.as_bytes()[0] {
            b'"' => Body::String(serde_json::from_str(text).map_err(flawed)?),
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(text).map_err(flawed)?;
                Body::Array(items.into_iter().map(|item| self.tree(item, depth + 1)).collect::<Checked<_>>()?)
            }
            b'{' => Body::Object(self.members(serde_json::from_str(text).map_err(flawed)?, depth)?),
            _ => Body::Literal(text),
        };
        Ok(Json { line, body })
    }

    fn members<'a>(&self, raw: Members<'a>, depth: usize) -> Checked<Vec<(String, Json<'a>)>> {
        let mut names = BTreeSet::new();
        let mut members = Vec::new();
        for (name, member) in raw.0 {
            let member = self.tree(member, depth + 1)?;
            if !names.insert(name.clone()) {
                return Err(Mistake::new(format_args!("`{name:.60}` is given twice"), "Leave one out").at(member.line));
            }
            members.push((name, member));
        }
        Ok(members)
    }
}

pub(super) fn too_deep() -> Mistake {
    let cause = format_args!("it is nested more than {DEPTH_MAX} deep");
    Mistake::new(cause, "Flatten it, and let no field refer to itself")
}

/// `flaw` counts its lines from `first_line`.
fn not_json(flaw: &serde_json::Error, first_line: usize) -> Mistake {
    let words = flaw.to_string();
    let words = words.rsplit_once(" at line ").map_or(&*words, |(words, _)| words);
    let remedy = "Write one JSON object, with placeholders inside quotes, no comments, and no comma before a bracket";
    Mistake::new(format_args!("it is not JSON: {words}"), remedy).at(first_line + flaw.line().saturating_sub(1))
}

struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
