//! What state needs of a disk. That is only a cache: whatever it lacks is read from the changelog.

use uuid::Uuid;

use crate::error::Result;
use crate::time::Time;

/// How far into a changelog's partition a store has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Progress {
    /// Nil before Kafka 2.8.
    pub topic_id: Uuid,
    /// It has every committed record before this.
    pub offset: i64,
    /// When it had read all that there was, or began to. Deletions from before then need not be kept for it.
    pub as_of: Time,
}

/// Changes that are stored together, or not at all.
#[derive(Default)]
pub(crate) struct Changes {
    bytes: Vec<u8>,
    /// Of each key and its value.
    lens: Vec<(u32, u32)>,
}

impl Changes {
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        self.lens.push((key.len() as u32, value.len() as u32));
    }

    /// Each key once, with its value. An empty one deletes it.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &self.bytes[..];
        self.lens.iter().map_while(move |(key_len, value_len)| {
            Some((rest.split_off(..*key_len as usize)?, rest.split_off(..*value_len as usize)?))
        })
    }
}

/// The stores of all partitions, for one shard.
pub(crate) trait Stores {
    /// From now on, whoever opened this partition before changes nothing more.
    fn open(&mut self, index: i32) -> Box<dyn Store>;
}

/// One partition's state. Opening, writing and clearing happen elsewhere, in order. There is a turn when they end.
pub(crate) trait Store {
    fn is_busy(&mut self) -> Result<bool>;

    /// Whether it has left a change out, because another shard has opened the partition since. It is then busy for good.
    fn is_displaced(&self) -> bool;

    /// Call while it is not busy. `None` if it is empty.
    fn progress(&self) -> Option<Progress>;

    fn write(&mut self, changes: Changes, progress: Progress);

    fn clear(&mut self);

    /// Appends the value of `key`, if it has one.
    fn get(&self, key: &[u8], out: &mut Vec<u8>) -> Result<()>;

    /// Shows up to `count` keys after `key`, in order, with their values.
    fn scan(&self, key: &[u8], count: usize, visit: &mut dyn FnMut(&[u8], &[u8])) -> Result<()>;
}
