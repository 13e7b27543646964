//! The idempotent producer: every record once and in order, or a truthful word on its fate.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use kafka_protocol::messages::*;
use oms_protocol::batch::{BatchHeader, Batches};
use oms_protocol::code::Code;

use super::{PRODUCE_LINES, assert_holds_numbers, numbered, shared_topic};
use crate::support::admin::{ask, text};
use crate::support::faults::{Faults, FaultyProxy, STALL, Switch, recode_batches};
use crate::support::proxy::Verdict;
use crate::support::{Finished, Kafka, Topic};

/// Each batch that passed the proxy, with its partition.
fn sent_batches(proxy: &FaultyProxy) -> Vec<(i32, BatchHeader, Bytes)> {
    let topics = proxy.requests::<ProduceRequest>().into_iter().flat_map(|request| request.topic_data);
    let batches = topics.flat_map(|topic| topic.partition_data).map(|data| (data.index, data.records.unwrap()));
    batches.map(|(index, bytes)| (index, Batches::new(&bytes).next().unwrap().unwrap().header, bytes)).collect()
}

/// Asserts that 2,000 numbers get through the proxy as if nothing had happened.
#[track_caller]
fn assert_delivers(topic: &Topic, proxy: &FaultyProxy, options: &str) -> Finished {
    let run = topic.run_via(&proxy.address, &format!("{PRODUCE_LINES} {options}")).input(numbered(topic, 0..2_000));
    let run = run.exits(0);
    run.reports([("acknowledged", 2_000)]);
    assert_holds_numbers(topic, 2_000);
    run
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_batch_whose_reply_is_lost_is_resent_unchanged_and_lands_once() {
    let topic = shared_topic(2);
    let faults = Faults::default()
        .reply(ApiKey::Produce, |frame| (frame.nth % 7 == 1).then_some(Verdict::Cut))
        .request(ApiKey::Produce, |frame| (frame.nth % 23 == 0).then_some(Verdict::Cut));
    let proxy = faults.before(&topic.brokers);
    assert!(assert_delivers(&topic, &proxy, "").count("retries") > 0);

    let mut first_copies = BTreeMap::new();
    for (partition, header, bytes) in sent_batches(&proxy) {
        assert_eq!(first_copies.entry((partition, header.base_sequence)).or_insert(bytes.clone()), &bytes);
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn zero_copy_sends_land_once_through_cut_connections_and_a_pool_that_is_reused() {
    for driver in ["auto", "glommio", "epoll"] {
        let topic = shared_topic(2);
        let faults = Faults::default()
            .reply(ApiKey::Produce, |frame| (frame.nth % 5 == 1).then_some(Verdict::Cut))
            .request(ApiKey::Produce, |frame| (frame.nth % 7 == 0).then_some(Verdict::Cut));
        let proxy = faults.before(&topic.brokers);
        let options = "-X socket.zero.copy=true -X compression.type=none -X batch.size=32768 -X buffer.memory=262144";
        let run = topic.run_via(&proxy.address, &format!("{PRODUCE_LINES} --driver {driver} {options}"));
        // On the ring, that is the kernel's own word that it took the sends as loans, and on loopback had to copy them.
        run.input(numbered(&topic, 0..20_000)).exits(0).says("the kernel copies");
        assert_holds_numbers(&topic, 20_000);
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_timeout_or_half_a_reply_ends_the_connection_and_loses_nothing() {
    let topic = shared_topic(2);
    // A frame that promises more than it holds swallows the start of the next.
    let half = Verdict::Raw(Bytes::from_static(b"\x00\x01\x00\x00\x00\x00"));
    let faults = Faults::default()
        .reply(ApiKey::Produce, |frame| STALL.filter(|_| frame.nth == 4))
        .reply(ApiKey::Produce, move |frame| (frame.nth == 12).then(|| half.clone()));
    assert_delivers(&topic, &faults.before(&topic.brokers), "-X request.timeout.ms=1500").says("no reply to Produce");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_batch_that_may_be_in_the_log_expires_as_unknown_and_any_other_as_failed() {
    let clean_refusals =
        |is_chosen: fn(usize) -> bool| Faults::default().refuse_batches(Code::NotEnoughReplicas, is_chosen);
    let after_append =
        |code| clean_refusals(|nth| nth > 1).reply(ApiKey::Produce, move |frame| recode_batches(&frame, 0, code));
    let lost_reply = clean_refusals(|nth| nth > 1).reply(ApiKey::Produce, |_| Some(Verdict::Cut));
    let cases = [
        (lost_reply, 1),
        (after_append(Code::RequestTimedOut), 1),
        (after_append(Code::NotEnoughReplicasAfterAppend), 1),
        (clean_refusals(|_| true), 0),
    ];
    let started = cases.map(|(faults, in_log)| {
        let topic = shared_topic(1);
        let proxy = faults.before(&topic.brokers);
        (topic.run_via(&proxy.address, "produce --num-records 1 -X delivery.timeout.ms=10000"), proxy, topic, in_log)
    });
    for (producer, _proxy, topic, in_log) in started {
        let run = producer.exits(1);
        run.says("NOT_ENOUGH_REPLICAS").reports([("acknowledged", 0), ("unknown", in_log), ("failed", 1 - in_log)]);
        assert_eq!(topic.size(), in_log);
    }
}

/// Sends numbers before, while and after Metadata replies are changed by `spoil`.
fn assert_delivers_despite_metadata(spoil: fn(&mut MetadataResponse)) {
    let topic = shared_topic(2);
    let spoiling = Switch::default();
    // Leaves room for a lower epoch. Produce requests name none, so the broker never sees it.
    let raise_epochs = |reply: &mut MetadataResponse| {
        reply
            .topics
            .iter_mut()
            .flat_map(|topic| &mut topic.partitions)
            .for_each(|partition| partition.leader_epoch += 5);
    };
    let faults = Faults::default()
        .reply(ApiKey::Metadata, spoiling.guard(move |frame| frame.edit(spoil)))
        .reply(ApiKey::Metadata, move |frame| frame.edit(raise_epochs));
    let proxy = faults.before(&topic.brokers);
    let command = format!("{PRODUCE_LINES} -X metadata.max.age.ms=20 -X retry.backoff.max.ms=50");
    let mut producer = topic.run_via(&proxy.address, &command).input(numbered(&topic, 0..100));
    producer.runs_until("the first records are in", |_| topic.size() == 100);

    spoiling.turn(true);
    let asked = proxy.count(ApiKey::Metadata);
    producer.runs_until("it has taken in a spoilt reply", |_| proxy.count(ApiKey::Metadata) > asked + 1);
    producer = producer.input(numbered(&topic, 100..200));
    producer.runs_until("more records are in", |_| topic.size() == 200);
    spoiling.turn(false);

    producer.input(numbered(&topic, 200..300)).exits(0).reports([("acknowledged", 300), ("sequence_gaps", 0)]);
    assert_holds_numbers(&topic, 300);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_topic_that_metadata_hides_for_a_while_keeps_its_sequences() {
    assert_delivers_despite_metadata(|reply| reply.topics.clear());
    assert_delivers_despite_metadata(|reply| {
        reply.topics[0].error_code = Code::UnknownTopicOrPartition.code();
        reply.topics[0].partitions.clear();
    });
}

#[test]
#[ignore = "needs Apache Kafka"]
fn metadata_without_brokers_is_ignored() {
    assert_delivers_despite_metadata(|reply| reply.brokers.clear());
}

#[test]
#[ignore = "needs Apache Kafka"]
fn metadata_with_an_older_leader_epoch_is_ignored() {
    assert_delivers_despite_metadata(|reply| {
        reply.topics[0].partitions.iter_mut().for_each(|partition| partition.leader_id = BrokerId(-1));
    });
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_gap_in_the_leaders_log_is_reported_and_bumps_only_that_partitions_epoch() {
    for code in [Code::OutOfOrderSequenceNumber, Code::UnknownProducerId] {
        let topic = shared_topic(2);
        let proxy = Faults::default().refuse_batches(code, |nth| nth == 5).before(&topic.brokers);
        let run = topic.run_via(&proxy.address, PRODUCE_LINES).input(numbered(&topic, 0..2_000)).exits(1);
        run.says("may be lost").reports([("acknowledged", 2_000), ("sequence_gaps", 1)]);
        assert_holds_numbers(&topic, 2_000);

        let batches = sent_batches(&proxy);
        let bumped: Vec<_> = batches.iter().filter(|(_, header, _)| header.producer.epoch > 0).collect();
        assert_eq!(BTreeSet::from_iter(bumped.iter().map(|(partition, ..)| partition)).len(), 1);
        assert_eq!(bumped[0].1.base_sequence, 0);
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn no_batch_overtakes_one_that_was_refused() {
    // The first is the hard case: a broker that has not heard of a producer takes any sequence from it.
    let topic = shared_topic(1);
    let faults = Faults::default().refuse_batches(Code::NotLeaderOrFollower, |nth| nth == 1 || nth % 20 == 0);
    assert_delivers(&topic, &faults.before(&topic.brokers), "").reports([("sequence_gaps", 0)]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_duplicate_sequence_number_is_an_acknowledgement() {
    let topic = shared_topic(1);
    let faults =
        Faults::default().reply(ApiKey::Produce, |frame| recode_batches(&frame, 0, Code::DuplicateSequenceNumber));
    assert_delivers(&topic, &faults.before(&topic.brokers), "").reports([("retries", 0)]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn no_more_batches_are_out_than_a_broker_remembers() {
    let topic = shared_topic(1);
    let out = Arc::new(AtomicUsize::new(0));
    let peak = Arc::new(AtomicUsize::new(0));
    let sent = out.clone();
    let noted = peak.clone();
    let faults = Faults::default()
        .request(ApiKey::Produce, move |_| {
            noted.fetch_max(sent.fetch_add(1, SeqCst) + 1, SeqCst);
            Some(Verdict::Forward)
        })
        .reply(ApiKey::Produce, move |_| {
            out.fetch_sub(1, SeqCst);
            Some(Verdict::Delay(Duration::from_millis(5)))
        });
    assert_delivers(&topic, &faults.before(&topic.brokers), "-X max.in.flight.requests.per.connection=100");
    assert!((2..=5).contains(&peak.load(SeqCst)), "{peak:?}");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_batch_too_large_for_the_topic_is_split_in_order() {
    let topic = Topic::configured(&Kafka::shared().bootstrap, 1, "max.message.bytes=2000");
    let proxy = Faults::default().before(&topic.brokers);
    assert_delivers(&topic, &proxy, "-X batch.size=65536 -X compression.type=none -X linger.ms=1000");
    let batches = sent_batches(&proxy);
    assert!(batches.iter().any(|(.., bytes)| bytes.len() > 2_000));
    assert!(batches.iter().all(|(_, header, _)| header.producer.epoch == 0));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn java_reads_lz4_batches_of_many_blocks() {
    let topic = shared_topic(1);
    let proxy = Faults::default().before(&topic.brokers);
    let command = format!("{PRODUCE_LINES} -X batch.size=900000 -X linger.ms=60000");
    topic.run_via(&proxy.address, &command).input(numbered(&topic, 0..10_000)).exits(0);
    assert_holds_numbers(&topic, 10_000);
    assert!(sent_batches(&proxy).iter().any(|(_, header, bytes)| header.record_count > 5_000 && bytes.len() < 200_000));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn requests_say_what_the_protocol_crates_defaults_would_not() {
    let topic = shared_topic(1);
    let proxy = Faults::default().before(&topic.brokers);
    assert_delivers(&topic, &proxy, "");
    assert!(proxy.requests::<ProduceRequest>().iter().all(|sent| sent.acks == -1 && sent.transactional_id.is_none()));
    assert_eq!(proxy.requests::<InitProducerIdRequest>()[0].transactional_id, None);
    assert!(proxy.requests::<MetadataRequest>().iter().all(|sent| !sent.allow_auto_topic_creation));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_leader_that_has_forgotten_the_producer_is_no_sign_of_loss() {
    let topic = shared_topic(1);
    let proxy = Faults::default().refuse_batches(Code::UnknownProducerId, |nth| nth == 5).before(&topic.brokers);
    let run = topic.run_via(&proxy.address, PRODUCE_LINES).input(two_days_old(&numbered(&topic, 0..500))).exits(0);
    run.reports([("acknowledged", 500), ("sequence_gaps", 0)]);
    assert_holds_numbers(&topic, 500);
}

/// Needs a cluster that forgets producers within seconds.
pub fn an_idle_producer_that_its_leader_forgets_goes_on(brokers: &str) {
    let topic = Topic::new(brokers, 1);
    let mut producer = topic.run(PRODUCE_LINES).input(numbered(&topic, 0..100));
    let partition = describe_producers_request::TopicRequest::default().with_name(text(&topic.name));
    let request = DescribeProducersRequest::default().with_topics(vec![partition.with_partition_indexes(vec![0])]);
    producer.runs_until("its leader has forgotten it", |_| {
        topic.size() == 100 && ask(brokers, 0, &request).unwrap().topics[0].partitions[0].active_producers.is_empty()
    });
    producer.input(numbered(&topic, 100..200)).exits(0).reports([("acknowledged", 200), ("sequence_gaps", 0)]);
    assert_holds_numbers(&topic, 200);
}

fn two_days_old(lines: &str) -> String {
    let timestamp_ms = (SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - 2 * 86_400) * 1_000;
    lines.replace('{', &format!("{{\"timestamp\":{timestamp_ms},"))
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_resend_that_the_leader_may_not_recognise_for_its_age_is_warned_of() {
    for is_old in [true, false] {
        let topic = shared_topic(1);
        let faults = Faults::default().reply(ApiKey::Produce, |frame| (frame.nth == 1).then_some(Verdict::Cut));
        let proxy = faults.before(&topic.brokers);
        let lines = if is_old { two_days_old(&numbered(&topic, 0..1)) } else { numbered(&topic, 0..1) };
        let run = topic.run_via(&proxy.address, PRODUCE_LINES).input(lines).exits(0);
        assert_eq!(run.stderr.contains(&format!("of {topic}-0 may be there twice")), is_old, "{}", run.stderr);
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn without_idempotence_a_batch_is_sent_again_only_as_often_as_retries_says() {
    for retries in [0, 2] {
        let topic = shared_topic(1);
        let proxy = Faults::default().reply(ApiKey::Produce, |_| Some(Verdict::Cut)).before(&topic.brokers);
        let command = format!("produce --num-records 1 -X acks=1 -X retries={retries}");
        let run = topic.run_via(&proxy.address, &command).exits(1);
        run.says("went unanswered").reports([("acknowledged", 0), ("unknown", 1), ("retries", retries)]);
        assert_eq!(topic.size(), retries + 1);
    }
}
