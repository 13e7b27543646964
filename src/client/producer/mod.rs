//! The producer. Records are encoded straight into pooled batches, and each ends in an [`Outcome`].
//!
//! A turn is [`receive`](Producer::receive), any number of [`append`](Producer::append)s, then
//! [`send`](Producer::send). This file fills batches; `linger` says how long they stay open; `dispatch` puts them
//! in requests; `replies` takes the answers; `queue` holds the rules of one partition; `split`
//! remakes a refused batch; `window` bounds a transaction.

mod batch;
mod compress;
mod dispatch;
mod identity;
mod linger;
mod nodes;
mod queue;
mod replies;
mod requests;
mod split;
mod totals;
mod transactional;
mod transactions;
mod window;

pub(crate) use batch::{Filler, Manifest, Outcome, RefusedRecord, SettledBatch, TaggedRun};

use std::time::Duration;

use oms_protocol::batch::{HEADER_LEN, NewRecord};
use oms_protocol::compression::Codec;
use oms_protocol::wire::Encode;

use super::Client;
use super::metadata::{PartitionRef, TopicRef};
use super::network::{Lane, Link};
use crate::config::{Config, Partitioner};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::Pool;
use crate::stats::{Count, ShardStats};
use crate::time::Time;
use batch::OpenBatch;
use compress::{BatchCompressor, Prospects};
use identity::Identity;
use linger::Linger;
use nodes::Nodes;
use queue::{Guarantee, Queue, SpareLists};
use requests::Requests;
use totals::Totals;
use transactions::Transactions;
use window::Window;

/// What a keyed batch starts with, until its partition has shown how much it gets.
const FIRST_BUFFER_BYTES: usize = 1 << 10;
/// About what a record takes in a batch beside its key and value.
const RECORD_OVERHEAD_BYTES: usize = 48;
/// Later in a batch, a record's two deltas and its length may each take more bytes.
const RECORD_GROWTH_BYTES: usize = 16;

/// How a record finds its partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    /// By key, as the partitioner says. Without one: a batch for one partition, then a batch for the next.
    Default,
    /// By key. Without one: this number modulo the partition count, which keeps a source's order.
    Following(i32),
    Exactly(i32),
}

/// Why a record was not taken.
#[derive(Debug)]
pub(crate) enum Refusal {
    /// The pool is empty, or the topic not yet known. There will be a turn when that changes.
    Later,
    Never(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Never(error)
    }
}

pub(crate) struct Producer {
    guarantee: Guarantee,
    partitioner: Partitioner,
    identity: Identity,
    transactions: Transactions,
    pool: Pool,
    /// Only transactions have one.
    window: Option<Window>,
    compressor: BatchCompressor,
    spare_codec: Codec,
    /// By [`TopicRef`].
    topics: Vec<TopicState>,
    /// Those that brokers have just denied, while a transaction may be waiting for them.
    doubted_topics: Vec<TopicRef>,
    queues: Vec<Queue>,
    nodes: Nodes,
    totals: Totals,
    /// No batch that is not in flight runs out of time before this.
    first_expiry: Time,
    /// When metadata was last compared with the queues.
    leaders_learned_at: Time,
    linger: Linger,
    requests: Requests,
    deliveries: Vec<SettledBatch>,
    spare_runs: Vec<Vec<TaggedRun>>,
    spare_lists: SpareLists,
    batch_bytes_max: usize,
    batch_bytes_wanted: Option<usize>,
    record_bytes_max: usize,
    delivery_timeout: Duration,
    /// When a batch was last sealed because it was full.
    last_filled_at: Time,
}

#[derive(Default)]
struct TopicState {
    /// Indexes into the producer's queues, by partition.
    queues: Vec<usize>,
    /// Fewer than the queues if the topic was made again, smaller.
    partitions: usize,
    /// The partition that keyless records go to.
    sticky: usize,
    prospects: Prospects,
    /// Lowered when a broker refuses a batch as too large.
    batch_bytes_max: Option<usize>,
    /// The topic's limit may have been raised by then, so larger batches are tried again.
    limit_expires_at: Time,
}

