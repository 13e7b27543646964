//! The transaction coordinator: the state of each transactional id, and the writing of markers.
//!
//! A verdict is final once it is taken. Its markers may land later, and until then the id is busy.

use std::collections::BTreeSet;
use std::time::Duration;

use oms_protocol::batch::{Batches, Marker, ProducerIdentity};
use oms_protocol::code::Code;
use oms_protocol::version::TransactionProtocol;

use super::Cluster;
use super::transaction_state::{Participant, State, Transaction};

/// Beyond this, the id that has been idle longest is forgotten, as Kafka forgets by age.
const TRANSACTIONAL_IDS_MAX: usize = 8192;
const PARTICIPANTS_MAX: usize = 70_000;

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
        let state = State::Empty;
        let participants = BTreeSet::new();
        let used_at = self.now;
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
        let spare_id = self.fresh_id();
        let lands_at = self.markers_land_at();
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
        let spare_id = self.fresh_id();
        let lands_at = self.markers_land_at();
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
