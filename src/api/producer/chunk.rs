//! Records on their way from the threads that send to a shard.
//!
//! Each thread writes to a chunk of its own, and takes a number for every record from a counter that all share. The
//! shard gets all the chunks that were open together, and reads their records in the order of those numbers.

use oms_protocol::batch::NewRecord;

use crate::client::Client;
use crate::client::metadata::TopicRef;
use crate::client::producer::{Placement, Producer, Refusal};
use crate::error::Error;
use crate::format::{Encoder, Record};
use crate::workload::FeedChunk;

/// Large enough that waking the shard costs a record little, and small enough to be read from the cache.
const CHUNK_BYTES: usize = 256 << 10;
pub(super) const CHUNK_RECORDS_MAX: usize = 4096;
/// A record's number takes this many bits of its tag, and the serial of its submission the rest.
const NUMBER_BITS: u32 = u16::BITS;

/// Where a record goes, and its place among those of all threads.
#[derive(Clone, Copy)]
struct Routing {
    number: u16,
    /// An index into the chunk's `topic_starts`.
    topic: u16,
    placement: Placement,
}

/// One thread's records. Its memory is used again once the shard has read them.
#[derive(Default)]
pub(super) struct Chunk {
    records: FeedChunk<Routing>,
    /// A name for each change of topic, end to end, and where each starts.
    topic_names: String,
    topic_starts: Vec<usize>,
    /// The topic that the shard last looked up.
    tracked: Option<(u16, TopicRef)>,
}

impl Chunk {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.records.bytes() + self.topic_names.len() >= CHUNK_BYTES || self.records.len() == CHUNK_RECORDS_MAX
    }

    #[inline(always)]
    pub fn push(&mut self, encoder: &mut Encoder, record: &Record<'_>, number: u16, timestamp_ms: i64) {
        if self
            .topic_starts
            .last()
            .is_none_or(|start| self.topic_names.as_bytes()[*start..] != *record.topic.as_bytes())
        {
            self.topic_starts.push(self.topic_names.len());
            self.topic_names.push_str(record.topic);
        }
        let topic = (self.topic_starts.len() - 1) as u16;
        let placement = record.partition.map_or(Placement::Default, Placement::Exactly);
        encoder.encode(record, timestamp_ms, (&mut self.records, Routing { number, topic, placement }));
    }

    /// The chunk without its records, unless a very large one has made it too large to keep.
    pub fn emptied(mut self) -> Option<Self> {
        if self.topic_names.len() > 2 * CHUNK_BYTES {
            return None;
        }
        self.topic_names.clear();
        self.topic_starts.clear();
        Some(Self { records: self.records.emptied()?, tracked: None, ..self })
    }

    #[inline]
    fn track(&mut self, client: &mut Client, topic: u16) -> Result<TopicRef, Error> {
        if let Some((_, tracked)) = self.tracked.filter(|(last, _)| *last == topic) {
            return Ok(tracked);
        }
        let start = self.topic_starts[usize::from(topic)];
        let end = self.topic_starts.get(usize::from(topic) + 1).copied().unwrap_or(self.topic_names.len());
        let tracked = client.metadata.track(&self.topic_names[start..end])?;
        self.tracked = Some((topic, tracked));
        Ok(tracked)
    }
}

/// The chunks that were open together. Their records are numbered from zero, without a gap.
#[derive(Default)]
pub(super) struct Chunks {
    chunks: Vec<Chunk>,
    len: usize,
    /// The number of the first record that has not been read.
    next: usize,
}

impl Chunks {
    pub fn new(chunks: Vec<Chunk>) -> Self {
        Self { len: chunks.iter().map(|chunk| chunk.records.len()).sum(), chunks, next: 0 }
    }

    pub fn records(&self) -> usize {
        self.len
    }

    pub fn chunks(&self) -> usize {
        self.chunks.len()
    }

    pub fn is_read(&self) -> bool {
        self.next == self.len
    }

    pub fn into_chunks(self) -> Vec<Chunk> {
        self.chunks
    }

    /// The chunk that holds the next record, and that record's routing.
    #[inline]
    fn find_next(chunks: &mut [Chunk], next: usize) -> (&mut Chunk, Routing) {
        let found = chunks.iter_mut().find_map(|chunk| {
            let routing = chunk.records.peek_note().filter(|routing| usize::from(routing.number) == next)?;
            Some((chunk, routing))
        });
        found.expect("every number is in one of the chunks")
    }

    /// Appends the next record, and perhaps some after it. Returns about how many bytes that was. If the record is
    /// refused, it is still the next.
    #[inline]
    pub fn append_next(&mut self, client: &mut Client, producer: &mut Producer, serial: u64) -> Result<usize, Refusal> {
        let (chunk, first) = Self::find_next(&mut self.chunks, self.next);
        let topic = chunk.track(client, first.topic)?;
        let (record, _) = chunk.records.peek().expect("the record has a note");
        let record = record.into();
        producer.append(client, topic, first.placement, &record, tag(serial, self.next))?;
        let mut bytes = record.len_alone();
        let is_keyless = record.key.is_none();
        chunk.records.advance();
        self.next += 1;

        // Keyless records in a row go to one batch, so they share a tag and have their result as one.
        if is_keyless && first.placement == Placement::Default {
            let mut next = self.next;
            let (_, filled_bytes) = producer.fill(topic, tag(serial, next), |filler| {
                while let Some((record, routing)) = chunk.records.peek()
                    && usize::from(routing.number) == next
                    && routing.topic == first.topic
                    && routing.placement == Placement::Default
                    && record.key.is_none()
                    && filler.append(&record.into())
                {
                    chunk.records.advance();
                    next += 1;
                }
            });
            self.next = next;
            bytes += filled_bytes;
        }
        Ok(bytes)
    }

    /// Passes over the next record. Returns its number and its size.
    pub fn skip_next(&mut self) -> (usize, usize) {
        let (chunk, _) = Self::find_next(&mut self.chunks, self.next);
        let (record, _) = chunk.records.take().expect("the record has a note");
        self.next += 1;
        (self.next - 1, NewRecord::from(record).len_alone())
    }
}

/// The tag of the record with this number, and of those that follow it in one run.
fn tag(serial: u64, number: usize) -> u64 {
    serial << NUMBER_BITS | number as u64
}

pub(super) fn serial_of(tag: u64) -> u64 {
    tag >> NUMBER_BITS
}

pub(super) fn number_of(tag: u64) -> usize {
    (tag % (1 << NUMBER_BITS)) as usize
}
