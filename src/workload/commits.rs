//! A load's transactions. A record counts as acknowledged only once its transaction has committed.

use super::receipt::Receipt;
use crate::client::Client;
use crate::client::producer::{Producer, Run};
use crate::client::transaction::{Ending, Transaction};
use crate::error::Result;
use crate::stats::{Count, ShardStats};
use crate::time::Time;

pub(super) struct Commits {
    transaction: Transaction,
    /// The open transaction's acknowledged batches, each with how many of `runs` are its own.
    held: Vec<(Receipt, usize)>,
    runs: Vec<Run>,
    /// When the first record was appended that no commit covers yet.
    filling_since: Option<Time>,
    is_committing: bool,
}

impl Commits {
    pub fn new(transactional_id: &str) -> Self {
        let mut transaction = Transaction::new(transactional_id);
        transaction.initialize();
        Self { transaction, held: Vec::new(), runs: Vec::new(), filling_since: None, is_committing: false }
    }

    pub fn accepts_records(&self) -> bool {
        self.transaction.accepts_records()
    }

    /// Whether every record appended so far has had its verdict.
    pub fn is_idle(&self) -> bool {
        self.filling_since.is_none() && !self.is_committing && !self.transaction.is_left_open()
    }

    pub fn note_appended(&mut self, now: Time) {
        self.filling_since.get_or_insert(now);
    }

    pub fn hold(&mut self, receipt: Receipt, runs: &[Run]) {
        self.held.push((receipt, runs.len()));
        self.runs.extend_from_slice(runs);
    }

    /// Commits when that is due. A transaction that does not commit is an error: a load cannot make its records again.
    pub fn turn(
        &mut self,
        client: &mut Client,
        producer: &mut Producer,
        is_last: bool,
        measured_from: Time,
    ) -> Result<()> {
        let interval = client.context.config.commit_interval;
        if self.transaction.is_open()
            && self.filling_since.take_if(|since| is_last || client.context.clock.reached(*since + interval)).is_some()
        {
            self.transaction.commit(client, producer, None);
            self.is_committing = true;
        }
        let (count, error) = match self.transaction.turn(client, producer)? {
            None => return Ok(()),
            Some(Ending::Committed) => {
                self.enter(client, measured_from);
                return Ok(());
            }
            Some(Ending::Aborted(error)) => (Count::Failed, error),
            Some(Ending::Unknown(error)) => (Count::Unknown, error),
        };
        self.write_off(&mut client.context.stats, count);
        if self.transaction.is_left_open() {
            self.transaction.initialize();
        }
        Err(error)
    }

    fn enter(&mut self, client: &mut Client, measured_from: Time) {
        let (now, mut rest) = (client.now(), &self.runs[..]);
        for (receipt, count) in self.held.drain(..) {
            let runs;
            (runs, rest) = rest.split_at(count);
            receipt.enter(&mut client.context.stats, runs, now, measured_from);
        }
        self.runs.clear();
        self.is_committing = false;
    }

    /// The coordinator aborts what is left open, but a commit under way may still succeed.
    pub fn abandon(&mut self, stats: &mut ShardStats) {
        self.write_off(stats, if self.is_committing { Count::Unknown } else { Count::Failed });
    }

    fn write_off(&mut self, stats: &mut ShardStats, count: Count) {
        stats[count] += self.held.drain(..).map(|(receipt, _)| receipt.records).sum::<u64>();
        self.runs.clear();
        (self.filling_since, self.is_committing) = (None, false);
    }
}
