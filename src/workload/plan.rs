//! What a load is to send, and for how long.

use std::time::Duration;

/// One producer's part of a load.
#[derive(Debug, Clone, Default)]
pub(crate) struct LoadPlan {
    /// They get a record each in turn. There is at least one.
    pub topics: Vec<String>,
    pub records: Option<u64>,
    /// Comes before the duration.
    pub warmup: Duration,
    pub duration: Option<Duration>,
    /// Whether no record that was due is ever skipped: each is sent, however late, or counted as unsent.
    pub is_schedule: bool,
    /// Which of the load's producers this is, from zero. They take turns.
    pub producer: u32,
    /// How many others there are.
    pub other_producers: u32,
    pub sizes_batches: bool,
    pub transactional_id: Option<String>,
    /// Has each record stamped as one of this run's.
    pub stamped_run: Option<u64>,
}

impl LoadPlan {
    pub fn producers(&self) -> u32 {
        self.other_producers + 1
    }
}
