//! Where each kind of reply has its error codes.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use oms_protocol::code::{Code, Recovery};

/// A request that can be a [`RetriedRequest`](super::RetriedRequest).
pub(crate) trait Retriable: Request + 'static {
    /// The error codes in a reply that decide whether to ask again, those of the whole request first.
    fn codes(reply: &Self::Response) -> impl Iterator<Item = i16>;
}

macro_rules! retriable {
    ($($request:ty: |$reply:ident| $codes:expr;)*) => {$(
        impl Retriable for $request {
            fn codes($reply: &Self::Response) -> impl Iterator<Item = i16> {
                $codes.into_iter()
            }
        }
    )*};
}

retriable! {
    JoinGroupRequest: |reply| [reply.error_code];
    SyncGroupRequest: |reply| [reply.error_code];
    HeartbeatRequest: |reply| [reply.error_code];
    LeaveGroupRequest: |reply| [reply.error_code];
    InitProducerIdRequest: |reply| [reply.error_code];
    AddOffsetsToTxnRequest: |reply| [reply.error_code];
    EndTxnRequest: |reply| [reply.error_code];
    DeleteGroupsRequest: |reply| reply.results.iter().map(|group| group.error_code);
    DescribeGroupsRequest: |reply| reply.groups.iter().map(|group| group.error_code);
    ConsumerGroupDescribeRequest: |reply| reply.groups.iter().map(|group| group.error_code);
    OffsetCommitRequest: |reply| reply.topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.error_code);
    TxnOffsetCommitRequest: |reply| reply.topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.error_code);
    OffsetFetchRequest: |reply| std::iter::once(reply.error_code)
        .chain(reply.topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.error_code));
    AddPartitionsToTxnRequest: |reply| reply.results_by_topic_v3_and_below.iter()
        .flat_map(|topic| &topic.results_by_partition).map(|partition| partition.partition_error_code);

    FindCoordinatorRequest: |reply| [reply.error_code];
    ListGroupsRequest: |reply| [reply.error_code];
    ListTransactionsRequest: |reply| [reply.error_code];
    DescribeTransactionsRequest: |reply| reply.transaction_states.iter().map(|transaction| transaction.error_code);
    DescribeClientQuotasRequest: |reply| [reply.error_code];
    DescribeLogDirsRequest: |reply| [reply.error_code];
    CreateTopicsRequest: |reply| reply.topics.iter().map(|topic| topic.error_code);
    DeleteTopicsRequest: |reply| reply.responses.iter().map(|topic| topic.error_code);
    CreatePartitionsRequest: |reply| reply.results.iter().map(|topic| topic.error_code);
    IncrementalAlterConfigsRequest: |reply| reply.responses.iter().map(|resource| resource.error_code);
    AlterPartitionReassignmentsRequest: |reply| std::iter::once(reply.error_code)
        .chain(reply.responses.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.error_code));
    // In these two, a refusal is the answer for one topic, and says nothing of the others.
    DescribeConfigsRequest: |reply| reply.results.iter().map(|resource| resource.error_code).filter(may_pass);
    MetadataRequest: |reply| reply.brokers.is_empty().then_some(Code::BrokerNotAvailable.code()).into_iter()
        .chain(reply.topics.iter().map(|topic| topic.error_code).filter(may_pass)
            .filter(|code| *code != Code::UnknownTopicOrPartition.code()));
}

fn may_pass(code: &i16) -> bool {
    Code::try_from_code(*code).is_some_and(|code| Recovery::of(code) != Recovery::GiveUp)
}
