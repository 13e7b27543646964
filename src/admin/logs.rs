//! What leaders say of their logs: offsets, sizes, and what a range of offsets holds.
//!
//! Partitions that are offline, or gone, are left out of every answer but that of [`Cluster::all_offsets`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{AbortedTransaction, PartitionData};
use kafka_protocol::messages::{DescribeLogDirsRequest, FetchRequest, FetchResponse, TopicName};
use oms_protocol::batch::{Batches, Marker};
use oms_protocol::code::Code;

use super::cluster::{Cluster, check, not_yet, refused};
use super::shape::ByPartition;
use crate::client::consumer::Ends;
use crate::client::network::RequestOptions;
use crate::client::request::{LATEST, LeaderQuery, LeaderRequests, ListOffsets, Outcome, Question};
use crate::client::text;
use crate::config::Isolation;
use crate::error::{PartitionLabel, Result};

const LIST_OFFSETS: &str = "list the offsets of";
/// For a figure that only adds to a description, which people ask for when brokers are down.
pub(super) const BRIEF_PATIENCE: Duration = Duration::from_secs(5);
const EXCERPT_BYTES_MAX: i32 = 256 << 10;
/// Keeps a reply within 8 MiB.
const EXCERPTS_PER_FETCH: usize = 32;
/// Later versions name topics by id alone.
const LAST_FETCH_BY_NAME: i16 = 12;

/// What the first batches of a range of offsets hold.
#[derive(Debug, Default)]
pub(crate) struct Excerpt {
    /// The size of the batches, and how many offsets they span.
    pub bytes: u64,
    pub offsets: u64,
    /// The offsets within the range that markers and aborted records take.
    pub hidden_offsets: u64,
}

impl Excerpt {
    fn read(answer: &PartitionData, range: &Range<i64>) -> Self {
        let mut excerpt = Self::default();
        let mut aborted = answer.aborted_transactions.clone().unwrap_or_default();
        for batch in Batches::new(answer.records.as_deref().unwrap_or_default()).map_while(Result::ok) {
            let header = batch.header;
            let end = batch.header.next_offset();
            let span = |range: Range<i64>| u64::try_from(range.end.saturating_sub(range.start)).unwrap_or(0);
            let has_begun = |it: &AbortedTransaction| it.producer_id.0 == header.producer.id && it.first_offset < end;
            if header.control || (header.transactional && aborted.iter().any(has_begun)) {
                excerpt.hidden_offsets += span(header.base_offset.max(range.start)..end.min(range.end));
            }
            if header.control && Marker::read(&header, batch.records()) == Ok(Some(Marker::Abort)) {
                aborted.retain(|transaction| !has_begun(transaction));
            }
            excerpt.bytes += batch.bytes().len() as u64;
            excerpt.offsets += span(header.base_offset..end);
        }
        excerpt
    }
}

/// Fetches the committed batches at an offset.
struct FirstBatches;

impl LeaderQuery for FirstBatches {
    type Request = FetchRequest;
    type Argument = i64;
    type Answer = PartitionData;

    fn request<'a, T: 'a>(&self, topics: impl Iterator<Item = &'a [Question<i64, T>]>) -> FetchRequest {
        let topics = topics.map(|questions| {
            let partitions = questions.iter().map(|question| {
                FetchPartition::default()
                    .with_partition(question.partition)
                    .with_fetch_offset(question.argument)
                    .with_partition_max_bytes(EXCERPT_BYTES_MAX)
            });
            FetchTopic::default().with_topic(questions[0].topic.clone()).with_partitions(partitions.collect())
        });
        FetchRequest::default().with_isolation_level(1).with_topics(topics.collect())
    }

    fn read(reply: FetchResponse, mut each: impl FnMut(&TopicName, i32, i16, PartitionData)) {
        for topic in reply.responses {
            for entry in topic.partitions {
                // Retention may have taken the range, which then has nothing to show.
                let code = if entry.error_code == Code::OffsetOutOfRange.code() { 0 } else { entry.error_code };
                each(&topic.topic, entry.partition_index, code, entry);
            }
        }
    }
}

