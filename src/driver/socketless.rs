//! A driver for benchmarks. Each shard has a discarding broker on its own thread, in place of sockets.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::task::Waker;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use oms_protocol::frame::SIZE_LEN;

use super::sockets::Event;
use super::{Machine, Pump, Sockets, cycle_all, now};
use crate::broker::{Cluster, ConnectionId, Output, Settings};
use crate::client::network::{Incoming, Link, Outgoing};

/// The one topic that such a broker has.
pub(crate) const TOPIC: &str = "socketless";
const PARTITIONS: i32 = 16;
const NODE: i32 = 1;

/// Never sleeps: a reply is there as soon as its request is written.
pub(super) fn run<M: Machine>(machines: &mut [M]) {
    let mut pumps: Vec<_> =
        machines.iter().map(|_| Some(Pump::new(Socketless::new(), Waker::noop().clone()))).collect();
    while cycle_all(machines, &mut pumps).is_some() {
        // There is no waker to hear, so any cycle may be the one with new orders.
        pumps.iter_mut().flatten().for_each(Pump::wake);
    }
}

struct Socketless {
    cluster: Cluster,
    pipes: BTreeMap<Link, Pipe>,
    completions: VecDeque<(Link, Event)>,
}

#[derive(Default)]
struct Pipe {
    requests: BytesMut,
    replies: BytesMut,
    receiving: Option<Incoming>,
}

impl Socketless {
    fn new() -> Self {
        let mut cluster = Cluster::new(Settings { discard: true, ..Settings::new(vec![([127, 0, 0, 1], 1).into()]) });
        cluster.create_topic(TOPIC, PARTITIONS);
        Self { cluster, pipes: BTreeMap::new(), completions: VecDeque::new() }
    }

    /// Has the broker answer every request in `outgoing`.
    fn serve(&mut self, link: Link, outgoing: &Outgoing) -> io::Result<usize> {
        let Pipe { requests, replies, .. } = self.pipes.entry(link).or_default();
        outgoing.parts().for_each(|part| requests.extend_from_slice(part));
        let bytes = requests.len();
        while let Some(len) = requests.first_chunk().map(|size| SIZE_LEN + u32::from_be_bytes(*size) as usize) {
            let frame = requests.split_to(len).freeze().slice(SIZE_LEN..);
            self.cluster.handle(Duration::from_nanos(now().nanos()), NODE, ConnectionId(link.index() as u64), frame);
            match self.cluster.poll_output() {
                Some((_, Output::Reply(reply))) => replies.extend_from_slice(&reply),
                _ => return Err(io::Error::other("the broker did not answer at once")),
            }
        }
        Ok(bytes)
    }

    fn deliver_replies(&mut self, link: Link) {
        let Pipe { replies, receiving, .. } = self.pipes.entry(link).or_default();
        if let Some(mut incoming) = receiving.take_if(|_| !replies.is_empty()) {
            let len = incoming.space().len().min(replies.len());
            replies.copy_to_slice(&mut incoming.space()[..len]);
            self.completions.push_back((link, Event::Received(incoming, Ok(len))));
        }
    }
}

impl Sockets for Socketless {
    fn connect(&mut self, link: Link, _: SocketAddr) {
        self.completions.push_back((link, Event::Connected(Ok(()))));
    }

    fn send(&mut self, link: Link, outgoing: Outgoing) {
        let result = self.serve(link, &outgoing);
        self.completions.push_back((link, Event::Sent(outgoing, result)));
        self.deliver_replies(link);
    }

    fn receive(&mut self, link: Link, incoming: Incoming) {
        self.pipes.entry(link).or_default().receiving = Some(incoming);
        self.deliver_replies(link);
    }

    fn close(&mut self, link: Link) {
        if let Some(incoming) = self.pipes.remove(&link).and_then(|pipe| pipe.receiving) {
            self.completions.push_back((link, Event::Received(incoming, Ok(0))));
        }
        self.completions.push_back((link, Event::Closed));
    }

    fn poll(&mut self) -> Option<(Link, Event)> {
        self.completions.pop_front()
    }
}
