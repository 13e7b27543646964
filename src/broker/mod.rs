//! The embedded broker: a Kafka cluster in memory, as a state machine.
//!
//! It takes request frames and the time, and gives reply frames and its next deadline. The same inputs
//! always give the same outputs. All nodes share one store, so nothing is replicated and the high
//! watermark is the log's end. A node's identity only decides what it may be asked.
//!
//! Nothing that outlives a request borrows from its frame, so the caller can reuse its read buffer.

mod admin;
mod api;
mod fetch;
mod fetch_session;
mod group;
mod inspection;
mod log;
mod membership;
mod offsets;
mod outbox;
mod parked_fetch;
mod produce;
mod producers;
mod quota;
#[cfg(feature = "testing")]
mod release;
mod retention;
#[cfg(feature = "testing")]
mod simulation;
#[cfg(test)]
mod tests;
mod topic_config;
mod topics;
mod transaction;
mod transaction_requests;
mod transaction_state;
mod validation;
mod wire;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use oms_protocol::code::Code;
use oms_protocol::version::TransactionProtocol;

pub(crate) use admin::CLUSTER_ID;
use fetch_session::FetchSessions;
use group::Group;
use outbox::Outbox;
pub(crate) use outbox::{ConnectionId, Output};
use parked_fetch::ParkedFetch;
use quota::Quota;
#[cfg(feature = "testing")]
pub(crate) use release::Release;
#[cfg(feature = "testing")]
pub(crate) use simulation::{Fault, ForeignTransaction};
pub(crate) use topics::PARTITIONS_MAX;
use topics::Topics;
use transaction_state::Transaction;
use wire::{error_code, millis, text};

/// The largest request, without its size.
pub(crate) const FRAME_BYTES_MAX: usize = 32 << 20;

/// What a cluster is made with.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    /// The advertised addresses: at least one. Node ids count from 1.
    pub nodes: Vec<SocketAddr>,
    /// What the batches of all partitions may take together.
    pub memory_bytes_max: usize,
    /// Acknowledge batches and store none.
    pub discard: bool,
    /// The finalized `transaction.version`.
    pub transactions: TransactionProtocol,
    /// For topics whose creator names no count.
    pub default_partitions: i32,
    /// The largest batch, for topics without a `max.message.bytes`.
    pub message_bytes_max: usize,
}

impl Settings {
    /// The defaults, for a cluster of `nodes`.
    pub fn new(nodes: Vec<SocketAddr>) -> Self {
        Self {
            nodes,
            memory_bytes_max: 512 << 20,
            discard: false,
            transactions: TransactionProtocol::V2,
            default_partitions: 16,
            // Kafka's default: a mebibyte, and the offset and length in front of it.
            message_bytes_max: (1 << 20) + 12,
        }
    }
}

/// The ways in which a simulation makes the cluster less than ideal. The defaults change nothing.
#[derive(Debug, Default)]
struct Conditions {
    coordinator_shift: usize,
    marker_delay: Duration,
    throttle_time_ms: i32,
    /// So many Fetch replies are still to be left empty, as Kafka's are when it throttles.
    empty_fetches: usize,
    /// If set, followers serve fetches too, this many offsets behind. Each node's rack is its id.
    follower_lag: Option<i64>,
    /// By API key.
    version_caps: BTreeMap<i16, i16>,
    /// ApiVersions names no `transaction.version`.
    has_no_features: bool,
    /// A transactional write is checked only against the epochs that its own log has seen.
    skips_verification: bool,
    /// While verification is skipped: the latest epoch in the log of offsets, by group and producer id.
    offset_log_epochs: BTreeMap<(String, i64), i16>,
    /// A producer whose transaction was aborted by force may still claim its old epoch, as in Kafka 2.5.
    fence_keeps_last_epoch: bool,
    produce_quota: Quota,
    fetch_quota: Quota,
    #[cfg(feature = "testing")]
    injected: Vec<simulation::Injection>,
    #[cfg(feature = "testing")]
    lasting: Option<simulation::Injection>,
}

