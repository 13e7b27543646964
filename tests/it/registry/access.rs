//! Credentials reach the registry and nothing else. Over https, both sides are verified.

use std::fs;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::fake::Registry;
use super::{SOON, column, counter_schema};
use crate::support::{Finished, Running, Topic, embedded};

/// Registers a schema, writes in it and reads that back.
fn round_trip(topic: &Topic, options: &str) -> [Finished; 2] {
    let folder = TempDir::new().unwrap();
    let schema = folder.path().join("a.avsc");
    fs::write(&schema, counter_schema("A")).unwrap();
    let register = format!("--schema {} --register-schema", schema.display());
    let written = run(topic, &format!("produce --input - --bare {register} {options}")).input("{\"n\":1}").exits(0);
    let read = run(topic, &format!("consume --num-records 1 {options}")).exits(0);
    assert_eq!(column(&read, "body"), [json!({"n": 1})]);
    [written, read]
}

fn refused(topic: &Topic, options: &str) -> Finished {
    run(topic, &format!("consume --until-end {options} {SOON}")).exits(1)
}

fn run(topic: &Topic, command: &str) -> Running {
    topic.run(&format!("{command} --format registry"))
}

#[track_caller]
fn assert_discreet(finished: &Finished) {
    let shown = format!("{}{}{}", finished.stdout, finished.stderr, finished.report);
    // The second is how "ann:hunter" begins in Base64.
    assert!(finished.report.is_object() && !shown.contains("hunter") && !shown.contains("YW5uOmh1"), "{shown}");
}

#[test]
#[ignore = "needs Go and Python"]
fn credentials_reach_the_registry_and_no_log_or_report() {
    let (_broker, brokers) = embedded();
    let basic = Registry::with(&["-authorization", "Basic YW5uOmh1bnRlckAy"]);
    let bearer = Registry::with(&["-authorization", "Bearer hunter2"]);
    let in_url = basic.url.replace("//", "//ann:hunter%402@");
    let ways = [
        format!("--schema-registry {in_url}"),
        format!("-X schema.registry.url={} -X basic.auth.user.info=ann:hunter@2", basic.url),
        format!(
            "--schema-registry {} -X bearer.auth.credentials.source=STATIC_TOKEN -X bearer.auth.token=hunter2",
            bearer.url
        ),
    ];
    std::thread::scope(|threads| {
        for options in ways {
            let topic = Topic::new(&brokers, 1);
            threads.spawn(move || {
                round_trip(&topic, &options).iter().for_each(assert_discreet);
                assert_discreet(refused(&topic, &options.replace("hunter", "hunters")).says("answers 403"));
            });
        }
    });
}

#[test]
#[ignore = "needs Go, Python and openssl"]
fn https_takes_the_registrys_own_stores() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| format!("{}/{name}", folder.path().display());
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
    let server = format!("{signed} -addext subjectAltName=IP:127.0.0.1");
    for (name, more) in [("ca", ""), ("stranger", ""), ("server", &server), ("client", signed)] {
        let mut openssl = Command::new("openssl");
        openssl.current_dir(&folder);
        let request = "req -x509 -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        Running::start(openssl, &format!("{request} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"))
            .exits(0);
        let parts = ["key", "pem"].map(|part| fs::read_to_string(path(&format!("{name}.{part}"))).unwrap());
        fs::write(path(&format!("{name}.both")), parts.concat()).unwrap();
    }
    let registry = Registry::with(&["-identity", &path("server.both"), "-client-authority", &path("ca.pem")]);
    let store = |kind: &str, file: &str| {
        format!("-X schema.registry.ssl.{kind}.type=PEM -X schema.registry.ssl.{kind}.location={}", path(file))
    };
    let (trust, identity) = (store("truststore", "ca.pem"), store("keystore", "client.both"));
    let url = format!("--schema-registry {}", registry.url);
    let (_broker, brokers) = embedded();
    let topic = Topic::new(&brokers, 1);
    round_trip(&topic, &format!("{url} {trust} {identity}"));

    let served = registry.requests("GET");
    std::thread::scope(|threads| {
        for options in [
            format!("{url} {} {identity}", store("truststore", "stranger.pem")),
            format!("{url} {trust}"),
            format!("{} {trust} {identity}", url.replace("127.0.0.1", "localhost")),
            format!("{url} {} {identity}", trust.replace("schema.registry.", "")),
        ] {
            let topic = &topic;
            threads.spawn(move || _ = refused(topic, &options).says("https://"));
        }
    });
    assert_eq!(registry.requests("GET"), served);
}
