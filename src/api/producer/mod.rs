//! The producer handle. Senders fill a shard's `inbox`, and its `job` empties it.

mod chunk;
#[cfg(test)]
pub(super) mod harness;
mod inbox;
mod job;
mod linger;
mod statistics;
mod timestamp;

pub use statistics::ProducerStatistics;

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

use super::check_id;
use super::consumer::{Offsets, TransactionOffsets};
use super::engine_handle::{self, EngineHandle, closed};
use super::pending::{Completion, Delivery, block_on};
use crate::admin::Cluster;
use crate::background::Pending;
use crate::config::{Config, Partitioner};
use crate::engine::JobSet;
use crate::error::{Error, ErrorKind, Printable, Result};
use crate::format::Record;
use crate::stats::Meter;
use inbox::{Command, Inbox};
use job::ProducerJob;

/// How many keyless records in a row go to one shard.
const KEYLESS_RUN: usize = 256;

/// Sends records from any thread or task. Clones are cheap, and share one producer.
///
/// Every [`Delivery`] resolves, even if a shard dies or the producer is dropped. Dropping the last clone blocks
/// while what is pending is sent, for up to `drain.timeout.ms`. To be told the result, [`close`](Self::close) first.
///
/// ```no_run
/// use std::time::Duration;
/// use oms_engine::{Config, Producer, Record};
///
/// let producer = Producer::connect(&Config::new("localhost:9092")?)?;
/// let receipt = producer.send(Record::new("clicks", "/pricing").key("user-7")).wait()?;
/// println!("it is in partition {}", receipt.partition);
/// producer.close(Duration::from_secs(5)).wait()?;
/// # Ok::<(), oms_engine::Error>(())
/// ```
#[derive(Clone)]
pub struct Producer(Arc<Shared>);

struct Shared {
    partitioner: Partitioner,
    /// By shard.
    inboxes: Arc<[Arc<Inbox>]>,
    keyless: AtomicUsize,
    engine_handle: EngineHandle,
}

/// The settings of a [`Producer`] that go beyond its [`Config`].
#[derive(Debug, Clone, Default)]
#[must_use = "nothing runs before `connect`"]
pub struct ProducerBuilder {
    transactional_id: Option<String>,
    cores: Option<Vec<usize>>,
}

impl ProducerBuilder {
    /// Makes every record part of a transaction, which begins with its first record and ends in
    /// [`commit`](Producer::commit) or [`abort`](Producer::abort). Connecting fences any earlier producer with
    /// this id, and aborts what it left open.
    pub fn transactional_id(self, id: &str) -> Self {
        Self { transactional_id: Some(id.to_owned()), ..self }
    }

    /// Runs a shard on each of these cores. The default is one shard, which is all that transactions allow.
    pub fn cores(self, cores: impl IntoIterator<Item = usize>) -> Self {
        Self { cores: Some(cores.into_iter().collect()), ..self }
    }

    /// Blocks until a broker has answered, and any transactional id is claimed.
    ///
    /// # Errors
    ///
    /// If a setting is wrong, no broker answers, or the id is refused.
    pub fn connect(self, config: &Config) -> Result<Producer> {
        config.validate()?;
        config.validate_producing()?;
        let layout = engine_handle::layout(config, self.cores.as_deref())?;
        let id = self.transactional_id;
        id.iter().try_for_each(|id| check_id("transactional id", id))?;
        if id.is_some() && layout.shards() > 1 {
            return Err(Error::config("a transaction lives on one shard", "Name one core, or none"));
        }
        Cluster::connect(config)?;
        let inboxes: Arc<[Arc<Inbox>]> = layout.cores.iter().map(|_| Arc::default()).collect();
        let for_job = inboxes.clone();
        let winding_up = inboxes.clone();
        let job_set = JobSet::new(Meter::PRODUCING, config.split(layout.shards()), move |client, shard| {
            let inbox = for_job[shard.slot].clone();
            if shard.is_successor {
                let remedy = "Check the topic for what arrived, and the log for the cause";
                let loss = Error::new(ErrorKind::Stopped, "the producer's shard died or stalled", remedy);
                inbox.write_off(&loss);
                if id.is_some() {
                    return Err(loss);
                }
            }
            Ok(Box::new(ProducerJob::new(client, inbox, id.as_deref(), shard.waker.clone())?))
        });
        let wind_up = move |reason| winding_up.iter().for_each(|inbox| inbox.wind_up(&reason));
        let engine_handle = EngineHandle::start(layout, config, job_set, wind_up)?;
        let producer =
            Producer(Arc::new(Shared { inboxes, partitioner: config.partitioner, keyless: 0.into(), engine_handle }));
        producer.flush().wait().map(|()| producer)
    }

    /// Like [`connect`](Self::connect), without blocking.
    pub fn connect_async(self, config: &Config) -> Pending<Producer> {
        let config = config.clone();
        Pending::in_background(move || self.connect(&config))
    }
}

impl Producer {
    /// A producer with one shard and no transactions. See [`ProducerBuilder::connect`].
    pub fn connect(config: &Config) -> Result<Self> {
        Self::builder().connect(config)
    }

