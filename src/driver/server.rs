//! Serves the embedded broker over TCP, with blocking threads around one lock.
//!
//! One thread runs the timers, each node has one that accepts, and each connection has its own. Whoever holds the
//! lock passes the cluster's outputs on to their connections' threads before letting go. No socket is read or
//! written under it.

use std::collections::BTreeMap;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle, Scope};
use std::time::{Duration, Instant, SystemTime};

use bytes::{Bytes, BytesMut};
use oms_protocol::frame::SIZE_LEN;
use socket2::SockRef;

use crate::broker::{Cluster, ConnectionId, FRAME_BYTES_MAX, Output, PARTITIONS_MAX, Settings};

const NODES_MAX: u32 = 256;
/// Over all nodes, unless [`CONNECTIONS_PER_NODE`] allows more.
const CONNECTIONS_MAX: usize = 2048;
/// Each shard of a client has several connections to every node.
const CONNECTIONS_PER_NODE: usize = 128;
/// Every shard connects at once when an engine starts, and a dropped handshake costs a second.
const BACKLOG: i32 = 1024;
const STACK_BYTES: usize = 256 << 10;
/// A read buffer that grew beyond this is not kept for the next request.
const KEPT_BUFFER_BYTES_MAX: usize = 4 << 20;
/// How often a connection whose request is parked looks whether its client is still there.
const LIVENESS_INTERVAL: Duration = Duration::from_secs(1);
/// Accepting fails when descriptors run out, and would then fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A Kafka broker inside this process, for first runs, tests and benchmarks.
///
/// It serves producers, consumers, classic groups and transactions. It is **not durable**: records live in a
/// capped amount of memory, and are gone when it is dropped. It has no authentication and no TLS.
///
/// Dropping it closes its connections and waits for its threads.
///
/// ```
/// let broker = oms_engine::EmbeddedBroker::builder().memory_bytes(64 << 20).start()?;
/// println!("bootstrap.servers={}", broker.address());
/// # std::io::Result::Ok(())
/// ```
#[must_use = "the broker stops when it is dropped"]
pub struct EmbeddedBroker {
    address: SocketAddr,
    server: Arc<Server>,
    threads: Vec<JoinHandle<()>>,
}

/// The settings of an [`EmbeddedBroker`] that has not started yet.
#[derive(Debug, Clone)]
#[must_use = "nothing runs before `start`"]
pub struct EmbeddedBrokerBuilder {
    listen: SocketAddr,
    nodes: u32,
    settings: Settings,
}

impl EmbeddedBroker {
    /// Starts from the defaults.
    pub fn builder() -> EmbeddedBrokerBuilder {
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        EmbeddedBrokerBuilder { listen, nodes: 1, settings: Settings::new(vec![listen]) }
    }

    /// Where a client on this host connects: loopback, if the broker listens on every interface.
    /// With several nodes, this is the first one's address.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl EmbeddedBrokerBuilder {
    /// Where to listen. The default is a free port on `127.0.0.1`.
    ///
    /// Each client is told the address by which it came, so `0.0.0.0` works from other hosts too.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.listen = address;
        self
    }

    /// How many nodes the broker appears as. The default is 1.
    ///
    /// Each has a port of its own: a free one if the port to listen on is 0, and otherwise the next after the
    /// previous node's. They lead a topic's partitions in turn. All share one store, so nothing is replicated.
    pub fn nodes(mut self, count: u32) -> Self {
        self.nodes = count;
        self
    }

    /// How much memory the stored records may take. The default is 512 MiB.
    ///
    /// At the cap, the oldest records that have been consumed are dropped. If that is not enough, the oldest
    /// of the others go too, with one warning in the log.
    pub fn memory_bytes(mut self, bytes: usize) -> Self {
        self.settings.memory_bytes_max = bytes;
        self
    }

    /// Acknowledges records without storing them or checking their checksums, to show a producer's own
    /// ceiling. Off by default.
    pub fn discard(mut self, discard: bool) -> Self {
        self.settings.discard = discard;
        self
    }

    /// How many partitions a topic gets when its creator names no count. The default is 16.
    pub fn partitions(mut self, count: u32) -> Self {
        self.settings.default_partitions = count.try_into().unwrap_or(i32::MAX);
        self
    }

    /// Starts the broker. Clients can connect as soon as this returns.
    ///
    /// # Errors
    ///
    /// If an address cannot be bound, a thread cannot be started, the partitions are not 1 to 65,536, or the nodes
    /// are not 1 to 256.
    pub fn start(self) -> io::Result<EmbeddedBroker> {
        if !(1..=PARTITIONS_MAX).contains(&(self.settings.default_partitions as usize)) {
            let message = format!("a topic of the embedded broker has 1 to {PARTITIONS_MAX} partitions");
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        if !(1..=NODES_MAX).contains(&self.nodes) {
            return Err(io::Error::new(
                ErrorKind::InvalidInput,
                format!("the embedded broker has 1 to {NODES_MAX} nodes"),
            ));
        }
        let nodes = (1..=self.nodes as i32).map(|id| Node::bind(id, self.listen)).collect::<io::Result<Vec<_>>>()?;
        let mut address = nodes[0].address;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        let state = State {
            cluster: Cluster::new(Settings { nodes: nodes.iter().map(|node| node.address).collect(), ..self.settings }),
            advertised_ip: self.listen.ip(),
            connections: BTreeMap::new(),
            connections_accepted: 0,
            stopped: false,
        };
        let server = Server { nodes, clock: Clock::new(), state: Mutex::new(state), alarm_moved: Condvar::new() };

        // From here on, an early return drops the broker, which stops what has started.
        let mut broker = EmbeddedBroker { address, server: Arc::new(server), threads: Vec::new() };
        let server = Arc::clone(&broker.server);
        broker.threads.push(small_thread("broker-timers".into()).spawn(move || server.run_timers())?);
        for index in 0..broker.server.nodes.len() {
            let server = Arc::clone(&broker.server);
            let accept = move || server.accept(&server.nodes[index]);
            broker.threads.push(small_thread("broker-accept".into()).spawn(accept)?);
        }
        Ok(broker)
    }
}

