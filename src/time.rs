//! Time as a value, so that state machines run as well on a virtual clock as on a real one.

use std::ops::{Add, Sub};
use std::time::Duration;

/// Nanoseconds since the Unix epoch, on a clock that never steps back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(u64);

impl Time {
    pub const NEVER: Self = Self(u64::MAX);

    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub const fn nanos(self) -> u64 {
        self.0
    }

    pub const fn micros(self) -> u64 {
        self.0 / 1_000
    }

    pub const fn millis(self) -> i64 {
        (self.0 / 1_000_000) as i64
    }

    /// The last multiple of `step` that is not after this. A step of zero changes nothing.
    pub fn round_down(self, step: Duration) -> Self {
        Self(self.0 - self.0.checked_rem(step.as_nanos() as u64).unwrap_or(0))
    }

    /// The first multiple of `step` that is not before this. A step of zero changes nothing.
    pub fn round_up(self, step: Duration) -> Self {
        let rounded = self.round_down(step);
        if rounded == self { self } else { rounded + step }
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

/// Zero if `earlier` is in fact later.
impl Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// The time of one turn, and the earliest time at which anyone wants the next.
///
/// Asking whether a deadline has come also books a turn for it, so a timer cannot be forgotten.
#[derive(Debug, Default)]
pub(crate) struct Clock {
    now: Time,
    next_turn: Time,
}

impl Clock {
    pub fn begin_turn(&mut self, now: Time) {
        *self = Self { now, next_turn: Time::NEVER };
    }

    #[inline]
    pub fn now(&self) -> Time {
        self.now
    }

    /// Whether `deadline` has come. If not, there will be a turn when it does.
    #[inline]
    pub fn reached(&mut self, deadline: Time) -> bool {
        if deadline > self.now {
            self.wake_at(deadline);
        }
        deadline <= self.now
    }

    #[inline]
    pub fn wake_at(&mut self, time: Time) {
        self.next_turn = self.next_turn.min(time);
    }

    /// Asks for another turn without a pause.
    pub fn again(&mut self) {
        self.wake_at(self.now);
    }

    pub fn next_turn(&self) -> Time {
        self.next_turn
    }
}

/// Runs `work`, and returns with its result the earliest turn that it booked. That turn is then the caller's to book,
/// in an [`Agenda`](crate::agenda::Agenda) that remembers whose it is.
#[inline]
pub(crate) fn with_bookings<C: AsMut<Clock>, T>(holder: &mut C, work: impl FnOnce(&mut C) -> T) -> (T, Time) {
    let others = std::mem::replace(&mut holder.as_mut().next_turn, Time::NEVER);
    let result = work(holder);
    (result, std::mem::replace(&mut holder.as_mut().next_turn, others))
}

/// A duration as Kafka's requests carry it.
pub(crate) fn wire_millis(span: Duration) -> i32 {
    span.as_millis().try_into().unwrap_or(i32::MAX)
}
