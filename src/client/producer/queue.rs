//! One partition's batches, and the rules that make their delivery exactly once and in order.
//!
//! - A batch is stamped with id, epoch and sequence when first sent, and resent with the same stamp.
//! - At most five batches past the oldest unsettled one are out, since brokers remember five.
//! - Only one is out until the leader has acknowledged one, and again after any failure: a broker
//!   without state for us takes any sequence, and so would let a later batch overtake an earlier one.
//! - All that are out are on one connection. A new leader gets nothing until the old one has answered.
//! - When a stamped batch fails, its sequence numbers are never used again: the partition moves to a
//!   new epoch. Brokers keep epochs per partition, so no other partition is disturbed.
//! - A batch that may be in the log is never given a new stamp. It ends as unknown instead.

use std::collections::VecDeque;

use oms_protocol::batch::{self, ProducerIdentity};
use oms_protocol::code::{self, Code, Recovery};
use oms_protocol::produce::Answer;

use super::batch::{Batch, Delivery, OpenBatch, Outcome};
use super::nodes::NodeRef;
use super::totals::Totals;
use crate::client::metadata::PartitionRef;
use crate::client::network::Link;
use crate::client::{Backoff, Client};
use crate::error::{Error, ErrorKind};
use crate::pool::Buffer;
use crate::stats::Count;

const BATCHES_REMEMBERED: usize = 5;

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
}

