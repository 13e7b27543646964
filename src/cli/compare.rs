//! `oms-engine compare`

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clap::Args;

use super::Verdict;
use super::table::{Table, print};
use crate::error::{Error, Result};
use crate::report::comparison::{Allowance, Comparison, Saved};
use crate::report::summary::aligned;
use crate::report::{ReportFiles, first_error};

/// Compare two JSON reports, and fail if the second is worse by more than is allowed
#[derive(Args)]
pub(super) struct Compare {
    /// The baseline
    #[arg(value_name = "A.json")]
    baseline: PathBuf,
    /// The run that is judged
    #[arg(value_name = "B.json")]
    candidate: PathBuf,
    /// How much worse the rate, p50, p95 and p99 may be, or one figure such as p99.9=50%. May be repeated [default: 10%]
    #[arg(long, value_name = "[FIGURE=]PERCENT", value_delimiter = ',')]
    allow: Vec<Allowance>,
    /// Write the comparison to FILE.json, or with overlaid charts to FILE.html. May be repeated
    #[arg(long, value_name = "FILE")]
    report: Vec<PathBuf>,
}

impl Compare {
    pub fn run(self) -> Result<Verdict> {
        let is_input = |path: &&PathBuf| [&self.baseline, &self.candidate].iter().any(|input| are_same(path, input));
        if let Some(path) = self.report.iter().find(is_input) {
            let cause = format_args!("--report would overwrite '{}', which is to be compared", path.display());
            return Err(Error::config(cause, "Give it another name"));
        }
        let (files, (comparison, contents)) = ReportFiles::create(&self.report)?.after("compare", || {
            let a = Saved::read(&self.baseline)?;
            let b = Saved::read(&self.candidate)?;
            let comparison = Comparison::new(&a, &b, &self.allow)?;
            let contents = comparison.contents(&a, &b);
            Ok((comparison, contents))
        })?;
        let figures = table(&Comparison::FIGURE_HEADINGS, &comparison.figure_cells());
        let differences = table(&Comparison::DIFFERENCE_HEADINGS, &comparison.difference_cells());
        let printed = print(format_args!("{figures}{differences}{}\n", aligned(&contents.rows)));
        first_error(printed, files.write_with(&comparison, &contents))?;
        Ok(if comparison.ok { Verdict::Good } else { Verdict::Bad })
    }
}

/// With an empty line after it. Without rows, nothing.
fn table(headings: &[&str], rows: &[Vec<String>]) -> String {
    let mut table = Table::new(headings);
    for cells in rows {
        table.row(&Vec::from_iter(cells.iter().map(|cell| cell as _)));
    }
    if rows.is_empty() { String::new() } else { format!("{table}\n") }
}

/// Under whatever names.
fn are_same(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    one == other || identity(one).is_some_and(|found| identity(other) == Some(found))
}
