//! Finds out whether a new leader's log still holds what was read (KIP-320).
//!
//! From version 12 a fetch does that by itself. A broker before Kafka 2.7 is asked where the epoch of the last batch
//! ends, before the partition is fetched under a new leader epoch.

use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::{BrokerId, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse, TopicName};

use super::reading::{Lease, OutOfRange, Place, Reading, Readings, Validation};
use crate::client::Client;
use crate::client::metadata::PartitionRef;
use crate::client::network::RequestOptions;
use crate::client::request::{LeaderQuery, LeaderRequests, Outcome, Question, no_leader};
use crate::error::{Error, Result};

/// Goes on from `offset`, where the leader's log stops matching what was fetched.
pub(super) fn follow(client: &mut Client, partition: PartitionRef, reading: &mut Reading, offset: i64) {
    // What we hold is delivered first: it may be the only copy left.
    if reading.has_undelivered() {
        return reading.backoff.fail(&mut client.context);
    }
    let position = reading.position;
    let label = client.metadata.label(partition);
    if offset < position {
        tracing::warn!(
            "{label} was truncated: offsets {offset} to {position}, already read, are gone; reading on from {offset}"
        );
    } else {
        // The leader has never had the epoch of the last batch, and can tell only where an earlier one ends.
        tracing::warn!(
            "{label} was truncated: the last records that were read are gone, and others may have their offsets; \
             reading on from {position}"
        );
    }
    reading.settle_at(offset.min(position));
}

/// Asks at which offset a leader epoch ends.
struct EpochEnds;

impl LeaderQuery for EpochEnds {
    type Request = OffsetForLeaderEpochRequest;
    type Argument = i32;
    type Answer = i64;

    fn request<'a, T: 'a>(&self, topics: impl Iterator<Item = &'a [Question<i32, T>]>) -> Self::Request {
        let topics = topics.map(|questions| {
            let partitions = questions.iter().map(|question| {
                OffsetForLeaderPartition::default()
                    .with_partition(question.partition)
                    .with_current_leader_epoch(question.leader_epoch)
                    .with_leader_epoch(question.argument)
            });
            OffsetForLeaderTopic::default().with_topic(questions[0].topic.clone()).with_partitions(partitions.collect())
        });
        OffsetForLeaderEpochRequest::default().with_replica_id(BrokerId(-1)).with_topics(topics.collect())
    }

    fn read(reply: OffsetForLeaderEpochResponse, mut each: impl FnMut(&TopicName, i32, i16, i64)) {
        for topic in reply.topics {
            for entry in topic.partitions {
                each(&topic.topic, entry.partition, entry.error_code, entry.end_offset);
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Validations {
    requests: LeaderRequests<EpochEnds, (PartitionRef, Lease)>,
}

impl Validations {
    pub fn turn(&mut self, client: &mut Client, readings: &mut Readings) -> Result<()> {
        self.receive(client, readings)?;
        self.ask(client, readings);
        Ok(())
    }

    fn ask(&mut self, client: &mut Client, readings: &mut Readings) {
        let mut questions = Vec::new();
        for partition in Vec::from_iter(readings.validations_due()) {
            let mut reading = readings.get_mut(partition).expect("it was just listed");
            if !reading.backoff.elapsed(&mut client.context) {
                continue;
            }
            match Question::about(client, partition, reading.last_epoch, (partition, reading.lease)) {
                Some(question) => {
                    reading.validation = Validation::Asked;
                    questions.push(question);
                }
                None => reading.ask_later(client, partition, no_leader()),
            }
        }
        let options = RequestOptions::quick(&client.context.config);
        self.requests.ask(client, &EpochEnds, options, questions);
    }

    fn receive(&mut self, client: &mut Client, readings: &mut Readings) -> Result<()> {
        for (question, outcome) in self.requests.receive(client)? {
            let (partition, lease) = question.tag;
            let Some(mut reading) = readings.leased(partition, lease) else { continue };
            reading.validation = Validation::Due;
            let end = match outcome {
                Outcome::Answered(end) => end,
                Outcome::Retry(obstacle) => {
                    reading.ask_later(client, partition, obstacle);
                    continue;
                }
                Outcome::Refused(code) => {
                    let label = client.metadata.label(partition);
                    let error = Error::refused(format_args!("check {label} for truncation"), code, None);
                    return Err(error.in_partition(&label));
                }
            };
            reading.setback.end();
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
