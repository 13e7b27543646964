//! A load's acknowledged batches, held back until their transaction has ended. Only committed records count.

use super::receipt::BatchReceipt;
use crate::client::Client;
use crate::client::producer::TaggedRun;
use crate::stats::{Count, ShardStats};
use crate::time::Time;

#[derive(Default)]
pub(super) struct Uncommitted {
    /// Each with how many of `runs` are its own.
    receipts: Vec<(BatchReceipt, usize)>,
    runs: Vec<TaggedRun>,
}

impl Uncommitted {
    pub fn hold(&mut self, receipt: BatchReceipt, runs: &[TaggedRun]) {
        self.receipts.push((receipt, runs.len()));
        self.runs.extend_from_slice(runs);
    }

    pub fn count_as_acknowledged(&mut self, client: &mut Client, measured_from: Time) {
        let now = client.now();
        let mut first_run = 0;
        for (receipt, count) in self.receipts.drain(..) {
            receipt.enter(&mut client.context.stats, &self.runs[first_run..first_run + count], now, measured_from);
            first_run += count;
        }
        self.runs.clear();
    }

    pub fn count_as(&mut self, count: Count, stats: &mut ShardStats) {
        stats[count] += self.receipts.drain(..).map(|(receipt, _)| receipt.records).sum::<u64>();
        self.runs.clear();
    }
}
