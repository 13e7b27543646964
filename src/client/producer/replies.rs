//! Hands each answer back to its partition, and ends the batches that are out of time.

use std::rc::Rc;
use std::time::Duration;

use oms_protocol::code::Code;
use oms_protocol::produce::{self, Answer, RecordErrors};

use super::Producer;
use super::compress::Prospects;
use super::nodes::NodeRef;
use super::queue::Guarantee;
use super::requests::Request;
use crate::client::Client;
use crate::client::metadata::PartitionRef;
use crate::client::network::{Link, RequestOutcome};
use crate::client::waits::Obstacle;
use crate::error::{Error, ErrorKind, Result};
use crate::pool::Buffer;
use crate::time::Time;

/// After a throttle this long, a broker gets one request at a time for a while. It works through those that it has
/// with a longer pause before each, so the last could be written long after its `delivery.timeout.ms`.
const LONG_THROTTLE_MS: i32 = 1_000;
const LONG_THROTTLE_MEMORY: Duration = Duration::from_secs(60);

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
            for state in self.topics.iter_mut().filter(|state| client.now() >= state.limit_expires_at) {
                state.batch_bytes_max = None;
            }
        }
        self.window.iter_mut().for_each(|window| window.fade(client.now()));
        let mut result = Ok(());
        while let Some(link) = client.network.next_produce_news() {
            let node = NodeRef::of(Some(link.endpoint()));
            self.nodes.book_now(node);
            while let Some(completion) =
                self.nodes.get(node).in_flight.front().and_then(|oldest| oldest.reply_slot.take())
            {
                let request = self.nodes.get(node).in_flight.pop_front().expect("it was just looked at");
                result = result.and(self.complete(client, link, request, completion));
            }
        }
        if client.now() >= self.first_expiry {
            self.first_expiry = Time::NEVER;
            (0..self.queues.len()).for_each(|queue| self.expire(client, queue));
        }
        self.give_up_on_lost_topics(client);
        result
    }

    /// A transaction binds its partitions together, so one topic that is gone would hold up all the others until the
    /// timeout. Other producers outwait it: they cannot send their records again.
    fn give_up_on_lost_topics(&mut self, client: &mut Client) {
        let mut doubted = std::mem::take(&mut self.doubted_topics);
        doubted.retain(|&topic| {
            let Err(error) = client.metadata.check_exists(topic, &mut client.context) else {
                return client.metadata.is_denied(topic);
            };
            let mut is_awaited = false;
            for queue in self.topics[topic.index()].queues.clone() {
                if self.queues[queue].has_in_flight() {
                    is_awaited = true;
                } else {
                    self.queues[queue].fail_all(&error);
                    self.collect(queue);
                }
            }
            is_awaited
        });
        self.doubted_topics = doubted;
    }

    /// Lists every queue anew. Metadata does not say which leaders have changed.
    fn follow_leaders(&mut self, client: &mut Client) {
        let firsts: Vec<_> = self.topics.iter().filter_map(|state| state.queues.first().copied()).collect();
        self.doubted_topics.clear();
        for queue in firsts {
            let topic = self.queues[queue].partition.topic;
            self.learn_partitions(client, topic);
            if self.guarantee == Guarantee::Transactional && client.metadata.is_denied(topic) {
                self.doubted_topics.push(topic);
            }
        }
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
        completion: RequestOutcome,
    ) -> Result<()> {
        let RequestOutcome { mut frame, received, written } = completion;
        let mut returned = std::mem::take(&mut self.requests.returned);
        returned.extend(Rc::get_mut(&mut frame).expect("it has been given back").recycle().map(Some));
        let read = received.as_ref().map(|received| {
            // Answers come topic by topic, so a name is looked up once for all its partitions.
            let mut last_topic = ("", None);
            produce::read_reply_in_full(received.body(), received.version, |answer, record_errors| {
                if !std::ptr::eq(last_topic.0, answer.topic) {
                    last_topic = (answer.topic, client.metadata.find(answer.topic));
                }
                let partition = last_topic.1.map(|topic| PartitionRef { topic, index: answer.partition });
                let found =
                    request.queues.binary_search_by_key(&partition, |queue| Some(self.queues[*queue].partition));
                if let Some((index, records)) = found.ok().and_then(|index| Some((index, returned[index].take()?))) {
                    self.answered(client, request.queues[index], records, &answer, record_errors);
                }
            })
        });
        // A batch that the reply leaves out is as good as unanswered.
        for (queue, records) in request.queues.drain(..).zip(returned.drain(..)) {
            if let Some(records) = records {
                self.transactions.has_strays |= written;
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
            if let Some(window) = self.window.as_mut().filter(|_| throttle_ms > 0) {
                window.note_throttled();
            }
            if throttle_ms >= LONG_THROTTLE_MS {
                self.nodes.get(NodeRef::of(Some(link.endpoint()))).throttled_until =
                    client.now() + LONG_THROTTLE_MEMORY;
            }
        }
        Ok(())
    }

    fn answered(
        &mut self,
        client: &mut Client,
        queue: usize,
        records: Buffer,
        answer: &Answer<'_>,
        record_errors: RecordErrors<'_>,
    ) {
        let queue = &mut self.queues[queue];
        if matches!(answer.result, Err(Code::MessageTooLarge | Code::RecordListTooLarge))
            && let Some(plain_len) = queue.splittable_len_in_flight()
        {
            let state = &mut self.topics[queue.partition.topic.index()];
            state.batch_bytes_max = Some(state.batch_bytes_max.unwrap_or(usize::MAX).min(plain_len / 2));
            state.limit_expires_at = client.now() + client.context.config.metadata_age_max;
        }
        let compress = &mut |part: &mut _| self.compressor.compress(part, &mut Prospects::default());
        queue.answered(records, answer, record_errors, client, compress);
    }

    /// A batch in flight is left to its request's timeout, so that its outcome is known if it can be.
    fn expire(&mut self, client: &mut Client, queue: usize) {
        while !self.queues[queue].has_in_flight()
            && let Some(oldest) = self.queues[queue].oldest()
            && client.now() >= oldest.opened_at + self.delivery_timeout
        {
            let error = self.timed_out(client, queue);
            self.queues[queue].fail_oldest(error);
            self.collect(queue);
            self.attend(queue);
        }
        self.recount(queue);
    }

    fn timed_out(&mut self, client: &mut Client, queue: usize) -> Error {
        let partition = self.queues[queue].partition;
        if let Err(error) = client.metadata.check_exists(partition.topic, &mut client.context) {
            return error;
        }
        self.note_if_unreachable(client, queue);
        let waiting = self.queues[queue].wait.current().or_else(|| client.context.waits.present_cause(client.now()));
        let obstacle = waiting.map_or_else(
            || Obstacle::new("the cluster did not keep up", "Lower the rate, or raise delivery.timeout.ms"),
            |waiting| waiting.obstacle,
        );
        let cause = format_args!(
            "records for {} were not acknowledged within {:?} ({})",
            client.metadata.label(partition),
            self.delivery_timeout,
            obstacle.answer
        );
        Error::new(ErrorKind::TimedOut, cause, obstacle.remedy)
            .with_code(obstacle.code)
            .in_partition(&client.metadata.label(partition))
    }
}
