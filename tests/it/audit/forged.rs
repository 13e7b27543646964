//! Outputs that are forged to have each fault.

use kafka_protocol::messages::{ApiKey, FetchRequest};
use oms_engine::EmbeddedBroker;
use serde_json::{Value, json};

use super::{audit, write};
use crate::support::faults::Faults;
use crate::support::{Finished, Topic, embedded, engine};

fn input_record(offset: i64) -> Value {
    json!({ "timestamp": 1_000 + offset, "value": "anyone's" })
}

/// The output of `input_record`, with `headers` before its source.
fn output_record(topic: &Topic, offset: i64, headers: &[(&str, &str)]) -> Value {
    let source = format!("{topic}:0:{offset}");
    let headers = headers.iter().copied().chain([("oms.source", source.as_str())]);
    let mut record = input_record(offset);
    record["headers"] = headers.map(|(name, value)| json!({ "name": name, "value": value })).collect();
    record
}

/// Audits an input of 100 records whose outputs name `sources`, in that order.
fn audit_sources(sources: impl IntoIterator<Item = i64>, options: &str) -> Finished {
    let (_broker, b) = embedded();
    let topic = Topic::routed(&b, 1);
    write(&topic, (0..100).map(input_record));
    write(&topic.outputs[2], sources.into_iter().map(|offset| output_record(&topic, offset, &[])));
    audit(&topic, options).finish()
}

fn figures(run: &Finished) -> [u64; 5] {
    ["verified", "not_routed_yet", "lost", "duplicated", "reordered"]
        .map(|name| run.report[name].as_u64().expect(&run.stderr))
}

#[test]
fn records_past_the_last_routed_one_are_not_lost() {
    let run = audit_sources(0..60, "");
    assert_eq!((run.code, figures(&run)), (Some(0), [60, 40, 0, 0, 0]));
}

#[test]
fn missing_repeated_and_reordered_offsets_are_listed_alike_in_one_pass_or_several() {
    for options in ["", "--memory-bytes 8"] {
        let run = audit_sources((0..10).chain(13..70).chain([68, 69, 71, 70]).chain(72..100), options);
        assert_eq!((run.code, figures(&run)), (Some(1), [97, 0, 3, 2, 1]), "{options}");
        assert_eq!(run.report["missing"], json!([{"partition": 0, "first": 10, "last": 12}]));
        assert_eq!(run.report["repeated"], json!([{"partition": 0, "first": 68, "last": 69}]));
        assert!(run.stdout.contains("-0 offsets 10 to 12"), "{}", run.stdout);
    }
}

#[test]
fn faults_that_span_two_passes_are_found_as_in_one() {
    for options in ["", "--memory-bytes 8"] {
        // The second pass holds offsets 0 to 49.
        let run = audit_sources((0..40).chain([60]).chain(40..48).chain(52..60).chain(61..100).chain([3]), options);
        assert_eq!((run.code, figures(&run)), (Some(1), [96, 0, 4, 1, 16]), "{options}");
        assert_eq!(run.report["missing"], json!([{"partition": 0, "first": 48, "last": 51}]));
    }
}

#[test]
fn a_record_missing_at_the_end_of_a_range_is_lost_if_a_later_one_was_routed() {
    assert_eq!(figures(&audit_sources((0..45).chain(50..60), "--offsets 0:10..49")), [35, 0, 5, 0, 0]);
}

#[test]
fn further_passes_read_only_their_own_part_of_the_outputs() {
    let (_broker, b) = embedded();
    let topic = Topic::routed(&b, 1);
    write(&topic, (0..640).map(input_record));
    write(&topic.outputs[2], (0..640).map(|offset| output_record(&topic, offset, &[])));
    let proxy = Faults::default().before(&b);
    engine(&format!("audit -b {} --from {topic} --memory-bytes 512 --report {{report}}", proxy.address))
        .exits(0)
        .reports([("verified", 640)]);
    let fetched = proxy.requests::<FetchRequest>().into_iter().flat_map(|request| request.topics);
    let from_start = fetched.flat_map(|topic| topic.partitions).filter(|partition| partition.fetch_offset == 0);
    // Of ten passes, the first reads the outputs from their start, and the last both topics.
    assert_eq!(from_start.count(), 3);
}

