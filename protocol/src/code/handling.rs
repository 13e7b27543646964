//! What each error code of each API means to a client, beside what Kafka's Java client (4.3) does with it.

use kafka_protocol::messages::ApiKey::{self, *};

use super::Code::{self, *};
use super::Recovery;

/// What a client does about an error code, which also says whose fault it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Handling {
    /// It is no error: the request has had its effect.
    Accept,
    /// The records at fault fail, and the others of their batch are sent again.
    FailRecord,
    /// The partition, group or transaction waits, and the request is sent again after a pause.
    Retry,
    /// Like `Retry`, after asking who leads the partition.
    FindLeader,
    /// Like `Retry`, after asking who the coordinator is.
    FindCoordinator,
    /// The partition is read on from where `auto.offset.reset` says.
    ResetOffset,
    /// The fetch session is given up, and the next fetch is a full one.
    ResetSession,
    /// The partition's sequence starts again under a new epoch. A transaction is aborted first.
    ResetSequence,
    /// The member joins its group again.
    Rejoin,
    /// The batch fails. Its transaction is aborted, and another may succeed.
    Abort,
    /// This epoch is no longer the current one. That is final if another process has taken the id.
    Fenced,
    /// No retry helps, and no record is at fault: the job stops.
    Stop,
}

impl Handling {
    /// The handling of `code` in a reply to `api`. A code that Kafka is not known to give there is handled as its
    /// [`Recovery`] says.
    pub fn of(api: ApiKey, code: Code) -> Self {
        let row = TABLE.iter().find(|row| row.apis.contains(&api) && row.codes.contains(&code));
        row.map_or_else(|| Recovery::of(code).into(), |row| row.ours)
    }

    /// Whether and how the same request may be sent again.
    pub fn recovery(self) -> Recovery {
        match self {
            Self::Retry => Recovery::Retry,
            Self::FindLeader => Recovery::FindLeader,
            Self::FindCoordinator => Recovery::FindCoordinator,
            _ => Recovery::GiveUp,
        }
    }
}

impl From<Recovery> for Handling {
    fn from(recovery: Recovery) -> Self {
        match recovery {
            Recovery::Retry => Self::Retry,
            Recovery::FindLeader => Self::FindLeader,
            Recovery::FindCoordinator => Self::FindCoordinator,
            Recovery::GiveUp => Self::Stop,
        }
    }
}

struct Row {
    apis: &'static [ApiKey],
    codes: &'static [Code],
    ours: Handling,
}

/// Java does the same.
const fn same(apis: &'static [ApiKey], codes: &'static [Code], ours: Handling) -> Row {
    Row { apis, codes, ours }
}

/// Java does something else. The comment above the row says why we do not.
const fn differs(apis: &'static [ApiKey], codes: &'static [Code], ours: Handling, java: Handling) -> Row {
    assert!(ours as u8 != java as u8);
    Row { apis, codes, ours }
}

const GROUP: &[ApiKey] = &[JoinGroup, SyncGroup, Heartbeat, OffsetCommit, OffsetFetch];
const TRANSACTION: &[ApiKey] = &[InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn, TxnOffsetCommit, EndTxn];
const LEADER_MOVED: &[Code] = &[
    UnknownTopicOrPartition,
    NotLeaderOrFollower,
    ReplicaNotAvailable,
    KafkaStorageError,
    FencedLeaderEpoch,
    UnknownTopicId,
    InconsistentTopicId,
];
const COORDINATOR_MOVED: &[Code] = &[NotCoordinator, CoordinatorNotAvailable];

