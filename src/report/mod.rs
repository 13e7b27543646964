//! The figures of a run, and their forms: rows of text, JSON and a page of HTML.

mod about;
mod chart;
pub(crate) mod comparison;
mod figures;
mod files;
mod html;
mod judgement;
mod marks;
mod measurements;
mod process;
mod run;
mod samples;
mod section;
pub(crate) mod summary;
#[cfg(test)]
mod tests;
pub(crate) mod units;
mod workload;

pub(crate) use about::{About, note_command_line};
pub(crate) use chart::{Chart, Series};
pub(crate) use files::{ReportFiles, first_error};
pub(crate) use html::{Contents, Figure, Row, Table};
pub(crate) use marks::MarkKind;
pub(crate) use measurements::Measurements;
pub(crate) use process::cpu_time;
pub(crate) use run::{CauseCount, Consumed, Percentiles, Produced, REPORT_VERSION, Replayed, Report, Verified};
pub(crate) use section::Section;
pub(crate) use workload::Workload;
