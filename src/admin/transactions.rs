//! Open transactions, as partitions and coordinators see them, and how to end one.
//!
//! A transaction *hangs* if a partition has it open and no coordinator does, so that no timeout will ever end it. To
//! abort one partition of a transaction that does not hang would commit the rest without it. So one counts as hanging
//! only if nothing happened to it while the coordinators were asked, and nothing suggests that they left it out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::describe_transactions_response::TransactionState as Described;
use kafka_protocol::messages::*;
use oms_protocol::code::Code;

use super::cluster::{Cluster, check, doubted, not_yet};
use super::producers::{LastWrite, is_alive};
use super::shape::ByPartition;
use crate::client::request::{AnyBroker, Coordinator, LATEST};
use crate::client::text;
use crate::config::Isolation;
use crate::driver;
use crate::error::{Error, ErrorKind, Result};
use crate::printable::listed;
use crate::time::wire_millis;

const LIST: &str = "list transactions";
const TRANSACTION_LOG: &str = "__transaction_state";
const AUTHORIZER: &str = "authorizer.class.name";
const TIMEOUT_MAX: &str = "transaction.max.timeout.ms";
const DEFAULT_TIMEOUT_MAX_MS: i64 = 15 * 60 * 1_000;
/// As coordinators name the states in which a transaction holds readers back.
const OPEN_STATES: [(&str, TransactionState); 4] = [
    ("Ongoing", TransactionState::Ongoing),
    ("PrepareCommit", TransactionState::Committing),
    ("PrepareAbort", TransactionState::Aborting),
    ("PrepareEpochFence", TransactionState::Aborting),
];

/// Where an open transaction stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum TransactionState {
    /// Its producer has yet to decide. Its coordinator aborts it at its timeout.
    Ongoing,
    /// It is committed, and its markers are being written.
    Committing,
    /// It is aborted, and its markers are being written.
    Aborting,
    /// A partition has it open and no coordinator does. Nothing will end it but an administrator.
    Hanging,
    /// No coordinator shows it, but one may be offline, or an ACL may hide its id.
    Unknown,
}

/// A transaction that has not ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpenTransaction {
    /// `None` if no coordinator names its producer.
    pub transactional_id: Option<String>,
    /// The id that its records bear.
    pub producer_id: i64,
    /// The epoch of that id.
    pub producer_epoch: i32,
    /// Where it stands.
    pub state: TransactionState,
    /// When it began, in milliseconds since the epoch. Without a coordinator's word, its last record's timestamp.
    pub began_ms: i64,
    /// Its producer's `transaction.timeout.ms`, unless no coordinator has it open.
    pub timeout: Option<Duration>,
    /// In order of topic and index.
    pub partitions: Vec<HeldPartition>,
}

/// A partition of an open transaction.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeldPartition {
    /// The topic's name.
    pub topic: String,
    /// The partition's index.
    pub partition: i32,
    /// The offset of the transaction's first record, if it is known to have one here.
    pub start_offset: Option<i64>,
    /// How many offsets lie from there to the end of the log. `read_committed` consumers get none of them.
    pub held_back: u64,
    last_write: Option<LastWrite>,
}

impl OpenTransaction {
    /// The sum over its partitions.
    pub fn held_back(&self) -> u64 {
        self.partitions.iter().map(|partition| partition.held_back).fold(0, u64::saturating_add)
    }