impl Cluster {
    /// One round of [`repeat`](Self::repeat), with the leaders as they are now. `attempt` goes before a partition's name.
    pub(super) fn ask_leaders<'a, Q: LeaderQuery<Argument: Copy>>(
        &mut self,
        attempt: &str,
        query: &Q,
        options: RequestOptions,
        arguments: impl IntoIterator<Item = (&'a (String, i32), Q::Argument)>,
    ) -> Result<ByPartition<Q::Answer>> {
        let arguments = BTreeMap::from_iter(arguments);
        let mut names = Vec::from_iter(arguments.keys().map(|(topic, _)| topic.clone()));
        names.dedup();
        let shape = self.describe(&names)?;
        let mut questions = Vec::new();
        for (topic, partition) in shape.partitions() {
            let at = (topic.to_owned(), partition.index);
            let Some(&argument) = arguments.get(&at) else { continue };
            let Some(leader) = partition.leader.and_then(|id| shape.brokers.get(&id)) else { continue };
            questions.push(Question {
                topic: TopicName(text(topic)),
                partition: partition.index,
                leader: self.client.network.endpoint(&leader.host, leader.port)?,
                leader_epoch: shape.leader_epochs[&at],
                argument,
                tag: at,
            });
        }

        let mut requests = LeaderRequests::default();
        let mut answers = ByPartition::new();
        self.drive(format_args!("{attempt} {} partitions", questions.len()), |client| {
            requests.ask(client, query, options, std::mem::take(&mut questions));
            for (question, outcome) in requests.receive(client)? {
                let label = PartitionLabel { topic: question.tag.0.clone(), index: question.partition };
                let error = match outcome {
                    Outcome::Answered(answer) => {
                        answers.insert(question.tag, answer);
                        continue;
                    }
                    Outcome::Retry(obstacle) => {
                        // The broker that named this leader may be out of date, and stay so.
                        client.metadata.try_another();
                        not_yet(&format!("{attempt} {label}"), obstacle.answer)
                            .with_remedy(obstacle.remedy)
                            .with_code(obstacle.code)
                    }
                    Outcome::Refused(code) => refused(&format!("{attempt} {label}"), code, None),
                };
                return Err(error.in_partition(&label));
            }
            Ok(requests.is_idle().then_some(()))
        })?;
        Ok(answers)
    }

    fn list_offsets(
        &mut self,
        partitions: &BTreeSet<(String, i32)>,
        isolation: Isolation,
        timestamp: i64,
    ) -> Result<ByPartition<i64>> {
        let arguments = partitions.iter().map(|at| (at, timestamp));
        let options = RequestOptions::quick(&self.config);
        let options = if timestamp < 0 { options } else { self.options() };
        let mut offsets = ByPartition::new();
        for (at, offset) in self.ask_leaders(LIST_OFFSETS, &ListOffsets(isolation), options, arguments)? {
            // Every log has two ends, but none need have a record of a given time.
            if offset.is_none() && timestamp < 0 {
                return Err(not_yet(&format!("{LIST_OFFSETS} {}-{}", at.0, at.1), "its leader names none"));
            }
            offsets.insert(at, offset.unwrap_or(-1));
        }
        Ok(offsets)
    }

    /// The offsets at `timestamp`, which is `EARLIEST` or `LATEST`.
    pub fn offsets(
        &mut self,
        partitions: &BTreeSet<(String, i32)>,
        isolation: Isolation,
        timestamp: i64,
    ) -> Result<ByPartition<i64>> {
        self.repeat(|cluster| cluster.list_offsets(partitions, isolation, timestamp))
    }

    /// Like [`offsets`](Self::offsets), but waits for a partition without a leader. `timestamp` may also be a time,
    /// which gives the first record that is no older, or -1.
    pub fn all_offsets(
        &mut self,
        partitions: &BTreeSet<(String, i32)>,
        isolation: Isolation,
        timestamp: i64,
    ) -> Result<ByPartition<i64>> {
        self.repeat(|cluster| {
            let offsets = cluster.list_offsets(partitions, isolation, timestamp)?;
            match partitions.iter().find(|partition| !offsets.contains_key(partition)) {
                Some((topic, index)) => Err(not_yet(&format!("{LIST_OFFSETS} {topic}-{index}"), "it has no leader")),
                None => Ok(offsets),
            }
        })
    }