#[test]
fn a_dead_letter_is_matched_by_its_original_timestamp_and_counts_if_it_names_no_group() {
    let (_broker, b) = embedded();
    let topic = Topic::routed(&b, 1);
    write(&topic, (0..3).map(input_record));
    let letter = |offset, header| output_record(&topic, offset, &[("oms.error.cause", "permanent"), header]);
    let mut restamped = letter(1, ("oms.error.timestamp", "1001"));
    restamped["timestamp"] = json!(5_000);
    // This one was a dead letter of an earlier router, and the last one routed it.
    let passed_on = output_record(&topic, 2, &[("oms.error.group", "earlier"), ("oms.source", "elsewhere:0:0")]);
    write(&topic.outputs[3], [letter(0, ("oms.error.attempts", "1")), restamped, passed_on]);
    audit(&topic, "--group ours").exits(0).reports([("verified", 3), ("other_groups", 0), ("unmatched", 0)]);
}

#[test]
fn an_audit_that_finds_none_of_its_outputs_is_wrong_usage() {
    let (_broker, b) = embedded();
    let topic = Topic::new(&b, 1);
    write(&topic, (0..5).map(input_record));
    super::route(&topic, "routers", "--format raw --route default:{t}.all --create-topics");
    audit(&topic, "--group routers").exits(2).says("none of the outputs exists").says("--route");
    audit(&topic, "--group routers --route default:{t}.al").exits(2).says("none of the outputs exists");
    audit(&topic, "--group routers --to {t}").exits(2).says("--to names the input");
    audit(&topic, "--group routers --to {t}.al").exits(1).says("does not exist");
    audit(&topic, "--group routers --to {t}.all").exits(0).reports([("verified", 5)]);

    let _unused = Topic::named(&format!("{topic}.low"), &b, 1, "");
    audit(&topic, "--group routers").exits(1).says("if the router writes elsewhere");
}

#[test]
fn many_outputs_cost_no_more_requests_than_one() {
    let (_broker, b) = embedded();
    let topic = Topic::routed(&b, 1);
    let outputs = Vec::from_iter((0..40).map(|_| Topic::new(&b, 1)));
    let names = Vec::from_iter(outputs.iter().map(Topic::to_string));
    let lookups = |names: &[String]| {
        let proxy = Faults::default().before(&b);
        engine(&format!("audit -b {} --from {topic} --to {}", proxy.address, names.join(","))).exits(0);
        proxy.count(ApiKey::Metadata) + proxy.count(ApiKey::ListOffsets)
    };
    // A request for each topic would make 39 more.
    assert!(lookups(&names) < lookups(&names[..1]) + 20);
}

#[test]
fn with_the_group_a_record_missing_at_the_end_is_lost() {
    let broker = EmbeddedBroker::builder().start().unwrap();
    let run = |arguments: &str| engine(&format!("{arguments} -b {} --report {{report}}", broker.address()));
    run("produce --topic t --create-topics --num-records 500").exits(0);
    run("route --from t --group routers --create-topics --until-end").exits(0);
    assert_eq!(figures(&run("audit --from t --group routers").exits(0)), [500, 0, 0, 0, 0]);

    // This member commits the group's offsets, and routes nothing.
    run("produce --topic t --num-records 7").exits(0);
    run("consume --topic t --group routers --until-end --quiet").exits(0);
    assert_eq!(figures(&run("audit --from t").exits(0)), [500, 7, 0, 0, 0]);
    assert_eq!(figures(&run("audit --from t --group routers").exits(1)), [500, 0, 7, 0, 0]);
}
