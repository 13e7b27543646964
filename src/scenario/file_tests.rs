//! Scenario files, from text to plan.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use super::driver_file::Setting;
use super::{PhaseKind, Scenario, ScenarioFile, Topics};
use crate::error::{ErrorKind, Result};
use crate::workload::{Keys, Schedule};

/// Three lines, which are all that a workload needs.
const LEAST: &str = "messageSize: 10\nproducerRate: 100\ntestDurationMinutes: 2\n";
const DRIVER: &str = "\
name: three copies
driverClass: some.fork.KafkaBenchmarkDriver
reset: true
replicationFactor: 3
topicConfig: |
  retention.ms=1000
  segment.ms=2000
commonConfig: |

  # where to start
  bootstrap.servers=one:9092
  sasl.jaas.config=a \\
    b
producerConfig: {acks: 1}
consumerConfig: ''
";

/// The outcome, and the warnings. Files are named without their folder.
fn read_with(workload: impl AsRef<[u8]>, driver: Option<&str>, overrides: &[&str]) -> (Result<ScenarioFile>, String) {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("workloads");
    fs::create_dir(&folder).unwrap();
    fs::write(root.path().join("above.bin"), b"four\n\0more").unwrap();
    fs::write(folder.join("beside.bin"), b"abc").unwrap();
    fs::write(folder.join("w.yaml"), workload).unwrap();
    fs::write(folder.join("d.yaml"), driver.unwrap_or_default()).unwrap();
    let overrides = Vec::from_iter(overrides.iter().map(|text| text.to_string()));
    let log = Arc::new(fs::File::create(root.path().join("log")).unwrap());
    let logger = tracing_subscriber::fmt().without_time().with_level(false).with_target(false).with_writer(log);
    let outcome = tracing::subscriber::with_default(logger.finish(), || {
        ScenarioFile::read(&folder.join("w.yaml"), driver.map(|_| folder.join("d.yaml")).as_deref(), &overrides)
    });
    let shortened = |text: &str| text.replace(&format!("{}/", folder.display()), "");
    let warnings = shortened(&fs::read_to_string(root.path().join("log")).unwrap());
    (outcome.map_err(|error| error.clone().with_cause(shortened(error.cause()))), warnings)
}

fn read(workload: impl AsRef<[u8]>, overrides: &[&str]) -> Scenario {
    let (file, warnings) = read_with(workload, None, overrides);
    assert_eq!(warnings, "");
    file.unwrap().scenario
}

fn refusal(workload: &str, driver: Option<&str>, overrides: &[&str]) -> String {
    let error = read_with(workload, driver, overrides).0.err().unwrap_or_else(|| panic!("it is read: {workload}"));
    assert_eq!(error.kind(), ErrorKind::Config);
    error.to_string()
}

fn kinds(scenario: &Scenario) -> Vec<PhaseKind> {
    scenario.phases.iter().map(|phase| phase.kind).collect()
}

