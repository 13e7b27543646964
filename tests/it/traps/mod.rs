//! What goes wrong between a client and Kafka, each brought about on purpose and judged by the Java client.

mod connections;
mod fetch_sessions;
pub mod fetching;
mod followers;
mod groups;
mod producing;
mod transactions;

use std::ops::Range;

use oms_protocol::version::TransactionProtocol;
use serde_json::json;

use crate::chaos;
use crate::support::judge::as_text;
use crate::support::{Finished, Kafka, Topic};

/// Sends [`numbered`] lines in batches of a few records.
const PRODUCE_LINES: &str = "produce --input - --format raw --keep-partitions -X batch.size=512";

fn shared_topic(partitions: usize) -> Topic {
    Topic::new(&Kafka::shared().bootstrap, partitions)
}

/// Lines for `produce --input` whose values are their numbers, dealt to the partitions in turn.
fn numbered(topic: &Topic, numbers: Range<usize>) -> String {
    let line = |number| json!({ "partition": number % topic.partitions, "value": format!("{number:020}") });
    numbers.map(|number| format!("{}\n", line(number))).collect()
}

fn write_numbers(topic: &Topic, numbers: Range<usize>) {
    topic.run(PRODUCE_LINES).input(numbered(topic, numbers)).exits(0);
}

/// Asserts that Java reads the numbers below `count`, each once and in order.
#[track_caller]
fn assert_holds_numbers(topic: &Topic, count: usize) {
    let records = topic.java_reads();
    let found = records.iter().map(|record| as_text(record.value.as_ref().unwrap()).parse().unwrap());
    let expected = (0..topic.partitions).flat_map(|partition| (partition..count).step_by(topic.partitions));
    assert_eq!(found.collect::<Vec<usize>>(), expected.collect::<Vec<_>>());
}

/// The numbers that `consume --format raw` printed, sorted.
fn printed_numbers(run: &Finished) -> Vec<usize> {
    let mut numbers = Vec::from_iter(run.lines().iter().map(|line| line["value"].as_str().unwrap().parse().unwrap()));
    numbers.sort_unstable();
    numbers
}

/// Each cluster costs a start of its own, so whatever needs one of this kind shares it.
#[test]
#[ignore = "needs Apache Kafka"]
fn on_a_cluster_with_the_first_transaction_protocol() {
    let kafka = Kafka::own(&format!("--transaction-version 0 {}", chaos::QUICK_FAILOVER));
    transactions::run_all_under_protocol_1(&kafka.bootstrap);
    connections::a_quota_slows_the_engine_and_ends_nothing_early(&kafka.bootstrap);
    chaos::run(&kafka, chaos::Size::SHORT);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn on_a_cluster_that_does_not_verify_transactions_and_soon_forgets_producers() {
    let kafka = Kafka::own(
        "--transaction-version 0 --set transaction.partition.verification.enable=false \
         --set producer.id.expiration.check.interval.ms=200",
    );
    let topic = Topic::routed(&kafka.bootstrap, 2);
    transactions::a_late_batch_of_an_aborted_transaction_does_not_join_the_next(&topic, TransactionProtocol::V1);
    // Only now, since a leader that forgets a producer forgets its fence too.
    let expiration = "--alter --broker 1 --add-config producer.id.expiration.ms=1000";
    kafka.script(&format!("tool kafka.admin.ConfigCommand --bootstrap-server {{b}} {expiration}")).exits(0);
    producing::an_idle_producer_that_its_leader_forgets_goes_on(&kafka.bootstrap);
}
