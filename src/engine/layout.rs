//! Where and how shards run.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::metrics::MetricsServer;
use crate::driver::Driver;

#[derive(Debug, Clone)]
pub(crate) struct Layout {
    /// The core of each shard.
    pub cores: Vec<usize>,
    pub driver: Driver,
    /// Where the engine shows its figures.
    pub metrics: Option<Arc<MetricsServer>>,
}

impl Layout {
    pub fn shards(&self) -> usize {
        self.cores.len()
    }

    /// In order, each once.
    pub fn used_cores(&self) -> Vec<usize> {
        BTreeSet::from_iter(self.cores.iter().copied()).into_iter().collect()
    }
}
