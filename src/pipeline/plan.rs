//! What a router is to do.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::errors_topic;
use crate::client::metadata::PartitionRef;
use crate::format::RecordFormat;

/// With the breaker's pauses, the last of these comes about eight seconds after the first.
const DEFAULT_ATTEMPTS: u32 = 11;

/// The same for every shard.
#[derive(Debug, Clone)]
pub(crate) struct RouterPlan {
    /// In the order of preference. There is at least one.
    pub inputs: Vec<Input>,
    /// One for each input, or none.
    pub weights: Vec<u32>,
    /// The outputs that are known beforehand, and must exist.
    pub outputs: Vec<String>,
    /// The topic that holds the state, if steps keep any.
    pub changelog: Option<String>,
    pub group: String,
    /// Tells this process from the group's others. By default, the host's name.
    pub instance: Option<String>,
    pub format: RecordFormat,
    /// How often the processor is called for one record that keeps failing transiently.
    pub attempts_max: u32,
    /// For a bounded run with one input, by partition: an offset that the group is not to pass. What follows it is read
    /// again by the next run, so the steps must know from their state what they have done.
    pub commit_limits: BTreeMap<i32, i64>,
}

#[derive(Debug, Clone)]
pub(crate) struct Input {
    pub topic: String,
    /// Without one, a failure stops the router.
    pub errors: Option<String>,
    /// The partitions for which the group had an offset at the start. `None` lets a router that finds its offsets gone
    /// start over.
    pub placed: Option<BTreeSet<i32>>,
    /// By partition: what `auto.offset.reset=latest` means, if that was settled before the shards started.
    pub latest: Option<Vec<i64>>,
}

impl Input {
    pub fn new(topic: &str) -> Self {
        Self { topic: topic.to_owned(), errors: Some(errors_topic(topic)), placed: None, latest: None }
    }
}

impl RouterPlan {
    pub fn new(input: &str, outputs: &[String], group: &str, instance: Option<&str>) -> Self {
        Self {
            inputs: vec![Input::new(input)],
            weights: Vec::new(),
            outputs: outputs.to_vec(),
            changelog: None,
            group: group.to_owned(),
            instance: instance.map(str::to_owned),
            format: RecordFormat::default(),
            attempts_max: DEFAULT_ATTEMPTS,
            commit_limits: BTreeMap::new(),
        }
    }

    /// For what deals with one input at a time: the first.
    pub fn input(&self) -> &Input {
        &self.inputs[0]
    }

    /// The same plan for each input alone.
    pub fn by_input(&self) -> impl Iterator<Item = Self> {
        self.inputs.iter().map(|input| Self { inputs: vec![input.clone()], weights: Vec::new(), ..self.clone() })
    }

    pub fn input_topics(&self) -> Vec<String> {
        self.inputs.iter().map(|input| input.topic.clone()).collect()
    }

    /// The known outputs and the error topics.
    pub fn written_topics(&self) -> Vec<String> {
        let mut errors = Vec::from_iter(self.inputs.iter().filter_map(|input| input.errors.as_ref()));
        errors.dedup();
        self.outputs.iter().chain(errors).cloned().collect()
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

/// A partition of an input, and an offset. Every router of a plan meets its inputs first, so they have the same refs.
pub(crate) type Spot = (PartitionRef, i64);

/// For the successor of a router that hung: how to keep from hanging on the same record for ever.
pub(crate) struct Probation {
    /// The records that earlier successors hung on. They go to the error topic.
    pub condemned: Vec<Spot>,
    /// Is told of each record before the processor is called for it, and of `None` after.
    pub note: Box<dyn Fn(Option<Spot>)>,
}