impl Producer {
    pub fn new(config: &Config) -> Result<Self> {
        Self::with_guarantee(config, if config.idempotence { Guarantee::Idempotent } else { Guarantee::Plain })
    }

    fn with_guarantee(config: &Config, guarantee: Guarantee) -> Result<Self> {
        config.validate_producing()?;
        let pool = Pool::new(config.send_pool_bytes)?;
        Ok(Self {
            guarantee,
            partitioner: config.partitioner,
            identity: Identity::new(guarantee),
            transactions: Transactions::default(),
            compressor: BatchCompressor::new(config),
            spare_codec: Codec::None,
            window: None,
            topics: Vec::new(),
            doubted_topics: Vec::new(),
            queues: Vec::new(),
            nodes: Nodes::default(),
            totals: Totals::default(),
            first_expiry: Time::NEVER,
            leaders_learned_at: Time::default(),
            linger: Linger::new(config.linger),
            requests: Requests::default(),
            deliveries: Vec::new(),
            spare_runs: Vec::new(),
            spare_lists: SpareLists::default(),
            batch_bytes_max: config.batch_bytes_max.min(config.request_bytes_max).min(pool.capacity() / 4),
            batch_bytes_wanted: None,
            record_bytes_max: config.request_bytes_max,
            delivery_timeout: config.delivery_timeout,
            pool,
            last_filled_at: Time::default(),
        })
    }

    /// Encodes `record` into a batch. `tag` comes back with its [`SettledBatch`].
    #[inline(always)]
    pub fn append<V: Encode>(
        &mut self,
        client: &mut Client,
        topic: TopicRef,
        placement: Placement,
        record: &NewRecord<'_, V>,
        tag: u64,
    ) -> Result<(), Refusal> {
        // A loop, so that the encoder is inlined once.
        let mut has_made_room = false;
        loop {
            if let Some(state) = self.topics.get(topic.index())
                && let Some(queue) = state.queue_for(self.partitioner, placement, record.key)
                && let Some(open) = &mut self.queues[queue].open
                && open.append(record, tag)
            {
                return Ok(());
            }
            assert!(!std::mem::replace(&mut has_made_room, true), "room was just made");
            self.make_room(client, topic, placement, record.key, record.len_alone())?;
        }
    }

    /// Chooses the partition for a record of at most `record_len` bytes, for a caller that has to know it beforehand.
    #[inline]
    pub fn place(
        &mut self,
        client: &mut Client,
        topic: TopicRef,
        placement: Placement,
        key: Option<&[u8]>,
        record_len: usize,
    ) -> Result<PartitionRef, Refusal> {
        let queue_for = |producer: &Self| {
            producer.topics.get(topic.index()).and_then(|state| state.queue_for(producer.partitioner, placement, key))
        };
        if let Some(queue) = queue_for(self).map(|queue| &self.queues[queue])
            && let Some(open) = &queue.open
            && open.records_len() + record_len + RECORD_GROWTH_BYTES <= open.buffer.len()
        {
            return Ok(queue.partition);
        }
        self.make_room(client, topic, placement, key, record_len)?;
        Ok(self.queues[queue_for(self).expect("room was just made")].partition)
    }

