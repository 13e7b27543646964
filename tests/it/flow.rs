//! The whole flow, and its verifier's power to fail it.

use kafka_protocol::messages::ApiKey;
use oms_protocol::batch::{Batch, BatchBuilder, BatchHeader, Batches, Headers, NewRecord, Record, RecordCursor};
use oms_protocol::compression::{Codec, Inflater};
use rustix::process::Signal;

use crate::chaos::QUICK_FAILOVER;
use crate::support::faults::Faults;
use crate::support::{Finished, Kafka, admin, embedded, engine, one_core, setting, wait_until};

/// Many shards on few cores of a busy machine wait long for their turns.
const OPTIONS: &str = "--report {report} -X stall.timeout.ms=120000";

#[track_caller]
pub fn assert_clean(run: &Finished, records: u64) {
    run.reports([("acknowledged", records), ("routed", records), ("verified", records)]);
    run.reports([("lost", 0), ("duplicated", 0), ("reordered", 0)]);
}

#[test]
fn it_runs_on_the_embedded_broker_and_warns_of_cores_that_it_lacks() {
    let run = engine(&format!("--cores 0-15,8000-8015 --num-records 5000 {OPTIONS}")).exits(0);
    run.says("8000-8015 are not available").says("not durable");
    assert_clean(&run, 5_000);
}

#[test]
fn eight_shards_share_each_core() {
    let run = engine(&format!("--cores 0-15 --shards-per-core 8 --num-records 5000 {OPTIONS}")).exits(0);
    assert_eq!(run.count("shards"), 8 * run.report["cores"].as_array().unwrap().len() as u64);
    assert_clean(&run, 5_000);
}

#[test]
fn each_driver_runs_it() {
    for driver in ["epoll", "glommio", "io-uring"] {
        let run = engine(&format!("--driver {driver} --num-records 2000 {OPTIONS}")).finish();
        if driver != "epoll" && host_blocks_io_uring() {
            assert_eq!(run.says("io_uring").says("--driver epoll").code, Some(1));
        } else {
            assert_eq!((run.code, run.report["driver"].as_str()), (Some(0), Some(driver)), "{}", run.stderr);
            assert_clean(&run, 2_000);
        }
    }
}

/// Container runtimes often block it.
fn host_blocks_io_uring() -> bool {
    // SAFETY: the parameters are all zero, so they name no descriptor and no memory.
    unsafe { rustix::io_uring::io_uring_setup(1, &mut Default::default()) }.is_err()
}

#[test]
fn a_signal_ends_it_with_every_message_verified() {
    for signal in [Signal::INT, Signal::TERM] {
        let mut flow = engine(&format!("--duration 1h --throughput 500 -X drain.timeout.ms=120000 {OPTIONS}"));
        flow.runs_until_it_says("acknowledged");
        flow.signal(signal);
        let run = flow.exits(0);
        assert!(run.says("every message arrived once").count("acknowledged") > 0);
        assert_clean(&run, run.count("acknowledged"));
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn it_runs_on_three_nodes_and_leaves_no_topic_behind() {
    let records = setting("FLOW_RECORDS", 20_000);
    let size = setting("FLOW_RECORD_SIZE", "100".to_owned());
    let kafka = Kafka::own(&format!("--nodes 3 {QUICK_FAILOVER}"));
    let brokers = &kafka.bootstrap;
    let flow_topics = || admin::topic_names(brokers).into_iter().filter(|name| name.starts_with("oms-flow-"));
    let mut flow = engine(&format!("-b {brokers} --cores 0-15 --num-records {records} --record-size {size} {OPTIONS}"));

    flow.runs_until("it has made its topics", |_| flow_topics().count() == 5);
    let topics = admin::metadata(brokers, None).topics;
    assert!(topics.iter().flat_map(|topic| &topic.partitions).all(|partition| partition.replica_nodes.len() == 3));
    let run = flow.exits(0);
    println!("{}", run.stderr);
    assert_clean(&run, records);
    wait_until("its topics are gone", || flow_topics().count() == 0);

    // It is here to save the start of another three nodes.
    crate::traps::fetching::truncation_by_an_unclean_election_is_reported_and_skips_nothing(&kafka);
}

/// Runs the flow with `tamper` applied to one routed batch on its way to the verifier.
fn run_tampered(tamper: fn(&mut Vec<Record<'_>>)) -> Finished {
    let (_broker, address) = embedded();
    let mut is_done = false;
    let faults = Faults::default().reply(ApiKey::Fetch, move |frame| {
        frame.edit_batches(|bytes| {
            let batches: Vec<_> = Batches::new(bytes).map(Result::unwrap).collect();
            // A record that is added needs an offset, and can take that of a marker.
            let victim = batches.windows(2).position(|pair| pair[0].header.record_count > 1 && pair[1].header.control);
            if let Some(victim) = victim.filter(|_| !is_done) {
                let mut parts: Vec<_> = batches.iter().map(|batch| batch.bytes().to_vec()).collect();
                parts[victim] = rewritten(&batches[victim], tamper);
                *bytes = parts.concat();
                is_done = true;
            }
        })
    });
    let proxy = faults.before(&address);
    let load = "--num-records 1000 --record-size 20 --partitions 1";
    let run = engine(&format!("-b {} {load} {} --report {{report}}", proxy.address, one_core())).exits(1);
    run.says("FAILED").says("are kept");
    run
}

fn rewritten(batch: &Batch<'_>, tamper: fn(&mut Vec<Record<'_>>)) -> Vec<u8> {
    let mut inflater = Inflater::new(1 << 20);
    let mut cursor = RecordCursor::new(&batch.header);
    let plain = inflater.inflate(batch.header.codec, batch.records()).unwrap();
    let mut records = std::iter::from_fn(|| cursor.next(plain).unwrap()).collect();
    tamper(&mut records);

    let mut builder = BatchBuilder::default();
    let mut bytes = Vec::new();
    for Record { timestamp_ms, key, value, headers, .. } in records {
        builder.append_to_vec(&mut bytes, &NewRecord { timestamp_ms, key, value, headers: [headers, Headers::NONE] });
    }
    bytes.truncate(builder.records_len());
    let BatchHeader { record_count, last_offset_delta, .. } = builder.header();
    let header = BatchHeader { codec: Codec::None, record_count, last_offset_delta, ..batch.header };
    [&header.encode(&bytes)[..], &bytes].concat()
}

#[test]
fn the_verifier_finds_a_dropped_message() {
    let run = run_tampered(|records| _ = records.pop());
    run.says("1 lost").reports([("lost", 1), ("duplicated", 0), ("reordered", 0)]);
}

#[test]
fn the_verifier_finds_a_repeated_message() {
    let run = run_tampered(|records| records.push(*records.last().unwrap()));
    run.says("1 duplicated").reports([("lost", 0), ("duplicated", 1), ("reordered", 0)]);
}

#[test]
fn the_verifier_finds_a_reordered_message() {
    let run = run_tampered(|records| records.swap(0, 1));
    run.says("1 reordered").reports([("lost", 0), ("duplicated", 0), ("reordered", 1)]);
}
