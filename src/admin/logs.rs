//! What leaders say of their logs: offsets, sizes, and what a stretch of offsets holds.
//!
//! Partitions that are offline, or gone, are left out of every answer but that of [`Cluster::all_offsets`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::*;
use oms_protocol::batch::{Batches, Marker};
use oms_protocol::code::Code;

use super::ClusterShape;
use super::cluster::{Cluster, check, not_yet, refused};
use crate::client::consumer::LATEST;
use crate::client::network::RequestOptions;
use crate::client::text;
use crate::config::Isolation;
use crate::error::Result;

const LIST_OFFSETS: &str = "list offsets";
/// For a figure that only adds to a description, which people ask for when brokers are down.
const BRIEF_PATIENCE: Duration = Duration::from_secs(5);
const EXCERPT_BYTES_MAX: i32 = 256 << 10;
/// Keeps a reply within 8 MiB.
const EXCERPTS_PER_FETCH: usize = 32;
/// Later versions name topics by id alone.
const LAST_FETCH_BY_NAME: i16 = 12;

/// By topic and index.
pub(crate) type ByPartition<T> = BTreeMap<(String, i32), T>;

/// Partitions by leader, and then by topic.
type Led = BTreeMap<i32, BTreeMap<TopicName, Vec<i32>>>;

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
        let (mut excerpt, mut aborted) = (Self::default(), answer.aborted_transactions.clone().unwrap_or_default());
        for batch in Batches::new(answer.records.as_deref().unwrap_or_default()).map_while(Result::ok) {
            let (header, end) = (batch.header, batch.header.next_offset());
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

impl Cluster {
    fn leaders<'a>(&mut self, partitions: impl IntoIterator<Item = &'a (String, i32)>) -> Result<(ClusterShape, Led)> {
        let wanted = BTreeSet::from_iter(partitions.into_iter().map(|(topic, index)| (topic.as_str(), *index)));
        let mut names = Vec::from_iter(wanted.iter().map(|(topic, _)| *topic));
        names.dedup();
        let (topology, mut led) = (self.topology(Some(&names))?, Led::new());
        for (topic, partition) in topology.partitions().filter(|(topic, it)| wanted.contains(&(*topic, it.index))) {
            if let Some(leader) = partition.leader {
                led.entry(leader).or_default().entry(TopicName(text(topic))).or_default().push(partition.index);
            }
        }
        Ok((topology, led))
    }

    /// The offsets at `timestamp`, which is `EARLIEST` or `LATEST`.
    pub fn offsets(
        &mut self,
        partitions: &BTreeSet<(String, i32)>,
        isolation: Isolation,
        timestamp: i64,
    ) -> Result<ByPartition<i64>> {
        let mut offsets =
            self.persist(|cluster| cluster.ask_for_offsets(partitions, isolation, timestamp, cluster.options()))?;
        offsets.values_mut().for_each(|offset| *offset = (*offset).max(0));
        Ok(offsets)
    }

    /// Like [`offsets`](Self::offsets), but waits for a partition without a leader. `timestamp` may also be a time,
    /// which gives the first record that is no older, or -1.
    pub fn all_offsets(
        &mut self,
        partitions: &BTreeSet<(String, i32)>,
        isolation: Isolation,
        timestamp: i64,
    ) -> Result<ByPartition<i64>> {
        self.persist(|cluster| {
            let offsets = cluster.ask_for_offsets(partitions, isolation, timestamp, cluster.options())?;
            match partitions.iter().find(|partition| !offsets.contains_key(partition)) {
                Some((topic, index)) => Err(not_yet(LIST_OFFSETS, format!("{topic}-{index} has no leader"))),
                None => Ok(offsets),
            }
        })
    }

    /// How many offsets lie between the first record of an open transaction and the end. It gives up within seconds.
    pub fn held_back(&mut self, partitions: &BTreeSet<(String, i32)>) -> Result<ByPartition<u64>> {
        let options = RequestOptions::within(self.config.request_timeout.min(BRIEF_PATIENCE));
        self.persist_for(options.timeout, |cluster| {
            // In the other order, whatever was written between the two answers would seem held back.
            let ends = cluster.ask_for_offsets(partitions, Isolation::Uncommitted, LATEST, options)?;
            let stable = cluster.ask_for_offsets(partitions, Isolation::Committed, LATEST, options)?;
            let held = ends.into_iter().filter_map(|(at, end)| {
                let offsets = u64::try_from(end.saturating_sub(*stable.get(&at)?)).unwrap_or(0);
                Some((at, offsets))
            });
            Ok(held.collect())
        })
    }

    fn ask_for_offsets(
        &mut self,
        partitions: &BTreeSet<(String, i32)>,
        isolation: Isolation,
        timestamp: i64,
        options: RequestOptions,
    ) -> Result<ByPartition<i64>> {
        let partition = |index| ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp);
        let topic = |(name, indexes): (_, Vec<_>)| {
            ListOffsetsTopic::default().with_name(name).with_partitions(indexes.into_iter().map(partition).collect())
        };
        let as_consumer = ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_isolation_level((isolation == Isolation::Committed).into());
        let (topology, led) = self.leaders(partitions)?;
        let requests = led
            .into_iter()
            .map(|(id, topics)| (id, as_consumer.clone().with_topics(topics.into_iter().map(topic).collect())));
        let replies = self.ask_each(LIST_OFFSETS, &topology, options, requests)?;
        let mut offsets = ByPartition::new();
        for topic in replies.into_values().flat_map(|reply| reply.topics) {
            let attempt = format!("list the offsets of topic '{}'", *topic.name);
            for answer in topic.partitions {
                check(&attempt, answer.error_code, None)?;
                offsets.insert((topic.name.to_string(), answer.partition_index), answer.offset);
            }
        }
        Ok(offsets)
    }

    /// The bytes in each replica's log, by broker.
    pub fn log_sizes(&mut self) -> Result<ByPartition<BTreeMap<i32, u64>>> {
        const ATTEMPT: &str = "read the sizes of logs";
        self.persist(|cluster| {
            let (topology, mut sizes) = (cluster.topology(Some(&[]))?, ByPartition::<BTreeMap<_, _>>::new());
            for (id, reply) in
                cluster.ask_all(ATTEMPT, &topology, &DescribeLogDirsRequest::default().with_topics(None))?
            {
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
        })
    }

    /// Reads the start of each range. Only the batches' headers are looked at.
    pub fn excerpts(&mut self, ranges: &ByPartition<Range<i64>>) -> Result<ByPartition<Excerpt>> {
        let mut excerpts = ByPartition::new();
        for chunk in Vec::from_iter(ranges.keys()).chunks(EXCERPTS_PER_FETCH) {
            for topic in self.persist(|cluster| cluster.fetch(chunk, ranges))? {
                for answer in &topic.partitions {
                    let at = (topic.topic.to_string(), answer.partition_index);
                    excerpts.extend(ranges.get(&at).map(|range| (at, Excerpt::read(answer, range))));
                }
            }
        }
        Ok(excerpts)
    }

    fn fetch(
        &mut self,
        partitions: &[&(String, i32)],
        ranges: &ByPartition<Range<i64>>,
    ) -> Result<Vec<FetchableTopicResponse>> {
        let topic = |(name, indexes): (TopicName, Vec<i32>)| {
            let partitions = indexes.into_iter().map(|index| {
                FetchPartition::default()
                    .with_partition(index)
                    .with_fetch_offset(ranges[&(name.to_string(), index)].start)
                    .with_partition_max_bytes(EXCERPT_BYTES_MAX)
            });
            FetchTopic::default().with_partitions(partitions.collect()).with_topic(name)
        };
        let (topology, led) = self.leaders(partitions.iter().copied())?;
        let committed = FetchRequest::default().with_isolation_level(1);
        let requests = led
            .into_iter()
            .map(|(id, topics)| (id, committed.clone().with_topics(topics.into_iter().map(topic).collect())));
        let options = RequestOptions { version_max: LAST_FETCH_BY_NAME, ..self.options() };
        let mut topics = Vec::new();
        for reply in self.ask_each("read records", &topology, options, requests)?.into_values() {
            check("read records", reply.error_code, None)?;
            topics.extend(reply.responses);
        }
        for topic in &topics {
            // Retention may have taken the range, which then has nothing to show.
            let mut answers = topic.partitions.iter().filter(|it| it.error_code != Code::OffsetOutOfRange.code());
            answers.try_for_each(|answer| check(&format!("read topic '{}'", *topic.topic), answer.error_code, None))?;
        }
        Ok(topics)
    }
}
