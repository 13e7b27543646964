//! A program writes with `Serializer`, routes with a `Topology` and reads with a `Consumer`.

use oms_engine::{Config, Consumer, ErrorKind, Field, Format, Producer, Record, Schemas, Serializer, Topology};

use super::counter_schema;
use super::fake::Registry;
use crate::support::{PATIENCE, Topic, embedded, wait_until};

fn config(brokers: &str, registry: &Registry) -> Config {
    Config::new(brokers)
        .unwrap()
        .set("stall.timeout.ms", "120000")
        .unwrap()
        .set("schema.registry.url", &registry.url)
        .unwrap()
}

#[test]
#[ignore = "needs Go and Python"]
fn a_program_writes_routes_and_reads_keys_and_values_through_an_outage() {
    let (_broker, brokers) = embedded();
    let mut registry = Registry::start();
    let config = config(&brokers, &registry);
    let input = Topic::routed(&brokers, 1);
    let key_schema =
        Schemas::new().protobuf("syntax = 'proto3'; message A {} message Key { string shop = 1; }", Some("Key"));
    let keys =
        Serializer::builder("keys").schemas(key_schema.unwrap()).register().id_in_header().connect(&config).unwrap();
    let values = Serializer::builder("values").schemas(Schemas::new().avro(&counter_schema("A")).unwrap());
    assert_eq!(values.clone().connect(&config).unwrap_err().kind(), ErrorKind::Input);
    let values = values.register().connect(&config).unwrap();
    assert_eq!(values.serialize(r#"{"n": 1.5}"#).unwrap_err().kind(), ErrorKind::Input);

    let producer = Producer::connect(&config).unwrap();
    let headers = [("__key_schema_id", keys.header().unwrap())];
    for (shop, n) in [("north", 1), ("south", 2), ("north", 3), ("north", 4)] {
        let key = keys.serialize(format!(r#"{{"shop": "{shop}"}}"#)).unwrap();
        let value = values.serialize(format!(r#"{{"n": {n}}}"#)).unwrap();
        producer.send(Record::new(&input.name, &value).key(&key).headers(&headers)).wait().unwrap();
    }
    producer.send(Record::new(&input.name, b"\0\0\0\x03\xe7\x02")).wait().unwrap();

    let north = &input.outputs[0].name;
    let router = Topology::source(&input.name, &input.name)
        .format(Format::Registry)
        .key_format(Format::Registry, Schemas::new())
        .filter(|message| message.field("n") != Some(Field::Integer(3)))
        .branch(|message| message.key_field("shop") == Some(Field::Text("north")), north)
        .sink(&input.outputs[2].name)
        .cores([core_affinity::get_core_ids().unwrap()[0].id])
        .until_end()
        .start(&config)
        .unwrap();
    router.finished().wait().unwrap();
    assert_eq!((router.progress().routed, router.progress().dead_lettered), (3, 1));

    registry.answer("503");
    let asked = registry.requests("GET");
    let consumer = Consumer::builder().topic(north).topic(&input.outputs[3].name).format(Format::Registry);
    let mut consumer = consumer.key_format(Format::Registry, Schemas::new()).connect(&config).unwrap();
    wait_until("the registry has failed several times", || {
        assert!(consumer.poll(std::time::Duration::ZERO).unwrap().is_none());
        registry.requests("GET") > asked + 3
    });
    registry.answer("up");
    let mut seen = Vec::new();
    while seen.len() < 3 {
        let mut batch = consumer.poll(PATIENCE).unwrap().unwrap();
        while let Some(message) = batch.next_message() {
            seen.push(match message {
                Ok(message) => format!("{:?} {}", message.key_field("shop").unwrap(), message.to_json().unwrap()),
                Err(error) => format!("unknown: {}", error.to_string().contains("does not know it")),
            });
        }
    }
    seen.sort();
    assert_eq!(seen, [r#"Text("north") {"n":1}"#, r#"Text("north") {"n":4}"#, "unknown: true"]);
}
