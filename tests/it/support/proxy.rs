//! A fault proxy that understands Kafka's frames, on loopback and in plain threads.
//!
//! Each broker gets a listener of its own, and every address in a reply is replaced by its listener's,
//! so that a client never finds a way around the proxy. A [`Hook`] decides the fate of each frame.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::mem;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{
    ApiKey, DescribeClusterResponse, FetchResponse, FindCoordinatorResponse, MetadataResponse, ProduceResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use oms_protocol::frame::{self, RequestHeader, SIZE_LEN};

/// How long a broker may take to answer a request that was held back.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(30);

/// Sees every frame, one at a time across all connections. If it panics, so does the drop of its [`Proxy`].
pub trait Hook: Send + 'static {
    /// Decides on a request.
    fn request(&mut self, _request: &Request) -> Verdict {
        Verdict::Forward
    }

    /// Decides on the reply to `request`, which is as the broker got it. The addresses in `body` are already the proxy's.
    fn reply(&mut self, _request: &Request, _body: &Bytes) -> Verdict {
        Verdict::Forward
    }
}

/// Forwards everything.
impl Hook for () {}

/// The fate of one frame.
#[derive(Debug, Clone)]
pub enum Verdict {
    /// Pass it on.
    Forward,
    /// Pass it on with this body behind its own header.
    Replace(Bytes),
    /// Send these bytes in place of the whole frame, size included.
    Raw(Bytes),
    /// Drop it, and cut its connection.
    Cut,
    /// Pass it on after a pause, which also holds up the frames behind it.
    Delay(Duration),
    /// For requests only: cut its connection, and keep it for [`Proxy::release_held`].
    Hold,
}

/// A request on its way to a broker.
#[derive(Debug, Clone)]
pub struct Request {
    /// The broker's own address.
    pub broker: SocketAddr,
    pub header: RequestHeader,
    pub body: Bytes,
}

impl Request {
    /// Decodes the body of this request, or of its reply.
    pub fn decode<T: Decodable>(&self, body: &Bytes) -> T {
        frame::decode(body.clone(), self.header.version).expect("the body is of this type")
    }

    /// The body of this request, or of its reply, after `change`.
    pub fn edit<T: Decodable + Encodable>(&self, body: &Bytes, change: impl FnOnce(&mut T)) -> Bytes {
        let mut decoded = self.decode(body);
        let mut edited = Vec::new();
        change(&mut decoded);
        frame::encode(&decoded, self.header.version, &mut edited).expect("the change fits the version");
        edited.into()
    }
}

/// Stands in front of a cluster until it is dropped.
pub struct Proxy {
    shared: Arc<Shared>,
    bootstrap: String,
}

impl Proxy {
    /// Starts in front of the brokers in a comma-separated list, and of any others that they name.
    pub fn start(upstream_bootstrap: &str, hook: impl Hook) -> Self {
        let shared =
            Arc::new(Shared { hook: Mutex::new(Box::new(hook)), state: Mutex::default(), changed: Condvar::new() });
        let fronts: Vec<_> = upstream_bootstrap.split(',').map(|broker| shared.front_of(broker).to_string()).collect();
        Self { shared, bootstrap: fronts.join(",") }
    }

    /// The bootstrap list to give to clients.
    pub fn bootstrap(&self) -> String {
        self.bootstrap.clone()
    }

    /// The port that stands for the last broker in the bootstrap list.
    pub fn port(&self) -> i32 {
        self.bootstrap.rsplit_once(':').unwrap().1.parse().unwrap()
    }

    /// Cuts every open connection. New ones are still accepted.
    pub fn cut_connections(&self) {
        self.shared.state().links.drain(..).filter_map(|link| link.upgrade()).for_each(|link| link.cut());
    }

    /// Stops or resumes forwarding, in both directions. Connections stay open, and their buffers fill.
    pub fn freeze(&self, frozen: bool) {
        self.shared.state().frozen = frozen;
        self.shared.changed.notify_all();
    }

