//! The handles by which a test disturbs the cluster and looks inside it. Naming something that does not exist
//! is the test's own bug, and panics. Any of them may leave outputs to poll.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use kafka_protocol::messages::{ApiKey, ConsumerProtocolAssignment};
use oms_protocol::batch::{BatchBuilder, BatchHeader, Batches, Marker, NewRecord, ProducerIdentity};
use oms_protocol::code::Code;
use oms_protocol::frame;
use oms_protocol::version::TransactionProtocol;
use oms_protocol::wire::Encode;

use super::Cluster;
use super::api::Api;
use super::log::Log;
use super::outbox::{Call, ConnectionId};
use super::topics::PartitionId;
use super::transaction_state::Participant;

/// When an injected error strikes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The request has no effect.
    Before,
    /// The request has its full effect, and only the reply says otherwise.
    After,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Injection {
    api: ApiKey,
    code: Code,
    fault: Fault,
}

/// An open transaction of a producer that is not simulated.
#[derive(Debug)]
pub(crate) struct ForeignTransaction {
    id: String,
    producer: ProducerIdentity,
}

/// How far a partition has come.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Extent {
    pub end_offset: i64,
    pub last_stable_offset: i64,
    /// The highest offset that a Fetch has asked for.
    pub fetched_offset: i64,
}

impl Cluster {
    /// Changes a topic's settings, given as `key=value` and separated by spaces.
    pub fn configure_topic(&mut self, topic: &str, settings: &str) {
        let topic = self.topics.named(topic).expect("the topic exists");
        let mut config = topic.config.clone();
        for setting in settings.split_whitespace() {
            let (name, value) = setting.split_once('=').expect("it has a value");
            config.set(name, Some(value)).expect("the setting is valid");
        }
        self.topics.configure(topic.id, config);
    }

    pub fn delete_topic(&mut self, topic: &str) {
        self.remove_topic(topic).expect("the topic exists");
        self.settle();
    }

    /// Sets or lifts `producer_byte_rate`, which all clients of a node share.
    pub fn set_produce_quota(&mut self, bytes_per_second: Option<f64>) {
        self.conditions.produce_quota.set(bytes_per_second);
    }

    /// The same for `consumer_byte_rate`.
    pub fn set_fetch_quota(&mut self, bytes_per_second: Option<f64>) {
        self.conditions.fetch_quota.set(bytes_per_second);
    }

    /// Until when the connection's next request must stay unread, if its last one was throttled.
    pub fn take_mute(&mut self, connection: ConnectionId) -> Option<Duration> {
        let quotas = [&mut self.conditions.produce_quota, &mut self.conditions.fetch_quota];
        quotas.into_iter().find_map(|quota| quota.muted.remove(&connection))
    }

    /// One of the sweeps that Kafka makes every ten minutes, with this `producer.id.expiration.ms`.
    pub fn expire_producers(&mut self, expiration: Duration) {
        let cutoff_ms = (self.now - expiration).as_millis() as i64;
        let topics = Vec::from_iter(self.topics.iter().map(|topic| (topic.id, topic.logs.len() as i32)));
        for (topic, partitions) in topics {
            for index in 0..partitions {
                let swept = self.topics.update(PartitionId { topic, index }, |log| log.producers.expire(cutoff_ms));
                swept.expect("it was just listed");
            }
        }
    }

    /// One sweep of a group's offsets, with this `offsets.retention.minutes`. Returns those that expired.
    pub fn expire_offsets(&mut self, group: &str, retention: Duration) -> BTreeMap<(String, i32), i64> {
        let expired = self.with_group(group, |group, now, _| Ok(group.expire_offsets(retention, now)));
        let expired = expired.expect("there is room for the group").into_iter();
        expired.map(|(partition, offset)| (self.name_of(partition), offset)).collect()
    }

    /// Opens a transaction under a transactional id that is not in use. It is aborted after `timeout`.
    pub fn begin_foreign_transaction(&mut self, id: &str, timeout: Duration) -> ForeignTransaction {
        let producer = self.init_transactions(id, None, timeout).expect("the id is free");
        self.enlist(id, producer, []).expect("it was just claimed");
        ForeignTransaction { id: id.to_owned(), producer }
    }

