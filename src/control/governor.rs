//! The rate of a whole process: what it should be, and each shard's share of it.
//!
//! The governor sees only the shards' counters, once per [`TICK`](super::TICK). It has no clock.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::Serialize;

use super::feedback::{Feedback, Pid, Step};
use crate::stats::Count;

/// For how long a sender makes up for time that it was held up, unless its rate is a schedule.
pub(crate) const BURST: Duration = Duration::from_millis(100);

pub(crate) const RATE_MAX: f64 = 1e12;
const DEFAULT_RATE_PER_SHARD: f64 = 50_000.0;
const DEFAULT_RATE_MIN_PER_SHARD: f64 = 1_000.0;
const DEFAULT_LATENCY_TARGET: Duration = Duration::from_millis(50);

/// How far the total may run over the target, and by how much all shares are then cut.
const OVERRUN: f64 = 0.1;
const ERROR_RATE_MAX: f64 = 0.001;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RateControl {
    #[default]
    Fixed,
    Step,
    Pid,
}

/// Rates are records per second, over all shards.
#[derive(Debug, Clone)]
pub(crate) struct RatePlan {
    pub control: RateControl,
    pub start: f64,
    pub bounds: RangeInclusive<f64>,
    /// For the mean of queue time plus broker time.
    pub latency_target: Duration,
    pub bytes_per_second_max: Option<f64>,
}

impl RatePlan {
    /// As fast as the default latency target allows.
    pub fn following_latency(shards: usize) -> Self {
        Self {
            control: RateControl::Pid,
            start: DEFAULT_RATE_PER_SHARD * shards as f64,
            bounds: DEFAULT_RATE_MIN_PER_SHARD * shards as f64..=RATE_MAX,
            latency_target: DEFAULT_LATENCY_TARGET,
            bytes_per_second_max: None,
        }
    }

    pub fn fixed(rate: f64) -> Self {
        Self {
            control: RateControl::Fixed,
            start: rate,
            bounds: rate..=rate,
            latency_target: Duration::MAX,
            bytes_per_second_max: None,
        }
    }
}

/// What the governor has decided so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub(crate) struct Pace {
    pub mode: RateControl,
    pub target_per_second: f64,
    pub increases: u64,
    pub decreases: u64,
    /// Times that all shares were cut because the total ran over the target.
    pub cuts: u64,
    /// Each shard's rate.
    #[serde(skip)]
    pub share: f64,
    /// Whether only the lower bound keeps the rate from falling.
    #[serde(skip)]
    pub is_at_minimum: bool,
}

pub(crate) struct Governor {
    plan: RatePlan,
    rule: Option<Rule>,
    pace: Pace,
    last: Reading,
    /// For how long records have waited while none was acknowledged.
    silence: Duration,
    /// Records sent beyond those that the target has made due. Below zero while the shards are behind.
    surplus: f64,
    is_cutting: bool,
}

enum Rule {
    Step(Step),
    Pid(Pid),
}

/// The totals that the governor goes by.
#[derive(Debug, Clone, Copy, Default)]
struct Reading {
    submitted: u64,
    acknowledged: u64,
    latency_micros: u64,
    batches: u64,
    retries: u64,
    /// Records that ended without an acknowledgement.
    given_up: u64,
    bytes_sent: u64,
}

impl Reading {
    fn of(count: impl Fn(Count) -> u64) -> Self {
        Self {
            submitted: count(Count::Submitted),
            acknowledged: count(Count::Acknowledged),
            latency_micros: count(Count::QueueMicros).wrapping_add(count(Count::BrokerMicros)),
            batches: count(Count::BatchesSealed),
            retries: count(Count::BatchRetries),
            given_up: count(Count::Failed) + count(Count::Unknown),
            bytes_sent: count(Count::BytesSent),
        }
    }
}

