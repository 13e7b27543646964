//! Finds the coordinator of a group or a transactional id, and sees requests through to it.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use oms_protocol::code::{self, Code, Handling, Recovery};
use oms_protocol::frame::api_of;

use super::metadata::Metadata;
use super::network::{Call, Endpoint, Lane, Link, Reply, RequestOptions, awaits_other_members};
use super::waits::{Obstacle, Reason, Wait};
use super::{Backoff, Client, text};
use crate::error::{Error, Result};
use crate::time::Time;

/// Kafka's default for the topics in which coordinators keep their state.
const INTERNAL_TOPIC_REPLICAS: usize = 3;

/// A request to a coordinator.
pub(crate) trait Coordinated: Request + 'static {
    /// Every error code in a reply, whole-request ones first.
    fn codes(reply: &Self::Response) -> impl Iterator<Item = i16>;
}

macro_rules! coordinated {
    ($($request:ty: |$reply:ident| $codes:expr;)*) => {$(
        impl Coordinated for $request {
            fn codes($reply: &Self::Response) -> impl Iterator<Item = i16> {
                $codes.into_iter()
            }
        }
    )*};
}

coordinated! {
    JoinGroupRequest: |reply| [reply.error_code];
    SyncGroupRequest: |reply| [reply.error_code];
    HeartbeatRequest: |reply| [reply.error_code];
    LeaveGroupRequest: |reply| [reply.error_code];
    InitProducerIdRequest: |reply| [reply.error_code];
    AddOffsetsToTxnRequest: |reply| [reply.error_code];
    EndTxnRequest: |reply| [reply.error_code];
    DeleteGroupsRequest: |reply| reply.results.iter().map(|group| group.error_code);
    DescribeGroupsRequest: |reply| reply.groups.iter().map(|group| group.error_code);
    ConsumerGroupDescribeRequest: |reply| reply.groups.iter().map(|group| group.error_code);
    OffsetCommitRequest: |reply| reply.topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.error_code);
    TxnOffsetCommitRequest: |reply| reply.topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.error_code);
    OffsetFetchRequest: |reply| std::iter::once(reply.error_code)
        .chain(reply.topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.error_code));
    AddPartitionsToTxnRequest: |reply| reply.results_by_topic_v3_and_below.iter()
        .flat_map(|topic| &topic.results_by_partition).map(|partition| partition.partition_error_code);
}

/// One request, sent again until it gets an answer that no retry would change.
pub(crate) struct RetriedRequest<R> {
    call: Option<Call<R>>,
    /// Where and when the last attempt was sent.
    sent: Option<(Link, Time)>,
    backoff: Backoff,
    lost_a_reply: bool,
    left_to_caller: Option<Code>,
    wait: Wait,
}

impl<R> Default for RetriedRequest<R> {
    fn default() -> Self {
        Self {
            call: None,
            sent: None,
            backoff: Backoff::default(),
            lost_a_reply: false,
            left_to_caller: None,
            wait: Wait::default(),
        }
    }
}

impl<R: Coordinated> RetriedRequest<R> {
    /// Has the next answer given as a success, and not asked for again, even if some partitions in it have `code`.
    pub fn leave_to_caller(&mut self, code: Code) {
        self.left_to_caller = Some(code);
    }

    pub fn is_in_flight(&self) -> bool {
        self.call.is_some()
    }

    pub fn has_failed(&self) -> bool {
        self.backoff.failures() > 0
    }

    /// Lets an attempt that is in flight end, without making another. Returns whether none is left.
    pub fn wind_down(&mut self) -> bool {
        self.call.take_if(|call| !matches!(call.poll_raw(), Reply::Waiting));
        self.call.is_none()
    }
}

