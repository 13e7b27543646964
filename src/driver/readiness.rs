//! Submit and complete on top of plain system calls, for the drivers that only learn when a socket is ready.
//!
//! The kernel holds no memory between two such calls, so whatever is under way can be handed back at any time.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;

use socket2::Socket;

use super::sockets::{Event, PARTS_PER_SEND, Sockets, entry, new_socket};
use crate::agenda::Worklist;
use crate::client::network::{Incoming, Link, Outgoing};

/// How one driver waits on a socket.
pub(super) trait Reactor {
    type Stream: Stream;

    fn adopt(&self, link: Link, socket: Socket) -> io::Result<Self::Stream>;
}

/// A socket that never blocks. After `WouldBlock`, the driver wakes when the call is worth repeating.
pub(super) trait Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize>;

    fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize>;
}

/// One `sendmsg`. A closed peer gives an error, not a signal.
pub(super) fn send_vectored(socket: &Socket, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    socket.send_vectored_with_flags(slices, libc::MSG_NOSIGNAL)
}

pub(super) struct ReadySockets<R: Reactor> {
    reactor: R,
    /// By link.
    sockets: Vec<Option<OpenSocket<R::Stream>>>,
    /// The links on which a call may get somewhere.
    to_try: Worklist,
    completions: VecDeque<(Link, Event)>,
}

struct OpenSocket<S> {
    stream: S,
    is_connecting: bool,
    sending: Option<Outgoing>,
    receiving: Option<Incoming>,
}

impl<R: Reactor> ReadySockets<R> {
    pub fn new(reactor: R) -> Self {
        Self { reactor, sockets: Vec::new(), to_try: Worklist::default(), completions: VecDeque::new() }
    }

    /// Has the calls on `link` made again. Returns its stream, unless it has been closed.
    pub fn retry(&mut self, link: Link) -> Option<&mut R::Stream> {
        self.to_try.insert(link.index());
        entry(&mut self.sockets, link).as_mut().map(|socket| &mut socket.stream)
    }

    pub fn retry_all(&mut self) {
        for index in (0..self.sockets.len()).filter(|index| self.sockets[*index].is_some()) {
            self.to_try.insert(index);
        }
    }

    fn start_connecting(&self, link: Link, address: SocketAddr) -> io::Result<R::Stream> {
        let socket = new_socket(address)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => self.reactor.adopt(link, socket),
        }
    }

    fn connected(&mut self, link: Link) -> &mut OpenSocket<R::Stream> {
        self.to_try.insert(link.index());
        self.sockets[link.index()].as_mut().expect("the link is connected")
    }
}

impl<S: Stream> OpenSocket<S> {
    /// Makes the calls that are wanted, and reports those that end.
    fn attempt(&mut self, mut complete: impl FnMut(Event)) {
        // A write of nothing blocks until the connection stands, and fails if it does not come about.
        if self.is_connecting
            && let Some(result) = unless_blocked(|| self.stream.write(&[IoSlice::new(&[])]))
        {
            self.is_connecting = false;
            complete(Event::Connected(result.map(drop)));
        }
        if let Some(mut incoming) = self.receiving.take() {
            match unless_blocked(|| self.stream.read(incoming.space())) {
                Some(result) => complete(Event::Received(incoming, result)),
                None => self.receiving = Some(incoming),
            }
        }
        if let Some(outgoing) = self.sending.take() {
            let mut slices = [IoSlice::new(&[]); PARTS_PER_SEND];
            let count = outgoing.gather(&mut slices);
            match unless_blocked(|| self.stream.write(&slices[..count])) {
                Some(result) => complete(Event::Sent(outgoing, result)),
                None => self.sending = Some(outgoing),
            }
        }
    }
}

fn unless_blocked(mut call: impl FnMut() -> io::Result<usize>) -> Option<io::Result<usize>> {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
            result => return Some(result),
        }
    }
}

impl<R: Reactor> Sockets for ReadySockets<R> {
    fn connect(&mut self, link: Link, address: SocketAddr) {
        *entry(&mut self.sockets, link) = None;
        match self.start_connecting(link, address) {
            Ok(stream) => {
                let socket = OpenSocket { stream, is_connecting: true, sending: None, receiving: None };
                self.sockets[link.index()] = Some(socket);
                self.to_try.insert(link.index());
            }
            Err(error) => self.completions.push_back((link, Event::Connected(Err(error)))),
        }
    }

    fn send(&mut self, link: Link, outgoing: Outgoing) {
        self.connected(link).sending = Some(outgoing);
    }

    fn receive(&mut self, link: Link, incoming: Incoming) {
        self.connected(link).receiving = Some(incoming);
    }

    fn close(&mut self, link: Link) {
        if let Some(socket) = entry(&mut self.sockets, link).take() {
            let cancelled = || Err(io::Error::from_raw_os_error(libc::ECANCELED));
            let send = socket.sending.map(|outgoing| Event::Sent(outgoing, cancelled()));
            let receive = socket.receiving.map(|incoming| Event::Received(incoming, cancelled()));
            self.completions.extend(send.into_iter().chain(receive).map(|event| (link, event)));
        }
        self.completions.push_back((link, Event::Closed));
    }

    fn poll(&mut self) -> Option<(Link, Event)> {
        while self.completions.is_empty() {
            let index = self.to_try.pop()?;
            if let Some(socket) = &mut self.sockets[index] {
                socket.attempt(|event| self.completions.push_back((Link::at(index), event)));
            }
        }
        self.completions.pop_front()
    }
}
