//! Finds few moves that take overloaded threads below their limit.
//!
//! It is greedy: each step takes the move that removes the most overload, and none overloads another thread. So it
//! ends, and never makes things worse, but it may miss a cure that needs a detour.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::{Layout, Partition, Rate, Thread};

#[derive(Debug)]
pub(crate) struct Plan {
    /// In order of topic and partition.
    pub moves: Vec<Move>,
    /// How many threads the moves leave overloaded.
    pub overloaded_threads: usize,
}

#[derive(Debug)]
pub(crate) struct Move {
    pub topic: String,
    pub partition: i32,
    /// The leader first.
    pub replicas: Vec<i32>,
    /// Takes effect at the next election of preferred leaders.
    pub changes_leader: bool,
    /// How many brokers must copy the whole log.
    pub copies: usize,
}

struct Planner {
    layout: Layout,
    limit: Rate,
    threads: HashMap<Thread, Rate>,
    /// All that each broker takes in and replicates out.
    brokers: HashMap<i32, Rate>,
}

impl Plan {
    pub fn new(layout: &Layout, limit: Rate) -> Self {
        let mut planner = Planner { layout: layout.clone(), limit, threads: HashMap::new(), brokers: HashMap::new() };
        layout.partitions.iter().for_each(|partition| planner.account(partition, |load, rate| load + rate));
        // A move off one thread may make room for a move off another that was tried before.
        while planner.relieve_threads() {}

        let changed = layout.partitions.iter().zip(&planner.layout.partitions);
        let changed =
            changed.filter(|(before, after)| (before.leader, &before.replicas) != (after.leader, &after.replicas));
        let moves = changed.map(|(before, after)| Move {
            topic: after.topic.clone(),
            partition: after.index,
            replicas: after.replicas.clone(),
            changes_leader: before.leader != after.leader,
            copies: after.replicas.iter().filter(|id| !before.replicas.contains(id)).count(),
        });
        Self { moves: moves.collect(), overloaded_threads: planner.layout.overloaded_threads(limit) }
    }
}

impl Planner {
    fn account(&mut self, partition: &Partition, change: fn(Rate, Rate) -> Rate) {
        let apply = |load: &mut Rate| *load = change(*load, partition.rate);
        partition.leader.into_iter().for_each(|leader| apply(self.brokers.entry(leader).or_default()));
        for thread in self.layout.threads_of(partition) {
            apply(self.threads.entry(thread).or_default());
            apply(self.brokers.entry(thread.follower).or_default());
            apply(self.brokers.entry(thread.leader).or_default());
        }
    }

    fn load(&self, thread: Thread) -> Rate {
        self.threads.get(&thread).copied().unwrap_or_default()
    }

    /// One pass over the overloaded threads, worst first. Returns whether anything moved.
    fn relieve_threads(&mut self) -> bool {
        // A partition that is out of sync may be in the middle of a reassignment, with both old and new replicas.
        let movable = self
            .layout
            .partitions
            .iter()
            .enumerate()
            .filter(|(_, it)| it.is_watched && it.is_in_sync && it.rate > Rate(0));
        let mut overloaded = HashMap::<Thread, Vec<usize>>::new();
        for (slot, partition) in movable {
            for thread in self.layout.threads_of(partition).filter(|thread| self.load(*thread) > self.limit) {
                overloaded.entry(thread).or_default().push(slot);
            }
        }
        let mut overloaded = Vec::from_iter(overloaded);
        overloaded.sort_unstable_by_key(|(thread, _)| (Reverse(self.load(*thread)), *thread));

        let mut has_moved = false;
        for (thread, slots) in overloaded {
            while self.load(thread) > self.limit
                && let Some((slot, after)) = self.best_move(thread, &slots)
            {
                self.account(&after, |load, rate| load + rate);
                let before = std::mem::replace(&mut self.layout.partitions[slot], after);
                self.account(&before, |load, rate| load - rate);
                has_moved = true;
            }
        }
        has_moved
    }

