//! Runs programs, the engine above all, and ends whatever it started.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::wait_until;

/// The engine, with arguments that are split at spaces. `{report}` stands for a report's path.
pub fn engine(arguments: &str) -> Running {
    Running::start(engine_command(), arguments)
}

pub fn engine_command() -> Command {
    Command::new(env!("CARGO_BIN_EXE_oms-engine"))
}

/// The engine under a limit, given as to `ulimit`.
pub fn limited_engine_command(limit: &str) -> Command {
    let mut shell = Command::new("bash");
    shell.arg("-c").arg(format!(r#"ulimit {limit} && exec "$0" "$@""#)).arg(engine_command().get_program());
    shell
}

/// The options for a single shard on any host, which a busy machine does not get replaced as stalled.
pub fn one_core() -> String {
    let core = fastrand::choice(core_affinity::get_core_ids().unwrap()).unwrap();
    format!("--cores {} -X stall.timeout.ms=120000", core.id)
}

/// A process whose output goes to files. It is killed when dropped.
pub struct Running {
    pub child: Child,
    folder: TempDir,
}

impl Running {
    /// Adds `arguments` to `command` as [`engine`] does, and starts it with its standard input open.
    pub fn start(command: Command, arguments: &str) -> Self {
        Self::spawn(command, arguments, Stdio::from)
    }

    /// Like [`start`](Self::start), with its standard output in a pipe that only the caller can empty.
    pub fn piped(command: Command, arguments: &str) -> Self {
        Self::spawn(command, arguments, |_| Stdio::piped())
    }

    fn spawn(mut command: Command, arguments: &str, stdout: fn(File) -> Stdio) -> Self {
        let folder = TempDir::new().unwrap();
        let report = folder.path().join("report.json");
        command.args(arguments.split_whitespace().map(|word| word.replace("{report}", report.to_str().unwrap())));
        let output = |name| File::create(folder.path().join(name)).unwrap();
        command.stdin(Stdio::piped()).stdout(stdout(output("stdout"))).stderr(output("stderr"));
        Self { child: command.spawn().unwrap(), folder }
    }

    /// Writes to its standard input, which stays open.
    pub fn input(mut self, bytes: impl AsRef<[u8]>) -> Self {
        // A process that ends early says why in its output, which tells more than a broken pipe.
        let _ = self.child.stdin.as_mut().unwrap().write_all(bytes.as_ref());
        self
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap_or_default()).into_owned()
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert!(!self.has_ended(), "a process ended early. Its standard error:\n{}", self.stderr());
    }

    /// Waits for something that needs this process to keep running.
    #[track_caller]
    pub fn runs_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        wait_until(what, || self.has_ended() | condition(self));
        self.assert_running();
    }

    #[track_caller]
    pub fn runs_until_it_says(&mut self, text: &str) {
        self.runs_until(&format!("it says '{text}'"), |running| running.stderr().contains(text));
    }

    #[track_caller]
    pub fn runs_until_it_prints(&mut self, lines: usize) {
        self.runs_until(&format!("it prints {lines} lines"), |running| running.stdout().matches('\n').count() >= lines);
    }

    /// The most memory that it has had resident, without its code, of which a debug build has over 20 MiB.
    pub fn peak_resident_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let bytes = |name: &str| {
            let kibibytes = status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB")).unwrap();
            kibibytes.trim().parse::<u64>().unwrap() << 10
        };
        bytes("VmHWM:") - bytes("RssFile:")
    }

    /// Sends SIGTERM, and asserts a clean exit.
    #[track_caller]
    pub fn stop(self) -> Finished {
        self.signal(Signal::TERM);
        self.exits(0)
    }

    /// Closes its standard input, and waits for it to end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.child.stdin = None;
        wait_until("the process ends", || self.has_ended());
        let code = self.child.wait().unwrap().code();
        let report = serde_json::from_str(&self.read("report.json"));
        Finished { code, stdout: self.stdout(), stderr: self.stderr(), report: report.unwrap_or_default() }
    }

    /// Like [`finish`](Self::finish), and asserts the exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Finished {
        let finished = self.finish();
        assert_eq!(finished.code, Some(code), "its standard error:\n{}", finished.stderr);
        finished
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() && !self.has_ended() {
            eprintln!("a process still ran. Its standard error:\n{}", self.stderr());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Finished {
    /// Nothing if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// Null if there is none.
    pub report: Value,
}

impl Finished {
    /// Its standard output as JSON Lines.
    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// A whole number from its report.
    #[track_caller]
    pub fn count(&self, field: &str) -> u64 {
        self.report[field].as_u64().unwrap_or_else(|| panic!("no {field} in {:#}\n{}", self.report, self.stderr))
    }

    /// Asserts several numbers in its report.
    #[track_caller]
    pub fn reports<const N: usize>(&self, expected: [(&str, u64); N]) -> &Self {
        assert_eq!(expected.map(|(field, _)| (field, self.count(field))), expected, "{}", self.stderr);
        self
    }

    /// Asserts that its standard error contains `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "expected '{text}' in:\n{}", self.stderr);
        self
    }
}
