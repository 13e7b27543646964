//! Requests on their way out.

use std::io::IoSlice;
use std::rc::Rc;

use oms_protocol::frame;

use crate::pool::{Buffer, Pool};

/// Below this, holding on to the pages costs more than copying them.
const ZERO_COPY_BYTES_MIN: usize = 16 << 10;

/// A request's own bytes, and the batches that are sent from their pool buffers in between.
///
/// The frame owns those buffers, and goes back to its sender only when the request has ended and the driver has
/// dropped its references. So nothing can reuse a buffer that the kernel still reads.
#[derive(Default)]
pub(crate) struct Frame {
    pub bytes: Vec<u8>,
    pub splices: Vec<Splice>,
    is_zero_copy: bool,
    /// A copy of `bytes` that is sent in their place. One send can name only one registered region.
    pooled_bytes: Option<Buffer>,
}

pub(crate) struct Splice {
    /// Where in the frame's own bytes the records belong. Positions only grow from splice to splice.
    pub position: usize,
    /// How much of the buffer is sent.
    pub len: usize,
    pub buffer: Buffer,
}

impl Frame {
    /// Writes the size, once all else is there.
    pub(super) fn finish(&mut self) {
        let spliced_len = self.len() - self.bytes.len();
        frame::set_size(&mut self.bytes, spliced_len);
    }

    /// Marks the frame to be sent without a copy, if it is large enough. `pool` is where its batches are.
    pub fn prepare_zero_copy(&mut self, pool: &Pool) {
        self.is_zero_copy = self.len() >= ZERO_COPY_BYTES_MIN;
        self.pooled_bytes = self.is_zero_copy.then(|| pool.take(self.bytes.len())).flatten();
        if let Some(pooled) = &mut self.pooled_bytes {
            pooled.copy_from_slice(&self.bytes);
        }
    }

    pub fn is_zero_copy(&self) -> bool {
        self.is_zero_copy
    }

    /// Empties the frame for its next request, and gives its batches back.
    pub fn recycle(&mut self) -> impl Iterator<Item = Buffer> {
        self.is_zero_copy = false;
        self.pooled_bytes = None;
        self.splices.drain(..).map(|splice| splice.buffer)
    }

    pub fn len(&self) -> usize {
        self.bytes.len() + self.splices.iter().map(|splice| splice.len).sum::<usize>()
    }

    /// The frame's parts, in the order that they go on the wire.
    fn parts(&self) -> impl Iterator<Item = &[u8]> {
        let bytes = self.pooled_bytes.as_deref().unwrap_or(&self.bytes);
        let mut start = 0;
        let spliced = self.splices.iter().flat_map(move |splice| {
            let before = &bytes[std::mem::replace(&mut start, splice.position)..splice.position];
            [before, &splice.buffer[..splice.len]]
        });
        spliced.chain([&bytes[self.splices.last().map_or(0, |splice| splice.position)..]])
    }
}

/// Bytes to send. A driver owns it for as long as the kernel may read them, and they stay where they are meanwhile.
#[derive(Default)]
pub(crate) struct Outgoing {
    pub frames: Vec<Rc<Frame>>,
    /// How much of the first frame has left already.
    pub skip: usize,
}

impl Outgoing {
    /// What has yet to leave, in order. No part is empty.
    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        let mut skip = self.skip;
        self.frames.iter().flat_map(|frame| frame.parts()).filter_map(move |part| {
            let rest = part.get(skip..).filter(|rest| !rest.is_empty());
            skip = skip.saturating_sub(part.len());
            rest
        })
    }

    /// Fills `slices` with the first parts, and returns how many it filled.
    pub fn gather<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        slices.iter_mut().zip(self.parts()).map(|(slice, part)| *slice = IoSlice::new(part)).count()
    }
}
