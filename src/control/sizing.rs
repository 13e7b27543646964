//! Adaptive batch sizing: small batches leave sooner, and large ones clear a backlog.

use std::time::Duration;

use crate::time::Time;

/// A backlog that has only just gone would come straight back.
const BACKLOG_MEMORY: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(crate) struct BatchSizer {
    full_until: Time,
}

impl BatchSizer {
    /// The size to aim for at a shard's `rate`. `None` means the full `batch.size`.
    pub fn bytes(&mut self, now: Time, rate: Option<f64>, has_backlog: bool) -> Option<usize> {
        if has_backlog {
            self.full_until = now + BACKLOG_MEMORY;
        }
        rate.filter(|_| now >= self.full_until).map(|rate| match rate {
            ..10_000.0 => 8 << 10,
            ..=50_000.0 => 16 << 10,
            _ => 32 << 10,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_follows_the_rate_unless_a_backlog_stands() {
        let mut sizer = BatchSizer::default();
        let now = Time::default();
        let sizes = [9_999.0, 10_000.0, 50_000.0, 50_001.0].map(|rate| sizer.bytes(now, Some(rate), false));
        assert_eq!(sizes, [8 << 10, 16 << 10, 16 << 10, 32 << 10].map(Some));
        assert_eq!([true, false].map(|has_backlog| sizer.bytes(now, Some(1.0), has_backlog)), [None, None]);
        assert_eq!(sizer.bytes(now + BACKLOG_MEMORY, Some(1.0), false), Some(8 << 10));
    }
}
