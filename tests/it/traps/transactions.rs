//! The router's transactions. Every scenario runs under both of Kafka's protocols.

use std::net::TcpStream;
use std::time::Duration;

use kafka_protocol::messages::*;
use oms_protocol::code::Code;
use oms_protocol::version::TransactionProtocol::{self, V1, V2};
use rustix::process::Signal;
use serde_json::json;

use crate::support::admin::{self, Coordinated};
use crate::support::faults::{Faults, FaultyProxy, Switch};
use crate::support::proxy::Verdict;
use crate::support::{Finished, Kafka, Running, Topic};

/// Makes a test of each scenario on the shared cluster, and a function that runs them all on another.
macro_rules! scenarios {
    ($($name:ident),* $(,)?) => {
        mod on_the_shared_node {$(
            #[test]
            #[ignore = "needs Apache Kafka"]
            fn $name() {
                let kafka = super::Kafka::shared();
                let protocol = if kafka.release() < (4, 0) { super::V1 } else { super::V2 };
                super::$name(&super::Topic::routed(&kafka.bootstrap, 2), protocol);
            }
        )*}

        /// Side by side, since they mostly wait.
        pub fn run_all_under_protocol_1(brokers: &str) {
            std::thread::scope(|scope| {$(
                let thread = std::thread::Builder::new().name(stringify!($name).into());
                thread.spawn_scoped(scope, || $name(&Topic::routed(brokers, 2), V1)).unwrap();
            )*});
        }
    };
}

scenarios! {
    requests_follow_the_clusters_protocol,
    an_unconfirmed_commit_is_neither_repeated_nor_taken_back,
    a_late_copy_of_end_txn_does_not_end_the_next_transaction,
    a_late_batch_of_an_aborted_transaction_does_not_join_the_next,
    late_offsets_of_an_aborted_transaction_do_not_join_the_next,
    a_failed_batch_aborts_its_transaction_and_rewinds_the_input,
    busy_and_moving_coordinators_are_waited_for,
    an_idle_router_ends_no_transaction,
    a_successor_waits_for_offsets_that_are_not_yet_stable,
    a_router_that_wakes_after_its_eviction_commits_nothing,
    a_router_outlives_a_transaction_that_the_coordinator_timed_out,
    a_second_process_with_the_same_instance_fences_the_first,
    a_member_that_may_have_been_replaced_asks_for_no_new_epoch,
    a_java_producer_with_the_same_id_fences_the_router_for_good,
}

/// Small fetches and no pause between commits make many transactions of little input.
const HURRIED: &str = "-X fetch.max.bytes=2048 -X commit.interval.ms=1";
/// The shortest session that brokers allow by default, and a transaction that outlasts it.
const SOON_EVICTED: &str = "-X session.timeout.ms=6000 -X transaction.timeout.ms=600000";

/// Asserts that the input is routed once through the proxy, with at least ten transactions committed.
#[track_caller]
fn assert_routes(topic: &Topic, proxy: &FaultyProxy) -> Finished {
    let mut router = topic.run_via(&proxy.address, &format!("route --instance a {HURRIED}"));
    (0..10).for_each(|_| feed(topic, &mut router));
    let run = router.stop();
    topic.assert_routed_once(topic.size());
    run
}

/// Adds some input, and waits until it is routed.
#[track_caller]
fn feed(topic: &Topic, router: &mut Running) {
    topic.fill(100);
    router.runs_until("it has caught up", |_| topic.committed() == topic.size());
}

/// Turns `fault` on and adds input, until the router has written output that the fault keeps it from committing.
#[track_caller]
fn catch_in_transaction(topic: &Topic, router: &mut Running, proxy: &FaultyProxy, fault: &Switch) {
    feed(topic, router);
    topic.outputs.iter().for_each(Topic::await_markers);
    let strikes = proxy.strikes();
    let outputs = topic.outputs_size();
    fault.turn(true);
    topic.fill(100);
    router.runs_until("a transaction is open", |_| proxy.strikes() > strikes && topic.outputs_size() > outputs);
}

