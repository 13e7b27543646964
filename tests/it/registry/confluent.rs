//! Each language in both directions against Confluent's serializers: with references, keys and tombstones, and with
//! the id before the payload and in a header.

use std::process::Command;

use serde_json::{Value, json};

use super::fake::Registry;
use super::{SOURCES, TOOLS, column, json_lines};
use crate::support::{Finished, Running, Topic, embedded};

/// A value in the JSON of tests/registry/confluent.py, and in ours.
struct Sample {
    theirs: Value,
    ours: Value,
}

fn same(value: Value) -> Sample {
    Sample { theirs: value.clone(), ours: value }
}

fn customer() -> Value {
    json!({"name": "Zoë", "country": "JP"})
}

fn confluent(command: &str, brokers: &str, registry: &Registry, lines: Vec<Value>) -> Finished {
    let mut python = Command::new(format!("{TOOLS}/venv/bin/python"));
    python.arg(format!("{SOURCES}/confluent.py"));
    Running::start(python, &format!("{command} {brokers} {}", registry.url)).input(json_lines(lines)).exits(0)
}

/// `kinds` are the names of messages, with a sample of each.
fn passes_both_ways(language: &str, kinds: &[(&str, Sample)]) {
    let (_broker, brokers) = embedded();
    let registry = Registry::start();
    let flags = format!("{} --key-format registry", registry.flags());
    let cases = kinds.iter().flat_map(|kind| [(kind, false), (kind, true)]);
    let cases = Vec::from_iter(cases.map(|case| (case, Topic::new(&brokers, 1), Topic::new(&brokers, 1))));

    let written = cases.iter().flat_map(|(((message, sample), in_header), topic, _)| {
        [&sample.theirs, &Value::Null].map(|value| {
            json!({
                "topic": topic.name, "language": language, "message": message, "in_header": in_header,
                "key": customer(), "value": value,
            })
        })
    });
    confluent("write", &brokers, &registry, written.collect());

    let (mut to_read, mut expected) = (Vec::new(), Vec::new());
    for (((message, sample), in_header), theirs, ours) in &cases {
        let read = theirs.run(&format!("consume --until-end {flags}")).exits(0);
        assert_eq!(column(&read, "body"), [sample.ours.clone(), Value::Null], "{}", read.stdout);
        assert_eq!(column(&read, "key_body"), [customer(), customer()]);
        assert_eq!(read.stdout.contains("__value_schema_id"), *in_header);
        let guessed = theirs.run(&format!("consume --until-end --format auto --schema-registry {}", registry.url));
        assert_eq!(guessed.exits(0).stdout, read.stdout);

        let mut options = format!("{flags} --subject {theirs}-value --key-subject {theirs}-key");
        if *in_header {
            options += " --schema-id-in-header";
        }
        if language == "protobuf" {
            options += &format!(" --proto-message {message}");
        }
        let lines =
            [json!({"key_body": customer(), "body": sample.ours}), json!({"key_body": customer(), "value": null})];
        ours.run(&format!("produce --input - {options}")).input(json_lines(lines)).exits(0);
        // Their deserializer parses Protobuf as the class that it is given, so only the bytes show wrong indexes.
        let copy = ours.run(&format!("consume --until-end {flags}")).exits(0);
        for field in ["headers", "key_hex", "value_hex"] {
            if field == "headers" || language != "json" {
                assert_eq!(column(&copy, field), column(&read, field), "{message}, in a header: {in_header}");
            }
        }
        for value in [&sample.theirs, &Value::Null] {
            to_read.push(json!({"topic": ours.name, "language": language, "message": message}));
            expected.push(json!({"key": customer(), "value": value}));
        }
    }
    assert_eq!(confluent("read", &brokers, &registry, to_read).lines(), expected);
}

#[test]
#[ignore = "needs Go and Python"]
fn avro_passes_both_ways() {
    let theirs = json!({
        "id": i64::MAX, "customer": customer(), "total": {"$decimal": "-12.50"}, "note": "a\n\"b\"",
        "counts": {"a": -1, "b": 2}, "seal": {"$hex": "00ff"}, "payers": [null, customer()],
    });
    let ours = json!({
        "id": i64::MAX, "customer": customer(), "total": "-12.50", "note": "a\n\"b\"",
        "counts": {"a": -1, "b": 2}, "seal_hex": "00ff", "payers": [null, customer()],
    });
    passes_both_ways("avro", &[("Order", Sample { theirs, ours })]);
}

fn protobuf_order() -> Sample {
    let lines = json!([{"sku": "a", "change": -3}]);
    let theirs = json!({
        "id": i64::MIN.to_string(), "customer": customer(), "counts": {"a": -1}, "lines": lines, "note": "",
        "seal": "AP8=", "placed_at": "1970-01-01T00:01:00.500Z", "cash": 0.0,
    });
    let ours = json!({
        "id": i64::MIN, "customer": customer(), "counts": {"a": -1}, "lines": lines, "note": "",
        "seal_hex": "00ff", "placed_at": {"seconds": 60, "nanos": 500_000_000}, "cash": 0.0,
    });
    Sample { theirs, ours }
}

#[test]
#[ignore = "needs Go and Python"]
fn protobuf_passes_both_ways_whichever_message_it_is() {
    let line = same(json!({"sku": "a", "change": -3}));
    passes_both_ways(
        "protobuf",
        &[("Receipt", same(json!({"text": "paid"}))), ("Order", protobuf_order()), ("Order.Line", line)],
    );
}

#[test]
#[ignore = "needs Go and Python"]
fn json_schema_passes_both_ways() {
    let order = json!({"id": u64::MAX, "customer": customer(), "total": 0.1, "more": [null, {"é": true}]});
    passes_both_ways("json", &[("Order", same(order))]);
}

/// Python registers descriptors. Java registers text, and counts no message for a map.
#[test]
#[ignore = "needs Go and Python"]
fn protobuf_that_is_registered_as_text_has_the_indexes_of_java() {
    let (_broker, brokers) = embedded();
    let registry = Registry::start();
    let topic = Topic::new(&brokers, 1);
    let mut references = json!([]);
    for name in ["shop/country.proto", "shop/customer.proto", "shop/order.proto"] {
        let text = std::fs::read_to_string(format!("{SOURCES}/schemas/{name}")).unwrap();
        registry.register(name, json!({"schemaType": "PROTOBUF", "schema": text, "references": references}));
        references = json!([{"name": name, "subject": name, "version": 1}]);
    }
    let (order, line) = (protobuf_order().ours, json!({"sku": "a", "change": -3}));
    for (message, body) in [("Order", &order), ("Line", &line)] {
        let options = format!("{} --subject shop/order.proto --proto-message {message}", registry.flags());
        topic.run(&format!("produce --input - --bare {options}")).input(body.to_string()).exits(0);
    }
    let read = topic.run(&format!("consume --until-end {}", registry.flags())).exits(0);
    assert_eq!(column(&read, "body"), [order, line]);
    assert_eq!(column(&read, "value_hex")[1], "00000000030402000a01611005");
}
