//! Sends dead letters back to the input, as they were before they failed.
//!
//! A replay's group has an offset in each partition of the error topic, and every letter before that is dealt with. A
//! replay that leaves a letter for later commits no offset past it. The letters that it sends from beyond are noted in
//! its state, in the same transaction, until the group's offset passes them. A note holds the error topic's id, so that
//! it says nothing of a later topic of that name.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use super::context::{Context, Step};
use super::processor::{Failure, Processor, Verdict};
use super::provenance;
use super::state::entry::Space;
use crate::format::Message;

/// Records of an error topic.
#[derive(Debug, Default)]
pub(crate) struct LetterSet {
    /// One bit an offset, by partition and the offset divided by 64.
    words: BTreeMap<(i32, i64), u64>,
}

impl LetterSet {
    pub fn insert(&mut self, partition: i32, offset: i64) {
        *self.words.entry((partition, offset >> 6)).or_default() |= 1 << (offset & 63);
    }

    pub fn remove(&mut self, partition: i32, offset: i64) {
        self.words.entry((partition, offset >> 6)).and_modify(|word| *word &= !(1 << (offset & 63)));
    }

    pub fn contains(&self, partition: i32, offset: i64) -> bool {
        self.words.get(&(partition, offset >> 6)).is_some_and(|word| word & 1 << (offset & 63) != 0)
    }
}

/// The offset of the letter that a key of a replay's state stands for.
pub(crate) fn sent_offset(key: &[u8]) -> Option<i64> {
    Some(i64::from_be_bytes(key.strip_prefix(&Space::User.prefix())?.try_into().ok()?))
}

/// Whether a value of a replay's state is about the error topic with this id.
pub(crate) fn is_note_of(stored: &[u8], errors_id: Uuid) -> bool {
    stored.ends_with(errors_id.as_bytes())
}

#[derive(Debug, Clone)]
pub(crate) struct Replay {
    pub input: String,
    pub errors_id: Uuid,
    /// Those that this run does not send: repeats, other inputs' letters, and those that are left for later.
    pub passed_over: Arc<LetterSet>,
    /// By partition: the first that is left for later.
    pub first_left: BTreeMap<i32, i64>,
}

impl Replay {
    fn restore(&self, message: &mut Message<'_>) -> Verdict<'_> {
        if self.passed_over.contains(message.partition(), message.offset()) {
            return Verdict::Drop;
        }
        if let Some(timestamp_ms) = provenance::original_timestamp(message.record.headers) {
            message.set_timestamp_ms(timestamp_ms);
        }
        message.retain_headers(|name| !provenance::describes_failure(name));
        Verdict::Send(&self.input)
    }
}

/// For a run that needs no state.
impl Processor for Replay {
    fn process<'a>(&'a mut self, message: &mut Message<'_>) -> Result<Verdict<'a>, Failure> {
        Ok(self.restore(message))
    }

    fn may_block(&self) -> bool {
        false
    }
}

impl Step for Replay {
    fn process<'a>(&'a mut self, message: &mut Message<'_>, context: &mut Context<'_>) -> Result<Verdict<'a>, Failure> {
        let key = message.offset().to_be_bytes();
        let is_read_again = self.first_left.get(&message.partition()).is_some_and(|first| *first <= message.offset());
        if context.get(key).is_some_and(|note| is_note_of(note, self.errors_id)) {
            if !is_read_again {
                context.delete(key);
            }
            return Ok(Verdict::Drop);
        }
        let verdict = self.restore(message);
        if is_read_again && matches!(verdict, Verdict::Send(_)) {
            context.put(key, self.errors_id);
        }
        Ok(verdict)
    }
}
