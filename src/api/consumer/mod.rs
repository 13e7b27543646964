//! The consumer handle. It asks its shard's `job` for one batch at a time.

#[cfg(test)]
pub(super) mod harness;
mod job;
mod schemas;

use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::check_id;
use super::engine_handle::{self, EngineHandle};
use super::pending::{Completion, block_for};
use crate::admin::Cluster;
use crate::client::consumer::{Membership, check_weights};
use crate::client::request::LATEST;
use crate::config::{Config, Reset};
use crate::engine::{JobSet, lock};
use crate::error::{Error, ErrorKind, PartitionLabel, Result};
use crate::format::{Decoder, Format, Message, PartFormat, RecordFormat, Schemas, Undecoded};
use crate::registry::{self, Caller};
use crate::stats::Meter;
use job::{ConsumerJob, Mailbox, PreparedBatch};

/// Reads topics in batches, and commits only what it is told to. Each message is read at least once.
///
/// A thread of its own fetches ahead and keeps the group membership alive. A rebalance waits until the last
/// batch is committed or the next is asked for, for up to half of `max.poll.interval.ms`. What is not committed
/// by then is read again.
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
    inflated_bytes_max: usize,
    engine_handle: EngineHandle,
}

/// What a [`Consumer`] is to read.
#[derive(Debug, Clone, Default)]
#[must_use = "nothing runs before `connect`"]
pub struct ConsumerBuilder {
    topics: Vec<String>,
    weights: BTreeMap<String, u32>,
    group: Option<String>,
    instance: Option<String>,
    format: RecordFormat,
}

impl ConsumerBuilder {
    /// Adds a topic to read.
    pub fn topic(mut self, topic: &str) -> Self {
        self.topics.retain(|known| known != topic);
        self.topics.push(topic.to_owned());
        self
    }

    /// Adds one of up to five topics, in their order of preference, with a weight from 1 to 1,000. While several have a
    /// backlog, each gets its weight's share of the messages. A topic that is given none then has the weight 1.
    pub fn weighted_topic(mut self, topic: &str, weight: u32) -> Self {
        self.weights.insert(topic.to_owned(), weight);
        self.topic(topic)
    }

    /// Shares the topics with this group's other members. Without one, every partition is read from where
    /// `auto.offset.reset` says, and nothing can be committed.
    pub fn group(self, group: &str) -> Self {
        Self { group: Some(group.to_owned()), ..self }
    }

    /// Is a static member of the group under this name, and so keeps its partitions across a crash.
    pub fn instance(self, name: &str) -> Self {
        Self { instance: Some(name.to_owned()), ..self }
    }

    /// What the values are. The default is [`Format::Oms`].
    pub fn format(mut self, format: Format) -> Self {
        self.format.value.format = format;
        self
    }

    /// The schemas that the format needs.
    pub fn schemas(mut self, schemas: Schemas) -> Self {
        self.format.value.schemas = schemas;
        self
    }

    /// What the keys are, for [`Message::key_field`]. The default is [`Format::Raw`].
    pub fn key_format(mut self, format: Format, schemas: Schemas) -> Self {
        self.format.key = PartFormat { schemas, ..format.into() };
        self
    }

