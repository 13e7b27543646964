//! Why nothing moves: what waits, where, since when, and the last answer that it got.
//!
//! Warnings, metrics, probes and the errors of runs that give up all read this one list. Whatever can be held up owns a
//! [`Wait`], notes each setback in it, and ends it with the first progress. Dropping a `Wait` ends it too, so the
//! list never names something that is gone.

mod warnings;

pub(crate) use warnings::Warnings;

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::{Rc, Weak};
use std::time::Duration;

use oms_protocol::code::{self, Code};

use super::Context;
use crate::error::{Error, ErrorKind};
use crate::time::{Clock, Time};

pub(crate) const RAISE_QUOTA: &str = "Raise the quota of this client id or user, or lower the rate";
/// A wait of this length is a stall. Elections, rebalances and restarts of a connection take less.
pub(crate) const STALL_AFTER: Duration = Duration::from_secs(10);
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// Several reviews, each of which comes with a turn.
const RENEWAL_INTERVAL_MAX: Duration = Duration::from_secs(3);

/// What is waited for. Causes come before their consequences.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    /// A connection, or a reply on one.
    Broker,
    /// The end of a pause that a broker asked for.
    Quota,
    /// A topic that brokers do not describe.
    Topic,
    /// The coordinator of a group or a transactional id, or a final answer from it.
    Coordinator,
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
    /// A processor that keeps failing.
    Processor,
}

impl Reason {
    pub const ALL: [Self; 12] = [
        Self::Broker,
        Self::Quota,
        Self::Topic,
        Self::Coordinator,
        Self::Output,
        Self::Rebalance,
        Self::Offsets,
        Self::Fetch,
        Self::OpenTransaction,
        Self::Produce,
        Self::Commit,
        Self::Processor,
    ];

    /// As metrics name it. These are part of the product's promise.
    pub fn label(self) -> &'static str {
        match self {
            Self::Broker => "broker",
            Self::Quota => "quota",
            Self::Topic => "topic",
            Self::Coordinator => "coordinator",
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
            Self::Broker => "an answer from",
            Self::Quota => "the quota of",
            Self::Topic => "a description of",
            Self::Coordinator => "the coordinator of",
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
    fn describe(&self, now: Time, others: usize) -> String {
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

struct Entry {
    waiting: Waiting,
    /// From this time on, the next review takes it off the list.
    lapses_at: Time,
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
        if let Some(entry) = self.listed() {
            let mut entry = entry.borrow_mut();
            entry.waiting = Waiting { since: entry.waiting.since, ..waiting };
            entry.lapses_at = Time::NEVER;
            return;
        }
        let entry = Rc::new(RefCell::new(Entry { waiting, lapses_at: Time::NEVER }));
        context.waits.add(&entry, context.clock.now());
        self.0 = Some(entry);
    }

    #[inline]
    pub fn end(&mut self) {
        self.0 = None;
    }

    /// Has the wait end by itself at about `time`, unless it is noted again or given another time.
    #[inline]
    pub fn keep_until(&mut self, time: Time) {
        if let Some(entry) = &self.0 {
            entry.borrow_mut().lapses_at = time;
        }
    }

    /// For an owner that is polled in every turn, and is not told when its user has lost interest. Once this has been
    /// called, the wait ends soon after the calls do.
    #[inline]
    pub fn renew(&mut self, now: Time) {
        self.keep_until(now + RENEWAL_INTERVAL_MAX);
    }

    pub fn current(&self) -> Option<Waiting> {
        self.listed().map(|entry| entry.borrow().waiting.clone())
    }

    pub fn is_waiting(&self) -> bool {
        self.listed().is_some()
    }

    /// The list holds the only weak reference.
    fn listed(&self) -> Option<&Rc<RefCell<Entry>>> {
        self.0.as_ref().filter(|entry| Rc::weak_count(entry) > 0)
    }
}

/// All the waits of one client.
#[derive(Default)]
pub(crate) struct Waits {
    entries: Vec<Weak<RefCell<Entry>>>,
    review_due: Time,
    reader: Reader,
}

/// Who learns of each review.
enum Reader {
    Log(Warnings),
    /// It warns for all its shards together.
    Engine {
        has_news: bool,
    },
}

impl Default for Reader {
    fn default() -> Self {
        Self::Log(Warnings::default())
    }
}

impl Waits {
    fn add(&mut self, entry: &Rc<RefCell<Entry>>, now: Time) {
        if self.entries.is_empty() {
            self.review_due = now + REVIEW_INTERVAL;
        }
        self.entries.push(Rc::downgrade(entry));
    }

    pub fn all(&self) -> Vec<Waiting> {
        self.entries.iter().filter_map(Weak::upgrade).map(|entry| entry.borrow().waiting.clone()).collect()
    }

    /// The wait that began first. What began later is most often its consequence.
    #[cfg(test)]
    pub fn longest(&self) -> Option<Waiting> {
        let entries = self.entries.iter().filter_map(Weak::upgrade);
        let longest = entries.min_by_key(|entry| entry.borrow().waiting.since)?;
        Some(longest.borrow().waiting.clone())
    }

    /// What holds up the transaction or the batch at hand. The wait for a commit only quotes what held up an earlier one.
    pub fn present_cause(&self, now: Time) -> Option<Waiting> {
        let mut waits = self.all();
        waits.retain(|waiting| waiting.reason != Reason::Commit);
        root_cause(&waits, now).cloned()
    }

    pub fn root_cause(&self, now: Time) -> Option<Waiting> {
        root_cause(&self.all(), now).cloned()
    }

    /// Has the [`root_cause`], if anything waits, [explain](Waiting::explain) `error`.
    pub fn explain(&self, error: Error, now: Time) -> Error {
        let Some(waiting) = self.root_cause(now) else { return error };
        waiting.explain(&error, now)
    }

    /// Says that the engine knows of all waits so far, and warns of them.
    pub fn report_to_engine(&mut self) {
        self.reader = Reader::Engine { has_news: false };
    }

    /// Whether there has been a review since [`report_to_engine`](Self::report_to_engine) was last called.
    #[inline]
    pub fn has_news(&self) -> bool {
        matches!(self.reader, Reader::Engine { has_news: true })
    }

    /// Call at the end of each turn. While anything waits, it looks at the list once a second.
    #[inline]
    pub fn review(&mut self, clock: &mut Clock) {
        if !self.entries.is_empty() && clock.reached(self.review_due) {
            self.review_now(clock);
        }
    }

    #[cold]
    fn review_now(&mut self, clock: &mut Clock) {
        let now = clock.now();
        self.entries.retain(|entry| entry.upgrade().is_some_and(|entry| now < entry.borrow().lapses_at));
        self.review_due = now + REVIEW_INTERVAL;
        if !self.entries.is_empty() {
            clock.wake_at(self.review_due);
        }
        let waits = if matches!(self.reader, Reader::Log(_)) { self.all() } else { Vec::new() };
        match &mut self.reader {
            Reader::Log(warnings) => warnings.warn(&waits, now),
            Reader::Engine { has_news } => *has_news = true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
