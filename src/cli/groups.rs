//! `oms-engine groups`

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::Verdict;
use super::args::ClusterArgs;
use super::group_changes::{Copy, Delete, Reset};
use super::table::{Table, counted, or_dash, print, print_json};
use super::terminal::say;
use crate::admin::{Admin, GroupDescription};
use crate::error::{ErrorKind, Printable, Result};

/// List consumer groups, show how far behind they are, and move, copy or delete them
#[derive(Args)]
#[command(mut_args(|option| option.global(true)))]
pub(super) struct Groups {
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
    /// List groups (the default)
    List,
    /// Show the lag on each partition, of all groups unless some are named
    #[command(alias = "describe")]
    Lag {
        /// The groups
        #[arg(value_name = "GROUP")]
        names: Vec<String>,
        /// A group, named as in Kafka's tools
        #[arg(long)]
        group: Vec<String>,
    },
    /// Move a group's offsets in a topic
    Reset(Reset),
    /// Give one group the offsets of another
    Copy(Copy),
    /// Delete groups, with their offsets
    Delete(Delete),
}

impl Groups {
    pub fn run(self) -> Result<Verdict> {
        let admin = Admin::connect(&self.cluster.config()?)?;
        match self.action.unwrap_or(Action::List) {
            Action::List => list(&admin, self.json)?,
            Action::Lag { names, group } => {
                let groups = describe(&admin, &[names, group].concat())?;
                if self.json {
                    print_json(&Vec::from_iter(groups.iter().map(lag_json)))?;
                } else if groups.is_empty() {
                    say("there are no consumer groups");
                } else {
                    print(Vec::from_iter(groups.iter().map(lag_text)).join("\n"))?;
                }
            }
            Action::Reset(action) => action.run(&admin, self.json)?,
            Action::Copy(action) => action.run(&admin, self.json)?,
            Action::Delete(action) => action.run(&admin, self.json)?,
        }
        Ok(Verdict::Good)
    }
}

fn list(admin: &Admin, as_json: bool) -> Result<()> {
    let mut table = Table::new(&["GROUP", "STATE", "PROTOCOL", ">COORDINATOR"]);
    let mut json = Vec::new();
    for group in admin.list_groups()? {
        let protocol = or_dash(Some(&group.protocol_type).filter(|name| !name.is_empty()));
        table.row(&[&group.id, &group.state, &protocol, &group.coordinator]);
        json.push(json!({
            "group": group.id, "state": group.state, "protocol_type": group.protocol_type, "coordinator": group.coordinator,
        }));
    }
    if as_json { print_json(&json) } else { print(table) }
}

fn describe(admin: &Admin, names: &[String]) -> Result<Vec<GroupDescription>> {
    let groups = describe_each(admin, names)?;
    for group in &groups {
        let mut past_end =
            group.partitions.iter().filter(|it| it.end_offset.is_some() && it.committed_offset > it.end_offset);
        if let Some(it) = past_end.next() {
            tracing::warn!(
                "the offset of group '{}' is past the end of {}-{}, so it shows no lag there. The log was cut short, or \
                 the offset was set by mistake",
                Printable(&group.id),
                Printable(&it.topic),
                it.partition
            );
        }
    }
    Ok(groups)
}

fn describe_each(admin: &Admin, names: &[String]) -> Result<Vec<GroupDescription>> {
    if !names.is_empty() {
        return names.iter().map(|name| admin.describe_group(name)).collect();
    }
    // A listed group may have gone since, or be of a type that keeps no offsets.
    let described = admin.list_groups()?.into_iter().map(|group| admin.describe_group(&group.id));
    described.filter(|group| !group.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnknownGroup)).collect()
}

fn lag_json(group: &GroupDescription) -> Value {
    let members = group.members.iter().map(|member| {
        json!({ "member": member.id, "instance_id": member.instance_id, "client_id": member.client_id, "host": member.host })
    });
    let partitions = group.partitions.iter().map(|it| {
        json!({
            "topic": it.topic, "partition": it.partition, "committed_offset": it.committed_offset,
            "end_offset": it.end_offset, "lag": it.lag, "held_back": it.held_back, "member": it.member,
        })
    });
    let members = Value::from_iter(members);
    let partitions = Value::from_iter(partitions);
    json!({
        "group": group.id, "state": group.state, "lag": group.lag(), "held_back": group.held_back(),
        "members": members, "partitions": partitions,
    })
}

fn lag_text(group: &GroupDescription) -> String {
    let mut table = Table::new(&["TOPIC", ">PARTITION", ">COMMITTED", ">END", ">LAG", "MEMBER", "HOST", ">HELD-BACK"]);
    for it in &group.partitions {
        let member = group.members.iter().find(|member| Some(&member.id) == it.member.as_ref());
        let host = or_dash(member.map(|member| &member.host).filter(|host| !host.is_empty()));
        let [committed, end] = [it.committed_offset, it.end_offset].map(or_dash);
        let [lag, held_back] = [it.lag, it.held_back].map(or_dash);
        table.row(&[&it.topic, &it.partition, &committed, &end, &lag, &or_dash(it.member.as_ref()), &host, &held_back]);
    }
    let unknown = match group.partitions.iter().filter(|partition| partition.lag.is_none()).count() {
        0 => String::new(),
        count => format!(", and unknown on {}", counted(count, "partition")),
    };
    let held_back = match group.held_back() {
        0 => String::new(),
        offsets => format!("; open transactions hold back {}", counted(offsets as usize, "more offset")),
    };
    let id = Printable(&group.id);
    let state = Printable(&group.state);
    let members = counted(group.members.len(), "member");
    if group.partitions.is_empty() {
        return format!("Group {id}: {state}, {members}, no offsets\n");
    }
    format!("Group {id}: {state}, {members}, lag {}{unknown}{held_back}\n{table}", group.lag())
}
