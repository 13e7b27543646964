//! `oms-engine topics`

use std::io::{self, BufRead, Read, Write};

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::Verdict;
use super::args::{ClusterArgs, parse_topic};
use super::table::{Table, counted, listed, or_dash, print, print_json};
use super::terminal::say;
use crate::admin::{Admin, ByPartition, NewTopic, PartitionDescription, TopicDescription};
use crate::error::{Error, ErrorKind, Result};

/// List, describe, create, change and delete topics
#[derive(Args)]
#[command(mut_args(|option| option.global(true)))]
pub(super) struct Topics {
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// List topics, with counts of their unhealthy partitions (the default)
    List(Scope),
    /// Show the leader, replicas and in-sync replicas of each partition, of all topics unless some are named
    Describe(Describe),
    /// Show where each partition starts and ends, and its size, of all topics unless some are named
    Offsets(Offsets),
    /// Create topics
    Create(Create),
    /// Delete topics and their records
    Delete(Delete),
    /// Raise the number of partitions. Most keys then belong to another partition than before
    AddPartitions(AddPartitions),
    /// Show settings
    GetConfig(GetConfig),
    /// Change settings, or the replication factor
    SetConfig(SetConfig),
}

#[derive(Args, Default)]
struct Scope {
    /// Leave out Kafka's own topics, such as __consumer_offsets
    #[arg(long)]
    exclude_internal: bool,
}

#[derive(Args)]
struct Names {
    /// The topics
    #[arg(value_name = "TOPIC", value_parser = parse_topic)]
    names: Vec<String>,
    /// A topic, named as in Kafka's tools
    #[arg(short, long, value_name = "TOPIC", value_parser = parse_topic)]
    topic: Vec<String>,
}

#[derive(Args)]
struct Describe {
    #[command(flatten)]
    names: Names,
    #[command(flatten)]
    scope: Scope,
    /// Show only partitions with a replica out of sync
    #[arg(long, alias = "under-replicated")]
    under_replicated_partitions: bool,
    /// Show only partitions without a leader
    #[arg(long, alias = "offline")]
    unavailable_partitions: bool,
}

#[derive(Args)]
struct Offsets {
    #[command(flatten)]
    names: Names,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Args)]
struct Settings {
    /// How many copies each partition has
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    replication_factor: Option<u16>,
    /// How long records are kept, such as 12h, 7d or forever. Sets retention.ms
    #[arg(long, value_name = "TIME", value_parser = parse_retention)]
    retention: Option<String>,
    /// How many replicas must have a record before it is acknowledged. Sets min.insync.replicas
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    min_isr: Option<u16>,
    /// Any topic setting, such as cleanup.policy=compact. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    config: Vec<(String, String)>,
}

#[derive(Args)]
struct Create {
    #[command(flatten)]
    names: Names,
    /// How many partitions it has. What is not given is left to the cluster's defaults
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    partitions: Option<u32>,
    #[command(flatten)]
    settings: Settings,
    /// Leave a topic that exists as it is, without an error
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(Args)]
struct Delete {
    #[command(flatten)]
    names: Names,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

#[derive(Args)]
struct AddPartitions {
    #[command(flatten)]
    names: Names,
    /// How many partitions it has afterwards
    #[arg(long, value_name = "TOTAL")]
    partitions: u32,
}

#[derive(Args)]
struct GetConfig {
    #[command(flatten)]
    names: Names,
    /// Show every setting, not only the topic's own and those of retention and replication
    #[arg(long)]
    all: bool,
}

#[derive(Args)]
struct SetConfig {
    #[command(flatten)]
    names: Names,
    #[command(flatten)]
    settings: Settings,
    /// Return a setting to the cluster's default. May be repeated
    #[arg(long, value_name = "KEY")]
    delete_config: Vec<String>,
}

/// What an action has to show, in both forms.
#[derive(Default)]
struct Outcome {
    json: Vec<Value>,
    text: String,
}

impl Topics {
    pub fn run(self) -> Result<Verdict> {
        let admin = Admin::connect(&self.cluster.config()?)?;
        let outcome = match self.action.unwrap_or(Action::List(Scope::default())) {
            Action::List(scope) => summarize(&scope.topics(&admin)?),
            Action::Describe(action) => action.run(&admin)?,
            Action::Offsets(action) => action.run(&admin)?,
            Action::Create(action) => action.run(&admin)?,
            Action::Delete(action) => action.run(&admin)?,
            Action::AddPartitions(action) => action.run(&admin)?,
            Action::GetConfig(action) => show_settings(&admin, &action.names.existing(&admin)?, action.all)?,
            Action::SetConfig(action) => action.run(&admin)?,
        };
        if self.json { print_json(&outcome.json) } else { print(outcome.text) }.map(|()| Verdict::Good)
    }
}

impl Scope {
    fn topics(&self, admin: &Admin) -> Result<Vec<TopicDescription>> {
        Ok(admin.list_topics()?.into_iter().filter(|topic| !(self.exclude_internal && topic.is_internal)).collect())
    }
}

impl Names {
    /// At least one, and each once.
    fn required(&self) -> Result<Vec<&str>> {
        let mut names = Vec::from_iter(self.names.iter().chain(&self.topic).map(String::as_str));
        names.sort_unstable();
        names.dedup();
        if names.is_empty() { Err(Error::config("no topic is named", "Name one or more")) } else { Ok(names) }
    }