#[track_caller]
fn finish_routing(topic: &Topic, instance: &str) {
    topic.run(&format!("route --until-end --instance {instance}")).exits(0);
    topic.assert_routed_once(topic.size());
}

fn requests_follow_the_clusters_protocol(topic: &Topic, protocol: TransactionProtocol) {
    // One node stands for two: the group's coordinator seems to be at another address.
    let group_side = Faults::default().before(&topic.brokers);
    let port = group_side.port();
    let faults = Faults::default().reply(ApiKey::FindCoordinator, move |frame| {
        let is_group = frame.request.decode::<FindCoordinatorRequest>(&frame.request.body).key_type == 0;
        is_group.then(|| frame.edit(|reply: &mut FindCoordinatorResponse| reply.port = port))?
    });
    let proxy = faults.before(&topic.brokers);
    assert_routes(topic, &proxy).reports([("transactions_aborted", 0)]);
    assert_eq!((proxy.count(ApiKey::TxnOffsetCommit), group_side.count(ApiKey::EndTxn)), (0, 0));

    let apis =
        [ApiKey::Produce, ApiKey::TxnOffsetCommit, ApiKey::EndTxn, ApiKey::AddPartitionsToTxn, ApiKey::AddOffsetsToTxn];
    let newest = apis.map(|api| [proxy.versions(api), group_side.versions(api)].concat().into_iter().max());
    let offers = proxy.replies_to::<ApiVersionsRequest>().remove(0).api_keys;
    let offered = |api: ApiKey| offers.iter().find(|offer| offer.api_key == api as i16).unwrap().max_version;
    let newest_of_v1 = std::array::from_fn(|index| Some(offered(apis[index]).min([11, 4, 4, 3, 3][index])));
    let mut epochs: Vec<_> = proxy.requests::<EndTxnRequest>().iter().map(|request| request.producer_epoch).collect();
    epochs.dedup();
    match protocol {
        V1 => assert_eq!((newest, epochs.len()), (newest_of_v1, 1)),
        V2 => assert_eq!((newest, epochs.len() >= 10), ([Some(12), Some(5), Some(5), None, None], true)),
    }
    // The checks for lost offsets take any answer, and are repeated while a new coordinator loads. That reading waits
    // for stable offsets is shown by `a_successor_waits_for_offsets_that_are_not_yet_stable`.
    assert!(group_side.requests::<OffsetFetchRequest>().iter().any(|request| request.require_stable));
    assert!(
        group_side
            .requests::<TxnOffsetCommitRequest>()
            .iter()
            .all(|sent| sent.generation_id > 0 && !sent.member_id.is_empty())
    );
}

fn an_unconfirmed_commit_is_neither_repeated_nor_taken_back(topic: &Topic, _: TransactionProtocol) {
    let unknown = |reply: &mut EndTxnResponse| reply.error_code = Code::UnknownServerError.code();
    let faults = Faults::default()
        .reply(ApiKey::EndTxn, |frame| (frame.nth % 3 == 1).then_some(Verdict::Cut))
        .reply(ApiKey::EndTxn, move |frame| (frame.nth == 6).then(|| frame.edit(unknown))?);
    let proxy = faults.before(&topic.brokers);
    let run = assert_routes(topic, &proxy);
    assert!(proxy.requests::<EndTxnRequest>().iter().all(|request| request.committed));
    assert!(run.count("routed") <= topic.size() && run.count("routed") + run.count("unconfirmed") >= topic.size());
}

