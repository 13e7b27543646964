//! The producer and consumer handles, as a program uses them.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, RwLock};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use oms_engine::{Batch, Config, Consumer, Delivery, ErrorKind, Format, NewMessage, Producer, Record};
use serde_json::{Value, json};

use crate::support::faults::{Faults, STALL};
use crate::support::judge::{self, as_text};
use crate::support::{Kafka, PATIENCE, Topic, embedded, wait_until};

fn config(brokers: &str) -> Config {
    Config::new(brokers).unwrap().set("stall.timeout.ms", "120000").unwrap()
}

fn values(topic: &Topic) -> Vec<String> {
    topic.await_markers();
    topic.java_reads().iter().map(|record| as_text(record.value.as_ref().unwrap())).collect()
}

fn offsets(batch: &mut Batch) -> Vec<i64> {
    std::iter::from_fn(|| batch.next_message().map(|message| message.unwrap().offset())).collect()
}

/// Every value of the topic, by partition and offset.
fn read_back(topic: &Topic) -> BTreeMap<(i32, i64), Vec<u8>> {
    let builder = Consumer::builder().topic(&topic.name).format(Format::Raw);
    let mut consumer = builder.connect(&config(&topic.brokers)).unwrap();
    let size = topic.size() as usize;
    let mut values = BTreeMap::new();
    while values.len() < size {
        let mut batch = consumer.poll(PATIENCE).unwrap().unwrap();
        while let Some(message) = batch.next_message() {
            let message = message.unwrap();
            values.insert((message.partition(), message.offset()), message.content().to_vec());
        }
    }
    values
}

