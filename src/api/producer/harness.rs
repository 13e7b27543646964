//! A producer handle without threads, through which the simulation drives the real job.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::inbox::{Command, Inbox};
use super::job::ProducerJob;
use crate::api::pending::{Completion, Delivery};
use crate::client::Client;
use crate::error::Result;
use crate::format::Record;
use crate::shard::Job;
use crate::time::Time;

pub(crate) struct TestProducer(Arc<Inbox>);

impl TestProducer {
    pub fn new(client: &Client, transactional_id: Option<&str>, clock: fn() -> Time) -> Result<(Self, Box<dyn Job>)> {
        let inbox = Arc::new(Inbox::with_clock(clock));
        let job = ProducerJob::new(client, inbox.clone(), transactional_id, Waker::noop().clone())?;
        Ok((Self(inbox), Box::new(job)))
    }

    /// Pending while the producer has no room.
    pub fn send(&self, record: &Record<'_>) -> Poll<Delivery> {
        self.0.offer(record, Waker::noop()).map(Delivery)
    }

    pub fn flush(&self) -> Completion {
        Completion::of([self.0.request(Command::Flush)])
    }

    pub fn commit(&self) -> Completion {
        Completion::of([self.0.request(Command::Commit)])
    }

    pub fn abort(&self) -> Completion {
        Completion::of([self.0.request(Command::Abort)])
    }
}