    /// Blocks until a broker has described the topics. Joining the group goes on in the background.
    ///
    /// With `auto.offset.reset=latest` it also waits to hear where each partition ends, so that whatever is sent after
    /// it returns is read.
    ///
    /// # Errors
    ///
    /// If a setting is wrong, no broker answers, or a topic does not exist.
    pub fn connect(self, config: &Config) -> Result<Consumer> {
        config.validate()?;
        if self.group.is_some() {
            config.validate_membership()?;
            config.warn_of_auto_commit(false);
        }
        let format = registry::attach(&self.format, config, Caller::Shard)?;
        self.group.iter().try_for_each(|group| check_id("group", group))?;
        self.instance.iter().try_for_each(|instance| check_id("instance", instance))?;
        let membership = match (self.group.clone(), self.instance.clone()) {
            _ if self.topics.is_empty() => return Err(Error::config("the consumer has no topic", "Name one")),
            (Some(group), instance) => Membership::Group { group, instance },
            (None, None) => Membership::Share { part: 0, parts: 1 },
            (None, Some(_)) => return Err(Error::config("an instance is a member of a group", "Name the group")),
        };
        let weighted = self.topics.iter().filter(|_| !self.weights.is_empty());
        let weights = Vec::from_iter(weighted.map(|topic| self.weights.get(topic).copied().unwrap_or(1)));
        check_weights(&weights)?;
        let mut cluster = Cluster::connect(config)?;
        self.topics.iter().try_for_each(|topic| cluster.partition_count(topic).map(drop))?;
        let mut latest = Vec::new();
        for topic in self.topics.iter().filter(|_| config.reset == Reset::Latest) {
            latest.push((topic.clone(), cluster.topic_offsets(topic, config.isolation, LATEST)?));
        }

        let mailbox = Arc::<Mutex<Mailbox>>::default();
        let for_job = mailbox.clone();
        let winding_up = mailbox.clone();
        let topics = self.topics.clone();
        let job_set = JobSet::new(Meter::CONSUMING, config.clone(), move |client, shard| {
            if shard.is_successor {
                return Err(Error::new(ErrorKind::Stopped, "the consumer's shard died or stalled", "Connect again"));
            }
            Ok(Box::new(
                ConsumerJob::new(client, &topics, &weights, &membership, &latest, for_job.clone())?.reading(&format),
            ))
        });
        let engine_handle =
            EngineHandle::start(engine_handle::layout(config, None)?, config, job_set, move |reason| {
                Mailbox::wind_up(&winding_up, reason)
            })?;
        Ok(Consumer { mailbox, settings: self, inflated_bytes_max: config.receive_bytes_max, engine_handle })
    }
}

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
        let prepared = poll_fn(|context| {
            let mut mailbox = lock(&self.mailbox);
            let was_asking = mailbox.is_asking();
            let served = mailbox.ask(context.waker());
            drop(mailbox);
            // A shard that has been asked serves as soon as it can, so polling again need not wake it.
            if served.is_pending() && !was_asking {
                self.engine_handle.job_set.wake();
            }
            served
        });
        let mut prepared = prepared.await?;
        let format = std::mem::take(&mut prepared.schemas).lend_to(&self.settings.format);
        Ok(Batch { prepared, decoder: Decoder::new(&format, self.inflated_bytes_max) })
    }

    /// Commits all of `batch`, and all that this consumer returned before it.
    ///
    /// It fails with [`ErrorKind::Interrupted`] if the group has rebalanced since. The consumer goes on, and
    /// the messages come again, here or at another member.
    pub fn commit(&self, batch: &Batch) -> Completion {
        let ticket = lock(&self.mailbox).commit(&batch.prepared.mark);
        self.engine_handle.job_set.wake();
        Completion::of([ticket])
    }

    /// Finishes the commits that were asked for, and leaves the group, within `timeout`. Dropping the consumer
    /// does the same within `drain.timeout.ms`, and blocks. Neither commits anything by itself.
    pub fn close(&self, timeout: Duration) -> Completion {
        Completion::of([self.engine_handle.stop_within(timeout)])
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Consumer").field(&self.settings).finish()
    }
}

/// From one message to `max.poll.records`, in order within each partition.
pub struct Batch {
    prepared: PreparedBatch,
    decoder: Decoder,
}

impl Batch {
    /// The next message, which borrows the batch.
    ///
    /// # Errors
    ///
    /// A record that is not in the consumer's format gives an [`ErrorKind::Input`] that says where it is. The next
    /// call goes on after it.
    pub fn next_message(&mut self) -> Option<Result<Message<'_>>> {
        let PreparedBatch { records, topics, .. } = &mut self.prepared;
        let (mut record, (partition, offset)) = records.take()?;
        let topic = &topics[&partition.topic];
        record.offset = offset;
        Some(self.decoder.decode(topic, partition.index, record).map_err(|failure| {
            let flaw = match failure {
                Undecoded::Invalid(flaw) => flaw,
                Undecoded::NotYet(_) => unreachable!("a batch comes with the schemas of all its records"),
            };
            let label = PartitionLabel { topic: topic.clone(), index: partition.index };
            let cause = format_args!("offset {offset} of {label} cannot be decoded: {flaw}");
            Error::new(ErrorKind::Input, cause, "Check the format and the schemas, or go on to the next message")
                .at_offset(&label, offset)
        }))
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Batch").field("records", &self.prepared.records.len()).finish_non_exhaustive()
    }
}
