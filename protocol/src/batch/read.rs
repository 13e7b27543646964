//! Reads batches and records as views into the buffer that holds them.

use super::{
    BatchBuilder, BatchError, BatchHeader, CHECKED_FROM, HEADER_LEN, Headers, NewRecord, PREFIX_LEN, ProducerIdentity,
};
use crate::wire::{Malformed, Reader};

/// The whole batches at the front of a buffer. A broker may cut the last one anywhere, which is no error.
#[derive(Debug, Clone)]
pub struct Batches<'a>(&'a [u8]);

impl<'a> Batches<'a> {
    /// Starts at the first of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }
}

impl<'a> Iterator for Batches<'a> {
    type Item = Result<Batch<'a>, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = split_entry(&mut self.0)?.and_then(Batch::decode);
        if batch.is_err() {
            self.0 = &[];
        }
        Some(batch)
    }
}

/// Takes the first entry off `log`, unless it is cut. Every format begins with an offset and a length.
pub(super) fn split_entry<'a>(log: &mut &'a [u8]) -> Option<Result<&'a [u8], BatchError>> {
    let length = Reader::new(log.get(PREFIX_LEN - 4..)?).i32().ok()?;
    match usize::try_from(length) {
        Ok(length) => log.split_off(..PREFIX_LEN + length).map(Ok),
        Err(_) => Some(Err(Malformed::NegativeLength.into())),
    }
}

/// One whole batch.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    /// Its decoded header.
    pub header: BatchHeader,
    checksum: u32,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    pub(super) fn decode(bytes: &'a [u8]) -> Result<Self, BatchError> {
        BatchHeader::decode(bytes).map(|(header, checksum)| Self { header, checksum, bytes })
    }

    /// The batch as it is on the wire.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The records, still compressed by `header.codec`.
    pub fn records(&self) -> &'a [u8] {
        &self.bytes[HEADER_LEN..]
    }

    /// Checks the CRC-32C.
    pub fn verify(&self) -> Result<(), BatchError> {
        if super::checksum::crc32c([&self.bytes[CHECKED_FROM..]]) == self.checksum {
            Ok(())
        } else {
            Err(BatchError::Checksum)
        }
    }
}

/// One record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record<'a> {
    /// Its place in the partition.
    pub offset: i64,
    /// Milliseconds since the epoch.
    pub timestamp_ms: i64,
    /// Null is not the same as empty.
    pub key: Option<&'a [u8]>,
    /// Null is a tombstone.
    pub value: Option<&'a [u8]>,
    /// In the order written.
    pub headers: Headers<'a>,
}

impl Record<'_> {
    /// The size of the key and the value.
    #[inline]
    pub fn payload_len(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len)
    }
}

/// A place among the decompressed records of a batch. It borrows nothing, so a reader can stop at any
/// record and go on later.
#[derive(Debug, Clone, Copy)]
pub struct RecordCursor {
    position: usize,
    records_left: i32,
    base_offset: i64,
    base_timestamp_ms: i64,
    log_append_time: bool,
}

impl RecordCursor {
    /// The place before the first record.
    pub fn new(header: &BatchHeader) -> Self {
        Self {
            position: 0,
            records_left: header.record_count,
            base_offset: header.base_offset,
            base_timestamp_ms: if header.log_append_time { header.max_timestamp_ms } else { header.base_timestamp_ms },
            log_append_time: header.log_append_time,
        }
    }

    /// Reads the next record. Every call must be given the same `records`.
    #[inline(always)]
    pub fn next<'a>(&mut self, records: &'a [u8]) -> Result<Option<Record<'a>>, Malformed> {
        let mut rest = Reader::new(&records[self.position..]);
        if self.records_left == 0 {
            return rest.finish().map(|()| None);
        }
        let mut reader = Reader::new(rest.sized()?);
        let _attributes = reader.u8()?;
        let timestamp_delta = reader.varlong()?;
        let offset_delta = reader.varint()?;
        let record = Record {
            offset: self.base_offset.saturating_add(offset_delta.into()),
            timestamp_ms: self.base_timestamp_ms.wrapping_add(if self.log_append_time { 0 } else { timestamp_delta }),
            key: reader.nullable_sized()?,
            value: reader.nullable_sized()?,
            headers: Headers::read(reader)?,
        };
        self.position = records.len() - rest.rest().len();
        self.records_left -= 1;
        Ok(Some(record))
    }
}

/// How a transaction ended in one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Marker {
    /// Its records are to be dropped.
    Abort = 0,
    /// Its records stand.
    Commit = 1,
}

impl Marker {
    /// The marker among the decompressed records of a control batch. There is none if compaction has
    /// emptied the batch, or if it is a control batch of another kind.
    pub fn read(header: &BatchHeader, records: &[u8]) -> Result<Option<Self>, Malformed> {
        let Some(record) = RecordCursor::new(header).next(records)? else { return Ok(None) };
        let mut key = Reader::new(record.key.unwrap_or_default());
        let _version = key.i16()?;
        let kind = key.i16()?;
        Ok([Self::Abort, Self::Commit].into_iter().find(|marker| *marker as i16 == kind))
    }

    /// Encodes the control batch that holds this marker, as a broker does.
    pub fn encode(self, producer: ProducerIdentity, timestamp_ms: i64) -> Vec<u8> {
        let key = [0, 0, 0, self as u8];
        let version_and_coordinator_epoch = [0; 6];
        let value = Some(&version_and_coordinator_epoch[..]);
        let mut builder = BatchBuilder::default();
        let mut records = Vec::new();
        builder.append_to_vec(
            &mut records,
            &NewRecord { timestamp_ms, key: Some(&key), value, headers: [Headers::NONE; 2] },
        );
        let header = BatchHeader { transactional: true, control: true, producer, ..builder.header() };
        [&header.encode(&records)[..], &records].concat()
    }
}
