//! How load falls on brokers, partitions and replica fetcher threads.
//!
//! A follower copies from each leader with `num.replica.fetchers` threads, which all topics share, and a hash picks
//! a partition's thread. One thread can so be overloaded while every broker is nearly idle.

mod assignment;
mod plan;
mod rate;
mod sample;

pub(crate) use assignment::read_assignment;
pub(crate) use plan::{Move, Plan};
pub(crate) use rate::Rate;
pub(crate) use sample::survey;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

/// Kafka's default `num.replica.fetchers`.
pub(crate) const DEFAULT_FETCHERS: u32 = 1;
/// No more than this is ever recommended: a broker runs that many threads for each of its leaders.
pub(crate) const RECOMMENDED_FETCHERS_MAX: u32 = 64;

/// Where a cluster's replicas are, and what is written to them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Layout {
    /// The live ones, by id.
    pub brokers: BTreeMap<i32, Broker>,
    /// In order of topic and index.
    pub partitions: Vec<Partition>,
    /// What the user should know of how these figures came about.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Broker {
    pub fetchers: u32,
    pub rack: Option<String>,
    /// Whether a plan may give it new replicas. By default it must be in the ISR of a partition that has a leader:
    /// otherwise it may be down, catching up, or emptied on purpose.
    pub takes_replicas: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Partition {
    pub topic: String,
    pub index: i32,
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub is_in_sync: bool,
    /// Whether the user asked about it. The others only add load to the threads of those that are.
    pub is_watched: bool,
    pub rate: Rate,
    pub basis: Basis,
}

/// Where a rate comes from, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Basis {
    /// From the user.
    Given,
    /// From the growth of the log.
    Measured,
    /// From the growth of offsets, and a size of records that was seen.
    Estimated,
    /// From the growth of offsets, and a guess at the size of records.
    Assumed,
}

/// One replica fetcher thread. On the follower it is called `ReplicaFetcherThread-{fetcher}-{leader}`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Thread {
    pub follower: i32,
    pub leader: i32,
    pub fetcher: u32,
}

#[derive(Debug, Default)]
pub(crate) struct ThreadLoad<'a> {
    pub rate: Rate,
    /// The busiest first.
    pub partitions: Vec<&'a Partition>,
}

#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct BrokerLoad {
    pub leaders: usize,
    pub replicas: usize,
    /// From producers.
    pub produced: Rate,
    /// From leaders.
    pub replicated_in: Rate,
    /// To followers.
    pub replicated_out: Rate,
}

impl BrokerLoad {
    pub fn total(&self) -> Rate {
        self.produced + self.replicated_in + self.replicated_out
    }
}

/// Which of a follower's threads copies a partition, as in Kafka's `AbstractFetcherManager.getFetcherId`.
pub(crate) fn fetcher_id(topic: &str, partition: i32, fetchers: u32) -> u32 {
    let fold = |hash: i32, next: i32| hash.wrapping_mul(31).wrapping_add(next);
    let java_hash_code = topic.encode_utf16().map(i32::from).fold(0, fold);
    fold(java_hash_code, partition).checked_abs().unwrap_or(0).unsigned_abs() % fetchers
}

impl Layout {
    /// The threads that copy `partition`. A follower that is down has none.
    fn threads_of<'a>(&'a self, partition: &'a Partition) -> impl Iterator<Item = Thread> + 'a {
        partition.replicas.iter().filter_map(|&follower| {
            let leader = partition.leader.filter(|leader| *leader != follower)?;
            let fetcher = fetcher_id(&partition.topic, partition.index, self.brokers.get(&follower)?.fetchers);
            Some(Thread { follower, leader, fetcher })
        })
    }

    /// The threads that copy a watched partition, the busiest first.
    pub fn threads(&self) -> Vec<(Thread, ThreadLoad<'_>)> {
        let mut threads = HashMap::<_, ThreadLoad<'_>>::new();
        for partition in self.busiest() {
            for thread in self.threads_of(partition) {
                let load = threads.entry(thread).or_default();
                load.rate = load.rate + partition.rate;
                load.partitions.push(partition);
            }
        }
        let mut watched = Vec::from_iter(threads);
        watched.retain(|(_, load)| load.partitions.iter().any(|partition| partition.is_watched));
        watched.sort_unstable_by_key(|(thread, load)| (Reverse(load.rate), *thread));
        watched
    }

