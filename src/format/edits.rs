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
