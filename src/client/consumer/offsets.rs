//! Looks up where to start reading.

use std::collections::BTreeMap;

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::*;
use oms_protocol::code::{self, Code, Handling, Recovery};

use super::reading::{Lease, Offsets, Place, Reading, Readings};
use super::setback::{no_answer, no_leader};
use crate::client::metadata::{Metadata, PartitionRef, by_topic};
use crate::client::network::{Call, Endpoint, Lane, Link, Reply, RequestOptions};
use crate::client::waits::{Obstacle, Reason};
use crate::client::{Backoff, Client, Coordinator, RetriedRequest};
use crate::config::{Isolation, Reset};
use crate::error::{Error, ErrorKind, Result};
use crate::stats::Count;

/// The timestamps by which ListOffsets means the two ends of a log.
pub(crate) const EARLIEST: i64 = -2;
pub(crate) const LATEST: i64 = -1;

/// A group's committed offsets. Replaced whenever positions are, which discards any stale reply.
#[derive(Default)]
pub(super) struct CommittedOffsets {
    lookup: RetriedRequest<OffsetFetchRequest>,
    lookup_pause: Backoff,
    estimate: Estimate,
    survey: RetriedRequest<OffsetFetchRequest>,
    survey_pause: Backoff,
}

/// A partition with a pending commit is not read yet, but its lag counts from the commit before. That takes a
/// lookup of its own, which does not wait for stable offsets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Estimate {
    #[default]
    NotNeeded,
    Due,
    Made,
}

impl CommittedOffsets {
    /// Gives the partitions that wait for the group's offset their positions.
    pub fn place(&mut self, client: &mut Client, coordinator: &mut Coordinator, readings: &mut Readings) -> Result<()> {
        let unplaced = || readings.unplaced().filter(|(_, reading)| reading.place == Place::Committed);
        if unplaced().next().is_none() || !self.lookup_pause.elapsed(&mut client.context) {
            return Ok(());
        }
        let wanted: Vec<_> = unplaced().map(|(partition, _)| (partition, ())).collect();
        let require_stable = self.estimate != Estimate::Due;
        // One partition's pending commit must not keep the others from being read.
        self.lookup.leave_to_caller(Code::UnstableOffsetCommit);
        let answers = fetch_offsets(client, coordinator, &mut self.lookup, &wanted, require_stable)?;
        let Some(answers) = answers else { return Ok(()) };
        if !require_stable {
            self.estimate = Estimate::Made;
        }
        let mut is_complete = true;
        for (partition, ()) in wanted {
            let mut reading = readings.get_mut(partition).expect("it was just listed");
            let obstacle = match answers.get(&partition) {
                Some(&Ok(offset)) => {
                    reading.committed = (offset >= 0).then_some(offset);
                    match reading.committed.or(reading.origin) {
                        _ if !require_stable => {}
                        Some(offset) => reading.settle_at(offset),
                        None => reading.place = Place::Reset,
                    }
                    continue;
                }
                Some(&Err(code)) => {
                    if reading.committed.is_none() && self.estimate == Estimate::NotNeeded {
                        self.estimate = Estimate::Due;
                    }
                    let remedy = "An open transaction has yet to commit the group's offset. It ends within its \
                                  producer's transaction.timeout.ms";
                    Obstacle { remedy: remedy.into(), ..code.into() }
                }
                // A partition that the reply leaves out is not one without an offset.
                None => Obstacle::new("the coordinator's last reply left it out", "Check the broker's log"),
            };
            reading.setback.note(&mut client.context, Reason::Offsets, client.metadata.label(partition), obstacle);
            is_complete = false;
        }
        if !is_complete {
            self.lookup_pause.fail(&mut client.context);
        }
        Ok(())
    }

    /// Asks, again and again, how many offsets the group has yet to commit to reach `ends`. Gives each answer once.
    pub fn distance_to(
        &mut self,
        client: &mut Client,
        coordinator: &mut Coordinator,
        ends: &Offsets,
    ) -> Result<Option<i64>> {
        if ends.is_empty() {
            return Ok(Some(0));
        }
        if !self.survey_pause.elapsed(&mut client.context) {
            return Ok(None);
        }
        // Busy members always have some commit pending, and the one before it is as good a sign of progress.
        let Some(committed) = fetch_offsets(client, coordinator, &mut self.survey, ends, false)? else {
            return Ok(None);
        };
        self.survey_pause.fail(&mut client.context);
        let distance = |(partition, end): &(PartitionRef, i64)| {
            end.saturating_sub(committed.get(partition).and_then(|answer| answer.ok()).unwrap_or(-1)).max(0)
        };
        Ok(Some(ends.iter().map(distance).fold(0, i64::saturating_add)))
    }
}

/// Each partition's offset, or the error that was left to the caller.
type OffsetAnswers = BTreeMap<PartitionRef, Result<i64, Code>>;

