//! Reads the ranges of an audit, and tells how far it has come.

use std::ops::Range;

use crate::admin::{ByPartition, RangeReader, Visit};
use crate::client::consumer::Fetched;
use crate::config::Config;
use crate::error::Result;

const RECORDS_PER_PROGRESS_CALL: u64 = 64;

pub(super) type Ranges = ByPartition<Range<i64>>;

pub(super) struct Scanner<'a> {
    reader: RangeReader,
    records_read: u64,
    /// Is told now and then how many records all scans have read.
    progress: &'a mut dyn FnMut(u64),
}

impl<'a> Scanner<'a> {
    pub fn new(config: &Config, progress: &'a mut dyn FnMut(u64)) -> Result<Self> {
        Ok(Self { reader: RangeReader::new(config)?, records_read: 0, progress })
    }

    /// `visit` gets each record with the place of its partition in `ranges`.
    pub fn scan(&mut self, ranges: &Ranges, mut visit: impl FnMut(usize, &Fetched<'_>)) -> Result<()> {
        self.try_scan(ranges, |place, fetched| {
            visit(place, fetched);
            Ok(())
        })
    }

    pub fn try_scan(
        &mut self,
        ranges: &Ranges,
        mut visit: impl FnMut(usize, &Fetched<'_>) -> Result<()>,
    ) -> Result<()> {
        self.reader.read_by_place(ranges, |place, fetched| {
            visit(place, fetched)?;
            self.records_read += 1;
            if self.records_read.is_multiple_of(RECORDS_PER_PROGRESS_CALL) {
                (self.progress)(self.records_read);
            }
            Ok(Visit::Next)
        })
    }
}
