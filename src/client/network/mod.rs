//! Connections to brokers, as bytes in and bytes out. A driver moves the bytes.
//!
//! Connections open when first used. When one fails, every request on it is reported lost, and whoever
//! sent it decides what to do: nothing is resent here.
//!
//! A turn looks only at the connections that were used, that the driver has news of, or whose deadline has come.

mod bearer;
mod call;
mod connection;
mod frame;
mod link;
mod reply_reader;
mod sasl;
mod scram;

pub(crate) use call::{Call, Received, Reply, ReplySlot, RequestOptions, RequestOutcome, awaits_other_members};
pub(crate) use frame::{Frame, Outgoing, Splice};
pub(crate) use link::{Endpoint, Lane, Link};
pub(crate) use reply_reader::Incoming;

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Request;
use oms_protocol::frame::RequestHeader;
use oms_protocol::version::{TransactionProtocol, Versions};

use super::Context;
use super::waits::Obstacle;
use crate::agenda::{Agenda, Worklist};
use crate::config::{Address, Config, TlsSettings};
use crate::error::{Error, Result};
use crate::pool::Pool;
use crate::stats::Count;
use crate::time::with_bookings;
use connection::{Connection, Fault};
use reply_reader::ReplyPools;
use sasl::{Identity, Login};

const ENDPOINTS_MAX: usize = 10_000;
/// A longer throttle is taken for a corrupt one.
const THROTTLE_MAX: Duration = Duration::from_secs(300);

/// What the driver is to do.
pub(crate) enum Action {
    Open(Link),
    /// See whether there is anything to send, or anywhere to receive.
    Transfer(Link),
    Close(Link),
    /// Prepare to send from this pool without copying.
    Register(Pool),
}

pub(crate) struct Network {
    config: Rc<Config>,
    tls: Option<Arc<TlsSettings>>,
    identity: Option<Rc<Identity>>,
    endpoints: BTreeMap<Address, Endpoint>,
    /// Indexed by link.
    connections: Vec<Connection>,
    /// The links that this turn, or else the next, has to look at.
    touched: Worklist,
    deadlines: Agenda,
    /// The produce links that have changed since the producer last asked.
    produce_news: Worklist,
    /// By link: whether it counts in `awaited_replies`.
    is_awaited: Vec<bool>,
    awaited_replies: usize,
    actions: VecDeque<Action>,
    pools: ReplyPools,
    /// The producer's pool, if its batches are sent without copying.
    zero_copy_pool: Option<Pool>,
    /// Something happened that state machines have not seen yet.
    stirred: bool,
    /// A socket could not be made, so the next turn closes those that are idle.
    lacks_descriptors: bool,
    bytes_sent: u64,
    bytes_received: u64,
}

/// The side that state machines use.
impl Network {
    pub fn new(config: Rc<Config>) -> Result<Self> {
        config.validate()?;
        Ok(Self {
            pools: ReplyPools::new(&config)?,
            tls: config.tls()?,
            identity: config.sasl()?.map(Identity::new).transpose()?,
            config,
            endpoints: BTreeMap::new(),
            connections: Vec::new(),
            touched: Worklist::default(),
            deadlines: Agenda::default(),
            produce_news: Worklist::default(),
            is_awaited: Vec::new(),
            awaited_replies: 0,
            actions: VecDeque::new(),
            zero_copy_pool: None,
            stirred: false,
            lacks_descriptors: false,
            bytes_sent: 0,
            bytes_received: 0,
        })
    }