impl std::fmt::Debug for EmbeddedBroker {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("EmbeddedBroker").field("address", &self.address).finish_non_exhaustive()
    }
}

impl Drop for EmbeddedBroker {
    fn drop(&mut self) {
        self.server.stop();
        for thread in self.threads.drain(..) {
            // A panic there has been printed already, and must not become a second one here.
            let _ = thread.join();
        }
    }
}

fn small_thread(name: String) -> thread::Builder {
    thread::Builder::new().name(name).stack_size(STACK_BYTES)
}

/// The time since the Unix epoch, on a clock that never steps.
struct Clock {
    started: Instant,
    started_since_epoch: Duration,
}

impl Clock {
    fn new() -> Self {
        Self { started: Instant::now(), started_since_epoch: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() }
    }

    fn now(&self) -> Duration {
        self.started_since_epoch + self.started.elapsed()
    }
}

struct Node {
    id: i32,
    address: SocketAddr,
    listener: TcpListener,
}

impl Node {
    /// `first` is where node 1 listens.
    fn bind(id: i32, first: SocketAddr) -> io::Result<Self> {
        let mut address = first;
        if first.port() != 0 {
            let port = u16::try_from(i32::from(first.port()) + id - 1);
            let no_port =
                |_| io::Error::new(ErrorKind::InvalidInput, format!("node {id} would need a port above 65535"));
            address.set_port(port.map_err(no_port)?);
        }
        let listener = TcpListener::bind(address).map_err(|error| match id {
            1 => error,
            _ => io::Error::new(error.kind(), format!("node {id}, on {address}: {error}")),
        })?;
        SockRef::from(&listener).listen(BACKLOG)?;
        Ok(Self { id, address: listener.local_addr()?, listener })
    }
}

struct Server {
    nodes: Vec<Node>,
    clock: Clock,
    state: Mutex<State>,
    alarm_moved: Condvar,
}

struct State {
    cluster: Cluster,
    /// The host that the cluster gives for every node.
    advertised_ip: IpAddr,
    connections: BTreeMap<ConnectionId, Connection>,
    connections_accepted: u64,
    stopped: bool,
}

/// The means to wake a connection's thread, wherever it waits.
struct Connection {
    socket: Arc<TcpStream>,
    outputs: SyncSender<Output>,
}

impl State {
    fn deliver(&mut self) {
        while let Some((id, output)) = self.cluster.poll_output() {
            if let Some(connection) = self.connections.get(&id) {
                // There is room for the one output that a connection can be owed, unless its thread is leaving.
                let _ = connection.outputs.try_send(output);
            }
        }
    }
}

/// Takes a connection off the books when its thread ends, however that comes about.
struct Registration<'a> {
    server: &'a Server,
    id: ConnectionId,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        let mut state = self.server.lock();
        state.connections.remove(&self.id);
        state.cluster.disconnect(self.id);
    }
}

