//! Writes records straight into the buffer that they will be sent from.

use super::{BatchHeader, Headers, ProducerIdentity, Record};
use crate::compression::Codec;
use crate::wire::{Encode, Writer, sized_len, varlong_len};

/// A record to write. Its value encodes itself in place.
#[derive(Debug, Clone, Copy)]
pub struct NewRecord<'a, V = &'a [u8]> {
    /// Milliseconds since the epoch.
    pub timestamp_ms: i64,
    /// Null is not the same as empty.
    pub key: Option<&'a [u8]>,
    /// Null is a tombstone.
    pub value: Option<V>,
    /// Two runs, written in order, so that a router adds to a record's headers without joining them first.
    pub headers: [Headers<'a>; 2],
}

impl<V: Encode> NewRecord<'_, V> {
    /// The size of the key, the value and the headers.
    #[inline(always)]
    fn fields_len(&self) -> usize {
        let nullable_len = |length: Option<usize>| length.map_or(1, sized_len);
        let [kept, added] = self.headers;
        nullable_len(self.key.map(<[u8]>::len))
            + nullable_len(self.value.as_ref().map(Encode::encoded_len))
            + varlong_len((kept.count + added.count) as i64)
            + kept.bytes.len()
            + added.bytes.len()
    }

    /// The size of the key and the value.
    #[inline(always)]
    pub fn payload_len(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.as_ref().map_or(0, Encode::encoded_len)
    }

    /// The size of this record as the first of a batch.
    #[inline(always)]
    pub fn len_alone(&self) -> usize {
        sized_len(3 + self.fields_len())
    }
}

impl<'a> From<Record<'a>> for NewRecord<'a> {
    fn from(record: Record<'a>) -> Self {
        let Record { timestamp_ms, key, value, headers, .. } = record;
        Self { timestamp_ms, key, value, headers: [headers, Headers::NONE] }
    }
}

/// Tracks the records written to one buffer. The caller owns the buffer, and may move it between calls.
#[derive(Debug, Clone, Copy, Default)]
pub struct BatchBuilder {
    records_len: usize,
    record_count: i32,
    base_timestamp_ms: i64,
    max_timestamp_ms: i64,
}

impl BatchBuilder {
    /// Writes `record` after those already in `buffer`. Returns false, having written nothing, if it does not fit.
    #[inline(always)]
    #[must_use]
    pub fn append<V: Encode>(&mut self, buffer: &mut [u8], record: &NewRecord<'_, V>) -> bool {
        self.append_at(buffer, record, self.record_count)
    }

    #[inline(always)]
    fn append_at<V: Encode>(&mut self, buffer: &mut [u8], record: &NewRecord<'_, V>, offset_delta: i32) -> bool {
        if self.record_count == 0 {
            self.base_timestamp_ms = record.timestamp_ms;
            self.max_timestamp_ms = record.timestamp_ms;
        }
        let timestamp_delta = record.timestamp_ms.wrapping_sub(self.base_timestamp_ms);
        let offset_delta = offset_delta.into();
        let body_len = 1 + varlong_len(timestamp_delta) + varlong_len(offset_delta) + record.fields_len();
        let end = self.records_len + sized_len(body_len);
        let Some(place) = buffer.get_mut(self.records_len..end) else { return false };

        let mut out = Writer::new(place);
        out.varlong(body_len as i64);
        out.put(&[0]);
        out.varlong(timestamp_delta);
        out.varlong(offset_delta);
        write_nullable(&mut out, record.key);
        write_nullable(&mut out, record.value.as_ref());
        let [kept, added] = record.headers;
        out.varlong((kept.count + added.count) as i64);
        out.put(kept.bytes);
        out.put(added.bytes);

        self.records_len = end;
        self.record_count += 1;
        self.max_timestamp_ms = self.max_timestamp_ms.max(record.timestamp_ms);
        true
    }

    /// Like [`append`](Self::append), with a vector that grows to fit.
    pub fn append_to_vec<V: Encode>(&mut self, buffer: &mut Vec<u8>, record: &NewRecord<'_, V>) {
        self.append_to_vec_at(buffer, record, self.record_count);
    }

    /// For records with gaps between their offsets. The caller corrects the header's `last_offset_delta`.
    pub(super) fn append_to_vec_at<V: Encode>(
        &mut self,
        buffer: &mut Vec<u8>,
        record: &NewRecord<'_, V>,
        offset_delta: i32,
    ) {
        // The two deltas and the length take at most this much more than in a first record.
        const DELTAS_LEN_MAX: usize = 16;
        buffer.resize(self.records_len + record.len_alone() + DELTAS_LEN_MAX, 0);
        assert!(self.append_at(buffer, record, offset_delta));
        buffer.truncate(self.records_len);
    }

    /// How many bytes of the buffer are in use.
    #[inline]
    pub fn records_len(&self) -> usize {
        self.records_len
    }

    /// The header of the records so far: uncompressed, and from no producer in particular.
    pub fn header(&self) -> BatchHeader {
        BatchHeader {
            base_offset: 0,
            leader_epoch: -1,
            codec: Codec::None,
            log_append_time: false,
            transactional: false,
            control: false,
            last_offset_delta: self.record_count - 1,
            base_timestamp_ms: self.base_timestamp_ms,
            max_timestamp_ms: self.max_timestamp_ms,
            producer: ProducerIdentity::NONE,
            base_sequence: -1,
            record_count: self.record_count,
        }
    }
}

#[inline(always)]
fn write_nullable(out: &mut Writer<'_>, value: Option<impl Encode>) {
    match value {
        Some(value) => out.sized(&value),
        None => out.varlong(-1),
    }
}
