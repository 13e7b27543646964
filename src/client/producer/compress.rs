//! Compresses batches, and backs off from data that keeps proving incompressible.

use oms_protocol::compression::{Codec, Compressor};

use super::batch::Batch;
use crate::config::Config;

/// At worst, one batch in this many plus one is tried.
const SKIP_MAX: u32 = 127;

const LARGE_BATCH_BYTES: usize = 4 << 10;

/// One topic's recent luck. A small batch proves nothing about a large one, so each kind has its own.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Prospects {
    small: Skips,
    large: Skips,
}

#[derive(Debug, Default, Clone, Copy)]
struct Skips {
    skip_left: u32,
    last_skip: u32,
}

pub(super) struct BatchCompressor {
    codec: Codec,
    backs_off: bool,
    compressor: Compressor,
}

impl BatchCompressor {
    pub fn new(config: &Config) -> Self {
        Self { codec: config.codec, backs_off: config.compression_backoff, compressor: Compressor::new(config.codec) }
    }

    /// Compresses the batch in its own buffer, or leaves it uncompressed if that is no larger.
    pub fn compress(&mut self, batch: &mut Batch, prospects: &mut Prospects) {
        let Some(buffer) = batch.records.as_mut().filter(|_| self.codec != Codec::None) else { return };
        let plain_len = batch.records_len;
        let skips = if plain_len < LARGE_BATCH_BYTES { &mut prospects.small } else { &mut prospects.large };
        if skips.skip_left > 0 {
            skips.skip_left -= 1;
            return;
        }
        let compressed_len = self.compressor.compress(&buffer[..plain_len]).len();
        if compressed_len < plain_len {
            buffer[..compressed_len].copy_from_slice(self.compressor.compressed());
            batch.records_len = compressed_len;
            batch.header.codec = self.codec;
        }
        // Repeated field names shave a few percent off any data. That is not worth a pass over it, here
        // and at every reader.
        let is_futile = compressed_len > plain_len - plain_len / 16;
        if !is_futile {
            *prospects = Prospects::default();
        } else if self.backs_off {
            let skip = (2 * skips.last_skip + 1).min(SKIP_MAX);
            *skips = Skips { skip_left: skip, last_skip: skip };
        }
    }
}
