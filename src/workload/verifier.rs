//! Reads the routed topics, and tells the ledger which generated messages are there.

use std::sync::Arc;

use oms_protocol::compression::Inflater;
use oms_protocol::message::Message;

use super::Ledger;
use super::ledger::Sighting;
use super::message_id::{MessageId, RUN_MASK};
use super::table::grown;
use crate::client::Client;
use crate::client::consumer::{Consumer, Fetched, Flow, Membership};
use crate::error::{Error, Result};
use crate::pipeline::PriorityRoutes;
use crate::shard::{Job, JobState, Orders, Status};
use crate::stats::{Count, Span};
use crate::time::Time;

pub(crate) struct Verifier {
    consumer: Consumer,
    inspector: Inspector,
    ledger: Arc<dyn Ledger>,
}

struct Inspector {
    run: u64,
    routes: PriorityRoutes,
    shards: usize,
    inflater: Inflater,
    /// By topic, then by partition and generating shard: one more than the highest counter read.
    ///
    /// Input and output have the same number of partitions, so each output partition is fed by one input
    /// partition, in which a shard's counters only grow.
    frontiers: Vec<Vec<u64>>,
    sightings: Vec<Sighting>,
    unexpected: u64,
    measured_from: Time,
}

impl Verifier {
    /// Reads a fixed share of the partitions: a rebalance would show it records twice.
    pub fn new(
        client: &mut Client,
        routes: PriorityRoutes,
        run: u64,
        slot: usize,
        ledger: Arc<dyn Ledger>,
    ) -> Result<Self> {
        let shards = ledger.shards();
        let topics = routes.topics().iter().map(String::as_str).collect::<Vec<_>>();
        let consumer = Consumer::new(client, &topics, &Membership::Share { part: slot, parts: shards })?;
        let inflater = Inflater::new(client.context.config.receive_bytes_max);
        let inspector = Inspector {
            run: run & RUN_MASK,
            routes,
            shards,
            inflater,
            frontiers: Vec::new(),
            sightings: Vec::new(),
            unexpected: 0,
            measured_from: Time::default(),
        };
        Ok(Self { consumer, inspector, ledger })
    }
}

impl Inspector {
    /// Returns `None` if the record should not be where it is.
    #[inline]
    fn inspect(&mut self, client: &mut Client, fetched: &Fetched<'_>) -> Option<Sighting> {
        let Message { header, body } = Message::decode(fetched.record.value, &mut self.inflater).ok()?;
        let id = MessageId::parse(body.id).filter(|id| id.run == self.run && usize::from(id.shard) < self.shards)?;
        if self.routes.topic_for(header.priority) != client.metadata.name(fetched.partition.topic) {
            return None;
        }
        let due = Time::from_nanos(
            (body.timestamp_ms as u64).wrapping_mul(1_000).wrapping_add(id.micros.into()).wrapping_mul(1_000),
        );
        if due >= self.measured_from {
            client.context.stats.record(Span::EndToEnd, client.now() - due, 1);
        }

        let lane = fetched.partition.index as usize / self.shards * self.shards + usize::from(id.shard);
        let frontier = grown(grown(&mut self.frontiers, fetched.partition.topic.index()), lane);
        let is_late = id.counter < *frontier;
        *frontier = (id.counter + 1).max(*frontier);
        Some(Sighting { shard: id.shard, counter: id.counter, is_late })
    }
}

impl Job for Verifier {
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        if orders.stop_by.is_some() {
            return Ok(Status::Finished);
        }
        if let Some(ends) = &orders.ends {
            self.consumer.bound(client, ends);
        }
        self.consumer.receive(client)?;
        let inspector = &mut self.inspector;
        inspector.measured_from = orders.measured_from;
        let result = self.consumer.deliver(client, |client, fetched| {
            client.context.stats[Count::Consumed] += 1;
            match inspector.inspect(client, fetched) {
                Some(sighting) => inspector.sightings.push(sighting),
                None => inspector.unexpected += 1,
            }
            Ok(Flow::Taken)
        });
        if !inspector.sightings.is_empty() || inspector.unexpected > 0 {
            self.ledger.enter(&inspector.sightings, std::mem::take(&mut inspector.unexpected));
            inspector.sightings.clear();
        }
        result?;
        self.consumer.send(client);
        Ok(if self.consumer.is_at_end() { Status::Finished } else { Status::Running })
    }

    fn abandon(&mut self, _client: &mut Client, _reason: &Error) {}

    fn state(&self) -> JobState {
        JobState { is_ready: self.consumer.is_settled(), ..JobState::default() }
    }
}
