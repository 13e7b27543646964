//! Cuts a connection's input into frames.
//!
//! Reads go to a small staging area until a frame's size is known. The frame then gets a buffer of its
//! own, and the rest of it is read straight there.

use oms_protocol::frame::SIZE_LEN;

use super::Lane;
use crate::config::Config;
use crate::error::Result;
use crate::pool::{Buffer, Pool};

const STAGING_LEN: usize = 4 << 10;
const SMALL_POOL_BYTES: usize = 128 << 10;

/// Fetched records have a pool to themselves, so that they cannot crowd out a heartbeat's reply.
pub(super) struct ReplyPools {
    pub fetched: Pool,
    small: Pool,
}

impl ReplyPools {
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self { fetched: Pool::new(config.fetch_pool_bytes)?, small: Pool::new(SMALL_POOL_BYTES)? })
    }

    fn take(&self, lane: Lane, len: usize) -> Option<Buffer> {
        if matches!(lane, Lane::Fetch(_)) && len > STAGING_LEN {
            return self.fetched.take(len);
        }
        // Other replies are dropped in the turn that they arrive in, so these cannot pile up.
        Some(self.small.take(len).unwrap_or_else(|| Buffer::on_heap(len)))
    }
}

/// A frame's size is above the limit. The four bytes may say what the peer really speaks.
pub(super) struct Oversized(pub [u8; SIZE_LEN]);

/// Memory to receive into. A driver owns it for as long as the kernel may write to it.
pub(crate) struct Incoming {
    buffer: Buffer,
    filled: usize,
    is_one_frame: bool,
}

impl Incoming {
    pub fn new(buffer: Buffer) -> Self {
        Self { buffer, filled: 0, is_one_frame: false }
    }

    /// Whether the peer owes all of the space, and nothing can be done with less.
    pub fn is_one_frame(&self) -> bool {
        self.is_one_frame
    }

    /// Where the next bytes go. It stays where it is when this value is moved.
    pub fn space(&mut self) -> &mut [u8] {
        &mut self.buffer[self.filled..]
    }

    /// Notes that `bytes` of the space have been written.
    pub fn advance(&mut self, bytes: usize) {
        self.filled += bytes;
    }

    pub fn filled(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    /// Drops the first `bytes`, and moves the rest to the front.
    pub fn consume(&mut self, bytes: usize) {
        self.buffer.copy_within(bytes..self.filled, 0);
        self.filled -= bytes;
    }
}

#[derive(Default)]
pub(super) struct ReplyReader {
    /// `None` before the first receive, and while it is lent.
    staging: Option<Incoming>,
    /// The frame being read, unless it is lent.
    frame: Option<Incoming>,
    is_lent: bool,
}

impl ReplyReader {
    /// Whether a frame has begun that the pool had no room for.
    pub fn is_starved(&self) -> bool {
        self.staging.as_ref().is_some_and(|staging| staging.filled >= SIZE_LEN)
    }

    /// Where the next bytes belong. There is one receive at a time, and none while the pool is empty.
    pub fn lend(&mut self) -> Option<Incoming> {
        if self.is_lent || self.is_starved() {
            return None;
        }
        self.is_lent = true;
        let known = self.frame.take().or_else(|| self.staging.take());
        Some(known.unwrap_or_else(|| Incoming::new(Buffer::on_heap(STAGING_LEN))))
    }

    pub fn take_back(&mut self, incoming: Incoming) {
        self.is_lent = false;
        match self.staging {
            None => self.staging = Some(incoming),
            Some(_) => self.frame = Some(incoming),
        }
    }

    /// The next whole frame, without its size.
    pub fn next(&mut self, lane: Lane, len_max: usize, pools: &ReplyPools) -> Result<Option<Buffer>, Oversized> {
        if self.frame.is_none()
            && let Some(staging) = &mut self.staging
            && let Some((size, staged)) = staging.filled().split_first_chunk()
        {
            let len = u32::from_be_bytes(*size) as usize;
            if len > len_max {
                return Err(Oversized(*size));
            }
            let Some(mut buffer) = pools.take(lane, len) else { return Ok(None) };
            let moved = len.min(staged.len());
            buffer[..moved].copy_from_slice(&staged[..moved]);
            staging.consume(SIZE_LEN + moved);
            self.frame = Some(Incoming { buffer, filled: moved, is_one_frame: true });
        }
        Ok(self.frame.take_if(|frame| frame.filled == frame.buffer.len()).map(|frame| frame.buffer))
    }
}
