//! What the answers in a Fetch reply do to their readings.
//!
//! Only a leader is believed about where a log starts, ends or diverges. A follower may lag, so whatever it says
//! other than records sends the partition back to the leader.

use kafka_protocol::messages::ApiKey;
use oms_protocol::batch::LogEntries;
use oms_protocol::code::{self, Code, Handling};
use oms_protocol::fetch::{self, Answer, PartitionReply, SessionReply};

use super::decoder::{corrupt_batch, unreadable};
use super::queues::Part;
use super::reading::{OutOfRange, Place, Reading, Readings};
use super::replicas::Replicas;
use super::session::Session;
use super::truncation;
use crate::client::Client;
use crate::client::metadata::PartitionRef;
use crate::client::network::Received;
use crate::client::waits::{Obstacle, Reason};
use crate::config::Isolation;
use crate::error::{Error, Result};

/// What a reply brought.
#[derive(Default)]
pub(super) struct Contents {
    pub parts: Vec<Part>,
    /// Partitions that are to be read from another replica.
    pub redirected: Vec<PartitionRef>,
    out_of_range: Vec<PartitionRef>,
    /// A partition that got bytes, and no batch that moves it on.
    stuck: Option<(PartitionRef, i64)>,
}

pub(super) fn read(
    client: &mut Client,
    readings: &mut Readings,
    replicas: &mut Replicas,
    session: &mut Session,
    received: &Received,
) -> Result<(SessionReply, Contents)> {
    let mut reader = Reader { client, replicas, body: received.body(), contents: Contents::default() };
    let mut result = Ok(());
    let mut has_dropped_records = false;
    let reply = fetch::read_session_reply(received.body(), received.version, |reply| {
        let accepted = session.accept(&reader.client.metadata, reply.answer.topic, reply.answer.partition);
        match accepted.and_then(|(partition, lease)| Some((partition, readings.leased(partition, lease)?))) {
            Some((partition, mut reading)) if result.is_ok() => result = reader.take(partition, &mut reading, reply),
            _ => has_dropped_records |= !reply.answer.batches.is_empty(),
        }
    });
    let reply = reply.map_err(|flaw| Error::corrupt_reply("a Fetch reply", flaw))?;
    result?;
    let contents = reader.contents;
    // A reply always holds its first batch whole, however large (KIP-74). Asking again would spin.
    if let Some((partition, offset)) = contents.stuck.filter(|_| contents.parts.is_empty() && !has_dropped_records) {
        return Err(corrupt_batch(
            client,
            partition,
            offset,
            "the broker sent no whole batch that reaches this offset",
        ));
    }
    for partition in &contents.out_of_range {
        readings.relocate(*partition, Place::Reset);
    }
    Ok((reply, contents))
}

struct Reader<'a> {
    client: &'a mut Client,
    replicas: &'a mut Replicas,
    body: &'a [u8],
    contents: Contents,
}