    /// Interns an address that a user or a broker gave.
    pub fn endpoint(&mut self, host: &str, port: i32) -> Result<Endpoint> {
        let flawed = |flaw| Error::corrupt_reply("a broker's address", flaw);
        let address =
            Address { host: host.to_owned(), port: port.try_into().map_err(|_| flawed("its port is out of range"))? };
        if let Some(endpoint) = self.endpoints.get(&address) {
            return Ok(*endpoint);
        }
        if self.endpoints.len() == ENDPOINTS_MAX {
            return Err(flawed("the cluster has named more than 10,000"));
        }
        let endpoint = Endpoint(self.endpoints.len() as u32);
        let shared = Rc::new(address.clone());
        self.connections.extend(Lane::all().map(|lane| {
            let login = self.identity.clone().map(|identity| Box::new(Login::new(identity, shared.clone())));
            Connection::new(shared.clone(), lane, self.config.clone(), login)
        }));
        self.is_awaited.resize(self.connections.len(), false);
        self.endpoints.insert(address, endpoint);
        Ok(endpoint)
    }

    fn enlist(&mut self, link: Link) -> &mut Connection {
        let connection = &mut self.connections[link.index()];
        if !connection.is_in_use() {
            connection.want();
            self.touched.insert(link.index());
        }
        connection
    }

    /// Sends `request` as soon as the connection is up, in the newest version that both ends speak.
    pub fn call<R: Request + 'static>(&mut self, link: Link, request: R, options: RequestOptions) -> Call<R> {
        let (call, deferred) = Call::new(request, options);
        self.enlist(link).defer(deferred);
        self.touched.insert(link.index());
        call
    }

    /// The broker's versions, if `link` is up, not throttled, and has fewer than `in_flight_max`
    /// requests out. A link that is down is opened.
    pub fn ready(&mut self, link: Link, in_flight_max: usize, context: &mut Context) -> Option<&Versions> {
        self.enlist(link).ready(in_flight_max, context)
    }

    /// Starts `frame` for a link that is [`ready`](Self::ready). The caller adds the body, and then [`send`](Self::send)s it.
    pub fn begin(&mut self, link: Link, api: ApiKey, version: i16, frame: &mut Frame) -> RequestHeader {
        self.connections[link.index()].begin(api, version, frame)
    }

    /// No one else may hold `frame`. It is counted only so that its memory can serve request after request.
    pub fn send(
        &mut self,
        link: Link,
        header: RequestHeader,
        mut frame: Rc<Frame>,
        reply_slot: &ReplySlot,
        timeout: Duration,
    ) {
        let unshared = Rc::get_mut(&mut frame).expect("the sender has given it up");
        unshared.finish();
        if let Some(pool) = &self.zero_copy_pool {
            unshared.prepare_zero_copy(pool);
        }
        self.connections[link.index()].enqueue(header, frame, reply_slot.clone(), timeout);
        self.touched.insert(link.index());
    }

    /// Has what is [sent](Self::send) leave without a copy, if `socket.zero.copy` says so. Only the first call counts.
    pub fn send_from(&mut self, pool: &Pool) {
        if self.config.zero_copy && self.zero_copy_pool.is_none() {
            self.zero_copy_pool = Some(pool.clone());
            self.actions.push_back(Action::Register(pool.clone()));
        }
    }

    /// A produce link that has had a reply, or has come up or failed, since it was last given.
    pub fn next_produce_news(&mut self) -> Option<Link> {
        self.produce_news.pop().map(Link::at)
    }

    /// Pauses `link` for as long as its broker asked (KIP-219).
    pub fn throttle(&mut self, link: Link, millis: i32, context: &mut Context) {
        if millis > 0 {
            let pause = Duration::from_millis(millis as u64).min(THROTTLE_MAX);
            context.stats[Count::ThrottleMillis] += pause.as_millis() as u64;
            self.connections[link.index()].throttle(context.clock.now(), pause);
            self.touched.insert(link.index());
        }
    }

    /// Why `link` last failed, and how many times in a row, unless it has come up since.
    pub fn trouble(&self, link: Link) -> Option<(&str, u32)> {
        self.connections[link.index()].trouble()
    }

    /// Why a request on `link` was lost.
    pub fn obstacle(&self, link: Link) -> Obstacle {
        self.connections[link.index()].obstacle()
    }

    /// The transaction protocol that every connected broker has.
    pub fn transaction_protocol(&self) -> TransactionProtocol {
        let mut offered = self.connections.iter().filter_map(Connection::versions).peekable();
        let all_v2 =
            offered.peek().is_some() && offered.all(|versions| versions.transactions() == TransactionProtocol::V2);
        if all_v2 { TransactionProtocol::V2 } else { TransactionProtocol::V1 }
    }

    pub fn fetch_pool(&self) -> &Pool {
        &self.pools.fetched
    }

    pub(super) fn begin_turn(&mut self, context: &mut Context) -> Result<()> {
        context.stats[Count::BytesSent] += std::mem::take(&mut self.bytes_sent);
        context.stats[Count::BytesReceived] += std::mem::take(&mut self.bytes_received);
        // A machine may act on a reply only after an earlier one in the turn has looked at its state.
        if std::mem::take(&mut self.stirred) {
            context.clock.again();
        }
        while let Some(index) = self.deadlines.take_due(context.clock.now()) {
            self.touched.insert(index);
        }
        if std::mem::take(&mut self.lacks_descriptors) {
            self.close_idle_connections();
        }
        let mut result = Ok(());
        for index in self.touched.iter() {
            let connection = &mut self.connections[index];
            let was_closing = connection.is_closing();
            let (review, deadline) = with_bookings(context, |context| connection.review(context));
            self.deadlines.book(index, deadline);
            result = review.and(result);
            if connection.is_closing() && !was_closing {
                self.actions.push_back(Action::Close(Link::at(index)));
            }
            if connection.lane() == Lane::Produce {
                self.produce_news.insert(index);
            }
        }
        result
    }

    #[cold]
    fn close_idle_connections(&mut self) {
        for (index, connection) in self.connections.iter_mut().enumerate() {
            if connection.yield_descriptor() {
                self.touched.insert(index);
            }
        }
    }

    pub(super) fn end_turn(&mut self, context: &mut Context) {
        self.touched.retain(|index| {
            let connection = &mut self.connections[index];
            let (is_opening, deadline) = with_bookings(context, |context| connection.advance(&self.pools, context));
            self.deadlines.book(index, deadline);
            let link = Link::at(index);
            self.actions.push_back(if is_opening { Action::Open(link) } else { Action::Transfer(link) });

            let is_awaited = connection.lane() == Lane::Produce && connection.awaits_reply();
            self.awaited_replies -= usize::from(self.is_awaited[index]);
            self.awaited_replies += usize::from(is_awaited);
            self.is_awaited[index] = is_awaited;
            // Any turn may free the memory that it waits for.
            connection.is_starved()
        });
        context.clock.wake_at(self.deadlines.earliest());
    }
}

