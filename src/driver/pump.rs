//! Moves bytes between a machine's connections and their sockets, real or simulated.

use std::io;
use std::task::{Poll, Waker};

use super::Machine;
use super::dial::Dial;
use super::sockets::peer_closed;
use super::sockets::{Event, Sockets, descriptor_shortage, entry};
use super::tls::Session;
use crate::agenda::Worklist;
use crate::client::network::{Action, Link, Network};
use crate::error::Error;
use crate::time::Time;

pub(crate) struct Pump<S> {
    pub sockets: S,
    /// By link.
    channels: Vec<Channel>,
    /// The links whose names are being looked up.
    resolving: Worklist,
    /// The links that may have something to send.
    to_send: Worklist,
    /// Wakes the driver when a name has been looked up.
    waker: Waker,
    next_turn: Time,
    awaited_replies: usize,
}

/// What stands between one connection and its socket.
#[derive(Default)]
struct Channel {
    phase: Phase,
    dial: Dial,
    tls: Option<Box<Session>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    /// Not yet opened, failed, closing or closed. Completions only hand memory back.
    #[default]
    Down,
    Resolving,
    Connecting,
    Connected,
}

impl<S: Sockets> Pump<S> {
    pub fn new(sockets: S, waker: Waker) -> Self {
        Self {
            sockets,
            channels: Vec::new(),
            resolving: Worklist::default(),
            to_send: Worklist::default(),
            waker,
            next_turn: Time::default(),
            awaited_replies: 0,
        }
    }

    /// Gives the machine a turn in the next cycle, for news that its connections know nothing of.
    pub fn wake(&mut self) {
        self.next_turn = Time::default();
    }

    /// How many brokers owe an answer to a Produce request.
    pub fn awaited_replies(&self) -> usize {
        self.awaited_replies
    }

    /// Takes in completions, gives the machine a turn if it has anything to do, and submits what it queued. Returns
    /// when the next turn is due, or `None` when the machine has finished.
    pub fn cycle(&mut self, machine: &mut impl Machine, now: impl FnOnce() -> Time) -> Option<Time> {
        self.connect_resolved(machine.network());
        self.take_completions(machine.network());
        let now = now();
        if now >= self.next_turn || machine.network().is_stirred() {
            self.next_turn = machine.turn(now)?;
            let network = machine.network();
            self.awaited_replies = network.awaited_replies();
            self.act(network);
            self.connect_resolved(network);
        }
        // Sends come after the turn, so that one send takes both what was left over and what the turn has added.
        let network = machine.network();
        loop {
            self.take_completions(network);
            let Some(index) = self.to_send.pop() else { break };
            self.send(network, Link::at(index));
        }
        Some(if network.is_stirred() { now } else { self.next_turn })
    }

    fn act(&mut self, network: &mut Network) {
        while let Some(action) = network.take_action() {
            match action {
                Action::Open(link) => self.open(network, link),
                Action::Transfer(link) => {
                    self.receive(network, link);
                    self.send(network, link);
                }
                Action::Close(link) => {
                    let channel = entry(&mut self.channels, link);
                    channel.phase = Phase::Down;
                    channel.dial.end();
                    self.sockets.close(link);
                }
                Action::Register(pool) => self.sockets.register(pool),
            }
        }
    }

    fn open(&mut self, network: &mut Network, link: Link) {
        let channel = entry(&mut self.channels, link);
        channel.phase = Phase::Resolving;
        channel.dial.start(network.address(link), network.tls(), &self.waker);
        self.resolving.insert(link.index());
    }

