//! Loads: their workloads, their reports, and the search for a capacity.

use std::collections::BTreeMap;
use std::fs;

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Finished, Kafka, Topic, embedded, engine, one_core};

fn figure(run: &Finished, pointer: &str) -> f64 {
    run.report.pointer(pointer).and_then(Value::as_f64).unwrap_or_else(|| panic!("no {pointer} in {}", run.report))
}

fn capacity(topic: &Topic, options: &str) -> Finished {
    let brokers = &topic.brokers;
    let core = one_core();
    engine(&format!("capacity -b {brokers} --topic {topic} {core} --report {{report}} {options}")).finish()
}

#[test]
fn every_due_record_is_sent_or_counted_as_unsent() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 2);
    let run = topic.run("produce --throughput 1e9 --duration 200ms --record-size 10").exits(0);
    assert_eq!(run.count("acknowledged") + run.count("unsent"), 200_000_000);
    assert_eq!(run.count("acknowledged"), topic.size());
    run.says("due records were never sent");
}

#[test]
fn the_rule_follows_from_the_options_and_contradictions_are_refused() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 1);
    let rule = |options| {
        topic.run(&format!("produce --num-records 5 {options}")).exits(0).report["rate_control"]["mode"].clone()
    };
    assert_eq!(["", "--throughput 500", "--throughput 500 --rate-control step"].map(rule), ["pid", "fixed", "step"]);
    assert_eq!(rule("--throughput -1"), Value::Null);
    for (options, complaint) in [
        ("--throughput 5 --latency-target 1s", "do not act on a fixed rate"),
        ("--min-throughput 9 --max-throughput 5", "is above the highest rate"),
        ("--keys 5 --key-distribution zipf:-1", "exponent from 0 to 10"),
        ("--payload-file /dev/null", "has no payloads"),
        ("--input - --compressibility 5", "cannot be used with"),
    ] {
        topic.run(&format!("produce {options}")).exits(2).says(complaint);
    }
}

#[test]
fn compressibility_sets_what_a_codec_saves() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 1);
    for (percent, ratios) in [(0, 1.0..1.02), (50, 1.8..2.1), (75, 3.4..4.1)] {
        let options = format!("--num-records 300 --format raw --record-size 2000 --compressibility {percent}");
        let ratio = figure(&topic.run(&format!("produce {options}")).exits(0), "/compression_ratio");
        assert!(ratios.contains(&ratio), "{percent}% gave {ratio}");
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn java_reads_a_seeded_transactional_load_of_payloads_under_skewed_keys() {
    let folder = TempDir::new().unwrap();
    let brokers = Kafka::shared().bootstrap.clone();
    let payloads = folder.path().join("payloads.txt");
    fs::write(&payloads, "a\r\nb\r\n").unwrap();
    let [first, second] = [(); 2].map(|()| {
        let topic = Topic::new(&brokers, 3);
        let shape = format!("--format raw --payload-file {} --keys 50 --key-distribution zipf:2", payloads.display());
        let run = topic.run(&format!("produce --num-records 600 --seed 7 --transactional-id {{t}} {shape}")).exits(0);
        run.reports([("acknowledged", 600)]);
        topic.await_markers();
        assert!(topic.size() > 600, "there are no markers");
        Vec::from_iter(topic.java_reads().into_iter().map(|record| (record.key.unwrap(), record.value.unwrap())))
    });
    assert_eq!((first.len(), &first), (600, &second));
    assert!(first.iter().all(|(_, value)| value == "61" || value == "62"));
    // The hottest of 50 keys has 61% of the weight.
    assert!((320..420).contains(&first.iter().filter(|(key, _)| *key == hex::encode("key-0")).count()));
}

#[test]
fn the_page_and_the_interval_log_agree_with_the_report() {
    let folder = TempDir::new().unwrap();
    let [page, log] = ["run.html", "run.hlog"].map(|name| folder.path().join(name));
    let files = format!("--report {{report}} --report {} --latency-log {}", page.display(), log.display());
    let run = engine(&format!(
        "--throughput 500 --num-records 600 --warmup 200ms -X client.id=<b>&co {} {files}",
        one_core()
    ));
    let run = run.exits(0);
    run.reports([("verified", 600), ("unsent", 0)]);
    let measured = run.report["partitions"].as_array().unwrap().iter().map(|load| load["records"].as_u64().unwrap());
    assert_eq!(measured.sum::<u64>(), 500);

    let page = fs::read_to_string(page).unwrap();
    assert!(page.contains("every message arrived once") && page.contains("&lt;b&gt;&amp;co"));
    assert_eq!(page.matches("<svg").count(), 6);
    assert!(["<b>", "<script", "http:", "https:", "src="].iter().all(|text| !page.contains(text)));

    let log = fs::read(log).unwrap();
    let mut maxima = BTreeMap::<_, f64>::new();
    for entry in IntervalLogIterator::new(&log) {
        if let LogEntry::Interval(interval) = entry.unwrap() {
            let max = maxima.entry(interval.tag().map_or("latency", |tag| tag.as_str())).or_default();
            *max = max.max(interval.max());
        }
    }
    let reported =
        ["broker", "end_to_end", "latency", "queue"].map(|tag| (tag, figure(&run, &format!("/{tag}_us/max"))));
    assert_eq!(maxima, reported.into());
}

#[test]
fn capacity_stops_at_its_ceiling_and_fails_when_no_rate_holds() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 2);
    let trial = "--duration 200ms --warmup 0 --record-size 10";
    let run = capacity(&topic, &format!("{trial} --slo p99<1h --throughput 100 --max-throughput 300"));
    assert_eq!((run.code, run.report["limit"]["cause"].as_str()), (Some(0), Some("max_throughput")), "{}", run.stderr);
    assert_eq!([figure(&run, "/records_per_second"), figure(&run, "/records_per_day")], [300.0, 25_920_000.0]);
    assert!(run.stdout.contains("25,920,000 records"), "{}", run.stdout);

    let run = capacity(&topic, &format!("{trial} --slo p99<1us --throughput 5"));
    assert_eq!((run.code, figure(&run, "/records_per_second")), (Some(1), 0.0), "{}", run.stderr);
    assert!(run.stdout.contains("no rate that was tried holds p99<1µs"), "{}", run.stdout);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn capacity_finds_a_producer_quota_and_names_it() {
    const QUOTA: f64 = 300_000.0;
    // A window of 3 s in place of 11 lets the trials be as much shorter.
    let kafka = Kafka::own("--set quota.window.num=3");
    let client = "--entity-type clients --entity-name limited";
    let quota = format!("--alter --add-config producer_byte_rate={QUOTA} {client}");
    kafka.script(&format!("tool kafka.admin.ConfigCommand --bootstrap-server {{b}} {quota}")).exits(0);
    let topic = Topic::new(&kafka.bootstrap, 1);
    topic.fill(1_000);

    let load = "--format raw --record-size 5000 -X client.id=limited";
    let run = capacity(&topic, &format!("{load} --slo p90<250ms --throughput 40 --warmup 1s --duration 4s"));
    assert_eq!((run.code, run.report["limit"]["cause"].as_str()), (Some(0), Some("quota")), "{}", run.stderr);
    let found = figure(&run, "/records_per_second") * 5_000.0;
    assert!((found / QUOTA - 1.0).abs() <= 0.15, "{found} bytes/s:\n{}", run.stdout);
}
