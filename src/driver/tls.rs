//! TLS between one connection and its socket. The socket gets buffers of ciphertext in place of the connection's own.
//!
//! Bytes count as sent once they are encrypted, a little before they leave. That errs on the safe side:
//! a request is never reported as unsent when the broker may have it.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::rc::Rc;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use super::sockets::Sockets;
use super::sockets::peer_closed;
use crate::client::network::{Incoming, Link, Network, Outgoing};
use crate::config::Address;
use crate::error::Error;
use crate::pool::Buffer;
use crate::tls;

/// How much is encrypted ahead of the socket, and so the most that one send carries.
const SEND_BYTES_MAX: usize = 256 << 10;
/// How much rustls is given at once. Its records are then still in the cache when they are copied out.
const ENCRYPT_BYTES_MAX: usize = 64 << 10;
const ENCRYPT_PARTS_MAX: usize = 64;
/// Most connections never get more than this at once. One that fills it moves on to the larger size.
const RECEIVE_BYTES_MIN: usize = 4 << 10;
const RECEIVE_BYTES_MAX: usize = 256 << 10;
const NOT_TLS: &str = "it does not answer the TLS handshake, so it may be a plaintext listener; see security.protocol";

pub(super) struct Session {
    tls: ClientConnection,
    broker: Address,
    has_heard: bool,
    /// One frame of ciphertext. `None` while the socket has it, and after a send has failed.
    output: Option<Outgoing>,
    /// `None` while the socket has it.
    input: Option<Incoming>,
    /// How much of `input` rustls has taken.
    input_taken: usize,
    /// How the last receive ended, if it brought nothing. It is reported after all that came before.
    end: Option<io::Error>,
}

impl Session {
    pub fn new(config: Arc<ClientConfig>, broker: &Address) -> Result<Self, Error> {
        let unusable = |flaw: &dyn std::fmt::Display| {
            Error::config(format_args!("cannot use TLS with {broker}: {flaw}"), "Use a DNS name or an IP address")
        };
        let name = ServerName::try_from(broker.host.clone()).map_err(|flaw| unusable(&flaw))?;
        let mut tls = ClientConnection::new(config, name).map_err(|flaw| unusable(&flaw))?;
        tls.set_buffer_limit(Some(ENCRYPT_BYTES_MAX));
        Ok(Self {
            tls,
            broker: broker.clone(),
            has_heard: false,
            output: Some(Outgoing { frames: vec![Rc::default()], skip: 0 }),
            input: Some(Incoming::new(Buffer::on_heap(RECEIVE_BYTES_MIN))),
            input_taken: 0,
            end: None,
        })
    }

    /// A failed send is not reported. The receive fails too, after it has brought any alert that says why.
    pub fn sent(&mut self, mut output: Outgoing, result: io::Result<usize>) {
        if let Ok(bytes) = result {
            output.skip += bytes;
            self.output = Some(output);
        }
    }

    pub fn received(&mut self, mut input: Incoming, result: io::Result<usize>) {
        // A plaintext listener takes our greeting for a request of absurd size, and hangs up.
        let has_hung_up = result.as_ref().map_or_else(|error| error.kind() == ErrorKind::ConnectionReset, |n| *n == 0);
        match result {
            _ if has_hung_up && !self.has_heard => self.end = Some(io::Error::other(NOT_TLS)),
            // Frames have lengths, so an end without close_notify hides nothing, and is an end like any other.
            Ok(0) => self.end = Some(peer_closed()),
            Ok(bytes) => input.advance(bytes),
            Err(error) => self.end = Some(error),
        }
        self.has_heard = true;
        self.input = Some(input);
    }

    /// Decrypts what has come, and submits a receive for more.
    pub fn receive(&mut self, sockets: &mut impl Sockets, network: &mut Network, link: Link) -> io::Result<()> {
        // After a failure there may be an alert to send, which tells the broker's log why.
        self.decrypt(sockets, network, link).inspect_err(|_| drop(self.encrypt(sockets, network, link, false)))
    }

    /// Encrypts what is to go, and submits a send for it.
    pub fn send(&mut self, sockets: &mut impl Sockets, network: &mut Network, link: Link) -> io::Result<()> {
        self.encrypt(sockets, network, link, true)
    }

    fn decrypt(&mut self, sockets: &mut impl Sockets, network: &mut Network, link: Link) -> io::Result<()> {
        loop {
            // Without room for plaintext nothing is received either, so the broker is held back as without TLS.
            let Some(mut plaintext) = network.take_input(link) else { return Ok(()) };
            let result = self.fill(plaintext.space());
            if tls::take_unmet_certificate_request() {
                network.lacks_certificate(link);
            }
            network.received(link, plaintext, *result.as_ref().unwrap_or(&0));
            if result? == 0 {
                break;
            }
        }
        if let Some(end) = self.end.take() {
            return Err(end);
        }
        if let Some(mut input) = self.input.take() {
            if input.space().is_empty() && self.input_taken < RECEIVE_BYTES_MAX {
                input = Incoming::new(Buffer::on_heap(RECEIVE_BYTES_MAX));
            }
            input.consume(input.filled().len());
            self.input_taken = 0;
            sockets.receive(link, input);
        }
        Ok(())
    }

    /// Writes some plaintext to `space`, and returns how much. Zero means that all input is used up.
    fn fill(&mut self, space: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.tls.reader().read(space) {
                Ok(0) => return Err(peer_closed()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            let mut untaken = self.input.as_ref().map_or(&[][..], |input| &input.filled()[self.input_taken..]);
            if untaken.is_empty() {
                return Ok(0);
            }
            self.input_taken += self.tls.read_tls(&mut untaken)?;
            self.tls.process_new_packets().map_err(|error| self.explain(&error))?;
        }
    }

    fn encrypt(
        &mut self,
        sockets: &mut impl Sockets,
        network: &mut Network,
        link: Link,
        takes_requests: bool,
    ) -> io::Result<()> {
        let Some(output) = &mut self.output else { return Ok(()) };
        let ciphertext = &mut Rc::get_mut(&mut output.frames[0]).expect("the socket has given it back").bytes;
        if output.skip == ciphertext.len() {
            output.skip = 0;
            ciphertext.clear();
            loop {
                while self.tls.wants_write() {
                    self.tls.write_tls(ciphertext)?;
                }
                if !takes_requests || self.tls.is_handshaking() || ciphertext.len() >= SEND_BYTES_MAX {
                    break;
                }
                let Some(plaintext) = network.take_output(link) else { break };
                let mut slices = [IoSlice::new(&[]); ENCRYPT_PARTS_MAX];
                let count = plaintext.gather(&mut slices);
                let result = self.tls.writer().write_vectored(&slices[..count]);
                network.sent(link, plaintext, *result.as_ref().unwrap_or(&0));
                result?;
            }
        }
        if !ciphertext.is_empty() {
            sockets.send(link, self.output.take().expect("it was just filled"));
        }
        Ok(())
    }

    fn explain(&self, error: &rustls::Error) -> io::Error {
        match tls::explain(error) {
            Ok(refusal) => {
                let cause = format_args!("the broker at {} {}", self.broker, refusal.flaw);
                io::Error::other(Error::new(crate::ErrorKind::Authentication, cause, refusal.remedy))
            }
            Err(_) if matches!(error, rustls::Error::InvalidMessage(_)) && self.tls.protocol_version().is_none() => {
                io::Error::other(NOT_TLS)
            }
            Err(flaw) => io::Error::other(format!("TLS failed: {flaw}")),
        }
    }
}
