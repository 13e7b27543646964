//! Where a consumer's handle, its messages and a producer meet the consumer's job.
//!
//! - Records are copied out only when asked for, so at most one batch is ever on its way.
//! - No record is handed out while an order waits. The job takes the batch back before it follows the order.
//! - A record can be committed for as long as its partition has been ours ever since it was read, without a rewind.

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Poll, Waker};

use super::views::{Change, PartitionPosition};
use crate::api::pending::{ResultTable, Ticket, wake_all};
use crate::client::consumer::{Checkpoint, MemberIdentity};
use crate::client::metadata::{PartitionRef, TopicRef};
use crate::engine::lock;
use crate::error::{Error, ErrorKind, Result};
use crate::format::RecordFormat;
use crate::position::Position;
use crate::workload::FeedChunk;

const COMMITS_APART_MAX: usize = 1024;
const ORDERS_MAX: usize = 1 << 17;
const CHANGES_MAX: usize = 1024;

/// Records, each with its partition and offset.
pub(super) type Records = FeedChunk<(PartitionRef, i64)>;
/// A topic's name, and a partition's index.
pub(super) type Named = (String, i32);

pub(super) struct PreparedBatch {
    pub records: Records,
    pub origin: Arc<Origin>,
    /// Takes the memory of the records back to the shard.
    pub recycler: SyncSender<Records>,
}

impl Drop for PreparedBatch {
    fn drop(&mut self) {
        if let Some(records) = std::mem::take(&mut self.records).emptied() {
            // If the shard has enough or is gone, the memory is freed.
            let _ = self.recycler.try_send(records);
        }
    }
}

/// What the messages of one batch share.
pub(super) struct Origin {
    pub mailbox: Weak<Mutex<Mailbox>>,
    /// Where reading stood after the batch.
    pub checkpoint: Checkpoint,
    pub topics: Arc<BTreeMap<TopicRef, String>>,
    /// With the schemas of the batch's records in place of a registry.
    pub format: RecordFormat,
    pub inflated_bytes_max: usize,
}

/// An offset to commit, with the serials of the first and the last checkpoint whose records it stands for.
#[derive(Debug, Clone, Copy)]
pub(super) struct Claim {
    pub offset: i64,
    pub first_serial: u64,
    pub last_serial: u64,
}

pub(super) type Claims = BTreeMap<Named, Claim>;

pub(super) enum Commit {
    UpTo(Checkpoint),
    Chosen(Claims),
}

pub(super) enum Order {
    Assign(Named),
    Unassign(Named),
    Seek(Named, Position),
    Pause(Named),
    Resume(Named),
    Rewind,
    Report(Arc<Mutex<Vec<PartitionPosition>>>),
}

#[derive(Default)]
pub(super) struct Mailbox {
    pub has_group: bool,
    /// Gives the job a turn.
    pub job: Option<Waker>,
    /// Set while the handle waits for records, and so is done with those that it had.
    pub asking: Option<Waker>,
    pub ready: Option<PreparedBatch>,
    /// Whether the handle last asked for changes as well as records.
    pub wants_changes: bool,
    changes: VecDeque<Change>,
    pub orders: VecDeque<(Order, ResultTable)>,
    /// Commits that have been asked for, and those that have begun.
    pub wanted: VecDeque<(Commit, ResultTable)>,
    pub committing: Vec<ResultTable>,
    /// What transactions have committed since the job last looked.
    pub committed_elsewhere: Claims,
    /// These two change together. So offsets are never sent under a generation in which their partitions were not ours.
    identity: Option<MemberIdentity>,
    tenures: BTreeMap<Named, u64>,
    /// Whether a rewind is ordered that the tenures do not show yet.
    is_rewinding: bool,
    closure: Option<Error>,
}

impl Mailbox {
    /// Makes `change`, and gives the job a turn to see it.
    pub fn post<T>(mailbox: &Mutex<Self>, change: impl FnOnce(&mut Self) -> T) -> T {
        let mut mailbox = lock(mailbox);
        let result = change(&mut mailbox);
        let job = mailbox.job.clone();
        drop(mailbox);
        wake_all(job);
        result
    }

    /// What `take` finds, unless an order waits. Otherwise `waker` is woken when there may be something.
    pub fn ask<T>(mailbox: &Mutex<Self>, waker: &Waker, take: impl FnOnce(&mut Self) -> Option<T>) -> Poll<Result<T>> {
        let mut mailbox = lock(mailbox);
        if let Some(reason) = &mailbox.closure {
            return Poll::Ready(Err(reason.clone()));
        }
        if mailbox.orders.is_empty()
            && let Some(found) = take(&mut mailbox)
        {
            return Poll::Ready(Ok(found));
        }
        // A shard that has been asked serves as soon as it can, so polling again need not wake it.
        let earlier = mailbox.asking.replace(waker.clone());
        let job = mailbox.job.clone().filter(|_| earlier.is_none());
        drop(mailbox);
        wake_all(job);
        Poll::Pending
    }

    /// Whether the handle has moved on from the records that it had, and all its commits for them have begun.
    pub fn is_done(&self) -> bool {
        self.asking.is_some() && self.wanted.is_empty()
    }

    pub fn ignore_changes(&mut self) {
        self.wants_changes = false;
        self.changes.clear();
    }

    pub fn take_change(&mut self) -> Option<Change> {
        self.wants_changes = true;
        self.changes.pop_front()
    }

