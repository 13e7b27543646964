//! The exactly-once router, as a builder.

mod assembly;
mod call;
mod format_check;
mod running;

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use super::check_id;
use super::engine_handle::{self, EngineHandle};
use crate::admin::Cluster;
use crate::background::Pending;
use crate::client::consumer::{Ends, check_weights};
use crate::client::metadata::check_topic_name;
use crate::client::request::LATEST;
use crate::config::{Assignor, Config, Isolation, Reset};
use crate::engine::{JobSet, Layout, MetricsServer, SlotWakers, StateFolder, allowed_cores, jobs};
use crate::error::{Error, Result};
use crate::format::{Format, Message, RecordFormat, Schemas};
use crate::pipeline::state::Storage;
use crate::pipeline::{ByRules, Closure, Context, Event, Failure, Input, Processor, RouterPlan, Step, Verdict};
use crate::registry::{self, Caller};
use crate::startup::{self, Clearance, ComputedOutputs, Intent, Slots};
pub(crate) use assembly::Assembly;
use assembly::{Listener, Part, WithContext};
pub use call::Call;
use call::Maker;
pub(crate) use call::Setup;
pub use running::{Progress, RunningTopology};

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
    /// By input.
    latest: Vec<Option<Vec<i64>>>,
    /// With its registry.
    format: RecordFormat,
}

/// What a run holds until its job set has finished: its ids, and the folder of its state.
pub(crate) type Claims = (Slots, Option<StateFolder>);

/// Reads a topic, takes each message through a row of steps, and writes it to the topic that they choose,
/// exactly once.
///
/// Steps run in order until one decides. A message about which none does goes to the error topic, as does one
/// that cannot be decoded, fails for good, makes a step panic, or hangs in one twice. After a
/// [transient failure](Failure::transient) the message starts again at the first step, unchanged, and a circuit
/// breaker pauses reading while such failures are frequent.
///
/// With a [`call`](Self::call), or a step that has a [`Context`], many messages are under way at once, one of each key.
/// A failure then holds up only its own key, and the message starts again after the last call that has succeeded.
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
    steps: Vec<(Role, Part)>,
    listeners: Vec<Part>,
    shard_starts: Vec<Maker<()>>,
    /// How many of the steps drop duplicates.
    dedupes: u8,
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
            listeners: Vec::new(),
            shard_starts: Vec::new(),
            dedupes: 0,
            cores: None,
            metrics: None,
            is_bounded: false,
        }
    }

    /// Reads several topics, which take turns. Each has its own error topic.
    pub fn sources<'a>(topics: impl IntoIterator<Item = &'a str>, group: &str) -> Self {
        let mut topology = Self::source("", group);
        topology.plan.inputs = topics.into_iter().map(Input::new).collect();
        topology
    }

    /// Reads up to five topics, in their order of preference, each with a weight from 1 to 1,000. While several have a
    /// backlog, each gets its weight's share of the messages. A message in one that has none waits for no other's.
    pub fn weighted_sources<'a>(topics: impl IntoIterator<Item = (&'a str, u32)>, group: &str) -> Self {
        let (topics, weights): (Vec<_>, _) = topics.into_iter().unzip();
        let mut topology = Self::sources(topics, group);
        topology.plan.weights = weights;
        topology
    }

    /// Drops the messages that `keep` refuses. They leave no trace but a count.
    pub fn filter(self, mut keep: impl FnMut(&Message<'_>) -> bool + Clone + Send + Sync + 'static) -> Self {
        self.decide(Role::Pass, "", move |message, _| Ok(if keep(message) { Verdict::Next } else { Verdict::Drop }))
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
        self.decide(Role::Pass, "", move |message, _| work(message).map(|()| Verdict::Next))
    }

    /// Adds a step with state of its own. `make` is called on each shard's thread, and again for a shard that
    /// is replaced.
    pub fn processor<P: Processor + 'static>(self, make: impl Fn() -> P + Send + Sync + 'static) -> Self {
        self.add(Role::Unknown, make)
    }

    /// Like [`process`](Self::process), for work that emits records or keeps state.
    pub fn process_with(
        self,
        mut work: impl FnMut(&mut Message<'_>, &mut Context<'_>) -> Result<(), Failure> + Clone + Send + Sync + 'static,
    ) -> Self {
        self.decide_with(move |message, context| work(message, context).map(|()| Verdict::Next))
    }

    /// Like [`processor`](Self::processor), for a step that emits records or keeps state.
    pub fn step<S: Step + 'static>(self, make: impl Fn() -> S + Send + Sync + 'static) -> Self {
        self.add_step(Role::Unknown, make)
    }

    /// Calls something slow for each message. The shard goes on meanwhile, so a slow call is no stall.
    pub fn call<T: 'static>(mut self, call: Call<T>) -> Self {
        self.steps.push((Role::Pass, Part::Call(call.into_preparer())));
        self
    }

    /// Drops a message whose id has passed this step within `time_to_live`, in a partition of the same number. `id`
    /// writes it into an empty vector, and a message for which it writes nothing passes. It needs [`state`](Self::state).
    ///
    /// A message that is retried or read again is no duplicate of itself, and one that goes to the error topic has not passed.
    pub fn dedupe(
        mut self,
        time_to_live: Duration,
        mut id: impl FnMut(&Message<'_>, &mut Vec<u8>) + Clone + Send + Sync + 'static,
    ) -> Self {
        let scope = self.dedupes;
        self.dedupes = scope.saturating_add(1);
        let mut bytes = Vec::new();
        self.decide_with(move |message, context| {
            bytes.clear();
            id(message, &mut bytes);
            Ok(if bytes.is_empty() || context.is_first(scope, &bytes, time_to_live) {
                Verdict::Next
            } else {
                Verdict::Drop
            })
        })
    }

    /// Sends the messages that `matches` accepts to `topic`. The others go on to the next step.
    pub fn branch(
        self,
        mut matches: impl FnMut(&Message<'_>) -> bool + Clone + Send + Sync + 'static,
        topic: &str,
    ) -> Self {
        self.output(topic).decide(Role::Branch, topic, move |message, topic| {
            Ok(if matches(message) { Verdict::Send(topic) } else { Verdict::Next })
        })
    }

    /// Sends every message that is left to `topic`.
    pub fn sink(self, topic: &str) -> Self {
        self.output(topic).decide(Role::Sink, topic, |_, topic| Ok(Verdict::Send(topic)))
    }

    /// Sends every message that is left to the topic whose name `name` writes into an empty string. If that
    /// topic is invalid, missing or the input, the message goes to the error topic.
    pub fn sink_with(
        mut self,
        mut name: impl FnMut(&Message<'_>, &mut String) + Clone + Send + Sync + 'static,
    ) -> Self {
        self.intent.computed = ComputedOutputs::Unknown;
        self.decide(Role::Sink, "", move |message, topic| {
            topic.clear();
            name(message, topic);
            Ok(Verdict::Send(topic))
        })
    }

    pub(crate) fn rules(mut self, rules: Arc<Mutex<ByRules>>) -> Self {
        self.steps.push((Role::Unknown, Part::Rules(rules)));
        self
    }

    fn decide<F>(self, role: Role, topic: &str, decide: F) -> Self
    where
        F: for<'a> FnMut(&mut Message<'_>, &'a mut String) -> Result<Verdict<'a>, Failure>,
        F: Clone + Send + Sync + 'static,
    {
        let topic = topic.to_owned();
        self.add(role, move || Closure::new(&topic, decide.clone()))
    }

    fn decide_with<F>(self, decide: F) -> Self
    where
        F: FnMut(&mut Message<'_>, &mut Context<'_>) -> Result<Verdict<'static>, Failure>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        self.add_step(Role::Pass, move || WithContext(decide.clone()))
    }

    fn add_step<S: Step + 'static>(mut self, role: Role, make: impl Fn() -> S + Send + Sync + 'static) -> Self {
        self.steps.push((role, Part::Step(Arc::new(move || Box::new(make())))));
        self
    }

    fn add<P: Processor + 'static>(mut self, role: Role, make: impl Fn() -> P + Send + Sync + 'static) -> Self {
        self.steps.push((role, Part::Processor(Arc::new(move || Box::new(make())))));
        self
    }
}

