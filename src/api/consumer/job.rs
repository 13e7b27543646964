//! The job behind a consumer handle: serves its mailbox.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::mailbox::{Claims, Commit, Mailbox, Named, Origin, PreparedBatch, Records, not_ours_throughout, rebalanced};
use super::orders::Steering;
use super::schemas::BatchSchemas;
use super::views::Change;
use super::wishes::Wishes;
use crate::api::engine_handle::check_deadline;
use crate::api::pending::wake_all;
use crate::client::Client;
use crate::client::consumer::{Consumer, Flow, MemberIdentity, Membership, MembershipEvent, Offsets, TopicPattern};
use crate::client::metadata::{PartitionRef, TopicRef};
use crate::engine::lock;
use crate::error::{Error, ErrorKind, Result};
use crate::format::RecordFormat;
use crate::format::registry::SchemaWaits;
use crate::shard::{Job, Orders, Status};
use crate::time::Time;

/// A program usually drops one batch just before or just after it gets the next.
const SPARE_CHUNKS_MAX: usize = 2;

/// What a job is to read.
pub(super) struct Subscription {
    pub topics: Vec<String>,
    /// One for each topic, or none.
    pub weights: Vec<u32>,
    pub pattern: Option<TopicPattern>,
    pub membership: Membership,
    /// By topic and partition: what `auto.offset.reset=latest` means.
    pub latest: Vec<(String, Vec<i64>)>,
    pub format: RecordFormat,
}

impl Subscription {
    pub fn mailbox(&self) -> Arc<Mutex<Mailbox>> {
        let mut mailbox = Mailbox::default();
        mailbox.has_group =
            matches!(self.membership, Membership::Group { .. } | Membership::Assigned { group: Some(_) });
        Arc::new(Mutex::new(mailbox))
    }
}

pub(super) struct ConsumerJob {
    consumer: Consumer,
    is_manual: bool,
    mailbox: Arc<Mutex<Mailbox>>,
    /// Of every partition that has been ours.
    topics: Arc<BTreeMap<TopicRef, String>>,
    format: RecordFormat,
    schema_waits: SchemaWaits,
    wishes: Wishes,
    /// Emptied chunks, and the way for more to come back.
    spare: Receiver<Records>,
    recycler: SyncSender<Records>,
    /// What the mailbox knows: the identity, and the version of the tenures.
    published: (Option<MemberIdentity>, u64),
    /// Until when the handle may go on with records of partitions that are being revoked.
    hand_over_by: Option<Time>,
    /// When a commit that is still unanswered was begun.
    committing_since: Time,
    /// Since when the first order has waited.
    order_waits_since: Option<Time>,
}

impl ConsumerJob {
    pub fn new(client: &mut Client, subscription: &Subscription, mailbox: Arc<Mutex<Mailbox>>) -> Result<Self> {
        let names = Vec::from_iter(subscription.topics.iter().map(String::as_str));
        let mut consumer = Consumer::new(client, &names, &subscription.membership)?;
        consumer.set_weights(client, &subscription.weights)?;
        for (name, offsets) in &subscription.latest {
            consumer.set_latest(client.metadata.track(name)?, offsets);
        }
        if let Some(pattern) = &subscription.pattern {
            consumer.watch(client, pattern.clone());
        }
        let (recycler, spare) = mpsc::sync_channel(SPARE_CHUNKS_MAX);
        Ok(Self {
            consumer,
            is_manual: matches!(subscription.membership, Membership::Assigned { .. }),
            mailbox,
            topics: Arc::default(),
            format: subscription.format.clone(),
            schema_waits: SchemaWaits::default(),
            wishes: Wishes::default(),
            spare,
            recycler,
            published: (None, 0),
            hand_over_by: None,
            committing_since: Time::default(),
            order_waits_since: None,
        })
    }

    /// Tells the mailbox who we are and what is ours, if that has changed.
    fn publish(&mut self, client: &Client) {
        let current = (self.consumer.identity(), self.consumer.tenures_version());
        if current == self.published {
            return;
        }
        let tenures = (current.1 != self.published.1).then(|| {
            for PartitionRef { topic, .. } in self.consumer.partitions() {
                if !self.topics.contains_key(&topic) {
                    Arc::make_mut(&mut self.topics).insert(topic, client.metadata.name(topic).to_owned());
                }
            }
            self.consumer.tenures().map(|(partition, serial)| (named(client, partition), serial)).collect()
        });
        lock(&self.mailbox).publish(current.0.clone(), tenures);
        self.published = current;
    }