/// Asserts that the topic holds exactly these values, each where its receipt says.
fn assert_receipts_are_true(topic: &Topic, sent: impl IntoIterator<Item = (Delivery, Vec<u8>)>) {
    let mut found = read_back(topic);
    for (delivery, value) in sent {
        let receipt = delivery.wait().unwrap();
        assert_eq!(found.remove(&(receipt.partition, receipt.offset.unwrap())), Some(value));
    }
    assert_eq!(found.len(), 0);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn threads_share_a_producer_and_each_receipt_names_where_java_finds_the_record() {
    let topic = Topic::new(&Kafka::shared().bootstrap, 3);
    let core = core_affinity::get_core_ids().unwrap()[0].id;
    let producer = Producer::builder().cores([core, core]).connect(&config(&topic.brokers)).unwrap();
    let senders = [0, 1, 2].map(|thread| {
        let producer = producer.clone();
        let name = topic.name.clone();
        std::thread::spawn(move || {
            let send = |number| {
                let key = format!("{thread}-{}", number % 7);
                let value = format!("{number:04}");
                (producer.send(Record::new(&name, &value).key(&key)), key, value)
            };
            (0..500).map(send).collect::<Vec<_>>()
        })
    });
    let sent = senders.into_iter().flat_map(|sender| sender.join().unwrap()).map(|(delivery, key, value)| {
        let receipt = delivery.wait().unwrap();
        (receipt.partition as usize, receipt.offset.unwrap(), key, value)
    });
    let mut sent: Vec<_> = sent.collect();
    sent.sort();
    let text = |bytes: Option<String>| as_text(&bytes.unwrap());
    let found = topic.java_reads().into_iter().map(|at| (at.partition, at.offset, text(at.key), text(at.value)));
    assert_eq!(found.collect::<Vec<_>>(), sent);
    sent.sort_by(|a, b| a.2.cmp(&b.2));
    assert!(sent.windows(2).all(|pair| pair[0].2 != pair[1].2 || pair[0].0 == pair[1].0 && pair[0].3 < pair[1].3));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn messages_from_tokio_and_from_produce_are_read_by_java_with_and_without_a_frame() {
    let topic = Topic::new(&Kafka::shared().bootstrap, 1);
    let content = "apples ".repeat(500);
    let producer = Producer::connect(&config(&topic.brokers)).unwrap();
    let name = topic.name.clone();
    let line = json!({"body": {"priority": 9, "id": "o-1", "content": content}}).to_string();
    let task = async move {
        let message = NewMessage::new(9, &content).id("o-1").metadata(&[("region", "eu")]);
        producer.send_async(Record::message(&name, message)).await.await?;
        producer.send_async(Record::message(&name, message.compressed())).await;
        producer.close(PATIENCE).await
    };
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(runtime.spawn(task)).unwrap().unwrap();
    topic.run("produce --input - --compress-bodies").input(line).exits(0);
    topic.run("produce --num-records 1 --record-size 3500 --compressibility 99 --compress-bodies").exits(0);

    let dumped = judge::run::<Value>(&format!("dump -b {} --topic {topic} --decode", topic.brokers), "");
    let is_small = |line: &Value| line["value"].as_str().unwrap().len() < 2_000;
    assert_eq!(dumped.iter().map(is_small).collect::<Vec<_>>(), [false, true, true, true]);
    assert!(dumped.iter().all(|line| line.to_string().contains(r#""content_length":3500"#)), "{dumped:?}");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn transactions_commit_whole_or_not_at_all_and_a_successor_fences() {
    let topic = Topic::new(&Kafka::shared().bootstrap, 1);
    let connect = || Producer::builder().transactional_id(&topic.name).connect(&config(&topic.brokers)).unwrap();
    let send = |producer: &Producer, value: &str| producer.send(Record::new(&topic.name, value));
    let first = connect();
    send(&first, "kept");
    first.commit().wait().unwrap();
    send(&first, "aborted").wait().unwrap();
    first.abort().wait().unwrap();
    send(&first, "spoiled").wait().unwrap();
    send(&first, &"x".repeat(2 << 20));
    assert_eq!(first.commit().wait().unwrap_err().kind(), ErrorKind::RecordTooLarge);
    first.commit().wait().unwrap();
    send(&first, "kept too");
    first.commit().wait().unwrap();

    send(&first, "fenced").wait().unwrap();
    let second = connect();
    assert_eq!(first.commit().wait().unwrap_err().kind(), ErrorKind::Fenced);
    assert!(send(&first, "late").wait().is_err());
    send(&second, "left open").wait().unwrap();
    assert!(second.close(PATIENCE).wait().unwrap_err().cause().contains("not committed"));
    assert_eq!(values(&topic), ["kept", "kept too"]);
}

#[test]
fn a_send_that_has_returned_is_ahead_of_any_that_another_thread_begins_later() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 1);
    for linger_ms in ["0", "5"] {
        let producer = Producer::connect(&config(&brokers).set("linger.ms", linger_ms).unwrap()).unwrap();
        let in_order = Mutex::new(Vec::new());
        let send = |thread| {
            for number in 0..2_000 {
                let record = Record::new(&topic.name, &[7; 200]);
                // Sends that are in no order fill and seal chunks in the middle of those that are.
                producer.send(record);
                let mut in_order = in_order.lock().unwrap();
                in_order.push(producer.send(if thread % 2 == 0 { record.key("k") } else { record }));
                drop(in_order);
                if number % 3 == 0 {
                    std::thread::yield_now();
                }
            }
        };
        std::thread::scope(|scope| (0..12).for_each(|thread| drop(scope.spawn(move || send(thread)))));
        let deliveries = in_order.into_inner().unwrap();
        let offsets: Vec<_> = deliveries.into_iter().map(|delivery| delivery.wait().unwrap().offset.unwrap()).collect();
        assert_eq!(offsets.len(), 24_000);
        assert!(offsets.is_sorted_by(|earlier, later| earlier < later));
    }
    assert_eq!(topic.size(), 96_000);
}

#[test]
fn deliveries_that_are_kept_while_chunks_are_used_again_name_their_own_records() {
    let (_broker, brokers) = embedded();
    let topics = [Topic::new(&brokers, 3), Topic::new(&brokers, 2)];
    let producer = Producer::connect(&config(&brokers)).unwrap();
    // Three times what the chunks hold at once, in runs of random length, topic and placement.
    let send = |thread: u64| {
        let mut random = fastrand::Rng::with_seed(thread);
        let mut sent = Vec::new();
        while sent.len() < 2_500 {
            let topic = random.usize(..2);
            let placement = random.u8(..4);
            for _ in 0..random.usize(1..40) {
                let value = format!("{thread}-{}-{}", sent.len(), "x".repeat(random.usize(..1_000))).into_bytes();
                let record = Record::new(&topics[topic].name, &value);
                let delivery = producer.send(match placement {
                    0 => record.key(&value[..4]),
                    1 => record.partition(1),
                    _ => record,
                });
                sent.push((topic, delivery, value));
            }
        }
        sent
    };
    let mut sent = [Vec::new(), Vec::new()];
    std::thread::scope(|scope| {
        let senders: Vec<_> = (0..10).map(|thread| scope.spawn(move || send(thread))).collect();
        for (topic, delivery, value) in senders.into_iter().flat_map(|sender| sender.join().unwrap()) {
            sent[topic].push((delivery, value));
        }
    });
    producer.close(PATIENCE).wait().unwrap();
    topics.iter().zip(sent).for_each(|(topic, sent)| assert_receipts_are_true(topic, sent));
}

#[test]
fn receipts_are_true_when_a_batch_is_split() {
    let (_broker, brokers) = embedded();
    let topic = Topic::configured(&brokers, 2, "max.message.bytes=2000");
    let producer = Producer::connect(&config(&brokers).set("compression.type", "none").unwrap()).unwrap();
    let values = (0..1_000).map(|number| format!("{number:0100}").into_bytes());
    let sent: Vec<_> = values.map(|value| (producer.send(Record::new(&topic.name, &value)), value)).collect();
    producer.flush().wait().unwrap();
    assert_receipts_are_true(&topic, sent);
}

#[test]
fn flush_commit_and_abort_cover_what_other_threads_have_sent() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 1);
    let lingering = config(&brokers).set("linger.ms", "100000").unwrap();
    let producer = Producer::builder().transactional_id(&topic.name).connect(&lingering).unwrap();
    let send_from_threads = |value: &str| {
        let send = || producer.send(Record::new(&topic.name, value));
        std::thread::scope(|scope| [(); 10].map(|()| scope.spawn(send)).map(|sender| sender.join().unwrap()))
    };
    let flushed = send_from_threads("aborted");
    producer.flush().wait().unwrap();
    for mut delivery in flushed {
        assert!(Pin::new(&mut delivery).poll(&mut Context::from_waker(Waker::noop())).is_ready());
    }
    send_from_threads("aborted");
    producer.abort().wait().unwrap();
    send_from_threads("kept");
    producer.commit().wait().unwrap();
    // Closing fails if any record is left in a transaction.
    producer.close(PATIENCE).wait().unwrap();

    let mut consumer = Consumer::builder().topic(&topic.name).format(Format::Raw).connect(&lingering).unwrap();
    let mut values = Vec::new();
    while values.len() < 10 {
        let mut batch = consumer.poll(PATIENCE).unwrap().unwrap();
        while let Some(message) = batch.next_message() {
            values.push(message.unwrap().content().to_vec());
        }
    }
    assert_eq!(values, [b"kept"; 10]);
}

#[test]
fn a_full_batch_does_not_wait_for_its_chunk_to_fill_or_for_the_linger() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 1);
    let settings = [("linger.ms", "2000000"), ("delivery.timeout.ms", "4000000"), ("batch.size", "1000")];
    let config = settings.iter().try_fold(config(&brokers), |config, (key, value)| config.set(key, value));
    let producer = Producer::connect(&config.unwrap()).unwrap();
    for _ in 0..3 {
        let [mut first, ..] = [(); 20].map(|()| producer.send(Record::new(&topic.name, &[7; 100])));
        wait_until("the first record has arrived", || {
            Pin::new(&mut first).poll(&mut Context::from_waker(Waker::noop())).map(Result::unwrap).is_ready()
        });
    }
}

