//! The Produce requests in flight, and the memory that they leave for the next.

use std::rc::Rc;

use crate::client::metadata::PartitionRef;
use crate::client::network::{Frame, ReplySlot};
use crate::pool::Buffer;
use crate::time::Time;

/// Memory that one request leaves for the next.
#[derive(Default)]
pub(super) struct Requests {
    pub spare: Vec<(Request, Rc<Frame>)>,
    pub returned: Vec<Option<Buffer>>,
    pub candidates: Vec<Candidate>,
}

#[derive(Default)]
pub(super) struct Request {
    pub reply_slot: ReplySlot,
    /// In the order of the frame's splices: sorted by partition.
    pub queues: Vec<usize>,
}

/// A queue whose next batch may go out. The order of fields is the order of precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Candidate {
    /// It is open, and could wait longer.
    pub is_early: bool,
    pub opened_at: Time,
    pub partition: PartitionRef,
    pub queue: usize,
    /// Of an open batch: before compression.
    pub wire_len: usize,
}