    pub fn overloaded_threads(&self, limit: Rate) -> usize {
        self.threads().iter().take_while(|(_, load)| load.rate > limit).count()
    }

    /// All partitions, the busiest first.
    pub fn busiest(&self) -> Vec<&Partition> {
        let mut partitions = Vec::from_iter(&self.partitions);
        partitions.sort_by_key(|partition| Reverse(partition.rate));
        partitions
    }

    /// The live brokers, the busiest first.
    pub fn broker_loads(&self) -> Vec<(i32, BrokerLoad)> {
        let mut loads = BTreeMap::from_iter(self.brokers.keys().map(|id| (*id, BrokerLoad::default())));
        let mut add = |id: i32, change: &dyn Fn(&mut BrokerLoad)| loads.get_mut(&id).map(change);
        for partition @ Partition { rate, .. } in &self.partitions {
            for id in &partition.replicas {
                add(*id, &|load| load.replicas += 1);
            }
            if let Some(leader) = partition.leader {
                add(leader, &|load| (load.leaders, load.produced) = (load.leaders + 1, load.produced + *rate));
            }
            for thread in self.threads_of(partition) {
                add(thread.follower, &|load| load.replicated_in = load.replicated_in + *rate);
                add(thread.leader, &|load| load.replicated_out = load.replicated_out + *rate);
            }
        }
        let mut loads = Vec::from_iter(loads);
        loads.sort_by_key(|(_, load)| Reverse(load.total()));
        loads
    }

    pub fn set_fetchers(&mut self, fetchers: u32) {
        self.brokers.values_mut().for_each(|broker| broker.fetchers = fetchers);
    }

    /// Spreads the rate that a topic is `given` evenly over its partitions, those that the layout leaves out too.
    pub fn give_rates(&mut self, mut given: impl FnMut(&str) -> Option<Rate>) {
        for topic in self.partitions.chunk_by_mut(|a, b| a.topic == b.topic) {
            let count = u64::from(topic[topic.len() - 1].index.unsigned_abs()) + 1;
            if let Some(rate) = given(&topic[0].topic) {
                topic.iter_mut().for_each(|it| (it.rate, it.basis) = (Rate(rate.0 / count), Basis::Given));
            }
        }
    }

    /// The smallest `num.replica.fetchers` that, on all brokers, overloads no thread. More is not always better, so
    /// each is tried.
    pub fn recommend_fetchers(&self, limit: Rate) -> Option<u32> {
        let mut trial = self.clone();
        trial.partitions.retain(|partition| partition.rate > Rate(0) || partition.is_watched);
        (1..=RECOMMENDED_FETCHERS_MAX).find(|&fetchers| {
            trial.set_fetchers(fetchers);
            trial.overloaded_threads(limit) == 0
        })
    }

    /// The watched partitions that overload a thread on their own, which only more partitions can cure.
    pub fn oversized(&self, limit: Rate) -> impl Iterator<Item = &Partition> {
        self.partitions
            .iter()
            .filter(move |it| it.is_watched && it.rate > limit && self.threads_of(it).next().is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fetcher_ids_are_those_that_a_jvm_computes() {
        let rows = Vec::from_iter(include_str!("../../tests/vectors/fetcher-ids.csv").lines().skip(1));
        assert_eq!(rows.len(), 32);
        for row in rows {
            let [topic, partition, fetchers, id] = row.split(',').collect::<Vec<_>>()[..] else { panic!("{row}") };
            assert_eq!(
                fetcher_id(topic, partition.parse().unwrap(), fetchers.parse().unwrap()).to_string(),
                id,
                "{row}"
            );
        }
    }

    #[test]
    fn the_most_negative_hash_gives_zero() {
        // This name hashes to i32::MIN, and so does 31 times that.
        assert_eq!(fetcher_id("polygenelubricants", 0, 7), 0);
        assert_eq!(fetcher_id("polygenelubricants", 1, 7), i32::MAX as u32 % 7);
    }
}
