//! The exactly-once router, as a builder.

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use super::check_id;
use super::engine_handle::{self, EngineHandle};
use super::format_check::FormatCheck;
use super::pending::Completion;
use crate::admin::Cluster;
use crate::client::consumer::Ends;
use crate::client::request::LATEST;
use crate::config::{Config, Isolation, Reset};
use crate::engine::{JobSet, Layout, MetricsServer, allowed_cores, jobs};
use crate::error::{Error, Result};
use crate::format::{Format, Message, RecordFormat, Schemas};
use crate::pipeline::{Chain, Failure, Processor, RouterPlan, Step, Verdict};
use crate::registry::{self, Caller};
use crate::startup::{self, Clearance, ComputedOutputs, Intent, Slots};
use crate::stats::{Count, Gauge};

type Factory = Arc<dyn Fn() -> Box<dyn Processor> + Send + Sync>;

/// What a step does with the messages that reach it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    /// It sends none anywhere.
    Pass,
    Branch,
    Sink,
    /// A [`Processor`], which may do any of these.
    Unknown,
}

/// What [`Topology::survey`] has found out.
pub(crate) struct Survey {
    clearance: Clearance,
    /// Where a bounded run ends.
    pub ends: Option<Ends>,
    latest: Option<Vec<i64>>,
    /// With its registry.
    format: RecordFormat,
}

/// Reads a topic, takes each message through a row of steps, and writes it to the topic that they choose,
/// exactly once.
///
/// Steps run in order until one decides. A message about which none does goes to the error topic, as does one
/// that cannot be decoded, fails for good, makes a step panic, or hangs in one twice. After a
/// [transient failure](Failure::transient) the message starts again at the first step, unchanged, and a circuit
/// breaker pauses reading while such failures are frequent.
///
/// Every shard has its own clone of each closure, and calls it on the thread that fetched the message.
///
/// ```no_run
/// use oms_engine::{Config, Failure, Topology};
/// # fn reserve_stock(_: &[u8]) -> std::io::Result<()> { Ok(()) }
///
/// let router = Topology::source("orders", "order-routers")
///     .filter(|order| order.metadata("test").is_none())
///     .process(|order| reserve_stock(order.content()).map_err(Failure::transient))
///     .branch(|order| order.priority() >= 8, "orders.urgent")
///     .sink_with(|order, topic| topic.extend(["orders.", order.metadata("region").unwrap_or("other")]))
///     .start(&Config::new("localhost:9092")?)?;
/// router.finished().wait()?;
/// # Ok::<(), oms_engine::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "nothing runs before `start`"]
pub struct Topology {
    pub(crate) plan: RouterPlan,
    pub(crate) intent: Intent,
    /// The plan's outputs, for lookups.
    outputs: BTreeSet<String>,
    steps: Vec<(Role, Factory)>,
    cores: Option<Vec<usize>>,
    metrics: Option<SocketAddr>,
    is_bounded: bool,
}

/// Steps.
impl Topology {
    /// Reads `topic` as a member of `group`. Processes in one group share the work.
    pub fn source(topic: &str, group: &str) -> Self {
        let plan = RouterPlan::new(topic, &[], group, None);
        Self {
            plan,
            intent: Intent::default(),
            outputs: BTreeSet::new(),
            steps: Vec::new(),
            cores: None,
            metrics: None,
            is_bounded: false,
        }
    }