#[test]
fn a_bad_record_fails_alone_and_a_flush_tells_of_it() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 1);
    let producer = Producer::connect(&config(&brokers)).unwrap();
    let deliveries = [
        Record::new("missing", "a"),
        Record::new("not a name", "b"),
        Record::new(&topic.name, "c").partition(7),
        Record::message(&topic.name, NewMessage::new(11, "d")),
        Record::tombstone(&topic.name, "e"),
    ]
    .map(|record| producer.send(record));
    assert_eq!(producer.flush().wait().unwrap_err().kind(), ErrorKind::UnknownTopic);
    let kinds = deliveries.map(|delivery| delivery.wait().err().map(|error| error.kind()));
    let failures = [ErrorKind::UnknownTopic, ErrorKind::Config, ErrorKind::UnknownTopic, ErrorKind::Input];
    assert_eq!((&kinds[..4], kinds[4]), (&failures.map(Some)[..], None));
    assert_eq!(producer.commit().wait().unwrap_err().kind(), ErrorKind::Config);
    producer.close(PATIENCE).wait().unwrap();
    assert_eq!(producer.send(Record::new(&topic.name, "f")).wait().unwrap_err().kind(), ErrorKind::Stopped);
}

#[test]
fn dropping_the_producer_sends_what_lingers() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 1);
    let lingering = config(&brokers).set("linger.ms", "100000").unwrap();
    let producer = Producer::connect(&lingering.set("drain.timeout.ms", "120000").unwrap()).unwrap();
    let delivery = producer.send(Record::new(&topic.name, "a"));
    drop(producer);
    assert_eq!((delivery.wait().unwrap().offset, topic.size()), (Some(0), 1));
}