/// Every node of one cluster. Times are counted from the Unix epoch.
#[derive(Debug)]
pub(crate) struct Cluster {
    settings: Settings,
    conditions: Conditions,
    now: Duration,
    /// No timer is due before this. It may be early, which spares requests a search of every timer.
    alarm: Option<Duration>,
    last_id: i64,
    topics: Topics,
    groups: BTreeMap<String, Group>,
    /// By transactional id.
    transactions: BTreeMap<String, Transaction>,
    fetches: Vec<ParkedFetch>,
    fetch_sessions: FetchSessions,
    warned_of_loss: bool,
    outbox: Outbox,
}

impl Cluster {
    pub fn new(settings: Settings) -> Self {
        assert!(!settings.nodes.is_empty(), "a cluster needs a node");
        Self {
            topics: Topics::new(settings.nodes.len() as i32, settings.discard),
            settings,
            conditions: Conditions::default(),
            now: Duration::ZERO,
            alarm: None,
            last_id: 0,
            groups: BTreeMap::new(),
            transactions: BTreeMap::new(),
            fetches: Vec::new(),
            fetch_sessions: FetchSessions::default(),
            warned_of_loss: false,
            outbox: Outbox::default(),
        }
    }

    /// Takes a request frame, without its size, that reached `node`. It leads to exactly one [`Output`], now
    /// or later, and the connection's next request must wait for that.
    pub fn handle(&mut self, now: Duration, node: i32, connection: ConnectionId, frame: Bytes) {
        self.tick(now);
        self.outbox.expect(connection);
        if let Err(reason) = self.dispatch(node, connection, frame) {
            tracing::debug!("the embedded broker closes a connection over a bad request: {reason}");
            self.outbox.push(connection, Output::Close);
        }
        self.settle();
    }

    /// The next thing to do to a connection.
    pub fn poll_output(&mut self) -> Option<(ConnectionId, Output)> {
        self.outbox.pop()
    }

    /// Forgets a connection, whose id must not be used again. As in Kafka, group members outlive theirs.
    pub fn disconnect(&mut self, connection: ConnectionId) {
        self.fetches.retain(|fetch| fetch.connection() != connection);
        self.outbox.forget(connection);
    }

    /// Runs the timers that are due.
    pub fn tick(&mut self, now: Duration) {
        self.now = self.now.max(now);
        if self.alarm.is_none_or(|alarm| alarm > self.now) {
            return;
        }
        self.tick_transactions();
        self.groups.retain(|_, group| {
            group.tick(self.now, &mut self.outbox);
            !group.is_vacant()
        });
        self.answer_fetches();
        self.settle();

        let fetches = self.fetches.iter().map(ParkedFetch::deadline);
        let groups = self.groups.values().filter_map(Group::deadline);
        let transactions = self.transactions.values().filter_map(Transaction::deadline);
        self.alarm = fetches.chain(groups).chain(transactions).min();
    }

    /// When to call [`tick`](Self::tick). It may then find nothing to do.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.alarm
    }

    /// Changes the address that replies give for `node`.
    pub fn advertise(&mut self, node: i32, address: SocketAddr) {
        self.settings.nodes[node as usize - 1] = address;
    }

    /// Follows up on changes to the logs. Waiting readers go first, so they get a batch before it can be dropped.
    fn settle(&mut self) {
        if self.topics.take_changed() {
            self.answer_fetches();
            self.enforce_memory_cap();
        }
    }

    fn wake_by(&mut self, deadline: Option<Duration>) {
        self.alarm = self.alarm.into_iter().chain(deadline).min();
    }

    /// A positive number above all earlier ones. It follows the time, so that a client that outlives one
    /// broker does not meet its own ids again in the next.
    fn fresh_id(&mut self) -> i64 {
        self.last_id = (self.last_id + 1).max(self.now.as_micros() as i64);
        self.last_id
    }

    /// The node that coordinates a group or a transactional id.
    fn coordinator(&self, key: &str) -> i32 {
        let hash = key.bytes().map(usize::from).fold(self.conditions.coordinator_shift, usize::wrapping_add);
        (hash % self.settings.nodes.len()) as i32 + 1
    }

    fn check_coordinator(&self, node: i32, key: &str) -> Result<(), Code> {
        if self.coordinator(key) == node { Ok(()) } else { Err(Code::NotCoordinator) }
    }
}

/// The longest group, member, instance or transactional id, and the longest protocol name.
const ID_BYTES_MAX: usize = 1024;