/// How a [`RetriedRequest`] ended.
pub(crate) struct Answer<T> {
    pub result: Result<(), Code>,
    pub reply: T,
    /// An earlier attempt failed. It may have taken effect all the same.
    pub retried: bool,
    /// An earlier attempt went unanswered, and may yet reach the broker.
    pub lost_a_reply: bool,
}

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

    /// Moves `retried` on, and gives its answer once. The request is then as new.
    pub fn run<R: Coordinated>(
        &mut self,
        client: &mut Client,
        retried: &mut RetriedRequest<R>,
        options: RequestOptions,
        request: impl FnOnce(&Metadata) -> R,
    ) -> Result<Option<Answer<R::Response>>> {
        match Call::poll_slot(&mut retried.call)? {
            Reply::Waiting => {}
            Reply::Lost => {
                retried.lost_a_reply = true;
                retried.backoff.fail(&mut client.context);
                self.endpoint = None;
                let (link, sent_at) = retried.sent.expect("a call was made");
                let since = if awaits_other_members(api_of::<R>()) { client.now() } else { sent_at };
                let obstacle = client.network.obstacle(link);
                retried.wait.note_since(since, &mut client.context, Reason::Coordinator, self.place(), obstacle);
            }
            Reply::Got(reply) => {
                // OPERATION_NOT_ATTEMPTED only points at another partition's error.
                let errors = R::codes(&reply).filter_map(Code::try_from_code);
                let errors = errors.filter(|code| Some(*code) != retried.left_to_caller);
                let error = errors.min_by_key(|code| *code == Code::OperationNotAttempted);
                match error.map(|code| Handling::of(api_of::<R>(), code).recovery()) {
                    None | Some(Recovery::GiveUp) => {
                        let RetriedRequest { backoff, lost_a_reply, .. } = std::mem::take(retried);
                        client.context.clock.again();
                        let result = error.map_or(Ok(()), Err);
                        return Ok(Some(Answer { result, reply, retried: backoff.failures() > 0, lost_a_reply }));
                    }
                    Some(Recovery::FindCoordinator) => self.endpoint = None,
                    Some(Recovery::FindLeader) => client.metadata.refresh(),
                    Some(Recovery::Retry) => {}
                }
                retried.backoff.fail(&mut client.context);
                let (reason, obstacle) = explain_retry(api_of::<R>(), error.expect("a success has returned"));
                retried.wait.note(&mut client.context, reason, self.place(), obstacle);
            }
        }
        if retried.call.is_none()
            && let Some(endpoint) = self.locate(client, &mut retried.wait)?
            && retried.backoff.elapsed(&mut client.context)
        {
            let link = Link::new(endpoint, self.lane);
            retried.call = Some(client.network.call(link, request(&client.metadata), options));
            retried.sent = Some((link, client.now()));
        }
        // Once the coordinator holds a request for other members' sake, an earlier setback explains nothing.
        if retried.call.is_none() || !awaits_other_members(api_of::<R>()) {
            retried.wait.renew(client.now());
        }
        Ok(None)
    }

    fn place(&self) -> String {
        let kind = if self.key_type == KeyType::Transaction { "transactional id" } else { "group" };
        format!("{kind} '{}'", self.key)
    }

    fn locate(&mut self, client: &mut Client, wait: &mut Wait) -> Result<Option<Endpoint>> {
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
            let key_type = self.key_type as i8;
            let request = FindCoordinatorRequest::default().with_key(self.key.clone()).with_key_type(key_type);
            let link = Link::new(client.metadata.any_endpoint(), Lane::Control);
            self.lookup = Some(Lookup { call: client.call_any(request), link, sent_at: client.now() });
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

/// What is waited for when a coordinator answers `api` with a `code` that is retried.
fn explain_retry(api: ApiKey, code: Code) -> (Reason, Obstacle) {
    let answer = format!("the last answer to {api:?} was {}", code::Name(code));
    if code == Code::UnstableOffsetCommit {
        let remedy =
            "Have the producer that holds this group's offsets commit or abort, or wait for its transaction.timeout.ms";
        return (Reason::OpenTransaction, Obstacle { answer, remedy: remedy.into(), ..code.into() });
    }
    (Reason::Coordinator, Obstacle { answer, ..code.into() })
}
