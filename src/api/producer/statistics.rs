//! What a producer has done so far.

use std::time::Duration;

use crate::engine::JobSet;
use crate::stats::{Count, Gauge};

/// A [`Producer`](super::Producer)'s totals since it connected. Those of records include every delivery that
/// has resolved. The others may trail by a moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerStatistics {
    /// Records that brokers have acknowledged. In a transaction they may still be aborted.
    pub acknowledged: u64,
    /// The bytes of their keys and values.
    pub acknowledged_bytes: u64,
    /// Records that failed, and are not in their topic.
    pub failed: u64,
    /// Records that failed, and [may be](crate::Error::is_in_doubt) in their topic.
    pub in_doubt: u64,
    /// Batches that were made.
    pub batches: u64,
    /// Times that a batch was sent again.
    pub retries: u64,
    /// What was written to brokers, after compression and with every request.
    pub bytes_sent: u64,
    /// The memory that batches take just now, out of `buffer.memory`.
    pub buffered_bytes: u64,
    /// For how long quotas have held it back.
    pub throttled: Duration,
    /// Connections that were lost.
    pub disconnects: u64,
    /// Transactions that were committed.
    pub transactions_committed: u64,
    /// Transactions that were aborted.
    pub transactions_aborted: u64,
}

/// The fates of records. They are noted before any delivery resolves, so they are exact.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Fates {
    pub acknowledged: u64,
    pub acknowledged_bytes: u64,
    pub failed: u64,
    pub in_doubt: u64,
}

impl ProducerStatistics {
    pub(super) fn of(job_set: &JobSet, shards: impl Iterator<Item = Fates>) -> Self {
        let mut statistics = Self {
            batches: job_set.count(Count::BatchesSealed),
            retries: job_set.count(Count::BatchRetries),
            bytes_sent: job_set.count(Count::BytesSent),
            buffered_bytes: job_set.gauge(Gauge::SendPoolBytes),
            throttled: Duration::from_millis(job_set.count(Count::ThrottleMillis)),
            disconnects: job_set.count(Count::Disconnects),
            transactions_committed: job_set.count(Count::TransactionsCommitted),
            transactions_aborted: job_set.count(Count::TransactionsAborted),
            ..Self::default()
        };
        for fates in shards {
            statistics.acknowledged += fates.acknowledged;
            statistics.acknowledged_bytes += fates.acknowledged_bytes;
            statistics.failed += fates.failed;
            statistics.in_doubt += fates.in_doubt;
        }
        statistics
    }
}
