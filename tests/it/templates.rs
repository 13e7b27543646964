//! Records from templates and schemas. serde_json, apache-avro and prost-reflect read what the engine wrote.

use std::collections::BTreeSet;
use std::fs;
use std::time::UNIX_EPOCH;

use apache_avro::types::Value as Avro;
use oms_engine::EmbeddedBroker;
use protox::prost_reflect::{DynamicMessage, Value as Proto};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Finished, Topic, embedded, engine, one_core};

const AVRO: &str = r#"{"type": "record", "name": "Order", "fields": [
  {"name": "id", "type": "long"},
  {"name": "count", "type": "int"},
  {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID", "GONE"]}},
  {"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 3}},
  {"name": "fee", "type": {"type": "fixed", "name": "Fee", "size": 4, "logicalType": "decimal", "precision": 4, "scale": 2}},
  {"name": "exact", "type": {"type": "bytes", "logicalType": "big-decimal"}},
  {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
  {"name": "day", "type": {"type": "int", "logicalType": "date"}},
  {"name": "trace", "type": {"type": "string", "logicalType": "uuid"}},
  {"name": "token", "type": {"type": "fixed", "name": "Token", "size": 16, "logicalType": "uuid"}},
  {"name": "seal", "type": {"type": "fixed", "name": "Seal", "size": 3}},
  {"name": "note", "type": ["null", "string", "long"]},
  {"name": "ratio", "type": "float"},
  {"name": "is_new", "type": "boolean"},
  {"name": "counts", "type": {"type": "map", "values": "double"}},
  {"name": "lines", "type": {"type": "array", "items": {"type": "record", "name": "Line", "fields": [
    {"name": "sku", "type": "string"}, {"name": "blob", "type": "bytes"}]}}},
  {"name": "parent", "type": ["null", "Order"]}
]}"#;

const PROTO: &str = r#"syntax = "proto3";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
message Order {
  enum State { NEW = 0; PAID = 1; GONE = -7; }
  message Line { string sku = 1; sint32 change = 2; bytes blob = 3; }
  uint64 id = 1;
  int32 debt = 2;
  State state = 3;
  repeated Line lines = 4;
  repeated sfixed32 marks = 5;
  map<int32, string> names = 6;
  google.protobuf.Timestamp at = 7;
  google.protobuf.DoubleValue price = 8;
  oneof payment { string card = 9; fixed64 account = 10; }
  optional bool is_new = 11;
  Order parent = 300;
}"#;

struct Rig {
    _broker: EmbeddedBroker,
    brokers: String,
    folder: TempDir,
}

#[derive(Debug, PartialEq)]
struct Record {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Value,
}

impl Rig {
    fn new() -> Self {
        let (_broker, brokers) = embedded();
        Self { _broker, brokers, folder: TempDir::new().unwrap() }
    }

    fn file(&self, name: &str, text: impl ToString) -> String {
        let path = self.folder.path().join(name);
        fs::write(&path, text.to_string()).unwrap();
        path.display().to_string()
    }

    /// The option for a template with these entries.
    fn template(&self, mut entries: Value) -> String {
        entries["version"] = json!(1);
        format!("--template {}", self.file("template.json", entries))
    }

    /// The records of a seeded load, with their timestamps.
    fn timed(&self, count: usize, options: &str) -> Vec<(Record, i64)> {
        let topic = Topic::new(&self.brokers, 1);
        topic.run(&format!("produce --num-records {count} --throughput -1 --seed 1 {options}")).exits(0);
        let records = read(&topic);
        assert_eq!(records.len(), count);
        records
    }

    fn records(&self, count: usize, options: &str) -> Vec<Record> {
        self.timed(count, options).into_iter().map(|(record, _)| record).collect()
    }

    /// Asserts that it is refused before its topic is created.
    #[track_caller]
    fn refused(&self, options: &str) -> Finished {
        let brokers = &self.brokers;
        let run = engine(&format!("produce -b {brokers} -t never --create-topics --num-records 1 {options}")).exits(2);
        assert!(!crate::support::admin::topic_names(brokers).contains(&"never".to_owned()));
        run
    }
}

impl Record {
    fn json(&self) -> Value {
        serde_json::from_slice(self.value.as_ref().unwrap()).unwrap()
    }

    fn key_text(&self) -> &str {
        str::from_utf8(self.key.as_ref().unwrap()).unwrap()
    }
}

fn read(topic: &Topic) -> Vec<(Record, i64)> {
    let record = |line: Value| {
        let bytes = |name: &str| {
            let decoded = line[format!("{name}_hex")].as_str().map(|digits| hex::decode(digits).unwrap());
            decoded.or(line[name].as_str().map(Vec::from))
        };
        let record = Record { key: bytes("key"), value: bytes("value"), headers: line["headers"].clone() };
        (record, line["timestamp"].as_i64().unwrap())
    };
    topic.run("consume --until-end --format raw").exits(0).lines().into_iter().map(record).collect()
}

/// The distinct values of a field, as JSON.
fn distinct(documents: &[Value], field: &str) -> Vec<String> {
    Vec::from_iter(BTreeSet::from_iter(documents.iter().map(|document| document[field].to_string())))
}

fn millis(text: &Value) -> i64 {
    humantime::parse_rfc3339(text.as_str().unwrap()).unwrap().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

fn avro(schema: &apache_avro::Schema, mut bytes: &[u8]) -> Avro {
    let reader = apache_avro::reader::datum::GenericDatumReader::builder(schema).build().unwrap();
    let value = reader.read_value(&mut bytes).unwrap();
    assert!(bytes.is_empty());
    value
}

fn field<'a>(record: &'a Avro, name: &str) -> &'a Avro {
    let Avro::Record(fields) = record else { panic!("{record:?}") };
    &fields.iter().find(|(known, _)| known == name).unwrap().1
}

