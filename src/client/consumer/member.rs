//! Turns what a group decides into partitions that are read, handed over or lost.
//!
//! A partition that is to be handed over is paused, and stays ours until all that was delivered from it is committed,
//! and no commit for it is under way. Only then does the group hear that it is free. A classic group checks generations
//! and not ownership, so a later commit could set the next owner's offset.
//!
//! All that this needs of a group protocol is [`Change`]s, a [`MemberIdentity`] to commit under, and a way to say
//! which partitions are still held.

use std::collections::{BTreeSet, VecDeque};

use super::commits::OffsetCommits;
use super::group::{Change, Group, MemberIdentity};
use super::offsets::CommittedOffsets;
use super::reading::{Place, Readings};
use crate::client::Client;
use crate::client::metadata::{PartitionRef, TopicRef};
use crate::client::request::Coordinator;
use crate::error::Result;

/// A change in the partitions that a group's member reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum MembershipEvent {
    /// These are read from now on, from the group's offsets.
    Assigned(BTreeSet<PartitionRef>),
    /// No more is delivered from these. They are handed over once what was delivered is committed, or given up.
    Revoking(BTreeSet<PartitionRef>),
    /// These may be another member's already. Work on their records must not be committed.
    Lost(BTreeSet<PartitionRef>),
}

pub(super) struct Member {
    pub group: Group,
    /// For offsets, on a connection of their own: the group's is blocked for as long as a join takes.
    pub coordinator: Coordinator,
    pub committed: CommittedOffsets,
    pub commits: OffsetCommits,
    revoking: BTreeSet<PartitionRef>,
    events: VecDeque<MembershipEvent>,
    is_leaving: bool,
}

impl Member {
    pub fn new(group: &str, instance_id: Option<&str>, topics: Vec<TopicRef>) -> Self {
        Self {
            group: Group::new(group, instance_id, topics),
            coordinator: Coordinator::of_offsets(group),
            committed: CommittedOffsets::default(),
            commits: OffsetCommits::default(),
            revoking: BTreeSet::new(),
            events: VecDeque::new(),
            is_leaving: false,
        }
    }

    /// One that only keeps its offsets in `group`.
    pub fn standalone(group: &str) -> Self {
        Self { group: Group::standalone(group), ..Self::new(group, None, Vec::new()) }
    }

    pub fn subscribe(&mut self, topics: &[TopicRef]) {
        self.group.subscribe(topics);
        self.commits.retain(|partition| topics.contains(&partition.topic));
    }

    pub fn identity(&self) -> Option<MemberIdentity> {
        self.group.identity()
    }

    pub fn next_event(&mut self) -> Option<MembershipEvent> {
        self.events.pop_front()
    }

    pub fn is_revoking(&self) -> bool {
        !self.revoking.is_empty()
    }

    pub fn is_revoking_partition(&self, partition: PartitionRef) -> bool {
        self.revoking.contains(&partition)
    }

    pub fn turn(&mut self, client: &mut Client, readings: &mut Readings) -> Result<()> {
        // Events are for the turn in which they come, so an owner that has no use for them need not take them.
        self.events.clear();
        let result = self.group.turn(client);
        self.follow_group(client, readings);
        result?;
        let result = self.commits.turn(client, &mut self.coordinator, &mut self.group, readings);
        self.follow_group(client, readings);
        result?;
        self.committed.place(client, &mut self.coordinator, readings)
    }

    pub fn follow_group(&mut self, client: &Client, readings: &mut Readings) {
        while let Some(change) = self.group.next_change() {
            match change {
                Change::Assign(_) if self.is_leaving => {}
                Change::Assign(partitions) => self.assign(client, readings, &partitions),
                Change::LoseAll => self.lose_all(readings),
            }
        }
    }

    fn assign(&mut self, client: &Client, readings: &mut Readings, partitions: &BTreeSet<PartitionRef>) {
        let held = BTreeSet::from_iter(readings.partitions());
        self.revoke(readings, &held - partitions);
        let added = partitions - &held;
        if added.is_empty() {
            return;
        }
        for partition in &added {
            readings.add(*partition, Place::Committed, client);
        }
        // An answer that is on its way may be from before their last owner's last commit.
        self.committed = CommittedOffsets::default();
        self.events.push_back(MembershipEvent::Assigned(added));
    }

    fn revoke(&mut self, readings: &mut Readings, mut partitions: BTreeSet<PartitionRef>) {
        partitions.retain(|partition| self.revoking.insert(*partition));
        for partition in &partitions {
            readings.set_paused(*partition, true);
        }
        if !partitions.is_empty() {
            self.events.push_back(MembershipEvent::Revoking(partitions));
        }
    }

    fn lose_all(&mut self, readings: &mut Readings) {
        let held = BTreeSet::from_iter(readings.partitions());
        readings.retain(|_| false);
        self.revoking.clear();
        // A commit now could move their next owner back.
        self.commits = OffsetCommits::default();
        self.committed = CommittedOffsets::default();
        if !held.is_empty() {
            self.events.push_back(MembershipEvent::Lost(held));
        }
    }

    pub fn revoking(&self) -> impl Iterator<Item = PartitionRef> {
        self.revoking.iter().copied()
    }

    /// Hands over what is being revoked, if nothing more is to be committed for it. Returns whether all is handed over.
    pub fn hand_over(&mut self, client: &mut Client, readings: &mut Readings) -> bool {
        if self.is_revoking() {
            if self.revoking.iter().any(|partition| readings.awaits_commit(*partition)) {
                return false;
            }
            readings.retain(|partition| !self.revoking.contains(&partition));
            self.revoking.clear();
        }
        if !self.is_leaving {
            self.group.release_all_but(client, readings.partitions());
        }
        true
    }

    /// Revokes every partition, and takes no more.
    pub fn begin_leaving(&mut self, readings: &mut Readings) {
        if !std::mem::replace(&mut self.is_leaving, true) {
            let held = readings.partitions().collect();
            self.revoke(readings, held);
        }
    }
}
