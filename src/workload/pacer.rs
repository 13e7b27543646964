//! When each of one shard's records is due, and how many of them never went.

use std::time::Duration;

use super::LoadPlan;
use crate::control::{BURST, TokenBucket};
use crate::time::Time;

/// For how long after its end a schedule may go on sending what was due before.
const GRACE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Pacer {
    /// `None` means no limit.
    bucket: Option<TokenBucket>,
    /// Nothing for a successor. It does not make up for its predecessor's stall, which was not the cluster's.
    not_before: Option<Time>,
    /// When the order to stop was seen.
    stopped_at: Option<Time>,
    /// Set once the end has come.
    closes_at: Option<Time>,
}

impl Pacer {
    /// The shard is there before the load begins, so it owes every record from the start.
    pub fn await_start(&mut self) {
        self.not_before = Some(Time::default());
    }

    pub fn stop(&mut self, now: Time) {
        self.stopped_at.get_or_insert(now);
    }

    /// Takes this turn's orders. Returns the time from which no record is due.
    pub fn follow(&mut self, plan: &LoadPlan, now: Time, start: Time, rate: Option<f64>) -> Time {
        match (rate, &mut self.bucket) {
            (None, bucket) => *bucket = None,
            (Some(rate), Some(bucket)) => bucket.set_rate(rate),
            (Some(rate), bucket) => {
                let first_due = start.max(self.not_before.unwrap_or(now)) + Duration::from_secs_f64(plan.phase / rate);
                *bucket = Some(TokenBucket::new(first_due, rate, if plan.is_schedule { Duration::MAX } else { BURST }));
            }
        }
        self.bucket.iter_mut().for_each(|bucket| bucket.spill(now));
        let planned_end = plan.duration.map_or(Time::NEVER, |duration| start + plan.warmup + duration);
        let end = planned_end.min(self.stopped_at.unwrap_or(Time::NEVER));
        if now >= end {
            self.closes_at.get_or_insert(if plan.is_schedule && rate.is_some() { now + GRACE } else { now });
        }
        end
    }

    /// When sending is over, whatever is still due. Not known before the end has come.
    pub fn closes_at(&self) -> Option<Time> {
        self.closes_at
    }

    #[inline]
    pub fn next_due(&self, now: Time) -> Time {
        self.bucket.as_ref().map_or(now, TokenBucket::next_due)
    }

    #[inline]
    pub fn take(&mut self) {
        self.bucket.iter_mut().for_each(TokenBucket::take);
    }

    /// How many records were due before `time`, and have not been taken.
    pub fn overdue(&self, time: Time) -> u64 {
        self.bucket.as_ref().map_or(0, |bucket| bucket.tokens_before(time))
    }
}
