//! The fields that say which topics a load has, and who writes and reads them.

use std::path::Path;

use super::check::{CLIENTS_PER_TOPIC_MAX, GROUPS_MAX, PARTITIONS_MAX, REPLICAS_MAX, TOPIC_CONFIGS_MAX, TOPICS_MAX};
use super::fields::{Field, Fields, Layers, ungrouped};
use super::{GroupSpec, LoadSpec, Topics, driver_file, shape_fields};
use crate::client::metadata::check_topic_name;
use crate::error::Result;
use crate::workload::Schedule;

pub(super) const LOAD_FIELDS: &[&str] = &[
    "topics",
    "topic",
    "partitionsPerTopic",
    "producersPerTopic",
    "producerRate",
    "subscriptionsPerTopic",
    "consumerPerSubscription",
    "groups",
];

/// Without a `producerRate`, the load is silent except where a phase gives it one.
pub(super) fn read(name: &str, fields: &Layers<'_>, workload: &Path) -> Result<LoadSpec> {
    let rate = fields.or("producerRate", None, |field| rate(field).map(Some))?;
    Ok(LoadSpec {
        name: name.to_owned(),
        topics: topics(fields)?,
        producers_per_topic: fields.or("producersPerTopic", 1, |field| field.count(1..=CLIENTS_PER_TOPIC_MAX))?,
        rate: match rate {
            Some(rate) if rate.steady_rate() == Some(0.0) => None,
            Some(rate) => Some(rate),
            None => Some(Schedule::steady(0.0)),
        },
        shape: shape_fields::read(fields, workload)?,
        groups: groups(fields)?,
    })
}

pub(super) fn rate(field: Field<'_>) -> Result<Schedule> {
    field.parse(|text| match ungrouped(text).parse::<Schedule>() {
        Err(_) if !text.contains(':') => {
            Err("Write records a second, such as 50000, or a schedule, such as 0..50000:1m")
        }
        parsed => parsed,
    })
}

fn topics(fields: &Layers<'_>) -> Result<Topics> {
    let count = match fields.either("topics", "topic")? {
        Some(field) if field.name == "topic" => {
            let name = |item: Field<'_>| {
                item.parse(|text| {
                    check_topic_name(text).map(|()| text.to_owned()).map_err(|flaw| flaw.remedy().to_owned())
                })
            };
            return field.items(1..=TOPICS_MAX)?.into_iter().map(name).collect::<Result<_>>().map(Topics::Existing);
        }
        Some(field) => field.count(1..=TOPICS_MAX).map_err(|error| {
            error.clone().with_remedy(format_args!("{}, or name existing topics with 'topic'", error.remedy()))
        })?,
        None => 1,
    };
    let partitions = fields.or("partitionsPerTopic", 1, |field| field.count(1..=PARTITIONS_MAX))? as u32;
    // To Kafka, -1 asks for the default.
    let replicas = fields.or("replicationFactor", None, |field| match field.text()? {
        "-1" => Ok(None),
        _ => field.count(1..=REPLICAS_MAX).map(|count| Some(count as u16)),
    })?;
    let mut configs = Vec::<(String, String)>::new();
    for setting in driver_file::settings(fields, "topicConfig")? {
        configs.retain(|(key, _)| *key != setting.key);
        configs.push((setting.key, setting.value));
        // The check of the whole scenario refuses this many.
        if configs.len() > TOPIC_CONFIGS_MAX {
            break;
        }
    }
    let in_sync =
        configs.iter().find(|(key, _)| key == "min.insync.replicas").and_then(|(_, value)| value.parse().ok());
    if let (Some(replicas), Some(in_sync), Some(field)) = (replicas, in_sync, fields.get("replicationFactor"))
        && replicas < in_sync
    {
        field.place.warn(
            "replicationFactor is below the min.insync.replicas of topicConfig, so brokers may refuse every record \
             with acks=all. Lower that too, as with --set topicConfig=min.insync.replicas=1",
        );
    }
    Ok(Topics::New { count, partitions, replicas, configs })
}

fn groups(fields: &Layers<'_>) -> Result<Vec<GroupSpec>> {
    let consumers = |least| fields.or("consumerPerSubscription", 1, |field| field.count(least..=CLIENTS_PER_TOPIC_MAX));
    match fields.either("subscriptionsPerTopic", "groups")? {
        Some(field) if field.name == "groups" => {
            let group = |item: Field<'_>| {
                let own = Fields::new(item.node, "a group", &[&["name", "consumers"]])?;
                own.warn_of_unknown()?;
                let name = own.get("name").ok_or_else(|| item.place.error("the group has no name", "Give it one"))?;
                let count =
                    own.get("consumers").map_or_else(|| consumers(1), |field| field.count(1..=CLIENTS_PER_TOPIC_MAX));
                Ok(GroupSpec { name: name.text()?.to_owned(), consumers_per_topic: count? })
            };
            field.items(0..=GROUPS_MAX)?.into_iter().map(group).collect()
        }
        Some(field) => {
            let count = field.count(0..=GROUPS_MAX)?;
            let consumers_per_topic = consumers(0)?;
            let group = |index| GroupSpec { name: format!("sub-{index}"), consumers_per_topic };
            // A subscription without consumers reads nothing.
            Ok(if consumers_per_topic == 0 { Vec::new() } else { (0..count).map(group).collect() })
        }
        None => Ok(Vec::new()),
    }
}
