//! `topics`, on one broker.

use std::collections::BTreeSet;

use kafka_protocol::messages::ApiKey;
use oms_engine::admin::NewTopic;
use oms_engine::{Admin, Config, ErrorKind};
use serde_json::json;

use super::{ask, column};
use crate::support::faults::Faults;
use crate::support::proxy::{Proxy, Verdict};
use crate::support::{Kafka, embedded, engine, unique};

#[test]
fn a_topic_is_created_grown_and_configured_on_the_embedded_broker() {
    let (_broker, b) = embedded();
    ask(&b, "topics create orders --partitions 2");
    engine(&format!("topics create orders -b {b}")).exits(1).says("already exists");
    assert_eq!(ask(&b, "topics create --topic orders --partitions 9 --if-not-exists")[0]["partition_count"], 2);
    assert_eq!(ask(&b, "topics add-partitions orders --partitions 3")[0]["partition_count"], 3);
    engine(&format!("topics add-partitions orders --partitions 3 -b {b}")).exits(2).says("Name the new total");
    assert_eq!(column(&ask(&b, "topics describe")[0]["partitions"], "leader"), json!([1, 1, 1]));
    assert_eq!(ask(&b, "topics describe --under-replicated-partitions"), json!([]));

    let configs = &ask(&b, "topics set-config orders --config max.message.bytes=2000")[0]["configs"];
    assert_eq!(configs["max.message.bytes"], json!({ "value": "2000", "default": false }));
    engine(&format!("produce -b {b} --topic orders --num-records 1 --record-size 5000")).exits(1);
    engine(&format!("topics set-config orders --retention 1h -b {b}")).exits(1).says("embedded broker can change only");
    engine(&format!("topics set-config orders --replication-factor 2 -b {b}")).exits(2).says("Ask for 1 to 1");

    let table = engine(&format!("topics -b {b}")).exits(0).stdout;
    assert_eq!(table.lines().nth(1).unwrap().split_whitespace().collect::<Vec<_>>(), ["orders", "3", "1", "0", "0"]);
}

#[test]
fn delete_asks_first_and_a_wrong_name_deletes_nothing() {
    let (_broker, b) = embedded();
    ask(&b, "topics create a b c");
    engine(&format!("topics delete a -b {b}")).exits(1).says("Delete 'a' (16 partitions)").says("give --yes");
    engine(&format!("topics delete a -b {b}")).input("no\n").exits(1);
    engine(&format!("topics delete a z --yes -b {b}")).exits(1).says("topic 'z' does not exist");
    engine(&format!("topics delete --yes -b {b}")).exits(2).says("no topic is named");
    assert_eq!(column(&ask(&b, "topics list"), "topic"), json!(["a", "b", "c"]));

    engine(&format!("topics -b {b} delete a")).input("y\n").exits(0);
    ask(&b, "topics delete b --yes");
    assert_eq!(column(&ask(&b, "topics list"), "topic"), json!(["c"]));
}

#[test]
fn a_change_whose_reply_is_lost_is_still_a_success() {
    let (_broker, b) = embedded();
    for (api, change) in [
        (ApiKey::CreateTopics, "create orders --partitions 1"),
        (ApiKey::CreatePartitions, "add-partitions orders --partitions 2"),
        (ApiKey::DeleteTopics, "delete orders --yes"),
    ] {
        let proxy = Faults::default().reply(api, |frame| (frame.nth == 1).then_some(Verdict::Cut)).before(&b);
        engine(&format!("topics {change} -b {}", proxy.address)).exits(0);
        assert_eq!(proxy.count(api), 2);
    }
}

#[test]
fn the_library_serves_many_threads_and_tells_its_errors_apart() {
    let (_broker, b) = embedded();
    let admin = Admin::connect(&Config::new(&b).unwrap()).unwrap();
    std::thread::scope(|scope| {
        for name in ["a", "b", "c"] {
            let admin = &admin;
            scope.spawn(move || admin.create_topic(&NewTopic::new(name).partitions(2)).unwrap());
        }
    });
    assert_eq!(Vec::from_iter(admin.list_topics().unwrap().into_iter().map(|topic| topic.name)), ["a", "b", "c"]);
    assert_eq!(admin.delete_topic("z").unwrap_err().kind(), ErrorKind::UnknownTopic);
    assert_eq!(admin.describe_topic("no spaces").unwrap_err().kind(), ErrorKind::Config);
    assert_eq!(admin.create_topic(&NewTopic::new("a")).unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(admin.create_topic(&NewTopic::new("d").partitions(u32::MAX)).unwrap_err().kind(), ErrorKind::Config);
    assert_eq!(admin.describe_group("nobody").unwrap_err().kind(), ErrorKind::UnknownGroup);

    let proxy = Proxy::start(&b, ());
    let config = Config::new(&proxy.bootstrap()).unwrap().set("default.api.timeout.ms", "5000").unwrap();
    let admin = Admin::connect(&config).unwrap();
    proxy.cut_connections();
    assert_eq!(admin.list_topics().unwrap().len(), 3);
    proxy.freeze(true);
    assert_eq!(admin.list_topics().unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn settings_are_those_that_kafkas_tool_shows() {
    let kafka = Kafka::shared();
    let topic = unique("settings");
    let b = &kafka.bootstrap;
    ask(b, &format!("topics create {topic} --partitions 1 --retention 2h --config cleanup.policy=compact,delete"));
    let change = "--retention forever --min-isr 1 --config segment.ms=60000 --delete-config cleanup.policy";
    let configs = &ask(b, &format!("topics set-config {topic} {change}"))[0]["configs"];
    assert_eq!(configs["retention.ms"], json!({ "value": "-1", "default": false }));
    assert_eq!(configs["cleanup.policy"], json!({ "value": "delete", "default": true }));

    let described = kafka.script(&format!("tool TopicCommand --bootstrap-server {{b}} --describe --topic {topic}"));
    let described = described.exits(0).stdout;
    let theirs = described.lines().find_map(|line| line.split_once("Configs: ")).unwrap().1.split(',');
    // It shows what the broker's own file sets too, so it may have more.
    let theirs = BTreeSet::from_iter(theirs);
    assert!(theirs.is_superset(&["min.insync.replicas=1", "retention.ms=-1", "segment.ms=60000"].into()), "{theirs:?}");
    assert!(!described.contains("cleanup.policy"), "{described}");

    engine(&format!("topics set-config {topic} --config retention=1 -b {b}"))
        .exits(1)
        .says("Unknown topic config name");
    engine(&format!("topics create {topic}-2 --replication-factor 2 -b {b}"))
        .exits(1)
        .says("INVALID_REPLICATION_FACTOR");
    ask(b, &format!("topics delete {topic} --yes"));
}
