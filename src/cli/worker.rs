//! `oms-engine worker`

use clap::Args;

use super::Verdict;
use super::args::{ClusterArgs, EngineArgs, VenueArgs};
use super::signals;
use crate::error::{Error, Printable, Result};
use crate::scenario;

/// Do a share of the load for `run --workers` or `capacity --workers` on any host
#[derive(Args)]
pub(super) struct Worker {
    /// What reports call this worker [default: HOST:PID]
    #[arg(long)]
    name: Option<String>,
    /// Exit after one run [default: wait for the next]
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    venue: VenueArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

impl Worker {
    pub fn run(self) -> Result<Verdict> {
        if !self.engine.report.is_empty() {
            return Err(Error::config("a worker writes no report", "Give --report to the coordinator"));
        }
        let config = self.cluster.config()?;
        let layout = self.engine.layout(&config, usize::MAX)?;
        let venue = self.venue.venue(&config)?;
        let host = || format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id());
        let name = self.name.unwrap_or_else(host);
        let mut worker = scenario::Worker::connect(name.clone(), config, &venue, layout, signals::catch()?)?;
        loop {
            tracing::info!("worker {} is waiting for a run in topic '{}'", Printable(&name), venue.topic);
            if !worker.serve()? || self.once {
                return Ok(Verdict::Good);
            }
        }
    }
}
