//! TLS, SASL and ACLs, against the listeners of `tests/kafka up --secure`.

use std::fs;
use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, SaslAuthenticateResponse};

use crate::support::admin::patiently;
use crate::support::proxy::{Hook, Proxy, Request, Verdict};
use crate::support::{Finished, Kafka, Running, Topic, engine_command, one_core, wait_until};

const ANY_NAME: &str = "-X ssl.endpoint.identification.algorithm=";
/// With these timeouts, a mistake that was merely retried would outlast the test's patience.
const PATIENT: &str = "-X default.api.timeout.ms=3600000 -X delivery.timeout.ms=3600000";
const TLS_ENCRYPTED_RECORD: u8 = 0x17;

/// The shared cluster, a topic on it, and the folder of its keys and properties files.
struct Secured {
    kafka: Kafka,
    topic: Topic,
    folder: String,
}

impl Secured {
    fn new() -> Self {
        let kafka = Kafka::shared();
        let folder = kafka.script("secrets").exits(0).stdout.trim().to_owned();
        Self { topic: Topic::new(&kafka.bootstrap, 1), kafka, folder }
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(format!("{}/{file}", self.folder)).unwrap()
    }

    /// The address in a properties file.
    fn address(&self, name: &str) -> String {
        let file = self.read(&format!("{name}.properties"));
        file.lines().find_map(|line| line.strip_prefix("bootstrap.servers=")).unwrap().to_owned()
    }

    /// Starts the engine in the folder, with a properties file.
    fn run(&self, name: &str, arguments: &str) -> Running {
        let mut command = engine_command();
        command.current_dir(&self.folder);
        let file = if name.starts_with('/') { name.to_owned() } else { format!("{name}.properties") };
        Running::start(command, &format!("{arguments} --command-config {file} {} --report {{report}}", one_core()))
    }

    fn send_one(&self, name: &str, options: &str) -> Running {
        self.run(name, &format!("produce --topic {} --num-records 1 {options}", self.topic))
    }
}