    fn connect_resolved(&mut self, network: &mut Network) {
        self.resolving.retain(|index| {
            let link = Link::at(index);
            let channel = &mut self.channels[index];
            if channel.phase != Phase::Resolving {
                return false;
            }
            match channel.dial.poll_lookup() {
                Poll::Pending => return true,
                Poll::Ready(Ok(tls)) => match tls.map(|tls| Session::new(tls, network.address(link))).transpose() {
                    Ok(session) => {
                        channel.tls = session.map(Box::new);
                        let error = io::Error::other("the name has no address");
                        channel.try_next_address(&mut self.sockets, network, link, error);
                    }
                    Err(error) => channel.fail(network, link, io::Error::other(error)),
                },
                Poll::Ready(Err(error)) => channel.fail(network, link, error),
            }
            false
        });
    }

    fn take_completions(&mut self, network: &mut Network) {
        while let Some((link, event)) = self.sockets.poll() {
            let channel = &mut self.channels[link.index()];
            if let Err(error) = channel.complete(&mut self.sockets, network, link, event) {
                channel.fail(network, link, error);
            }
            self.receive(network, link);
            self.to_send.insert(link.index());
        }
    }

    /// Submits a receive, if `link` has use for one and none is under way.
    fn receive(&mut self, network: &mut Network, link: Link) {
        let channel = entry(&mut self.channels, link);
        if channel.phase != Phase::Connected {
            return;
        }
        if let Some(session) = &mut channel.tls {
            if let Err(error) = session.receive(&mut self.sockets, network, link) {
                channel.fail(network, link, error);
            }
        } else if let Some(incoming) = network.take_input(link) {
            self.sockets.receive(link, incoming);
        }
    }

    /// Submits a send, if `link` has use for one and none is under way.
    fn send(&mut self, network: &mut Network, link: Link) {
        let channel = entry(&mut self.channels, link);
        if channel.phase != Phase::Connected {
            return;
        }
        if let Some(session) = &mut channel.tls {
            if let Err(error) = session.send(&mut self.sockets, network, link) {
                channel.fail(network, link, error);
            }
        } else if let Some(outgoing) = network.take_output(link) {
            self.sockets.send(link, outgoing);
        }
    }
}

impl Channel {
    /// Passes a completion on, and returns the failure that it tells of.
    fn complete(
        &mut self,
        sockets: &mut impl Sockets,
        network: &mut Network,
        link: Link,
        event: Event,
    ) -> io::Result<()> {
        match (event, &mut self.tls) {
            (Event::Connected(_), _) if self.phase != Phase::Connecting => {}
            (Event::Connected(Ok(())), _) => self.phase = Phase::Connected,
            (Event::Connected(Err(error)), _) => self.try_next_address(sockets, network, link, error),
            (Event::Sent(outgoing, result), Some(session)) => session.sent(outgoing, result),
            (Event::Sent(outgoing, result), None) => {
                network.sent(link, outgoing, *result.as_ref().unwrap_or(&0));
                result?;
            }
            (Event::Received(incoming, result), Some(session)) => session.received(incoming, result),
            (Event::Received(incoming, result), None) => {
                network.received(link, incoming, *result.as_ref().unwrap_or(&0));
                if result? == 0 {
                    return Err(peer_closed());
                }
            }
            (Event::Released, _) => network.released(link),
            (Event::Closed, session) => {
                *session = None;
                network.closed(link);
            }
        }
        Ok(())
    }

    /// Fails with `error` if there is none left.
    fn try_next_address(&mut self, sockets: &mut impl Sockets, network: &mut Network, link: Link, error: io::Error) {
        let Some(address) = self.dial.next_address() else { return self.fail(network, link, error) };
        self.phase = Phase::Connecting;
        sockets.connect(link, address);
    }

    /// A failure that another connection would meet too is an [`io::Error`] that holds an [`Error`].
    fn fail(&mut self, network: &mut Network, link: Link, error: io::Error) {
        self.phase = Phase::Down;
        match error.downcast::<Error>() {
            Ok(error) => network.reject(link, error),
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                network.found_no_descriptor(link, descriptor_shortage());
            }
            Err(error) => network.broke(link, error.to_string().split(" (os error").next().unwrap_or_default().into()),
        }
    }
}
