//! How a completion finds its operation: by the 64 bits that the kernel passes through.

use crate::client::network::Link;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Connect(Link),
    Send(Link),
    /// By the number of its loan.
    ZeroCopySend(usize),
    Receive(Link),
}

/// The ring's own operations have numbers that no machine's can have.
pub(super) const WAKE_UP: u64 = u64::MAX;
pub(super) const CANCELLATION: u64 = u64::MAX - 1;

impl Operation {
    /// From the top: 16 bits of machine, 16 of kind, and 32 of link or loan.
    pub fn encode(self, machine: usize) -> u64 {
        let (kind, number) = match self {
            Self::Connect(link) => (0, link.index()),
            Self::Send(link) => (1, link.index()),
            Self::ZeroCopySend(loan) => (2, loan),
            Self::Receive(link) => (3, link.index()),
        };
        (machine as u64) << 48 | kind << 32 | number as u64
    }

    pub fn decode(user_data: u64) -> Self {
        let number = user_data as u32 as usize;
        match (user_data >> 32) as u16 {
            0 => Self::Connect(Link::at(number)),
            1 => Self::Send(Link::at(number)),
            2 => Self::ZeroCopySend(number),
            _ => Self::Receive(Link::at(number)),
        }
    }

    pub fn machine(user_data: u64) -> usize {
        (user_data >> 48) as usize
    }
}
