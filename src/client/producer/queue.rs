//! One partition's batches, and the rules that make their delivery exactly once and in order.
//!
//! - A batch is stamped with id, epoch and sequence when first sent, and resent with the same stamp.
//! - At most five batches past the oldest unsettled one are out, since brokers remember five.
//! - Only one is out until the leader has acknowledged one, and again after any failure, or when the leader may have
//!   forgotten us. A broker without state for us takes any sequence, and so would let a later batch overtake.
//! - All that are out are on one connection. A new leader gets nothing until the old one has answered.
//! - When a stamped batch fails, its sequence numbers are never used again: the partition moves to a
//!   new epoch. Brokers keep epochs per partition, so no other partition is disturbed.
//! - A record that a broker refuses fails alone. The others of its batch go on under that new epoch.
//! - A batch that may be in the log is never given a new stamp. It ends as unknown instead.

use std::collections::VecDeque;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use oms_protocol::batch::{self, ProducerIdentity};
use oms_protocol::code::{self, Code, Handling};
use oms_protocol::produce::{Answer, RecordErrors};

use super::batch::{Batch, OpenBatch, Outcome, SettledBatch};
use super::nodes::NodeRef;
use super::split::Culprits;
use super::totals::Totals;
use crate::client::metadata::PartitionRef;
use crate::client::network::Link;
use crate::client::waits::{Obstacle, Reason, Wait};
use crate::client::{Backoff, Client};
use crate::error::{Error, ErrorKind};
use crate::pool::Buffer;
use crate::stats::Count;
use crate::time::Time;

const BATCHES_REMEMBERED: usize = 5;
/// By default, a leader forgets a producer once the timestamp of its last batch is a day old
/// (`producer.id.expiration.ms`). The last hour allows for clocks that differ.
const PRODUCER_MEMORY: Duration = Duration::from_secs(23 * 3600);
/// No leader is taken to have forgotten a producer sooner.
const PRODUCER_MEMORY_MIN: Duration = Duration::from_secs(60);

/// What a producer promises.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Guarantee {
    /// At least once. One batch at a time keeps the order.
    Plain,
    Idempotent,
    Transactional,
}

#[derive(Debug, Clone, Copy)]
struct Sequence {
    producer: ProducerIdentity,
    next: i32,
    /// The leader has acknowledged the latest batch that it answered.
    proven: bool,
    /// A stamped batch has failed, so this sequence has a hole.
    broken: bool,
    /// When the last batch was acknowledged, and its latest timestamp.
    last_acknowledged: Option<(Time, i64)>,
}

impl Sequence {
    fn start(producer: ProducerIdentity) -> Self {
        Self { producer, next: 0, proven: false, broken: false, last_acknowledged: None }
    }

    /// Whether the leader may have forgotten this producer by now, or may do so once it has `next`.
    fn may_be_forgotten(&self, next: &Batch, client: &Client) -> bool {
        self.last_acknowledged.is_none_or(|(acknowledged_at, timestamp_ms)| {
            client.now() - acknowledged_at >= PRODUCER_MEMORY_MIN
                || is_forgettable(timestamp_ms.min(next.header.max_timestamp_ms), client)
        })
    }

    /// Whether a sequence error is explained by a leader that has forgotten this producer, and not by records that it lacks.
    fn is_forgotten(&self, code: Code, client: &Client) -> bool {
        let Some((acknowledged_at, timestamp_ms)) = self.last_acknowledged else {
            return code == Code::UnknownProducerId;
        };
        let idle_for = client.now() - acknowledged_at;
        match code {
            Code::UnknownProducerId => idle_for >= PRODUCER_MEMORY_MIN || is_forgettable(timestamp_ms, client),
            // Apache Kafka says this only of a producer that it knows, but other brokers say it of any.
            _ => idle_for >= PRODUCER_MEMORY,
        }
    }
}

/// Lists that empty queues have given up. Among many partitions few have a sealed batch at any time, and the list
/// that was used last is still in the cache.
#[derive(Default)]
pub(super) struct SpareLists(Vec<VecDeque<Batch>>);

