//! Threads: one per shard, pinned to its core, and a supervisor.
//!
//! The engine runs [`JobSet`]s. A job set is one kind of job, with one member on every shard. Only orders, snapshots
//! of counters and chunks of records ever cross between threads.

mod cores;
mod job_set;
mod metrics;
mod routers;
mod session;
mod supervisor;
#[cfg(test)]
mod tests;
mod worker;

pub(crate) use cores::{CoreList, allowed_cores};
pub(crate) use job_set::{JobSet, ShardInfo};
pub(crate) use metrics::MetricsServer;
pub(crate) use routers::routers;
pub(crate) use session::{NewTopic, Session, listed};

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle, Thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::Config;
use crate::driver::{Driver, ShardWaker, host_error};
use crate::error::Result;
use supervisor::Supervisor;

/// Where and how shards run.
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

/// Dropping it ends its threads at once. To drain, stop the job sets and wait for them first.
pub(crate) struct Engine {
    status: Arc<Status>,
    supervisor: Option<JoinHandle<()>>,
}

/// What the supervisor tells everyone else.
#[derive(Default)]
struct Status {
    active_shards: AtomicUsize,
    is_closing: AtomicBool,
    /// Set by the supervisor before its first check.
    supervisor: OnceLock<Thread>,
}

impl Engine {
    pub fn start(layout: &Layout, config: &Config, job_sets: &[Arc<JobSet>]) -> Result<Self> {
        // Every shard has up to five connections per job to every broker.
        let descriptors = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });

        let shard_wakers = layout.cores.iter().map(|_| ShardWaker::new()).collect::<Result<Vec<_>, _>>();
        let shard_wakers = shard_wakers.map_err(|error| host_error("open a socket", error))?;
        job_sets.iter().for_each(|job_set| job_set.attach(&shard_wakers));
        let status = Arc::<Status>::default();
        layout.metrics.iter().for_each(|server| server.watch(layout, config, job_sets, &status));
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

/// What these locks guard is whole between any two statements, so a holder's panic spoils nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
