//! What a processor has changed in a message.

use std::cell::Cell;

use oms_protocol::batch::HeaderBuffer;
use oms_protocol::message::{Header, MetadataBuffer};

use super::spellings::Spellings;

/// Its memory is reused from message to message.
#[derive(Default)]
pub(super) struct Edits {
    /// Whether anything below is in use, so that a message that was only looked at costs one test.
    pub is_dirty: bool,
    pub header: Option<Header>,
    pub timestamp_ms: Option<i64>,
    pub key: Edit<Vec<u8>>,
    /// The content of a built-in body. Of any other payload, the whole datum or value.
    pub content: Edit<Vec<u8>>,
    pub metadata: Edit<MetadataBuffer>,
    pub headers: Edit<HeaderBuffer>,
    /// The first change that could not be made.
    pub refusal: Option<String>,
    /// Where a datum is written anew.
    pub datum: Vec<u8>,
    pub spellings: Spellings,
    /// A getter that was called for something that the format does not have. It outlasts the message.
    pub vain_read: Cell<Option<&'static str>>,
}

/// A replacement, and a spare in which the next can be built from this one.
#[derive(Default)]
pub(super) struct Edit<T> {
    pub is_set: bool,
    pub current: T,
    spare: T,
}

impl<T> Edit<T> {
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.is_set.then_some(&self.current)
    }

    pub fn set(&mut self, build: impl FnOnce(Option<&T>, &mut T)) {
        build(self.is_set.then_some(&self.current), &mut self.spare);
        std::mem::swap(&mut self.current, &mut self.spare);
        self.is_set = true;
    }
}

impl Edits {
    #[inline]
    pub fn clear(&mut self) {
        if self.is_dirty {
            self.key.is_set = false;
            self.content.is_set = false;
            self.metadata.is_set = false;
            self.headers.is_set = false;
            self.is_dirty = false;
            self.header = None;
            self.refusal = None;
            self.timestamp_ms = None;
        }
    }

    pub fn change(&mut self) -> &mut Self {
        self.is_dirty = true;
        self.spellings.clear();
        self
    }
}

/// A message's changes, kept while the decoder serves other messages.
#[derive(Default)]
pub(crate) struct SavedEdits(Option<Box<Edits>>);

impl SavedEdits {
    pub(super) fn save(&mut self, edits: &Edits) {
        if edits.is_dirty {
            self.0.get_or_insert_default().copy_from(edits);
        }
    }

    pub(super) fn restore(&self, edits: &mut Edits) {
        match &self.0 {
            Some(saved) if saved.is_dirty => edits.copy_from(saved),
            _ => edits.clear(),
        }
    }

    /// Keeps the memory.
    pub fn clear(&mut self) {
        self.0.iter_mut().for_each(|edits| edits.clear());
    }

    /// About how much memory is in use.
    pub fn len(&self) -> usize {
        self.0.as_ref().and_then(|edits| edits.content.get()).map_or(0, Vec::len)
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |edits| edits.content.current.capacity() + edits.content.spare.capacity())
    }
}

impl Edits {
    fn copy_from(&mut self, other: &Self) {
        self.clear();
        self.is_dirty = true;
        self.header = other.header;
        self.timestamp_ms = other.timestamp_ms;
        if let Some(key) = other.key.get() {
            self.key.set(|_, buffer| buffer.clone_from(key));
        }
        if let Some(content) = other.content.get() {
            self.content.set(|_, buffer| buffer.clone_from(content));
        }
        if let Some(metadata) = other.metadata.get() {
            self.metadata.set(|_, buffer| _ = buffer.set(metadata.metadata().iter()));
        }
        if let Some(headers) = other.headers.get() {
            self.headers.set(|_, buffer| {
                buffer.clear();
                headers.headers().iter().for_each(|(name, value)| buffer.push(name, value));
            });
        }
    }
}
