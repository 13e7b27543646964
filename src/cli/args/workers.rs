//! Where a coordinator and its workers meet, and how many take part.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueHint};

use super::{parse_duration, parse_topic};
use crate::config::Config;
use crate::engine::Layout;
use crate::error::{Error, Result};
use crate::scenario::{DEFAULT_TOPIC, Fleet, Site, TIMEOUT_MAX, Venue};

const TIMEOUT_MIN: Duration = Duration::from_secs(2);

#[derive(Args)]
#[command(next_help_heading = "Workers")]
pub(in crate::cli) struct VenueArgs {
    /// The topic through which a coordinator and its workers meet. It is created if it is missing
    #[arg(long, value_name = "TOPIC", default_value = DEFAULT_TOPIC, value_parser = parse_topic)]
    workers_topic: String,
    /// The brokers of another cluster for that topic [default: the tested cluster]
    #[arg(long, value_name = "HOST:PORT")]
    workers_bootstrap_server: Option<String>,
    /// A properties file for that other cluster. The tested cluster's settings do not apply to it
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    workers_command_config: Option<PathBuf>,
}

impl VenueArgs {
    pub fn venue(&self, tested: &Config) -> Result<Venue> {
        let config = match (&self.workers_command_config, &self.workers_bootstrap_server) {
            (None, None) => tested.clone(),
            (None, Some(servers)) => Config::new(servers)?,
            (Some(file), None) => Config::from_file(file)?,
            (Some(file), Some(servers)) => Config::from_file(file)?.set("bootstrap.servers", servers)?,
        };
        Ok(Venue { config, topic: self.workers_topic.clone() })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Workers")]
pub(in crate::cli) struct WorkersArgs {
    /// Have N processes of `oms-engine worker` do the work, in place of this one
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1_000))]
    workers: Option<u16>,
    /// How long workers are waited for, and after how long a silence a worker or the coordinator counts as gone
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    worker_timeout: Duration,
    #[command(flatten)]
    venue: VenueArgs,
}

impl WorkersArgs {
    pub fn is_given(&self) -> bool {
        self.workers.is_some()
    }

    pub fn site(&self, config: &Config, layout: Layout) -> Result<Site> {
        let Some(count) = self.workers else { return Ok(Site::Here(layout)) };
        if !(TIMEOUT_MIN..=TIMEOUT_MAX).contains(&self.worker_timeout) {
            return Err(Error::config("--worker-timeout is out of range", "Name a time from 2s to 10m"));
        }
        Ok(Site::Workers(Box::new(Fleet::open(&self.venue.venue(config)?, count.into(), self.worker_timeout)?)))
    }
}
