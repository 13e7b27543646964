//! Kafka's error codes, sorted by what a client does about them.

mod handling;

use std::fmt;

pub use handling::Handling;
pub use kafka_protocol::ResponseError as Code;

/// Turns a reply's error code into a result.
pub fn check(code: i16) -> Result<(), Code> {
    Code::try_from_code(code).map_or(Ok(()), Err)
}

/// What may make a request succeed, where the API gives the code no meaning of its own. [`Handling`] has those that do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recovery {
    /// Send it again after a pause.
    Retry,
    /// The partition's leader is elsewhere.
    FindLeader,
    /// The coordinator is elsewhere.
    FindCoordinator,
    /// Nothing that the client can do.
    GiveUp,
}

impl Recovery {
    /// The recovery from `code`.
    pub fn of(code: Code) -> Self {
        use Code::*;
        match code {
            UnknownTopicOrPartition
            | LeaderNotAvailable
            | NotLeaderOrFollower
            | ReplicaNotAvailable
            | BrokerNotAvailable
            | KafkaStorageError
            | ListenerNotFound
            | FencedLeaderEpoch
            | UnknownTopicId
            | InconsistentTopicId
            | NetworkException => Self::FindLeader,
            NotCoordinator | CoordinatorNotAvailable => Self::FindCoordinator,
            // It only means that the previous transaction's markers are still being written.
            ConcurrentTransactions => Self::Retry,
            _ if code.is_retriable() => Self::Retry,
            _ => Self::GiveUp,
        }
    }
}

/// Whether a batch that was answered with `code` is certainly not in the log. A leader that loses its
/// partition, or times out, while it waits for followers reports an error for a batch that it holds.
pub fn rules_out_append(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        CorruptMessage
            | MessageTooLarge
            | RecordListTooLarge
            | InvalidTopicException
            | NotEnoughReplicas
            | InvalidRequiredAcks
            | TopicAuthorizationFailed
            | ClusterAuthorizationFailed
            | TransactionalIdAuthorizationFailed
            | InvalidTimestamp
            | UnsupportedVersion
            | UnsupportedForMessageFormat
            | UnsupportedCompressionType
            | OutOfOrderSequenceNumber
            | InvalidProducerEpoch
            | InvalidTxnState
            | InvalidProducerIdMapping
            | ConcurrentTransactions
            | OperationNotAttempted
            | UnknownProducerId
            | InvalidRecord
            | ProducerFenced
            | TransactionAbortable
    )
}

/// What a user can do about `code`.
pub fn remedy(code: Code) -> &'static str {
    use Code::*;
    match code {
        UnknownTopicOrPartition | UnknownTopicId => "Check the topic's name, and that nothing deleted it",
        MessageTooLarge | RecordListTooLarge => "Raise the topic's max.message.bytes, or send smaller records",
        InvalidRecord => "Check the records against the topic's rules: a compacted topic needs keys",
        InvalidTimestamp => "Check the records' timestamps and this host's clock",
        NotEnoughReplicas | NotEnoughReplicasAfterAppend => "Bring back brokers until min.insync.replicas are in sync",
        TopicAuthorizationFailed => "Give this principal an ACL on the topic",
        GroupAuthorizationFailed => "Give this principal a Read ACL on the group",
        TransactionalIdAuthorizationFailed => "Give this principal a Write ACL on the transactional id",
        ClusterAuthorizationFailed => "Give this principal an ACL on the cluster, or a Write ACL on a topic to produce",
        InvalidReplicationFactor => "Ask for no more replicas than there are live brokers",
        InvalidSessionTimeout => {
            "Set session.timeout.ms within the broker's group.min and group.max.session.timeout.ms"
        }
        InvalidTransactionTimeout => "Set transaction.timeout.ms below the broker's transaction.max.timeout.ms",
        InconsistentGroupProtocol => "Set partition.assignment.strategy to one that the group's other members have",
        TopicAlreadyExists => "Choose another name",
        _ => "The broker's log has the details",
    }
}

/// Displays a code as Kafka's logs and documentation spell it: `NOT_LEADER_OR_FOLLOWER`.
#[derive(Debug, Clone, Copy)]
pub struct Name(pub Code);

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Code::Unknown(code) = self.0 {
            return write!(out, "error {code}");
        }
        for (index, letter) in self.0.to_string().char_indices() {
            let separator = if index > 0 && letter.is_ascii_uppercase() { "_" } else { "" };
            write!(out, "{separator}{}", letter.to_ascii_uppercase())?;
        }
        Ok(())
    }
}
