//! The fields of a YAML map as typed values, with errors that name the line.

use std::cell::Cell;
use std::fmt::Display;
use std::ops::RangeInclusive;

use super::yaml::{Entry, Node, Place, Value, shown_key};
use crate::error::{Error, Result};
use crate::spelling;

/// A map, which knows which of its fields have been read.
pub(super) struct Fields<'a> {
    pub place: &'a Place,
    entries: &'a [Entry],
    known: Vec<&'static str>,
    is_read: Vec<Cell<bool>>,
}

impl<'a> Fields<'a> {
    /// `what` names the map, such as "a phase". `known` are the names of its fields, in groups.
    pub fn new(node: &'a Node, what: &str, known: &[&[&'static str]]) -> Result<Self> {
        let known = known.concat();
        match &node.value {
            Value::Map(entries) => {
                Ok(Self { place: &node.place, entries, known, is_read: vec![Cell::new(false); entries.len()] })
            }
            value => {
                let flaw = if matches!(value, Value::Null) { "is empty" } else { "is not a map of fields" };
                let remedy = format_args!("Write one field a line, such as '{}: VALUE'", known[0]);
                Err(node.place.error(format_args!("{what} {flaw}"), remedy))
            }
        }
    }

    /// The field, even if it has no value.
    fn find(&self, name: &str) -> Option<Field<'a>> {
        let index = self.entries.iter().position(|entry| entry.key == name)?;
        self.is_read[index].set(true);
        Some(Field::of(&self.entries[index]))
    }

    /// A field without a value counts as left out.
    pub fn get(&self, name: &str) -> Option<Field<'a>> {
        self.find(name).filter(Field::has_value)
    }

    /// Each unknown field, with the known name that it may be a slip for.
    pub fn unknown(&self) -> impl Iterator<Item = (&'a Entry, Option<&'static str>)> {
        let unknown = self.entries.iter().filter(|entry| !self.known.contains(&&*entry.key));
        unknown.map(|entry| (entry, spelling::nearest(&entry.key, self.known.iter().copied())))
    }

    /// Forks of OpenMessaging Benchmark add fields, so one that is unknown here is no error. A misplaced SLO is one,
    /// since the run would pass without it.
    pub fn warn_of_unknown(&self) -> Result<()> {
        for (entry, nearest) in self.unknown() {
            if ["slo", "slos"].contains(&&*entry.key.to_ascii_lowercase()) {
                return Err(entry.place.error("an SLO here would be ignored", "Write it as slo, at the top level"));
            }
            let hint = nearest.map(|nearest| format!("; the nearest is {nearest}")).unwrap_or_default();
            entry.place.warn(format_args!("{} is not a field here, and is ignored{hint}", shown_key(&entry.key)));
        }
        Ok(())
    }

    pub fn warn_of_unread(&self) {
        for (entry, is_read) in self.entries.iter().zip(&self.is_read) {
            if !is_read.get() && self.known.contains(&&*entry.key) && Field::of(entry).has_value() {
                entry.place.warn(format_args!("{} has no effect beside the other fields", entry.key));
            }
        }
    }
}

/// The maps that a field may come from. The first that names it decides, and unsets it if it gives no value.
#[derive(Clone)]
pub(super) struct Layers<'a> {
    /// A load's own fields.
    pub own: Option<&'a Fields<'a>>,
    pub overrides: &'a Fields<'a>,
    pub driver: Option<&'a Fields<'a>>,
    pub workload: &'a Fields<'a>,
}

