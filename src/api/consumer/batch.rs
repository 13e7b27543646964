//! The records that a consumer hands out: borrowed from their batch, or each on its own.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use oms_protocol::batch::{Record as ReadRecord, RecordList};

use super::mailbox::{Origin, PreparedBatch};
use super::offsets::Offsets;
use crate::client::metadata::PartitionRef;
use crate::error::{Error, ErrorKind, PartitionLabel, Result};
use crate::format::{Decoder, Message, Record, Undecoded};

impl Origin {
    fn decoder(&self) -> Decoder {
        Decoder::new(&self.format, self.inflated_bytes_max)
    }

    #[inline]
    fn decode<'a>(
        &'a self,
        decoder: &'a mut Decoder,
        partition: PartitionRef,
        record: ReadRecord<'a>,
    ) -> Result<Message<'a>> {
        let topic = &self.topics[&partition.topic];
        let offset = record.offset;
        decoder.decode(topic, partition.index, record).map_err(|failure| {
            let flaw = match failure {
                Undecoded::Invalid(flaw) => flaw,
                Undecoded::NotYet(_) => unreachable!("a batch comes with the schemas of all its records"),
            };
            let label = PartitionLabel { topic: topic.clone(), index: partition.index };
            let cause = format_args!("offset {offset} of {label} cannot be decoded: {flaw}");
            Error::new(ErrorKind::Input, cause, "Check the format and the schemas, or go on to the next message")
                .at_offset(&label, offset)
        })
    }

    fn offsets(&self, next: impl IntoIterator<Item = (PartitionRef, i64)>) -> Offsets {
        let mut offsets = Offsets::new(self.mailbox.clone());
        for (partition, offset) in next {
            offsets.add_read(self, (self.topics[&partition.topic].clone(), partition.index), offset);
        }
        offsets
    }
}

/// From one message to `max.poll.records`, in order within each partition.
///
/// [`next_message`](Self::next_message) lends them without a copy. As an [`Iterator`], it gives each as an [`OwnedMessage`].
pub struct Batch {
    pub(super) prepared: PreparedBatch,
    decoder: Decoder,
}

impl Batch {
    pub(super) fn new(prepared: PreparedBatch) -> Self {
        Self { decoder: prepared.origin.decoder(), prepared }
    }

    /// The next message, which borrows the batch.
    ///
    /// # Errors
    ///
    /// A record that is not in the consumer's format gives an [`ErrorKind::Input`] that says where it is, and
    /// [`detach`](Self::detach) gives its bytes. The next call goes on after it.
    pub fn next_message(&mut self) -> Option<Result<Message<'_>>> {
        let PreparedBatch { records, origin, .. } = &mut self.prepared;
        let (record, (partition, offset)) = records.take()?;
        Some(origin.decode(&mut self.decoder, partition, ReadRecord { offset, ..record }))
    }

    /// A copy of the record that was given last, whether or not it could be decoded.
    pub fn detach(&self) -> Option<OwnedMessage> {
        OwnedMessage::last_of(&self.prepared)
    }

    /// What [`Consumer::commit`](super::Consumer::commit) would commit: all of this batch, and all before it.
    pub fn offsets(&self) -> Offsets {
        let PreparedBatch { records, origin, .. } = &self.prepared;
        // After a seek, a partition's position may be the group's offset though it has records here.
        origin.offsets(origin.checkpoint.offsets().chain(next_offsets(records.notes())))
    }

    /// The offsets after the messages that this batch has given so far.
    pub fn offsets_so_far(&self) -> Offsets {
        self.prepared.origin.offsets(next_offsets(self.prepared.records.passed_notes()))
    }
}

/// The offset after each run of records from one partition.
fn next_offsets(places: &[(PartitionRef, i64)]) -> impl Iterator<Item = (PartitionRef, i64)> {
    places.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last).map(|(partition, offset)| (*partition, offset + 1))
}

impl Iterator for Batch {
    type Item = OwnedMessage;

