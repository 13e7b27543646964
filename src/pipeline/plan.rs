//! What a router is to do.

use std::collections::BTreeSet;
use std::time::Duration;

use super::errors_topic;
use crate::format::RecordFormat;

/// With the breaker's pauses, the last of these comes about eight seconds after the first.
const DEFAULT_ATTEMPTS: u32 = 11;

/// The same for every shard.
#[derive(Debug, Clone)]
pub(crate) struct RouterPlan {
    pub input: String,
    /// The outputs that are known beforehand, and must exist.
    pub outputs: Vec<String>,
    /// Without one, a failure stops the router.
    pub errors: Option<String>,
    pub group: String,
    /// Tells this process from the group's others. By default, the host's name.
    pub instance: Option<String>,
    pub format: RecordFormat,
    /// How often the processor is called for one record that keeps failing transiently.
    pub attempts_max: u32,
    /// The partitions for which the group had an offset at the start. `None` lets a router that finds its offsets gone
    /// start over.
    pub placed: Option<BTreeSet<i32>>,
    /// By partition: what `auto.offset.reset=latest` means, if that was settled before the shards started.
    pub latest: Option<Vec<i64>>,
}

impl RouterPlan {
    pub fn new(input: &str, outputs: &[String], group: &str, instance: Option<&str>) -> Self {
        Self {
            input: input.to_owned(),
            outputs: outputs.to_vec(),
            errors: Some(errors_topic(input)),
            group: group.to_owned(),
            instance: instance.map(str::to_owned),
            format: RecordFormat::default(),
            attempts_max: DEFAULT_ATTEMPTS,
            placed: None,
            latest: None,
        }
    }

    /// The known outputs and the error topic.
    pub fn written_topics(&self) -> Vec<String> {
        self.outputs.iter().chain(&self.errors).cloned().collect()
    }
}

/// What the cluster knows one shard by. Its successors, here or in a later process, have the same.
#[derive(Debug, Clone)]
pub(crate) struct RouterIds {
    /// The static member id.
    pub member: String,
    pub transactional: String,
}

/// What is one router's own.
pub(crate) struct RouterShard {
    pub ids: RouterIds,
    pub probation: Option<Probation>,
    /// A cheap clock, read between the calls of a processor that may block.
    pub stopwatch: fn() -> Duration,
}

/// A partition of the input, and an offset.
pub(crate) type Spot = (i32, i64);

/// For the successor of a router that hung: how to keep from hanging on the same record for ever.
pub(crate) struct Probation {
    /// The records that earlier successors hung on. They go to the error topic.
    pub condemned: Vec<Spot>,
    /// Is told of each record before the processor is called for it, and of `None` after.
    pub note: Box<dyn Fn(Option<Spot>)>,
}
