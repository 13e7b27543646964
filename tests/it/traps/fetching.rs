//! Reading: the same records as the Java consumer, and no position lost or skipped in silence.

use std::collections::BTreeSet;
use std::time::SystemTime;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::*;
use oms_protocol::code::Code::{FencedLeaderEpoch, NotLeaderOrFollower, UnknownLeaderEpoch, UnknownTopicId};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::connections::with_versions;
use super::{PRODUCE_LINES, assert_holds_numbers, numbered, printed_numbers, shared_topic, write_numbers};
use crate::support::admin::{self, Coordinated, ask, patiently, text};
use crate::support::faults::{Faults, Switch};
use crate::support::judge::Record;
use crate::support::proxy::Verdict;
use crate::support::{Kafka, Topic, embedded, wait_until};

const READ_ALL: &str = "consume --format raw --until-end";

/// Asserts that the engine reads `count` records, and that they are those that Java reads.
#[track_caller]
fn assert_reads_as_java(topic: &Topic, brokers: &str, options: &str, count: usize) {
    let run = topic.run_via(brokers, &format!("{READ_ALL} {options}")).exits(0);
    let mut ours: Vec<_> = run.lines().iter().map(Record::from_engine).collect();
    ours.sort_by_key(|record| record.partition);
    assert_eq!((ours.len(), ours), (count, topic.java_reads()));
}

fn transaction(id: &str, records: usize, ending: &str) -> Vec<Value> {
    let record = json!({ "transaction_id": id, "value": hex::encode(format!("{id} {ending}")) });
    let [begin, end] = ["begin", ending].map(|step| vec![json!({ "transaction": step, "id": id })]);
    [begin, vec![record; records], end].concat()
}

