//! Signed tokens, which Apache Kafka checks against the keys that `tests/kafka up --secure` gives it.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;
use tempfile::NamedTempFile;

use super::stand_ins::WebServer;
use crate::support::{Kafka, Running, Topic, engine, one_core};

/// Alice's token, for `audience`.
fn signed_token(key: &str, audience: &str, seconds: u64) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let claims = json!({"sub": "alice", "iss": "tests", "aud": audience, "iat": now, "exp": now + seconds});
    let parts =
        [json!({"alg": "RS256", "kid": "tests"}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let signing = Running::start(Command::new("openssl"), &format!("dgst -sha256 -hex -sign {key}"));
    let printed = signing.input(parts.join(".")).exits(0).stdout;
    let signature = hex::decode(printed.split_whitespace().last().unwrap()).unwrap();
    format!("{}.{}", parts.join("."), BASE64_URL_SAFE_NO_PAD.encode(signature))
}

#[test]
#[ignore = "needs Apache Kafka"]
fn the_whole_flow_outlives_several_tokens_on_the_file_that_kafkas_own_tools_use() {
    let kafka = Kafka::shared();
    let folder = kafka.script("secrets").exits(0).stdout.trim().to_owned();
    let key = format!("{folder}/provider.key");
    let seconds = Arc::new(AtomicU64::new(3600));
    let lifetime = seconds.clone();
    let provider = WebServer::start(move |request| {
        if request.header("authorization") != format!("Basic {}", BASE64_STANDARD.encode("alice:alice-secret")) {
            return (401, String::new());
        }
        let audience = request.body.split_once("scope=").map_or("kafka", |(_, scope)| scope);
        (200, json!({"access_token": signed_token(&key, audience, lifetime.load(Relaxed))}).to_string())
    });
    let url = format!("{}/token", provider.url);
    let settings = fs::read_to_string(format!("{folder}/oauth.properties")).unwrap();
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, format!("{settings}sasl.oauthbearer.token.endpoint.url={url}\n")).unwrap();
    let with_file = format!("--command-config {}", file.path().display());

    let topic = Topic::new(&kafka.bootstrap, 1);
    let address = settings.lines().find_map(|line| line.strip_prefix("bootstrap.servers=")).unwrap();
    let mut tool = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka"));
    tool.env("JAVA_TOOL_OPTIONS", format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={url}"));
    let listed = Running::start(tool, &format!("tool TopicCommand --list --bootstrap-server {address} {with_file}"));
    assert!(listed.exits(0).stdout.contains(&topic.name));

    engine(&format!("topics list {with_file} -X sasl.oauthbearer.scope=other")).exits(1).says("invalid_token");

    seconds.store(4, Relaxed);
    let issued_before = provider.requests().len();
    let load = "--duration 10m --throughput 200 --record-size 20 --report {report}";
    let mut flow = engine(&format!("{load} {with_file} {}", one_core()));
    flow.runs_until("it has had six tokens", |_| provider.requests().len() >= issued_before + 6);
    let run = flow.stop();
    let sent = run.count("acknowledged");
    assert!(sent > 0 && !format!("{}{}", run.stderr, run.report).contains("-secret"), "{}", run.stderr);
    run.reports([("routed", sent), ("verified", sent), ("lost", 0), ("duplicated", 0), ("reordered", 0)]);
}
