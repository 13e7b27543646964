//! Finds the coordinator of a group or a transactional id.

use kafka_protocol::messages::{ApiKey, FindCoordinatorRequest};
use kafka_protocol::protocol::StrBytes;
use oms_protocol::code::{self, Code, Handling, Recovery};

use super::retried::{Destination, FailedAttempt};
use crate::client::network::{Call, Endpoint, Lane, Link, Reply, RequestOptions};
use crate::client::waits::{Obstacle, Reason, Wait};
use crate::client::{Backoff, Client, text};
use crate::error::{Error, Result};
use crate::time::Time;

/// Kafka's default for the topics in which coordinators keep their state.
const INTERNAL_TOPIC_REPLICAS: usize = 3;

/// As FindCoordinator numbers them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum KeyType {
    Group = 0,
    Transaction = 1,
}

pub(crate) struct Coordinator {
    key: StrBytes,
    key_type: KeyType,
    lane: Lane,
    endpoint: Option<Endpoint>,
    lookup: Option<Lookup>,
    backoff: Backoff,
}

struct Lookup {
    call: Call<FindCoordinatorRequest>,
    link: Link,
    sent_at: Time,
}

impl Coordinator {
    pub fn of_group(group: &str) -> Self {
        Self {
            key: text(group),
            key_type: KeyType::Group,
            lane: Lane::Group,
            endpoint: None,
            lookup: None,
            backoff: Backoff::default(),
        }
    }

    /// A group's coordinator, for requests that must not wait behind a join.
    pub fn of_offsets(group: &str) -> Self {
        Self { lane: Lane::Transaction, ..Self::of_group(group) }
    }

    pub fn of_transaction(transactional_id: &str) -> Self {
        Self { key_type: KeyType::Transaction, lane: Lane::Transaction, ..Self::of_group(transactional_id) }
    }

    /// The group id or the transactional id.
    pub fn key(&self) -> &StrBytes {
        &self.key
    }

    pub fn lookup_request(&self) -> FindCoordinatorRequest {
        FindCoordinatorRequest::default().with_key(self.key.clone()).with_key_type(self.key_type as i8)
    }

    fn place(&self) -> String {
        let kind = if self.key_type == KeyType::Transaction { "transactional id" } else { "group" };
        format!("{kind} '{}'", self.key)
    }

    fn find(&mut self, client: &mut Client, wait: &mut Wait) -> Result<Option<Endpoint>> {
        if let Some(lookup) = self.lookup.take() {
            let obstacle = match lookup.call.poll()? {
                Reply::Waiting => {
                    self.lookup = Some(lookup);
                    return Ok(self.endpoint);
                }
                Reply::Lost => {
                    client.metadata.turn_from(lookup.link.endpoint());
                    client.metadata.refresh();
                    client.network.obstacle(lookup.link)
                }
                Reply::Got(reply) => match code::check(reply.error_code) {
                    Ok(()) => {
                        self.endpoint = Some(client.network.endpoint(&reply.host, reply.port)?);
                        self.backoff.succeed();
                        return Ok(self.endpoint);
                    }
                    Err(code) if Handling::of(ApiKey::FindCoordinator, code).recovery() == Recovery::GiveUp => {
                        return Err(Error::refused(format_args!("find the coordinator of '{}'", self.key), code, None));
                    }
                    Err(code) => self.explain_absence(code, client.metadata.brokers().len()),
                },
            };
            self.backoff.fail(&mut client.context);
            wait.note_since(lookup.sent_at, &mut client.context, Reason::Coordinator, self.place(), obstacle);
        }
        if self.endpoint.is_none() && self.backoff.elapsed(&mut client.context) {
            let link = Link::new(client.metadata.any_endpoint(), Lane::Control);
            self.lookup = Some(Lookup {
                call: client.network.call(link, self.lookup_request(), RequestOptions::quick(&client.context.config)),
                link,
                sent_at: client.now(),
            });
        }
        Ok(self.endpoint)
    }

    /// Brokers create a coordinator's topic on first use. With too few of them that fails, and only their logs say why.
    fn explain_absence(&self, code: Code, brokers: usize) -> Obstacle {
        if code != Code::CoordinatorNotAvailable {
            return code.into();
        }
        let (topic, settings) = match self.key_type {
            KeyType::Transaction => {
                ("__transaction_state", "transaction.state.log.replication.factor and transaction.state.log.min.isr")
            }
            KeyType::Group => (
                "__consumer_offsets",
                "offsets.topic.replication.factor, and for transactions also transaction.state.log.replication.factor \
                 and transaction.state.log.min.isr,",
            ),
        };
        let remedy = if (1..INTERNAL_TOPIC_REPLICAS).contains(&brokers) {
            format!(
                "By default {topic} needs {INTERNAL_TOPIC_REPLICAS} brokers, and this cluster has {brokers}: start more, \
                 or set the brokers' {settings} to {brokers}"
            )
        } else {
            format!("Check that every partition of {topic} has a leader")
        };
        Obstacle { remedy, ..code.into() }
    }
}

impl Destination for Coordinator {
    fn locate(&mut self, client: &mut Client, wait: &mut Wait) -> Result<Option<Link>> {
        Ok(self.find(client, wait)?.map(|endpoint| Link::new(endpoint, self.lane)))
    }

    fn reconsider(&mut self, _: &mut Client, _: Link, setback: FailedAttempt) {
        if matches!(setback, FailedAttempt::Lost | FailedAttempt::Answered(Recovery::FindCoordinator)) {
            self.endpoint = None;
        }
    }

    fn subject(&self) -> (Reason, String) {
        (Reason::Coordinator, self.place())
    }
}
