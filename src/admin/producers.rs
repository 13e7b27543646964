//! What leaders know of the transactions in their logs, and the marker that ends one without its coordinator (KIP-664).

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_producers_response::ProducerState;
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::*;

use super::cluster::{Cluster, doubted};
use super::shape::ByPartition;
use crate::client::request::{LeaderQuery, Question};
use crate::error::{Error, ErrorKind, Result};

/// How far a producer's open transaction has got in one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct LastWrite {
    producer_id: i64,
    start_offset: i64,
    epoch: i32,
    sequence: i32,
}

impl LastWrite {
    pub fn of(producer: &ProducerState) -> Self {
        Self {
            producer_id: producer.producer_id.0,
            start_offset: producer.current_txn_start_offset,
            epoch: producer.producer_epoch,
            sequence: producer.last_sequence,
        }
    }
}

/// Asks for the producers that have a transaction open.
struct OpenProducers;

impl LeaderQuery for OpenProducers {
    type Request = DescribeProducersRequest;
    type Argument = ();
    type Answer = Vec<ProducerState>;

    fn request<'a, T: 'a>(&self, topics: impl Iterator<Item = &'a [Question<(), T>]>) -> Self::Request {
        let topics = topics.map(|questions| {
            TopicRequest::default()
                .with_name(questions[0].topic.clone())
                .with_partition_indexes(questions.iter().map(|question| question.partition).collect())
        });
        DescribeProducersRequest::default().with_topics(topics.collect())
    }

    fn read(reply: DescribeProducersResponse, mut each: impl FnMut(&TopicName, i32, i16, Self::Answer)) {
        for topic in reply.topics {
            for mut entry in topic.partitions {
                entry.active_producers.retain(|producer| producer.current_txn_start_offset >= 0);
                each(&topic.name, entry.partition_index, entry.error_code, entry.active_producers);
            }
        }
    }
}

struct AbortMarker<'a>(&'a ProducerState);

impl LeaderQuery for AbortMarker<'_> {
    type Request = WriteTxnMarkersRequest;
    type Argument = ();
    type Answer = ();

    fn request<'a, T: 'a>(&self, topics: impl Iterator<Item = &'a [Question<(), T>]>) -> Self::Request {
        let topics = topics.map(|questions| {
            WritableTxnMarkerTopic::default()
                .with_name(questions[0].topic.clone())
                .with_partition_indexes(questions.iter().map(|question| question.partition).collect())
        });
        let marker = WritableTxnMarker::default()
            .with_producer_id(self.0.producer_id)
            .with_producer_epoch(self.0.producer_epoch as i16)
            // It is -1 until a coordinator has written a marker for this producer.
            .with_coordinator_epoch(self.0.coordinator_epoch.max(0))
            .with_transaction_result(false)
            .with_topics(topics.collect());
        WriteTxnMarkersRequest::default().with_markers(vec![marker])
    }

    fn read(reply: WriteTxnMarkersResponse, mut each: impl FnMut(&TopicName, i32, i16, ())) {
        for topic in reply.markers.into_iter().flat_map(|marker| marker.topics) {
            topic.partitions.iter().for_each(|entry| each(&topic.name, entry.partition_index, entry.error_code, ()));
        }
    }
}

impl Cluster {
    pub(super) fn open_producers(
        &mut self,
        partitions: &BTreeSet<(String, i32)>,
    ) -> Result<ByPartition<Vec<ProducerState>>> {
        self.repeat(|cluster| {
            let arguments = partitions.iter().map(|at| (at, ()));
            cluster.ask_leaders("describe the producers of", &OpenProducers, cluster.options(), arguments)
        })
    }

    /// Aborts a transaction if it is still open, unless its producer has written more since `last_write`.
    pub(super) fn write_abort_marker(&mut self, at: &(String, i32), last_write: LastWrite) -> Result<()> {
        // Each attempt looks again, since a marker too many would abort the producer's next transaction.
        let attempt = |cluster: &mut Self| {
            let mut producers = cluster.open_producers(&[at.clone()].into())?.into_values().flatten();
            let Some(producer) = producers.find(|it| it.current_txn_start_offset == last_write.start_offset) else {
                return Ok(());
            };
            if LastWrite::of(&producer) != last_write {
                return Err(is_alive(last_write.producer_id));
            }
            cluster
                .ask_leaders("abort a transaction in", &AbortMarker(&producer), cluster.options(), [(at, ())])
                .map(drop)
        };
        self.repeat(attempt).map_err(doubted)
    }
}

pub(super) fn is_alive(producer_id: i64) -> Error {
    let cause = format_args!("producer {producer_id} is at work in this transaction, so it does not hang");
    Error::new(ErrorKind::Refused, cause, "List the transactions again")
}
