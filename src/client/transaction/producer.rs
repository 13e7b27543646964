//! A producer together with its transaction.
//!
//! What may be done depends on where the transaction stands. So appending, committing and claiming the id each go
//! through a value that can be had only while that is allowed.

use std::ops::Deref;

use oms_protocol::code::Code;

use super::machine::{Ending, Transaction};
use crate::client::Client;
use crate::client::consumer::{MemberIdentity, Offsets};
use crate::client::producer::{Producer, SettledBatch};
use crate::config::Config;
use crate::error::{Error, Result};

/// Who decides when the transactional id is claimed. A claim fences whoever holds the id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claim {
    /// The producer: at its start, and afterwards only just after the coordinator has confirmed that the id is its own.
    Automatic,
    /// The owner, which has another way to know that it has no successor.
    Manual,
}

/// Reads as the [`Producer`] within.
pub(crate) struct TransactionalProducer {
    pub(super) producer: Producer,
    transaction: Transaction,
    claim: Claim,
    is_committing: bool,
}

impl TransactionalProducer {
    pub fn new(config: &Config, transactional_id: &str, claim: Claim) -> Result<Self> {
        let mut transaction = Transaction::new(transactional_id);
        if claim == Claim::Automatic {
            transaction.owner_asks_group = false;
            transaction.initialize();
        }
        Ok(Self {
            producer: Producer::transactional(config, transactional_id)?,
            transaction,
            claim,
            is_committing: false,
        })
    }

    /// See [`Producer::allow_records_up_to`].
    pub fn with_records_up_to(mut self, bytes: usize) -> Self {
        self.producer.allow_records_up_to(bytes);
        self
    }

    /// Takes in replies, and moves the transaction on. When one has ended, all its deliveries can be drained.
    ///
    /// A transaction's offsets are sent as `member`, and wait while there is none.
    pub fn receive(&mut self, client: &mut Client, member: Option<&MemberIdentity>) -> Result<Option<Ending>> {
        self.producer.receive(client)?;
        let ending = self.transaction.turn(client, &mut self.producer, member)?;
        if ending.is_some() {
            self.is_committing = false;
        }
        if self.claim == Claim::Automatic && self.transaction.is_dormant() && self.transaction.is_left_open() {
            self.transaction.initialize();
        }
        Ok(ending)
    }

    pub fn send(&mut self, client: &mut Client) -> Result<()> {
        self.producer.send(client)
    }

    pub fn drain_deliveries(&mut self, visit: impl FnMut(&SettledBatch)) {
        self.producer.drain_deliveries(visit);
    }

    /// Whether records appended now have a prospect of being committed. During a commit they go to the next transaction.
    pub fn accepts_records(&self) -> bool {
        self.transaction.accepts_records()
    }

    /// Where to append, while it [accepts records](Self::accepts_records).
    #[inline]
    pub fn appender(&mut self) -> Option<&mut Producer> {
        self.transaction.accepts_records().then_some(&mut self.producer)
    }

    pub fn is_open(&self) -> bool {
        self.transaction.is_open()
    }

    /// The transaction, unless it is beginning or ending.
    pub fn open_transaction(&mut self) -> Option<OpenTransaction<'_>> {
        self.is_open().then_some(OpenTransaction(self))
    }

    /// From a commit until its [`Ending`], whichever that is.
    pub fn is_committing(&self) -> bool {
        self.is_committing
    }

    /// Aborts, unless a verdict is on its way already or there is no transaction.
    pub fn abort(&mut self, client: &mut Client, reason: Error) {
        self.transaction.abort(client, &mut self.producer, reason);
    }

    /// The transactional id, while nothing goes on until it is claimed.
    pub fn unclaimed_id(&mut self) -> Option<UnclaimedId<'_>> {
        self.transaction.is_dormant().then_some(UnclaimedId(&mut self.transaction))
    }

    /// Whether a transaction that will never commit holds readers back until the id has been claimed again.
    pub fn is_left_open(&self) -> bool {
        self.transaction.is_left_open()
    }

    /// The group's answer to offsets from a member that it has dropped, once.
    pub fn take_eviction(&mut self) -> Option<Code> {
        self.transaction.eviction.take()
    }
}

impl Deref for TransactionalProducer {
    type Target = Producer;

    #[inline]
    fn deref(&self) -> &Producer {
        &self.producer
    }
}

pub(crate) struct OpenTransaction<'a>(&'a mut TransactionalProducer);

impl OpenTransaction<'_> {
    /// Commits the records appended so far, and a group's `offsets` with them if there are any.
    pub fn commit(self, client: &mut Client, offsets: Offsets) {
        self.0.is_committing = true;
        self.0.transaction.commit(client, &mut self.0.producer, offsets);
    }

    pub fn abort(self, client: &mut Client, reason: Error) {
        self.0.abort(client, reason);
    }
}

pub(crate) struct UnclaimedId<'a>(&'a mut Transaction);

impl UnclaimedId<'_> {
    /// This aborts what an earlier holder has left open, and fences it.
    pub fn claim(self, client: &mut Client) {
        self.0.initialize();
        client.context.clock.again();
    }
}
