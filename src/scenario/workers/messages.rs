//! What a coordinator and its workers say to each other.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::channel::Message;
use super::clock::Echo;
use crate::error::{Error, Printable};
use crate::scenario::hosts::{Directions, HandedIn, Progress};
use crate::scenario::roles::Roles;
use crate::workload::Starts;

#[derive(Serialize, Deserialize)]
pub(super) enum ToWorkers {
    /// Asks who is free. It is repeated until enough have offered.
    Call {
        cluster_id: Option<String>,
    },
    /// A worker that has offered keeps itself for that coordinator a moment. These are to do so until they are assigned,
    /// or for `timeout`, and the others are free.
    Hold {
        workers: Vec<u64>,
        timeout: Duration,
    },
    Assign(Box<Assignment>),
    /// Each is answered with a [`Status`].
    Orders {
        asked_at: u64,
        directions: Directions,
        /// By worker, in microseconds. A worker that is left out has been given up.
        clock_offsets: BTreeMap<u64, i64>,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Assignment {
    pub workers: Vec<u64>,
    pub roles: Roles,
    pub starts: Starts,
    pub tuning: Vec<(String, String)>,
    /// After how long a silence either side gives the other up.
    pub timeout: Duration,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ToCoordinator {
    pub coordinator: u64,
    pub answer: Answer,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Offer(Offer),
    Status(Box<Status>),
    /// It will send no status, or no more.
    Withdrawal(Fault),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Offer {
    pub name: String,
    pub version: String,
    pub shards: usize,
    pub cores: usize,
    pub has_same_cluster: bool,
    /// Whether another coordinator has it.
    pub is_busy: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Status {
    pub echo: Echo,
    pub progress: Progress,
    pub accounts: Vec<HandedIn>,
    /// How many it has sent, these included. It tells if one was lost.
    pub accounts_sent: usize,
    pub has_ends: bool,
    pub is_whole: bool,
    pub fault: Option<Fault>,
}

/// An error without its words. Those may name the worker's files, brokers and user, and so stay in its own log.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Fault {
    kind: String,
    broker_code: Option<i16>,
}

impl Fault {
    pub fn of(error: &Error) -> Self {
        Self { kind: format!("{:?}", error.kind()), broker_code: error.broker_code() }
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "an error of kind {}", Printable(&format!("{:.40}", self.kind)))?;
        match self.broker_code.and_then(oms_protocol::code::Code::try_from_code) {
            Some(code) => write!(out, " ({})", oms_protocol::code::Name(code)),
            None => Ok(()),
        }
    }
}

impl Message for ToWorkers {
    const AUDIENCE: &str = "workers";
}

impl Message for ToCoordinator {
    const AUDIENCE: &str = "coordinator";
}