    fn serve(&mut self, client: &mut Client) -> Result<()> {
        let mailbox = lock(&self.mailbox);
        if mailbox.asking.is_none() || mailbox.ready.is_some() || !mailbox.orders.is_empty() {
            return Ok(());
        }
        drop(mailbox);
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
        let Some(records) = records else { return Ok(()) };
        let origin = Arc::new(Origin {
            mailbox: Arc::downgrade(&self.mailbox),
            checkpoint: self.consumer.checkpoint(),
            topics: self.topics.clone(),
            format: schemas.lend_to(&self.format),
            inflated_bytes_max: client.context.config.receive_bytes_max,
        });
        self.wishes.serial = origin.checkpoint.serial();
        let mut mailbox = lock(&self.mailbox);
        mailbox.ready = Some(PreparedBatch { records, origin, recycler: self.recycler.clone() });
        let asking = mailbox.asking.take();
        drop(mailbox);
        wake_all(asking);
        Ok(())
    }

    /// `failure` is this turn's, which may be why partitions are lost.
    fn follow_membership(&mut self, client: &mut Client, failure: Option<&Error>) {
        while let Some(event) = self.consumer.next_event() {
            let names = |partitions: BTreeSet<_>| Vec::from_iter(partitions.into_iter().map(|it| named(client, it)));
            let change = match event {
                MembershipEvent::Assigned(partitions) => {
                    partitions.iter().for_each(|partition| self.wishes.forget(*partition));
                    Change::Assigned(names(partitions))
                }
                MembershipEvent::Revoking(partitions) => {
                    let mut mailbox = lock(&self.mailbox);
                    let prepared = mailbox.ready.take();
                    // A batch that nobody has come for was asked for after the one before it was done with.
                    let is_untouched = prepared.as_ref().is_some_and(|it| it.records.passed_notes().is_empty());
                    let is_done = is_untouched && !mailbox.wants_changes;
                    drop(mailbox);
                    self.take_back(prepared);
                    let patience = if is_done { Duration::ZERO } else { client.context.config.rebalance_timeout / 2 };
                    self.hand_over_by = Some(client.now() + patience);
                    Change::Revoking(names(partitions))
                }
                MembershipEvent::Lost(partitions) => {
                    drop(lock(&self.mailbox).ready.take());
                    self.answer_commits(&Err(failure.cloned().unwrap_or_else(rebalanced)));
                    Change::Lost(names(partitions))
                }
            };
            self.publish(client);
            let asking = lock(&self.mailbox).note_change(change);
            wake_all(asking);
        }
    }

    fn hand_over_if_done(&mut self, client: &mut Client) {
        self.hand_over_by.take_if(|_| !self.consumer.is_revoking());
        if let Some(deadline) = self.hand_over_by
            && (lock(&self.mailbox).is_done() || client.context.clock.reached(deadline))
        {
            self.consumer.give_up_revoked();
        }
    }

    /// Has the records that the handle has not taken from a batch delivered again.
    fn take_back(&mut self, prepared: Option<PreparedBatch>) {
        let Some(mut prepared) = prepared else { return };
        let mut first_offsets = BTreeMap::new();
        while let Some((_, (partition, offset))) = prepared.records.take() {
            first_offsets.entry(partition).or_insert(offset);
        }
        for (partition, offset) in first_offsets {
            if self.consumer.is_covered_by(partition, &prepared.origin.checkpoint) {
                self.consumer.seek(partition, offset);
            }
        }
    }

