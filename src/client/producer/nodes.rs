//! What the producer has for each broker, and when it next has to look at that.
//!
//! A queue with anything left to send is listed at the node that leads its partition. Whatever may let such a queue
//! send books its node, so a turn visits no other.

use std::collections::VecDeque;

use super::requests::Request;
use crate::agenda::Agenda;
use crate::client::network::{Endpoint, Lane, Link};
use crate::time::Time;

/// A broker, or the place where the partitions without a leader wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct NodeRef(usize);

impl NodeRef {
    pub fn of(leader: Option<Endpoint>) -> Self {
        Self(leader.map_or(0, |endpoint| endpoint.index() + 1))
    }
}

#[derive(Default)]
pub(super) struct Node {
    pub link: Option<Link>,
    /// Some may have sent all that they had, until the next visit.
    pub queues: Vec<usize>,
    /// Oldest first, which is the order of their replies.
    pub in_flight: VecDeque<Request>,
    /// Until then it gets one request at a time.
    pub throttled_until: Time,
}

#[derive(Default)]
pub(super) struct Nodes {
    nodes: Vec<Node>,
    agenda: Agenda,
}

impl Nodes {
    /// Lists `queue` at `leader`.
    pub fn list(&mut self, queue: usize, leader: Option<Endpoint>) -> NodeRef {
        let node = NodeRef::of(leader);
        self.get(node).link = leader.map(|endpoint| Link::new(endpoint, Lane::Produce));
        self.get(node).queues.push(queue);
        node
    }

    pub fn get(&mut self, node: NodeRef) -> &mut Node {
        if self.nodes.len() <= node.0 {
            self.nodes.resize_with(node.0 + 1, Node::default);
        }
        &mut self.nodes[node.0]
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Node> {
        self.nodes.iter_mut()
    }

    pub fn book(&mut self, node: NodeRef, time: Time) {
        self.agenda.book(node.0, time);
    }

    pub fn book_now(&mut self, node: NodeRef) {
        self.book(node, Time::default());
    }

    pub fn book_all_now(&mut self) {
        for index in (0..self.nodes.len()).filter(|index| !self.nodes[*index].queues.is_empty()) {
            self.agenda.book(index, Time::default());
        }
    }

    pub fn take_due(&mut self, now: Time) -> Option<NodeRef> {
        self.agenda.take_due(now).map(NodeRef)
    }

    pub fn next_due(&self) -> Time {
        self.agenda.earliest()
    }
}
