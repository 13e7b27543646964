//! The network between processes and nodes: ordered, slow, and able to break.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, EndTxnRequest, InitProducerIdRequest};
use oms_protocol::frame::{self, RequestHeader};

use super::allocator;
use super::late::LateRequests;
use crate::broker::{Cluster, ConnectionId, Output};
use crate::client::network::{Incoming, Link, Outgoing};
use crate::driver::{Event, Sockets};
use crate::time::Time;

/// Names a process of a world.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pid(pub(super) usize);

#[derive(Debug, Clone, Default)]
pub(crate) struct Node {
    /// It refuses connections, and resets those that it had.
    pub is_down: bool,
    /// It reads nothing until then.
    pub frozen_until: Time,
    /// How fast it takes requests in. `None` means no limit.
    pub bytes_per_second: Option<f64>,
    busy_until: Time,
}

pub(super) struct Wires {
    pub nodes: Vec<Node>,
    pub wires: BTreeMap<u64, Wire>,
    /// Each way. A packet takes between half of this and all of it.
    pub latency: Duration,
    /// What a socket takes before a write blocks.
    pub send_buffer_bytes: usize,
    /// Whether reads and writes stop at any byte.
    pub is_choppy: bool,
    pub requests_read: u64,
    /// How often a quota has muted a connection.
    pub mutes: u64,
    pub late: LateRequests,
    random: fastrand::Rng,
    now: Time,
    opened: u64,
}

/// One connection.
pub(super) struct Wire {
    owner: Pid,
    node: usize,
    pub requests: Stream,
    pub replies: Stream,
    /// What the node has read of its next request.
    partial: BytesMut,
    is_being_served: bool,
    /// A quota keeps the node from reading until then.
    muted_until: Time,
    /// The client's reads and writes fail. What it wrote before may still arrive.
    pub is_reset: bool,
    /// When the close that the client has asked for completes.
    closes_at: Time,
    is_closed: bool,
    is_write_blocked: bool,
    /// Whether the client has been woken for what it can read.
    is_announced: bool,
}

/// Bytes under way, with when each run of them arrives.
#[derive(Default)]
pub(super) struct Stream {
    pub packets: VecDeque<(Time, Bytes)>,
    pub stalled_until: Time,
}

impl Stream {
    fn next_arrival(&self) -> Time {
        self.packets.front().map_or(Time::NEVER, |(arrival, _)| self.stalled_until.max(*arrival))
    }
}

impl Wire {
    /// When the node can next read from it.
    fn next_service(&self, node: &Node) -> Time {
        // This runs for every wire at every step, and most have nothing to serve.
        if self.is_being_served || self.partial.is_empty() && self.requests.packets.is_empty() {
            return Time::NEVER;
        }
        let arrival =
            if whole_frame_len(&self.partial).is_some() { Time::default() } else { self.requests.next_arrival() };
        arrival.max(self.muted_until).max(node.frozen_until).max(node.busy_until)
    }
}

/// A request, for the log of a replay.
fn describe(mut frame: Bytes) -> String {
    let header = RequestHeader::read(&mut frame).expect("the client wrote it");
    match header.api {
        ApiKey::EndTxn => format!("{:?}", frame::decode::<EndTxnRequest>(frame, header.version)),
        ApiKey::InitProducerId => format!("{:?}", frame::decode::<InitProducerIdRequest>(frame, header.version)),
        api => format!("{api:?} v{}", header.version),
    }
}

fn whole_frame_len(bytes: &[u8]) -> Option<usize> {
    let (size, rest) = bytes.split_first_chunk()?;
    Some(u32::from_be_bytes(*size) as usize).filter(|len| *len <= rest.len())
}

impl Wires {
    pub fn new(nodes: usize, random: fastrand::Rng) -> Self {
        Self {
            nodes: vec![Node::default(); nodes],
            wires: BTreeMap::new(),
            latency: Duration::from_micros(200),
            send_buffer_bytes: 4 << 20,
            is_choppy: false,
            requests_read: 0,
            mutes: 0,
            late: LateRequests::default(),
            random,
            now: Time::default(),
            opened: 0,
        }
    }

    fn arrival(&mut self) -> Time {
        self.now + self.latency.mul_f64(0.5 + self.random.f64() / 2.0)
    }

    fn chop(&mut self, len: usize) -> usize {
        if self.is_choppy && self.random.u8(..4) == 0 { self.random.usize(1..=len) } else { len }
    }

