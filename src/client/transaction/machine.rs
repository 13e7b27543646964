//! Transactions, in both of Kafka's protocols.
//!
//! - EndTxn goes out only when every batch has ended, and a single failed batch forces an abort.
//! - A verdict, once sent, is resent until it is answered, and never changed: it may have been acted on.
//! - Every transaction after an abort has a new epoch, so that no straggler from the old one joins it.
//! - Under protocol 1, the markers of an EndTxn carry the old epoch. A Produce or TxnOffsetCommit request that is still
//!   on its way would be taken after them, by brokers before 3.6 at least, and committed with the next transaction.
//!   So a transaction with such a stray is aborted by claiming the id anew, whose markers carry a higher epoch.
//! - Being fenced is final, unless the coordinator's own timeout explains it. Even then, nothing is
//!   initialised again before the owner has made sure that it has no successor.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use oms_protocol::batch::ProducerIdentity;
use oms_protocol::code::{self, Code, Handling};
use oms_protocol::version::TransactionProtocol;

use crate::client::Client;
use crate::client::consumer::{MemberIdentity, Offsets};
use crate::client::metadata::{Metadata, PartitionRef, by_topic};
use crate::client::network::RequestOptions;
use crate::client::producer::Producer;
use crate::client::request::{Coordinator, Destination, Retriable, RetriedRequest};
use crate::error::{Error, ErrorKind, Result};
use crate::stats::Count;
use crate::time::{Time, wire_millis};

/// How a transaction ended. Unless it committed, records appended for the next one are dropped as well,
/// and another attempt makes sense only if the error [is passing](Error::is_passing).
#[derive(Debug)]
pub(crate) enum Ending {
    Committed,
    Aborted(Error),
    /// The commit was sent, and we were fenced before it was confirmed.
    Unknown(Error),
}

pub(super) struct Transaction {
    coordinator: Coordinator,
    group_coordinator: Option<Coordinator>,
    protocol: TransactionProtocol,
    identity: ProducerIdentity,
    state: State,
    enlistment: RetriedRequest<AddPartitionsToTxnRequest>,
    /// When the first request that can open a transaction was queued, or a little before.
    begun_at: Option<Time>,
    /// Whether the coordinator may consider a transaction open, other than for batches.
    has_registered: bool,
    /// Whether a request of this transaction went unanswered, and so may still be on its way.
    has_strays: bool,
    /// When the commit was asked for, while its batches are still going out.
    draining_since: Option<Time>,
    /// Whether a transaction has been given up that the next [`initialize`](Self::initialize) is to abort.
    is_left_open: bool,
    /// Whether the owner has a group confirm that it has no successor, before it claims the id again.
    pub owner_asks_group: bool,
    /// Whether the group has refused this transaction's offsets because another process has joined as this member.
    is_replaced: bool,
    /// The group's answer to offsets from a member that it has dropped, until the owner takes it.
    pub eviction: Option<Code>,
}

enum State {
    /// Waits for [`Transaction::initialize`].
    Dormant,
    /// With a current identity this bumps its epoch. Without, it fences whoever held the id before.
    Initializing(RetriedRequest<InitProducerIdRequest>),
    Open,
    Committing(Option<OffsetCommit>),
    /// Waits for what is in flight, which must not land after the abort.
    Aborting(Error, RetriedRequest<TxnOffsetCommitRequest>),
    /// In place of an abort's EndTxn: makes sure that the id is still ours, since claiming it fences whoever has it.
    Confirming(Error, RetriedRequest<AddPartitionsToTxnRequest>),
    /// Without a reason, the verdict is commit.
    Ending(Option<Error>, RetriedRequest<EndTxnRequest>),
}

/// What an open or committing transaction is to do next.
enum Advance {
    GoOn,
    Abort(Error),
}

struct OffsetCommit {
    offsets: Offsets,
    /// The generation of the last attempt.
    sent_in: i32,
    /// A generation that a rebalance has ended. The offsets wait for the next.
    outdated: Option<i32>,
    /// Protocol 1 tells the transaction coordinator of the group first.
    registration: Option<RetriedRequest<AddOffsetsToTxnRequest>>,
    commit: RetriedRequest<TxnOffsetCommitRequest>,
}

