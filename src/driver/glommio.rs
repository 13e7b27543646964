//! The glommio driver: io_uring for the readiness and timers of an idle shard, plain system calls for the rest.
//!
//! All of glommio stays in this file. One task runs every machine of the shard and yields after each cycle.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_lite::{AsyncRead, AsyncWrite, FutureExt};
use glommio::net::TcpStream;
use glommio::timer::Timer;
use glommio::{LocalExecutor, LocalExecutorBuilder};
use socket2::{SockRef, Socket};

use super::readiness::{Reactor, ReadySockets, Stream, send_vectored};
use super::{Machine, Pump, ShardWaker, cycle_all, host_error, now, probe};
use crate::client::network::Link;
use crate::error::Result;

/// A wait up to this long is one `ppoll`. A sleep in glommio takes ten system calls and more, one of which
/// interrupts every other shard.
const NAP: Duration = Duration::from_millis(10);
/// After its thread was paused, glommio may sleep though the task is runnable. So a timer is always set.
const FALLBACK: Duration = Duration::from_millis(100);
/// Under less, glommio panics or exits the process.
pub(super) const LOCKED_BYTES: u64 = 512 << 10;

pub(super) struct Executor(LocalExecutor);

impl Executor {
    pub fn start() -> Result<Self> {
        // The thread is pinned already. The registered memory is for file I/O, of which there is none.
        LocalExecutorBuilder::default().io_memory(0).ring_depth(64).make().map(Self).map_err(probe::did_not_start)
    }

    pub fn run<M: Machine>(self, machines: &mut [M], shard_waker: &Arc<ShardWaker>) -> Result<()> {
        self.0.run(drive(machines, shard_waker))
    }
}

async fn drive<M: Machine>(machines: &mut [M], shard_waker: &Arc<ShardWaker>) -> Result<()> {
    let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
    let task = Rc::new(Task { waker, watcher: RefCell::default() });
    let receiver = shard_waker.receiver().try_clone().map(|receiver| task.watch(OwnedFd::from(receiver).into()));
    let mut receiver = receiver.map_err(|error| host_error("open a socket", error))?;
    let mut pumps: Vec<_> =
        machines.iter().map(|_| Some(Pump::new(ReadySockets::new(task.clone()), shard_waker.clone().into()))).collect();
    let mut timer = Timer::new(Duration::ZERO);

    poll_fn(|context| {
        while receiver.read(&mut [0; 64]).is_ok_and(|bytes| bytes > 0) {
            shard_waker.answer();
            pumps.iter_mut().flatten().for_each(Pump::wake);
        }
        // glommio does not say which socket woke the task, and each call that blocks renews the interest in its own.
        pumps.iter_mut().flatten().for_each(|pump| pump.sockets.retry_all());
        let Some(next) = cycle_all(machines, &mut pumps) else { return Poll::Ready(Ok(())) };
        let pause = next - now();
        let is_idle = !task.watcher.borrow_mut().wait(pause.min(NAP)) && pause > NAP;
        if is_idle {
            timer.reset(next - now());
        }
        let is_due = timer.poll(context).is_ready();
        if is_due {
            timer.reset(FALLBACK);
            let _ = timer.poll(context);
        }
        if is_due || !is_idle {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    })
    .await
}

/// The one task, as its sockets see it.
struct Task {
    waker: Waker,
    watcher: RefCell<ReadinessWatcher>,
}

/// Finds the ready sockets between two cycles. glommio looks at its rings only when the task sleeps or its time
/// slice ends, and until then what it says of a socket is out of date.
#[derive(Default)]
struct ReadinessWatcher {
    /// The sockets that would have blocked in this cycle.
    blocked: Vec<libc::pollfd>,
    /// Those that the last wait reported, less those that a read has emptied since.
    ready: Vec<RawFd>,
}

impl ReadinessWatcher {
    fn watch(&mut self, socket: RawFd, events: libc::c_short) {
        self.blocked.push(libc::pollfd { fd: socket, events, revents: 0 });
    }

    /// Returns whether any socket is ready.
    fn wait(&mut self, patience: Duration) -> bool {
        let timeout = libc::timespec { tv_sec: patience.as_secs() as _, tv_nsec: patience.subsec_nanos().into() };
        // SAFETY: the list has the length that the call is told of. It and `timeout` outlive the call.
        unsafe {
            libc::ppoll(self.blocked.as_mut_ptr(), self.blocked.len() as _, &raw const timeout, std::ptr::null())
        };
        // A call that a signal cuts short marks nothing, and the next one finds what is ready.
        self.ready.clear();
        self.ready.extend(self.blocked.drain(..).filter(|socket| socket.revents != 0).map(|socket| socket.fd));
        !self.ready.is_empty()
    }
}

impl Task {
    fn watch(self: &Rc<Self>, socket: Socket) -> GlommioStream {
        // SAFETY: the descriptor is an open socket, and `into_raw_fd` gives up its only other owner.
        let stream = unsafe { TcpStream::from_raw_fd(socket.into_raw_fd()) };
        GlommioStream { stream, task: self.clone() }
    }
}

impl Reactor for Rc<Task> {
    type Stream = GlommioStream;

    fn adopt(&self, _: Link, socket: Socket) -> io::Result<GlommioStream> {
        Ok(self.watch(socket))
    }
}

struct GlommioStream {
    stream: TcpStream,
    task: Rc<Task>,
}

impl GlommioStream {
    fn directly<T>(&self, operation: impl FnOnce(&Socket) -> T) -> T {
        // SAFETY: `stream` owns the descriptor, and outlives the borrow.
        let descriptor = unsafe { BorrowedFd::borrow_raw(self.stream.as_raw_fd()) };
        operation(&SockRef::from(&descriptor))
    }

    /// Has the watcher watch for `events`, which glommio already does.
    fn blocked(&self, events: libc::c_short) -> io::Result<usize> {
        self.task.watcher.borrow_mut().watch(self.stream.as_raw_fd(), events);
        Err(ErrorKind::WouldBlock.into())
    }
}

impl Stream for GlommioStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let socket = self.stream.as_raw_fd();
        if self.task.watcher.borrow().ready.contains(&socket) {
            let result = self.directly(|mut socket| socket.read(buffer));
            if !result.as_ref().is_ok_and(|bytes| *bytes == buffer.len()) {
                self.task.watcher.borrow_mut().ready.retain(|ready| *ready != socket);
            }
            if !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                return result;
            }
        }
        match Pin::new(&mut self.stream).poll_read(&mut Context::from_waker(&self.task.waker), buffer) {
            Poll::Ready(result) => result,
            Poll::Pending => self.blocked(libc::POLLIN),
        }
    }

    fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match self.directly(|socket| send_vectored(socket, slices)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                // glommio has no vectored write, and registers interest only through a write of its own.
                match Pin::new(&mut self.stream).poll_write(&mut Context::from_waker(&self.task.waker), &slices[0]) {
                    Poll::Ready(result) => result,
                    Poll::Pending => self.blocked(libc::POLLOUT),
                }
            }
            result => result,
        }
    }
}
