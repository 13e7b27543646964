//! Wakes a sleeping driver from another thread.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;

/// A socket pair, because both drivers can wait on a socket. Machines hold it as a plain `Waker`.
pub(crate) struct ShardWaker {
    button: UnixStream,
    chime: UnixStream,
    /// Spares the system call while an earlier ring is unanswered.
    is_ringing: AtomicBool,
}

impl ShardWaker {
    pub fn new() -> io::Result<Arc<Self>> {
        let (button, chime) = UnixStream::pair()?;
        button.set_nonblocking(true)?;
        chime.set_nonblocking(true)?;
        Ok(Arc::new(Self { button, chime, is_ringing: AtomicBool::new(false) }))
    }

    pub fn notify(&self) {
        if !self.is_ringing.swap(true, Ordering::AcqRel) {
            // It can fail only because the socket is full of earlier notices.
            let _ = (&self.button).write(&[0]);
        }
    }

    /// The socket that becomes readable.
    pub(super) fn chime(&self) -> &UnixStream {
        &self.chime
    }

    /// Call after draining the chime, and before the turn that looks for the news.
    pub(super) fn answer(&self) {
        self.is_ringing.swap(false, Ordering::AcqRel);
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
