//! `oms-engine` without a command: generate, produce, route and verify, all three jobs on every shard.

use std::sync::Arc;
use std::time::Duration;

use clap::Args;

use super::Verdict;
use super::args::{ClusterArgs, EngineArgs, LoadArgs, NewTopicArgs, ShapeArgs};
use super::monitor::{Meter, Monitor};
use super::report::{Percentiles, Report, ReportFiles, Verified};
use super::route::router_config;
use super::signals::Interrupt;
use super::terminal::say;
use crate::EmbeddedBroker;
use crate::admin::Cluster;
use crate::config::{Config, Isolation, Reset};
use crate::driver::{self, host_error};
use crate::engine::{JobSet, NewTopic, Session, routers};
use crate::error::{Error, ErrorKind, Result};
use crate::format::Format;
use crate::pipeline::{PriorityRoutes, RouterIds, RouterPlan};
use crate::startup::{self, Intent};
use crate::stats::{Count, Span};
use crate::workload::{Generator, Ledger, Load, LoadPlan, Shape, Verifier};

/// The backlog is stored twice, as input and as output, and must stay well within the embedded broker's memory.
const EMBEDDED_BACKLOG_BYTES: usize = 128 << 20;
const CLUSTER_BACKLOG_BYTES_PER_SHARD: usize = 64 << 20;
const BACKLOG_RECORDS_PER_SHARD_MAX: usize = 500_000;
/// A run of hours must not fill the cluster's disks.
const TOPIC_CONFIGS: [(&str, &str); 2] = [("retention.ms", "3600000"), ("segment.bytes", "268435456")];
/// Shards join the group one by one, and each join is noticed at a heartbeat.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub(super) struct Flow {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    shape: ShapeArgs,
    #[command(flatten)]
    topics: NewTopicArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

struct JobSets {
    generators: Arc<JobSet>,
    routers: Arc<JobSet>,
    verifiers: Arc<JobSet>,
    ledger: Arc<Ledger>,
}

impl Flow {
    pub fn run(self) -> Result<Verdict> {
        let (mut config, layout) = (router_config(&self.cluster)?, self.engine.layout(usize::MAX)?);
        config.heartbeat_interval = config.heartbeat_interval.min(HEARTBEAT_INTERVAL);
        // The topics are the run's own, and every record in them is to be routed and verified.
        config.reset = Reset::Earliest;
        let (files, shards) = (ReportFiles::create(&self.engine.report)?, layout.shards());
        let embedded = config.bootstrap.is_empty().then(|| start_embedded(&mut config)).transpose()?;

        let shape = self.shape.shape(Format::Oms)?;
        let input = format!("oms-flow-{:011x}", shape.run);
        let (loads, drive) = self.load.plan(&input, shards, true)?;
        let plan = RouterPlan::new(&input, PriorityRoutes::new(&input).topics(), &input, Some("flow"));
        let topics = [vec![input.clone()], plan.written_topics()].concat();
        let (files, (mut cluster, interrupt, clearance)) = files.after("flow", || {
            let mut cluster = Cluster::connect(&config)?;
            let interrupt = Interrupt::catch()?;
            let session = cluster.session();
            let (signal, patience) = (interrupt.clone(), config.drain_timeout);
            session.cancel_when(move || signal.age().is_some_and(|age| age > patience));
            let configs = TOPIC_CONFIGS.map(|(key, value)| (key.into(), value.into())).into();
            session
                .create_topics(&topics, &NewTopic { configs, ..self.topics.shape(6usize.next_multiple_of(shards)) })?;
            // New topics hold nothing that could be routed again.
            let intent = Intent { starts_over: true, ..Intent::default() };
            let clearance = startup::check(&mut cluster, &config, &plan, &intent, shards)?;
            Ok((cluster, interrupt, clearance))
        })?;
        let session = cluster.session();

        let backlog_bytes =
            if embedded.is_some() { EMBEDDED_BACKLOG_BYTES / shards } else { CLUSTER_BACKLOG_BYTES_PER_SHARD };
        let job_sets = JobSets::new(&config, shape, loads, &plan, clearance.ids, backlog_bytes);
        let meters = [
            (&job_sets.generators, Meter::PRODUCING),
            (&job_sets.routers, Meter::ROUTING),
            (&job_sets.verifiers, Meter::CONSUMING),
        ];
        let mut monitor =
            Monitor::start(layout, &config, interrupt, meters.map(|(job_set, meter)| (job_set.clone(), meter)).into())?;
        monitor.begin_load(drive, config.api_timeout);
        let checked = job_sets
            .generate(&mut monitor, &config)
            .and_then(|()| job_sets.check_to_the_end(&mut monitor, session, &config, &plan));
        job_sets.halt(&mut monitor, checked.is_ok());
        let logged = monitor.finish_log();

        let (report, failure) =
            (job_sets.report(&monitor, &config, checked.is_ok()), job_sets.failure().or(checked.err()));
        let is_clean = failure.is_none() && report.is_clean();
        if embedded.is_none()
            && (is_clean || job_sets.generators.count(Count::Submitted) == job_sets.generators.count(Count::Failed))
        {
            // Without a coordinator there is no group, and asking for one would only be another wait.
            let has_group = job_sets.routers.count(Count::Rebalances) > 0;
            let deleted = session.delete_topics(&topics);
            if let Err(error) =
                deleted.and_then(|()| if has_group { session.delete_group(&plan.group) } else { Ok(()) })
            {
                tracing::warn!("the run's topics or group ({input}) may be left behind: {error}");
            }
        } else if embedded.is_none() {
            tracing::warn!(
                "topics {input} and {input}.* are kept for you to look into; their records expire in an hour"
            );
        }
        report.conclude(files, failure.or(logged.err()))
    }
}

