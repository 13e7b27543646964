//! Which transaction is being filled, and which may be sent.

use kafka_protocol::protocol::StrBytes;
use oms_protocol::version::TransactionProtocol;

use super::batch::Outcome;
use super::queue::Queue;
use crate::error::Error;

/// Without transactions there is only ever transaction 0, and it is released.
#[derive(Default)]
pub(super) struct Transactions {
    pub transactional_id: Option<StrBytes>,
    pub protocol: Option<TransactionProtocol>,
    pub filling: u64,
    pub released: u64,
    /// Whether any batch of the released transaction was sent.
    pub has_sent: bool,
    /// Whether a request with such a batch went unanswered, and so may still be on its way.
    pub has_strays: bool,
    /// The first batch that was not acknowledged. Nothing more is sent after it.
    pub failure: Option<Error>,
}

impl Transactions {
    pub fn filling(&self) -> u64 {
        self.filling
    }

    pub fn released(&self) -> u64 {
        self.released
    }

    /// Whether the coordinator must be told of a partition before anything is sent to it.
    pub fn needs_enlisting(&self) -> bool {
        self.protocol == Some(TransactionProtocol::V1)
    }

    pub fn admits(&self, queue: &Queue, transaction: u64) -> bool {
        transaction <= self.released && self.failure.is_none() && (queue.enlisted || !self.needs_enlisting())
    }

    pub fn note(&mut self, outcome: &Outcome) {
        if let (Some(_), Outcome::Failed(error) | Outcome::Unknown(error)) = (&self.transactional_id, outcome) {
            self.failure.get_or_insert_with(|| error.clone());
        }
    }
}
