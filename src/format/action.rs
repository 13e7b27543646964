//! What can be done to a field in any format, and how a path leads to it.

use super::json::{self, Json};
use super::value::{EVERY, Scalar, Value};

#[derive(Debug, Clone)]
pub(crate) enum Action {
    Set(Constant),
    /// The field becomes null, or empty where its schema has no null. One that is missing stays so.
    Redact,
}

/// A value as a user typed it: JSON if it is that, and otherwise text.
#[derive(Debug, Clone)]
pub(crate) struct Constant {
    pub text: String,
    pub(super) json: String,
    /// For a field that takes only strings.
    quoted: String,
}

impl Constant {
    pub fn new(text: &str) -> Self {
        let quoted = serde_json::Value::from(text).to_string();
        let json = if json::check(text.as_bytes()).is_ok() { text.trim().to_owned() } else { quoted.clone() };
        Self { text: text.to_owned(), json, quoted }
    }

    /// Has `write` try it as what it looks like, and then as text.
    pub(super) fn write<E>(&self, mut write: impl FnMut(Json<'_>) -> Result<(), E>) -> Result<(), E> {
        let [first, second] = [&self.json, &self.quoted].map(|text| match json::check(text.as_bytes()) {
            // A writer would spell the number out again, and allocate for that.
            Ok(Value::Scalar(Scalar::Integer(_))) => Value::Scalar(Scalar::Number(text)),
            checked => checked.expect("it was checked when it was made"),
        });
        write(first).or_else(|flaw| write(second).map_err(|_| flaw))
    }
}

/// Where a path stands after one of its names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach<'a> {
    Here,
    Within(&'a str),
}

/// How `path` goes on at the child called `name`, if it leads there. The last name may itself have dots.
pub(super) fn reach<'a>(path: &'a str, name: Scalar<'_>) -> Option<Reach<'a>> {
    let is_meant = |part: &str| part == EVERY || name.is_called(part);
    if is_meant(path) {
        return Some(Reach::Here);
    }
    path.split_once('.').filter(|(first, _)| is_meant(first)).map(|(_, rest)| Reach::Within(rest))
}

impl Action {
    /// Whether it fails where `path` leads nowhere.
    pub(super) fn needs(&self, path: &str) -> bool {
        matches!(self, Self::Set(_)) && !path.split('.').any(|name| name == EVERY)
    }
}