    /// [`all_offsets`](Self::all_offsets) of one topic, by partition.
    pub fn topic_offsets(&mut self, topic: &str, isolation: Isolation, timestamp: i64) -> Result<Vec<i64>> {
        let partitions = (0..self.partition_count(topic)? as i32).map(|index| (topic.to_owned(), index));
        Ok(self.all_offsets(&partitions.collect(), isolation, timestamp)?.into_values().collect())
    }

    /// Where each partition of `topics` that was ever written to ends now.
    pub fn ends(&mut self, topics: &[String], isolation: Isolation) -> Result<Ends> {
        let mut ends = Ends::new();
        for topic in topics {
            // One whose records are all deleted counts: its reader may have been behind, and must find that out.
            let used = (0..).zip(self.topic_offsets(topic, isolation, LATEST)?).filter(|(_, end)| *end > 0);
            ends.extend(used.map(|(index, end)| ((topic.clone(), index), end)));
        }
        Ok(ends)
    }

    /// How many offsets lie between the first record of an open transaction and the end. It gives up within seconds.
    pub fn held_back(&mut self, partitions: &BTreeSet<(String, i32)>) -> Result<ByPartition<u64>> {
        self.within(self.config.request_timeout.min(BRIEF_PATIENCE), |cluster| {
            // In the other order, whatever was written between the two answers would seem held back.
            let ends = cluster.offsets(partitions, Isolation::Uncommitted, LATEST)?;
            let stable = cluster.offsets(partitions, Isolation::Committed, LATEST)?;
            let held = ends.into_iter().filter_map(|(at, end)| {
                let offsets = u64::try_from(end.saturating_sub(*stable.get(&at)?)).unwrap_or(0);
                Some((at, offsets))
            });
            Ok(held.collect())
        })
    }

    /// The bytes in each replica's log, by broker.
    pub fn log_sizes(&mut self) -> Result<ByPartition<BTreeMap<i32, u64>>> {
        const ATTEMPT: &str = "read the sizes of logs";
        let replies = self.ask_each_broker(ATTEMPT, |_| DescribeLogDirsRequest::default().with_topics(None))?;
        let mut sizes = ByPartition::<BTreeMap<_, _>>::new();
        for (id, reply) in replies.by_broker {
            check(ATTEMPT, reply.error_code, None)?;
            // Before version 3 there is no error code, and a refusal is a reply without folders.
            if reply.results.is_empty() {
                return Err(refused(ATTEMPT, Code::ClusterAuthorizationFailed, None));
            }
            for topic in reply.results.iter().flat_map(|folder| &folder.topics) {
                // A future log is a second copy, on its way to another disk.
                for log in topic.partitions.iter().filter(|log| !log.is_future_key) {
                    let size = log.partition_size.try_into().unwrap_or(0);
                    sizes.entry((topic.name.to_string(), log.partition_index)).or_default().insert(id, size);
                }
            }
        }
        Ok(sizes)
    }

    /// Reads the start of each range. Only the batches' headers are looked at.
    pub fn excerpts(&mut self, ranges: &ByPartition<Range<i64>>) -> Result<ByPartition<Excerpt>> {
        let options = RequestOptions { version_max: LAST_FETCH_BY_NAME, ..self.options() };
        let starts = Vec::from_iter(ranges.iter().map(|(at, range)| (at, range.start)));
        let mut excerpts = ByPartition::new();
        for starts in starts.chunks(EXCERPTS_PER_FETCH) {
            let fetch =
                |cluster: &mut Self| cluster.ask_leaders("read", &FirstBatches, options, starts.iter().copied());
            for (at, batches) in self.repeat(fetch)? {
                let excerpt = Excerpt::read(&batches, &ranges[&at]);
                excerpts.insert(at, excerpt);
            }
        }
        Ok(excerpts)
    }
}
