//! What a wait is for, and how it is put in words.

use std::fmt::Display;
use std::time::Duration;

use oms_protocol::code::{self, Code};

use crate::error::{Error, ErrorKind};
use crate::time::Time;

pub(crate) const RAISE_QUOTA: &str = "Raise the quota of this client id or user, or lower the rate";

/// A wait of this length is a stall. Elections, rebalances and restarts of a connection take less.
pub(crate) const STALL_AFTER: Duration = Duration::from_secs(10);

/// What is waited for. Causes come before their consequences.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    /// A token to log in with.
    Token,
    /// A connection, or a reply on one.
    Broker,
    /// The end of a pause that a broker asked for.
    Quota,
    /// A topic that brokers do not describe.
    Topic,
    /// The coordinator of a group or a transactional id, or a final answer from it.
    Coordinator,
    /// A schema, without which a record cannot be decoded.
    Registry,
    /// A partition's state, which is being restored or written to disk.
    State,
    /// Whoever reads the lines that `consume` prints.
    Output,
    Rebalance,
    /// The offset at which to start reading.
    Offsets,
    Fetch,
    /// Another producer's transaction, which holds back what was written after it began.
    OpenTransaction,
    Produce,
    /// A transaction that commits, after some that did not.
    Commit,
    /// The result of a call that a step has made.
    Call,
    /// A processor that keeps failing.
    Processor,
}

impl Reason {
    pub const ALL: [Self; 16] = [
        Self::Token,
        Self::Broker,
        Self::Quota,
        Self::Topic,
        Self::Coordinator,
        Self::Registry,
        Self::State,
        Self::Output,
        Self::Rebalance,
        Self::Offsets,
        Self::Fetch,
        Self::OpenTransaction,
        Self::Produce,
        Self::Commit,
        Self::Call,
        Self::Processor,
    ];

    /// As metrics name it. These are part of the product's promise.
    pub fn label(self) -> &'static str {
        match self {
            Self::Token => "token",
            Self::Broker => "broker",
            Self::Quota => "quota",
            Self::Topic => "topic",
            Self::Coordinator => "coordinator",
            Self::Registry => "registry",
            Self::State => "state",
            Self::Call => "call",
            Self::Output => "output",
            Self::Rebalance => "rebalance",
            Self::Offsets => "offsets",
            Self::Fetch => "fetch",
            Self::OpenTransaction => "open_transaction",
            Self::Produce => "produce",
            Self::Commit => "commit",
            Self::Processor => "processor",
        }
    }

    fn awaited(self) -> &'static str {
        match self {
            Self::Token => "a token from",
            Self::Broker => "an answer from",
            Self::Quota => "the quota of",
            Self::Topic => "a description of",
            Self::Coordinator => "the coordinator of",
            Self::Registry => "the registry to give schema",
            Self::State => "the state in",
            Self::Call => "a call, at",
            Self::Output => "room in",
            Self::Rebalance => "a rebalance of",
            Self::Offsets => "the offset to read from in",
            Self::Fetch => "records from",
            Self::OpenTransaction => "an open transaction to end in",
            Self::Produce => "acknowledgements from",
            Self::Commit => "a commit in",
            Self::Processor => "the processor, at",
        }
    }
}

/// What stands in the way, as last seen. Both are sentences without their full stops.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Obstacle {
    pub answer: String,
    pub remedy: String,
    /// The broker's, if the answer was one.
    pub code: Option<Code>,
}

impl Obstacle {
    pub fn new(answer: impl Display, remedy: impl Display) -> Self {
        Self { answer: answer.to_string(), remedy: remedy.to_string(), code: None }
    }
}

impl From<Code> for Obstacle {
    fn from(code: Code) -> Self {
        let answer = format_args!("the last answer was {}", code::Name(code));
        Self { code: Some(code), ..Self::new(answer, code::remedy(code)) }
    }
}

/// One wait, as it stands.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Waiting {
    pub reason: Reason,
    /// Such as `orders-3`, `group 'routers'` or `broker localhost:9092`.
    pub place: String,
    pub since: Time,
    pub obstacle: Obstacle,
}

impl Waiting {
    pub fn is_stall(&self, now: Time) -> bool {
        now - self.since >= STALL_AFTER
    }

    /// The error of whoever gives up on this wait at `now`.
    pub fn error(&self, now: Time) -> Error {
        Error::new(ErrorKind::TimedOut, self.describe(now, 0), &self.obstacle.remedy).with_code(self.obstacle.code)
    }

    /// Adds this wait to an error that says only that time ran out.
    pub fn explain(&self, error: &Error, now: Time) -> Error {
        let cause = format_args!("{}; {}", error.cause(), self.describe(now, 0));
        error.clone().with_cause(cause).with_remedy(&self.obstacle.remedy).with_code(self.obstacle.code)
    }

    /// `others` is the number of further places that wait for the same cause.
    pub(super) fn describe(&self, now: Time, others: usize) -> String {
        let seconds = (now - self.since).as_secs();
        let others = if others > 0 { format!(" and {others} more") } else { String::new() };
        format!("waited {seconds}s for {} {}{others}: {}", self.reason.awaited(), self.place, self.obstacle.answer)
    }
}

/// The wait that best explains `waits`. A member waits for its rebalance from a moment before it finds that there is no
/// coordinator, so of those that have lasted about as long as the longest, it is the one whose reason comes first.
pub(crate) fn root_cause(waits: &[Waiting], now: Time) -> Option<&Waiting> {
    let longest = waits.iter().map(|waiting| now - waiting.since).max()?;
    let shortest = if longest >= STALL_AFTER { STALL_AFTER.max(longest / 2) } else { longest / 2 };
    let long = waits.iter().filter(|waiting| now - waiting.since >= shortest);
    long.min_by_key(|waiting| (waiting.reason, waiting.since))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::waits::Warnings;

    fn at(seconds: u64) -> Time {
        Time::default() + Duration::from_secs(seconds)
    }

    fn waiting(reason: Reason, place: &str, since: u64) -> Waiting {
        Waiting { reason, place: place.into(), since: at(since), obstacle: Obstacle::new("no", "Mend it") }
    }

    #[test]
    fn sixteen_shards_with_one_cause_get_one_warning_every_half_minute() {
        let places = ["broker a:1", "broker b:1"].iter().cycle().take(32);
        let waits = Vec::from_iter(places.map(|place| waiting(Reason::Broker, place, 0)));
        let mut warnings = Warnings::default();
        let lines = Vec::from_iter((0..60).flat_map(|now| warnings.take_due(&waits, at(now))));
        let line = |seconds| format!("waited {seconds}s for an answer from broker a:1 and 1 more: no. Mend it.");
        assert_eq!(lines, [line(10), line(40)]);
    }

    #[test]
    fn the_root_cause_is_the_first_reason_among_the_long_waits() {
        let waits =
            [waiting(Reason::Rebalance, "", 0), waiting(Reason::Coordinator, "", 1), waiting(Reason::Broker, "", 20)];
        let cause = |now| root_cause(&waits, at(now)).unwrap().reason;
        assert_eq!([cause(21), cause(60)], [Reason::Coordinator, Reason::Broker]);
    }
}