/// The side that drivers use.
impl Network {
    /// How to encrypt every connection, if at all.
    #[inline]
    pub fn tls(&self) -> Option<&Arc<TlsSettings>> {
        self.tls.as_ref()
    }

    pub fn take_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn address(&self, link: Link) -> &Address {
        self.connections[link.index()].address()
    }

    /// How many brokers owe an answer to a Produce request.
    pub fn awaited_replies(&self) -> usize {
        self.awaited_replies
    }

    /// What to send next, if anything. It must come back through [`sent`](Self::sent), before any reply to it.
    pub fn take_output(&mut self, link: Link) -> Option<Outgoing> {
        self.connections[link.index()].take_output()
    }

    /// The first `bytes` of `outgoing` have left.
    pub fn sent(&mut self, link: Link, outgoing: Outgoing, bytes: usize) {
        self.bytes_sent += bytes as u64;
        self.connections[link.index()].sent(outgoing, bytes);
    }

    /// Where to receive, if anywhere. It must come back through [`received`](Self::received).
    pub fn take_input(&mut self, link: Link) -> Option<Incoming> {
        self.connections[link.index()].take_input()
    }

    /// The first `bytes` of the space in `incoming` have been written.
    pub fn received(&mut self, link: Link, mut incoming: Incoming, bytes: usize) {
        self.bytes_received += bytes as u64;
        incoming.advance(bytes);
        if self.connections[link.index()].received(incoming, &self.pools) {
            self.stir(link);
        }
    }

