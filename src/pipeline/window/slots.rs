//! The records in a window, and the order in which those of one key go.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use hashbrown::hash_map::Entry;
use hashbrown::{DefaultHashBuilder, HashMap};
use oms_protocol::compression::Codec;

use crate::client::consumer::Fetched;
use crate::client::metadata::PartitionRef;
use crate::format::{SavedEdits, Sink};
use crate::pipeline::attempt::Attempts;
use crate::pipeline::effects::{Effects, Mark, OwnedRecord};
use crate::pipeline::outlet::Letter;
use crate::pipeline::plan::Spot;
use crate::time::Time;

/// Names a record in a queue. It goes stale when the record leaves the window, so queues need not be searched.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket {
    /// Rises in the order of reading.
    pub serial: u64,
    pub slot: usize,
}

pub(super) enum Phase {
    /// For its key, its backoff or a gate.
    Waiting,
    Calling {
        since: Time,
        /// Its timeout counts from here.
        timed_from: Time,
    },
    Sent,
    Dropped,
    DeadLetter(Letter),
}

/// What a record does while the window holds more than its limit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Crowding {
    /// It stops before its next station.
    Free,
    /// It has stopped, until the first record of a lane is it or waits for it.
    Parked,
    Excused,
}

pub(super) struct Slot {
    /// Zero while it is free.
    serial: u64,
    pub spot: Spot,
    pub codec: Codec,
    pub read_at: Time,
    pub phase: Phase,
    /// Where it is, or where it was decided.
    pub station: usize,
    /// At this station.
    pub attempts: Attempts,
    /// Whether its attempt is the one by which an open breaker learns of a recovery.
    pub is_probe: bool,
    /// The effects as they were when it came to its station. `Memory::edits` is of the same moment.
    pub mark: Mark,
    /// The version of the state that all its reads saw, unless one saw another record's unfinished write.
    pub reads_as_of: Option<u64>,
    /// What it counts for in the window's limit.
    pub bytes: usize,
    pub crowding: Crowding,
    pub memory: Box<Memory>,
    /// Set while it is in its key's line.
    line: Option<Links>,
}

#[derive(Default)]
pub(super) struct Memory {
    pub original: OwnedRecord,
    pub edits: SavedEdits,
    pub effects: Effects,
}

#[derive(Clone, Copy)]
struct Links {
    key: u64,
    ahead: Option<usize>,
    behind: Option<usize>,
}

impl Slot {
    pub fn is_finished(&self) -> bool {
        !matches!(self.phase, Phase::Waiting | Phase::Calling { .. })
    }

    pub fn fetched(&self) -> Fetched<'_> {
        let record = self.memory.original.at(self.spot.1);
        Fetched { partition: self.spot.0, record, codec: self.codec, has_append_time: false }
    }

    pub fn len(&self) -> usize {
        size_of::<Self>()
            + size_of::<Memory>()
            + self.memory.original.len()
            + self.memory.edits.len()
            + self.memory.effects.len()
    }
}

#[derive(Default)]
pub(super) struct Slots {
    all: Vec<Slot>,
    /// The last that was freed is used first, while it is in the cache.
    free: Vec<usize>,
    serial: u64,
    /// The last in each key's line, by the hash of the partition's number and the key. Keys that collide share a line.
    lines: HashMap<u64, usize>,
    hasher: DefaultHashBuilder,
}

impl Slots {
    pub fn len(&self) -> usize {
        self.all.len() - self.free.len()
    }

    pub fn hash(&self, partition: PartitionRef, key: &[u8]) -> u64 {
        self.hasher.hash_one((partition.index, key))
    }

    pub fn ticket(&self, slot: usize) -> Ticket {
        Ticket { serial: self.all[slot].serial, slot }
    }

    pub fn is_current(&self, ticket: Ticket) -> bool {
        self.all[ticket.slot].serial == ticket.serial
    }

