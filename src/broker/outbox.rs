//! What the cluster owes its connections: one output for each request, and none after a disconnect.

use std::collections::{BTreeMap, VecDeque};

use kafka_protocol::protocol::Encodable;
use oms_protocol::frame::RequestHeader;

/// Names a connection. The caller chooses it, and never uses one twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConnectionId(pub u64);

/// The outcome of one request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Output {
    /// Write this whole frame.
    Reply(Vec<u8>),
    /// The request takes no reply: a Produce with `acks=0`.
    Silence,
    /// Close the connection.
    Close,
}

/// A request's origin: all that is needed to answer it later.
#[derive(Debug, Clone, Copy)]
pub(super) struct Call {
    pub connection: ConnectionId,
    pub node: i32,
    pub header: RequestHeader,
    pub request_bytes: usize,
}

impl Call {
    pub fn version(self) -> i16 {
        self.header.version
    }

    pub fn encode(self, body: &impl Encodable) -> Output {
        self.header.reply(body).map_or_else(
            |error| {
                tracing::error!("the embedded broker cannot encode its reply to {:?}: {error}", self.header);
                Output::Close
            },
            Output::Reply,
        )
    }
}

#[derive(Debug, Default)]
pub(super) struct Outbox {
    /// The connections that await an output, each with what an injected fault puts in its place.
    owed: BTreeMap<ConnectionId, Option<Output>>,
    ready: VecDeque<(ConnectionId, Output)>,
}

impl Outbox {
    pub fn expect(&mut self, connection: ConnectionId) {
        self.owed.insert(connection, None);
    }

    #[cfg(feature = "testing")]
    pub fn substitute(&mut self, connection: ConnectionId, output: Output) {
        self.owed.insert(connection, Some(output));
    }

    pub fn reply(&mut self, call: Call, body: &impl Encodable) {
        self.push(call.connection, call.encode(body));
    }

    pub fn push(&mut self, connection: ConnectionId, output: Output) {
        if let Some(substitute) = self.owed.remove(&connection) {
            self.ready.push_back((connection, substitute.unwrap_or(output)));
        }
    }

    pub fn pop(&mut self) -> Option<(ConnectionId, Output)> {
        self.ready.pop_front()
    }

    pub fn forget(&mut self, connection: ConnectionId) {
        self.owed.remove(&connection);
        self.ready.retain(|(addressee, _)| *addressee != connection);
    }
}
