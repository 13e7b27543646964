//! A fetch that waits for records.

use std::time::Duration;

use kafka_protocol::messages::FetchRequest;

use super::outbox::{Call, ConnectionId};

/// A Fetch that waits for records.
#[derive(Debug)]
pub(super) struct ParkedFetch {
    pub call: Call,
    /// With all the partitions of its session.
    pub request: FetchRequest,
    pub deadline: Duration,
}

impl ParkedFetch {
    pub fn connection(&self) -> ConnectionId {
        self.call.connection
    }

    pub fn deadline(&self) -> Duration {
        self.deadline
    }
}
