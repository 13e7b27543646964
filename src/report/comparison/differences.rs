//! What was not the same in two runs, and so may explain a change. What only one report tells is no difference.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use super::saved::Saved;
use crate::report::html::plain;
use crate::report::units::shortened;

const DIFFERENCES_MAX: usize = 200;

#[derive(Serialize)]
pub(crate) struct Difference {
    pub name: String,
    pub a: String,
    pub b: String,
}

pub(super) fn between(a: &Saved, b: &Saved) -> Vec<Difference> {
    let of_b = facts(b);
    let shared = facts(a).into_iter().filter_map(|(name, a)| Some((of_b.get(&name)?.clone(), name, a)));
    let shared = shared.map(|(b, name, a)| Difference { name, a, b });
    let different = shared.chain(workloads(a, b)).filter(|fact| fact.a != fact.b).take(DIFFERENCES_MAX);
    let short =
        |fact: Difference| Difference { name: shortened(&fact.name), a: shortened(&fact.a), b: shortened(&fact.b) };
    different.map(short).collect()
}

fn facts(run: &Saved) -> BTreeMap<String, String> {
    let told = |value: &Value| (!value.is_null()).then(|| plain(value));
    let topics = run.about["topics"].as_array();
    let of_topics = |field: &str| Some(Vec::from_iter(topics?.iter().map(|topic| plain(&topic[field]))).join(","));
    let facts = [
        ("command", Some(run.command.clone())),
        ("version", told(&run.about["version"])),
        ("cluster id", told(&run.about["cluster_id"])),
        ("brokers", run.about["brokers"].as_array().map(|brokers| brokers.len().to_string())),
        // The whole flow makes up its topics' names, and a scenario may.
        ("topics", of_topics("name").filter(|names| run.command != "flow" && !names.contains("oms-run-"))),
        ("partitions", of_topics("partitions")),
        ("replication factor", of_topics("replication_factor")),
        ("shards", run.shards.map(|shards| shards.to_string())),
        ("driver", run.driver.clone()),
        ("slo", run.slo.as_ref().map(|slos| slos.join(","))),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).chain(run.config.clone()).collect()
}

/// Here a field that is missing was not asked for. Seeds are random unless one is given.
fn workloads(a: &Saved, b: &Saved) -> Vec<Difference> {
    let [a, b] = [a, b].map(|run| leaves(&run.about["workload"]));
    if a.is_empty() || b.is_empty() {
        return Vec::new();
    }
    let names = BTreeSet::from_iter(a.keys().chain(b.keys()).filter(|name| name.rsplit('.').next() != Some("seed")));
    let field = |name: &String| {
        let [a, b] = [&a, &b].map(|workload| workload.get(name).map_or_else(|| "-".into(), |value| plain(value)));
        Difference { name: name.clone(), a, b }
    };
    names.into_iter().map(field).collect()
}

/// The plain values within `tree`, by paths such as `loads.0.rate`.
fn leaves(tree: &Value) -> BTreeMap<String, &Value> {
    let fields = tree.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), value));
    let items = tree.as_array().into_iter().flatten().enumerate().map(|(index, value)| (index.to_string(), value));
    let mut found = BTreeMap::new();
    for (name, value) in fields.chain(items) {
        if value.is_object() || value.is_array() {
            found.extend(leaves(value).into_iter().map(|(path, leaf)| (format!("{name}.{path}"), leaf)));
        } else {
            found.insert(name, value);
        }
    }
    found
}
