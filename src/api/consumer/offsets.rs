//! Offsets that a program has chosen to commit, by itself or in a transaction.

use std::fmt;
use std::sync::{Mutex, Weak};

use super::mailbox::{Claim, Claims, Commit, Mailbox, Named, Order, Origin};
use crate::api::engine_handle::closed;
use crate::api::pending::{Completion, Ticket};
use crate::client::consumer::MemberIdentity;
use crate::engine::lock;
use crate::error::{Error, Result};

/// No tenure covers it.
const NO_SERIAL: u64 = 0;

/// For some of one consumer's partitions, the next offset to read.
///
/// They remember when their messages were read. So they are refused, and cannot move another member's offset, if a
/// partition has been taken away or [rewound](super::Consumer::rewind) since. Make new ones for each commit.
#[derive(Clone)]
#[must_use = "nothing is committed before `commit`"]
pub struct Offsets {
    mailbox: Weak<Mutex<Mailbox>>,
    claims: Claims,
}

impl Offsets {
    pub(super) fn new(mailbox: Weak<Mutex<Mailbox>>) -> Self {
        Self { mailbox, claims: Claims::new() }
    }

    pub(super) fn add_read(&mut self, origin: &Origin, partition: Named, offset: i64) {
        let serial = origin.checkpoint.serial();
        self.raise(&origin.mailbox, partition, Claim { offset, first_serial: serial, last_serial: serial });
    }

    fn raise(&mut self, owner: &Weak<Mutex<Mailbox>>, partition: Named, mut claim: Claim) {
        if !Weak::ptr_eq(owner, &self.mailbox) {
            claim = Claim { first_serial: NO_SERIAL, last_serial: NO_SERIAL, ..claim };
        }
        let known = self.claims.entry(partition).or_insert(claim);
        known.offset = known.offset.max(claim.offset);
        known.first_serial = known.first_serial.min(claim.first_serial);
        known.last_serial = known.last_serial.max(claim.last_serial);
    }

    /// Adds those of `other`, such as a [message's](super::OwnedMessage::offsets). In a partition, the higher stays.
    pub fn add(&mut self, other: Offsets) {
        other.claims.into_iter().for_each(|(partition, claim)| self.raise(&other.mailbox, partition, claim));
    }

    /// Makes `offset` the next to read in a partition that is the consumer's now. It may be lower than the group's.
    pub fn set(&mut self, topic: &str, partition: i32, offset: i64) {
        let partition = (topic.to_owned(), partition);
        let serial = self.mailbox.upgrade().and_then(|mailbox| lock(&mailbox).tenure(&partition)).unwrap_or(NO_SERIAL);
        let claim = Claim { offset, first_serial: serial, last_serial: u64::MAX };
        let known = self.claims.entry(partition).or_insert(claim);
        *known = Claim { first_serial: known.first_serial, ..claim };
    }

    /// Each topic, partition and offset, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i32, i64)> {
        self.claims.iter().map(|((topic, partition), claim)| (topic.as_str(), *partition, claim.offset))
    }

    /// Commits them. An offset stands for every message before it, so all of those must have been dealt with.
    ///
    /// If one is refused, this fails with [`ErrorKind::Interrupted`](crate::ErrorKind::Interrupted). The others are
    /// committed all the same.
    pub fn commit(self) -> Completion {
        let ticket = match self.check().and_then(|()| self.mailbox.upgrade().ok_or_else(closed)) {
            Ok(mailbox) => Mailbox::post(&mailbox, |mailbox| mailbox.commit(Commit::Chosen(self.claims))),
            Err(error) => Ticket::failed(error),
        };
        Completion::of([ticket])
    }

    fn check(&self) -> Result<()> {
        match self.iter().find(|(.., offset)| *offset < 0) {
            Some((topic, index, offset)) => {
                Err(Error::config(format_args!("{offset} is no offset in {topic}-{index}"), "Give one from 0 on"))
            }
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Offsets {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self.iter()).finish()
    }
}

/// Offsets that a transaction is to commit. Unless it does, their consumer goes back to its group's offsets.
pub(in crate::api) struct TransactionOffsets(Offsets);

impl TransactionOffsets {
    pub fn new(offsets: Offsets) -> Self {
        Self(offsets)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i32, i64)> {
        self.0.iter()
    }

    /// As whom to send them. `None` while that has to wait for the group.
    pub fn identity(&self) -> Result<Option<MemberIdentity>> {
        self.0.check()?;
        let mailbox = self.0.mailbox.upgrade().ok_or_else(closed)?;
        lock(&mailbox).identity_for(&self.0.claims)
    }

    pub fn consumer(&self) -> SourceConsumer {
        SourceConsumer(self.0.mailbox.clone())
    }

    /// Only the first call counts.
    pub fn settle(&mut self, is_committed: bool) {
        let claims = std::mem::take(&mut self.0.claims);
        let Some(mailbox) = self.0.mailbox.upgrade().filter(|_| !claims.is_empty()) else { return };
        Mailbox::post(&mailbox, |mailbox| {
            if is_committed {
                mailbox.committed_elsewhere.extend(claims);
            // What was read before an earlier rewind comes again anyway, and another would void what was read since.
            } else if claims.iter().any(|(partition, claim)| mailbox.covers(partition, claim.last_serial)) {
                mailbox.order(Order::Rewind);
            }
        });
    }
}

impl Drop for TransactionOffsets {
    fn drop(&mut self) {
        self.settle(false);
    }
}

/// The consumer whose messages a producer's records are made from.
pub(in crate::api) struct SourceConsumer(Weak<Mutex<Mailbox>>);

impl SourceConsumer {
    pub fn rewind(&self) {
        if let Some(mailbox) = self.0.upgrade() {
            Mailbox::post(&mailbox, |mailbox| mailbox.order(Order::Rewind));
        }
    }
}