    fn follow_orders(&mut self, client: &mut Client) {
        let mut answers = Vec::new();
        loop {
            let mut mailbox = lock(&self.mailbox);
            let Some((order, table)) = mailbox.orders.pop_front() else { break };
            let prepared = mailbox.ready.take();
            drop(mailbox);
            self.take_back(prepared);

            let patience = client.context.config.api_timeout;
            let deadline = *self.order_waits_since.get_or_insert(client.now()) + patience;
            let is_overdue = client.context.clock.reached(deadline);
            let mut steering = Steering {
                consumer: &mut self.consumer,
                wishes: &mut self.wishes,
                is_manual: self.is_manual,
                is_overdue,
            };
            let result = match steering.follow(client, &order) {
                Ok(false) if is_overdue => {
                    let cause = format_args!("the consumer did not get its partitions within {patience:?}");
                    let error = Error::new(ErrorKind::TimedOut, cause, "Check the cluster's health");
                    Err(client.context.waits.explain(error, client.now()))
                }
                Ok(false) => {
                    lock(&self.mailbox).requeue(order, table);
                    break;
                }
                result => result.map(drop),
            };
            self.order_waits_since = None;
            answers.push((table, result));
        }
        self.publish(client);
        if !answers.is_empty() {
            // The handle may have found an order in its way, and a change behind that.
            let asking = lock(&self.mailbox).asking.take();
            wake_all(asking);
            client.context.clock.again();
        }
        answers.into_iter().for_each(|(table, result)| table.conclude(result));
    }

    fn answer_commits(&self, result: &Result<()>) {
        let tables = std::mem::take(&mut lock(&self.mailbox).committing);
        tables.iter().for_each(|table| table.conclude(result.clone()));
    }

    /// Those of `claims` that can be committed, and why not all can.
    fn sort_out(client: &Client, mailbox: &Mailbox, wishes: &mut Wishes, claims: &Claims) -> (Offsets, Result<()>) {
        let mut offsets = Offsets::new();
        let mut result = Ok(());
        for (partition, claim) in claims {
            match find(client, partition).filter(|_| mailbox.covered(partition, claim.first_serial)) {
                Some(partition) => {
                    offsets.push((partition, claim.offset));
                    wishes.note_commit(partition, claim.last_serial);
                }
                None => result = Err(not_ours_throughout(partition)),
            }
        }
        (offsets, result)
    }

    fn adopt_transactions_commits(&mut self, client: &Client) {
        let mut mailbox = lock(&self.mailbox);
        let claims = std::mem::take(&mut mailbox.committed_elsewhere);
        self.consumer.adopt_committed(&Self::sort_out(client, &mailbox, &mut self.wishes, &claims).0);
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
        let mut refused = Vec::new();
        while let Some((commit, table)) = mailbox.wanted.pop_front() {
            let result = match commit {
                Commit::UpTo(checkpoint) => {
                    let covered = checkpoint.offsets().filter(|(it, _)| self.consumer.is_covered_by(*it, &checkpoint));
                    covered.for_each(|(partition, _)| self.wishes.note_commit(partition, checkpoint.serial()));
                    self.consumer.finish(&checkpoint).then_some(()).ok_or_else(rebalanced)
                }
                Commit::Chosen(claims) => {
                    let (offsets, result) = Self::sort_out(client, &mailbox, &mut self.wishes, &claims);
                    self.consumer.commit_exactly(client, offsets);
                    result
                }
            };
            match result {
                Ok(()) => mailbox.committing.push(table),
                Err(error) => refused.push((table, error)),
            }
        }
        drop(mailbox);
        refused.into_iter().for_each(|(table, error)| table.conclude(Err(error)));
        self.consumer.commit(client);
        self.committing_since = client.now();
        client.context.clock.again();
        false
    }
}

fn named(client: &Client, partition: PartitionRef) -> Named {
    (client.metadata.name(partition.topic).to_owned(), partition.index)
}

fn find(client: &Client, (name, index): &Named) -> Option<PartitionRef> {
    Some(PartitionRef { topic: client.metadata.find(name)?, index: *index })
}

impl Job for ConsumerJob {
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        let received = self.consumer.receive(client);
        self.follow_membership(client, received.as_ref().err());
        // A coordinator may refuse a commit for good, and so end the job, without a partition being lost.
        received.inspect_err(|error| self.answer_commits(&Err(error.clone())))?;
        self.publish(client);
        self.adopt_transactions_commits(client);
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
        self.follow_orders(client);
        self.hand_over_if_done(client);
        self.wishes.resolve_seeks(&self.consumer);
        self.serve(client)?;
        if self.schema_waits.steer(client, &mut self.consumer) {
            self.wishes.paused.iter().for_each(|partition| self.consumer.pause(*partition));
        }
        self.consumer.send(client);
        Ok(Status::Running)
    }

    /// The keeper winds the mailbox up.
    fn abandon(&mut self, _client: &mut Client, _reason: &Error) {}
}
