//! The limits and the durability of a router's outputs.

use std::collections::BTreeMap;

use kafka_protocol::messages::{ApiKey, BrokerId, CreateTopicsRequest, CreateTopicsResponse, MetadataResponse};
use oms_engine::Admin;
use oms_protocol::code::Code;
use tempfile::NamedTempFile;

use super::{TO_HIGH, config};
use crate::support::faults::Faults;
use crate::support::proxy::Verdict;
use crate::support::{Finished, Kafka, Topic, embedded};

const UNLIMITED: &str = "9223372036854775807";

/// Has the topics that a router created for `input` deleted with it.
fn adopt(input: &mut Topic) {
    let output = |name| Topic { name, brokers: input.brokers.clone(), partitions: 1, outputs: Vec::new() };
    input.outputs = ["high", "errors"].map(|suffix| output(format!("{input}.{suffix}"))).into();
}

fn settings(topic: &Topic) -> BTreeMap<String, String> {
    let settings = Admin::connect(&config(topic)).unwrap().topic_config(&topic.name).unwrap();
    settings.into_iter().filter_map(|setting| Some((setting.name, setting.value?))).collect()
}

/// The one setting that bounds timestamps in the past, which depends on the release.
fn past_bound(brokers: &str) -> &'static str {
    let key = "message.timestamp.before.max.ms";
    if settings(&Topic::new(brokers, 1)).contains_key(key) { key } else { "message.timestamp.difference.max.ms" }
}

fn warnings(run: &Finished) -> Vec<&str> {
    run.stderr.lines().filter(|line| line.starts_with("warning") && !line.contains("topic ids")).collect()
}

