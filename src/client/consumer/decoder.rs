//! Turns fetched batches into records, as views into the reply's buffer.
//!
//! One batch is open at a time, so prefetched data stays compressed. Delivery can stop at any record and
//! go on in a later turn.

use std::fmt::Display;
use std::ops::Range;

use oms_protocol::batch::{BatchError, BatchHeader, HEADER_LEN, LogEntries, LogEntry, Marker, Record, RecordCursor};
use oms_protocol::compression::{Codec, InflateError, Inflater};

use super::queues::{Part, Queues};
use super::reading::{Reading, Readings};
use crate::client::Client;
use crate::client::metadata::PartitionRef;
use crate::error::{Error, ErrorKind, Result};

/// A record, and where it came from.
pub(crate) struct Fetched<'a> {
    pub partition: PartitionRef,
    pub record: Record<'a>,
    /// Of its batch.
    pub codec: oms_protocol::compression::Codec,
    /// Whether the broker has replaced its timestamp by the time of the append.
    pub has_append_time: bool,
}

/// What the owner did with a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    Taken,
    /// Taken, and it is the last for this turn.
    TakenLast,
    /// Not taken. It is offered again in a later turn, which the owner must see to.
    Later,
}

/// How much one turn delivers, so that heartbeats and acknowledgements are not kept waiting.
#[derive(Debug, Clone, Copy)]
pub(super) struct Budget {
    pub records: usize,
    pub bytes: usize,
}

/// Why delivery has stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    Empty,
    /// The budget is, and there is more.
    Spent,
    /// By [`Flow::TakenLast`].
    Asked,
    /// By [`Flow::Later`].
    Refused,
}

struct OpenBatch {
    header: BatchHeader,
    records: Records,
    cursor: RecordCursor,
    /// Where it begins in its reply.
    start: usize,
}

/// Where an open batch's records are.
enum Records {
    InReply(Range<usize>),
    Inflated,
    Converted,
}

pub(super) struct BatchDecoder {
    pub queues: Queues,
    /// Belongs to the part whose turn it is.
    open: Option<OpenBatch>,
    inflater: Inflater,
    /// The records of an open message of format 0 or 1.
    converted: Vec<u8>,
}

impl Part {
    /// Opens the next batch if it has records for the user, and moves past it either way.
    fn open_next(
        &mut self,
        body: &[u8],
        inflater: &mut Inflater,
        converted: &mut Vec<u8>,
        reading: &mut Reading,
    ) -> Result<Option<OpenBatch>, BatchError> {
        let start = self.batches.start;
        let entry = LogEntries::new(&body[self.batches.clone()]).next().expect("the fetcher found it whole")?;
        let batch = match entry {
            LogEntry::Batch(batch) => batch,
            LogEntry::Legacy(message) => {
                let header = message.convert(inflater, converted)?;
                self.batches.start += entry.bytes().len();
                return Ok(Some(OpenBatch {
                    header,
                    records: Records::Converted,
                    cursor: RecordCursor::new(&header),
                    start,
                }));
            }
        };
        let header = batch.header;
        batch.verify()?;
        self.batches.start += batch.bytes().len();

        while let Some(begun) = self.aborted_ahead.pop_if(|transaction| transaction.first_offset < header.next_offset())
        {
            self.aborting.push(begun.producer_id);
        }
        if header.control {
            // Only an abort marker ends an aborted transaction, and one may come without any.
            if Marker::read(&header, inflater.inflate(header.codec, batch.records())?)? == Some(Marker::Abort) {
                self.aborting.retain(|producer| *producer != header.producer.id);
            }
        } else if !(header.transactional && self.aborting.contains(&header.producer.id)) {
            inflater.inflate(header.codec, batch.records())?;
            let records = match header.codec {
                Codec::None => Records::InReply(start + HEADER_LEN..self.batches.start),
                _ => Records::Inflated,
            };
            return Ok(Some(OpenBatch { header, records, cursor: RecordCursor::new(&header), start }));
        }
        pass(reading, header.next_offset());
        Ok(None)
    }
}

/// Moves past offsets that hold nothing for the user.
fn pass(reading: &mut Reading, offset: i64) {
    reading.position = reading.position.max(offset.min(reading.end));
}

