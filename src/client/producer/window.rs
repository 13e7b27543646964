//! How many bytes a transactional producer may hold unacknowledged.
//!
//! A transaction cannot commit before all its batches have been acknowledged. Bounded by the pool alone, it would
//! outgrow what a quota or a slow link lets through within `transaction.timeout.ms`, and be aborted again and again.
//! So the window is what brokers have lately acknowledged in a sixteenth of that timeout.
//!
//! The rate is averaged over half the timeout, since a quota lets several seconds' worth through at once.
//!
//! Brokers may also be slow to answer however little they are sent. A smaller window cures nothing then, so the time that
//! the smallest one takes is not held against larger ones.

use std::time::Duration;

use crate::time::Time;

const TIMEOUT_PARTS_AVERAGED: f64 = 2.0;
const TIMEOUT_PARTS_ALLOWED: f64 = 16.0;
/// Before anything is known of the rate, the window is this part of the pool. The shards of a process share a quota,
/// and their pools are shares of `buffer.memory`.
const POOL_PARTS: usize = 128;
const FIRST_BYTES_MIN: usize = 64 << 10;
const FLOOR_BYTES_MIN: usize = 4 << 10;

pub(super) struct Window {
    timeout: Duration,
    /// Acknowledged bytes, fading with their age.
    recent_bytes: f64,
    as_of: Time,
    /// The window while the rate is unknown. It shrinks if even that is too much.
    floor_bytes: usize,
    floor_bytes_max: usize,
    /// How long a transaction takes to drain whatever its size, as far as that has been seen.
    latency: Duration,
    /// Whether a broker has throttled since the last transaction drained.
    was_throttled: bool,
}

impl Window {
    pub fn new(transaction_timeout: Duration, pool_bytes: usize) -> Self {
        let floor_bytes = (pool_bytes / POOL_PARTS).max(FIRST_BYTES_MIN);
        Self {
            timeout: transaction_timeout,
            recent_bytes: 0.0,
            as_of: Time::default(),
            floor_bytes,
            floor_bytes_max: floor_bytes,
            latency: Duration::ZERO,
            was_throttled: false,
        }
    }

    pub fn bytes(&self) -> usize {
        let earned = self.recent_bytes * TIMEOUT_PARTS_AVERAGED / TIMEOUT_PARTS_ALLOWED;
        self.floor_bytes.max(earned as usize)
    }

    /// Call once a turn.
    pub fn fade(&mut self, now: Time) {
        let elapsed = (now - self.as_of).div_duration_f64(self.timeout);
        self.recent_bytes /= 1.0 + elapsed * TIMEOUT_PARTS_AVERAGED;
        self.as_of = now;
    }

    pub fn note_acknowledged(&mut self, bytes: usize) {
        self.recent_bytes += bytes as f64;
    }

    /// What went through before a quota struck says nothing of what will now.
    pub fn note_throttled(&mut self) {
        self.was_throttled = true;
        self.recent_bytes = 0.0;
    }

    /// Notes how long the last batches of a transaction took, from the decision to end it.
    pub fn note_drained(&mut self, took: Duration) {
        if std::mem::take(&mut self.was_throttled) {
            self.latency = Duration::ZERO;
        } else if self.floor_bytes == FLOOR_BYTES_MIN {
            self.latency = took.min(self.timeout / 2);
        }
        self.latency = self.latency.min(took);
        let took = took - self.latency;
        if took > self.timeout / 4 {
            self.recent_bytes = 0.0;
            self.floor_bytes = (self.floor_bytes / 2).max(FLOOR_BYTES_MIN);
        } else if took.mul_f64(TIMEOUT_PARTS_ALLOWED) < self.timeout {
            self.floor_bytes = (self.floor_bytes * 2).min(self.floor_bytes_max);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn after_a_minute_at(bytes_per_second: usize) -> Window {
        let mut window = Window::new(Duration::from_secs(20), 128 * MIB);
        for tenth in 0..600 {
            window.fade(Time::default() + Duration::from_millis(100 * tenth));
            window.note_acknowledged(bytes_per_second / 10);
        }
        window
    }

    #[test]
    fn the_window_holds_a_sixteenth_of_the_timeout_at_the_recent_rate() {
        assert_eq!(after_a_minute_at(40 * MIB).bytes() / MIB, 50);
        assert_eq!(after_a_minute_at(1000).bytes(), MIB);
    }

    #[test]
    fn a_throttle_or_a_slow_commit_narrows_it_and_quick_commits_widen_it_again() {
        let mut window = after_a_minute_at(40 * MIB);
        window.note_throttled();
        assert_eq!(window.bytes(), MIB);
        window.note_drained(Duration::from_secs(6));
        assert_eq!(window.bytes(), MIB / 2);
        (0..3).for_each(|_| window.note_drained(Duration::from_millis(10)));
        assert_eq!(window.bytes(), MIB);
    }

    #[test]
    fn brokers_that_are_slow_at_any_size_do_not_keep_it_narrow() {
        let mut window = after_a_minute_at(1000);
        (0..8).for_each(|_| window.note_drained(Duration::from_secs(6)));
        assert_eq!(window.bytes(), FLOOR_BYTES_MIN);
        (0..8).for_each(|_| window.note_drained(Duration::from_secs(2)));
        assert_eq!(window.bytes(), MIB);
    }
}