/// A transaction that is still open may yet commit later offsets. With `require_stable` the broker has us wait for it.
fn fetch_offsets<T>(
    client: &mut Client,
    coordinator: &mut Coordinator,
    retried: &mut RetriedRequest<OffsetFetchRequest>,
    partitions: &[(PartitionRef, T)],
    require_stable: bool,
) -> Result<Option<OffsetAnswers>> {
    let (id, options) = (GroupId(coordinator.key().clone()), RequestOptions::quick(&client.context.config));
    let answer = coordinator.run(client, retried, options, |metadata| {
        let topics = by_topic(
            metadata,
            partitions,
            |index, _| index,
            |topic, indexes| {
                OffsetFetchRequestTopic::default().with_name(topic.name.clone()).with_partition_indexes(indexes)
            },
        );
        OffsetFetchRequest::default()
            .with_group_id(id.clone())
            .with_topics(Some(topics))
            .with_require_stable(require_stable)
    })?;
    let Some(answer) = answer else { return Ok(None) };
    answer.result.map_err(|code| Error::refused(format_args!("read the offsets of group '{}'", id.0), code, None))?;
    // As an error for the whole request, it comes with no partition that could be believed.
    if answer.reply.error_code != 0 {
        return Ok(Some(OffsetAnswers::new()));
    }
    let topics =
        answer.reply.topics.iter().filter_map(|topic| Some((client.metadata.find(&topic.name)?, &topic.partitions)));
    let offsets = topics.flat_map(|(topic, partitions)| {
        partitions.iter().map(move |partition| {
            let offset = code::check(partition.error_code).map(|()| partition.committed_offset);
            (PartitionRef { topic, index: partition.partition_index }, offset)
        })
    });
    Ok(Some(offsets.collect()))
}

/// Asks leaders where their logs start or end, for partitions without a usable offset.
#[derive(Default)]
pub(super) struct Resets {
    calls: Vec<Lookup>,
    /// If set, going back to the start of a log is an error, with this remedy.
    pub rereading_remedy: Option<&'static str>,
}

struct Lookup {
    call: Call<ListOffsetsRequest>,
    asked: Vec<(PartitionRef, Lease)>,
}

/// A ListOffsets request for each partition's leader epoch and timestamp.
pub(crate) fn list_offsets(
    metadata: &Metadata,
    isolation: Isolation,
    partitions: &[(PartitionRef, (i32, i64))],
) -> ListOffsetsRequest {
    let partition = |index, &(epoch, timestamp): &(i32, i64)| {
        ListOffsetsPartition::default()
            .with_partition_index(index)
            .with_current_leader_epoch(epoch)
            .with_timestamp(timestamp)
    };
    let topics = by_topic(metadata, partitions, partition, |topic, partitions| {
        ListOffsetsTopic::default().with_name(topic.name.clone()).with_partitions(partitions)
    });
    // Any other replica id would be answered with the raw end of the log, past open transactions.
    let request = ListOffsetsRequest::default().with_replica_id(BrokerId(-1));
    request.with_isolation_level((isolation == Isolation::Committed).into()).with_topics(topics)
}

/// The offsets that `reply` gives. A partition is left out if asking again may help.
pub(crate) fn listed_offsets(metadata: &Metadata, reply: &ListOffsetsResponse) -> Result<Offsets> {
    let mut offsets = Offsets::new();
    for (partition, answer) in answers_by_partition(metadata, reply) {
        offsets.extend(offset_in(metadata, partition, Some(answer))?.map(|offset| (partition, offset)));
    }
    Ok(offsets)
}

pub(super) fn answers_by_partition<'a>(
    metadata: &Metadata,
    reply: &'a ListOffsetsResponse,
) -> BTreeMap<PartitionRef, &'a ListOffsetsPartitionResponse> {
    let mut answers = BTreeMap::new();
    for listed in &reply.topics {
        let Some(topic) = metadata.find(&listed.name) else { continue };
        for answer in &listed.partitions {
            answers.insert(PartitionRef { topic, index: answer.partition_index }, answer);
        }
    }
    answers
}

fn offset_in(
    metadata: &Metadata,
    partition: PartitionRef,
    answer: Option<&ListOffsetsPartitionResponse>,
) -> Result<Option<i64>> {
    let Some(answer) = answer else { return Ok(None) };
    match code::check(answer.error_code) {
        Err(code) if Handling::of(ApiKey::ListOffsets, code).recovery() == Recovery::GiveUp => {
            let label = metadata.label(partition);
            Err(Error::refused(format_args!("list the offsets of {label}"), code, None).in_partition(&label))
        }
        result => Ok(result.ok().map(|()| answer.offset).filter(|offset| *offset >= 0)),
    }
}

impl Resets {
    pub fn turn(&mut self, client: &mut Client, readings: &mut Readings) -> Result<()> {
        for lookup in std::mem::take(&mut self.calls) {
            match lookup.call.poll()? {
                Reply::Waiting => self.calls.push(lookup),
                Reply::Lost => self.finish(client, readings, lookup, &ListOffsetsResponse::default())?,
                Reply::Got(reply) => self.finish(client, readings, lookup, &reply)?,
            }
        }
        self.ask(client, readings)
    }

