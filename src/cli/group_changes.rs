//! `oms-engine groups reset`, `copy` and `delete`

use clap::Args;
use serde_json::{Value, json};

use super::args::{parse_id, parse_time, parse_topic};
use super::replay::changelog_of;
use super::table::{Table, or_dash, print, print_json};
use super::terminal::say;
use crate::admin::{Admin, GroupChange};
use crate::error::{Error, Result};
use crate::position::Position;

#[derive(Args)]
pub(super) struct Consent {
    /// Make the change. Without this, it is only shown
    #[arg(long)]
    pub execute: bool,
    /// Only show the change, as without --execute
    #[arg(long, conflicts_with = "execute")]
    dry_run: bool,
}

impl Consent {
    pub fn note_withheld(&self) {
        if !self.execute {
            say("nothing was changed; give --execute to do so");
        }
    }

    /// Shows `changes`, and makes them if that was asked for. `done` is a verb.
    fn make(&self, admin: &Admin, changes: &[GroupChange], done: &str, as_json: bool) -> Result<()> {
        let mut table = Table::new(&["GROUP", "TOPIC", ">PARTITION", ">OLD-OFFSET", ">NEW-OFFSET"]);
        let mut json = Vec::new();
        for GroupChange { group, offsets, .. } in changes {
            let partitions = offsets.iter().map(|it| {
                table.row(&[group, &it.topic, &it.partition, &or_dash(it.old_offset), &or_dash(it.new_offset)]);
                json!({ "topic": it.topic, "partition": it.partition, "old_offset": it.old_offset, "new_offset": it.new_offset })
            });
            json.push(json!({ "group": group, "executed": self.execute, "partitions": Value::from_iter(partitions) }));
            if offsets.is_empty() {
                table.row(&[group, &"-", &"-", &"-", &"-"]);
            }
        }
        if !as_json {
            print(table)?;
        }
        for change in changes.iter().filter(|_| self.execute) {
            admin.apply(change)?;
            say(format_args!("{done} group '{}'", change.group));
        }
        self.note_withheld();
        if as_json { print_json(&json) } else { Ok(()) }
    }
}

#[derive(Args)]
pub(super) struct Reset {
    /// The group. One that does not exist is created
    #[arg(value_name = "GROUP", value_parser = parse_id, required_unless_present = "group")]
    name: Option<String>,
    /// The group, named as in Kafka's tools
    #[arg(long, value_parser = parse_id, conflicts_with = "name")]
    group: Option<String>,
    /// The topic, or as T:0,3 some of its partitions. May be repeated
    #[arg(short, long, value_name = "T[:PARTITIONS]", value_parser = parse_partitions, required = true)]
    topic: Vec<(String, Vec<i32>)>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// To the first record that the log has
    #[arg(long)]
    to_earliest: bool,
    /// To the end of the log
    #[arg(long)]
    to_latest: bool,
    /// To this offset
    #[arg(long, value_name = "OFFSET", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// To the first record of this time or later: 10m (ago), '2026-03-01 14:30 +01:00', or milliseconds
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to_datetime: Option<i64>,
    /// By so many offsets, backwards if negative
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    shift_by: Option<i64>,
}

impl Target {
    fn position(&self) -> Position {
        let end = if self.to_earliest { Position::Earliest } else { Position::Latest };
        let named = self.to_offset.map(Position::Offset).or(self.to_datetime.map(Position::TimestampMs));
        named.or(self.shift_by.map(Position::Shift)).unwrap_or(end)
    }
}

fn parse_partitions(text: &str) -> Result<(String, Vec<i32>), String> {
    let Some((topic, indexes)) = text.split_once(':') else { return Ok((parse_topic(text)?, Vec::new())) };
    let indexes = indexes.split(',').map(|index| index.trim().parse().ok()).collect::<Option<_>>();
    Ok((parse_topic(topic)?, indexes.ok_or("write a topic, or one with partitions as orders:0,3")?))
}

impl Reset {
    pub fn run(self, admin: &Admin, as_json: bool) -> Result<()> {
        let group = self.name.or(self.group).unwrap_or_default();
        let plan = |(topic, partitions): &(String, Vec<i32>)| {
            admin.plan_reset(&group, topic, partitions, self.target.position())
        };
        let mut change = plan(&self.topic[0])?;
        for topic in &self.topic[1..] {
            change.offsets.extend(plan(topic)?.offsets);
        }
        change.offsets.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        change.offsets.dedup_by(|a, b| (&a.topic, a.partition) == (&b.topic, b.partition));
        self.consent.make(admin, &[change], "moved", as_json)
    }
}

#[derive(Args)]
pub(super) struct Copy {
    /// The group that has the offsets
    #[arg(value_parser = parse_id)]
    from: String,
    /// The group that gets them. It keeps its offsets in other partitions
    #[arg(value_parser = parse_id)]
    to: String,
    /// Only the offsets in this topic. May be repeated
    #[arg(short, long, value_parser = parse_topic)]
    topic: Vec<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Copy {
    pub fn run(self, admin: &Admin, as_json: bool) -> Result<()> {
        let mut change = admin.plan_copy(&self.from, &self.to)?;
        if let Some(topic) = self.topic.iter().find(|topic| change.offsets.iter().all(|it| it.topic != **topic)) {
            return Err(Error::config(
                format_args!("group '{}' has no offsets in '{topic}'", self.from),
                "Check the name",
            ));
        }
        let notes = changelog_of(&self.from);
        if admin.describe_topic(&notes).is_ok() {
            tracing::warn!(
                "what this replay has sent ahead of its offsets is in '{notes}', so the copy would send it again"
            );
        }
        change.offsets.retain(|it| self.topic.is_empty() || self.topic.contains(&it.topic));
        self.consent.make(admin, &[change], "copied the offsets to", as_json)
    }
}

#[derive(Args)]
pub(super) struct Delete {
    /// The groups
    #[arg(value_name = "GROUP", required_unless_present = "group")]
    names: Vec<String>,
    /// A group, named as in Kafka's tools
    #[arg(long)]
    group: Vec<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Delete {
    /// All are planned first, so that a slip in one name leaves the other groups as they are.
    pub fn run(self, admin: &Admin, as_json: bool) -> Result<()> {
        let changes = self.names.iter().chain(&self.group).map(|name| admin.plan_deletion(name));
        self.consent.make(admin, &changes.collect::<Result<Vec<_>>>()?, "deleted", as_json)
    }
}