    fn next(&mut self) -> Option<OwnedMessage> {
        OwnedMessage::next_of(&mut self.prepared)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.prepared.records.len() - self.prepared.records.passed_notes().len();
        (left, Some(left))
    }
}

impl ExactSizeIterator for Batch {}

impl fmt::Debug for Batch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Batch").field("records", &self.prepared.records.len()).finish_non_exhaustive()
    }
}

/// A copy of a record that was read. It can be kept, sent to another thread and held across an `.await`.
pub struct OwnedMessage {
    /// Holds one.
    record: RecordList,
    partition: PartitionRef,
    offset: i64,
    origin: Arc<Origin>,
    /// Made on first use. It is never locked: the mutex only lets references to the message cross threads.
    decoder: Mutex<Option<Box<Decoder>>>,
}

impl OwnedMessage {
    pub(super) fn next_of(prepared: &mut PreparedBatch) -> Option<Self> {
        prepared.records.take()?;
        Self::last_of(prepared)
    }

    fn last_of(prepared: &PreparedBatch) -> Option<Self> {
        let (read, (partition, offset)) = prepared.records.last_passed()?;
        let mut record = RecordList::default();
        record.push(&read.into());
        Some(Self { record, partition, offset, origin: prepared.origin.clone(), decoder: Mutex::default() })
    }

    fn record(&self) -> ReadRecord<'_> {
        self.record.get(0).expect("it holds one")
    }

    /// The topic that it was read from.
    pub fn topic(&self) -> &str {
        &self.origin.topics[&self.partition.topic]
    }

    /// The partition that it was read from.
    pub fn partition(&self) -> i32 {
        self.partition.index
    }

    /// Its offset in that partition.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The record's timestamp, in milliseconds since the epoch.
    pub fn timestamp_ms(&self) -> i64 {
        self.record().timestamp_ms
    }

    /// The record's key.
    pub fn key(&self) -> Option<&[u8]> {
        self.record().key
    }

    /// The record's whole value, in whatever format. Nothing for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.record().value
    }

    /// The value of the last Kafka header called `name`, unless that is null.
    pub fn kafka_header(&self, name: &str) -> Option<&[u8]> {
        self.record().headers.last(name)
    }

    /// The name and value of every Kafka header, in order.
    pub fn kafka_headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.record().headers.iter()
    }

    /// Decodes it in its consumer's format. Changes to the result do not change this.
    ///
    /// # Errors
    ///
    /// As [`Batch::next_message`].
    pub fn decode(&mut self) -> Result<Message<'_>> {
        let decoder = self.decoder.get_mut().unwrap_or_else(PoisonError::into_inner);
        let decoder = decoder.get_or_insert_with(|| Box::new(self.origin.decoder()));
        let record = self.record.get(0).expect("it holds one");
        self.origin.decode(decoder, self.partition, ReadRecord { offset: self.offset, ..record })
    }

    /// The offset after it, to commit.
    pub fn offsets(&self) -> Offsets {
        self.origin.offsets([(self.partition, self.offset + 1)])
    }

    /// Like [`Message::pass_on`].
    pub fn pass_on<'a>(&'a self, record: Record<'a>) -> Record<'a> {
        record.passing_on(self.key(), self.record().headers)
    }

    /// A record for `topic` with its key, value, headers and timestamp.
    pub fn to_record<'a>(&'a self, topic: &'a str) -> Record<'a> {
        self.pass_on(Record::of_bytes(topic, self.value())).timestamp_ms(self.timestamp_ms())
    }
}

impl Clone for OwnedMessage {
    fn clone(&self) -> Self {
        Self { record: self.record.clone(), origin: self.origin.clone(), decoder: Mutex::default(), ..*self }
    }
}

/// Shows where it is, and none of the user's data.
impl fmt::Debug for OwnedMessage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "OwnedMessage({}:{}:{})", self.topic(), self.partition(), self.offset)
    }
}