    /// The transaction's one write to a partition, which holds back all that follows it there.
    pub fn write_within(&mut self, foreign: &ForeignTransaction, topic: &str, index: i32, record: &NewRecord<'_>) {
        let participant = Participant::Partition(topic.to_owned(), index);
        self.enlist(&foreign.id, foreign.producer, [participant]).expect("it is open");
        self.append_one(Some(foreign.producer), topic, index, record);
    }

    /// Appends a record outside any transaction.
    pub fn write(&mut self, topic: &str, index: i32, record: &NewRecord<'_, impl Encode>) {
        self.append_one(None, topic, index, record);
    }

    fn append_one(
        &mut self,
        producer: Option<ProducerIdentity>,
        topic: &str,
        index: i32,
        record: &NewRecord<'_, impl Encode>,
    ) {
        let mut builder = BatchBuilder::default();
        let mut records = Vec::new();
        builder.append_to_vec(&mut records, record);
        let plain = builder.header();
        let header =
            producer.map_or(plain, |producer| BatchHeader { producer, base_sequence: 0, transactional: true, ..plain });
        let bytes = [&header.encode(&records)[..], &records].concat();
        let batch = Batches::new(&bytes).flatten().next().expect("it is a whole batch");
        let partition = self.topics.resolve(topic, index).expect("the partition exists");
        self.topics.append(partition, &batch).expect("the partition exists");
        self.settle();
    }

    /// Leaves an offset of `group` pending, so that no stable offset can be read for that partition.
    pub fn commit_within(&mut self, foreign: &ForeignTransaction, group: &str, topic: &str, index: i32, offset: i64) {
        self.enlist(&foreign.id, foreign.producer, [Participant::Group(group.to_owned())]).expect("it is open");
        let partition = self.topics.resolve(topic, index).expect("the partition exists");
        let rank = self.fresh_id();
        self.groups.entry(group.to_owned()).or_default().offsets.add_pending(
            foreign.producer.id,
            partition,
            offset,
            rank,
        );
    }

    /// It must not have timed out.
    pub fn end_foreign_transaction(&mut self, foreign: ForeignTransaction, verdict: Marker) {
        self.end_transaction(&foreign.id, foreign.producer, verdict, TransactionProtocol::V1).expect("it is open");
        self.settle();
    }

    /// `None` if there is no such partition.
    pub fn extent(&self, topic: &str, partition: i32) -> Option<Extent> {
        let log = self.topics.named(topic).and_then(|topic| topic.log(partition)).ok()?;
        Some(Extent {
            end_offset: log.end_offset(),
            last_stable_offset: log.last_stable_offset(),
            fetched_offset: log.fetched_offset,
        })
    }

    /// The partitions of a static member. `None` if it is no member, or its group is rebalancing.
    pub fn assigned_partitions(&self, group: &str, instance_id: &str) -> Option<Vec<i32>> {
        let bytes = self.groups.get(group)?.assignment(instance_id)?;
        if bytes.is_empty() {
            return Some(Vec::new());
        }
        // It begins with its version, and all versions begin alike.
        let assignment: ConsumerProtocolAssignment = frame::decode(bytes.slice(2..), 0).expect("a client wrote it");
        Some(assignment.assigned_partitions.into_iter().flat_map(|topic| topic.partitions).collect())
    }

    pub fn has_pending_offsets(&self, group: &str) -> bool {
        self.groups.get(group).is_some_and(|group| group.offsets.has_pending())
    }

    pub fn follower_lag(&self) -> i64 {
        self.conditions.follower_lag.unwrap_or(0)
    }

    /// Adds `count` partitions to those that the topic has.
    pub fn add_partitions(&mut self, topic: &str, count: i32) {
        let id = self.topics.named(topic).expect("the topic exists").id;
        self.topics.add_partitions(id, count);
    }

    /// A clean election: the leader epoch goes up, and the log stays.
    pub fn move_leader(&mut self, topic: &str, partition: i32, node: i32) {
        assert!((1..=self.settings.nodes.len() as i32).contains(&node), "there is no node {node}");
        self.disturb(topic, partition, |log| log.elect(node));
    }

    /// An unclean election on the same node: the batch that holds `offset` is lost, and all after it.
    pub fn truncate(&mut self, topic: &str, partition: i32, offset: i64) {
        self.disturb(topic, partition, |log| {
            log.truncate(offset);
            log.elect(log.leader);
        });
    }

