//! Files and settings that were written for Java's clients or for librdkafka, and what they do here.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::SystemTime;

use oms_engine::{Config, Producer, Record};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::support::{Finished, Kafka, Running, Topic, embedded};

#[track_caller]
fn run_with_file(topic: &Topic, command: &str, settings: &str, code: i32) -> Finished {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, settings).unwrap();
    topic.run(&format!("{command} --command-config {}", file.path().display())).exits(code)
}

fn warnings(run: &Finished) -> usize {
    run.stderr.matches("warning: ").count()
}

#[test]
fn brokers_keys_and_a_consumers_settings_do_not_stop_a_producer() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 1);
    let file = "ssl.client.auth=required\nsasl.enabled.mechanisms=PLAIN\nsecurity.inter.broker.protocol=SSL\n\
                sasl.mechanism.inter.broker.protocol=PLAIN\nlistener.name.a.ssl.key.password=b\nfetch.min.bytes=0\n\
                heartbeat.interval.ms=9000\nsession.timeout.ms=6000\ncommit.interval.ms=30000";
    assert_eq!(warnings(&run_with_file(&topic, "produce --num-records 5", file, 0)), 0);
    assert_eq!(run_with_file(&topic, "consume --until-end", file, 0).lines().len(), 5);
    run_with_file(&topic, "consume --until-end --group g", file, 2).says("heartbeat.interval.ms is not below");
}

#[test]
fn what_is_not_honoured_draws_a_warning_and_never_shows_a_secret() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 1);
    let file = "acks=0\nretry.backoff.ms=0\nhunter2\nssl.vendor.secret=hunter2\nenable.auto.commit=false\n\
                group.protocol=consumer\nsasl.mechanism=GSSAPI";
    let run = run_with_file(&topic, "consume --until-end --group g", file, 0);
    run.says("line 1: acks=0 is taken as acks=1").says("line 2: retry.backoff.ms=0 is taken as retry.backoff.ms=1");
    run.says("line 3: it is not KEY=VALUE").says("line 4: ssl.vendor.secret is not a setting");
    run.says("enable.auto.commit=false is ignored").says("line 6: group.protocol is ignored");
    assert!(!run.says("the sasl.* settings are not used").stderr.contains("hunter2"));
}

#[test]
fn a_file_of_librdkafkas_without_a_partitioner_draws_one_warning_from_what_writes() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 1);
    let file = "socket.keepalive.enable=true";
    assert_eq!(warnings(run_with_file(&topic, "produce --num-records 5", file, 0).says("names no partitioner")), 1);
    for command in ["produce --num-records 5 -X partitioner=murmur2_random", "consume --until-end"] {
        assert_eq!(warnings(&run_with_file(&topic, command, file, 0)), 0);
    }
}

/// Each record's value, and its partition.
fn places(topic: &Topic) -> BTreeMap<String, String> {
    let reading = format!("-b {} -t {topic} -C -e -X fetch.wait.max.ms=10 -f %s=%p,", topic.brokers);
    let printed = Running::start(Command::new("kcat"), &reading).exits(0).stdout;
    printed.split(',').filter_map(|pair| pair.split_once('=')).map(|(value, at)| (value.into(), at.into())).collect()
}

#[test]
#[ignore = "needs Apache Kafka"]
fn keys_land_as_with_each_of_librdkafkas_partitioners() {
    let brokers = Kafka::shared().bootstrap.clone();
    let mut random = fastrand::Rng::with_seed(1);
    let mut keys = Vec::from_iter(
        (0..200).map(|len| Some(format!("é{}", String::from_iter((0..len).map(|_| random.alphanumeric()))))),
    );
    keys.extend([Some(String::new()), None]);
    for partitioner in ["consistent_random", "consistent", "murmur2_random", "murmur2", "fnv1a_random", "fnv1a"] {
        // These leave the place of a record without a key to chance, and the first also that of an empty key.
        let by_chance = usize::from(partitioner.ends_with("_random")) + usize::from(partitioner == "consistent_random");
        let records = Vec::from_iter(keys[..keys.len() - by_chance].iter().enumerate());
        let setting = format!("-X partitioner={partitioner}");

        let theirs = Topic::new(&brokers, 7);
        let line = |(value, key): &(usize, &Option<String>)| match key {
            Some(key) => format!("{key}:{value}\n"),
            None => format!("{value}\n"),
        };
        let kcat = Running::start(Command::new("kcat"), &format!("-b {brokers} -t {theirs} -P -K : {setting}"));
        kcat.input(String::from_iter(records.iter().map(line))).exits(0);
        let expected = places(&theirs);
        assert_eq!(expected.len(), records.len());

        let input = Topic::new(&brokers, 2);
        let config = Config::new(&brokers).unwrap().set("partitioner", partitioner).unwrap();
        let producer = Producer::connect(&config.set("stall.timeout.ms", "120000").unwrap()).unwrap();
        let produced = Topic::new(&brokers, 7);
        for (value, key) in &records {
            let value = value.to_string();
            for topic in [&produced, &input] {
                let record = Record::new(&topic.name, &value);
                drop(producer.send(if let Some(key) = key { record.key(key.as_bytes()) } else { record }));
            }
        }
        producer.flush().wait().unwrap();
        assert_eq!(places(&produced), expected, "{partitioner}");

        let routed = Topic::new(&brokers, 7);
        let _errors = Topic::named(&format!("{input}.errors"), &brokers, 1, "");
        input.run(&format!("route --format raw --route default:{routed} --until-end {setting}")).exits(0);
        routed.await_markers();
        assert_eq!(places(&routed), expected, "{partitioner}");
    }
}

#[test]
fn the_random_partitioner_spreads_one_key() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 3);
    topic.run("produce --num-records 300 --keys 1 -X partitioner=random -X batch.size=2048").exits(0);
    assert!(topic.ends().iter().filter(|end| **end > 0).count() > 1);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn by_duration_starts_at_the_first_record_that_is_young_enough() {
    let topic = Topic::new(&Kafka::shared().bootstrap, 2);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let lines =
        [(0, 50, "old"), (0, 10, "young"), (0, 50, "behind"), (1, 50, "old")].map(|(partition, hours, value)| {
            format!("{}\n", json!({"partition": partition, "timestamp": now - hours * 3_600_000, "value": value}))
        });
    topic.run("produce --format raw --input - --keep-partitions").input(lines.concat()).exits(0);
    for group in ["", "--group {t}"] {
        let read = topic.run(&format!("consume --format raw --until-end {group} -X auto.offset.reset=by_duration:P1D"));
        assert_eq!(Vec::from_iter(read.exits(0).lines().iter().map(|line| line["value"].clone())), ["young", "behind"]);
    }
}
