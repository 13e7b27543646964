//! The ids by which a router's shards are known to the cluster. Running groups and users' ACLs depend on their form.
//!
//! The static member id is `{group}-{instance}-{slot}`. It counts only within its group, so it is never ambiguous,
//! and it is what fences a predecessor of any release.
//!
//! A transactional id counts across the cluster, where that form gives group `eu` with instance `prod-1` the id of
//! group `eu-prod` with instance `1`. So it has that form only if the instance has no hyphen. Otherwise a dot and the
//! length of the group's name follow, which no id of the first form ends in.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::admin::Cluster;
use crate::error::Result;
use crate::pipeline::{RouterIds, RouterPlan};

/// The slots of all the routers that run in this process.
static TAKEN: Mutex<BTreeSet<(Owner, usize)>> = Mutex::new(BTreeSet::new());

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Owner {
    cluster_id: Option<String>,
    group: String,
    instance: String,
}

/// Numbers that no other router of this process has in the same group, until this is dropped.
pub(crate) struct Slots {
    owner: Owner,
    numbers: Vec<usize>,
}

fn taken() -> MutexGuard<'static, BTreeSet<(Owner, usize)>> {
    TAKEN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Slots {
    /// Takes the lowest that are free, so that a restart takes the same.
    pub(super) fn claim(cluster_id: Option<&str>, plan: &RouterPlan, shards: usize) -> Self {
        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let instance = plan.instance.clone().unwrap_or_else(host);
        let owner = Owner { cluster_id: cluster_id.map(str::to_owned), group: plan.group.clone(), instance };
        let mut taken = taken();
        let mut numbers = Vec::new();
        for number in 0.. {
            if numbers.len() == shards {
                break;
            }
            if taken.insert((owner.clone(), number)) {
                numbers.push(number);
            }
        }
        Self { owner, numbers }
    }

    pub(super) fn ids(&self, cluster: &mut Cluster) -> Result<Vec<RouterIds>> {
        let Owner { group, instance, .. } = &self.owner;
        let mut ids = Vec::from_iter(self.numbers.iter().map(|slot| ids_of(group, instance, *slot)));
        // An ACL may name the shorter ids one by one. Then they were meant for this router, and for no other.
        if let Some(first) = ids.first()
            && first.transactional != first.member
            && cluster.denies_transactional_id(&first.transactional)?
            && !cluster.denies_transactional_id(&first.member)?
        {
            ids.iter_mut().for_each(|ids| ids.transactional.clone_from(&ids.member));
        }
        Ok(ids)
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        let mut taken = taken();
        for number in &self.numbers {
            taken.remove(&(self.owner.clone(), *number));
        }
    }
}

fn ids_of(group: &str, instance: &str, slot: usize) -> RouterIds {
    let member = format!("{group}-{instance}-{slot}");
    let transactional = if instance.contains('-') { format!("{member}.{}", group.len()) } else { member.clone() };
    RouterIds { member, transactional }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_shards_share_a_transactional_id() {
        let mut names = vec![String::new()];
        for _ in 0..4 {
            names.extend(names.clone().iter().flat_map(|name| ["-", "1", "."].map(|next| format!("{name}{next}"))));
        }
        let names = BTreeSet::from_iter(names);
        let mut seen = BTreeSet::new();
        for group in &names {
            for instance in &names {
                for slot in [1, 11] {
                    let ids = ids_of(group, instance, slot);
                    assert_eq!(ids.member, format!("{group}-{instance}-{slot}"));
                    assert!(ids.transactional.starts_with(&ids.member));
                    assert!(seen.insert(ids.transactional), "{group} {instance} {slot}");
                }
            }
        }
        assert_eq!(ids_of("eu-prod", "1", 0).transactional, "eu-prod-1-0");
        assert_eq!(ids_of("eu", "prod-1", 0).transactional, "eu-prod-1-0.2");
    }
}