    /// All are looked up first, so that a slip in one name leaves the other topics unchanged.
    fn existing(&self, admin: &Admin) -> Result<Vec<TopicDescription>> {
        self.required()?.into_iter().map(|name| admin.describe_topic(name)).collect()
    }
}

impl Settings {
    fn pairs(&self) -> Vec<(String, String)> {
        let retention = self.retention.clone().map(|millis| ("retention.ms".to_owned(), millis));
        let min_isr = self.min_isr.map(|count| ("min.insync.replicas".to_owned(), count.to_string()));
        self.config.iter().cloned().chain(retention).chain(min_isr).collect()
    }
}

fn count(topic: &TopicDescription, test: fn(&PartitionDescription) -> bool) -> usize {
    topic.partitions.iter().filter(|partition| test(partition)).count()
}

fn summary(topic: &TopicDescription) -> Value {
    json!({
        "topic": topic.name,
        "internal": topic.is_internal,
        "partition_count": topic.partitions.len(),
        "replication_factor": topic.replication_factor(),
        "under_replicated_partitions": count(topic, PartitionDescription::is_under_replicated),
        "offline_partitions": count(topic, PartitionDescription::is_offline),
    })
}

fn summarize(topics: &[TopicDescription]) -> Outcome {
    let mut table = Table::new(&["TOPIC", ">PARTITIONS", ">REPLICAS", ">UNDER-REPLICATED", ">OFFLINE"]);
    for topic in topics {
        let unhealthy =
            [PartitionDescription::is_under_replicated, PartitionDescription::is_offline].map(|it| count(topic, it));
        table.row(&[&topic.name, &topic.partitions.len(), &topic.replication_factor(), &unhealthy[0], &unhealthy[1]]);
    }
    Outcome { json: topics.iter().map(summary).collect(), text: table.to_string() }
}

impl Describe {
    fn run(self, admin: &Admin) -> Result<Outcome> {
        let topics = if self.names.required().is_ok() { self.names.existing(admin) } else { self.scope.topics(admin) }?;
        let is_shown = |partition: &&PartitionDescription| {
            !(self.under_replicated_partitions || self.unavailable_partitions)
                || (self.under_replicated_partitions && partition.is_under_replicated())
                || (self.unavailable_partitions && partition.is_offline())
        };
        let shown = topics.iter().flat_map(|topic| {
            topic.partitions.iter().filter(is_shown).map(|partition| (topic.name.clone(), partition.index))
        });
        let held_back = admin.held_back(shown.collect()).unwrap_or_else(|error| {
            tracing::warn!("what open transactions hold back is not known: {}", error.cause());
            ByPartition::new()
        });
        let mut table = Table::new(&["TOPIC", ">PARTITION", ">LEADER", "REPLICAS", "ISR", "STATE", ">HELD-BACK"]);
        let mut described = Vec::new();
        for topic in topics.iter().filter(|topic| topic.partitions.iter().any(|partition| is_shown(&partition))) {
            let partitions = topic.partitions.iter().filter(is_shown).map(|partition| {
                let PartitionDescription { index, leader, replicas, isr } = partition;
                let is_offline = partition.is_offline();
                let is_under_replicated = partition.is_under_replicated();
                let state = if is_offline {
                    "OFFLINE"
                } else if is_under_replicated {
                    "UNDER-REPLICATED"
                } else {
                    "ok"
                };
                let held_back = held_back.get(&(topic.name.clone(), *index));
                table.row(&[
                    &topic.name,
                    index,
                    &or_dash(*leader),
                    &listed(replicas),
                    &listed(isr),
                    &state,
                    &or_dash(held_back),
                ]);
                json!({
                    "partition": index, "leader": leader, "replicas": replicas, "isr": isr,
                    "under_replicated": is_under_replicated, "offline": is_offline, "held_back": held_back,
                })
            });
            let mut json = summary(topic);
            json["partitions"] = partitions.collect();
            described.push(json);
        }
        Ok(Outcome { json: described, text: table.to_string() })
    }
}

impl Offsets {
    fn run(self, admin: &Admin) -> Result<Outcome> {
        let topics = if self.names.required().is_ok() { self.names.existing(admin) } else { self.scope.topics(admin) }?;
        let mut table = Table::new(&["TOPIC", ">PARTITION", ">START", ">STABLE", ">END", ">OFFSETS", ">BYTES"]);
        let mut json = Vec::new();
        for it in admin.topic_offsets(&Vec::from_iter(topics.iter().map(|topic| topic.name.as_str())))? {
            let offsets = it.start_offset.zip(it.end_offset).map(|(start, end)| end.saturating_sub(start));
            let [start, stable, end, offsets] =
                [it.start_offset, it.stable_offset, it.end_offset, offsets].map(or_dash);
            table.row(&[&it.topic, &it.partition, &start, &stable, &end, &offsets, &or_dash(it.size_bytes)]);
            json.push(json!({
                "topic": it.topic, "partition": it.partition, "start_offset": it.start_offset,
                "stable_offset": it.stable_offset, "end_offset": it.end_offset, "size_bytes": it.size_bytes,
            }));
        }
        Ok(Outcome { json, text: table.to_string() })
    }
}

impl Create {
    fn run(self, admin: &Admin) -> Result<Outcome> {
        let create = |name: &str| {
            let mut topic = NewTopic::new(name);
            topic = self.partitions.into_iter().fold(topic, NewTopic::partitions);
            topic = self.settings.replication_factor.into_iter().fold(topic, NewTopic::replication_factor);
            topic = self.settings.pairs().into_iter().fold(topic, |topic, (key, value)| topic.config(key, value));
            match admin.create_topic(&topic) {
                Err(error) if self.if_not_exists => admin.describe_topic(name).map_err(|_| error),
                created => created.inspect(|_| say(format_args!("created topic '{name}'"))),
            }
        };
        Ok(summarize(&self.names.required()?.into_iter().map(create).collect::<Result<Vec<_>>>()?))
    }
}

impl Delete {
    fn run(self, admin: &Admin) -> Result<Outcome> {
        let topics = self.names.existing(admin)?;
        if !self.yes {
            confirm(&topics)?;
        }
        let mut outcome = Outcome::default();
        for topic in topics {
            admin.delete_topic(&topic.name)?;
            say(format_args!("deleted topic '{}'", topic.name));
            outcome.json.push(json!({ "topic": topic.name, "deleted": true }));
        }
        Ok(outcome)
    }
}

fn confirm(topics: &[TopicDescription]) -> Result<()> {
    let names =
        topics.iter().map(|topic| format!("'{}' ({})", topic.name, counted(topic.partitions.len(), "partition")));
    let _ = write!(io::stderr(), "Delete {}, with all records? [y/N] ", names.collect::<Vec<_>>().join(", "));
    let mut answer = String::new();
    if io::stdin().lock().take(100).read_line(&mut answer).unwrap_or(0) == 0 {
        say("");
    }
    match answer.trim().to_ascii_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::new(ErrorKind::Stopped, "nothing was deleted", "Answer y, or give --yes")),
    }
}