/// Settings, and the start.
impl Topology {
    /// Names a topic that a [`Processor`] sends to, or that a step emits to. As with the topic of a branch, its absence then stops the
    /// router, and does not send messages to the error topic.
    pub fn output(mut self, topic: &str) -> Self {
        if self.outputs.insert(topic.to_owned()) {
            self.plan.outputs.push(topic.to_owned());
        }
        self
    }

    /// Names the topic that holds the state, which must be this topology's own. If it is missing, it is created: compacted,
    /// with as many partitions as each input must then have.
    pub fn state(mut self, topic: &str) -> Self {
        self.plan.changelog = Some(topic.to_owned());
        self
    }

    /// Has `listen` told, on each shard, of its partitions and of how its transactions end.
    pub fn on_event(mut self, listen: impl FnMut(Event<'_>) + Clone + Send + Sync + 'static) -> Self {
        self.listeners.push(Part::Processor(Arc::new(move || Box::new(Listener(listen.clone())))));
        self
    }

    /// Has `prepare` called on each shard's thread before any step. This is where a runtime is entered:
    /// `move || std::mem::forget(handle.enter())`.
    pub fn on_shard_start(mut self, prepare: impl Fn() + Send + Sync + 'static) -> Self {
        self.shard_starts.push(Arc::new(prepare));
        self
    }

    /// Where failures go. The default is each input's name with `.errors`.
    pub fn errors_to(mut self, topic: &str) -> Self {
        self.plan.inputs.iter_mut().for_each(|input| input.errors = Some(topic.to_owned()));
        self
    }

    /// Has no error topic: a message that would go there stops the router, and is not skipped.
    pub fn stop_on_error(mut self) -> Self {
        self.plan.inputs.iter_mut().for_each(|input| input.errors = None);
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
        let (job_set, claims) = self.into_job_set(config, survey)?;
        let engine_handle = EngineHandle::start(Layout { metrics, ..layout }, config, job_set, move |_| drop(claims))?;
        Ok(RunningTopology { engine_handle, metrics_address })
    }

    /// Like [`start`](Self::start), without blocking.
    pub fn start_async(self, config: &Config) -> Pending<RunningTopology> {
        let config = config.clone();
        Pending::in_background(move || self.start(&config))
    }

    /// These are no errors: such a topology does run, and may be meant.
    fn warn_of_steps(&self) {
        let input = &self.plan.input().topic;
        let roles = Vec::from_iter(self.steps.iter().map(|(role, _)| *role));
        let fate = if self.plan.input().errors.is_some() { "go to the error topic" } else { "stop the router" };
        match roles.iter().position(|role| *role == Role::Sink) {
            Some(sink) if sink + 1 < roles.len() => tracing::warn!(
                "the topology of '{input}' has steps after its sink, which never run: a message goes to one topic at \
                 most. Choose between topics with branch, or copy it with Context::forward"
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
        self.check_topics()?;
        if self.steps.is_empty() || self.plan.attempts_max == 0 {
            let remedy = "End it with a sink, and allow at least one attempt";
            return Err(Error::config("the topology would send every message to the error topic", remedy));
        }
        Ok(())
    }

    pub(crate) fn check_topics(&self) -> Result<()> {
        let inputs = self.plan.input_topics();
        if inputs.is_empty() || BTreeSet::from_iter(&inputs).len() < inputs.len() {
            return Err(Error::config("the router has no input, or one input twice", "Name each once"));
        }
        check_weights(&self.plan.weights)?;
        let written = self.plan.written_topics();
        if let Some(input) = written.iter().chain(&self.plan.changelog).find(|topic| inputs.contains(topic)) {
            return Err(Error::config(
                format_args!("the router would write to its own input, '{input}'"),
                "Name another topic",
            ));
        }
        match &self.plan.changelog {
            Some(topic) if written.contains(topic) => Err(Error::config(
                format_args!("'{topic}' is an output, and cannot hold the state"),
                "Name another topic",
            )),
            Some(topic) => check_topic_name(topic),
            None if self.dedupes > 0 => {
                Err(Error::config("dropping duplicates needs state", "Name its topic with Topology::state"))
            }
            None => Ok(()),
        }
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
        let inputs = self.plan.input_topics();
        // Committed records behind an open transaction are part of what the topic holds, so the run waits for them.
        let ends = self.is_bounded.then(|| cluster.ends(&inputs, Isolation::Uncommitted)).transpose()?;
        let mut latest = Vec::new();
        for input in &inputs {
            let find_latest = || cluster.topic_offsets(input, Isolation::Committed, LATEST);
            latest.push((config.reset == Reset::Latest).then(find_latest).transpose()?);
        }
        Ok(Survey { clearance, ends, latest, format: registry::attach(&self.plan.format, config, Caller::Shard)? })
    }

    pub(crate) fn into_job_set(self, config: &Config, survey: Survey) -> Result<(Arc<JobSet>, Claims)> {
        let Clearance { ids, slots, placed, tombstone_retention } = survey.clearance;
        let assembly = self.assemble(&Setup { shards: ids.len(), has_threads: true })?;
        let folder = self.plan.changelog.as_ref().map(|topic| StateFolder::open(config, topic)).transpose()?;
        let storage = folder.as_ref().map(StateFolder::access).zip(tombstone_retention);
        let steps = move |shard: &Waker| {
            let storage = storage.as_ref().map(|(access, retention)| Storage {
                stores: access.for_shard(shard.clone()),
                tombstone_retention: *retention,
            });
            assembly.steps(Box::new(SlotWakers::new(shard.clone())), storage)
        };
        let config = self.adapt(config).split(ids.len());
        let mut plan = RouterPlan { format: survey.format, ..self.plan };
        for ((input, placed), latest) in plan.inputs.iter_mut().zip(placed).zip(survey.latest) {
            input.placed = placed;
            input.latest = latest;
        }
        let job_set = jobs::routers(config, plan, ids, steps);
        job_set.order(|orders| orders.ends = survey.ends.map(Arc::new));
        Ok((job_set, (slots, folder)))
    }

    pub(crate) fn assemble(&self, setup: &Setup) -> Result<Assembly> {
        let parts = self.listeners.iter().chain(self.steps.iter().map(|(_, part)| part)).cloned().collect();
        Assembly::new(parts, self.shard_starts.clone(), self.plan.format.value.format != Format::Oms, setup)
    }

    /// Inputs that share state must have their partitions of one number on one shard. The range assignor sees to that.
    pub(crate) fn adapt(&self, config: &Config) -> Config {
        if self.plan.changelog.is_none() || self.plan.inputs.len() == 1 {
            return config.for_routing();
        }
        config.for_routing().set("partition.assignment.strategy", Assignor::Range.name()).expect("it is an assignor")
    }
}

impl fmt::Debug for Topology {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Topology").field("plan", &self.plan).finish_non_exhaustive()
    }
}
