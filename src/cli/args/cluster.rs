//! Which cluster, and with which settings.

use std::env;
use std::path::PathBuf;

use clap::{Args, ValueHint};

use crate::config::Config;
use crate::error::{Error, Result};

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub(in crate::cli) struct ClusterArgs {
    /// The brokers to start from, separated by commas
    #[arg(short = 'b', long, value_name = "HOST:PORT")]
    pub bootstrap_server: Option<String>,
    /// A properties file, as the Java client or librdkafka reads it [default: $OMS_COMMAND_CONFIG]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    command_config: Option<PathBuf>,
    /// A client setting, such as linger.ms=10. May be repeated. Overrides OMS_LINGER_MS, which overrides the file
    #[arg(short = 'X', long = "command-property", value_name = "KEY=VALUE")]
    properties: Vec<String>,
}

impl ClusterArgs {
    pub fn is_given(&self) -> bool {
        self.bootstrap_server.is_some() || self.command_config.is_some() || !self.properties.is_empty()
    }

    pub fn config(&self) -> Result<Config> {
        let named = env::var_os("OMS_COMMAND_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        let mut config = self.command_config.clone().or(named).map_or(Ok(Config::default()), Config::from_file)?;
        let variables = env::vars_os().map(|(name, value)| (name.display().to_string(), value.display().to_string()));
        config.take_in_environment(variables)?;
        for property in &self.properties {
            // The text is not repeated: it may be a secret with a slip in it.
            let (key, value) = property
                .split_once('=')
                .ok_or_else(|| Error::config("a -X option has no '='", "Write it as -X KEY=VALUE"))?;
            config.take_in("-X", key.trim(), value)?;
        }
        if let Some(servers) = &self.bootstrap_server {
            config = config.set("bootstrap.servers", servers)?;
        }
        config.validate()?;
        config.warn_of_unused_security();
        Ok(config)
    }
}
