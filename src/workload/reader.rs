//! Reads a run's stamped records back, times them, and keeps account of which it saw.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::account::{Account, Seen};
use super::table::PartitionTable;
use crate::client::Client;
use crate::client::consumer::{Consumer, Flow, Membership};
use crate::error::{Error, Result};
use crate::shard::{Job, JobState, Orders, Status};
use crate::stats::{Count, Span};

/// Where each topic's partitions ended before the run.
pub(crate) type Starts = BTreeMap<String, Vec<i64>>;

#[derive(Clone)]
pub(crate) struct ReaderPlan {
    pub run: u64,
    pub topics: Vec<String>,
    pub membership: Membership,
    /// They count under `auto.offset.reset=latest`.
    pub starts: Arc<Starts>,
}

pub(crate) struct Reader {
    run: u64,
    consumer: Consumer,
    seen: PartitionTable<Seen>,
}

impl Reader {
    pub fn new(client: &mut Client, plan: &ReaderPlan) -> Result<Self> {
        let topics = Vec::from_iter(plan.topics.iter().map(String::as_str));
        let mut consumer = Consumer::new(client, &topics, &plan.membership)?;
        for (topic, offsets) in topics.iter().filter_map(|topic| plan.starts.get_key_value(*topic)) {
            consumer.set_latest(client.metadata.expect(topic)?, offsets);
        }
        Ok(Self { run: plan.run, consumer, seen: PartitionTable::default() })
    }

    fn read(&mut self, client: &mut Client, orders: &Orders) -> Result<()> {
        // Records that were due together are timed together, which spares most of them a histogram's arithmetic.
        let mut timed = (0, 0);
        let record_time = |client: &mut Client, (due_micros, records): (u64, u32)| {
            let due = orders.clock_offset.local_time(due_micros);
            if records > 0 && due >= orders.measured_from {
                let elapsed = client.now() - due;
                client.context.stats.record(Span::EndToEnd, elapsed, records);
            }
        };
        let result = self.consumer.deliver(client, |client, fetched| {
            if let Some(due_micros) = self.seen.entry(fetched.partition).enter(self.run, &fetched.record) {
                client.context.stats[Count::Consumed] += 1;
                client.context.stats[Count::ConsumedBytes] += fetched.record.payload_len() as u64;
                if due_micros != timed.0 {
                    record_time(client, std::mem::replace(&mut timed, (due_micros, 0)));
                }
                timed.1 += 1;
            }
            Ok(Flow::Taken)
        });
        record_time(client, timed);
        result
    }

    fn commit_if_due(&mut self, client: &mut Client, is_stopping: bool) {
        let consumer = &mut self.consumer;
        let is_wanted = consumer.identity().is_some() && consumer.has_uncommitted() && !consumer.is_committing();
        if is_wanted && (is_stopping || consumer.is_commit_due(client)) {
            consumer.finish_all();
            consumer.commit(client);
        }
    }
}

impl Job for Reader {
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        if let Some(ends) = &orders.ends {
            self.consumer.bound(client, ends);
        }
        // A member that is done stays until all are, since its leaving would move the others' partitions.
        if orders.is_paused || self.consumer.is_at_end() {
            self.consumer.note_progress(client);
        }
        self.consumer.set_fetching(!orders.is_paused);
        self.consumer.receive(client)?;
        while self.consumer.next_event().is_some() {}
        let is_stopping = orders.stop_by.is_some();
        if !is_stopping && !orders.is_paused {
            self.read(client, orders)?;
        }
        self.commit_if_due(client, is_stopping);
        self.consumer.report_lag(client);
        if is_stopping {
            return Ok(if self.consumer.leave(client) { Status::Finished } else { Status::Running });
        }
        self.consumer.send(client);
        Ok(Status::Running)
    }

    fn abandon(&mut self, _client: &mut Client, _reason: &Error) {}

    fn state(&self) -> JobState {
        JobState {
            is_ready: self.consumer.is_settled() && self.consumer.is_placed(),
            is_at_end: self.consumer.is_at_end(),
            ..JobState::default()
        }
    }

    fn take_account(&mut self, client: &Client) -> Account {
        let used = self.seen.iter_mut().filter(|(_, seen)| seen.consumed > 0);
        let seen = used.map(|(partition, seen)| Seen {
            topic: client.metadata.name(partition.topic).to_owned(),
            partition: partition.index,
            ..std::mem::take(seen)
        });
        Account { seen: seen.collect(), ..Account::default() }
    }
}
