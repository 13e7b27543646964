//! Pauses between attempts.

use super::Context;
use crate::time::Time;

/// A pause that doubles with each failure in a row. Jitter keeps shards and processes from retrying in step.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Backoff {
    failures: u32,
    until: Time,
}

impl Backoff {
    pub fn fail(&mut self, context: &mut Context) {
        let pause = context.config.backoff.saturating_mul(1 << self.failures.min(20)).min(context.config.backoff_max);
        self.until = context.clock.now() + pause.mul_f64(0.8 + 0.4 * context.random.f64());
        self.failures = self.failures.saturating_add(1);
        context.clock.wake_at(self.until);
    }

    pub fn succeed(&mut self) {
        *self = Self::default();
    }

    /// Whether the next attempt may start.
    #[inline]
    pub fn elapsed(&self, context: &mut Context) -> bool {
        context.clock.reached(self.until)
    }

    /// When the next attempt may start.
    pub fn until(&self) -> Time {
        self.until
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }
}
