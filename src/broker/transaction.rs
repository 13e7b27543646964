//! The transaction coordinator: the state of each transactional id, and the writing of markers.
//!
//! A verdict is final once it is taken. Its markers may land later, and until then the id is busy.

use std::collections::BTreeSet;
use std::time::Duration;

use oms_protocol::batch::{Batches, Marker, ProducerIdentity};
use oms_protocol::code::Code;
use oms_protocol::version::TransactionProtocol;

use super::Cluster;

/// Beyond this, the id that has been idle longest is forgotten, as Kafka forgets by age.
const TRANSACTIONAL_IDS_MAX: usize = 8192;
const PARTICIPANTS_MAX: usize = 70_000;

/// Something that a transaction writes to, and that gets its verdict.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Participant {
    /// By name, as in Kafka: a topic that is made again meanwhile gets the marker.
    Partition(String, i32),
    Group(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Empty,
    Ongoing { expires_at: Duration },
    Ending { verdict: Marker, writer: ProducerIdentity, lands_at: Duration },
    Ended(Marker),
}

#[derive(Debug)]
pub(super) struct Transaction {
    producer: ProducerIdentity,
    /// What the owner was before the latest bump, by which a resent request is known.
    previous: Option<ProducerIdentity>,
    timeout: Duration,
    state: State,
    participants: BTreeSet<Participant>,
    used_at: Duration,
}

impl Transaction {
    pub fn deadline(&self) -> Option<Duration> {
        match self.state {
            State::Ongoing { expires_at } => Some(expires_at),
            State::Ending { lands_at, .. } => Some(lands_at),
            State::Empty | State::Ended(_) => None,
        }
    }

    /// Checks that `producer` owns the id, and that no markers are under way.
    fn check_owner(&self, producer: ProducerIdentity) -> Result<(), Code> {
        if matches!(self.state, State::Ending { .. }) {
            Err(Code::ConcurrentTransactions)
        } else if producer.id != self.producer.id {
            Err(Code::InvalidProducerIdMapping)
        } else if producer.epoch != self.producer.epoch {
            Err(Code::ProducerFenced)
        } else {
            Ok(())
        }
    }

    /// Moves to the next epoch, and returns it under the old id, for markers. No client gets the last epoch,
    /// which is kept for fencing: it gets `spare_id` instead.
    fn bump(&mut self, spare_id: i64) -> ProducerIdentity {
        let bumped = ProducerIdentity { epoch: self.producer.epoch + 1, ..self.producer };
        self.previous = Some(self.producer);
        self.producer = if bumped.epoch == i16::MAX { ProducerIdentity { id: spare_id, epoch: 0 } } else { bumped };
        bumped
    }

    /// Aborts behind the owner's back, with a new epoch in the markers.
    fn abort_by_force(&mut self, owner_may_recover: bool, spare_id: i64, lands_at: Duration) {
        self.state = State::Ending { verdict: Marker::Abort, writer: self.bump(spare_id), lands_at };
        if !owner_may_recover {
            self.previous = None;
        }
    }
}

impl Cluster {
    fn transaction(&mut self, id: &str) -> Result<&mut Transaction, Code> {
        let transaction = self.transactions.get_mut(id).ok_or(Code::InvalidProducerIdMapping)?;
        transaction.used_at = self.now;
        Ok(transaction)
    }

    /// Whether a producer whose transaction is aborted by force can get the new epoch by naming its old one.
    fn is_fence_recoverable(&self) -> bool {
        self.settings.transactions == TransactionProtocol::V2 || self.conditions.fence_keeps_last_epoch
    }

    /// Gives `id` to a new owner, or a new epoch to the owner that `claimed` names.
    pub(super) fn init_transactions(
        &mut self,
        id: &str,
        claimed: Option<ProducerIdentity>,
        timeout: Duration,
    ) -> Result<ProducerIdentity, Code> {
        let spare_id = self.fresh_id();
        let lands_at = self.markers_land_at();
        let is_recoverable = self.is_fence_recoverable();
        let Ok(transaction) = self.transaction(id) else {
            return self.register(id, ProducerIdentity { id: spare_id, epoch: 0 }, timeout);
        };
        let is_resend = claimed.is_some() && claimed == transaction.previous;
        let is_stranger = claimed.is_some_and(|claimed| claimed.id != transaction.producer.id) && !is_resend;
        match transaction.state {
            State::Ending { .. } => return Err(Code::ConcurrentTransactions),
            _ if is_stranger => return Err(Code::ProducerFenced),
            State::Ongoing { .. } => {
                transaction.abort_by_force(is_recoverable, spare_id, lands_at);
                self.advance_transaction(id);
                return Err(Code::ConcurrentTransactions);
            }
            _ if is_resend => {}
            _ if claimed.is_some_and(|claimed| claimed != transaction.producer) => return Err(Code::ProducerFenced),
            _ => {
                transaction.bump(spare_id);
                transaction.previous = claimed;
            }
        }
        transaction.state = State::Empty;
        transaction.timeout = timeout;
        Ok(transaction.producer)
    }

    fn register(&mut self, id: &str, producer: ProducerIdentity, timeout: Duration) -> Result<ProducerIdentity, Code> {
        if self.transactions.len() >= TRANSACTIONAL_IDS_MAX {
            let idle = self.transactions.iter().filter(|(_, transaction)| transaction.deadline().is_none());
            let (stalest, _) = idle.min_by_key(|(_, transaction)| transaction.used_at).ok_or(Code::PolicyViolation)?;
            self.transactions.remove(&stalest.clone());
        }
        let (state, participants, used_at) = (State::Empty, BTreeSet::new(), self.now);
        self.transactions
            .insert(id.to_owned(), Transaction { producer, previous: None, timeout, state, participants, used_at });
        Ok(producer)
    }

