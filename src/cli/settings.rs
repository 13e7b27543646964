//! `oms-engine config`

use std::io::{self, Write};

use clap::Args;

use super::Verdict;
use super::args::ClusterArgs;
use crate::error::{Error, ErrorKind, Printable, Result};

/// Check the client settings, and print those in effect, with secrets hidden
#[derive(Args)]
pub(super) struct Settings {
    #[command(flatten)]
    cluster: ClusterArgs,
}

impl Settings {
    pub fn run(self) -> Result<Verdict> {
        let config = self.cluster.config()?;
        config.validate_transactions()?;
        config.validate_membership()?;
        let settings = config.effective();
        let lines = settings.iter().map(|(key, value)| format!("{key}={}\n", Printable(value)));
        print(String::from_iter(lines).as_bytes())
    }
}

/// Writes a command's whole output. A reader that has seen enough is no failure.
pub(super) fn print(output: &[u8]) -> Result<Verdict> {
    match io::stdout().write_all(output) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorKind::Host, format_args!("cannot write the output: {error}"), "Check where it goes"))
        }
        _ => Ok(Verdict::Good),
    }
}
