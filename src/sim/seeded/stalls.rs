//! Asserts that no job stalls in silence. What a job has to do, and whether it gets on, is taken from the brokers
//! and from its receipts, never from its own figures.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::sim::{Pid, World};
use crate::time::Time;

/// Work that has not moved for this long needs a reason.
const STALL: Duration = Duration::from_secs(15);
/// From the end of one wait to the progress, or to the next wait, may take a request's timeout and a retry.
const GAP_MAX: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Work {
    Write,
    Read(&'static str, i32),
    Route(i32),
    Stop,
}

/// Work that a job has to do now.
#[derive(Debug)]
pub(super) struct Pending {
    pub pid: Pid,
    pub work: Work,
    /// Any change of this is progress.
    pub position: i64,
}

#[derive(Clone, Copy)]
struct Standstill {
    position: i64,
    since: Time,
    explained_at: Time,
    is_counted: bool,
}

#[derive(Default)]
pub(super) struct Stalls {
    standstills: BTreeMap<(Pid, Work), Standstill>,
    /// How many stalls there were, all with a reason.
    pub count: u64,
}

impl Stalls {
    /// Call about once a second, with all the work that there is.
    pub fn check(&mut self, world: &World, pending: Vec<Pending>) {
        let now = world.now();
        let before = std::mem::take(&mut self.standstills);
        for Pending { pid, work, position } in pending {
            let Some(&(mut standstill)) = before.get(&(pid, work)).filter(|earlier| earlier.position == position)
            else {
                let fresh = Standstill { position, since: now, explained_at: now, is_counted: false };
                self.standstills.insert((pid, work), fresh);
                continue;
            };
            if let Some(waiting) = world.longest_wait(pid) {
                tracing::debug!("{pid:?} stands in {work:?}: {}", waiting.error(now).cause());
                standstill.explained_at = now;
            }
            if now - standstill.since >= STALL {
                assert!(
                    now - standstill.explained_at <= GAP_MAX,
                    "{pid:?} has stood at {position} in {work:?} for {:?}, and has given no reason for {:?}",
                    now - standstill.since,
                    now - standstill.explained_at,
                );
                self.count += u64::from(!standstill.is_counted);
                standstill.is_counted = true;
            }
            self.standstills.insert((pid, work), standstill);
        }
    }
}
