//! Asks leaders where the logs end that no fetch tells of, so that the lag covers every partition.
//!
//! Nothing depends on the answers but figures and warnings. So a failure is no error: the next survey asks again.

use std::collections::{BTreeMap, VecDeque};

use super::reading::{Lease, Place, Readings};
use crate::client::Client;
use crate::client::metadata::PartitionRef;
use crate::client::network::{Endpoint, RequestOptions};
use crate::client::request::{EARLIEST, LATEST, LeaderRequests, ListOffsets, Outcome, Question};
use crate::config::Isolation;

/// One survey at a time for each leader.
#[derive(Default)]
pub(super) struct Surveys(BTreeMap<Endpoint, Survey>);

#[derive(Default)]
struct Survey {
    /// A request may name a partition only once, so each boundary takes its own. They are answered in order.
    calls: VecDeque<(Boundary, LeaderRequests<ListOffsets, PartitionRef>)>,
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
            if let Some((leader, _)) = client.metadata.leader(partition)
                && !self.0.contains_key(&leader)
            {
                let log = Log {
                    lease: reading.lease,
                    is_placed: reading.place == Place::Known,
                    start: None,
                    high_watermark: None,
                    last_stable: None,
                };
                surveys.entry(leader).or_default().logs.insert(partition, log);
            }
        }
        for (leader, mut survey) in surveys {
            survey.ask(client, Boundary::Start);
            // In this order, what is written between the two answers does not look held back.
            survey.ask(client, Boundary::HighWatermark);
            if client.context.config.isolation == Isolation::Committed {
                survey.ask(client, Boundary::LastStable);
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
    fn ask(&mut self, client: &mut Client, boundary: Boundary) {
        let (isolation, timestamp) = match boundary {
            Boundary::Start => (Isolation::Uncommitted, EARLIEST),
            Boundary::HighWatermark => (Isolation::Uncommitted, LATEST),
            Boundary::LastStable => (Isolation::Committed, LATEST),
        };
        let logs = self.logs.iter().filter(|(_, log)| timestamp == LATEST || !log.is_placed);
        let questions = logs.filter_map(|(partition, _)| Question::about(client, *partition, timestamp, *partition));
        let questions = Vec::from_iter(questions);
        if !questions.is_empty() {
            let mut requests = LeaderRequests::default();
            let options = RequestOptions::quick(&client.context.config);
            requests.ask(client, &ListOffsets(isolation), options, questions);
            self.calls.push_back((boundary, requests));
        }
    }

    fn receive(&mut self, client: &Client) {
        while let Some((boundary, requests)) = self.calls.front_mut() {
            for (question, outcome) in requests.receive(client).unwrap_or_default() {
                let Outcome::Answered(offset) = outcome else { continue };
                let Some(log) = self.logs.get_mut(&question.tag) else { continue };
                match boundary {
                    Boundary::Start => log.start = offset,
                    Boundary::HighWatermark => log.high_watermark = offset,
                    Boundary::LastStable => log.last_stable = offset,
                }
            }
            if !requests.is_idle() {
                return;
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
