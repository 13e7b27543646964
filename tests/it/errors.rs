//! What a program can learn from the library's errors.

use std::error::Error as _;
use std::io;

use oms_engine::admin::NewTopic;
use oms_engine::{Admin, Config, Consumer, ErrorKind, Producer, Record};
use oms_protocol::code::Code;

use crate::support::faults::Faults;
use crate::support::{Kafka, PATIENCE, Topic};

#[test]
#[ignore = "needs Apache Kafka"]
fn errors_carry_the_brokers_code_and_their_place() {
    let topic = Topic::configured(&Kafka::shared().bootstrap, 2, "cleanup.policy=compact");
    let config = Config::new(&topic.brokers).unwrap().set("stall.timeout.ms", "120000").unwrap();
    let producer = Producer::connect(&config).unwrap();

    let keyless = producer.send(Record::new(&topic.name, "v").partition(1)).wait().unwrap_err();
    assert_eq!(keyless.broker_code(), Some(Code::InvalidRecord.code()));
    assert_eq!((keyless.topic(), keyless.partition(), keyless.is_retriable()), (Some(&*topic.name), Some(1), false));

    let absent = format!("{topic}-absent");
    let unknown = producer.send(Record::new(&absent, "v")).wait().unwrap_err();
    assert_eq!((unknown.kind(), unknown.topic(), unknown.partition()), (ErrorKind::UnknownTopic, Some(&*absent), None));
    assert!(!unknown.remedy().contains("--"), "{unknown}");

    let existing = Admin::connect(&config).unwrap().create_topic(&NewTopic::new(&topic.name)).unwrap_err();
    assert_eq!(existing.broker_code(), Some(Code::TopicAlreadyExists.code()));

    producer.send(Record::new(&topic.name, "no message").key("k").partition(1)).wait().unwrap();
    let mut consumer = Consumer::builder().topic(&topic.name).connect(&config).unwrap();
    let undecodable = consumer.poll(PATIENCE).unwrap().unwrap().next_message().unwrap().map(drop).unwrap_err();
    assert_eq!((undecodable.partition(), undecodable.offset(), undecodable.broker_code()), (Some(1), Some(0), None));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_timeout_is_retriable_and_carries_the_last_answer() {
    let topic = Topic::new(&Kafka::shared().bootstrap, 1);
    let proxy = Faults::default().refuse_batches(Code::NotEnoughReplicas, |_| true).before(&topic.brokers);
    let config = Config::new(&proxy.address).unwrap().set("stall.timeout.ms", "120000").unwrap();
    let producer = Producer::connect(&config.set("delivery.timeout.ms", "10000").unwrap()).unwrap();
    let error = producer.send(Record::new(&topic.name, "v")).wait().unwrap_err();
    assert_eq!((error.kind(), error.is_retriable(), error.is_in_doubt()), (ErrorKind::TimedOut, true, false));
    assert_eq!((error.broker_code(), error.partition()), (Some(Code::NotEnoughReplicas.code()), Some(0)));
}

#[test]
fn the_operating_systems_error_is_the_source() {
    let folder = tempfile::TempDir::new().unwrap();
    let error = Config::from_file(folder.path().join("absent.properties")).unwrap_err();
    let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::NotFound));
}