    /// Lets the nodes read and answer, and wakes the processes that have something to do.
    pub fn serve(&mut self, now: Time, cluster: &mut Cluster, mut wake: impl FnMut(Pid)) {
        self.now = now;
        cluster.tick(now - Time::default());
        self.late.tick(now, cluster);
        let due = self.wires.iter().filter(|(_, wire)| wire.next_service(&self.nodes[wire.node]) <= now);
        let mut due = Vec::from_iter(due.map(|(id, _)| *id));
        // Starting anywhere keeps a slow node from always serving the same connection.
        let first = self.random.u64(..=self.opened);
        let earlier = due.partition_point(|id| *id < first);
        due.rotate_left(earlier);
        for id in due {
            self.read_request(id, cluster);
        }
        while let Some((ConnectionId(id), output)) = cluster.poll_output() {
            let arrival = self.arrival();
            let Some(wire) = self.wires.get_mut(&id) else { continue };
            wire.is_being_served = false;
            if let Some(until) = cluster.take_mute(ConnectionId(id)) {
                wire.muted_until = Time::default() + until;
                self.mutes += 1;
            }
            match output {
                Output::Reply(frame) => wire.replies.packets.push_back((arrival, frame.into())),
                Output::Silence => {}
                Output::Close => panic!("the broker could not read a request"),
            }
        }
        let mut spent = Vec::new();
        for (id, wire) in &mut self.wires {
            if self.nodes[wire.node].is_down {
                wire.is_reset = true;
                wire.requests.packets.clear();
                wire.partial.clear();
            }
            let is_readable = wire.is_reset || wire.replies.next_arrival() <= now;
            let is_writable = wire.is_write_blocked && wire.requests.packets.is_empty();
            if !wire.is_closed && (is_readable && !wire.is_announced || is_writable || wire.closes_at <= now) {
                wire.is_announced = is_readable;
                wire.is_write_blocked = false;
                wake(wire.owner);
            }
            if wire.is_closed && wire.requests.packets.is_empty() && whole_frame_len(&wire.partial).is_none() {
                spent.push(*id);
            }
        }
        for id in spent {
            self.wires.remove(&id);
            cluster.disconnect(ConnectionId(id));
        }
    }

    fn read_request(&mut self, id: u64, cluster: &mut Cluster) {
        let wire = self.wires.get_mut(&id).expect("it was just listed");
        let node = &mut self.nodes[wire.node];
        while !node.is_down && wire.next_service(node) <= self.now {
            let Some(len) = whole_frame_len(&wire.partial) else {
                wire.partial.extend_from_slice(&wire.requests.packets.pop_front().expect("one has arrived").1);
                continue;
            };
            if let Some(rate) = node.bytes_per_second {
                node.busy_until = self.now + Duration::from_secs_f64(len as f64 / rate);
            }
            wire.is_being_served = true;
            self.requests_read += 1;
            let frame = wire.partial.split_to(4 + len).split_off(4).freeze();
            tracing::debug!("{:?} {:?} wire {id}: {}", self.now - super::EPOCH, wire.owner, describe(frame.clone()));
            let node_id = wire.node as i32 + 1;
            if self.late.intercept(self.now, node_id, &frame, cluster).is_break() {
                // The client never hears of it again, and gives the connection up.
                wire.is_being_served = false;
                wire.is_reset = true;
                wire.requests.packets.clear();
                wire.partial.clear();
                return;
            }
            cluster.handle(self.now - Time::default(), node_id, ConnectionId(id), frame);
        }
    }

    pub fn next_event(&self) -> Time {
        let events = self.wires.values().map(|wire| {
            let news = if wire.is_reset { self.now } else { wire.replies.next_arrival() };
            let news = if wire.is_closed || wire.is_announced { Time::NEVER } else { news };
            // A process that is paused comes to its close by itself.
            let close = if wire.is_closed || wire.closes_at <= self.now { Time::NEVER } else { wire.closes_at };
            wire.next_service(&self.nodes[wire.node]).min(news).min(close)
        });
        events.fold(self.late.deadline(), Time::min)
    }
}

/// One process's sockets. A port is a node's id.
///
/// As on the ring, closing takes a moment, and a send that is under way may get its bytes out meanwhile.
pub(super) struct SimulatedSockets {
    wires: Rc<RefCell<Wires>>,
    owner: Pid,
    open: BTreeMap<Link, OpenSocket>,
}

struct OpenSocket {
    wire: u64,
    is_connecting: bool,
    sending: Option<Outgoing>,
    receiving: Option<Incoming>,
}

impl SimulatedSockets {
    pub fn new(wires: Rc<RefCell<Wires>>, owner: Pid) -> Self {
        Self { wires, owner, open: BTreeMap::new() }
    }

    fn socket(&mut self, link: Link) -> &mut OpenSocket {
        self.open.get_mut(&link).expect("it is open")
    }
}

