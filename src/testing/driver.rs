//! Records through a topology, with nothing going wrong.

use std::fmt;
use std::time::Duration;

use super::bench::{Bench, LOOK_INTERVAL};
use super::committed::Committed;
use super::store::Disk;
use crate::api::Topology;
use crate::error::Result;
use crate::format::Record;
use crate::sim::{Pid, World};

const PATIENCE: Duration = Duration::from_secs(3_600);
const AWAKE: Duration = Duration::from_secs(60);
const SETTINGS: [(&str, &str); 2] = [("buffer.memory", "16777216"), ("fetch.memory", "16777216")];

/// Pipes records through a topology, on topics of one partition. State lasts from one to the next.
///
/// The topics that exist are the inputs, the error topics and those that the topology names. Name computed ones with
/// [`Topology::output`].
pub struct Driver {
    bench: Bench,
    router: Pid,
}

impl Driver {
    /// # Errors
    ///
    /// If the topology could not start.
    pub fn new(topology: &Topology) -> Result<Self> {
        let settings = SETTINGS.map(|(key, value)| (key.to_owned(), value.to_owned()));
        let mut bench = Bench::new(World::new(0, 1, |_| ()), topology, 1, &settings)?;
        let router = bench.start_router("driver", &Disk::new(1), Duration::ZERO);
        Ok(Self { bench, router })
    }

    /// Writes `record` to its topic, and returns what is committed for it.
    ///
    /// # Errors
    ///
    /// If its topic is no input, or the router stops.
    pub fn pipe(&mut self, record: Record<'_>) -> Result<Committed> {
        self.pipe_all([record])
    }

    /// Like [`pipe`](Self::pipe), for records that are all there before the first is read.
    ///
    /// # Errors
    ///
    /// As for `pipe`.
    pub fn pipe_all<'a>(&mut self, records: impl IntoIterator<Item = Record<'a>>) -> Result<Committed> {
        records.into_iter().try_for_each(|record| self.bench.write(&record))?;
        let deadline = self.bench.world.now() + PATIENCE;
        while !self.bench.is_done() {
            if let Some(failure) = self.bench.world.process(self.router).task.failure() {
                return Err(failure.clone());
            }
            if self.bench.world.now() >= deadline {
                return Err(self.bench.stuck(PATIENCE));
            }
            self.bench.world.run_for(LOOK_INTERVAL);
        }
        // The router hears of its commit a little after the brokers have made it.
        self.bench.world.run_for(LOOK_INTERVAL);
        Ok(self.bench.take_committed())
    }

    /// Lets virtual time pass, so that state can expire. For all but its last minute the router is paused, so it may
    /// lose its partitions and get them again.
    pub fn advance(&mut self, span: Duration) {
        self.bench.world.pause(self.router, span.saturating_sub(AWAKE));
        self.bench.world.run_for(span);
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Driver").finish_non_exhaustive()
    }
}
