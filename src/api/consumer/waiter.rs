//! The job behind a consumer handle, and the hatch through which the two deal.
//!
//! Records are copied out only when asked for, so at most one serving is ever on its way. A rebalance rewinds to
//! the committed offsets, and voids the marks of all earlier servings.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use crate::api::crew::check_deadline;
use crate::api::pending::{Board, Ticket, wake_all};
use crate::client::Client;
use crate::client::consumer::{Consumer, Flow, Membership, Offsets, Summons};
use crate::client::metadata::{PartitionRef, TopicRef};
use crate::engine::lock;
use crate::error::{Error, ErrorKind, Result};
use crate::shard::{Job, Orders, Status};
use crate::time::Time;
use crate::workload::FeedChunk;

/// A program usually drops one batch just before or just after it gets the next.
const SPARE_CHUNKS_MAX: usize = 2;

/// Records, each with its partition and offset.
type Records = FeedChunk<(PartitionRef, i64)>;

pub(super) struct Serving {
    pub records: Records,
    pub topics: Arc<BTreeMap<TopicRef, String>>,
    pub mark: Mark,
    /// Takes the memory of the records back to the shard.
    recycler: SyncSender<Records>,
}

impl Drop for Serving {
    fn drop(&mut self) {
        if let Some(records) = std::mem::take(&mut self.records).emptied() {
            // If the shard has enough or is gone, the memory is freed.
            let _ = self.recycler.try_send(records);
        }
    }
}

/// Where reading stood after a serving.
#[derive(Clone)]
pub(super) struct Mark {
    /// Names one assignment of one consumer in this process.
    era: u64,
    serial: u64,
    offsets: Offsets,
}

fn new_era() -> u64 {
    static ERAS: AtomicU64 = AtomicU64::new(1);
    ERAS.fetch_add(1, Ordering::Relaxed)
}

#[derive(Default)]
pub(super) struct Hatch {
    /// Zero without a group.
    era: u64,
    /// Set while the handle waits for records, and so is done with those that it had.
    asking: Option<Waker>,
    ready: Option<Serving>,
    /// The latest mark that is to be committed, and all who wait for it.
    wanted: Option<(Mark, Board)>,
    committing: Option<(Mark, Board)>,
    closure: Option<Error>,
}

impl Hatch {
    pub fn ask(&mut self, waker: &Waker) -> Poll<Result<Serving>> {
        if let Some(result) = self.closure.clone().map(Err).or_else(|| self.ready.take().map(Ok)) {
            return Poll::Ready(result);
        }
        self.asking = Some(waker.clone());
        Poll::Pending
    }

    /// Whether the shard has been asked for records, and has not served any since.
    pub fn is_asking(&self) -> bool {
        self.asking.is_some()
    }

    pub fn commit(&mut self, mark: &Mark) -> Ticket {
        let refusal = match &self.closure {
            Some(reason) => reason.clone(),
            None if self.era == 0 => Error::config("a consumer without a group cannot commit", "Name a group"),
            None if mark.era != self.era => rebalanced(),
            None => {
                let (latest, board) = self.wanted.get_or_insert_with(|| (mark.clone(), Board::default()));
                if mark.serial > latest.serial {
                    *latest = mark.clone();
                }
                return board.issue();
            }
        };
        Ticket::failed(refusal)
    }

    /// Resolves everything, for good.
    pub fn wind_up(hatch: &Mutex<Self>, reason: Error) {
        let closed = Self { closure: Some(reason.clone()), ..Self::default() };
        let Self { asking, wanted, committing, .. } = std::mem::replace(&mut *lock(hatch), closed);
        wanted.inspect(|(_, board)| board.conclude(Err(reason.clone())));
        committing.inspect(|(_, board)| board.conclude(Err(reason.in_doubt())));
        wake_all(asking);
    }
}

fn rebalanced() -> Error {
    let cause = "the group has rebalanced since the batch was read";
    Error::new(ErrorKind::Interrupted, cause, "Go on: what was not committed is read again")
}

pub(super) struct Waiter {
    consumer: Consumer,
    hatch: Arc<Mutex<Hatch>>,
    topics: Arc<BTreeMap<TopicRef, String>>,
    /// Emptied chunks, and the way for more to come back.
    spare: Receiver<Records>,
    recycler: SyncSender<Records>,
    /// The serials of the last serving, and of the last that was committed or given up.
    served: u64,
    settled: u64,
    summoned_at: Option<Time>,
    /// When a commit that is still unanswered was begun.
    committing_since: Time,
}