    /// Sends the held requests to their brokers, oldest first, and returns each with the body of its reply.
    pub fn release_held(&self) -> Vec<(Request, Bytes)> {
        let held = mem::take(&mut self.shared.state().held);
        let release = |(request, frame): (Request, Frame)| {
            let mut broker = TcpStream::connect(request.broker)?;
            broker.set_read_timeout(Some(RELEASE_TIMEOUT))?;
            broker.write_all(&frame.to_bytes())?;
            let reply = Frame::reply(read_frame(&broker)?, request.header)?;
            Ok((request, reply.body))
        };
        held.into_iter().map(release).collect::<io::Result<_>>().expect("brokers answer held requests")
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state().stopped = true;
        self.shared.changed.notify_all();
        self.cut_connections();
        let State { fronts, threads, .. } =
            mem::replace(&mut *self.shared.state(), State { stopped: true, ..State::default() });
        for front in fronts.values() {
            // Only a connection wakes a thread in `accept`.
            let _ = TcpStream::connect(front);
        }
        let panics = threads.into_iter().filter_map(|thread| thread.join().err()).count();
        assert!(
            thread::panicking() || (panics == 0 && !self.shared.hook.is_poisoned()),
            "the proxy or its hook panicked"
        );
    }
}

struct Shared {
    hook: Mutex<Box<dyn Hook>>,
    state: Mutex<State>,
    /// Signals a change of `frozen` or `stopped`.
    changed: Condvar,
}

#[derive(Default)]
struct State {
    frozen: bool,
    /// Once set, no link or thread is added.
    stopped: bool,
    /// The proxy's address for each broker's.
    fronts: HashMap<SocketAddr, SocketAddr>,
    links: Vec<Weak<Link>>,
    held: Vec<(Request, Frame)>,
    threads: Vec<JoinHandle<()>>,
}

impl State {
    fn spawn(&mut self, work: impl FnOnce() + Send + 'static) {
        if !self.stopped {
            self.threads.push(thread::spawn(work));
        }
    }
}

/// A client's connection, and the one to its broker.
struct Link {
    client: TcpStream,
    broker: TcpStream,
}

impl Link {
    fn cut(&self) {
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.broker.shutdown(Shutdown::Both);
    }
}

/// One direction's hold on a link. However that direction ends, the other ends with it.
struct Direction(Arc<Link>);

impl Drop for Direction {
    fn drop(&mut self) {
        self.0.cut();
    }
}

/// A frame without its size.
struct Frame {
    head: Bytes,
    body: Bytes,
}

impl Frame {
    fn request(mut whole: Bytes) -> io::Result<(RequestHeader, Self)> {
        let mut body = whole.clone();
        let header = RequestHeader::read(&mut body).map_err(io::Error::other)?;
        Ok((header, Self { head: whole.split_to(whole.len() - body.len()), body }))
    }

    fn reply(mut whole: Bytes, request: RequestHeader) -> io::Result<Self> {
        let body_len = request.reply_body(&whole).map_err(io::Error::other)?.len();
        Ok(Self { head: whole.split_to(whole.len() - body_len), body: whole })
    }

    fn to_bytes(&self) -> Bytes {
        let mut bytes = [&[0; SIZE_LEN], &self.head[..], &self.body].concat();
        frame::set_size(&mut bytes, 0);
        bytes.into()
    }
}