    /// Returns the handle's waker, if it waits for changes. It is then not done until it asks again.
    pub fn note_change(&mut self, change: Change) -> Option<Waker> {
        if self.changes.len() == CHANGES_MAX {
            self.changes.pop_front();
        }
        self.changes.push_back(change);
        self.asking.take_if(|_| self.wants_changes)
    }

    pub fn order(&mut self, order: Order) -> Ticket {
        if let Some(reason) = &self.closure {
            return Ticket::failed(reason.clone());
        }
        match (&order, self.orders.back()) {
            (Order::Rewind, _) if !self.has_group => return Ticket::failed(no_group()),
            (Order::Rewind, Some((Order::Rewind, table))) => return table.issue(),
            (Order::Rewind, _) => self.is_rewinding = true,
            _ if self.orders.len() >= ORDERS_MAX => return Ticket::failed(too_many("calls")),
            _ => {}
        }
        let table = ResultTable::default();
        self.orders.push_back((order, table.clone()));
        table.issue()
    }

    /// Puts back an order that has to wait.
    pub fn requeue(&mut self, order: Order, table: ResultTable) {
        match &self.closure {
            Some(reason) => table.conclude(Err(reason.clone())),
            None => self.orders.push_front((order, table)),
        }
    }

    pub fn commit(&mut self, commit: Commit) -> Ticket {
        if let Err(refusal) = self.check_can_commit() {
            return Ticket::failed(refusal);
        }
        if self.is_rewinding {
            let cause = "the consumer has been rewound since the messages were read";
            return Ticket::failed(Error::new(ErrorKind::Interrupted, cause, READ_AGAIN));
        }
        // Each has its own result, since one from before a rebalance fails. Beyond the limit they share one.
        let count = self.wanted.len();
        match (commit, self.wanted.back_mut().filter(|_| count >= COMMITS_APART_MAX)) {
            (Commit::UpTo(checkpoint), Some((Commit::UpTo(latest), _))) => {
                if checkpoint.is_later_than(latest) {
                    *latest = checkpoint;
                }
            }
            (Commit::Chosen(claims), Some((Commit::Chosen(latest), _))) => {
                for (partition, claim) in claims {
                    let earlier = latest.get(&partition).map_or(u64::MAX, |earlier| earlier.first_serial);
                    latest.insert(partition, Claim { first_serial: claim.first_serial.min(earlier), ..claim });
                }
            }
            _ if count >= 2 * COMMITS_APART_MAX => return Ticket::failed(too_many("commits")),
            (commit, _) => self.wanted.push_back((commit, ResultTable::default())),
        }
        self.wanted.back().expect("it is not empty").1.issue()
    }

    pub fn check_can_commit(&self) -> Result<()> {
        match &self.closure {
            Some(reason) => Err(reason.clone()),
            None if self.has_group => Ok(()),
            None => Err(no_group()),
        }
    }

    pub fn publish(&mut self, identity: Option<MemberIdentity>, tenures: Option<BTreeMap<Named, u64>>) {
        self.identity = identity;
        if let Some(tenures) = tenures {
            self.tenures = tenures;
            self.is_rewinding = self.orders.iter().any(|(order, _)| matches!(order, Order::Rewind));
        }
    }

    /// The first serial whose records can be committed in `partition`, if it is ours.
    pub fn tenure(&self, partition: &Named) -> Option<u64> {
        self.tenures.get(partition).copied().filter(|_| !self.is_rewinding)
    }

    /// Whether a record of this serial could be committed, if that were asked for now.
    pub fn covers(&self, partition: &Named, serial: u64) -> bool {
        !self.is_rewinding && self.covered(partition, serial)
    }

    /// Likewise, for a commit that was asked for before any rewind that still waits.
    pub fn covered(&self, partition: &Named, serial: u64) -> bool {
        self.tenures.get(partition).is_some_and(|first| *first <= serial)
    }

    /// As whom `claims` can be committed. `None` while that has to wait for the group.
    pub fn identity_for(&self, claims: &Claims) -> Result<Option<MemberIdentity>> {
        self.check_can_commit()?;
        match claims.iter().find(|(partition, claim)| !self.covers(partition, claim.first_serial)) {
            Some((partition, _)) => Err(not_ours_throughout(partition)),
            None => Ok(self.identity.clone()),
        }
    }

    /// Resolves everything, for good.
    pub fn wind_up(mailbox: &Mutex<Self>, reason: Error) {
        let closed = Self { closure: Some(reason.clone()), ..Self::default() };
        let Self { asking, orders, wanted, committing, .. } = std::mem::replace(&mut *lock(mailbox), closed);
        orders.iter().for_each(|(_, table)| table.conclude(Err(reason.clone())));
        wanted.iter().for_each(|(_, table)| table.conclude(Err(reason.clone())));
        committing.iter().for_each(|table| table.conclude(Err(reason.in_doubt())));
        wake_all(asking);
    }
}

const READ_AGAIN: &str = "Go on: what was not committed is read again";

pub(super) fn rebalanced() -> Error {
    Error::new(ErrorKind::Interrupted, "the group has rebalanced since the batch was read", READ_AGAIN)
}

pub(super) fn not_ours_throughout((topic, index): &Named) -> Error {
    let cause = format_args!("{topic}-{index} is not this consumer's, or was taken away or rewound since it was read");
    Error::new(ErrorKind::Interrupted, cause, READ_AGAIN).in_topic(topic)
}

fn no_group() -> Error {
    Error::config("a consumer without a group cannot commit or rewind", "Name a group")
}

fn too_many(what: &str) -> Error {
    Error::new(ErrorKind::QueueFull, format_args!("too many {what} wait for the consumer"), "Wait for the earlier ones")
}
