//! A topology in a simulated world: its topics, its routers, and what goes in and comes out.

use std::collections::BTreeMap;
use std::time::Duration;

use oms_protocol::batch::NewRecord;
use oms_protocol::partitioner::partition_for_key;
use oms_protocol::wire::Encode;

use super::committed::{Committed, CommittedRecord};
use super::scheduler::VirtualScheduler;
use super::store::Disk;
use crate::api::{Assembly, Setup, Topology};
use crate::client::metadata::check_topic_name;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::format::{Encoder, Record, Sink};
use crate::pipeline::state::Storage;
use crate::pipeline::{Router, RouterIds, RouterPlan, RouterShard};
use crate::registry::{self, Caller};
use crate::sim::log::log;
use crate::sim::{Pid, World};
use crate::stats::Count;

pub(super) const LOOK_INTERVAL: Duration = Duration::from_millis(50);
const TOMBSTONE_RETENTION: Duration = Duration::MAX;

pub(super) struct Bench {
    pub world: World,
    pub partitions: i32,
    plan: RouterPlan,
    assembly: Assembly,
    config: Config,
    /// All that have been started.
    routers: Vec<Pid>,
    outputs: Vec<String>,
    /// Just past the last record in each of the inputs' partitions.
    ends: BTreeMap<(String, i32), i64>,
    /// How many records have been handed back, of each of the outputs' partitions.
    taken: BTreeMap<(String, i32), usize>,
    encoder: Encoder,
    written: u64,
}

impl Bench {
    pub fn new(mut world: World, topology: &Topology, partitions: i32, settings: &[(String, String)]) -> Result<Self> {
        let config = settings.iter().try_fold(world.config(""), |config, (key, value)| config.set(key, value))?;
        topology.check(&config)?;
        let plan = RouterPlan {
            format: registry::attach(&topology.plan.format, &config, Caller::Patient)?,
            ..topology.plan.clone()
        };
        let mut outputs = plan.written_topics();
        outputs.sort_unstable();
        outputs.dedup();
        for topic in plan.input_topics().iter().chain(&outputs).chain(&plan.changelog) {
            check_topic_name(topic)?;
            world.cluster.create_topic(topic, partitions);
        }
        Ok(Self {
            world,
            partitions,
            plan,
            assembly: topology.assemble(&Setup { shards: 1, has_threads: false })?,
            config: topology.adapt(&config),
            routers: Vec::new(),
            outputs,
            ends: BTreeMap::new(),
            taken: BTreeMap::new(),
            encoder: Encoder::default(),
            written: 0,
        })
    }

    pub fn topics(&self) -> Vec<String> {
        self.plan.input_topics().into_iter().chain(self.outputs.clone()).chain(self.plan.changelog.clone()).collect()
    }

    pub fn start_router(&mut self, id: &str, disk: &Disk, call_latency_max: Duration) -> Pid {
        let storage = Storage { stores: Box::new(disk.clone()), tombstone_retention: TOMBSTONE_RETENTION };
        let steps = self.assembly.steps(Box::new(VirtualScheduler::new(call_latency_max)), Some(storage));
        let ids = RouterIds { member: id.into(), transactional: id.into() };
        let shard = RouterShard { ids, probation: None, stopwatch: || Duration::ZERO };
        let pid = self.world.spawn(self.config.clone(), |client| Router::new(client, &self.plan, shard, steps));
        self.routers.push(pid);
        pid
    }

    pub fn write(&mut self, record: &Record<'_>) -> Result<()> {
        record.check()?;
        self.written += 1;
        let by_key = record.key.map(|key| partition_for_key(key, self.partitions as _) as i32);
        let index = record.partition.or(by_key).unwrap_or((self.written % self.partitions as u64) as i32);
        if self.plan.inputs.iter().all(|input| input.topic != record.topic) || !(0..self.partitions).contains(&index) {
            let cause = format_args!("{}-{index} is no partition of the topology's inputs", record.topic);
            return Err(Error::new(ErrorKind::Input, cause, "Name one that is"));
        }
        let timestamp_ms = record.timestamp_ms.unwrap_or(self.world.now().millis());
        let end = self.world.cluster.extent(record.topic, index).map_or(0, |extent| extent.end_offset);
        self.encoder.encode(record, timestamp_ms, Append { world: &mut self.world, topic: record.topic, index });
        self.ends.insert((record.topic.to_owned(), index), end + 1);
        Ok(())
    }

    /// Whether the group has committed every record that has been written.
    pub fn is_done(&self) -> bool {
        let committed = self.world.cluster.committed_offsets(&self.plan.group);
        let is_stable = |topic: &String| {
            let mut extents = (0..self.partitions).filter_map(|index| self.world.cluster.extent(topic, index));
            extents.all(|extent| extent.last_stable_offset == extent.end_offset)
        };
        self.ends.iter().all(|(at, end)| committed.get(at).is_some_and(|offset| offset >= end))
            && self.outputs.iter().all(is_stable)
    }

    /// The error of a run that has not ended within `patience`.
    pub fn stuck(&self, patience: Duration) -> Error {
        let error = Error::new(
            ErrorKind::TimedOut,
            format_args!("the input was not processed within {patience:?} of virtual time"),
            "Check the steps",
        );
        let live = self.routers.iter().filter(|pid| !self.world.has_ended(**pid));
        let waiting = live.filter_map(|pid| self.world.longest_wait(*pid)).min_by_key(|waiting| waiting.since);
        waiting.map_or(error.clone(), |waiting| waiting.explain(&error, self.world.now()))
    }

    /// What has been committed since the last call.
    pub fn take_committed(&mut self) -> Committed {
        let aborts = self.routers.iter().map(|pid| self.world.stats(*pid)[Count::TransactionsAborted]).sum();
        let mut committed = Committed { aborts, ..Committed::default() };
        for (topic, partition) in
            self.outputs.iter().flat_map(|topic| (0..self.partitions).map(move |index| (topic, index)))
        {
            let all = log(&self.world.cluster, topic, partition).committed;
            let taken = self.taken.insert((topic.clone(), partition), all.len()).unwrap_or(0);
            for record in all.into_iter().skip(taken) {
                committed.by_topic.entry(topic.clone()).or_default().push(CommittedRecord {
                    partition,
                    timestamp_ms: record.timestamp_ms,
                    key: record.key,
                    value: record.value,
                    headers: record.headers,
                });
            }
        }
        committed
    }
}

/// Writes a record straight into a log.
struct Append<'a> {
    world: &'a mut World,
    topic: &'a str,
    index: i32,
}

impl Sink for Append<'_> {
    fn take(self, record: &NewRecord<'_, impl Encode>) {
        self.world.cluster.write(self.topic, self.index, record);
    }
}
