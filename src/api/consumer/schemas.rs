//! The schemas that a batch's records name. A batch takes them along, so that reading it never waits for a registry.

use std::collections::BTreeMap;
use std::sync::Arc;

use oms_protocol::batch::Record;

use crate::format::registry::{Awaited, Frame, KEY_HEADER, Lookup, SchemaId, VALUE_HEADER};
use crate::format::{PartFormat, RecordFormat};

#[derive(Default)]
pub(super) struct BatchSchemas {
    keys: BTreeMap<SchemaId, Lookup>,
    values: BTreeMap<SchemaId, Lookup>,
}

impl BatchSchemas {
    /// Fails if the record cannot join the batch yet.
    #[inline]
    pub fn provide_for(&mut self, format: &RecordFormat, record: &Record<'_>) -> Result<(), Box<Awaited>> {
        if format.key.registry.is_none() && format.value.registry.is_none() {
            return Ok(());
        }
        provide(&mut self.keys, &format.key, record.key, record.headers.last(KEY_HEADER))?;
        provide(&mut self.values, &format.value, record.value, record.headers.last(VALUE_HEADER))
    }

    /// `format`, with these in place of a registry.
    pub fn lend_to(self, format: &RecordFormat) -> RecordFormat {
        let mut format = format.clone();
        for (part, answers) in [(&mut format.key, self.keys), (&mut format.value, self.values)] {
            if !answers.is_empty() {
                part.registry = Some(Arc::new(answers));
            }
        }
        format
    }
}

fn provide(
    answers: &mut BTreeMap<SchemaId, Lookup>,
    format: &PartFormat,
    bytes: Option<&[u8]>,
    header: Option<&[u8]>,
) -> Result<(), Box<Awaited>> {
    if let Some(source) = &format.registry
        && let Some(Frame { id, .. }) = bytes.and_then(|bytes| Frame::parse(bytes, header))
        && !answers.contains_key(&id)
    {
        match source.look_up(id) {
            Lookup::Pending(obstacle) => return Err(Box::new(Awaited { id, source: source.clone(), obstacle })),
            answer => _ = answers.insert(id, answer),
        }
    }
    Ok(())
}
