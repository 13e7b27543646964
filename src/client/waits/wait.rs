//! The side of whatever is held up.

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use super::list::Entry;
use super::reason::{Obstacle, Reason, Waiting};
use crate::client::Context;
use crate::time::Time;

/// Several reviews, each of which comes with a turn.
const RENEWAL_INTERVAL_MAX: Duration = Duration::from_secs(3);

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
