//! Has the engine and a judge connect to the same TLS listener, in front of an embedded broker.

use std::cell::RefCell;
use std::io::Write;
use std::process::Command;

use oms_engine::EmbeddedBroker;

use super::workshop::{Issued, Workshop};
use crate::support::{Finished, Running, embedded, engine_command, wait_until};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/certificates");
/// Some builds of OpenSSL leave Ed448 out of handshakes unless they are asked, and Python has no call for that.
const EVERY_SIGNATURE: &str = "openssl_conf = main\n[main]\nssl_conf = tls\n[tls]\nsystem_default = all\n[all]\n\
    SignatureAlgorithms = ed25519:ed448:ECDSA+SHA256:ECDSA+SHA384:ECDSA+SHA512:RSA+SHA256:rsa_pss_rsae_sha256:\
    rsa_pss_pss_sha256:rsa_pss_pss_sha384\n";

#[derive(Clone, Copy)]
pub enum Judge {
    Librdkafka,
    /// It is given no certificate of its own.
    Java,
}

/// A listener, and what its clients are told.
#[derive(Clone, Debug)]
pub struct Case {
    #[expect(dead_code, reason = "failures show it")]
    pub title: String,
    /// `localhost` or `127.0.0.1`.
    pub host: &'static str,
    pub chain: String,
    pub key: String,
    /// As Python names it.
    pub version: &'static str,
    /// Whom the listener trusts, if it wants a certificate.
    pub clients: Option<String>,
    /// Whom clients trust, if they are told.
    pub trusted: Option<String>,
    /// More settings, as `KEY=VALUE` between spaces.
    pub settings: String,
}

impl Case {
    pub fn new(title: impl Into<String>, server: &Issued, trusted: &Issued) -> Self {
        Self {
            title: title.into(),
            host: "localhost",
            chain: server.certificate.clone(),
            key: server.key.clone(),
            version: "TLSv1_3",
            clients: None,
            trusted: Some(trusted.certificate.clone()),
            settings: String::new(),
        }
    }

    /// The listener wants a certificate from the authority that clients trust, and `settings` name one.
    pub fn mutual(&self, settings: impl Into<String>) -> Self {
        Self { clients: self.trusted.clone(), settings: settings.into(), ..self.clone() }
    }

    /// The same for the engine and for kcat.
    pub fn options(&self, port: &str) -> String {
        let trusted = self.trusted.iter().map(|file| format!("ssl.ca.location={file}"));
        let settings = trusted.chain(self.settings.split_whitespace().map(String::from));
        let settings = String::from_iter(settings.map(|setting| format!(" -X {setting}")));
        format!("-b {}:{port} -X security.protocol=SSL{settings}", self.host)
    }
}

/// A program that answers each line with a line.
struct Servant {
    process: Running,
    answers: usize,
}

impl Servant {
    fn start(command: Command, arguments: &str) -> Self {
        Self { process: Running::start(command, arguments), answers: 0 }
    }

    fn ask(&mut self, line: &str) -> String {
        writeln!(self.process.child.stdin.as_mut().unwrap(), "{line}").unwrap();
        self.answers += 1;
        self.process.runs_until_it_prints(self.answers);
        self.process.stdout().lines().last().unwrap().to_owned()
    }
}

pub struct Trial {
    pub shop: Workshop,
    /// Without TLS.
    pub bootstrap: String,
    front: RefCell<Servant>,
    java: RefCell<Option<Servant>>,
    _broker: EmbeddedBroker,
}

impl Trial {
    pub fn new() -> Self {
        let shop = Workshop::new();
        let (broker, bootstrap) = embedded();
        let mut python = shop.command("python3");
        python.env("OPENSSL_CONF", shop.write(EVERY_SIGNATURE));
        let front = Servant::start(python, &format!("{SOURCES}/front.py {}", broker.address().port()));
        Self { shop, bootstrap, front: front.into(), java: None.into(), _broker: broker }
    }

    /// Returns the port.
    pub fn listen(&self, case: &Case) -> String {
        let clients = case.clients.as_deref().unwrap_or("-");
        self.front
            .borrow_mut()
            .ask(&format!("listen {} {} {} {clients} {}", case.host, case.chain, case.key, case.version))
    }

    pub fn cut_connections(&self) {
        self.front.borrow_mut().ask("cut");
    }

    /// Without a trust store, it takes `public.pem` for the host's authorities.
    pub fn start_engine(&self, arguments: &str) -> Running {
        let mut command = self.shop.command(engine_command().get_program());
        command.env("SSL_CERT_FILE", "public.pem").env_remove("SSL_CERT_DIR");
        Running::start(command, arguments)
    }

    fn start_kcat(&self, case: &Case, port: &str) -> Running {
        Running::start(
            self.shop.command("kcat"),
            &format!("-L -m 300 -X broker.address.family=v4 {}", case.options(port)),
        )
    }

    /// What kcat said, unless it connected. It would try a refused handshake again until its timeout.
    fn objection_of(mut kcat: Running) -> Option<String> {
        wait_until("kcat has its verdict", || kcat.has_ended() || kcat.stderr().contains("|FAIL|"));
        let has_connected = kcat.has_ended() && kcat.stdout().contains("1 brokers");
        (!has_connected).then(|| kcat.stderr())
    }

    #[track_caller]
    fn engine_exits(&self, code: i32, case: &Case, port: &str) -> Finished {
        let run = self.start_engine(&format!("topics {}", case.options(port))).finish();
        assert_eq!(run.code, Some(code), "{case:?}\n{}", run.stderr);
        run
    }

    /// The engine alone, for what librdkafka cannot read.
    #[track_caller]
    pub fn engine_connects(&self, case: &Case) -> Finished {
        self.engine_exits(0, case, &self.listen(case))
    }

    #[track_caller]
    pub fn engine_fails(&self, case: &Case, code: i32, complaint: &str) {
        let run = self.engine_exits(code, case, &self.listen(case));
        assert!(run.stderr.contains(complaint) && !run.stderr.contains("-secret"), "{case:?}\n{}", run.stderr);
    }

    #[track_caller]
    pub fn connects_like(&self, judge: Judge, case: &Case) -> Finished {
        let port = self.listen(case);
        let objection = match judge {
            Judge::Librdkafka => Self::objection_of(self.start_kcat(case, &port)),
            Judge::Java => {
                let mut java = self.java.borrow_mut();
                let arguments = format!("-XX:TieredStopAtLevel=1 -XX:+UseSerialGC {SOURCES}/Handshake.java");
                let java = java.get_or_insert_with(|| Servant::start(self.shop.command("java"), &arguments));
                let answer = java.ask(&format!("{} {port} {}", case.host, case.trusted.as_ref().unwrap()));
                (answer != "connects").then_some(answer)
            }
        };
        assert_eq!(objection, None, "the judge refuses {case:?}");
        self.engine_exits(0, case, &port)
    }

    /// By the engine and by librdkafka.
    #[track_caller]
    pub fn is_refused(&self, case: &Case, complaint: &str) {
        let port = self.listen(case);
        let kcat = self.start_kcat(case, &port);
        let run = self.engine_exits(1, case, &port);
        assert!(run.stderr.contains(complaint), "{case:?}\n{}", run.stderr);
        let objection = Self::objection_of(kcat).unwrap_or_default();
        assert!(objection.contains("in state SSL_HANDSHAKE"), "librdkafka does not refuse {case:?}\n{objection}");
    }
}
