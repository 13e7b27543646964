//! What the commands make of a registry's records, and what they do to the registry.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::fake::Registry;
use super::{SOURCES, add, column, counter, counter_schema, json_lines, run};
use crate::support::{Topic, embedded};

#[test]
#[ignore = "needs Go and Python"]
fn rules_read_every_language_and_a_record_at_fault_is_a_dead_letter() {
    let (_broker, brokers) = embedded();
    let registry = Registry::start();
    let avro = registry.register_counter("A");
    let proto = "syntax = 'proto3'; message M { int32 n = 1; }";
    let protobuf = registry.register("p", json!({"schemaType": "PROTOBUF", "schema": proto}));
    let json = registry.register("j", json!({"schemaType": "JSON", "schema": "{}"}));
    let broken = registry.register("b", json!({"schemaType": "PROTOBUF", "schema": "message {"}));
    let topic = Topic::routed(&brokers, 1);
    let high =
        [counter(avro, 9), format!("00{protobuf:08x}000809"), format!("00{json:08x}{}", hex::encode("{\"n\":9}"))];
    let faulty = [
        (counter(999, 9), "schema 999, but the registry does not know it"),
        (counter(0, 9), "schema 0, but the registry does not know it"),
        (counter(-7, 9), "schema -7, but the registry does not know it"),
        (format!("01{}12", "ab".repeat(16)), "the registry does not know it"),
        (format!("00{broken:08x}000809"), "cannot be used"),
        (format!("00{protobuf:08x}02080809"), "names a message"),
        (format!("00{avro:08x}"), "does not follow its Avro schema"),
        (hex::encode("{\"n\":9}"), "it looks like JSON"),
    ];
    add(&topic, faulty.iter().map(|(value, _)| value.clone()).chain(high.clone()).chain([counter(avro, 1)]));
    topic.run("produce --format raw --input -").input("{\"value\":null}").exits(0);

    let options =
        format!("{} --route body.n==9:{{t}}.high --route body.n==1:drop --route default:{{t}}.low", registry.flags());
    let fates = column(&run(&topic, &format!("route --dry-run 20 {options}")).exits(0), "to");
    let to = |output: usize, count: usize| vec![json!(topic.outputs[output].name); count];
    assert_eq!(fates, [to(3, faulty.len()), to(0, 3), vec![Value::Null], to(2, 1)].concat());

    topic.run(&format!("route --until-end {options}")).exits(0);
    let held = |output: usize| topic.outputs[output].run("consume --until-end --format raw").exits(0);
    assert_eq!(column(&held(0), "value_hex"), high);
    let letters = held(3);
    assert_eq!(letters.lines().len(), faulty.len());
    for (letter, (_, cause)) in letters.stdout.lines().zip(&faulty) {
        assert!(letter.contains(cause), "{letter}");
    }
    let guessed = topic.run(&format!("consume --num-records 1 --format auto --schema-registry {}", registry.url));
    assert!(guessed.exits(0).stdout.contains(faulty[0].1));
    run(&topic, &format!("audit --group {{t}} {options}")).exits(0);
}

#[test]
#[ignore = "needs Go and Python"]
fn nothing_is_registered_without_the_flag() {
    let (_broker, brokers) = embedded();
    let registry = Registry::start();
    let topic = Topic::new(&brokers, 1);
    let folder = TempDir::new().unwrap();
    let schema = folder.path().join("a.avsc");
    fs::write(&schema, counter_schema("A")).unwrap();
    let produce = |options: &str| {
        topic.run(&format!("produce --input - --bare {} {options}", registry.flags())).input("{\"n\":1}").finish()
    };
    let with_file = format!("--schema {}", schema.display());
    for options in ["", "--subject other", &with_file] {
        assert_ne!(produce(options).says("--register-schema").code, Some(0));
    }
    let incomplete = format!("--schema {SOURCES}/schemas/order.json --register-schema");
    assert_eq!(produce(&incomplete).says("customer.json").code, Some(2));
    assert_eq!((registry.requests(&format!("POST /subjects/{topic}-value/")), topic.size()), (0, 0));

    for options in [&format!("{with_file} --register-schema"), &with_file, ""] {
        assert_eq!(produce(options).code, Some(0));
    }
    assert_eq!((registry.requests(&format!("POST /subjects/{topic}-value/")), topic.size()), (1, 3));
}

