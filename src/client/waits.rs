//! Why nothing moves: what waits, where, since when, and the last answer that it got.
//!
//! Warnings, metrics, probes and the errors of runs that give up all read this one list. Whatever can be held up owns a
//! [`Wait`], notes each setback in it, and ends it with the first progress. Dropping a `Wait` ends it too, so the
//! list never names something that is gone.

#![allow(dead_code, reason = "the client's machines move to this list one at a time")]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::{Rc, Weak};
use std::time::Duration;

use oms_protocol::code::{self, Code};

use super::Context;
use crate::error::{Error, ErrorKind, Printable};
use crate::time::{Clock, Time};

/// A wait of this length is a stall. Elections, rebalances and restarts of a connection take less.
pub(crate) const STALL_AFTER: Duration = Duration::from_secs(10);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

/// What is waited for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    /// A connection, or a reply on one.
    Broker,
    /// A topic that brokers do not describe.
    Topic,
    /// The coordinator of a group or a transactional id, or a final answer from it.
    Coordinator,
    Rebalance,
    /// The offset at which to start reading.
    Offsets,
    Fetch,
    /// Another producer's transaction, which holds back what was written after it began.
    OpenTransaction,
    Produce,
    /// A processor that keeps failing.
    Processor,
}

impl Reason {
    fn awaited(self) -> &'static str {
        match self {
            Self::Broker => "an answer from",
            Self::Topic => "a description of",
            Self::Coordinator => "the coordinator of",
            Self::Rebalance => "a rebalance of",
            Self::Offsets => "the offset to read from in",
            Self::Fetch => "records from",
            Self::OpenTransaction => "an open transaction to end in",
            Self::Produce => "acknowledgements from",
            Self::Processor => "the processor, at",
        }
    }
}

/// What stands in the way, as last seen. Both are sentences without their full stops.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Obstacle {
    pub answer: String,
    pub remedy: String,
}

impl Obstacle {
    pub fn new(answer: impl Display, remedy: impl Display) -> Self {
        Self { answer: answer.to_string(), remedy: remedy.to_string() }
    }
}

impl From<Code> for Obstacle {
    fn from(code: Code) -> Self {
        Self::new(format_args!("the last answer was {}", code::Name(code)), code::remedy(code))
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
        Error::new(ErrorKind::TimedOut, self.cause(now, 0), &self.obstacle.remedy)
    }

    /// `others` is the number of further places that wait with the same answer.
    fn cause(&self, now: Time, others: usize) -> String {
        let seconds = (now - self.since).as_secs();
        let others = if others > 0 { format!(" and {others} more") } else { String::new() };
        format!("waited {seconds}s for {} {}{others}: {}", self.reason.awaited(), self.place, self.obstacle.answer)
    }
}

struct Entry {
    waiting: Waiting,
    warn_at: Time,
}

/// Held by something that can be held up. It costs nothing until then.
#[derive(Default)]
pub(crate) struct Wait(Option<Rc<RefCell<Entry>>>);

impl Wait {
    /// Begins to wait. If it waits already, the wait goes on with this as its last answer.
    #[cold]
    pub fn note(&mut self, context: &mut Context, reason: Reason, place: impl Display, obstacle: impl Into<Obstacle>) {
        self.note_since(context.clock.now(), context, reason, place, obstacle);
    }

    /// Like [`note`](Self::note), for a wait that is noticed only some time after it began.
    #[cold]
    pub fn note_since(
        &mut self,
        since: Time,
        context: &mut Context,
        reason: Reason,
        place: impl Display,
        obstacle: impl Into<Obstacle>,
    ) {
        let waiting = Waiting { reason, place: place.to_string(), since, obstacle: obstacle.into() };
        if let Some(entry) = &self.0 {
            let earlier = &mut entry.borrow_mut().waiting;
            *earlier = Waiting { since: earlier.since, ..waiting };
            return;
        }
        let entry = Rc::new(RefCell::new(Entry { waiting, warn_at: since + STALL_AFTER }));
        context.waits.add(&entry, context.clock.now());
        self.0 = Some(entry);
    }

    #[inline]
    pub fn end(&mut self) {
        self.0 = None;
    }

    pub fn current(&self) -> Option<Waiting> {
        self.0.as_ref().map(|entry| entry.borrow().waiting.clone())
    }
}

/// All the waits of one client.
#[derive(Default)]
pub(crate) struct Waits {
    entries: Vec<Weak<RefCell<Entry>>>,
    review_due: Time,
}

impl Waits {
    fn add(&mut self, entry: &Rc<RefCell<Entry>>, now: Time) {
        if self.entries.is_empty() {
            self.review_due = now + REVIEW_INTERVAL;
        }
        self.entries.push(Rc::downgrade(entry));
    }

    /// The wait that began first. What began later is most often its consequence.
    pub fn longest(&self) -> Option<Waiting> {
        let entries = self.entries.iter().filter_map(Weak::upgrade);
        let longest = entries.min_by_key(|entry| entry.borrow().waiting.since)?;
        Some(longest.borrow().waiting.clone())
    }

    /// Call at the end of each turn. While anything waits, it looks at the list once a second, and warns of stalls.
    #[inline]
    pub fn review(&mut self, clock: &mut Clock) {
        if self.entries.is_empty() || !clock.reached(self.review_due) {
            return;
        }
        self.entries.retain(|entry| entry.strong_count() > 0);
        self.warn(clock.now());
        self.review_due = clock.now() + REVIEW_INTERVAL;
        clock.wake_at(self.review_due);
    }

    /// One line for all the places that wait with the same answer: an outage can stall thousands of partitions.
    fn warn(&self, now: Time) {
        let mut alike = BTreeMap::<(Reason, String), Vec<Rc<RefCell<Entry>>>>::new();
        let entries = || self.entries.iter().filter_map(Weak::upgrade);
        if entries().all(|entry| entry.borrow().warn_at > now) {
            return;
        }
        for entry in entries() {
            let key = {
                let waiting = &entry.borrow().waiting;
                (waiting.reason, waiting.obstacle.answer.clone())
            };
            alike.entry(key).or_default().push(entry);
        }
        for entries in alike.values().filter(|entries| entries.iter().any(|entry| entry.borrow().warn_at <= now)) {
            for entry in entries {
                entry.borrow_mut().warn_at = now + WARNING_INTERVAL;
            }
            let longest = entries.iter().min_by_key(|entry| entry.borrow().waiting.since).expect("one is due");
            let waiting = &longest.borrow().waiting;
            let cause = waiting.cause(now, entries.len() - 1);
            tracing::warn!("{}. {}", Printable(&cause), Printable(&waiting.obstacle.remedy));
        }
    }
}
