//! A set of sequence numbers, kept as ranges. Its memory follows the number of gaps, and not of records.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The ranges are in order, and neither touch nor are empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(u64, u64)>", into = "Vec<(u64, u64)>")]
pub(crate) struct Sequences(Vec<Range<u64>>);

/// How a number stands to those that came before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrival {
    InOrder,
    /// It is new, and a higher one came first.
    Late,
    Repeated,
}

impl Sequences {
    #[inline]
    pub(super) fn insert(&mut self, number: u64) -> Arrival {
        match self.0.last_mut() {
            Some(last) if last.end == number => {
                last.end += 1;
                Arrival::InOrder
            }
            _ => self.insert_apart(number),
        }
    }

    #[cold]
    fn insert_apart(&mut self, number: u64) -> Arrival {
        if self.range_from(number).is_some_and(|range| range.start <= number) {
            return Arrival::Repeated;
        }
        let is_late = self.0.last().is_some_and(|last| number < last.end);
        self.add(number..number + 1);
        if is_late { Arrival::Late } else { Arrival::InOrder }
    }

    pub fn add(&mut self, new: Range<u64>) {
        if new.is_empty() {
            return;
        }
        let first = self.0.partition_point(|range| range.end < new.start);
        let after = self.0.partition_point(|range| range.start <= new.end);
        if first == after {
            return self.0.insert(first, new);
        }
        self.0[first] = self.0[first].start.min(new.start)..self.0[after - 1].end.max(new.end);
        self.0.drain(first + 1..after);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|range| self.add(range.clone()));
    }

    /// The first range that holds `number` or lies above it.
    pub(super) fn range_from(&self, number: u64) -> Option<&Range<u64>> {
        self.0.get(self.0.partition_point(|range| range.end <= number))
    }

    pub fn ranges(&self) -> &[Range<u64>] {
        &self.0
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for range in &self.0 {
            let mut from = range.start;
            while from < range.end {
                let cut = other.range_from(from).cloned().unwrap_or(range.end..range.end);
                rest.add(from..cut.start.min(range.end));
                from = cut.end;
            }
        }
        rest
    }
}

impl From<Vec<(u64, u64)>> for Sequences {
    fn from(pairs: Vec<(u64, u64)>) -> Self {
        let mut set = Self::default();
        pairs.into_iter().for_each(|(start, end)| set.add(start..end));
        set
    }
}

impl From<Sequences> for Vec<(u64, u64)> {
    fn from(set: Sequences) -> Self {
        set.0.into_iter().map(|range| (range.start, range.end)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn numbers(set: &Sequences) -> Vec<u64> {
        set.0.iter().cloned().flatten().collect()
    }

    #[test]
    fn a_million_numbers_with_one_gap_take_two_ranges() {
        let mut set = Sequences::default();
        (0..1_000_000).filter(|number| *number != 70_000).for_each(|number| _ = set.insert(number));
        assert_eq!(set.ranges(), [0..70_000, 70_001..1_000_000]);
    }

    proptest! {
        #[test]
        fn it_agrees_with_a_plain_set(
            arrivals in prop::collection::vec(0..60_u64, 0..80),
            others in prop::collection::vec((0..60_u64, 0..60_u64), 0..4),
        ) {
            let mut set = Sequences::default();
            let mut plain = BTreeSet::new();
            for number in arrivals {
                let expected = match (plain.last().is_some_and(|last| *last > number), plain.insert(number)) {
                    (_, false) => Arrival::Repeated,
                    (true, true) => Arrival::Late,
                    (false, true) => Arrival::InOrder,
                };
                prop_assert_eq!(set.insert(number), expected);
            }
            prop_assert!(set.0.windows(2).all(|pair| pair[0].end < pair[1].start));
            plain.retain(|number| !others.iter().any(|(start, end)| (start..end).contains(&number)));
            prop_assert_eq!(numbers(&set.without(&others.into())), Vec::from_iter(plain));
        }
    }
}
