//! Which replica each partition is read from (KIP-392).
//!
//! It is the leader, unless the leader names a follower for our rack. That choice lasts for `metadata.max.age.ms`,
//! while the leader stays the same and metadata lists the follower.
//!
//! A leader that names a follower sends no records, and goes on naming it while it is in sync, whether or not we can
//! read from it. So after a follower has failed, requests to its leader carry no rack for `metadata.max.age.ms`.

use std::collections::{BTreeMap, BTreeSet};

use crate::client::Client;
use crate::client::metadata::PartitionRef;
use crate::client::network::{Endpoint, Lane, Link};
use crate::time::Time;

#[derive(Clone, Copy)]
struct Follower {
    id: i32,
    link: Link,
    /// The leader that named it, and its epoch.
    leader: (Endpoint, i32),
    expires_at: Time,
}

#[derive(Default)]
pub(super) struct Replicas {
    /// Which of the lanes for fetching.
    pub lane: u8,
    followers: BTreeMap<PartitionRef, Follower>,
    /// The same, in the order in which they expire on each link.
    by_link: BTreeMap<Link, BTreeSet<(Time, PartitionRef)>>,
    /// By the leader's link.
    rack_withheld_until: BTreeMap<Link, Time>,
}

impl Replicas {
    fn link(&self, endpoint: Endpoint) -> Link {
        Link::new(endpoint, Lane::Fetch(self.lane))
    }

    /// Where to fetch `partition`, and its leader epoch. `None` while it has no leader.
    pub fn choose(&mut self, client: &mut Client, partition: PartitionRef) -> Option<(Link, i32)> {
        let leader = client.metadata.leader(partition);
        if let Some(follower) = self.followers.get(&partition) {
            let listed = client.metadata.replica(partition, follower.id).map(|endpoint| self.link(endpoint));
            if leader == Some(follower.leader) && listed == Some(follower.link) {
                return Some((follower.link, follower.leader.1));
            }
            self.return_to_leader(partition);
        }
        leader.map(|(endpoint, epoch)| (self.link(endpoint), epoch))
    }

    pub fn is_on_follower(&self, partition: PartitionRef) -> bool {
        self.followers.contains_key(&partition)
    }

    /// Takes the leader's advice to read from broker `id`. Returns false if metadata lists no such replica.
    pub fn follow(&mut self, client: &mut Client, partition: PartitionRef, id: i32) -> bool {
        let Some(leader) = client.metadata.leader(partition) else { return false };
        let expires_at = client.now() + client.context.config.metadata_age_max;
        let Some(endpoint) = client.metadata.replica(partition, id) else {
            self.rack_withheld_until.insert(self.link(leader.0), expires_at);
            return false;
        };
        if endpoint != leader.0 {
            let link = self.link(endpoint);
            self.followers.insert(partition, Follower { id, link, leader, expires_at });
            self.by_link.entry(link).or_default().insert((expires_at, partition));
        }
        true
    }

    /// Lets the leader choose again.
    pub fn return_to_leader(&mut self, partition: PartitionRef) {
        if let Some(follower) = self.followers.remove(&partition) {
            self.by_link.entry(follower.link).or_default().remove(&(follower.expires_at, partition));
        }
    }

    /// Has the leader serve `partition` itself for a while, because its follower has failed for `reason`.
    pub fn fall_back(&mut self, client: &Client, partition: PartitionRef, reason: &str) {
        let Some(follower) = self.followers.get(&partition) else { return };
        let period = client.context.config.metadata_age_max;
        let earlier = self.rack_withheld_until.insert(self.link(follower.leader.0), client.now() + period);
        // Once per leader and period, not once per partition.
        if earlier.is_none_or(|until| until <= client.now()) {
            let label = client.metadata.label(partition);
            tracing::warn!(
                "reading {label} from its leader for {period:?}: the follower, broker {}, {reason}",
                follower.id
            );
        }
        self.return_to_leader(partition);
    }

    /// The partitions that are read from `link` as a follower, and expire by `time`.
    pub fn followed_on(&self, link: Link, time: Time) -> Vec<PartitionRef> {
        let followed = self.by_link.get(&link).into_iter().flatten();
        followed.take_while(|(expires_at, _)| *expires_at <= time).map(|(_, partition)| *partition).collect()
    }

    pub fn is_rack_withheld(&self, link: Link, now: Time) -> bool {
        self.rack_withheld_until.get(&link).is_some_and(|until| *until > now)
    }
}
