//! The job behind a consumer handle, and the mailbox through which the two deal.
//!
//! Records are copied out only when asked for, so at most one batch is ever on its way. A batch can be committed
//! for as long as its partitions stay ours.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::Duration;

use super::schemas::BatchSchemas;
use crate::api::engine_handle::check_deadline;
use crate::api::pending::{ResultTable, Ticket, wake_all};
use crate::client::Client;
use crate::client::consumer::{Checkpoint, Consumer, Flow, Membership, MembershipEvent};
use crate::client::metadata::{PartitionRef, TopicRef};
use crate::engine::lock;
use crate::error::{Error, ErrorKind, Result};
use crate::format::RecordFormat;
use crate::format::registry::SchemaWaits;
use crate::shard::{Job, Orders, Status};
use crate::time::Time;
use crate::workload::FeedChunk;

/// A program usually drops one batch just before or just after it gets the next.
const SPARE_CHUNKS_MAX: usize = 2;
const COMMITS_APART_MAX: usize = 1024;

/// Records, each with its partition and offset.
type Records = FeedChunk<(PartitionRef, i64)>;

pub(super) struct PreparedBatch {
    pub records: Records,
    pub topics: Arc<BTreeMap<TopicRef, String>>,
    pub schemas: BatchSchemas,
    pub mark: Mark,
    /// Takes the memory of the records back to the shard.
    recycler: SyncSender<Records>,
}

impl Drop for PreparedBatch {
    fn drop(&mut self) {
        if let Some(records) = std::mem::take(&mut self.records).emptied() {
            // If the shard has enough or is gone, the memory is freed.
            let _ = self.recycler.try_send(records);
        }
    }
}

/// Where reading stood after a batch.
#[derive(Clone)]
pub(super) struct Mark {
    /// Tells the consumers of this process apart.
    consumer_id: u64,
    checkpoint: Checkpoint,
}

fn new_consumer_id() -> u64 {
    static LAST_ID: AtomicU64 = AtomicU64::new(0);
    LAST_ID.fetch_add(1, Ordering::Relaxed) + 1
}

#[derive(Default)]
pub(super) struct Mailbox {
    /// `None` without a group.
    consumer_id: Option<u64>,
    /// Set while the handle waits for records, and so is done with those that it had.
    asking: Option<Waker>,
    ready: Option<PreparedBatch>,
    /// Commits that have been asked for, and those that have begun.
    wanted: VecDeque<(Checkpoint, ResultTable)>,
    committing: Vec<ResultTable>,
    closure: Option<Error>,
}

impl Mailbox {
    pub fn ask(&mut self, waker: &Waker) -> Poll<Result<PreparedBatch>> {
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
            None if self.consumer_id.is_none() => {
                Error::config("a consumer without a group cannot commit", "Name a group")
            }
            None if self.consumer_id != Some(mark.consumer_id) => rebalanced(),
            None => {
                // Each has its own result, since one from before a rebalance fails. Beyond the limit they share one.
                if self.wanted.len() < COMMITS_APART_MAX {
                    self.wanted.push_back((mark.checkpoint.clone(), ResultTable::default()));
                }
                let (latest, table) = self.wanted.back_mut().expect("it is not empty");
                if mark.checkpoint.is_later_than(latest) {
                    *latest = mark.checkpoint.clone();
                }
                return table.issue();
            }
        };
        Ticket::failed(refusal)
    }

    /// Resolves everything, for good.
    pub fn wind_up(mailbox: &Mutex<Self>, reason: Error) {
        let closed = Self { closure: Some(reason.clone()), ..Self::default() };
        let Self { asking, wanted, committing, .. } = std::mem::replace(&mut *lock(mailbox), closed);
        wanted.iter().for_each(|(_, table)| table.conclude(Err(reason.clone())));
        committing.iter().for_each(|table| table.conclude(Err(reason.in_doubt())));
        wake_all(asking);
    }
}

fn rebalanced() -> Error {
    let cause = "the group has rebalanced since the batch was read";
    Error::new(ErrorKind::Interrupted, cause, "Go on: what was not committed is read again")
}

pub(super) struct ConsumerJob {
    consumer: Consumer,
    mailbox: Arc<Mutex<Mailbox>>,
    topics: Arc<BTreeMap<TopicRef, String>>,
    format: RecordFormat,
    schema_waits: SchemaWaits,
    /// Emptied chunks, and the way for more to come back.
    spare: Receiver<Records>,
    recycler: SyncSender<Records>,
    /// Until when the handle may go on with records of partitions that are being revoked.
    hand_over_by: Option<Time>,
    /// When a commit that is still unanswered was begun.
    committing_since: Time,
}

impl ConsumerJob {
    pub fn new(
        client: &mut Client,
        names: &[String],
        weights: &[u32],
        membership: &Membership,
        latest: &[(String, Vec<i64>)],
        mailbox: Arc<Mutex<Mailbox>>,
    ) -> Result<Self> {
        let mut consumer = Consumer::new(client, &names.iter().map(String::as_str).collect::<Vec<_>>(), membership)?;
        consumer.set_weights(client, weights)?;
        for (name, offsets) in latest {
            consumer.set_latest(client.metadata.track(name)?, offsets);
        }
        let topics =
            names.iter().map(|name| Ok((client.metadata.track(name)?, name.clone()))).collect::<Result<_>>()?;
        lock(&mailbox).consumer_id = matches!(membership, Membership::Group { .. }).then(new_consumer_id);
        let (recycler, spare) = mpsc::sync_channel(SPARE_CHUNKS_MAX);
        Ok(Self {
            consumer,
            mailbox,
            topics: Arc::new(topics),
            format: RecordFormat::default(),
            schema_waits: SchemaWaits::default(),
            spare,
            recycler,
            hand_over_by: None,
            committing_since: Time::default(),
        })
    }

