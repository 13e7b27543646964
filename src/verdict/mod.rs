//! Whether every acknowledged record of a run is in its topic, once and in order.
//!
//! Readers follow the load as it is written. Where their accounts leave a doubt, as after a rebalance, a truncation or
//! a loss, the partition is read again once the load has ended. The verdict is then about the log as it stands.

mod failover;
mod findings;
mod read_back;
mod report;
mod verification;
mod watch;

pub(crate) use findings::{GroupAccount, VerdictFigures};
pub(crate) use read_back::ReadBack;
pub(crate) use verification::{Verification, delete_groups};
