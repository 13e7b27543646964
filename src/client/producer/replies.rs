//! Hands each answer back to its partition, and ends the batches that are out of time.

use std::rc::Rc;
use std::time::Duration;

use oms_protocol::code::{self, Code};
use oms_protocol::produce::{self, Answer};

use super::Producer;
use super::compress::Prospects;
use super::dispatch::Request;
use super::nodes::NodeRef;
use super::queue::Guarantee;
use crate::client::Client;
use crate::client::metadata::PartitionRef;
use crate::client::network::{Completion, Lane, Link};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::Buffer;
use crate::time::Time;

impl Producer {
    /// Takes in replies, and ends the batches that are out of time.
    pub fn receive(&mut self, client: &mut Client) -> Result<()> {
        client.network.send_from(&self.pool);
        if self.guarantee == Guarantee::Idempotent && self.identity.obtain(client)? {
            self.nodes.book_all_now();
        }
        if self.leaders_learned_at != client.metadata.answered_at() {
            self.leaders_learned_at = client.metadata.answered_at();
            self.follow_leaders(client);
        }
        let mut result = Ok(());
        while let Some(link) = client.network.next_produce_news() {
            let node = NodeRef::of(Some(link.endpoint()));
            self.nodes.book_now(node);
            while let Some(completion) = self.nodes.get(node).in_flight.front().and_then(|oldest| oldest.ticket.take())
            {
                let request = self.nodes.get(node).in_flight.pop_front().expect("it was just looked at");
                result = result.and(self.complete(client, link, request, completion));
            }
        }
        if client.now() >= self.first_expiry {
            self.first_expiry = Time::NEVER;
            (0..self.queues.len()).for_each(|queue| self.expire(client, queue));
        }
        result
    }

    /// Lists every queue anew. Metadata does not say which leaders have changed.
    fn follow_leaders(&mut self, client: &mut Client) {
        let firsts: Vec<_> = self.topics.iter().filter_map(|state| state.queues.first().copied()).collect();
        firsts.into_iter().for_each(|queue| self.learn_partitions(client, self.queues[queue].partition.topic));
        self.nodes.iter_mut().for_each(|node| node.queues.clear());
        for queue in 0..self.queues.len() {
            if self.queues[queue].node.take().is_some() {
                self.list(client, queue);
            }
        }
        self.nodes.book_all_now();
    }

    fn complete(
        &mut self,
        client: &mut Client,
        link: Link,
        mut request: Request,
        completion: Completion,
    ) -> Result<()> {
        let Completion { mut frame, received, written } = completion;
        let mut returned = std::mem::take(&mut self.requests.returned);
        returned.extend(Rc::get_mut(&mut frame).expect("it has been given back").recycle().map(Some));
        let read = received.as_ref().map(|received| {
            // Answers come topic by topic, so a name is looked up once for all its partitions.
            let mut last_topic = ("", None);
            produce::read_reply(received.body(), received.version, |answer| {
                if !std::ptr::eq(last_topic.0, answer.topic) {
                    last_topic = (answer.topic, client.metadata.find(answer.topic));
                }
                let partition = last_topic.1.map(|topic| PartitionRef { topic, index: answer.partition });
                let found =
                    request.queues.binary_search_by_key(&partition, |queue| Some(self.queues[*queue].partition));
                if let Some((index, records)) = found.ok().and_then(|index| Some((index, returned[index].take()?))) {
                    self.answered(client, request.queues[index], records, &answer);
                }
            })
        });
        // A batch that the reply leaves out is as good as unanswered.
        for (queue, records) in request.queues.drain(..).zip(returned.drain(..)) {
            if let Some(records) = records {
                self.queues[queue].lost(records, written, client);
            }
            self.collect(queue);
            if self.queues[queue].has_unsent() {
                self.list(client, queue);
                self.attend(queue);
            }
        }
        self.requests.returned = returned;
        self.requests.spare.push((request, frame));
        if let Some(read) = read {
            let throttle_ms = read.map_err(|flaw| Error::corrupt_reply("a Produce reply", flaw))?;
            client.network.throttle(link, throttle_ms, &mut client.context);
        }
        Ok(())
    }

    fn answered(&mut self, client: &mut Client, queue: usize, records: Buffer, answer: &Answer<'_>) {
        let queue = &mut self.queues[queue];
        if matches!(answer.result, Err(Code::MessageTooLarge | Code::RecordListTooLarge))
            && let Some(plain_len) = queue.splittable_len_in_flight()
        {
            let learned = &mut self.topics[queue.partition.topic.index()].batch_bytes_max;
            *learned = Some(learned.unwrap_or(usize::MAX).min(plain_len / 2));
        }
        queue.answered(records, answer, client, &mut |half| self.compressor.compress(half, &mut Prospects::default()));
    }

    /// A batch in flight is left to its request's timeout, so that its outcome is known if it can be.
    fn expire(&mut self, client: &mut Client, queue: usize) {
        while !self.queues[queue].has_in_flight()
            && let Some(oldest) = self.queues[queue].oldest()
            && client.now() >= oldest.opened_at + self.delivery_timeout
        {
            let (partition, timeout) = (self.queues[queue].partition, self.delivery_timeout);
            self.queues[queue].fail_oldest(|last_refusal| timed_out(client, partition, timeout, last_refusal));
            self.collect(queue);
            self.attend(queue);
        }
        self.recount(queue);
    }
}

fn timed_out(client: &mut Client, partition: PartitionRef, timeout: Duration, last_refusal: Option<Code>) -> Error {
    if let Err(error) = client.metadata.check_exists(partition.topic, &mut client.context) {
        return error;
    }
    let link = client.metadata.leader(partition).map(|(endpoint, _)| Link::new(endpoint, Lane::Produce));
    let (obstacle, remedy) = match (link, link.and_then(|link| client.network.trouble(link)), last_refusal) {
        (None, ..) => ("it has no leader".into(), "Bring back one of its replicas"),
        (Some(link), Some((reason, _)), _) => {
            (format!("{}: {reason}", client.network.address(link)), "Check that the broker is up")
        }
        (_, _, Some(code)) => (format!("the last answer was {}", code::Name(code)), code::remedy(code)),
        _ => ("the cluster did not keep up".into(), "Lower the rate, or raise delivery.timeout.ms"),
    };
    let cause = format_args!(
        "records for {} were not acknowledged within {timeout:?} ({obstacle})",
        client.metadata.label(partition)
    );
    Error::new(ErrorKind::TimedOut, cause, remedy)
}
