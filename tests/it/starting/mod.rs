//! What a router checks and decides before it routes anything.

mod identity;
mod lost_offsets;
mod permissions;
mod steps;
mod topics;

use oms_engine::{Config, Format, Topology};
use serde_json::json;

use crate::support::Topic;

/// Sends raw values to the first output.
const TO_HIGH: &str = "route --until-end --format raw --route default:{t}.high";

/// Has Java write these values to each partition.
fn write(topic: &Topic, values: &[&str]) {
    let lines = (0..topic.partitions).flat_map(|partition| {
        values.iter().map(move |value| json!({ "partition": partition, "value": hex::encode(value) }))
    });
    topic.java_writes("", lines);
}

fn config(topic: &Topic) -> Config {
    Config::new(&topic.brokers).unwrap().set("stall.timeout.ms", "120000").unwrap()
}

/// Raw values on one shard, in the group of the topic's name.
fn source(topic: &Topic) -> Topology {
    let core = core_affinity::get_core_ids().unwrap()[0].id;
    Topology::source(&topic.name, &topic.name).format(Format::Raw).cores([core])
}

fn run(topology: Topology, topic: &Topic) -> oms_engine::Result<u64> {
    let router = topology.until_end().start(&config(topic))?;
    router.finished().wait().map(|()| router.progress().routed)
}
