//! Records that another thread hands to a shard, in chunks, through a bounded channel.

use std::sync::mpsc::{Receiver, TryRecvError};

use oms_protocol::batch::{NewRecord, Record, RecordList};
use oms_protocol::wire::Encode;

use super::{Source, Supply};
use crate::client::Client;
use crate::client::metadata::TopicRef;
use crate::client::producer::{Placement, Producer, Refusal};
use crate::time::Time;

/// A chunk that has grown beyond this is not used again. A record of Kafka's default limit still fits.
const REUSED_BYTES_MAX: usize = 3 << 19;

/// Records, each with a note. A chunk is filled first, and read after.
pub(crate) struct FeedChunk<N = Placement> {
    records: RecordList,
    notes: Vec<N>,
    /// How many records have been read.
    read: usize,
}

impl<N> Default for FeedChunk<N> {
    fn default() -> Self {
        Self { records: RecordList::default(), notes: Vec::new(), read: 0 }
    }
}

impl<N: Copy> FeedChunk<N> {
    #[inline(always)]
    pub fn push(&mut self, record: &NewRecord<'_, impl Encode>, note: N) {
        self.notes.push(note);
        self.records.push(record);
    }

    pub fn len(&self) -> usize {
        self.notes.len()
    }

    /// The size of the keys, values and headers.
    pub fn bytes(&self) -> usize {
        self.records.used_bytes()
    }

    /// The chunk without its records, unless a very large one has made it too large to keep.
    pub fn emptied(mut self) -> Option<Self> {
        if self.bytes() > REUSED_BYTES_MAX {
            return None;
        }
        self.records.clear();
        self.notes.clear();
        Some(Self { read: 0, ..self })
    }

    /// The first record that has not been [passed](Self::advance), and its note.
    #[inline(always)]
    pub fn peek(&self) -> Option<(Record<'_>, N)> {
        Some((self.records.get(self.read)?, self.notes[self.read]))
    }

    #[inline(always)]
    pub fn peek_note(&self) -> Option<N> {
        self.notes.get(self.read).copied()
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        self.read += 1;
    }

    /// The next record and its note, for a reader that never has to leave one for later.
    #[inline]
    pub fn take(&mut self) -> Option<(Record<'_>, N)> {
        let record = self.records.get(self.read)?;
        self.read += 1;
        Some((record, self.notes[self.read - 1]))
    }
}

/// The sender wakes the shard after each chunk, and after hanging up.
pub(crate) struct Feed {
    chunks: Receiver<FeedChunk>,
    current: FeedChunk,
}

impl Feed {
    pub fn new(chunks: Receiver<FeedChunk>) -> Self {
        Self { chunks, current: FeedChunk::default() }
    }
}

impl Source for Feed {
    fn append_next(
        &mut self,
        client: &mut Client,
        producer: &mut Producer,
        topic: TopicRef,
        due: Time,
    ) -> Result<Supply, Refusal> {
        loop {
            if let Some((record, placement)) = self.current.peek() {
                let record = NewRecord::from(record);
                producer.append(client, topic, placement, &record, due.nanos())?;
                let len = record.len_alone();
                self.current.advance();
                return Ok(Supply::Appended(len));
            }
            self.current = match self.chunks.try_recv() {
                Ok(chunk) => chunk,
                Err(TryRecvError::Empty) => return Ok(Supply::Dry),
                Err(TryRecvError::Disconnected) => return Ok(Supply::Exhausted),
            };
        }
    }

    fn is_owed(&self) -> bool {
        true
    }
}
