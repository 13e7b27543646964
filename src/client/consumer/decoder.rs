//! Turns fetched batches into records, as views into the reply's buffer.
//!
//! One batch is open at a time, so prefetched data stays compressed. Delivery can stop at any record and
//! go on in a later turn.

use std::collections::VecDeque;
use std::fmt::Display;
use std::ops::Range;

use oms_protocol::batch::{BatchError, BatchHeader, HEADER_LEN, LogEntries, LogEntry, Marker, Record, RecordCursor};
use oms_protocol::compression::{Codec, InflateError, Inflater};
use oms_protocol::fetch::AbortedTransaction;

use super::reading::{Lease, Reading, Readings};
use crate::client::Client;
use crate::client::metadata::PartitionRef;
use crate::client::network::Received;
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

/// One partition's whole batches in one reply.
pub(super) struct Part {
    pub partition: PartitionRef,
    lease: Lease,
    /// Those not yet opened.
    batches: Range<usize>,
    /// Aborted transactions that begin later, the latest first.
    aborted_ahead: Vec<AbortedTransaction>,
    /// Producers that are in the middle of an aborted transaction.
    aborting: Vec<i64>,
}

struct OpenBatch {
    header: BatchHeader,
    records: Records,
    cursor: RecordCursor,
}

/// Where an open batch's records are.
enum Records {
    InReply(Range<usize>),
    Inflated,
    Converted,
}

pub(super) struct Decoder {
    replies: VecDeque<(Received, VecDeque<Part>)>,
    held_bytes: usize,
    /// Belongs to the first part of the first reply.
    open: Option<OpenBatch>,
    inflater: Inflater,
    /// The records of an open message of format 0 or 1.
    converted: Vec<u8>,
}

impl Part {
    pub fn new(
        partition: PartitionRef,
        lease: Lease,
        batches: Range<usize>,
        mut aborted: Vec<AbortedTransaction>,
    ) -> Self {
        aborted.sort_unstable_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
        Self { partition, lease, batches, aborted_ahead: aborted, aborting: Vec::new() }
    }

    /// Opens the next batch if it has records for the user, and moves past it either way.
    fn open_next(
        &mut self,
        body: &[u8],
        inflater: &mut Inflater,
        converted: &mut Vec<u8>,
        reading: &mut Reading,
    ) -> Result<Option<OpenBatch>, BatchError> {
        let entry = LogEntries::new(&body[self.batches.clone()]).next().expect("the fetcher found it whole")?;
        let batch = match entry {
            LogEntry::Batch(batch) => batch,
            LogEntry::Legacy(message) => {
                let header = message.convert(inflater, converted)?;
                self.batches.start += entry.bytes().len();
                return Ok(Some(OpenBatch { header, records: Records::Converted, cursor: RecordCursor::new(&header) }));
            }
        };
        let header = batch.header;
        let start = self.batches.start;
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
            return Ok(Some(OpenBatch { header, records, cursor: RecordCursor::new(&header) }));
        }
        pass(reading, header.next_offset());
        Ok(None)
    }
}

/// Counts the bookkeeping too, which outweighs a reply of one small record.
fn footprint(reply: &Received) -> usize {
    reply.body().len() + size_of::<(Received, VecDeque<Part>)>() + 4 * size_of::<Part>()
}

/// Moves past offsets that hold nothing for the user.
fn pass(reading: &mut Reading, offset: i64) {
    reading.position = reading.position.max(offset.min(reading.end));
}

impl Decoder {
    pub fn new(inflated_bytes_max: usize) -> Self {
        Self {
            replies: VecDeque::new(),
            held_bytes: 0,
            open: None,
            inflater: Inflater::new(inflated_bytes_max),
            converted: Vec::new(),
        }
    }

    pub fn push(&mut self, reply: Received, parts: Vec<Part>) {
        self.held_bytes += footprint(&reply);
        self.replies.push_back((reply, parts.into()));
    }