impl Transaction {
    pub fn new(transactional_id: &str) -> Self {
        Self {
            coordinator: Coordinator::of_transaction(transactional_id),
            group_coordinator: None,
            protocol: TransactionProtocol::V1,
            identity: ProducerIdentity::NONE,
            state: State::Dormant,
            enlistment: RetriedRequest::default(),
            begun_at: None,
            has_registered: false,
            has_strays: false,
            draining_since: None,
            is_left_open: false,
            owner_asks_group: true,
            is_replaced: false,
            eviction: None,
        }
    }

    /// At first, after the coordinator has timed a transaction out, and when one [is left open](Self::is_left_open).
    pub fn is_dormant(&self) -> bool {
        matches!(self.state, State::Dormant)
    }

    /// Whether a transaction that will never commit holds readers back until the id has been claimed again. It was
    /// ours a moment before this began.
    pub fn is_left_open(&self) -> bool {
        self.is_left_open
    }

    /// Claims the transactional id. This aborts what an earlier holder left open, and fences it.
    pub fn initialize(&mut self) {
        self.identity = ProducerIdentity::NONE;
        self.state = State::Initializing(RetriedRequest::default());
    }

    /// Whether a commit or an abort can start.
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    /// Whether records appended now have a prospect of being committed.
    pub fn accepts_records(&self) -> bool {
        matches!(self.state, State::Open | State::Committing(_) | State::Ending(None, _))
    }

    /// Commits the records appended so far, and a group's offsets with them. The transaction must be open.
    pub fn commit(&mut self, client: &mut Client, producer: &mut Producer, offsets: Offsets) {
        producer.close_transaction(client);
        self.draining_since = Some(client.now());
        let registration = (self.protocol == TransactionProtocol::V1).then(RetriedRequest::default);
        let commit =
            OffsetCommit { offsets, sent_in: -1, outdated: None, registration, commit: RetriedRequest::default() };
        self.state = State::Committing(Some(commit).filter(|commit| !commit.offsets.is_empty()));
        client.context.clock.again();
    }

    /// Aborts, unless a verdict is already on its way.
    pub fn abort(&mut self, client: &mut Client, producer: &mut Producer, reason: Error) {
        let offset_commit = match &mut self.state {
            State::Open | State::Committing(None) => RetriedRequest::default(),
            State::Committing(Some(offsets)) => {
                self.has_strays |= offsets.registration.is_none();
                std::mem::take(&mut offsets.commit)
            }
            _ => return,
        };
        self.end_draining(client, producer);
        producer.hold();
        self.state = State::Aborting(reason, offset_commit);
        client.context.clock.again();
    }

    pub fn turn(
        &mut self,
        client: &mut Client,
        producer: &mut Producer,
        member: Option<&MemberIdentity>,
    ) -> Result<Option<Ending>> {
        if matches!(self.state, State::Open | State::Committing(_))
            && let Advance::Abort(reason) = self.advance(client, producer, member)?
        {
            self.abort(client, producer, reason);
        }
        Ok(match &mut self.state {
            State::Dormant | State::Open | State::Committing(_) => None,
            State::Initializing(_) => self.obtain_identity(client, producer)?,
            State::Aborting(reason, offset_commit) => {
                if offset_commit.wind_down() && !producer.has_in_flight() {
                    let has_strays = self.has_strays || producer.has_strays();
                    self.state = if has_strays && self.protocol == TransactionProtocol::V1 {
                        State::Confirming(reason.clone(), RetriedRequest::default())
                    } else {
                        State::Ending(Some(reason.clone()), RetriedRequest::default())
                    };
                    client.context.clock.again();
                }
                None
            }
            State::Confirming(..) => self.confirm(client, producer)?,
            State::Ending(..) => self.end(client, producer)?,
        })
    }

    fn end_draining(&mut self, client: &Client, producer: &mut Producer) {
        if let Some(since) = self.draining_since.take() {
            producer.note_drained(client.now() - since);
        }
    }

