//! The part of the input that one pass holds in memory: a slice of each partition, at eight bytes an offset.

use std::ops::Range;

use super::fingerprint::Fingerprint;
use super::scan::Ranges;

/// Each pass costs new connections, so a very small memory limit is exceeded.
const OFFSETS_MIN: u64 = 64;

/// What is known of one input offset.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum State {
    /// It holds no committed record.
    #[default]
    Empty,
    /// It holds none, but an output names it. The fingerprint is that output's.
    Orphaned,
    /// No output has named it so far.
    Awaited,
    /// Like `Awaited`, and a rule drops its record, or it repeats an earlier one.
    Dropped,
    /// Like `Awaited`, and it may repeat a record that the audit does not see.
    Doubtful,
    /// Only outputs of other records have named it so far.
    Mismatched,
    Verified,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Slot {
    pub state: State,
    pub fingerprint: Fingerprint,
}

/// How the input is cut into windows. Each takes the same share of every partition, so that its records were routed at
/// about the same time, and lie together in the outputs.
pub(super) struct Slicing {
    input: Ranges,
    /// By partition: its offsets, and how many of them a window takes.
    slices: Vec<(Range<i64>, i64)>,
    pub windows: u64,
}

impl Slicing {
    /// `input` has every partition of one topic.
    pub fn new(input: &Ranges, bytes_max: usize) -> Self {
        let length = |range: &Range<i64>| range.end.abs_diff(range.start);
        let room = ((bytes_max / size_of::<Slot>()) as u64).max(OFFSETS_MIN);
        let windows = input.values().map(length).fold(0, u64::saturating_add).div_ceil(room).max(1);
        let slices = input.values().map(|range| (range.clone(), length(range).div_ceil(windows) as i64));
        Self { input: input.clone(), slices: slices.collect(), windows }
    }

    pub fn offsets(&self, partition: i32) -> Option<&Range<i64>> {
        self.slices.get(partition as usize).map(|(offsets, _)| offsets)
    }

    /// The number of the window that holds an offset, which must be among the input's.
    pub fn window_of(&self, partition: i32, offset: i64) -> u64 {
        let (offsets, step) = &self.slices[partition as usize];
        ((offset - offsets.start) / step) as u64
    }

    pub fn window(&self, number: u64) -> Window {
        let slice = |(offsets, step): &(Range<i64>, i64)| {
            let start = (offsets.start + number as i64 * step).min(offsets.end);
            start..(start + step).min(offsets.end)
        };
        let ranges = Ranges::from_iter(self.input.keys().cloned().zip(self.slices.iter().map(slice)));
        let parts =
            ranges.values().map(|range| (range.start, vec![Slot::default(); (range.end - range.start) as usize]));
        Window { parts: parts.collect(), ranges }
    }
}

pub(super) struct Window {
    pub ranges: Ranges,
    /// By partition: the first offset, and the slots from there on.
    parts: Vec<(i64, Vec<Slot>)>,
}

impl Window {
    pub fn slot(&mut self, partition: i32, offset: i64) -> Option<&mut Slot> {
        let (start, slots) = self.parts.get_mut(partition as usize)?;
        slots.get_mut(usize::try_from(offset.checked_sub(*start)?).ok()?)
    }

    /// Each partition, offset and state, in order.
    pub fn states(&self) -> impl Iterator<Item = (i32, i64, State)> {
        (0..).zip(&self.parts).flat_map(|(partition, (start, slots))| {
            (*start..).zip(slots).map(move |(offset, slot)| (partition, offset, slot.state))
        })
    }
}
