//! Our own messages with their bodies compressed one by one.

use oms_protocol::compression::{Codec, Compressor};
use oms_protocol::message::{COMPRESSED, Header};
use oms_protocol::wire::Encode;

/// Writes messages whose datum is in an LZ4 frame.
pub(crate) struct BodyCompressor {
    compressor: Compressor,
    datum: Vec<u8>,
}

impl Default for BodyCompressor {
    fn default() -> Self {
        Self { compressor: Compressor::new(Codec::Lz4), datum: Vec::new() }
    }
}

impl BodyCompressor {
    /// The two parts of the value. A datum that a frame would not shrink stays as it is, with the flag clear.
    pub fn compress(&mut self, header: Header, body: &(impl Encode + ?Sized)) -> (Header, &[u8]) {
        self.datum.clear();
        body.append_to(&mut self.datum);
        match self.compressor.compress(&self.datum) {
            frame if frame.len() < self.datum.len() => (Header { flags: header.flags | COMPRESSED, ..header }, frame),
            _ => (Header { flags: header.flags & !COMPRESSED, ..header }, &self.datum),
        }
    }
}
