//! Memory stays bounded, and the process stays stoppable, whatever the broker or the reader does.

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, MetadataResponse};
use oms_protocol::batch::{BatchHeader, Batches};
use rustix::process::Signal;
use serde_json::json;

use crate::support::faults::{Faults, Passing, STALL};
use crate::support::proxy::Verdict;
use crate::support::{Finished, Running, Topic, embedded, engine_command, limited_engine_command, unique};

const MIB: u64 = 1 << 20;
const ALLOWANCE: u64 = 16 * MIB;
const POOL: u64 = 8 * MIB;
const PARTITION_COUNTS: [usize; 2] = [16, 160];

fn small_pools() -> String {
    format!("-X buffer.memory={POOL} -X fetch.memory={POOL}")
}

/// Runs a command with so little writable memory that trusting a length from the wire would abort it.
fn run_capped(topic: &Topic, brokers: &str, command: &str) -> Finished {
    let arguments = topic.arguments(brokers, &format!("{command} {}", small_pools()));
    Running::start(limited_engine_command("-d 262144"), &arguments).exits(1)
}

/// Keeps the start of a reply, and then claims the longest array that the protocol can express.
fn absurd_count(kept: usize) -> impl FnMut(Passing<'_>) -> Option<Verdict> {
    move |frame| Some(Verdict::Replace([&frame.body[..kept], b"\xff\xff\xff\xff\x07"].concat().into()))
}

#[test]
fn an_absurd_reply_is_an_error_and_allocates_nothing() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 1);
    topic.fill(10);
    let raw = |bytes: &'static [u8]| move |_: Passing<'_>| Some(Verdict::Raw(Bytes::from_static(bytes)));
    let halved = |frame: Passing<'_>| Some(Verdict::Replace(frame.body.slice(..frame.body.len() / 2)));
    let far_partition = |reply: &mut MetadataResponse| {
        reply.topics.iter_mut().for_each(|topic| topic.partitions[0].partition_index = i32::MAX);
    };
    let none = Faults::default;
    let consume = "consume --until-end --group {t}";
    let produce = "produce --num-records 1";
    for (faults, command, complaint) in [
        (none().reply(ApiKey::Fetch, raw(b"\x7f\xff\xff\xff")), consume, "receive.message.max.bytes"),
        (none().reply(ApiKey::Fetch, raw(b"\xff\xff\xff\xff")), consume, "corrupt"),
        (none().reply(ApiKey::Fetch, raw(b"\x00\x00\x00\x05\x7f\x00\x00\x00\x00")), consume, "corrupt"),
        (none().reply(ApiKey::Fetch, halved), consume, "corrupt"),
        (none().reply(ApiKey::Fetch, absurd_count(10)), consume, "corrupt"),
        (none().reply(ApiKey::ListOffsets, absurd_count(4)), consume, "corrupt"),
        (none().reply(ApiKey::OffsetFetch, absurd_count(4)), consume, "corrupt"),
        (none().reply(ApiKey::Metadata, absurd_count(4)), produce, "corrupt"),
        (none().reply(ApiKey::Metadata, move |frame| frame.edit(far_partition)), produce, "corrupt"),
        (none().reply(ApiKey::Produce, absurd_count(0)), produce, "corrupt"),
    ] {
        // Each run has a group of its own, as one that fails may not get to leave it.
        let command = command.replace("{t}", &unique("group"));
        assert_eq!(run_capped(&topic, &faults.before(&address).address, &command).says(complaint).stdout, "");
    }
}

