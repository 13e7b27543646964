//! Decides when each phase ends. It has no clock: times count from the start of the load.

use std::time::Duration;

use super::hosts::{Directions, LoadFigures};
use super::plan::{PhaseKind, Scenario};
use crate::error::{Error, ErrorKind, Result};
use crate::report::units::grouped;
use crate::stats::Count;

/// Consumers that keep up are still behind by what is on its way: so many records, or the load of so long.
const DRAINED_RECORDS: u64 = 1_000;
const DRAINED_WITHIN: Duration = Duration::from_millis(100);

/// What has been acknowledged and not consumed, summed over the groups.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Backlog {
    pub records: u64,
    pub bytes: u64,
    /// How many records the groups have been given to read in all.
    offered: u64,
}

impl Backlog {
    pub(super) fn of(loads: &[LoadFigures]) -> Self {
        let mut backlog = Self::default();
        for LoadFigures { produced, consumed } in loads {
            for group in consumed {
                backlog.records += produced[Count::Acknowledged].saturating_sub(group[Count::Consumed]);
                backlog.bytes += produced[Count::AcknowledgedBytes].saturating_sub(group[Count::ConsumedBytes]);
                backlog.offered += produced[Count::Acknowledged];
            }
        }
        backlog
    }
}

pub(super) struct Phases {
    /// How long a backlog may fail to grow, or to shrink.
    patience: Duration,
    /// The records of the last backlog.
    built: u64,
    /// The nearest that the open phase has come to its end, and when.
    nearest: Option<(u64, Duration)>,
}

impl Phases {
    pub fn new(patience: Duration) -> Self {
        Self { patience, built: 0, nearest: None }
    }

    /// Has the next phase begin at `start`, and those after it as far as their lengths are known.
    pub fn begin(&mut self, scenario: &Scenario, directions: &mut Directions, mut start: Duration) {
        self.nearest = None;
        directions.phase_starts.push(start);
        for phase in &scenario.phases[directions.phase_starts.len() - 1..] {
            let (PhaseKind::Warmup(length) | PhaseKind::Timed(length)) = phase.kind else { break };
            start += length;
            directions.phase_starts.push(start);
        }
    }

    /// Whether the phase that is under way at `now` has reached its aim, if that is not a time.
    pub fn is_reached(&mut self, kind: PhaseKind, now: Duration, backlog: Backlog) -> Result<bool> {
        let (distance, cause, remedy) = match kind {
            PhaseKind::Warmup(_) | PhaseKind::Timed(_) => return Ok(false),
            PhaseKind::Backlog { bytes } => {
                self.built = backlog.records;
                (bytes.saturating_sub(backlog.bytes), "grown", "Check the producers' rate and the brokers")
            }
            PhaseKind::Drain { ratio } => {
                let on_its_way = backlog.offered as f64 * DRAINED_WITHIN.div_duration_f64(now.max(DRAINED_WITHIN));
                let left = ((1.0 - ratio) * self.built as f64).max(on_its_way) as u64;
                let remedy = "The consumers do not keep up with the producers: add consumers, or lower the rate";
                (backlog.records.saturating_sub(left.max(DRAINED_RECORDS)), "shrunk", remedy)
            }
        };
        let (nearest, since) = self.nearest.get_or_insert((distance, now));
        if distance < *nearest {
            self.nearest = Some((distance, now));
        } else if now.saturating_sub(*since) > self.patience {
            let cause = format_args!(
                "the backlog of {} records has not {cause} within default.api.timeout.ms ({:?})",
                grouped(backlog.records),
                self.patience
            );
            return Err(Error::new(ErrorKind::TimedOut, cause, remedy));
        }
        Ok(distance == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn backlog(records: u64) -> Backlog {
        Backlog { records, bytes: 100 * records, offered: 100_000 }
    }

    #[test]
    fn a_drain_ends_when_its_part_of_the_backlog_is_read() {
        let mut phases = Phases::new(60 * SECOND);
        let kind = PhaseKind::Backlog { bytes: 5_000_000 };
        assert_eq!([49_999, 50_000].map(|n| phases.is_reached(kind, 20 * SECOND, backlog(n)).unwrap()), [false, true]);
        phases.nearest = None;
        let kind = PhaseKind::Drain { ratio: 0.5 };
        assert_eq!([25_001, 25_000].map(|n| phases.is_reached(kind, 30 * SECOND, backlog(n)).unwrap()), [false, true]);
    }

    #[test]
    fn a_backlog_that_does_not_shrink_is_an_error() {
        let mut phases = Phases::new(60 * SECOND);
        let kind = PhaseKind::Drain { ratio: 1.0 };
        assert!(!phases.is_reached(kind, 10 * SECOND, backlog(50_000)).unwrap());
        let error = phases.is_reached(kind, 71 * SECOND, backlog(60_000)).unwrap_err();
        assert!(error.to_string().contains("60,000 records has not shrunk"), "{error}");
    }
}
