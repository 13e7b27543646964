//! Each provider of tokens, against stand-ins.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use oms_engine::{Admin, Config, ErrorKind, OAuthToken, Producer, Record};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::stand_ins::{TokenListener, WebServer};
use crate::support::{Finished, Running, Topic, engine_command, one_core, wait_until};

const JAAS: &str = "sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required";
const CLIENT: &str = "sasl.oauthbearer.client.id=me\nsasl.oauthbearer.client.secret=hunter2";
/// A busy machine is no outage.
const PATIENT: &str = "sasl.login.read.timeout.ms=300000\nsasl.login.retry.backoff.max.ms=200";

struct Scene {
    listener: TokenListener,
    folder: TempDir,
}

impl Scene {
    fn new() -> Self {
        Self { listener: TokenListener::start(), folder: TempDir::new().unwrap() }
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    /// Starts the engine in the folder, with `settings` in its file.
    fn run(&self, arguments: &str, settings: &str) -> Running {
        let protocol = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER";
        self.write("client.properties", &format!("{protocol}\n{PATIENT}\n{settings}"));
        let mut command = engine_command();
        command.current_dir(&self.folder);
        Running::start(command, &format!("{arguments} -b {} --command-config client.properties", self.listener.address))
    }

    /// Logs in once. The output is checked for the secret.
    #[track_caller]
    fn log_in(&self, settings: &str, code: i32) -> Finished {
        let printed = self.run("config", settings).finish();
        let run = self.run("topics list", settings).exits(code);
        for text in [&printed.stdout, &printed.stderr, &run.stderr] {
            assert!(!text.contains("hunter2"), "{text}");
        }
        run
    }

    fn config(&self) -> Config {
        let settings = [
            ("security.protocol", "SASL_PLAINTEXT"),
            ("sasl.mechanism", "OAUTHBEARER"),
            ("stall.timeout.ms", "120000"),
        ];
        let config = Config::new(&self.listener.address).unwrap();
        settings.iter().fold(config, |config, (key, value)| config.set(key, value).unwrap())
    }
}

fn endpoint(provider: &WebServer) -> String {
    format!("sasl.oauthbearer.token.endpoint.url={}/token", provider.url)
}

fn token_answer(seconds: u64) -> (u16, String) {
    (200, json!({"access_token": "abc", "expires_in": seconds}).to_string())
}

#[test]
fn client_credentials_are_read_in_each_dialect() {
    let scene = Scene::new();
    let provider = WebServer::start(|_| token_answer(3600));
    let handler = "sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer";
    let files = [
        format!(
            "{handler}.secured.OAuthBearerLoginCallbackHandler\n{JAAS} clientId='me' clientSecret='hunter2' \\\n\
             scope='a b' extension_logicalCluster='lkc-1';"
        ),
        format!(
            "{handler}.OAuthBearerLoginCallbackHandler\nsasl.oauthbearer.client.credentials.client.id=me\n\
             sasl.oauthbearer.client.credentials.client.secret=hunter2\nsasl.oauthbearer.scope=a%20b\n\
             {JAAS} clientId=other extension_logicalCluster=lkc-1;"
        ),
        format!(
            "sasl.oauthbearer.method=oidc\n{CLIENT}\nsasl.oauthbearer.scope=a b\n\
             sasl.oauthbearer.extensions=logicalCluster=lkc-1"
        ),
    ];
    for file in &files {
        assert_eq!(scene.log_in(&format!("{}\n{file}", endpoint(&provider)), 0).stderr.matches("warning").count(), 0);
        assert_eq!(scene.listener.messages().pop().unwrap(), "n,,|auth=Bearer abc|logicalCluster=lkc-1||");
    }
    // None of them is from `config`.
    assert_eq!(provider.requests().len(), files.len());
    for request in provider.requests() {
        assert_eq!(request.line, "POST /token");
        assert_eq!(request.header("authorization"), format!("Basic {}", BASE64_STANDARD.encode("me:hunter2")));
        assert_eq!(request.body, "grant_type=client_credentials&scope=a%20b");
    }
}

#[test]
fn an_assertion_takes_the_place_of_the_secret() {
    let scene = Scene::new();
    scene.write("assertion", "hunter2\n");
    let provider = WebServer::start(|_| token_answer(3600));
    let file = format!("{}\nsasl.oauthbearer.assertion.file=assertion", endpoint(&provider));
    scene.log_in(&format!("{file}\nsasl.oauthbearer.client.id=me"), 0);
    scene.log_in(&format!("{file}\nsasl.oauthbearer.jwt.retriever.class=a.JwtBearerJwtRetriever"), 0);
    let bodies = Vec::from_iter(provider.requests().iter().map(|request| request.body.replace("%3A", ":")));
    let of_client =
        "client_assertion_type=urn:ietf:params:oauth:client-assertion-type:jwt-bearer&client_assertion=hunter2";
    assert_eq!(bodies[0], format!("grant_type=client_credentials&{of_client}&client_id=me"));
    assert_eq!(bodies[1], "grant_type=urn:ietf:params:oauth:grant-type:jwt-bearer&assertion=hunter2");
}

#[test]
fn a_token_comes_from_a_file_a_command_or_the_settings() {
    let scene = Scene::new();
    scene.write("a token", "filed\n");
    scene.write("answer", &token_answer(3600).1);
    let folder = scene.folder.path().display();
    for (settings, expected) in [
        (format!("sasl.oauthbearer.token.endpoint.url=file://{folder}/a%20token"), "filed"),
        ("sasl.oauthbearer.token.command=echo printed\nsasl.login.callback.handler.class=a.Own".into(), "printed"),
        ("sasl.oauthbearer.token.command=cat answer".into(), "abc"),
        ("sasl.oauthbearer.token.command=test -e tried && echo later || { touch tried; exit 1; }".into(), "later"),
    ] {
        scene.log_in(&settings, 0);
        assert_eq!(scene.listener.last_token().unwrap(), expected);
    }
    for settings in [
        format!("{JAAS} unsecuredLoginStringClaim_sub=alice unsecuredLoginListClaim_scope=',a,b';"),
        "enable.sasl.oauthbearer.unsecure.jwt=true\nsasl.oauthbearer.config=principal=alice scope=a,b".into(),
    ] {
        scene.log_in(&settings, 0);
        let claims = BASE64_URL_SAFE_NO_PAD.decode(scene.listener.last_token().unwrap().split('.').nth(1).unwrap());
        let claims: Value = serde_json::from_slice(&claims.unwrap()).unwrap();
        assert_eq!([&claims["sub"], &claims["scope"]], [&json!("alice"), &json!(["a", "b"])]);
    }
}

#[test]
fn what_a_retry_cannot_cure_ends_the_command_with_its_cause() {
    let scene = Scene::new();
    let answer = json!({"error": "invalid_client", "error_description": "hunter2 is wrong"});
    let provider = WebServer::start(move |_| (401, answer.to_string()));
    let command = |line| format!("sasl.oauthbearer.token.command={line}");
    for (settings, code, cause) in [
        (format!("{}\n{CLIENT}", endpoint(&provider)), 1, "answered 401 (invalid_client: [hidden] is wrong)"),
        (endpoint(&provider), 2, "needs a client's id and secret"),
        (String::new(), 2, "needs a provider of tokens"),
        ("sasl.login.callback.handler.class=a.Own".into(), 2, "names Own, and Java classes cannot be loaded"),
        ("sasl.oauthbearer.token.endpoint.url=file:absent".into(), 2, "cannot read the token file absent"),
        (command("./absent hunter2"), 2, "names a program that is missing"),
        (command("echo Your token is hunter2"), 1, "gave something other than a token"),
        (command("echo a\nsasl.oauthbearer.extensions=auth=hunter2"), 2, "a SASL extension has a name"),
        (command("echo revoked-hunter2"), 1, "rejected the token from sasl.oauthbearer.token.command"),
    ] {
        scene.log_in(&settings, code).says(cause);
    }
    assert_eq!(provider.requests().len(), 1);
}

#[test]
fn a_command_that_hangs_is_ended_and_tried_again() {
    let scene = Scene::new();
    let line = "test -e hung && echo later || { touch hung; sleep 600; }";
    scene.log_in(&format!("sasl.oauthbearer.token.command={line}\nsasl.login.read.timeout.ms=500"), 0);
    assert_eq!(scene.listener.last_token().unwrap(), "later");
}

#[test]
fn a_run_outwaits_the_providers_outage_and_says_why() {
    let scene = Scene::new();
    scene.listener.logins.session_millis.store(1000, Relaxed);
    let is_down = Arc::new(AtomicBool::new(false));
    let seen_down = is_down.clone();
    let provider =
        WebServer::start(move |_| if seen_down.load(Relaxed) { (503, String::new()) } else { token_answer(2) });
    let topic = Topic::new(&scene.listener.plaintext, 1);
    let load = format!("produce --topic {topic} --duration 10m --throughput 50 {} --report {{report}}", one_core());
    let mut run = scene.run(&load, &format!("{}\n{CLIENT}\ndelivery.timeout.ms=600000", endpoint(&provider)));
    run.runs_until("it writes", |_| topic.size() > 0);
    is_down.store(true, Relaxed);
    run.runs_until_it_says("cannot renew the token yet: the token endpoint answered 503");
    run.runs_until_it_says(&format!("for a token from {}/token: the token endpoint answered 503", provider.url));
    let written = topic.size();
    is_down.store(false, Relaxed);
    run.runs_until("it writes again", |_| topic.size() > written);
    run.stop().reports([("acknowledged", topic.size()), ("failed", 0), ("unknown", 0)]);
}

#[test]
fn a_programs_clients_share_the_tokens_of_its_callback() {
    let scene = Scene::new();
    let topic = Topic::new(&scene.listener.plaintext, 1);
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let config = scene.config().token_callback(move || match counted.fetch_add(1, Relaxed) {
        0 => Err("not yet".into()),
        _ => Ok(OAuthToken::new("abc").expires_in(Duration::from_secs(3600)).extension("team", "a")),
    });
    let _admin = Admin::connect(&config).unwrap();
    let producer = Producer::connect(&config.clone().set("linger.ms", "1").unwrap()).unwrap();
    producer.send(Record::new(&topic.name, "a")).wait().unwrap();
    assert_eq!(calls.load(Relaxed), 2);
    assert!(scene.listener.messages().iter().all(|message| message == "n,,|auth=Bearer abc|team=a||"));

    let panicking = scene.config().token_callback(|| panic!("as the test intends"));
    assert_eq!(Admin::connect(&panicking).err().unwrap().kind(), ErrorKind::Authentication);
}

#[test]
fn a_token_is_renewed_ahead_of_time_and_a_rejection_of_the_new_one_is_final() {
    let scene = Scene::new();
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    scene.listener.logins.session_millis.store(1000, Relaxed);
    let is_revoked = Arc::new(AtomicBool::new(false));
    let seen_revoked = is_revoked.clone();
    let config = scene.config().token_callback(move || {
        counted.fetch_add(1, Relaxed);
        let value = if seen_revoked.load(Relaxed) { "revoked" } else { "abc" };
        Ok(OAuthToken::new(value).expires_in(Duration::from_secs(1)))
    });
    let admin = Admin::connect(&config).unwrap();
    // Nothing asks for a token meanwhile.
    wait_until("the token has been renewed twice", || calls.load(Relaxed) >= 3);
    is_revoked.store(true, Relaxed);
    // A renewal that fails is followed by a new connection, whose rejection is final.
    let error = crate::support::admin::patiently("the token is rejected", || admin.list_topics().err());
    assert_eq!(error.kind(), ErrorKind::Authentication, "{error}");
}

#[test]
fn a_command_and_its_children_end_with_the_engine() {
    for signal in [Signal::TERM, Signal::KILL] {
        let scene = Scene::new();
        let line = "sleep 600 & echo $! > new; mv new child; wait";
        let mut run = scene.run("topics list", &format!("sasl.oauthbearer.token.command={line}"));
        let file = scene.folder.path().join("child");
        run.runs_until("the command has started a child", |_| file.exists());
        let status = format!("/proc/{}/status", fs::read_to_string(file).unwrap().trim());
        let is_running = || fs::read_to_string(&status).is_ok_and(|status| !status.contains("(zombie)"));
        assert!(is_running());
        run.signal(signal);
        run.finish();
        wait_until("the child has ended", || !is_running());
    }
}

#[test]
fn an_endpoint_that_refuses_is_named_without_its_query() {
    let scene = Scene::new();
    for status in [307, 400, 404] {
        let provider = WebServer::start(move |_| (status, String::new()));
        let run = scene.log_in(&format!("{}?key=hunter2\n{CLIENT}", endpoint(&provider)), 1);
        run.says(&format!("answered {status} at {}/token", provider.url));
    }
}

#[test]
fn a_rejected_token_that_has_expired_is_called_so() {
    let scene = Scene::new();
    let token = format!("revoked.{}.", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#));
    let provider = WebServer::start(move |_| (200, json!({"access_token": token, "expires_in": 3600}).to_string()));
    scene.log_in(&format!("{}\n{CLIENT}", endpoint(&provider)), 1).says("the token has expired");
}
