//! What has been fetched and not delivered: a queue for each partition.
//!
//! Partitions take turns, one fetched part each. That is close to the order of arrival, so replies are freed early.
//! A paused partition keeps its queue, and has no turns.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use oms_protocol::fetch::AbortedTransaction;

use super::reading::Lease;
use crate::client::metadata::PartitionRef;
use crate::client::network::Received;

/// One partition's whole batches in one reply.
pub(super) struct Part {
    pub partition: PartitionRef,
    pub lease: Lease,
    /// Where in the reply those are that have not been delivered in full.
    pub batches: Range<usize>,
    /// Aborted transactions that begin later, the latest first.
    pub aborted_ahead: Vec<AbortedTransaction>,
    /// Producers that are in the middle of an aborted transaction.
    pub aborting: Vec<i64>,
}

impl Part {
    pub fn new(
        partition: PartitionRef,
        lease: Lease,
        batches: Range<usize>,
        mut aborted: Vec<AbortedTransaction>,
    ) -> Self {
        aborted.sort_unstable_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
        Self { partition, lease, batches, aborted_ahead: aborted, aborting: Vec::new() }
    }
}

/// A reply, which goes back to its pool with the last of its parts.
struct HeldReply {
    received: Received,
    held_bytes: Rc<Cell<usize>>,
}

impl HeldReply {
    /// Counts the bookkeeping too, which outweighs a reply of one small record.
    fn footprint(&self) -> usize {
        self.received.body().len() + size_of::<Self>() + 4 * size_of::<Part>()
    }
}

impl Drop for HeldReply {
    fn drop(&mut self) {
        self.held_bytes.set(self.held_bytes.get() - self.footprint());
    }
}

/// Each partition with a part is either in `turns`, once, or in `paused`.
#[derive(Default)]
pub(super) struct Queues {
    by_partition: BTreeMap<PartitionRef, VecDeque<(Rc<HeldReply>, Part)>>,
    turns: VecDeque<PartitionRef>,
    paused: BTreeSet<PartitionRef>,
    held_bytes: Rc<Cell<usize>>,
}

impl Queues {
    pub fn push(&mut self, received: Received, parts: Vec<Part>) {
        let reply = Rc::new(HeldReply { received, held_bytes: self.held_bytes.clone() });
        self.held_bytes.set(self.held_bytes.get() + reply.footprint());
        for part in parts {
            let queue = self.by_partition.entry(part.partition).or_default();
            if queue.is_empty() {
                self.turns.push_back(part.partition);
            }
            queue.push_back((reply.clone(), part));
        }
    }

    /// The memory of the replies that are not yet delivered in full.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes.get()
    }

    pub fn has_turns(&self) -> bool {
        !self.turns.is_empty()
    }

    /// The part whose turn it is, and the body of its reply.
    #[inline]
    pub fn front(&mut self) -> Option<(&[u8], &mut Part)> {
        let (reply, part) = self.by_partition.get_mut(self.turns.front()?)?.front_mut()?;
        Some((reply.received.body(), part))
    }

    /// Drops the [`front`](Self::front) part, and gives the turn to the next partition.
    pub fn pop_front(&mut self) {
        let Some(partition) = self.turns.pop_front() else { return };
        let queue = self.by_partition.get_mut(&partition).expect("it had a turn");
        queue.pop_front();
        if !queue.is_empty() {
            self.turns.push_back(partition);
        }
    }

    /// Takes the partition whose turn it is out of the turns.
    pub fn pause_front(&mut self) {
        self.paused.extend(self.turns.pop_front());
    }

    pub fn resume(&mut self, partition: PartitionRef) {
        if self.paused.remove(&partition) {
            self.turns.push_back(partition);
        }
    }

    /// Empties the queues of the paused partitions that `is_chosen`, and returns those.
    pub fn discard_paused(&mut self, mut is_chosen: impl FnMut(PartitionRef) -> bool) -> Vec<PartitionRef> {
        let chosen = Vec::from_iter(self.paused.iter().copied().filter(|partition| is_chosen(*partition)));
        for partition in &chosen {
            self.paused.remove(partition);
            self.by_partition.remove(partition);
        }
        chosen
    }
}
