//! A consumer handle without threads, through which the simulation drives the real job.

use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use super::job::{ConsumerJob, Mailbox, PreparedBatch};
use crate::client::Client;
use crate::client::consumer::Membership;
use crate::engine::lock;
use crate::error::Result;
use crate::shard::Job;

pub(crate) struct TestConsumer {
    mailbox: Arc<Mutex<Mailbox>>,
    last: Option<PreparedBatch>,
}

impl TestConsumer {
    pub fn new(client: &mut Client, topics: &[&str], membership: &Membership) -> Result<(Self, Box<dyn Job>)> {
        let mailbox = Arc::<Mutex<Mailbox>>::default();
        let topics = Vec::from_iter(topics.iter().map(|topic| (*topic).to_owned()));
        let job = ConsumerJob::new(client, &topics, &[], membership, &[], mailbox.clone())?;
        Ok((Self { mailbox, last: None }, Box::new(job)))
    }

    /// The topic, partition and offset of each record of the next batch, if there is one yet.
    pub fn poll(&mut self) -> Option<Vec<(String, i32, i64)>> {
        let Poll::Ready(prepared) = lock(&self.mailbox).ask(Waker::noop()) else { return None };
        let PreparedBatch { records, topics, .. } = self.last.insert(prepared.expect("nothing closes it"));
        let places = std::iter::from_fn(|| records.take().map(|(_, place)| place));
        Some(places.map(|(partition, offset)| (topics[&partition.topic].clone(), partition.index, offset)).collect())
    }

    /// Commits the last batch, and does not wait for the result.
    pub fn commit(&mut self) {
        if let Some(prepared) = self.last.take() {
            drop(lock(&self.mailbox).commit(&prepared.mark));
        }
    }
}