    fn options(&self, client: &Client, api: ApiKey) -> RequestOptions {
        RequestOptions { version_max: self.protocol.version_max(api), ..RequestOptions::quick(&client.context.config) }
    }

    fn id(&self) -> TransactionalId {
        TransactionalId(self.coordinator.key().clone())
    }

    fn obtain_identity(&mut self, client: &mut Client, producer: &mut Producer) -> Result<Option<Ending>> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.id()))
            .with_transaction_timeout_ms(wire_millis(client.context.config.transaction_timeout))
            .with_producer_id(ProducerId(self.identity.id))
            .with_producer_epoch(self.identity.epoch);
        let options = self.options(client, ApiKey::InitProducerId);
        let State::Initializing(retried) = &mut self.state else { return Ok(None) };
        let Some(answer) = self.coordinator.run(client, retried, options, |_| request)? else { return Ok(None) };
        match answer.result {
            Ok(()) => {
                self.protocol = client.network.transaction_protocol();
                self.identity = ProducerIdentity { id: answer.reply.producer_id.0, epoch: answer.reply.producer_epoch };
                self.open(producer);
            }
            // A stray of ours opened a transaction, and asking for the bump fenced that. What was appended for
            // the next one meanwhile has no transaction to go to.
            Err(code) if is_fence(code) && self.identity != ProducerIdentity::NONE => {
                let ending = Ending::Aborted(self.reason_to_abort("begin", ApiKey::InitProducerId, code));
                self.conclude(client, producer, &ending);
                self.state = State::Dormant;
                return Ok(Some(ending));
            }
            Err(code) => return Err(self.refused("initialise", code)),
        }
        Ok(None)
    }

    fn open(&mut self, producer: &mut Producer) {
        producer.release(self.identity, self.protocol);
        self.state = State::Open;
        self.begun_at = None;
        self.has_registered = false;
        self.has_strays = false;
        self.is_left_open = false;
        self.is_replaced = false;
    }

    /// A coordinator that is asked for a new epoch ends the id's open transaction before it looks at who asks. So a
    /// member that was replaced would fence its successor. It waits for its group instead, which tells it to stop.
    fn renew_epoch(&mut self) {
        let must_ask_group = self.is_replaced && self.owner_asks_group;
        self.state = if must_ask_group { State::Dormant } else { State::Initializing(RetriedRequest::default()) };
    }

    fn advance(
        &mut self,
        client: &mut Client,
        producer: &mut Producer,
        member: Option<&MemberIdentity>,
    ) -> Result<Advance> {
        if let Some(failure) = producer.failure() {
            return Ok(Advance::Abort(failure.clone()));
        }
        let has_batches = producer.has_released_batches();
        if has_batches || producer.has_sent() || !self.is_open() {
            let begun_at = *self.begun_at.get_or_insert(client.now());
            let deadline = begun_at + client.context.config.transaction_timeout;
            if client.context.clock.reached(deadline) {
                return Ok(Advance::Abort(timed_out(client)));
            }
        }
        if self.protocol == TransactionProtocol::V1
            && let abort @ Advance::Abort(_) = self.enlist_partitions(client, producer)?
        {
            return Ok(abort);
        }
        if let Some(member) = member
            && let abort @ Advance::Abort(_) = self.commit_offsets(client, member)?
        {
            return Ok(abort);
        }
        if !has_batches {
            self.end_draining(client, producer);
        }
        if matches!(self.state, State::Committing(None)) && !has_batches {
            self.state = State::Ending(None, RetriedRequest::default());
        }
        Ok(Advance::GoOn)
    }

    fn enlist_partitions(&mut self, client: &mut Client, producer: &mut Producer) -> Result<Advance> {
        if producer.unenlisted().next().is_none() {
            return Ok(Advance::GoOn);
        }
        self.has_registered = true;
        let id = self.id();
        let options = self.options(client, ApiKey::AddPartitionsToTxn);
        let request = |metadata: &Metadata| add_partitions(metadata, id, self.identity, producer.unenlisted());
        let Some(answer) = self.coordinator.run(client, &mut self.enlistment, options, request)? else {
            return Ok(Advance::GoOn);
        };
        self.has_strays |= answer.lost_a_reply;
        if let Err(code) = answer.result {
            return Ok(Advance::Abort(self.reason_to_abort("add partitions to", ApiKey::AddPartitionsToTxn, code)));
        }
        for added in &answer.reply.results_by_topic_v3_and_below {
            let Some(topic) = client.metadata.find(&added.name) else { continue };
            for added in &added.results_by_partition {
                producer.enlist(PartitionRef { topic, index: added.partition_index });
            }
        }
        Ok(Advance::GoOn)
    }

    fn commit_offsets(&mut self, client: &mut Client, member: &MemberIdentity) -> Result<Advance> {
        let State::Committing(Some(_)) = self.state else { return Ok(Advance::GoOn) };
        let id = self.id();
        let identity = self.identity;
        let options = self.options(client, ApiKey::TxnOffsetCommit);
        let State::Committing(Some(pending)) = &mut self.state else { return Ok(Advance::GoOn) };
        self.has_registered = true;

        if let Some(registration) = &mut pending.registration {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(id)
                .with_producer_id(ProducerId(identity.id))
                .with_producer_epoch(identity.epoch)
                .with_group_id(member.group.clone());
            let Some(answer) = self.coordinator.run(client, registration, options, |_| request)? else {
                return Ok(Advance::GoOn);
            };
            pending.registration = None;
            self.has_strays |= answer.lost_a_reply;
            // If it is refused, no offsets will be sent, so none can be astray.
            return Ok(answer.result.map_or_else(|code| self.offsets_refused(code), |()| Advance::GoOn));
        }
        if !member.may_commit_after(pending.outdated) {
            return Ok(Advance::GoOn);
        }

        // A program's producer may commit for one group after another.
        self.group_coordinator.take_if(|coordinator| *coordinator.key() != member.group.0);
        let coordinator = self.group_coordinator.get_or_insert_with(|| Coordinator::of_offsets(&member.group));
        let answer = coordinator.run(client, &mut pending.commit, options, |metadata| {
            pending.sent_in = member.generation;
            offset_commit(metadata, id, identity, member, &pending.offsets)
        })?;
        let Some(answer) = answer else { return Ok(Advance::GoOn) };
        self.has_strays |= answer.lost_a_reply;
        // Offsets have no sequence numbers. After a commit, a late copy would stay pending, and hold up the group.
        if answer.lost_a_reply && self.protocol == TransactionProtocol::V1 {
            self.state = State::Committing(None);
            let cause = "a request with the transaction's offsets went unanswered";
            return Ok(Advance::Abort(Error::new(ErrorKind::Interrupted, cause, "Check the group's coordinator")));
        }
        match answer.result {
            Ok(()) => {
                let answered = answer.reply.topics.iter().map(|topic| topic.partitions.len()).sum::<usize>();
                if answered != pending.offsets.len() {
                    return Err(Error::corrupt_reply("a TxnOffsetCommit reply", "it leaves out a partition"));
                }
                self.state = State::Committing(None);
            }
            Err(code) if member.has_overtaken(pending.sent_in, code) => pending.outdated = Some(pending.sent_in),
            Err(code) => {
                self.is_replaced = code == Code::FencedInstanceId;
                self.eviction = matches!(code, Code::UnknownMemberId | Code::IllegalGeneration).then_some(code);
                return Ok(self.offsets_refused(code));
            }
        }
        Ok(Advance::GoOn)
    }

    fn offsets_refused(&mut self, code: Code) -> Advance {
        self.state = State::Committing(None);
        Advance::Abort(self.reason_to_abort("commit offsets in", ApiKey::TxnOffsetCommit, code))
    }

    /// Adding a partition that the transaction has already changes nothing, and is refused to a fenced producer.
    fn confirm(&mut self, client: &mut Client, producer: &mut Producer) -> Result<Option<Ending>> {
        let id = self.id();
        let identity = self.identity;
        let options = self.options(client, ApiKey::AddPartitionsToTxn);
        let State::Confirming(reason, retried) = &mut self.state else { return Ok(None) };
        let reason = reason.clone();
        let mut codes = Vec::new();
        if let Some(partition) = producer.any_enlisted(client) {
            // The partition may be gone for good, and then asking again would never end.
            retried.leave_to_caller(Code::UnknownTopicOrPartition);
            let request = |metadata: &Metadata| add_partitions(metadata, id, identity, [partition]);
            let Some(answer) = self.coordinator.run(client, retried, options, request)? else { return Ok(None) };
            codes.extend(AddPartitionsToTxnRequest::codes(&answer.reply).map(code::check));
        }
        let fence = codes.iter().find_map(|result| result.err().filter(|code| is_fence(*code)));
        // Any other error comes before the coordinator has looked at the epoch. An owner that is in a group has
        // that to ask instead. For the others, only an EndTxn can tell.
        if fence.is_none() && codes != [Ok(())] && !self.owner_asks_group {
            self.state = State::Ending(Some(reason), RetriedRequest::default());
            client.context.clock.again();
            return Ok(None);
        }
        let ending = Ending::Aborted(fence.map_or(reason, |code| self.explain_refused_end(client, code)));
        self.is_left_open = fence.is_none();
        self.state = State::Dormant;
        self.conclude(client, producer, &ending);
        Ok(Some(ending))
    }

    fn end(&mut self, client: &mut Client, producer: &mut Producer) -> Result<Option<Ending>> {
        let id = self.id();
        let identity = self.identity;
        let options = self.options(client, ApiKey::EndTxn);
        let State::Ending(abort_reason, retried) = &mut self.state else { return Ok(None) };
        let ending = abort_reason.clone().map_or(Ending::Committed, Ending::Aborted);
        let is_commit = abort_reason.is_none();
        // Brokers refuse to end a transaction that never began.
        if !self.has_registered && !producer.has_sent() {
            self.conclude(client, producer, &ending);
            self.open(producer);
            return Ok(Some(ending));
        }

        let request = EndTxnRequest::default()
            .with_transactional_id(id)
            .with_producer_id(ProducerId(identity.id))
            .with_producer_epoch(identity.epoch)
            .with_committed(is_commit);
        let Some(answer) = self.coordinator.run(client, retried, options, |_| request)? else { return Ok(None) };
        let ending = match answer.result {
            Ok(()) => {
                self.conclude(client, producer, &ending);
                if answer.reply.producer_id.0 >= 0 {
                    self.identity =
                        ProducerIdentity { id: answer.reply.producer_id.0, epoch: answer.reply.producer_epoch };
                }
                // Under protocol 1 the epoch lasts, so a stray would act on the next transaction: end it
                // early, or set its offsets back.
                if self.identity != identity || is_commit && !answer.lost_a_reply && !self.has_strays {
                    self.open(producer);
                } else {
                    producer.hold();
                    self.renew_epoch();
                }
                return Ok(Some(ending));
            }
            // None of our requests got through to open it.
            Err(Code::InvalidTxnState) if !is_commit => {
                self.renew_epoch();
                ending
            }
            Err(Code::TransactionAbortable) if is_commit && !answer.retried => {
                self.state = State::Ending(
                    Some(self.reason_to_abort("commit", ApiKey::EndTxn, Code::TransactionAbortable)),
                    RetriedRequest::default(),
                );
                return Ok(None);
            }
            Err(code) => {
                let may_have_committed = is_commit && (answer.retried || !is_fence(code));
                let error = self.explain_refused_end(client, code);
                self.state = State::Dormant;
                if may_have_committed { Ending::Unknown(error) } else { Ending::Aborted(error) }
            }
        };
        producer.hold();
        self.conclude(client, producer, &ending);
        Ok(Some(ending))
    }

    fn conclude(&mut self, client: &mut Client, producer: &mut Producer, ending: &Ending) {
        self.enlistment = RetriedRequest::default();
        client.context.clock.again();
        match ending {
            Ending::Committed => client.context.stats[Count::TransactionsCommitted] += 1,
            Ending::Aborted(reason) | Ending::Unknown(reason) => {
                client.context.stats[Count::TransactionsAborted] += 1;
                producer.discard(reason);
            }
        }
    }

    fn explain_refused_end(&self, client: &Client, code: Code) -> Error {
        let timeout = client.context.config.transaction_timeout;
        // The coordinator reads the wall clock, and this one may run a little apart from it.
        let has_timed_out = self.begun_at.is_some_and(|begun_at| client.now() - begun_at >= timeout.mul_f64(0.9));
        match code {
            Code::InvalidProducerIdMapping | Code::UnknownServerError | Code::TransactionAbortable => {
                self.reason_to_abort("end", ApiKey::EndTxn, code)
            }
            _ if is_fence(code) && has_timed_out => {
                let cause = format_args!(
                    "the coordinator ended a transaction that outlasted transaction.timeout.ms ({timeout:?})"
                );
                Error::new(
                    ErrorKind::TimedOut,
                    cause,
                    "Check the health of this host and the brokers, or raise the timeout",
                )
            }
            _ => self.refused("end", code),
        }
    }

    /// Whether a fence is final, the abort will show.
    fn reason_to_abort(&self, attempt: &str, api: ApiKey, code: Code) -> Error {
        let error = Error::refused(format_args!("{attempt} a transaction of '{}'", self.coordinator.key()), code, None);
        let is_passing = matches!(Handling::of(api, code), Handling::Abort | Handling::Fenced);
        if is_passing { error.with_kind(ErrorKind::Interrupted) } else { error }
    }

    fn refused(&self, attempt: &str, code: Code) -> Error {
        let id = self.coordinator.key();
        if !is_fence(code) {
            return Error::refused(format_args!("{attempt} transactions of '{id}'"), code, None);
        }
        let cause = format_args!("fenced: another producer has taken the transactional id '{id}'");
        Error::new(ErrorKind::Fenced, cause, "Give each process its own id: for routers, a different instance name")
            .with_code(code)
    }
}

