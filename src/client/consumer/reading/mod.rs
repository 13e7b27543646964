//! Where the consumer stands in each of its partitions.
//!
//! A reading changes only through a [`ReadingMut`](totals::ReadingMut), which keeps the totals up to date. So no question that is
//! asked in every turn walks the partitions.

mod checkpoints;
mod partition;
mod readings;
mod totals;

pub(crate) use checkpoints::Checkpoint;
pub(super) use partition::{Lease, OutOfRange, Place, Reading, Validation};
pub(crate) use readings::Offsets;
pub(super) use readings::Readings;
