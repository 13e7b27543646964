//! What one command adds to a report, in each of its three forms.

use std::fmt::Display;

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::html::{Row, Table};
use crate::printable::Printable;

pub(crate) struct Section {
    key: &'static str,
    value: Value,
    pub(super) rows: Vec<Row>,
    pub(super) tables: Vec<Table>,
}

impl Section {
    /// The JSON form gets `value` under `key`, which must be no other field's name.
    pub fn new(key: &'static str, value: &impl Serialize) -> Self {
        let value = serde_json::to_value(value).expect("a report has only strings for keys");
        Self { key, value, rows: Vec::new(), tables: Vec::new() }
    }

    /// Adds a line to the summary, on the terminal and on the page. An empty label continues the line before.
    pub fn row(mut self, label: &'static str, text: impl Display) -> Self {
        self.rows.push((label, Printable(&text.to_string()).to_string()));
        self
    }

    /// Adds a table to the page.
    pub fn table(mut self, table: Table) -> Self {
        self.tables.push(table);
        self
    }
}

pub(super) fn as_fields<S: Serializer>(sections: &[Section], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(sections.iter().map(|section| (section.key, &section.value)))
}
