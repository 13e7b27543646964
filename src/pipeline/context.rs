//! What a step can do beside deciding about its message: write other records, and keep state.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use oms_protocol::batch::{Headers, NewRecord};

use super::effects::{Access, Effects};
use super::outlet::Topics;
use super::processor::{Event, Failure, Processor, Verdict};
use super::provenance::Cause;
use super::state::entry::{self, KEY_BYTES_MAX, Space};
use crate::client::metadata::{Metadata, TopicRef};
use crate::client::producer::Placement;
use crate::error::{Error, Result};
use crate::format::{Encoder, Message, Record, Sink};
use crate::time::Time;

/// Like a [`Processor`], with a [`Context`]. Each shard has one, so it needs no lock.
///
/// A step may be run again for a message, and what it did through its context is then undone first. Whatever else it
/// changes is not.
pub trait Step {
    /// Decides what becomes of `message`, and may change it on the way.
    ///
    /// # Errors
    ///
    /// A [`Failure`] has the message retried, or sent to the error topic. A panic counts as a permanent one.
    fn process<'a>(&'a mut self, message: &mut Message<'_>, context: &mut Context<'_>) -> Result<Verdict<'a>, Failure>;

    /// Is told of changes in this shard's partitions, and of how its transactions end.
    fn on_event(&mut self, event: Event<'_>) {
        let _ = event;
    }
}

/// A processor among steps.
pub(crate) struct WithoutContext(pub Box<dyn Processor>);

impl Step for WithoutContext {
    fn process<'a>(&'a mut self, message: &mut Message<'_>, _: &mut Context<'_>) -> Result<Verdict<'a>, Failure> {
        self.0.process(message)
    }

    fn on_event(&mut self, event: Event<'_>) {
        self.0.on_event(event);
    }
}

/// The state as one record is to see it.
pub(super) trait StateView {
    /// Appends to `log` the stored value of the key that stands there at `key`, if it has one.
    fn read(&mut self, log: &mut Vec<u8>, key: Range<usize>) -> Result<()>;
}

/// Why an attempt must not count, though the step may not have noticed.
pub(super) enum Mishap {
    OfRecord(Failure),
    OfJob(Error),
}

/// The records and the state of the message that a step is at.
///
/// All that is done through it is committed in the transaction that holds the message's offset. It is undone if the
/// message is retried, goes to the error topic or is read again. What cannot be done, such as writing to an invalid
/// topic, sends the message to the error topic.
pub struct Context<'a> {
    pub(super) metadata: &'a mut Metadata,
    pub(super) topics: &'a Topics,
    pub(super) encoder: &'a mut Encoder,
    pub(super) effects: &'a mut Effects,
    /// `None` in a topology without state.
    pub(super) state: Option<&'a mut dyn StateView>,
    pub(super) partition: i32,
    pub(super) timestamp_ms: i64,
    pub(super) now: Time,
    pub(super) bytes_max: usize,
    pub(super) mishap: Option<Mishap>,
}

/// Records.
impl Context<'_> {
    /// Writes `record`, before the message itself if that is sent too. Its timestamp is by default the message's. With
    /// neither a key nor a partition, it keeps the order of the message's partition.
    pub fn emit(&mut self, record: Record<'_>) {
        if let Err(error) = record.check() {
            return self.fail(Failure::permanent(error.cause()));
        }
        let Some(topic) = self.output(record.topic) else { return };
        let placement = record.partition.map_or(Placement::Following(self.partition), Placement::Exactly);
        let timestamp_ms = record.timestamp_ms.unwrap_or(self.timestamp_ms);
        self.effects.add_output(topic, placement, |copy| self.encoder.encode(&record, timestamp_ms, copy));
    }

    /// Writes a copy of `message`, as it is now, to `topic`.
    pub fn forward(&mut self, message: &Message<'_>, topic: &str) {
        let Some(topic) = self.output(topic) else { return };
        let record = NewRecord {
            timestamp_ms: message.timestamp_ms(),
            key: message.key(),
            value: message.output(),
            headers: [message.headers(), Headers::NONE],
        };
        self.effects.add_output(topic, Placement::Following(self.partition), |copy| copy.take(&record));
    }

    fn output(&mut self, name: &str) -> Option<TopicRef> {
        let topic = self.topics.output(self.metadata, name);
        topic.map_err(|reason| self.fail(Failure::new(Cause::Unroutable, reason))).ok().filter(|_| self.has_room())
    }

    fn has_room(&mut self) -> bool {
        if self.effects.len() > self.bytes_max {
            self.fail(Failure::permanent("what the steps make of it is larger than window.memory"));
        }
        self.mishap.is_none()
    }

    fn fail(&mut self, failure: Failure) {
        self.mishap.get_or_insert(Mishap::OfRecord(failure));
    }
}

