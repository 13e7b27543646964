//! Makes the cluster behave as an earlier release of Kafka, in what a client can tell.

use kafka_protocol::messages::ApiKey;
use oms_protocol::version::TransactionProtocol;

use super::Cluster;

/// All of these append a transactional write without asking its coordinator, which Kafka does from 3.6 (KIP-890).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Release {
    /// No topic ids, no truncation in Fetch replies, and no PRODUCER_FENCED.
    V2_5,
    V2_8,
    V3_5,
}

/// The newest version in each [`Release`].
const VERSIONS: [(ApiKey, [i16; 3]); 13] = [
    (ApiKey::Produce, [8, 9, 9]),
    (ApiKey::Fetch, [11, 12, 15]),
    (ApiKey::ListOffsets, [5, 6, 8]),
    (ApiKey::Metadata, [9, 11, 12]),
    (ApiKey::OffsetFetch, [7, 7, 8]),
    (ApiKey::FindCoordinator, [3, 3, 4]),
    (ApiKey::JoinGroup, [7, 7, 9]),
    (ApiKey::LeaveGroup, [4, 4, 5]),
    (ApiKey::InitProducerId, [3, 4, 4]),
    (ApiKey::AddPartitionsToTxn, [1, 3, 4]),
    (ApiKey::AddOffsetsToTxn, [1, 3, 3]),
    (ApiKey::EndTxn, [1, 3, 3]),
    (ApiKey::TxnOffsetCommit, [3, 3, 3]),
];

impl Cluster {
    /// Call it before any client connects.
    pub fn behave_as(&mut self, release: Release) {
        for (api, newest) in VERSIONS {
            self.cap_version(api, newest[release as usize]);
        }
        self.skip_verification();
        self.conditions.has_no_features = true;
        self.conditions.fence_keeps_last_epoch = release == Release::V2_5;
    }

    /// Transaction protocol 1 with `transaction.partition.verification.enable=false`.
    pub fn skip_verification(&mut self) {
        self.settings.transactions = TransactionProtocol::V1;
        self.conditions.skips_verification = true;
    }
}
