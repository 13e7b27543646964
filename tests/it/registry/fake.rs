//! A test's own registry.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{SOURCES, TOOLS, counter_schema};
use crate::support::Running;

static IS_BUILT: LazyLock<bool> =
    LazyLock::new(|| Command::new(format!("{SOURCES}/build")).status().unwrap().success());

pub struct Registry {
    process: Running,
    pub url: String,
}

impl Registry {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// With the options of tests/registry/main.go.
    pub fn with(options: &[&str]) -> Self {
        assert!(*IS_BUILT, "tests/registry/build failed");
        let mut command = Command::new(format!("{TOOLS}/srfake"));
        command.args(options);
        let mut process = Running::start(command, "");
        process.runs_until_it_prints(1);
        Self { url: process.stdout().trim().to_owned(), process }
    }

    /// The options with which a command reads or writes its framing.
    pub fn flags(&self) -> String {
        format!("--format registry --schema-registry {}", self.url)
    }

    /// From now on it answers with this status, or is `cut`, `lost` or `up`.
    pub fn answer(&mut self, mode: &str) {
        let confirmations = |process: &Running| process.stdout().lines().filter(|line| *line == mode).count();
        let before = confirmations(&self.process);
        writeln!(self.process.child.stdin.as_mut().unwrap(), "{mode}").unwrap();
        self.process.runs_until("the registry has changed", |process| confirmations(process) > before);
    }

    /// How many requests so far began like this, as in `GET /schemas`.
    pub fn requests(&self, start: &str) -> usize {
        self.process.stdout().lines().filter(|line| line.starts_with(start)).count()
    }

    /// Takes the body of the REST call, and returns the schema's id.
    pub fn register(&self, subject: &str, schema: Value) -> i32 {
        let mut stream = TcpStream::connect(self.url.strip_prefix("http://").unwrap()).unwrap();
        let body = schema.to_string();
        let path = format!("/subjects/{}/versions", subject.replace('/', "%2F"));
        write!(stream, "POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        let answer: Value = serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap();
        answer["id"].as_i64().unwrap_or_else(|| panic!("{reply}")) as i32
    }

    /// Under a subject of the same name.
    pub fn register_counter(&self, name: &str) -> i32 {
        self.register(name, json!({"schema": counter_schema(name)}))
    }
}
