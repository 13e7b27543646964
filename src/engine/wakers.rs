//! How a call that has ended on another thread gets its shard to poll it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Wake, Waker};

use super::lock;
use crate::client::Context;
use crate::pipeline::{Failure, PollCall, Scheduler};

/// A waker for each slot of a window, made once. The shard takes the lock once a turn.
pub(crate) struct SlotWakers {
    shared: Arc<Shared>,
    by_slot: Vec<(Arc<SlotWaker>, Waker)>,
}

struct Shared {
    woken: Mutex<Vec<usize>>,
    shard: Waker,
}

struct SlotWaker {
    slot: usize,
    /// Keeps it from being listed twice, which bounds the list.
    is_listed: AtomicBool,
    shared: Arc<Shared>,
}

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_listed.swap(true, Ordering::AcqRel) {
            lock(&self.shared.woken).push(self.slot);
            self.shared.shard.wake_by_ref();
        }
    }
}

impl SlotWakers {
    pub fn new(shard: Waker) -> Self {
        Self { shared: Arc::new(Shared { woken: Mutex::default(), shard }), by_slot: Vec::new() }
    }
}

impl Scheduler for SlotWakers {
    fn poll(&mut self, _: &mut Context, slot: usize, _: bool, poll: PollCall<'_>) -> Poll<Result<(), Failure>> {
        while self.by_slot.len() <= slot {
            let own =
                SlotWaker { slot: self.by_slot.len(), is_listed: AtomicBool::new(false), shared: self.shared.clone() };
            let own = Arc::new(own);
            self.by_slot.push((own.clone(), own.into()));
        }
        poll(&mut task::Context::from_waker(&self.by_slot[slot].1))
    }

    fn take_woken(&mut self, _: &mut Context, slots: &mut Vec<usize>) {
        if self.by_slot.is_empty() {
            return;
        }
        slots.append(&mut lock(&self.shared.woken));
        // Before they are polled, so that a wake from then on lists them again.
        slots.iter().for_each(|slot| _ = self.by_slot[*slot].0.is_listed.swap(false, Ordering::AcqRel));
    }
}
