//! Wakes a sleeping driver from another thread.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;

/// A socket pair, because both drivers can wait on a socket. Machines hold it as a plain `Waker`.
pub(crate) struct ShardWaker {
    sender: UnixStream,
    receiver: UnixStream,
    /// Spares the system call while an earlier wake-up is unanswered.
    is_pending: AtomicBool,
}

impl ShardWaker {
    pub fn new() -> io::Result<Arc<Self>> {
        let (sender, receiver) = UnixStream::pair()?;
        sender.set_nonblocking(true)?;
        receiver.set_nonblocking(true)?;
        Ok(Arc::new(Self { sender, receiver, is_pending: AtomicBool::new(false) }))
    }

    pub fn notify(&self) {
        if !self.is_pending.swap(true, Ordering::AcqRel) {
            // It can fail only because the socket is full of earlier notices.
            let _ = (&self.sender).write(&[0]);
        }
    }

    /// The socket that becomes readable.
    pub(super) fn receiver(&self) -> &UnixStream {
        &self.receiver
    }

    /// Call after draining the receiver, and before the turn that looks for the news.
    pub(super) fn answer(&self) {
        self.is_pending.swap(false, Ordering::AcqRel);
    }
}

impl Wake for ShardWaker {
    fn wake(self: Arc<Self>) {
        self.notify();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.notify();
    }
}