    /// Lets `write` append to the batch that keyless records go to, if one is open, without the search for it that
    /// [`append`](Self::append) makes each time. Returns how many records it wrote, and the room that they took.
    #[inline(always)]
    pub fn fill(&mut self, topic: TopicRef, tag: u64, write: impl FnOnce(&mut Filler<'_>)) -> (u32, usize) {
        self.keyless_batch(topic).map_or((0, 0), |open| open.fill(tag, write))
    }

    /// How many more bytes of keyless records fill a batch.
    pub fn keyless_room(&self, topic: TopicRef) -> usize {
        let queue = self
            .topics
            .get(topic.index())
            .and_then(|state| state.queue_for(self.partitioner, Placement::Default, None));
        match queue.and_then(|queue| self.queues[queue].open.as_ref()) {
            Some(open) => open.buffer.len() - open.records_len(),
            None => self.batch_bytes_for(topic),
        }
    }

    /// When a batch was last sealed because it was full, and not because its time was up.
    pub fn last_filled_at(&self) -> Time {
        self.last_filled_at
    }

    fn batch_bytes_for(&self, topic: TopicRef) -> usize {
        let limits = [self.topics.get(topic.index()).and_then(|state| state.batch_bytes_max), self.batch_bytes_wanted];
        limits.into_iter().flatten().fold(self.batch_bytes_max, usize::min)
    }

    #[inline]
    fn keyless_batch(&mut self, topic: TopicRef) -> Option<&mut OpenBatch> {
        let queue = self.topics.get(topic.index())?.queue_for(self.partitioner, Placement::Default, None)?;
        self.queues[queue].open.as_mut()
    }

    /// Whether such a record would be taken once there is room. It is for records that must go all or none.
    pub fn check(
        &self,
        client: &mut Client,
        topic: TopicRef,
        placement: Placement,
        record_len: usize,
    ) -> Result<(), Refusal> {
        if HEADER_LEN + record_len > self.record_bytes_max {
            let cause = format_args!(
                "a record of {record_len} bytes is too large for max.request.size={}",
                self.record_bytes_max
            );
            let remedy = "Send smaller records, or raise max.request.size and the topic's max.message.bytes";
            return Err(Error::new(ErrorKind::RecordTooLarge, cause, remedy)
                .in_topic(client.metadata.name(topic))
                .into());
        }
        let count = client.metadata.partition_count(topic, &mut client.context)?.ok_or(Refusal::Later)?;
        if self.guarantee == Guarantee::Transactional && !client.metadata.confirm_exists(topic, &mut client.context)? {
            return Err(Refusal::Later);
        }
        match placement {
            Placement::Exactly(index) if index as usize >= count => Err(no_such_partition(client, topic, count)),
            _ => Ok(()),
        }
    }

    /// The slow path of [`append`](Self::append), about once per batch.
    #[cold]
    fn make_room(
        &mut self,
        client: &mut Client,
        topic: TopicRef,
        placement: Placement,
        key: Option<&[u8]>,
        record_len: usize,
    ) -> Result<(), Refusal> {
        self.check(client, topic, placement, record_len)?;
        self.learn_partitions(client, topic);
        let needed = record_len + RECORD_GROWTH_BYTES;
        let batch_bytes_max = self.batch_bytes_for(topic);
        let is_sticky = placement == Placement::Default && self.partitioner.partition(key, 1).is_none();

        let (queue, len) = loop {
            let Some(queue) = self.topics[topic.index()].queue_for(self.partitioner, placement, key) else {
                return Err(no_such_partition(client, topic, self.topics[topic.index()].partitions));
            };
            match &self.queues[queue].open {
                // Keys and sources spread over all partitions at once. Each starts with what it is likely to need,
                // which keeps small batches together in the cache, but with no more than its share of the pool.
                None if !is_sticky => {
                    let likely = (2 * self.queues[queue].recent_len).max(FIRST_BUFFER_BYTES);
                    let share = self.bytes_allowed() / 2 / self.queues.len();
                    break (queue, likely.min(share).min(batch_bytes_max).max(record_len));
                }
                None => break (queue, batch_bytes_max.max(record_len)),
                Some(open) if open.records_len() + needed > batch_bytes_max => {
                    self.seal(client, queue);
                    self.attend(queue);
                    self.last_filled_at = client.now();
                }
                Some(open) if open.records_len() + needed > open.buffer.len() => {
                    break (queue, (2 * open.buffer.len()).clamp(open.records_len() + needed, batch_bytes_max));
                }
                Some(_) => return Ok(()),
            }
        };

        let is_window_full = self.is_window_full();
        let Some(buffer) = (!is_window_full).then(|| self.pool.take(len)).flatten() else {
            if !std::mem::replace(&mut self.linger.is_starved, true) {
                client.context.stats[if is_window_full { Count::BacklogWaits } else { Count::PoolWaits }] += 1;
            }
            return Err(Refusal::Later);
        };
        self.linger.is_starved = false;
        let passed_over_since = self.queues[queue].passed_over_since.take();
        match &mut self.queues[queue].open {
            Some(open) => open.move_to(buffer),
            none => {
                let opened_at = self.linger.opening_time(client.now());
                let runs = self.spare_runs.pop().unwrap_or_default();
                let manifest = Manifest::new(runs, opened_at, self.transactions.filling());
                *none = Some(OpenBatch::new(buffer, Manifest { passed_over_since, ..manifest }));
                self.queues[queue].goes_along = !is_sticky;
                let node = self.list(client, queue);
                self.nodes.book(node, self.linger.deadline(opened_at));
            }
        }
        if let Some(open) = self.queues[queue].open.as_mut().filter(|_| self.spare_codec != Codec::None) {
            open.manifest.spare_codec = self.spare_codec;
        }
        let unenlisted = self.totals.unenlisted;
        self.recount(queue);
        if self.totals.unenlisted > unenlisted && self.transactions.needs_enlisting() {
            // The transaction, which tells the coordinator of the partition, may have had its part of this turn.
            client.context.clock.again();
        }
        Ok(())
    }

    /// How much memory batches may hold just now.
    fn bytes_allowed(&self) -> usize {
        self.window.as_ref().map_or(usize::MAX, Window::bytes).min(self.pool.capacity())
    }

    fn is_window_full(&self) -> bool {
        self.window.as_ref().is_some_and(|window| self.pool.lent_bytes() >= window.bytes())
    }

    /// Makes sure that `queue` is listed at its leader.
    fn list(&mut self, client: &mut Client, queue: usize) -> nodes::NodeRef {
        let Queue { node, partition, .. } = &mut self.queues[queue];
        *node
            .get_or_insert_with(|| self.nodes.list(queue, client.metadata.leader(*partition).map(|(leader, _)| leader)))
    }

    /// Has this turn's [`send`](Self::send) look at `queue`, if it has anything to send.
    fn attend(&mut self, queue: usize) {
        if let Some(node) = self.queues[queue].node {
            self.nodes.book_now(node);
        }
    }

    /// Follows every change to a queue's batches.
    fn recount(&mut self, queue: usize) {
        let queue = &mut self.queues[queue];
        let share = queue.totals(self.transactions.released());
        self.totals.replace(std::mem::replace(&mut queue.counted, share), share);
        if let Some(oldest) = queue.oldest().filter(|_| !queue.has_in_flight()) {
            self.first_expiry = self.first_expiry.min(oldest.opened_at + self.delivery_timeout);
        }
    }

    /// Gives each partition that metadata knows a queue. Queues are never dropped: they hold sequences.
    fn learn_partitions(&mut self, client: &mut Client, topic: TopicRef) {
        if self.topics.len() <= topic.index() {
            self.topics.resize_with(topic.index() + 1, TopicState::default);
        }
        let state = &mut self.topics[topic.index()];
        let count = client.metadata.topic(topic).leaders.len();
        if state.partitions == count {
            return;
        }
        state.partitions = count;
        for index in state.queues.len()..count {
            state.queues.push(self.queues.len());
            self.queues.push(Queue::new(PartitionRef { topic, index: index as i32 }, self.guarantee));
        }
        state.sticky = client.context.random.usize(..count.max(1));
    }

    /// Closes a queue's open batch. Keyless records move on to another partition.
    fn seal(&mut self, client: &mut Client, queue: usize) {
        let Some(open) = self.queues[queue].open.take() else { return };
        let partition = self.queues[queue].partition;
        let state = &mut self.topics[partition.topic.index()];
        let stats = &mut client.context.stats;
        let mut batch = open.seal();
        let recent_len = &mut self.queues[queue].recent_len;
        *recent_len = batch.records_len.max(*recent_len - *recent_len / 8);
        stats[Count::BatchesSealed] += 1;
        stats[Count::BytesBeforeCompression] += batch.records_len as u64;
        if batch.records_len > self.batch_bytes_max {
            // A large record may fit the broker's limit only when compressed.
            state.prospects = Prospects::default();
        }
        self.compressor.compress(&mut batch, &mut state.prospects);
        stats[Count::BytesAfterCompression] += batch.records_len as u64;
        self.queues[queue].push(batch, &mut self.spare_lists);
        self.recount(queue);
        self.move_on_from(client, partition, true);
    }

    /// If keyless records go to `partition`, sends them to the next one that keeps up. Taking turns spreads the
    /// load evenly, and lets one request carry many partitions. If none keeps up, it moves only if it `must`.
    fn move_on_from(&mut self, client: &mut Client, partition: PartitionRef, must: bool) {
        let state = &mut self.topics[partition.topic.index()];
        if state.sticky != partition.index as usize {
            return;
        }
        let mut turns = (1..=state.partitions).map(|step| (state.sticky + step) % state.partitions);
        let fallback = turns.clone().next().filter(|_| must);
        let keeps_up = |index: &usize| {
            let queue = &mut self.queues[state.queues[*index]];
            if queue.backlog() >= 2 || (!queue.is_empty() && queue.backoff.failures() > 0) {
                return false;
            }
            let is_reachable = is_reachable(client, queue.partition);
            if !is_reachable {
                queue.passed_over_since.get_or_insert(client.now());
            }
            is_reachable
        };
        state.sticky = turns.find(keeps_up).or(fallback).unwrap_or(state.sticky);
    }

    /// Takes records up to this size, and leaves it to the broker to refuse them. A compressed input may
    /// hold a record above `max.request.size` that is small again once compressed.
    pub fn allow_records_up_to(&mut self, bytes: usize) {
        self.record_bytes_max = self.record_bytes_max.max(bytes);
    }

    /// Names a codec to try on the records that are appended from now on, should one be too large for its topic.
    #[inline]
    pub fn set_spare_codec(&mut self, codec: Codec) {
        self.spare_codec = codec;
    }

    /// Opens the connections that `topic` needs, and returns whether the first record would wait for nothing.
    pub fn warm_up(&mut self, client: &mut Client, topic: TopicRef) -> Result<bool> {
        let Some(count) = client.metadata.partition_count(topic, &mut client.context)? else { return Ok(false) };
        let mut is_warm = self.identity.current.is_some();
        for index in 0..count as i32 {
            if let Some((leader, _)) = client.metadata.leader(PartitionRef { topic, index }) {
                let link = Link::new(leader, Lane::Produce);
                is_warm &= client.ready(link, 1).is_some() || client.network.trouble(link).is_some();
            }
        }
        Ok(is_warm)
    }

    /// Keeps new batches smaller than `batch.size`.
    pub fn set_batch_bytes(&mut self, bytes: Option<usize>) {
        self.batch_bytes_wanted = bytes;
    }

    /// While set, batches do not linger.
    pub fn set_flushing(&mut self, flushing: bool) {
        self.linger.is_flushing = flushing;
    }

    /// Makes the batches that are open now due. Those that cannot leave in this turn leave as soon as they can.
    pub fn end_linger(&mut self, client: &Client) {
        self.linger.ended_through = Some(client.now());
        self.nodes.book_all_now();
    }

    /// Batches that are opened in this turn linger from `time`, when their records could first have been appended.
    pub fn linger_from(&mut self, time: Time) {
        self.linger.backdate(time);
    }

    /// Batches that linger leave at multiples of this. A record that waits to be appended until the next of them
    /// loses no time.
    pub fn tick(&self) -> Duration {
        self.linger.tick()
    }

    /// Whether every record appended so far has had its delivery.
    pub fn is_idle(&self) -> bool {
        self.totals.occupied == 0 && self.deliveries.is_empty()
    }

    /// About how many bytes are ready to go and have not gone.
    #[inline]
    pub fn backlog_bytes(&self) -> usize {
        self.totals.backlog * self.batch_bytes_max
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Visits the batches that have ended. Those of one partition come in order.
    pub fn drain_deliveries(&mut self, mut visit: impl FnMut(&SettledBatch)) {
        for mut delivery in self.deliveries.drain(..) {
            visit(&delivery);
            delivery.manifest.runs.clear();
            self.spare_runs.push(delivery.manifest.runs);
        }
    }

    /// Ends every batch at once: as unknown if a broker may have it, else as failed.
    pub fn fail_all(&mut self, error: &Error) {
        self.nodes.iter_mut().for_each(|node| node.in_flight.clear());
        for queue in 0..self.queues.len() {
            self.queues[queue].fail_all(error);
            self.collect(queue);
        }
    }

    fn collect(&mut self, queue: usize) {
        while let Some(delivery) = self.queues[queue].pop_settled(&mut self.spare_lists) {
            self.transactions.note(&delivery.outcome);
            if let (Some(window), Outcome::Acknowledged { .. }) = (&mut self.window, &delivery.outcome) {
                let manifest = &delivery.manifest;
                window.note_acknowledged(manifest.payload_bytes + manifest.records as usize * RECORD_OVERHEAD_BYTES);
            }
            self.deliveries.push(delivery);
        }
        self.recount(queue);
    }
}

/// Whether `partition` has a leader that has not just failed us. One that has is dialled again.
fn is_reachable(client: &mut Client, partition: PartitionRef) -> bool {
    let leader = client.metadata.leader(partition);
    leader.is_some_and(|(leader, _)| is_sound(client, Link::new(leader, Lane::Produce)))
}

fn is_sound(client: &mut Client, link: Link) -> bool {
    client.network.trouble(link).is_none() || client.ready(link, usize::MAX).is_some()
}

impl TopicState {
    #[inline(always)]
    fn queue_for(&self, partitioner: Partitioner, placement: Placement, key: Option<&[u8]>) -> Option<usize> {
        let count = u32::try_from(self.partitions).ok().filter(|count| *count > 0)?;
        let index = match placement {
            Placement::Exactly(index) => index as usize,
            Placement::Following(source) => {
                partitioner.partition(key, count).unwrap_or_else(|| source as u32 % count) as usize
            }
            Placement::Default => partitioner.partition(key, count).map_or(self.sticky, |index| index as usize),
        };
        self.queues[..self.partitions].get(index).copied()
    }
}

impl SettledBatch {
    /// Counts the records under their outcome, and returns the error if there was one.
    pub fn count(&self, stats: &mut ShardStats) -> Option<&Error> {
        let (count, error) = match &self.outcome {
            Outcome::Acknowledged { .. } => (Count::Acknowledged, None),
            Outcome::Failed(error) => (Count::Failed, Some(error)),
            Outcome::Unknown(error) => (Count::Unknown, Some(error)),
        };
        stats[count] += u64::from(self.manifest.records);
        if error.is_none() {
            stats[Count::AcknowledgedBytes] += self.manifest.payload_bytes as u64;
        }
        error
    }
}

fn no_such_partition(client: &Client, topic: TopicRef, count: usize) -> Refusal {
    let name = client.metadata.name(topic);
    let cause = format_args!("a record names a partition that is not among the {count} of topic '{name}'");
    Error::new(ErrorKind::UnknownTopic, cause, "Name one that it has, or none").in_topic(name).into()
}
