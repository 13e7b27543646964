//! What lets records into a station: its circuit breaker, and a call's limits on how many and how often.

use std::collections::VecDeque;
use std::time::Duration;

use super::slots::Ticket;
use crate::client::Client;
use crate::control::{Breaker, TokenBucket};
use crate::pipeline::attempt;
use crate::pipeline::call::CallLimits;
use crate::pipeline::processor::Failure;
use crate::time::{Clock, Time};

/// Calls that were not made in their time are made up for within this span, so that turns need not be frequent.
const BURST: Duration = Duration::from_millis(10);

pub(super) struct Gate {
    breaker: Breaker,
    has_probe: bool,
    inside: usize,
    inside_max: usize,
    bucket: Option<TokenBucket>,
    pub queue: VecDeque<Ticket>,
}

impl Gate {
    pub fn new(limits: Option<CallLimits>) -> Self {
        Self {
            breaker: Breaker::default(),
            has_probe: false,
            inside: 0,
            inside_max: limits.map_or(usize::MAX, |limits| limits.concurrency),
            bucket: limits
                .and_then(|limits| limits.per_second)
                .map(|rate| TokenBucket::new(Time::default(), rate, BURST)),
            queue: VecDeque::new(),
        }
    }

    pub fn is_breaker_open(&self) -> bool {
        !self.breaker.is_closed()
    }

    pub fn inside(&self) -> usize {
        self.inside
    }

    /// Lets one in if it may, and returns whether that is a probe. If not, there will be a turn when one may.
    #[inline]
    pub fn enter(&mut self, clock: &mut Clock) -> Option<bool> {
        if self.inside >= self.inside_max || self.has_probe || !self.breaker.admits(clock) {
            return None;
        }
        if let Some(bucket) = &mut self.bucket {
            bucket.spill(clock.now());
            clock.reached(bucket.next_due()).then(|| bucket.take())?;
        }
        self.inside += 1;
        self.has_probe = !self.breaker.is_closed();
        Some(self.has_probe)
    }

    /// For an attempt that is given up.
    #[inline]
    pub fn leave(&mut self, is_probe: bool) {
        self.inside -= 1;
        self.has_probe &= !is_probe;
    }

    /// Attempts that began before the breaker opened say nothing new.
    #[inline]
    pub fn succeed(&mut self, is_probe: bool) {
        self.leave(is_probe);
        if is_probe || self.breaker.is_closed() {
            attempt::note_success(&mut self.breaker);
        }
    }

    /// One record that fails again and again must not hold up the other keys, so only first attempts open the breaker.
    pub fn fail(&mut self, client: &mut Client, is_probe: bool, is_first_attempt: bool, failure: &Failure) {
        self.leave(is_probe);
        if is_probe || is_first_attempt && self.breaker.is_closed() {
            attempt::note_failure(client, &mut self.breaker, failure);
        }
    }
}
