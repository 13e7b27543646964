//! Where the consumer stands in one partition.

use crate::client::consumer::extent::Extent;
use crate::client::consumer::setback::Setback;
use crate::client::metadata::PartitionRef;
use crate::client::waits::{Obstacle, Reason};
use crate::client::{Backoff, Client};
use crate::config::Reset;
use crate::time::Time;

/// How far the owner has finished with one partition's records.
#[derive(Debug, Clone, Copy)]
pub(super) struct Watermark {
    /// All before this is finished, and may be committed.
    pub offset: Option<i64>,
    /// The checkpoint that set it.
    pub set_by: u64,
    /// Earlier checkpoints are of another assignment or log, or of records that are to be read again.
    pub first_valid: u64,
}

impl Watermark {
    pub fn after_checkpoint(serial: u64) -> Self {
        Self { offset: None, set_by: 0, first_valid: serial + 1 }
    }
}

/// Where reading goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::client::consumer) enum Place {
    /// At the group's committed offset, which is being looked up.
    Committed,
    /// Where `auto.offset.reset` says, which is being looked up.
    Reset,
    /// At the start of the log, which is being looked up.
    Start,
    /// Likewise, at its end.
    End,
    /// Likewise, at the first record that is no older than this timestamp.
    Time(i64),
    Known,
}

/// Whether the leader's log is known to hold what was fetched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::client::consumer) enum Validation {
    /// Under this leader epoch it is, or the fetch will tell.
    DoneAt(i32),
    Due,
    Asked,
}

/// A leader's answer that its log does not hold an offset.
#[derive(Debug, Clone, Copy)]
pub(in crate::client::consumer) struct OutOfRange {
    pub offset: i64,
    pub answered_at: Time,
}

/// Ties a request or a reply to the position that it was made for. A seek voids all earlier leases.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::client::consumer) struct Lease(pub(super) u64);

pub(in crate::client::consumer) struct Reading {
    pub place: Place,
    pub lease: Lease,
    /// The next offset to deliver.
    pub position: i64,
    /// Just past the last record that was delivered. Markers and gaps move `position` and not this.
    pub delivered_until: Option<i64>,
    pub(super) watermark: Watermark,
    /// Whether nothing is to be fetched or delivered for now.
    pub is_paused: bool,
    /// The next offset to fetch. What lies between the two is in memory.
    pub fetch_offset: i64,
    /// The leader epoch of the last batch fetched, by which a new leader can tell that its log diverges.
    pub last_epoch: i32,
    pub validation: Validation,
    pub committed: Option<i64>,
    /// What the group had when it was last asked.
    pub found: Option<i64>,
    /// The latest offset whose commit has begun and has not ended.
    pub(super) committing: Option<i64>,
    /// Where we began without a committed offset. A rewind goes back here: "latest" would have moved on.
    pub origin: Option<i64>,
    /// Whether the partition came into being after the consumer did.
    pub(super) is_new: bool,
    /// Set while a replacement for the offset is being looked up.
    pub out_of_range: Option<OutOfRange>,
    /// Whether a broker has accepted a fetch since the position was set.
    pub is_in_range: bool,
    /// Skipped offsets below this have been counted. After an abort they are skipped again.
    pub skipped_until: i64,
    /// Where a bounded run stops.
    pub end: i64,
    /// Since when the log has ended short of `end`.
    pub short_since: Option<Time>,
    pub extent: Extent,
    /// As last told by the broker that it is fetched from. Negative until then.
    pub high_watermark: i64,
    /// Whether a ListOffsets request for it is out.
    pub is_busy: bool,
    pub backoff: Backoff,
    /// Why its offset is not known yet, or why it cannot be fetched.
    pub setback: Setback,
    pub(super) incarnation: u32,
}

impl Reading {
    /// Puts off the next question to the partition's leader, which may be another broker by then.
    pub fn ask_later(&mut self, client: &mut Client, partition: PartitionRef, obstacle: Obstacle) {
        client.metadata.refresh();
        self.backoff.fail(&mut client.context);
        self.setback.note(&mut client.context, Reason::Offsets, client.metadata.label(partition), obstacle);
    }

    pub fn settle_at(&mut self, offset: i64) {
        self.place = Place::Known;
        self.position = offset;
        self.delivered_until = self.delivered_until.min(Some(offset));
        self.watermark.offset = self.watermark.offset.min(Some(offset));
        self.fetch_offset = offset;
        self.last_epoch = -1;
        self.is_in_range = false;
        self.validation = Validation::DoneAt(-1);
        self.backoff.succeed();
        self.setback.end();
    }

    /// Whether the offset to look up is the first, not the last. `None` if there is to be no reset.
    pub fn resets_to_start(&self, policy: Reset) -> Option<bool> {
        match (self.place, policy) {
            (Place::End | Place::Time(_), _) => Some(false),
            (Place::Start, _) | (_, Reset::Earliest) => Some(true),
            (_, Reset::Latest) => Some(self.is_new && self.out_of_range.is_none()),
            (_, Reset::ByDuration(_)) => Some(false),
            (_, Reset::Never) => None,
        }
    }

    /// Whether records that were fetched wait to be delivered.
    pub fn has_undelivered(&self) -> bool {
        self.position < self.fetch_offset
    }

    /// A position past the end of a bounded run may be another member's progress, or past the end of the log too.
    /// One fetch tells which.
    pub(super) fn needs_range_check(&self) -> bool {
        self.position > self.end && !self.is_in_range
    }

    /// Whether there is anything to fetch, now or after its backoff.
    pub fn is_fetchable(&self) -> bool {
        let is_wanted = !self.is_paused && (self.fetch_offset < self.end || self.needs_range_check());
        self.place == Place::Known && is_wanted && matches!(self.validation, Validation::DoneAt(_))
    }
}
