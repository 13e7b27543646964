//! Warns of stalls: one line for each cause, however many shards and partitions it holds up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Reason, Waiting};
use crate::error::Printable;
use crate::time::Time;

const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// Waits have one cause if they agree in reason and remedy. Their answers may differ in offsets and addresses.
type Cause = (Reason, String);

#[derive(Default)]
pub(crate) struct Warnings {
    /// The causes that were lately warned of, and when each may be again.
    quiet_until: BTreeMap<Cause, Time>,
}

impl Warnings {
    pub fn warn(&mut self, waits: &[Waiting], now: Time) {
        for line in self.take_due(waits, now) {
            tracing::warn!("{}", Printable(&line));
        }
    }

    pub(super) fn take_due(&mut self, waits: &[Waiting], now: Time) -> Vec<String> {
        self.quiet_until.retain(|_, until| now < *until);
        let mut by_cause = BTreeMap::<Cause, Vec<&Waiting>>::new();
        for waiting in waits.iter().filter(|waiting| waiting.is_stall(now)) {
            by_cause.entry((waiting.reason, waiting.obstacle.remedy.clone())).or_default().push(waiting);
        }
        by_cause.retain(|cause, _| !self.quiet_until.contains_key(cause));
        let mut lines = Vec::new();
        for (cause, stalls) in by_cause {
            let places = BTreeSet::from_iter(stalls.iter().map(|waiting| &waiting.place));
            let longest = stalls.iter().min_by_key(|waiting| waiting.since).expect("a cause has a stall");
            lines.push(format!("{}. {}.", longest.describe(now, places.len() - 1), longest.obstacle.remedy));
            self.quiet_until.insert(cause, now + WARNING_INTERVAL);
        }
        lines
    }
}
