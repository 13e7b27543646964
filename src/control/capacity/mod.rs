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
    held: Option<f64>,
    broken: Option<f64>,
}

impl Search {
    pub fn new(start: f64, ceiling: f64) -> Self {
        Self { start: start.min(ceiling), ceiling, held: None, broken: None }
    }

    /// Nothing when the search is over.
    pub fn next_rate(&self) -> Option<f64> {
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
    fn it_ends_at_the_ceiling_and_when_nothing_holds() {
        assert_eq!(search(1e9, 3_000.0), (Some(3_000.0), 3));
        assert_eq!(search(0.0, 3_000.0), (None, 7));
    }
}
