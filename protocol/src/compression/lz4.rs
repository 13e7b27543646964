//! The LZ4 frame format around `lz4_flex`'s blocks. The crate's own frames copy through buffers that
//! they allocate.

use lz4_flex::block::{self, CompressTable};
use twox_hash::XxHash32;

use super::{Fault, ROOMY, Scratch, within};
use crate::wire::Reader;

/// The first bytes of an LZ4 frame.
pub const MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];

const VERSION_MASK: u8 = 0xc0;
const VERSION_1: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const RESERVED_OR_DICTIONARY: u8 = 0x03;
/// Set in the size of a block that is not compressed.
const STORED: u32 = 1 << 31;
const WINDOW: usize = 64 << 10;
/// Up to this size, clearing the table is much of a block's cost.
const SMALL_BLOCK_BYTES: usize = 4 << 10;

pub(super) struct Encoder {
    /// It looks matches up by five bytes, not four. On text that is both faster and smaller.
    large_table: CompressTable,
    small_table: CompressTable,
}

impl Default for Encoder {
    fn default() -> Self {
        Self { large_table: CompressTable::large(), small_table: CompressTable::small() }
    }
}

impl Encoder {
    /// Writes independent blocks of 64 KiB: the Java client reads no linked ones.
    pub(super) fn compress(&mut self, input: &[u8], output: &mut Scratch) {
        let descriptor = [VERSION_1 | INDEPENDENT_BLOCKS, 4 << 4];
        output.push(&MAGIC);
        output.push(&descriptor);
        output.push(&[descriptor_checksum(&descriptor)]);
        for chunk in input.chunks(WINDOW) {
            output.push_block(block::get_maximum_output_size(chunk.len()), |block| {
                let table =
                    if chunk.len() <= SMALL_BLOCK_BYTES { &mut self.small_table } else { &mut self.large_table };
                let length = block::compress_into_with_table(chunk, block, table).expect(ROOMY);
                if length < chunk.len() {
                    return (length, (length as u32).to_le_bytes());
                }
                block[..chunk.len()].copy_from_slice(chunk);
                (chunk.len(), (chunk.len() as u32 | STORED).to_le_bytes())
            });
        }
        output.push(&[0; 4]);
    }
}

fn descriptor_checksum(descriptor: &[u8]) -> u8 {
    (XxHash32::oneshot(0, descriptor) >> 8) as u8
}

fn require(holds: bool) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault::Corrupt) }
}

fn verify_checksum(reader: &mut Reader<'_>, covered: &[u8]) -> Result<(), Fault> {
    require(u32::from_le_bytes(reader.array()?) == XxHash32::oneshot(0, covered))
}

/// Whether the checksum of a frame's descriptor is believed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Descriptor {
    Checked,
    Unchecked,
}

pub(super) fn inflate(input: &[u8], output: &mut Scratch, bytes_max: usize, check: Descriptor) -> Result<(), Fault> {
    let mut reader = Reader::new(input);
    loop {
        inflate_frame(&mut reader, output, bytes_max, check)?;
        if reader.rest().is_empty() {
            return Ok(());
        }
    }
}

fn inflate_frame(
    reader: &mut Reader<'_>,
    output: &mut Scratch,
    bytes_max: usize,
    check: Descriptor,
) -> Result<(), Fault> {
    require(reader.array()? == MAGIC)?;
    let descriptor = reader.rest();
    let flags = reader.u8()?;
    let size_class = reader.u8()? >> 4;
    require(flags & (VERSION_MASK | RESERVED_OR_DICTIONARY) == VERSION_1 && (4..=7).contains(&size_class))?;
    let block_bytes_max = 1 << (8 + 2 * size_class);
    let content_size = if flags & CONTENT_SIZE != 0 { Some(u64::from_le_bytes(reader.array()?)) } else { None };
    let descriptor = &descriptor[..descriptor.len() - reader.rest().len()];
    require(reader.u8()? == descriptor_checksum(descriptor) || check == Descriptor::Unchecked)?;

    let frame_start = output.filled;
    loop {
        let size = u32::from_le_bytes(reader.array()?);
        if size == 0 {
            break;
        }
        let block = reader.take((size & !STORED) as usize)?;
        if flags & BLOCK_CHECKSUMS != 0 {
            verify_checksum(reader, block)?;
        }
        if size & STORED != 0 {
            within(output.filled + block.len(), bytes_max)?;
            output.push(block);
            continue;
        }
        let (earlier, spare) = output.split(block_bytes_max);
        output.filled += if flags & INDEPENDENT_BLOCKS != 0 {
            block::decompress_into(block, spare)?
        } else {
            let window = &earlier[frame_start.max(earlier.len().saturating_sub(WINDOW))..];
            block::decompress_into_with_dict(block, spare, window)?
        };
        within(output.filled, bytes_max)?;
    }

    let content = &output.filled()[frame_start..];
    if flags & CONTENT_CHECKSUM != 0 {
        verify_checksum(reader, content)?;
    }
    require(content_size.is_none_or(|size| size == content.len() as u64))
}