impl Governor {
    pub fn new(plan: RatePlan, shards: usize) -> Self {
        let rule = match plan.control {
            RateControl::Fixed => None,
            RateControl::Step => Some(Rule::Step(Step::default())),
            RateControl::Pid => Some(Rule::Pid(Pid::default())),
        };
        let mode = plan.control;
        let share = plan.start / shards as f64;
        let pace = Pace { mode, target_per_second: plan.start, share, ..Pace::default() };
        Self { plan, rule, pace, last: Reading::default(), silence: Duration::ZERO, surplus: 0.0, is_cutting: false }
    }

    pub fn pace(&self) -> Pace {
        self.pace
    }

    /// `elapsed` is the true time since the last tick, and `count` gives the shards' totals.
    pub fn tick(&mut self, elapsed: Duration, live_shards: usize, count: impl Fn(Count) -> u64) -> Pace {
        let reading = Reading::of(count);
        let live_shards = live_shards.max(1) as f64;
        self.watch_total(elapsed, live_shards, &reading);
        self.adapt(elapsed, &reading);
        self.last = reading;
        self.pace.share = self.pace.target_per_second / live_shards * if self.is_cutting { 1.0 - OVERRUN } else { 1.0 };
        self.pace
    }

    /// Catching up is not running over: only records that were never due count, as when a shard wakes to find
    /// that others have sent its share. The cut lasts until they are paid back, so the run's mean rate holds.
    fn watch_total(&mut self, elapsed: Duration, live_shards: f64, reading: &Reading) {
        let target = self.pace.target_per_second;
        self.surplus += reading.submitted.saturating_sub(self.last.submitted) as f64 - target * elapsed.as_secs_f64();
        if self.rule.is_some() {
            self.surplus = self.surplus.max(-target * BURST.as_secs_f64());
        }
        // Against one second's worth. Each shard may be one whole record ahead.
        let allowance = if self.is_cutting { 0.0 } else { OVERRUN * target + live_shards };
        let was_cutting = std::mem::replace(&mut self.is_cutting, self.surplus > allowance);
        self.pace.cuts += u64::from(self.is_cutting && !was_cutting);
    }

    fn adapt(&mut self, elapsed: Duration, reading: &Reading) {
        let rate = self.pace.target_per_second;
        let wished = match (self.feedback(elapsed, reading), &mut self.rule) {
            (Some(feedback), Some(Rule::Step(step))) => step.next_rate(rate, feedback),
            (Some(feedback), Some(Rule::Pid(pid))) => pid.next_rate(rate, feedback),
            _ => return,
        };
        let affordable = self.plan.bytes_per_second_max.filter(|_| reading.acknowledged > 0);
        let affordable = affordable.map(|bytes| bytes * reading.acknowledged as f64 / reading.bytes_sent as f64);
        let next = wished.min(affordable.unwrap_or(f64::MAX)).clamp(*self.plan.bounds.start(), *self.plan.bounds.end());
        self.pace.target_per_second = next;
        self.pace.is_at_minimum = wished < next && next <= rate;
        self.pace.increases += u64::from(next > rate);
        self.pace.decreases += u64::from(next < rate);
    }