#[track_caller]
fn assert_flowed(run: &Finished) {
    let sent = run.count("acknowledged");
    assert!(sent > 0, "{}", run.stderr);
    run.reports([("routed", sent), ("verified", sent), ("lost", 0), ("duplicated", 0), ("reordered", 0)]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn the_whole_flow_runs_on_the_properties_files_that_kafkas_own_tools_use() {
    let secured = Secured::new();
    for name in ["tls", "mutual", "plain", "scram-256", "scram-512"] {
        let options = format!("--bootstrap-server {} --command-config {}", secured.address(name), secured.folder);
        let listed = secured.kafka.script(&format!("tool TopicCommand --list {options}/{name}.properties")).exits(0);
        assert!(listed.stdout.contains(&secured.topic.name), "{name}");

        let run = secured.run(name, "--num-records 2000").exits(0);
        assert_flowed(run.reports([("acknowledged", 2000)]));
        assert!(!format!("{}{}", run.stderr, run.report).contains("-secret"), "{name} shows a password");
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn keys_and_certificates_are_read_from_each_kind_of_store() {
    let secured = Secured::new();
    let pem = "-X ssl.keystore.location= -X ssl.certificate.location=client.pem -X ssl.key.location";
    let choices = [
        "-X ssl.keystore.location=client.jks -X ssl.key.password=key-secret -X ssl.truststore.location=trust.p12",
        &format!("{pem}=client.key -X ssl.ca.location=ca.pem"),
        &format!("{pem}=client.encrypted.key -X ssl.key.password=key-secret -X ssl.truststore.password="),
        "-X ssl.truststore.location=broker.pem",
        "-X ssl.enabled.protocols=TLSv1.2 -X ssl.cipher.suites=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
        "-X ssl.cipher.suites=TLS_AES_256_GCM_SHA384",
    ];
    for options in choices {
        secured.send_one("mutual", options).exits(0);
    }

    let inline = |key: &str, file: &str| format!("{key}={}\n", secured.read(file).trim().replace('\n', " \\\n"));
    let lines = [
        format!("bootstrap.servers={}\nsecurity.protocol=SSL\n", secured.address("mutual")),
        inline("ssl.truststore.certificates", "ca.pem"),
        inline("ssl.keystore.certificate.chain", "client.pem"),
        inline("ssl.keystore.key", "client.key"),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, lines.concat()).unwrap();
    secured.send_one(file.path().to_str().unwrap(), "").exits(0);
    assert_eq!(secured.topic.size(), choices.len() as u64 + 1);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_file_of_librdkafkas_serves_both_it_and_the_engine() {
    let secured = Secured::new();
    let file = tempfile::NamedTempFile::new().unwrap();
    // Brokers refuse the SCRAM of librdkafka before 2.6.1.
    let address = secured.address("plain");
    let folder = &secured.folder;
    let path = file.path().to_str().unwrap();
    let settings = format!(
        "metadata.broker.list={address}\nsecurity.protocol=sasl_ssl\nssl.ca.location={folder}/ca.pem\n\
         sasl.mechanisms=PLAIN\nsasl.username=alice\nsasl.password=alice-secret\n"
    );
    fs::write(path, settings).unwrap();
    secured.send_one(path, "").exits(0);
    let read = Running::start(Command::new("kcat"), &format!("-F {path} -C -e -t {} -f %o", secured.topic));
    assert_eq!(read.exits(0).stdout, "0");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn each_mistake_is_called_by_its_name() {
    let secured = Secured::new();
    let at = |name| format!("-b {}", secured.address(name));
    let by_number = at("tls").replace("localhost", "127.0.0.1");
    let mistakes = [
        ("plain", "-X sasl.password=wrong", 1, "rejected the name 'alice' or its password"),
        ("scram-256", "-X sasl.password=wrong", 1, "rejected the name 'alice' or its password"),
        ("scram-512", "-X sasl.username=nobody", 1, "rejected the name 'nobody' or its password"),
        ("unencrypted", "-X sasl.mechanism=PLAIN", 1, "does not offer PLAIN, only SCRAM-SHA-256"),
        ("tls", "-X ssl.truststore.location=stranger.pem", 1, "a certificate that no trusted authority has signed"),
        ("tls", &by_number, 1, "a certificate for another host name"),
        ("tls", "-X security.protocol=PLAINTEXT", 1, "it speaks TLS, and this client is set to plaintext"),
        ("tls", &format!("-b {}", secured.kafka.bootstrap), 1, "may be a plaintext listener"),
        ("tls", &at("plain"), 1, "a listener that wants SASL"),
        ("plain", &at("tls"), 1, "does not use SASL"),
        ("plain", "-X sasl.username=bob -X sasl.password=bob-secret", 1, "Give this principal an ACL on the topic"),
        ("tls", "-X ssl.truststore.password=wrong", 2, "trust.jks: its password is wrong"),
        ("mutual", "-X ssl.keystore.password=wrong", 2, "client.p12: its password is wrong"),
        ("mutual", "-X ssl.keystore.location=client.jks", 2, "the password of its key is wrong"),
        ("mutual", "-X ssl.key.location=stranger.key", 2, "does not belong to its certificate"),
        ("mutual", "-X ssl.keystore.location=absent.p12", 2, "cannot read the key store absent.p12"),
    ];
    for (name, options, code, complaint) in mistakes {
        secured.send_one(name, &format!("{options} {PATIENT}")).exits(code).says(complaint);
    }
    assert_eq!(secured.topic.size(), 0);
    secured.send_one("tls", &format!("{by_number} {ANY_NAME}")).exits(0);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_missing_client_certificate_is_called_by_its_name() {
    let secured = Secured::new();
    let options = format!("-b {} {PATIENT}", secured.address("mutual"));
    secured.send_one("tls", &options).exits(1).says("wants a client certificate");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn scram_takes_names_and_passwords_as_they_are() {
    let secured = Secured::new();
    // SASLprep would turn the numeral into two letters.
    let name = format!("a=b,{}", secured.topic);
    let password = "\u{2168}x";
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "SCRAM-SHA-256=password=\\u2168x").unwrap();
    let user = format!("--entity-type users --entity-name {name} --add-config-file {}", file.path().display());
    secured.kafka.script(&format!("tool kafka.admin.ConfigCommand --bootstrap-server {{b}} --alter {user}")).exits(0);
    wait_until("the user gets as far as lacking an ACL", || {
        let run = secured.send_one("scram-256", &format!("-X sasl.username={name} -X sasl.password={password}"));
        run.exits(1).stderr.contains("TOPIC_AUTHORIZATION_FAILED")
    });
}

#[derive(Default)]
struct Logins {
    connections: AtomicUsize,
    logins: AtomicUsize,
}

impl Hook for Arc<Logins> {
    fn request(&mut self, request: &Request) -> Verdict {
        self.connections.fetch_add(usize::from(request.header.api == ApiKey::ApiVersions), Relaxed);
        self.logins.fetch_add(usize::from(request.header.api == ApiKey::SaslHandshake), Relaxed);
        Verdict::Forward
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_run_outlives_several_reauthentications() {
    let secured = Secured::new();
    let seen = Arc::<Logins>::default();
    let proxy = Proxy::start(&secured.address("unencrypted"), seen.clone());
    let load = "--duration 10m --throughput 200 --record-size 20";
    let encrypted = secured.run("scram-512", load);
    let mut watched = secured.run("unencrypted", &format!("{load} -b {}", proxy.bootstrap()));
    // A client that only reconnected when its session ran out would log in once per connection.
    watched.runs_until("connections have logged in thrice each", |_| {
        seen.logins.load(Relaxed) > 3 * seen.connections.load(Relaxed)
    });
    assert_flowed(&watched.stop());
    assert_flowed(&encrypted.stop());
}

/// Spoils the last message of SCRAM, as a broker would that did not know the password.
struct WrongProof;

impl Hook for WrongProof {
    fn reply(&mut self, request: &Request, body: &Bytes) -> Verdict {
        if request.header.api != ApiKey::SaslAuthenticate {
            return Verdict::Forward;
        }
        Verdict::Replace(request.edit(body, |reply: &mut SaslAuthenticateResponse| {
            if reply.auth_bytes.starts_with(b"v=") {
                reply.auth_bytes = "v=AAAA".into();
            }
        }))
    }
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_broker_must_prove_that_it_knows_the_password() {
    let secured = Secured::new();
    let proxy = Proxy::start(&secured.address("unencrypted"), WrongProof);
    secured.send_one("unencrypted", &format!("-b {}", proxy.bootstrap())).exits(1).says("did not prove");
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_connection_that_ends_without_close_notify_is_made_again() {
    let secured = Secured::new();
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = relay.local_addr().unwrap();
    let upstream = secured.address("tls");
    // Connecting is given up once every address has failed, so the relay is named twice.
    let mut run = secured.send_one("tls", &format!("-b localhost:{0},127.0.0.1:{0} {ANY_NAME}", address.port()));
    relay.set_nonblocking(true).unwrap();
    let connect =
        || (patiently("the engine connects", || relay.accept().ok()).0, TcpStream::connect(&upstream).unwrap());

    let (client, broker) = connect();
    thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &broker, &mut &client));
        // The first encrypted record ends the handshake, and the second is a request.
        let mut encrypted = 0;
        while encrypted < 2 {
            let mut header = [0; 5];
            (&client).read_exact(&mut header).unwrap();
            let body = (&client).take(u16::from_be_bytes([header[3], header[4]]).into());
            io::copy(&mut header.chain(body), &mut &broker).unwrap();
            encrypted += usize::from(header[0] == TLS_ENCRYPTED_RECORD);
        }
        broker.shutdown(Shutdown::Both).unwrap();
    });
    drop(client);
    // An engine that took that for a failure of security would have ended.
    connect();
    run.assert_running();
}
