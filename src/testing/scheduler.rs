//! Calls on virtual time.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Poll;
use std::time::Duration;

use crate::api::block_for;
use crate::client::Context;
use crate::pipeline::{Failure, PollCall, Scheduler};
use crate::time::Time;

/// In real time. It is there to end a hang.
const PATIENCE: Duration = Duration::from_secs(60);

/// Awaits each call as it begins, and holds its result back, so that calls end in an order that the seed chooses.
pub(super) struct VirtualScheduler {
    latency_max: Duration,
    results: BTreeMap<usize, (Time, Result<(), Failure>)>,
    due: BTreeSet<(Time, usize)>,
}

impl VirtualScheduler {
    pub fn new(latency_max: Duration) -> Self {
        Self { latency_max, results: BTreeMap::new(), due: BTreeSet::new() }
    }
}

impl Scheduler for VirtualScheduler {
    fn poll(
        &mut self,
        context: &mut Context,
        slot: usize,
        is_new: bool,
        poll: PollCall<'_>,
    ) -> Poll<Result<(), Failure>> {
        if is_new {
            let result = block_for(PATIENCE, std::future::poll_fn(poll));
            let result = result
                .unwrap_or_else(|| Err(Failure::permanent("the call did not return within a minute of real time")));
            // Most are quick, and a few are slow.
            let time = context.clock.now() + self.latency_max.mul_f64(context.random.f64().powi(4));
            self.results.insert(slot, (time, result));
            self.due.insert((time, slot));
        }
        let (time, result) = &self.results[&slot];
        if context.clock.reached(*time) { Poll::Ready(result.clone()) } else { Poll::Pending }
    }

    fn take_woken(&mut self, context: &mut Context, slots: &mut Vec<usize>) {
        while let Some(&(time, slot)) = self.due.first()
            && context.clock.reached(time)
        {
            self.due.pop_first();
            slots.push(slot);
        }
    }
}
