//! A value for each partition, found without a search.

use crate::client::metadata::{PartitionRef, TopicRef};

pub(super) struct PartitionTable<T> {
    /// By [`TopicRef`], then by partition.
    topics: Vec<Option<(TopicRef, Vec<T>)>>,
}

impl<T> Default for PartitionTable<T> {
    fn default() -> Self {
        Self { topics: Vec::new() }
    }
}

impl<T: Default> PartitionTable<T> {
    #[inline]
    pub fn entry(&mut self, partition: PartitionRef) -> &mut T {
        let (_, values) = grown(&mut self.topics, partition.topic.index()).get_or_insert((partition.topic, Vec::new()));
        grown(values, partition.index as usize)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (PartitionRef, &mut T)> {
        self.topics.iter_mut().flatten().flat_map(|(topic, values)| {
            (0..).zip(values).map(|(index, value)| (PartitionRef { topic: *topic, index }, value))
        })
    }
}

#[inline]
pub(super) fn grown<T: Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    if table.len() <= index {
        table.resize_with(index + 1, T::default);
    }
    &mut table[index]
}
