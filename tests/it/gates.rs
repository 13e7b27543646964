//! What fails a run for a pipeline: SLOs, a required capacity and comparisons. And what a report says of its run.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Finished, Running, Topic, embedded, engine, engine_command, one_core};

/// A report that release e30d838 wrote.
fn released(command: &str) -> Value {
    let path = format!("{}/tests/vectors/reports/e30d838-{command}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The released report of `produce` with round figures, and then with `changes` to its fields.
fn produced(changes: Value) -> Value {
    let mut report = released("produce");
    report["records_per_second"] = json!(1_000);
    report["latency_us"] = latency(1_000, 9_000);
    changes.as_object().unwrap().iter().for_each(|(field, value)| report[field] = value.clone());
    report
}

fn latency(p99: u64, max: u64) -> Value {
    json!({ "p50": 100, "p95": 500, "p99": p99, "p999": 5_000, "max": max })
}

/// Runs `compare` in a folder of its own, in which `a.json` and `b.json` hold these bytes.
fn compare_files(a: &[u8], b: &[u8], options: &str) -> (Finished, TempDir) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("a.json"), a).unwrap();
    fs::write(folder.path().join("b.json"), b).unwrap();
    let mut command = engine_command();
    command.current_dir(folder.path());
    (Running::start(command, &format!("compare a.json b.json {options}")).finish(), folder)
}

/// With its JSON report, and its page.
fn compare(a: &Value, b: &Value, options: &str) -> (Finished, String) {
    let options = format!("--report {{report}} --report page.html {options}");
    let (run, folder) = compare_files(a.to_string().as_bytes(), b.to_string().as_bytes(), &options);
    (run, fs::read_to_string(folder.path().join("page.html")).unwrap_or_default())
}

fn regressed(run: &Finished) -> Vec<&str> {
    let figures = run.report["figures"].as_array().unwrap_or_else(|| panic!("{}", run.stderr));
    figures.iter().filter(|figure| figure["regressed"] == true).map(|figure| figure["name"].as_str().unwrap()).collect()
}

#[test]
fn produce_fails_on_any_broken_slo_and_says_which() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 2);
    let load = "produce --num-records 100 --throughput -1";
    topic.run(&format!("{load} --slo p99<1h,rate>=0.001")).exits(0).says("p99<3600s holds");

    let run = topic.run(&format!("{load} --slo max<1us --slo p50<1h --slo rate>=1e11")).exits(1);
    run.reports([("acknowledged", 100)]).says("max<1µs BROKEN: max was");
    let results = run.report["slo_results"].as_array().unwrap();
    assert_eq!(Vec::from_iter(results.iter().map(|result| result["holds"] == true)), [false, true, false]);
    assert_eq!(results[0]["measured"].as_f64(), run.report["latency_us"]["max"].as_f64());
    assert_eq!((&results[2]["measured"], &run.report["ok"]), (&run.report["records_per_second"], &json!(false)));

    topic.run(&format!("{load} --slo p99")).exits(2).says("such as 'p99<20ms'");
}

#[test]
fn a_schedule_that_was_not_kept_or_a_figure_that_was_not_measured_fails_the_loosest_slo() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 2);
    let run = topic.run("produce --throughput 1e9 --duration 200ms --record-size 10 --slo p50<1h").exits(1);
    run.says("the schedule was not kept");
    let run = topic.run("produce --throughput -1 --num-records 5 --warmup 1h --slo p50<1h,rate>=0.001").exits(1);
    run.says("p50 was not measured").says("rate was not measured");
}