#[rustfmt::skip]
const TABLE: &[Row] = {
    use Handling::*;
    &[
        same(&[Produce], &[DuplicateSequenceNumber], Accept),
        same(&[Produce], &[MessageTooLarge], FailRecord),
        // Java fails the whole batch, and leaves it to the caller to send the sound records again.
        differs(&[Produce], &[InvalidRecord, InvalidTimestamp, RecordListTooLarge], FailRecord, Abort),
        same(&[Produce], LEADER_MOVED, FindLeader),
        same(&[Produce], &[LeaderNotAvailable, NetworkException], FindLeader),
        same(&[Produce], &[CorruptMessage, RequestTimedOut, NotEnoughReplicas, NotEnoughReplicasAfterAppend], Retry),
        // These come from the leader's own call to the transaction coordinator.
        same(&[Produce], &[ConcurrentTransactions, CoordinatorLoadInProgress, NotCoordinator, CoordinatorNotAvailable], Retry),
        // That call has failed for another partition of the request, such as one that the coordinator does not know yet.
        differs(&[Produce], &[OperationNotAttempted], Retry, Abort),
        same(&[Produce], &[OutOfOrderSequenceNumber, UnknownProducerId], ResetSequence),
        same(&[Produce], &[InvalidProducerEpoch, InvalidTxnState, TransactionAbortable, UnknownServerError], Abort),
        // A transaction that timed out gives these too. The coordinator's answer to the abort tells the two apart.
        differs(&[Produce], &[ProducerFenced, InvalidProducerIdMapping], Abort, Stop),
        same(&[Produce], &[ClusterAuthorizationFailed, TransactionalIdAuthorizationFailed, UnsupportedVersion], Stop),
        // Every later batch for the topic would fail too.
        differs(&[Produce], &[TopicAuthorizationFailed, InvalidTopicException, InvalidRequiredAcks], Stop, Abort),
        differs(&[Produce], &[UnsupportedForMessageFormat, UnsupportedCompressionType, PolicyViolation], Stop, Abort),

        same(&[Fetch], &[OffsetOutOfRange], ResetOffset),
        same(&[Fetch], &[FetchSessionIdNotFound, InvalidFetchSessionEpoch, FetchSessionTopicIdError], ResetSession),
        same(&[Fetch, ListOffsets, OffsetForLeaderEpoch], LEADER_MOVED, FindLeader),
        same(&[Fetch, ListOffsets, OffsetForLeaderEpoch], &[OffsetNotAvailable], FindLeader),
        same(&[ListOffsets, OffsetForLeaderEpoch], &[LeaderNotAvailable], FindLeader),
        // It means here what it means anywhere.
        differs(&[Fetch], &[LeaderNotAvailable], FindLeader, Stop),
        // Tiered storage answers UNKNOWN_SERVER_ERROR for a read that failed.
        same(&[Fetch, ListOffsets, OffsetForLeaderEpoch], &[UnknownLeaderEpoch, UnknownServerError], Retry),
        same(&[ListOffsets], &[RequestTimedOut], Retry),
        // A damaged segment, which stays damaged.
        same(&[Fetch], &[CorruptMessage], Stop),
        same(&[Fetch], &[UnsupportedCompressionType, UnsupportedVersion], Stop),
        same(&[Fetch, ListOffsets, OffsetForLeaderEpoch], &[TopicAuthorizationFailed], Stop),
        // Java goes on without an offset. We would have nowhere to read from.
        differs(&[ListOffsets], &[UnsupportedForMessageFormat], Stop, Accept),

        same(&[ApiKey::FindCoordinator], &[CoordinatorNotAvailable, CoordinatorLoadInProgress], Retry),
        same(&[ApiKey::FindCoordinator], &[GroupAuthorizationFailed, TransactionalIdAuthorizationFailed], Stop),

        same(GROUP, COORDINATOR_MOVED, FindCoordinator),
        same(&[JoinGroup, Heartbeat, OffsetCommit, OffsetFetch], &[CoordinatorLoadInProgress], Retry),
        // The load ends by itself.
        differs(&[SyncGroup, LeaveGroup], &[CoordinatorLoadInProgress], Retry, Stop),
        // Otherwise the member's partitions would lie idle until its session ends.
        differs(&[LeaveGroup], COORDINATOR_MOVED, FindCoordinator, Stop),
        same(GROUP, &[GroupAuthorizationFailed], Stop),
        same(&[JoinGroup], &[InvalidGroupId], Stop),
        same(&[LeaveGroup, OffsetFetch], &[UnknownServerError], Stop),
        // A coordinator that fails to store the group answers so. Joining again is safe whatever happened.
        differs(&[JoinGroup, SyncGroup, OffsetCommit], &[UnknownServerError], Rejoin, Stop),
        differs(&[Heartbeat], &[UnknownServerError], Rejoin, Retry),
        same(&[JoinGroup], &[MemberIdRequired], Rejoin),
        same(&[JoinGroup], &[InconsistentGroupProtocol, InvalidSessionTimeout, GroupMaxSizeReached], Stop),
        same(&[JoinGroup, SyncGroup, Heartbeat, OffsetCommit], &[UnknownMemberId, IllegalGeneration, RebalanceInProgress], Rejoin),
        same(&[JoinGroup, SyncGroup, Heartbeat, OffsetCommit], &[FencedInstanceId], Fenced),
        same(&[OffsetCommit, TxnOffsetCommit], &[RequestTimedOut], FindCoordinator),
        same(&[OffsetCommit], &[OffsetMetadataTooLarge, InvalidCommitOffsetSize], Stop),
        same(&[OffsetCommit, OffsetFetch], &[TopicAuthorizationFailed], Stop),
        same(&[OffsetFetch], &[UnstableOffsetCommit], Retry),
        // A coordinator that has just started may not know a live topic. Metadata says when one is gone.
        differs(&[OffsetFetch], &[UnknownTopicOrPartition], FindLeader, Stop),
        differs(&[OffsetCommit, TxnOffsetCommit, AddPartitionsToTxn], &[UnknownTopicOrPartition], FindLeader, Retry),

        same(TRANSACTION, COORDINATOR_MOVED, FindCoordinator),
        same(TRANSACTION, &[CoordinatorLoadInProgress, ConcurrentTransactions], Retry),
        same(TRANSACTION, &[ProducerFenced, InvalidProducerEpoch], Fenced),
        // The coordinator's own timeout, and the expiry of an idle transactional id, give these.
        differs(TRANSACTION, &[InvalidTxnState, InvalidProducerIdMapping], Fenced, Stop),
        same(TRANSACTION, &[TransactionAbortable], Abort),
        same(&[InitProducerId], &[UnknownProducerId, UnknownServerError], Stop),
        same(&[AddPartitionsToTxn], &[UnknownProducerId, UnknownServerError], Abort),
        same(&[AddOffsetsToTxn, EndTxn], &[UnknownProducerId], Abort),
        // They rule nothing out, and reading the input again is safe whatever happened.
        differs(&[TxnOffsetCommit], &[UnknownProducerId], Abort, Stop),
        differs(&[AddOffsetsToTxn, TxnOffsetCommit, EndTxn], &[UnknownServerError], Abort, Stop),
        same(&[TxnOffsetCommit], &[UnknownMemberId, IllegalGeneration, FencedInstanceId, GroupIdNotFound, StaleMemberEpoch], Abort),
        // The member has only to join again.
        differs(&[TxnOffsetCommit], &[RebalanceInProgress], Abort, Stop),
        same(&[AddPartitionsToTxn, AddOffsetsToTxn, TxnOffsetCommit, EndTxn], &[TransactionalIdAuthorizationFailed], Stop),
        same(&[InitProducerId], &[InvalidTransactionTimeout], Stop),
        same(&[TxnOffsetCommit], &[TopicAuthorizationFailed, UnsupportedForMessageFormat], Stop),
        // Every later transaction would fail too.
        differs(&[InitProducerId], &[TransactionalIdAuthorizationFailed, ClusterAuthorizationFailed], Stop, Abort),
        differs(&[AddPartitionsToTxn], &[TopicAuthorizationFailed], Stop, Abort),
        differs(&[AddOffsetsToTxn, TxnOffsetCommit], &[GroupAuthorizationFailed], Stop, Abort),
    ]
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_code_has_two_rows_for_one_api() {
        let mut seen = Vec::new();
        for row in TABLE {
            for pair in row.apis.iter().flat_map(|api| row.codes.iter().map(move |code| (*api, *code))) {
                assert!(!seen.contains(&pair), "{pair:?}");
                seen.push(pair);
            }
        }
    }

    #[test]
    fn a_code_means_what_its_api_says() {
        assert_eq!(Handling::of(Produce, CorruptMessage), Handling::Retry);
        assert_eq!(Handling::of(Fetch, CorruptMessage), Handling::Stop);
        assert_eq!(Handling::of(Produce, UnknownServerError), Handling::Abort);
        assert_eq!(Handling::of(Fetch, UnknownServerError), Handling::Retry);
        assert_eq!(Handling::of(Fetch, Code::Unknown(9_999)), Handling::Stop);
    }

    #[test]
    fn only_an_answer_that_rules_out_a_write_is_blamed_on_a_record() {
        let rows = TABLE.iter().filter(|row| row.ours == Handling::FailRecord);
        assert!(rows.flat_map(|row| row.codes).all(|code| super::super::rules_out_append(*code)));
    }
}
