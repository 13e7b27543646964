//! Asks leaders where the logs end that no fetch tells of, so that the lag covers every partition.
//!
//! Nothing depends on the answers but figures and warnings. So a failure is no error: the next survey asks again.

use std::collections::{BTreeMap, VecDeque};

use kafka_protocol::messages::ListOffsetsRequest;

use super::offsets::{EARLIEST, LATEST, answers_by_partition, list_offsets};
use super::reading::{Lease, Place, Readings};
use crate::client::Client;
use crate::client::metadata::PartitionRef;
use crate::client::network::{Call, Endpoint, Lane, Link, Reply, RequestOptions};
use crate::config::Isolation;

/// One survey at a time for each leader.
#[derive(Default)]
pub(super) struct Surveys(BTreeMap<Endpoint, Survey>);

#[derive(Default)]
struct Survey {
    /// A request may name a partition only once, so each boundary takes its own. They are answered in order.
    calls: VecDeque<(Boundary, Call<ListOffsetsRequest>)>,
    logs: BTreeMap<PartitionRef, Log>,
}

#[derive(Clone, Copy)]
enum Boundary {
    Start,
    HighWatermark,
    LastStable,
}

struct Log {
    lease: Lease,
    leader_epoch: i32,
    is_placed: bool,
    start: Option<i64>,
    high_watermark: Option<i64>,
    last_stable: Option<i64>,
}

impl Surveys {
    pub fn ask(&mut self, client: &mut Client, readings: &Readings, mut is_fetched: impl FnMut(PartitionRef) -> bool) {
        let mut surveys = BTreeMap::<Endpoint, Survey>::new();
        for (partition, reading) in readings.unfinished() {
            if reading.place == Place::Known && reading.setback.is_over() && is_fetched(partition) {
                continue;
            }
            if let Some((leader, leader_epoch)) = client.metadata.leader(partition)
                && !self.0.contains_key(&leader)
            {
                let log = Log {
                    lease: reading.lease,
                    leader_epoch,
                    is_placed: reading.place == Place::Known,
                    start: None,
                    high_watermark: None,
                    last_stable: None,
                };
                surveys.entry(leader).or_default().logs.insert(partition, log);
            }
        }
        for (leader, mut survey) in surveys {
            survey.ask(client, leader, Boundary::Start);
            // In this order, what is written between the two answers does not look held back.
            survey.ask(client, leader, Boundary::HighWatermark);
            if client.context.config.isolation == Isolation::Committed {
                survey.ask(client, leader, Boundary::LastStable);
            }
            self.0.insert(leader, survey);
        }
    }

    pub fn receive(&mut self, client: &mut Client, readings: &mut Readings) {
        self.0.retain(|_, survey| {
            survey.receive(client);
            if survey.calls.is_empty() {
                survey.apply(client, readings);
            }
            !survey.calls.is_empty()
        });
    }
}

impl Survey {
    fn ask(&mut self, client: &mut Client, leader: Endpoint, boundary: Boundary) {
        let (isolation, timestamp) = match boundary {
            Boundary::Start => (Isolation::Uncommitted, EARLIEST),
            Boundary::HighWatermark => (Isolation::Uncommitted, LATEST),
            Boundary::LastStable => (Isolation::Committed, LATEST),
        };
        let logs = self.logs.iter().filter(|(_, log)| timestamp == LATEST || !log.is_placed);
        let wanted = Vec::from_iter(logs.map(|(partition, log)| (*partition, (log.leader_epoch, timestamp))));
        if !wanted.is_empty() {
            let request = list_offsets(&client.metadata, isolation, &wanted);
            let options = RequestOptions::quick(&client.context.config);
            self.calls.push_back((boundary, client.network.call(Link::new(leader, Lane::Control), request, options)));
        }
    }

    fn receive(&mut self, client: &Client) {
        while let Some((boundary, call)) = self.calls.front() {
            let reply = match call.poll() {
                Ok(Reply::Waiting) => return,
                Ok(Reply::Got(reply)) => reply,
                Ok(Reply::Lost) | Err(_) => Default::default(),
            };
            for (partition, answer) in answers_by_partition(&client.metadata, &reply) {
                let Some(log) = self.logs.get_mut(&partition) else { continue };
                let offset = (answer.error_code == 0 && answer.offset >= 0).then_some(answer.offset);
                match boundary {
                    Boundary::Start => log.start = offset,
                    Boundary::HighWatermark => log.high_watermark = offset,
                    Boundary::LastStable => log.last_stable = offset,
                }
            }
            self.calls.pop_front();
        }
    }

    fn apply(&self, client: &mut Client, readings: &mut Readings) {
        let is_committed_only = client.context.config.isolation == Isolation::Committed;
        for (partition, log) in &self.logs {
            let Some(mut reading) = readings.leased(*partition, log.lease) else { continue };
            let readable_end = if is_committed_only { log.last_stable } else { log.high_watermark };
            let (Some(readable_end), Some(high_watermark)) = (readable_end, log.high_watermark) else {
                client.metadata.refresh();
                continue;
            };
            reading.extent.start = log.start.or(reading.extent.start);
            reading.extent.extend(client.now(), readable_end, high_watermark);
        }
    }
}
