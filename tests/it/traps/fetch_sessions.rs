//! Fetch sessions: requests and replies hold only what changed, and no session error loses or repeats a record.

use std::collections::BTreeSet;

use kafka_protocol::messages::{ApiKey, FetchRequest, FetchResponse};
use oms_protocol::code::Code;

use super::{printed_numbers, shared_topic, write_numbers};
use crate::support::faults::{Faults, FaultyProxy, Passing};
use crate::support::proxy::Verdict;
use crate::support::{Topic, wait_until};

/// A batch at a time, so that a session lasts for many fetches.
const READ_SLOWLY: &str = "consume --format raw --until-end -X fetch.max.bytes=1 -X auto.offset.reset=earliest";
const RECORDS: usize = 600;

fn filled_topic() -> Topic {
    let topic = shared_topic(3);
    write_numbers(&topic, 0..RECORDS);
    topic
}

#[track_caller]
fn assert_reads_once(topic: &Topic, faults: Faults) -> FaultyProxy {
    let proxy = faults.before(&topic.brokers);
    let run = topic.run_via(&proxy.address, READ_SLOWLY).exits(0);
    assert_eq!(printed_numbers(&run), Vec::from_iter(0..RECORDS));
    proxy
}

fn listed(request: &FetchRequest) -> usize {
    request.topics.iter().map(|topic| topic.partitions.len()).sum()
}

fn is_in_epoch(frame: &Passing<'_>, epoch: i32) -> bool {
    frame.request.decode::<FetchRequest>(&frame.request.body).session_epoch == epoch
}

/// Asserts that the client opened a session more than once, and went on in the later ones.
#[track_caller]
fn assert_renews_sessions(proxy: &FaultyProxy) {
    let continued = proxy.requests::<FetchRequest>().into_iter().filter(|request| request.session_epoch == 1);
    assert!(BTreeSet::from_iter(continued.map(|request| request.session_id)).len() > 1);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn only_partitions_with_news_are_listed() {
    let topic = shared_topic(20);
    let proxy = Faults::default().before(&topic.brokers);
    let mut consumer = topic.run_via(&proxy.address, "consume --format raw -X fetch.max.wait.ms=50");
    write_numbers(&topic, 0..20);
    consumer.runs_until_it_prints(20);
    // The fetch that follows the last record lists its new offset, and may not have been seen yet.
    let await_idle = || {
        let seen = proxy.count(ApiKey::Fetch);
        wait_until("it is idle", || proxy.count(ApiKey::Fetch) > seen + 2);
        proxy.count(ApiKey::Fetch)
    };
    let settled = await_idle();

    write_numbers(&topic, 20..21);
    consumer.runs_until_it_prints(21);
    await_idle();
    assert_eq!(printed_numbers(&consumer.stop()), Vec::from_iter(0..21));

    let requests = proxy.requests::<FetchRequest>().split_off(settled);
    assert!(requests.iter().all(|request| request.session_id != 0 && request.session_epoch != 0));
    assert_eq!(requests.iter().map(listed).sum::<usize>(), 1);
    let topics = proxy.replies_to::<FetchRequest>().into_iter().skip(settled - 1).flat_map(|reply| reply.responses);
    assert_eq!(BTreeSet::from_iter(topics.flat_map(|topic| topic.partitions).map(|it| it.partition_index)), [0].into());
}

#[test]
#[ignore = "needs Apache Kafka"]
fn partitions_at_their_end_are_forgotten_and_the_session_is_closed() {
    let proxy = assert_reads_once(&filled_topic(), Faults::default());
    let requests = || proxy.requests::<FetchRequest>();
    wait_until("the session is closed", || requests().last().is_some_and(|request| request.session_epoch == -1));
    let forgotten = requests().into_iter().flat_map(|request| request.forgotten_topics_data);
    assert_eq!(forgotten.flat_map(|topic| topic.partitions).count(), 2, "the third goes with the session");
    assert!(proxy.replies_to::<FetchRequest>().iter().all(|reply| reply.error_code == 0));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn the_brokers_own_session_errors_lose_nothing() {
    let topic = filled_topic();
    type Spoil = fn(&mut FetchRequest);
    let spoilers: [(Code, Spoil); 2] = [
        (Code::FetchSessionIdNotFound, |request| request.session_id ^= 1),
        (Code::InvalidFetchSessionEpoch, |request| request.session_epoch += 1),
    ];
    for (code, spoil) in spoilers {
        let faults =
            Faults::default().request(ApiKey::Fetch, move |frame| is_in_epoch(&frame, 9).then(|| frame.edit(spoil))?);
        let proxy = assert_reads_once(&topic, faults);
        assert!(proxy.replies_to::<FetchRequest>().iter().any(|reply| reply.error_code == code.code()));
        assert_renews_sessions(&proxy);
    }
}

/// The broker has sent records in each of these replies, and moved its session on.
#[test]
#[ignore = "needs Apache Kafka"]
fn replies_that_are_lost_or_replaced_lose_nothing() {
    let topic = filled_topic();
    let refusal = |code: Code| Some(FetchResponse::default().with_error_code(code.code()));
    let closed = Some(FetchResponse::default());
    for replacement in [refusal(Code::FetchSessionTopicIdError), refusal(Code::InconsistentTopicId), closed, None] {
        let faults = Faults::default().reply(ApiKey::Fetch, move |frame| match &replacement {
            _ if !is_in_epoch(&frame, 9) => None,
            Some(replacement) => frame.edit(|reply: &mut FetchResponse| *reply = replacement.clone()),
            None => Some(Verdict::Cut),
        });
        assert_renews_sessions(&assert_reads_once(&topic, faults));
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_partition_that_errs_leaves_the_session_and_comes_back() {
    let faults = Faults::default().reply(ApiKey::Fetch, |frame| {
        let spoil = |reply: &mut FetchResponse| {
            let answer = &mut reply.responses[0].partitions[0];
            answer.error_code = Code::InconsistentTopicId.code();
            answer.records = None;
        };
        (frame.nth == 3).then(|| frame.edit(spoil))?
    });
    assert_reads_once(&filled_topic(), faults);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_broker_that_grants_no_session_gets_full_fetches() {
    // Kafka answers these as it does when its cache has no slot.
    let faults = Faults::default()
        .request(ApiKey::Fetch, |frame| frame.edit(|request: &mut FetchRequest| request.session_epoch = -1));
    let requests = assert_reads_once(&filled_topic(), faults).requests::<FetchRequest>();
    assert!(requests.iter().all(|request| request.session_id == 0 && listed(request) > 0));
}
