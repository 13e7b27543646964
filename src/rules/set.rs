//! Rules in their order, of which the first that matches decides.

use std::collections::BTreeSet;

use super::index::{Candidate, Index};
use super::rule::{Destination, Rule};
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
    /// Where a computed topic's name is put together.
    topic: String,
}

/// What the rules make of a message.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Decision<'a> {
    Send(&'a str),
    Drop,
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
        for rule in &self.rules {
            if let Destination::Topic(topic) = &rule.destination
                && seen.insert(topic)
            {
                topics.push(topic.clone());
            }
        }
        topics
    }

    pub fn computes_topics(&self) -> bool {
        self.rules.iter().any(|rule| matches!(rule.destination, Destination::Computed(..)))
    }

    pub fn drops(&self, message: &Message<'_>) -> bool {
        self.first_match(message).is_some_and(|rule| matches!(self.rules[rule].destination, Destination::Drop))
    }

    /// The rule that decides about `message`, as it was written.
    pub fn deciding(&self, message: &Message<'_>) -> Option<&str> {
        self.first_match(message).map(|rule| &*self.rules[rule].text)
    }

    /// The error says why the name of the topic cannot be computed.
    #[inline]
    pub fn decide(&mut self, message: &Message<'_>) -> Result<Decision<'_>, String> {
        let Some(rule) = self.first_match(message) else { return Ok(Decision::NoMatch) };
        Ok(match &self.rules[rule].destination {
            Destination::Drop => Decision::Drop,
            Destination::Topic(topic) => Decision::Send(topic),
            Destination::Computed(pieces, tail) => {
                self.topic.clear();
                for (text, subject) in pieces {
                    self.topic.push_str(text);
                    subject.spell(message, &mut self.topic)?;
                }
                self.topic.push_str(tail);
                Decision::Send(&self.topic)
            }
        })
    }

    /// Whether a turn's records could take long to decide.
    pub fn may_be_slow(&self) -> bool {
        self.test_count > QUICK_TESTS_MAX
    }

    pub(super) fn push(&mut self, rule: Rule) {
        for (alternative, tests) in rule.alternatives.iter().enumerate() {
            self.index.add(Candidate { rule: self.rules.len(), alternative }, tests);
            self.test_count += tests.len();
        }
        self.rules.push(rule);
    }

    pub(super) fn first_match(&self, message: &Message<'_>) -> Option<usize> {
        self.index.first_match(message, |candidate| self.holds(candidate, message))
    }

    pub(super) fn holds(&self, candidate: Candidate, message: &Message<'_>) -> bool {
        self.rules[candidate.rule].alternatives[candidate.alternative].iter().all(|test| test.holds(message))
    }
}
