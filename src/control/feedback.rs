//! The two rules by which a rate follows the cluster. Each is asked once per [`TICK`].
//!
//! Latency is the sum of every past excess of the rate over the capacity, and these rules sum up latency in
//! turn. Left at that, they would swing for ever. So while a queue stands, they also go by the rate that the
//! cluster was seen to take.

use std::time::Duration;

pub(crate) const TICK: Duration = Duration::from_millis(100);
const STEP: f64 = 0.05;
/// Within this fraction of the rate that last overloaded the cluster, a step up waits for the last to show.
const KNEE_WIDTH: f64 = 0.15;
const KNEE_PATIENCE_TICKS: u32 = 10;

const KP: f64 = 0.5;
const KI: f64 = 0.2;
const KD: f64 = 0.1;
const GAIN: f64 = 0.1;
/// An error below this halves the rate already. A larger one would only kick the derivative as it passes.
const ERROR_MIN: f64 = -10.0;
const INTEGRAL_MAX: f64 = 1.0;
/// How much of the gap to the acknowledged rate is closed in a tick. More would follow its noise.
const DAMPING: f64 = 0.25;

/// What one tick showed.
#[derive(Debug, Clone, Copy)]
pub(super) struct Feedback {
    /// Latency as a multiple of its target.
    pub pressure: f64,
    /// Whether 0.1% of the batches or more met an error.
    pub has_errors: bool,
    pub acknowledged_per_second: f64,
}

#[derive(Debug, Default)]
pub(super) struct Step {
    /// What the cluster took when the last overload began.
    knee: f64,
    ticks_held: u32,
    last_pressure: f64,
    /// Smoothed. Whole batches are acknowledged, so one tick's rate may be off by several steps.
    acknowledged_per_second: Option<f64>,
}

impl Step {
    pub fn next_rate(&mut self, rate: f64, feedback: Feedback) -> f64 {
        let last_pressure = std::mem::replace(&mut self.last_pressure, feedback.pressure);
        let acknowledged = self.acknowledged_per_second.get_or_insert(feedback.acknowledged_per_second);
        *acknowledged += DAMPING * (feedback.acknowledged_per_second - *acknowledged);
        if feedback.pressure > 1.0 {
            // One bad tick can at most halve the rate.
            let carried = acknowledged.max(rate / 2.0);
            self.knee = if last_pressure > 1.0 { self.knee } else { carried };
            self.ticks_held = 0;
            // While latency falls, the last step is still at work.
            return if feedback.pressure < last_pressure { rate } else { rate.min(carried * (1.0 - STEP)) };
        }
        self.ticks_held = self.ticks_held.saturating_add(1);
        let is_at_knee = (rate - self.knee).abs() <= self.knee * KNEE_WIDTH;
        if feedback.pressure >= 0.5 || feedback.has_errors || is_at_knee && self.ticks_held < KNEE_PATIENCE_TICKS {
            return rate;
        }
        self.ticks_held = 0;
        rate * (1.0 + STEP)
    }
}

#[derive(Debug, Default)]
pub(super) struct Pid {
    integral: f64,
    last_error: Option<f64>,
}

impl Pid {
    pub fn next_rate(&mut self, rate: f64, feedback: Feedback) -> f64 {
        // Errors weigh as much as a latency of twice the target.
        let pressure = if feedback.has_errors { feedback.pressure.max(2.0) } else { feedback.pressure };
        let error = (1.0 - pressure).max(ERROR_MIN);
        let seconds = TICK.as_secs_f64();
        let last_error = self.last_error.replace(error).unwrap_or(error);
        // What was summed up on one side of the target must not push on past it.
        let remembered = if error * last_error < 0.0 { 0.0 } else { self.integral };
        self.integral = (remembered + error * seconds).clamp(-INTEGRAL_MAX, INTEGRAL_MAX);

        let output = KP * error + KI * self.integral + KD * (error - last_error) / seconds;
        let gap = if pressure > 0.5 { feedback.acknowledged_per_second - rate } else { 0.0 };
        ((rate + DAMPING * gap) * (1.0 + GAIN * output)).clamp(rate * 0.5, rate * 1.5)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(pressure: f64) -> Feedback {
        Feedback { pressure, has_errors: false, acknowledged_per_second: 1_000.0 }
    }

    #[test]
    fn step_moves_by_five_percent_outside_its_band() {
        let next = |feedback| Step::default().next_rate(1_000.0, feedback).round();
        assert_eq!([0.49, 0.5, 1.0, 1.01].map(at).map(next), [1_050.0, 1_000.0, 1_000.0, 950.0]);
        assert_eq!(next(Feedback { has_errors: true, ..at(0.1) }), 1_000.0);
    }

    #[test]
    fn pid_applies_its_three_gains_and_holds_the_multiplier() {
        let mut pid = Pid::default();
        // 0.5 x 0.5 + 0.2 x 0.05, and then 0.5 x 1 + 0.2 x 0.15 + 0.1 x 5
        assert_eq!([0.5, 0.0].map(|pressure| pid.next_rate(1_000.0, at(pressure)).round()), [1_026.0, 1_103.0]);
        assert_eq!([1e6, 0.0].map(|pressure| pid.next_rate(1_000.0, at(pressure))), [500.0, 1_500.0]);
    }

    #[test]
    fn a_long_calm_does_not_delay_the_answer_to_overload() {
        let after_calm = |ticks| {
            let mut pid = Pid::default();
            (0..ticks).for_each(|_| _ = pid.next_rate(1_000.0, at(0.1)));
            pid.next_rate(1_000.0, at(1.5))
        };
        assert_eq!(after_calm(100_000), after_calm(1));
        assert!(after_calm(1) < 1_000.0);
    }
}