#[test]
#[ignore = "needs Apache Kafka"]
fn interleaved_commits_and_aborts_read_as_in_java() {
    let topic = shared_topic(1);
    let script = |name: &str, endings: [&str; 4], records| {
        endings.map(|ending| transaction(&format!("{topic}-{name}"), records, ending)).concat()
    };
    let scripts = [
        script("a", ["abort", "commit", "abort", "commit"], 2),
        script("b", ["commit", "abort", "abort", "commit"], 3),
        script("c", ["abort", "abort", "commit", "abort"], 5),
        vec![json!({ "value": "00" }); 20],
    ];
    let in_turns = (0..30).flat_map(|step| scripts.iter().filter_map(move |script| script.get(step).cloned()));
    topic.java_writes("", in_turns);
    topic.await_markers();

    let committed = 2 * 2 + 2 * 3 + 5 + 20;
    let reverse = |reply: &mut FetchResponse| {
        let partitions = reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions.flat_map(|partition| &mut partition.aborted_transactions).for_each(|aborted| aborted.reverse());
    };
    let proxy = Faults::default().reply(ApiKey::Fetch, move |frame| frame.edit(reverse)).before(&topic.brokers);
    assert_reads_as_java(&topic, &proxy.address, "", committed);
    assert_reads_as_java(&topic, &topic.brokers, "--group {t} -X max.partition.fetch.bytes=333", committed);
    assert_eq!(topic.committed(), topic.size(), "the log ends on a marker, and the group is past it");
    let uncommitted = topic.run(&format!("{READ_ALL} -X isolation.level=read_uncommitted")).exits(0);
    uncommitted.reports([("consumed", 4 * (2 + 3 + 5) + 20)]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn an_abort_of_nothing_hides_no_later_commit() {
    let topic = shared_topic(1);
    let id = &topic.name;
    let (_, coordinator) = admin::coordinator(&topic.brokers, Coordinated::Transaction, &topic.name);
    // Java's producer never adds a partition without writing to it.
    let init =
        InitProducerIdRequest::default().with_transactional_id(Some(text(id))).with_transaction_timeout_ms(60_000);
    let producer = patiently("it has an id", || ask(&coordinator, 3, &init).filter(|reply| reply.error_code == 0));
    let add = AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(text(id))
        .with_v3_and_below_producer_id(producer.producer_id)
        .with_v3_and_below_producer_epoch(producer.producer_epoch)
        .with_v3_and_below_topics(vec![
            AddPartitionsToTxnTopic::default().with_name(text(id)).with_partitions(vec![0]),
        ]);
    ask(&coordinator, 1, &add).unwrap();

    // Taking the id over aborts that transaction.
    topic.java_writes("", transaction(id, 3, "commit"));
    topic.await_markers();
    assert_eq!(topic.size(), 1 + 3 + 1);
    assert_reads_as_java(&topic, &topic.brokers, "", 3);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn until_end_stops_short_of_an_open_transaction() {
    let topic = shared_topic(1);
    let [closed, open] = ["closed", "open"].map(|name| format!("{topic}-{name}"));
    let plain = vec![json!({ "value": "00" }); 4];
    let lines = [plain.clone(), transaction(&open, 2, "leave-open"), transaction(&closed, 3, "commit"), plain];
    topic.java_writes("-X transaction.timeout.ms=600000", lines.concat());
    assert_reads_as_java(&topic, &topic.brokers, "", 4);

    topic.java_writes("", [json!({ "transaction": "begin", "id": open })]);
    topic.await_markers();
    assert_reads_as_java(&topic, &topic.brokers, "", 4 + 3 + 4);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_compacted_topic_reads_as_in_java() {
    let settings = "cleanup.policy=compact segment.ms=1000 min.cleanable.dirty.ratio=0";
    let topic = Topic::configured(&Kafka::shared().bootstrap, 1, settings);
    let then = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 - 600_000;
    let record = |key: u8, value: Option<&str>, minute: u64| json!({ "key": hex::encode([key]), "value": value, "timestamp": then + minute * 60_000 });
    // Each call is one batch and one segment. The first keeps its middle, the second nothing, the third all.
    let write = |lines: Vec<Value>| topic.java_writes("-X linger.ms=10000 -X compression.type=lz4", lines);
    write((0..10).map(|key| record(key, Some("01"), 0)).collect());
    write([0, 1].map(|key| record(key, Some("02"), 1)).into());
    write([0, 1, 7, 8, 9].map(|key| record(key, Some("03").filter(|_| key != 8), 2)).into());
    write(vec![record(99, Some("04"), 3)]);
    wait_until("the cleaner has run", || topic.java_reads().len() == 5 + 5 + 1);

    assert_reads_as_java(&topic, &topic.brokers, "", 11);
    assert_reads_as_java(&topic, &topic.brokers, "--group {t} -X max.partition.fetch.bytes=1", 11);
    assert_eq!(topic.committed(), topic.size());
}

#[test]
#[ignore = "needs Apache Kafka"]
fn null_empty_and_repeated_fields_read_as_in_java_under_every_codec() {
    let odd = [
        json!({ "key": null, "value": null, "timestamp": 1_700_000_000_000u64 }),
        json!({ "key": "", "value": "", "timestamp": 0 }),
        json!({ "key": "00ff", "value": null, "headers": [["a", "31"], ["a", null], ["a", ""], ["", "ff"], ["é", "31"]] }),
        json!({ "value": "ab".repeat(200_000) }),
    ];
    for timestamps in ["CreateTime", "LogAppendTime"] {
        let topic = Topic::configured(&Kafka::shared().bootstrap, 1, &format!("message.timestamp.type={timestamps}"));
        for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
            topic.java_writes(
                &format!("-X compression.type={codec} -X batch.size=500000 -X linger.ms=10000"),
                odd.clone(),
            );
        }
        assert_reads_as_java(&topic, &topic.brokers, "", 5 * odd.len());
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_group_resumes_in_the_middle_of_a_batch() {
    let topic = shared_topic(1);
    write_numbers(&topic, 0..100);
    let first = topic.run("consume --format raw --group {t} --num-records 7").exits(0);
    let rest = topic.run(&format!("{READ_ALL} --group {{t}}")).exits(0);
    assert_eq!((printed_numbers(&first), printed_numbers(&rest)), ((0..7).collect(), (7..100).collect()));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn fetch_limits_that_cut_batches_anywhere_lose_nothing() {
    let topic = shared_topic(3);
    write_numbers(&topic, 0..600);
    for (partition, whole) in [(1, 1), (13, 61), (271, 4_099), (331, 337), (523, 1_009), (1_031, 2_053)] {
        let run = topic.run(&format!("{READ_ALL} -X max.partition.fetch.bytes={partition} -X fetch.max.bytes={whole}"));
        assert_eq!(printed_numbers(&run.exits(0)), Vec::from_iter(0..600));
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn no_partition_starves_when_replies_are_full() {
    let topic = shared_topic(8);
    write_numbers(&topic, 0..4_000);
    let run = topic.run("consume --format raw --num-records 1000 -X fetch.max.bytes=1").exits(0);
    assert_eq!(BTreeSet::from_iter(run.lines().iter().map(|line| line["partition"].as_u64())).len(), 8);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn lost_replies_and_passing_errors_never_reset_a_position() {
    let topic = shared_topic(2);
    write_numbers(&topic, 0..1_000);
    topic.run("consume --group {t} --num-records 100 --quiet -X fetch.max.bytes=1").exits(0);
    let mut codes = vec![UnknownTopicId, NotLeaderOrFollower, UnknownLeaderEpoch, FencedLeaderEpoch];
    let faults = Faults::default().reply(ApiKey::Fetch, |frame| (frame.nth % 5 == 0).then_some(Verdict::Cut)).reply(
        ApiKey::Fetch,
        move |frame| {
            codes.last()?;
            frame.edit(|reply: &mut FetchResponse| {
                // Within a fetch session, a reply may have no partition to put an error in.
                if let Some(topic) = reply.responses.first_mut() {
                    topic.partitions[0].error_code = codes.pop().unwrap().code();
                }
            })
        },
    );
    let proxy = faults.before(&topic.brokers);
    let command = format!("{READ_ALL} --group {{t}} -X auto.offset.reset=none -X fetch.max.bytes=1");
    topic.run_via(&proxy.address, &command).exits(0).reports([("consumed", 900), ("skipped_offsets", 0)]);

    let topics = proxy.requests::<FetchRequest>().into_iter().flat_map(|request| request.topics);
    assert!(topics.flat_map(|topic| topic.partitions).all(|partition| partition.current_leader_epoch >= 0));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn records_deleted_before_they_were_read_are_counted_and_said() {
    let topic = shared_topic(1);
    write_numbers(&topic, 0..100);
    topic.run("consume --group {t} --num-records 10 --quiet").exits(0);
    let partitions = vec![DeleteRecordsPartition::default().with_offset(65)];
    let deletion = DeleteRecordsTopic::default().with_name(text(&topic.name)).with_partitions(partitions);
    ask(&topic.brokers, 1, &DeleteRecordsRequest::default().with_topics(vec![deletion]).with_timeout_ms(60_000))
        .unwrap();

    topic.run(&format!("{READ_ALL} --group {{t}} -X auto.offset.reset=none")).exits(1).says("no usable offset");
    let run = topic.run(&format!("{READ_ALL} --group {{t}}")).exits(1);
    run.says("offset 10 is out of range").reports([("skipped_offsets", 55)]);
    assert_eq!(printed_numbers(&run), Vec::from_iter(65..100));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_topic_that_is_made_again_is_read_from_its_start() {
    let topic = shared_topic(1);
    let outage = Switch::default();
    let proxy = Faults::default().request(ApiKey::Fetch, outage.guard(|_| Some(Verdict::Cut))).before(&topic.brokers);
    let mut consumer = topic.run_via(&proxy.address, "consume --format raw");
    write_numbers(&topic, 0..10);
    consumer.runs_until_it_prints(10);

    // The old position is valid in the new topic by the time that it is asked for.
    outage.turn(true);
    consumer.runs_until("it is cut off", |_| proxy.strikes() > 0);
    let topic = topic.recreate();
    write_numbers(&topic, 10..50);
    outage.turn(false);

    consumer.runs_until_it_prints(50);
    assert_eq!(printed_numbers(consumer.stop().says("deleted and created again")), Vec::from_iter(0..50));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_producer_carries_on_in_a_topic_that_is_made_again() {
    let topic = shared_topic(1);
    let mut producer = topic.run(PRODUCE_LINES).input(numbered(&topic, 900..1_000));
    producer.runs_until("the first records are in", |_| topic.size() == 100);
    let topic = topic.recreate();
    producer.input(numbered(&topic, 0..100)).exits(0).reports([("acknowledged", 200)]);
    assert_holds_numbers(&topic, 100);
}

/// Needs three nodes of its own, and leaves the first one down.
pub fn truncation_by_an_unclean_election_is_reported_and_skips_nothing(kafka: &Kafka) {
    let topic = Topic::placed(&kafka.bootstrap, &[1, 2], "min.insync.replicas=1 unclean.leader.election.enable=true");
    // Before version 12 a fetch does not report truncation, and the consumer has to ask.
    let old_fetch = with_versions(|api| if api == ApiKey::Fetch { 11 } else { i16::MAX }).before(&topic.brokers);
    let mut consumers =
        [&topic.brokers, &old_fetch.address].map(|brokers| topic.run_via(brokers, "consume --format raw"));
    write_numbers(&topic, 0..100);
    kafka.script("kill 2").exits(0);
    write_numbers(&topic, 100..150);
    consumers.iter_mut().for_each(|consumer| consumer.runs_until_it_prints(150));

    // The new log grows past the old position unseen, so that only leader epochs can tell them apart.
    consumers.iter().for_each(|consumer| consumer.signal(Signal::STOP));
    kafka.script("kill 1").exits(0);
    kafka.script("start 2").exits(0);
    wait_until("the second node leads", || topic.size() == 100);
    write_numbers(&topic, 150..250);

    for mut consumer in consumers {
        consumer.signal(Signal::CONT);
        consumer.runs_until_it_prints(250);
        assert_eq!(printed_numbers(consumer.stop().says("truncated: offsets 100 to 150")), Vec::from_iter(0..250));
    }
    assert!(old_fetch.count(ApiKey::OffsetForLeaderEpoch) > 0);
}

#[test]
fn a_log_that_diverges_and_is_no_shorter_is_reported_too() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 1);
    write_numbers(&topic, 0..10);
    let mut has_struck = false;
    let faults = Faults::default().reply(ApiKey::Fetch, move |frame| {
        let request: FetchRequest = frame.request.decode(&frame.request.body);
        let is_at_the_end = request.topics.first()?.partitions[0].fetch_offset == 10;
        (is_at_the_end && !std::mem::replace(&mut has_struck, true)).then_some(())?;
        let diverging = fetch_response::EpochEndOffset::default().with_epoch(0).with_end_offset(12);
        let answer = fetch_response::PartitionData::default().with_high_watermark(12).with_diverging_epoch(diverging);
        let answers = fetch_response::FetchableTopicResponse::default().with_topic_id(request.topics[0].topic_id);
        frame.edit(|reply: &mut FetchResponse| reply.responses = vec![answers.with_partitions(vec![answer])])
    });
    let proxy = faults.before(&address);
    let mut consumer = topic.run_via(&proxy.address, "consume --format raw");
    consumer.runs_until_it_says(&format!("{topic}-0 was truncated"));
    write_numbers(&topic, 10..20);
    consumer.runs_until_it_prints(20);
    assert_eq!(printed_numbers(&consumer.stop()), Vec::from_iter(0..20));
}
