//! What tells one record from another that has had the same offset.
//!
//! A topic that is made again, or truncated by an unclean election, uses its offsets a second time. A router keeps a
//! record's timestamp whatever its steps do, and the rest unless a step changes it.

use crc32c::crc32c_append;
use oms_protocol::batch::Record;

use crate::pipeline::provenance;

/// The low 32 bits of a timestamp, and 24 bits of a checksum of the key, the value and the record's own headers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint {
    pub time: [u8; 4],
    pub content: [u8; 3],
}

impl Fingerprint {
    pub fn new(record: &Record<'_>, timestamp_ms: i64) -> Self {
        let headers = record.headers.iter().filter(|(name, _)| !provenance::is_added(name));
        let fields =
            [record.key, record.value].into_iter().chain(headers.flat_map(|(name, value)| [Some(name), value]));
        let checksum = fields.fold(0, |checksum, field| {
            let length = field.map_or(u32::MAX, |bytes| bytes.len() as u32);
            crc32c_append(crc32c_append(checksum, &length.to_le_bytes()), field.unwrap_or_default())
        });
        let [content @ .., _] = checksum.to_le_bytes();
        Self { time: (timestamp_ms as u32).to_le_bytes(), content }
    }
}