impl AddPartitions {
    fn run(self, admin: &Admin) -> Result<Outcome> {
        for topic in self.names.existing(admin)? {
            admin.add_partitions(&topic.name, self.partitions)?;
            let added = (self.partitions as usize).saturating_sub(topic.partitions.len());
            say(format_args!("added {} to topic '{}'", counted(added, "partition"), topic.name));
        }
        Ok(summarize(&self.names.existing(admin)?))
    }
}

impl SetConfig {
    fn run(self, admin: &Admin) -> Result<Outcome> {
        let pairs = self.settings.pairs();
        let set = pairs.iter().map(|(key, value)| (key.as_str(), Some(value.as_str())));
        let changes = Vec::from_iter(set.chain(self.delete_config.iter().map(|key| (key.as_str(), None))));
        if changes.is_empty() && self.settings.replication_factor.is_none() {
            let remedy = "Give --retention, --min-isr, --replication-factor, --config or --delete-config";
            return Err(Error::config("no change is named", remedy));
        }
        for topic in self.names.existing(admin)? {
            let set_config = || match changes.as_slice() {
                [] => Ok(()),
                changes => admin
                    .set_topic_config(&topic.name, changes)
                    .inspect(|()| say(format_args!("changed the settings of topic '{}'", topic.name))),
            };
            let set_factor = || {
                self.settings.replication_factor.into_iter().try_for_each(|factor| {
                    let changed = counted(admin.set_replication_factor(&topic.name, factor)?, "partition");
                    say(format_args!(
                        "reassigned {changed} of topic '{}'; new replicas catch up in the background",
                        topic.name
                    ));
                    Ok(())
                })
            };
            // In these orders, min.insync.replicas is never above the number of replicas.
            if self.settings.replication_factor.is_some_and(|factor| usize::from(factor) > topic.replication_factor()) {
                set_factor().and_then(|()| set_config())?;
            } else {
                set_config().and_then(|()| set_factor())?;
            }
        }
        show_settings(admin, &self.names.existing(admin)?, false)
    }
}