#[test]
fn a_corrupt_batch_stops_reading_there_and_is_never_skipped() {
    fn flip_a_bit(batch: &mut [u8]) {
        *batch.last_mut().unwrap() ^= 1;
    }
    fn claim_countless_records(batch: &mut [u8]) {
        let sound = Batches::new(batch).next().unwrap().unwrap();
        let header = BatchHeader { record_count: i32::MAX, ..sound.header }.encode(sound.records());
        batch[..header.len()].copy_from_slice(&header);
    }
    let (_broker, address) = embedded();
    for spoil in [flip_a_bit, claim_countless_records] {
        let topic = Topic::new(&address, 1);
        (0..3).for_each(|_| _ = topic.run("produce --num-records 1").exits(0));
        let faults = Faults::default().reply(ApiKey::Fetch, move |frame| {
            frame.edit_batches(|bytes| {
                let lens: Vec<_> = Batches::new(bytes).map(|batch| batch.unwrap().bytes().len()).collect();
                spoil(&mut bytes[lens[0]..][..lens[1]]);
            })
        });
        let run = run_capped(&topic, &faults.before(&address).address, "consume --until-end --group {t}");
        let printed = run.lines().len() as u64;
        run.says(&format!("offset {printed} of {topic}-0 cannot be read")).says("Nothing was skipped");
        assert!((1..=2).contains(&printed) && topic.committed() <= printed, "{}", run.stdout);
    }
}

#[test]
fn a_batch_that_inflates_past_the_limit_is_an_error_that_names_the_limit() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 1);
    let line = json!({ "value": "a".repeat(3 << 20) }).to_string();
    topic.run("produce --input - --format raw -X max.request.size=4000000").input(line).exits(0);

    let run = run_capped(&topic, &address, "consume --until-end --quiet -X receive.message.max.bytes=1000000");
    run.says("offset 0").says("Raise receive.message.max.bytes").reports([("consumed", 0)]);
    topic.run("consume --until-end --quiet --format raw").exits(0).reports([("consumed", 1)]);
}

/// Asserts that it has kept within `pools`, and that one signal ends it though its work cannot be finished.
#[track_caller]
fn assert_bounded_and_stoppable(running: Running, pools: u64) -> Finished {
    let peak = running.peak_resident_bytes();
    assert!(peak <= pools + ALLOWANCE, "{} MiB were resident, with pools of {} MiB", peak / MIB, pools / MIB);
    running.signal(Signal::TERM);
    running.exits(1)
}

/// Every timeout but the drain's is beyond the tests' patience, so only that one can end the process.
fn stubborn() -> String {
    let timeouts = "-X delivery.timeout.ms=3600000 -X default.api.timeout.ms=3600000 -X transaction.timeout.ms=900000";
    format!("{} {timeouts} -X drain.timeout.ms=500", small_pools())
}

#[test]
fn a_producer_stays_within_its_pool_while_brokers_are_frozen() {
    let (_broker, address) = embedded();
    for partitions in PARTITION_COUNTS {
        let topic = Topic::new(&address, partitions);
        let proxy = Faults::default().reply(ApiKey::Produce, |_| STALL).before(&address);
        let load = "produce --duration 1h --throughput -1 --keys 10000 -X request.timeout.ms=3000";
        let mut producer = topic.run_via(&proxy.address, &format!("{load} {}", stubborn()));
        producer.runs_until("it is sending", |_| proxy.strikes() > 0);
        proxy.freeze(true);
        producer.runs_until_it_says("no reply to Produce");

        let run = assert_bounded_and_stoppable(producer, POOL);
        assert!(run.reports([("acknowledged", 0)]).count("unknown") > 0 && run.count("failed") > 0);
    }
}

#[test]
fn a_blocked_consumer_and_a_blocked_router_stay_within_their_pools() {
    for partitions in PARTITION_COUNTS {
        let (_broker, address) = embedded();
        let topic = Topic::routed(&address, partitions);
        // More than the pools and the allowance together.
        topic.run("produce --num-records 4000 --record-size 16000 --keys 10000").exits(0);

        let proxy = Faults::default().reply(ApiKey::Produce, |_| STALL).before(&address);
        let mut router = topic.run_via(&proxy.address, &format!("route -X request.timeout.ms=3000 {}", stubborn()));
        let command = format!("consume --group blocked {}", stubborn());
        let mut consumer = Running::piped(engine_command(), &topic.arguments(&address, &command));
        router.runs_until_it_says("no reply to Produce");
        consumer.runs_until_it_says("read");

        assert_bounded_and_stoppable(router, 2 * POOL).reports([("routed", 0)]);
        assert!(assert_bounded_and_stoppable(consumer, POOL).says("drain.timeout.ms").count("consumed") < 4_000);
    }
}