    /// Moves every group and transactional id on by `shift` nodes, with its state.
    pub fn move_coordinators(&mut self, shift: usize) {
        if shift.is_multiple_of(self.settings.nodes.len()) {
            return;
        }
        self.conditions.coordinator_shift += shift;
        for group in self.groups.values_mut() {
            group.refuse_parked(Code::NotCoordinator, self.now, &mut self.outbox);
        }
        self.wake_by(self.groups.values().filter_map(|group| group.deadline()).min());
    }

    /// Makes markers land this long after their verdict.
    pub fn set_marker_delay(&mut self, delay: Duration) {
        self.conditions.marker_delay = delay;
    }

    /// Fails the next request of `api` with `code`. Faults for one API strike in the order given.
    pub fn inject(&mut self, api: ApiKey, code: Code, fault: Fault) {
        self.conditions.injected.push(Injection { api, code, fault });
    }

    /// Fails every request of one API, before it has any effect, until this is called again.
    pub fn fail_always(&mut self, error: Option<(ApiKey, Code)>) {
        self.conditions.lasting = error.map(|(api, code)| Injection { api, code, fault: Fault::Before });
    }

    /// Sets the throttle time of Produce and Fetch replies from now on. Nothing enforces it.
    pub fn throttle(&mut self, time_ms: i32) {
        self.conditions.throttle_time_ms = time_ms;
    }

    /// Leaves the next `count` Fetch replies empty, with a throttle time.
    pub fn empty_fetches(&mut self, count: usize) {
        self.conditions.empty_fetches = count;
    }

    /// Evicts every fetch session, and from now on keeps up to `slots`.
    pub fn evict_fetch_sessions(&mut self, slots: usize) {
        self.fetch_sessions.evict_all();
        self.fetch_sessions.slots = slots;
    }

    pub fn fetch_session_count(&self) -> usize {
        self.fetch_sessions.count()
    }

    /// Has leaders send a client whose rack is a node's id to that node, which is `lag` offsets behind them.
    pub fn serve_from_followers(&mut self, lag: i64) {
        self.conditions.follower_lag = Some(lag);
        self.answer_fetches();
    }

    /// Neither advertises nor serves `api` above `version_max`.
    pub fn cap_version(&mut self, api: ApiKey, version_max: i16) {
        self.conditions.version_caps.insert(api as i16, version_max);
    }

    /// A partition's stored batches, markers included, end to end.
    pub fn batches(&self, topic: &str, partition: i32) -> Vec<u8> {
        let log = self.topics.named(topic).and_then(|topic| topic.log(partition)).expect("the partition exists");
        log.read(0, i64::MAX).map(|batch| &*batch.bytes).collect::<Vec<_>>().concat()
    }

    /// A group's offsets by topic and partition, without those of open transactions.
    pub fn committed_offsets(&self, group: &str) -> BTreeMap<(String, i32), i64> {
        let offsets = self.groups.get(group).into_iter().flat_map(|group| group.offsets.iter());
        offsets.map(|(partition, committed)| (self.name_of(partition), committed.offset)).collect()
    }

    fn name_of(&self, partition: PartitionId) -> (String, i32) {
        (self.topics.with_id(partition.topic).expect("offsets go with their topic").name.clone(), partition.index)
    }

    fn disturb(&mut self, topic: &str, partition: i32, change: impl FnOnce(&mut Log)) {
        let partition = self.topics.resolve(topic, partition);
        partition.and_then(|partition| self.topics.update(partition, change)).expect("the partition exists");
        self.answer_fetches();
    }

    /// Applies the fault that waits for this request, if any, and says whether the request is still to be served.
    pub(super) fn apply_fault(&mut self, request: &impl Api, call: Call) -> ControlFlow<()> {
        let injected = &mut self.conditions.injected;
        let index = injected.iter().position(|injection| injection.api == call.header.api);
        let lasting = self.conditions.lasting.filter(|injection| injection.api == call.header.api);
        let Some(Injection { code, fault, .. }) = index.map(|index| injected.remove(index)).or(lasting) else {
            return ControlFlow::Continue(());
        };
        let refusal = if request.takes_reply() {
            call.encode(&request.refusal(code, call.version()))
        } else {
            super::Output::Close
        };
        match fault {
            Fault::Before => {
                self.outbox.push(call.connection, refusal);
                ControlFlow::Break(())
            }
            Fault::After => {
                self.outbox.substitute(call.connection, refusal);
                ControlFlow::Continue(())
            }
        }
    }
}
