//! `oms-engine skew`

mod report;
mod text;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::Verdict;
use super::args::{ClusterArgs, parse_duration, parse_topic};
use super::table::{counted, listed, print, print_json};
use super::terminal::say;
use crate::admin::Cluster;
use crate::error::{Error, ErrorKind, Printable, Result};
use crate::skew::{Basis, Layout, Partition, Plan, Rate, read_assignment, survey};
use report::Report;

const EXAMPLES: &str = "\
Examples:
  oms-engine skew -b kafka:9092 --fetcher-limit 1Gbps
  oms-engine skew -b kafka:9092 --fetcher-limit 1Gbps --topic-rate events=80Gbps --plan plan.json
  oms-engine skew --assignment events.json --topic-rate 52Gbps --fetchers 6 --fetcher-limit 1Gbps";

/// Show the load on brokers, partitions and replica fetcher threads. It never changes the cluster
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Skew {
    /// Mark threads that copy more than this, such as 1Gbps or 100MB/s, and exit with 1 if there are any
    #[arg(long, value_name = "RATE")]
    fetcher_limit: Option<Rate>,
    /// What if every broker had this num.replica.fetchers [default: each broker's own]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    fetchers: Option<u32>,
    /// What if a topic took this rate, spread evenly. Without a name it goes for each topic. May be repeated
    #[arg(long, value_name = "[TOPIC=]RATE", value_parser = parse_topic_rate)]
    topic_rate: Vec<(Option<String>, Rate)>,
    /// Take replicas from a file instead of a cluster: reassignment JSON, or the output of kafka-topics --describe
    #[arg(long, value_name = "FILE", requires = "topic_rate", conflicts_with_all = ["bootstrap_server", "duration"])]
    assignment: Option<PathBuf>,
    /// Look only at this topic's partitions and threads. Other topics' load on those still counts. May be repeated
    #[arg(short, long, value_parser = parse_topic)]
    topic: Vec<String>,
    /// How long to sample a cluster
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_sample)]
    duration: Duration,
    /// Write moves that clear the overload, for kafka-reassign-partitions
    #[arg(long, value_name = "FILE", requires = "fetcher_limit")]
    plan: Option<PathBuf>,
    /// Let the plan put replicas on this broker though it is in no ISR, as a new one is. May be repeated
    #[arg(long, value_name = "ID", requires = "plan")]
    use_broker: Vec<i32>,
    /// How many rows each table has
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Print everything as JSON instead of tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

impl Skew {
    pub fn run(self) -> Result<Verdict> {
        let (mut layout, sampled) = match &self.assignment {
            Some(path) => (self.offline(path)?, None),
            None => self.live()?,
        };
        note_health(&mut layout);
        if self.plan.is_some() {
            note_unused_brokers(&mut layout);
        }
        let plan = self.plan.as_ref().zip(self.fetcher_limit).map(|(path, limit)| (path, Plan::new(&layout, limit)));
        let report = Report::new(&layout, sampled, self.fetcher_limit, plan.as_ref());
        let written = plan.as_ref().map_or(Ok(()), |(path, plan)| write_plan(path, plan));
        layout.notes.iter().for_each(|note| tracing::warn!("{}", Printable(note)));
        written?;
        if self.json { print_json(&report) } else { print(text::render(&report, self.top)) }?;
        Ok(if report.overloaded_threads.is_some_and(|count| count > 0) { Verdict::Bad } else { Verdict::Good })
    }

    fn offline(&self, path: &Path) -> Result<Layout> {
        if let Some(plan) = self.plan.as_ref().and_then(|plan| plan.canonicalize().ok())
            && path.canonicalize().is_ok_and(|path| path == plan)
        {
            return Err(Error::config("the plan would overwrite the assignment", "Give --plan another file"));
        }
        let mut layout = read_assignment(path)?;
        self.suppose(&mut layout)?;
        if self.fetchers.is_none() {
            layout.notes.push(
                "a file does not tell num.replica.fetchers; Kafka's default of 1 is assumed. Give --fetchers".into(),
            );
        }
        if self.plan.is_some() {
            layout.notes.push("a file does not tell racks; check any new replicas in the plan against yours".into());
        }
        Ok(layout)
    }

    /// Also gives the length of the sample, if one was needed.
    fn live(&self) -> Result<(Layout, Option<Duration>)> {
        let mut cluster = Cluster::connect(&self.cluster.config()?)?;
        let mut layout = survey(&mut cluster, self.fetchers.is_none())?;
        self.suppose(&mut layout)?;
        if layout.partitions.iter().all(|partition| partition.basis == Basis::Given) {
            return Ok((layout, None));
        }
        say(format_args!("sampling for {}", humantime::format_duration(self.duration)));
        layout.sample(&mut cluster, self.duration)?;
        Ok((layout, Some(self.duration)))
    }