impl Server {
    fn lock(&self) -> MutexGuard<'_, State> {
        // Stopping must work even after a panic.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stop(&self) {
        let connections = {
            let mut state = self.lock();
            state.stopped = true;
            std::mem::take(&mut state.connections)
        };
        self.alarm_moved.notify_one();
        // On Linux this fails a blocked `accept`, as it does a blocked read or write.
        for node in &self.nodes {
            let _ = SockRef::from(&node.listener).shutdown(Shutdown::Both);
        }
        for connection in connections.into_values() {
            let _ = connection.socket.shutdown(Shutdown::Both);
        }
    }

    fn run_timers(&self) {
        let mut state = self.lock();
        while !state.stopped {
            let now = self.clock.now();
            state.cluster.tick(now);
            state.deliver();
            let pause = state.cluster.next_deadline().map_or(Duration::MAX, |deadline| deadline.saturating_sub(now));
            (state, _) = self.alarm_moved.wait_timeout(state, pause).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Returns when the server has stopped and the thread of every connection to `node` has ended.
    fn accept(&self, node: &Node) {
        thread::scope(|scope| {
            let mut is_failing = false;
            loop {
                let admitted = node.listener.accept().and_then(|(socket, _)| self.admit(scope, node.id, socket));
                if self.lock().stopped {
                    return;
                }
                if let Err(error) = &admitted {
                    if !is_failing {
                        tracing::warn!("the embedded broker cannot take a connection: {error}");
                    }
                    thread::sleep(ACCEPT_PAUSE);
                }
                is_failing = admitted.is_err();
            }
        });
    }

    fn admit<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>, node: i32, socket: TcpStream) -> io::Result<()> {
        let socket = Arc::new(socket);
        let (sender, outputs) = mpsc::sync_channel(1);
        let id = {
            let mut state = self.lock();
            if state.stopped {
                return Ok(());
            }
            let connections_max = CONNECTIONS_MAX.max(CONNECTIONS_PER_NODE * self.nodes.len());
            if state.connections.len() >= connections_max {
                return Err(io::Error::other(format!("{connections_max} are open already")));
            }
            let id = ConnectionId(state.connections_accepted);
            state.connections_accepted += 1;
            state.connections.insert(id, Connection { socket: Arc::clone(&socket), outputs: sender });
            id
        };
        let registration = Registration { server: self, id };
        small_thread(format!("broker-{}", id.0)).spawn_scoped(scope, move || {
            let _registration = registration;
            if let Err(error) = self.converse(node, id, &socket, &outputs) {
                tracing::debug!("connection {} of the embedded broker ended: {error}", id.0);
            }
        })?;
        Ok(())
    }

    /// Serves one request at a time, until either side closes.
    fn converse(
        &self,
        node: i32,
        id: ConnectionId,
        mut socket: &TcpStream,
        outputs: &Receiver<Output>,
    ) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let reached_at = socket.local_addr()?.ip().to_canonical();
        let mut reader = BufReader::new(socket);
        let mut buffer = BytesMut::new();
        loop {
            let frame_len = read_frame(&mut reader, &mut buffer)?;
            let lent = buffer.freeze();
            self.submit(node, id, reached_at, lent.slice(..frame_len));
            match await_output(socket, outputs)? {
                Output::Reply(frame) => socket.write_all(&frame)?,
                Output::Silence => {}
                Output::Close => return Ok(()),
            }
            buffer =
                lent.try_into_mut().ok().filter(|buffer| buffer.len() <= KEPT_BUFFER_BYTES_MAX).unwrap_or_default();
        }
    }

    fn submit(&self, node: i32, id: ConnectionId, reached_at: IpAddr, frame: Bytes) {
        let mut state = self.lock();
        let alarm = state.cluster.next_deadline();
        if state.advertised_ip != reached_at {
            state.advertised_ip = reached_at;
            for node in &self.nodes {
                state.cluster.advertise(node.id, SocketAddr::new(reached_at, node.address.port()));
            }
        }
        state.cluster.handle(self.clock.now(), node, id, frame);
        state.deliver();
        if state.cluster.next_deadline() != alarm {
            self.alarm_moved.notify_one();
        }
    }
}

/// Reads a frame into the front of `buffer`, and returns its length. The buffer keeps its full length, so that
/// it is zeroed only when it grows.
fn read_frame(reader: &mut impl Read, buffer: &mut BytesMut) -> io::Result<usize> {
    let mut size = [0; SIZE_LEN];
    reader.read_exact(&mut size)?;
    let frame_len = u32::from_be_bytes(size) as usize;
    if frame_len > FRAME_BYTES_MAX {
        return Err(io::Error::new(ErrorKind::InvalidData, format!("a request of {frame_len} bytes is too large")));
    }
    if buffer.len() < frame_len {
        *buffer = BytesMut::zeroed(frame_len.next_power_of_two());
    }
    reader.read_exact(&mut buffer[..frame_len])?;
    Ok(frame_len)
}

