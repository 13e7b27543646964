//! Record batches, format version 2. [`LogEntries`] also reads formats 0 and 1.
//!
//! A batch is a 61-byte [`BatchHeader`] and its records, which may be compressed. The two are kept
//! apart when writing: records never change once written, while the header is filled in when the
//! batch is first sent.

mod checksum;
mod headers;
mod legacy;
mod list;
mod read;
mod write;

pub use headers::{HeaderBuffer, Headers};
pub use legacy::{LegacyMessage, LogEntries, LogEntry};
pub use list::RecordList;
pub use read::{Batch, Batches, Marker, Record, RecordCursor};
pub use write::{BatchBuilder, NewRecord};

use crate::compression::{Codec, InflateError};
use crate::wire::{Malformed, Reader, Writer};

/// The size of a [`BatchHeader`] on the wire.
pub const HEADER_LEN: usize = 61;
/// The base offset and the length, which the length does not count.
const PREFIX_LEN: usize = 12;
/// The checksum covers everything from the attributes on, so a broker can set offset and epoch.
const CHECKED_FROM: usize = 21;
const MAGIC: u8 = 2;

const CODEC_MASK: i16 = 0x07;
const LOG_APPEND_TIME: i16 = 0x08;
const TRANSACTIONAL: i16 = 0x10;
const CONTROL: i16 = 0x20;

/// A batch that cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// Garbage, or format 0 or 1 where only [`Batches`] of format 2 may be.
    #[error("it has record format {0}, which is not expected there")]
    Magic(u8),
    /// The checksum does not match.
    #[error("its checksum does not match")]
    Checksum,
    /// The attributes name no codec that exists.
    #[error("its compression codec {0} is unknown")]
    Codec(i16),
    /// The records cannot be decompressed.
    #[error(transparent)]
    Inflate(#[from] InflateError),
    /// The header or a record is malformed.
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

/// Who wrote a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProducerIdentity {
    /// Given by a broker.
    pub id: i64,
    /// A higher epoch fences the lower ones.
    pub epoch: i16,
}

impl ProducerIdentity {
    /// What a producer without idempotence writes.
    pub const NONE: Self = Self { id: -1, epoch: -1 };
}

/// The sequence number `count` records after `sequence`. Sequences wrap to zero, never to a negative.
pub fn sequence_after(sequence: i32, count: i32) -> i32 {
    sequence.wrapping_add(count) & i32::MAX
}

/// What precedes the records of a batch, less its length and checksum.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchHeader {
    /// The offset that record deltas count from. Producers write 0.
    pub base_offset: i64,
    /// The epoch of the leader that appended the batch. Producers write -1.
    pub leader_epoch: i32,
    /// How the records are compressed.
    pub codec: Codec,
    /// Whether `max_timestamp_ms` is the broker's clock, and stands for every record.
    pub log_append_time: bool,
    /// Whether the batch belongs to a transaction.
    pub transactional: bool,
    /// Whether the batch holds a [`Marker`] instead of data.
    pub control: bool,
    /// The delta of the last record written. Compaction may since have removed that record.
    pub last_offset_delta: i32,
    /// The timestamp that record deltas count from.
    pub base_timestamp_ms: i64,
    /// The latest timestamp in the batch.
    pub max_timestamp_ms: i64,
    /// Who wrote the batch.
    pub producer: ProducerIdentity,
    /// The sequence number of the first record, or -1.
    pub base_sequence: i32,
    /// How many records the batch holds now.
    pub record_count: i32,
}

impl BatchHeader {
    /// The offset that follows this batch.
    pub fn next_offset(&self) -> i64 {
        self.base_offset.saturating_add(i64::from(self.last_offset_delta) + 1)
    }

    /// Encodes the header for `records`, as they will be sent. This computes the checksum.
    pub fn encode(&self, records: &[u8]) -> [u8; HEADER_LEN] {
        let flag = |set: bool, bit: i16| if set { bit } else { 0 };
        let attributes = self.codec as i16
            | flag(self.log_append_time, LOG_APPEND_TIME)
            | flag(self.transactional, TRANSACTIONAL)
            | flag(self.control, CONTROL);
        let mut bytes = [0; HEADER_LEN];
        let mut out = Writer::new(&mut bytes);
        out.put(&self.base_offset.to_be_bytes());
        out.put(&((HEADER_LEN - PREFIX_LEN + records.len()) as u32).to_be_bytes());
        out.put(&self.leader_epoch.to_be_bytes());
        out.put(&[MAGIC, 0, 0, 0, 0]);
        out.put(&attributes.to_be_bytes());
        out.put(&self.last_offset_delta.to_be_bytes());
        out.put(&self.base_timestamp_ms.to_be_bytes());
        out.put(&self.max_timestamp_ms.to_be_bytes());
        out.put(&self.producer.id.to_be_bytes());
        out.put(&self.producer.epoch.to_be_bytes());
        out.put(&self.base_sequence.to_be_bytes());
        out.put(&self.record_count.to_be_bytes());
        let checksum = checksum::crc32c([&bytes[CHECKED_FROM..], records]);
        bytes[CHECKED_FROM - 4..CHECKED_FROM].copy_from_slice(&checksum.to_be_bytes());
        bytes
    }

    /// Decodes the header of a whole batch, and returns it with the checksum that it states.
    fn decode(batch: &[u8]) -> Result<(Self, u32), BatchError> {
        let mut reader = Reader::new(batch);
        let base_offset = reader.i64()?;
        let _length = reader.i32()?;
        let leader_epoch = reader.i32()?;
        let magic = reader.u8()?;
        if magic != MAGIC {
            return Err(BatchError::Magic(magic));
        }
        let checksum = reader.u32()?;
        let attributes = reader.i16()?;
        let header = Self {
            base_offset,
            leader_epoch,
            codec: Codec::from_id(attributes & CODEC_MASK).ok_or(BatchError::Codec(attributes & CODEC_MASK))?,
            log_append_time: attributes & LOG_APPEND_TIME != 0,
            transactional: attributes & TRANSACTIONAL != 0,
            control: attributes & CONTROL != 0,
            last_offset_delta: reader.i32()?,
            base_timestamp_ms: reader.i64()?,
            max_timestamp_ms: reader.i64()?,
            producer: ProducerIdentity { id: reader.i64()?, epoch: reader.i16()? },
            base_sequence: reader.i32()?,
            record_count: reader.i32()?,
        };
        if header.record_count < 0 || header.last_offset_delta < 0 {
            return Err(Malformed::NegativeLength.into());
        }
        Ok((header, checksum))
    }
}

/// Gives an encoded batch its place in a log, as a broker does. The checksum stays valid.
pub fn assign_offset(batch: &mut [u8], base_offset: i64, leader_epoch: i32) {
    batch[..8].copy_from_slice(&base_offset.to_be_bytes());
    batch[PREFIX_LEN..PREFIX_LEN + 4].copy_from_slice(&leader_epoch.to_be_bytes());
}
