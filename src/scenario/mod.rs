//! A scenario: several topics, producers, consumer groups and phases, on one host or on many.

mod check;
mod driver_file;
mod fields;
#[cfg(test)]
mod file_tests;
mod load_fields;
mod phase_fields;
mod plan;
mod shape_fields;
mod workload_file;
mod yaml;

pub(crate) use driver_file::{Driver, Setting};
pub(crate) use plan::{GroupSpec, LoadSpec, Phase, PhaseKind, Scenario, Topics};
pub(crate) use workload_file::ScenarioFile;
