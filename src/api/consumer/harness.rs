//! A consumer handle without threads, through which the simulation drives the real job.

use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use super::job::{ConsumerJob, Subscription};
use super::mailbox::{Commit, Mailbox, PreparedBatch};
use crate::client::Client;
use crate::client::consumer::Membership;
use crate::engine::lock;
use crate::error::Result;
use crate::format::RecordFormat;
use crate::shard::Job;

pub(crate) struct TestConsumer {
    mailbox: Arc<Mutex<Mailbox>>,
    last: Option<PreparedBatch>,
}

impl TestConsumer {
    pub fn new(client: &mut Client, topics: &[&str], membership: &Membership) -> Result<(Self, Box<dyn Job>)> {
        let subscription = Subscription {
            topics: topics.iter().map(|topic| (*topic).to_owned()).collect(),
            weights: Vec::new(),
            pattern: None,
            membership: membership.clone(),
            latest: Vec::new(),
            format: RecordFormat::default(),
        };
        let mailbox = subscription.mailbox();
        let job = ConsumerJob::new(client, &subscription, mailbox.clone())?;
        Ok((Self { mailbox, last: None }, Box::new(job)))
    }

    /// The topic, partition and offset of each record of the next batch, if there is one yet.
    pub fn poll(&mut self) -> Option<Vec<(String, i32, i64)>> {
        let asked = Mailbox::ask(&self.mailbox, Waker::noop(), |mailbox| mailbox.ready.take());
        let Poll::Ready(prepared) = asked else { return None };
        let PreparedBatch { records, origin, .. } = self.last.insert(prepared.expect("nothing closes it"));
        let places = std::iter::from_fn(|| records.take().map(|(_, place)| place));
        Some(places.map(|(at, offset)| (origin.topics[&at.topic].clone(), at.index, offset)).collect())
    }

    /// Commits the last batch, and does not wait for the result.
    pub fn commit(&mut self) {
        if let Some(prepared) = self.last.take() {
            drop(lock(&self.mailbox).commit(Commit::UpTo(prepared.origin.checkpoint.clone())));
        }
    }
}