    fn of_coordinator(described: &Described) -> Option<Self> {
        let (_, state) = OPEN_STATES.into_iter().find(|(name, _)| *name == &*described.transaction_state)?;
        let partitions = described.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|index| HeldPartition::new(&(topic.topic.to_string(), *index)))
        });
        let mut partitions = Vec::from_iter(partitions);
        partitions.sort_unstable_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        Some(Self {
            transactional_id: Some(described.transactional_id.to_string()),
            producer_id: described.producer_id.0,
            producer_epoch: described.producer_epoch.into(),
            state,
            began_ms: described.transaction_start_time_ms,
            timeout: u64::try_from(described.transaction_timeout_ms).ok().map(Duration::from_millis),
            partitions,
        })
    }

    /// Why it cannot be aborted, if it cannot.
    pub(crate) fn check_abortable(&self) -> Result<()> {
        let (state, remedy) = match self.state {
            TransactionState::Ongoing | TransactionState::Hanging => return Ok(()),
            TransactionState::Committing | TransactionState::Aborting => {
                ("is decided, and its markers are being written", "If that lasts, check the leaders of its partitions")
            }
            TransactionState::Unknown => (
                "may be alive, and to abort a part of it would let the rest commit",
                "Make sure that its producer is gone, and take it for hanging",
            ),
        };
        Err(Error::new(
            ErrorKind::Refused,
            format_args!("the transaction of producer {} {state}", self.producer_id),
            remedy,
        ))
    }
}

impl HeldPartition {
    fn new((topic, partition): &(String, i32)) -> Self {
        Self { topic: topic.clone(), partition: *partition, start_offset: None, held_back: 0, last_write: None }
    }

    fn place(&self) -> (String, i32) {
        (self.topic.clone(), self.partition)
    }
}

impl Cluster {
    /// Those with a partition in one of `topics`, or without any topics all. The oldest comes first.
    pub fn open_transactions(&mut self, topics: &[String]) -> Result<Vec<OpenTransaction>> {
        if !self.serves(ApiKey::ListTransactions)? {
            let cause = "these brokers cannot list transactions, which came with Kafka 3.0";
            return Err(Error::new(ErrorKind::Refused, cause, "oms-engine topics offsets shows what they hold back"));
        }
        self.partition_counts(topics)?;
        let shape = if topics.is_empty() { self.whole() } else { self.describe(topics) }?;
        let all = BTreeSet::from_iter(shape.partitions().map(|(topic, it)| (topic.to_owned(), it.index)));
        let ends = self.offsets(&all, Isolation::Uncommitted, LATEST)?;
        let stable = self.offsets(&all, Isolation::Committed, LATEST)?;
        let offline =
            Vec::from_iter(all.iter().filter(|at| !ends.contains_key(at)).map(|at| format!("{}-{}", at.0, at.1)));
        if !offline.is_empty() {
            tracing::warn!("{} are offline, so what is open in them is not known", listed(&offline));
        }
        let held = BTreeSet::from_iter(
            stable.into_iter().filter(|(at, offset)| Some(offset) < ends.get(at)).map(|(at, _)| at),
        );

        let before = self.open_producers(&held)?;
        let producer_ids = BTreeSet::from_iter(before.values().flatten().map(|producer| producer.producer_id));
        let coordinators = self.coordinator_epochs()?;
        let described = self.coordinated(&producer_ids)?;
        let is_listing_whole = coordinators.is_some() && coordinators == self.coordinator_epochs()?;
        let hanging_before_ms =
            if is_listing_whole && !producer_ids.is_empty() { self.hanging_before_ms()? } else { i64::MIN };
        let after = self.open_producers(&held)?;

        let mut open = Vec::from_iter(described.iter().filter_map(OpenTransaction::of_coordinator));
        let mut unclaimed = BTreeMap::new();
        for (at, producer) in after.iter().flat_map(|(at, producers)| producers.iter().map(move |it| (at, it))) {
            let last_write = LastWrite::of(producer);
            let start_offset = producer.current_txn_start_offset;
            let held_back = u64::try_from(ends[at].saturating_sub(start_offset)).unwrap_or(0);
            let held = HeldPartition {
                start_offset: Some(start_offset),
                held_back,
                last_write: Some(last_write),
                ..HeldPartition::new(at)
            };
            let own = open.iter_mut().filter(|it| it.producer_id == producer.producer_id.0);
            if let Some(known) = own.flat_map(|it| &mut it.partitions).find(|it| it.place() == *at) {
                *known = held;
                continue;
            }
            if !before.get(at).is_some_and(|earlier| earlier.iter().any(|it| LastWrite::of(it) == last_write)) {
                continue;
            }
            let owner = described.iter().find(|it| it.producer_id == producer.producer_id);
            let transaction = unclaimed.entry(producer.producer_id).or_insert_with(|| OpenTransaction {
                transactional_id: owner.map(|it| it.transactional_id.to_string()),
                producer_id: producer.producer_id.0,
                producer_epoch: producer.producer_epoch,
                state: TransactionState::Hanging,
                began_ms: producer.last_timestamp,
                timeout: None,
                partitions: Vec::new(),
            });
            transaction.partitions.push(held);
            if owner.is_none() && producer.last_timestamp >= hanging_before_ms {
                transaction.state = TransactionState::Unknown;
            }
        }
        open.extend(unclaimed.into_values());
        open.retain(|it| topics.is_empty() || it.partitions.iter().any(|partition| topics.contains(&partition.topic)));
        open.sort_unstable_by_key(|it| (it.began_ms, it.producer_id));
        Ok(open)
    }