impl Sequence {
    fn start(producer: ProducerIdentity) -> Self {
        Self { producer, next: 0, proven: false, broken: false }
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
    /// Oldest first.
    batches: VecDeque<Batch>,
    in_flight: usize,
    link: Option<Link>,
    sequence: Sequence,
    pub backoff: Backoff,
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
            batches: VecDeque::new(),
            in_flight: 0,
            link: None,
            sequence: Sequence::start(ProducerIdentity::NONE),
            backoff: Backoff::default(),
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

    /// Its share of the totals, while the cohorts up to `released` may go out.
    pub fn totals(&self, released: u64) -> Totals {
        let is_released = self.oldest().is_some_and(|oldest| oldest.cohort <= released);
        let batches = self.batches.iter().take_while(|batch| batch.manifest.cohort <= released);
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
        if batch.stamp.is_some() {
            client.context.stats[Count::BatchRetries] += 1;
        } else if self.guarantee == Guarantee::Plain {
            batch.stamp(ProducerIdentity::NONE, -1, false);
        } else {
            batch.stamp(self.sequence.producer, self.sequence.next, self.guarantee == Guarantee::Transactional);
            self.sequence.next = batch::sequence_after(self.sequence.next, batch.header.record_count);
        }
        batch.manifest.sent_at = Some(client.now());
        (self.in_flight, self.link) = (self.in_flight + 1, Some(link));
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

    fn retry_later(&mut self, index: usize, client: &mut Client) {
        self.sequence.proven = false;
        if index == 0 {
            self.backoff.fail(&mut client.context);
        }
    }

    /// The oldest batch in flight got no answer.
    pub fn lost(&mut self, records: Buffer, written: bool, client: &mut Client) {
        let index = self.land(records);
        self.batches[index].in_doubt |= written;
        self.retry_later(index, client);
        client.metadata.refresh();
    }

    /// The oldest batch in flight got `answer`.
    pub fn answered(
        &mut self,
        records: Buffer,
        answer: &Answer<'_>,
        client: &mut Client,
        compress: &mut impl FnMut(&mut Batch),
    ) {
        let index = self.land(records);
        let is_oldest = self.batches.range(..index).all(|earlier| earlier.outcome.is_some());
        let batch = &mut self.batches[index];
        let code = match answer.result {
            Err(code) if code != Code::DuplicateSequenceNumber => code,
            result => {
                batch.outcome = Some(Outcome::Acknowledged { base_offset: result.ok().filter(|offset| *offset >= 0) });
                if is_oldest {
                    self.sequence.proven = true;
                    self.backoff.succeed();
                }
                return;
            }
        };
        batch.in_doubt |= !code::rules_out_append(code);
        batch.last_refusal = Some(code);
        self.sequence.proven = false;
        let is_sequence_error = matches!(code, Code::OutOfOrderSequenceNumber | Code::UnknownProducerId);

        if matches!(code, Code::MessageTooLarge | Code::RecordListTooLarge) && batch.header.record_count > 1 {
            let [first, second] = batch.halves(compress);
            *batch = second;
            self.batches.insert(index, first);
        } else if is_sequence_error && !is_oldest {
            // It only ran into the hole that an earlier batch's retry will fill.
        } else if is_sequence_error && self.guarantee == Guarantee::Idempotent {
            self.abandon_sequence(index, answer, client);
        } else {
            match Recovery::of(code) {
                Recovery::GiveUp => self.fail(index, refusal(self.partition, code, Some(answer), client)),
                Recovery::FindLeader => {
                    client.metadata.refresh();
                    self.retry_later(index, client);
                }
                Recovery::Retry | Recovery::FindCoordinator => self.retry_later(index, client),
            }
        }
    }

    /// The leader's log does not end where the oldest batch begins.
    fn abandon_sequence(&mut self, index: usize, answer: &Answer<'_>, client: &mut Client) {
        if !std::mem::replace(&mut self.sequence.broken, true) {
            client.context.stats[Count::SequenceGaps] += 1;
            let partition = client.metadata.label(self.partition);
            tracing::warn!("the leader of {partition} does not have records that were acknowledged: they may be lost");
        }
        self.backoff.fail(&mut client.context);
        let batch = &mut self.batches[index];
        batch.stamp = None;
        if batch.in_doubt {
            batch.give_up(refusal(self.partition, Code::OutOfOrderSequenceNumber, Some(answer), client));
        }
    }

    fn fail(&mut self, index: usize, error: Error) {
        self.sequence.broken |= self.batches[index].stamp.is_some();
        self.batches[index].give_up(error);
    }

    /// Ends the oldest batch, which is not in flight, with the error made from its last refusal.
    pub fn fail_oldest(&mut self, error: impl FnOnce(Option<Code>) -> Error) {
        if self.batches.is_empty() {
            self.batches.extend(self.open.take().map(OpenBatch::seal));
        }
        self.fail(0, error(self.batches[0].last_refusal));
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
    pub fn pop_settled(&mut self, spare: &mut SpareLists) -> Option<Delivery> {
        let outcome = self.batches.front_mut()?.outcome.take()?;
        let manifest = self.batches.pop_front()?.manifest;
        if self.batches.is_empty() {
            // This moves the list's start back to its first place.
            self.batches.clear();
            spare.0.push(std::mem::take(&mut self.batches));
        }
        Some(Delivery { partition: self.partition, outcome, manifest })
    }
}

fn refusal(partition: PartitionRef, code: Code, answer: Option<&Answer<'_>>, client: &Client) -> Error {
    let partition = client.metadata.label(partition);
    let culprit = answer.and_then(|answer| answer.culprit);
    let culprit =
        culprit.map(|(index, message)| format!("record {index} of the batch: {}", message.unwrap_or("invalid")));
    let error = Error::refused(
        format_args!("write to {partition}"),
        code,
        culprit.as_deref().or(answer.and_then(|answer| answer.message)),
    );
    match code {
        // Whether this is the end or only the transaction's end, the coordinator will say.
        Code::InvalidProducerEpoch
        | Code::ProducerFenced
        | Code::InvalidTxnState
        | Code::InvalidProducerIdMapping
        | Code::TransactionAbortable
        | Code::OutOfOrderSequenceNumber
        | Code::UnknownProducerId
        | Code::UnknownServerError => Error::new(ErrorKind::Interrupted, error.cause(), error.remedy()),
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
        let (mut queue, link) =
            (Queue::new(partition, Guarantee::Idempotent), Link::new(client.metadata.any_endpoint(), Lane::Produce));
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
