//! The topics, and the sum of the memory that their logs take.

use std::collections::BTreeMap;

use oms_protocol::batch::Batch;
use oms_protocol::code::Code;
use uuid::Uuid;

use super::log::Log;
use super::topic_config::TopicConfig;

const TOPICS_MAX: usize = 4096;
/// Over all topics.
pub(crate) const PARTITIONS_MAX: usize = 65_536;
const NAME_BYTES_MAX: usize = 249;

/// A partition, under its topic's id: a topic made again with the same name inherits nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PartitionId {
    pub topic: Uuid,
    pub index: i32,
}

#[derive(Debug)]
pub(super) struct Topic {
    pub id: Uuid,
    pub name: String,
    pub config: TopicConfig,
    pub logs: Vec<Log>,
}

impl Topic {
    /// Whether it has the name of a topic that only Kafka's coordinators may write to.
    pub fn is_internal(&self) -> bool {
        matches!(self.name.as_str(), "__consumer_offsets" | "__transaction_state" | "__share_group_state")
    }

    pub fn log(&self, index: i32) -> Result<&Log, Code> {
        self.logs.get(index as usize).ok_or(Code::UnknownTopicOrPartition)
    }
}

#[derive(Debug, Default)]
pub(super) struct Topics {
    by_id: BTreeMap<Uuid, Topic>,
    ids: BTreeMap<String, Uuid>,
    nodes: i32,
    discard: bool,
    partitions: usize,
    memory_bytes: usize,
    arrivals: u64,
    changed: bool,
}

pub(super) fn check_name(name: &str) -> Result<(), Code> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let is_valid = !matches!(name, "" | "." | "..") && name.len() <= NAME_BYTES_MAX && name.bytes().all(is_legal);
    if is_valid { Ok(()) } else { Err(Code::InvalidTopicException) }
}

impl Topics {
    pub fn new(nodes: i32, discard: bool) -> Self {
        Self { nodes, discard, ..Self::default() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Topic> {
        self.by_id.values()
    }

    pub fn named(&self, name: &str) -> Result<&Topic, Code> {
        self.ids.get(name).and_then(|id| self.by_id.get(id)).ok_or(Code::UnknownTopicOrPartition)
    }

    pub fn with_id(&self, id: Uuid) -> Result<&Topic, Code> {
        self.by_id.get(&id).ok_or(Code::UnknownTopicId)
    }

    /// Finds a partition that exists.
    pub fn resolve(&self, name: &str, index: i32) -> Result<PartitionId, Code> {
        let topic = self.named(name)?;
        topic.log(index).map(|_| PartitionId { topic: topic.id, index })
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// Whether a reader might see something new since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    /// Checks that a topic could be created.
    pub fn check_new(&self, name: &str, partitions: i32) -> Result<(), Code> {
        check_name(name)?;
        if self.ids.contains_key(name) {
            Err(Code::TopicAlreadyExists)
        } else if self.ids.len() >= TOPICS_MAX {
            Err(Code::PolicyViolation)
        } else {
            self.check_room(partitions)
        }
    }

    /// Checks that so many more partitions could be made.
    pub fn check_room(&self, partitions: i32) -> Result<(), Code> {
        if partitions < 1 {
            Err(Code::InvalidPartitions)
        } else if self.partitions + partitions as usize > PARTITIONS_MAX {
            Err(Code::PolicyViolation)
        } else {
            Ok(())
        }
    }

    pub fn create(&mut self, id: Uuid, name: &str, partitions: i32, config: TopicConfig) -> Result<(), Code> {
        self.check_new(name, partitions)?;
        self.ids.insert(name.to_owned(), id);
        self.by_id.insert(id, Topic { id, name: name.to_owned(), config, logs: Vec::new() });
        self.add_partitions(id, partitions);
        Ok(())
    }

    /// Partition `n` starts out on node `n % nodes + 1`.
    pub fn add_partitions(&mut self, id: Uuid, count: i32) {
        let Some(topic) = self.by_id.get_mut(&id) else { return };
        let first = topic.logs.len() as i32;
        topic.logs.extend((first..first + count).map(|index| Log::new(index % self.nodes + 1)));
        self.partitions += count as usize;
    }

    pub fn configure(&mut self, id: Uuid, config: TopicConfig) {
        self.by_id.entry(id).and_modify(|topic| topic.config = config);
    }

    pub fn delete(&mut self, name: &str) -> Result<Uuid, Code> {
        let topic = self.ids.remove(name).and_then(|id| self.by_id.remove(&id)).ok_or(Code::UnknownTopicOrPartition)?;
        self.partitions -= topic.logs.len();
        self.memory_bytes -= topic.logs.iter().map(Log::memory_bytes).sum::<usize>();
        self.changed = true;
        Ok(topic.id)
    }

    /// The only way to change a log, which keeps the sum of memory true.
    pub fn update<T>(&mut self, partition: PartitionId, change: impl FnOnce(&mut Log) -> T) -> Result<T, Code> {
        let log = self.by_id.get_mut(&partition.topic).and_then(|topic| topic.logs.get_mut(partition.index as usize));
        let log = log.ok_or(Code::UnknownTopicOrPartition)?;
        self.memory_bytes -= log.memory_bytes();
        let outcome = change(log);
        self.memory_bytes += log.memory_bytes();
        Ok(outcome)
    }

    /// Appends a checked batch, and returns its base offset.
    pub fn append(&mut self, partition: PartitionId, batch: &Batch<'_>) -> Result<i64, Code> {
        self.arrivals += 1;
        self.changed = true;
        let arrival = (!self.discard).then_some(self.arrivals);
        self.update(partition, |log| log.append(batch, arrival))
    }
}
