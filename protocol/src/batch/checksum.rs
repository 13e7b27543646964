//! CRC-32C, by whichever of two crates is the faster on this processor.

/// The checksum of `parts`, one after the other.
#[inline]
pub(super) fn crc32c<const N: usize>(parts: [&[u8]; N]) -> u32 {
    if has_slow_carryless_multiply() { by_crc_instruction(parts) } else { by_folding(parts) }
}

/// AMD's processors before Zen 4. Only AMD has SSE4a, and Zen 4 brought AVX-512.
#[inline]
fn has_slow_carryless_multiply() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("sse4a") && !is_x86_feature_detected!("avx512vl");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

fn by_crc_instruction<const N: usize>(parts: [&[u8]; N]) -> u32 {
    parts.into_iter().fold(0, crc32c::crc32c_append)
}

fn by_folding<const N: usize>(parts: [&[u8]; N]) -> u32 {
    if let [whole] = parts[..] {
        return crc_fast::crc32_iscsi(whole);
    }
    let mut digest = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc32Iscsi);
    parts.into_iter().for_each(|part| digest.update(part));
    digest.finalize() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The other tests meet only the way that their processor takes.
    #[test]
    fn both_ways_agree_at_any_length_and_alignment() {
        assert_eq!(by_crc_instruction([b"1234", b"56789"]), 0xe306_9283);
        let mut random = fastrand::Rng::with_seed(1);
        let bytes: Vec<u8> = (0..60_000).map(|_| random.u8(..)).collect();
        for len in (0..300).chain([767, 768, 24_575, 24_576, 59_000]) {
            let whole = &bytes[random.usize(..64)..][..len];
            let (head, tail) = whole.split_at(random.usize(..=len));
            let expected = by_folding([whole]);
            assert_eq!([by_crc_instruction([head, tail]), by_folding([head, tail])], [expected; 2], "{len} bytes");
        }
    }
}
