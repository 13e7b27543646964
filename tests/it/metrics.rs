//! The metrics server, judged by Prometheus.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use kafka_protocol::messages::ApiKey;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::faults::Faults;
use crate::support::proxy::Verdict;
use crate::support::{Running, Topic, embedded, engine, one_core, wait_until};

const DASHBOARD: &str = include_str!("../../monitoring/dashboard.json");
const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/monitoring/alerts.yml");
const ALERT_TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/monitoring/alerts.test.yml");
const MANUAL: &str = include_str!("../../docs/metrics.md");

/// The status and the body.
fn exchange(address: &str, request: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    let mut reply = String::new();
    stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut reply)).unwrap();
    (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.to_owned())
}

pub fn get(address: &str, path: &str) -> (u16, String) {
    exchange(address, &format!("GET {path} HTTP/1.0\r\n\r\n"))
}

/// The value of a series, given with its labels.
#[track_caller]
pub fn sample(address: &str, series: &str) -> f64 {
    let metrics = get(address, "/metrics").1;
    metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')).unwrap().parse().unwrap()
}

pub fn waiting_seconds(address: &str, reason: &str) -> f64 {
    sample(address, &format!("oms_waiting_seconds{{reason=\"{reason}\"}}"))
}

/// Waits until a router's probe fails with `words`, its wait for `reason` shows, and it has this lag.
#[track_caller]
pub fn await_stall(router: &mut Running, reason: &str, words: &str, lag: u64) -> String {
    let address = announced(router, "metrics are at");
    router.runs_until(
        &format!("its probe says '{words}'"),
        |_| matches!(get(&address, "/readyz"), (503, said) if said.contains(words)),
    );
    router.runs_until(&format!("its metrics show a wait for {reason}, and a lag of {lag}"), |_| {
        waiting_seconds(&address, reason) >= 10.0 && sample(&address, "oms_consumer_lag_records") == lag as f64
    });
    address
}

/// The loopback address in the first log line that holds `marker`.
pub fn announced(process: &mut Running, marker: &str) -> String {
    let find = |process: &Running| {
        let log = process.stderr();
        let line = log.split_inclusive('\n').find(|line| line.contains(marker) && line.ends_with('\n'))?;
        let port: String = line.split_once("127.0.0.1:")?.1.chars().take_while(char::is_ascii_digit).collect();
        Some(format!("127.0.0.1:{port}"))
    };
    process.runs_until("it names its address", |process| find(process).is_some());
    find(process).unwrap()
}

struct Prometheus {
    address: String,
    _process: Running,
    _folder: TempDir,
}

impl Prometheus {
    fn scraping(target: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let job =
            format!("{{job_name: oms-engine, scrape_interval: 500ms, static_configs: [{{targets: ['{target}']}}]}}");
        fs::write(folder.path().join("prometheus.yml"), format!("rule_files: ['{ALERTS}']\nscrape_configs: [{job}]\n"))
            .unwrap();
        let files = format!("--config.file={0}/prometheus.yml --storage.tsdb.path={0}/data", folder.path().display());
        let mut process =
            Running::start(Command::new("prometheus"), &format!("{files} --web.listen-address=127.0.0.1:0"));
        let address = announced(&mut process, "Listening on");
        wait_until("Prometheus is ready", || get(&address, "/-/ready").0 == 200);
        Self { address, _process: process, _folder: folder }
    }

    /// The values that are numbers.
    fn query(&self, expression: &str) -> Vec<f64> {
        let encoded: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let (status, body) = get(&self.address, &format!("/api/v1/query?query={encoded}"));
        assert_eq!(status, 200, "{expression}: {body}");
        let reply: Value = serde_json::from_str(&body).unwrap();
        let values = reply["data"]["result"].as_array().unwrap().iter().map(|series| &series["value"][1]);
        values.map(|value| value.as_str().unwrap().parse::<f64>().unwrap()).filter(|value| value.is_finite()).collect()
    }
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("oms_") || word.starts_with("process_")).collect()
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_accepts_a_run_and_answers_every_query_of_the_dashboard() {
    let mut flow =
        engine(&format!("--throughput 200 --duration 1h --record-size 50 --metrics-listen 0 {}", one_core()));
    let address = announced(&mut flow, "metrics are at");
    let prometheus = Prometheus::scraping(&address);

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let query = target["expr"].as_str().unwrap().replace("$instance", ".+").replace("$__rate_interval", "1m");
        flow.runs_until(&format!("{query} has data"), |_| !prometheus.query(&query).is_empty());
    }

    let text = get(&address, "/metrics").1;
    Running::start(Command::new("promtool"), "check metrics").input(&text).exits(0);
    Running::start(Command::new("promtool"), &format!("check rules {ALERTS}")).exits(0);
    let alerts = fs::read_to_string(ALERTS).unwrap();
    assert!(metric_names(&alerts).is_subset(&metric_names(&text)));
    let families = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let only_with_several_inputs = ["oms_input_lag_records", "oms_input_latency_seconds"];
    assert_eq!(BTreeSet::from_iter(families.chain(only_with_several_inputs)), metric_names(MANUAL));
    flow.stop();
}