#[test]
#[ignore = "needs Apache Kafka"]
fn new_outputs_keep_and_take_all_that_the_input_does() {
    let brokers = &Kafka::shared().bootstrap;
    let bound = past_bound(brokers);
    let limits = format!("retention.ms=2592000000 retention.bytes=5000000000 max.message.bytes=3000000 {bound}=60000");
    let mut input = Topic::configured(brokers, 1, &limits);
    let mut compacted = Topic::configured(brokers, 1, "cleanup.policy=compact message.timestamp.type=LogAppendTime");
    let after = "message.timestamp.after.max.ms";
    if bound.contains("before") {
        Admin::connect(&config(&input)).unwrap().set_topic_config(&input.name, &[(after, Some("86400000"))]).unwrap();
    }
    for topic in [&mut input, &mut compacted] {
        adopt(topic);
        let run = topic.run(&format!("{TO_HIGH} --create-topics")).exits(0);
        let [warning] = warnings(&run)[..] else { panic!("{}", run.stderr) };
        assert!(warning.contains("one broker and no replication"), "{warning}");
    }
    for output in input.outputs.iter().map(settings) {
        let found = ["retention.ms", "retention.bytes", "max.message.bytes", bound].map(|key| &*output[key]);
        assert_eq!(found, ["2592000000", "5000000000", "3004096", UNLIMITED]);
        assert_eq!(output.get(after), settings(&input).get(after));
    }
    for output in compacted.outputs.iter().map(settings) {
        let found = ["retention.ms", "cleanup.policy", "message.timestamp.type"].map(|key| &*output[key]);
        assert_eq!(found, ["-1", "delete", "CreateTime"]);
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_cluster_that_refuses_the_settings_gets_the_topics_without_them() {
    let mut input = Topic::configured(&Kafka::shared().bootstrap, 1, "retention.ms=-1");
    adopt(&mut input);
    let proxy = Faults::default()
        .request(ApiKey::CreateTopics, |frame| {
            frame.edit(|request: &mut CreateTopicsRequest| request.validate_only = frame.nth == 1)
        })
        .reply(ApiKey::CreateTopics, |frame| {
            let refuse = |reply: &mut CreateTopicsResponse| reply.topics[0].error_code = Code::PolicyViolation.code();
            (frame.nth == 1).then(|| Verdict::Replace(frame.request.edit(frame.body, refuse)))
        })
        .before(&input.brokers);
    let run = input.run_via(&proxy.address, &format!("{TO_HIGH} --create-topics")).exits(0);
    run.says("POLICY_VIOLATION").says("retention.ms is shorter");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn outputs_that_would_drop_refuse_or_lose_records_get_one_warning_for_each_kind() {
    let brokers = &Kafka::shared().bootstrap;
    let mut input = Topic::new(brokers, 1);
    let bound = past_bound(brokers);
    let faults = [
        ("errors", "retention.ms=1000 min.insync.replicas=2".to_owned()),
        ("a", "retention.ms=1000 retention.bytes=1000000".to_owned()),
        ("b", "max.message.bytes=5000 cleanup.policy=compact".to_owned()),
        ("c", format!("{bound}=3600000 unclean.leader.election.enable=true")),
        ("d", "message.timestamp.type=LogAppendTime".to_owned()),
    ];
    let mut command = "route --until-end --format raw".to_owned();
    for (suffix, settings) in faults {
        input.outputs.push(Topic::named(&format!("{input}.{suffix}"), brokers, 1, &settings));
        command += &format!(" --route key=={suffix}:{{t}}.{suffix}").replace("{t}.errors", "drop");
    }
    // Each topic seems to have three replicas, but for one.
    let proxy = Faults::default()
        .reply(ApiKey::Metadata, |frame| {
            frame.edit(|reply: &mut MetadataResponse| {
                for topic in reply.topics.iter_mut().filter(|topic| !topic.name.as_ref().unwrap().ends_with(".d")) {
                    topic.partitions.iter_mut().for_each(|it| it.replica_nodes.extend([BrokerId(8), BrokerId(9)]));
                }
            })
        })
        .before(brokers);
    // The second run finds Kafka's own topics, which the first may have had to create.
    input.run(&command).exits(0);
    let run = input.run_via(&proxy.address, &command).exits(0);
    let expected = [
        "'T.a', 'T.errors': retention.ms is shorter",
        "'T.c': message.timestamp.before.max.ms",
        "'T.a': retention.bytes is lower",
        "'T.b': max.message.bytes is lower",
        "'T.b': cleanup.policy is compact",
        "'T.d': message.timestamp.type is LogAppendTime",
        "'T.d': the replication factor is below 3",
        "'T.a', 'T.b', 'T.c', '__consumer_offsets', '__transaction_state': min.insync.replicas is 1",
        "'T.c': unclean.leader.election.enable is true",
    ];
    let mut found = warnings(&run);
    // Before Kafka 4.0, the input's timestamps may lie further ahead than the bound of one output allows.
    found.retain(|warning| !warning.contains("dated ahead"));
    assert_eq!(found.len(), expected.len(), "{}", run.stderr);
    for (warning, expected) in found.iter().zip(expected) {
        assert!(warning.replace(&input.name, "T").contains(expected), "expected {expected} in {warning}");
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn brokers_without_topic_ids_get_a_warning() {
    let input = Topic::routed(&Kafka::shared().bootstrap, 1);
    let proxy = Faults::default()
        .reply(ApiKey::Metadata, |frame| {
            let forget = |reply: &mut MetadataResponse| {
                reply.topics.iter_mut().for_each(|topic| topic.topic_id = uuid::Uuid::nil());
            };
            Some(Verdict::Replace(frame.request.edit(frame.body, forget)))
        })
        .before(&input.brokers);
    input.run_via(&proxy.address, TO_HIGH).exits(0).says("no topic ids");
}

/// That is nearly as many as the embedded broker holds.
#[test]
fn four_thousand_outputs_are_created_checked_and_routed_to_in_few_requests() {
    let (_broker, brokers) = embedded();
    let input = Topic::new(&brokers, 1);
    let lines = [0, 2_000, 3_999].map(|number| format!("{{\"key\": \"k{number}\", \"value\": \"v\"}}\n"));
    input.run("produce --input - --format raw").input(lines.concat()).exits(0);
    let rules = NamedTempFile::new().unwrap();
    std::fs::write(&rules, String::from_iter((0..4_000).map(|number| format!("key==k{number}:t{number}\n")))).unwrap();

    let proxy = Faults::default().before(&brokers);
    let command = format!("route --until-end --format raw --create-topics --routes {}", rules.path().display());
    let run = input.run_via(&proxy.address, &command).exits(0);
    run.reports([("routed", 3)]);
    assert_eq!(warnings(&run), [""; 0]);
    for api in [ApiKey::CreateTopics, ApiKey::DescribeConfigs, ApiKey::Metadata, ApiKey::ListOffsets] {
        assert!(proxy.count(api) < 100, "{} of {api:?}", proxy.count(api));
    }
}