pub(super) struct Queue {
    pub partition: PartitionRef,
    guarantee: Guarantee,
    pub open: Option<OpenBatch>,
    /// Whether the open batch leaves early when another is due for its broker. One that takes all keyless records
    /// does not: the next would begin at once, so that would only make more and smaller batches.
    pub goes_along: bool,
    /// For the next batch's [`Manifest::passed_over_since`].
    pub passed_over_since: Option<Time>,
    /// Oldest first.
    batches: VecDeque<Batch>,
    in_flight: usize,
    link: Option<Link>,
    sequence: Sequence,
    pub backoff: Backoff,
    pub wait: Wait,
    /// Where it is listed, while it has anything to send.
    pub node: Option<NodeRef>,
    /// What it last added to the producer's totals.
    pub counted: Totals,
    /// The size of its largest recent batch, fading with each smaller one.
    pub recent_len: usize,
    /// Whether the transaction coordinator has been told of it.
    pub enlisted: bool,
}

impl Queue {
    pub fn new(partition: PartitionRef, guarantee: Guarantee) -> Self {
        Self {
            partition,
            guarantee,
            open: None,
            goes_along: true,
            passed_over_since: None,
            batches: VecDeque::new(),
            in_flight: 0,
            link: None,
            sequence: Sequence::start(ProducerIdentity::NONE),
            backoff: Backoff::default(),
            wait: Wait::default(),
            node: None,
            counted: Totals::default(),
            recent_len: 0,
            enlisted: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_none() && self.batches.is_empty()
    }

    pub fn has_in_flight(&self) -> bool {
        self.in_flight > 0
    }

    /// Sealed batches that are not on the wire.
    pub fn backlog(&self) -> usize {
        self.batches.len() - self.in_flight
    }

    pub fn has_unsent(&self) -> bool {
        self.open.is_some() || self.backlog() > 0
    }

    /// Its share of the totals, while the transactions up to `released` may go out.
    pub fn totals(&self, released: u64) -> Totals {
        let is_released = self.oldest().is_some_and(|oldest| oldest.transaction <= released);
        let batches = self.batches.iter().take_while(|batch| batch.manifest.transaction <= released);
        Totals {
            occupied: usize::from(!self.is_empty()),
            backlog: self.backlog(),
            in_flight: self.in_flight,
            open_bytes: self.open.as_ref().map_or(0, |open| open.buffer.len()),
            released: usize::from(is_released),
            unenlisted: usize::from(is_released && !self.enlisted),
            released_bytes: batches.filter(|batch| batch.is_waiting()).map(Batch::wire_len).sum(),
        }
    }

    pub fn oldest(&self) -> Option<&super::Manifest> {
        self.batches.front().map(|batch| &batch.manifest).or(self.open.as_ref().map(|open| &open.manifest))
    }

    pub fn push(&mut self, batch: Batch, spare: &mut SpareLists) {
        if self.batches.capacity() == 0 {
            self.batches = spare.0.pop().unwrap_or_default();
        }
        self.batches.push_back(batch);
    }

    /// Whether the rules let one more batch go out on `link`: the oldest that waits, else the open one.
    pub fn may_send(&self, link: Link) -> bool {
        let next = self.next_index();
        let pipelines = self.guarantee != Guarantee::Plain && self.sequence.proven && !self.sequence.broken;
        next < BATCHES_REMEMBERED && (self.in_flight == 0 || pipelines && self.link == Some(link))
    }

    fn next_index(&self) -> usize {
        self.batches.iter().position(Batch::is_waiting).unwrap_or(self.batches.len())
    }

    pub fn next_batch(&self) -> Option<&Batch> {
        self.batches.get(self.next_index())
    }

    /// Makes sure that the next batch can be stamped. Returns false if that needs a new producer id.
    pub fn prepare_sequence(&mut self, producer: ProducerIdentity, client: &Client) -> bool {
        if self.next_batch().is_some_and(|batch| batch.stamp.is_some()) || self.guarantee == Guarantee::Plain {
            return true;
        }
        let current = self.sequence.producer;
        if current == ProducerIdentity::NONE || self.guarantee == Guarantee::Transactional && current != producer {
            self.sequence = Sequence::start(producer);
        } else if self.sequence.broken {
            self.sequence = Sequence::start(match current.epoch.checked_add(1).filter(|epoch| *epoch < i16::MAX) {
                Some(epoch) => ProducerIdentity { epoch, ..current },
                None if current.id != producer.id => producer,
                None => return false,
            });
            // These were sent behind the hole.
            for batch in self.batches.iter_mut().filter(|batch| batch.stamp.is_some()) {
                batch.stamp = None;
                if batch.in_doubt {
                    batch.give_up(refusal(self.partition, Code::OutOfOrderSequenceNumber, None, client));
                }
            }
        }
        true
    }

    /// Marks the next batch as in flight, and lends its records to a request.
    pub fn dispatch(&mut self, link: Link, client: &mut Client) -> (&Batch, Buffer) {
        let index = self.next_index();
        let batch = &mut self.batches[index];
        // A leader does not forget a producer whose transaction is open.
        if self.guarantee == Guarantee::Idempotent && self.sequence.may_be_forgotten(batch, client) {
            self.sequence.proven = false;
        }
        if batch.stamp.is_some() {
            client.context.stats[Count::BatchRetries] += 1;
        } else if self.guarantee == Guarantee::Plain {
            batch.stamp(ProducerIdentity::NONE, -1, false);
        } else {
            batch.stamp(self.sequence.producer, self.sequence.next, self.guarantee == Guarantee::Transactional);
            self.sequence.next = batch::sequence_after(self.sequence.next, batch.header.record_count);
        }
        batch.manifest.sent_at = Some(client.now());
        batch.attempts = batch.attempts.saturating_add(1);
        self.in_flight += 1;
        self.link = Some(link);
        let records = batch.records.take().expect("the batch was waiting");
        (batch, records)
    }

    /// The uncompressed size of the oldest batch in flight, if it has several records.
    pub fn splittable_len_in_flight(&self) -> Option<usize> {
        let batch = self.batches.iter().find(|batch| batch.records.is_none())?;
        (batch.manifest.records > 1).then_some(batch.manifest.payload_bytes.max(batch.records_len))
    }

    /// Takes back the records of the oldest batch in flight: replies come in the order of requests.
    fn land(&mut self, records: Buffer) -> usize {
        let index = self.batches.iter().position(|batch| batch.records.is_none()).expect("a batch is in flight");
        self.batches[index].records = Some(records);
        self.in_flight -= 1;
        index
    }

    /// Notes what keeps this partition's batches from being acknowledged.
    pub fn note_obstacle(&mut self, client: &mut Client, obstacle: impl Into<Obstacle>) {
        self.wait.note(&mut client.context, Reason::Produce, client.metadata.label(self.partition), obstacle);
    }

    fn retry_later(&mut self, index: usize, client: &mut Client, obstacle: Obstacle) {
        self.sequence.proven = false;
        // With idempotence a retry repeats nothing, so only `delivery.timeout.ms` limits it.
        let retries_max = client.context.config.retries_max;
        if self.guarantee == Guarantee::Plain && self.batches[index].attempts as usize > retries_max {
            let partition = client.metadata.label(self.partition);
            let cause = format_args!("cannot write to {partition} with retries={retries_max}: {}", obstacle.answer);
            let error = Error::new(ErrorKind::Interrupted, cause, obstacle.remedy);
            self.fail(index, error.with_code(obstacle.code).in_partition(&partition));
        } else if index == 0 {
            self.backoff.fail(&mut client.context);
            self.note_obstacle(client, obstacle);
        }
    }

    /// The oldest batch in flight got no answer.
    pub fn lost(&mut self, records: Buffer, written: bool, client: &mut Client) {
        let index = self.land(records);
        self.batches[index].in_doubt |= written;
        self.batches[index].attempts -= u32::from(!written);
        let obstacle = Obstacle::new("the last request went unanswered", "Check the broker, and the network to it");
        self.retry_later(index, client, obstacle);
        client.metadata.refresh();
    }

    /// The oldest batch in flight got `answer`.
    pub fn answered(
        &mut self,
        records: Buffer,
        answer: &Answer<'_>,
        record_errors: RecordErrors<'_>,
        client: &mut Client,
        compress: &mut impl FnMut(&mut Batch),
    ) {
        let index = self.land(records);
        let is_oldest = self.batches.range(..index).all(|earlier| earlier.outcome.is_some());
        let code = match answer.result {
            Ok(offset) => {
                return self.acknowledged(index, is_oldest, Some(offset).filter(|offset| *offset >= 0), client);
            }
            Err(code) => code,
        };
        let handling = Handling::of(ApiKey::Produce, code);
        if handling == Handling::Accept {
            return self.acknowledged(index, is_oldest, None, client);
        }
        self.batches[index].in_doubt |= !code::rules_out_append(code);
        self.sequence.proven = false;
        match handling {
            Handling::FailRecord => self.isolate(index, code, answer, record_errors, client, compress),
            // It only ran into the hole that an earlier batch's retry will fill.
            Handling::ResetSequence if !is_oldest => {}
            Handling::ResetSequence if self.guarantee == Guarantee::Idempotent => {
                self.abandon_sequence(index, code, answer, client)
            }
            Handling::FindLeader => {
                client.metadata.refresh();
                self.retry_later(index, client, code.into());
            }
            Handling::Retry | Handling::FindCoordinator => {
                let mut obstacle = Obstacle::from(code);
                // A leader that cannot ask the transaction's coordinator answers NOT_ENOUGH_REPLICAS, and says so here.
                if let Some(message) = answer.message.filter(|message| !message.is_empty()) {
                    obstacle.answer += &format!(" ({:.300})", message.trim_end_matches('.'));
                }
                self.retry_later(index, client, obstacle);
            }
            _ => self.fail(index, refusal(self.partition, code, Some(answer), client)),
        }
    }

    fn acknowledged(&mut self, index: usize, is_oldest: bool, base_offset: Option<i64>, client: &Client) {
        let batch = &mut self.batches[index];
        batch.outcome = Some(Outcome::Acknowledged { base_offset });
        self.sequence.last_acknowledged = Some((client.now(), batch.header.max_timestamp_ms));
        // A leader does not forget a producer whose transaction is open.
        if batch.in_doubt
            && self.guarantee == Guarantee::Idempotent
            && is_forgettable(batch.header.max_timestamp_ms, client)
        {
            let place = base_offset.map_or(String::new(), |offset| format!(" at offset {offset}"));
            tracing::warn!(
                "{} records{place} of {} may be there twice: they were sent again, and their timestamps are so old that the \
                 leader may have forgotten the first attempt. Use a transactional id for old records",
                batch.manifest.records,
                client.metadata.label(self.partition)
            );
        }
        if is_oldest {
            self.sequence.proven = true;
            self.backoff.succeed();
            self.wait.end();
        }
    }

    /// The batch was refused for its size, or for some of its records. Only those are to fail.
    fn isolate(
        &mut self,
        index: usize,
        code: Code,
        answer: &Answer<'_>,
        record_errors: RecordErrors<'_>,
        client: &Client,
        compress: &mut impl FnMut(&mut Batch),
    ) {
        let batch = &mut self.batches[index];
        let records = batch.header.record_count;
        let record_errors = record_errors.filter(|(record, _)| (0..records).contains(record));
        let mut culprits: Culprits<'_> =
            record_errors.map(|(record, message)| (record, message.unwrap_or_default())).collect();
        // INVALID_RECORD without a culprit is about the batch as a whole, and every other would get it too.
        if culprits.is_empty() && code != Code::InvalidRecord {
            if records > 1 {
                let [first, second] = batch.halves(compress);
                *batch = second;
                return self.batches.insert(index, first);
            }
            if code != Code::InvalidTimestamp
                && let Some(smaller) = batch.in_spare_codec()
            {
                *batch = smaller;
                return;
            }
            culprits.insert(0, answer.message.unwrap_or_default());
        }
        let refused = batch.describe(code, &culprits);
        // Brokers check records before they look for duplicates, so an earlier attempt may be in the log whole.
        if (1..records as usize).contains(&culprits.len()) && !batch.in_doubt {
            let [failing, mut sound] = batch.sift(&culprits);
            compress(&mut sound);
            *batch = sound;
            self.batches.insert(index, failing);
            self.sequence.broken = true;
        }
        self.batches[index].manifest.refused = refused.into();
        self.fail(index, refusal(self.partition, code, Some(answer), client));
    }

    /// The leader's log does not end where the oldest batch begins, or the leader does not know this producer.
    fn abandon_sequence(&mut self, index: usize, code: Code, answer: &Answer<'_>, client: &mut Client) {
        let is_forgotten = self.sequence.is_forgotten(code, client);
        if !std::mem::replace(&mut self.sequence.broken, true) && !is_forgotten {
            client.context.stats[Count::SequenceGaps] += 1;
            let partition = client.metadata.label(self.partition);
            tracing::warn!("the leader of {partition} does not have records that were acknowledged: they may be lost");
        }
        self.backoff.fail(&mut client.context);
        self.note_obstacle(client, code);
        let batch = &mut self.batches[index];
        batch.stamp = None;
        if batch.in_doubt {
            batch.give_up(refusal(self.partition, code, Some(answer), client));
        }
    }

    fn fail(&mut self, index: usize, error: Error) {
        self.sequence.broken |= self.batches[index].stamp.is_some();
        self.batches[index].give_up(error);
    }

    /// Ends the oldest batch, which is not in flight.
    pub fn fail_oldest(&mut self, error: Error) {
        if self.batches.is_empty() {
            self.batches.extend(self.open.take().map(OpenBatch::seal));
        }
        self.fail(0, error);
    }

    /// Ends every batch now, without waiting for those in flight.
    pub fn fail_all(&mut self, error: &Error) {
        self.batches.extend(self.open.take().map(OpenBatch::seal));
        for index in 0..self.batches.len() {
            self.batches[index].in_doubt |= self.batches[index].records.is_none();
            self.fail(index, error.clone());
        }
        self.in_flight = 0;
    }

    /// The oldest batch, if it has ended. Its buffer goes back to the pool.
    pub fn pop_settled(&mut self, spare: &mut SpareLists) -> Option<SettledBatch> {
        let outcome = self.batches.front_mut()?.outcome.take()?;
        let manifest = self.batches.pop_front()?.manifest;
        if self.batches.is_empty() {
            // This moves the list's start back to its first place.
            self.batches.clear();
            spare.0.push(std::mem::take(&mut self.batches));
            if self.open.is_none() {
                self.wait.end();
            }
        }
        Some(SettledBatch { partition: self.partition, outcome, manifest })
    }
}

/// Whether a leader may have forgotten a producer whose last batch has this timestamp.
fn is_forgettable(timestamp_ms: i64, client: &Client) -> bool {
    client.now().millis().saturating_sub(timestamp_ms) > PRODUCER_MEMORY.as_millis() as i64
}

fn refusal(partition: PartitionRef, code: Code, answer: Option<&Answer<'_>>, client: &Client) -> Error {
    let partition = client.metadata.label(partition);
    let message = answer.and_then(|answer| answer.culprit.and_then(|(_, message)| message).or(answer.message));
    let error = Error::refused(format_args!("write to {partition}"), code, message).in_partition(&partition);
    match Handling::of(ApiKey::Produce, code) {
        // Whether this is the end or only the transaction's end, the coordinator will say.
        Handling::Abort | Handling::ResetSequence => error.with_kind(ErrorKind::Interrupted),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use oms_protocol::batch::{Headers, NewRecord};

    use super::*;
    use crate::client::network::Lane;
    use crate::client::producer::Manifest;
    use crate::config::Config;

    #[test]
    fn sequences_wrap_to_zero_and_never_to_a_negative() {
        let client = &mut Client::new(Config::new("localhost:1").unwrap(), 0).unwrap();
        let partition = PartitionRef { topic: client.metadata.track("t").unwrap(), index: 0 };
        let mut queue = Queue::new(partition, Guarantee::Idempotent);
        let link = Link::new(client.metadata.any_endpoint(), Lane::Produce);
        queue.sequence = Sequence { next: i32::MAX - 4, ..Sequence::start(ProducerIdentity { id: 1, epoch: 0 }) };
        let record = NewRecord::<&[u8]> { timestamp_ms: 0, key: None, value: None, headers: [Headers::NONE; 2] };
        let sequences = [(); 3].map(|()| {
            let mut open = OpenBatch::new(Buffer::on_heap(100), Manifest::new(Vec::new(), client.now(), 0));
            assert!((0..3).all(|tag| open.append(&record, tag)));
            queue.push(open.seal(), &mut SpareLists::default());
            queue.dispatch(link, client).0.header.base_sequence
        });
        assert_eq!(sequences, [i32::MAX - 4, i32::MAX - 1, 1]);
    }
}