fn payloads(scenario: &Scenario, load: usize) -> Vec<&[u8]> {
    scenario.loads[load].shape.payloads.iter().flat_map(|payloads| payloads.iter()).collect()
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn a_workload_is_one_load_with_a_warm_up_a_backlog_a_drain_and_a_test() {
    let more = "topics: 1_000_000\npartitionsPerTopic: 5\nproducersPerTopic: 6\nsubscriptionsPerTopic: 2\n\
                consumerPerSubscription: 7\nkeyDistributor: KEY_ROUND_ROBIN\nconsumerBacklogSizeGB: 0.5\n\
                backlogDrainRatio: 0.9\nwarmupDurationMinutes: 0.25";
    let scenario = read(format!("{LEAST}{more}"), &[]);
    let [load] = &scenario.loads[..] else { panic!() };
    assert_eq!((&*scenario.name, &*load.name, load.producers_per_topic), ("w", "load", 6));
    assert!(matches!(load.topics, Topics::New { count: 1_000_000, partitions: 5, replicas: None, .. }));
    assert!(load.groups.iter().map(|group| (&*group.name, group.consumers_per_topic)).eq([("sub-0", 7), ("sub-1", 7)]));
    assert!(matches!(load.shape.keys, Keys::RoundRobin(10_000)));
    assert_eq!((&load.rate, &load.shape.content_bytes), (&Some(Schedule::steady(100.0)), &(10..=10)));
    let (backlog, drain) = (PhaseKind::Backlog { bytes: 1 << 29 }, PhaseKind::Drain { ratio: 0.9 });
    assert_eq!(kinds(&scenario), [PhaseKind::Warmup(seconds(15)), backlog, drain, PhaseKind::Timed(seconds(120))]);
}

#[test]
fn a_rate_of_zero_is_a_search_in_a_load_and_a_pause_in_a_phase() {
    assert_eq!(read(LEAST, &["producerRate=0"]).loads[0].rate, None);
    let scenario = read("messageSize: 1\nphases: [{duration: 1s, producerRate: 0}, producerRate: '5:2s,9:3s']", &[]);
    assert_eq!(scenario.loads[0].rate, Some(Schedule::steady(0.0)));
    assert_eq!(scenario.phases[0].rates, [Some(Schedule::steady(0.0))]);
    assert_eq!((&*scenario.phases[1].name, scenario.phases[1].kind), ("test-2", PhaseKind::Timed(seconds(5))));
}

#[test]
fn the_example_of_the_manual_is_read_and_survives_the_wire() {
    let example = include_str!("../../docs/scenario-files.md").split("```").nth(1).unwrap().strip_prefix("yaml");
    let (file, warnings) = read_with(example.unwrap(), None, &[]);
    let file = file.unwrap();
    assert_eq!((&*warnings, file.slos.len(), file.driver.producer.len()), ("", 2, 2));
    let scenario: Scenario = serde_json::from_str(&serde_json::to_string(&file.scenario).unwrap()).unwrap();
    scenario.check().unwrap();
    assert_eq!(format!("{scenario:?}"), format!("{:?}", file.scenario));
    let [orders, clicks] = &scenario.loads[..] else { panic!() };
    assert!(matches!(orders.topics, Topics::New { count: 2, partitions: 12, replicas: Some(3), .. }));
    assert!(matches!(orders.shape.keys, Keys::Zipf { count: 100_000, exponent: 1.2, .. }));
    assert!(matches!(&clicks.topics, Topics::Existing(names) if names == &["web.clicks"]));
    assert_eq!(kinds(&scenario)[1..3], [PhaseKind::Timed(seconds(120)), PhaseKind::Backlog { bytes: 2 << 30 }]);
    assert_eq!(scenario.phases[4].rates, [None, Some(Schedule::steady(0.0))]);
}

#[test]
fn a_loads_own_fields_displace_the_defaults_that_they_exclude() {
    let more = "topics: 4\nsubscriptionsPerTopic: 2\nkeyDistributor: NO_KEY\nuseRandomizedPayloads: yes\nloads:\n\
                - {name: a}\n\
                - &b {name: b, topic: [x, y], groups: [], keys: 5, payloadFile: beside.bin, messageSize: }\n\
                - {<<: *b, name: c, topic: z}";
    let scenario = read(format!("{LEAST}{more}"), &[]);
    let loads = Vec::from_iter(scenario.loads.iter().map(|load| (&*load.name, load.topics.count(), load.groups.len())));
    assert_eq!(loads, [("a", 4, 2), ("b", 2, 0), ("c", 1, 0)]);
    assert!(matches!((scenario.loads[0].shape.keys, scenario.loads[2].shape.keys), (Keys::None, Keys::Uniform(5))));
    assert_eq!((payloads(&scenario, 0).len(), payloads(&scenario, 2)), (1_000, vec![&b"abc"[..]]));
}

#[test]
fn a_payload_file_is_one_message() {
    let workload = format!("{LEAST}payloadFile: above.bin");
    assert_eq!(payloads(&read(&workload, &[]), 0), [b"four\n\0more"]);
    assert!(refusal(&workload, None, &["messageSize=9"]).contains("has 10 bytes, which is not the messageSize"));
    assert!(payloads(&read(&workload, &["messageSize=9", "payloadFile="]), 0).is_empty());
}

#[test]
fn a_drivers_settings_keep_their_lines() {
    let workload = format!("{LEAST}producerConfig: acks=0\nloads: [{{name: a, topicConfig: segment.ms=5}}]");
    let (file, warnings) = read_with(workload, Some(DRIVER), &[]);
    let ScenarioFile { scenario, driver, .. } = file.unwrap();
    assert_eq!((&*scenario.name, driver.has_file, &*warnings), ("w", true, ""));
    let shown = |it: &Setting| format!("{} {}={}", it.place.rsplit('/').next().unwrap(), it.key, it.value);
    let settings = Vec::from_iter(driver.common.iter().chain(&driver.producer).chain(&driver.consumer).map(shown));
    let expected = [
        "d.yaml line 11 bootstrap.servers=one:9092",
        "d.yaml line 12 sasl.jaas.config=a b",
        "w.yaml line 4 acks=0",
        "d.yaml line 14 acks=1",
    ];
    assert_eq!(settings, expected);
    let Topics::New { replicas: Some(3), configs, .. } = &scenario.loads[0].topics else { panic!() };
    assert_eq!(configs, &[("retention.ms".into(), "1000".into()), ("segment.ms".into(), "5".into())]);
}

#[test]
fn overrides_replace_the_fields_of_both_files() {
    let overrides = ["topics=9", "topics = 3", "replicationFactor=1", "topicConfig=", "slo=[p50<1s, p99<2s]"];
    let file = read_with(LEAST, Some(DRIVER), &overrides).0.unwrap();
    let Topics::New { count: 3, replicas: Some(1), configs, .. } = &file.scenario.loads[0].topics else { panic!() };
    assert_eq!((configs.len(), file.slos.len()), (0, 2));
    assert_eq!(refusal(LEAST, None, &["topcs=3"]), "--set: topcs is not a field. The nearest is topics.");
    assert!(refusal(LEAST, None, &["topics=0"]).starts_with("--set: topics cannot be '0'"));
    assert!(refusal(LEAST, None, &["topics"]).contains("has no '='"));
}

#[test]
fn what_is_ignored_is_warned_of() {
    let workload = format!("{LEAST}producersPerTopik: 2\nloads: [{{name: a, topic: t, partitionsPerTopic: 3}}]");
    let (file, warnings) = read_with(workload, None, &["randomBytesRatio=1"]);
    let expected = [
        "w.yaml line 4: producersPerTopik is not a field here, and is ignored; the nearest is producersPerTopic",
        "w.yaml line 5: partitionsPerTopic has no effect beside the other fields",
        "--set: randomBytesRatio has no effect beside the other fields",
    ];
    assert!(file.is_ok());
    assert_eq!(Vec::from_iter(warnings.lines()), expected);
    let (_, warnings) = read_with(LEAST, Some(DRIVER), &["topicConfig=min.insync.replicas=4"]);
    assert!(warnings.starts_with("d.yaml line 4: replicationFactor is below"), "{warnings}");
}

#[test]
fn a_mistake_names_its_line() {
    for (more, expected) in [
        ("version: 2", "4: the file is of version 2"),
        ("topics: many", "4: topics cannot be 'many'"),
        ("topics: [1]", "4: topics cannot be a list of 1"),
        ("topics: 2\ntopic: t", "5: topics and topic are both given"),
        ("topic:\n- fine\n- not fine", "6: topic cannot be 'not fine'"),
        ("producersPerTopic: 10001", "4: producersPerTopic cannot be '10001'"),
        ("subscriptionsPerTopic: 33", "4: subscriptionsPerTopic cannot be '33'"),
        ("warmupDurationMinutes: NaN", "4: warmupDurationMinutes cannot be 'NaN'"),
        ("keyDistributor: HOT", "4: keyDistributor cannot be 'HOT'"),
        ("keys: 5\nkeyDistributor: NO_KEY", "5: keys are given beside NO_KEY"),
        ("payloadFile: absent.bin", "4: the payload file 'absent.bin' is not found"),
        ("slo:\n- p99<1s\n- fast", "6: slo cannot be 'fast'"),
        ("consumerBacklogSizeGB: 1", "4: a backlog needs a consumer group"),
        ("groups:\n- name: g\n- name: g", "6: two groups have the name 'g'"),
        ("groups:\n- name: g/h", "5: 'g/h' cannot be the name of a group"),
        ("loads: []", "4: loads cannot be a list of 0"),
        ("loads:\n- name: a\n- topics: 1", "6: the load has no name"),
        ("loads:\n- name: a.b\n- name: a_b", "6: two loads have the name 'a_b'"),
        ("loads:\n- {name: a, topic: t}\n- name: b\n  topic: t", "7: the topic 't' is named twice"),
        ("loads:\n- {name: a, producerRate: }", "5: producerRate is missing"),
        ("loads:\n- {producerRate: 0, groups: {name: g}}\nconsumerBacklogSizeGB: 1", "6: 'load' cannot search"),
        ("loads:\n- producerRate: 0\nphases:\n- producerRate: 5:1s", "7: the phase sets the rate of 'load'"),
        ("loads:\n- {useRandomizedPayloads: true, messageSize: 300000}", "5: a pool of 1000 payloads is larger"),
        ("loads: [name: a, name: b]\nphases:\n- producerRate: 5:1s", "6: there are several loads"),
        ("phases:\n- duration: 5", "5: duration cannot be '5'"),
        ("phases:\n- backlog: 2", "5: backlog cannot be '2'"),
        ("phases:\n- name: idle", "5: the phase has no end"),
        ("phases:\n- {duration: 1s, drain: all}", "5: the phase has both duration and drain"),
        ("phases:\n- duration: 1s\n- drain: all", "6: a drain has no backlog before it"),
        ("phases:\n- duration: 1s\n- warmup: 1s", "6: a warm-up follows"),
        ("phases:\n- warmup: 1s", "4: every phase is a warm-up"),
        ("phases:\n- duration: 1s\n  producerRate: {other: 5}", "6: other is not a load"),
        ("groups: {name: g}\nphases:\n- {backlog: 1MB, producerRate: 0}", "6: the backlog would never grow"),
        ("commonConfig:\n  a=1\n  b=2", "4: YAML joins the lines of commonConfig"),
        ("commonConfig: >\n  a=1\n  b=2", "4: YAML joins the lines of commonConfig"),
        ("driverClass: other.PulsarBenchmarkDriver", "4: driverClass is other.PulsarBenchmarkDriver"),
    ] {
        let refusal = refusal(&format!("{LEAST}{more}\n"), None, &[]);
        assert!(refusal.starts_with(&format!("w.yaml line {expected}")), "{more}\n{refusal}");
    }
    assert!(refusal("# nothing", None, &[]).starts_with("w.yaml: the workload file is empty"));
    assert!(refusal(LEAST, Some(LEAST), &[]).contains("none of a driver's fields"));
}

#[test]
fn no_message_repeats_a_secret() {
    for driver in [
        "commonConfig: |\n  sasl.password=hunter2\\u12",
        "commonConfig: |\n  hunter2",
        "commonConfig: [sasl.password=hunter2]",
        "commonConfig: {sasl.password=hunter2}",
        "commonConfig: |\n  a=1\nsasl.password=hunter2",
        "commonConfig: |\n  a=1\nsasl.password=hunter2: x",
        "replicationFactor: 3\n  sasl.password=hunter2",
        "driverClass: a\n  sasl.password=x.hunter2",
    ] {
        let (outcome, warnings) = read_with(LEAST, Some(driver), &[]);
        let messages = warnings + &outcome.err().map(|error| error.to_string()).unwrap_or_default();
        assert!(messages.contains("d.yaml line") && !messages.contains("hunter2"), "{driver}\n{messages}");
    }
}

#[test]
fn a_file_may_come_from_windows() {
    let text = format!("\u{feff}{LEAST}name: Größe\n").replace('\n', "\r\n");
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!([read(&text, &[]).name, read(utf16, &[]).name], ["Größe"; 2]);
}