/// State. It belongs to the number of the message's partition, so inputs share it by that number. Keys and values are
/// any bytes. A topology must [name a topic](crate::Topology::state) for it.
impl Context<'_> {
    /// The value of `key`, as the messages before this one have left it.
    pub fn get(&mut self, key: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.get_in(Space::User, key.as_ref())
    }

    /// Sets the value of `key`, for good.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.put_in(Space::User, key.as_ref(), Some(value.as_ref()), None);
    }

    /// Sets the value of `key` until `time_to_live` has passed on this host's clock.
    pub fn put_for(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, time_to_live: Duration) {
        self.put_in(Space::User, key.as_ref(), Some(value.as_ref()), Some(time_to_live));
    }

    /// Removes `key`.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) {
        self.put_in(Space::User, key.as_ref(), None, None);
    }

    /// Whether `id` is new, or was last new more than `time_to_live` ago. `scope` keeps several such tests apart.
    pub(crate) fn is_first(&mut self, scope: u8, id: &[u8], time_to_live: Duration) -> bool {
        let is_first = self.get_in(Space::Dedupe(scope), id).is_none();
        if is_first {
            self.put_in(Space::Dedupe(scope), id, Some(&[]), Some(time_to_live));
        }
        is_first
    }

    fn get_in(&mut self, space: Space, key: &[u8]) -> Option<&[u8]> {
        let key = self.note_key(space, key)?;
        if let Some(own) = self.effects.written(&self.effects.log[key.clone()]) {
            self.effects.log.truncate(key.start);
            return entry::value(&self.effects.log[own], self.now);
        }
        if let Err(error) = self.state.as_mut()?.read(&mut self.effects.log, key.clone()) {
            self.mishap = Some(Mishap::OfJob(error));
            return None;
        }
        if entry::value(&self.effects.log[key.end..], self.now).is_none() {
            self.effects.log.truncate(key.end);
        }
        let value = key.end..self.effects.log.len();
        self.effects.reads.push(Access { key, value: value.clone() });
        entry::value(&self.effects.log[value], self.now)
    }

    fn put_in(&mut self, space: Space, key: &[u8], value: Option<&[u8]>, time_to_live: Option<Duration>) {
        let Some(key) = self.note_key(space, key) else { return };
        let value = match value {
            Some(value) => self.effects.note(&[&entry::prefix(time_to_live.map(|span| self.now + span)), value]),
            None => 0..0,
        };
        self.effects.writes.push(Access { key, value });
    }

    fn note_key(&mut self, space: Space, key: &[u8]) -> Option<Range<usize>> {
        if self.state.is_none() {
            let error =
                Error::config("a step uses state, and the topology has none", "Name its topic with Topology::state");
            self.mishap = Some(Mishap::OfJob(error));
        } else if key.len() > KEY_BYTES_MAX {
            self.fail(Failure::permanent(format_args!("a key of the state has more than {KEY_BYTES_MAX} bytes")));
        }
        self.has_room().then(|| self.effects.note(&[&space.prefix(), key]))
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Context").field("partition", &self.partition).finish_non_exhaustive()
    }
}
