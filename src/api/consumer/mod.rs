//! The consumer handle. It asks its shard's `job` for one batch at a time, through a `mailbox`.

mod batch;
mod builder;
#[cfg(test)]
pub(super) mod harness;
mod job;
mod mailbox;
mod offsets;
mod orders;
mod schemas;
mod views;
mod wishes;

pub use batch::{Batch, OwnedMessage};
pub use builder::ConsumerBuilder;
pub use offsets::Offsets;
pub(super) use offsets::{SourceConsumer, TransactionOffsets};
pub use views::PartitionPosition;

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_lite::Stream;

use super::engine_handle::{self, EngineHandle, closed};
use super::pending::{Completion, Ticket, block_for};
use crate::admin::Admin;
use crate::background::Pending;
use crate::config::Config;
use crate::engine::{JobSet, lock};
use crate::error::{Error, ErrorKind, Result};
use crate::position::Position;
use crate::stats::Meter;
use job::ConsumerJob;
use mailbox::{Commit, Mailbox, Order, rebalanced};
use views::Change;

/// Reads topics in batches, and commits only what it is told to. Each message is read at least once.
///
/// A thread of its own fetches ahead and keeps the group membership alive. A rebalance waits until the last
/// batch is committed or the next is asked for, for up to half of `max.poll.interval.ms`. What is not committed
/// by then is read again.
///
/// It is also a [`Stream`] of single messages, which ends when it is closed.
///
/// ```no_run
/// use std::time::Duration;
/// use oms_engine::{Config, Consumer};
///
/// let config = Config::new("localhost:9092")?;
/// let mut consumer = Consumer::builder().topic("orders.high").group("billing").connect(&config)?;
/// while let Some(mut batch) = consumer.poll(Duration::from_secs(10))? {
///     while let Some(message) = batch.next_message() {
///         println!("{}", message?.id());
///     }
///     consumer.commit(&batch).wait()?;
/// }
/// # Ok::<(), oms_engine::Error>(())
/// ```
pub struct Consumer {
    mailbox: Arc<Mutex<Mailbox>>,
    settings: ConsumerBuilder,
    /// For questions about the cluster. It is connected for the first.
    admin: Arc<Mutex<(Config, Option<Admin>)>>,
    has_stream_failed: bool,
    engine_handle: EngineHandle,
}

/// Messages, or a change in the partitions that the group gives this member. Each of those is a topic and an index.
#[derive(Debug)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "nearly every event is a batch")]
pub enum ConsumerEvent {
    /// What [`Consumer::poll`] would give.
    Batch(Batch),
    /// These are read from now on. A [`seek`](Consumer::seek) now comes before their first message.
    Assigned(Vec<(String, i32)>),
    /// No more comes from these. They can be committed until the next event is asked for, and are handed over then.
    Revoking(Vec<(String, i32)>),
    /// These may be another member's already, and cannot be committed.
    Lost(Vec<(String, i32)>),
}

impl ConsumerBuilder {
    /// Blocks until a broker has described the topics. Joining the group goes on in the background.
    ///
    /// With `auto.offset.reset=latest` it also waits to hear where each partition ends, so that whatever is sent after
    /// it returns is read.
    ///
    /// # Errors
    ///
    /// If a setting is wrong, no broker answers, or a topic does not exist.
    pub fn connect(self, config: &Config) -> Result<Consumer> {
        let subscription = self.subscription(config)?;
        let mailbox = subscription.mailbox();
        let assigned = Completion::of(self.first_orders().map(|order| lock(&mailbox).order(order)));
        let for_job = mailbox.clone();
        let winding_up = mailbox.clone();
        let job_set = JobSet::new(Meter::CONSUMING, config.clone(), move |client, shard| {
            if shard.is_successor {
                return Err(Error::new(ErrorKind::Stopped, "the consumer's shard died or stalled", "Connect again"));
            }
            lock(&for_job).job = Some(shard.waker.clone());
            Ok(Box::new(ConsumerJob::new(client, &subscription, for_job.clone())?))
        });
        let wind_up = move |reason| Mailbox::wind_up(&winding_up, reason);
        let engine_handle = EngineHandle::start(engine_handle::layout(config, None)?, config, job_set, wind_up)?;
        assigned.wait()?;
        let admin = Arc::new(Mutex::new((config.clone(), None)));
        Ok(Consumer { mailbox, settings: self, admin, has_stream_failed: false, engine_handle })
    }

    /// Like [`connect`](Self::connect), without blocking.
    pub fn connect_async(self, config: &Config) -> Pending<Consumer> {
        let config = config.clone();
        Pending::in_background(move || self.connect(&config))
    }
}

/// Reading and committing.
impl Consumer {
    /// Starts from the defaults.
    pub fn builder() -> ConsumerBuilder {
        ConsumerBuilder::default()
    }

    /// Blocks until there are messages, or returns `None` at `timeout`.
    ///
    /// # Errors
    ///
    /// If the consumer has failed for good, or is closed. An outage is waited out, and is no error.
    pub fn poll(&mut self, timeout: Duration) -> Result<Option<Batch>> {
        block_for(timeout, self.next_batch()).transpose()
    }

    /// Like [`poll`](Self::poll), on any runtime and without a timeout. Cancelling it loses nothing.
    pub async fn next_batch(&mut self) -> Result<Batch> {
        let take = |mailbox: &mut Mailbox| {
            mailbox.ignore_changes();
            mailbox.ready.take()
        };
        poll_fn(|context| Mailbox::ask(&self.mailbox, context.waker(), take)).await.map(Batch::new)
    }