    /// The kernel has let go of a frame that it sent without copying.
    pub fn released(&mut self, link: Link) {
        if self.connections[link.index()].release() {
            self.stir(link);
        }
    }

    /// The socket is gone, so the requests that it never answered can go back to their senders.
    pub fn closed(&mut self, link: Link) {
        self.connections[link.index()].closed();
        self.stir(link);
    }

    /// The socket failed. The next turn closes it.
    pub fn broke(&mut self, link: Link, reason: String) {
        self.connections[link.index()].broke(Fault::passing(reason));
        self.stir(link);
    }

    /// The broker has asked for a client certificate, and there is none. It may still do without.
    pub fn lacks_certificate(&mut self, link: Link) {
        self.connections[link.index()].lacks_certificate = true;
    }

    /// There was no descriptor for the socket. The next turn gives it up, and frees those that it can.
    pub fn found_no_descriptor(&mut self, link: Link, obstacle: Obstacle) {
        self.connections[link.index()].broke(Fault::Passing(obstacle));
        self.lacks_descriptors = true;
        self.stir(link);
    }

    /// The socket failed as any other would. The next turn closes it, and returns `error`.
    pub fn reject(&mut self, link: Link, error: Error) {
        self.connections[link.index()].reject(error);
        self.stir(link);
    }

    fn stir(&mut self, link: Link) {
        self.stirred = true;
        self.touched.insert(link.index());
    }

    /// Whether something happened that the next turn should see at once.
    pub fn is_stirred(&self) -> bool {
        self.stirred
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::Client;
    use crate::time::Time;

    /// A client whose produce link has failed, while the driver was sending a request with this reply slot.
    fn cut_while_sending() -> (Client, Link, ReplySlot, Outgoing) {
        let mut client = Client::new(Config::new("localhost:1").unwrap(), 0).unwrap();
        let link = Link::new(client.metadata.any_endpoint(), Lane::Produce);
        client.ready(link, 1);
        client.end_turn();
        let reply_slot = ReplySlot::default();
        let mut frame = Frame::default();
        let header = client.network.begin(link, ApiKey::Produce, 12, &mut frame);
        client.network.send(link, header, Rc::new(frame), &reply_slot, Duration::from_secs(1));
        let outgoing = client.network.take_output(link).unwrap();
        client.network.broke(link, "it was cut".into());
        client.begin_turn(Time::default()).unwrap();
        let mut actions = std::iter::from_fn(|| client.network.take_action());
        assert!(actions.any(|action| matches!(action, Action::Close(closed) if closed == link)));
        (client, link, reply_slot, outgoing)
    }

    #[test]
    fn a_lost_request_gets_its_memory_back_only_once_the_socket_is_closed() {
        for has_left in [false, true] {
            let (mut client, link, reply_slot, outgoing) = cut_while_sending();
            let bytes = outgoing.parts().map(<[u8]>::len).sum::<usize>() - usize::from(!has_left);
            client.network.sent(link, outgoing, bytes);
            assert!(reply_slot.take().is_none());
            client.network.closed(link);
            assert!(client.network.is_stirred());
            assert!(reply_slot.take().is_some_and(|lost| lost.received.is_none() && lost.written == has_left));
        }
    }

    #[test]
    fn a_frame_that_the_kernel_holds_outlasts_its_socket() {
        let (mut client, link, reply_slot, outgoing) = cut_while_sending();
        let held = outgoing.frames.last().cloned();
        client.network.sent(link, outgoing, 0);
        client.network.closed(link);
        assert!(reply_slot.take().is_none());
        drop(held);
        client.network.released(link);
        assert!(reply_slot.take().is_some());
    }
}