    /// Drops the messages that `keep` refuses. They leave no trace but a count.
    pub fn filter(self, mut keep: impl FnMut(&Message<'_>) -> bool + Clone + Send + Sync + 'static) -> Self {
        self.step(Role::Pass, "", move |message, _| Ok(if keep(message) { Verdict::Next } else { Verdict::Drop }))
    }

    /// Changes each message.
    pub fn map(self, mut change: impl FnMut(&mut Message<'_>) + Clone + Send + Sync + 'static) -> Self {
        self.process(move |message| {
            change(message);
            Ok(())
        })
    }

    /// Does work that may fail. It may be repeated for a message, so its effects outside Kafka must bear that.
    /// A call must return within `stall.timeout.ms`.
    pub fn process(
        self,
        mut work: impl FnMut(&mut Message<'_>) -> Result<(), Failure> + Clone + Send + Sync + 'static,
    ) -> Self {
        self.step(Role::Pass, "", move |message, _| work(message).map(|()| Verdict::Next))
    }

    /// Adds a step with state of its own. `make` is called on each shard's thread, and again for a shard that
    /// is replaced.
    pub fn processor<P: Processor + 'static>(self, make: impl Fn() -> P + Send + Sync + 'static) -> Self {
        self.add(Role::Unknown, make)
    }

    /// Sends the messages that `matches` accepts to `topic`. The others go on to the next step.
    pub fn branch(
        self,
        mut matches: impl FnMut(&Message<'_>) -> bool + Clone + Send + Sync + 'static,
        topic: &str,
    ) -> Self {
        self.output(topic).step(Role::Branch, topic, move |message, topic| {
            Ok(if matches(message) { Verdict::Send(topic) } else { Verdict::Next })
        })
    }

    /// Sends every message that is left to `topic`.
    pub fn sink(self, topic: &str) -> Self {
        self.output(topic).step(Role::Sink, topic, |_, topic| Ok(Verdict::Send(topic)))
    }

    /// Sends every message that is left to the topic whose name `name` writes into an empty string. If that
    /// topic is invalid, missing or the input, the message goes to the error topic.
    pub fn sink_with(
        mut self,
        mut name: impl FnMut(&Message<'_>, &mut String) + Clone + Send + Sync + 'static,
    ) -> Self {
        self.intent.computed = ComputedOutputs::Unknown;
        self.step(Role::Sink, "", move |message, topic| {
            topic.clear();
            name(message, topic);
            Ok(Verdict::Send(topic))
        })
    }

    fn step<F>(self, role: Role, topic: &str, decide: F) -> Self
    where
        F: for<'a> FnMut(&mut Message<'_>, &'a mut String) -> Result<Verdict<'a>, Failure>,
        F: Clone + Send + Sync + 'static,
    {
        let topic = topic.to_owned();
        self.add(role, move || Step::new(&topic, decide.clone()))
    }

    fn add<P: Processor + 'static>(mut self, role: Role, make: impl Fn() -> P + Send + Sync + 'static) -> Self {
        self.steps.push((role, Arc::new(move || Box::new(make()))));
        self
    }
}

/// Settings, and the start.
impl Topology {
    /// Names a topic that a [`Processor`] sends to. As with the topic of a branch, its absence then stops the
    /// router, and does not send messages to the error topic.
    pub fn output(mut self, topic: &str) -> Self {
        if self.outputs.insert(topic.to_owned()) {
            self.plan.outputs.push(topic.to_owned());
        }
        self
    }

    /// Where failures go. The default is the input's name with `.errors`.
    pub fn errors_to(mut self, topic: &str) -> Self {
        self.plan.errors = Some(topic.to_owned());
        self
    }

    /// Has no error topic: a message that would go there stops the router, and is not skipped.
    pub fn stop_on_error(mut self) -> Self {
        self.plan.errors = None;
        self
    }

    /// How often a message that keeps failing transiently is tried before it goes to the error topic. The
    /// default is 11, which takes about eight seconds, and longer in an outage.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.plan.attempts_max = attempts;
        self
    }

    /// What the input's values are. The default is [`Format::Oms`].
    pub fn format(mut self, format: Format) -> Self {
        self.plan.format.value.format = format;
        self
    }

    /// The schemas that the format needs.
    pub fn schemas(mut self, schemas: Schemas) -> Self {
        self.plan.format.value.schemas = schemas;
        self
    }

    /// What the input's keys are, for [`Message::key_field`]. The default is [`Format::Raw`].
    pub fn key_format(mut self, format: Format, schemas: Schemas) -> Self {
        self.plan.format.key.format = format;
        self.plan.format.key.schemas = schemas;
        self
    }

    /// This process's name within the group, to be kept across restarts. The default is the host's name, so two
    /// processes of one group on one host need it: the later of two with one name fences the earlier. Topologies in
    /// one process can share a name.
    pub fn instance(mut self, name: &str) -> Self {
        self.plan.instance = Some(name.to_owned());
        self
    }

    /// Runs a shard on each of these cores. The default is every core that the process may use.
    pub fn cores(mut self, cores: impl IntoIterator<Item = usize>) -> Self {
        self.cores = Some(cores.into_iter().collect());
        self
    }

    /// Serves Prometheus metrics at `/metrics`, and `/healthz` and `/readyz`, while the router runs.
    pub fn metrics(mut self, address: SocketAddr) -> Self {
        self.metrics = Some(address);
        self
    }

    /// Finishes once the group has routed all that the topic holds at the start.
    pub fn until_end(mut self) -> Self {
        self.is_bounded = true;
        self
    }

    /// Routes the partitions for which the group has no offset even if the outputs already hold their records.
    /// Without this, [`start`](Self::start) refuses to, since that is how a group looks whose offsets have expired.
    /// Offsets that the group does have are kept.
    pub fn start_over(mut self) -> Self {
        self.intent.starts_over = true;
        self
    }

    /// Checks the cluster and the topics, which blocks, and starts the shards.
    ///
    /// # Errors
    ///
    /// If a setting is wrong, no broker answers, or the input, an output or the error topic does not exist.
    /// [`ErrorKind::Refused`](crate::ErrorKind::Refused) if records would be routed again: see
    /// [`start_over`](Self::start_over).
    pub fn start(self, config: &Config) -> Result<RunningTopology> {
        self.check(config)?;
        self.warn_of_steps();
        let layout = engine_handle::layout(config, Some(self.cores.as_ref().unwrap_or(&allowed_cores().0)))?;
        let metrics = self.metrics.map(MetricsServer::bind).transpose()?.map(Arc::new);
        let metrics_address = metrics.as_ref().map(|server| server.address());
        let mut cluster = Cluster::connect(config)?;
        let survey = self.survey(&mut cluster, config, layout.shards()).map_err(|error| cluster.blame_outage(error))?;
        let (job_set, slots) = self.into_job_set(config, survey);
        let engine_handle = EngineHandle::start(Layout { metrics, ..layout }, config, job_set, move |_| drop(slots))?;
        Ok(RunningTopology { engine_handle, metrics_address })
    }

    /// These are no errors: such a topology does run, and may be meant.
    fn warn_of_steps(&self) {
        let input = &self.plan.input;
        let roles = Vec::from_iter(self.steps.iter().map(|(role, _)| *role));
        let fate = if self.plan.errors.is_some() { "go to the error topic" } else { "stop the router" };
        match roles.iter().position(|role| *role == Role::Sink) {
            Some(sink) if sink + 1 < roles.len() => tracing::warn!(
                "the topology of '{input}' has steps after its sink, which never run: a message goes to one topic at \
                 most. Choose between topics with branch"
            ),
            None if roles.last() != Some(&Role::Unknown) => tracing::warn!(
                "the topology of '{input}' does not end in a sink, so messages that pass its last step {fate}. End it \
                 with sink or sink_with"
            ),
            _ => {}
        }
    }

    /// What can be known to be wrong without a cluster.
    pub(crate) fn check(&self, config: &Config) -> Result<()> {
        config.validate()?;
        Self::check_guarantees(config)?;
        registry::attach(&self.plan.format, config, Caller::Shard)?;
        check_id("group", &self.plan.group)?;
        self.plan.instance.iter().try_for_each(|instance| check_id("instance", instance))?;
        if self.plan.written_topics().contains(&self.plan.input) {
            let cause = format_args!("the router would write to its own input, '{}'", self.plan.input);
            return Err(Error::config(cause, "Name another topic"));
        }
        if self.steps.is_empty() || self.plan.attempts_max == 0 {
            let remedy = "End it with a sink, and allow at least one attempt";
            return Err(Error::config("the topology would send every message to the error topic", remedy));
        }
        Ok(())
    }

    pub(crate) fn check_guarantees(config: &Config) -> Result<()> {
        if !config.idempotence || config.isolation != Isolation::Committed {
            let cause = "routing exactly once needs enable.idempotence=true and isolation.level=read_committed";
            return Err(Error::config(cause, "Set acks=all, and leave both at their defaults"));
        }
        config.validate_transactions()?;
        config.validate_membership()
    }

    /// Makes the checks that need the cluster, and finds where a bounded run ends.
    pub(crate) fn survey(&self, cluster: &mut Cluster, config: &Config, shards: usize) -> Result<Survey> {
        let mut intent = self.intent.clone();
        let has_processor = self.steps.iter().any(|(role, _)| *role == Role::Unknown);
        if has_processor && self.plan.outputs.is_empty() && matches!(intent.computed, ComputedOutputs::None) {
            intent.computed = ComputedOutputs::Unknown;
        }
        let clearance = startup::check(cluster, config, &self.plan, &intent, shards)?;
        let input = std::slice::from_ref(&self.plan.input);
        // Committed records behind an open transaction are part of what the topic holds, so the run waits for them.
        let ends = self.is_bounded.then(|| cluster.ends(input, Isolation::Uncommitted)).transpose()?;
        let find_latest = || cluster.topic_offsets(&self.plan.input, Isolation::Committed, LATEST);
        let latest = (config.reset == Reset::Latest).then(find_latest).transpose()?;
        Ok(Survey { clearance, ends, latest, format: registry::attach(&self.plan.format, config, Caller::Shard)? })
    }

    /// The slots are to be kept until the job set has finished.
    pub(crate) fn into_job_set(self, config: &Config, survey: Survey) -> (Arc<JobSet>, Slots) {
        let Clearance { ids, slots, placed } = survey.clearance;
        let has_every_part = self.plan.format.value.format == Format::Oms;
        let warned = Arc::default();
        let chain = move || {
            let steps = Chain::of(self.steps.iter().map(|(_, make)| make()).collect());
            if has_every_part { steps } else { Box::new(FormatCheck { steps, warned: Arc::clone(&warned) }) }
        };
        let plan = RouterPlan { placed, latest: survey.latest, format: survey.format, ..self.plan };
        let job_set = jobs::routers(config.split(ids.len()), plan, ids, chain);
        job_set.order(|orders| orders.ends = survey.ends.map(Arc::new));
        (job_set, slots)
    }
}

impl fmt::Debug for Topology {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Topology").field("plan", &self.plan).finish_non_exhaustive()
    }
}

/// A [`Topology`] at work. Dropping it [stops](Self::stop) it, and waits for that.
#[must_use = "the router stops when this is dropped"]
pub struct RunningTopology {
    engine_handle: EngineHandle,
    metrics_address: Option<SocketAddr>,
}

impl RunningTopology {
    /// Resolves when the router has reached its end, has been stopped, or has failed.
    pub fn finished(&self) -> Completion {
        Completion::of([self.engine_handle.ended()])
    }

