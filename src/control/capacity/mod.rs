//! The search for the highest rate that holds an SLO. Someone else runs the trials.

mod limit;
mod slo;

pub(crate) use limit::{Cause, Evidence, Limit};
pub(crate) use slo::Slo;

/// The search ends when the lowest rate that broke the SLO is within this factor of the highest that held it.
const PRECISION: f64 = 1.05;
/// If a rate this many times below the first breaks the SLO too, the rate is not the trouble.
const DESCENT_MAX: f64 = 64.0;
/// Slower trials have too few records for a percentile.
const RATE_MIN: f64 = 1.0;

/// Doubles or halves the rate until it has seen both outcomes, and then bisects.
#[derive(Debug)]
pub(crate) struct Search {
    start: f64,
    ceiling: f64,
    required: Option<f64>,
    held: Option<f64>,
    broken: Option<f64>,
}

impl Search {
    pub fn new(start: f64, ceiling: f64) -> Self {
        Self { start: start.min(ceiling), ceiling, required: None, held: None, broken: None }
    }

    /// Has the search try `required` itself, unless a higher rate has held or a lower one has not. Whether it holds is
    /// then never left to the search's precision.
    pub fn requiring(self, required: Option<f64>) -> Self {
        Self { required, ..self }
    }

    /// Nothing when the search is over.
    pub fn next_rate(&self) -> Option<f64> {
        let next = self.next_step();
        let is_open = |required: &f64| {
            self.held.is_none_or(|held| held < *required) && self.broken.is_none_or(|broken| broken > *required)
        };
        match (self.required.filter(is_open), next) {
            (Some(required), Some(next)) if self.held.is_some() => Some(next.min(required)),
            (required, next) => next.or(required),
        }
    }

    fn next_step(&self) -> Option<f64> {
        match (self.held, self.broken) {
            (None, None) => Some(self.start),
            (Some(held), None) => (held < self.ceiling).then(|| (2.0 * held).min(self.ceiling)),
            (None, Some(broken)) => Some(broken / 2.0).filter(|rate| *rate >= RATE_MIN.max(self.start / DESCENT_MAX)),
            (Some(held), Some(broken)) => (broken > held * PRECISION).then(|| (held * broken).sqrt()),
        }
    }

    pub fn note(&mut self, rate: f64, has_held: bool) {
        *if has_held { &mut self.held } else { &mut self.broken } = Some(rate);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(capacity: f64, ceiling: f64) -> (Option<f64>, usize) {
        let mut search = Search::new(1_000.0, ceiling);
        let mut trials = 0;
        while let Some(rate) = search.next_rate() {
            search.note(rate, rate <= capacity);
            trials += 1;
        }
        (search.held, trials)
    }

    #[test]
    fn it_ends_just_below_the_capacity_from_either_side() {
        for capacity in [20.0, 999.0, 1_000.0, 77_777.0, 3e6] {
            let (best, trials) = search(capacity, f64::MAX);
            assert!((capacity / PRECISION..=capacity).contains(&best.unwrap()) && trials <= 17, "{capacity}");
        }
    }

    #[test]
    fn a_required_rate_is_met_exactly_if_it_is_within_the_capacity() {
        for capacity in [3.0, 20.0, 999.0, 1_000.0, 77_777.0] {
            for required in [0.5, 0.999, 1.0, 1.001, 3.0].map(|share| share * capacity) {
                let mut search = Search::new(1_000.0, f64::MAX).requiring(Some(required));
                while let Some(rate) = search.next_rate() {
                    search.note(rate, rate <= capacity);
                }
                assert_eq!(search.held >= Some(required), required <= capacity, "{required} of {capacity}");
            }
        }
    }

    #[test]
    fn it_ends_at_the_ceiling_and_when_nothing_holds() {
        assert_eq!(search(1e9, 3_000.0), (Some(3_000.0), 3));
        assert_eq!(search(0.0, 3_000.0), (None, 7));
    }
}
