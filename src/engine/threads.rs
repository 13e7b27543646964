//! Starts and ends the threads of a run.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, JoinHandle};

use super::status::Status;
use super::supervisor::Supervisor;
use super::{JobSet, Layout};
use crate::config::Config;
use crate::driver::{ShardWaker, host_error, raise_descriptor_limit};
use crate::error::Result;

/// Dropping it ends its threads at once. To drain, stop the job sets and wait for them first.
pub(super) struct Engine {
    status: Arc<Status>,
    supervisor: Option<JoinHandle<()>>,
}

impl Engine {
    pub fn start(layout: &Layout, config: &Config, job_sets: &[Arc<JobSet>]) -> Result<Self> {
        // Every shard has up to five connections per job to every broker.
        if config.raises_descriptor_limit {
            raise_descriptor_limit();
        }

        let shard_wakers = layout.cores.iter().map(|_| ShardWaker::new()).collect::<Result<Vec<_>, _>>();
        let shard_wakers = shard_wakers.map_err(|error| host_error("open a socket", error))?;
        job_sets.iter().for_each(|job_set| job_set.attach(&shard_wakers));
        let status = Arc::<Status>::default();
        layout.metrics.iter().for_each(|server| server.watch(layout.shards(), config, job_sets, &status));
        let supervisor = Supervisor::start(layout, config, job_sets, shard_wakers, status.clone())?;
        let thread = thread::Builder::new().name("oms-supervisor".into()).spawn(|| supervisor.run());
        Ok(Self { status, supervisor: Some(thread.map_err(|error| host_error("start a thread", error))?) })
    }

    /// Shards that have work, and have lately shown signs of life.
    pub fn active_shards(&self) -> usize {
        self.status.active_shards.load(Ordering::Relaxed)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.status.is_closing.store(true, Ordering::Release);
        if let Some(supervisor) = self.supervisor.take() {
            supervisor.thread().unpark();
            let _ = supervisor.join();
        }
    }
}
