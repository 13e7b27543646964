//! One partition's state: two tables in memory, in front of its store.
//!
//! - The tables have the writes of every record whose output has been appended, committed or not.
//! - The store gets only what is committed, together with the changelog's offset up to which it then has everything.
//! - A table is emptied only when the store has all that was written to it.
//! - Nothing is ever undone in place. After an abort the tables are dropped, and the state is restored from the store's
//!   offset on. That is also right for a transaction whose verdict is unknown.

use std::time::Duration;

use super::entry;
use super::store::{Changes, Progress, Store};
use super::table::Table;
use crate::error::Result;
use crate::time::{Clock, Time};

/// Often enough that a crash or an abort costs little reading, and seldom enough that a busy key is written once.
const STORE_INTERVAL: Duration = Duration::from_secs(5);
/// For each entry that is given a time to live, this many are looked at. So about a quarter of all are expired.
const SWEPT_PER_EXPIRING: usize = 4;
const SWEPT_AT_ONCE: usize = 256;

pub(in crate::pipeline) struct StatePartition {
    pub(super) store: Box<dyn Store>,
    recent: Table,
    older: Table,
    /// When `recent` has this much, it takes the place of `older`.
    pub(super) table_bytes: usize,
    /// Of the changelog, as far as it is committed. `None` until restoring begins.
    pub(super) progress: Option<Progress>,
    /// Just past the last of our records that a broker has acknowledged.
    pub(super) acknowledged_until: i64,
    /// As its store was at the start of this turn.
    pub(super) is_displaced: bool,
    has_filling: bool,
    has_committing: bool,
    /// What the store gets if the transaction that is committing does commit.
    awaiting_commit: Option<Changes>,
    stored_at: Time,
    /// Rises with every write, so that a reader can tell that nothing has changed.
    pub version: u64,
    sweep_credit: usize,
    swept_until: Vec<u8>,
    found: Vec<u8>,
}

impl StatePartition {
    pub(super) fn new(store: Box<dyn Store>, table_bytes: usize, now: Time) -> Self {
        Self {
            store,
            recent: Table::default(),
            older: Table::default(),
            table_bytes,
            progress: None,
            acknowledged_until: 0,
            is_displaced: false,
            has_filling: false,
            has_committing: false,
            awaiting_commit: None,
            stored_at: now,
            version: 0,
            sweep_credit: 0,
            swept_until: Vec::new(),
            found: Vec::new(),
        }
    }

    /// The stored value, which is empty if there is none.
    #[inline]
    pub fn get(&mut self, key: &[u8]) -> Result<&[u8]> {
        if let Some(place) = self.recent.find(key) {
            return Ok(self.recent.at(place));
        }
        self.found.clear();
        match self.older.get(key) {
            Some(value) => self.found.extend_from_slice(value),
            None => self.store.get(key, &mut self.found)?,
        }
        self.recent.set(key, &self.found, false);
        Ok(&self.found)
    }

    /// For a write whose record has been appended to the changelog, in the transaction that is being filled.
    #[inline]
    pub fn write(&mut self, key: &[u8], value: &[u8]) {
        self.recent.set(key, value, true);
        self.has_filling = true;
        self.version += 1;
        self.sweep_credit += entry::expiry_ms(value).map_or(0, |_| SWEPT_PER_EXPIRING);
    }

    /// For a record that is read from the changelog.
    pub(super) fn restore(&mut self, key: &[u8], value: &[u8]) {
        self.recent.set(key, value, true);
    }

    /// Shows keys that have expired, if it is time to look for some. They are for the caller to delete.
    #[inline]
    pub fn sweep(&mut self, now: Time, mut expired: impl FnMut(&[u8])) -> Result<()> {
        if self.sweep_credit < SWEPT_AT_ONCE {
            return Ok(());
        }
        self.sweep_credit -= SWEPT_AT_ONCE;
        self.found.clear();
        self.store.scan(&self.swept_until, SWEPT_AT_ONCE, &mut |key, stored| {
            key.clone_into(&mut self.found);
            let current = self.recent.get(key).or_else(|| self.older.get(key)).unwrap_or(stored);
            if !current.is_empty() && entry::value(current, now).is_none() {
                expired(key);
            }
        })?;
        // Past the last key it is empty, and the next sweep begins at the first.
        std::mem::swap(&mut self.swept_until, &mut self.found);
        Ok(())
    }

    /// Whether it must wait for its store before it takes more.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.recent.len() > 2 * self.table_bytes || self.is_displaced
    }

    pub(super) fn has_uncommitted(&self) -> bool {
        self.has_filling || self.has_committing
    }

    pub(super) fn begin_commit(&mut self, clock: &mut Clock) -> Result<()> {
        self.has_committing = std::mem::take(&mut self.has_filling);
        if self.has_committing {
            self.awaiting_commit = self.take_changes_if_due(clock)?;
        }
        Ok(())
    }

    pub(super) fn note_committed(&mut self) {
        if std::mem::take(&mut self.has_committing)
            && let Some(progress) = &mut self.progress
        {
            progress.offset = progress.offset.max(self.acknowledged_until);
        }
        if let Some(changes) = self.awaiting_commit.take() {
            self.store_changes(changes);
        }
    }

    /// Notes that it had all that its changelog held at `time`.
    #[inline]
    pub(super) fn note_complete(&mut self, time: Time) {
        self.progress.iter_mut().for_each(|progress| progress.as_of = progress.as_of.max(time));
    }

    /// Call in every turn while it is ready, or being restored.
    #[inline]
    pub(super) fn tend(&mut self, clock: &mut Clock) -> Result<()> {
        if !self.has_uncommitted()
            && let Some(changes) = self.take_changes_if_due(clock)?
        {
            self.store_changes(changes);
        }
        Ok(())
    }

    fn take_changes_if_due(&mut self, clock: &mut Clock) -> Result<Option<Changes>> {
        let is_large = self.recent.len() > self.table_bytes;
        let is_due = is_large || self.recent.has_changes() && clock.reached(self.stored_at + STORE_INTERVAL);
        if !is_due || self.store.is_busy()? {
            return Ok(None);
        }
        self.stored_at = clock.now();
        let changes = self.recent.take_changes();
        if is_large {
            std::mem::swap(&mut self.recent, &mut self.older);
            self.recent.clear(self.table_bytes);
            clock.again();
        }
        Ok(Some(changes))
    }

    fn store_changes(&mut self, changes: Changes) {
        if let Some(progress) = self.progress {
            self.store.write(changes, progress);
        }
    }

    /// Gives the store what it can still be given.
    pub(super) fn close(mut self) -> Box<dyn Store> {
        if let Some(progress) = self.progress.filter(|_| !self.has_uncommitted()) {
            self.store.write(self.recent.take_changes(), progress);
        }
        self.store
    }
}
