//! Puts batches into Produce requests.
//!
//! A request costs both ends far more than a batch in it. So when one batch is due for a broker, the open batches of
//! its other partitions go along.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use oms_protocol::batch::HEADER_LEN;
use oms_protocol::produce::{Preamble, RequestWriter};

use super::nodes::NodeRef;
use super::requests::Candidate;
use super::{Producer, is_sound};
use crate::client::Client;
use crate::client::network::{Lane, Link, Splice};
use crate::client::waits::Obstacle;
use crate::config::Acks;
use crate::error::Result;
use crate::time::{wire_millis, with_bookings};

impl Producer {
    /// Sends every batch that is due and may go, as many to a request as fit.
    pub fn send(&mut self, client: &mut Client) -> Result<()> {
        let sealed_bytes = self.pool.lent_bytes() - self.totals.open_bytes;
        if self.linger.review(sealed_bytes >= self.bytes_allowed() / 4) {
            self.nodes.book_all_now();
        }
        while let Some(node) = self.nodes.take_due(client.now()) {
            let (result, next_visit) = with_bookings(client, |client| self.visit(client, node));
            self.nodes.book(node, next_visit.max(client.now() + Duration::from_nanos(1)));
            result?;
        }
        client.context.clock.wake_at(self.nodes.next_due().min(self.first_expiry));
        Ok(())
    }

    fn visit(&mut self, client: &mut Client, node: NodeRef) -> Result<()> {
        if self.nodes.get(node).queues.is_empty() {
            return Ok(());
        }
        let Some(link) = self.nodes.get(node).link.filter(|link| is_sound(client, *link)) else {
            self.visit_unreachable(client, node);
            return Ok(());
        };
        let mut candidates = std::mem::take(&mut self.requests.candidates);
        let is_throttled = client.now() < self.nodes.get(node).throttled_until;
        let in_flight_max = if is_throttled { 1 } else { client.context.config.in_flight_max };
        // A request holds one batch per partition, so a partition's next batch needs another.
        while client.ready(link, in_flight_max).is_some()
            && self.identity.current.is_some()
            && self.find_candidates(client, node, link, &mut candidates)
        {
            self.choose(client, &mut candidates);
            if !candidates.is_empty() {
                self.send_request(client, link, &mut candidates)?;
            }
        }
        self.requests.candidates = candidates;
        Ok(())
    }

    /// Keeps asking for another leader, and keeps keyless records away meanwhile.
    fn visit_unreachable(&mut self, client: &mut Client, node: NodeRef) {
        self.unlist_spent(node);
        for index in 0..self.nodes.get(node).queues.len() {
            let queue = self.nodes.get(node).queues[index];
            if self.note_if_unreachable(client, queue) {
                self.move_on_from(client, self.queues[queue].partition, false);
            }
        }
    }

    /// Returns whether the queue has no leader, or one that cannot be reached.
    pub(super) fn note_if_unreachable(&mut self, client: &mut Client, queue: usize) -> bool {
        let queue = &mut self.queues[queue];
        let obstacle = match client.metadata.leader(queue.partition) {
            None => Obstacle::new("it has no leader", "Bring back one of its replicas"),
            Some((leader, _)) => {
                let link = Link::new(leader, Lane::Produce);
                if is_sound(client, link) {
                    return false;
                }
                client.network.obstacle(link)
            }
        };
        queue.note_obstacle(client, obstacle);
        true
    }

    fn unlist_spent(&mut self, node: NodeRef) {
        self.nodes.get(node).queues.retain(|queue| {
            let queue = &mut self.queues[*queue];
            if !queue.has_unsent() {
                queue.node = None;
            }
            queue.node.is_some()
        });
    }

