//! The library's consumer under a program's control, and its offsets in a producer's transaction.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use futures_lite::StreamExt;
use futures_lite::future::block_on;
use kafka_protocol::messages::ApiKey;
use oms_engine::{
    Admin, Config, Consumer, ConsumerBuilder, ConsumerEvent, ErrorKind, Format, OwnedMessage, Position, Producer,
    Record,
};
use rustix::process::Signal;
use serde_json::json;

use crate::support::faults::{Faults, STALL};
use crate::support::judge::as_text;
use crate::support::{Kafka, PATIENCE, Running, Topic, embedded, example, wait_until};

const THEN_MS: i64 = 1_700_000_000_000;

fn config(topic: &Topic) -> Config {
    let settings = [("stall.timeout.ms", "120000"), ("heartbeat.interval.ms", "200")];
    settings
        .into_iter()
        .fold(Config::new(&topic.brokers).unwrap(), |config, (key, value)| config.set(key, value).unwrap())
}

/// Ten records in each partition, a second apart.
fn filled(brokers: &str, partitions: usize) -> Topic {
    let topic = Topic::configured(brokers, partitions, "retention.ms=-1");
    let producer = Producer::connect(&config(&topic)).unwrap();
    for (partition, number) in (0..partitions as i32).flat_map(|partition| (0..10).map(move |n| (partition, n))) {
        drop(producer.send(Record::new(&topic.name, "v").partition(partition).timestamp_ms(THEN_MS + number * 1_000)));
    }
    producer.flush().wait().unwrap();
    topic
}

fn raw() -> ConsumerBuilder {
    Consumer::builder().format(Format::Raw)
}

fn member(topic: &Topic) -> Consumer {
    raw().topic(&topic.name).group(&topic.name).connect(&config(topic)).unwrap()
}

fn next(consumer: &mut Consumer) -> OwnedMessage {
    block_on(consumer.next()).unwrap().unwrap()
}

fn next_place(consumer: &mut Consumer) -> (i32, i64) {
    let message = next(consumer);
    (message.partition(), message.offset())
}