    /// Adds to the open transaction, or opens one.
    pub(super) fn enlist(
        &mut self,
        id: &str,
        producer: ProducerIdentity,
        participants: impl IntoIterator<Item = Participant>,
    ) -> Result<(), Code> {
        let now = self.now;
        let transaction = self.transaction(id)?;
        transaction.check_owner(producer)?;
        if transaction.participants.len() >= PARTICIPANTS_MAX {
            return Err(Code::PolicyViolation);
        }
        transaction.participants.extend(participants);
        if !matches!(transaction.state, State::Ongoing { .. }) {
            let expires_at = now + transaction.timeout;
            transaction.state = State::Ongoing { expires_at };
            self.wake_by(Some(expires_at));
        }
        Ok(())
    }

    /// Decides whether a write belongs to an open transaction. Under version 2 the write `adds_itself`.
    pub(super) fn admit_write(
        &mut self,
        id: &str,
        producer: ProducerIdentity,
        participant: Participant,
        adds_itself: bool,
    ) -> Result<(), Code> {
        let admitted = if adds_itself {
            self.enlist(id, producer, [participant])
        } else {
            self.transaction(id).and_then(|transaction| {
                transaction.check_owner(producer)?;
                if transaction.participants.contains(&participant) { Ok(()) } else { Err(Code::TransactionAbortable) }
            })
        };
        // Only the coordinator's own replies may tell a producer that it is fenced for good.
        admitted.map_err(|code| if code == Code::ProducerFenced { Code::InvalidProducerEpoch } else { code })
    }

    /// Takes a verdict, and returns the identity for the next transaction.
    pub(super) fn end_transaction(
        &mut self,
        id: &str,
        producer: ProducerIdentity,
        verdict: Marker,
        protocol: TransactionProtocol,
    ) -> Result<ProducerIdentity, Code> {
        let (spare_id, lands_at) = (self.fresh_id(), self.markers_land_at());
        let transaction = self.transaction(id)?;
        let bumps = protocol == TransactionProtocol::V2;
        // Version 1 keeps the epoch, so it cannot tell a resend from the end of an empty transaction.
        let resender = if bumps { transaction.previous } else { Some(transaction.producer) };
        if let State::Ended(taken) = transaction.state
            && resender == Some(producer)
        {
            return if taken == verdict { Ok(transaction.producer) } else { Err(Code::InvalidTxnState) };
        }
        transaction.check_owner(producer)?;
        // Under version 2 a producer cannot know whether a failed write opened a transaction, so it may always abort.
        let may_end = matches!(transaction.state, State::Ongoing { .. }) || (bumps && verdict == Marker::Abort);
        if !may_end {
            return Err(Code::InvalidTxnState);
        }
        let writer = if bumps { transaction.bump(spare_id) } else { producer };
        transaction.state = State::Ending { verdict, writer, lands_at };
        let next = transaction.producer;
        self.advance_transaction(id);
        Ok(next)
    }

    pub(super) fn tick_transactions(&mut self) {
        let is_due = |transaction: &Transaction| transaction.deadline().is_some_and(|deadline| deadline <= self.now);
        let due: Vec<_> = self.transactions.iter().filter(|(_, it)| is_due(it)).map(|(id, _)| id.clone()).collect();
        for id in due {
            self.advance_transaction(&id);
        }
    }

    fn markers_land_at(&self) -> Duration {
        self.now + self.conditions.marker_delay
    }

    /// Aborts a transaction that has timed out, and writes markers whose time has come.
    fn advance_transaction(&mut self, id: &str) {
        let (spare_id, lands_at) = (self.fresh_id(), self.markers_land_at());
        let is_recoverable = self.is_fence_recoverable();
        let Some(transaction) = self.transactions.get_mut(id) else { return };
        if matches!(transaction.state, State::Ongoing { expires_at } if expires_at <= self.now) {
            transaction.abort_by_force(is_recoverable, spare_id, lands_at);
        }
        match transaction.state {
            State::Ending { verdict, writer, lands_at } if lands_at <= self.now => {
                transaction.state = State::Ended(verdict);
                let participants = std::mem::take(&mut transaction.participants);
                self.write_markers(participants, verdict, writer);
            }
            _ => {
                let deadline = transaction.deadline();
                self.wake_by(deadline);
            }
        }
    }

    fn write_markers(&mut self, participants: BTreeSet<Participant>, verdict: Marker, writer: ProducerIdentity) {
        let bytes = verdict.encode(writer, self.now.as_millis() as i64);
        let batch = Batches::new(&bytes).flatten().next().expect("a marker is a whole batch");
        for participant in participants {
            // A participant that was deleted meanwhile needs no marker.
            match participant {
                Participant::Partition(topic, index) => {
                    let _ =
                        self.topics.resolve(&topic, index).and_then(|partition| self.topics.append(partition, &batch));
                }
                Participant::Group(id) => {
                    if self.conditions.skips_verification {
                        let _ = self.advance_offset_log(&id, writer);
                    }
                    let _ = self.with_group(&id, |group, _, _| {
                        group.offsets.end_transaction(writer.id, verdict);
                        Ok(())
                    });
                }
            }
        }
    }
}
