//! A topology at work.

use std::fmt;
use std::net::SocketAddr;

use crate::api::engine_handle::EngineHandle;
use crate::api::pending::Completion;
use crate::error::Error;
use crate::stats::{Count, Gauge};

/// A [`Topology`](crate::Topology) at work. Dropping it [stops](Self::stop) it, and waits for that.
#[must_use = "the router stops when this is dropped"]
pub struct RunningTopology {
    pub(super) engine_handle: EngineHandle,
    pub(super) metrics_address: Option<SocketAddr>,
}

impl RunningTopology {
    /// Resolves when the router has reached its end, has been stopped, or has failed.
    pub fn finished(&self) -> Completion {
        Completion::of([self.engine_handle.ended()])
    }

    /// Commits the work in progress, within `drain.timeout.ms`, and leaves the group.
    pub fn stop(&self) -> Completion {
        Completion::of([self.engine_handle.stop()])
    }

    /// The figures so far. Once the router has finished, they are final.
    pub fn progress(&self) -> Progress {
        let job_set = &self.engine_handle.job_set;
        Progress {
            routed: job_set.count(Count::Routed),
            dead_lettered: job_set.count(Count::DeadLettered),
            dropped: job_set.count(Count::Dropped),
            retries: job_set.count(Count::ProcessorRetries),
            breaker_trips: job_set.count(Count::BreakerTrips),
            is_breaker_open: job_set.gauge(Gauge::BreakerOpen) > 0,
            shard_restarts: job_set.count(Count::ShardRestarts),
            lag: job_set.gauge(Gauge::Lag),
            held_back: job_set.gauge(Gauge::HeldBack),
            in_flight: job_set.gauge(Gauge::WindowRecords),
            restored: job_set.count(Count::Restored),
            restore_lag: job_set.gauge(Gauge::RestoreLag),
        }
    }

    /// What a shard has been waiting for, if that has lasted ten seconds or more: the place, the last answer and the
    /// remedy. The router keeps trying.
    pub fn stall(&self) -> Option<Error> {
        self.engine_handle.job_set.stall()
    }

    /// Where [metrics](crate::Topology::metrics) are served, with the port that the system chose if 0 was asked for.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics_address
    }
}

impl fmt::Debug for RunningTopology {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("RunningTopology").field(&self.progress()).finish()
    }
}

/// What a router has done, over all its shards. Messages count once their transaction is known to have committed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Messages written to an output.
    pub routed: u64,
    /// Messages written to the error topic.
    pub dead_lettered: u64,
    /// Messages dropped on purpose.
    pub dropped: u64,
    /// Attempts made again after a transient failure.
    pub retries: u64,
    /// Times that a circuit breaker opened.
    pub breaker_trips: u64,
    /// Whether any shard's breaker is holding messages back.
    pub is_breaker_open: bool,
    /// Shards that hung or died, and were replaced.
    pub shard_restarts: u64,
    /// Offsets yet to be read in this process's partitions.
    pub lag: u64,
    /// Offsets in those partitions that cannot be read until an open transaction ends. They are no part of `lag`.
    pub held_back: u64,
    /// Messages that wait for a call, or for the ones before them. They are part of `lag`.
    pub in_flight: u64,
    /// Records of the state's topic that have been read to restore it.
    pub restored: u64,
    /// Offsets of that topic that are left to read.
    pub restore_lag: u64,
}
