//! How a reply finds whoever asked. Dropping a call discards its reply, so a stale one is never seen.

use std::cell::Cell;
use std::marker::PhantomData;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Request;
use oms_protocol::frame::{self, FrameError};

use super::Frame;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::pool::Buffer;

/// A reply, not yet decoded.
pub(crate) struct Received {
    pub(super) frame: Buffer,
    pub(super) body_start: usize,
    pub version: i16,
}

impl Received {
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.frame[self.body_start..]
    }
}

/// How a request ended.
pub(crate) struct RequestOutcome {
    /// The request, with the buffers that it borrowed. No one else holds it any more.
    pub frame: Rc<Frame>,
    /// `None` if the connection failed first.
    pub received: Option<Received>,
    /// Whether the whole request left this process, so that the broker may have acted on it.
    pub written: bool,
}

/// Where a connection leaves a [`RequestOutcome`]. It can be used again once that is taken.
#[derive(Clone, Default)]
pub(crate) struct ReplySlot(Rc<Cell<Option<RequestOutcome>>>);

impl ReplySlot {
    pub fn take(&self) -> Option<RequestOutcome> {
        self.0.take()
    }

    pub(super) fn complete(self, completion: RequestOutcome) {
        self.0.set(Some(completion));
    }

    pub(super) fn is_abandoned(&self) -> bool {
        Rc::strong_count(&self.0) == 1
    }
}

/// How long a request may take, and in which versions it may be sent.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RequestOptions {
    pub timeout: Duration,
    pub version_max: i16,
}

impl RequestOptions {
    pub fn within(timeout: Duration) -> Self {
        Self { timeout, version_max: i16::MAX }
    }

    /// For what a broker answers from memory. If it does not, another should be asked soon.
    pub fn quick(config: &Config) -> Self {
        Self::within(config.request_timeout.min(config.connect_timeout))
    }
}

/// Whether a coordinator keeps a request of `api` unanswered until the group's other members have done their part.
pub(crate) fn awaits_other_members(api: ApiKey) -> bool {
    matches!(api, ApiKey::JoinGroup | ApiKey::SyncGroup)
}

type Encoder = Box<dyn FnOnce(i16, &mut Vec<u8>) -> Result<(), FrameError>>;

/// A request that waits for its connection, which decides the version.
pub(super) struct Deferred {
    pub api: ApiKey,
    pub options: RequestOptions,
    pub reply_slot: ReplySlot,
    pub encode: Encoder,
}

pub(crate) enum Reply<T> {
    Waiting,
    /// The connection failed. The broker may or may not have acted.
    Lost,
    Got(T),
}

/// A request in flight.
pub(crate) struct Call<R> {
    reply_slot: ReplySlot,
    request: PhantomData<R>,
}

impl<R: Request + 'static> Call<R> {
    pub(super) fn new(request: R, options: RequestOptions) -> (Self, Deferred) {
        let reply_slot = ReplySlot::default();
        let encode = Box::new(move |version, out: &mut Vec<u8>| frame::encode(&request, version, out));
        (
            Self { reply_slot: reply_slot.clone(), request: PhantomData },
            Deferred { api: frame::api_of::<R>(), options, reply_slot, encode },
        )
    }

    /// Gives the outcome once, and `Waiting` before and after.
    pub fn poll_raw(&self) -> Reply<Received> {
        match self.reply_slot.take() {
            None => Reply::Waiting,
            Some(completion) => completion.received.map_or(Reply::Lost, Reply::Got),
        }
    }

    /// Like [`poll_raw`](Self::poll_raw), decoded. A reply that cannot be decoded is an error.
    pub fn poll(&self) -> Result<Reply<R::Response>> {
        Ok(match self.poll_raw() {
            Reply::Waiting => Reply::Waiting,
            Reply::Lost => Reply::Lost,
            Reply::Got(received) => {
                let decoded = frame::decode(Bytes::copy_from_slice(received.body()), received.version);
                Reply::Got(
                    decoded.map_err(|flaw| {
                        Error::corrupt_reply(format_args!("a {:?} reply", frame::api_of::<R>()), flaw)
                    })?,
                )
            }
        })
    }

    /// Polls the call in `slot`, if any, and empties the slot when the call has ended.
    pub fn poll_slot(slot: &mut Option<Self>) -> Result<Reply<R::Response>> {
        let reply = slot.as_ref().map_or(Ok(Reply::Waiting), Self::poll);
        if !matches!(reply, Ok(Reply::Waiting)) {
            *slot = None;
        }
        reply
    }
}