impl Reader<'_> {
    fn take(&mut self, partition: PartitionRef, reading: &mut Reading, reply: PartitionReply<'_>) -> Result<()> {
        if self.replicas.is_on_follower(partition) {
            self.take_from_follower(partition, reading, reply)
        } else {
            self.take_from_leader(partition, reading, reply)
        }
    }

    fn take_from_leader(
        &mut self,
        partition: PartitionRef,
        reading: &mut Reading,
        reply: PartitionReply<'_>,
    ) -> Result<()> {
        let answer = reply.answer;
        if let Err(code) = answer.result {
            return self.recover(partition, reading, code);
        }
        // Being sent to a follower is no progress yet.
        if reply.preferred_read_replica.is_none() {
            reading.setback.end();
        }
        match answer.diverges_at {
            Some(offset) => {
                truncation::follow(self.client, partition, reading, offset);
                self.note_ends(partition, reading, &answer);
            }
            None => {
                self.note_ends(partition, reading, &answer);
                match reply.preferred_read_replica {
                    // The backoff is kept, in case that the leader names a failing follower again and again.
                    Some(id) if self.replicas.follow(self.client, partition, id) => {
                        self.contents.redirected.push(partition)
                    }
                    Some(_) => self.retry(reading),
                    None => {
                        reading.is_in_range = true;
                        // Brokers answer a fetch past the last stable offset at once, so asking again would spin.
                        if answer.batches.is_empty() && reading.extent.is_within_transaction(reading.fetch_offset) {
                            reading.backoff.fail(&mut self.client.context);
                        } else {
                            reading.backoff.succeed();
                        }
                    }
                }
                self.take_batches(partition, reading, answer)?;
            }
        }
        Ok(())
    }

    /// Acts on the leader's error for one partition.
    fn recover(&mut self, partition: PartitionRef, reading: &mut Reading, code: Code) -> Result<()> {
        let label = self.client.metadata.label(partition);
        match Handling::of(ApiKey::Fetch, code) {
            handling @ (Handling::Retry | Handling::FindLeader | Handling::ResetSession) => {
                if handling != Handling::Retry {
                    self.client.metadata.refresh();
                }
                reading.backoff.fail(&mut self.client.context);
                reading.setback.note(&mut self.client.context, Reason::Fetch, label, code);
            }
            // What we hold is delivered first: it may be the only copy left.
            _ if reading.has_undelivered() => reading.backoff.fail(&mut self.client.context),
            Handling::ResetOffset => {
                reading.out_of_range =
                    Some(OutOfRange { offset: reading.fetch_offset, answered_at: self.client.now() });
                self.contents.out_of_range.push(partition);
            }
            _ if code == Code::CorruptMessage => {
                let flaw = format_args!("the broker answered {}", code::Name(code));
                return Err(corrupt_batch(self.client, partition, reading.fetch_offset, flaw).with_code(code));
            }
            _ => {
                return Err(
                    Error::refused(format_args!("read {label}"), code, None).at_offset(&label, reading.fetch_offset)
                );
            }
        }
        Ok(())
    }

    fn take_from_follower(
        &mut self,
        partition: PartitionRef,
        reading: &mut Reading,
        reply: PartitionReply<'_>,
    ) -> Result<()> {
        match reply.answer.result {
            Ok(()) if reply.answer.diverges_at.is_some() => {
                self.replicas.fall_back(self.client, partition, "lacks records that were already read");
            }
            // Neither is the follower's fault: the leader has changed.
            Err(Code::FencedLeaderEpoch) => self.replicas.return_to_leader(partition),
            Ok(()) if reply.preferred_read_replica.is_some() => self.replicas.return_to_leader(partition),
            Err(code) => self.replicas.fall_back(self.client, partition, &format!("answered {}", code::Name(code))),
            Ok(()) => {
                self.note_ends(partition, reading, &reply.answer);
                if reply.answer.batches.is_empty() && reading.extent.lag(reading.fetch_offset) > 0 {
                    let obstacle = Obstacle::new(
                        "the follower in this rack lags behind the leader",
                        "Check that replica, or unset client.rack to read from leaders",
                    );
                    let label = self.client.metadata.label(partition);
                    reading.setback.note(&mut self.client.context, Reason::Fetch, label, obstacle);
                } else {
                    reading.setback.end();
                }
                reading.is_in_range = true;
                reading.backoff.succeed();
                return self.take_batches(partition, reading, reply.answer);
            }
        }
        self.retry(reading);
        Ok(())
    }

    fn retry(&mut self, reading: &mut Reading) {
        self.client.metadata.refresh();
        reading.backoff.fail(&mut self.client.context);
    }

    fn note_ends(&self, partition: PartitionRef, reading: &mut Reading, answer: &Answer<'_>) {
        let is_committed_only = self.client.context.config.isolation == Isolation::Committed;
        let readable_end = if is_committed_only { answer.last_stable_offset } else { answer.high_watermark };
        if self.replicas.is_on_follower(partition) {
            reading.extent.extend(self.client.now(), readable_end, answer.high_watermark);
        } else {
            reading.extent.set(self.client.now(), readable_end, answer.high_watermark);
        }
        reading.high_watermark = answer.high_watermark;
        if answer.high_watermark >= reading.end {
            reading.short_since = None;
        }
    }

    /// Reads only the batches' headers, so that the next fetch can leave before these are decoded.
    fn take_batches(&mut self, partition: PartitionRef, reading: &mut Reading, answer: Answer<'_>) -> Result<()> {
        let from = reading.fetch_offset;
        let mut whole_len = 0;
        for batch in LogEntries::new(&self.body[answer.batches.clone()]) {
            let batch = match batch {
                Ok(batch) => batch,
                Err(flaw) if whole_len == 0 && !reading.has_undelivered() => {
                    return Err(unreadable(self.client, partition, from, flaw));
                }
                // The sound batches before it are delivered, and the next fetch meets it first.
                Err(_) => break,
            };
            whole_len += batch.bytes().len();
            if batch.next_offset() > reading.fetch_offset {
                reading.fetch_offset = batch.next_offset();
                reading.last_epoch = batch.leader_epoch();
            }
        }
        if reading.fetch_offset > from {
            let batches = answer.batches.start..answer.batches.start + whole_len;
            self.contents.parts.push(Part::new(partition, reading.lease, batches, answer.aborted));
        } else if !answer.batches.is_empty() && reading.has_undelivered() {
            reading.backoff.fail(&mut self.client.context);
        } else if !answer.batches.is_empty() {
            self.contents.stuck = Some((partition, from));
        }
        Ok(())
    }
}