    fn ask(&mut self, client: &mut Client, readings: &mut Readings) -> Result<()> {
        let mut by_leader = BTreeMap::<Endpoint, (Vec<_>, Vec<_>)>::new();
        let mut leaderless = Vec::new();
        for (partition, reading) in readings.unplaced() {
            if !matches!(reading.place, Place::Reset | Place::Start)
                || reading.is_busy
                || !reading.backoff.elapsed(&mut client.context)
            {
                continue;
            }
            // The topic may have been made again, and then nothing is skipped or read twice.
            if reading.out_of_range.is_some_and(|answer| !client.metadata.is_fresher_than(answer.answered_at)) {
                continue;
            }
            let Some(to_start) = reading.resets_to_start(client.context.config.reset) else {
                let label = client.metadata.label(partition);
                let cause = format_args!("{label} has no usable offset, and auto.offset.reset is none");
                let error = Error::new(ErrorKind::Refused, cause, "Commit an offset, or allow a reset");
                return Err(match reading.out_of_range {
                    Some(answer) => error.with_code(Code::OffsetOutOfRange).at_offset(&label, answer.offset),
                    None => error.in_partition(&label),
                });
            };
            if let Some((leader, epoch)) = client.metadata.leader(partition) {
                let (wanted, asked) = by_leader.entry(leader).or_default();
                wanted.push((partition, (epoch, if to_start { EARLIEST } else { LATEST })));
                asked.push((partition, reading.lease));
            } else {
                leaderless.push(partition);
            }
        }
        for partition in leaderless {
            let mut reading = readings.get_mut(partition).expect("it was just listed");
            reading.backoff.fail(&mut client.context);
            reading.setback.note(&mut client.context, Reason::Offsets, client.metadata.label(partition), no_leader());
        }
        for (leader, (wanted, asked)) in by_leader {
            for (partition, _) in &asked {
                readings.get_mut(*partition).expect("it was just listed").is_busy = true;
            }
            let request = list_offsets(&client.metadata, client.context.config.isolation, &wanted);
            let call = client.network.call(
                Link::new(leader, Lane::Control),
                request,
                RequestOptions::quick(&client.context.config),
            );
            self.calls.push(Lookup { call, asked });
        }
        Ok(())
    }

    fn finish(
        &self,
        client: &mut Client,
        readings: &mut Readings,
        lookup: Lookup,
        reply: &ListOffsetsResponse,
    ) -> Result<()> {
        let answers = answers_by_partition(&client.metadata, reply);
        for (partition, lease) in lookup.asked {
            let Some(mut reading) = readings.leased(partition, lease) else { continue };
            reading.is_busy = false;
            let answer = answers.get(&partition).copied();
            match offset_in(&client.metadata, partition, answer)? {
                Some(offset) => self.reset(client, partition, &mut reading, offset)?,
                None => {
                    client.metadata.refresh();
                    reading.backoff.fail(&mut client.context);
                    let code = answer.and_then(|answer| Code::try_from_code(answer.error_code));
                    let label = client.metadata.label(partition);
                    reading.setback.note(
                        &mut client.context,
                        Reason::Offsets,
                        label,
                        code.map_or_else(no_answer, Into::into),
                    );
                }
            }
        }
        Ok(())
    }

    fn reset(&self, client: &mut Client, partition: PartitionRef, reading: &mut Reading, offset: i64) -> Result<()> {
        let label = client.metadata.label(partition);
        match reading.out_of_range.map(|answer| answer.offset) {
            None => {}
            Some(wanted) if offset < wanted => {
                let cause = format!(
                    "offset {wanted} is out of range in {label}: the log was cut short, or the topic was created again"
                );
                if let Some(remedy) = self.rereading_remedy.filter(|_| client.context.config.reset == Reset::Earliest) {
                    // The owner still settles its work, which the same error would cut short if it came again.
                    reading.is_busy = true;
                    let error = Error::new(ErrorKind::Refused, cause, remedy).with_code(Code::OffsetOutOfRange);
                    return Err(error.at_offset(&label, wanted));
                }
                tracing::warn!("{cause}. Reading goes back to offset {offset}");
            }
            Some(wanted) => {
                let uncounted = offset.saturating_sub(wanted.max(reading.skipped_until)).max(0);
                reading.skipped_until = offset;
                client.context.stats[Count::SkippedOffsets] += uncounted as u64;
                let skipped = offset - wanted;
                tracing::warn!(
                    "offset {wanted} is out of range in {label}; reset to {offset}, which skips {skipped} offsets"
                );
            }
        }
        reading.out_of_range = None;
        reading.origin = Some(offset);
        reading.settle_at(offset);
        Ok(())
    }
}
