//! Which generated messages have come back. Verifiers hand in what they saw once per turn.

use std::collections::BTreeMap;

const PAGE_WORDS: usize = 64;
const PAGE_COUNTERS: u64 = 64 * PAGE_WORDS as u64;

/// One message, as a verifier read it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sighting {
    pub shard: u16,
    pub counter: u64,
    /// A later message of its shard came before it in the same partition.
    pub is_late: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Findings {
    /// Distinct messages.
    pub verified: u64,
    pub duplicated: u64,
    pub reordered: u64,
    /// Records that this run did not generate, or that are on the wrong topic.
    pub unexpected: u64,
}

/// Where the generators and the verifiers of all shards meet.
pub(crate) trait Ledger {
    fn shards(&self) -> usize;

    /// The counter up to which `shard` may generate, to be at most `slack` messages ahead.
    fn grant(&self, shard: u16, slack: u64) -> u64;

    fn enter(&self, sightings: &[Sighting], unexpected: u64);
}

/// A set of counters that is mostly one range from zero. Only pages with a gap take memory.
#[derive(Debug, Clone, Default)]
pub(crate) struct CounterSet {
    /// Every page below this is in `gapped`, or full.
    pages: u64,
    gapped: BTreeMap<u64, Page>,
}

#[derive(Debug, Clone)]
struct Page {
    bits: [u64; PAGE_WORDS],
    missing: u64,
}

impl CounterSet {
    /// Returns whether `counter` is new.
    pub fn insert(&mut self, counter: u64) -> bool {
        let number = counter / PAGE_COUNTERS;
        while self.pages <= number {
            self.gapped.insert(self.pages, Page { bits: [0; PAGE_WORDS], missing: PAGE_COUNTERS });
            self.pages += 1;
        }
        let Some(page) = self.gapped.get_mut(&number) else { return false };
        let word = &mut page.bits[(counter % PAGE_COUNTERS / 64) as usize];
        let bit = 1 << (counter % 64);
        if *word & bit != 0 {
            return false;
        }
        *word |= bit;
        page.missing -= 1;
        if page.missing == 0 {
            self.gapped.remove(&number);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_counters_with_one_gap_take_two_pages() {
        let mut set = CounterSet::default();
        assert!((0..1_000_000).filter(|counter| *counter != 70_000).all(|counter| set.insert(counter)));
        assert_eq!(set.gapped.len(), 2);
        assert_eq!([5, 69_999, 999_999, 70_000].map(|counter| set.insert(counter)), [false, false, false, true]);
        assert_eq!(set.gapped.len(), 1);
    }
}