impl BatchDecoder {
    pub fn new(inflated_bytes_max: usize) -> Self {
        Self {
            queues: Queues::default(),
            open: None,
            inflater: Inflater::new(inflated_bytes_max),
            converted: Vec::new(),
        }
    }

    /// Passes the turn on until it is at a part that has something to deliver. Returns whether there is one.
    #[inline]
    pub fn find_turn(&mut self, readings: &Readings) -> bool {
        while let Some((_, part)) = self.queues.front() {
            let has_more = self.open.is_some() || !part.batches.is_empty();
            match readings.get_leased(part.partition, part.lease) {
                Some(reading) if has_more && reading.position < reading.end => {
                    if !reading.is_paused {
                        return true;
                    }
                    // The batch is opened again later, and its records before the position are skipped.
                    part.batches.start = self.open.take().map_or(part.batches.start, |open| open.start);
                    self.queues.pause_front();
                }
                _ => {
                    self.open = None;
                    self.queues.pop_front();
                }
            }
        }
        false
    }

    #[inline]
    pub fn deliver(
        &mut self,
        client: &mut Client,
        readings: &mut Readings,
        budget: &mut Budget,
        mut take: impl FnMut(&mut Client, &Fetched<'_>) -> Result<Flow>,
    ) -> Result<Stop> {
        while self.find_turn(readings) {
            let (body, part) = self.queues.front().expect("it was just found");
            let partition = part.partition;
            let mut reading = readings.get_mut(partition).expect("it was just found");
            let reading = &mut *reading;
            if budget.bytes == 0 || budget.records == 0 {
                return Ok(Stop::Spent);
            }
            let Some(open) = &mut self.open else {
                let unopened = part.batches.len();
                let opened = part.open_next(body, &mut self.inflater, &mut self.converted, reading);
                self.open = opened.map_err(|flaw| unreadable(client, partition, reading.position, flaw))?;
                if self.open.is_none() {
                    budget.bytes = budget.bytes.saturating_sub(unopened - part.batches.len());
                }
                continue;
            };

            let records = match &open.records {
                Records::InReply(range) => &body[range.clone()],
                Records::Inflated => self.inflater.inflated(),
                Records::Converted => &self.converted,
            };
            while budget.records > 0 {
                let mut cursor = open.cursor;
                let record = cursor
                    .next(records)
                    .map_err(|flaw| corrupt_batch(client, partition, reading.position, flaw).with_source(flaw))?;
                let Some(record) = record.filter(|record| record.offset < reading.end) else {
                    // Compaction may have taken the batch's last records, or all of them.
                    pass(reading, open.header.next_offset());
                    budget.bytes = budget.bytes.saturating_sub(records.len());
                    self.open = None;
                    break;
                };
                // The first batch may begin before the offset that was asked for.
                if record.offset >= reading.position {
                    let flow = take(
                        client,
                        &Fetched {
                            partition,
                            record,
                            codec: open.header.codec,
                            has_append_time: open.header.log_append_time,
                        },
                    )?;
                    if flow == Flow::Later {
                        return Ok(Stop::Refused);
                    }
                    budget.records -= 1;
                    reading.position = record.offset + 1;
                    reading.delivered_until = Some(reading.position);
                    if flow == Flow::TakenLast {
                        open.cursor = cursor;
                        return Ok(Stop::Asked);
                    }
                }
                open.cursor = cursor;
            }
        }
        Ok(Stop::Empty)
    }
}

pub(super) fn unreadable(client: &Client, partition: PartitionRef, offset: i64, flaw: BatchError) -> Error {
    let mut error = corrupt_batch(client, partition, offset, &flaw);
    if let BatchError::Inflate(InflateError::TooLarge(_)) = flaw {
        error = error.with_remedy("Raise receive.message.max.bytes if such batches are expected");
    }
    error.with_source(flaw)
}

pub(super) fn corrupt_batch(client: &Client, partition: PartitionRef, offset: i64, flaw: impl Display) -> Error {
    let label = client.metadata.label(partition);
    let cause = format_args!("the batch at offset {offset} of {label} cannot be read: {flaw}");
    let remedy = "Nothing was skipped. Check the broker's log segment, or move the group's offset past it";
    Error::new(ErrorKind::Corrupt, cause, remedy).at_offset(&label, offset)
}