fn unscaled(decimal: &Avro) -> i64 {
    let Avro::Decimal(decimal) = decimal else { panic!("{decimal:?}") };
    num_bigint::BigInt::from_signed_bytes_be(&Vec::try_from(decimal).unwrap()).try_into().unwrap()
}

fn messages(rig: &Rig, count: usize, template: &str) -> Vec<(DynamicMessage, Record, i64)> {
    let path = rig.file("order.proto", PROTO);
    let mut compiler = protox::Compiler::new([rig.folder.path()]).unwrap();
    let order = compiler.open_file(&path).unwrap().descriptor_pool().get_message_by_name("Order").unwrap();
    let decode = |(record, timestamp): (Record, i64)| {
        let message = DynamicMessage::decode(order.clone(), record.value.as_deref().unwrap()).unwrap();
        assert_eq!(message.unknown_fields().count(), 0);
        (message, record, timestamp)
    };
    rig.timed(count, &format!("--format protobuf --schema {path} {template}")).into_iter().map(decode).collect()
}

fn get(message: &DynamicMessage, path: &str) -> Proto {
    let whole = Proto::Message(message.clone());
    path.split('.').fold(whole, |outer, name| outer.as_message().unwrap().get_field_by_name(name).unwrap().into_owned())
}

#[test]
fn placeholders_give_all_of_their_range_and_nothing_else() {
    let rig = Rig::new();
    let template = rig.template(json!({"value": {
        "number": "{{counter 7}}",
        "int": "{{int -1..1}}",
        "decimal": "{{decimal -0.02..0.01}}",
        "padded": "{{int 009..10}}",
        "quoted": "{{quoted int 1..2}}",
        "bool": "{{ bool }}",
        "status": "{{choice 200, 404}}",
        "word": "<{{choice a\"b, ü\\}}>",
        "any": {"$choice": [null, [1], {"a": true}, "never"], "weights": [1, 1, 1, 0]},
        "items": {"$repeat": "0..2", "item": "{{int 1..2}}"},
        "$$ref": "{{{{x}} {{{int 1..1}}}",
        "uuid": "{{uuid}}",
        "text": "{{text 0..40}}",
        "hex": "{{hex 5}}",
    }}));
    let documents = Vec::from_iter(rig.records(500, &template).iter().map(Record::json));
    assert!(documents.iter().map(|document| document["number"].as_u64().unwrap()).eq(7..507));
    for (field, values) in [
        ("int", "-1 0 1"),
        ("decimal", "-0.01 -0.02 0.0 0.01"),
        ("padded", r#""009" "010""#),
        ("quoted", r#""1" "2""#),
        ("bool", "false true"),
        ("status", "200 404"),
        ("word", r#""<a\"b>" "<ü\\>""#),
        ("any", r#"[1] null {"a":true}"#),
        ("items", "[1,1] [1,2] [1] [2,1] [2,2] [2] []"),
        ("$ref", r#""{{x}} {1}""#),
    ] {
        assert_eq!(distinct(&documents, field).join(" "), values);
    }
    let texts = |field: &'static str| documents.iter().map(move |document| document[field].as_str().unwrap());
    let alphabet = |field| String::from_iter(BTreeSet::from_iter(texts(field).flat_map(str::chars)));
    assert_eq!([alphabet("text"), alphabet("hex")], ["abcdefghijklmnopqrstuvwxyz", "0123456789abcdef"]);
    assert_eq!(BTreeSet::from_iter(texts("text").map(str::len)), BTreeSet::from_iter(0..=40));
    assert!(texts("hex").all(|text| text.len() == 5));
    assert!(texts("uuid").all(|text| uuid::Uuid::parse_str(text).unwrap().get_version_num() == 4));
    assert_eq!(distinct(&documents, "uuid").len(), 500);
}

#[test]
fn weights_and_zipf_set_how_often_a_value_comes_and_fields_are_independent() {
    let rig = Rig::new();
    let value = json!({"a": "{{choice x=7, y=2, z=1}}", "b": "{{bool 0.25}}", "c": "{{zipf 11..60 2}}"});
    let documents = Vec::from_iter(rig.records(4_000, &rig.template(json!({"value": value}))).iter().map(Record::json));
    let assert_share = |wanted: Value, expected: f64| {
        let matches = |document: &&Value| wanted.as_object().unwrap().iter().all(|(name, it)| document[name] == *it);
        let share = documents.iter().filter(matches).count() as f64 / 4_000.0;
        assert!((share - expected).abs() < 0.03, "{wanted} has a share of {share}");
    };
    assert_share(json!({"a": "x"}), 0.7);
    assert_share(json!({"a": "z"}), 0.1);
    assert_share(json!({"a": "x", "b": true}), 0.7 * 0.25);
    assert_share(json!({"c": 11}), 0.615);
    assert_share(json!({"c": 12}), 0.615 / 4.0);
}

#[test]
fn times_are_the_records_own() {
    let rig = Rig::new();
    let template = rig.template(json!({"value": {
        "text": "{{time}}", "date": "{{time date}}", "seconds": "{{time seconds}}", "micros": "{{time micros}}",
        "nanos": "{{time nanos}}", "tomorrow": "{{time millis 1d}}", "earlier": "{{time -2h..-1h}}",
    }}));
    let mut offsets = BTreeSet::new();
    for (record, timestamp) in rig.timed(50, &template) {
        let times = record.json();
        let number = |field: &str| times[field].as_i64().unwrap();
        let all = [millis(&times["text"]), number("micros") / 1_000, number("nanos") / 1_000_000];
        assert_eq!(all, [timestamp; 3]);
        assert_eq!([number("seconds"), number("tomorrow")], [timestamp / 1_000, timestamp + 86_400_000]);
        assert_eq!(times["date"], times["text"].as_str().unwrap()[..10]);
        offsets.insert(timestamp - millis(&times["earlier"]));
    }
    assert!(offsets.len() > 40 && offsets.iter().all(|offset| (3_600_000..=7_200_000).contains(offset)));
}

#[test]
fn keys_headers_and_other_fields_repeat_a_field() {
    let rig = Rig::new();
    let template = rig.template(json!({
        "key": "{{field customer.id}}",
        "headers": {"about": "{{field tags.1}}/{{field id}}", "none": null, "whole": "{{field customer}}"},
        "value": {
            "id": "{{uuid}}",
            "customer": {"id": "c\"{{zipf 1..1000}}", "cards": {"$repeat": 2, "item": "{{hex 8}}"}},
            "tags": ["{{text 4}}", "{{choice a, b, c}}"],
            "lines": {"$repeat": 2, "item": {"order": "{{field id}}", "id": "{{uuid}}"}},
        },
    }));
    for record in rig.records(100, &template) {
        let order = record.json();
        assert_eq!(order["customer"]["id"], record.key_text());
        let about = format!("{}/{}", order["tags"][1].as_str().unwrap(), order["id"].as_str().unwrap());
        assert_eq!(record.headers[0], json!({"name": "about", "value": about}));
        assert_eq!(record.headers[1], json!({"name": "none", "value": null}));
        assert_eq!(record.headers[2]["value"].as_str().unwrap().parse::<Value>().unwrap(), order["customer"]);
        assert_eq!([&order["lines"][0]["order"], &order["lines"][1]["order"]], [&order["id"]; 2]);
        assert_ne!(order["lines"][0]["id"], order["lines"][1]["id"]);
    }
}

#[test]
fn a_raw_value_is_text_a_null_is_a_tombstone_and_keys_may_come_from_the_option() {
    let rig = Rig::new();
    let template = rig.template(json!({"value": {"$choice": ["a;\"{{int 1..1}}\"", null]}}));
    let records = rig.records(100, &format!("{template} --format raw --keys 2"));
    let values = BTreeSet::from_iter(records.iter().map(|record| record.value.as_deref()));
    assert_eq!(Vec::from_iter(values), [None, Some(&b"a;\"1\""[..])]);
    assert_eq!(Vec::from_iter(BTreeSet::from_iter(records.iter().map(Record::key_text))), ["key-0", "key-1"]);
}

#[test]
fn a_seed_gives_the_same_records_though_some_are_refused_at_first() {
    let rig = Rig::new();
    let template = rig.template(json!({"key": "{{uuid}}", "value": ["{{counter}}", "{{text 0..4000}}"]}));
    let topic = Topic::new(&rig.brokers, 1);
    let cramped = "--throughput -1 -X buffer.memory=131072 -X batch.size=8192";
    let run = topic.run(&format!("produce --num-records 400 --seed 1 {template} {cramped}")).exits(0);
    assert!(run.count("pool_waits") > 0);
    let records = rig.records(400, &template);
    assert!(read(&topic).iter().map(|(record, _)| record).eq(&records));

    let other = Topic::new(&rig.brokers, 1);
    other.run(&format!("produce --num-records 1 --seed 2 {template}")).exits(0);
    assert_ne!(read(&other)[0].0.key, records[0].key);
}

#[test]
fn the_counters_of_several_shards_never_meet() {
    let rig = Rig::new();
    let topic = Topic::new(&rig.brokers, 2);
    let template = rig.template(json!({"value": "{{counter}}"}));
    topic.run(&format!("produce --num-records 100 --shards-per-core 3 {template}")).exits(0);
    let mut numbers = Vec::from_iter(read(&topic).iter().map(|(record, _)| record.json().as_u64().unwrap()));
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..100));
}

#[test]
fn capacity_takes_a_template() {
    let rig = Rig::new();
    let topic = Topic::new(&rig.brokers, 1);
    let template = rig.template(json!({"value": {"n": "{{counter}}"}}));
    let trial = "--slo p50<100s --throughput 100 --max-throughput 100 --warmup 0s --duration 500ms";
    // A busy machine may miss the schedule, which changes the verdict and not the records.
    engine(&format!("capacity -b {} -t {topic} {} {trial} {template}", rig.brokers, one_core())).finish();
    assert_eq!(read(&topic)[0].0.json(), json!({"n": 0}));
}

#[test]
fn avro_is_drawn_from_its_schema() {
    let rig = Rig::new();
    let schema = apache_avro::Schema::parse_str(AVRO).unwrap();
    let mut states = BTreeSet::new();
    let mut branches = BTreeSet::new();
    for (record, timestamp) in rig.timed(200, &format!("--format avro --schema {}", rig.file("a.avsc", AVRO))) {
        let order = avro(&schema, &record.value.unwrap());
        assert!(matches!(field(&order, "at"), Avro::TimestampMicros(micros) if micros / 1_000 == timestamp));
        assert_eq!(field(&order, "day"), &Avro::Date((timestamp / 86_400_000) as i32));
        assert!(matches!(field(&order, "trace"), Avro::Uuid(_)));
        assert!((0..1_000_000).contains(&unscaled(field(&order, "total"))));
        assert!((0..10_000).contains(&unscaled(field(&order, "fee"))));
        assert!(matches!(field(&order, "lines"), Avro::Array(lines) if (1..=3).contains(&lines.len())));
        assert_eq!(field(&order, "parent"), &Avro::Union(0, Avro::Null.into()));
        let (Avro::Enum(state, _), Avro::Union(branch, _)) = (field(&order, "state"), field(&order, "note")) else {
            panic!("{order:?}")
        };
        states.insert(*state);
        branches.insert(*branch);
    }
    assert_eq!([states.len(), branches.len()], [3, 3]);
}

#[test]
fn a_templates_fields_override_those_of_an_avro_schema() {
    let rig = Rig::new();
    let template = rig.template(json!({
        "key": "{{field count}}",
        "headers": {"token": "{{field token}}", "total": "{{field total}}"},
        "value": {
            "id": "{{counter}}", "count": "{{int -500..500}}", "state": "{{choice PAID}}",
            "total": "{{decimal -300.00..300.00}}", "fee": "{{decimal -0.01..-0.01}}", "exact": "{{decimal 1.5..1.5}}",
            "at": "{{time 1h}}", "token": "{{uuid}}", "seal": {"hex": "00ff00"}, "note": "{{int 5..5}}",
            "ratio": "{{decimal 0.25..0.25}}", "counts": {"a": 1.5},
            "lines": {"$repeat": "0..3", "item": {"sku": "{{text 50..200}}"}},
            "parent": {"id": 9, "lines": [], "note": "n{{int 1..1}}"},
        },
    }));
    let schemas = format!("--schema {} --key-schema {}", rig.file("a.avsc", AVRO), rig.file("k.avsc", "\"int\""));
    let schema = apache_avro::Schema::parse_str(AVRO).unwrap();
    let records = rig.timed(200, &format!("--format avro --key-format avro {schemas} {template}"));
    for (number, (record, timestamp)) in records.into_iter().enumerate() {
        let order = avro(&schema, &record.value.unwrap());
        let header = |index: usize| record.headers[index]["value"].as_str().unwrap();
        for (name, expected) in [
            ("id", Avro::Long(number as i64)),
            ("count", avro(&apache_avro::Schema::Int, &record.key.unwrap())),
            ("state", Avro::Enum(1, "PAID".into())),
            ("exact", Avro::BigDecimal("1.5".parse().unwrap())),
            ("token", Avro::Uuid(header(0).parse().unwrap())),
            ("seal", Avro::Fixed(3, vec![0, 0xff, 0])),
            ("note", Avro::Union(2, Avro::Long(5).into())),
            ("ratio", Avro::Float(0.25)),
            ("counts", Avro::Map([("a".into(), Avro::Double(1.5))].into())),
        ] {
            assert_eq!(field(&order, name), &expected);
        }
        assert_eq!(unscaled(field(&order, "total")), 10 * header(1).replace('.', "").parse::<i64>().unwrap());
        assert_eq!(unscaled(field(&order, "fee")), -1);
        assert!(matches!(field(&order, "at"), Avro::TimestampMicros(at) if at / 1_000 == timestamp + 3_600_000));
        let Avro::Union(1, parent) = field(&order, "parent") else { panic!("{order:?}") };
        assert_eq!(field(parent, "lines"), &Avro::Array(Vec::new()));
        assert_eq!(field(parent, "note"), &Avro::Union(1, Avro::String("n1".into()).into()));
    }
}

#[test]
fn protobuf_is_drawn_from_its_schema() {
    let mut states = BTreeSet::new();
    let mut payments = BTreeSet::new();
    for (order, _, timestamp) in messages(&Rig::new(), 200, "") {
        assert_eq!(get(&order, "at.seconds"), Proto::I64(timestamp / 1_000));
        assert_eq!(i64::from(get(&order, "at.nanos").as_i32().unwrap()) / 1_000_000, timestamp % 1_000);
        assert!((0.0..1_000.0).contains(&get(&order, "price.value").as_f64().unwrap()));
        assert!(["lines", "marks"].iter().all(|list| (1..=3).contains(&get(&order, list).as_list().unwrap().len())));
        assert_eq!(get(&order, "names").as_map().unwrap().len(), 2);
        assert!(order.has_field_by_name("is_new") && !order.has_field_by_name("parent"));
        states.insert(get(&order, "state").as_enum_number().unwrap());
        payments.insert(["card", "account"].map(|name| order.has_field_by_name(name)));
    }
    assert_eq!(Vec::from_iter(states), [-7, 0, 1]);
    assert_eq!(Vec::from_iter(payments), [[false, true], [true, false]]);
}

#[test]
fn a_templates_fields_override_those_of_a_protobuf_schema() {
    let rig = Rig::new();
    let template = rig.template(json!({
        "key": "{{field lines.0.sku}} {{field debt}} {{field price}}",
        "value": {
            "id": "{{counter}}", "debt": "{{int -9..9}}", "state": "GONE", "price": "{{decimal 0.01..9.99}}",
            "lines": [{"sku": "{{text 1..20000}}", "change": "{{int -3..-3}}"}],
            "marks": {"$repeat": 40, "item": "{{int -2..-2}}"}, "names": {"-4": "n{{int 1..1}}"},
            "at": "{{time -1d}}", "account": "{{int 8..8}}", "isNew": null, "parent": {"card": "visa"},
        },
    }));
    for (number, (order, record, timestamp)) in messages(&rig, 100, &template).into_iter().enumerate() {
        let [sku, debt, price] = Vec::from_iter(record.key_text().split(' '))[..] else { panic!("{record:?}") };
        let name = (protox::prost_reflect::MapKey::I32(-4), Proto::String("n1".into()));
        for (path, expected) in [
            ("id", Proto::U64(number as u64)),
            ("debt", Proto::I32(debt.parse().unwrap())),
            ("state", Proto::EnumNumber(-7)),
            ("price.value", Proto::F64(price.parse().unwrap())),
            ("marks", Proto::List(vec![Proto::I32(-2); 40])),
            ("names", Proto::Map([name].into())),
            ("at.seconds", Proto::I64(timestamp / 1_000 - 86_400)),
            ("account", Proto::U64(8)),
            ("parent.card", Proto::String("visa".into())),
        ] {
            assert_eq!(get(&order, path), expected);
        }
        let lines = get(&order, "lines");
        let line = lines.as_list().unwrap()[0].as_message().unwrap();
        assert_eq!([get(line, "sku"), get(line, "change")], [Proto::String(sku.into()), Proto::I32(-3)]);
        assert!(!order.has_field_by_name("is_new"));
    }
}

#[test]
fn a_mistake_is_shown_with_its_line_and_its_remedy() {
    let rig = Rig::new();
    let avro = format!("--format avro --schema {}", rig.file("a.avsc", AVRO));
    let protobuf = format!("--format protobuf --schema {}", rig.file("a.proto", PROTO));
    for (options, member, cause, remedy) in [
        ("", r#""a": {{counter}}"#, "it is not JSON", "placeholders inside quotes"),
        ("", r#""a": "{{countr}}""#, "in `value.a`: there is no placeholder `countr`", "Write `counter`"),
        ("", r#""a": "{{int 9..1}}""#, "{{int 9..1}} cannot be read", "the lower bound first"),
        ("", r#""a": "{{choice a=1, b}}""#, "cannot be read", "a weight for each"),
        ("", r#""a": "{{uuid""#, "is not closed", "End it with }}"),
        ("", r#""a": "{{field b}}""#, "has no field `b`", "Name a field"),
        ("", r#""a": "{{field a}}""#, "nested more than 32 deep", "refer to itself"),
        ("", r#""a": 1, "a": 2"#, "`a` is given twice", "Leave one out"),
        ("", r#""a": {"$choise": [1]}"#, "there is no `$choise`", "Write $choice"),
        ("", r#""a": {"$choice": [1, 2], "weights": [1]}"#, "for each option", "\"weights\": [9, 1]"),
        ("", r#""a": {"$repeat": 2, "items": 1}"#, "no entry `items`", "Write `item`"),
        (&avro, r#""cuont": 1"#, "there is no field `cuont`", "Write `count`"),
        (&avro, r#""count": "{{int 0..3000000000}}""#, "to 3000000000 does not fit the type int", "Give what"),
        (&avro, r#""fee": "{{decimal 0.001..1}}""#, "3 places does not fit the type decimal(4, 2)", "Give what"),
        (&avro, r#""state": "{{choice NEW, OLD}}""#, "'OLD' is not one of NEW, PAID, GONE", "Give what"),
        (&avro, r#""parent": {"id": "{{uuid}}"}"#, "in `value.parent.id`: a UUID does not fit", "Give what"),
        (&protobuf, r#""id": "{{int -1..1}}""#, "does not fit the type uint64", "Give what"),
        (&protobuf, r#""card": "a", "account": 1"#, "of one oneof", "Leave one out"),
    ] {
        let path = rig.file("t.json", format!("\u{feff}{{\"version\": 1,\r\n\"value\": {{\r\n{member}\r\n}}}}"));
        let run = rig.refused(&format!("--template {path} {options}"));
        run.says(&format!("line 3 of the template '{path}'")).says(cause).says(remedy);
    }
}

#[test]
fn what_is_too_large_or_contradictory_is_refused() {
    let rig = Rig::new();
    let doubling = (0..15).map(|at| (format!("f{at}"), json!(format!("{{{{field f{}}}}}", at + 1).repeat(8))));
    let doubling = Value::from_iter(doubling.chain([("f15".into(), json!(1))]));
    let endless = r#"{"type": "record", "name": "A", "fields": [{"name": "a", "type": "A"}]}"#;
    let endless = format!("--format avro --schema {}", rig.file("a.avsc", endless));
    for (entries, options, complaint) in [
        (json!({"value": {"$repeat": 1000, "item": "{{text 20000}}"}}), "", "larger than 16 MiB"),
        (json!({"value": "x".repeat(1 << 20)}), "", "larger than 1 MiB"),
        (json!({"value": doubling}), "", "too many values"),
        (json!({}), &endless, "nested more than 32 deep"),
        (json!({}), "", "it has no `value`"),
        (json!({"vaule": 1}), "", "Write `value`"),
        (json!({"value": 1, "key": "k"}), "--keys 5", "Leave out --keys"),
        (json!({"value": 1}), "--format oms", "no messages of the oms format"),
        (json!({"value": 1}), "--record-size 5", "cannot be used with"),
        (json!({"value": 1}), "--subject s", "has no subjects"),
    ] {
        rig.refused(&format!("{} {options}", rig.template(entries))).says(complaint);
    }
    rig.refused(&format!("--template {}", rig.file("t.json", r#"{"id": 1}"#))).says("it has no `version`");
    rig.refused(&format!("--template {}", rig.file("t.json", r#"{"version": 2}"#))).says("only templates of version 1");
    rig.refused(&format!("{endless} --record-size 5")).says("do not act on values in a schema");
    rig.refused("--register-schema").says("Give --format registry");
    engine(&rig.template(json!({"value": 1}))).exits(2).says("Give --template to produce");
}

#[test]
fn the_manuals_example_and_the_benchmarks_template_work() {
    let rig = Rig::new();
    let example = include_str!("../../docs/templates.md").split("```json").nth(1).unwrap().split("```").next().unwrap();
    let record = &rig.records(1, &format!("--template {}", rig.file("t.json", example)))[0];
    assert_eq!(record.json()["customer"]["id"], record.key_text());

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/common/order-template.json");
    let records = rig.records(200, &format!("--template {path}"));
    let mean_bytes = records.iter().map(|record| record.value.as_ref().unwrap().len()).sum::<usize>() / 200;
    assert!((970..1_080).contains(&mean_bytes), "{mean_bytes}");
}
