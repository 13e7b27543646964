//! The faults that a seed draws during its run.

use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use oms_protocol::batch::{HeaderBuffer, Headers, Marker, NewRecord};
use oms_protocol::code::Code;

use super::routes::{COMPUTED, HIGH, LOW};
use super::run::{ROUTER_SLOTS, Run};
use super::scenario::Hazard;
use crate::broker::ForeignTransaction;
use crate::sim::jobs::{GROUP, INPUT, OUTPUTS};
use crate::sim::writer::SERIAL;

const SECOND: Duration = Duration::from_secs(1);
/// Kafka's default `producer.id.expiration.ms`.
const PRODUCER_EXPIRATION: Duration = Duration::from_secs(86_400);
/// Longer than a transaction's timeout, as Kafka's seven days are.
const OFFSETS_RETENTION: Duration = Duration::from_secs(5);
/// The number under which foreign producers count their records, after those of the writers.
const FOREIGN_WRITER: u64 = 2;

/// Errors that Kafka can give for as long as their cause lasts.
const LASTING_ERRORS: &[(ApiKey, Code)] = &[
    (ApiKey::Produce, Code::NotEnoughReplicas),
    (ApiKey::Produce, Code::NotLeaderOrFollower),
    (ApiKey::Fetch, Code::KafkaStorageError),
    (ApiKey::Fetch, Code::UnknownLeaderEpoch),
    (ApiKey::Metadata, Code::LeaderNotAvailable),
    (ApiKey::ListOffsets, Code::OffsetNotAvailable),
    (ApiKey::FindCoordinator, Code::CoordinatorNotAvailable),
    (ApiKey::InitProducerId, Code::CoordinatorLoadInProgress),
    (ApiKey::AddPartitionsToTxn, Code::ConcurrentTransactions),
    (ApiKey::TxnOffsetCommit, Code::CoordinatorLoadInProgress),
    (ApiKey::EndTxn, Code::CoordinatorNotAvailable),
    (ApiKey::JoinGroup, Code::CoordinatorLoadInProgress),
    (ApiKey::SyncGroup, Code::RebalanceInProgress),
    (ApiKey::Heartbeat, Code::NotCoordinator),
    (ApiKey::OffsetFetch, Code::CoordinatorLoadInProgress),
];

impl Run {
    pub fn disturb(&mut self) {
        if self.world.random.u8(..4) == 0 {
            self.world.disturb_fetches();
        }
        if let Some(hazard) = self.scenario.hazard
            && self.world.random.u8(..10) == 0
        {
            self.strike(hazard);
        }
        if self.scenario.has_quotas && self.world.random.u8(..5) == 0 {
            self.change_quotas();
        }
        if self.world.random.u8(..4) == 0 { self.disturb_routers() } else { self.disturb_cluster() }
    }

    /// One fault that outlasts every timeout, with nothing else going on that could hide a silent stall.
    pub fn disturb_for_long(&mut self) {
        let span = 18 * SECOND + self.world.random_span(6.0);
        let node = self.world.random.i32(1..=self.scenario.nodes);
        // Some requests are made only at a start.
        if self.world.random.bool() {
            self.restart_router(0);
        }
        match self.world.random.u8(..8) {
            0 => self.take_down(node, span),
            1 => {
                self.freeze(node, span);
                self.pass(span);
            }
            2 | 3 => {
                self.open_foreign_transaction(span);
                self.pass(span);
            }
            _ => {
                let (api, code) = *self.world.random.choice(LASTING_ERRORS).unwrap();
                tracing::info!("for {span:?}, every {api:?} gets {code}");
                self.world.cluster.fail_always(Some((api, code)));
                self.pass(span);
                self.world.cluster.fail_always(None);
            }
        }
    }

    fn disturb_cluster(&mut self) {
        let node = self.world.random.i32(1..=self.scenario.nodes);
        let span = self.world.random_span(4.0);
        let share = self.world.random.f64();
        let choice = self.world.random.u8(..14);
        tracing::info!("fault {choice} of the cluster: node {node}, {span:?}, share {share:.2}");
        match choice {
            0..=2 => (0..3).for_each(|_| self.world.inject_error()),
            3 => self.world.reset_connections(share),
            4 => self.world.delay_replies(share / 2.0, span),
            5 => {
                self.is_contested = true;
                self.world.delay_requests(share / 2.0, span);
            }
            6 => self.move_leaders(node),
            7 => self.world.cluster.move_coordinators(1),
            8 => self.take_down(node, span),
            9 => self.freeze(node, span),
            10 => self.world.cluster.throttle(if share < 0.3 { 150 } else { 0 }),
            11 => self.hold_request(),
            12 => self.open_foreign_transaction(span),
            _ if share < 0.3 => {
                self.world.cluster.add_partitions(INPUT, 1);
                self.scenario.input_partitions += 1;
            }
            _ => {
                // A reply is lost only if it is under way, so this catches the connections at a busy moment.
                self.world.delay_replies(share, span);
                self.pass(span / 8);
                self.sweep();
                self.world.reset_connections(1.0);
            }
        }
    }

    fn disturb_routers(&mut self) {
        let slot = self.world.random.usize(..ROUTER_SLOTS);
        let span = self.world.random_span(10.0);
        let Some(pid) = self.router(slot) else { return self.start_router(slot) };
        let choice = self.world.random.u8(..5);
        tracing::info!("fault {choice} of {pid:?}: {span:?}");
        match choice {
            0 => self.stop(pid),
            1 => self.world.kill(pid),
            2 => self.restart_router(slot),
            3 => self.world.pause(pid, span),
            _ => {
                // A zombie: it wakes after its successor has started.
                self.world.pause(pid, span);
                self.start_router(slot);
            }
        }
    }

