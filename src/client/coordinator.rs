//! Finds the coordinator of a group or a transactional id, and sees requests through to it.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use oms_protocol::code::{self, Code, Recovery};

use super::metadata::Metadata;
use super::network::{Call, Endpoint, Lane, Link, Reply, Terms};
use super::{Backoff, Client, text};
use crate::error::{Error, Result};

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
pub(crate) struct Errand<R> {
    call: Option<Call<R>>,
    backoff: Backoff,
    lost_a_reply: bool,
    left_to_caller: Option<Code>,
}

impl<R> Default for Errand<R> {
    fn default() -> Self {
        Self { call: None, backoff: Backoff::default(), lost_a_reply: false, left_to_caller: None }
    }
}

impl<R: Coordinated> Errand<R> {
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

/// How an [`Errand`] ended.
pub(crate) struct Answer<T> {
    pub result: Result<(), Code>,
    pub reply: T,
    /// An earlier attempt failed. It may have taken effect all the same.
    pub retried: bool,
    /// An earlier attempt went unanswered, and may yet reach the broker.
    pub lost_a_reply: bool,
}

pub(crate) struct Coordinator {
    key: StrBytes,
    lane: Lane,
    endpoint: Option<Endpoint>,
    lookup: Option<Call<FindCoordinatorRequest>>,
    backoff: Backoff,
}

impl Coordinator {
    pub fn of_group(group: &str) -> Self {
        Self { key: text(group), lane: Lane::Group, endpoint: None, lookup: None, backoff: Backoff::default() }
    }

    pub fn of_transaction(transactional_id: &str) -> Self {
        Self { lane: Lane::Transaction, ..Self::of_group(transactional_id) }
    }

    /// The group id or the transactional id.
    pub fn key(&self) -> &StrBytes {
        &self.key
    }

    /// Moves `errand` on, and gives its answer once. The errand is then as new.
    pub fn run<R: Coordinated>(
        &mut self,
        client: &mut Client,
        errand: &mut Errand<R>,
        terms: Terms,
        request: impl FnOnce(&Metadata) -> R,
    ) -> Result<Option<Answer<R::Response>>> {
        match Call::poll_slot(&mut errand.call)? {
            Reply::Waiting => {}
            Reply::Lost => {
                errand.lost_a_reply = true;
                errand.backoff.fail(&mut client.context);
                self.endpoint = None;
            }
            Reply::Got(reply) => {
                // OPERATION_NOT_ATTEMPTED only points at another partition's error.
                let errors = R::codes(&reply).filter_map(Code::try_from_code);
                let errors = errors.filter(|code| Some(*code) != errand.left_to_caller);
                let error = errors.min_by_key(|code| *code == Code::OperationNotAttempted);
                match error.map(Recovery::of) {
                    None | Some(Recovery::GiveUp) => {
                        let Errand { backoff, lost_a_reply, .. } = std::mem::take(errand);
                        client.context.clock.again();
                        let result = error.map_or(Ok(()), Err);
                        return Ok(Some(Answer { result, reply, retried: backoff.failures() > 0, lost_a_reply }));
                    }
                    Some(Recovery::FindCoordinator) => self.endpoint = None,
                    Some(Recovery::FindLeader) => client.metadata.refresh(),
                    Some(Recovery::Retry) => {}
                }
                errand.backoff.fail(&mut client.context);
            }
        }
        if errand.call.is_none()
            && let Some(endpoint) = self.locate(client)?
            && errand.backoff.elapsed(&mut client.context)
        {
            errand.call = Some(client.network.call(Link::new(endpoint, self.lane), request(&client.metadata), terms));
        }
        Ok(None)
    }

    fn locate(&mut self, client: &mut Client) -> Result<Option<Endpoint>> {
        match Call::poll_slot(&mut self.lookup)? {
            Reply::Waiting => {}
            Reply::Lost => {
                client.metadata.try_another();
                client.metadata.refresh();
                self.backoff.fail(&mut client.context);
            }
            Reply::Got(reply) => match code::check(reply.error_code) {
                Ok(()) => {
                    self.endpoint = Some(client.network.endpoint(&reply.host, reply.port)?);
                    self.backoff.succeed();
                }
                Err(code) if Recovery::of(code) == Recovery::GiveUp => {
                    return Err(Error::refused(format_args!("find the coordinator of '{}'", self.key), code, None));
                }
                Err(_) => self.backoff.fail(&mut client.context),
            },
        }
        if self.endpoint.is_none() && self.lookup.is_none() && self.backoff.elapsed(&mut client.context) {
            let key_type = i8::from(self.lane == Lane::Transaction);
            self.lookup = Some(
                client.call_any(FindCoordinatorRequest::default().with_key(self.key.clone()).with_key_type(key_type)),
            );
        }
        Ok(self.endpoint)
    }
}
