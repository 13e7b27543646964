//! Results of calls that would block, for programs that must not.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::error::Result;

/// The result of a call that is under way. Await it on any runtime, or [`wait`](Self::wait) for it.
///
/// If it is dropped, the call may take effect or not.
#[must_use = "only this gives the result"]
pub struct Pending<T>(Pin<Box<dyn Future<Output = Result<T>> + Send>>);

impl<T: Send + 'static> Pending<T> {
    pub(crate) fn of(future: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(Box::pin(future))
    }

    /// Runs `work` on a pool of threads, which is bounded and ends those that are idle.
    pub(crate) fn in_background(work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        Self::of(blocking::unblock(work))
    }

    /// Blocks this thread until the result is known.
    pub fn wait(self) -> Result<T> {
        futures_lite::future::block_on(self)
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(context)
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Pending(..)")
    }
}
