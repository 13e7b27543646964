//! What a scenario asks for, as plain data. Workers get it whole, so it names no file and holds no setting.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::workload::{Schedule, Shape};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Scenario {
    pub name: String,
    /// They run side by side. There is at least one, and no two have the same name.
    pub loads: Vec<LoadSpec>,
    /// One after another. There is at least one that is no warm-up, and warm-ups come first.
    pub phases: Vec<Phase>,
}

/// Topics that are written and read alike.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct LoadSpec {
    /// It goes into the names of topics and groups.
    pub name: String,
    pub topics: Topics,
    pub producers_per_topic: usize,
    /// Over all its topics. `None` is the highest rate at which latency stays low.
    pub rate: Option<Schedule>,
    pub shape: Shape,
    /// Each reads every record. No two have the same name.
    pub groups: Vec<GroupSpec>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Topics {
    /// The run creates them, and deletes them.
    New { count: usize, partitions: u32, replicas: Option<u16>, configs: Vec<(String, String)> },
    /// The user's own, which are never deleted.
    Existing(Vec<String>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GroupSpec {
    pub name: String,
    pub consumers_per_topic: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Phase {
    pub name: String,
    pub kind: PhaseKind,
    /// By load, or empty. A rate here takes the place of the load's own, which must not be `None`.
    pub rates: Vec<Option<Schedule>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum PhaseKind {
    /// It is left out of rates and latencies.
    Warmup(Duration),
    Timed(Duration),
    /// Consumers pause until they have this many bytes to read, summed over the groups.
    Backlog {
        bytes: u64,
    },
    /// It lasts until this part of the last backlog, above 0 and up to 1, has been read.
    Drain {
        ratio: f64,
    },
}

impl Topics {
    pub fn count(&self) -> usize {
        match self {
            Self::New { count, .. } => *count,
            Self::Existing(names) => names.len(),
        }
    }
}
