//! Looks up a group's committed offsets.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::*;
use oms_protocol::code::{self, Code};

use super::reading::{Offsets, Place, Readings};
use crate::client::metadata::{PartitionRef, by_topic};
use crate::client::network::RequestOptions;
use crate::client::request::{Coordinator, Destination, RetriedRequest};
use crate::client::waits::{Obstacle, Reason};
use crate::client::{Backoff, Client};
use crate::error::{Error, Result};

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
                    reading.found = reading.committed;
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
    let id = GroupId(coordinator.key().clone());
    let options = RequestOptions::quick(&client.context.config);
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
