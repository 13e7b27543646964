//! The job sets of commands and topologies: how each makes its job for a shard, and for that shard's successors.

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use super::pages::{Page, PageChannel};
use super::watch::Watch;
use super::{JobSet, SharedLedger, Spread, lock};
use crate::client::consumer::Membership;
use crate::config::{Config, Reset};
use crate::driver;
use crate::error::{Error, ErrorKind};
use crate::pipeline::{PriorityRoutes, Router, RouterIds, RouterPlan, RouterShard, Steps};
use crate::stats::Meter;
use crate::workload::{Feed, Generator, Load, LoadPlan, Printer, PrinterPlan, Reader, ReaderPlan, Shape, Verifier};

/// Keeps each generator within `slack` messages of the verifiers.
pub(crate) struct LeadLimit {
    pub ledger: Arc<SharedLedger>,
    pub slack: u64,
}

/// Sends generated records. In every function here, `config` is each shard's. `plans` are by shard.
pub(crate) fn generators(
    config: Config,
    plans: Vec<LoadPlan>,
    shape: Shape,
    lead_limit: Option<LeadLimit>,
) -> Arc<JobSet> {
    spread_generators(config, plans, shape, lead_limit, 0)
}

/// Like [`generators`], for any number of `plans`.
pub(crate) fn spread_generators(
    config: Config,
    plans: Vec<LoadPlan>,
    shape: Shape,
    lead_limit: Option<LeadLimit>,
    first_shard: usize,
) -> Arc<JobSet> {
    let spread = Some(Spread { members: plans.len(), first_shard });
    JobSet::spread(Meter::PRODUCING, config, spread, move |client, shard| {
        let plan = plans[shard.slot].clone();
        if shard.is_successor && plan.stamped_run.is_some() {
            return Err(account_lost());
        }
        let mut generator = Generator::new(shape.clone(), plan.producer as u16, shard.inheritance.taken);
        if let Some(LeadLimit { ledger, slack }) = &lead_limit {
            // Records that a predecessor was still sending may never reach the verifier.
            generator = generator.limiting_lead(ledger.clone(), slack + shard.inheritance.in_doubt);
        }
        Ok(Box::new(Load::new(client, plan, generator)?.after(shard.inheritance.taken)))
    })
}

/// Reads a run's stamped records back. There may be any number of `plans`.
pub(crate) fn readers(config: Config, plans: Vec<ReaderPlan>, first_shard: usize) -> Arc<JobSet> {
    let spread = Some(Spread { members: plans.len(), first_shard });
    // The plans say where the topics ended before the run.
    JobSet::spread(Meter::CONSUMING, Config { reset: Reset::Latest, ..config }, spread, move |client, shard| {
        if shard.is_successor {
            return Err(account_lost());
        }
        Ok(Box::new(Reader::new(client, &plans[shard.slot])?))
    })
}

fn account_lost() -> Error {
    let cause = "a shard stalled, and its account of the run's records is lost";
    Error::new(ErrorKind::Stopped, cause, "Use fewer shards per core, or raise stall.timeout.ms")
}

/// Sends the records of `feed`, from one shard.
pub(crate) fn feeder(config: Config, plan: LoadPlan, feed: Feed) -> Arc<JobSet> {
    let feed = Mutex::new(Some(feed));
    JobSet::new(Meter::PRODUCING, config, move |client, _| {
        let feed = lock(&feed).take().ok_or_else(|| {
            Error::new(ErrorKind::Stopped, "the shard that sent the input stalled", "Check the topic for what arrived")
        })?;
        Ok(Box::new(Load::new(client, plan.clone(), feed)?))
    })
}

/// `ids` are by shard. `steps` is called with the shard's waker on its thread, again for every successor.
pub(crate) fn routers(
    config: Config,
    plan: RouterPlan,
    ids: Vec<RouterIds>,
    steps: impl Fn(&Waker) -> Steps + Send + Sync + 'static,
) -> Arc<JobSet> {
    let steps = Arc::new(steps);
    let watches = Vec::from_iter(ids.iter().map(|_| Watch::default()));
    JobSet::new(Meter::ROUTING, config.for_routing(), move |client, shard| {
        let own = RouterShard {
            ids: ids[shard.slot].clone(),
            probation: watches[shard.slot].take_over(),
            stopwatch: driver::coarse_elapsed,
        };
        let (steps, waker) = (steps.clone(), shard.waker.clone());
        Ok(Box::new(Router::new(client, &plan, own, steps(&waker))?.revised_by(&plan, move || steps(&waker))))
    })
}

/// Turns records into lines for `writer`, or without one only decodes them. `plans` are by shard.
pub(crate) fn printers(config: Config, plans: Vec<PrinterPlan>, writer: Option<Sender<Page>>) -> Arc<JobSet> {
    JobSet::new(Meter::CONSUMING, config, move |client, shard| {
        let plan = plans[shard.slot].clone();
        if shard.is_successor && !matches!(plan.membership, Membership::Group { .. }) {
            let cause = "a shard stalled, and its place in the topic is lost";
            return Err(Error::new(ErrorKind::Stopped, cause, "Read in a group"));
        }
        let outlet = writer.clone().map(|writer| PageChannel::outlet(writer, shard.waker.clone()));
        Ok(Box::new(Printer::new(client, plan, outlet)?.after(shard.inheritance.taken)))
    })
}

/// Reads the outputs of `routes`, and enters in `ledger` the messages that were generated under the number `run`.
pub(crate) fn verifiers(config: Config, routes: PriorityRoutes, run: u64, ledger: Arc<SharedLedger>) -> Arc<JobSet> {
    JobSet::new(Meter::CONSUMING, config, move |client, shard| {
        if shard.is_successor {
            let cause = "a shard stalled, and with it the verifier's place in the topics is lost";
            return Err(Error::new(ErrorKind::Stopped, cause, "Use fewer shards per core, or raise stall.timeout.ms"));
        }
        Ok(Box::new(Verifier::new(client, routes.clone(), run, shard.slot, ledger.clone())?))
    })
}
