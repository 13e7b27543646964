//! `oms-engine` without a command: generate, produce, route and verify, all three jobs on every shard.

use std::time::Duration;

use clap::Args;

use super::Verdict;
use super::args::{ClusterArgs, EngineArgs, LoadArgs, NewTopicArgs, ShapeArgs};
use super::progress::{self, Shown};
use super::routing::router_config;
use super::signals;
use super::terminal::say;
use crate::EmbeddedBroker;
use crate::admin::{Cluster, TopicShape};
use crate::config::{Config, Reset};
use crate::driver::host_error;
use crate::error::Result;
use crate::flow::FlowJobs;
use crate::format::Format;
use crate::pipeline::{PriorityRoutes, RouterPlan};
use crate::report::{About, ReportFiles, Workload};
use crate::startup::{self, Intent};

/// The backlog is stored twice, as input and as output, and must stay well within the embedded broker's memory.
const EMBEDDED_BACKLOG_BYTES: usize = 128 << 20;
const CLUSTER_BACKLOG_BYTES_PER_SHARD: usize = 64 << 20;
/// A run of hours must not fill the cluster's disks.
const TOPIC_CONFIGS: [(&str, &str); 2] = [("retention.ms", "3600000"), ("segment.bytes", "268435456")];
/// Shards join the group one by one, and each join is noticed at a heartbeat.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
#[command(mut_arg("template", |arg| arg.hide(true)))]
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

impl Flow {
    pub fn run(self) -> Result<Verdict> {
        let mut config = router_config(&self.cluster)?;
        let layout = self.engine.layout(&config, usize::MAX)?;
        config.heartbeat_interval = config.heartbeat_interval.min(HEARTBEAT_INTERVAL);
        // The topics are the run's own, and every record in them is to be routed and verified.
        config.reset = Reset::Earliest;
        let files = ReportFiles::create(&self.engine.report)?;
        let shards = layout.shards();
        let embedded = config.bootstrap.is_empty().then(|| start_embedded(&mut config)).transpose()?;

        let shape = self.shape.shape(Format::Oms)?;
        let input = format!("oms-flow-{:011x}", shape.run);
        let (loads, drive) = self.load.plan(&input, shards, true)?;
        let plan = RouterPlan::new(&input, PriorityRoutes::new(&input).topics(), &input, Some("flow"));
        let topics = [vec![input.clone()], plan.written_topics()].concat();
        let (files, (mut cluster, interrupt, clearance)) = files.after("flow", || {
            let mut cluster = Cluster::connect(&config)?;
            let interrupt = signals::catch()?;
            let signal = interrupt.clone();
            let patience = config.drain_timeout;
            cluster.cancel_when(move || signal.age().is_some_and(|age| age > patience));
            let configs = TOPIC_CONFIGS.map(|(key, value)| (key.into(), value.into())).into();
            cluster.create_for_run(
                &topics,
                &TopicShape { configs, ..self.topics.shape(6usize.next_multiple_of(shards)) },
            )?;
            // New topics hold nothing that could be routed again.
            let intent = Intent { starts_over: true, ..Intent::default() };
            let clearance = startup::check(&mut cluster, &config, &plan, &intent, shards)?;
            Ok((cluster, interrupt, clearance))
        })?;

        let workload = self.shape.describe(&shape, Format::Oms, Workload::of_load(&loads, drive.rate.as_ref()));
        let about = About::gather(&mut cluster, &topics, workload);
        let backlog_bytes =
            if embedded.is_some() { EMBEDDED_BACKLOG_BYTES / shards } else { CLUSTER_BACKLOG_BYTES_PER_SHARD };
        let flow = FlowJobs::new(&config, shape, loads, &plan, clearance.ids, backlog_bytes);
        let mut run = progress::start(layout, &config, flow.job_sets(), interrupt, Shown::Always)?;
        run.begin_load(drive, config.api_timeout);
        let checked = flow
            .generate(&mut run, &config)
            .and_then(|()| flow.check_to_the_end(&mut run, &mut cluster, &config, &plan));
        flow.halt(&mut run, checked.is_ok());
        let logged = run.finish_log();

        let report = flow.report(&run, &config, checked.is_ok()).about(about);
        let failure = run.failure().or(checked.err());
        let is_clean = failure.is_none() && report.is_clean();
        if embedded.is_none() && (is_clean || flow.has_written_nothing()) {
            // Without a coordinator there is no group, and asking for one would only be another wait.
            let has_group = flow.has_group();
            let deleted = cluster.delete_topics(&topics);
            if let Err(error) =
                deleted.and_then(|()| if has_group { cluster.delete_group(&plan.group) } else { Ok(()) })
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