#[test]
fn capacity_tries_the_required_rate_and_fails_without_it() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 2);
    let capacity = |options: &str| {
        let trial = format!("--duration 200ms --warmup 0 --record-size 10 {} --report {{report}}", one_core());
        engine(&format!("capacity -b {brokers} --topic {topic} {trial} {options}"))
    };
    let run = capacity("--slo p99<1h --throughput 100 --max-throughput 300 --require 150").exits(0);
    let rates = run.report["trials"].as_array().unwrap().iter().map(|trial| trial["target_per_second"].as_f64());
    assert_eq!(Vec::from_iter(rates.flatten()), [100.0, 150.0, 300.0]);
    assert!(run.stdout.contains("150 records/s: met"), "{}", run.stdout);
    assert_eq!(run.report["about"]["topics"][0]["partitions"], 2);

    let run = capacity("--slo p99<1us --throughput 5 --require 5").exits(1);
    assert!(run.stdout.contains("5 records/s: NOT MET") && run.report["required_per_second"] == 5.0, "{}", run.stdout);

    capacity("--slo p99<1h --max-throughput 300 --require 301").exits(2).says("cannot be met");
    capacity("--slo rate>=300").exits(2).says("Give --require 300");
}

#[test]
fn a_report_says_what_ran_and_keeps_secrets_out() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 3);
    let folder = TempDir::new().unwrap();
    let page = folder.path().join("run.html");
    let options = "--num-records 50 --throughput 500 --keys 7 --seed 3 -X linger.ms=1 -Xssl.key.password=hunter2";
    let run = topic.run(&format!("produce {options} --report {}", page.display())).exits(0);

    let about = &run.report["about"];
    assert_eq!(about["topics"], json!([{ "name": topic.to_string(), "partitions": 3, "replication_factor": 1 }]));
    assert_eq!([&about["version"], &about["brokers"][0]["address"]], [env!("CARGO_PKG_VERSION"), &brokers]);
    humantime::parse_rfc3339(about["started_at"].as_str().unwrap()).unwrap();
    let workload = ["records", "target_per_second", "keys", "seed"].map(|field| about["workload"][field].clone());
    assert_eq!(json!(workload), json!([50, 500.0, 7, "3"]));
    let line = about["command_line"].as_str().unwrap();
    assert!(
        line.starts_with("oms-engine produce") && line.contains("linger.ms=1 '-Xssl.key.password=[hidden]'"),
        "{line}"
    );

    let page = fs::read_to_string(page).unwrap();
    assert!([about["cluster_id"].as_str().unwrap(), line, "3 partitions"].iter().all(|text| page.contains(text)));
    assert!(!page.contains("hunter2") && !run.report.to_string().contains("hunter2"));
}

#[test]
fn every_kind_of_report_of_the_first_release_can_be_compared() {
    for (command, charts) in [("produce", 1), ("flow", 2), ("route", 1), ("consume", 0), ("capacity", 1)] {
        let report = released(command);
        let (run, page) = compare(&report, &report, "--allow 0");
        assert_eq!(run.code, Some(0), "{command}: {}{}", run.stdout, run.stderr);
        assert_eq!(run.report["figures"][0]["a"], report["records_per_second"]);
        assert_eq!(page.matches("<svg").count(), charts, "{command}");
    }
}

#[test]
fn a_new_report_is_compared_with_a_released_one_and_with_itself() {
    let (_broker, brokers) = embedded();
    let new = Topic::new(&brokers, 1).run("produce --num-records 50 --throughput 500 -X linger.ms=1").exits(0).report;
    let (run, page) = compare(&released("produce"), &new, "--allow 1e12");
    assert_eq!(run.code, Some(0), "{}{}", run.stdout, run.stderr);
    assert!(
        run.report["differences"].as_array().unwrap().contains(&json!({ "name": "linger.ms", "a": "5", "b": "1" }))
    );
    assert!(run.stdout.contains("A has no timeline") && page.contains("Throughput over time"), "{}", run.stdout);

    let (run, _) = compare(&new, &new, "--allow 0");
    assert_eq!((run.code, &run.report["differences"], &run.report["notes"]), (Some(0), &json!([]), &json!([])));
}

