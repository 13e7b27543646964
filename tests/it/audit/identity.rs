//! Whether an output is the record at the offset that it names.

use oms_engine::{Config, Format, Topology};
use serde_json::json;

use super::{TO_LOW, assert_prints, audit, minutes_ago, recreate, route, write};
use crate::support::{Kafka, Topic, embedded};

const APPEND_TIME: &str = "message.timestamp.type=LogAppendTime";

/// An input with `T.low` and `T.errors`, which have `settings`.
fn input_with_outputs(brokers: &str, settings: &str) -> Topic {
    let mut topic = Topic::new(brokers, 1);
    topic.outputs =
        ["low", "errors"].map(|route| Topic::named(&format!("{topic}.{route}"), brokers, 1, settings)).into();
    topic
}

#[test]
#[ignore = "needs Apache Kafka"]
fn outputs_of_an_input_that_was_made_again_are_not_taken_for_its_new_records() {
    // In each case, only the timestamp or only the value tells the new records from the old.
    for (settings, new_value) in [("", "old"), (APPEND_TIME, "new")] {
        let topic = input_with_outputs(&Kafka::shared().bootstrap, settings);
        write(&topic, vec![json!({ "value": "old" }); 100]);
        route(&topic, "{t}-old", TO_LOW);
        audit(&topic, "--group {t}-old").exits(0).reports([("verified", 100), ("changed", 0)]);

        let topic = recreate(topic);
        write(&topic, vec![json!({ "value": new_value }); 60]);
        let run = audit(&topic, "").exits(1);
        run.reports([("verified", 0), ("not_routed_yet", 60), ("mismatched", 60), ("unmatched", 100)]);
        assert_prints(&run, "was the input made again?");

        route(&topic, "{t}-new", TO_LOW);
        for options in ["", "--memory-bytes 8"] {
            let run = audit(&topic, &format!("--group {{t}}-new {options}")).exits(0);
            run.reports([("verified", 60), ("duplicated", 0), ("reordered", 0), ("unmatched", 100)]);
        }
    }
}

#[test]
fn records_that_differ_only_in_key_value_or_headers_are_told_apart_under_unchanged() {
    let (_broker, b) = embedded();
    let topic = input_with_outputs(&b, "");
    let old =
        json!({ "timestamp": minutes_ago(1), "key": "", "value": "v", "headers": [{ "name": "h", "value": "1" }] });
    write(&topic, vec![old.clone(); 5]);
    route(&topic, "old", TO_LOW);

    let topic = recreate(topic);
    let changes = [
        ("key", json!("")),
        ("key", json!(null)),
        ("value", json!("w")),
        ("headers", json!([{ "name": "h", "value": "2" }])),
        ("headers", json!([])),
    ];
    let changed = changes.map(|(field, value)| {
        let mut record = old.clone();
        record[field] = value;
        record
    });
    write(&topic, changed);
    assert_prints(audit(&topic, "").exits(0).reports([("changed", 4)]), "--unchanged");
    audit(&topic, "--unchanged").exits(1).reports([("verified", 1), ("mismatched", 4)]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_topology_may_change_keys_values_and_headers() {
    for settings in ["", APPEND_TIME] {
        let topic = input_with_outputs(&Kafka::shared().bootstrap, settings);
        write(&topic, vec![json!({ "key": "k", "value": "v" }); 10]);
        let router = Topology::source(&topic.name, &topic.name)
            .format(Format::Raw)
            .map(|message| {
                message.set_key("other");
                message.set_content("other");
                message.set_kafka_header("seen", "yes");
            })
            .sink(&topic.outputs[0].name)
            .until_end()
            .start(&Config::new(&topic.brokers).unwrap());
        router.unwrap().finished().wait().unwrap();
        audit(&topic, "--group {t} --to {t}.low").exits(0).reports([("verified", 10), ("changed", 10)]);
    }
}
