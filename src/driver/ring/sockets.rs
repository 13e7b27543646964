//! One machine's sockets on the ring.
//!
//! An operation's memory stays in its socket's entry from submission to completion, and an entry stays until all
//! its operations have completed. That is what makes each `unsafe` here sound.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use io_uring::types::Fd;
use io_uring::{cqueue, opcode, squeue};
use rustix::io_uring::IoringRecvFlags;
use socket2::{SockAddr, Socket};

use super::operation::Operation;
use super::queues::Ring;
use super::zero_copy::ZeroCopy;
use crate::client::network::{Incoming, Link, Outgoing};
use crate::driver::sockets::{Event, PARTS_PER_SEND, Sockets, entry, new_socket};
use crate::pool::Pool;

/// How long dropping waits for the kernel to hand memory back, before it gives that memory up for good.
const DROP_PATIENCE: Duration = Duration::from_millis(500);
/// A receive that has had to wait 128 times moves to a thread of the kernel's. At this size that takes a slow link.
const RECEIVE_BYTES_MAX: usize = 512 << 10;
/// Waits for the socket without first making a call that would only find it not ready. Sends have the same flag.
const POLL_FIRST: u16 = IoringRecvFlags::POLL_FIRST.bits();

pub(super) struct RingSockets {
    ring: Rc<RefCell<Ring>>,
    machine: usize,
    /// By link. The boxes keep what the kernel points to in place when the table grows.
    sockets: Vec<Option<Box<OpenSocket>>>,
    zero_copy: ZeroCopy,
    /// Completions that did not come from the kernel.
    events: VecDeque<(Link, Event)>,
}

struct OpenSocket {
    socket: Socket,
    /// Its place in the ring's table, if it has one.
    slot: Option<u32>,
    connecting: Option<SockAddr>,
    sending: Option<Outgoing>,
    message: libc::msghdr,
    parts: Vec<libc::iovec>,
    receiving: Option<Incoming>,
    /// Whether the last send found the socket full.
    is_full: bool,
    /// Whether the last receive left bytes behind.
    has_input: bool,
    is_closing: bool,
}

impl OpenSocket {
    fn new(address: SocketAddr, ring: &mut Ring) -> io::Result<Box<Self>> {
        let socket = new_socket(address)?;
        Ok(Box::new(Self {
            slot: ring.register_socket(socket.as_raw_fd()),
            socket,
            connecting: None,
            sending: None,
            // SAFETY: it is a C structure for which all zeros means no address, no parts and no control messages.
            message: unsafe { std::mem::zeroed() },
            parts: Vec::new(),
            receiving: None,
            is_full: false,
            has_input: false,
            is_closing: false,
        }))
    }

    /// Builds an entry that names this socket, by its slot if it has one.
    fn entry(&self, build: impl FnOnce(Fd) -> squeue::Entry) -> squeue::Entry {
        match self.slot {
            Some(slot) => build(Fd(slot as i32)).flags(squeue::Flags::FIXED_FILE),
            None => build(Fd(self.socket.as_raw_fd())),
        }
    }

    fn is_busy(&self) -> bool {
        self.connecting.is_some() || self.sending.is_some() || self.receiving.is_some()
    }
}

impl RingSockets {
    pub fn new(ring: Rc<RefCell<Ring>>) -> Self {
        let machine = ring.borrow_mut().add_machine();
        Self { ring, machine, sockets: Vec::new(), zero_copy: ZeroCopy::default(), events: VecDeque::new() }
    }

    fn socket(&mut self, link: Link) -> &mut OpenSocket {
        self.sockets[link.index()].as_mut().expect("a socket stays until its operations have completed")
    }

    /// # Safety
    ///
    /// As for [`Ring::push`].
    unsafe fn submit(&mut self, operation: Operation, entry: squeue::Entry) {
        // SAFETY: the caller's promise is the one that this needs.
        unsafe { self.ring.borrow_mut().push(entry.user_data(operation.encode(self.machine))) };
    }

