//! The side of whoever reads a client's waits.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::reason::{Reason, Waiting, root_cause};
use super::warnings::Warnings;
use crate::error::Error;
use crate::time::{Clock, Time};

const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Entry {
    pub waiting: Waiting,
    /// From this time on, the next review takes it off the list.
    pub lapses_at: Time,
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
    pub(super) fn add(&mut self, entry: &Rc<RefCell<Entry>>, now: Time) {
        if self.entries.is_empty() {
            self.review_due = now + REVIEW_INTERVAL;
        }
        self.entries.push(Rc::downgrade(entry));
    }

    pub fn all(&self) -> Vec<Waiting> {
        self.entries.iter().filter_map(Weak::upgrade).map(|entry| entry.borrow().waiting.clone()).collect()
    }

    /// The wait that began first. What began later is most often its consequence.
    #[cfg(feature = "testing")]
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
