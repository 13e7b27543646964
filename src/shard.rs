//! All the state of one core. A shard is one or more [`Task`]s, each a job with a client of its own.

use std::sync::Arc;
use std::time::Duration;

use crate::client::Client;
use crate::client::consumer::Ends;
use crate::error::{Error, ErrorKind, Result};
use crate::stats::Gauge;
use crate::time::Time;
use crate::workload::{Account, ClockOffset, Timetable};

/// The longest sleep, unless the orders allow a longer one.
const TURN_INTERVAL_MAX: Duration = Duration::from_millis(250);

/// What the engine wants of a job.
#[derive(Debug, Clone, Default)]
pub(crate) struct Orders {
    /// When a load begins. Until all shards are ready, it is not known.
    pub start: Option<Time>,
    /// This shard's share of the target, in records per second. `None` means no limit.
    pub rate: Option<f64>,
    /// Takes the place of the rate. All of a load's producers share it.
    pub timetable: Option<Arc<Timetable>>,
    /// No record is due from this time on.
    pub end: Option<Time>,
    pub clock_offset: ClockOffset,
    /// Has a reader keep its partitions, and read nothing.
    pub is_paused: bool,
    /// Records that were due before this are the warm-up, and are left out of every distribution.
    pub measured_from: Time,
    /// Where reading stops.
    pub ends: Option<Arc<Ends>>,
    /// Set anew whenever a router is to make its steps again. It has the outputs that those name.
    pub revision: Option<Arc<[String]>>,
    /// Take on no more work, and finish the work in progress by this time.
    pub stop_by: Option<Time>,
    /// The longest sleep of a job that has booked no earlier turn. `None` means 250 ms.
    pub turn_interval_max: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Running,
    Finished,
}

/// What the engine has to know of a job to steer it and to replace it. Counters are only for people to read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct JobState {
    /// Whether it is connected and placed, so that starting the clock would be fair.
    pub is_ready: bool,
    /// Whether it has been a member of its group.
    pub has_joined: bool,
    /// Whether it has read up to the ends, and waits for the order to stop.
    pub is_at_end: bool,
    /// How many records it and its predecessors have taken on. A successor goes on from there.
    pub taken: u64,
    /// The records of a commit that is under way.
    pub committing: u64,
}

/// Something that a shard does with a client.
pub(crate) trait Job {
    /// After an error, turns go on under orders to stop, so that work in progress can still be settled.
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status>;

    /// There will be no more turns. All work in progress is to be accounted for now.
    fn abandon(&mut self, client: &mut Client, reason: &Error);

    /// As of the end of the last turn.
    fn state(&self) -> JobState {
        JobState::default()
    }

    /// What it has written or seen of a run's stamped records. It is asked once, after the last turn.
    fn take_account(&mut self, _client: &Client) -> Account {
        Account::default()
    }
}

pub(crate) struct Task {
    pub client: Client,
    job: Box<dyn Job>,
    /// The first thing that went wrong.
    failure: Option<Error>,
    errors: u32,
    stop_by: Option<Time>,
}

impl Task {
    pub fn new(client: Client, job: Box<dyn Job>) -> Self {
        Self { client, job, failure: None, errors: 0, stop_by: None }
    }

    pub fn state(&self) -> JobState {
        self.job.state()
    }

    pub fn take_account(&mut self) -> Account {
        self.job.take_account(&self.client)
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// Returns when the next turn is due, or `None` when the job has ended.
    pub fn turn(&mut self, now: Time, mut orders: Orders) -> Option<Time> {
        orders.stop_by = orders.stop_by.into_iter().chain(self.stop_by).min();
        match self.client.begin_turn(now).and_then(|()| self.job.turn(&mut self.client, &orders)) {
            Ok(Status::Finished) => return None,
            Ok(Status::Running) => {}
            Err(error) => {
                // An error that keeps coming back stands in the way of settling anything.
                self.errors += 1;
                if self.errors > 2 {
                    return self.abandon(error);
                }
                self.failure.get_or_insert(error);
                self.stop_by.get_or_insert(now + self.client.context.config.drain_timeout);
                self.client.context.clock.again();
            }
        }
        if orders.stop_by.is_some_and(|deadline| self.client.context.clock.reached(deadline)) {
            return self.abandon(self.overdue());
        }
        self.client.context.stats[Gauge::FetchPoolBytes] = self.client.network.fetch_pool().lent_bytes() as u64;
        Some(self.client.end_turn().min(now + orders.turn_interval_max.unwrap_or(TURN_INTERVAL_MAX)))
    }

    /// Ends the job at once.
    pub fn abandon(&mut self, reason: Error) -> Option<Time> {
        self.job.abandon(&mut self.client, self.failure.get_or_insert(reason));
        None
    }

    fn overdue(&self) -> Error {
        self.client.metadata.outage(&self.client.network, 1).unwrap_or_else(|| {
            let cause = format_args!(
                "work was still in progress when drain.timeout.ms ({:?}) had passed since the order to stop",
                self.client.context.config.drain_timeout
            );
            let error = Error::new(
                ErrorKind::Stopped,
                cause,
                "Check the brokers and whatever reads the output, or raise the timeout",
            );
            self.client.context.waits.explain(error, self.client.now())
        })
    }
}