#[test]
#[ignore = "needs Prometheus"]
fn what_prometheus_scrapes_of_a_router_agrees_with_its_report() {
    let (_broker, brokers) = embedded();
    let topic = Topic::routed(&brokers, 2);
    topic.fill(3_000);
    let mut router = topic.run("route --metrics-listen 127.0.0.1:0");
    let prometheus = Prometheus::scraping(&announced(&mut router, "metrics are at"));
    let totals = ["oms_records_routed_total", "sum(oms_route_records_total)", "oms_commit_latency_seconds_count"];
    router.runs_until("all is routed", |_| totals.iter().all(|total| prometheus.query(total) == [3_000.0]));

    let scraped = |query: &str| prometheus.query(query)[0] as u64;
    let routes = Vec::from_iter(
        topic.outputs[..3]
            .iter()
            .map(|output| (output.to_string(), scraped(&format!("oms_route_records_total{{topic='{output}'}}")))),
    );
    let counters = [
        ("routed", scraped("oms_records_routed_total")),
        ("dead_lettered", scraped("oms_records_dead_lettered_total")),
        ("transactions_committed", scraped("oms_transactions_total{outcome='committed'}")),
        ("shard_restarts", scraped("oms_shard_restarts_total")),
    ];
    let run = router.stop();
    run.reports(counters);
    routes.iter().for_each(|(output, records)| assert_eq!(run.report["routes"][output], *records));
}

#[test]
#[ignore = "needs Prometheus"]
fn every_alert_fires_when_it_should_and_only_then() {
    Running::start(Command::new("promtool"), &format!("test rules {ALERT_TESTS}")).exits(0);
    let tests = fs::read_to_string(ALERT_TESTS).unwrap();
    for name in fs::read_to_string(ALERTS).unwrap().lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(&format!("alertname=\"{name}\"")), "{name} fires in no test");
    }
}

#[test]
fn a_producers_counters_agree_with_its_report() {
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 2);
    let mut producer = topic.run("produce --input - --format raw --metrics-listen 0");
    let address = announced(&mut producer, "metrics are at");
    let mut producer = producer.input("{\"value\":\"00\"}\n".repeat(40));
    let shows = |line: String| get(&address, "/metrics").1.contains(&format!("\n{line}\n"));
    producer.runs_until("all is timed", |_| shows("oms_acknowledgement_latency_seconds_count 40".into()));
    assert!(shows("oms_records_acknowledged_total 40".into()) && shows("oms_errors_total{kind=\"failed\"} 0".into()));
    producer.exits(0).reports([("acknowledged", 40), ("failed", 0)]);
}

#[test]
fn each_of_several_inputs_has_its_own_figures() {
    let (_broker, brokers) = embedded();
    let [busy, idle] = [(); 2].map(|()| Topic::routed(&brokers, 2));
    busy.fill(30);
    let mut router = engine(&format!(
        "route -b {brokers} --from {busy},{idle} --group g --route default:{busy}.low --metrics-listen 0 {}",
        one_core()
    ));
    let address = announced(&mut router, "metrics are at");
    let shows = |line: String| get(&address, "/metrics").1.contains(&format!("\n{line}\n"));
    router.runs_until("all is timed", |_| shows(format!("oms_input_latency_seconds_count{{topic=\"{busy}\"}} 30")));
    assert!([&busy, &idle].iter().all(|topic| shows(format!("oms_input_lag_records{{topic=\"{topic}\"}} 0"))));
    router.stop();
}

#[test]
fn probes_are_answered_beside_idle_and_mistaken_clients() {
    let (_broker, brokers) = embedded();
    let topic = Topic::routed(&brokers, 1);
    let mut router = topic.run("route --metrics-listen 0");
    let address = announced(&mut router, "metrics are at");
    router.runs_until("it is ready", |_| get(&address, "/readyz").0 == 200);
    let _idle = Vec::from_iter((0..100).map(|_| TcpStream::connect(&address).unwrap()));
    assert_eq!(["/healthz", "/metrics?x=1", "/"].map(|path| get(&address, path).0), [200, 200, 404]);
    assert_eq!(
        ["POST /metrics HTTP/1.1\r\n\r\n", "hello\r\n"].map(|request| exchange(&address, request).0),
        [405, 400]
    );
    topic.run(&format!("route --metrics-listen {address}")).exits(2).says("cannot serve metrics");
    router.stop();
}

#[test]
fn a_router_that_cannot_join_its_group_is_healthy_and_not_ready() {
    let (_broker, brokers) = embedded();
    let proxy = Faults::default().request(ApiKey::JoinGroup, |_| Some(Verdict::Cut)).before(&brokers);
    let topic = Topic::routed(&brokers, 1);
    let mut router = topic.run_via(&proxy.bootstrap(), "route --metrics-listen 0");
    let address = announced(&mut router, "metrics are at");
    router.runs_until("it has tried to join", |_| proxy.count(ApiKey::JoinGroup) > 0);
    assert_eq!(["/healthz", "/readyz"].map(|path| get(&address, path).0), [200, 503]);
}
