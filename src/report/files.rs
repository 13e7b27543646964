//! The files that a report is written to, as JSON or as a page.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::html::{self, Contents};
use crate::error::{Error, ErrorKind, Result};

/// Opened before the run, so that a wrong path does not cost its figures.
pub(crate) struct ReportFiles(Vec<(PathBuf, File)>);

impl ReportFiles {
    /// If one of them cannot be opened, all are left as they were.
    pub fn create(paths: &[PathBuf]) -> Result<Self> {
        let new_paths = Vec::from_iter(paths.iter().filter(|path| path.symlink_metadata().is_err()));
        let files = paths.iter().map(|path| Ok((path.clone(), open(path)?))).collect::<Result<Vec<_>>>();
        let files = files.inspect_err(|_| new_paths.iter().for_each(|path| drop(fs::remove_file(path))))?;
        for (_, file) in &files {
            // An earlier run's report must not pass for this one's. A pipe or a device has no length to set.
            let _ = file.set_len(0);
        }
        Ok(Self(files))
    }

    pub fn write(self, report: &impl Serialize) -> Result<()> {
        self.write_with(report, &Contents::default())
    }

    /// Writes every file that can be written. `contents` are for the HTML reports.
    pub fn write_with(self, report: &impl Serialize, contents: &Contents) -> Result<()> {
        const PLAIN: &str = "a report has only strings for keys";
        let results = self.0.into_iter().map(|(path, mut file)| {
            let text = if has_extension(&path, "html") {
                html::page(&serde_json::to_value(report).expect(PLAIN), contents)
            } else {
                crate::printable::json_pretty(report) + "\n"
            };
            file.write_all(text.as_bytes()).map_err(|error| Error::unwritable_report(ErrorKind::Host, &path, error))
        });
        results.fold(Ok(()), first_error)
    }
}

fn open(path: &Path) -> Result<File> {
    if !has_extension(path, "json") && !has_extension(path, "html") {
        let cause = format_args!("the kind of report '{}' is not known", path.display());
        return Err(Error::config(cause, "End its name in .json or .html"));
    }
    let file = File::options().write(true).create(true).truncate(false).open(path);
    file.map_err(|error| Error::unwritable_report(ErrorKind::Config, path, error))
}

/// If both have failed, the second's error is logged, so that neither hides the other.
pub(crate) fn first_error<T>(first: Result<T>, second: Result<()>) -> Result<T> {
    if let (Err(_), Err(error)) = (&first, &second) {
        tracing::error!("{error}");
    }
    first.and_then(|value| second.map(|()| value))
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}
