//! Asks the leaders of partitions, with one request for each leader.

use std::collections::BTreeMap;

use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::Request;
use oms_protocol::code::{self, Code, Handling, Recovery};
use oms_protocol::frame::api_of;

use crate::client::Client;
use crate::client::metadata::PartitionRef;
use crate::client::network::{Call, Endpoint, Lane, Link, Reply, RequestOptions};
use crate::client::waits::Obstacle;
use crate::error::Result;

/// A kind of request about partitions.
pub(crate) trait LeaderQuery {
    type Request: Request + 'static;
    /// What is asked of one partition.
    type Argument;
    type Answer;

    /// Each item of `topics` holds the questions about one topic, and is not empty.
    fn request<'a, T: 'a>(&self, topics: impl Iterator<Item = &'a [Question<Self::Argument, T>]>) -> Self::Request
    where
        Self::Argument: 'a;

    /// Hands `each` the topic, the partition, the error code and the answer of every entry in `reply`.
    fn read(reply: <Self::Request as Request>::Response, each: impl FnMut(&TopicName, i32, i16, Self::Answer));
}

/// What is asked of one partition's leader. `tag` is the asker's own, and comes back with the outcome.
pub(crate) struct Question<A, T> {
    pub topic: TopicName,
    pub partition: i32,
    pub leader: Endpoint,
    /// A broker that has another epoch says so, and does not answer from a log that may be stale.
    pub leader_epoch: i32,
    pub argument: A,
    pub tag: T,
}

impl<A, T> Question<A, T> {
    /// A question for the leader that metadata names. There is none while the partition has no leader.
    pub fn about(client: &mut Client, partition: PartitionRef, argument: A, tag: T) -> Option<Self> {
        let (leader, leader_epoch) = client.metadata.leader(partition)?;
        let topic = client.metadata.topic(partition.topic).name.clone();
        Some(Self { topic, partition: partition.index, leader, leader_epoch, argument, tag })
    }
}

/// How one question ended.
pub(crate) enum Outcome<A> {
    Answered(A),
    /// It may be asked again after a pause, of whoever leads the partition then.
    Retry(Obstacle),
    Refused(Code),
}

type Asked<Q, T> = Question<<Q as LeaderQuery>::Argument, T>;
type Ended<Q, T> = (Asked<Q, T>, Outcome<<Q as LeaderQuery>::Answer>);

/// Requests in flight.
pub(crate) struct LeaderRequests<Q: LeaderQuery, T> {
    in_flight: Vec<InFlight<Q, T>>,
}

struct InFlight<Q: LeaderQuery, T> {
    call: Call<Q::Request>,
    link: Link,
    questions: Vec<Asked<Q, T>>,
}

impl<Q: LeaderQuery, T> Default for LeaderRequests<Q, T> {
    fn default() -> Self {
        Self { in_flight: Vec::new() }
    }
}

impl<Q: LeaderQuery, T> LeaderRequests<Q, T> {
    /// Questions about one topic must be next to each other, and none may name a partition twice.
    pub fn ask(&mut self, client: &mut Client, query: &Q, options: RequestOptions, questions: Vec<Asked<Q, T>>) {
        let mut by_leader = BTreeMap::<Endpoint, Vec<_>>::new();
        for question in questions {
            by_leader.entry(question.leader).or_default().push(question);
        }
        for (leader, questions) in by_leader {
            let request = query.request(questions.chunk_by(|a, b| a.topic == b.topic));
            let link = Link::new(leader, Lane::Control);
            self.in_flight.push(InFlight { call: client.network.call(link, request, options), link, questions });
        }
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// The questions whose requests have ended since the last call.
    pub fn receive(&mut self, client: &Client) -> Result<Vec<Ended<Q, T>>> {
        let mut ended = Vec::new();
        for request in std::mem::take(&mut self.in_flight) {
            let mut entries = BTreeMap::new();
            let silence = match request.call.poll()? {
                Reply::Waiting => {
                    self.in_flight.push(request);
                    continue;
                }
                Reply::Lost => client.network.obstacle(request.link),
                Reply::Got(reply) => {
                    Q::read(reply, |topic, partition, code, answer| {
                        entries.insert((topic.clone(), partition), code::check(code).map(|()| answer));
                    });
                    no_answer()
                }
            };
            for question in request.questions {
                let outcome = match entries.remove(&(question.topic.clone(), question.partition)) {
                    None => Outcome::Retry(silence.clone()),
                    Some(Ok(answer)) => Outcome::Answered(answer),
                    Some(Err(code)) => match Handling::of(api_of::<Q::Request>(), code).recovery() {
                        Recovery::GiveUp => Outcome::Refused(code),
                        _ => Outcome::Retry(code.into()),
                    },
                };
                ended.push((question, outcome));
            }
        }
        Ok(ended)
    }
}

pub(crate) fn no_leader() -> Obstacle {
    Obstacle::new("there is no leader", "Bring back a broker that has an in-sync replica")
}

pub(crate) fn no_answer() -> Obstacle {
    Obstacle::new("the last request got no answer", "Check the broker, and the network on the way to it")
}
