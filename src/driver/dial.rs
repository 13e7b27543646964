//! Finds the addresses of a broker's name, off the shard, and hands them out one by one.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::task::{Poll, Waker};

use crate::config::Address;

/// The attempts to connect one link.
#[derive(Default)]
pub(super) struct Dial {
    lookup: Option<Receiver<io::Result<Vec<SocketAddr>>>>,
    /// Last first.
    untried: Vec<SocketAddr>,
    /// Each attempt starts one address further, in case the first swallows packets without a word.
    attempts: usize,
}

impl Dial {
    /// Starts an attempt. If the name must be looked up, `waker` is woken when that is done.
    pub fn start(&mut self, address: &Address, waker: &Waker) {
        if let Ok(ip) = address.host.parse::<IpAddr>() {
            return self.untried.push((ip, address.port).into());
        }
        let (sender, receiver) = mpsc::sync_channel(1);
        let address = address.clone();
        let waker = waker.clone();
        let look_up = move || {
            let _ = sender.send((address.host.as_str(), address.port).to_socket_addrs().map(Vec::from_iter));
            waker.wake();
        };
        // A thread that cannot start drops the sender, and that fails the attempt.
        let _ = std::thread::Builder::new().name("oms-resolver".into()).spawn(look_up);
        self.lookup = Some(receiver);
    }

    /// Ready once the addresses are known.
    pub fn poll_lookup(&mut self) -> Poll<io::Result<()>> {
        let Some(lookup) = &self.lookup else { return Poll::Ready(Ok(())) };
        let addresses = match lookup.try_recv() {
            Ok(addresses) => addresses,
            Err(TryRecvError::Empty) => return Poll::Pending,
            Err(TryRecvError::Disconnected) => Err(io::Error::other("the name could not be looked up")),
        };
        self.lookup = None;
        self.untried = addresses?;
        let first = self.attempts % self.untried.len().max(1);
        self.untried.rotate_left(first);
        self.untried.reverse();
        Poll::Ready(Ok(()))
    }

    pub fn next_address(&mut self) -> Option<SocketAddr> {
        self.untried.pop()
    }

    pub fn end(&mut self) {
        *self = Self { attempts: self.attempts + 1, ..Self::default() };
    }
}
