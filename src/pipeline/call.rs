//! Calls that take time, as a window knows them. Futures, threads and wakers are supplied from outside.

use std::task::{self, Poll};
use std::time::Duration;

use super::context::{Context, Step};
use super::processor::Failure;
use crate::client;
use crate::format::Message;

/// One step's calls on one shard. Each record in the window has a `slot`, which is small and dense.
pub(crate) trait Calls {
    fn start(&mut self, slot: usize, message: &Message<'_>);

    /// False while it waits for a thread.
    fn has_begun(&self, slot: usize) -> bool;

    /// Keeps the result of a success until the slot is cleared.
    fn poll(&mut self, slot: usize, task: &mut task::Context<'_>) -> Poll<Result<(), Failure>>;

    /// Lets the user act on the result. It may be asked again.
    fn finish(&mut self, slot: usize, message: &mut Message<'_>, context: &mut Context<'_>) -> Result<(), Failure>;

    /// Drops the call or its result.
    fn clear(&mut self, slot: usize);
}

/// For one shard.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CallLimits {
    pub timeout: Duration,
    pub concurrency: usize,
    pub per_second: Option<f64>,
}

/// A part of a topology that is not interrupted.
pub(crate) enum Work {
    Steps(Vec<Box<dyn Step>>),
    Call(Box<dyn Calls>, CallLimits),
}

/// Polls one call.
pub(crate) type PollCall<'a> = &'a mut dyn FnMut(&mut task::Context<'_>) -> Poll<Result<(), Failure>>;

/// Knows which calls are worth polling, and sees to a turn when there is one.
pub(crate) trait Scheduler {
    /// `is_new` is set for the first poll of a call.
    fn poll(
        &mut self,
        context: &mut client::Context,
        slot: usize,
        is_new: bool,
        poll: PollCall<'_>,
    ) -> Poll<Result<(), Failure>>;

    /// Adds the slots whose calls may have ended. It may name others too.
    fn take_woken(&mut self, context: &mut client::Context, slots: &mut Vec<usize>);
}
