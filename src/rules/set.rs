//! Rules in their order, of which the first that matches decides.

use std::collections::BTreeSet;

use super::index::{Candidate, Index};
use super::rule::{Destination, Range, Rule};
use crate::format::Message;

/// With up to this many tests, a turn's records take milliseconds even if each meets them all.
const QUICK_TESTS_MAX: usize = 32;

/// Matching allocates nothing.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rules {
    pub(super) rules: Vec<Rule>,
    pub(super) index: Index,
    /// Over all the rules.
    test_count: usize,
    /// Where the names of a message's topics are put together.
    names: Vec<String>,
}

/// What the rules make of a message.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Decision<'a> {
    /// To each of these, which differ. To none, if it is dropped.
    Send(&'a [String]),
    NoMatch,
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// The topics that are named outright, each once.
    pub fn topics(&self) -> Vec<String> {
        let mut topics = Vec::new();
        let mut seen = BTreeSet::new();
        for destination in self.destinations() {
            if let Destination::Topic(topic) = destination
                && seen.insert(topic)
            {
                topics.push(topic.clone());
            }
        }
        topics
    }

    pub fn computes_topics(&self) -> bool {
        self.destinations().any(|destination| matches!(destination, Destination::Computed(..)))
    }

    /// Whether `topic` begins and ends as one of the computed destinations does.
    pub fn may_compute(&self, topic: &str) -> bool {
        self.destinations().any(|destination| {
            let Destination::Computed(pieces, tail) = destination else { return false };
            pieces.first().is_some_and(|(head, _)| topic.starts_with(head)) && topic.ends_with(tail)
        })
    }

    /// Whether a rule has several destinations.
    pub fn makes_copies(&self) -> bool {
        self.rules.iter().any(|rule| rule.destinations.len() > 1)
    }

    fn destinations(&self) -> impl Iterator<Item = &Destination> {
        self.rules.iter().flat_map(|rule| &rule.destinations)
    }

    /// The rule that decides about `message`, as it was written.
    pub fn deciding(&self, message: &Message<'_>) -> Option<&str> {
        self.first_match(message).map(|rule| &*self.rules[rule].text)
    }

    /// The error says why the name of the topic cannot be computed.
    #[inline]
    pub fn decide(&mut self, message: &Message<'_>) -> Result<Decision<'_>, String> {
        let Some(rule) = self.first_match(message) else { return Ok(Decision::NoMatch) };
        let destinations = &self.rules[rule].destinations;
        if let [Destination::Topic(topic)] = &destinations[..] {
            return Ok(Decision::Send(std::slice::from_ref(topic)));
        }
        let mut count = 0;
        for destination in destinations {
            let (earlier, [name, ..]) = self.names.split_at_mut(count) else { unreachable!("there is one for each") };
            name.clear();
            destination.spell(message, name)?;
            count += usize::from(!earlier.contains(name));
        }
        Ok(Decision::Send(&self.names[..count]))
    }

    /// Whether a turn's records could take long to decide.
    pub fn may_be_slow(&self) -> bool {
        self.test_count > QUICK_TESTS_MAX
    }

    pub(super) fn push(&mut self, rule: Rule) {
        for (alternative, tests) in rule.alternatives.iter().enumerate() {
            self.index.add(Candidate { rule: self.rules.len(), alternative }, tests);
            // A test of every item takes as long as the message is large.
            self.test_count +=
                tests.iter().map(|test| if test.range == Range::Only { 1 } else { QUICK_TESTS_MAX + 1 }).sum::<usize>();
        }
        self.names.resize(self.names.len().max(rule.destinations.len()), String::new());
        self.rules.push(rule);
    }

    pub(super) fn first_match(&self, message: &Message<'_>) -> Option<usize> {
        self.index.first_match(message, |candidate| self.holds(candidate, message))
    }

    pub(super) fn holds(&self, candidate: Candidate, message: &Message<'_>) -> bool {
        self.rules[candidate.rule].alternatives[candidate.alternative].iter().all(|test| test.holds(message))
    }
}
