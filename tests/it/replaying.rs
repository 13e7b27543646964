//! `replay` with a choice: whatever is chosen when, each letter goes back once.

use kafka_protocol::messages::ApiKey;
use oms_protocol::code::Code;
use rustix::process::Signal;
use serde_json::json;

use crate::support::faults::Faults;
use crate::support::judge::as_text;
use crate::support::{Kafka, Topic, wait_until};

/// An input whose records have all failed. Those whose number is a multiple of ten are no JSON.
fn failed(letters: usize) -> Topic {
    let topic = Topic::routed(&Kafka::shared().bootstrap, 2);
    let lines = (0..letters).map(|n| {
        let value = if n % 10 == 0 { "?".into() } else { json!({ "n": n, "third": n % 3 }).to_string() };
        format!("{}\n", json!({ "key": n.to_string(), "value": value }))
    });
    topic.run("produce --input - --format raw").input(String::from_iter(lines)).exits(0);
    let route = topic.run("route --format json --route body.never:{t}.low --until-end").exits(0);
    route.reports([("dead_lettered", letters as u64)]);
    topic
}

/// The numbers of the records that have come back, in order of number.
fn replayed(topic: &Topic) -> Vec<usize> {
    topic.await_markers();
    let copies = topic.java_reads().into_iter().filter(|record| record.header("oms.source").is_some());
    let mut numbers = Vec::from_iter(copies.map(|record| as_text(&record.key.unwrap()).parse().unwrap()));
    numbers.sort_unstable();
    numbers
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_later_replay_sends_exactly_what_is_left() {
    let topic = failed(100);
    let dry_run = |options: &str| {
        let arguments = format!("replay --from {topic} -b {} --dry-run {options}", topic.brokers);
        crate::support::engine(&arguments).exits(0)
    };
    let run = dry_run("--where header.oms.error.cause==undecodable");
    run.says("10 letters would be sent and 90 left").says("0 chosen       90 left  unroutable");
    assert_eq!(Vec::from_iter(run.lines().iter().map(|line| line["cause"].clone())), vec![json!("undecodable"); 10]);
    assert!(replayed(&topic).is_empty());

    let thirds = "replay --format json --where body.third==1";
    let run = topic.run(thirds).exits(0);
    run.reports([("routed", 30), ("left", 70), ("dropped", 0)]);
    assert_eq!(run.report["causes"]["undecodable"], json!({ "chosen": 0, "left": 10 }));
    assert_eq!(replayed(&topic), Vec::from_iter((0..100).filter(|n| n % 3 == 1 && n % 10 != 0)));
    topic.run(thirds).exits(0).reports([("routed", 0), ("left", 70)]);
    topic.run("replay --num-records 25").exits(0).reports([("routed", 25), ("left", 45)]);
    topic.run("replay --format json --where body.third==2 --num-records 4").exits(0).reports([("routed", 4)]);
    topic.run("replay").exits(0).reports([("routed", 41), ("left", 0), ("dropped", 0)]);
    topic.run("replay").exits(0).reports([("routed", 0)]);
    assert_eq!(replayed(&topic), Vec::from_iter(0..100));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_choice_is_sent_once_through_aborts_and_a_kill() {
    let topic = failed(20_000);
    let slowly = "-X commit.interval.ms=10 -X max.poll.records=200";
    // After the abort, reading goes back to the first letter that is left, before all that was sent.
    let mut commits = 0;
    let faults = Faults::default().reply(ApiKey::TxnOffsetCommit, move |frame| {
        commits += 1;
        (commits == 3).then_some(())?;
        frame.edit(|reply: &mut kafka_protocol::messages::TxnOffsetCommitResponse| {
            reply.topics[0].partitions[0].error_code = Code::IllegalGeneration.code();
        })
    });
    let proxy = faults.before(&topic.brokers);
    let run = topic.run_via(&proxy.address, &format!("replay --format json --where body.third==1 {slowly}")).exits(0);
    run.reports([("routed", 6_000), ("transactions_aborted", 1)]);

    let size = topic.size();
    let killed = topic.run(&format!("replay --format json --where body.third==2 {slowly}"));
    wait_until("it has sent some", || topic.size() > size + 500);
    killed.signal(Signal::KILL);
    drop(killed);
    topic.run("replay").exits(0);
    assert_eq!(replayed(&topic), Vec::from_iter(0..20_000));
}

#[test]
#[ignore = "needs Apache Kafka"]
fn any_groups_letter_chooses_its_record() {
    let topic = failed(20);
    let route = format!("route --from {topic} --group {topic}-b --route default:{topic}.high --until-end");
    crate::support::engine(&format!("{route} -b {} {}", topic.brokers, crate::support::one_core())).exits(0);
    topic.run("replay --where header.oms.error.group=={t}-b").exits(0).reports([("routed", 20), ("dropped", 20)]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn notes_of_an_earlier_error_topic_pass_over_no_letter() {
    let mut topic = failed(20);
    topic.run("replay --format json --where body.third==1").exits(0).reports([("routed", 6)]);
    let place = topic.outputs.iter().position(|output| output.name.ends_with(".errors")).unwrap();
    let errors = topic.outputs.remove(place).recreate();
    errors.run("produce --format raw --num-records 40 --keys 1000 --record-size 1").exits(0);
    topic.run("replay").exits(1).says("delete that topic");
    if Kafka::shared().release() >= (2, 8) {
        let reset = format!("groups reset {topic}.replay -t {errors} --to-earliest --execute -b {}", topic.brokers);
        crate::support::engine(&reset).exits(0);
        topic.run("replay").exits(0).reports([("routed", 40)]);
    }
}