pub(super) fn read_frame(mut stream: &TcpStream) -> io::Result<Bytes> {
    let mut size = [0; SIZE_LEN];
    stream.read_exact(&mut size)?;
    let mut frame = vec![0; u32::from_be_bytes(size) as usize];
    stream.read_exact(&mut frame)?;
    Ok(frame.into())
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The address that stands for `broker`, listened on from first use.
    fn front_of(self: &Arc<Self>, broker: impl ToSocketAddrs) -> SocketAddr {
        let addresses = broker.to_socket_addrs().expect("a broker's address is host:port");
        let broker = addresses.filter(|address| address.ip().is_loopback()).min().expect("brokers are on loopback");
        let mut state = self.state();
        if let Some(&front) = state.fronts.get(&broker) {
            return front;
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let front = listener.local_addr().unwrap();
        let shared = self.clone();
        state.fronts.insert(broker, front);
        state.spawn(move || {
            for client in listener.incoming().take_while(|_| !shared.state().stopped) {
                // While the broker is down, its clients are accepted and cut.
                let _ = client.and_then(|client| shared.link(client, broker));
            }
        });
        front
    }

    fn link(self: &Arc<Self>, client: TcpStream, broker: SocketAddr) -> io::Result<()> {
        let link = Arc::new(Link { client, broker: TcpStream::connect(broker)? });
        link.client.set_nodelay(true)?;
        link.broker.set_nodelay(true)?;
        let (sent, unanswered) = mpsc::channel();
        let mut state = self.state();
        state.links.push(Arc::downgrade(&link));
        let shared = self.clone();
        let direction = Direction(link.clone());
        state.spawn(move || _ = shared.relay_requests(&direction.0, broker, &sent));
        let shared = self.clone();
        let direction = Direction(link);
        state.spawn(move || _ = shared.relay_replies(&direction.0, &unanswered));
        Ok(())
    }

    fn relay_requests(&self, link: &Link, broker: SocketAddr, sent: &Sender<Request>) -> io::Result<()> {
        loop {
            let (header, frame) = Frame::request(read_frame(&link.client)?)?;
            let mut request = Request { broker, header, body: frame.body.clone() };
            let verdict = self.ask(|hook| hook.request(&request))?;
            match &verdict {
                Verdict::Hold => {
                    self.state().held.push((request, frame));
                    return Ok(());
                }
                Verdict::Replace(body) => request.body = body.clone(),
                _ => {}
            }
            sent.send(request).map_err(io::Error::other)?;
            self.carry_out(verdict, frame, &link.broker)?;
        }
    }

    fn relay_replies(self: &Arc<Self>, link: &Link, unanswered: &Receiver<Request>) -> io::Result<()> {
        loop {
            let whole = read_frame(&link.broker)?;
            // A Produce with acks=0 is never answered, and is passed over here.
            let request = unanswered.try_iter().find(|request| request.header.reply_body(&whole).is_ok());
            let request = request.ok_or_else(|| io::Error::other("the reply answers no request"))?;
            let mut frame = Frame::reply(whole, request.header)?;
            frame.body = self.hide_brokers(&request, &frame.body);
            let verdict = self.ask(|hook| hook.reply(&request, &frame.body))?;
            self.carry_out(verdict, frame, &link.client)?;
        }
    }

    fn ask(&self, question: impl FnOnce(&mut dyn Hook) -> Verdict) -> io::Result<Verdict> {
        self.await_thaw()?;
        let mut hook = self.hook.lock().map_err(|_| io::Error::other("the hook panicked"))?;
        Ok(question(hook.as_mut()))
    }

    /// An error ends the link.
    fn carry_out(&self, verdict: Verdict, frame: Frame, mut to: &TcpStream) -> io::Result<()> {
        let bytes = match verdict {
            Verdict::Forward => frame.to_bytes(),
            Verdict::Replace(body) => Frame { body, ..frame }.to_bytes(),
            Verdict::Raw(bytes) => bytes,
            Verdict::Cut => return Err(io::ErrorKind::ConnectionAborted.into()),
            Verdict::Delay(pause) => {
                drop(self.changed.wait_timeout_while(self.state(), pause, |state| !state.stopped));
                frame.to_bytes()
            }
            Verdict::Hold => panic!("only a request can be held"),
        };
        self.await_thaw()?;
        to.write_all(&bytes)
    }

    fn await_thaw(&self) -> io::Result<()> {
        let state = self.changed.wait_while(self.state(), |state| state.frozen && !state.stopped).unwrap();
        if state.stopped { Err(io::ErrorKind::ConnectionAborted.into()) } else { Ok(()) }
    }

    /// The body of a reply, without the brokers' own addresses.
    fn hide_brokers(self: &Arc<Self>, request: &Request, body: &Bytes) -> Bytes {
        let redirect = |host: &mut StrBytes, port: &mut i32| {
            // A reply with an error, or of a version without the field, names no port.
            if let Ok(broker_port @ 1..) = u16::try_from(*port) {
                let front = self.front_of((host.as_str(), broker_port));
                *host = front.ip().to_string().into();
                *port = front.port().into();
            }
        };
        match (request.header.api, request.header.version) {
            (ApiKey::Metadata, _) => request.edit(body, |reply: &mut MetadataResponse| {
                reply.brokers.iter_mut().for_each(|broker| redirect(&mut broker.host, &mut broker.port));
            }),
            (ApiKey::DescribeCluster, _) => request.edit(body, |reply: &mut DescribeClusterResponse| {
                reply.brokers.iter_mut().for_each(|broker| redirect(&mut broker.host, &mut broker.port));
            }),
            (ApiKey::FindCoordinator, _) => request.edit(body, |reply: &mut FindCoordinatorResponse| {
                redirect(&mut reply.host, &mut reply.port);
                reply.coordinators.iter_mut().for_each(|found| redirect(&mut found.host, &mut found.port));
            }),
            (ApiKey::Produce, 10..) => request.edit(body, |reply: &mut ProduceResponse| reply.node_endpoints.clear()),
            (ApiKey::Fetch, 16..) => request.edit(body, |reply: &mut FetchResponse| reply.node_endpoints.clear()),
            _ => body.clone(),
        }
    }
}
