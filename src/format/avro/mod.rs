//! Avro: a schema is parsed once, a plan is compiled from the writer's and the reader's, and that runs on borrowed bytes.

mod edit;
mod parse;
mod plan;
mod read;
mod rewrite;
#[cfg(test)]
mod tests;
mod types;
mod write;

use std::sync::Arc;

use super::action::Action;
pub(crate) use plan::Plan;
pub(crate) use read::{Avro, Index, NotAvro};
pub(crate) use rewrite::Change;
pub(crate) use types::{Logical, Meaning, RecordField, Schema, Type, TypeId};

/// A writer's schema, ready for reading.
#[derive(Debug)]
pub(crate) struct Compiled {
    pub writer: Arc<Schema>,
    as_written: Plan,
    resolved: Option<Plan>,
}

impl Compiled {
    /// A `reader` that cannot read the writer's data is left out.
    pub fn new(writer: Arc<Schema>, reader: Option<&Schema>) -> Self {
        let resolved = reader.and_then(|reader| Plan::resolving(&writer, reader));
        Self { as_written: Plan::as_written(&writer), resolved, writer }
    }

    /// Whether its data is seen through another schema.
    pub fn is_resolved(&self) -> bool {
        self.resolved.is_some()
    }

    #[inline]
    pub fn plan(&self) -> &Plan {
        self.resolved.as_ref().unwrap_or(&self.as_written)
    }

    /// Appends `datum`, which [`plan`](Self::plan) has checked, with `action` done at `path`.
    pub fn edit(&self, datum: &[u8], path: &str, action: &Action, out: &mut Vec<u8>) -> Result<(), String> {
        let editor = edit::Editor { writer: &self.writer, plan: self.plan(), action };
        editor.edit(datum, path, out).map_err(|refusal| refusal.0)
    }

    /// Appends `datum`, with `change` made in its `field`. The other fields keep their bytes.
    pub fn rewrite(&self, datum: &[u8], field: &str, change: Change<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        rewrite::rewrite(&self.writer, &self.as_written, datum, field, change, out)
    }
}
