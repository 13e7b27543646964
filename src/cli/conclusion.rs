//! How a command that has a report ends, early or late.

use serde_json::json;

use super::terminal::say;
use super::{Verdict, advice};
use crate::error::{Error, Result};
use crate::report::{REPORT_VERSION, Report, ReportFiles, first_error, summary};

impl Report {
    /// Prints the summary, writes the files, and gives the command's result.
    pub(super) fn conclude(mut self, files: ReportFiles, failure: Option<Error>) -> Result<Verdict> {
        self.ok = failure.is_none() && self.is_clean() && self.holds_slos();
        self.error = failure.as_ref().map(|error| advice::with_flags(error).to_string());
        let contents = summary::contents(&self);
        say(format_args!("\n{}", summary::aligned(&contents.rows)));
        let written = files.write_with(&self, &contents);
        first_error(failure.map_or(Ok(()), Err), written)?;
        Ok(if self.ok { Verdict::Good } else { Verdict::Bad })
    }
}

impl ReportFiles {
    /// Runs the checks before a run. If they fail, the reports say so, and are not left empty.
    pub(super) fn after<T>(self, command: &'static str, checks: impl FnOnce() -> Result<T>) -> Result<(Self, T)> {
        match checks() {
            Ok(result) => Ok((self, result)),
            Err(error) => {
                let words = advice::with_flags(&error).to_string();
                let report =
                    json!({ "report_version": REPORT_VERSION, "command": command, "ok": false, "error": words });
                let written = self.write(&report);
                first_error(Err(error), written)
            }
        }
    }
}
