//! `oms-engine manual`

use std::path::PathBuf;

use clap::{Args, ValueHint};

use super::Verdict;
use crate::error::{Error, ErrorKind, Result};

/// Write a manual page for each command
#[derive(Args)]
pub(super) struct Manual {
    /// Where the pages go. It is created if it is missing
    #[arg(value_hint = ValueHint::DirPath)]
    folder: PathBuf,
}

impl Manual {
    pub fn run(self, root: &clap::Command) -> Result<Verdict> {
        let written =
            std::fs::create_dir_all(&self.folder).and_then(|()| clap_mangen::generate_to(root.clone(), &self.folder));
        written.map(|()| Verdict::Good).map_err(|error| {
            let cause = format_args!("cannot write to '{}': {error}", self.folder.display());
            Error::new(ErrorKind::Host, cause, "Check the folder, and its permissions and space")
        })
    }
}