    /// The memory of the replies that are not yet delivered in full.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.replies.is_empty()
    }

    /// Frees the leading parts that a seek has voided.
    pub fn drop_stale(&mut self, readings: &Readings) {
        while self.replies.front().is_some_and(|(_, parts)| !readings.honours(parts[0].partition, parts[0].lease)) {
            self.pop_part();
        }
    }

    fn pop_part(&mut self) {
        self.open = None;
        self.replies[0].1.pop_front();
        if self.replies[0].1.is_empty() {
            self.held_bytes -= footprint(&self.replies[0].0);
            self.replies.pop_front();
        }
    }

    #[inline]
    pub fn deliver(
        &mut self,
        client: &mut Client,
        readings: &mut Readings,
        mut budget: Budget,
        mut take: impl FnMut(&mut Client, &Fetched<'_>) -> Result<Flow>,
    ) -> Result<()> {
        while let Some((reply, parts)) = self.replies.front_mut() {
            let part = &mut parts[0];
            let partition = part.partition;
            let has_more = self.open.is_some() || !part.batches.is_empty();
            let Some(mut reading) =
                readings.leased(partition, part.lease).filter(|reading| has_more && reading.position < reading.end)
            else {
                self.pop_part();
                continue;
            };
            let reading = &mut *reading;
            if budget.bytes == 0 || budget.records == 0 {
                client.context.clock.again();
                return Ok(());
            }
            let Some(open) = &mut self.open else {
                let unopened = part.batches.len();
                let opened = part.open_next(reply.body(), &mut self.inflater, &mut self.converted, reading);
                self.open = opened.map_err(|flaw| unreadable(client, partition, reading.position, flaw))?;
                if self.open.is_none() {
                    budget.bytes = budget.bytes.saturating_sub(unopened - part.batches.len());
                }
                continue;
            };

            let records = match &open.records {
                Records::InReply(range) => &reply.body()[range.clone()],
                Records::Inflated => self.inflater.inflated(),
                Records::Converted => &self.converted,
            };
            while budget.records > 0 {
                let mut cursor = open.cursor;
                let record =
                    cursor.next(records).map_err(|flaw| corrupt_batch(client, partition, reading.position, flaw))?;
                let Some(record) = record.filter(|record| record.offset < reading.end) else {
                    // Compaction may have taken the batch's last records, or all of them.
                    pass(reading, open.header.next_offset());
                    budget.bytes = budget.bytes.saturating_sub(records.len());
                    self.open = None;
                    break;
                };
                // The first batch may begin before the offset that was asked for.
                if record.offset >= reading.position {
                    match take(
                        client,
                        &Fetched {
                            partition,
                            record,
                            codec: open.header.codec,
                            has_append_time: open.header.log_append_time,
                        },
                    )? {
                        Flow::Taken => budget.records -= 1,
                        Flow::TakenLast => budget.records = 0,
                        Flow::Later => return Ok(()),
                    }
                    reading.position = record.offset + 1;
                }
                open.cursor = cursor;
            }
        }
        Ok(())
    }
}

fn unreadable(client: &Client, partition: PartitionRef, offset: i64, flaw: BatchError) -> Error {
    let error = corrupt_batch(client, partition, offset, &flaw);
    match flaw {
        BatchError::Inflate(InflateError::TooLarge(_)) => Error::new(
            ErrorKind::Corrupt,
            error.cause(),
            "Raise receive.message.max.bytes if such batches are expected",
        ),
        _ => error,
    }
}

pub(super) fn corrupt_batch(client: &Client, partition: PartitionRef, offset: i64, flaw: impl Display) -> Error {
    let cause =
        format_args!("the batch at offset {offset} of {} cannot be read: {flaw}", client.metadata.label(partition));
    Error::new(
        ErrorKind::Corrupt,
        cause,
        "Nothing was skipped. Check the broker's log segment, or move the group's offset past it",
    )
}
