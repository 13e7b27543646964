//! When each of one producer's records is due, and how many of them never went.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{LoadPlan, Timetable};
use crate::control::{BURST, TokenBucket};
use crate::shard::Orders;
use crate::time::Time;

/// For how long after its end a schedule may go on sending what was due before.
const GRACE: Duration = Duration::from_millis(250);
/// Over how long a timetable's present rate is taken.
const RATE_WINDOW: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Pacer {
    rule: Rule,
    /// Nothing for a successor. It does not make up for its predecessor's stall, which was not the cluster's.
    not_before: Option<Time>,
    /// When the order to stop was seen.
    stopped_at: Option<Time>,
    /// Set once the end has come.
    closes_at: Option<Time>,
}

#[derive(Default)]
enum Rule {
    #[default]
    Unlimited,
    Rate(TokenBucket),
    Timetable(Turns),
}

/// One producer's records in a timetable: every `step`th.
struct Turns {
    timetable: Arc<Timetable>,
    start: Time,
    end: Time,
    /// How many records of all producers are due before the end.
    total: u64,
    step: u64,
    number: u64,
    next_due: Time,
}

impl Turns {
    /// The count decides on which side of the end a record falls, so that rounding cannot add or drop one.
    #[inline(never)]
    fn move_to(&mut self, number: u64) {
        let last_moment = Time::from_nanos(self.end.nanos().saturating_sub(1));
        let due = self.start + self.timetable.due(number);
        self.number = number;
        self.next_due = if number < self.total { due.min(last_moment) } else { due.max(self.end) };
    }

    fn count_before(&self, time: Time) -> u64 {
        self.timetable.count_before(time - self.start).saturating_sub(self.number).div_ceil(self.step)
    }
}

impl Pacer {
    /// The shard is there before the load begins, so it owes every record from the start.
    pub fn await_start(&mut self) {
        self.not_before = Some(Time::default());
    }

    pub fn stop(&mut self, now: Time) {
        self.stopped_at.get_or_insert(now);
    }

    /// Takes this turn's orders. Returns the time from which no record is due, and this producer's present rate.
    pub fn follow(&mut self, plan: &LoadPlan, now: Time, start: Time, orders: &Orders) -> (Time, Option<f64>) {
        let planned_end = plan.duration.map(|duration| start + plan.warmup + duration);
        let end = [planned_end, orders.end, self.stopped_at].into_iter().flatten().min().unwrap_or(Time::NEVER);
        let rate = match &orders.timetable {
            Some(timetable) => Some(self.follow_timetable(plan, now, start..end, timetable)),
            None => {
                self.follow_rate(plan, now, start, orders.rate);
                orders.rate
            }
        };
        if now >= end {
            self.closes_at.get_or_insert(if plan.is_schedule && rate.is_some() { now + GRACE } else { now });
        }
        (end, rate)
    }

    fn follow_rate(&mut self, plan: &LoadPlan, now: Time, start: Time, rate: Option<f64>) {
        match (rate, &mut self.rule) {
            (None, rule) => *rule = Rule::Unlimited,
            (Some(rate), Rule::Rate(bucket)) => bucket.set_rate(rate),
            (Some(rate), rule) => {
                let turn = f64::from(plan.producer) / f64::from(plan.producers());
                let first_due = start.max(self.not_before.unwrap_or(now)) + Duration::from_secs_f64(turn / rate);
                let burst = if plan.is_schedule { Duration::MAX } else { BURST };
                *rule = Rule::Rate(TokenBucket::new(first_due, rate, burst));
            }
        }
        if let Rule::Rate(bucket) = &mut self.rule {
            bucket.spill(now);
        }
    }

    fn follow_timetable(&mut self, plan: &LoadPlan, now: Time, span: Range<Time>, timetable: &Arc<Timetable>) -> f64 {
        let Range { start, end } = span;
        let step = u64::from(plan.producers());
        let number = match &self.rule {
            Rule::Timetable(turns) if turns.end == end && Arc::ptr_eq(&turns.timetable, timetable) => None,
            Rule::Timetable(turns) => Some(turns.number),
            _ => {
                let skipped = timetable.count_before(self.not_before.unwrap_or(now) - start);
                Some(skipped.div_ceil(step).saturating_mul(step).saturating_add(plan.producer.into()))
            }
        };
        if let Some(number) = number {
            let total = timetable.count_before(end - start);
            let mut turns = Turns { timetable: timetable.clone(), start, end, total, step, number, next_due: end };
            turns.move_to(number);
            self.rule = Rule::Timetable(turns);
        }
        timetable.rate_between(now - start, now - start + RATE_WINDOW) / step as f64
    }

    /// When sending is over, whatever is still due. Not known before the end has come.
    pub fn closes_at(&self) -> Option<Time> {
        self.closes_at
    }

    #[inline]
    pub fn next_due(&self, now: Time) -> Time {
        match &self.rule {
            Rule::Unlimited => now,
            Rule::Rate(bucket) => bucket.next_due(),
            Rule::Timetable(turns) => turns.next_due,
        }
    }

    #[inline]
    pub fn take(&mut self) {
        match &mut self.rule {
            Rule::Unlimited => {}
            Rule::Rate(bucket) => bucket.take(),
            Rule::Timetable(turns) => turns.move_to(turns.number + turns.step),
        }
    }

    /// How many records were due before `time`, and have not been taken.
    pub fn overdue(&self, time: Time) -> u64 {
        match &self.rule {
            Rule::Unlimited => 0,
            Rule::Rate(bucket) => bucket.tokens_before(time),
            Rule::Timetable(turns) => turns.count_before(time),
        }
    }
}
