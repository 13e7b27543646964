//! One connection: its handshake, its requests in order, and its deadlines.

mod waiting;

use std::collections::VecDeque;
use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use kafka_protocol::protocol::StrBytes;
use oms_protocol::code::{self, Code};
use oms_protocol::frame::{self, RequestHeader};
use oms_protocol::version::{self, Versions};

use super::call::Deferred;
use super::reply_reader::{Oversized, ReplyPools, ReplyReader};
use super::sasl::Login;
use super::{Call, Frame, Incoming, Lane, Outgoing, Received, Reply, ReplySlot, RequestOptions, RequestOutcome};
use crate::client::waits::{Obstacle, Wait};
use crate::client::{Backoff, Context};
use crate::config::{Address, Config};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::Buffer;
use crate::stats::Count;
use crate::time::Time;

/// An ApiVersions reply has a few hundred bytes. Anything far larger is not from Kafka.
const HANDSHAKE_REPLY_BYTES_MAX: usize = 256 << 10;
const CHECK_BROKER: &str = "Check that the broker is up, and that this host can reach it";

pub(super) struct Connection {
    address: Rc<Address>,
    lane: Lane,
    config: Rc<Config>,
    state: State,
    socket: Socket,
    /// `None` without SASL.
    login: Option<Box<Login>>,
    /// Whether the broker has answered anything beyond the handshakes.
    has_served: bool,
    /// Whether the broker has asked this socket for a client certificate in vain.
    pub lacks_certificate: bool,
    deferred: VecDeque<Deferred>,
    /// Requests without a reply, oldest first. The first `written` have left; of the next, `written_bytes`.
    exchanges: VecDeque<Exchange>,
    written: usize,
    written_bytes: usize,
    /// `None` while the driver has it.
    outgoing: Option<Outgoing>,
    /// Requests that have ended, oldest first, while the kernel still holds the frame of the first.
    unreleased: VecDeque<(ReplySlot, RequestOutcome)>,
    next_correlation_id: i32,
    reply_reader: ReplyReader,
    /// When the broker became free to answer the oldest request. Timeouts count from here.
    waiting_since: Option<Time>,
    /// Since when it has been up with nothing to do.
    idle_since: Option<Time>,
    throttled_at: Time,
    throttled_until: Time,
    backoff: Backoff,
    trouble: Option<Obstacle>,
    wait: Wait,
    failed_at: Time,
    /// Noted between turns, and acted on in the next.
    fault: Option<Fault>,
}

enum State {
    Unused,
    /// Opens when the backoff has elapsed.
    Wanted,
    Negotiating {
        call: Call<ApiVersionsRequest>,
        version: i16,
    },
    Ready(Versions),
}

/// What the driver has been told.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Socket {
    Closed,
    Open,
    /// A send may still be under way, so it is not yet known which requests have left.
    Closing,
}

pub(super) enum Fault {
    /// It is not needed for now, and this end closes it.
    Idle,
    /// A new connection may do better.
    Passing(Obstacle),
    Fatal(Error),
}

impl Fault {
    pub fn passing(reason: impl Display) -> Self {
        Self::Passing(Obstacle::new(reason, CHECK_BROKER))
    }
}

struct Exchange {
    header: RequestHeader,
    frame: Rc<Frame>,
    len: usize,
    timeout: Duration,
    reply_slot: ReplySlot,
}

