//! A producer for jobs whose user chooses whether there are transactions.

use std::ops::Deref;

use super::machine::Ending;
use super::producer::{Claim, TransactionalProducer};
use crate::client::Client;
use crate::client::consumer::MemberIdentity;
use crate::client::metadata::TopicRef;
use crate::client::producer::{Producer, SettledBatch};
use crate::config::Config;
use crate::error::{Error, Result};

/// Reads as the [`Producer`] within, whose methods of the same names say more.
#[expect(clippy::large_enum_variant, reason = "a job has one")]
pub(crate) enum AnyProducer {
    Plain(Producer),
    Transactional(TransactionalProducer),
}

impl AnyProducer {
    pub fn new(config: &Config, transactional_id: Option<&str>) -> Result<Self> {
        match transactional_id {
            None => Producer::new(config).map(Self::Plain),
            Some(id) => TransactionalProducer::new(config, id, Claim::Automatic).map(Self::Transactional),
        }
    }

    pub fn transactional(&mut self) -> Option<&mut TransactionalProducer> {
        match self {
            Self::Plain(_) => None,
            Self::Transactional(producer) => Some(producer),
        }
    }

    pub fn receive(&mut self, client: &mut Client, member: Option<&MemberIdentity>) -> Result<Option<Ending>> {
        match self {
            Self::Plain(producer) => producer.receive(client).map(|()| None),
            Self::Transactional(producer) => producer.receive(client, member),
        }
    }

    /// Where to append, unless a transaction is beginning or being aborted.
    #[inline]
    pub fn appender(&mut self) -> Option<&mut Producer> {
        match self {
            Self::Plain(producer) => Some(producer),
            Self::Transactional(producer) => producer.appender(),
        }
    }

    pub fn is_committing(&self) -> bool {
        matches!(self, Self::Transactional(producer) if producer.is_committing())
    }

    /// Whether no batch is under way, and no transaction waits for its end.
    pub fn is_at_rest(&self) -> bool {
        let is_left_open = matches!(self, Self::Transactional(producer) if producer.is_left_open());
        self.is_idle() && !self.is_committing() && !is_left_open
    }

    pub fn send(&mut self, client: &mut Client) -> Result<()> {
        self.within().send(client)
    }

    pub fn drain_deliveries(&mut self, visit: impl FnMut(&SettledBatch)) {
        self.within().drain_deliveries(visit);
    }

    pub fn warm_up(&mut self, client: &mut Client, topic: TopicRef) -> Result<bool> {
        self.within().warm_up(client, topic)
    }

    pub fn set_batch_bytes(&mut self, bytes: Option<usize>) {
        self.within().set_batch_bytes(bytes);
    }

    pub fn set_flushing(&mut self, is_flushing: bool) {
        self.within().set_flushing(is_flushing);
    }

    pub fn end_linger(&mut self, client: &Client) {
        self.within().end_linger(client);
    }

    pub fn fail_all(&mut self, error: &Error) {
        self.within().fail_all(error);
    }

    fn within(&mut self) -> &mut Producer {
        match self {
            Self::Plain(producer) => producer,
            Self::Transactional(transactional) => &mut transactional.producer,
        }
    }
}

impl Deref for AnyProducer {
    type Target = Producer;

    #[inline]
    fn deref(&self) -> &Producer {
        match self {
            Self::Plain(producer) => producer,
            Self::Transactional(producer) => producer,
        }
    }
}
