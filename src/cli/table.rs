//! Standard output of the cluster tools: tables for people, JSON for scripts.

use std::fmt::{self, Display};
use std::io::{self, Write};

use serde::Serialize;

use crate::error::{Error, ErrorKind, Printable, Result};
use crate::printable::json_pretty;

/// Columns that line up. Its cells cannot steer a terminal.
pub(super) struct Table {
    is_right_aligned: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A heading that starts with `>` is aligned to the right, with its column.
    pub fn new(headings: &[&str]) -> Self {
        Self {
            is_right_aligned: headings.iter().map(|heading| heading.starts_with('>')).collect(),
            rows: vec![headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect()],
        }
    }

    pub fn row(&mut self, cells: &[&dyn Display]) {
        self.rows.push(cells.iter().map(|cell| Printable(&cell.to_string()).to_string()).collect());
    }
}

impl Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A very long cell runs on, instead of widening every row.
        const WIDTH_MAX: usize = 250;
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count().min(WIDTH_MAX)).max();
        let widths = Vec::from_iter((0..self.is_right_aligned.len()).filter_map(width));
        self.rows.iter().try_for_each(|row| {
            let cells = row.iter().zip(&widths).zip(&self.is_right_aligned).map(|((cell, &width), &is_right)| {
                if is_right { format!("{cell:>width$}") } else { format!("{cell:<width$}") }
            });
            writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())
        })
    }
}

/// A dash stands for what is not known.
pub(super) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// `1,2,3`
pub(super) fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// `1 partition`, `2 partitions`
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A reader that has seen enough, as `head` does, is no failure.
pub(super) fn print(text: impl Display) -> Result<()> {
    match io::stdout().write_all(text.to_string().as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::new(
            ErrorKind::Host,
            format_args!("cannot write to standard output: {error}"),
            "Check where it leads",
        )),
        _ => Ok(()),
    }
}

pub(super) fn print_json(value: &impl Serialize) -> Result<()> {
    print(json_pretty(value) + "\n")
}