    /// Closes the socket of `link`, which has no operation under way.
    fn remove(&mut self, link: Link) {
        let Some(socket) = entry(&mut self.sockets, link).take() else { return };
        assert!(!socket.is_busy(), "a socket stays until its operations have completed");
        if self.zero_copy.has_loans(link) {
            // A plain close would go on sending from the lent memory, for minutes if the peer is deaf. Before Linux
            // 6.13 it would not even be the last: the ring keeps the socket until all older operations have completed.
            let _ = rustix::net::connect_unspec(&socket.socket);
        }
        if let Some(slot) = socket.slot {
            self.ring.borrow_mut().unregister_socket(slot);
        }
    }

    /// From here on no send gets a byte out, not even one that has yet to be submitted.
    fn start_closing(&mut self, link: Link) {
        if let Some(socket) = entry(&mut self.sockets, link) {
            socket.is_closing = true;
            let _ = socket.socket.shutdown(Shutdown::Both);
            if socket.is_busy() {
                self.ring.borrow_mut().cancel_all(socket.socket.as_raw_fd());
            }
        }
        self.finish_closing(link);
    }

    fn finish_closing(&mut self, link: Link) {
        if entry(&mut self.sockets, link).as_ref().is_none_or(|socket| socket.is_closing && !socket.is_busy()) {
            self.remove(link);
            self.events.push_back((link, Event::Closed));
        }
    }

    fn complete(&mut self, completion: &cqueue::Entry) -> (Link, Event) {
        let code = completion.result();
        let result = usize::try_from(code).map_err(|_| io::Error::from_raw_os_error(code.wrapping_neg()));
        let (link, event) = match Operation::decode(completion.user_data()) {
            Operation::Connect(link) => {
                self.socket(link).connecting = None;
                (link, Event::Connected(result.map(drop)))
            }
            Operation::Send(link) => (link, self.complete_send(link, result)),
            Operation::ZeroCopySend(loan) if cqueue::notif(completion.flags()) => {
                return (self.zero_copy.released(loan, code), Event::Released);
            }
            Operation::ZeroCopySend(loan) => {
                let (link, result) = self.zero_copy.sent(loan, result, cqueue::more(completion.flags()));
                (link, self.complete_send(link, result))
            }
            Operation::Receive(link) => {
                let socket = self.socket(link);
                socket.has_input = cqueue::sock_nonempty(completion.flags());
                (link, Event::Received(socket.receiving.take().expect("it was submitted"), result))
            }
        };
        self.finish_closing(link);
        (link, event)
    }

    fn complete_send(&mut self, link: Link, result: io::Result<usize>) -> Event {
        let socket = self.socket(link);
        let offered: usize = socket.parts.iter().map(|part| part.iov_len).sum();
        socket.is_full = result.as_ref().is_ok_and(|bytes| (1..offered).contains(bytes));
        Event::Sent(socket.sending.take().expect("it was submitted"), result)
    }

    fn is_idle(&self) -> bool {
        self.sockets.iter().all(Option::is_none) && self.zero_copy.is_idle()
    }
}

impl Sockets for RingSockets {
    fn connect(&mut self, link: Link, address: SocketAddr) {
        self.remove(link);
        let socket = match OpenSocket::new(address, &mut self.ring.borrow_mut()) {
            Ok(socket) => self.sockets[link.index()].insert(socket),
            Err(error) => return self.events.push_back((link, Event::Connected(Err(error)))),
        };
        let address = socket.connecting.insert(address.into());
        let pointer = address.as_ptr().cast();
        let len = address.len();
        let connect = socket.entry(|target| opcode::Connect::new(target, pointer, len).build());
        // SAFETY: the address stays in the socket's entry until the completion.
        unsafe { self.submit(Operation::Connect(link), connect) };
    }

