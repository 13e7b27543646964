//! A test's own topic, and the group of the same name: what the engine, the judge and the cluster do with them.

use std::fmt;

use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use oms_protocol::code::Code;
use serde_json::{Value, json};

use super::admin::{self, Coordinated, ask, patiently, text};
use super::judge::{self, Record};
use super::{Finished, Running, engine, one_core, unique, wait_until};

const READ_UNCOMMITTED: i8 = 0;
const READ_COMMITTED: i8 = 1;

/// It is deleted when dropped.
pub struct Topic {
    pub name: String,
    pub brokers: String,
    pub partitions: usize,
    /// High, normal, low and errors, for a topic that is routed.
    pub outputs: Vec<Topic>,
}

impl Topic {
    pub fn new(brokers: &str, partitions: usize) -> Self {
        Self::configured(brokers, partitions, "")
    }

    /// With settings such as `cleanup.policy=compact`, separated by spaces.
    pub fn configured(brokers: &str, partitions: usize, settings: &str) -> Self {
        Self::named(&unique("test"), brokers, partitions, settings)
    }

    /// With the topics that a router writes to.
    pub fn routed(brokers: &str, partitions: usize) -> Self {
        let mut input = Self::new(brokers, partitions);
        let output = |route| Self::named(&format!("{input}.{route}"), brokers, partitions, "");
        input.outputs = ["high", "normal", "low", "errors"].map(output).into();
        input
    }

    pub fn named(name: &str, brokers: &str, partitions: usize, settings: &str) -> Self {
        let shape = CreatableTopic::default().with_num_partitions(partitions as i32).with_replication_factor(-1);
        Self { name: name.into(), brokers: brokers.into(), partitions, outputs: Vec::new() }.create(shape, settings)
    }

    /// With one partition on these nodes, the first of which leads.
    pub fn placed(brokers: &str, nodes: &[i32], settings: &str) -> Self {
        let replicas =
            CreatableReplicaAssignment::default().with_broker_ids(nodes.iter().map(|id| BrokerId(*id)).collect());
        let shape = CreatableTopic::default().with_num_partitions(-1).with_replication_factor(-1);
        Self { name: unique("test"), brokers: brokers.into(), partitions: 1, outputs: Vec::new() }
            .create(shape.with_assignments(vec![replicas]), settings)
    }

    /// Deletes it, and makes an empty one of the same name.
    pub fn recreate(self) -> Self {
        let name = self.name.clone();
        let brokers = self.brokers.clone();
        let partitions = self.partitions;
        self.delete();
        Self::named(&name, &brokers, partitions, "")
    }

    /// Returns once it is gone.
    pub fn delete(self) {
        let name = self.name.clone();
        let brokers = self.brokers.clone();
        drop(self);
        wait_until("the topic is gone", || !admin::topic_names(&brokers).contains(&name));
    }

