//! The handles by which a test disturbs the cluster and looks inside it. Naming something that does not exist
//! is the test's own bug, and panics. Any of them may leave outputs to poll.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use oms_protocol::code::Code;

use super::Cluster;
use super::api::Api;
use super::log::Log;
use super::outbox::Call;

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

impl Cluster {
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
        let name = |id| self.topics.with_id(id).expect("offsets go with their topic").name.clone();
        offsets.map(|(partition, committed)| ((name(partition.topic), partition.index), committed.offset)).collect()
    }

    fn disturb(&mut self, topic: &str, partition: i32, change: impl FnOnce(&mut Log)) {
        let partition = self.topics.resolve(topic, partition);
        partition.and_then(|partition| self.topics.update(partition, change)).expect("the partition exists");
        self.answer_fetches();
    }

    /// Applies the fault that waits for this request, if any, and says whether the request is still to be served.
    pub(super) fn apply_fault(&mut self, request: &impl Api, call: Call) -> ControlFlow<()> {
        let injected = &mut self.conditions.injected;
        let Some(index) = injected.iter().position(|injection| injection.api == call.header.api) else {
            return ControlFlow::Continue(());
        };
        let Injection { code, fault, .. } = injected.remove(index);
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