#[test]
#[ignore = "needs Apache Kafka"]
fn an_assigned_consumer_seeks_pauses_and_commits_without_joining() {
    let topic = filled(&Kafka::shared().bootstrap, 2);
    let name = &topic.name;
    let builder = raw().assign_at(name, 1, Position::Offset(4)).group(name);
    let mut consumer = builder.connect_async(&config(&topic)).wait().unwrap();
    assert_eq!(next_place(&mut consumer), (1, 4));
    assert_eq!(consumer.positions().wait().unwrap()[0].offset, Some(5));
    for (position, offset) in [
        (Position::Shift(2), 7),
        (Position::Earliest, 0),
        (Position::TimestampMs(THEN_MS + 2_500), 3),
        (Position::Offset(9), 9),
    ] {
        drop(consumer.seek(name, 1, position));
        assert_eq!(next_place(&mut consumer), (1, offset), "{position:?}");
    }
    for position in [Position::Latest, Position::TimestampMs(THEN_MS + 60_000)] {
        drop(consumer.seek(name, 1, Position::Earliest));
        drop(consumer.seek(name, 1, position));
        assert_eq!(consumer.positions().wait().unwrap()[0].offset, Some(10));
    }
    assert_eq!(consumer.ends(name).wait().unwrap(), [10, 10]);
    assert_eq!(consumer.seek(name, 0, Position::Earliest).wait().unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(consumer.assign(name, 2).wait().unwrap_err().kind(), ErrorKind::Config);

    drop(consumer.seek(name, 1, Position::Offset(2)));
    assert_eq!(next_place(&mut consumer), (1, 2));
    drop(consumer.pause(name, 1));
    drop(consumer.assign(name, 0));
    let read = Vec::from_iter((0..10).map(|_| next(&mut consumer)));
    assert!(read.iter().all(|message| message.partition() == 0));
    drop(consumer.resume(name, 1));
    assert_eq!(next_place(&mut consumer), (1, 3));

    let mut offsets = read[5].offsets();
    offsets.add(read[2].offsets());
    offsets.set(name, 1, 1);
    offsets.commit().wait().unwrap();
    assert_eq!((topic.committed(), topic.members()), (6 + 1, Some(0)));
    drop(consumer.unassign(name, 1));
    drop(consumer.rewind());
    assert_eq!(next_place(&mut consumer), (0, 6));
    assert_eq!(read[9].offsets().commit().wait().unwrap_err().kind(), ErrorKind::Interrupted);
}

#[test]
fn part_of_a_batch_is_committed_and_an_undecodable_record_gives_its_bytes() {
    let (_broker, address) = embedded();
    let topic = filled(&address, 1);
    let builder = Consumer::builder().topic(&topic.name).group(&topic.name);
    let mut consumer = builder.connect(&config(&topic)).unwrap();
    let mut batch = consumer.poll(PATIENCE).unwrap().unwrap();
    assert_eq!(batch.next_message().unwrap().unwrap_err().kind(), ErrorKind::Input);
    let mut detached = batch.detach().unwrap();
    assert_eq!(detached.decode().unwrap_err().offset(), Some(0));
    assert_eq!(std::thread::spawn(move || detached.value().map(<[u8]>::to_vec)).join().unwrap().unwrap(), b"v");
    batch.offsets_so_far().commit().wait().unwrap();
    assert_eq!(topic.committed(), 1);
    consumer.close(PATIENCE).wait().unwrap();
    assert!(block_on(consumer.next()).is_none());
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_member_hears_of_rebalances_in_time_to_seek_and_to_commit() {
    let topic = filled(&Kafka::shared().bootstrap, 2);
    let both = vec![(topic.name.clone(), 0), (topic.name.clone(), 1)];
    let mut first = member(&topic);
    let event = |consumer: &mut Consumer| consumer.poll_event(PATIENCE).unwrap().unwrap();
    assert!(matches!(event(&mut first), ConsumerEvent::Assigned(partitions) if partitions == both));
    (0..2).for_each(|partition| drop(first.seek(&topic.name, partition, Position::Offset(8))));
    let mut read = Vec::new();
    while read.len() < 4 {
        let ConsumerEvent::Batch(batch) = event(&mut first) else { panic!("nothing has changed") };
        read.extend(batch);
    }
    assert!(read.iter().all(|message| message.offset() >= 8));

    let _second = member(&topic);
    assert!(matches!(event(&mut first), ConsumerEvent::Revoking(partitions) if partitions == both));
    let mut offsets = first.offsets();
    read.iter().for_each(|message| offsets.add(message.offsets()));
    offsets.clone().commit().wait().unwrap();
    assert!(matches!(event(&mut first), ConsumerEvent::Assigned(partitions) if partitions.len() == 1));
    assert_eq!(topic.committed(), 20);
    assert_eq!(offsets.commit().wait().unwrap_err().kind(), ErrorKind::Interrupted);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_failed_transaction_rewinds_its_consumer_and_records_pass_on_as_they_are() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 1);
    let output = &topic.outputs[0];
    let headers = json!([["a", "31"], ["a", null], ["", "ff"]]);
    topic.java_writes(
        "",
        [json!({ "key": "00ff", "value": null, "headers": headers }), json!({ "key": null, "value": "" })],
    );
    let producer = Producer::builder().transactional_id(&topic.name).connect(&config(&topic)).unwrap();
    let mut consumer = member(&topic);

    let [first, second] = [(); 2].map(|()| next(&mut consumer));
    drop(producer.send(first.to_record(&output.name)));
    drop(producer.send(Record::new(&output.name, "lost").partition(9)));
    producer.commit_with(first.offsets()).wait().unwrap_err();
    // To commit this one now would pass over the first.
    drop(producer.send(second.to_record(&output.name)));
    assert_eq!(producer.commit_with(second.offsets()).wait().unwrap_err().kind(), ErrorKind::Refused);
    drop(producer.send(second.to_record(&output.name)));
    producer.abort().wait().unwrap();

    for _ in 0..2 {
        let message = next(&mut consumer);
        drop(producer.send(message.to_record(&output.name)));
        producer.commit_with(message.offsets()).wait().unwrap();
    }
    output.await_markers();
    let contents = |topic: &Topic| {
        Vec::from_iter(topic.java_reads().into_iter().map(|it| (it.timestamp, it.key, it.value, it.headers)))
    };
    assert_eq!(contents(output), contents(&topic));
    wait_until("the group has the offsets", || topic.committed() == 2);
}

#[test]
fn a_full_producer_refuses_a_try_and_counts_what_it_did() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 1);
    let producer = Producer::connect_async(&config(&topic)).wait().unwrap();
    producer.try_send(Record::new(&topic.name, "abc").key("k")).unwrap().wait().unwrap();
    producer.send(Record::new(&topic.name, "abc").partition(5)).wait().unwrap_err();
    let statistics = producer.statistics();
    assert_eq!((statistics.acknowledged, statistics.acknowledged_bytes, statistics.failed), (1, 4, 1));
    let admin = Admin::connect_async(&config(&topic)).wait().unwrap();
    assert_eq!(block_on(admin.call(Admin::list_topics)).unwrap().len(), 1);

    let proxy = Faults::default().request(ApiKey::Produce, |_| STALL).before(&address);
    let small =
        config(&topic).set("bootstrap.servers", &proxy.address).unwrap().set("buffer.memory", "4194304").unwrap();
    let producer = Producer::connect(&small).unwrap();
    let value = Vec::from_iter((0..10_000).map(|_| fastrand::u8(..)));
    let try_send = || producer.try_send(Record::new(&topic.name, &value)).err();
    let refusal = (0..10_000).find_map(|_| try_send()).expect("100 MB do not fit");
    assert!(refusal.kind() == ErrorKind::QueueFull && refusal.is_retriable());
    wait_until("it has sent some", || producer.statistics().bytes_sent > 10_000);
    producer.close(Duration::from_millis(100)).wait().unwrap_err();
}