    /// Commits the work in progress, within `drain.timeout.ms`, and leaves the group.
    pub fn stop(&self) -> Completion {
        Completion::of([self.engine_handle.stop()])
    }

    /// The figures so far. Once the router has finished, they are final.
    pub fn progress(&self) -> Progress {
        let job_set = &self.engine_handle.job_set;
        Progress {
            routed: job_set.count(Count::Routed),
            dead_lettered: job_set.count(Count::DeadLettered),
            dropped: job_set.count(Count::Dropped),
            retries: job_set.count(Count::ProcessorRetries),
            breaker_trips: job_set.count(Count::BreakerTrips),
            is_breaker_open: job_set.gauge(Gauge::BreakerOpen) > 0,
            shard_restarts: job_set.count(Count::ShardRestarts),
            lag: job_set.gauge(Gauge::Lag),
            held_back: job_set.gauge(Gauge::HeldBack),
        }
    }

    /// What a shard has been waiting for, if that has lasted ten seconds or more: the place, the last answer and the
    /// remedy. The router keeps trying.
    pub fn stall(&self) -> Option<Error> {
        self.engine_handle.job_set.stall()
    }

    /// Where [metrics](Topology::metrics) are served, with the port that the system chose if 0 was asked for.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics_address
    }
}

impl fmt::Debug for RunningTopology {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("RunningTopology").field(&self.progress()).finish()
    }
}

/// What a router has done, over all its shards. Messages count once their transaction is known to have committed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Messages written to an output.
    pub routed: u64,
    /// Messages written to the error topic.
    pub dead_lettered: u64,
    /// Messages dropped on purpose.
    pub dropped: u64,
    /// Attempts made again after a transient failure.
    pub retries: u64,
    /// Times that a circuit breaker opened.
    pub breaker_trips: u64,
    /// Whether any shard's breaker is holding messages back.
    pub is_breaker_open: bool,
    /// Shards that hung or died, and were replaced.
    pub shard_restarts: u64,
    /// Offsets yet to be read in this process's partitions.
    pub lag: u64,
    /// Offsets in those partitions that cannot be read until an open transaction ends. They are no part of `lag`.
    pub held_back: u64,
}
