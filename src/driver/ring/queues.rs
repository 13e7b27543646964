//! One shard's ring: its two queues, its table of descriptors, and how it sleeps.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::time::Duration;

use io_uring::types::{CancelBuilder, Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, Submitter, cqueue, opcode, squeue};
use rustix::process::{Resource, getrlimit};

use super::operation::{CANCELLATION, Operation, WAKE_UP};
use crate::driver::{ShardWaker, probe};
use crate::error::{Error, Result};

/// A cycle that submits more enters the kernel more than once.
const SUBMISSIONS: u32 = 256;
/// The kernel keeps any more in a list of its own, which is only slower.
const COMPLETIONS: u32 = 2048;
/// What the two queues count as locked memory, rounded up.
pub(in crate::driver) const LOCKED_BYTES: u64 = 128 << 10;
/// Sockets beyond these are named by their plain descriptors.
const DESCRIPTORS_MAX: u64 = 4096;
/// How long a reply may wait for others to share its wake-up. A load test's latency reads too high by this at most.
const REPLY_WINDOW: Duration = Duration::from_micros(100);

fn build(submissions: u32, completions: u32) -> io::Result<IoUring> {
    let mut builder = IoUring::builder();
    builder.setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag().setup_submit_all();
    builder.setup_cqsize(completions).build(submissions)
}

/// Fails if the kernel is too old for this driver. Any other obstacle shows when a shard starts.
pub(in crate::driver) fn check_kernel() -> Result<()> {
    match build(4, 8) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => Err(Error::new(
            crate::ErrorKind::Host,
            "io_uring on this kernel lacks deferred task work, which came with Linux 6.1",
            "Upgrade the kernel",
        )),
        _ => Ok(()),
    }
}

pub(in crate::driver) struct Ring {
    uring: IoUring,
    /// What the submission queue has no room for, until the next entry.
    overflow: VecDeque<squeue::Entry>,
    /// Whether a send waits to be submitted. It usually completes at once.
    has_new_send: bool,
    /// By machine. `None` for one that has gone.
    completions: Vec<Option<VecDeque<cqueue::Entry>>>,
    free_slots: Vec<u32>,
    /// A receive on its socket is under way for as long as this is set.
    shard_waker: Option<Arc<ShardWaker>>,
    is_closing: bool,
    was_woken: bool,
}

impl Ring {
    /// On the thread that is to use it.
    pub fn start() -> Result<Self> {
        let uring = build(SUBMISSIONS, COMPLETIONS).map_err(probe::did_not_start)?;
        let slots = getrlimit(Resource::Nofile).current.map_or(DESCRIPTORS_MAX, |limit| limit.min(DESCRIPTORS_MAX));
        uring.submitter().register_files_sparse(slots as u32).map_err(probe::did_not_start)?;
        Ok(Self {
            uring,
            overflow: VecDeque::new(),
            has_new_send: false,
            completions: Vec::new(),
            free_slots: (0..slots as u32).rev().collect(),
            shard_waker: None,
            is_closing: false,
            was_woken: false,
        })
    }

