//! Finds out whether a new leader's log still holds what was read (KIP-320).
//!
//! From version 12 a fetch does that by itself. A broker before Kafka 2.7 is asked where the epoch of the last batch
//! ends, before the partition is fetched under a new leader epoch.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::offset_for_leader_epoch_response::EpochEndOffset;
use kafka_protocol::messages::{ApiKey, BrokerId, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use oms_protocol::code::{self, Handling, Recovery};

use super::reading::{Lease, OutOfRange, Place, Reading, Readings, Validation};
use super::setback::{no_answer, no_leader};
use crate::client::Client;
use crate::client::metadata::{PartitionRef, by_topic};
use crate::client::network::{Call, Endpoint, Lane, Link, Reply, RequestOptions};
use crate::client::waits::{Obstacle, Reason};
use crate::error::{Error, Result};

/// Goes on from `offset`, where the leader's log stops matching what was fetched.
pub(super) fn follow(client: &mut Client, partition: PartitionRef, reading: &mut Reading, offset: i64) {
    // What we hold is delivered first: it may be the only copy left.
    if reading.has_undelivered() {
        return reading.backoff.fail(&mut client.context);
    }
    let position = reading.position;
    if offset < position {
        let label = client.metadata.label(partition);
        tracing::warn!(
            "{label} was truncated: offsets {offset} to {position}, already read, are gone; reading on from {offset}"
        );
    }
    reading.settle_at(offset.min(position));
}

#[derive(Default)]
pub(super) struct Validations {
    requests: Vec<Request>,
}

struct Request {
    call: Call<OffsetForLeaderEpochRequest>,
    asked: Vec<(PartitionRef, Question)>,
}

#[derive(Clone, Copy)]
struct Question {
    lease: Lease,
    leader_epoch: i32,
    last_epoch: i32,
}

impl Validations {
    pub fn turn(&mut self, client: &mut Client, readings: &mut Readings) -> Result<()> {
        for request in std::mem::take(&mut self.requests) {
            match request.call.poll()? {
                Reply::Waiting => self.requests.push(request),
                Reply::Lost => request.finish(client, readings, &OffsetForLeaderEpochResponse::default())?,
                Reply::Got(reply) => request.finish(client, readings, &reply)?,
            }
        }
        self.ask(client, readings);
        Ok(())
    }

    fn ask(&mut self, client: &mut Client, readings: &mut Readings) {
        let mut by_leader = BTreeMap::<Endpoint, Vec<_>>::new();
        for partition in Vec::from_iter(readings.validations_due()) {
            let mut reading = readings.get_mut(partition).expect("it was just listed");
            if !reading.backoff.elapsed(&mut client.context) {
                continue;
            }
            let Some((leader, leader_epoch)) = client.metadata.leader(partition) else {
                retry(client, partition, &mut reading, no_leader());
                continue;
            };
            reading.validation = Validation::Asked;
            let question = Question { lease: reading.lease, leader_epoch, last_epoch: reading.last_epoch };
            by_leader.entry(leader).or_default().push((partition, question));
        }
        for (leader, asked) in by_leader {
            let partition = |index, question: &Question| {
                OffsetForLeaderPartition::default()
                    .with_partition(index)
                    .with_current_leader_epoch(question.leader_epoch)
                    .with_leader_epoch(question.last_epoch)
            };
            let topics = by_topic(&client.metadata, &asked, partition, |topic, partitions| {
                OffsetForLeaderTopic::default().with_topic(topic.name.clone()).with_partitions(partitions)
            });
            let request = OffsetForLeaderEpochRequest::default().with_replica_id(BrokerId(-1)).with_topics(topics);
            let options = RequestOptions::quick(&client.context.config);
            let call = client.network.call(Link::new(leader, Lane::Control), request, options);
            self.requests.push(Request { call, asked });
        }
    }
}

impl Request {
    fn finish(self, client: &mut Client, readings: &mut Readings, reply: &OffsetForLeaderEpochResponse) -> Result<()> {
        let mut answers = BTreeMap::new();
        for answered in &reply.topics {
            let Some(topic) = client.metadata.find(&answered.topic) else { continue };
            answers.extend(answered.partitions.iter().map(|end| (PartitionRef { topic, index: end.partition }, end)));
        }
        for (partition, question) in self.asked {
            let Some(mut reading) = readings.leased(partition, question.lease) else { continue };
            reading.validation = Validation::Due;
            let Some(end) = accept(client, partition, &mut reading, answers.get(&partition).copied())? else {
                continue;
            };
            if end >= reading.fetch_offset {
                reading.validation = Validation::DoneAt(question.leader_epoch);
                reading.backoff.succeed();
            } else if end >= 0 || reading.has_undelivered() {
                follow(client, partition, &mut reading, end);
            } else {
                // The leader has never had that epoch. A fetch of version 12 is answered as out of range for this.
                reading.out_of_range = Some(OutOfRange { offset: reading.fetch_offset, answered_at: client.now() });
                drop(reading);
                readings.relocate(partition, Place::Reset);
                client.context.clock.again();
            }
        }
        Ok(())
    }
}

/// Where the epoch ends, or `None` if it is to be asked for again.
fn accept(
    client: &mut Client,
    partition: PartitionRef,
    reading: &mut Reading,
    answer: Option<&EpochEndOffset>,
) -> Result<Option<i64>> {
    let Some(answer) = answer else {
        retry(client, partition, reading, no_answer());
        return Ok(None);
    };
    match code::check(answer.error_code) {
        Ok(()) => {
            reading.setback.end();
            Ok(Some(answer.end_offset))
        }
        Err(code) if Handling::of(ApiKey::OffsetForLeaderEpoch, code).recovery() == Recovery::GiveUp => {
            let label = client.metadata.label(partition);
            Err(Error::refused(format_args!("check {label} for truncation"), code, None).in_partition(&label))
        }
        Err(code) => {
            retry(client, partition, reading, code.into());
            Ok(None)
        }
    }
}

fn retry(client: &mut Client, partition: PartitionRef, reading: &mut Reading, obstacle: Obstacle) {
    client.metadata.refresh();
    reading.backoff.fail(&mut client.context);
    reading.setback.note(&mut client.context, Reason::Offsets, client.metadata.label(partition), obstacle);
}
