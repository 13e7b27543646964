//! Audits beside transactions that stay open.

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use oms_protocol::code::Code;
use serde_json::{Value, json};

use super::{TO_LOW, assert_prints, audit, route, write};
use crate::support::admin::{ask, patiently, text};
use crate::support::{Kafka, Topic, engine};

const TRANSACTION_TIMEOUT_MS: i32 = 900_000;

fn fill(topic: &Topic, records: usize) {
    write(topic, vec![json!({ "value": "" }); records]);
}

/// Has Java write one record in a transaction that it never ends.
fn open_transaction(topic: &Topic) {
    let step = |step| json!({ "transaction": step, "id": topic.name });
    let record = json!({ "value": "00", "transaction_id": topic.name });
    let options = format!("-X transaction.timeout.ms={TRANSACTION_TIMEOUT_MS}");
    topic.java_writes(&options, [step("begin"), record, step("leave-open")]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn what_an_open_transaction_holds_back_is_counted_and_said_to_be_unchecked() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 1);
    fill(&topic, 10);
    route(&topic, "{t}", TO_LOW);
    open_transaction(&topic.outputs[2]);
    fill(&topic, 5);
    topic.run(&format!("route --until-end {TO_LOW}")).exits(0);
    open_transaction(&topic);
    fill(&topic, 100);

    let other_output = audit(&topic, "--group {t} --to {t}.high --format raw --route default:drop").exits(0);
    other_output.reports([("input", 15), ("held_back", 101), ("outputs_held_back", 0)]);
    assert_prints(&other_output, "ok as far as the topics can be read");
    assert_prints(&other_output, "101 offsets of the input not checked");

    let run = audit(&topic, "--group {t} --offsets ..19 -X default.api.timeout.ms=5000").exits(1);
    run.says("a transaction is open").reports([("verified", 10), ("unchecked", 5), ("lost", 0), ("held_back", 5)]);
    assert!(run.count("outputs_held_back") >= 7);
    assert_prints(&run, "UNDECIDED");
}

/// Leaves a commit of the topic's group pending, as one of many busy routers has at any instant.
fn begin_commit(topic: &Topic, offset: i64) {
    let b = &topic.brokers;
    let id: TransactionalId = text(&format!("{topic}-pending"));
    let init = InitProducerIdRequest::default()
        .with_transactional_id(Some(id.clone()))
        .with_transaction_timeout_ms(TRANSACTION_TIMEOUT_MS);
    let producer = patiently("there is a producer id", || ask(b, 2, &init).filter(|reply| reply.error_code == 0));
    let add = AddOffsetsToTxnRequest::default()
        .with_transactional_id(id.clone())
        .with_producer_id(producer.producer_id)
        .with_producer_epoch(producer.producer_epoch)
        .with_group_id(text(&topic.name));
    patiently("the group is added", || ask(b, 1, &add).filter(|reply| reply.error_code == 0));
    let partitions = vec![TxnOffsetCommitRequestPartition::default().with_committed_offset(offset)];
    let commit = TxnOffsetCommitRequest::default()
        .with_transactional_id(id)
        .with_producer_id(producer.producer_id)
        .with_producer_epoch(producer.producer_epoch)
        .with_group_id(text(&topic.name))
        .with_topics(vec![
            TxnOffsetCommitRequestTopic::default().with_name(text(&topic.name)).with_partitions(partitions),
        ]);
    patiently("the offset is pending", || {
        ask(b, 2, &commit).filter(|reply| reply.topics[0].partitions[0].error_code == 0)
    });

    let wanted = OffsetFetchRequestTopic::default().with_name(text(&topic.name)).with_partition_indexes(vec![0]);
    let stable = OffsetFetchRequest::default()
        .with_group_id(text(&topic.name))
        .with_topics(Some(vec![wanted]))
        .with_require_stable(true);
    assert_eq!(ask(b, 7, &stable).unwrap().topics[0].partitions[0].error_code, Code::UnstableOffsetCommit.code());
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_pending_commit_holds_up_neither_audit_nor_lag() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 1);
    fill(&topic, 10);
    route(&topic, "{t}", TO_LOW);
    crate::support::wait_until("the commit shows", || topic.committed() == 10);
    fill(&topic, 5);
    begin_commit(&topic, 15);

    audit(&topic, "--group {t}").exits(0).reports([("verified", 10), ("not_routed_yet", 5)]);
    let lag = engine(&format!("groups lag {topic} --json -b {}", topic.brokers)).exits(0).stdout;
    assert_eq!(serde_json::from_str::<Value>(&lag).unwrap()[0]["lag"], 5);
}