fn a_late_copy_of_end_txn_does_not_end_the_next_transaction(topic: &Topic, _: TransactionProtocol) {
    let no_offsets = Switch::default();
    let faults = Faults::default()
        .request(ApiKey::EndTxn, |frame| (frame.nth == 1).then_some(Verdict::Hold))
        .request(ApiKey::TxnOffsetCommit, no_offsets.guard(|_| Some(Verdict::Cut)));
    let proxy = faults.before(&topic.brokers);
    let mut router = topic.run_via(&proxy.address, "route --instance a");
    catch_in_transaction(topic, &mut router, &proxy, &no_offsets);

    // Were this to commit, it would commit output without its offsets.
    let (request, reply) = proxy.release_held().remove(0);
    assert_ne!(request.decode::<EndTxnResponse>(&reply).error_code, 0);
    drop(router);
    finish_routing(topic, "a");
}

/// Holds the first request of `api` back, and cuts the others off, until the router has aborted and begun anew.
/// Then the first arrives after all. Returns the broker's reply to it.
fn deliver_after_the_abort<R: kafka_protocol::protocol::Request>(topic: &Topic, options: &str) -> R::Response {
    let api = ApiKey::try_from(R::KEY).unwrap();
    let cut_off = Switch::default();
    cut_off.turn(true);
    let faults = Faults::default()
        .request(api, |frame| (frame.nth == 1).then_some(Verdict::Hold))
        .request(api, cut_off.guard(|_| Some(Verdict::Cut)));
    let proxy = faults.before(&topic.brokers);
    topic.fill(10);
    let mut router = topic.run_via(&proxy.address, &format!("route --instance a {options}"));
    router.runs_until_it_says("did not commit");
    let attempts = proxy.count(api);
    router.runs_until("the next transaction has begun", |_| proxy.count(api) > attempts);

    let (request, reply) = proxy.release_held().remove(0);
    cut_off.turn(false);
    feed(topic, &mut router);
    router.stop();
    topic.assert_routed_once(110);
    request.decode(&reply)
}

pub fn a_late_batch_of_an_aborted_transaction_does_not_join_the_next(topic: &Topic, _: TransactionProtocol) {
    let reply = deliver_after_the_abort::<ProduceRequest>(topic, "-X delivery.timeout.ms=3000");
    let mut answers = reply.responses.iter().flat_map(|topic| &topic.partition_responses);
    assert!(answers.all(|answer| answer.error_code != 0), "{reply:?}");
}

fn late_offsets_of_an_aborted_transaction_do_not_join_the_next(topic: &Topic, _: TransactionProtocol) {
    let reply = deliver_after_the_abort::<TxnOffsetCommitRequest>(topic, "-X transaction.timeout.ms=5000");
    assert_ne!(reply.topics[0].partitions[0].error_code, 0);
}

fn a_failed_batch_aborts_its_transaction_and_rewinds_the_input(topic: &Topic, _: TransactionProtocol) {
    let faults = Faults::default()
        .refuse_batches(Code::InvalidProducerEpoch, |nth| [1, 5, 12].contains(&nth))
        // So that a fetch from before the rewind is answered after it.
        .reply(ApiKey::Fetch, |_| Some(Verdict::Delay(Duration::from_millis(30))));
    let run = assert_routes(topic, &faults.before(&topic.brokers));
    assert!(run.says("its input is read again").count("transactions_aborted") > 0);
    run.reports([("routed", topic.size())]);
}

