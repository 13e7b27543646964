//! What a program has asked of its partitions, where that has to outlast the asking.

use std::collections::{BTreeMap, BTreeSet};

use crate::client::consumer::Consumer;
use crate::client::metadata::PartitionRef;
use crate::position::Position;

#[derive(Default)]
pub(super) struct Wishes {
    /// The end of a wait for a schema must not resume these.
    pub paused: BTreeSet<PartitionRef>,
    /// Seeks that no commit has followed, each with the serial of the batch before it. A rewind goes back to them.
    seeks: BTreeMap<PartitionRef, (Position, u64)>,
    /// Those whose offset is being looked up.
    unresolved: BTreeSet<PartitionRef>,
    /// Of the last batch.
    pub serial: u64,
}

impl Wishes {
    pub fn note_seek(&mut self, consumer: &Consumer, partition: PartitionRef, to: Position) {
        self.seeks.insert(partition, (consumer.position(partition).map_or(to, Position::Offset), self.serial));
        self.unresolved.insert(partition);
    }

    /// Call before records are delivered.
    pub fn resolve_seeks(&mut self, consumer: &Consumer) {
        self.unresolved.retain(|partition| {
            let Some((to, _)) = self.seeks.get_mut(partition) else { return false };
            consumer.position(*partition).map(|offset| *to = Position::Offset(offset)).is_none()
        });
    }

    /// Notes a commit of what the batch `serial` held.
    pub fn note_commit(&mut self, partition: PartitionRef, serial: u64) {
        if self.seeks.get(&partition).is_some_and(|(_, before)| *before < serial) {
            self.seeks.remove(&partition);
        }
    }

    pub fn rewind(&self, consumer: &mut Consumer) {
        consumer.rewind();
        for (partition, (to, _)) in &self.seeks {
            consumer.seek_to(*partition, *to);
        }
    }

    /// For a partition that is no longer ours, or is ours anew.
    pub fn forget(&mut self, partition: PartitionRef) {
        self.paused.remove(&partition);
        self.seeks.remove(&partition);
    }
}
