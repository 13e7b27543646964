//! The ring against real sockets: what the kernel holds is never handed back early, and never touched afterwards.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use socket2::SockRef;

use super::*;
use crate::client::network::{Frame, Incoming, Link, Outgoing, Splice};
use crate::driver::sockets::{Event, Sockets};
use crate::pool::Pool;

const PATIENCE: Duration = Duration::from_secs(60);
/// More than a socket and its deaf peer take.
const FRAME_BYTES: usize = 8 << 20;
const LENT: u8 = 1;
const REUSED: u8 = 2;
const REPLY: u8 = 3;

struct Rig {
    sockets: RingSockets,
    ring: Rc<RefCell<Ring>>,
    pool: Pool,
    listener: TcpListener,
}

impl Rig {
    fn new() -> Self {
        let ring = Rc::new(RefCell::new(Ring::start().unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        SockRef::from(&listener).set_recv_buffer_size(4 << 10).unwrap();
        Self { sockets: RingSockets::new(ring.clone()), ring, pool: Pool::new(4 * FRAME_BYTES).unwrap(), listener }
    }

    fn next_event(&mut self) -> (Link, Event) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(event) = self.sockets.poll() {
                return event;
            }
            assert!(Instant::now() < deadline, "nothing completed");
            self.ring.borrow_mut().enter(Duration::from_millis(100), 0).unwrap();
        }
    }

    /// Returns the peer's end.
    fn connect(&mut self, link: Link) -> TcpStream {
        self.sockets.connect(link, self.listener.local_addr().unwrap());
        assert!(matches!(self.next_event(), (connected, Event::Connected(Ok(()))) if connected == link));
        let (peer, _) = self.listener.accept().unwrap();
        peer.set_read_timeout(Some(PATIENCE)).unwrap();
        peer
    }

    fn frame(&self, bytes: usize, is_zero_copy: bool) -> Rc<Frame> {
        let mut frame = Frame::default();
        frame.bytes.push(LENT);
        let mut buffer = self.pool.take(bytes).unwrap();
        buffer.fill(LENT);
        frame.splices.push(Splice { position: 1, len: bytes, buffer });
        if is_zero_copy {
            frame.prepare_zero_copy(&self.pool);
        }
        Rc::new(frame)
    }

    /// Makes one send, which the peer's buffer is too small for. Returns how much of it the socket took.
    fn send_some(&mut self, link: Link, frame: &Rc<Frame>) -> usize {
        self.sockets.send(link, Outgoing { frames: vec![frame.clone()], skip: 0 });
        loop {
            match self.next_event() {
                (_, Event::Sent(outgoing, Ok(0))) => self.sockets.send(link, outgoing),
                (_, Event::Sent(_, result)) => return result.unwrap(),
                _ => {}
            }
        }
    }

    /// Leaves a send and a receive waiting in the kernel.
    fn block(&mut self, link: Link, frame: &Rc<Frame>) {
        let skip = self.send_some(link, frame);
        assert!(skip < FRAME_BYTES);
        self.sockets.send(link, Outgoing { frames: vec![frame.clone()], skip });
        self.sockets.receive(link, Incoming::new(self.pool.take(64 << 10).unwrap()));
        self.ring.borrow_mut().enter(Duration::ZERO, 0).unwrap();
    }
}

fn overwrite(frame: &mut Rc<Frame>) {
    Rc::get_mut(frame).expect("the driver has let go").splices[0].buffer.fill(REUSED);
}

/// All that reaches `peer` until the connection ends.
fn drain(peer: &mut TcpStream) -> Vec<u8> {
    let mut received = Vec::new();
    if let Err(error) = peer.read_to_end(&mut received) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    received
}