impl<'a> Layers<'a> {
    pub fn place(&self) -> &'a Place {
        self.own.unwrap_or(self.workload).place
    }

    fn maps(&self) -> impl Iterator<Item = &'a Fields<'a>> {
        [self.own, Some(self.overrides), self.driver, Some(self.workload)].into_iter().flatten()
    }

    /// The position of the map that gives `name` its value, without reading it.
    pub fn rank(&self, name: &str) -> Option<usize> {
        let entry_in = |map: &Fields<'a>| map.entries.iter().find(|entry| entry.key == name);
        let mut maps = self.maps().enumerate().filter(|(_, map)| map.known.contains(&name));
        let (rank, entry) = maps.find_map(|(rank, map)| Some((rank, entry_in(map)?)))?;
        Field::of(entry).has_value().then_some(rank)
    }

    pub fn get(&self, name: &str) -> Option<Field<'a>> {
        if let Some(own) = self.own.filter(|own| own.known.contains(&name)).and_then(|own| own.find(name)) {
            return Some(own).filter(Field::has_value);
        }
        self.top_level(name).pop()
    }

    /// The values of a field that adds up, those that override last.
    pub fn all(&self, name: &str) -> Vec<Field<'a>> {
        let mut fields = self.top_level(name);
        fields.extend(self.own.and_then(|own| own.get(name)));
        fields
    }

    fn top_level(&self, name: &str) -> Vec<Field<'a>> {
        // The files' values are read in any case: one that is replaced on purpose deserves no warning.
        let files = [Some(self.workload), self.driver].into_iter().flatten();
        let in_files = Vec::from_iter(files.filter(|map| map.known.contains(&name)).filter_map(|map| map.get(name)));
        match self.overrides.find(name) {
            Some(field) => Vec::from_iter(Some(field).filter(Field::has_value)),
            None => in_files,
        }
    }

    /// Of two fields that exclude each other, the one that is given in the earlier map.
    pub fn either(&self, first: &str, second: &str) -> Result<Option<Field<'a>>> {
        match (self.rank(first), self.rank(second)) {
            (Some(one), Some(other)) if one == other => {
                let place = self.get(second).map_or(self.place(), |field| field.place);
                Err(place.error(format_args!("{first} and {second} are both given"), "Remove one of the two"))
            }
            (Some(one), Some(other)) if other < one => Ok(self.get(second)),
            _ => Ok(self.get(first).or_else(|| self.get(second))),
        }
    }

    /// What `read` makes of the field, or `default` if it is left out.
    pub fn or<T>(&self, name: &str, default: T, read: impl FnOnce(Field<'a>) -> Result<T>) -> Result<T> {
        self.get(name).map_or(Ok(default), read)
    }

    pub fn missing(&self, name: &str, remedy: &str) -> Error {
        self.place().error(format_args!("{name} is missing"), remedy)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    pub name: &'a str,
    pub place: &'a Place,
    pub node: &'a Node,
}

impl<'a> Field<'a> {
    pub fn of(entry: &'a Entry) -> Self {
        Self { name: &entry.key, place: &entry.place, node: &entry.node }
    }

    pub fn has_value(&self) -> bool {
        !matches!(self.node.value, Value::Null)
    }

    /// `remedy` may begin in lower case, as those of parsers do.
    pub fn invalid(&self, remedy: impl Display) -> Error {
        let mut remedy = remedy.to_string();
        if let Some(first) = remedy.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        let value = match &self.node.value {
            Value::Null => "empty".to_owned(),
            // A line of settings that is indented wrongly runs on from the value before it.
            Value::Text(text, _) if text.len() > 60 || text.contains('=') => "what is written there".to_owned(),
            Value::Text(text, _) => format!("'{text}'"),
            Value::List(items) => format!("a list of {}", items.len()),
            Value::Map(_) => "a map".to_owned(),
        };
        self.place.error(format_args!("{} cannot be {value}", self.name), remedy)
    }

    pub fn parse<T, E: Display>(self, parse: impl FnOnce(&'a str) -> Result<T, E>) -> Result<T> {
        match &self.node.value {
            Value::Text(text, _) => parse(text.trim()).map_err(|remedy| self.invalid(remedy)),
            _ => Err(self.invalid("Give it one value")),
        }
    }

    pub fn text(self) -> Result<&'a str> {
        self.parse(Ok::<_, &str>)
    }

    pub fn count(self, range: RangeInclusive<usize>) -> Result<usize> {
        let remedy = format!("Write a whole number from {} to {}", range.start(), range.end());
        self.parse(|text| ungrouped(text).parse().ok().filter(|count| range.contains(count)).ok_or(remedy))
    }

    pub fn number(self, range: RangeInclusive<f64>) -> Result<f64> {
        let remedy =
            format!("Write a number from {} to {}, with a point before any fraction", range.start(), range.end());
        self.parse(|text| ungrouped(text).parse().ok().filter(|number| range.contains(number)).ok_or(remedy))
    }

    /// OpenMessaging Benchmark reads YAML 1.1, which has more words for these.
    pub fn flag(self) -> Result<bool> {
        self.parse(|text| match &*text.to_ascii_lowercase() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err("Write true or false"),
        })
    }

    /// The items of a list. Any other value is a list of one.
    pub fn items(self, counts: RangeInclusive<usize>) -> Result<Vec<Self>> {
        let Value::List(items) = &self.node.value else { return Ok(vec![self]) };
        if !counts.contains(&items.len()) {
            return Err(self.invalid(format_args!("List from {} to {}", counts.start(), counts.end())));
        }
        Ok(items.iter().map(|node| Self { name: self.name, place: &node.place, node }).collect())
    }
}

/// YAML 1.1 groups digits as in `1_000_000`.
pub(super) fn ungrouped(text: &str) -> String {
    text.replace('_', "")
}
