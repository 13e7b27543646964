//! What the supervisor tells everyone else.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::Thread;

#[derive(Default)]
pub(super) struct Status {
    pub active_shards: AtomicUsize,
    pub is_closing: AtomicBool,
    /// Set by the supervisor before its first check.
    pub supervisor: OnceLock<Thread>,
}