impl Sockets for SimulatedSockets {
    fn connect(&mut self, link: Link, address: SocketAddr) {
        let wires = &mut *self.wires.borrow_mut();
        wires.opened += 1;
        let wire = Wire {
            owner: self.owner,
            node: usize::from(address.port()) - 1,
            requests: Stream::default(),
            replies: Stream::default(),
            partial: BytesMut::new(),
            is_being_served: false,
            muted_until: Time::default(),
            is_reset: false,
            closes_at: Time::NEVER,
            is_closed: false,
            is_write_blocked: false,
            is_announced: false,
        };
        wires.wires.insert(wires.opened, wire);
        let socket = OpenSocket { wire: wires.opened, is_connecting: true, sending: None, receiving: None };
        assert!(self.open.insert(link, socket).is_none(), "a link was opened twice");
    }

    fn send(&mut self, link: Link, outgoing: Outgoing) {
        assert!(self.socket(link).sending.replace(outgoing).is_none(), "two sends are under way");
    }

    fn receive(&mut self, link: Link, incoming: Incoming) {
        assert!(self.socket(link).receiving.replace(incoming).is_none(), "two receives are under way");
    }

    fn close(&mut self, link: Link) {
        let id = self.socket(link).wire;
        let wires = &mut *self.wires.borrow_mut();
        let closes_at = if wires.random.bool() { wires.now } else { wires.arrival() };
        let wire = wires.wires.get_mut(&id).expect("it is open");
        assert_eq!(std::mem::replace(&mut wire.closes_at, closes_at), Time::NEVER, "a link was closed twice");
    }

    fn poll(&mut self) -> Option<(Link, Event)> {
        let wires = &mut *self.wires.borrow_mut();
        let (link, event) = self.open.iter_mut().find_map(|(link, socket)| Some((*link, socket.poll(wires)?)))?;
        if matches!(event, Event::Closed) {
            self.open.remove(&link);
        }
        Some((link, event))
    }
}

impl OpenSocket {
    fn poll(&mut self, wires: &mut Wires) -> Option<Event> {
        if std::mem::take(&mut self.is_connecting) {
            return Some(Event::Connected(Ok(())));
        }
        let is_closing = wires.wires[&self.wire].closes_at <= wires.now;
        let cancelled = || is_closing.then(|| Err(ErrorKind::ConnectionAborted.into()));
        if let Some(incoming) = &mut self.receiving
            && let Some(result) = wires.read(self.wire, incoming.space()).or_else(cancelled)
        {
            return Some(Event::Received(self.receiving.take()?, result));
        }
        if let Some(outgoing) = &self.sending
            && let Some(result) = wires.write(self.wire, outgoing).or_else(cancelled)
        {
            return Some(Event::Sent(self.sending.take()?, result));
        }
        wires.wires.get_mut(&self.wire)?.is_closed = is_closing;
        is_closing.then_some(Event::Closed)
    }
}

/// The client's end. `None` means that the operation has to wait.
impl Wires {
    fn read(&mut self, id: u64, buffer: &mut [u8]) -> Option<io::Result<usize>> {
        let wire = self.wires.get_mut(&id).expect("it is open");
        if wire.is_reset {
            return Some(Err(ErrorKind::ConnectionReset.into()));
        }
        if wire.replies.next_arrival() > self.now {
            wire.is_announced = false;
            return None;
        }
        let len_max = self.chop(buffer.len());
        let packets = &mut self.wires.get_mut(&id).expect("it is open").replies.packets;
        let packet = &mut packets[0].1;
        let len = len_max.min(packet.len());
        packet.copy_to_slice(&mut buffer[..len]);
        if packet.is_empty() {
            packets.pop_front();
        }
        Some(Ok(len))
    }

    fn write(&mut self, id: u64, outgoing: &Outgoing) -> Option<io::Result<usize>> {
        let arrival = self.arrival();
        let offered = self.chop(outgoing.parts().map(<[u8]>::len).sum());
        let wire = self.wires.get_mut(&id).expect("it is open");
        if wire.is_reset {
            return Some(Err(ErrorKind::BrokenPipe.into()));
        }
        let buffered: usize = wire.requests.packets.iter().map(|(_, packet)| packet.len()).sum();
        let len = offered.min(self.send_buffer_bytes.saturating_sub(buffered));
        if len == 0 {
            wire.is_write_blocked = true;
            return None;
        }
        // The kernel's memory is not the process's.
        allocator::count(|| {
            let mut packet = Vec::with_capacity(len);
            outgoing.parts().for_each(|part| packet.extend_from_slice(&part[..part.len().min(len - packet.len())]));
            wire.requests.packets.push_back((arrival, packet.into()));
        });
        Some(Ok(len))
    }
}

impl Drop for SimulatedSockets {
    fn drop(&mut self) {
        let wires = &mut self.wires.borrow_mut().wires;
        for socket in self.open.values() {
            wires.get_mut(&socket.wire).expect("it was open").is_closed = true;
        }
    }
}
