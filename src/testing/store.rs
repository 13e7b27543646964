//! A disk in memory, which outlasts the routers that use it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::rc::Rc;

use crate::error::Result;
use crate::pipeline::state::{Changes, Progress, Store, Stores};

#[derive(Clone, Default)]
pub(super) struct Disk(BTreeMap<i32, Rc<RefCell<Partition>>>);

#[derive(Default)]
struct Partition {
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    progress: Option<Progress>,
    openings: u64,
}

struct MemoryStore {
    partition: Rc<RefCell<Partition>>,
    opening: u64,
    is_displaced: bool,
}

impl Disk {
    pub fn new(partitions: i32) -> Self {
        Self((0..partitions).map(|index| (index, Rc::default())).collect())
    }

    /// As a shard would that has been replaced, and wakes.
    pub fn displace_owners(&self) {
        self.0.values().for_each(|partition| partition.borrow_mut().openings += 1);
    }
}

impl Stores for Disk {
    fn open(&mut self, index: i32) -> Box<dyn Store> {
        let partition = self.0[&index].clone();
        partition.borrow_mut().openings += 1;
        let opening = partition.borrow().openings;
        Box::new(MemoryStore { partition, opening, is_displaced: false })
    }
}

impl MemoryStore {
    fn change(&mut self, change: impl FnOnce(&mut Partition)) {
        let mut partition = self.partition.borrow_mut();
        self.is_displaced = partition.openings != self.opening;
        if !self.is_displaced {
            change(&mut partition);
        }
    }
}

impl Store for MemoryStore {
    fn is_busy(&mut self) -> Result<bool> {
        Ok(self.is_displaced)
    }

    fn is_displaced(&self) -> bool {
        self.is_displaced
    }

    fn progress(&self) -> Option<Progress> {
        self.partition.borrow().progress
    }

    fn write(&mut self, changes: Changes, progress: Progress) {
        self.change(|partition| {
            for (key, value) in changes.iter() {
                match value {
                    [] => _ = partition.entries.remove(key),
                    _ => _ = partition.entries.insert(key.to_vec(), value.to_vec()),
                }
            }
            partition.progress = Some(progress);
        });
    }

    fn clear(&mut self) {
        self.change(|partition| *partition = Partition { openings: partition.openings, ..Partition::default() });
    }

    fn get(&self, key: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.extend(self.partition.borrow().entries.get(key).into_iter().flatten());
        Ok(())
    }

    fn scan(&self, key: &[u8], count: usize, visit: &mut dyn FnMut(&[u8], &[u8])) -> Result<()> {
        let partition = self.partition.borrow();
        let after = partition.entries.range::<[u8], _>((Bound::Excluded(key), Bound::Unbounded));
        after.take(count).for_each(|(key, value)| visit(key, value));
        Ok(())
    }
}
