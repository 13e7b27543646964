//! How long a batch stays open.
//!
//! `linger.ms` is the most. A batch leaves at the last tick before it has passed, so that one wake-up serves all the
//! brokers whose batches are due at about the same time.

use std::time::Duration;

use crate::time::Time;

/// While the pool is empty, no records arrive, so a batch that leaves after its usual linger leaves nearly
/// empty. It waits this much longer for acknowledgements to free the pool.
const STARVED_LINGER: Duration = Duration::from_millis(100);
const TICK_MAX: Duration = Duration::from_millis(1);

pub(super) struct Linger {
    configured: Duration,
    /// What applies, as of the last [`review`](Self::review).
    current: Duration,
    tick: Duration,
    backdated_to: Option<Time>,
    /// Batches that were opened by this time are due, however long they have lingered.
    pub ended_through: Option<Time>,
    /// The last request for a buffer failed.
    pub is_starved: bool,
    pub is_flushing: bool,
}

impl Linger {
    pub fn new(configured: Duration) -> Self {
        let tick = (configured / 4).min(TICK_MAX);
        Self {
            configured,
            current: configured,
            tick,
            backdated_to: None,
            ended_through: None,
            is_starved: false,
            is_flushing: false,
        }
    }

    pub fn tick(&self) -> Duration {
        self.tick
    }

    /// Holds until the next [`review`](Self::review).
    pub fn backdate(&mut self, time: Time) {
        self.backdated_to = Some(time);
    }

    /// What a batch that is opened now counts as its opening. Records that are later than a tick get no more
    /// credit: a sender that has fallen behind needs large batches to catch up.
    pub fn opening_time(&self, now: Time) -> Time {
        let earliest = Time::from_nanos(now.nanos().saturating_sub(self.tick.as_nanos() as u64));
        self.backdated_to.map_or(now, |time| time.clamp(earliest, now))
    }

    pub fn deadline(&self, opened_at: Time) -> Time {
        if Some(opened_at) <= self.ended_through {
            return opened_at;
        }
        (opened_at + self.current).round_down(self.tick)
    }

    /// Call once a turn. `can_acknowledgements_help` says that sealed batches hold a good part of the pool.
    /// Returns whether deadlines have become earlier.
    pub fn review(&mut self, can_acknowledgements_help: bool) -> bool {
        self.backdated_to = None;
        let linger = match (self.is_flushing, self.is_starved) {
            (false, false) => self.configured,
            (false, true) if can_acknowledgements_help => self.configured + STARVED_LINGER,
            // Either asked for, or the open batches hold the pool and only sending them frees it.
            _ => Duration::ZERO,
        };
        std::mem::replace(&mut self.current, linger) > linger
    }
}
