//! Sends that lend their memory to the kernel instead of copying it.
//!
//! The kernel reads lent memory whenever it transmits, even after the socket is closed, and says when it has done so
//! for the last time. Until then a loan holds the frame, which keeps it from going back to its sender.

use std::io;
use std::rc::Rc;

use io_uring::opcode::SendMsgZc;
use rustix::io_uring::IoringSendFlags;

use super::queues::Ring;
use crate::client::network::{Frame, Link, Outgoing};
use crate::driver::warn_once;
use crate::pool::Pool;

/// A shard has a few machines, and each registers its pool under its own number.
const POOLS_MAX: u32 = 16;
/// Set in the result of a release if the kernel had to copy after all.
const WAS_COPIED: i32 = i32::MIN;

#[derive(Default)]
pub(super) struct ZeroCopy {
    /// The pool whose pages the kernel has pinned once and for all, and its number in the ring's table.
    registered: Option<(Pool, u16)>,
    refusal: Refusal,
    /// By number.
    loans: Vec<Option<Loan>>,
    free_numbers: Vec<usize>,
}

/// What the kernel has refused, and is not asked for again.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Refusal {
    #[default]
    None,
    /// Before Linux 6.15, a send of several parts cannot name registered memory. It pins its pages itself.
    RegisteredMemory,
    AnyLoan,
}

struct Loan {
    link: Link,
    is_registered: bool,
    _frame: Rc<Frame>,
}

/// How a send is to be made without a copy.
pub(super) struct LoanTerms {
    pub number: usize,
    pool: Option<u16>,
}

impl LoanTerms {
    pub fn apply(&self, send: SendMsgZc, ring_flags: u16) -> SendMsgZc {
        send.ioprio(ring_flags | IoringSendFlags::ZC_REPORT_USAGE.bits()).buf_index(self.pool)
    }
}

impl ZeroCopy {
    pub fn register(&mut self, ring: &Ring, machine: usize, pool: Pool) {
        // It fails if another machine has made the table. Any other failure shows in the next call.
        let _ = ring.submitter().register_buffers_sparse(POOLS_MAX);
        let memory = libc::iovec { iov_base: pool.addresses().start.cast_mut().cast(), iov_len: pool.capacity() };
        // SAFETY: the mapping lives as long as `pool`, which is kept here until it is unregistered.
        match unsafe { ring.submitter().register_buffers_update(machine as u32, &[memory], None) } {
            Ok(()) => self.registered = Some((pool, machine as u16)),
            Err(error) => warn_once!(
                "socket.zero.copy pins pages for each send, since buffer.memory cannot be locked ({error}). \
                 Raise ulimit -l above it, and keep it within 1 GiB for each shard"
            ),
        }
    }

    /// No loan may be left.
    pub fn unregister(&mut self, ring: &Ring, machine: usize) {
        if self.registered.is_some() {
            let nothing = libc::iovec { iov_base: std::ptr::null_mut(), iov_len: 0 };
            // SAFETY: it names no memory. If it fails, the pages stay pinned until the ring is closed.
            let _ = unsafe { ring.submitter().register_buffers_update(machine as u32, &[nothing], None) };
        }
    }

    /// Takes hold of the one frame in `outgoing`, unless it is to be copied after all.
    pub fn lend(&mut self, link: Link, outgoing: &Outgoing) -> Option<LoanTerms> {
        if self.refusal == Refusal::AnyLoan {
            return None;
        }
        // A batch that was split, or is larger than half of the pool, is on the heap.
        let pool = self.registered.as_ref().filter(|(pool, _)| {
            self.refusal == Refusal::None && outgoing.parts().all(|part| pool.addresses().contains(&part.as_ptr()))
        });
        let number = self.free_numbers.pop().unwrap_or(self.loans.len());
        self.loans.resize_with(self.loans.len().max(number + 1), || None);
        self.loans[number] = Some(Loan { link, is_registered: pool.is_some(), _frame: outgoing.frames[0].clone() });
        Some(LoanTerms { number, pool: pool.map(|(_, index)| *index) })
    }

    /// The send of loan `number` has completed. Returns its link, and its result. A refusal is a send of no bytes,
    /// and the next attempt asks for less.
    pub fn sent(&mut self, number: usize, result: io::Result<usize>, is_held: bool) -> (Link, io::Result<usize>) {
        let Loan { link, is_registered, .. } = *self.loans[number].as_ref().expect("it was lent");
        if !is_held {
            self.end(number);
        }
        let Err(error) = &result else { return (link, result) };
        match error.raw_os_error() {
            Some(libc::EINVAL) if is_registered => self.refusal = self.refusal.max(Refusal::RegisteredMemory),
            Some(libc::EINVAL | libc::EOPNOTSUPP | libc::ENOMEM | libc::ENOBUFS) => {
                warn_once!(
                    "socket.zero.copy is refused ({error}), so the kernel copies. \
                     It needs Linux 6.2, and ulimit -l above buffer.memory"
                );
                self.refusal = Refusal::AnyLoan;
            }
            _ => return (link, result),
        }
        (link, Ok(0))
    }

    /// The kernel has let go of loan `number`. Returns its link.
    pub fn released(&mut self, number: usize, result: i32) -> Link {
        if result & WAS_COPIED != 0 {
            warn_once!("socket.zero.copy gains nothing on this route: the kernel copies");
        }
        self.end(number)
    }

    fn end(&mut self, number: usize) -> Link {
        self.free_numbers.push(number);
        self.loans[number].take().expect("it was lent").link
    }

    pub fn has_loans(&self, link: Link) -> bool {
        self.loans.iter().flatten().any(|loan| loan.link == link)
    }

    pub fn is_idle(&self) -> bool {
        self.free_numbers.len() == self.loans.len()
    }
}