    /// What coordinators say of the ids that have a transaction open, or belong to one of `producer_ids`.
    fn coordinated(&mut self, producer_ids: &BTreeSet<ProducerId>) -> Result<Vec<Described>> {
        let states = OPEN_STATES.iter().map(|(name, _)| text(name));
        let mut ids = self.list_ids(&ListTransactionsRequest::default().with_state_filters(states.collect()))?;
        // An empty filter would list every id.
        if !producer_ids.is_empty() {
            let filter = producer_ids.iter().copied().collect();
            ids.extend(self.list_ids(&ListTransactionsRequest::default().with_producer_id_filters(filter))?);
        }
        let mut described = Vec::new();
        for id in ids {
            described.extend(self.describe_transaction(&id)?);
        }
        Ok(described)
    }

    fn list_ids(&mut self, request: &ListTransactionsRequest) -> Result<BTreeSet<String>> {
        let replies = self.repeat(|cluster| {
            let replies = cluster.ask_each_broker(LIST, |_| request.clone())?;
            // Just after a failover, a broker may not know yet that it has inherited ids, and leave them out.
            if replies.was_disturbed { Err(not_yet(LIST, "they are moving between brokers")) } else { Ok(replies) }
        })?;
        let mut ids = BTreeSet::new();
        for reply in replies.by_broker.into_values() {
            check(LIST, reply.error_code, None)?;
            ids.extend(reply.transaction_states.iter().map(|listed| listed.transactional_id.to_string()));
        }
        Ok(ids)
    }