    pub fn in_use(&mut self) -> impl Iterator<Item = (usize, &mut Slot)> {
        self.all.iter_mut().enumerate().filter(|(_, slot)| slot.serial > 0)
    }

    #[inline]
    pub fn insert(&mut self, fetched: &Fetched<'_>, now: Time) -> usize {
        self.serial += 1;
        let spot = (fetched.partition, fetched.record.offset);
        let id = self.free.pop().unwrap_or_else(|| {
            self.all.push(Slot {
                serial: 0,
                spot,
                codec: fetched.codec,
                read_at: now,
                phase: Phase::Waiting,
                station: 0,
                attempts: Attempts::default(),
                is_probe: false,
                mark: Mark::default(),
                reads_as_of: None,
                bytes: 0,
                crowding: Crowding::Free,
                memory: Box::default(),
                line: None,
            });
            self.all.len() - 1
        });
        let slot = &mut self.all[id];
        slot.serial = self.serial;
        slot.spot = spot;
        slot.codec = fetched.codec;
        slot.read_at = now;
        slot.memory.original.take(&fetched.record.into());
        id
    }

    /// Takes it back to the first station, as it was read.
    pub fn reset(&mut self, id: usize) {
        let slot = &mut self.all[id];
        slot.phase = Phase::Waiting;
        slot.station = 0;
        slot.attempts = Attempts::default();
        slot.mark = Mark::default();
        slot.memory.edits.clear();
        slot.memory.effects.rewind(Mark::default());
    }

    /// It must have left its key's line. All slots together keep memory in proportion to `bytes_max`.
    pub fn remove(&mut self, id: usize, bytes_max: usize) {
        self.reset(id);
        let share = bytes_max / self.all.len();
        let slot = &mut self.all[id];
        slot.serial = 0;
        slot.bytes = 0;
        slot.crowding = Crowding::Free;
        if slot.memory.original.capacity() + slot.memory.edits.bytes() + slot.memory.effects.capacity() > 2 * share {
            *slot.memory = Memory::default();
        }
        self.free.push(id);
    }

    /// Puts it last in its key's line. Returns whether it is also the first. Records without a key wait for none.
    #[inline]
    pub fn join_line(&mut self, id: usize) -> bool {
        let fetched = self.all[id].fetched();
        let Some(key) = fetched.record.key.map(|key| self.hash(fetched.partition, key)) else { return true };
        let ahead = self.lines.insert(key, id);
        self.all[id].line = Some(Links { key, ahead, behind: None });
        if let Some(links) = ahead.and_then(|ahead| self.all[ahead].line.as_mut()) {
            links.behind = Some(id);
        }
        ahead.is_none()
    }

    /// The record before it in its key's line.
    pub fn ahead_of(&self, id: usize) -> Option<usize> {
        self.all[id].line?.ahead
    }

    /// Returns the record that is now the first of the key, if that has changed.
    #[inline]
    pub fn leave_line(&mut self, id: usize) -> Option<Ticket> {
        let Links { key, ahead, behind } = self.all[id].line.take()?;
        if let Some(links) = ahead.and_then(|ahead| self.all[ahead].line.as_mut()) {
            links.behind = behind;
        }
        match (behind, ahead, self.lines.entry(key)) {
            (Some(behind), ..) => self.all[behind].line.iter_mut().for_each(|links| links.ahead = ahead),
            (None, Some(ahead), entry) => _ = entry.insert(ahead),
            (None, None, Entry::Occupied(entry)) => _ = entry.remove(),
            (None, None, Entry::Vacant(_)) => {}
        }
        behind.filter(|_| ahead.is_none()).map(|slot| self.ticket(slot))
    }
}

impl Index<usize> for Slots {
    type Output = Slot;

    #[inline]
    fn index(&self, id: usize) -> &Slot {
        &self.all[id]
    }
}

impl IndexMut<usize> for Slots {
    #[inline]
    fn index_mut(&mut self, id: usize) -> &mut Slot {
        &mut self.all[id]
    }
}
