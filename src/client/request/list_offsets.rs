//! ListOffsets: where a log starts or ends, or has its first record of a time.

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest, ListOffsetsResponse, TopicName};

use super::leaders::{LeaderQuery, Question};
use crate::config::Isolation;

/// The timestamps by which ListOffsets means the two ends of a log.
pub(crate) const EARLIEST: i64 = -2;
pub(crate) const LATEST: i64 = -1;

pub(crate) struct ListOffsets(pub Isolation);

impl LeaderQuery for ListOffsets {
    type Request = ListOffsetsRequest;
    /// A timestamp, [`EARLIEST`] or [`LATEST`].
    type Argument = i64;
    /// `None` if the log has no such offset.
    type Answer = Option<i64>;

    fn request<'a, T: 'a>(&self, topics: impl Iterator<Item = &'a [Question<i64, T>]>) -> ListOffsetsRequest {
        let topics = topics.map(|questions| {
            let partitions = questions.iter().map(|question| {
                ListOffsetsPartition::default()
                    .with_partition_index(question.partition)
                    .with_current_leader_epoch(question.leader_epoch)
                    .with_timestamp(question.argument)
            });
            ListOffsetsTopic::default().with_name(questions[0].topic.clone()).with_partitions(partitions.collect())
        });
        // Any other replica id would be answered with the raw end of the log, past open transactions.
        ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_isolation_level((self.0 == Isolation::Committed).into())
            .with_topics(topics.collect())
    }

    fn read(reply: ListOffsetsResponse, mut each: impl FnMut(&TopicName, i32, i16, Option<i64>)) {
        for topic in reply.topics {
            for entry in topic.partitions {
                each(&topic.name, entry.partition_index, entry.error_code, (entry.offset >= 0).then_some(entry.offset));
            }
        }
    }
}