    /// Has it wait for the schemas that `format` takes from a registry.
    pub fn reading(self, format: &RecordFormat) -> Self {
        Self { format: format.clone(), ..self }
    }

    fn serve(&mut self, client: &mut Client) -> Result<()> {
        if lock(&self.mailbox).asking.is_none() {
            return Ok(());
        }
        let mut records = None;
        let mut schemas = BatchSchemas::default();
        self.consumer.deliver(client, |_, fetched| {
            if let Err(awaited) = schemas.provide_for(&self.format, &fetched.record) {
                self.schema_waits.hold(fetched.partition, *awaited);
                return Ok(Flow::Later);
            }
            let records = records.get_or_insert_with(|| self.spare.try_recv().unwrap_or_default());
            records.push(&fetched.record.into(), (fetched.partition, fetched.record.offset));
            Ok(Flow::Taken)
        })?;
        if let Some(records) = records {
            let mut mailbox = lock(&self.mailbox);
            let mark = Mark { consumer_id: mailbox.consumer_id.unwrap_or(0), checkpoint: self.consumer.checkpoint() };
            mailbox.ready = Some(PreparedBatch {
                records,
                topics: self.topics.clone(),
                schemas,
                mark,
                recycler: self.recycler.clone(),
            });
            let asking = mailbox.asking.take();
            drop(mailbox);
            wake_all(asking);
        }
        Ok(())
    }

    /// `failure` is this turn's, which may be why partitions are lost.
    fn follow_membership(&mut self, client: &mut Client, failure: Option<&Error>) {
        while let Some(event) = self.consumer.next_event() {
            match event {
                MembershipEvent::Assigned(_) => {}
                MembershipEvent::Revoking(_) => {
                    // A batch that nobody has come for was asked for after the one before it was done with.
                    let patience = match self.take_back_prepared() {
                        true => Duration::ZERO,
                        false => client.context.config.rebalance_timeout / 2,
                    };
                    self.hand_over_by = Some(client.now() + patience);
                }
                MembershipEvent::Lost(_) => {
                    self.take_back_prepared();
                    self.answer_commits(&Err(failure.cloned().unwrap_or_else(rebalanced)));
                }
            }
        }
        self.hand_over_by.take_if(|_| !self.consumer.is_revoking());
        if let Some(deadline) = self.hand_over_by
            && (lock(&self.mailbox).is_asking() || client.context.clock.reached(deadline))
        {
            self.consumer.give_up_revoked();
        }
    }

    /// Has the records of a batch that the handle has not taken delivered again. Returns whether there was one.
    fn take_back_prepared(&mut self) -> bool {
        let Some(mut prepared) = lock(&self.mailbox).ready.take() else { return false };
        let mut first_offsets = BTreeMap::new();
        while let Some((_, (partition, offset))) = prepared.records.take() {
            first_offsets.entry(partition).or_insert(offset);
        }
        for (partition, offset) in first_offsets {
            if self.consumer.is_covered_by(partition, &prepared.mark.checkpoint) {
                self.consumer.seek(partition, offset);
            }
        }
        true
    }

    fn answer_commits(&self, result: &Result<()>) {
        let tables = std::mem::take(&mut lock(&self.mailbox).committing);
        tables.iter().for_each(|table| table.conclude(result.clone()));
    }

    /// Answers the commits that have ended, and begins those that wait. Returns whether none is left to answer.
    fn commit(&mut self, client: &mut Client) -> bool {
        if self.consumer.is_committing() {
            let deadline = self.committing_since + client.context.config.api_timeout;
            if !client.context.clock.reached(deadline) {
                return false;
            }
            let cause = "the group's coordinator has not answered a commit within default.api.timeout.ms";
            let error =
                Error::new(ErrorKind::TimedOut, cause, "Check the cluster's health, and commit again").in_doubt();
            self.answer_commits(&Err(error.clone()));
            // Behind a commit that is overdue, the next one cannot even begin.
            let wanted = std::mem::take(&mut lock(&self.mailbox).wanted);
            wanted.iter().for_each(|(_, table)| table.conclude(Err(error.clone())));
            return true;
        }
        self.answer_commits(&Ok(()));
        let mut mailbox = lock(&self.mailbox);
        if mailbox.wanted.is_empty() {
            return true;
        }
        let mut outdated = Vec::new();
        while let Some((checkpoint, table)) = mailbox.wanted.pop_front() {
            if self.consumer.finish(&checkpoint) { mailbox.committing.push(table) } else { outdated.push(table) }
        }
        drop(mailbox);
        outdated.iter().for_each(|table| table.conclude(Err(rebalanced())));
        self.consumer.commit(client);
        self.committing_since = client.now();
        client.context.clock.again();
        false
    }
}

impl Job for ConsumerJob {
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        let received = self.consumer.receive(client);
        self.follow_membership(client, received.as_ref().err());
        received?;
        let is_settled = self.commit(client);
        if orders.stop_by.is_some() {
            if is_settled {
                self.consumer.abandon_commits();
                if self.consumer.leave(client) {
                    return Ok(Status::Finished);
                }
            }
            return check_deadline(&mut client.context.clock, orders).map(|()| Status::Running);
        }
        self.serve(client)?;
        self.schema_waits.steer(client, &mut self.consumer);
        self.consumer.send(client);
        Ok(Status::Running)
    }

    /// The keeper winds the mailbox up.
    fn abandon(&mut self, _client: &mut Client, _reason: &Error) {}
}
