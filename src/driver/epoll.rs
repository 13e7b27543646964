//! The epoll driver, for hosts that deny io_uring and for calls that block.

use std::cell::Cell;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use socket2::Socket;

use super::readiness::{Reactor, ReadySockets, Stream, send_vectored};
use super::{Machine, Pump, SLEEP_MAX, ShardWaker, cycle_all, host_error, now};
use crate::client::network::Link;
use crate::error::Result;
use crate::time::Time;

const EVENTS_PER_WAIT: usize = 256;
/// An event's data has its machine's number in the high half and its link in the low one, unless it is this.
const WAKE_UP: u64 = u64::MAX;

type EpollPump = Pump<ReadySockets<EpollReactor>>;

pub(super) fn run<M: Machine>(machines: &mut [M], shard_waker: &Arc<ShardWaker>) -> Result<()> {
    let epoll = Epoll::new(shard_waker)?;
    let mut pumps: Vec<_> = (0..machines.len()).map(|machine| Some(epoll.pump(machine))).collect();
    while let Some(next) = cycle_all(machines, &mut pumps) {
        epoll.wait_until(next, &mut pumps)?;
    }
    Ok(())
}

/// Drives one network on the caller's thread, one call at a time. Connections last between calls.
pub(crate) struct Blocking {
    epoll: Rc<Epoll>,
    pump: Option<EpollPump>,
}

impl Blocking {
    pub fn new() -> Result<Self> {
        let epoll = Epoll::new(&ShardWaker::new().map_err(|error| host_error("open a socket", error))?)?;
        Ok(Self { pump: Some(epoll.pump(0)), epoll })
    }

    /// Returns when `machine` has finished.
    pub(super) fn run(&mut self, machine: &mut impl Machine) -> Result<()> {
        self.pump.iter_mut().for_each(Pump::wake);
        let mut next = Some(Time::default());
        while let Some(due) = next {
            self.epoll.wait_until(due, std::slice::from_mut(&mut self.pump))?;
            next = self.pump.as_mut().and_then(|pump| pump.cycle(machine, now));
        }
        Ok(())
    }
}

struct Epoll {
    descriptor: OwnedFd,
    shard_waker: Arc<ShardWaker>,
    /// Timeouts finer than a millisecond need Linux 5.11, and a seccomp profile that knows the call.
    has_fine_timeouts: Cell<bool>,
}

impl Epoll {
    fn new(shard_waker: &Arc<ShardWaker>) -> Result<Rc<Self>> {
        let create = || -> io::Result<OwnedFd> {
            let descriptor = epoll::create(CreateFlags::CLOEXEC)?;
            epoll::add(&descriptor, shard_waker.receiver(), EventData::new_u64(WAKE_UP), EventFlags::IN)?;
            Ok(descriptor)
        };
        let descriptor = create().map_err(|error| host_error("start epoll", error))?;
        Ok(Rc::new(Self { descriptor, shard_waker: shard_waker.clone(), has_fine_timeouts: Cell::new(true) }))
    }

    fn pump(self: &Rc<Self>, machine: usize) -> EpollPump {
        Pump::new(ReadySockets::new(EpollReactor { epoll: self.clone(), machine }), self.shard_waker.clone().into())
    }

    /// Sleeps, and tells `pumps` what woke it.
    fn wait_until(&self, deadline: Time, pumps: &mut [Option<EpollPump>]) -> Result<()> {
        let mut events = [MaybeUninit::uninit(); EVENTS_PER_WAIT];
        let events = match self.wait(&mut events, (deadline - now()).min(SLEEP_MAX)) {
            Ok(events) => events,
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            Err(_) if self.has_fine_timeouts.replace(false) => return Ok(()),
            Err(error) => return Err(host_error("wait on epoll", error)),
        };
        for event in events {
            let data = { event.data }.u64();
            if data == WAKE_UP {
                let _ = self.shard_waker.receiver().read(&mut [0; 64]);
                self.shard_waker.answer();
                pumps.iter_mut().flatten().for_each(Pump::wake);
            } else if let Some(pump) = &mut pumps[(data >> 32) as usize]
                && let Some(stream) = pump.sockets.retry(Link::at(data as u32 as usize))
            {
                stream.edges |= event.flags;
            }
        }
        Ok(())
    }

    fn wait<'a>(&self, events: &'a mut [MaybeUninit<epoll::Event>], pause: Duration) -> io::Result<&'a [epoll::Event]> {
        if !self.has_fine_timeouts.get() {
            let millis = Duration::from_millis(pause.as_micros().div_ceil(1_000) as u64);
            return Ok(epoll::wait(&self.descriptor, events, millis.try_into().ok().as_ref())?.0);
        }
        let timeout = libc::timespec { tv_sec: pause.as_secs() as _, tv_nsec: pause.subsec_nanos().into() };
        let descriptor = self.descriptor.as_raw_fd();
        let no_mask = std::ptr::null::<libc::sigset_t>();
        // SAFETY: `events` has room for as many events as the call is told of, in the kernel's layout, and
        // `timeout` outlives the call.
        let count = unsafe {
            libc::syscall(
                libc::SYS_epoll_pwait2,
                descriptor,
                events.as_mut_ptr(),
                events.len(),
                &raw const timeout,
                no_mask,
                0usize,
            )
        };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        // SAFETY: the kernel has written the first `count` events.
        Ok(unsafe { std::slice::from_raw_parts(events.as_ptr().cast(), count) })
    }
}

/// The epoll set, as one machine's sockets see it.
struct EpollReactor {
    epoll: Rc<Epoll>,
    machine: usize,
}

impl Reactor for EpollReactor {
    type Stream = EpollStream;

    fn adopt(&self, link: Link, socket: Socket) -> io::Result<EpollStream> {
        let data = EventData::new_u64((self.machine as u64) << 32 | link.index() as u64);
        let interest = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        epoll::add(&self.epoll.descriptor, &socket, data, interest)?;
        Ok(EpollStream { socket, edges: EventFlags::empty(), epoll: self.epoll.clone() })
    }
}

struct EpollStream {
    socket: Socket,
    /// What edges have reported, and no call has used up since.
    edges: EventFlags,
    epoll: Rc<Epoll>,
}

impl EpollStream {
    /// Makes the call only if an edge has come. A call that moves less than `wanted` has used the edge up.
    fn on_edge(
        &mut self,
        edge: EventFlags,
        wanted: usize,
        call: impl FnOnce(&Socket) -> io::Result<usize>,
    ) -> io::Result<usize> {
        if !self.edges.intersects(edge | EventFlags::ERR | EventFlags::HUP | EventFlags::RDHUP) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let result = call(&self.socket);
        match &result {
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.edges.remove(edge),
            Ok(moved) if *moved < wanted => self.edges.remove(edge),
            _ => {}
        }
        result
    }
}

impl Stream for EpollStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.on_edge(EventFlags::IN, buffer.len(), |mut socket| socket.read(buffer))
    }

    fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let wanted = slices.iter().map(|slice| slice.len()).sum();
        self.on_edge(EventFlags::OUT, wanted, |socket| send_vectored(socket, slices))
    }
}

impl Drop for EpollStream {
    /// Closing is not enough while a child process that is starting has a copy of the descriptor. The old socket's
    /// events would then be taken for those of the link's next one.
    fn drop(&mut self) {
        let _ = epoll::delete(&self.epoll.descriptor, &self.socket);
    }
}