    /// The best way to take one of the partitions in `slots` off `thread`.
    fn best_move(&self, thread: Thread, slots: &[usize]) -> Option<(usize, Partition)> {
        let partitions = slots.iter().map(|slot| (*slot, &self.layout.partitions[*slot]));
        let carried = partitions.filter(|(_, partition)| self.layout.threads_of(partition).any(|it| it == thread));
        let ranked = carried.flat_map(|(slot, before)| {
            let options = self.options(before, thread);
            options.filter_map(move |(taker, after)| Some((self.rank(before, &after, taker)?, slot, after)))
        });
        ranked.min_by_key(|(rank, ..)| *rank).map(|(_, slot, after)| (slot, after))
    }

    /// The placements of `partition` that avoid `thread`, each with the broker that takes on work: another of its
    /// replicas leads, or another broker follows.
    fn options<'a>(&'a self, partition: &'a Partition, thread: Thread) -> impl Iterator<Item = (i32, Partition)> + 'a {
        let led_by = |leader: i32, replicas: &[i32]| Partition {
            leader: Some(leader),
            replicas: std::iter::once(leader).chain(replicas.iter().copied().filter(|id| *id != leader)).collect(),
            ..partition.clone()
        };
        self.layout.brokers.keys().filter(move |id| **id != thread.leader).filter_map(move |&id| {
            if partition.replicas.contains(&id) {
                return Some((id, led_by(id, &partition.replicas)));
            }
            let replicas =
                Vec::from_iter(partition.replicas.iter().map(|&it| if it == thread.follower { id } else { it }));
            self.may_replace(&partition.replicas, thread.follower, id).then(|| (id, led_by(thread.leader, &replicas)))
        })
    }

    /// A replica may move within its rack, or to one that has fewer of `replicas`. Any other move would let the loss of
    /// some racks take more replicas than before. A broker without a rack may be in any.
    fn may_replace(&self, replicas: &[i32], old: i32, new: i32) -> bool {
        let rack = |id: i32| self.layout.brokers.get(&id).and_then(|broker| broker.rack.as_deref());
        let in_rack_of = |id: i32| replicas.iter().filter(|other| rack(**other) == rack(id)).count();
        let keeps_spread = rack(new) == rack(old) || rack(new).is_some() && in_rack_of(new) < in_rack_of(old);
        keeps_spread && self.layout.brokers[&new].takes_replicas
    }