fn start_embedded(config: &mut Config) -> Result<EmbeddedBroker> {
    let broker = EmbeddedBroker::builder().start().map_err(|error| host_error("start the embedded broker", error))?;
    say("running on the embedded broker, which is in memory and not durable; -b HOST:PORT names a cluster instead");
    *config = config.clone().set("bootstrap.servers", broker.address().to_string())?;
    Ok(broker)
}

impl JobSets {
    fn new(
        config: &Config,
        shape: Shape,
        loads: Vec<LoadPlan>,
        plan: &RouterPlan,
        ids: Vec<RouterIds>,
        backlog_bytes: usize,
    ) -> Self {
        let (shards, run) = (loads.len(), shape.run);
        // Two of the three jobs produce, and two fetch.
        let (share, ledger, routes) =
            (config.split(2 * shards), Arc::new(Ledger::new(shards)), PriorityRoutes::new(&plan.input));
        let record_bytes = 200 + shape.mean_content_bytes();
        let slack = (backlog_bytes / record_bytes).clamp(2, BACKLOG_RECORDS_PER_SHARD_MAX) as u64;
        Self {
            generators: JobSet::new(share.clone(), {
                let ledger = ledger.clone();
                move |client, shard| {
                    let generator =
                        Generator::new(shape.clone(), shard.slot as u16, client.context.stats[Count::Submitted]);
                    // Records that a predecessor was still sending may never reach the verifier.
                    let slack = slack + client.context.stats[Count::Unknown];
                    Ok(Box::new(Load::new(
                        client,
                        loads[shard.slot].clone(),
                        generator.leashed(ledger.clone(), slack),
                    )?))
                }
            }),
            routers: routers(share.clone(), plan.clone(), ids, {
                let routes = routes.clone();
                move || Box::new(routes.clone())
            }),
            verifiers: JobSet::new(share, {
                let ledger = ledger.clone();
                move |client, shard| {
                    if shard.is_successor {
                        let cause = "a shard stalled, and with it the verifier's place in the topics is lost";
                        return Err(Error::new(
                            ErrorKind::Stopped,
                            cause,
                            "Use fewer shards per core, or raise stall.timeout.ms",
                        ));
                    }
                    Ok(Box::new(Verifier::new(client, routes.clone(), run, shard.slot, ledger.clone())?))
                }
            }),
            ledger,
        }
    }

    fn failure(&self) -> Option<Error> {
        [&self.generators, &self.routers, &self.verifiers].into_iter().find_map(|job_set| job_set.failure().cloned())
    }

    fn generate(&self, monitor: &mut Monitor, config: &Config) -> Result<()> {
        let (mut last_progress, mut is_stuck) = ((driver::now(), 0), false);
        monitor.run_to_end(|_| {
            let verified = self.ledger.findings().verified;
            if verified > last_progress.1 || verified >= self.generators.count(Count::Submitted) {
                last_progress = (driver::now(), verified);
            }
            is_stuck = driver::now() - last_progress.0 > config.api_timeout;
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
    fn check_to_the_end(
        &self,
        monitor: &mut Monitor,
        session: &mut Session,
        config: &Config,
        plan: &RouterPlan,
    ) -> Result<()> {
        for (job_set, topics) in [(&self.routers, std::slice::from_ref(&plan.input)), (&self.verifiers, &plan.outputs)]
        {
            // The last markers may not be written yet, so the last stable offset would stop short.
            let ends = session.ends(topics, Isolation::Uncommitted)?;
            job_set.order(|orders| orders.ends = Some(Arc::new(ends)));
            monitor.wait(|monitor| {
                job_set.is_finished() || monitor.interrupt.age().is_some_and(|age| age > config.drain_timeout)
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

    fn halt(&self, monitor: &mut Monitor, is_checked: bool) {
        for job_set in [&self.routers, &self.verifiers].into_iter().filter(|_| !is_checked) {
            job_set.order(|orders| orders.stop_by = Some(driver::now() + Duration::from_secs(1)));
        }
        monitor.wait(|_| self.routers.is_finished() && self.verifiers.is_finished());
    }

    fn report(&self, monitor: &Monitor, config: &Config, is_checked: bool) -> Report {
        let (produced, found) = (self.generators.totals(), self.ledger.findings());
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
            end_to_end_us: self.verifiers.totals().span(Span::EndToEnd).map(Percentiles::from),
            ..Report::new("flow", monitor, config)
        }
    }
}
