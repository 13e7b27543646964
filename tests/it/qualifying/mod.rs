//! Qualifying a cluster: loads that are read back, schedules, scenarios, workers and failovers.

mod failover;
mod scenarios;
mod verifying;
mod workers;

use std::collections::BTreeSet;

use tempfile::NamedTempFile;

use crate::support::judge::Record;

const CLEAN: [(&str, u64); 4] = [("lost", 0), ("duplicated", 0), ("reordered", 0), ("unexpected", 0)];

/// A file that is there for as long as the value lives, and its path.
fn file(text: &str) -> (NamedTempFile, String) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let path = file.path().display().to_string();
    (file, path)
}

/// The partition, producer and sequence number of each stamp among `records`, as the manual says to read them.
fn stamps(records: &[Record]) -> BTreeSet<(u64, u64, u64)> {
    let stamp = |record: &Record| {
        let value = record.headers.iter().rfind(|(name, _)| name == "oms.verify")?.1.as_ref()?;
        let number = |digits| u64::from_str_radix(digits, 16).unwrap();
        Some((record.partition as u64, number(&value[16..22]), number(&value[22..32])))
    };
    records.iter().filter_map(stamp).collect()
}
