//! Records that another thread hands to a shard, in chunks.

use std::task::Poll;

use oms_protocol::batch::{NewRecord, Record, RecordList};
use oms_protocol::code;
use oms_protocol::wire::Encode;

use super::{Appender, Source, Supply};
use crate::client::Client;
use crate::client::metadata::TopicRef;
use crate::client::producer::{Outcome, Placement, Refusal, SettledBatch, TaggedRun};
use crate::error::{Error, ErrorKind, Printable};
use crate::format::Sink;
use crate::time::Time;

/// A chunk that has grown beyond this is not used again. A record of Kafka's default limit still fits.
const REUSED_BYTES_MAX: usize = 3 << 19;
pub(crate) const BAD_LINES_SHOWN: u64 = 20;
/// A tag holds the low bits of its record's line, and above them those of the microsecond at which it was due.
/// That tells apart 268 million lines and 19 hours.
const LINE_BITS: u32 = 28;

/// Where a record of the input goes, and where it came from.
#[derive(Clone, Copy)]
pub(crate) struct Line {
    pub number: u64,
    pub placement: Placement,
}

/// Records, each with a note. A chunk is filled first, and read after.
pub(crate) struct FeedChunk<N = Line> {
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

/// A chunk, and the note for the record that it is to take.
impl<N: Copy> Sink for (&mut FeedChunk<N>, N) {
    #[inline(always)]
    fn take(self, record: &NewRecord<'_, impl Encode>) {
        self.0.push(record, self.1);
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

    pub fn notes(&self) -> &[N] {
        &self.notes
    }

    /// The notes of the records that have been passed.
    pub fn passed_notes(&self) -> &[N] {
        &self.notes[..self.read]
    }

    /// The record that was passed last, and its note.
    pub fn last_passed(&self) -> Option<(Record<'_>, N)> {
        let index = self.read.checked_sub(1)?;
        Some((self.records.get(index)?, self.notes[index]))
    }

    /// The next record and its note, for a reader that never has to leave one for later.
    #[inline]
    pub fn take(&mut self) -> Option<(Record<'_>, N)> {
        let record = self.records.get(self.read)?;
        self.read += 1;
        Some((record, self.notes[self.read - 1]))
    }
}

pub(crate) struct Feed {
    next_chunk: Box<dyn FnMut() -> Poll<Option<FeedChunk>> + Send>,
    current: FeedChunk,
    last_line: u64,
    refused_lines: u64,
    first_refusal: Option<Error>,
    runs: Vec<TaggedRun>,
}

impl Feed {
    /// `next_chunk` gives `None` at the end. After it was pending, the shard must be woken when it no longer is.
    pub fn new(next_chunk: impl FnMut() -> Poll<Option<FeedChunk>> + Send + 'static) -> Self {
        Self {
            next_chunk: Box::new(next_chunk),
            current: FeedChunk::default(),
            last_line: 0,
            refused_lines: 0,
            first_refusal: None,
            runs: Vec::new(),
        }
    }
}

/// The greatest number up to `ceiling` whose last `bits` bits are those of `low`.
fn restore(low: u64, bits: u32, ceiling: u64) -> u64 {
    ceiling.saturating_sub(ceiling.wrapping_sub(low) & ((1 << bits) - 1))
}

impl Source for Feed {
    fn append_next(
        &mut self,
        client: &mut Client,
        producer: &mut impl Appender,
        topic: TopicRef,
        due: Time,
    ) -> Result<Supply, Refusal> {
        loop {
            if let Some((record, line)) = self.current.peek() {
                let record = NewRecord::from(record);
                let tag = due.micros() << LINE_BITS | line.number & ((1 << LINE_BITS) - 1);
                producer.append(client, topic, line.placement, &record, tag)?;
                self.last_line = line.number;
                let len = record.len_alone();
                self.current.advance();
                return Ok(Supply::Appended(len));
            }
            self.current = match (self.next_chunk)() {
                Poll::Ready(Some(chunk)) => chunk,
                Poll::Ready(None) => return Ok(Supply::Exhausted),
                Poll::Pending => return Ok(Supply::Dry),
            };
        }
    }

    fn due_times<'a>(&'a mut self, runs: &'a [TaggedRun], now: Time) -> &'a [TaggedRun] {
        self.runs.clear();
        for run in runs {
            let tag = restore(run.tag >> LINE_BITS, u64::BITS - LINE_BITS, now.micros()) * 1_000;
            match self.runs.last_mut() {
                Some(last) if last.tag == tag => last.records += run.records,
                _ => self.runs.push(TaggedRun { tag, records: run.records }),
            }
        }
        &self.runs
    }

    fn skips_refused(&mut self, delivery: &SettledBatch) -> bool {
        let refused = &delivery.manifest.refused;
        for record in refused {
            let line = restore(record.tag, LINE_BITS, self.last_line);
            let words = if record.message.is_empty() { String::new() } else { format!(" ({})", record.message) };
            let cause = format!("line {line}: the broker answered {}{words}", code::Name(record.code));
            if self.refused_lines < BAD_LINES_SHOWN {
                tracing::error!("{}", Printable(&cause));
            }
            self.refused_lines += 1;
            self.first_refusal.get_or_insert_with(|| Error::new(ErrorKind::Input, cause, code::remedy(record.code)));
        }
        matches!(delivery.outcome, Outcome::Failed(_)) && refused.len() == delivery.manifest.records as usize
    }

    fn take_refusal(&mut self) -> Option<Error> {
        let first = self.first_refusal.take()?;
        let cause =
            format_args!("the topic refused {} of the input's lines, among them {}", self.refused_lines, first.cause());
        Some(Error::new(ErrorKind::Input, cause, format_args!("{}. Then send those lines alone", first.remedy())))
    }

    fn is_owed(&self) -> bool {
        true
    }
}
