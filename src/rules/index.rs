//! Narrows the rules down to those that can match a message, so that rules of equality cost little however many
//! there are.
//!
//! An alternative that needs a subject to equal a value is filed under that value. The index only proposes: each
//! candidate is still tested in full, so it may propose too many and must never leave one out.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::rule::{Check, Part, Range, Test, bytes};
use crate::format::{Message, Number};

/// One alternative of one rule, by their places.
#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate {
    pub rule: usize,
    pub alternative: usize,
}

/// Every list of candidates is in the order of the rules.
#[derive(Debug, Clone, Default)]
pub(super) struct Index {
    by_part: BTreeMap<Part, ByValue>,
    /// The alternatives without a test of equality.
    others: Vec<Candidate>,
}

#[derive(Debug, Clone, Default)]
struct ByValue {
    texts: BTreeMap<Vec<u8>, Vec<Candidate>>,
    /// By [`Number::fingerprint`].
    numbers: BTreeMap<u64, Vec<Candidate>>,
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Text(&'a str),
    Number(u64),
}

impl Index {
    /// Alternatives must be added in the order of their rules.
    pub fn add(&mut self, candidate: Candidate, tests: &[Test]) {
        let equalities = tests.iter().filter_map(|test| Some((&test.subject.part, needed_value(test)?)));
        // Rules often share one test, such as the type, and differ in another.
        let Some((part, value)) = equalities.min_by_key(|(part, value)| self.filed_under(part, *value)) else {
            return self.others.push(candidate);
        };
        let by_value = self.by_part.entry(part.clone()).or_default();
        match value {
            Value::Text(text) => by_value.texts.entry(text.into()).or_default().push(candidate),
            Value::Number(number) => by_value.numbers.entry(number).or_default().push(candidate),
        }
    }

    fn filed_under(&self, part: &Part, value: Value<'_>) -> usize {
        let filed = self.by_part.get(part).and_then(|by_value| match value {
            Value::Text(text) => by_value.texts.get(text.as_bytes()),
            Value::Number(number) => by_value.numbers.get(&number),
        });
        filed.map_or(0, Vec::len)
    }

    /// The first rule with an alternative that `holds`.
    pub fn first_match(&self, message: &Message<'_>, mut holds: impl FnMut(Candidate) -> bool) -> Option<usize> {
        let mut first: Option<usize> = None;
        let mut search = |candidates: Option<&Vec<Candidate>>| {
            let bound = first.unwrap_or(usize::MAX);
            let mut earlier = candidates.into_iter().flatten().take_while(|candidate| candidate.rule < bound);
            if let Some(found) = earlier.find(|candidate| holds(**candidate)) {
                first = Some(found.rule);
            }
        };
        for (part, by_value) in &self.by_part {
            let Some(field) = part.read(message) else { continue };
            if !by_value.texts.is_empty() {
                search(bytes(field, &mut itoa::Buffer::new()).and_then(|text| by_value.texts.get(text)));
            }
            if !by_value.numbers.is_empty() {
                search(Number::of(field, &mut None).and_then(|number| by_value.numbers.get(&number.fingerprint())));
            }
        }
        search(Some(&self.others));
        first
    }
}

/// The one value for which `test` can hold, if there is only one.
fn needed_value(test: &Test) -> Option<Value<'_>> {
    let (accepts, value) = match &test.check {
        Check::Text(accepts, text) => (accepts, Value::Text(text)),
        Check::Number(accepts, literal) => (accepts, Value::Number(literal.number().fingerprint())),
        Check::Exists | Check::StartsWith(_) | Check::In(_) => return None,
    };
    (!test.is_negated && test.range == Range::Only && !accepts(Ordering::Less) && !accepts(Ordering::Greater))
        .then_some(value)
}