    /// Like [`connect`](Self::connect), without blocking.
    pub fn connect_async(config: &Config) -> Pending<Self> {
        Self::builder().connect_async(config)
    }

    /// For transactions, or more shards.
    pub fn builder() -> ProducerBuilder {
        ProducerBuilder::default()
    }

    /// Hands `record` in. This blocks only while the producer's memory is full.
    pub fn send(&self, record: Record<'_>) -> Delivery {
        let inbox = self.inbox_for(&record);
        // There is nearly always room, and then this thread's waker is not needed.
        match inbox.offer(&record, Waker::noop()) {
            Poll::Ready(ticket) => Delivery(ticket),
            Poll::Pending => Delivery(block_on(poll_fn(|context| inbox.offer(&record, context.waker())))),
        }
    }

    /// Like [`send`](Self::send), and waits for room without blocking. If it is cancelled, nothing is sent.
    pub async fn send_async(&self, record: Record<'_>) -> Delivery {
        let inbox = self.inbox_for(&record);
        Delivery(poll_fn(|context| inbox.offer(&record, context.waker())).await)
    }

    /// Like [`send`](Self::send), and never waits.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::QueueFull`] while the producer's memory is full. Nothing is sent then, and no flush or commit fails.
    pub fn try_send(&self, record: Record<'_>) -> Result<Delivery> {
        match self.inbox_for(&record).offer(&record, Waker::noop()) {
            Poll::Ready(ticket) => Ok(Delivery(ticket)),
            Poll::Pending => Err(Error::new(
                ErrorKind::QueueFull,
                "the producer's memory is full",
                "Try later, or raise buffer.memory",
            )),
        }
    }

    /// What it has done so far.
    pub fn statistics(&self) -> ProducerStatistics {
        ProducerStatistics::of(&self.0.engine_handle.job_set, self.0.inboxes.iter().map(|inbox| inbox.fates()))
    }

    /// A key always has the same shard, which keeps its order. It is the same hash as for partitions, so
    /// where the shards divide the partitions evenly, each partition has one shard as its only writer.
    fn inbox_for(&self, record: &Record<'_>) -> &Inbox {
        let shards = self.0.inboxes.len();
        let number = match record.partition {
            _ if shards == 1 => 0,
            Some(partition) => partition as usize,
            None => match self.0.partitioner.partition(record.key, shards as u32) {
                Some(shard) => shard as usize,
                None => self.0.keyless.fetch_add(1, Ordering::Relaxed) / KEYLESS_RUN,
            },
        };
        &self.0.inboxes[number % shards]
    }

    /// Sends what has been handed in without lingering, and resolves once all of that has.
    ///
    /// It fails if any record has failed since the last flush, so deliveries need not be kept.
    pub fn flush(&self) -> Completion {
        Completion::of(self.0.inboxes.iter().map(|inbox| inbox.request(Command::Flush)))
    }

    /// Commits the records that any clone has handed in since the last commit or abort.
    ///
    /// If one of them failed, all are aborted, this fails, and the producer is ready for the next transaction.
    /// If the error [is in doubt](Error::is_in_doubt), they may all have been committed.
    pub fn commit(&self) -> Completion {
        Completion::of([self.0.inboxes[0].request(Command::Commit)])
    }

    /// Like [`commit`](Self::commit), and commits a consumer's `offsets` in the same transaction.
    ///
    /// If this fails, drop the messages that are still held, stop sending, and call [`abort`](Self::abort). Until then
    /// every record and commit fails. The messages come again. After an [`ErrorKind::Interrupted`], as from a
    /// rebalance, both handles can go on.
    pub fn commit_with(&self, offsets: Offsets) -> Completion {
        Completion::of([self.0.inboxes[0].request(Command::CommitWith(TransactionOffsets::new(offsets)))])
    }

    /// Aborts the records that any clone has handed in since the last commit or abort.
    ///
    /// It also [rewinds](crate::Consumer::rewind) the consumer of the last [`commit_with`](Self::commit_with). Before the
    /// first, a consumer whose messages the records were made from has to be rewound by hand.
    pub fn abort(&self) -> Completion {
        Completion::of([self.0.inboxes[0].request(Command::Abort)])
    }

    /// Closes the producer for every clone, and sends what is pending. At `timeout`, what is left fails.
    ///
    /// It fails as [`flush`](Self::flush) does, and if a transaction was open, which is aborted.
    pub fn close(&self, timeout: Duration) -> Completion {
        self.0.inboxes.iter().for_each(|inbox| inbox.close(closed()));
        Completion::of([self.0.engine_handle.stop_within(timeout)])
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let was_running = !self.engine_handle.job_set.is_finished();
        if let (Err(error), true) = (Completion::of([self.engine_handle.stop()]).wait(), was_running) {
            tracing::error!("a producer was dropped, and not all its records arrived: {}", Printable(error.cause()));
        }
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Producer").field("shards", &self.0.inboxes.len()).finish_non_exhaustive()
    }
}