/// The codes by which a coordinator says that our epoch is no longer the current one.
fn is_fence(code: Code) -> bool {
    Handling::of(ApiKey::EndTxn, code) == Handling::Fenced
}

fn timed_out(client: &Client) -> Error {
    let timeout = client.context.config.transaction_timeout;
    let cause = format!("a transaction was still open after transaction.timeout.ms ({timeout:?})");
    let error = Error::new(ErrorKind::TimedOut, cause, "Check the brokers' health, or raise the timeout");
    match client.context.waits.present_cause(client.now()) {
        Some(waiting) => waiting.explain(&error, client.now()),
        None => error,
    }
}

/// With member and generation, the group refuses offsets from a member that it has replaced (KIP-447).
fn offset_commit(
    metadata: &Metadata,
    id: TransactionalId,
    identity: ProducerIdentity,
    member: &MemberIdentity,
    offsets: &Offsets,
) -> TxnOffsetCommitRequest {
    let partition = |index, offset: &i64| {
        TxnOffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(*offset)
    };
    let topics = by_topic(metadata, offsets, partition, |topic, partitions| {
        TxnOffsetCommitRequestTopic::default().with_name(topic.name.clone()).with_partitions(partitions)
    });
    TxnOffsetCommitRequest::default()
        .with_transactional_id(id)
        .with_producer_id(ProducerId(identity.id))
        .with_producer_epoch(identity.epoch)
        .with_group_id(member.group.clone())
        .with_generation_id(member.generation)
        .with_member_id(member.member_id.clone())
        .with_group_instance_id(member.instance_id.clone())
        .with_topics(topics)
}

fn add_partitions(
    metadata: &Metadata,
    id: TransactionalId,
    identity: ProducerIdentity,
    partitions: impl IntoIterator<Item = PartitionRef>,
) -> AddPartitionsToTxnRequest {
    let mut partitions: Vec<_> = partitions.into_iter().map(|partition| (partition, ())).collect();
    partitions.sort_unstable();
    let topics = by_topic(
        metadata,
        &partitions,
        |index, ()| index,
        |topic, partitions| {
            AddPartitionsToTxnTopic::default().with_name(topic.name.clone()).with_partitions(partitions)
        },
    );
    AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(id)
        .with_v3_and_below_producer_id(ProducerId(identity.id))
        .with_v3_and_below_producer_epoch(identity.epoch)
        .with_v3_and_below_topics(topics)
}
