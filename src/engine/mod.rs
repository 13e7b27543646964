//! Threads: one per shard, and a supervisor.
//!
//! A [`Run`] has [`JobSet`]s. A job set is one kind of job, as a rule with one member on every shard. Only orders, snapshots
//! of counters and chunks of records ever cross between threads, and no job holds a lock or a channel for that itself.

mod call_pool;
mod cores;
mod interrupt;
mod interval_log;
mod job_set;
pub(crate) mod jobs;
mod layout;
mod ledger;
mod metrics;
mod pages;
mod run;
mod state_folder;
mod status;
mod steering;
mod supervisor;
#[cfg(test)]
mod tests;
mod threads;
mod throughput;
mod timeline;
mod wakers;
mod watch;
mod worker;

pub(crate) use call_pool::{CallPool, PoolCall};
pub(crate) use cores::{CoreList, allowed_cores};
pub(crate) use interrupt::Interrupt;
pub(crate) use interval_log::IntervalLog;
pub(crate) use job_set::{JobSet, ShardInfo, Spread};
pub(crate) use layout::Layout;
pub(crate) use ledger::SharedLedger;
pub(crate) use metrics::MetricsServer;
pub(crate) use pages::Page;
#[cfg(test)]
pub(crate) use pages::PageChannel;
pub(crate) use run::{Drive, Observer, Run};
pub(crate) use state_folder::StateFolder;
pub(crate) use steering::Steering;
pub(crate) use throughput::Measured;
pub(crate) use timeline::{Point, Timeline};
pub(crate) use wakers::SlotWakers;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// What these locks guard is whole between any two statements, so a holder's panic spoils nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
