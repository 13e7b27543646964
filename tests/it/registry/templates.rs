//! Generated records in a registry's schemas.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::fake::Registry;
use super::{column, counter, counter_schema};
use crate::support::{Topic, embedded};

/// The option for a template of this value.
fn template(folder: &TempDir, value: Value) -> String {
    let path = folder.path().join("template.json");
    fs::write(&path, json!({"version": 1, "value": value}).to_string()).unwrap();
    format!("--template {}", path.display())
}

#[test]
#[ignore = "needs Go and Python"]
fn generated_records_carry_the_id_of_their_subjects_schema() {
    let (_broker, brokers) = embedded();
    let registry = Registry::start();
    let folder = TempDir::new().unwrap();
    let written = |options: &str| {
        let topic = Topic::new(&brokers, 1);
        topic.run(&format!("produce --num-records 2 {} {options}", registry.flags())).exits(0);
        topic.run("consume --until-end --format raw").exits(0)
    };
    let avro = registry.register_counter("A");
    let proto = "syntax = 'proto3'; message L {} message M { int32 n = 1; }";
    let protobuf = registry.register("p", json!({"schemaType": "PROTOBUF", "schema": proto}));
    let json = registry.register("j", json!({"schemaType": "JSON", "schema": r#"{"required": ["n"]}"#}));

    let counted = template(&folder, json!({"n": "{{counter 1}}"}));
    let values = |options: &str| column(&written(&format!("{counted} {options}")), "value_hex");
    assert_eq!(values("--subject A"), [counter(avro, 1), counter(avro, 2)]);
    assert_eq!(values("--subject p --proto-message M")[1], format!("00{protobuf:08x}02020802"));
    assert_eq!(values("--subject j")[1], format!("00{json:08x}{}", hex::encode(r#"{"n":2}"#)));

    let in_header = &written(&format!("{counted} --subject A --schema-id-in-header")).lines()[0];
    assert_eq!(in_header["value_hex"], "02");
    assert_eq!(in_header["headers"][0]["name"], "__value_schema_id");

    let drawn = &written("--subject A --key-format registry --key-subject A").lines()[0];
    for part in ["key_hex", "value_hex"] {
        assert!(drawn[part].as_str().unwrap().starts_with(&format!("00{avro:08x}")), "{drawn}");
    }
}

#[test]
#[ignore = "needs Go and Python"]
fn a_template_that_does_not_fit_registers_and_sends_nothing() {
    let (_broker, brokers) = embedded();
    let registry = Registry::start();
    let folder = TempDir::new().unwrap();
    let topic = Topic::new(&brokers, 1);
    let produce = |options: &str| topic.run(&format!("produce --num-records 1 {} {options}", registry.flags()));
    let schema = folder.path().join("a.avsc");
    fs::write(&schema, counter_schema("A")).unwrap();
    let register = format!("--schema {} --register-schema", schema.display());

    let unfit = template(&folder, json!({"m": 1}));
    produce(&format!("{register} {unfit}")).exits(2).says("there is no field `m`");
    assert_eq!(registry.requests("POST"), 0);
    registry.register("j", json!({"schemaType": "JSON", "schema": r#"{"required": ["n"]}"#}));
    produce(&format!("--subject j {unfit}")).exits(2).says("does not follow its JSON Schema");
    produce("--subject j").exits(2).says("nothing is drawn from a JSON Schema");
    assert_eq!(topic.size(), 0);

    produce(&register).exits(0);
    let printed = topic.run(&format!("consume --until-end {}", registry.flags())).exits(0);
    assert!(printed.lines()[0]["body"]["n"].is_i64(), "{}", printed.stdout);
}
