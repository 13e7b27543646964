//! Holds copies of records that are not in a batch yet, or no longer.

use super::{Headers, NewRecord, Record};
use crate::wire::{Encode, Writer};

/// Memory is added, and zeroed, in steps of this.
const GROWTH_BYTES: usize = 4 << 10;

/// Records in two allocations, however many there are. Their lengths are plain integers, so reading one back costs
/// a fraction of decoding it from a batch.
#[derive(Debug, Clone, Default)]
pub struct RecordList {
    /// Each record's key, value and headers. It never shrinks, so that memory which is used again is not zeroed again.
    buffer: Vec<u8>,
    used_bytes: usize,
    entries: Vec<Entry>,
}

/// A record's fields start where those of the one before it end.
#[derive(Debug, Clone, Copy)]
struct Entry {
    timestamp_ms: i64,
    key_end: usize,
    value_end: usize,
    headers_end: usize,
    header_count: u32,
    has_key: bool,
    has_value: bool,
}

impl RecordList {
    /// Copies `record` to the end.
    #[inline(always)]
    pub fn push<V: Encode>(&mut self, record: &NewRecord<'_, V>) {
        let [kept, added] = record.headers;
        let key = record.key.unwrap_or_default();
        let key_end = self.used_bytes + key.len();
        let value_end = key_end + record.value.as_ref().map_or(0, Encode::encoded_len);
        let headers_end = value_end + kept.bytes.len() + added.bytes.len();
        if self.buffer.len() < headers_end {
            self.buffer.resize(headers_end.next_multiple_of(GROWTH_BYTES), 0);
        }
        self.entries.push(Entry {
            timestamp_ms: record.timestamp_ms,
            key_end,
            value_end,
            headers_end,
            // With more headers than this, the record is larger than any batch may be.
            header_count: (kept.count + added.count).try_into().unwrap_or(u32::MAX),
            has_key: record.key.is_some(),
            has_value: record.value.is_some(),
        });
        let mut out = Writer::new(&mut self.buffer[self.used_bytes..headers_end]);
        self.used_bytes = headers_end;
        out.put(key);
        if let Some(value) = &record.value {
            value.encode(&mut out);
        }
        out.put(kept.bytes);
        out.put(added.bytes);
    }

    /// The record at `index`, which is also its offset.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<Record<'_>> {
        let entry = self.entries.get(index)?;
        let start = index.checked_sub(1).map_or(0, |before| self.entries[before].headers_end);
        let headers = &self.buffer[entry.value_end..entry.headers_end];
        Some(Record {
            offset: index as i64,
            timestamp_ms: entry.timestamp_ms,
            key: entry.has_key.then(|| &self.buffer[start..entry.key_end]),
            value: entry.has_value.then(|| &self.buffer[entry.key_end..entry.value_end]),
            headers: Headers { count: entry.header_count as usize, bytes: headers },
        })
    }

    /// The size of all keys, values and headers.
    #[inline]
    pub fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    /// Removes all records, and keeps the memory.
    pub fn clear(&mut self) {
        self.used_bytes = 0;
        self.entries.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::HeaderBuffer;

    #[test]
    fn records_come_back_as_they_were_and_null_stays_apart_from_empty() {
        let fields = [None, Some(&b""[..]), Some(b"a"), Some(&[7; 5_000])];
        let mut header = HeaderBuffer::default();
        header.push(b"name", None);
        let mut list = RecordList::default();
        for headers in [[Headers::NONE; 2], [header.headers(); 2], [Headers::NONE, header.headers()]] {
            let pairs = fields.iter().flat_map(|key| fields.map(|value| (*key, value)));
            let records: Vec<_> =
                pairs.map(|(key, value)| NewRecord { timestamp_ms: -3, key, value, headers }).collect();
            list.clear();
            records.iter().for_each(|record| list.push(record));
            for (index, record) in records.iter().enumerate() {
                let found = list.get(index).unwrap();
                assert_eq!((found.timestamp_ms, found.key, found.value), (-3, record.key, record.value));
                assert!(found.headers.iter().eq(headers.iter().flat_map(|headers| headers.iter())));
                assert_eq!(found.headers.count, headers[0].count + headers[1].count);
            }
            assert_eq!(list.get(records.len()), None);
        }
    }
}
