//! What is wrong with a template, and the limit on the work of compiling one.

use std::fmt::Display;

use crate::error::Error;
use crate::spelling::nearest;

pub(super) type Checked<T> = Result<T, Mistake>;

#[derive(Debug)]
pub(super) struct Mistake {
    line: Option<usize>,
    /// The fields that it is in, from the inside out.
    path: Vec<String>,
    cause: String,
    remedy: String,
}

impl Mistake {
    pub fn new(cause: impl Display, remedy: impl Display) -> Self {
        let cause = format!("{:.400}", cause.to_string());
        Self { line: None, path: Vec::new(), cause, remedy: format!("{:.400}", remedy.to_string()) }
    }

    /// `name` is no `what`, such as no "field". The remedy is the nearest of `known`, or else all of them.
    pub fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str> + Clone) -> Self {
        let remedy = match nearest(name, known.clone()) {
            Some(meant) => format!("Write `{meant}`"),
            None if known.clone().next().is_none() => "Leave it out".into(),
            None => format!("Write one of {}", Vec::from_iter(known).join(", ")),
        };
        Self::new(format_args!("there is no {what} `{name:.60}`"), remedy)
    }

    /// The first line that is given is the innermost, and stays.
    pub fn at(self, line: usize) -> Self {
        Self { line: self.line.or(Some(line)), ..self }
    }

    pub fn within(mut self, name: &str) -> Self {
        self.path.push(format!("{name:.60}"));
        self
    }

    /// Of several attempts, the one that came furthest is most likely the one that was meant.
    pub fn depth(&self) -> usize {
        self.path.len()
    }

    /// `template` is what the user calls it.
    pub fn into_error(mut self, template: &str) -> Error {
        self.path.reverse();
        let line = self.line.map(|line| format!("line {line} of ")).unwrap_or_default();
        let path = if self.path.is_empty() { String::new() } else { format!(", in `{:.200}`", self.path.join(".")) };
        Error::config(format_args!("{line}{template}{path}: {}", self.cause), self.remedy)
    }
}

/// References, unions and schemas can each make a short text stand for exponentially many values.
#[derive(Default)]
pub(super) struct Budget {
    spent_bytes: usize,
}

impl Budget {
    const BYTES_MAX: usize = 16 << 20;
    const BYTES_PER_VALUE: usize = 128;

    /// Accounts for one value with so much text.
    pub fn spend(&mut self, text_bytes: usize) -> Checked<()> {
        self.spent_bytes += Self::BYTES_PER_VALUE + text_bytes;
        self.check()
    }

    pub fn check(&self) -> Checked<()> {
        if self.spent_bytes > Self::BYTES_MAX {
            let remedy = "Use fewer fields and references, and give null or [] for large parts of a schema";
            return Err(Mistake::new("it stands for too many values", remedy));
        }
        Ok(())
    }
}