fn show_settings(admin: &Admin, topics: &[TopicDescription], all: bool) -> Result<Outcome> {
    const ALWAYS_SHOWN: [&str; 4] = ["cleanup.policy", "min.insync.replicas", "retention.bytes", "retention.ms"];
    let mut table = Table::new(&["TOPIC", "SETTING", "VALUE", "SET BY"]);
    let mut json = Vec::new();
    for topic in topics {
        table.row(&[&topic.name, &"replication factor", &topic.replication_factor(), &"topic"]);
        let settings = admin.topic_config(&topic.name)?.into_iter();
        let shown = settings.filter(|it| all || !it.is_default || ALWAYS_SHOWN.contains(&it.name.as_str()));
        let configs = serde_json::Map::from_iter(shown.map(|setting| {
            let source = if setting.is_default { "cluster" } else { "topic" };
            table.row(&[&topic.name, &setting.name, &or_dash(setting.value.as_ref()), &source]);
            (setting.name, json!({ "value": setting.value, "default": setting.is_default }))
        }));
        json.push(json!({ "topic": topic.name, "replication_factor": topic.replication_factor(), "configs": configs }));
    }
    Ok(Outcome { json, text: table.to_string() })
}

/// Gives milliseconds. A bare number is refused: taken in the wrong unit, it would delete records.
fn parse_retention(text: &str) -> Result<String, &'static str> {
    if text == "forever" {
        return Ok("-1".into());
    }
    let millis = humantime::parse_duration(text).ok().and_then(|span| i64::try_from(span.as_millis()).ok());
    millis.map(|millis| millis.to_string()).ok_or("write a time with its unit, such as 12h or 7d, or forever")
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or("write KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}
