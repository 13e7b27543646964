//! What a transaction needs of its producer.
//!
//! Transactions are numbered, and each batch belongs to one. While one commits, the next is already being filled. Its
//! batches are held back until it is *released*, when it can begin. So a commit does not idle the processor.

use std::time::Duration;

use oms_protocol::batch::ProducerIdentity;
use oms_protocol::version::TransactionProtocol;

use super::Producer;
use super::queue::Guarantee;
use super::window::Window;
use crate::client::metadata::PartitionRef;
use crate::client::{Client, text};
use crate::config::Config;
use crate::error::{Error, Result};

impl Producer {
    /// A producer that sends nothing until its transaction releases it.
    pub(in crate::client) fn transactional(config: &Config, transactional_id: &str) -> Result<Self> {
        if !config.idempotence {
            return Err(Error::config(
                "transactions need idempotence",
                "Leave enable.idempotence and acks at their defaults",
            ));
        }
        let mut producer = Self::with_guarantee(config, Guarantee::Transactional)?;
        producer.transactions.transactional_id = Some(text(transactional_id));
        // The coordinator aborts by then, so a later acknowledgement is worth nothing.
        producer.delivery_timeout = config.delivery_timeout.min(config.transaction_timeout);
        producer.window = Some(Window::new(producer.delivery_timeout, producer.pool.capacity()));
        Ok(producer)
    }

    /// Lets the transaction being filled go out under `identity`. Sequences restart if that is new.
    pub(in crate::client) fn release(&mut self, identity: ProducerIdentity, protocol: TransactionProtocol) {
        self.identity.current = Some(identity);
        let transactions = &mut self.transactions;
        transactions.protocol = Some(protocol);
        transactions.released = transactions.filling;
        transactions.has_sent = false;
        transactions.has_strays = false;
        if protocol == TransactionProtocol::V1 {
            self.queues.iter_mut().for_each(|queue| queue.enlisted = false);
        }
        (0..self.queues.len()).for_each(|queue| self.recount(queue));
        self.nodes.book_all_now();
    }

    /// Sends nothing more until the next [`release`](Self::release).
    pub(in crate::client) fn hold(&mut self) {
        self.identity.current = None;
    }

    /// Records appended from now on belong to the next transaction.
    pub(in crate::client) fn close_transaction(&mut self, client: &mut Client) {
        (0..self.queues.len()).for_each(|queue| self.seal(client, queue));
        self.nodes.book_all_now();
        self.transactions.filling += 1;
    }

    /// The bytes of sealed batches that have not left, without those that wait for an earlier transaction to end.
    pub fn released_backlog_bytes(&self) -> usize {
        self.totals.released_bytes
    }

    /// Whether any batch of the released transaction has yet to end.
    pub(in crate::client) fn has_released_batches(&self) -> bool {
        self.totals.released > 0
    }

    pub(in crate::client) fn has_sent(&self) -> bool {
        self.transactions.has_sent
    }

    pub(in crate::client) fn has_strays(&self) -> bool {
        self.transactions.has_strays
    }

    /// A partition of the transaction that still exists, under protocol 1.
    pub(in crate::client) fn any_enlisted(&self, client: &Client) -> Option<PartitionRef> {
        let mut enlisted = self.queues.iter().filter(|queue| queue.enlisted).map(|queue| queue.partition);
        enlisted.find(|partition| {
            let partitions = client.metadata.topic(partition.topic).leaders.len();
            !client.metadata.is_denied(partition.topic) && (partition.index as usize) < partitions
        })
    }

    /// Notes how long the last batches of a transaction took, from the decision to commit it.
    pub(in crate::client) fn note_drained(&mut self, took: Duration) {
        self.window.iter_mut().for_each(|window| window.note_drained(took));
    }

    pub(in crate::client) fn has_in_flight(&self) -> bool {
        self.totals.in_flight > 0
    }

    pub(in crate::client) fn failure(&self) -> Option<&Error> {
        self.transactions.failure.as_ref()
    }

    /// The partitions that wait to be added to the transaction, under protocol 1.
    pub(in crate::client) fn unenlisted(&self) -> impl Iterator<Item = PartitionRef> {
        let waiting = self.queues.iter().filter(|queue| queue.counted.unenlisted > 0);
        waiting.take(self.totals.unenlisted).map(|queue| queue.partition)
    }

    pub(in crate::client) fn enlist(&mut self, partition: PartitionRef) {
        if let Some(&queue) =
            self.topics.get(partition.topic.index()).and_then(|topic| topic.queues.get(partition.index as usize))
        {
            self.queues[queue].enlisted = true;
            self.recount(queue);
            self.attend(queue);
        }
    }

    /// Drops the batches of every transaction, and readies the producer for a fresh one.
    pub(in crate::client) fn discard(&mut self, reason: &Error) {
        self.fail_all(reason);
        self.transactions.failure = None;
    }
}
