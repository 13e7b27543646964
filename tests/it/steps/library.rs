//! State on disk, threads for calls, and weights in the consumer, on Apache Kafka.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use oms_engine::{Call, Config, Consumer, ErrorKind, Format, Topology};
use serde_json::json;
use tempfile::TempDir;

use super::{java_reads, java_writes};
use crate::support::{Kafka, PATIENCE, Topic, embedded, wait_until};

/// With one shard no partition moves, and no transaction is aborted for that.
fn core() -> usize {
    core_affinity::get_core_ids().unwrap()[0].id
}

fn counter(input: &Topic) -> Topology {
    let count = Call::blocking(4, |_| || Ok(())).then(|message, (), context| {
        let key = message.key().unwrap();
        // Large, so that the state outgrows its memory.
        let count = 1 + context.get(key).map_or(0, |stored| stored[0]);
        context.put(key, [count; 500]);
        message.set_content(count.to_string());
        Ok(())
    });
    let source = Topology::source(&input.name, &input.name).format(Format::Raw).state(&format!("{input}.state"));
    source.call(count).sink(&input.outputs[0].name).until_end()
}

#[test]
#[ignore = "needs Apache Kafka"]
fn state_outlasts_a_restart_and_the_loss_of_its_folder() {
    const KEYS: u64 = 2_000;
    let input = Topic::routed(&Kafka::shared().bootstrap, 3);
    let [first, second] = [(); 2].map(|()| TempDir::new().unwrap());
    let restored = [&first, &first, &second, &first].map(|folder| {
        java_writes(&input, (0..KEYS).map(|key| (key.to_string(), json!(0))));
        let config = Config::new(&input.brokers).unwrap();
        let config = config.set("state.dir", folder.path().to_str().unwrap()).unwrap();
        let config = config.set("state.memory", "262144").unwrap();
        let config = config.set("stall.timeout.ms", "120000").unwrap();
        let router = counter(&input).cores([core()]).start(&config).unwrap();
        router.finished().wait().unwrap();
        router.progress().restored
    });
    // The last run's folder lacks only what the run before it has written.
    assert_eq!(restored, [0, 0, 2 * KEYS, KEYS]);
    let mut counts = java_reads(&input.outputs[0]);
    counts.sort_by_key(|(key, _)| key.clone());
    assert_eq!(counts.len() as u64, 4 * KEYS);
    assert!(counts.chunks(4).all(|of_key| of_key.iter().map(|(_, count)| count.as_u64().unwrap()).eq(1..=4)));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn inputs_that_share_state_need_as_many_partitions() {
    let input = Topic::routed(&Kafka::shared().bootstrap, 3);
    let other = Topic::new(&input.brokers, 2);
    let topology = Topology::sources([&*input.name, &other.name], &input.name).state(&format!("{input}.state"));
    let topology = topology.dedupe(Duration::from_secs(1), |_, _| {}).errors_to(&input.outputs[3].name);
    let error = topology.sink(&input.outputs[0].name).start(&Config::new(&input.brokers).unwrap()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused, "{error}");
    assert!(error.cause().contains(&other.name) && error.cause().contains("partitions"), "{error}");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_consumer_gives_topics_with_a_backlog_their_weights() {
    let [high, low] = [(); 2].map(|()| Topic::new(&Kafka::shared().bootstrap, 1));
    high.fill(5_000);
    low.fill(5_000);
    let config = Config::new(&high.brokers).unwrap();
    let config = config.set("max.poll.records", "10").unwrap();
    let mut consumer =
        Consumer::builder().weighted_topic(&high.name, 4).weighted_topic(&low.name, 1).connect(&config).unwrap();
    let mut are_high = Vec::new();
    while are_high.len() < 10_000 {
        let mut batch = consumer.poll(PATIENCE).unwrap().unwrap();
        while let Some(message) = batch.next_message() {
            are_high.push(message.unwrap().topic() == high.name);
        }
        // Each topic comes in one fetch. Until both have, one may have all the turns.
        if are_high.iter().all(|is_high| *is_high == are_high[0]) {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    let contested = are_high.iter().position(|is_high| *is_high != are_high[0]).unwrap() + 10;
    assert_eq!(are_high[contested..][..500].iter().filter(|is_high| **is_high).count(), 400);
}

#[test]
fn calls_that_wait_for_a_thread_behind_a_hung_one_do_not_time_out() {
    let (_broker, brokers) = embedded();
    let input = Topic::routed(&brokers, 1);
    input.fill(10);
    let [is_released, has_overlapped, is_running] = [(); 3].map(|()| Arc::new(AtomicBool::new(false)));
    let flags = [&is_released, &has_overlapped, &is_running].map(Arc::clone);
    let call = Call::blocking(4, move |_| {
        let [is_released, has_overlapped, is_running] = flags.clone();
        move || {
            has_overlapped.fetch_or(is_running.swap(true, SeqCst), SeqCst);
            wait_until("it is released", || is_released.load(SeqCst));
            is_running.store(false, SeqCst);
            Ok(())
        }
    });
    let source = Topology::source(&input.name, &input.name).attempts(3).cores([core()]).until_end();
    let topology = source.call(call.concurrency(1).timeout(Duration::from_secs(1))).sink(&input.outputs[0].name);
    let router = topology.start(&Config::new(&brokers).unwrap().set("stall.timeout.ms", "120000").unwrap()).unwrap();
    wait_until("it says why it waits", || {
        router.stall().is_some_and(|stall| stall.cause().contains("every thread is taken"))
    });
    is_released.store(true, SeqCst);
    router.finished().wait().unwrap();
    assert_eq!((router.progress().routed, has_overlapped.load(SeqCst)), (10, false));
}

#[test]
fn a_stop_gives_up_a_hung_call_and_does_not_wait_for_a_commit() {
    let (_broker, brokers) = embedded();
    let input = Topic::routed(&brokers, 1);
    input.fill(3);
    let topology =
        Topology::source(&input.name, &input.name).call(Call::future(|_| std::future::pending::<Result<(), _>>()));
    let config = Config::new(&brokers).unwrap().set("drain.timeout.ms", "60000").unwrap();
    let router = topology.sink(&input.outputs[0].name).start(&config).unwrap();
    wait_until("all are called", || router.progress().in_flight == 3);
    router.stop().wait().unwrap();
    assert_eq!((input.committed(), input.outputs_size()), (0, 0));
}