    /// `None` if the tick says nothing about the cluster.
    fn feedback(&mut self, elapsed: Duration, reading: &Reading) -> Option<Feedback> {
        let last = &self.last;
        let acknowledged = reading.acknowledged.saturating_sub(last.acknowledged);
        let is_silent = acknowledged == 0 && last.submitted > reading.acknowledged + reading.given_up;
        self.silence = if is_silent { self.silence + elapsed } else { Duration::ZERO };
        let seconds = match acknowledged {
            // A broker that answers nothing gives no latency to read, and is the slowest of all.
            0 => is_silent.then_some(self.silence.as_secs_f64())?,
            _ => reading.latency_micros.wrapping_sub(last.latency_micros) as f64 / 1e6 / acknowledged as f64,
        };
        let errors = (reading.retries + reading.given_up).saturating_sub(last.retries + last.given_up);
        let batches = reading.batches.saturating_sub(last.batches).max(1);
        Some(Feedback {
            pressure: seconds / self.plan.latency_target.as_secs_f64(),
            has_errors: errors as f64 / batches as f64 >= ERROR_RATE_MAX,
            acknowledged_per_second: acknowledged as f64 / elapsed.as_secs_f64(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::TICK;
    use crate::stats::Stats;

    /// Shards that send what they are told, and a cluster that answers in a millisecond.
    struct Rig {
        governor: Governor,
        stats: Stats,
    }

    impl Rig {
        fn new(plan: RatePlan) -> Self {
            Self { governor: Governor::new(plan, 4), stats: Stats::default() }
        }

        fn tick(&mut self, live_shards: usize, records: u64) -> Pace {
            self.stats[Count::Submitted] += records;
            self.stats[Count::Acknowledged] += records;
            self.stats[Count::BrokerMicros] += 1_000 * records;
            self.stats[Count::BytesSent] += 500 * records;
            self.governor.tick(TICK, live_shards, |count| self.stats[count])
        }

        fn obey(&mut self, ticks: usize) -> Pace {
            (0..ticks).fold(self.governor.pace(), |pace, _| self.tick(4, (pace.share * 0.4).round() as u64))
        }
    }

    fn adaptive(control: RateControl) -> RatePlan {
        RatePlan { control, bounds: 100.0..=80_000.0, latency_target: TICK / 2, ..RatePlan::fixed(10_000.0) }
    }

    #[test]
    fn the_target_is_shared_among_the_shards_that_live() {
        let mut rig = Rig::new(RatePlan::fixed(12_000.0));
        assert_eq!([4, 3, 4].map(|live| rig.tick(live, 1_200).share), [3_000.0, 4_000.0, 3_000.0]);
    }

    #[test]
    fn catching_up_with_the_schedule_is_never_cut() {
        let mut rig = Rig::new(RatePlan::fixed(10_000.0));
        (0..20).for_each(|_| _ = rig.tick(4, 0));
        let pace = rig.tick(4, 21_000);
        assert_eq!((pace.share, pace.cuts), (2_500.0, 0));
    }

    #[test]
    fn records_that_were_never_due_cut_all_shares_until_they_are_paid_back() {
        let mut rig = Rig::new(RatePlan::fixed(10_000.0));
        assert_eq!([1_900, 2_100].map(|records| rig.tick(4, records).share), [2_500.0, 2_250.0]);
        let pace = rig.obey(48);
        assert_eq!((pace.share, pace.cuts, rig.stats[Count::Submitted]), (2_500.0, 1, 50_000));
    }

    #[test]
    fn an_adaptive_rate_stays_within_its_bounds_and_the_bandwidth() {
        for control in [RateControl::Step, RateControl::Pid] {
            let mut rig = Rig::new(adaptive(control));
            assert_eq!(rig.obey(100).target_per_second, 80_000.0);

            rig.stats[Count::Submitted] += 1;
            let silent = (0..50).map(|_| rig.tick(4, 0)).last().unwrap();
            assert_eq!(silent.target_per_second, 100.0);

            let mut rig = Rig::new(RatePlan { bytes_per_second_max: Some(1e7), ..adaptive(control) });
            assert_eq!(rig.obey(100).target_per_second, 20_000.0);
        }
    }

    #[test]
    fn retries_stop_step_and_slow_pid() {
        let after_a_retry = |control| {
            let mut rig = Rig::new(adaptive(control));
            rig.stats[Count::BatchRetries] = 1;
            rig.stats[Count::BatchesSealed] = 1_000;
            rig.tick(4, 1_000).target_per_second
        };
        assert_eq!(after_a_retry(RateControl::Step), 10_000.0);
        assert!(after_a_retry(RateControl::Pid) < 10_000.0);
    }
}