#[test]
#[ignore = "needs io_uring"]
fn a_cut_connection_hands_all_memory_back_and_then_touches_none() {
    for is_zero_copy in [false, true] {
        let mut rig = Rig::new();
        let link = Link::at(7);
        rig.sockets.register(rig.pool.clone());
        let mut peer = rig.connect(link);
        let mut frame = rig.frame(FRAME_BYTES, is_zero_copy);
        rig.block(link, &frame);

        rig.sockets.close(link);
        let mut incoming = None;
        let mut was_sent = false;
        let mut is_closed = false;
        while !is_closed || Rc::strong_count(&frame) > 1 {
            match rig.next_event().1 {
                Event::Sent(..) if !is_closed => was_sent = true,
                Event::Received(returned, _) if !is_closed => incoming = Some(returned),
                Event::Closed => is_closed = true,
                Event::Released => assert!(is_zero_copy),
                _ => panic!("an operation completed after the close"),
            }
        }
        let mut incoming = incoming.filter(|_| was_sent).expect("both operations came back");
        overwrite(&mut frame);
        incoming.space().fill(REUSED);

        // It may find the connection reset.
        let _ = peer.write_all(&[REPLY; 1024]);
        let received = drain(&mut peer);
        rig.ring.borrow_mut().enter(Duration::from_millis(10), 0).unwrap();
        assert!(!received.contains(&REUSED), "memory was read after its return");
        assert!(incoming.space().iter().all(|byte| *byte == REUSED), "memory was written after its return");
        assert!(rig.sockets.poll().is_none());
    }
}

/// Shows that the test above can fail: the kernel does read lent memory after the send has completed.
#[test]
#[ignore = "needs io_uring"]
fn a_zero_copy_send_holds_its_frame_until_the_peer_has_it() {
    let mut rig = Rig::new();
    let link = Link::at(0);
    rig.sockets.register(rig.pool.clone());
    let mut peer = rig.connect(link);
    let mut frame = rig.frame(64 << 10, true);
    let memory = Rc::get_mut(&mut frame).unwrap().splices[0].buffer.as_mut_ptr();
    let sent = rig.send_some(link, &frame);
    assert_eq!(Rc::strong_count(&frame), 2);

    // SAFETY: the frame keeps the buffer alive, and no reference to its bytes exists. Only the kernel reads them.
    unsafe { memory.write_bytes(REUSED, 64 << 10) };
    let mut received = vec![0; sent];
    peer.read_exact(&mut received).unwrap();
    assert_eq!([received[1], received[sent - 1]], [LENT, REUSED]);
    assert!(matches!(rig.next_event().1, Event::Released));
    assert_eq!(Rc::strong_count(&frame), 1);
}

#[test]
#[ignore = "needs io_uring"]
fn a_machine_that_ends_takes_its_memory_back_from_the_kernel() {
    for is_zero_copy in [false, true] {
        let mut rig = Rig::new();
        let link = Link::at(0);
        let mut peer = rig.connect(link);
        let mut frame = rig.frame(FRAME_BYTES, is_zero_copy);
        rig.block(link, &frame);
        drop(rig.sockets);
        overwrite(&mut frame);
        assert!(!drain(&mut peer).contains(&REUSED));
        drop(frame);
        assert_eq!(rig.pool.lent_bytes(), 0);
    }
}

#[test]
#[ignore = "needs io_uring"]
fn one_cycle_may_submit_more_than_the_queue_holds() {
    const LINKS: usize = 200;
    let mut rig = Rig::new();
    let mut peers: Vec<_> = (0..LINKS).map(|index| rig.connect(Link::at(index))).collect();
    for (index, peer) in peers.iter_mut().enumerate() {
        peer.write_all(&[index as u8]).unwrap();
        rig.sockets.send(Link::at(index), Outgoing { frames: vec![rig.frame(10, false)], skip: 0 });
        rig.sockets.receive(Link::at(index), Incoming::new(rig.pool.take(64).unwrap()));
    }
    for _ in 0..2 * LINKS {
        match rig.next_event() {
            (_, Event::Sent(_, result)) => assert_eq!(result.unwrap(), 11),
            (link, Event::Received(mut incoming, Ok(1))) => assert_eq!(usize::from(incoming.space()[0]), link.index()),
            _ => panic!("an operation failed"),
        }
    }
}
