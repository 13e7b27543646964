//! Sums over the producer's queues, kept up to date as each changes, so that asking for one costs nothing.

/// One queue's share, or the sum of all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Totals {
    /// Queues that hold a batch.
    pub occupied: usize,
    /// Sealed batches that are not on the wire.
    pub backlog: usize,
    pub in_flight: usize,
    /// The memory that open batches hold.
    pub open_bytes: usize,
    /// Queues that hold a batch of the released transaction, and those of them that the coordinator has not been told of.
    pub released: usize,
    pub unenlisted: usize,
    /// The size of the released transaction's sealed batches that are not on the wire.
    pub released_bytes: usize,
}

impl Totals {
    /// Takes one queue's `old` share out, and puts its `new` one in.
    pub fn replace(&mut self, old: Self, new: Self) {
        self.occupied = self.occupied - old.occupied + new.occupied;
        self.backlog = self.backlog - old.backlog + new.backlog;
        self.in_flight = self.in_flight - old.in_flight + new.in_flight;
        self.open_bytes = self.open_bytes - old.open_bytes + new.open_bytes;
        self.released = self.released - old.released + new.released;
        self.unenlisted = self.unenlisted - old.unenlisted + new.unenlisted;
        self.released_bytes = self.released_bytes - old.released_bytes + new.released_bytes;
    }
}
