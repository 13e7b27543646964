//! The figures of a run, and their forms: rows of text, JSON and a page of HTML.

mod chart;
mod figures;
mod files;
mod html;
mod process;
mod run;
pub(crate) mod summary;
pub(crate) mod units;

pub(crate) use chart::{Chart, Series};
pub(crate) use files::{ReportFiles, first_error};
pub(crate) use html::{Contents, Figure, Row};
pub(crate) use process::cpu_time;
pub(crate) use run::{CauseCount, Consumed, Percentiles, Produced, REPORT_VERSION, Replayed, Report, Verified};
