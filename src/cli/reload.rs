//! Reads a router's rules again at each SIGHUP.

use std::sync::{Arc, Mutex};

use signal_hook::iterator::Signals;

use super::args::{CreateArgs, RuleArgs};
use super::terminal::say;
use crate::admin::Cluster;
use crate::api::Topology;
use crate::config::Config;
use crate::driver::host_error;
use crate::engine::{JobSet, lock};
use crate::error::{Printable, Result};
use crate::pipeline::ByRules;
use crate::rules::Scope;

pub(super) struct Reloader {
    pub args: RuleArgs,
    pub create: CreateArgs,
    pub config: Config,
    pub topology: Topology,
    pub in_force: Arc<Mutex<ByRules>>,
}

impl Reloader {
    /// On a thread of its own, since the checks may wait for brokers. It ends with the process.
    pub fn start(mut self, mut hangups: Signals, job_set: Arc<JobSet>) -> Result<()> {
        let serve = move || {
            for _ in hangups.forever() {
                match self.reload(&job_set) {
                    Ok(()) => say("the rules were read again, and apply from each shard's next transaction on"),
                    Err(error) => tracing::warn!("the old rules stay in force: {}", Printable(&error.to_string())),
                }
            }
        };
        let thread = std::thread::Builder::new().name("oms-reload".into()).spawn(serve);
        thread.map(drop).map_err(|error| host_error("start a thread", error))
    }

    fn reload(&mut self, job_set: &JobSet) -> Result<()> {
        let plan = &mut self.topology.plan;
        let scope = Scope { inputs: &plan.input_topics(), format: &plan.format };
        let rules = self.args.rules(&scope)?.expect("there is a file of them");
        plan.outputs = rules.topics();
        self.topology.check_topics()?;
        let plan = &self.topology.plan;
        let mut cluster = Cluster::connect(&self.config)?;
        self.create.provide_for_router(&mut cluster, plan)?;
        cluster.partition_counts(&plan.outputs)?;
        lock(&self.in_force).rules = rules;
        job_set.order(|orders| orders.revision = Some(plan.outputs.clone().into()));
        Ok(())
    }
}
