//! What a load is to send, and for how long.

use std::time::Duration;

/// One shard's part of a load.
#[derive(Debug, Clone, Default)]
pub(crate) struct LoadPlan {
    pub topic: String,
    pub records: Option<u64>,
    /// Comes before the duration.
    pub warmup: Duration,
    pub duration: Option<Duration>,
    /// Whether no record that was due is ever skipped: each is sent, however late, or counted as unsent.
    pub is_schedule: bool,
    /// By what fraction of the time between two records the first is put off, so that shards take turns.
    pub phase: f64,
    pub sizes_batches: bool,
    pub transactional_id: Option<String>,
}
