//! A scenario: several topics, producers, consumer groups and phases, on one host or on many.

mod check;
mod coordinator;
mod driver_file;
mod fields;
#[cfg(test)]
mod file_tests;
mod host;
mod hosts;
mod load_fields;
mod phase_fields;
mod phases;
mod plan;
mod recorder;
mod report;
mod roles;
mod settings;
mod shape_fields;
mod topics;
mod workers;
mod workload_file;
mod yaml;

pub(crate) use coordinator::{Glimpse, Site, coordinate};
pub(crate) use plan::{GroupSpec, LoadSpec, Phase, PhaseKind, Scenario, Topics};
pub(crate) use roles::Roles;
pub(crate) use workers::{DEFAULT_TOPIC, Fleet, TIMEOUT_MAX, Venue, Worker};
pub(crate) use workload_file::ScenarioFile;
