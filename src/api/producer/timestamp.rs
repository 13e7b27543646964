//! The time of sending, for records that name no other.
//!
//! The precise clock costs a small record a quarter of its time. So a thread that sends very many in one millisecond
//! reads it for only some of them, and checks the kernel's coarse clock for the rest.

use std::time::Duration;

/// This many records in each millisecond have a reading of their own.
const EXACT_RECORDS: u32 = 64;
/// After them, this many share one, unless the coarse clock has moved: it shows that the thread has paused.
const RECORDS_PER_READING: u32 = 16;

#[derive(Default)]
pub(super) struct Timestamps {
    last_ms: i64,
    /// How many records have had `last_ms`.
    records: u32,
    /// The coarse clock, as of just before the last reading.
    coarse: Duration,
}

impl Timestamps {
    #[inline]
    pub fn next_ms(&mut self, coarse: Duration, precise_ms: impl FnOnce() -> i64) -> i64 {
        self.records += 1;
        if self.records <= EXACT_RECORDS || self.records.is_multiple_of(RECORDS_PER_READING) || coarse != self.coarse {
            self.coarse = coarse;
            let now_ms = precise_ms();
            if now_ms != self.last_ms {
                self.last_ms = now_ms;
                self.records = 1;
            }
        }
        self.last_ms
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_few_records_after_a_burst_and_within_its_tick_have_an_old_time() {
        for burst in 1..200 {
            for tick in [0, 4] {
                let mut timestamps = Timestamps::default();
                (0..burst).for_each(|_| assert_eq!(timestamps.next_ms(Duration::ZERO, || 1), 1));
                let old = (0..100).filter(|_| timestamps.next_ms(Duration::from_millis(tick), || 2) == 1).count();
                let old_max = if burst < EXACT_RECORDS || tick > 0 { 0 } else { RECORDS_PER_READING - 1 };
                assert!(old <= old_max as usize, "{old} after {burst}");
            }
        }
    }
}
