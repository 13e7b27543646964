//! Entries in memory, in one buffer, so that adding one allocates nothing once that has grown.

use std::hash::BuildHasher;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use super::store::Changes;

#[derive(Default)]
pub(super) struct Table {
    bytes: Vec<u8>,
    places: HashTable<Place>,
    hasher: DefaultHashBuilder,
    has_changes: bool,
}

/// A key, and its value right after it.
#[derive(Clone, Copy)]
pub(super) struct Place {
    at: usize,
    value_len: u32,
    key_len: u16,
    /// Whether the store has yet to be told.
    is_changed: bool,
}

impl Place {
    fn key(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.at..][..self.key_len.into()]
    }

    fn value(self) -> std::ops::Range<usize> {
        let start = self.at + usize::from(self.key_len);
        start..start + self.value_len as usize
    }
}

impl Table {
    /// An empty value says that the key is known to have none.
    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.find(key).map(|place| self.at(place))
    }

    /// The first half of [`get`](Self::get), which borrows nothing.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<Place> {
        self.places.find(self.hasher.hash_one(key), |place| place.key(&self.bytes) == key).copied()
    }

    #[inline]
    pub fn at(&self, place: Place) -> &[u8] {
        &self.bytes[place.value()]
    }

    #[inline]
    pub fn set(&mut self, key: &[u8], value: &[u8], is_changed: bool) {
        let Self { bytes, places, hasher, has_changes } = self;
        *has_changes |= is_changed;
        let new = Place { at: bytes.len(), value_len: value.len() as u32, key_len: key.len() as u16, is_changed };
        match places.entry(
            hasher.hash_one(key),
            |place| place.key(bytes) == key,
            |place| hasher.hash_one(place.key(bytes)),
        ) {
            Entry::Occupied(mut entry) if value.len() <= entry.get().value_len as usize => {
                let place = entry.get_mut();
                *place = Place { at: place.at, ..new };
                return bytes[place.value()].copy_from_slice(value);
            }
            entry => _ = entry.insert(new),
        }
        bytes.extend_from_slice(key);
        bytes.extend_from_slice(value);
    }

    pub fn has_changes(&self) -> bool {
        self.has_changes
    }

    pub fn take_changes(&mut self) -> Changes {
        let mut changes = Changes::default();
        if std::mem::take(&mut self.has_changes) {
            for place in self.places.iter_mut().filter(|place| place.is_changed) {
                place.is_changed = false;
                changes.push(place.key(&self.bytes), &self.bytes[place.value()]);
            }
        }
        changes
    }

    /// The memory in use. A hash table is between half and seven eighths full.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() + self.places.len() * 2 * size_of::<Place>()
    }

    /// Keeps about as much memory as `bytes`.
    pub fn clear(&mut self, bytes: usize) {
        if self.len() > 2 * bytes {
            *self = Self::default();
        }
        self.bytes.clear();
        self.places.clear();
        self.has_changes = false;
    }
}
