//! Records that Apache Kafka refuses. Each fails alone, and its neighbours arrive once.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use oms_engine::{Config, Producer, Record as NewRecord};
use serde_json::{Value, json};

use crate::support::judge::{Record, as_text};
use crate::support::{Kafka, Topic, engine};

const TO_OUT: &str = "route --format raw --until-end --route default:{t}.out";
const HOUR_MS: i64 = 3_600_000;

/// An input with the outputs `out` and `errors`, each of one partition and with its own settings.
fn routed(input: &str, out: &str, errors: &str) -> Topic {
    let brokers = Kafka::shared().bootstrap.clone();
    let mut topic = Topic::configured(&brokers, 1, input);
    for (name, settings) in [("out", out), ("errors", errors)] {
        topic.outputs.push(Topic::named(&format!("{topic}.{name}"), &brokers, 1, settings));
    }
    topic
}

/// Writes a keyed record for each number, whose value is that number, after `change` has had its say.
fn write(topic: &Topic, numbers: Range<usize>, change: impl Fn(usize, &mut Value)) {
    let line = |number: usize| {
        let mut line = json!({ "key": format!("k{number}"), "value": number.to_string() });
        change(number, &mut line);
        format!("{line}\n")
    };
    topic.run("produce --input - --format raw").input(numbers.map(line).collect::<String>()).exits(0);
}

fn committed(topic: &Topic) -> Vec<Record> {
    topic.await_markers();
    topic.java_reads()
}

/// The input offsets that the committed records of `output` were made from.
fn sources(output: &Topic) -> Vec<usize> {
    let offset = |record: &Record| record.header("oms.source").unwrap().rsplit(':').next().unwrap().parse().unwrap();
    committed(output).iter().map(offset).collect()
}

/// Asserts that the records which are `refused` are in the error topic and the others in the output, once and in order.
#[track_caller]
fn assert_sorted(topic: &Topic, records: usize, refused: impl Fn(usize) -> bool) {
    let (failed, routed): (Vec<_>, Vec<_>) = (0..records).partition(|number| refused(*number));
    assert_eq!(sources(&topic.outputs[0]), routed);
    assert_eq!(sources(&topic.outputs[1]), failed);
}

#[track_caller]
fn assert_refused(letter: &Record, words: &str) {
    let [cause, message] = ["oms.error.cause", "oms.error.message"].map(|name| letter.header(name).unwrap());
    assert!(cause == "refused" && message.contains(words), "{cause}: {message}");
}

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

fn random_text(bytes: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect()
}