fn busy_and_moving_coordinators_are_waited_for(topic: &Topic, _: TransactionProtocol) {
    // The broker has acted on each of these requests, as it may have before it lost its role.
    let codes = [
        Code::ConcurrentTransactions,
        Code::CoordinatorLoadInProgress,
        Code::NotCoordinator,
        Code::CoordinatorNotAvailable,
    ];
    let nth_code = move |nth: usize, codes: &[Code]| codes.get(nth - 1).map(|code| code.code());
    let faults = Faults::default()
        .refuse_batches(Code::ConcurrentTransactions, |nth| nth == 3)
        .refuse_batches(Code::OperationNotAttempted, |nth| nth == 7)
        .reply(ApiKey::InitProducerId, move |frame| {
            nth_code(frame.nth, &codes)
                .and_then(|code| frame.edit(|reply: &mut InitProducerIdResponse| reply.error_code = code))
        })
        .reply(ApiKey::TxnOffsetCommit, move |frame| {
            let code = nth_code(frame.nth, &codes)?;
            frame.edit(|reply: &mut TxnOffsetCommitResponse| reply.topics[0].partitions[0].error_code = code)
        })
        .reply(ApiKey::EndTxn, move |frame| {
            nth_code(frame.nth, &codes)
                .and_then(|code| frame.edit(|reply: &mut EndTxnResponse| reply.error_code = code))
        });
    assert_routes(topic, &faults.before(&topic.brokers))
        .reports([("transactions_aborted", 0), ("routed", topic.size())]);
}

fn an_idle_router_ends_no_transaction(topic: &Topic, _: TransactionProtocol) {
    let proxy = Faults::default().before(&topic.brokers);
    let mut router = topic.run_via(&proxy.address, &format!("route {HURRIED} -X fetch.max.wait.ms=20"));
    feed(topic, &mut router);
    let ended = proxy.count(ApiKey::EndTxn);
    let fetched = proxy.count(ApiKey::Fetch);
    router.runs_until("it has idled", |_| proxy.count(ApiKey::Fetch) > fetched + 20);
    router.stop().reports([("transactions_aborted", 0)]);
    assert_eq!(proxy.count(ApiKey::EndTxn), ended);
}

fn a_successor_waits_for_offsets_that_are_not_yet_stable(topic: &Topic, _: TransactionProtocol) {
    let late = Switch::default();
    let proxy = Faults::default().request(ApiKey::EndTxn, late.guard(|_| Some(Verdict::Hold))).before(&topic.brokers);
    let mut first = topic.run_via(&proxy.address, &format!("route --instance a {SOON_EVICTED}"));
    catch_in_transaction(topic, &mut first, &proxy, &late);
    drop(first);

    let watcher = Faults::default().before(&topic.brokers);
    let mut second = topic.run_via(&watcher.address, "route --instance b --until-end");
    second.runs_until("it is told to wait", |_| {
        let topics = watcher.replies_to::<OffsetFetchRequest>().into_iter().flat_map(|reply| reply.topics);
        topics.flat_map(|topic| topic.partitions).any(|found| found.error_code == Code::UnstableOffsetCommit.code())
    });
    proxy.release_held();
    assert!(second.exits(0).count("routed") < 100);
    topic.assert_routed_once(200);
}

fn a_router_that_wakes_after_its_eviction_commits_nothing(topic: &Topic, _: TransactionProtocol) {
    let no_offsets = Switch::default();
    let faults = Faults::default().request(ApiKey::TxnOffsetCommit, no_offsets.guard(|_| Some(Verdict::Hold)));
    let proxy = faults.before(&topic.brokers);
    let mut zombie = topic.run_via(&proxy.address, &format!("route --instance a {SOON_EVICTED}"));
    catch_in_transaction(topic, &mut zombie, &proxy, &no_offsets);
    zombie.signal(Signal::STOP);
    topic.run("route --instance b --until-end").exits(0).reports([("routed", 100)]);

    for (request, reply) in proxy.release_held() {
        assert_ne!(request.decode::<TxnOffsetCommitResponse>(&reply).topics[0].partitions[0].error_code, 0);
    }
    no_offsets.turn(false);
    zombie.signal(Signal::CONT);
    feed(topic, &mut zombie);
    zombie.stop().says("did not commit").reports([("routed", 200)]);
    topic.assert_routed_once(300);
}