#[test]
#[ignore = "needs Apache Kafka"]
fn the_tokio_example_is_exactly_once_through_kills_and_rebalances() {
    const ROUND: usize = 3_000;
    for assignor in ["range", "cooperative-sticky"] {
        let input = Topic::new(&Kafka::shared().bootstrap, 4);
        let output = Topic::new(&input.brokers, 3);
        let start = |instance: &str| {
            let settings =
                "session.timeout.ms=6000 heartbeat.interval.ms=200 max.poll.records=200 stall.timeout.ms=120000";
            let arguments = format!(
                "{} {input} {output} {instance} {settings} partition.assignment.strategy={assignor}",
                input.brokers
            );
            Running::start(Command::new(example("tokio_exactly_once")), &arguments)
        };
        let producer = Producer::connect(&config(&input)).unwrap();
        let mut sent = 0;
        // Returns while some of the records are under way.
        let mut send_round = || {
            let size = output.size();
            for number in sent..sent + ROUND {
                drop(producer.send(Record::new(&input.name, &format!("n{number}")).key(&(number % 50).to_string())));
            }
            sent += ROUND;
            wait_until("some are written", || output.size() > size + 300);
        };
        let kill = |instance: Running| instance.signal(Signal::KILL);
        let first = start("a");
        send_round();
        kill(first);
        let mut first = start("a");
        send_round();
        let second = start("b");
        while input.members() != Some(2) {
            send_round();
        }
        send_round();
        kill(second);
        // Claiming its id ends what it has left open, as its restart or its timeout would.
        Producer::builder().transactional_id(&format!("{input}-b")).connect(&config(&input)).unwrap();
        send_round();
        producer.flush().wait().unwrap();
        first.runs_until("all is committed", |_| input.committed() == sent as u64);
        output.await_markers();

        let mut by_key = BTreeMap::<usize, Vec<usize>>::new();
        for record in output.java_reads() {
            let number = as_text(&record.value.unwrap()).strip_prefix('N').unwrap().parse().unwrap();
            by_key.entry(as_text(&record.key.unwrap()).parse().unwrap()).or_default().push(number);
        }
        assert_eq!(by_key, (0..50).map(|key| (key, (key..sent).step_by(50).collect())).collect(), "{assignor}");
    }
}

#[test]
fn a_failed_transaction_goes_back_to_a_seek_until_a_commit_has_followed_it() {
    let (_broker, address) = embedded();
    let topic = filled(&address, 1);
    let producer = Producer::builder().transactional_id("t").connect(&config(&topic)).unwrap();
    let mut consumer = member(&topic);
    let fail = |offsets| {
        drop(producer.send(Record::new(&topic.name, "lost").partition(9)));
        producer.commit_with(offsets).wait().unwrap_err();
        producer.abort().wait().unwrap();
    };
    let last = (0..9).map(|_| next(&mut consumer)).last().unwrap();
    producer.commit_with(last.offsets()).wait().unwrap();

    drop(consumer.seek(&topic.name, 0, Position::TimestampMs(THEN_MS + 3_000)));
    let batch = consumer.poll(PATIENCE).unwrap().unwrap();
    fail(batch.offsets());
    assert_eq!(consumer.commit(&batch).wait().unwrap_err().kind(), ErrorKind::Interrupted);
    let [third, fourth] = [(); 2].map(|()| next(&mut consumer));
    assert_eq!(third.offset(), 3);
    producer.commit_with(third.offsets()).wait().unwrap();
    fail(fourth.offsets());
    assert_eq!(next_place(&mut consumer), (0, 4));
}
