//! Which of many things need attention, so that a turn costs what changed and not how many there are.
//!
//! Things go by small, dense numbers. Neither collection allocates once it has met the largest.

use crate::time::Time;

/// A set that is quick to go through.
#[derive(Default)]
pub(crate) struct Worklist {
    members: Vec<usize>,
    is_member: Vec<bool>,
}

impl Worklist {
    #[inline]
    pub fn insert(&mut self, index: usize) {
        if self.is_member.len() <= index {
            self.is_member.resize(index + 1, false);
        }
        if !self.is_member[index] {
            self.is_member[index] = true;
            self.members.push(index);
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<usize> {
        let index = self.members.pop()?;
        self.is_member[index] = false;
        Some(index)
    }

    /// In the order of their insertion.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.members.iter().copied()
    }

    /// Visits every member in the order of their insertion, and removes those for which `keep` says no.
    pub fn retain(&mut self, mut keep: impl FnMut(usize) -> bool) {
        self.members.retain(|&index| {
            self.is_member[index] = keep(index);
            self.is_member[index]
        });
    }
}

/// When each thing is next due. A heap would hold every booking that was overtaken; this holds one time for each.
#[derive(Default)]
pub(crate) struct Agenda {
    /// A complete binary tree with its root at 1. The second half is the leaves, one for each thing. Every other
    /// node has the earlier of its children's times.
    tree: Vec<Time>,
}

impl Agenda {
    /// Makes `index` due at `time`, unless it is due earlier.
    #[inline]
    pub fn book(&mut self, index: usize, time: Time) {
        if index >= self.leaves() {
            self.grow(index + 1);
        }
        let mut node = self.leaves() + index;
        while node > 0 && time < self.tree[node] {
            self.tree[node] = time;
            node /= 2;
        }
    }

    #[inline]
    pub fn earliest(&self) -> Time {
        self.tree.get(1).copied().unwrap_or(Time::NEVER)
    }

    /// The thing that has been due longest at `now`. It is then due no more, until it is booked again.
    #[inline]
    pub fn take_due(&mut self, now: Time) -> Option<usize> {
        let earliest = self.earliest();
        if earliest > now || earliest == Time::NEVER {
            return None;
        }
        let mut node = 1;
        while node < self.leaves() {
            node = 2 * node + usize::from(self.tree[2 * node] != earliest);
        }
        let index = node - self.leaves();
        self.tree[node] = Time::NEVER;
        while node > 1 {
            node /= 2;
            self.tree[node] = self.tree[2 * node].min(self.tree[2 * node + 1]);
        }
        Some(index)
    }

    fn leaves(&self) -> usize {
        self.tree.len() / 2
    }

    #[cold]
    fn grow(&mut self, leaves: usize) {
        let old = std::mem::replace(&mut self.tree, vec![Time::NEVER; 2 * leaves.next_power_of_two()]);
        for (index, time) in old[old.len() / 2..].iter().enumerate() {
            self.book(index, *time);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agenda_gives_each_thing_once_at_its_earliest_booking() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut agenda = Agenda::default();
        let mut expected = [Time::NEVER; 100];
        for step in 0..10_000 {
            let index = random.usize(..=(step / 50).min(99));
            let time = Time::from_nanos(step as u64 + random.u64(..200));
            agenda.book(index, time);
            expected[index] = expected[index].min(time);

            let now = Time::from_nanos(step as u64);
            while let Some(index) = agenda.take_due(now) {
                assert_eq!(std::mem::replace(&mut expected[index], Time::NEVER), now);
            }
            assert_eq!(Some(&agenda.earliest()), expected.iter().min());
            assert!(agenda.earliest() > now);
        }
    }

    #[test]
    fn a_worklist_holds_each_thing_once() {
        let mut list = Worklist::default();
        [7, 2, 7, 4].into_iter().for_each(|index| list.insert(index));
        list.retain(|index| index != 2);
        assert_eq!(list.pop(), Some(4));
        [2, 4, 7].into_iter().for_each(|index| list.insert(index));
        assert_eq!(list.iter().collect::<Vec<_>>(), [7, 2, 4]);
    }
}
