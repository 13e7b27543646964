//! Joins the client settings of a scenario's files with the user's own.

use super::driver_file::{Driver, Setting};
use crate::config::Config;
use crate::error::{Error, Printable, Result};

const TOKEN_COMMAND: &str = "sasl.oauthbearer.token.command";

impl Driver {
    /// `own`, with the files' settings wherever the user has chosen nothing.
    pub fn beneath(&self, own: &Config) -> Result<Config> {
        let mut config = own.clone();
        if self.has_file {
            // A driver file is written for the Java client, which compresses only if it is told to.
            config.take_in_beneath(own, "the driver file", "compression.type", "none")?;
        }
        for Setting { place, key, value } in self.common.iter().chain(&self.producer).chain(&self.consumer) {
            // Such files are passed around, and no one expects one to start a program.
            if key == TOKEN_COMMAND {
                let cause = format_args!("{place}: a scenario may not set {TOKEN_COMMAND}");
                return Err(Error::config(cause, "Give it with -X or --command-config"));
            }
            config.take_in_beneath(own, place, key, value)?;
        }
        for setting in &self.consumer {
            if self.producer.iter().any(|other| other.key == setting.key && other.value != setting.value) {
                let place = Printable(&setting.place);
                tracing::warn!("{place}: producerConfig has another value for this setting; this one holds for both");
            }
        }
        config.validate()?;
        Ok(config)
    }
}
