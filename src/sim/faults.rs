//! What the network and the cluster can do to a client.

use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use oms_protocol::code::Code;

use super::World;
use crate::broker::Fault::{self, After, Before};

/// Errors that Kafka gives, each with whether the request may have had its effect first.
const ERRORS: &[(ApiKey, Code, Fault)] = &[
    (ApiKey::Produce, Code::RequestTimedOut, After),
    (ApiKey::Produce, Code::NotEnoughReplicasAfterAppend, After),
    (ApiKey::Produce, Code::NotEnoughReplicas, Before),
    (ApiKey::Produce, Code::NotLeaderOrFollower, After),
    (ApiKey::Produce, Code::KafkaStorageError, Before),
    (ApiKey::Produce, Code::UnknownServerError, Before),
    (ApiKey::Produce, Code::UnknownServerError, After),
    (ApiKey::Produce, Code::OutOfOrderSequenceNumber, Before),
    (ApiKey::Produce, Code::UnknownProducerId, Before),
    (ApiKey::Fetch, Code::FencedLeaderEpoch, Before),
    (ApiKey::Fetch, Code::UnknownLeaderEpoch, Before),
    (ApiKey::Fetch, Code::InconsistentTopicId, Before),
    (ApiKey::Fetch, Code::FetchSessionIdNotFound, Before),
    (ApiKey::Fetch, Code::InvalidFetchSessionEpoch, Before),
    (ApiKey::Fetch, Code::InvalidFetchSessionEpoch, After),
    (ApiKey::Fetch, Code::FetchSessionTopicIdError, Before),
    (ApiKey::Metadata, Code::UnknownTopicOrPartition, Before),
    (ApiKey::ListOffsets, Code::OffsetNotAvailable, Before),
    (ApiKey::FindCoordinator, Code::CoordinatorNotAvailable, Before),
    (ApiKey::InitProducerId, Code::CoordinatorNotAvailable, After),
    (ApiKey::AddPartitionsToTxn, Code::ConcurrentTransactions, Before),
    (ApiKey::AddPartitionsToTxn, Code::CoordinatorNotAvailable, After),
    (ApiKey::AddOffsetsToTxn, Code::NotCoordinator, After),
    (ApiKey::TxnOffsetCommit, Code::RequestTimedOut, After),
    (ApiKey::TxnOffsetCommit, Code::CoordinatorLoadInProgress, Before),
    (ApiKey::TxnOffsetCommit, Code::IllegalGeneration, Before),
    (ApiKey::EndTxn, Code::CoordinatorNotAvailable, After),
    (ApiKey::EndTxn, Code::ConcurrentTransactions, Before),
    (ApiKey::EndTxn, Code::UnknownServerError, Before),
    (ApiKey::EndTxn, Code::UnknownServerError, After),
    (ApiKey::JoinGroup, Code::CoordinatorLoadInProgress, Before),
    (ApiKey::SyncGroup, Code::RebalanceInProgress, Before),
    (ApiKey::Heartbeat, Code::NotCoordinator, Before),
    (ApiKey::Heartbeat, Code::RebalanceInProgress, Before),
    (ApiKey::Heartbeat, Code::IllegalGeneration, Before),
    (ApiKey::OffsetFetch, Code::UnstableOffsetCommit, Before),
];

impl World {
    /// Up to `seconds`.
    pub fn random_span(&mut self, seconds: f64) -> Duration {
        Duration::from_secs_f64(seconds * self.random.f64())
    }

    pub fn inject_error(&mut self) {
        let (api, code, fault) = self.random.choice(ERRORS).expect("there are some");
        tracing::info!("injecting {code} into {api:?}, {fault:?}");
        self.cluster.inject(*api, *code, *fault);
    }

    /// Evicts fetch sessions, empties replies as a quota does, or changes how far followers lag.
    pub fn disturb_fetches(&mut self) {
        match self.random.u8(..3) {
            0 => self.cluster.evict_fetch_sessions(self.random.choice([0, 2, 1_000, 1_000]).expect("there are some")),
            1 => self.cluster.empty_fetches(self.random.usize(1..10)),
            _ => self.cluster.serve_from_followers(self.random.i64(0..30)),
        }
    }

    /// Lifts what would otherwise last. Delays, freezes and pauses run out by themselves.
    pub fn end_faults(&mut self) {
        self.cluster.throttle(0);
        self.cluster.set_produce_quota(None);
        self.cluster.set_fetch_quota(None);
        self.cluster.serve_from_followers(0);
        self.hold_no_more_requests();
    }

    /// Resets some connections. Of each, what is under way may arrive or be lost.
    pub fn reset_connections(&mut self, share: f64) {
        for wire in self.wires.borrow_mut().wires.values_mut() {
            if self.random.f64() < share {
                wire.is_reset = true;
                wire.requests.packets.truncate(self.random.usize(..=wire.requests.packets.len()));
            }
        }
    }

    /// Holds back the replies on some connections, often past the client's timeout.
    pub fn delay_replies(&mut self, share: f64, span: Duration) {
        for wire in self.wires.borrow_mut().wires.values_mut().filter(|_| self.random.f64() < share) {
            wire.replies.stalled_until = self.now + span;
        }
    }

    /// Holds back the requests on some connections, so that they may arrive after their own retries.
    pub fn delay_requests(&mut self, share: f64, span: Duration) {
        for wire in self.wires.borrow_mut().wires.values_mut().filter(|_| self.random.f64() < share) {
            wire.requests.stalled_until = self.now + span;
        }
    }
}