    /// Applies what the options say about topics, rates and fetchers.
    fn suppose(&self, layout: &mut Layout) -> Result<()> {
        let topics = BTreeSet::from_iter(layout.partitions.iter().map(|partition| partition.topic.clone()));
        let mut named = self.topic.iter().chain(self.topic_rate.iter().filter_map(|(topic, _)| topic.as_ref()));
        if let Some(unknown) = named.find(|topic| !topics.contains(*topic)) {
            let (kind, place) = if self.assignment.is_some() {
                (ErrorKind::Config, "file")
            } else {
                (ErrorKind::UnknownTopic, "cluster")
            };
            return Err(Error::new(kind, format_args!("the {place} shows no topic '{unknown}'"), "Check the name"));
        }
        for partition in &mut layout.partitions {
            partition.is_watched = self.topic.is_empty() || self.topic.contains(&partition.topic);
        }
        let given =
            |topic: Option<&str>| self.topic_rate.iter().rfind(|(name, _)| name.as_deref() == topic).map(|it| it.1);
        let mut alike = 0;
        layout.give_rates(|topic| {
            let is_meant =
                if self.topic.is_empty() { !topic.starts_with("__") } else { self.topic.iter().any(|it| it == topic) };
            given(Some(topic)).or_else(|| given(None).filter(|_| is_meant).inspect(|_| alike += 1))
        });
        if alike > 1 {
            layout.notes.push(format!(
                "each of {alike} topics gets the whole rate. Give --topic-rate TOPIC=RATE to tell them apart"
            ));
        }
        for id in &self.use_broker {
            let unknown = || Error::config(format_args!("--use-broker {id} names no known broker"), "Check the id");
            layout.brokers.get_mut(id).ok_or_else(unknown)?.takes_replicas = true;
        }
        self.fetchers.into_iter().for_each(|fetchers| layout.set_fetchers(fetchers));
        Ok(())
    }
}

/// Warns where the cluster is not in the shape that it will settle in.
fn note_health(layout: &mut Layout) {
    let mut note = |test: fn(&Partition) -> bool, what: &str| {
        let count = layout.partitions.iter().filter(|partition| partition.is_watched && test(partition)).count();
        layout.notes.extend((count > 0).then(|| format!("{} {what}", counted(count, "partition"))));
    };
    note(|it| it.leader.is_none(), "without a leader, and so without load");
    note(|it| it.leader.is_some() && !it.is_in_sync, "with a replica out of sync; a plan leaves those alone");
    note(
        |it| it.leader.is_some_and(|leader| it.replicas.first() != Some(&leader)),
        "not led by the preferred leader; an election will move that load",
    );
}

fn note_unused_brokers(layout: &mut Layout) {
    let unused = listed(layout.brokers.iter().filter(|(_, broker)| !broker.takes_replicas).map(|(id, _)| id));
    if !unused.is_empty() {
        layout.notes.push(format!(
            "the plan puts no replica on a broker that is in no ISR: {unused}. Give --use-broker for one that is new"
        ));
    }
}

fn write_plan(path: &Path, plan: &Plan) -> Result<()> {
    let moves = plan
        .moves
        .iter()
        .map(|it| format!("\n{}", json!({ "topic": it.topic, "partition": it.partition, "replicas": it.replicas })));
    let document = format!("{{\"version\":1,\"partitions\":[{}\n]}}\n", moves.collect::<Vec<_>>().join(","));
    fs::write(path, document).map_err(|error| {
        Error::new(
            ErrorKind::Host,
            format_args!("cannot write the plan '{}': {error}", path.display()),
            "Choose another path",
        )
    })
}

fn parse_topic_rate(text: &str) -> Result<(Option<String>, Rate), String> {
    match text.split_once('=') {
        Some((topic, rate)) => Ok((Some(parse_topic(topic)?), rate.parse()?)),
        None => Ok((None, text.parse()?)),
    }
}

fn parse_sample(text: &str) -> Result<Duration, String> {
    let is_sensible =
        |duration: &Duration| (Duration::from_millis(100)..=Duration::from_secs(86_400)).contains(duration);
    Some(parse_duration(text)?).filter(is_sensible).ok_or_else(|| "write a time from 100ms to 24h".into())
}