    fn restart_router(&mut self, slot: usize) {
        if let Some(pid) = self.router(slot) {
            self.world.kill(pid);
        }
        self.start_router(slot);
    }

    fn move_leaders(&mut self, node: i32) {
        let world = &mut self.world;
        world.cluster.move_leader(INPUT, world.random.i32(0..self.scenario.input_partitions), node);
        for topic in OUTPUTS {
            world.cluster.move_leader(topic, world.random.i32(0..self.scenario.output_partitions), node);
        }
    }

    fn take_down(&mut self, node: i32, span: Duration) {
        tracing::info!("node {node} is down for {span:?}");
        self.world.node(node, |node| node.is_down = true);
        self.pass(span);
        self.world.node(node, |node| node.is_down = false);
    }

    fn freeze(&mut self, node: i32, span: Duration) {
        tracing::info!("node {node} is frozen for {span:?}");
        self.is_contested = true;
        let until = self.world.now() + span;
        self.world.node(node, |node| node.frozen_until = until);
    }

    fn hold_request(&mut self) {
        let random = &mut self.world.random;
        let (api, id_prefix, retry_error) = match random.u8(..5) {
            0 => (ApiKey::TxnOffsetCommit, "router", Code::UnknownServerError),
            1 => (ApiKey::Produce, "writer", Code::UnknownServerError),
            2 => (ApiKey::Produce, "router", Code::NotEnoughReplicas),
            _ => (ApiKey::Produce, "router", Code::UnknownServerError),
        };
        self.world.hold_request(api, id_prefix, retry_error);
    }

    /// The jobs move some 15 KB a second in each direction, over all nodes.
    fn change_quotas(&mut self) {
        let random = &mut self.world.random;
        let mut draw = || (random.u8(..3) > 0).then(|| f64::from(random.u32(2_000..10_000)));
        let produce = draw();
        let fetch = draw();
        tracing::info!("the quotas are {produce:?} and {fetch:?}");
        self.world.cluster.set_produce_quota(produce);
        self.world.cluster.set_fetch_quota(fetch);
    }

    /// It holds back an input or an output, or leaves one of the group's offsets pending. Most are left to time out.
    fn open_foreign_transaction(&mut self, span: Duration) {
        self.foreign_transactions += 1;
        let id = format!("foreign-{}", self.foreign_transactions);
        let input = self.world.random.i32(0..self.scenario.input_partitions);
        let choice = self.world.random.u8(..5);
        tracing::info!("{id} is of kind {choice}, and open for {span:?}");
        let timeout = if choice == 2 { span + 60 * SECOND } else { span + SECOND / 10 };
        let foreign = self.world.cluster.begin_foreign_transaction(&id, timeout);
        match choice {
            0 => self.write_foreign_record(&foreign, HIGH, 0),
            1 => self.write_foreign_record(&foreign, INPUT, input),
            2 => {
                self.write_foreign_record(&foreign, INPUT, input);
                self.pass(span);
                self.world.cluster.end_foreign_transaction(foreign, Marker::Commit);
            }
            // A router that took this offset would skip its input.
            _ => self.world.cluster.commit_within(&foreign, GROUP, INPUT, input, 1 << 20),
        }
    }

    fn write_foreign_record(&mut self, foreign: &ForeignTransaction, topic: &str, partition: i32) {
        let mut headers = HeaderBuffer::default();
        headers.push(SERIAL.as_bytes(), Some(&(FOREIGN_WRITER << 56 | self.foreign_transactions).to_be_bytes()));
        let record = NewRecord {
            timestamp_ms: self.world.now().millis(),
            key: Some(b"foreign"),
            value: None,
            headers: [headers.headers(), Headers::NONE],
        };
        self.world.cluster.write_within(foreign, topic, partition, &record);
    }

    /// What Kafka does every ten minutes. It finds producers only in seeds whose records are old.
    fn sweep(&mut self) {
        self.world.cluster.expire_producers(PRODUCER_EXPIRATION);
        if self.scenario.hazard == Some(Hazard::OffsetsExpire) {
            let expired = self.world.cluster.expire_offsets(GROUP, OFFSETS_RETENTION);
            tracing::info!("offsets expire: {expired:?}");
            self.history.expired_offsets.extend(expired.into_iter().map(|((_, index), offset)| (index, offset)));
        }
    }

    fn strike(&mut self, hazard: Hazard) {
        tracing::info!("{hazard:?}");
        match hazard {
            Hazard::ComputedOutputDeleted if self.world.cluster.extent(COMPUTED, 0).is_some() => {
                self.history.delete_topic(&mut self.world.cluster, COMPUTED);
            }
            Hazard::ComputedOutputDeleted if self.scenario.may_recreate_topics() => {
                self.scenario.create_output(&mut self.world, COMPUTED);
            }
            Hazard::NamedOutputDeleted => {
                let is_long = !self.history.has_deleted(LOW) && self.world.random.bool();
                let span = self.world.random_span(if is_long { 30.0 } else { 3.0 });
                self.history.delete_topic(&mut self.world.cluster, LOW);
                self.pass(span);
                self.scenario.create_output(&mut self.world, LOW);
            }
            Hazard::OffsetsExpire if self.history.expired_offsets.is_empty() => {
                for pid in self.running_routers() {
                    if self.world.random.bool() { self.stop(pid) } else { self.world.kill(pid) }
                }
                // A static member stays in its group until its session ends.
                self.pass(7 * SECOND + OFFSETS_RETENTION);
                self.sweep();
            }
            _ => self.sweep(),
        }
    }
}
