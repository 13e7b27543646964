//! Integration tests, in one binary so that they are linked once.

mod audit;
mod chaos;
mod cluster_tools;
mod codecs;
mod commands;
mod containers;
mod errors;
mod flow;
mod handles;
mod limits;
mod load;
mod metrics;
mod reading;
mod refusals;
mod routing;
mod rules;
mod security;
mod settings;
mod standard_streams;
mod starting;
mod support;
mod topology;
mod traps;
mod tuning;
mod waiting;
