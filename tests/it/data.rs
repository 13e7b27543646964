//! Users' formats through the commands, without a registry: values stay as they are, whatever their size or layout.

use std::fs;

use oms_engine::{Config, Producer, Record};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Topic, embedded};

const SCHEMAS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/registry/schemas");

fn bodies(topic: &Topic, options: &str) -> Vec<Value> {
    let lines = topic.run(&format!("consume --until-end {options}")).exits(0).lines();
    lines.iter().map(|line| line["body"].clone()).collect()
}

#[test]
fn a_document_of_20_mb_is_routed_within_the_limit_on_memory() {
    const MIB: u64 = 1 << 20;
    let (_broker, brokers) = embedded();
    let topic = Topic::routed(&brokers, 1);
    let document = format!("[{}{{\"last\":true}}]", "[0,{}],".repeat(20_000_000 / 7));
    let config = Config::new(&brokers).unwrap().set("max.request.size", "25000000").unwrap();
    let producer = Producer::connect(&config.set("compression.type", "lz4").unwrap()).unwrap();
    producer.send(Record::new(&topic.name, &document)).wait().unwrap();

    let settings =
        "-X max.request.size=25000000 -X compression.type=lz4 -X buffer.memory=33554432 -X fetch.memory=8388608";
    let rules = "--route body.0.0==0:{t}.high --route default:{t}.low";
    // Without optimisation and on a busy machine, this one record can outlast the default timeouts.
    let patience = ["request.timeout", "session.timeout", "transaction.timeout", "default.api.timeout"]
        .map(|setting| format!("-X {setting}.ms=280000"))
        .join(" ");
    let routed = topic.run(&format!("route --until-end --format json {rules} {settings} {patience}")).exits(0);
    // The pools, the allowance, the inflated batch, and the record that is above half of its pool.
    let limit = (32 + 8 + 32) * MIB + 2 * document.len() as u64;
    assert!(routed.count("peak_memory_bytes") <= limit, "{:#}", routed.report);
    assert_eq!(topic.outputs.iter().map(|output| output.size() > 0).collect::<Vec<_>>(), [true, false, false, false]);
}

#[test]
fn input_may_be_lines_an_array_or_spread_over_lines() {
    let (_broker, brokers) = embedded();
    let documents = [json!({"a": [1, {"b": "}\n"}]}), json!({"a": []})];
    let records = documents.clone().map(|body| json!({"key": "k", "body": body}));
    for (items, options) in [(&records, "--format json"), (&documents, "--format json --bare")] {
        let topic = Topic::new(&brokers, 1);
        let [first, second] = items;
        let mut layouts = vec![
            format!("{first}\n{second}"),
            format!("{first:#}\n{second:#}\n"),
            format!("{:#}\n", json!(items)),
            format!("\u{feff}{:#}", json!(items)).replace('\n', "\r\n"),
        ];
        // A body may be an array itself.
        layouts.extend((items == &records).then(|| json!(items).to_string()));
        for layout in &layouts {
            topic.run(&format!("produce --input - {options}")).input(layout).exits(0);
        }
        assert_eq!(bodies(&topic, "--format json"), vec![documents.to_vec(); layouts.len()].concat());
    }
}

#[test]
fn rules_compare_numbers_of_any_length_exactly() {
    let (_broker, brokers) = embedded();
    let topic = Topic::routed(&brokers, 1);
    let numbers = ["18446744073709551617", "18446744073709551616", "1.8446744073709551617e19", "1E400"];
    let input: String = numbers.map(|number| format!("{{\"n\":{number}}}\n")).concat();
    topic.run("produce --input - --format json --bare").input(input).exits(0);
    let rules = "--route body.n==18446744073709551617:{t}.high --route body.n>18446744073709551617:{t}.normal";
    topic.run(&format!("route --until-end --format json {rules} --route default:{{t}}.low")).exits(0);
    let count = |output: &Topic| output.run("consume --until-end --format raw").exits(0).lines().len();
    assert_eq!(Vec::from_iter(topic.outputs.iter().map(count)), [2, 1, 1, 0]);
}

