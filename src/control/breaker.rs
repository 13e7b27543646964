//! An adaptive circuit breaker.
//!
//! It opens when the failure rate of the latest calls passes a threshold. The threshold follows what has
//! been normal of late, so a dependency that always fails a little does not trip it, and stays within
//! bounds, so one that decays slowly still does. After a pause one probe goes through: success closes the
//! breaker, failure doubles the pause.

use std::time::Duration;

use crate::time::{Clock, Time};

const WINDOW: u32 = u32::BITS;
const THRESHOLD_MIN: f64 = 0.15;
const THRESHOLD_MAX: f64 = 0.6;
/// The baseline remembers about this many calls.
const BASELINE_CALLS: f64 = 512.0;
const PAUSE_MIN: Duration = Duration::from_millis(250);
const PAUSE_MAX: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Closed,
    Open { until: Time },
    HalfOpen,
}

#[derive(Debug)]
pub(crate) struct Breaker {
    state: State,
    /// The latest calls, newest in the lowest bit. A failure is a one.
    window: u32,
    /// The failure rate over a longer past, while closed.
    baseline: f64,
    pause: Duration,
}

impl Default for Breaker {
    fn default() -> Self {
        Self { state: State::Closed, window: 0, baseline: 0.0, pause: PAUSE_MIN }
    }
}

impl Breaker {
    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// Whether a call may be made. If not, there will be a turn when one may.
    pub fn admits(&mut self, clock: &mut Clock) -> bool {
        if let State::Open { until } = self.state {
            if !clock.reached(until) {
                return false;
            }
            self.state = State::HalfOpen;
        }
        true
    }

    /// Has the next probe made at once: it is for another record, so it says something new.
    pub fn probe_now(&mut self) {
        if !self.is_closed() {
            self.state = State::HalfOpen;
        }
    }

    #[inline]
    pub fn succeeded(&mut self) {
        if !self.is_closed() {
            self.state = State::Closed;
            self.window = 0;
            self.pause = PAUSE_MIN;
        }
        self.window <<= 1;
        // Decaying for ever would end in subnormal numbers, which are slow.
        if self.baseline > 1e-6 {
            self.baseline *= 1.0 - 1.0 / BASELINE_CALLS;
        }
    }

    /// Returns whether this failure opened a closed breaker.
    pub fn failed(&mut self, now: Time) -> bool {
        let was_closed = self.is_closed();
        if was_closed {
            self.window = self.window << 1 | 1;
            self.baseline += (1.0 - self.baseline) / BASELINE_CALLS;
            if f64::from(self.window.count_ones()) / f64::from(WINDOW) <= self.threshold() {
                return false;
            }
        } else {
            self.pause = (2 * self.pause).min(PAUSE_MAX);
        }
        self.state = State::Open { until: now + self.pause };
        was_closed
    }

    fn threshold(&self) -> f64 {
        (THRESHOLD_MIN + 2.0 * self.baseline).min(THRESHOLD_MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failures_to_open(breaker: &mut Breaker) -> usize {
        1 + std::iter::repeat_with(|| breaker.failed(Time::default())).take_while(|opened| !opened).count()
    }

    fn admits_at(breaker: &mut Breaker, millis: u64) -> bool {
        let mut clock = Clock::default();
        clock.begin_turn(Time::from_nanos(millis * 1_000_000));
        breaker.admits(&mut clock)
    }

    #[test]
    fn it_opens_probes_with_growing_pauses_and_closes_by_itself() {
        let mut breaker = Breaker::default();
        assert_eq!(failures_to_open(&mut breaker), 6);
        assert!(!admits_at(&mut breaker, 249) && admits_at(&mut breaker, 250));
        breaker.failed(Time::from_nanos(250_000_000));
        assert!(!admits_at(&mut breaker, 749) && admits_at(&mut breaker, 750));
        breaker.succeeded();
        assert!(breaker.is_closed());
    }

    #[test]
    fn the_threshold_follows_the_baseline_up_to_its_bound() {
        let tolerated_after = |one_in: usize| {
            let mut breaker = Breaker::default();
            for call in 0..10_000 {
                if call % one_in == 0 {
                    assert!(!breaker.failed(Time::default()) || call < 2_000);
                } else {
                    breaker.succeeded();
                }
            }
            (0..WINDOW).for_each(|_| breaker.succeeded());
            failures_to_open(&mut breaker)
        };
        assert!((11..=14).contains(&tolerated_after(10)));
        assert_eq!(tolerated_after(2), 20);
    }
}
