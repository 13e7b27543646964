//! Whether a router that has an audit's rules must have written an output for a record.

use std::collections::HashSet;
use std::hash::BuildHasher;

use super::plan::AuditPlan;
use super::scan::Ranges;
use super::window::State;
use crate::format::Message;
use crate::rules::{Decision, Rules};

/// For one window of the input, whose records it must be shown in each partition's order.
pub(super) struct Forecast<'a> {
    plan: &'a AuditPlan,
    rules: Option<Rules>,
    /// By partition: whether the window has all that the router can have seen before a record.
    has_history: Vec<bool>,
    /// Hashes of a partition and an id.
    seen: HashSet<u64>,
}

impl<'a> Forecast<'a> {
    pub fn new(plan: &'a AuditPlan, ranges: &Ranges) -> Self {
        let has_history = ranges.values().map(|range| range.start == 0 && !plan.shares_state).collect();
        Self { plan, rules: plan.rules.clone(), has_history, seen: HashSet::new() }
    }

    pub fn is_needed(&self) -> bool {
        self.rules.is_some() || self.plan.identity.is_some()
    }

    pub fn state_of(&mut self, message: &Message<'_>) -> State {
        let (is_sent, is_left_out) = match self.rules.as_mut().map(|rules| rules.decide(message)) {
            Some(Ok(Decision::Send([]))) => (false, true),
            Some(Ok(Decision::Send(topics))) => {
                (true, self.plan.only_route.as_ref().is_some_and(|route| !topics.contains(route)))
            }
            Some(Ok(Decision::NoMatch) | Err(_)) => (false, false),
            None => (true, false),
        };
        let id = self.plan.identity.as_ref().filter(|_| is_sent).and_then(|identity| identity.of(message));
        let is_repeat = id.is_some_and(|id| !self.seen.insert(self.seen.hasher().hash_one((message.partition(), id))));
        if is_repeat || is_left_out {
            State::Dropped
        } else if id.is_some() && !self.has_history[message.partition() as usize] {
            State::Doubtful
        } else {
            State::Awaited
        }
    }
}