    fn describe_transaction(&mut self, id: &str) -> Result<Option<Described>> {
        let attempt = format!("describe the transaction of '{id}'");
        let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![TransactionalId(text(id))]);
        match self.ask_coordinator(&attempt, &mut Coordinator::of_transaction(id), &request)? {
            Ok(reply) => Ok(reply.transaction_states.into_iter().next()),
            Err(Code::TransactionalIdNotFound) => Ok(None),
            Err(code) => Err(Error::refused(attempt, code, None)),
        }
    }

    /// `None` if a coordinator is offline, or that cannot be told. A listing would leave its ids out without a word.
    fn coordinator_epochs(&mut self) -> Result<Option<ByPartition<i32>>> {
        match self.describe(&[TRANSACTION_LOG.to_owned()]) {
            Ok(shape) if shape.partitions().any(|(_, partition)| partition.is_offline()) => Ok(None),
            Ok(shape) => Ok(Some(shape.leader_epochs)),
            Err(error) if error.kind() == ErrorKind::Refused => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A transaction that no coordinator lists is taken to hang if its last record is older than this.
    ///
    /// A listing also leaves out the ids that this principal may not describe. So where there are ACLs, the transaction
    /// must have outlived any timeout, as in Kafka's own tool.
    fn hanging_before_ms(&mut self) -> Result<i64> {
        let settings = self.settings_of_a_broker(&[AUTHORIZER, TIMEOUT_MAX]).ok();
        let authorizer = settings.as_ref().and_then(|settings| settings.value(AUTHORIZER));
        if authorizer == Some("") {
            return Ok(i64::MAX);
        }
        let any_id = TransactionalId(text(&format!("{:016x}", fastrand::u64(..))));
        // Asked of any broker, since looking for a coordinator would have the cluster create its topic.
        let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![any_id]);
        let answer = self.ask(LIST, &mut AnyBroker, self.options(), &request, Some(Code::NotCoordinator))?;
        if answer.result == Err(Code::TransactionalIdAuthorizationFailed) {
            return Ok(i64::MIN);
        }
        let timeout_max_ms =
            settings.and_then(|settings| settings.number(TIMEOUT_MAX)).unwrap_or(DEFAULT_TIMEOUT_MAX_MS);
        Ok(driver::now().millis().saturating_sub(timeout_max_ms))
    }

    /// Looks once more, since a coordinator that was moving may have left it out of the listing.
    fn abort_hanging(&mut self, transaction: &OpenTransaction) -> Result<()> {
        let described = self.coordinated(&[ProducerId(transaction.producer_id)].into())?;
        let mut open = described.iter().filter_map(OpenTransaction::of_coordinator);
        let is_own = |held: &HeldPartition| transaction.partitions.iter().any(|own| own.place() == held.place());
        if open.any(|it| it.producer_id == transaction.producer_id && it.partitions.iter().any(is_own)) {
            return Err(is_alive(transaction.producer_id));
        }
        let mut written = transaction.partitions.iter().filter_map(|held| Some((held.place(), held.last_write?)));
        written.try_for_each(|(at, last_write)| self.write_abort_marker(&at, last_write))
    }

    /// Returns once its partitions no longer have it open.
    pub(super) fn abort_transaction(&mut self, transaction: &OpenTransaction) -> Result<()> {
        transaction.check_abortable()?;
        let begun = Vec::from_iter(transaction.partitions.iter().filter_map(|it| Some((it.place(), it.start_offset?))));
        match (&transaction.transactional_id, transaction.state) {
            (Some(id), TransactionState::Ongoing) => self.fence(id, transaction)?,
            _ => self.abort_hanging(transaction)?,
        }
        let partitions = begun.iter().map(|(at, _)| at.clone()).collect();
        let await_markers = |cluster: &mut Self| {
            let stable = cluster.all_offsets(&partitions, Isolation::Committed, LATEST)?;
            match begun.iter().find(|(at, offset)| stable[at] == *offset) {
                Some(((topic, index), _)) => {
                    Err(not_yet("confirm the abort", format!("{topic}-{index} has no marker")))
                }
                None => Ok(()),
            }
        };
        self.repeat(await_markers).map_err(doubted)
    }

    /// Claims the id, which has its coordinator abort the transaction everywhere, and stops its producer for good.
    fn fence(&mut self, id: &str, listed: &OpenTransaction) -> Result<()> {
        let current = self.describe_transaction(id)?.as_ref().and_then(OpenTransaction::of_coordinator);
        if current.is_none_or(|it| it.state != TransactionState::Ongoing || it.began_ms != listed.began_ms) {
            let cause = format_args!("the transaction of '{id}' has ended meanwhile, so its producer was left alone");
            return Err(Error::new(ErrorKind::Interrupted, cause, "List the transactions again"));
        }
        let attempt = format!("abort the transaction of '{id}'");
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(TransactionalId(text(id))))
            .with_transaction_timeout_ms(wire_millis(listed.timeout.unwrap_or(self.config.transaction_timeout)))
            .with_producer_id(ProducerId(-1))
            .with_producer_epoch(-1);
        let answer = self.ask_coordinator(&attempt, &mut Coordinator::of_transaction(id), &request).map_err(doubted)?;
        answer.map(drop).map_err(|code| Error::refused(attempt, code, None))
    }
}
