//! Where schemas come from, and where they are kept.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Debug;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use super::frame::SchemaId;
use crate::client::waits::Obstacle;
use crate::error::{Error, ErrorKind};
use crate::format::schema::Schema;

const CACHED_MAX: usize = 4_096;
const CACHED_BYTES_MAX: usize = 32 << 20;

pub(crate) trait SchemaSource: Debug + Send + Sync + RefUnwindSafe {
    /// Begins a lookup if one is needed. The caller asks again until the answer is final.
    fn look_up(&self, id: SchemaId) -> Lookup;
}

#[derive(Debug, Clone)]
pub(crate) enum Lookup {
    Found(Found),
    /// There is no such schema, or it cannot be used. That is the fault of a record that names it.
    Refused(Arc<str>),
    /// With what stands in the way, once an attempt has failed.
    Pending(Option<Obstacle>),
}

#[derive(Debug, Clone)]
pub(crate) struct Found {
    pub schema: Arc<Schema>,
    /// The length of its text, which stands for the memory that it takes.
    pub bytes: usize,
}

/// The final answers for the records of one batch.
impl SchemaSource for BTreeMap<SchemaId, Lookup> {
    fn look_up(&self, id: SchemaId) -> Lookup {
        self.get(&id).cloned().unwrap_or(Lookup::Pending(None))
    }
}

/// A schema without which a record cannot be decoded yet.
#[derive(Debug, Clone)]
pub(crate) struct Awaited {
    pub id: SchemaId,
    pub source: Arc<dyn SchemaSource>,
    pub obstacle: Option<Obstacle>,
}

impl Awaited {
    /// The error of whoever gives up.
    pub fn error(&self) -> Error {
        let obstacle = self.obstacle.clone().unwrap_or_else(unanswered);
        let cause = format_args!("the registry has not given schema {}: {}", self.id, obstacle.answer);
        Error::new(ErrorKind::TimedOut, cause, obstacle.remedy)
    }
}

pub(super) fn unanswered() -> Obstacle {
    Obstacle::new("it has not answered", "Check the registry, and schema.registry.url")
}

/// A schema never changes under its id, so only the limits remove one: the oldest first.
#[derive(Debug, Default)]
pub(crate) struct Cache {
    by_id: BTreeMap<SchemaId, Found>,
    oldest_first: VecDeque<SchemaId>,
    bytes: usize,
}

impl Cache {
    #[inline]
    pub fn get(&self, id: SchemaId) -> Option<&Found> {
        self.by_id.get(&id)
    }

    pub fn insert(&mut self, id: SchemaId, found: Found) {
        if self.by_id.contains_key(&id) {
            return;
        }
        self.bytes += found.bytes;
        while (self.by_id.len() >= CACHED_MAX || self.bytes > CACHED_BYTES_MAX)
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.bytes -= self.by_id.remove(&oldest).map_or(0, |found| found.bytes);
        }
        self.by_id.insert(id, found);
        self.oldest_first.push_back(id);
    }
}
