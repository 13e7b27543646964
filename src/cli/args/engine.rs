//! Where the shards run, and where their figures go.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, ValueEnum};

use crate::cli::broker::parse_listen;
use crate::config::Config;
use crate::driver::Driver;
use crate::engine::{CoreList, Layout, MetricsServer, allowed_cores};
use crate::error::{Error, Result};

const SHARDS_MAX: usize = 4096;

#[derive(Args)]
#[command(next_help_heading = "Engine")]
pub(in crate::cli) struct EngineArgs {
    /// The cores to run on, as for taskset -c [default: all that this process may use]
    #[arg(long, value_name = "LIST")]
    cores: Option<CoreList>,
    /// How many shards share each core
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    shards_per_core: u16,
    /// How shards move their bytes. auto is the setting io.driver, $OMS_DRIVER, or else the fastest that the host allows
    #[arg(long, value_enum, default_value_t = DriverName::Auto)]
    driver: DriverName,
    /// Serve /metrics, /healthz and /readyz at HOST:PORT. A port alone is on loopback
    #[arg(long, value_name = "ADDR", value_parser = parse_listen)]
    metrics_listen: Option<SocketAddr>,
    /// Write the figures of the run to FILE.json or FILE.html. May be repeated
    #[arg(long, value_name = "FILE")]
    pub report: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum DriverName {
    Auto,
    IoUring,
    Glommio,
    Epoll,
}

impl EngineArgs {
    /// At most `shards_max` shards, for work that cannot use more.
    pub fn layout(&self, config: &Config, shards_max: usize) -> Result<Layout> {
        let allowed = allowed_cores();
        let CoreList(cores) = self.cores.as_ref().unwrap_or(&allowed).within(&allowed)?;
        let shards = (cores.len() * usize::from(self.shards_per_core)).min(shards_max);
        if shards > SHARDS_MAX {
            return Err(Error::config(
                format_args!("{shards} shards are more than the limit of {SHARDS_MAX}"),
                "Lower --shards-per-core",
            ));
        }
        let wish = match self.driver {
            DriverName::Auto => Driver::of_setting(config),
            DriverName::IoUring => Some(Driver::IoUring),
            DriverName::Glommio => Some(Driver::Glommio),
            DriverName::Epoll => Some(Driver::Epoll),
        };
        let metrics = self.metrics_listen.map(MetricsServer::bind).transpose()?.map(Arc::new);
        metrics.iter().for_each(|server| tracing::info!("metrics are at http://{}/metrics", server.address()));
        Ok(Layout {
            cores: cores.into_iter().cycle().take(shards).collect(),
            driver: Driver::choose(wish, shards)?,
            metrics,
        })
    }
}