    fn send(&mut self, link: Link, mut outgoing: Outgoing) {
        let wants_zero_copy = outgoing.frames[0].is_zero_copy();
        if wants_zero_copy {
            // A loan ends when all of it has been acknowledged. One request's reply must not wait for the next one.
            outgoing.frames.truncate(1);
        }
        let loan = wants_zero_copy.then(|| self.zero_copy.lend(link, &outgoing)).flatten();
        let socket = self.socket(link);
        assert!(socket.sending.is_none(), "a link has one send at a time");
        let part = |part: &[u8]| libc::iovec { iov_base: part.as_ptr().cast_mut().cast(), iov_len: part.len() };
        socket.parts.clear();
        socket.parts.extend(socket.sending.insert(outgoing).parts().take(PARTS_PER_SEND).map(part));
        socket.message.msg_iov = socket.parts.as_mut_ptr();
        socket.message.msg_iovlen = socket.parts.len() as _;

        let message = &raw const socket.message;
        let first = if socket.is_full { POLL_FIRST } else { 0 };
        // A closed peer gives an error, not a signal.
        let flags = libc::MSG_NOSIGNAL as u32;
        let send = socket.entry(|target| match &loan {
            Some(loan) => loan.apply(opcode::SendMsgZc::new(target, message).flags(flags), first).build(),
            None => opcode::SendMsg::new(target, message).flags(flags).ioprio(first).build(),
        });
        let operation = loan.map_or(Operation::Send(link), |loan| Operation::ZeroCopySend(loan.number));
        // SAFETY: the message, its parts and the frames that they point into stay in the socket's entry until the
        // completion, and a frame that is shared cannot change. A loan holds its frame until the kernel lets go.
        unsafe { self.submit(operation, send) };
    }

    fn receive(&mut self, link: Link, incoming: Incoming) {
        let socket = self.socket(link);
        assert!(socket.receiving.is_none(), "a link has one receive at a time");
        // The kernel then takes in piece after piece without coming back for each.
        let flags = if incoming.is_one_frame() { libc::MSG_WAITALL } else { 0 };
        let space = socket.receiving.insert(incoming).space();
        let pointer = space.as_mut_ptr();
        let len = space.len().min(RECEIVE_BYTES_MAX) as u32;
        let first = if socket.has_input { 0 } else { POLL_FIRST };
        let receive = socket.entry(|target| opcode::Recv::new(target, pointer, len).flags(flags).ioprio(first).build());
        // SAFETY: the buffer stays in the socket's entry until the completion, and nothing looks at it there.
        unsafe { self.submit(Operation::Receive(link), receive) };
    }

    fn close(&mut self, link: Link) {
        // A TLS alert is submitted just before its socket is closed.
        self.flush();
        self.start_closing(link);
    }

    fn flush(&mut self) {
        // A failure comes again in the driver's own entry, which reports it.
        let _ = self.ring.borrow_mut().submit_sends();
    }

    fn register(&mut self, pool: Pool) {
        self.zero_copy.register(&self.ring.borrow(), self.machine, pool);
    }

    fn poll(&mut self) -> Option<(Link, Event)> {
        self.events.pop_front().or_else(|| {
            let completion = self.ring.borrow_mut().next_completion(self.machine)?;
            Some(self.complete(&completion))
        })
    }
}

impl Drop for RingSockets {
    fn drop(&mut self) {
        for index in 0..self.sockets.len() {
            if self.sockets[index].as_ref().is_some_and(|socket| !socket.is_closing) {
                self.start_closing(Link::at(index));
            }
        }
        let deadline = Instant::now() + DROP_PATIENCE;
        loop {
            while self.poll().is_some() {}
            if self.is_idle() {
                return self.zero_copy.unregister(&self.ring.borrow(), self.machine);
            }
            let patience = deadline.saturating_duration_since(Instant::now());
            if self.ring.borrow_mut().enter(patience, 0).is_err() || patience.is_zero() {
                break;
            }
        }
        // The kernel may still use this memory, so it must never be used for anything else.
        std::mem::forget((std::mem::take(&mut self.sockets), std::mem::take(&mut self.zero_copy)));
        self.ring.borrow_mut().remove_machine(self.machine);
    }
}
