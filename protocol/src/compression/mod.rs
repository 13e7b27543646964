//! The codecs of record batches. Both directions work in memory that is kept from call to call.

mod lz4;
mod snappy;

use std::fmt;
use std::io::{self, Read};
use std::str::FromStr;

pub use lz4::MAGIC as LZ4_MAGIC;

/// A compression codec, numbered as in a batch's attributes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    /// No compression.
    None = 0,
    /// gzip.
    Gzip = 1,
    /// Snappy: written in xerial's framing, read with or without it.
    Snappy = 2,
    /// LZ4 frames.
    Lz4 = 3,
    /// Zstandard.
    Zstd = 4,
}

impl Codec {
    /// Every codec.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(crate) fn from_id(id: i16) -> Option<Self> {
        Self::ALL.get(id as usize).copied()
    }

    fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl FromStr for Codec {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let named = |codec: &Self| codec.name().eq_ignore_ascii_case(name);
        Self::ALL.into_iter().find(named).ok_or("expected none, gzip, snappy, lz4 or zstd")
    }
}

/// Compressed data that cannot be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum InflateError {
    /// The data is not what its codec writes.
    #[error("its {0} data is corrupt")]
    Corrupt(Codec),
    /// The data is larger than the reader allows.
    #[error("it inflates past the limit of {0} bytes")]
    TooLarge(usize),
}

/// Output that is zeroed once, when it grows, and not on every use.
#[derive(Debug, Default)]
struct Scratch {
    bytes: Vec<u8>,
    filled: usize,
}

impl Scratch {
    /// What is filled, and `wanted` bytes after it.
    fn split(&mut self, wanted: usize) -> (&[u8], &mut [u8]) {
        let end = self.filled + wanted;
        if self.bytes.len() < end {
            self.bytes.resize(end, 0);
        }
        let (filled, spare) = self.bytes[..end].split_at_mut(self.filled);
        (filled, spare)
    }

    fn spare(&mut self, wanted: usize) -> &mut [u8] {
        self.split(wanted).1
    }

    fn push(&mut self, bytes: &[u8]) {
        self.spare(bytes.len()).copy_from_slice(bytes);
        self.filled += bytes.len();
    }

    /// Adds a block behind its 32-bit size. `write` fills at most `size_max` bytes, and says how many.
    fn push_block(&mut self, size_max: usize, write: impl FnOnce(&mut [u8]) -> (usize, [u8; 4])) {
        let (size, block) = self.spare(4 + size_max).split_at_mut(4);
        let (length, encoded_size) = write(block);
        size.copy_from_slice(&encoded_size);
        self.filled += 4 + length;
    }

    fn filled(&self) -> &[u8] {
        &self.bytes[..self.filled]
    }
}

/// Compresses with one codec.
pub struct Compressor {
    state: State,
    output: Scratch,
}

enum State {
    None,
    Gzip(flate2::Compress),
    Snappy(Box<snap::raw::Encoder>),
    Lz4(Box<lz4::Encoder>),
    Zstd(zstd::bulk::Compressor<'static>),
}

const ROOMY: &str = "the output has the codec's worst-case size";

impl Compressor {
    /// A compressor at the codec's default level.
    pub fn new(codec: Codec) -> Self {
        let state = match codec {
            Codec::None => State::None,
            Codec::Gzip => State::Gzip(flate2::Compress::new_gzip(flate2::Compression::default(), 15)),
            Codec::Snappy => State::Snappy(Box::new(snap::raw::Encoder::new())),
            Codec::Lz4 => State::Lz4(Box::default()),
            Codec::Zstd => State::Zstd(zstd::bulk::Compressor::default()),
        };
        Self { state, output: Scratch::default() }
    }

