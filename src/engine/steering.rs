//! Has a governor set the rate of a load's job set.

use std::time::Duration;

use super::JobSet;
use crate::control::{Governor, RatePlan, TICK};
use crate::time::Time;

pub(crate) struct Steering {
    governor: Governor,
    ticked_at: Time,
}

impl Steering {
    /// Gives `load` its first rate, for a load that begins at `start`.
    pub fn begin(load: &JobSet, plan: RatePlan, members: usize, start: Time) -> Self {
        let governor = Governor::new(plan, members);
        load.set_pace(governor.pace());
        Self { governor, ticked_at: start }
    }

    pub fn until_tick(&self, now: Time) -> Duration {
        self.ticked_at + TICK - now
    }

    /// Does nothing unless a tick is due.
    pub fn tick(&mut self, load: &JobSet, live_members: usize, now: Time) {
        let elapsed = now - self.ticked_at;
        if elapsed < TICK {
            return;
        }
        self.ticked_at = now;
        // Members that have finished are not live, and the last to finish has no more to send for that.
        if load.is_whole() {
            load.set_pace(self.governor.tick(elapsed, live_members, |count| load.count(count)));
        }
    }
}
