//! What a driver does for one machine: operations are submitted with their memory, and complete later.
//!
//! Whoever submits gives the memory up until its completion hands it back. So no buffer can be reused while the
//! kernel holds it, whatever has happened to the connection.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use socket2::{Domain, Socket, TcpKeepalive, Type};

use super::{DESCRIPTORS_REMEDY, warn_once};
use crate::client::network::{Incoming, Link, Outgoing};
use crate::client::waits::Obstacle;
use crate::pool::Pool;

/// Each link has at most one send and one receive under way, and only once it is connected.
pub(crate) trait Sockets {
    /// After a failure it may be called again, for another address.
    fn connect(&mut self, link: Link, address: SocketAddr);

    /// Sends some or all of `outgoing`. Its completion comes before that of any receive which holds an answer to it.
    fn send(&mut self, link: Link, outgoing: Outgoing);

    /// Fills some or all of the space in `incoming`.
    fn receive(&mut self, link: Link, incoming: Incoming);

    /// Ends what is under way on `link`, if anything. Each such operation completes, and then comes [`Event::Closed`].
    fn close(&mut self, link: Link);

    /// Starts the sends that would otherwise wait until the driver sleeps.
    fn flush(&mut self) {}

    /// Prepares for frames that are to be sent from `pool` without a copy.
    fn register(&mut self, _pool: Pool) {
        warn_once!("socket.zero.copy needs the io-uring driver: on this one the kernel copies");
    }

    /// The next completion. It never waits.
    fn poll(&mut self) -> Option<(Link, Event)>;
}

pub(crate) enum Event {
    Connected(io::Result<()>),
    /// With the number of bytes that left. It may be zero.
    Sent(Outgoing, io::Result<usize>),
    /// With the number of bytes that came. Zero means that the peer has closed the connection.
    Received(Incoming, io::Result<usize>),
    /// The kernel has let go of a frame that it sent without copying. This may come after `Closed`.
    Released,
    Closed,
}

/// A batch has two parts: its records, and the framing before them.
pub(super) const PARTS_PER_SEND: usize = 256;

/// Load balancers forget a connection after a few quiet minutes, and the kernel's first probe would come after two hours.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10)).with_retries(3);

/// A socket for `address`, not yet connected.
pub(super) fn new_socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    Ok(socket)
}

/// What stands in the way of a socket that failed with EMFILE.
pub(super) fn descriptor_shortage() -> Obstacle {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let answer = format!("this process has too many open files for its limit of {limit}");
    warn_once!("{answer}, so it closes connections between their uses, and may stall. {DESCRIPTORS_REMEDY}");
    Obstacle::new(answer, DESCRIPTORS_REMEDY)
}

/// The entry of `link` in a table that grows as links are met.
pub(super) fn entry<T: Default>(table: &mut Vec<T>, link: Link) -> &mut T {
    if table.len() <= link.index() {
        table.resize_with(link.index() + 1, T::default);
    }
    &mut table[link.index()]
}

pub(super) fn peer_closed() -> io::Error {
    io::Error::other("the peer closed the connection")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quiet_socket_is_probed_long_before_a_load_balancer_forgets_it() {
        let socket = new_socket(([127, 0, 0, 1], 1).into()).unwrap();
        assert!(socket.keepalive().unwrap());
        assert_eq!(socket.tcp_keepalive_time().unwrap(), Duration::from_secs(30));
    }
}