    /// Compresses `input`. The result may be the larger of the two.
    pub fn compress<'a>(&'a mut self, input: &'a [u8]) -> &'a [u8] {
        let output = &mut self.output;
        output.filled = 0;
        match &mut self.state {
            State::None => return input,
            State::Gzip(gzip) => {
                gzip.reset();
                let spare = output.spare(input.len() + input.len() / 8 + 128);
                let status = gzip.compress(input, spare, flate2::FlushCompress::Finish).expect(ROOMY);
                assert_eq!(status, flate2::Status::StreamEnd, "{ROOMY}");
                output.filled = gzip.total_out() as usize;
            }
            State::Snappy(encoder) => snappy::compress(encoder, input, output),
            State::Lz4(encoder) => encoder.compress(input, output),
            State::Zstd(zstd) => {
                let spare = output.spare(zstd::zstd_safe::compress_bound(input.len()));
                output.filled = zstd.compress_to_buffer(input, spare).expect(ROOMY);
            }
        }
        output.filled()
    }

    /// What the last call of [`compress`](Self::compress) produced.
    pub fn compressed(&self) -> &[u8] {
        self.output.filled()
    }
}

/// Decompresses any codec, up to a limit.
pub struct Inflater {
    output: Scratch,
    bytes_max: usize,
    zstd: Option<zstd::zstd_safe::DCtx<'static>>,
}

impl Inflater {
    /// An inflater that refuses to produce more than `bytes_max` at once.
    pub fn new(bytes_max: usize) -> Self {
        Self { output: Scratch::default(), bytes_max, zstd: None }
    }

    /// Decompresses `input`, which is returned as it is under [`Codec::None`].
    pub fn inflate<'a>(&'a mut self, codec: Codec, input: &'a [u8]) -> Result<&'a [u8], InflateError> {
        let output = &mut self.output;
        let bytes_max = self.bytes_max;
        output.filled = 0;
        let read = match codec {
            Codec::None => return Ok(input),
            Codec::Gzip => read_stream(flate2::bufread::MultiGzDecoder::new(input), output, bytes_max),
            Codec::Snappy => snappy::inflate(input, output, bytes_max),
            Codec::Lz4 => lz4::inflate(input, output, bytes_max, lz4::Descriptor::Checked),
            Codec::Zstd => {
                let context = self.zstd.get_or_insert_with(zstd::zstd_safe::DCtx::create);
                // An earlier error may have left the context in the middle of a frame.
                let _ = context.reset(zstd::zstd_safe::ResetDirective::SessionOnly);
                read_stream(zstd::stream::read::Decoder::with_context(input, context), output, bytes_max)
            }
        };
        self.conclude(codec, read)
    }

    /// Decompresses LZ4 whose frames may have a wrong checksum of their descriptor.
    pub(crate) fn inflate_early_lz4(&mut self, input: &[u8]) -> Result<&[u8], InflateError> {
        self.output.filled = 0;
        let read = lz4::inflate(input, &mut self.output, self.bytes_max, lz4::Descriptor::Unchecked);
        self.conclude(Codec::Lz4, read)
    }

    fn conclude(&self, codec: Codec, read: Result<(), Fault>) -> Result<&[u8], InflateError> {
        match read {
            Ok(()) => Ok(self.output.filled()),
            Err(Fault::Corrupt) => Err(InflateError::Corrupt(codec)),
            Err(Fault::TooLarge) => Err(InflateError::TooLarge(self.bytes_max)),
        }
    }

    /// What the last call of [`inflate`](Self::inflate) decompressed.
    #[inline]
    pub fn inflated(&self) -> &[u8] {
        self.output.filled()
    }
}

/// Why a codec's reader stopped.
enum Fault {
    Corrupt,
    TooLarge,
}

impl<E: std::error::Error> From<E> for Fault {
    fn from(_: E) -> Self {
        Self::Corrupt
    }
}

fn within(length: usize, bytes_max: usize) -> Result<(), Fault> {
    if length <= bytes_max { Ok(()) } else { Err(Fault::TooLarge) }
}

fn read_stream(mut stream: impl Read, output: &mut Scratch, bytes_max: usize) -> Result<(), Fault> {
    const STEP: usize = 128 << 10;
    loop {
        let read: io::Result<usize> = stream.read(output.spare(STEP));
        match read? {
            0 => return Ok(()),
            length => output.filled += length,
        }
        within(output.filled, bytes_max)?;
    }
}
