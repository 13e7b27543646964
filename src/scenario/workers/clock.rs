//! Measures a worker's clock against the coordinator's, from the times of a question and its answer, as NTP does.
//!
//! The true offset is within half a round trip of the measured one, however unequal the two ways are.

use serde::{Deserialize, Serialize};

use crate::workload::ClockOffset;

/// Two clocks are taken to drift apart by at most one part in this many.
const DRIFT_DIVISOR: u64 = 10_000;

/// In microseconds, each on the clock of whoever noted it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Echo {
    pub asked_at: u64,
    pub received_at: u64,
    pub answered_at: u64,
}

#[derive(Debug, Default)]
pub(super) struct ClockEstimate {
    best: Option<Sample>,
    pub samples: u32,
}

#[derive(Debug, Clone, Copy)]
struct Sample {
    offset: i64,
    uncertainty: u64,
    taken_at: u64,
}

impl ClockEstimate {
    /// An old measure gives way to a worse one once drift may have made it the worse of the two.
    pub fn note(&mut self, echo: Echo, now: u64) {
        let round_trip =
            now.saturating_sub(echo.asked_at).saturating_sub(echo.answered_at.saturating_sub(echo.received_at));
        let offset =
            (echo.received_at.midpoint(echo.answered_at) as i64).saturating_sub(echo.asked_at.midpoint(now) as i64);
        let sample = Sample { offset, uncertainty: round_trip.div_ceil(2), taken_at: now };
        if self.uncertainty_micros(now).is_none_or(|uncertainty| sample.uncertainty <= uncertainty) {
            self.best = Some(sample);
        }
        self.samples = self.samples.saturating_add(1);
    }

    pub fn offset(&self) -> ClockOffset {
        ClockOffset(self.best.map_or(0, |best| best.offset))
    }

    pub fn uncertainty_micros(&self, now: u64) -> Option<u64> {
        self.best.map(|best| best.uncertainty + now.saturating_sub(best.taken_at) / DRIFT_DIVISOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With a worker that is 2 s ahead, and takes 700 µs to answer.
    fn exchange(clock: &mut ClockEstimate, asked_at: u64, there: u64, back: u64) {
        let received_at = asked_at + there + 2_000_000;
        clock.note(Echo { asked_at, received_at, answered_at: received_at + 700 }, asked_at + there + 700 + back);
    }

    #[test]
    fn the_quickest_exchange_counts_until_it_is_old() {
        let mut clock = ClockEstimate::default();
        exchange(&mut clock, 0, 9_000, 1_000);
        assert_eq!((clock.offset(), clock.uncertainty_micros(0)), (ClockOffset(2_004_000), Some(5_000)));
        exchange(&mut clock, 100_000, 400, 600);
        exchange(&mut clock, 200_000, 5_000, 1_000);
        assert_eq!(clock.offset(), ClockOffset(1_999_900));
        exchange(&mut clock, 60_000_000, 5_000, 1_000);
        assert_eq!(clock.offset(), ClockOffset(2_002_000));
    }
}