impl Connection {
    pub fn new(address: Rc<Address>, lane: Lane, config: Rc<Config>, login: Option<Box<Login>>) -> Self {
        Self {
            address,
            lane,
            config,
            state: State::Unused,
            socket: Socket::Closed,
            login,
            has_served: false,
            lacks_certificate: false,
            deferred: VecDeque::new(),
            exchanges: VecDeque::new(),
            written: 0,
            written_bytes: 0,
            outgoing: Some(Outgoing::default()),
            unreleased: VecDeque::new(),
            next_correlation_id: 0,
            reply_reader: ReplyReader::default(),
            waiting_since: None,
            idle_since: None,
            throttled_at: Time::default(),
            throttled_until: Time::default(),
            backoff: Backoff::default(),
            trouble: None,
            wait: Wait::default(),
            failed_at: Time::default(),
            fault: None,
        }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn lane(&self) -> Lane {
        self.lane
    }

    pub fn want(&mut self) {
        self.state = State::Wanted;
    }

    pub fn is_in_use(&self) -> bool {
        !matches!(self.state, State::Unused)
    }

    pub fn is_closing(&self) -> bool {
        self.socket == Socket::Closing
    }

    pub fn awaits_reply(&self) -> bool {
        self.socket == Socket::Open && !self.exchanges.is_empty()
    }

    /// Whether a reply waits for room in its pool.
    pub fn is_starved(&self) -> bool {
        self.socket == Socket::Open && self.reply_reader.is_starved()
    }

    pub fn versions(&self) -> Option<&Versions> {
        if let State::Ready(versions) = &self.state { Some(versions) } else { None }
    }

    pub fn ready(&self, in_flight_max: usize, context: &mut Context) -> Option<&Versions> {
        let has_room = self.exchanges.len() < in_flight_max && self.is_logged_in();
        self.versions().filter(|_| has_room && context.clock.reached(self.throttled_until))
    }

    fn is_logged_in(&self) -> bool {
        self.login.as_ref().is_none_or(|login| login.is_valid())
    }

    pub fn trouble(&self) -> Option<(&str, u32)> {
        self.trouble.as_ref().map(|obstacle| (&*obstacle.answer, self.backoff.failures()))
    }

    pub fn obstacle(&self) -> Obstacle {
        let trouble = self.trouble.clone().unwrap_or_else(|| Obstacle::new("the connection closed", CHECK_BROKER));
        Obstacle::new(format_args!("broker {} does not answer ({})", self.address, trouble.answer), trouble.remedy)
    }

    pub fn throttle(&mut self, now: Time, pause: Duration) {
        if now >= self.throttled_until {
            self.throttled_at = now;
        }
        self.throttled_until = self.throttled_until.max(now + pause);
    }

    fn is_idle(&self) -> bool {
        self.is_usable() && self.versions().is_some() && self.exchanges.is_empty() && self.deferred.is_empty()
    }

    /// Has the next review close it, if it is idle. One that has not served yet was opened for someone who is about
    /// to use it. Returns whether it will be closed.
    pub fn yield_descriptor(&mut self) -> bool {
        let is_spare = self.is_idle() && self.has_served;
        if is_spare {
            self.fault = Some(Fault::Idle);
        }
        is_spare
    }

    /// A load balancer forgets a quiet connection without a word, and the next request on it would wait for its timeout.
    fn has_idled_too_long(&mut self, context: &mut Context) -> bool {
        let Some(idle_max) = self.config.idle_max.0.filter(|_| self.is_idle()) else { return false };
        let since = *self.idle_since.get_or_insert(context.clock.now());
        context.clock.reached(since.max(self.throttled_until) + idle_max)
    }

    pub fn defer(&mut self, request: Deferred) {
        self.deferred.retain(|waiting| !waiting.reply_slot.is_abandoned());
        self.deferred.push_back(request);
    }

    /// Numbers a request, and writes its header.
    pub fn begin(&mut self, api: ApiKey, version: i16, frame: &mut Frame) -> RequestHeader {
        let header = RequestHeader { api, version, correlation_id: self.next_correlation_id };
        self.next_correlation_id = self.next_correlation_id.checked_add(1).unwrap_or(0);
        header.begin_request(&mut frame.bytes, &self.config.client_id);
        header
    }

    /// `frame` is [finished](Frame::finish).
    pub fn enqueue(&mut self, header: RequestHeader, frame: Rc<Frame>, reply_slot: ReplySlot, timeout: Duration) {
        self.idle_since = None;
        self.exchanges.push_back(Exchange { header, len: frame.len(), frame, timeout, reply_slot });
    }

    fn encode(&mut self, request: Deferred, version: i16) {
        let mut frame = Frame::default();
        let header = self.begin(request.api, version, &mut frame);
        match (request.encode)(version, &mut frame.bytes) {
            Ok(()) => {
                frame.finish();
                self.enqueue(header, Rc::new(frame), request.reply_slot, request.options.timeout);
            }
            Err(flaw) => {
                let cause = format_args!("cannot encode a {:?} request: {flaw}", request.api);
                self.fault = Some(Fault::Fatal(Error::config(cause, "Check the length of names and ids")));
            }
        }
    }

    /// At the start of a turn: acts on the handshake's reply, faults and timeouts. A fault leaves it unused,
    /// and its socket closing.
    pub fn review(&mut self, context: &mut Context) -> Result<()> {
        self.negotiate();
        // A broker hangs up after it has refused a login. The refusal says more.
        match self.log_in(context) {
            Ok(()) => {}
            Err(error) if error.is_passing() => {
                self.broke(Fault::Passing(Obstacle::new(error.cause(), error.remedy())))
            }
            Err(error) => self.reject(error),
        }
        let has_timed_out = self.fault.is_none() && self.has_timed_out(context);
        if has_timed_out {
            let oldest = &self.exchanges[0];
            self.fault =
                Some(Fault::passing(format!("no reply to {:?} within {:?}", oldest.header.api, oldest.timeout)));
        }
        if self.has_idled_too_long(context) {
            self.fault = Some(Fault::Idle);
        }
        let fault = match self.fault.take() {
            None => return Ok(()),
            Some(Fault::Passing(obstacle)) => Fault::Passing(self.with_likely_cause(obstacle)),
            Some(fault) => fault,
        };
        let was_ready = self.versions().is_some();
        let may_want_sasl =
            was_ready && !has_timed_out && !self.has_served && self.login.is_none() && self.lane == Lane::Control;
        // Brokers close idle connections as a matter of course.
        let was_idle = was_ready && self.exchanges.is_empty() && self.is_logged_in();
        let is_irreplaceable = self.is_irreplaceable();
        self.reset();
        context.clock.again();
        match fault {
            Fault::Fatal(error) => return Err(error),
            Fault::Idle => {}
            Fault::Passing(_) if was_idle => {}
            Fault::Passing(mut obstacle) => {
                if may_want_sasl {
                    obstacle.answer +=
                        " after the handshake, as a listener that wants SASL does; see security.protocol";
                }
                // A restart closes every connection at once, and is told of only if it becomes a stall. A timeout has
                // been a wait already.
                if has_timed_out && was_ready {
                    tracing::warn!("closed a connection to {}: {}", self.address, obstacle.answer);
                } else {
                    tracing::debug!("a connection to {} failed: {}", self.address, obstacle.answer);
                }
                context.stats[Count::Disconnects] += 1;
                self.backoff.fail(context);
                self.note_failure(is_irreplaceable, &obstacle, context);
                self.trouble = Some(obstacle);
            }
        }
        Ok(())
    }

    /// At the end of a turn: moves requests on. Returns whether to open a socket.
    pub fn advance(&mut self, pools: &ReplyPools, context: &mut Context) -> bool {
        let opening =
            matches!(self.state, State::Wanted) && self.socket == Socket::Closed && self.backoff.elapsed(context);
        if opening {
            self.socket = Socket::Open;
            self.ask_versions(*version::spoken(ApiKey::ApiVersions).end());
        }
        while let State::Ready(versions) = &self.state
            && self.is_logged_in()
            && let Some(request) = self.deferred.pop_front()
        {
            match versions.choose(request.api, request.options.version_max) {
                Ok(_) if request.reply_slot.is_abandoned() => {}
                Ok(version) => self.encode(request, version),
                Err(unsupported) => self.fault = Some(Fault::Fatal(unsupported.into())),
            }
        }
        if self.is_starved() {
            // The wait is ours, not the broker's.
            self.waiting_since = None;
            self.take_replies(pools);
            if !self.reply_reader.is_starved() {
                context.clock.again();
            }
        }
        if self.fault.is_some() || self.has_timed_out(context) || self.has_idled_too_long(context) {
            context.clock.again();
        }
        self.update_wait(context);
        opening
    }

    fn has_timed_out(&mut self, context: &mut Context) -> bool {
        if !self.awaits_reply() || self.is_starved() {
            return false;
        }
        let since = *self.waiting_since.get_or_insert(context.clock.now());
        context.clock.reached(since.max(self.throttled_until) + self.exchanges[0].timeout)
    }

    fn ask_versions(&mut self, version: i16) {
        let request = ApiVersionsRequest::default()
            .with_client_software_name(StrBytes::from_static_str(env!("CARGO_PKG_NAME")))
            .with_client_software_version(StrBytes::from_static_str(env!("CARGO_PKG_VERSION")));
        let (call, deferred) = Call::new(request, RequestOptions::within(self.config.connect_timeout));
        self.encode(deferred, version);
        self.state = State::Negotiating { call, version };
    }

    fn negotiate(&mut self) {
        let State::Negotiating { call, version } = &self.state else { return };
        let Reply::Got(received) = call.poll_raw() else { return };
        // A refusal is in version 0, whatever was asked, so its code is read before anything is decoded.
        let result = received.body().first_chunk().map_or(Ok(()), |code| code::check(i16::from_be_bytes(*code)));
        let flaw = match result {
            Err(Code::UnsupportedVersion) if *version > 0 => return self.ask_versions(0),
            Err(code) => format!("it answered ApiVersions with {}", code::Name(code)),
            Ok(()) => match frame::decode(received.body().to_vec().into(), *version) {
                Ok(reply) => {
                    self.state = State::Ready(Versions::new(&reply));
                    // That of the control lane explains an outage, and a handshake alone does not end one.
                    self.trouble.take_if(|_| self.lane != Lane::Control);
                    return;
                }
                Err(flaw) => format!("its ApiVersions reply is corrupt: {flaw}"),
            },
        };
        self.fault = Some(Fault::passing(flaw));
    }

    fn log_in(&mut self, context: &mut Context) -> Result<()> {
        let (Some(login), State::Ready(versions)) = (&mut self.login, &self.state) else { return Ok(()) };
        if let Some(request) = login.step(self.exchanges.is_empty(), context)?.filter(|_| self.fault.is_none()) {
            let version = versions.choose(request.api, i16::MAX)?;
            self.encode(request, version);
        }
        Ok(())
    }

    /// Gives the socket up. Its requests are reported lost once it is [closed](Self::closed).
    fn reset(&mut self) {
        for request in self.deferred.drain(..) {
            request.reply_slot.complete(RequestOutcome { frame: Rc::default(), received: None, written: false });
        }
        self.state = State::Unused;
        self.socket = Socket::Closing;
        self.has_served = false;
        self.lacks_certificate = false;
        if let Some(login) = &mut self.login {
            login.reset();
        }
    }

    /// The socket is gone, and the driver has handed back every send and receive.
    pub fn closed(&mut self) {
        for (index, exchange) in self.exchanges.drain(..).enumerate() {
            let lost = RequestOutcome { frame: exchange.frame, received: None, written: index < self.written };
            self.unreleased.push_back((exchange.reply_slot, lost));
        }
        self.socket = Socket::Closed;
        self.written = 0;
        self.written_bytes = 0;
        self.waiting_since = None;
        self.reply_reader = ReplyReader::default();
        self.release();
    }

    /// Hands ended requests to their senders, in order, as far as the kernel has let go of their frames. Returns
    /// whether there were any.
    pub fn release(&mut self) -> bool {
        let before = self.unreleased.len();
        while self.unreleased.front().is_some_and(|(_, ended)| Rc::strong_count(&ended.frame) == 1) {
            let (reply_slot, ended) = self.unreleased.pop_front().expect("it was just looked at");
            reply_slot.complete(ended);
        }
        self.unreleased.len() < before
    }

    pub fn reject(&mut self, error: Error) {
        if self.socket == Socket::Open && !matches!(self.fault, Some(Fault::Fatal(_))) {
            self.fault = Some(Fault::Fatal(error));
        }
    }

    pub fn broke(&mut self, fault: Fault) {
        if self.is_usable() {
            self.fault = Some(fault);
        }
    }

    fn is_usable(&self) -> bool {
        self.socket == Socket::Open && self.fault.is_none()
    }

    /// The requests that have yet to leave, unless the driver is sending already.
    pub fn take_output(&mut self) -> Option<Outgoing> {
        if self.written == self.exchanges.len() || !self.is_usable() {
            return None;
        }
        let mut outgoing = self.outgoing.take()?;
        outgoing.frames.extend(self.exchanges.range(self.written..).map(|exchange| exchange.frame.clone()));
        outgoing.skip = self.written_bytes;
        Some(outgoing)
    }

    /// The first `bytes` of `outgoing` have left.
    pub fn sent(&mut self, mut outgoing: Outgoing, bytes: usize) {
        outgoing.frames.clear();
        self.outgoing = Some(outgoing);
        self.written_bytes += bytes;
        while let Some(exchange) =
            self.exchanges.get(self.written).filter(|exchange| exchange.len <= self.written_bytes)
        {
            self.written_bytes -= exchange.len;
            self.written += 1;
        }
    }

    pub fn take_input(&mut self) -> Option<Incoming> {
        if self.is_usable() { self.reply_reader.lend() } else { None }
    }

    /// Takes back what `take_input` gave. Returns whether the next turn has anything to see to.
    pub fn received(&mut self, incoming: Incoming, pools: &ReplyPools) -> bool {
        self.reply_reader.take_back(incoming);
        self.is_usable() && (self.take_replies(pools) || self.is_starved())
    }

    /// Returns whether a reply was complete, or revealed a fault.
    fn take_replies(&mut self, pools: &ReplyPools) -> bool {
        let len_max = if self.versions().is_some() { self.config.receive_bytes_max } else { HANDSHAKE_REPLY_BYTES_MAX };
        let unanswered = self.exchanges.len();
        while self.fault.is_none() {
            self.fault = match self.reply_reader.next(self.lane, len_max, pools) {
                Ok(None) => return self.exchanges.len() < unanswered,
                Ok(Some(frame)) => self.answer_oldest(frame).err().map(|flaw| self.corrupt(flaw)),
                Err(Oversized(size)) => Some(self.oversized(size)),
            };
        }
        true
    }

    /// Before the handshake the peer may be any service that took over the address, so others are tried.
    fn corrupt(&self, flaw: String) -> Fault {
        match self.versions() {
            Some(_) => Fault::Fatal(Error::corrupt_reply(format_args!("a reply from {}", self.address), flaw)),
            None => Fault::passing(format!("it does not speak Kafka's protocol: {flaw}")),
        }
    }

    fn oversized(&self, size: [u8; 4]) -> Fault {
        match (self.versions(), size) {
            (Some(_), _) => {
                let len = u32::from_be_bytes(size);
                let len_max = self.config.receive_bytes_max;
                let cause = format_args!("{} sent a reply of {len} bytes, above the limit of {len_max}", self.address);
                let remedy = "Raise receive.message.max.bytes if batches are that large. If not, the reply is corrupt";
                Fault::Fatal(Error::new(ErrorKind::Corrupt, cause, remedy))
            }
            (None, [0x15 | 0x16, 3, ..]) => {
                Fault::passing("it speaks TLS, and this client is set to plaintext; see security.protocol")
            }
            (None, _) => self.corrupt(format!("its reply begins with \"{}\"", size.escape_ascii())),
        }
    }

    fn answer_oldest(&mut self, frame: Buffer) -> Result<(), String> {
        let header = self.exchanges.front().filter(|_| self.written > 0).ok_or("nothing asked for it")?.header;
        let body_start = frame.len() - header.reply_body(&frame).map_err(|flaw| flaw.to_string())?.len();
        let exchange = self.exchanges.pop_front().expect("it was just looked at");
        self.written -= 1;
        self.waiting_since = None;
        if !matches!(header.api, ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate) {
            self.backoff.succeed();
            self.has_served = true;
            self.trouble = None;
            self.wait.end();
        }
        let received = Some(Received { frame, body_start, version: header.version });
        self.unreleased
            .push_back((exchange.reply_slot, RequestOutcome { frame: exchange.frame, received, written: true }));
        self.release();
        Ok(())
    }
}

impl From<version::Unsupported> for Error {
    fn from(unsupported: version::Unsupported) -> Self {
        Self::new(
            ErrorKind::Refused,
            unsupported,
            "Use Apache Kafka 2.5 or later, and a broker's port, not a controller's",
        )
    }
}
