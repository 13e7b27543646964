//! The ring driver: every byte is sent and received through io_uring.
//!
//! A shard has one ring. What a turn submits, on however many connections, goes to the kernel in one entry. The
//! kernel posts completions only while the shard is inside such an entry (`DEFER_TASKRUN`), so a turn is never
//! interrupted.

mod operation;
mod queues;
mod sockets;
#[cfg(test)]
mod tests;
mod zero_copy;

pub(super) use queues::{LOCKED_BYTES, Ring, check_kernel};

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::{Machine, Pump, SLEEP_MAX, ShardWaker, cycle_all, host_error, now};
use crate::error::Result;
use sockets::RingSockets;

pub(super) fn run<M: Machine>(ring: Ring, machines: &mut [M], shard_waker: &Arc<ShardWaker>) -> Result<()> {
    let ring = Rc::new(RefCell::new(ring));
    ring.borrow_mut().listen_to(shard_waker.clone());
    let mut pumps: Vec<_> =
        machines.iter().map(|_| Some(Pump::new(RingSockets::new(ring.clone()), shard_waker.clone().into()))).collect();
    while let Some(next) = cycle_all(machines, &mut pumps) {
        let replies = pumps.iter().flatten().map(Pump::awaited_replies).sum();
        let mut ring = ring.borrow_mut();
        ring.enter((next - now()).min(SLEEP_MAX), replies).map_err(|error| host_error("wait on io_uring", error))?;
        if ring.take_shard_waker() {
            pumps.iter_mut().flatten().for_each(Pump::wake);
        }
    }
    Ok(())
}