    /// Lower is better: more relief, then no data to copy, then more room left on the threads and the broker that
    /// take the load. `None` if the move would overload a thread.
    fn rank(&self, before: &Partition, after: &Partition, taker: i32) -> Option<(Reverse<Rate>, bool, Rate, Rate)> {
        let only_in = |one, other| {
            self.layout.threads_of(one).filter(move |thread| self.layout.threads_of(other).all(|it| it != *thread))
        };
        let peak = only_in(after, before).map(|thread| self.load(thread) + after.rate).max().unwrap_or_default();
        let reliefs = only_in(before, after).map(|thread| (self.load(thread) - self.limit).min(before.rate));
        let relief = reliefs.fold(Rate(0), |sum, relief| sum + relief);
        let taker_load = self.brokers.get(&taker).copied().unwrap_or_default();
        (peak <= self.limit).then_some((Reverse(relief), !before.replicas.contains(&taker), peak, taker_load))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::{Basis, Broker};
    use super::*;
    use crate::admin::{self, ClusterShape, PartitionDescription, TopicDescription};

    const LIMIT: Rate = Rate(100);

    /// Brokers 0 to 5, in racks of two.
    fn layout(fetchers: u32, partitions: Vec<(Vec<i32>, u64)>) -> Layout {
        let brokers =
            (0..6).map(|id| (id, Broker { fetchers, rack: Some((id / 2).to_string()), takes_replicas: true }));
        let partitions = partitions.into_iter().zip(0..).map(|((replicas, rate), index)| Partition {
            topic: "orders".into(),
            index,
            leader: Some(replicas[0]),
            replicas,
            is_in_sync: true,
            is_watched: true,
            rate: Rate(rate),
            basis: Basis::Given,
        });
        Layout { brokers: brokers.collect(), partitions: partitions.collect(), notes: Vec::new() }
    }

    #[test]
    fn data_is_copied_only_when_a_new_leader_does_not_help() {
        let plan = Plan::new(&layout(1, vec![(vec![0, 2], 60); 3]), LIMIT);
        let moves = Vec::from_iter(plan.moves.iter().map(|it| (it.replicas.clone(), it.changes_leader, it.copies)));
        // Broker 1 is idle, but in the leader's rack.
        assert_eq!((moves, plan.overloaded_threads), (vec![(vec![2, 0], true, 0), (vec![0, 3], false, 1)], 0));
    }

    #[test]
    fn partitions_that_are_out_of_sync_stay() {
        let mut layout = layout(1, vec![(vec![0, 2], 60); 2]);
        layout.partitions.iter_mut().for_each(|partition| partition.is_in_sync = false);
        let plan = Plan::new(&layout, LIMIT);
        assert_eq!((plan.moves.len(), plan.overloaded_threads), (0, 1));
    }

    /// Four to nine brokers in up to four racks. Some have no replica, and some have fallen out of every ISR.
    fn seeded_cluster(random: &mut fastrand::Rng) -> ClusterShape {
        let racks = random.u8(1..=4);
        let mut ids = Vec::from_iter(0..random.i32(4..10));
        let brokers = ids.iter().map(|id| {
            (*id, admin::Broker { host: String::new(), port: 0, rack: Some(random.u8(..racks).to_string()) })
        });
        let brokers = brokers.collect();
        ids.truncate(ids.len() - random.usize(..2));
        let behind = random.bool().then_some(ids[0]);
        let partitions = (0..random.i32(1..30)).map(|index| {
            random.shuffle(&mut ids);
            let replicas = ids[..random.usize(1..=ids.len().min(5))].to_vec();
            let isr = Vec::from_iter(replicas.iter().copied().filter(|id| Some(*id) != behind));
            let leader = isr.first().copied();
            let isr = if leader.is_some() { isr } else { replicas.clone() };
            PartitionDescription { index, leader, replicas, isr }
        });
        let topic = TopicDescription { name: "orders".into(), is_internal: false, partitions: partitions.collect() };
        ClusterShape { brokers, leader_epochs: Default::default(), topics: vec![topic] }
    }

    /// How many of `replicas` are lost, at worst, with `racks` racks.
    fn worst_loss(cluster: &ClusterShape, replicas: &[i32], racks: usize) -> usize {
        let mut by_rack = HashMap::<_, usize>::new();
        replicas.iter().for_each(|id| *by_rack.entry(&cluster.brokers[id].rack).or_default() += 1);
        let mut counts = Vec::from_iter(by_rack.into_values());
        counts.sort_unstable();
        counts.iter().rev().take(racks).sum()
    }

    #[test]
    fn no_plan_worsens_rack_spread_uses_a_broker_in_no_isr_or_overloads_anything_new() {
        let mut copies = 0;
        for seed in 0..1_000 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let cluster = seeded_cluster(random);
            let mut before = Layout::from(&cluster);
            before.set_fetchers(random.u32(1..4));
            before.partitions.iter_mut().for_each(|partition| partition.rate = Rate(random.u64(..120)));
            let is_in_an_isr = |id| cluster.partitions().any(|(_, it)| it.leader.is_some() && it.isr.contains(&id));

            let plan = Plan::new(&before, LIMIT);
            let mut after = before.clone();
            for step in plan.moves {
                let moved = &mut after.partitions[step.partition as usize];
                assert_eq!(BTreeSet::from_iter(&step.replicas).len(), moved.replicas.len(), "seed {seed}");
                assert!(step.replicas.iter().copied().all(is_in_an_isr), "seed {seed}: {step:?}");
                for racks in 1..4 {
                    let loss = |replicas| worst_loss(&cluster, replicas, racks);
                    assert!(loss(&step.replicas) <= loss(&moved.replicas), "seed {seed}: {step:?}");
                }
                copies += step.copies;
                moved.leader = Some(step.replicas[0]);
                moved.replicas = step.replicas;
            }
            assert_eq!(after.overloaded_threads(LIMIT), plan.overloaded_threads, "seed {seed}");
            let earlier: HashMap<_, _> =
                before.threads().into_iter().map(|(thread, load)| (thread, load.rate)).collect();
            for (thread, load) in after.threads() {
                assert!(load.rate <= LIMIT.max(earlier.get(&thread).copied().unwrap_or_default()), "seed {seed}");
            }
        }
        assert!(copies > 100, "only {copies} replicas moved");
    }
}
