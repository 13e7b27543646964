//! A place in a partition's log.

/// Where to read a partition from, for a consumer or for a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The first record that the log still has.
    Earliest,
    /// The end of the log.
    Latest,
    /// This offset.
    Offset(i64),
    /// The first record that is no older than this many milliseconds since the epoch, or the end if there is none.
    TimestampMs(i64),
    /// This many offsets after the present position, or before it if negative.
    Shift(i64),
}
