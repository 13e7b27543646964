//! What generated records hold, and which keys they have.

use std::convert::Infallible;
use std::ops::{Range, RangeInclusive};

use oms_protocol::wire::{Encode, Writer};
use rand_distr::{Distribution, Zipf};
use serde::{Deserialize, Serialize};

use crate::format::document::Document;

/// Small enough to stay in the first-level cache.
pub(super) const NOISE_BYTES: usize = 8 << 10;
pub(crate) const RECORD_BYTES_MAX: usize = 1 << 30;
pub(super) const ZIPF_EXPONENTS: RangeInclusive<f64> = 0.0..=10.0;

/// `N` or `A..B`.
pub(crate) fn parse_sizes(text: &str) -> Result<RangeInclusive<usize>, &'static str> {
    let (least, most) = text.split_once("..").unwrap_or((text, text));
    match (least.trim().parse(), most.trim_start_matches('=').trim().parse()) {
        (Ok(least), Ok(most)) if least <= most && most <= RECORD_BYTES_MAX => Ok(least..=most),
        _ => Err("write a number of bytes, or a range such as 100..5000, up to 1 GiB"),
    }
}

/// Zipf's exponent, or `None` for `uniform`.
pub(crate) fn parse_key_distribution(text: &str) -> Result<Option<f64>, &'static str> {
    match (text, text.strip_prefix("zipf:").and_then(|exponent| exponent.parse().ok())) {
        ("uniform", _) => Ok(None),
        ("zipf", _) => Ok(Some(1.0)),
        (_, Some(exponent)) if ZIPF_EXPONENTS.contains(&exponent) => Ok(Some(exponent)),
        _ => Err("write uniform, zipf, or zipf with an exponent from 0 to 10, such as zipf:1.2"),
    }
}

/// The content of one record.
pub(super) enum Content<'a> {
    /// Random bytes at the speed of a copy: a stretch of a small random pool, masked by a random word.
    /// The mask keeps stretches that overlap from matching, so a codec saves only the `padding` at the end.
    Noise {
        pool: &'a [u8],
        len: usize,
        padding: usize,
        seed: u64,
    },
    Given(&'a [u8]),
}

impl Encode for Content<'_> {
    #[inline(always)]
    fn encoded_len(&self) -> usize {
        match self {
            Self::Noise { len, .. } => *len,
            Self::Given(bytes) => bytes.len(),
        }
    }

    #[inline(always)]
    fn encode(&self, out: &mut Writer<'_>) {
        match *self {
            Self::Noise { pool, len, padding, seed } => {
                let (noise, rest) = out.reserve(len).split_at_mut(len - padding);
                fill_with_noise(noise, pool, seed);
                if !rest.is_empty() {
                    rest.fill(b' ');
                }
            }
            Self::Given(bytes) => out.reserve(bytes.len()).copy_from_slice(bytes),
        }
    }
}

#[inline(always)]
fn fill_with_noise(out: &mut [u8], pool: &[u8], mask: u64) {
    // For a few blocks, the call costs more than wider registers save.
    #[cfg(target_arch = "x86_64")]
    if out.len() > 256 && is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(out: &mut [u8], pool: &[u8], mask: u64) {
            mask_stretches(out, pool, mask);
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(out, pool, mask) };
    }
    mask_stretches(out, pool, mask);
}

#[inline(always)]
fn mask_stretches(out: &mut [u8], pool: &[u8], mut mask: u64) {
    for stretch in out.chunks_mut(NOISE_BYTES) {
        let source = &pool[(mask >> 32) as usize % NOISE_BYTES..];
        let sources = source.as_chunks().0;
        let (blocks, tail) = stretch.as_chunks_mut();
        blocks.iter_mut().zip(sources).for_each(|(block, source)| *block = masked(source, mask));
        mask = mask.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
        let last = masked(&sources[0], mask);
        let tail_len = tail.len();
        match stretch.last_chunk_mut() {
            // Writing some bytes twice is cheaper than a copy whose length varies.
            Some(block) => *block = last,
            None => stretch.copy_from_slice(&last[..tail_len]),
        }
    }
}