fn a_router_outlives_a_transaction_that_the_coordinator_timed_out(topic: &Topic, _: TransactionProtocol) {
    let no_offsets = Switch::default();
    let faults = Faults::default().request(ApiKey::TxnOffsetCommit, no_offsets.guard(|_| Some(Verdict::Cut)));
    let proxy = faults.before(&topic.brokers);
    let mut router = topic.run_via(&proxy.address, "route -X transaction.timeout.ms=5000 -X session.timeout.ms=600000");
    catch_in_transaction(topic, &mut router, &proxy, &no_offsets);
    proxy.freeze(true);
    topic.outputs.iter().for_each(Topic::await_markers);

    // What was held up in the sockets now arrives, long after its batches have expired.
    no_offsets.turn(false);
    proxy.freeze(false);
    feed(topic, &mut router);
    router.stop().says("did not commit");
    topic.assert_routed_once(300);
}

fn a_second_process_with_the_same_instance_fences_the_first(topic: &Topic, _: TransactionProtocol) {
    let mut first = topic.run("route --instance a");
    feed(topic, &mut first);
    let mut second = topic.run("route --instance a");
    topic.fill(100);
    first.exits(1).says("fenced").says("--instance");
    feed(topic, &mut second);
    second.stop();
    topic.assert_routed_once(300);
}

/// The coordinator would end a successor's open transaction before it refused.
fn a_member_that_may_have_been_replaced_asks_for_no_new_epoch(topic: &Topic, _: TransactionProtocol) {
    let mut has_struck = false;
    let faults = Faults::default().reply(ApiKey::TxnOffsetCommit, move |frame| {
        if std::mem::replace(&mut has_struck, true) {
            return None;
        }
        frame.edit(|reply: &mut TxnOffsetCommitResponse| {
            reply.topics[0].partitions[0].error_code = Code::FencedInstanceId.code();
        })
    });
    let proxy = faults.before(&topic.brokers);
    let mut router = topic.run_via(&proxy.address, "route --instance a");
    feed(topic, &mut router);
    router.stop().says("FENCED_INSTANCE_ID");
    assert!(proxy.requests::<InitProducerIdRequest>().iter().all(|request| request.producer_id.0 < 0));
    topic.assert_routed_once(100);
}

fn a_java_producer_with_the_same_id_fences_the_router_for_good(topic: &Topic, _: TransactionProtocol) {
    let proxy = Faults::default().before(&topic.brokers);
    let mut router = topic.run_via(&proxy.address, "route --instance a -X transaction.timeout.ms=600000");
    feed(topic, &mut router);
    let initialised = proxy.count(ApiKey::InitProducerId);
    topic.java_writes("", [json!({ "transaction": "begin", "id": format!("{topic}-a-0") })]);
    topic.fill(100);

    router.exits(1).says(&format!("another producer has taken the transactional id '{topic}-a-0'"));
    let later = proxy.requests::<InitProducerIdRequest>().split_off(initialised);
    assert!(later.iter().all(|request| request.producer_id.0 >= 0), "it took the id back");
    finish_routing(topic, "b");
}

/// Under protocol 2 each transaction takes an epoch, so a router at work runs out of them within the hour.
#[test]
#[ignore = "needs Apache Kafka"]
fn a_router_that_runs_out_of_epochs_carries_on_with_a_new_producer_id() {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 2);
    let id = format!("{topic}-a-0");
    let coordinator = TcpStream::connect(admin::coordinator(&topic.brokers, Coordinated::Transaction, &id).1).unwrap();
    let bump = InitProducerIdRequest::default()
        .with_transactional_id(Some(admin::text(&id)))
        .with_transaction_timeout_ms(60_000);
    while admin::ask_on(&coordinator, 3, &bump).unwrap().producer_epoch < i16::MAX - 5 {}

    let proxy = Faults::default().before(&topic.brokers);
    assert_routes(&topic, &proxy).reports([("transactions_aborted", 0)]);
    let ended = proxy.requests::<EndTxnRequest>();
    assert_ne!(ended[0].producer_id, ended[ended.len() - 1].producer_id);
}