#[test]
#[ignore = "needs Apache Kafka"]
fn keyless_records_for_a_compacted_output_go_to_the_error_topic_at_the_cost_of_few_aborts() {
    let topic = routed("", "cleanup.policy=compact", "");
    let is_keyless = |number: usize| number % 7 == 3;
    write(&topic, 0..5_000, |number, line| {
        if is_keyless(number) {
            line["key"].take();
        }
    });
    let began = Instant::now();
    let run = topic.run(&format!("{TO_OUT} -X batch.size=2048")).exits(0);
    // The rule is learned anew every five seconds.
    assert!(run.count("transactions_aborted") <= 3 + began.elapsed().as_secs() / 5, "{}", run.stderr);
    assert_sorted(&topic, 5_000, is_keyless);
    assert_refused(&topic.outputs[1].java_reads()[0], "without key");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_rule_that_an_output_has_given_up_is_soon_forgotten() {
    let topic = routed("", "cleanup.policy=compact", "");
    let mut router = topic.run("route --format raw --route default:{t}.out -X metadata.max.age.ms=3600000");
    let mut route_keyless = |number: usize| {
        write(&topic, number..number + 1, |_, line| _ = line["key"].take());
        router.runs_until("it is routed", |_| topic.committed() == number as u64 + 1);
    };
    route_keyless(0);
    engine(&format!("topics set-config {topic}.out --config cleanup.policy=delete -b {}", topic.brokers)).exits(0);
    std::thread::sleep(Duration::from_secs(5));
    route_keyless(1);
    assert_sorted(&topic, 2, |number| number == 0);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_timestamp_that_even_the_error_topic_refuses_is_kept_in_a_header_and_restored_by_replay() {
    // The setting was split in two in Kafka 3.6, and the old one removed in 4.0.
    let is_split = Kafka::shared().release() >= (3, 6);
    let limit = |hours: i64| match is_split {
        true => format!("message.timestamp.after.max.ms={}", hours * HOUR_MS),
        false => format!("message.timestamp.difference.max.ms={}", hours * HOUR_MS),
    };
    let topic = routed(&limit(24), &limit(1), &limit(1));
    let ahead = now_ms() + 2 * HOUR_MS;
    write(&topic, 0..100, |number, line| {
        if number % 50 == 20 {
            line["timestamp"] = json!(ahead);
        }
    });
    topic.run(TO_OUT).exits(0).reports([("routed", 98), ("dead_lettered", 2)]);
    assert_sorted(&topic, 100, |number| number % 50 == 20);
    let letter = topic.outputs[1].java_reads().remove(0);
    assert_eq!(letter.header("oms.error.timestamp").unwrap(), ahead.to_string());
    assert!(letter.timestamp <= now_ms());
    assert_refused(&letter, "INVALID_TIMESTAMP");

    topic.run("replay").exits(0);
    let replayed = committed(&topic).split_off(100);
    assert_eq!(Vec::from_iter(replayed.iter().map(|record| record.timestamp)), [ahead; 2]);
    assert!(replayed.iter().all(|record| record.header("oms.error.timestamp").is_none()));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn computed_outputs_that_are_kafkas_own_or_deleted_cost_only_their_records() {
    let topic = routed("", "", "");
    let doomed = Topic::new(&topic.brokers, 1);
    let out = topic.outputs[0].name.clone();
    let doomed_name = doomed.name.clone();
    let destination = |number: usize, line: &mut Value| {
        let name = match number % 10 {
            3 => "__consumer_offsets",
            6 => &doomed_name,
            _ => &out,
        };
        line["headers"] = json!([{ "name": "d", "value": name }]);
    };
    write(&topic, 0..20, destination);
    let mut router = topic.run("route --format raw --route default:{header.d}");
    router.runs_until("the first are routed", |_| topic.committed() == 20);
    assert_eq!(sources(&doomed), [6, 16]);

    doomed.delete();
    write(&topic, 20..40, destination);
    router.runs_until("the rest are routed", |_| topic.committed() == 40);

    let revived = Topic::named(&doomed_name, &topic.brokers, 1, "");
    // A denial is believed for a second.
    std::thread::sleep(Duration::from_secs(1));
    write(&topic, 46..47, destination);
    router.runs_until("the last is routed", |_| topic.committed() == 41);
    assert_eq!(sources(&revived), [40]);
    assert!(!router.stop().stderr.contains("transaction.timeout.ms"));
    assert_eq!(sources(&topic.outputs[0]), Vec::from_iter((0..40).filter(|number| ![3, 6].contains(&(number % 10)))));
    assert_eq!(sources(&topic.outputs[1]), [3, 13, 23, 26, 33, 36]);
    assert!(
        topic.outputs[1].java_reads().iter().all(|letter| letter.header("oms.error.cause").unwrap() == "unroutable")
    );
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_named_output_that_is_deleted_stops_the_router_and_sends_nothing_to_the_error_topic() {
    let mut topic = routed("", "", "");
    write(&topic, 0..10, |_, _| ());
    let mut router = topic.run("route --format raw --route default:{t}.out");
    router.runs_until("the first are routed", |_| topic.committed() == 10);
    topic.outputs.remove(0).delete();
    write(&topic, 10..20, |_, _| ());
    router.exits(1).says(&format!("topic '{topic}.out' does not exist"));
    assert_eq!((topic.committed(), committed(&topic.outputs[0]).len()), (10, 0));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn an_output_that_can_take_no_record_stops_the_router_and_sends_nothing_to_the_error_topic() {
    let topic = routed("", "max.message.bytes=80", "");
    write(&topic, 0..10, |_, _| ());
    topic.run(TO_OUT).exits(1).says(&format!("'{topic}.out': max.message.bytes is too low"));
    assert_eq!(topic.outputs[1].size(), 0);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_record_that_fits_only_in_the_inputs_codec_is_routed_in_that() {
    let topic = routed("", "", "");
    // Its repeats lie further apart than LZ4 looks.
    let large = random_text(200_000).repeat(24);
    let lines = ["before", &large, "after"].map(|value| json!({ "value": hex::encode(value) }));
    topic.java_writes("-X compression.type=zstd -X max.request.size=10000000", lines);
    topic.run(TO_OUT).exits(0).reports([("routed", 3), ("transactions_aborted", 0)]);
    let values = committed(&topic.outputs[0]).into_iter().map(|record| as_text(&record.value.unwrap()));
    assert!(values.eq(["before", &large, "after"]));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_record_too_large_for_its_output_goes_to_the_error_topic_and_one_too_large_for_that_stops_the_router() {
    let topic = routed("", "max.message.bytes=10000", "max.message.bytes=100000");
    write(&topic, 0..100, |number, line| match number {
        20 | 21 | 40 => line["value"] = json!(random_text(50_000)),
        60 => line["value"] = json!(random_text(200_000)),
        _ => {}
    });
    for _ in 0..2 {
        let run = topic.run(TO_OUT).exits(1);
        run.says(&format!("offset 60 of {topic}-0")).says("MESSAGE_TOO_LARGE").says("in that partition to 61");
        assert_sorted(&topic, 60, |number| [20, 21, 40].contains(&number));
    }
    assert_refused(&topic.outputs[1].java_reads()[0], "MESSAGE_TOO_LARGE");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn lines_that_the_topic_refuses_fail_alone_and_are_named() {
    let settings = "max.message.bytes=100000 cleanup.policy=compact";
    let topic = Topic::configured(&Kafka::shared().bootstrap, 1, settings);
    let line = |number: usize| match number {
        11 => format!("{}\n", json!({ "key": "large", "value": random_text(300_000) })),
        12 | 9_000 | 9_002 => format!("{}\n", json!({ "value": "keyless" })),
        _ => format!("{}\n", json!({ "key": number.to_string(), "value": random_text(50) })),
    };
    let run = topic.run("produce --input - --format raw").input((1..=20_000).map(line).collect::<String>()).exits(1);
    run.reports([("acknowledged", 19_996), ("failed", 4), ("unknown", 0), ("sequence_gaps", 0)]);
    run.says("line 11: the broker answered MESSAGE_TOO_LARGE").says("line 9002: the broker answered INVALID_RECORD");
    let keys = topic.java_reads().into_iter().map(|record| as_text(&record.key.unwrap()).parse::<usize>().unwrap());
    assert!(keys.eq((1..=20_000).filter(|number| ![11, 12, 9_000, 9_002].contains(number))));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn the_library_fails_only_the_refused_record_and_gives_the_others_their_true_offsets() {
    let topic = Topic::configured(&Kafka::shared().bootstrap, 1, "cleanup.policy=compact");
    let producer = Producer::connect(&Config::new(&topic.brokers).unwrap().set("linger.ms", "500").unwrap()).unwrap();
    let send = |number: u8| {
        let key = [number];
        let record = NewRecord::new(&topic.name, "v");
        producer.send(if number % 3 == 1 { record } else { record.key(&key) })
    };
    let deliveries = Vec::from_iter((0..6).map(send));
    let offsets = deliveries.into_iter().map(|delivery| delivery.wait().ok().map(|receipt| receipt.offset.unwrap()));
    assert_eq!(Vec::from_iter(offsets), [Some(0), None, Some(1), Some(2), None, Some(3)]);
    let keys = topic.java_reads().into_iter().map(|record| record.key.unwrap());
    assert_eq!(Vec::from_iter(keys), ["00", "02", "03", "05"]);
}
