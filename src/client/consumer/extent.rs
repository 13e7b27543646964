//! Where a partition's log starts and ends, as last seen, and what an open transaction holds back in it.

use crate::client::Context;
use crate::client::waits::{Obstacle, Reason, Wait};
use crate::time::Time;

#[derive(Default)]
pub(super) struct Extent {
    /// Only looked up for a partition that has no position.
    pub start: Option<i64>,
    /// The last stable offset, or the high watermark under `read_uncommitted`.
    readable_end: i64,
    high_watermark: i64,
    /// Since when `readable_end` has stood still below the high watermark.
    held_since: Option<Time>,
    pub open_transaction: Wait,
}

impl Extent {
    /// Takes the leader's word.
    pub fn set(&mut self, now: Time, readable_end: i64, high_watermark: i64) {
        if readable_end != self.readable_end || high_watermark <= readable_end {
            self.held_since = None;
            self.open_transaction.end();
        }
        if high_watermark > readable_end {
            self.held_since.get_or_insert(now);
        }
        self.readable_end = readable_end;
        self.high_watermark = high_watermark;
    }

    /// Like [`set`](Self::set), for an answer that may be older than what is known.
    pub fn extend(&mut self, now: Time, readable_end: i64, high_watermark: i64) {
        self.set(now, readable_end.max(self.readable_end), high_watermark.max(self.high_watermark));
    }

    /// The offsets that can be read from `position` on.
    #[inline]
    pub fn lag(&self, position: i64) -> u64 {
        self.readable_end.saturating_sub(position).max(0) as u64
    }

    /// The offsets from `position` on that cannot be read until a transaction ends.
    #[inline]
    pub fn held_back(&self, position: i64) -> u64 {
        self.high_watermark.saturating_sub(self.readable_end.max(position)).max(0) as u64
    }

    /// Whether `offset` lies behind the first record of an open transaction.
    pub fn is_within_transaction(&self, offset: i64) -> bool {
        self.readable_end < offset && offset <= self.high_watermark
    }

    /// For a partition that has been read up to the open transaction.
    pub fn note_open_transaction(&mut self, context: &mut Context, label: impl std::fmt::Display) {
        let Some(since) = self.held_since else { return };
        let obstacle = Obstacle::new(
            "the last stable offset does not move, so later records are held back",
            "Have its producer commit or abort. oms-engine transactions names it, and can abort a hanging one",
        );
        let place = format_args!("{label} at offset {}", self.readable_end);
        self.open_transaction.note_since(since, context, Reason::OpenTransaction, place, obstacle);
    }
}
