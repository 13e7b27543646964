//! Other clients' choices of partition for a key.

/// The partition, of `partitions`, that Java's default partitioner gives `key`.
#[inline]
pub fn partition_for_key(key: &[u8], partitions: u32) -> u32 {
    (murmur2(key) & 0x7fff_ffff) % partitions
}

/// The partition, of `partitions`, that librdkafka's default partitioner gives `key`.
#[inline]
pub fn partition_by_crc32(key: &[u8], partitions: u32) -> u32 {
    crc_fast::crc32_iso_hdlc(key) % partitions
}

/// The partition, of `partitions`, that librdkafka's `fnv1a` partitioner gives `key`.
#[inline]
pub fn partition_by_fnv1a(key: &[u8], partitions: u32) -> u32 {
    let hash = key.iter().fold(0x811c_9dc5_u32, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    (hash as i32).unsigned_abs() % partitions
}

/// MurmurHash2 with Kafka's seed.
#[inline]
fn murmur2(key: &[u8]) -> u32 {
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER);
        hash = hash.wrapping_mul(MULTIPLIER) ^ (word ^ word >> 24).wrapping_mul(MULTIPLIER);
    }
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MULTIPLIER);
    hash ^ hash >> 15
}
