//! One request, sent again until it gets an answer that no retry would change.

use kafka_protocol::messages::ApiKey;
use oms_protocol::code::{self, Code, Handling, Recovery};
use oms_protocol::frame::api_of;

use super::codes::Retriable;
use crate::client::metadata::Metadata;
use crate::client::network::{Call, Link, Reply, RequestOptions, awaits_other_members};
use crate::client::waits::{Obstacle, Reason, Wait};
use crate::client::{Backoff, Client};
use crate::error::Result;
use crate::time::Time;

/// Why an attempt has to be made again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FailedAttempt {
    Lost,
    Answered(Recovery),
}

/// Whom a request is for.
pub(crate) trait Destination {
    /// The connection to use, once that is known. Setbacks in finding it go into `wait`.
    fn locate(&mut self, client: &mut Client, wait: &mut Wait) -> Result<Option<Link>>;

    /// Learns from an attempt on `link` that has failed.
    fn reconsider(&mut self, client: &mut Client, link: Link, setback: FailedAttempt);

    /// How a wait names it.
    fn subject(&self) -> (Reason, String);

    /// Moves `retried` on, and gives its answer once. The request is then as new.
    fn run<R: Retriable>(
        &mut self,
        client: &mut Client,
        retried: &mut RetriedRequest<R>,
        options: RequestOptions,
        request: impl FnOnce(&Metadata) -> R,
    ) -> Result<Option<Answer<R::Response>>>
    where
        Self: Sized,
    {
        if let Some(answer) = retried.receive(client, self)? {
            return Ok(Some(answer));
        }
        if retried.call.is_none()
            && let Some(link) = self.locate(client, &mut retried.wait)?
            && retried.backoff.elapsed(&mut client.context)
        {
            retried.call = Some(client.network.call(link, request(&client.metadata), options));
            retried.sent = Some((link, client.now()));
        }
        // Once a coordinator holds a request for other members' sake, an earlier setback explains nothing.
        if retried.call.is_none() || !awaits_other_members(api_of::<R>()) {
            retried.wait.renew(client.now());
        }
        Ok(None)
    }
}

/// The state of a request between its attempts. [`Destination::run`] moves it on.
pub(crate) struct RetriedRequest<R> {
    call: Option<Call<R>>,
    /// Where and when the last attempt was sent.
    sent: Option<(Link, Time)>,
    backoff: Backoff,
    lost_a_reply: bool,
    has_timed_out: bool,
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
            has_timed_out: false,
            left_to_caller: None,
            wait: Wait::default(),
        }
    }
}

impl<R: Retriable> RetriedRequest<R> {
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

    fn receive(
        &mut self,
        client: &mut Client,
        destination: &mut dyn Destination,
    ) -> Result<Option<Answer<R::Response>>> {
        let api = api_of::<R>();
        let reply = match Call::poll_slot(&mut self.call)? {
            Reply::Waiting => return Ok(None),
            Reply::Lost => None,
            Reply::Got(reply) => Some(reply),
        };
        let (link, sent_at) = self.sent.expect("a call was made");
        let Some(reply) = reply else {
            self.lost_a_reply = true;
            self.backoff.fail(&mut client.context);
            destination.reconsider(client, link, FailedAttempt::Lost);
            let since = if awaits_other_members(api) { client.now() } else { sent_at };
            let (reason, place) = destination.subject();
            self.wait.note_since(since, &mut client.context, reason, place, client.network.obstacle(link));
            return Ok(None);
        };
        let errors = R::codes(&reply).filter_map(Code::try_from_code);
        let errors = errors.filter(|code| Some(*code) != self.left_to_caller);
        // OPERATION_NOT_ATTEMPTED only points at another partition's error.
        let error = errors.min_by_key(|code| *code == Code::OperationNotAttempted);
        let recovery = error.map_or(Recovery::GiveUp, |code| Handling::of(api, code).recovery());
        let Some(code) = error.filter(|_| recovery != Recovery::GiveUp) else {
            let Self { backoff, lost_a_reply, has_timed_out, .. } = std::mem::take(self);
            client.context.clock.again();
            let result = error.map_or(Ok(()), Err);
            let may_be_repeat = lost_a_reply || has_timed_out;
            return Ok(Some(Answer { result, reply, retried: backoff.failures() > 0, lost_a_reply, may_be_repeat }));
        };
        self.has_timed_out |= code == Code::RequestTimedOut;
        if recovery == Recovery::FindLeader {
            client.metadata.refresh();
        }
        destination.reconsider(client, link, FailedAttempt::Answered(recovery));
        self.backoff.fail(&mut client.context);
        let (reason, place) = destination.subject();
        let (reason, obstacle) = explain_retry(reason, api, code);
        self.wait.note(&mut client.context, reason, place, obstacle);
        Ok(None)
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
    /// An earlier attempt went unanswered or timed out at the broker, so a change may have been made already.
    pub may_be_repeat: bool,
}

/// What is waited for when a broker answers `api` with a `code` that is retried.
fn explain_retry(usual: Reason, api: ApiKey, code: Code) -> (Reason, Obstacle) {
    let answer = format!("the last answer to {api:?} was {}", code::Name(code));
    if code == Code::UnstableOffsetCommit {
        let remedy =
            "Have the producer that holds this group's offsets commit or abort, or wait for its transaction.timeout.ms";
        return (Reason::OpenTransaction, Obstacle { answer, remedy: remedy.into(), ..code.into() });
    }
    (usual, Obstacle { answer, ..code.into() })
}