#[test]
fn a_full_producer_holds_senders_back_and_its_deadline_resolves_everything_truthfully() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 1);
    let proxy = Faults::default().reply(ApiKey::Produce, |_| STALL).before(&brokers);
    let producer = Producer::connect(&config(&proxy.address).set("buffer.memory", "262144").unwrap()).unwrap();
    let value = vec![7; 30_000];
    let mut deliveries = Vec::new();
    let offer = || {
        futures_lite::future::block_on(futures_lite::future::poll_once(
            producer.send_async(Record::new(&topic.name, &value)),
        ))
    };
    deliveries.extend(offer());
    wait_until("a batch is on its way", || proxy.count(ApiKey::Produce) > 0);
    deliveries.extend(std::iter::from_fn(offer).take(10_000));
    assert!(deliveries.len() < 1_000);

    let flush = producer.flush();
    assert_eq!(producer.close(Duration::from_millis(50)).wait().unwrap_err().kind(), ErrorKind::TimedOut);
    let doubts: Vec<_> = deliveries.into_iter().map(|delivery| delivery.wait().unwrap_err().is_in_doubt()).collect();
    assert!(doubts[0] && !doubts[doubts.len() - 1] && flush.wait().is_err());
}

#[test]
fn deliveries_resolve_when_the_shard_is_lost() {
    /// Hangs the first thread that wakes it, until the test is over.
    struct Trap(AtomicBool, RwLock<()>);

    impl Wake for Trap {
        fn wake(self: Arc<Self>) {
            drop(self.0.swap(false, Ordering::SeqCst).then(|| self.1.read()));
        }
    }

    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 2);
    for restarts in ["5", "0"] {
        let settings = [("linger.ms", "100000"), ("stall.timeout.ms", "3000"), ("shard.restarts.max", restarts)];
        let config = settings.iter().try_fold(config(&brokers), |config, (key, value)| config.set(key, value));
        let producer = Producer::connect(&config.unwrap()).unwrap();
        let trap = Arc::new(Trap(true.into(), ().into()));
        let send = |partition| producer.send(Record::new(&topic.name, "a").partition(partition));
        let mut deliveries = [0, 1].map(send);
        let _shut = trap.1.write();
        let waker = Waker::from(trap.clone());
        for delivery in &mut deliveries {
            assert!(Pin::new(delivery).poll(&mut Context::from_waker(&waker)).is_pending());
        }
        // The first delivery hangs the shard, and the second is resolved by whoever comes after.
        assert!(producer.flush().wait().is_err());
        let mut doubts = deliveries.map(Delivery::wait).map(|result| result.err().map(|error| error.is_in_doubt()));
        doubts.sort();
        assert_eq!(doubts, [None, Some(true)]);
        let later = send(0);
        drop(producer.flush());
        assert_eq!(later.wait().is_ok(), restarts != "0");
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_consumer_commits_only_what_it_is_told_to_and_nothing_across_a_rebalance() {
    let topic = Topic::new(&Kafka::shared().bootstrap, 1);
    topic.java_writes("", (0..6).map(|_| json!({"value": "61"})));
    let config = config(&topic.brokers).set("max.poll.records", "1").unwrap();
    let join =
        || Consumer::builder().topic(&topic.name).group(&topic.name).format(Format::Raw).connect(&config).unwrap();
    let next = |consumer: &mut Consumer| consumer.poll(PATIENCE).unwrap().unwrap();

    let mut first = join();
    let mut batches = [(); 3].map(|()| next(&mut first));
    assert_eq!(batches.each_mut().map(offsets), [[0], [1], [2]]);
    first.commit(&batches[1]).wait().unwrap();
    first.commit(&batches[0]).wait().unwrap();
    first.close(PATIENCE).wait().unwrap();
    assert_eq!((topic.committed(), first.poll(PATIENCE).unwrap_err().kind()), (2, ErrorKind::Stopped));

    let mut second = join();
    let mut stale = next(&mut second);
    assert_eq!(offsets(&mut stale), [2]);
    let third = join();
    wait_until("the group has rebalanced", || {
        second.poll(Duration::ZERO).unwrap();
        topic.members() == Some(2)
    });
    assert_eq!(second.commit(&stale).wait().unwrap_err().kind(), ErrorKind::Interrupted);
    assert_eq!(topic.committed(), 2);
    drop(third);
}

#[test]
fn a_consumer_reports_a_record_that_it_cannot_decode_and_goes_on() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 1);
    let producer = Producer::connect(&config(&brokers)).unwrap();
    producer.send(Record::new(&topic.name, "junk"));
    producer.send(Record::message(&topic.name, NewMessage::new(4, "a").id("o-1")));
    let mut consumer = Consumer::builder().topic(&topic.name).connect(&config(&brokers)).unwrap();
    let mut seen = Vec::new();
    while seen.len() < 2 {
        let mut batch = consumer.poll(PATIENCE).unwrap().unwrap();
        while let Some(message) = batch.next_message() {
            seen.push(message.map_or_else(|error| error.cause().to_owned(), |message| message.id().to_owned()));
        }
        assert_eq!(consumer.commit(&batch).wait().unwrap_err().kind(), ErrorKind::Config);
    }
    assert!(seen[0].starts_with(&format!("offset 0 of {topic}-0 cannot be decoded")) && seen[1] == "o-1", "{seen:?}");
}
