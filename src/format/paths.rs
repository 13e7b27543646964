//! What rules do with a message's paths, beyond reading one field: testing many values, and changing some.

use oms_protocol::message::MetadataBuffer;

use super::action::{Action, Reach, reach};
use super::message::{Message, Payload};
use super::value::Scalar;

/// A test of one value, which may be missing.
type Test<'a> = &'a mut dyn FnMut(Option<Scalar<'_>>) -> bool;

impl Message<'_> {
    /// Whether `test` holds for one of the values at `path` in the body, in which `*` stands for every item or entry.
    pub(crate) fn any_in_body(&self, path: &str, test: Test<'_>) -> bool {
        if let (Some(body), "metadata.*") = (self.body(), path) {
            return body.metadata.iter().any(|(_, value)| test(Some(Scalar::Text(value))));
        }
        self.document().is_some_and(|body| body.any(path, &mut |found| self.edits.spellings.glance(found, &mut *test)))
    }

    pub(crate) fn any_in_key(&self, path: &str, test: Test<'_>) -> bool {
        self.key_document()
            .is_some_and(|key| key.any(path, &mut |found| self.edits.spellings.glance(found, &mut *test)))
    }

    /// Does `action` at `path` in the body, which keeps its schema. A tombstone stays one.
    pub(crate) fn edit(&mut self, path: &str, action: &Action) {
        let Some(value) = self.record.value else { return };
        let (original, prefix) = match self.payload {
            Payload::BuiltIn(..) => return self.edit_built_in(path, action),
            Payload::Registered(.., datum) => (datum, &[][..]),
            Payload::Framed(framed) => (value, framed.prefix),
            Payload::Raw => return self.refuse(path, "this format has no fields"),
        };
        let mut edited = std::mem::take(&mut self.edits.datum);
        prefix.clone_into(&mut edited);
        let result = match self.document() {
            Some(document) => document.edit(&self.edited(original)[prefix.len()..], path, action, &mut edited),
            None => Err("an earlier change has made the body unreadable".into()),
        };
        match result {
            Ok(()) => self.replace_content(&edited),
            Err(flaw) => self.refuse(path, &flaw),
        }
        self.edits.datum = edited;
    }

    fn edit_built_in(&mut self, path: &str, action: &Action) {
        let Payload::BuiltIn(_, body, _) = self.payload else { return };
        let [content, metadata] = ["content", "metadata"].map(|name| reach(path, Scalar::Text(name)));
        match (action, content, metadata) {
            (Action::Set(constant), Some(Reach::Here), None) => self.set_content(&constant.text),
            (Action::Set(constant), None, Some(Reach::Within(key))) if action.needs(key) => {
                self.set_metadata(key, &constant.text)
            }
            (Action::Set(_), ..) => self.refuse(path, "a body of version 1 has no such field"),
            (Action::Redact, ..) => {
                if content == Some(Reach::Here) {
                    self.set_content([]);
                }
                let Some(way) = metadata else { return };
                self.edits.change().metadata.set(|current, buffer| {
                    let entries = current.map_or(body.metadata, MetadataBuffer::metadata).iter();
                    buffer.set(entries.filter_map(|(key, value)| {
                        let Reach::Within(path) = way else { return None };
                        Some((key, if reach(path, Scalar::Text(key)) == Some(Reach::Here) { "" } else { value }))
                    }));
                });
            }
        }
    }
}