/// A request can be parked for as long as its client asks, so the wait also ends when the client has gone.
fn await_output(socket: &TcpStream, outputs: &Receiver<Output>) -> io::Result<Output> {
    loop {
        match outputs.recv_timeout(LIVENESS_INTERVAL) {
            Ok(output) => return Ok(output),
            Err(RecvTimeoutError::Timeout) if is_open(socket)? => {}
            Err(_) => return Ok(Output::Close),
        }
    }
}

fn is_open(socket: &TcpStream) -> io::Result<bool> {
    socket.set_nonblocking(true)?;
    let peeked = socket.peek(&mut [0]);
    socket.set_nonblocking(false)?;
    match peeked {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(true),
        peeked => Ok(peeked? > 0),
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
    use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
    use kafka_protocol::messages::{FetchRequest, MetadataRequest, TopicName};
    use kafka_protocol::protocol::Request;
    use oms_protocol::frame::{self, RequestHeader};

    use super::*;

    fn connect(broker: &EmbeddedBroker) -> TcpStream {
        let socket = TcpStream::connect(broker.address()).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        socket
    }

    fn send<R: Request>(socket: &mut TcpStream, request: &R) -> RequestHeader {
        let header = RequestHeader { api: frame::api_of::<R>(), version: 12, correlation_id: 1 };
        let mut out = Vec::new();
        header.begin_request(&mut out, "test");
        frame::encode(request, header.version, &mut out).unwrap();
        frame::set_size(&mut out, 0);
        socket.write_all(&out).unwrap();
        header
    }

    fn ask<R: Request>(socket: &mut TcpStream, request: &R) -> R::Response {
        let header = send(socket, request);
        let mut buffer = BytesMut::new();
        let frame_len = read_frame(socket, &mut buffer).unwrap();
        frame::decode(Bytes::copy_from_slice(header.reply_body(&buffer[..frame_len]).unwrap()), header.version).unwrap()
    }

    fn is_closed(mut socket: TcpStream) -> bool {
        socket.read(&mut [0]).map_or_else(|error| error.kind() == ErrorKind::ConnectionReset, |count| count == 0)
    }

    #[test]
    fn a_parked_fetch_ends_on_time_and_does_not_delay_the_drop() {
        let broker = EmbeddedBroker::builder().partitions(3).start().unwrap();
        let mut socket = connect(&broker);
        let idle = connect(&broker);
        let name = TopicName("topic".into());
        let topics = vec![MetadataRequestTopic::default().with_name(Some(name.clone()))];
        let metadata = ask(&mut socket, &MetadataRequest::default().with_topics(Some(topics)));
        assert_eq!(
            (metadata.brokers[0].port, metadata.topics[0].partitions.len()),
            (broker.address().port().into(), 3)
        );

        let topics = vec![FetchTopic::default().with_topic(name).with_partitions(vec![FetchPartition::default()])];
        let fetch = FetchRequest::default().with_min_bytes(1).with_topics(topics);
        let started = Instant::now();
        ask(&mut socket, &fetch.clone().with_max_wait_ms(50));
        assert!(started.elapsed() >= Duration::from_millis(50));
        send(&mut socket, &fetch.with_max_wait_ms(i32::MAX));
        drop(broker);
        assert!(is_closed(socket) && is_closed(idle));
    }

    #[test]
    fn an_oversized_frame_closes_only_its_own_connection() {
        let broker = EmbeddedBroker::builder().start().unwrap();
        let mut socket = connect(&broker);
        socket.write_all(&u32::MAX.to_be_bytes()).unwrap();
        assert!(is_closed(socket));
        assert_eq!(ask(&mut connect(&broker), &MetadataRequest::default()).brokers.len(), 1);
    }

    #[test]
    fn nodes_take_consecutive_ports_after_a_fixed_one() {
        let second = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let taken = second.local_addr().unwrap();
        let error = Node::bind(2, SocketAddr::new(taken.ip(), taken.port() - 1)).err().unwrap();
        assert!(error.to_string().starts_with(&format!("node 2, on {taken}")), "{error}");
        let error = Node::bind(2, SocketAddr::new(taken.ip(), u16::MAX)).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }

    #[test]
    fn a_broker_needs_a_node() {
        assert_eq!(EmbeddedBroker::builder().nodes(0).start().unwrap_err().kind(), ErrorKind::InvalidInput);
    }

    #[test]
    fn topics_need_a_partition() {
        assert_eq!(EmbeddedBroker::builder().partitions(0).start().unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}
