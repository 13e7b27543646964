//! Verifies a load that runs in this process, as for `produce --verify`.

use std::sync::Arc;

use super::findings::{GroupAccount, VerdictFigures};
use super::verification::{Verification, delete_groups};
use crate::admin::Cluster;
use crate::client::consumer::{Ends, Membership};
use crate::config::Config;
use crate::engine::{JobSet, Run, jobs};
use crate::error::{Error, Result};
use crate::stats::Count;
use crate::workload::{ReaderPlan, Written};

/// What the readers are called in a report when they are in no group.
const NO_GROUP: &str = "verifier";

pub(crate) struct ReadBack {
    verification: Verification,
    cluster: Cluster,
    /// With the group of each.
    readers: Vec<(Option<String>, Arc<JobSet>)>,
}

impl ReadBack {
    /// Each of `groups` consumer groups has a member on every shard. With none, the shards divide the partitions among
    /// themselves, which needs no right to a group and no wait for one.
    pub fn new(verification: Verification, cluster: Cluster, config: &Config, groups: usize, shards: usize) -> Self {
        let run = verification.run();
        let starts = verification.starts();
        let config = config.split(shards * groups.max(1));
        let readers = |group: Option<String>| {
            let plans = (0..shards).map(|part| ReaderPlan {
                run,
                topics: verification.topics().to_vec(),
                membership: match group.clone() {
                    Some(group) => Membership::Group { group, instance: None },
                    None => Membership::Share { part, parts: shards },
                },
                starts: starts.clone(),
            });
            let job_set = jobs::readers(config.clone(), plans.collect(), 0);
            (group, job_set)
        };
        let names = (0..groups.max(1)).map(|group| (groups > 0).then(|| format!("oms-verify-{run:011x}-{group}")));
        Self { readers: names.map(readers).collect(), verification, cluster }
    }

    pub fn job_sets(&self) -> impl Iterator<Item = Arc<JobSet>> {
        self.readers.iter().map(|(_, job_set)| job_set.clone())
    }

    /// Call it once the run's load has ended. The error says why there is no verdict.
    pub fn finish(mut self, run: &mut Run) -> (VerdictFigures, Option<Error>) {
        let written = run.main().take_account().written;
        let accounted: u64 = written.iter().map(|written| written.acknowledged.count()).sum();
        // A shard that stalled has handed nothing in, and has failed the run for that.
        let is_whole = accounted == run.main().count(Count::Acknowledged);
        let ends = self.read_to_the_end(run, &written);
        self.job_sets().for_each(|job_set| job_set.stop());
        run.wait(|_| self.job_sets().all(|job_set| job_set.is_finished()));
        let has_read_all = self.job_sets().all(|job_set| job_set.failure().is_none());

        let accounts = self.readers.iter().map(|(group, job_set)| GroupAccount {
            name: group.as_deref().unwrap_or(NO_GROUP).to_owned(),
            topics: self.verification.topics().to_vec(),
            seen: job_set.take_account().seen,
        });
        let accounts = accounts.collect();
        let checked_to = ends.as_ref().ok().filter(|_| is_whole && has_read_all);
        let (mut figures, doubt) =
            self.verification.conclude(&mut self.cluster, &written, accounts, checked_to, run.started_at());
        for (group, job_set) in &self.readers {
            figures.time_group(group.as_deref().unwrap_or(NO_GROUP), &job_set.totals());
        }
        // Asking to delete a group that was never joined could only be another wait.
        let joined = self.readers.into_iter().filter_map(|(group, job_set)| group.filter(|_| job_set.was_ready()));
        delete_groups(&mut self.cluster, joined);
        (figures, ends.err().or(doubt))
    }

    fn check(&self) -> Result<()> {
        self.job_sets().try_for_each(|job_set| job_set.failure().cloned().map_or(Ok(()), Err))?;
        self.verification.check_patience()
    }

    fn read_to_the_end(&mut self, run: &mut Run, written: &[Written]) -> Result<Ends> {
        self.check()?;
        let ends = self.verification.ends(&mut self.cluster, written)?;
        let shared = Arc::new(ends.clone());
        self.job_sets().for_each(|job_set| job_set.order(|orders| orders.ends = Some(shared.clone())));
        let mut is_at_end = false;
        run.wait(|_| {
            is_at_end = self.job_sets().all(|job_set| job_set.is_at_end());
            is_at_end || self.check().is_err()
        });
        if !is_at_end {
            self.check()?;
        }
        Ok(ends)
    }
}
