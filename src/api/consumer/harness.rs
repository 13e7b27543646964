//! A consumer handle without threads, through which the simulation drives the real job.

use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use super::waiter::{Hatch, Serving, Waiter};
use crate::client::Client;
use crate::client::consumer::Membership;
use crate::engine::lock;
use crate::error::Result;
use crate::shard::Job;

pub(crate) struct TestConsumer {
    hatch: Arc<Mutex<Hatch>>,
    last: Option<Serving>,
}

impl TestConsumer {
    pub fn new(client: &mut Client, topics: &[&str], membership: &Membership) -> Result<(Self, Box<dyn Job>)> {
        let hatch = Arc::<Mutex<Hatch>>::default();
        let topics = Vec::from_iter(topics.iter().map(|topic| (*topic).to_owned()));
        let job = Waiter::new(client, &topics, membership, &[], hatch.clone())?;
        Ok((Self { hatch, last: None }, Box::new(job)))
    }

    /// The topic, partition and offset of each record of the next batch, if there is one yet.
    pub fn poll(&mut self) -> Option<Vec<(String, i32, i64)>> {
        let Poll::Ready(serving) = lock(&self.hatch).ask(Waker::noop()) else { return None };
        let Serving { records, topics, .. } = self.last.insert(serving.expect("nothing closes it"));
        let places = std::iter::from_fn(|| records.take().map(|(_, place)| place));
        Some(places.map(|(partition, offset)| (topics[&partition.topic].clone(), partition.index, offset)).collect())
    }

    /// Commits the last batch, and does not wait for the result.
    pub fn commit(&mut self) {
        if let Some(serving) = self.last.take() {
            drop(lock(&self.hatch).commit(&serving.mark));
        }
    }
}