#[test]
#[ignore = "needs Go and Python"]
fn a_copy_is_exact_unless_a_subject_gives_it_the_ids_of_another_registry() {
    let (_broker, brokers) = embedded();
    let (old, new) = (Registry::start(), Registry::start());
    new.register_counter("Other");
    let [old_id, new_id] = [&old, &new].map(|registry| registry.register_counter("A"));
    let [source, copy] = [(); 2].map(|()| Topic::new(&brokers, 1));
    let in_header =
        json!({"headers": [{"name": "__value_schema_id", "value_hex": &counter(old_id, 0)[..10]}], "value_hex": "04"});
    let lines = [json!({"value_hex": counter(old_id, 1)}), in_header, json!({"value": null})];
    source.run("produce --format raw --input -").input(json_lines(lines)).exits(0);
    let printed = source.run(&format!("consume --until-end {}", old.flags())).exits(0);

    copy.run(&format!("produce --input - {}", old.flags())).input(&printed.stdout).exits(0);
    copy.run(&format!("produce --input - {} --subject A", new.flags())).input(&printed.stdout).exits(0);
    let copied = copy.run("consume --until-end --format raw").exits(0);
    let rewritten = vec![json!(counter(new_id, 1)), json!(counter(new_id, 2)), Value::Null];
    assert_eq!(column(&copied, "value_hex"), [column(&printed, "value_hex"), rewritten].concat());
    assert_eq!(column(&copied, "headers"), [column(&printed, "headers"), vec![json!([]); 3]].concat());
}

#[test]
#[ignore = "needs Go and Python"]
fn json_is_held_to_its_schema_and_an_array_of_objects_is_a_list_of_records() {
    let (_broker, brokers) = embedded();
    let registry = Registry::start();
    let topic = Topic::new(&brokers, 1);
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    registry.register(&format!("{topic}-value"), json!({"schemaType": "JSON", "schema": schema.to_string()}));
    let produce = topic.run(&format!("produce --input - --bare {}", registry.flags()));
    produce.input(r#"[{"n": 1}, {"n": "two"}, {"n": 3}]"#).exits(1).says("does not follow its JSON Schema at '/n'");
    let read = topic.run(&format!("consume --until-end {}", registry.flags())).exits(0);
    assert_eq!(column(&read, "body"), [json!({"n": 1}), json!({"n": 3})]);
}

#[test]
#[ignore = "needs Go and Python"]
fn a_readers_schema_shows_every_version_alike_and_each_is_fetched_once() {
    let (_broker, brokers) = embedded();
    let registry = Registry::start();
    let topic = Topic::new(&brokers, 1);
    let ids = ["A", "B"].map(|name| registry.register_counter(name));
    add(&topic, (0..50).map(|n| counter(ids[n % 2], 5)));
    let fields = json!([{"name": "count", "aliases": ["n"], "type": "long"}, {"name": "unit", "type": "string", "default": "kg"}]);
    let folder = TempDir::new().unwrap();
    let reader = folder.path().join("reader.avsc");
    fs::write(&reader, json!({"type": "record", "name": "A", "aliases": ["B"], "fields": fields}).to_string()).unwrap();
    let read = topic.run(&format!("consume --until-end {} --reader-schema {}", registry.flags(), reader.display()));
    assert_eq!(column(&read.exits(0), "body"), vec![json!({"count": 5, "unit": "kg"}); 50]);
    assert_eq!(registry.requests("GET"), 2);
}
