//! The codecs, against other implementations of their frames.

use std::io::{Read, Write};

use fastrand::Rng;
use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use oms_protocol::compression::{Codec, Compressor, InflateError, Inflater};
use proptest::prelude::*;
use proptest::sample::select;

use crate::{memory, seeded};

const BLOCK: usize = 64 << 10;
const COMPRESSING: [Codec; 4] = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

/// Data is described rather than drawn byte by byte, so that a failing case is short to print.
#[derive(Debug, Clone, Copy)]
pub struct Data {
    pub length: usize,
    /// The share of runs that repeat earlier ones. Without any, every block is stored as it is.
    pub repeat_percent: u8,
    pub seed: u64,
}

impl Data {
    pub fn bytes(self) -> Vec<u8> {
        let mut rng = Rng::with_seed(self.seed);
        let mut bytes = Vec::new();
        while bytes.len() < self.length {
            let end = bytes.len();
            let run = rng.usize(1..100);
            if end > run && rng.u8(..100) < self.repeat_percent {
                let start = rng.usize(end.saturating_sub(BLOCK)..end - run);
                bytes.extend_from_within(start..start + run);
            } else {
                bytes.resize(end + run, 0);
                rng.fill(&mut bytes[end..]);
            }
        }
        bytes.truncate(self.length);
        bytes
    }
}

prop_compose! {
    fn data()(
        length in prop_oneof![0..3_usize, 0..2_000_usize, BLOCK - 1..=BLOCK + 1, BLOCK..5 * BLOCK],
        repeat_percent in select(&[0, 50, 95][..]),
        seed: u64,
    ) -> Data {
        Data { length, repeat_percent, seed }
    }
}

pub fn compress(codec: Codec, input: &[u8]) -> Vec<u8> {
    Compressor::new(codec).compress(input).to_vec()
}

fn inflate(codec: Codec, input: &[u8], bytes_max: usize) -> Result<Vec<u8>, InflateError> {
    Inflater::new(bytes_max).inflate(codec, input).map(<[u8]>::to_vec)
}

pub fn lz4_flex_frame(info: FrameInfo, input: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(input).unwrap();
    encoder.finish().unwrap()
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn lz4_flex_reads_our_frames(data in data()) {
        let input = data.bytes();
        let mut output = Vec::new();
        FrameDecoder::new(&compress(Codec::Lz4, &input)[..]).read_to_end(&mut output)?;
        prop_assert!(output == input);
    }

    #[test]
    fn we_read_lz4_flex_frames_with_any_options(
        data in data(),
        block_size in select(&[BlockSize::Max64KB, BlockSize::Max256KB, BlockSize::Max1MB, BlockSize::Max4MB][..]),
        block_mode in select(&[BlockMode::Independent, BlockMode::Linked][..]),
        block_checksums: bool,
        content_checksum: bool,
        content_size: bool,
    ) {
        let input = data.bytes();
        let info = FrameInfo::new()
            .block_size(block_size)
            .block_mode(block_mode)
            .block_checksums(block_checksums)
            .content_checksum(content_checksum)
            .content_size(content_size.then_some(input.len() as u64));
        prop_assert!(inflate(Codec::Lz4, &lz4_flex_frame(info, &input), input.len())? == input);
    }

    #[test]
    fn every_codec_round_trips_with_its_memory_reused(codec in select(&Codec::ALL[..]), inputs in [data(), data()]) {
        let mut compressor = Compressor::new(codec);
        let mut inflater = Inflater::new(1 << 20);
        for input in inputs.map(Data::bytes) {
            prop_assert!(inflater.inflate(codec, compressor.compress(&input))? == input);
        }
    }

    #[test]
    fn raw_snappy_is_read(data in data()) {
        let input = data.bytes();
        prop_assert!(inflate(Codec::Snappy, &snap::raw::Encoder::new().compress_vec(&input)?, input.len())? == input);
    }

    #[test]
    fn the_inflate_limit_is_exact(codec in select(&COMPRESSING[..]), data in data()) {
        prop_assume!(data.length > 0);
        let compressed = compress(codec, &data.bytes());
        prop_assert_eq!(inflate(codec, &compressed, data.length)?.len(), data.length);
        let one_short = data.length - 1;
        prop_assert_eq!(inflate(codec, &compressed, one_short).err(), Some(InflateError::TooLarge(one_short)));
    }
}

#[test]
fn our_lz4_frames_start_as_those_of_the_java_client() {
    assert_eq!(compress(Codec::Lz4, b"records")[..7], [0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82]);
}

#[test]
fn linked_lz4_frames_are_read_one_after_another() {
    let input = Data { length: 3 * BLOCK, repeat_percent: 95, seed: 1 }.bytes();
    let info = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Linked).content_checksum(true);
    assert!(inflate(Codec::Lz4, &lz4_flex_frame(info, &input).repeat(2), 6 * BLOCK).unwrap() == input.repeat(2));
}

#[test]
fn an_lz4_frame_with_checksums_notices_any_flipped_bit() {
    let input = Data { length: 300, repeat_percent: 50, seed: 1 }.bytes();
    let frame = lz4_flex_frame(FrameInfo::new().block_checksums(true).content_checksum(true), &input);
    let mut inflater = Inflater::new(1 << 20);
    for bit in 0..frame.len() * 8 {
        let mut damaged = frame.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(inflater.inflate(Codec::Lz4, &damaged), Err(InflateError::Corrupt(Codec::Lz4)), "bit {bit}");
    }
}

#[test]
fn cut_data_never_passes_for_whole_and_leaves_the_inflater_usable() {
    let input = Data { length: 300, repeat_percent: 50, seed: 1 }.bytes();
    let mut inflater = Inflater::new(1 << 20);
    for codec in COMPRESSING {
        let compressed = compress(codec, &input);
        for length in 0..compressed.len() {
            // Xerial's framing has no end mark, so a cut before the first block reads as no data.
            let cut = inflater.inflate(codec, &compressed[..length]);
            assert!(matches!(cut, Err(InflateError::Corrupt(_)) | Ok([])), "{codec} cut at {length}");
            assert_eq!(inflater.inflate(codec, &compressed), Ok(&input[..]), "{codec} after a cut at {length}");
        }
    }
}

#[test]
fn data_that_inflates_far_past_the_limit_is_refused_in_little_memory() {
    let zeros = vec![0; 8 << 20];
    let raw_snappy = (Codec::Snappy, snap::raw::Encoder::new().compress_vec(&zeros).unwrap());
    for (codec, compressed) in COMPRESSING.map(|codec| (codec, compress(codec, &zeros))).into_iter().chain([raw_snappy])
    {
        let inflated = memory::capped(1 << 20, || inflate(codec, &compressed, BLOCK));
        assert_eq!(inflated, Err(InflateError::TooLarge(BLOCK)), "{codec}");
    }
}
