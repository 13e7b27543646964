//! The wait of something that is asked for only while the consumer has room for more records.

use std::fmt::Display;

use crate::client::Context;
use crate::client::waits::{Obstacle, Reason, Wait};
use crate::time::Time;

/// A [`Wait`] that leaves the list while nothing is asked, since its last answer may then be out of date. If the next
/// attempt fails too, the wait counts from the first failure.
#[derive(Default)]
pub(super) struct Setback {
    wait: Wait,
    since: Option<Time>,
}

impl Setback {
    pub fn note(&mut self, context: &mut Context, reason: Reason, place: impl Display, obstacle: impl Into<Obstacle>) {
        let since = *self.since.get_or_insert(context.clock.now());
        self.wait.note_since(since, context, reason, place, obstacle);
    }

    pub fn suspend(&mut self) {
        self.wait.end();
    }

    #[inline]
    pub fn end(&mut self) {
        self.wait.end();
        self.since = None;
    }

    pub fn is_over(&self) -> bool {
        self.since.is_none()
    }
}
