//! The ledger that the shards of a run share. A verifier locks it once per turn.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::lock;
use crate::workload::{CounterSet, Findings, Ledger, Sighting};

pub(crate) struct SharedLedger {
    book: Mutex<Book>,
    /// By generating shard.
    progress: Box<[Progress]>,
}

#[derive(Default)]
struct Progress {
    verified: AtomicU64,
    /// No counter reaches this. It bounds what a damaged id can make the ledger allocate.
    granted: AtomicU64,
}

struct Book {
    /// By generating shard.
    seen: Vec<CounterSet>,
    findings: Findings,
}

impl SharedLedger {
    pub fn new(shards: usize) -> Self {
        let book = Book { seen: vec![CounterSet::default(); shards], findings: Findings::default() };
        Self { book: Mutex::new(book), progress: (0..shards).map(|_| Progress::default()).collect() }
    }

    pub fn findings(&self) -> Findings {
        lock(&self.book).findings
    }
}

impl Ledger for SharedLedger {
    fn shards(&self) -> usize {
        self.progress.len()
    }

    fn grant(&self, shard: u16, slack: u64) -> u64 {
        let progress = &self.progress[usize::from(shard)];
        let limit = progress.verified.load(Ordering::Relaxed) + slack;
        progress.granted.fetch_max(limit, Ordering::Release);
        limit
    }

    fn enter(&self, sightings: &[Sighting], unexpected: u64) {
        let Book { seen, findings } = &mut *lock(&self.book);
        findings.unexpected += unexpected;
        for run in sightings.chunk_by(|a, b| a.shard == b.shard) {
            let seen = &mut seen[usize::from(run[0].shard)];
            let progress = &self.progress[usize::from(run[0].shard)];
            let granted = progress.granted.load(Ordering::Acquire);
            let verified_before = findings.verified;
            for sighting in run {
                if sighting.counter >= granted {
                    findings.unexpected += 1;
                } else if seen.insert(sighting.counter) {
                    findings.verified += 1;
                    findings.reordered += u64::from(sighting.is_late);
                } else {
                    findings.duplicated += 1;
                }
            }
            progress.verified.fetch_add(findings.verified - verified_before, Ordering::Relaxed);
        }
    }
}