    pub(super) fn submitter(&self) -> Submitter<'_> {
        self.uring.submitter()
    }

    /// Returns the number under which a machine submits, and finds its completions.
    pub(super) fn add_machine(&mut self) -> usize {
        self.completions.push(Some(VecDeque::new()));
        self.completions.len() - 1
    }

    /// Drops what still completes for `machine`.
    pub(super) fn remove_machine(&mut self, machine: usize) {
        self.completions[machine] = None;
    }

    /// Puts a socket in the ring's table, which spares each operation a reference count. Returns its slot.
    pub(super) fn register_socket(&mut self, socket: RawFd) -> Option<u32> {
        let slot = *self.free_slots.last()?;
        self.submitter().register_files_update(slot, &[socket]).ok()?;
        self.free_slots.pop()
    }

    /// No operation that names `slot` may be under way.
    pub(super) fn unregister_socket(&mut self, slot: u32) {
        // If this fails, the socket stays open until the slot's next one replaces it.
        let _ = self.submitter().register_files_update(slot, &[-1]);
        self.free_slots.push(slot);
    }

    /// Queues `entry` for the next entry into the kernel.
    ///
    /// # Safety
    ///
    /// The descriptor and the memory that it names must stay valid until its completion has been taken, and no one
    /// else may touch what the kernel writes, or change what it reads.
    pub(super) unsafe fn push(&mut self, entry: squeue::Entry) {
        self.has_new_send |= matches!(entry.get_opcode() as u8, opcode::SendMsg::CODE | opcode::SendMsgZc::CODE);
        // SAFETY: the caller's promise is the one that this needs.
        if !self.overflow.is_empty() || unsafe { self.uring.submission().push(&entry) }.is_err() {
            self.overflow.push_back(entry);
        }
    }

    /// Has every operation on `socket` complete soon.
    pub(super) fn cancel_all(&mut self, socket: RawFd) {
        let cancellation = opcode::AsyncCancel2::new(CancelBuilder::fd(Fd(socket)).all()).build();
        // SAFETY: it names no memory. If the descriptor has been closed and reused by the time that it is submitted,
        // it finds nothing: operations on the new socket are behind it in the queue.
        unsafe { self.push(cancellation.user_data(CANCELLATION)) };
    }

    pub(super) fn next_completion(&mut self, machine: usize) -> Option<cqueue::Entry> {
        self.completions[machine].as_mut()?.pop_front()
    }

    pub(super) fn listen_to(&mut self, shard_waker: Arc<ShardWaker>) {
        // No one reads it, so all rings share it. It outlives any receive that a closing ring still carries out.
        static SINK: [AtomicU8; 64] = [const { AtomicU8::new(0) }; 64];
        let receiver = Fd(self.shard_waker.insert(shard_waker).receiver().as_raw_fd());
        let receive = opcode::Recv::new(receiver, SINK.as_ptr().cast_mut().cast(), SINK.len() as u32);
        // SAFETY: the waker is kept until the completion, and atomics may be written through a shared reference.
        unsafe { self.push(receive.build().user_data(WAKE_UP)) };
    }

    /// Whether the waker was notified since the last call.
    pub(super) fn take_shard_waker(&mut self) -> bool {
        std::mem::take(&mut self.was_woken)
    }

    /// Submits all that is queued, and waits for up to `pause` for something to complete. If several `replies` are
    /// expected, those that come close together end the wait together.
    pub(super) fn enter(&mut self, pause: Duration, replies: usize) -> io::Result<()> {
        let result = self.submit_overflow().and_then(|()| {
            let has_news =
                self.was_woken || self.completions.iter().flatten().any(|completions| !completions.is_empty());
            if pause.is_zero() || has_news { self.submit() } else { self.submit_and_wait(pause, replies) }
        });
        self.has_new_send = false;
        self.sort_completions();
        match result {
            // The time is up, a signal came, or the kernel wants completions taken or memory freed first.
            Err(error)
                if matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN)) =>
            {
                Ok(())
            }
            result => result,
        }
    }

    /// Submits all that is queued, if a send is among it.
    pub(super) fn submit_sends(&mut self) -> io::Result<()> {
        if self.has_new_send { self.enter(Duration::ZERO, 0) } else { Ok(()) }
    }

    /// Leaves the last of the overflow in the submission queue.
    fn submit_overflow(&mut self) -> io::Result<()> {
        while let Some(entry) = self.overflow.front() {
            // SAFETY: whoever pushed the entry has promised what this needs.
            if unsafe { self.uring.submission().push(entry) }.is_ok() {
                self.overflow.pop_front();
            } else {
                self.uring.submit()?;
            }
        }
        Ok(())
    }

    /// Makes no system call if the kernel has nothing to do.
    fn submit(&mut self) -> io::Result<()> {
        let queue = self.uring.submission();
        let count = queue.len() as u32;
        let has_work = count > 0 || queue.taskrun() || queue.cq_overflow();
        drop(queue);
        if has_work {
            // SAFETY: the call has no argument that names memory, and the entries are as their pushers promised.
            unsafe { self.submitter().enter::<libc::sigset_t>(count, 0, EnterFlags::GETEVENTS.bits(), None) }?;
        }
        Ok(())
    }

    fn submit_and_wait(&mut self, pause: Duration, replies: usize) -> io::Result<()> {
        let parameters = self.uring.params();
        // Otherwise an idle shard shows as a core that waits for a disk.
        let flags = if parameters.is_feature_no_iowait() { EnterFlags::NO_IOWAIT } else { EnterFlags::empty() };
        let timeout = Timespec::from(pause);
        let mut arguments = SubmitArgs::new().timespec(&timeout);
        // A send's completion must not wait for the window to end: the next send on its link waits for it.
        let mut wanted = if self.has_new_send { 1 } else { replies.max(1) };
        if wanted > 1 && pause > REPLY_WINDOW {
            if parameters.is_feature_min_timeout() {
                arguments = arguments.min_wait_usec(REPLY_WINDOW.as_micros() as u32);
            } else {
                wanted = 1;
            }
        }
        self.submitter().submit_with_args_and_flags(wanted, &arguments, flags).map(drop)
    }

    fn sort_completions(&mut self) {
        let mut was_woken = false;
        for completion in self.uring.completion() {
            match completion.user_data() {
                WAKE_UP => was_woken = true,
                CANCELLATION => {}
                user_data => {
                    if let Some(completions) = &mut self.completions[Operation::machine(user_data)] {
                        completions.push_back(completion);
                    }
                }
            }
        }
        if let Some(shard_waker) = self.shard_waker.take_if(|_| was_woken) {
            shard_waker.answer();
            self.was_woken = true;
            if !self.is_closing {
                self.listen_to(shard_waker);
            }
        }
    }
}

impl Drop for Ring {
    /// The shard's successor has the same waker, which would never wake it if a closed ring took one of its
    /// bytes and left it unanswered.
    fn drop(&mut self) {
        self.is_closing = true;
        // SAFETY: it names no memory.
        unsafe { self.push(opcode::AsyncCancel::new(WAKE_UP).build().user_data(CANCELLATION)) };
        for _ in 0..3 {
            self.was_woken = false;
            if self.shard_waker.is_none() || self.enter(Duration::from_millis(10), 0).is_err() {
                break;
            }
        }
    }
}