    /// Like [`poll`](Self::poll), and tells of rebalances too, in order with the batches.
    pub fn poll_event(&mut self, timeout: Duration) -> Result<Option<ConsumerEvent>> {
        block_for(timeout, self.next_event()).transpose()
    }

    /// Like [`poll_event`](Self::poll_event), on any runtime and without a timeout. Cancelling it loses nothing.
    pub async fn next_event(&mut self) -> Result<ConsumerEvent> {
        let take = |mailbox: &mut Mailbox| match mailbox.take_change() {
            Some(Change::Assigned(partitions)) => Some(ConsumerEvent::Assigned(partitions)),
            Some(Change::Revoking(partitions)) => Some(ConsumerEvent::Revoking(partitions)),
            Some(Change::Lost(partitions)) => Some(ConsumerEvent::Lost(partitions)),
            None => mailbox.ready.take().map(Batch::new).map(ConsumerEvent::Batch),
        };
        poll_fn(|context| Mailbox::ask(&self.mailbox, context.waker(), take)).await
    }

    /// Commits all of `batch`, and all that this consumer returned before it.
    ///
    /// It fails with [`ErrorKind::Interrupted`] if the group has rebalanced since. The consumer goes on, and
    /// the messages come again, here or at another member.
    pub fn commit(&self, batch: &Batch) -> Completion {
        let origin = &batch.prepared.origin;
        let is_own = std::ptr::eq(origin.mailbox.as_ptr(), Arc::as_ptr(&self.mailbox));
        let ticket = Mailbox::post(&self.mailbox, |mailbox| match mailbox.check_can_commit() {
            Ok(()) if !is_own => Ticket::failed(rebalanced()),
            _ => mailbox.commit(Commit::UpTo(origin.checkpoint.clone())),
        });
        Completion::of([ticket])
    }

    /// No offsets yet, for a commit of chosen ones.
    pub fn offsets(&self) -> Offsets {
        Offsets::new(Arc::downgrade(&self.mailbox))
    }

    /// Finishes the commits that were asked for, and leaves the group, within `timeout`. Dropping the consumer
    /// does the same within `drain.timeout.ms`, and blocks. Neither commits anything by itself.
    pub fn close(&self, timeout: Duration) -> Completion {
        Completion::of([self.engine_handle.stop_within(timeout)])
    }
}

/// Steering. These calls take effect in their order, and before the next message is given, whether or not they are awaited.
///
/// They fail for a partition that is not this consumer's. Until the group has given it any, they wait.
impl Consumer {
    fn order(&self, order: Order) -> Completion {
        Completion::of([Mailbox::post(&self.mailbox, |mailbox| mailbox.order(order))])
    }

    /// Adds a partition to a consumer that was built with [`ConsumerBuilder::assign`].
    pub fn assign(&self, topic: &str, partition: i32) -> Completion {
        self.order(Order::Assign((topic.to_owned(), partition)))
    }

    /// Takes a partition away from a consumer that was built with [`ConsumerBuilder::assign`].
    pub fn unassign(&self, topic: &str, partition: i32) -> Completion {
        self.order(Order::Unassign((topic.to_owned(), partition)))
    }

    /// Has a partition read from `position` on. An offset outside its log counts as `auto.offset.reset` says.
    pub fn seek(&self, topic: &str, partition: i32, position: Position) -> Completion {
        self.order(Order::Seek((topic.to_owned(), partition), position))
    }

    /// Goes back to the last commit in every partition, or to a seek that has followed it. What was read before can no longer be committed.
    pub fn rewind(&self) -> Completion {
        self.order(Order::Rewind)
    }

    /// Gives no messages of a partition until it is resumed, or a rebalance takes it away.
    pub fn pause(&self, topic: &str, partition: i32) -> Completion {
        self.order(Order::Pause((topic.to_owned(), partition)))
    }

    /// Goes on where the partition was paused.
    pub fn resume(&self, topic: &str, partition: i32) -> Completion {
        self.order(Order::Resume((topic.to_owned(), partition)))
    }

    /// This consumer's partitions, in order, and where it stands in each.
    pub fn positions(&self) -> Pending<Vec<PartitionPosition>> {
        let positions = Arc::<Mutex<Vec<_>>>::default();
        let reported = self.order(Order::Report(positions.clone()));
        Pending::of(async move { reported.await.map(|()| std::mem::take(&mut *lock(&positions))) })
    }

    /// By partition: the offset at which any topic ends now, for a consumer of this `isolation.level`.
    pub fn ends(&self, topic: &str) -> Pending<Vec<i64>> {
        let admin = self.admin.clone();
        let topic = topic.to_owned();
        Pending::in_background(move || {
            let (config, admin) = &mut *lock(&admin);
            match admin {
                Some(admin) => admin.ends(&topic),
                None => admin.insert(Admin::connect(config)?).ends(&topic),
            }
        })
    }
}

/// A failure comes once, and is the last item.
impl Stream for Consumer {
    type Item = Result<OwnedMessage>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        // The rest of the batch stays in the mailbox, where a seek or a rebalance can take it back.
        let take = |mailbox: &mut Mailbox| {
            mailbox.ignore_changes();
            let message = OwnedMessage::next_of(mailbox.ready.as_mut()?);
            mailbox.ready.take_if(|prepared| prepared.records.peek_note().is_none());
            message
        };
        Poll::Ready(match ready!(Mailbox::ask(&self.mailbox, context.waker(), take)) {
            Err(error) if error == closed() || std::mem::replace(&mut self.has_stream_failed, true) => None,
            item => Some(item),
        })
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Consumer").field(&self.settings).finish()
    }
}
