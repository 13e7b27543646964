//! Record formats 0 and 1, of Kafka 0.10 and before. Brokers no longer take them, but serve them from old segments.
//!
//! A message has a checksum of its own, and no headers. A compressed one is a wrapper, whose value holds further
//! messages and whose offset is that of the last of them. Reading converts a message to the records of format 2, so
//! nothing else has to know of these formats.

use super::read::split_entry;
use super::{Batch, BatchBuilder, BatchError, BatchHeader, CODEC_MASK, Headers, LOG_APPEND_TIME, NewRecord};
use crate::compression::{Codec, Inflater};
use crate::wire::{Malformed, Reader};

/// Every format has its number here.
const MAGIC_AT: usize = 16;
const NO_TIMESTAMP: i64 = -1;

/// Like [`Batches`](super::Batches), for a log that may also hold older formats.
#[derive(Debug, Clone)]
pub struct LogEntries<'a>(&'a [u8]);

impl<'a> LogEntries<'a> {
    /// Starts at the first of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }
}

impl<'a> Iterator for LogEntries<'a> {
    type Item = Result<LogEntry<'a>, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        let entry = split_entry(&mut self.0)?.and_then(|bytes| match bytes.get(MAGIC_AT) {
            Some(0 | 1) => LegacyMessage::decode(bytes).map(LogEntry::Legacy),
            _ => Batch::decode(bytes).map(LogEntry::Batch),
        });
        if entry.is_err() {
            self.0 = &[];
        }
        Some(entry)
    }
}

/// What a log is made of.
#[derive(Debug, Clone, Copy)]
pub enum LogEntry<'a> {
    /// Format 2.
    Batch(Batch<'a>),
    /// Format 0 or 1.
    Legacy(LegacyMessage<'a>),
}

impl<'a> LogEntry<'a> {
    /// The entry as it is on the wire.
    pub fn bytes(&self) -> &'a [u8] {
        match self {
            Self::Batch(batch) => batch.bytes(),
            Self::Legacy(message) => message.bytes,
        }
    }

    /// The offset that follows it.
    pub fn next_offset(&self) -> i64 {
        match self {
            Self::Batch(batch) => batch.header.next_offset(),
            Self::Legacy(message) => message.offset.saturating_add(1),
        }
    }

    /// The epoch of the leader that appended it, or -1 if its format has none.
    pub fn leader_epoch(&self) -> i32 {
        match self {
            Self::Batch(batch) => batch.header.leader_epoch,
            Self::Legacy(_) => -1,
        }
    }
}

/// One whole message of format 0 or 1.
#[derive(Debug, Clone, Copy)]
pub struct LegacyMessage<'a> {
    offset: i64,
    checksum: u32,
    magic: u8,
    codec: Codec,
    log_append_time: bool,
    timestamp_ms: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    bytes: &'a [u8],
}

impl<'a> LegacyMessage<'a> {
    fn decode(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let mut reader = Reader::new(bytes);
        let offset = reader.i64()?;
        let _length = reader.i32()?;
        let checksum = reader.u32()?;
        let magic = reader.u8()?;
        if magic > 1 {
            return Err(BatchError::Magic(magic));
        }
        let attributes = i16::from(reader.u8()?);
        // Zstandard came with format 2.
        let codec = Codec::from_id(attributes & CODEC_MASK).filter(|codec| *codec != Codec::Zstd);
        let message = Self {
            offset,
            checksum,
            magic,
            codec: codec.ok_or(BatchError::Codec(attributes & CODEC_MASK))?,
            log_append_time: magic == 1 && attributes & LOG_APPEND_TIME != 0,
            timestamp_ms: if magic == 1 { reader.i64()? } else { NO_TIMESTAMP },
            key: nullable_bytes(&mut reader)?,
            value: nullable_bytes(&mut reader)?,
            bytes,
        };
        reader.finish()?;
        Ok(message)
    }

    fn verify(&self) -> Result<(), BatchError> {
        if crc_fast::crc32_iso_hdlc(&self.bytes[MAGIC_AT..]) == self.checksum {
            Ok(())
        } else {
            Err(BatchError::Checksum)
        }
    }

    /// Verifies the message, and replaces `records` with what it holds, in format 2. They are not compressed, whatever
    /// `codec` the returned header names: that is the message's.
    pub fn convert(&self, inflater: &mut Inflater, records: &mut Vec<u8>) -> Result<BatchHeader, BatchError> {
        self.verify()?;
        let mut rest = match self.codec {
            Codec::None => self.bytes,
            // Writers of format 0 computed the checksum of an LZ4 frame's descriptor wrongly (KIP-57).
            Codec::Lz4 if self.magic == 0 => inflater.inflate_early_lz4(self.value.unwrap_or_default())?,
            codec => inflater.inflate(codec, self.value.unwrap_or_default())?,
        };
        records.clear();
        let mut builder = BatchBuilder::default();
        let mut first_offset = None;
        let mut last_offset_delta = -1;
        while !rest.is_empty() {
            let inner = LegacyMessage::decode(split_entry(&mut rest).ok_or(Malformed::Truncated)??)?;
            if inner.codec != Codec::None {
                return Err(BatchError::Codec(inner.codec as i16));
            }
            if self.codec != Codec::None {
                inner.verify()?;
            }
            // Compaction leaves gaps between the offsets.
            let delta = inner.offset.checked_sub(*first_offset.get_or_insert(inner.offset));
            let delta = delta.and_then(|delta| i32::try_from(delta).ok()).filter(|delta| *delta > last_offset_delta);
            last_offset_delta = delta.ok_or(Malformed::IntegerRange)?;
            let record = NewRecord {
                timestamp_ms: inner.timestamp_ms,
                key: inner.key,
                value: inner.value,
                headers: [Headers::NONE; 2],
            };
            builder.append_to_vec_at(records, &record, last_offset_delta);
        }
        let header = builder.header();
        Ok(BatchHeader {
            base_offset: self.base_offset(first_offset.ok_or(Malformed::Truncated)?, last_offset_delta)?,
            codec: self.codec,
            log_append_time: self.log_append_time,
            last_offset_delta,
            max_timestamp_ms: if self.log_append_time { self.timestamp_ms } else { header.max_timestamp_ms },
            ..header
        })
    }

    /// The offsets inside a wrapper are absolute in format 0, and relative in format 1.
    fn base_offset(&self, first_offset: i64, last_offset_delta: i32) -> Result<i64, Malformed> {
        // Some releases of librdkafka left the wrapper's offset at 0.
        let is_absolute = self.magic == 0 || self.offset == 0;
        let base_offset = if is_absolute { first_offset } else { self.offset.saturating_sub(last_offset_delta.into()) };
        if (0..=base_offset).contains(&first_offset) { Ok(base_offset) } else { Err(Malformed::IntegerRange) }
    }
}

fn nullable_bytes<'a>(reader: &mut Reader<'a>) -> Result<Option<&'a [u8]>, Malformed> {
    usize::try_from(reader.i32()?).ok().map(|length| reader.take(length)).transpose()
}
