//! Does what blocks before a connection can be made, off the shard: it finds the addresses of a broker's name, and
//! looks whether the TLS stores have changed. It then hands the addresses out one by one.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::task::{Poll, Waker};

use rustls::ClientConfig;

use crate::config::{Address, TlsSettings};

/// The attempts to connect one link.
#[derive(Default)]
pub(super) struct Dial {
    lookup: Option<Receiver<io::Result<Found>>>,
    /// Last first.
    untried: Vec<SocketAddr>,
    /// Each attempt starts one address further, in case the first swallows packets without a word.
    attempts: usize,
}

struct Found {
    addresses: Vec<SocketAddr>,
    tls: Option<Arc<ClientConfig>>,
}

impl Dial {
    /// Starts an attempt. If anything must be looked up, `waker` is woken when that is done.
    pub fn start(&mut self, address: &Address, tls: Option<&Arc<TlsSettings>>, waker: &Waker) {
        if let (Ok(ip), None) = (address.host.parse::<IpAddr>(), tls) {
            return self.untried.push((ip, address.port).into());
        }
        let (sender, receiver) = mpsc::sync_channel(1);
        let address = address.clone();
        let tls = tls.cloned();
        let waker = waker.clone();
        let look_up = move || {
            let found = (address.host.as_str(), address.port).to_socket_addrs().map(|addresses| Found {
                addresses: addresses.collect(),
                tls: tls.map(|settings| settings.for_new_connection()),
            });
            let _ = sender.send(found);
            waker.wake();
        };
        // A thread that cannot start drops the sender, and that fails the attempt.
        let _ = std::thread::Builder::new().name("oms-resolver".into()).spawn(look_up);
        self.lookup = Some(receiver);
    }

    /// Ready once the addresses are known, with the settings for TLS if the attempt was started with any.
    pub fn poll_lookup(&mut self) -> Poll<io::Result<Option<Arc<ClientConfig>>>> {
        let Some(lookup) = &self.lookup else { return Poll::Ready(Ok(None)) };
        let found = match lookup.try_recv() {
            Ok(found) => found,
            Err(TryRecvError::Empty) => return Poll::Pending,
            Err(TryRecvError::Disconnected) => Err(io::Error::other("the name could not be looked up")),
        };
        self.lookup = None;
        let found = found?;
        self.untried = found.addresses;
        let first = self.attempts % self.untried.len().max(1);
        self.untried.rotate_left(first);
        self.untried.reverse();
        Poll::Ready(Ok(found.tls))
    }

    pub fn next_address(&mut self) -> Option<SocketAddr> {
        self.untried.pop()
    }

    pub fn end(&mut self) {
        *self = Self { attempts: self.attempts + 1, ..Self::default() };
    }
}
