//! The whole flow: generators, routers and verifiers on every shard, and the order in which they end.

use std::sync::Arc;
use std::time::Duration;

use crate::admin::Cluster;
use crate::config::{Config, Isolation};
use crate::driver;
use crate::engine::jobs::{self, LeadLimit};
use crate::engine::{JobSet, Run, SharedLedger};
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::{PriorityRoutes, RouterIds, RouterPlan};
use crate::report::{Report, Verified};
use crate::stats::Count;
use crate::workload::{LoadPlan, Shape};

const BACKLOG_RECORDS_PER_SHARD_MAX: usize = 500_000;
/// About what a generated message takes in a log beside its content.
const RECORD_OVERHEAD_BYTES: usize = 200;

pub(crate) struct FlowJobs {
    generators: Arc<JobSet>,
    routers: Arc<JobSet>,
    verifiers: Arc<JobSet>,
    ledger: Arc<SharedLedger>,
}

impl FlowJobs {
    /// Each generator stays within about `backlog_bytes` of the verifiers.
    pub fn new(
        config: &Config,
        shape: Shape,
        loads: Vec<LoadPlan>,
        plan: &RouterPlan,
        ids: Vec<RouterIds>,
        backlog_bytes: usize,
    ) -> Self {
        // Two of the three jobs produce, and two fetch.
        let share = config.split(2 * loads.len());
        let ledger = Arc::new(SharedLedger::new(loads.len()));
        let routes = PriorityRoutes::new(&plan.input().topic);
        let record_bytes = RECORD_OVERHEAD_BYTES + shape.mean_content_bytes();
        let slack = (backlog_bytes / record_bytes).clamp(2, BACKLOG_RECORDS_PER_SHARD_MAX) as u64;
        Self {
            verifiers: jobs::verifiers(share.clone(), routes.clone(), shape.run, ledger.clone()),
            routers: jobs::routers(share.clone(), plan.clone(), ids, move |_| Box::new(routes.clone()).into()),
            generators: jobs::generators(share, loads, shape, Some(LeadLimit { ledger: ledger.clone(), slack })),
            ledger,
        }
    }

    pub fn job_sets(&self) -> Vec<Arc<JobSet>> {
        vec![self.generators.clone(), self.routers.clone(), self.verifiers.clone()]
    }

    /// Whether the topics are known to hold none of the run's records.
    pub fn has_written_nothing(&self) -> bool {
        self.generators.taken() == self.generators.count(Count::Failed)
    }

    pub fn has_group(&self) -> bool {
        self.routers.has_joined()
    }

    pub fn generate(&self, run: &mut Run, config: &Config) -> Result<()> {
        let mut last_verified = 0;
        let mut progressed_at = driver::now();
        let mut is_stuck = false;
        run.run_to_end(|_| {
            let verified = self.ledger.findings().verified;
            if verified > last_verified || verified >= self.generators.taken() {
                last_verified = verified;
                progressed_at = driver::now();
            }
            is_stuck = driver::now() - progressed_at > config.api_timeout;
            is_stuck
        });
        if is_stuck {
            tracing::warn!(
                "no message has reached the verifier for {:?}, so generating has stopped",
                config.api_timeout
            );
        }
        self.routers.failure().or(self.verifiers.failure()).cloned().map_or(Ok(()), Err)
    }

    /// Has the routers, and then the verifiers, read to where their topics end. Only after that is a message
    /// that has not come back a lost one, and no duplicate can be still to come.
    pub fn check_to_the_end(
        &self,
        run: &mut Run,
        cluster: &mut Cluster,
        config: &Config,
        plan: &RouterPlan,
    ) -> Result<()> {
        for (job_set, topics) in
            [(&self.routers, std::slice::from_ref(&plan.input().topic)), (&self.verifiers, &plan.outputs)]
        {
            // The last markers may not be written yet, so the last stable offset would stop short.
            let ends = cluster.ends(topics, Isolation::Uncommitted)?;
            job_set.order(|orders| orders.ends = Some(Arc::new(ends)));
            run.wait(|run| {
                job_set.is_finished() || run.interrupt().age().is_some_and(|age| age > config.drain_timeout)
            });
            job_set.failure().cloned().map_or(Ok(()), Err)?;
            if !job_set.is_finished() {
                return Err(Error::new(
                    ErrorKind::Stopped,
                    "stopped before every message was checked",
                    "Raise drain.timeout.ms",
                ));
            }
        }
        Ok(())
    }

    pub fn halt(&self, run: &mut Run, is_checked: bool) {
        for job_set in [&self.routers, &self.verifiers].into_iter().filter(|_| !is_checked) {
            job_set.order(|orders| orders.stop_by = Some(driver::now() + Duration::from_secs(1)));
        }
        run.wait(|_| self.routers.is_finished() && self.verifiers.is_finished());
    }

    pub fn report(&self, run: &Run, config: &Config, is_checked: bool) -> Report {
        let produced = self.generators.totals();
        let found = self.ledger.findings();
        let verified = Verified {
            verified: found.verified,
            lost: is_checked.then(|| produced[Count::Acknowledged].saturating_sub(found.verified)),
            duplicated: found.duplicated,
            reordered: found.reordered,
            unexpected: found.unexpected,
        };
        Report {
            produced: Some((&produced).into()),
            routed: Some((&self.routers.totals()).into()),
            verified: Some(verified),
            ..Report::new("flow", run, config)
        }
    }
}