#[test]
fn rules_read_a_body_that_is_a_plain_value_and_tell_a_tombstone() {
    let (_broker, brokers) = embedded();
    let topic = Topic::routed(&brokers, 1);
    let input = json!([{"body": 7}, {"body": 5}, {"body": {"a": 7}}, {"value": null}]);
    topic.run("produce --input - --format json").input(input.to_string()).exits(0);
    let rules = "--route body>5:{t}.high --route body:{t}.normal --route default:{t}.low";
    topic.run(&format!("route --until-end --format json {rules}")).exits(0);
    let routed = Vec::from_iter(topic.outputs.iter().map(|output| bodies(output, "--format json")));
    assert_eq!(json!(routed), json!([[7], [5, {"a": 7}], [null], []]));
}

#[test]
fn avro_keeps_its_branch_and_is_resolved_by_names_and_aliases() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 1);
    let folder = TempDir::new().unwrap();
    let [writer, reader] = [("amount", "writer"), ("total", "reader")].map(|(field, name)| {
        let id = json!({"name": "id", "type": "string", "default": null});
        let amount = json!({"name": field, "aliases": ["amount"], "type": "long"});
        let branches = json!([
            {"type": "record", "name": "Opened", "namespace": "my-shop", "fields": [id]},
            {"type": "record", "name": "Paid", "namespace": "my-shop", "fields": [id, amount]},
        ]);
        let path = folder.path().join(format!("{name}.avsc"));
        fs::write(&path, branches.to_string()).unwrap();
        path.display().to_string()
    });
    let input = "{\"id\":\"a\"}\n{\"id\":\"b\",\"amount\":1500}\n{\"id\":\"c\",\"tip\":1}\n";
    topic
        .run(&format!("produce --input - --bare --format avro --schema {writer}"))
        .input(input)
        .exits(1)
        .says("line 3");
    let read = bodies(&topic, &format!("--format avro --schema {writer} --reader-schema {reader}"));
    assert_eq!(read, [json!({"id": "a"}), json!({"id": "b", "total": 1500})]);
}

#[test]
fn schema_files_may_name_others() {
    let (_broker, brokers) = embedded();
    let customer = json!({"name": "Ann", "country": "FR"});
    for options in [
        format!("--format avro --schema {SCHEMAS}/country.avsc --schema {SCHEMAS}/customer.avsc"),
        format!("--format protobuf --schema {SCHEMAS}/shop/customer.proto --proto-message .shop.Customer"),
    ] {
        let topic = Topic::new(&brokers, 1);
        topic.run(&format!("produce --input - --bare {options}")).input(customer.to_string()).exits(0);
        assert_eq!(bodies(&topic, &options), std::slice::from_ref(&customer));
    }
    let first = format!("produce --input - --bare --format protobuf --schema {SCHEMAS}/shop/order.proto");
    Topic::new(&brokers, 1).run(&first).input(r#"{"id": 1}"#).exits(1).says("as a shop.Receipt: unknown field `id`");
    let alone = Topic::new(&brokers, 1).run(&format!("consume --format avro --schema {SCHEMAS}/customer.avsc"));
    alone.exits(2).says("the type 'shop.Country' is not defined before it is used");
}

#[test]
fn other_values_get_one_hint_under_the_default_format_and_auto_tells_them_apart() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 1);
    let input = [json!({"value": "{\"a\":1}"}), json!({"value": "[2]"}), json!({"value": "plain text"})];
    topic.run("produce --input -").input(json!(input).to_string()).exits(0);
    let assumed = topic.run("consume --until-end").exits(0);
    assert_eq!(assumed.stderr.matches("--format json").count(), 1, "{}", assumed.stderr);
    assert!(!assumed.stdout.contains("error"), "{}", assumed.stdout);

    topic.run("produce --input -").input(r#"{"body": {"priority": 3, "timestamp": 0}}"#).exits(0);
    let own = json!({"id": "", "timestamp": 0, "priority": 3, "metadata": {}, "content": ""});
    assert_eq!(bodies(&topic, "--format auto"), [json!({"a": 1}), json!([2]), Value::Null, own]);
}
