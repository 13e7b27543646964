//! How far the owner has finished with each partition's records, and what of that is committed.

use super::readings::{Offsets, Readings};
use crate::client::metadata::PartitionRef;

/// Where delivery stood at one moment. Once the owner has finished with all that came before, it can be committed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Checkpoint {
    serial: u64,
    positions: Vec<Position>,
}

#[derive(Debug, Clone, Copy)]
struct Position {
    partition: PartitionRef,
    offset: i64,
    /// Whether a record lies between the group's offset and this, and not only markers and gaps.
    covers_records: bool,
}

impl Checkpoint {
    /// Of two that one consumer has made.
    pub fn is_later_than(&self, other: &Self) -> bool {
        self.serial > other.serial
    }

    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// The positions up to which records were delivered that the group has not committed.
    pub fn offsets(&self) -> impl Iterator<Item = (PartitionRef, i64)> {
        self.positions.iter().filter(|it| it.covers_records).map(|it| (it.partition, it.offset))
    }

    /// Leaves out the records from the offset that `first_unfinished` gives for a partition.
    pub fn hold_back(&mut self, first_unfinished: impl Fn(PartitionRef) -> Option<i64>) {
        for position in &mut self.positions {
            position.offset = position.offset.min(first_unfinished(position.partition).unwrap_or(i64::MAX));
        }
    }
}

impl Readings {
    pub fn checkpoint(&mut self) -> Checkpoint {
        self.checkpoints += 1;
        let positions = self.totals.uncommitted.iter().map(|&partition| {
            let reading = &self.by_partition[&partition];
            Position {
                partition,
                offset: reading.position,
                covers_records: reading.delivered_until > reading.committed
                    || reading.delivered_until.is_some() && Some(reading.position) < reading.committed,
            }
        });
        Checkpoint { serial: self.checkpoints, positions: positions.collect() }
    }

    pub fn empty_checkpoint(&mut self) -> Checkpoint {
        self.checkpoints += 1;
        Checkpoint { serial: self.checkpoints, positions: Vec::new() }
    }

    pub fn tenures(&self) -> impl Iterator<Item = (PartitionRef, u64)> {
        self.by_partition.iter().map(|(partition, reading)| (*partition, reading.watermark.first_valid))
    }

    pub fn is_covered_by(&self, partition: PartitionRef, checkpoint: &Checkpoint) -> bool {
        self.by_partition.get(&partition).is_some_and(|reading| checkpoint.serial >= reading.watermark.first_valid)
    }

    /// Raises the watermarks to `checkpoint`. Returns false if it no longer applies to some of its records.
    pub fn finish(&mut self, checkpoint: &Checkpoint) -> bool {
        let mut applies_to_all = true;
        for Position { partition, offset, covers_records } in &checkpoint.positions {
            match self.by_partition.get_mut(partition) {
                Some(reading) if checkpoint.serial >= reading.watermark.first_valid => {
                    if checkpoint.serial > reading.watermark.set_by {
                        reading.watermark.set_by = checkpoint.serial;
                        // The log may have been truncated since.
                        reading.watermark.offset = Some(reading.position.min(*offset));
                    }
                }
                _ => applies_to_all &= !covers_records,
            }
        }
        applies_to_all
    }

    /// The watermarks that differ from what is committed. Their partitions await that commit from now on.
    pub fn begin_commit(&mut self) -> Offsets {
        let watermarks = self.totals.uncommitted.iter().filter_map(|partition| {
            let reading = self.by_partition.get_mut(partition)?;
            let offset = reading.watermark.offset.filter(|offset| Some(*offset) != reading.committed)?;
            reading.committing = Some(offset);
            Some((*partition, offset))
        });
        watermarks.collect()
    }

    /// Makes `offsets` the watermarks. Their partitions await that commit from now on.
    pub fn begin_commit_of(&mut self, offsets: &Offsets) {
        for (partition, offset) in offsets {
            if let Some(reading) = self.by_partition.get_mut(partition) {
                reading.watermark.offset = Some(*offset);
                reading.committing = Some(*offset);
            }
        }
    }

    /// Whether a commit for `partition` is under way, or a record was delivered from it that no commit covers.
    pub fn awaits_commit(&self, partition: PartitionRef) -> bool {
        self.by_partition.get(&partition).is_some_and(|reading| {
            let has_work = self.totals.uncommitted.contains(&partition) && reading.delivered_until > reading.committed;
            reading.committing.is_some() || has_work
        })
    }

    /// No longer [awaits a commit](Self::awaits_commit) in any partition.
    pub fn abandon_commits(&mut self) {
        for reading in self.by_partition.values_mut() {
            reading.delivered_until = None;
            reading.committing = None;
        }
    }

    /// No longer [awaits a commit](Self::awaits_commit) for the records past the watermark.
    pub fn give_up_unfinished(&mut self, partition: PartitionRef) {
        if let Some(reading) = self.by_partition.get_mut(&partition) {
            reading.delivered_until = reading.delivered_until.min(reading.watermark.offset);
        }
    }

    pub fn has_uncommitted(&self) -> bool {
        !self.totals.uncommitted.is_empty()
    }

    pub fn note_committed(&mut self, offsets: &Offsets) {
        for (partition, offset) in offsets {
            if let Some(mut reading) = self.get_mut(*partition) {
                reading.committed = Some(*offset);
                reading.committing.take_if(|latest| latest == offset);
            }
        }
    }
}