    fn create(self, shape: CreatableTopic, settings: &str) -> Self {
        let settings = settings.split_whitespace().map(|setting| setting.split_once('=').unwrap());
        let configs = settings
            .map(|(key, value)| CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value))));
        let topic = shape.with_name(text(&self.name)).with_configs(configs.collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000);
        // With ZooKeeper only the controller takes this, and a name stays taken for a moment after its topic is gone.
        let not_yet = [Code::NotController, Code::TopicAlreadyExists].map(|code| code.code());
        let created = patiently("the controller takes the name", || {
            let replies = self.brokers.split(',').filter_map(|broker| ask(broker, 5, &request));
            replies.flat_map(|reply| reply.topics).find(|topic| !not_yet.contains(&topic.error_code))
        });
        assert_eq!(created.error_code, 0, "{:?}", created.error_message);
        self.ends();
        self
    }

    /// Where each partition ends, open transactions included. Waits until each has a leader that serves it.
    pub fn ends(&self) -> Vec<i64> {
        self.latest_offsets(READ_UNCOMMITTED)
    }

    /// Waits until no transaction is open. Markers are written only after a commit has been answered.
    pub fn await_markers(&self) {
        wait_until("no transaction is open", || self.latest_offsets(READ_COMMITTED) == self.ends());
    }

    fn latest_offsets(&self, isolation: i8) -> Vec<i64> {
        patiently("every partition is served", || {
            let cluster = admin::metadata(&self.brokers, Some(&self.name));
            let mut ends = vec![None; self.partitions];
            for broker in &cluster.brokers {
                let led = cluster.topics[0].partitions.iter().filter(|partition| partition.leader_id == broker.node_id);
                let latest = ListOffsetsPartition::default().with_timestamp(-1);
                let partitions = led.map(|led| latest.clone().with_partition_index(led.partition_index)).collect();
                let topic = ListOffsetsTopic::default().with_name(text(&self.name)).with_partitions(partitions);
                let request = ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic]);
                let address = format!("{}:{}", broker.host, broker.port);
                let reply = ask(&address, 5, &request.with_isolation_level(isolation)).unwrap_or_default();
                for listed in reply.topics.iter().flat_map(|topic| &topic.partitions) {
                    ends[listed.partition_index as usize] = (listed.error_code == 0).then_some(listed.offset);
                }
            }
            ends.into_iter().collect()
        })
    }

    /// How many offsets are in use, over all partitions.
    pub fn size(&self) -> u64 {
        self.ends().iter().sum::<i64>() as u64
    }

    /// How many offsets are in use in the outputs, committed or not.
    pub fn outputs_size(&self) -> u64 {
        self.outputs.iter().map(Self::size).sum()
    }

    fn ask_coordinator<R: Request>(&self, version: i16, request: &R) -> Option<R::Response> {
        ask(&admin::coordinator(&self.brokers, Coordinated::Group, &self.name).1, version, request)
    }

    /// The sum of the group's committed offsets.
    pub fn committed(&self) -> u64 {
        let partitions = (0..self.partitions as i32).collect();
        let topic = OffsetFetchRequestTopic::default().with_name(text(&self.name)).with_partition_indexes(partitions);
        let request = OffsetFetchRequest::default().with_group_id(text(&self.name)).with_topics(Some(vec![topic]));
        let reply = patiently("the group's offsets are known", || {
            self.ask_coordinator(7, &request).filter(|reply| reply.error_code == 0)
        });
        let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
        partitions.map(|partition| partition.committed_offset.max(0) as u64).sum()
    }

    /// How many members the group has. Nothing during a rebalance.
    pub fn members(&self) -> Option<usize> {
        let request = DescribeGroupsRequest::default().with_groups(vec![text(&self.name)]);
        let group = self.ask_coordinator(5, &request)?.groups.remove(0);
        ["Stable", "Empty"].contains(&&*group.group_state).then_some(group.members.len())
    }

    /// Completes an engine's command line, for one shard and with a report. `{t}` stands for this topic's name.
    pub fn arguments(&self, brokers: &str, command: &str) -> String {
        let subject = match command.split(' ').next().unwrap() {
            "produce" | "consume" => "--topic {t}",
            "route" => "--from {t} --group {t}",
            _ => "--from {t}",
        };
        format!("{command} {subject} -b {brokers} {} --report {{report}}", one_core()).replace("{t}", &self.name)
    }

    /// Starts a command of the engine on this topic.
    pub fn run(&self, command: &str) -> Running {
        self.run_via(&self.brokers, command)
    }

    /// Like [`run`](Self::run), at another address, such as a proxy's.
    pub fn run_via(&self, brokers: &str, command: &str) -> Running {
        engine(&self.arguments(brokers, command))
    }

    /// Has the engine add small messages, in small batches, to every partition.
    pub fn fill(&self, messages: u64) -> Finished {
        self.run(&format!("produce --num-records {messages} --record-size 20 --keys 1000 -X batch.size=2048")).exits(0)
    }

    /// Has Java write records, or steer transactions, given in the judge's form.
    pub fn java_writes(&self, options: &str, lines: impl IntoIterator<Item = Value>) -> Vec<Record> {
        let addressed = lines.into_iter().map(|mut line| {
            line["topic"] = json!(self.name);
            format!("{line}\n")
        });
        judge::run(&format!("write -b {} {options}", self.brokers), &addressed.collect::<String>())
    }

    /// The committed records as Java reads them, by partition and offset.
    pub fn java_reads(&self) -> Vec<Record> {
        let mut records = judge::run(&format!("dump -b {} --topic {self}", self.brokers), "");
        records.sort();
        records
    }

    /// Asserts that Java finds each of `records` inputs in the committed outputs once, intact and in order.
    #[track_caller]
    pub fn assert_routed_once(&self, records: u64) {
        let expected = json!({
            "input": records, "output": records, "lost": 0, "duplicated": 0, "reordered": 0, "misrouted": 0, "altered": 0,
        });
        self.outputs.iter().for_each(Self::await_markers);
        assert_eq!(judge::run::<Value>(&format!("check -b {} --from {self}", self.brokers), ""), [expected]);
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name)
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![text(&self.name)]).with_timeout_ms(10_000);
        let replies = self.brokers.split(',').filter_map(|broker| ask(broker, 4, &request));
        replies.flat_map(|reply| reply.responses).find(|topic| topic.error_code != Code::NotController.code());
    }
}