    /// Lists the next batch of each of the node's queues that may send. Returns whether any of them is due.
    fn find_candidates(&mut self, client: &mut Client, node: NodeRef, link: Link, found: &mut Vec<Candidate>) -> bool {
        self.unlist_spent(node);
        found.clear();
        for &index in &self.nodes.get(node).queues {
            let queue = &self.queues[index];
            let (manifest, wire_len, is_open) = match (queue.next_batch(), &queue.open) {
                (Some(batch), _) => (&batch.manifest, batch.wire_len(), false),
                (None, Some(open)) => (&open.manifest, HEADER_LEN + open.records_len(), true),
                (None, None) => continue,
            };
            // A batch that is out of time ends once those before it have been answered.
            if client.now() < manifest.opened_at + self.delivery_timeout
                && self.transactions.admits(queue, manifest.transaction)
                && queue.may_send(link)
                && queue.backoff.elapsed(&mut client.context)
            {
                let opened_at = manifest.opened_at;
                let is_early = is_open && client.now() < self.linger.deadline(opened_at);
                found.push(Candidate { is_early, opened_at, partition: queue.partition, queue: index, wire_len });
            }
        }
        let is_due = found.iter().any(|candidate| !candidate.is_early);
        if let Some(oldest) = found.iter().map(|candidate| candidate.opened_at).min().filter(|_| !is_due) {
            client.context.clock.wake_at(self.linger.deadline(oldest));
        }
        is_due
    }

    /// Keeps the candidates that go in the next request, and seals those of them that are open. A batch is sealed
    /// only once it can leave, so that it goes on filling while its broker is busy.
    fn choose(&mut self, client: &mut Client, candidates: &mut Vec<Candidate>) {
        let bytes_max = client.context.config.request_bytes_max;
        if candidates.iter().map(|candidate| candidate.wire_len).sum::<usize>() > bytes_max {
            candidates.sort_unstable();
        }
        let mut bytes = 0;
        candidates.retain(|candidate| {
            if candidate.is_early && !self.queues[candidate.queue].goes_along {
                return false;
            }
            if bytes > 0 && bytes + candidate.wire_len > bytes_max {
                return false;
            }
            self.prepare(client, candidate.queue).map(|wire_len| bytes += wire_len).is_some()
        });
    }

    /// Readies the next batch of `queue` to be stamped. Returns its size, unless it cannot go after all.
    fn prepare(&mut self, client: &mut Client, queue: usize) -> Option<usize> {
        if !self.queues[queue].prepare_sequence(self.identity.current?, client) {
            self.identity.current = None;
            client.context.clock.again();
            return None;
        }
        if self.queues[queue].next_batch().is_none() {
            // A new sequence may have ended the batches that were waiting.
            self.collect(queue);
            self.seal(client, queue);
        }
        self.queues[queue].next_batch().map(|batch| batch.wire_len())
    }

    fn send_request(&mut self, client: &mut Client, link: Link, batches: &mut [Candidate]) -> Result<()> {
        let config = client.context.config.clone();
        let versions = client.ready(link, usize::MAX).expect("candidates have ready links");
        let version_max = self.transactions.protocol.map_or(i16::MAX, |protocol| protocol.version_max(ApiKey::Produce));
        let version = versions.choose(ApiKey::Produce, version_max)?;
        let timeout = config.request_timeout.min(self.delivery_timeout);
        let preamble = Preamble {
            transactional_id: self.transactions.transactional_id.as_deref(),
            acks: if config.acks == Acks::All { -1 } else { 1 },
            timeout_ms: wire_millis(timeout),
        };

        let (mut request, mut shared_frame) = self.requests.spare.pop().unwrap_or_default();
        let frame = Rc::get_mut(&mut shared_frame).expect("it has been given back");
        let header = client.network.begin(link, ApiKey::Produce, version, frame);
        batches.sort_unstable_by_key(|candidate| candidate.partition);
        let topics = batches.chunk_by(|a, b| a.partition.topic == b.partition.topic);
        let mut writer = RequestWriter::new(&mut frame.bytes, version, preamble, topics.clone().count());
        for topic in topics {
            writer.topic(client.metadata.name(topic[0].partition.topic), topic.len());
            for candidate in topic {
                let (batch, buffer) = self.queues[candidate.queue].dispatch(link, client);
                let position =
                    writer.batch(candidate.partition.index, &batch.stamp.expect("it is stamped"), batch.records_len);
                frame.splices.push(Splice { position, len: batch.records_len, buffer });
                request.queues.push(candidate.queue);
            }
        }
        writer.finish();
        client.network.send(link, header, shared_frame, &request.reply_slot, timeout);
        request.queues.iter().for_each(|queue| self.recount(*queue));
        self.nodes.get(NodeRef::of(Some(link.endpoint()))).in_flight.push_back(request);
        self.transactions.has_sent = true;
        Ok(())
    }
}
