//! A scenario's topics, groups and clients in one run, and which host has which clients.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::plan::{LoadSpec, Scenario, Topics};
use crate::client::consumer::Membership;
use crate::error::{Error, Result};
use crate::report::units::grouped;
use crate::workload::{LoadPlan, ReaderPlan, Starts};

/// A load with more clients than this has each serve several topics.
const CLIENTS_WANTED_MAX: usize = 64;
const CLIENTS_MAX: usize = 4_096;
/// A client keeps track of no more.
const TOPICS_MAX: usize = 10_000;
const PARTITIONS_MAX: usize = 100_000;

/// A scenario, and the number that sets one run of it apart from all others.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Roles {
    pub run: u64,
    pub scenario: Scenario,
}

/// One of a run's hosts.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slot {
    pub host: usize,
    pub hosts: usize,
}

/// What one host does for one load.
pub(super) struct Share {
    pub producers: Vec<LoadPlan>,
    /// By group.
    pub readers: Vec<Vec<ReaderPlan>>,
}

impl LoadSpec {
    fn clients_per_bundle(&self) -> usize {
        self.producers_per_topic + self.groups.iter().map(|group| group.consumers_per_topic).sum::<usize>()
    }

    /// A bundle is the topics that share their clients. All bundles are of one size, so all topics get one rate.
    pub fn bundles(&self) -> usize {
        let most = (CLIENTS_WANTED_MAX / self.clients_per_bundle()).min(self.topics.count());
        (1..=most).rfind(|bundles| self.topics.count().is_multiple_of(*bundles)).unwrap_or(1)
    }

    pub fn producers(&self) -> usize {
        self.bundles() * self.producers_per_topic
    }
}

impl Roles {
    pub fn new(scenario: Scenario) -> Self {
        Self { run: fastrand::u64(..1 << 44), scenario }
    }

    /// Fails if the scenario is not sound, or is more than one run can keep track of.
    pub fn check(&self) -> Result<()> {
        self.scenario.check()?;
        let sum = |of: fn(&LoadSpec) -> usize| self.scenario.loads.iter().map(of).fold(0, usize::saturating_add);
        let new_partitions = |load: &LoadSpec| match load.topics {
            Topics::New { count, partitions, .. } => count.saturating_mul(partitions as usize),
            Topics::Existing(_) => 0,
        };
        let sizes = [
            ("topics", sum(|load| load.topics.count()), TOPICS_MAX),
            ("partitions", sum(new_partitions), PARTITIONS_MAX),
            ("producers and consumers", sum(|load| load.bundles() * load.clients_per_bundle()), CLIENTS_MAX),
        ];
        let Some((what, size, limit)) = sizes.into_iter().find(|(_, size, limit)| size > limit) else { return Ok(()) };
        let cause =
            format_args!("the scenario has {} {what}, and a run takes {}", grouped(size as u64), grouped(limit as u64));
        Err(Error::config(cause, "Scale it down, or divide it into several runs"))
    }

    /// What the names of the run's own topics and groups begin with.
    pub fn prefix(&self) -> String {
        format!("oms-run-{:011x}", self.run)
    }

    pub fn topics(&self, load: &LoadSpec) -> Vec<String> {
        match &load.topics {
            Topics::New { count, .. } => {
                (0..*count).map(|index| format!("{}-{}-{index}", self.prefix(), load.name)).collect()
            }
            Topics::Existing(names) => names.clone(),
        }
    }

    pub fn all_topics(&self) -> Vec<String> {
        self.scenario.loads.iter().flat_map(|load| self.topics(load)).collect()
    }

    /// A group of the scenario is one consumer group for each bundle.
    pub fn group_ids(&self, load: &LoadSpec, group: usize) -> Vec<String> {
        let stem = format!("{}.{}.{}", self.prefix(), load.name, load.groups[group].name);
        (0..load.bundles()).map(|bundle| format!("{stem}.{bundle}")).collect()
    }

    pub fn all_group_ids(&self) -> Vec<String> {
        let of_load =
            |load: &LoadSpec| Vec::from_iter((0..load.groups.len()).flat_map(|group| self.group_ids(load, group)));
        self.scenario.loads.iter().flat_map(of_load).collect()
    }

    /// What a report calls a group.
    pub fn group_name(&self, load: &LoadSpec, group: usize) -> String {
        let name = &load.groups[group].name;
        let namesakes = self.scenario.loads.iter().flat_map(|load| &load.groups).filter(|other| other.name == *name);
        if namesakes.count() > 1 { format!("{}/{name}", load.name) } else { name.clone() }
    }

    /// By load. Clients go to one host after another, and are the same however many hosts there are.
    pub(super) fn shares(&self, slot: Slot, starts: &Arc<Starts>) -> Vec<Share> {
        let mut turns = (0..slot.hosts).cycle();
        let mut is_ours = || turns.next() == Some(slot.host);
        let mut shares = Vec::new();
        for load in &self.scenario.loads {
            let topics = self.topics(load);
            let bundles = Vec::from_iter(topics.chunks(topics.len() / load.bundles()));
            let producers = (0..load.producers()).filter(|_| is_ours()).map(|producer| LoadPlan {
                topics: bundles[producer % bundles.len()].to_vec(),
                is_schedule: load.rate.is_some(),
                producer: producer as u32,
                other_producers: load.producers() as u32 - 1,
                stamped_run: Some(self.run),
                ..LoadPlan::default()
            });
            let mut share = Share { producers: producers.collect(), readers: Vec::new() };
            for (index, group) in load.groups.iter().enumerate() {
                let ids = self.group_ids(load, index);
                let members = (0..bundles.len() * group.consumers_per_topic).filter(|_| is_ours());
                share.readers.push(Vec::from_iter(members.map(|member| member % bundles.len()).map(|bundle| {
                    ReaderPlan {
                        run: self.run,
                        topics: bundles[bundle].to_vec(),
                        membership: Membership::Group { group: ids[bundle].clone(), instance: None },
                        starts: starts.clone(),
                    }
                })));
            }
            shares.push(share);
        }
        shares
    }

    /// `2 of 6 producers of load 'orders', 1 of 3 consumers of group 'billing'`
    pub(super) fn describe(&self, slot: Slot) -> String {
        let mut parts = Vec::new();
        for (load, share) in self.scenario.loads.iter().zip(self.shares(slot, &Arc::default())) {
            if !share.producers.is_empty() {
                parts.push(format!(
                    "{} of {} producers of load '{}'",
                    share.producers.len(),
                    load.producers(),
                    load.name
                ));
            }
            for (group, readers) in share.readers.iter().enumerate().filter(|(_, readers)| !readers.is_empty()) {
                let all = load.bundles() * load.groups[group].consumers_per_topic;
                parts.push(format!("{} of {all} consumers of group '{}'", readers.len(), self.group_name(load, group)));
            }
        }
        if parts.is_empty() { "nothing".into() } else { parts.join(", ") }
    }
}
