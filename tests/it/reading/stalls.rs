//! One partition waits, says why, and holds up no other.

use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use oms_protocol::code::Code;
use serde_json::json;

use super::{ROUTE, config, copying, routed_topic, write};
use crate::metrics::{await_stall, sample};
use crate::support::admin::{self, Coordinated, ask, patiently, text};
use crate::support::faults::{Faults, Switch};
use crate::support::{Topic, wait_until};

/// Has another producer commit an offset of partition 0 for the topic's group, and leave its transaction open.
fn leave_offset_pending(topic: &Topic) {
    let id = &topic.name;
    let (_, coordinator) = admin::coordinator(&topic.brokers, Coordinated::Transaction, id);
    let producer = take_over_transactional_id(topic);
    let add = AddOffsetsToTxnRequest::default()
        .with_transactional_id(text(id))
        .with_producer_id(producer.producer_id)
        .with_producer_epoch(producer.producer_epoch)
        .with_group_id(text(id));
    patiently("the group is added", || ask(&coordinator, 1, &add).filter(|reply| reply.error_code == 0));
    let partitions = vec![TxnOffsetCommitRequestPartition::default().with_committed_offset(1)];
    let commit = TxnOffsetCommitRequest::default()
        .with_transactional_id(text(id))
        .with_producer_id(producer.producer_id)
        .with_producer_epoch(producer.producer_epoch)
        .with_group_id(text(id))
        .with_topics(vec![TxnOffsetCommitRequestTopic::default().with_name(text(id)).with_partitions(partitions)]);
    let (_, coordinator) = admin::coordinator(&topic.brokers, Coordinated::Group, id);
    let is_taken = |reply: &TxnOffsetCommitResponse| reply.topics[0].partitions[0].error_code == 0;
    patiently("the offset is pending", || ask(&coordinator, 3, &commit).filter(is_taken));
}

/// This aborts the transaction that the id has open.
fn take_over_transactional_id(topic: &Topic) -> InitProducerIdResponse {
    let (_, coordinator) = admin::coordinator(&topic.brokers, Coordinated::Transaction, &topic.name);
    let init = InitProducerIdRequest::default()
        .with_transactional_id(Some(text(&topic.name)))
        .with_transaction_timeout_ms(600_000);
    patiently("it has the id", || ask(&coordinator, 3, &init).filter(|reply| reply.error_code == 0))
}

/// Leaves 101 offsets of partition 0 behind an open transaction, of which 100 hold committed records.
fn hold_back(topic: &Topic) {
    let id = &topic.name;
    let lines = [
        json!({ "transaction": "begin", "id": id }),
        json!({ "transaction_id": id, "partition": 0, "value": "00" }),
        json!({ "transaction": "leave-open", "id": id }),
    ];
    topic.java_writes("-X transaction.timeout.ms=600000", lines);
    write(topic, 100);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_pending_offset_commit_holds_up_one_partition_whose_lag_counts_from_the_commit_before() {
    let topic = routed_topic(2);
    write(&topic, 5);
    copying(&topic).until_end().start(&config(&topic)).unwrap().finished().wait().unwrap();
    write(&topic, 10);
    leave_offset_pending(&topic);

    let router = copying(&topic).start(&config(&topic)).unwrap();
    wait_until("one partition is routed and the other lags", || {
        (router.progress().routed, router.progress().lag) == (10, 10)
    });
    take_over_transactional_id(&topic);
    wait_until("both are routed", || (router.progress().routed, router.progress().lag) == (20, 0));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn what_an_open_transaction_holds_back_is_a_figure_of_its_own() {
    let topic = routed_topic(2);
    hold_back(&topic);
    let consumed = topic.run("consume --format raw --until-end --quiet").exits(0);
    consumed.says("open transactions hold back 101 offsets").reports([("consumed", 100)]);

    let router = copying(&topic).start(&config(&topic)).unwrap();
    let figures = || [router.progress().routed, router.progress().lag, router.progress().held_back];
    wait_until("101 offsets are held back", || figures() == [100, 0, 101]);
    take_over_transactional_id(&topic);
    wait_until("all is routed", || figures() == [200, 0, 0]);
}

/// Each warning takes ten seconds, so the cases run side by side.
#[test]
#[ignore = "needs Apache Kafka"]
fn a_bounded_router_says_what_it_waits_for_and_ends_once_that_is_gone() {
    let [held, pending, failing, hopeless] = [(); 4].map(|()| routed_topic(2));
    write(&hopeless, 1);
    leave_offset_pending(&hopeless);
    let impatient = hopeless.run(&format!("{ROUTE} --until-end -X default.api.timeout.ms=12000"));
    hold_back(&held);
    write(&pending, 100);
    leave_offset_pending(&pending);
    write(&failing, 100);
    let is_failing = Switch::default();
    is_failing.turn(true);
    let fail = |reply: &mut FetchResponse| {
        let partitions = reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
        for partition in partitions.filter(|partition| partition.partition_index == 0) {
            partition.error_code = Code::UnknownServerError.code();
        }
    };
    let faults = Faults::default().reply(ApiKey::Fetch, is_failing.guard(move |frame| frame.edit(fail)));
    let proxy = faults.before(&failing.brokers);

    let command = format!("{ROUTE} --until-end --metrics-listen 0 -X default.api.timeout.ms=600000");
    let mut routers = [held.run(&command), pending.run(&command), failing.run_via(&proxy.address, &command)];
    routers[0].runs_until_it_says(&format!("an open transaction to end in {held}-0 at offset 0"));
    routers[1].runs_until_it_says(&format!("{pending}-0: the last answer was UNSTABLE_OFFSET_COMMIT"));
    routers[2].runs_until_it_says(&format!("records from {failing}-0: the last answer was UNKNOWN_SERVER_ERROR"));
    for topic in [&held, &pending, &failing] {
        wait_until("the other partition is routed", || topic.committed() == 100);
    }
    let address = await_stall(&mut routers[0], "open_transaction", &format!("{held}-0"), 0);
    assert_eq!(sample(&address, "oms_consumer_held_back_records"), 101.0);
    await_stall(&mut routers[1], "offsets", &format!("{pending}-0"), 100);
    await_stall(&mut routers[2], "fetch", &format!("{failing}-0"), 100);

    take_over_transactional_id(&held);
    take_over_transactional_id(&pending);
    is_failing.turn(false);
    for router in routers {
        router.exits(0).reports([("routed", 200)]);
    }
    let error = impatient.exits(1).report["error"].to_string();
    assert!(error.contains(&format!("{hopeless}-0: the last answer was UNSTABLE_OFFSET_COMMIT")), "{error}");
    take_over_transactional_id(&hopeless);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_replay_waits_for_an_open_transaction_and_a_router_that_is_stopped_before_its_end_warns() {
    let topic = routed_topic(1);
    let errors = &topic.outputs[3];
    let held = routed_topic(1);
    [errors, &held].into_iter().for_each(hold_back);
    let patience = "-X default.api.timeout.ms=600000";
    let mut replay = topic.run(&format!("replay {patience}"));
    let mut router = held.run(&format!("{ROUTE} --until-end {patience}"));
    replay.runs_until_it_says(&format!("an open transaction to end in {errors}-0"));
    router.runs_until_it_says(&format!("an open transaction to end in {held}-0"));

    router.stop().says("stopped before it had reached its end").reports([("routed", 0)]);
    [errors, &held].into_iter().for_each(|topic| _ = take_over_transactional_id(topic));
    replay.exits(0).reports([("routed", 100)]);
}
