//! What a consumer tells of its partitions.

/// Where a [`Consumer`](super::Consumer) stands in one of its partitions.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionPosition {
    /// The topic's name.
    pub topic: String,
    /// The partition's index.
    pub partition: i32,
    /// The offset from which the next message comes. `None` if brokers have not said where that is in time.
    pub offset: Option<i64>,
    /// The group's offset, if it has one.
    pub committed_offset: Option<i64>,
    /// Whether it is paused, or on its way to another member.
    pub is_paused: bool,
}

/// A change in a member's partitions, by topic and index.
pub(super) enum Change {
    Assigned(Vec<(String, i32)>),
    Revoking(Vec<(String, i32)>),
    Lost(Vec<(String, i32)>),
}
