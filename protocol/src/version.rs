//! Version negotiation: the newest version of each API that both ends speak.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};

/// The versions of `api` that the client speaks. The floors are those of Kafka 2.5, the first release
/// that fences transactional offset commits by group generation.
pub fn spoken(api: ApiKey) -> RangeInclusive<i16> {
    match api {
        ApiKey::Produce => 7..=12,
        ApiKey::Fetch => 11..=13,
        ApiKey::ListOffsets => 4..=7,
        ApiKey::Metadata => 7..=13,
        ApiKey::OffsetCommit => 7..=8,
        // Version 7 brings `require_stable`, and version 8 changes shape.
        ApiKey::OffsetFetch => 7..=7,
        // Version 4 changes shape.
        ApiKey::FindCoordinator => 1..=3,
        ApiKey::JoinGroup => 5..=9,
        ApiKey::Heartbeat => 3..=4,
        ApiKey::LeaveGroup | ApiKey::SyncGroup | ApiKey::InitProducerId | ApiKey::TxnOffsetCommit => 3..=5,
        ApiKey::ApiVersions => 0..=3,
        ApiKey::CreateTopics => 4..=7,
        ApiKey::DeleteTopics | ApiKey::EndTxn => 1..=5,
        // Later versions of AddPartitionsToTxn are for brokers alone.
        ApiKey::AddPartitionsToTxn | ApiKey::AddOffsetsToTxn => 1..=3,
        // After version 0 of the handshake, SASL's messages would go without Kafka's framing.
        ApiKey::SaslHandshake => 1..=1,
        ApiKey::DeleteGroups => 1..=2,
        ApiKey::ListGroups => 2..=4,
        // Version 6 answers an unknown group with an error, where earlier ones call it dead.
        ApiKey::DescribeGroups => 4..=5,
        ApiKey::DescribeConfigs | ApiKey::DescribeLogDirs => 1..=4,
        ApiKey::CreatePartitions => 1..=3,
        ApiKey::IncrementalAlterConfigs | ApiKey::ConsumerGroupDescribe => 0..=1,
        ApiKey::AlterPartitionReassignments
        | ApiKey::DescribeProducers
        | ApiKey::DescribeTransactions
        | ApiKey::ListTransactions => 0..=0,
        ApiKey::WriteTxnMarkers => 1..=1,
        ApiKey::DescribeClientQuotas => 0..=1,
        other => other.valid_versions().min..=other.valid_versions().max,
    }
}

/// Which transaction protocol a producer follows. The broker tells them apart by request version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum TransactionProtocol {
    /// The client adds partitions to the transaction, and the epoch lasts.
    #[default]
    V1,
    /// The broker adds partitions, and each transaction has its own epoch (KIP-890).
    V2,
}

impl TransactionProtocol {
    /// The newest version of `api` that a producer on this protocol may send.
    pub fn version_max(self, api: ApiKey) -> i16 {
        match (self, api) {
            (Self::V1, ApiKey::Produce) => 11,
            (Self::V1, ApiKey::EndTxn | ApiKey::TxnOffsetCommit) => 4,
            _ => i16::MAX,
        }
    }
}

/// A broker and the client have no version of an API in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the broker has no version of {api:?} from {} to {}", spoken(*api).start(), spoken(*api).end())]
pub struct Unsupported {
    /// The API in question.
    pub api: ApiKey,
}

/// What one broker speaks, as it told one connection.
#[derive(Debug, Clone, Default)]
pub struct Versions {
    offered: Vec<(i16, RangeInclusive<i16>)>,
    transactions: TransactionProtocol,
}

impl Versions {
    /// Takes the versions and features from a broker's reply.
    pub fn new(reply: &ApiVersionsResponse) -> Self {
        let offered = reply.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
        let finalized = &reply.finalized_features;
        let v2 =
            finalized.iter().any(|feature| &*feature.name == "transaction.version" && feature.max_version_level >= 2);
        Self { offered, transactions: if v2 { TransactionProtocol::V2 } else { TransactionProtocol::V1 } }
    }

    /// The newest version of `api`, up to `version_max`, that both ends speak.
    pub fn choose(&self, api: ApiKey, version_max: i16) -> Result<i16, Unsupported> {
        let (_, offered) = self.offered.iter().find(|(key, _)| *key == api as i16).ok_or(Unsupported { api })?;
        let common = |version: &i16| *version <= version_max && offered.contains(version);
        spoken(api).rev().find(common).ok_or(Unsupported { api })
    }

    /// The newest transaction protocol that the cluster has finalized.
    pub fn transactions(&self) -> TransactionProtocol {
        self.transactions
    }
}