#[inline(always)]
fn masked(source: &[u8; 32], mask: u64) -> [u8; 32] {
    let mut block = *source;
    for word in block.as_chunks_mut().0 {
        *word = (u64::from_ne_bytes(*word) ^ mask).to_ne_bytes();
    }
    block
}

/// Ready-made contents, such as the lines of a payload file. There is at least one.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "super::serialized::PayloadsData", into = "super::serialized::PayloadsData")]
pub(crate) struct Payloads {
    text: Vec<u8>,
    lines: Vec<Range<u32>>,
}

impl Payloads {
    pub const BYTES_MAX: usize = 256 << 20;

    /// One payload, which is all of `bytes`.
    pub fn whole(bytes: Vec<u8>) -> Result<Self, &'static str> {
        let length = bytes.len();
        Self::from_lengths(bytes, &[length])
    }

    /// `count` payloads, each of which is random up to `random_ratio` of its length, and zeros from there on.
    pub fn randomized(
        count: usize,
        sizes: RangeInclusive<usize>,
        random_ratio: f64,
        seed: u64,
    ) -> Result<Self, &'static str> {
        if sizes.is_empty() {
            return Err("has no payloads");
        }
        // A short payload still takes its place in the index.
        if count.saturating_mul(size_of::<Range<u32>>().max(*sizes.end())) > Self::BYTES_MAX {
            return Err("is larger than 256 MiB");
        }
        let mut random = fastrand::Rng::with_seed(seed);
        let lengths = Vec::from_iter((0..count).map(|_| random.usize(sizes.clone())));
        let mut pool = Self::from_lengths(vec![0; lengths.iter().sum()], &lengths)?;
        for line in &pool.lines {
            let random_bytes = ((line.len() as f64 * random_ratio) as usize).min(line.len());
            random.fill(&mut pool.text[line.start as usize..][..random_bytes]);
        }
        Ok(pool)
    }

    /// `text` is the payloads, one after another with nothing between them.
    pub(super) fn from_lengths(text: Vec<u8>, lengths: &[usize]) -> Result<Self, &'static str> {
        if text.len() > Self::BYTES_MAX {
            return Err("is larger than 256 MiB");
        }
        if lengths.iter().try_fold(0_usize, |sum, length| sum.checked_add(*length)) != Some(text.len()) {
            return Err("is not as long as its payloads");
        }
        let mut lines = Vec::with_capacity(lengths.len());
        let mut start = 0;
        for length in lengths {
            lines.push(start as u32..(start + length) as u32);
            start += length;
        }
        if lines.is_empty() { Err("has no payloads") } else { Ok(Self { text, lines }) }
    }

    /// Blank lines, line ends and a byte order mark are no part of any payload. The error is what is wrong.
    pub fn parse(text: Vec<u8>) -> Result<Self, &'static str> {
        if text.len() > Self::BYTES_MAX {
            return Err("is larger than 256 MiB");
        }
        if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
            return Err("is in UTF-16");
        }
        let mut lines = Vec::new();
        let mut start = if text.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 };
        for line in text[start..].split(|byte| matches!(byte, b'\n' | b'\r')) {
            if !line.trim_ascii().is_empty() {
                lines.push(start as u32..(start + line.len()) as u32);
            }
            start += line.len() + 1;
        }
        if lines.is_empty() { Err("has no payloads") } else { Ok(Self { text, lines }) }
    }

    /// The error is the number of the first line that is no JSON document, and what is wrong with it.
    pub fn check_json(&self) -> Result<(), (usize, String)> {
        let mut index = Default::default();
        self.lines.iter().try_for_each(|line| {
            let (before, rest) = self.text.split_at(line.start as usize);
            let number = || before.iter().filter(|byte| **byte == b'\n').count() + 1;
            Document::json(&rest[..line.len()], &mut index).map(drop).map_err(|flaw| (number(), flaw.to_string()))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.lines.iter().map(|line| &self.text[line.start as usize..line.end as usize])
    }

    pub fn total_bytes(&self) -> usize {
        self.text.len()
    }

    pub fn mean_bytes(&self) -> usize {
        self.text.len() / self.lines.len()
    }

    #[inline(always)]
    pub(super) fn draw(&self, random: &mut fastrand::Rng) -> &[u8] {
        let line = &self.lines[random.usize(..self.lines.len())];
        &self.text[line.start as usize..line.end as usize]
    }
}

/// Which keys records have.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(try_from = "super::serialized::KeysData", into = "super::serialized::KeysData")]
pub(crate) enum Keys {
    #[default]
    None,
    /// This many, all as likely.
    Uniform(u64),
    /// This many, each in its turn.
    RoundRobin(u64),
    /// `law` does not tell what it was made from, so that is kept beside it.
    Zipf { law: Zipf<f64>, count: u64, exponent: f64 },
}

impl Keys {
    /// The key of rank `n` is drawn in proportion to `1 / n^exponent`. Without an exponent, all are alike.
    pub fn new(count: u64, exponent: Option<f64>) -> Self {
        match exponent.and_then(|exponent| Some((Zipf::new(count as f64, exponent).ok()?, exponent))) {
            _ if count == 0 => Self::None,
            Some((law, exponent)) => Self::Zipf { law, count, exponent },
            None => Self::Uniform(count),
        }
    }

    /// From zero, which is the hottest. `counter` is the number of the record.
    #[inline(always)]
    pub(super) fn draw(&self, counter: u64, random: &mut fastrand::Rng) -> Option<u64> {
        match self {
            Self::None => None,
            Self::Uniform(count) => Some(random.u64(..*count)),
            Self::RoundRobin(count) => Some(counter % count),
            Self::Zipf { law, .. } => Some(law.sample(&mut Adapter(random.fork())) as u64 - 1),
        }
    }
}

/// Lets `rand_distr` draw from the generator's own stream.
struct Adapter(fastrand::Rng);

impl rand_core::TryRng for Adapter {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(self.0.u32(..))
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.0.u64(..))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.0.fill(bytes);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zipf_keys_fall_off_with_their_rank() {
        let keys = Keys::new(100, Some(1.0));
        let mut random = fastrand::Rng::with_seed(1);
        let mut draws = [0.0_f64; 100];
        (0..100_000).for_each(|_| draws[keys.draw(0, &mut random).unwrap() as usize] += 1.0);
        let harmonic: f64 = (1..=100).map(|rank| 1.0 / f64::from(rank)).sum();
        for rank in [1, 2, 10] {
            let expected = 100_000.0 / harmonic / rank as f64;
            assert!((draws[rank - 1] / expected - 1.0).abs() < 0.06, "rank {rank}: {}", draws[rank - 1]);
        }
    }

    #[test]
    fn round_robin_keys_follow_the_counter() {
        let mut random = fastrand::Rng::with_seed(1);
        let keys = [0, 1, 2, 3, 7].map(|counter| Keys::RoundRobin(3).draw(counter, &mut random).unwrap());
        assert_eq!(keys, [0, 1, 2, 0, 1]);
    }

    #[test]
    fn a_randomized_payload_ends_in_zeros() {
        let pool = Payloads::randomized(3, 100..=100, 0.25, 1).unwrap();
        let payloads = Vec::from_iter(pool.iter());
        assert!(payloads.iter().all(|payload| payload[21..25] != [0; 4] && payload[25..] == [0; 75]));
        assert!(payloads.len() == 3 && payloads[0] != payloads[1]);
        assert_eq!(Payloads::randomized(usize::MAX, 0..=0, 0.5, 1).unwrap_err(), "is larger than 256 MiB");
        assert_eq!(Payloads::randomized(0, 1..=1, 0.5, 1).unwrap_err(), "has no payloads");
    }

    #[test]
    fn a_payload_file_may_come_from_windows() {
        let payloads = Payloads::parse(b"\xef\xbb\xbfone\r\n\r\n two\r\n  \r\nthree".into()).unwrap();
        let lines = payloads.lines.iter().map(|line| &payloads.text[line.start as usize..line.end as usize]);
        assert_eq!(lines.collect::<Vec<_>>(), [&b"one"[..], b" two", b"three"]);
        assert_eq!(Payloads::parse(b"\n \n".into()).unwrap_err(), "has no payloads");
        assert_eq!(Payloads::parse(b"\xff\xfeo\0".into()).unwrap_err(), "is in UTF-16");
    }
}