impl Waiter {
    pub fn new(
        client: &mut Client,
        names: &[String],
        membership: &Membership,
        latest: &[(String, Vec<i64>)],
        hatch: Arc<Mutex<Hatch>>,
    ) -> Result<Self> {
        let mut consumer = Consumer::new(client, &names.iter().map(String::as_str).collect::<Vec<_>>(), membership)?;
        for (name, offsets) in latest {
            consumer.set_latest(client.metadata.track(name)?, offsets);
        }
        let topics =
            names.iter().map(|name| Ok((client.metadata.track(name)?, name.clone()))).collect::<Result<_>>()?;
        lock(&hatch).era = if matches!(membership, Membership::Group { .. }) { new_era() } else { 0 };
        let (topics, committing_since) = (Arc::new(topics), Time::default());
        let (recycler, spare) = mpsc::sync_channel(SPARE_CHUNKS_MAX);
        Ok(Self {
            consumer,
            hatch,
            topics,
            spare,
            recycler,
            served: 0,
            settled: 0,
            summoned_at: None,
            committing_since,
        })
    }

    fn serve(&mut self, client: &mut Client) -> Result<()> {
        if lock(&self.hatch).asking.is_none() {
            return Ok(());
        }
        let mut records = None;
        self.consumer.deliver(client, |_, fetched| {
            let records = records.get_or_insert_with(|| self.spare.try_recv().unwrap_or_default());
            records.push(&fetched.record.into(), (fetched.partition, fetched.record.offset));
            Ok(Flow::Taken)
        })?;
        if let Some(records) = records {
            self.served += 1;
            let (offsets, mut hatch) = (self.consumer.uncommitted(), lock(&self.hatch));
            let mark = Mark { era: hatch.era, serial: self.served, offsets };
            hatch.ready = Some(Serving { records, topics: self.topics.clone(), mark, recycler: self.recycler.clone() });
            let asking = hatch.asking.take();
            drop(hatch);
            wake_all(asking);
        }
        Ok(())
    }

    /// One commit at a time, so that offsets never move back. Returns whether none is left.
    fn commit(&mut self, client: &mut Client) -> bool {
        loop {
            let mut hatch = lock(&self.hatch);
            if hatch.committing.is_none() && !self.consumer.is_committing() {
                hatch.committing = hatch.wanted.take();
                let Some((mark, _)) = &hatch.committing else { return true };
                if mark.serial > self.settled {
                    self.consumer.commit(client, mark.offsets.clone());
                }
                self.committing_since = client.now();
            }
            let (deadline, is_member) =
                (self.committing_since + client.context.config.api_timeout, self.consumer.credentials().is_some());
            let is_overdue = is_member && self.consumer.is_committing();
            if is_overdue && !client.context.clock.reached(deadline) {
                return false;
            }
            // Behind a commit that is overdue, the next one cannot even begin.
            let Some((mark, board)) = hatch.committing.take().or_else(|| hatch.wanted.take()) else { return true };
            drop(hatch);
            board.conclude(if is_overdue {
                let cause = "the group's coordinator has not answered a commit within default.api.timeout.ms";
                Err(Error::new(ErrorKind::TimedOut, cause, "Check the cluster's health, and commit again").in_doubt())
            } else if is_member {
                self.settled = self.settled.max(mark.serial);
                Ok(())
            } else {
                Err(rebalanced())
            });
        }
    }

    /// Joins again once the handle is done with what it was served, or has had its time.
    fn heed(&mut self, client: &mut Client, summons: Summons) {
        let deadline = *self.summoned_at.get_or_insert(client.now()) + client.context.config.rebalance_timeout / 2;
        let mut hatch = lock(&self.hatch);
        // A serving that nobody has come for was asked for after the one before it was done with.
        let is_done = hatch.asking.is_some() || hatch.ready.is_some() || self.settled == self.served;
        let may_go = is_done || summons == Summons::Evicted || client.context.clock.reached(deadline);
        if may_go && hatch.wanted.is_none() && hatch.committing.is_none() {
            (hatch.era, hatch.ready, self.settled, self.summoned_at) = (new_era(), None, self.served, None);
            self.consumer.rewind();
            self.consumer.rejoin(client);
        }
    }
}

impl Job for Waiter {
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        self.consumer.receive(client)?;
        let is_settled = self.commit(client);
        if orders.stop_by.is_some() {
            if is_settled && self.consumer.leave(client) {
                return Ok(Status::Finished);
            }
            return check_deadline(&mut client.context.clock, orders).map(|()| Status::Running);
        }
        if let Some(summons) = self.consumer.summons() {
            self.heed(client, summons);
        }
        self.serve(client)?;
        self.consumer.fetch(client);
        Ok(Status::Running)
    }

    /// The keeper winds the hatch up.
    fn abandon(&mut self, _client: &mut Client, _reason: &Error) {}
}