#[test]
fn a_figure_may_be_worse_by_its_allowance_and_no_more() {
    for (changes, options, expected) in [
        (json!({ "records_per_second": 900, "latency_us": latency(1_100, 90_000) }), "", &[][..]),
        (json!({ "records_per_second": 899, "latency_us": latency(1_101, 9_000) }), "", &["rate", "p99"]),
        (json!({ "records_per_second": 5_000, "latency_us": latency(500, 5_000) }), "--allow 0", &[]),
        (json!({ "records_per_second": 940, "latency_us": latency(1_250, 9_000) }), "--allow p99=25%,5%", &["rate"]),
        (json!({ "latency_us": latency(1_000, 90_000) }), "--allow max=100", &["max"]),
        (json!({ "latency_us": null }), "", &["p50", "p95", "p99"]),
    ] {
        let (run, _) = compare(&produced(json!({})), &produced(changes.clone()), options);
        assert_eq!(regressed(&run), expected, "{changes} {options}");
        assert_eq!(run.code, Some(i32::from(!expected.is_empty())));
    }
}

#[test]
fn a_flawed_run_fails_the_comparison_and_a_flawed_baseline_is_noted() {
    let sound = produced(json!({}));
    for (flaw, words) in [(json!({ "ok": false }), "failed"), (json!({ "unsent": 7 }), "did not keep its schedule")] {
        let flawed = produced(flaw);
        for (a, b, name, code) in [(&sound, &flawed, "B", 1), (&flawed, &sound, "A", 0)] {
            let (run, _) = compare(a, b, "");
            assert!(run.code == Some(code) && run.stdout.contains(&format!("run {name} {words}")), "{}", run.stdout);
        }
    }
}

#[test]
fn text_from_a_report_stays_text() {
    let text = "<script>\u{1b}[2J\nverdict";
    let changes = json!({ "ok": false, "error": text, "driver": text, "about": { "started_at": text } });
    let (run, page) = compare(&produced(json!({})), &produced(changes), "");
    assert_eq!(run.stdout.matches(r"<script>\u{1b}[2J\nverdict").count(), 3, "{}", run.stdout);
    assert_eq!((page.matches("&lt;script&gt;").count(), page.contains("<script")), (3, false));
}

#[test]
fn what_cannot_be_compared_is_refused_with_its_cause() {
    let sound = produced(json!({})).to_string();
    let unstarted = json!({ "report_version": 1, "command": "produce", "ok": false, "error": "no broker" });
    for (b, options, complaint) in [
        (String::new(), "", "is empty"),
        ("<!doctype html>".into(), "", "is a page"),
        (sound[..100].into(), "", "cannot be read at line 1"),
        ("{}".into(), "", "has no report_version"),
        (unstarted.to_string(), "", "could not start (no broker)"),
        (produced(json!({ "report_version": 2 })).to_string(), "", "has version 2"),
        (produced(json!({ "records_per_second": -1 })).to_string(), "", "has -1.0 for a rate"),
        (released("route").to_string(), "", "mean different things"),
        (sound.clone(), "--allow e2e-p99=5%", "does not have"),
        (sound.clone(), "--allow p42=5%", "the figures are rate, bytes"),
        (sound.clone(), "--allow=-5%", "write a percentage"),
        (sound.clone(), "--report ./a.json", "would overwrite"),
    ] {
        let (run, folder) = compare_files(sound.as_bytes(), b.as_bytes(), options);
        assert_eq!(run.says(complaint).code, Some(2));
        assert_eq!(fs::read_to_string(folder.path().join("a.json")).unwrap(), sound);
    }
}

#[test]
fn a_report_may_have_been_saved_on_windows() {
    let text = format!("\u{feff}{:#}", released("produce")).replace('\n', "\r\n");
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let (run, _) = compare_files(text.as_bytes(), &utf16, "--allow 0");
    assert_eq!(run.code, Some(0), "{}", run.stderr);
}
