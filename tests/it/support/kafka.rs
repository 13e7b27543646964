//! Apache Kafka, through `tests/kafka`. Tests that need it are `#[ignore]`d, and `tests/run` includes them.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::Running;

pub struct Kafka {
    pub bootstrap: String,
    state: PathBuf,
    /// For a cluster of the test's own: its folder, and the lock that keeps such clusters from running at once.
    owned: Option<(TempDir, File)>,
}

impl Kafka {
    /// The one-node cluster that `tests/run` started. Tests share it, so they leave its nodes and settings alone.
    pub fn shared() -> Self {
        let state = std::env::var_os("KAFKA_DIR").expect("KAFKA_DIR names no cluster: run tests/run");
        Self::at(state.into(), None, "bootstrap")
    }

    /// A new cluster, with the options of `tests/kafka up`. It goes down when dropped.
    ///
    /// Without `--release` it is of the release that the suite is run against.
    pub fn own(options: &str) -> Self {
        let lock = File::create(std::env::temp_dir().join("oms-engine-kafka.lock")).unwrap();
        lock.lock().unwrap();
        let folder = TempDir::new().unwrap();
        Self::at(folder.path().join("cluster"), Some((folder, lock)), &format!("up {options}"))
    }

    fn at(state: PathBuf, owned: Option<(TempDir, File)>, first_command: &str) -> Self {
        let mut kafka = Self { bootstrap: String::new(), state, owned };
        kafka.bootstrap = kafka.script(first_command).exits(0).stdout.lines().last().unwrap().to_owned();
        kafka
    }

    /// The major and minor number of its release.
    pub fn release(&self) -> (u32, u32) {
        let printed = self.script("release").exits(0).stdout;
        let mut numbers = printed.split('.').map(|number| number.parse().unwrap());
        (numbers.next().unwrap(), numbers.next().unwrap())
    }

    /// Runs `tests/kafka` on this cluster. `{b}` stands for the bootstrap list.
    pub fn script(&self, arguments: &str) -> Running {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka"));
        command.env("KAFKA_DIR", &self.state);
        Running::start(command, &arguments.replace("{b}", &self.bootstrap))
    }

    /// What `Jmx.java` prints of the metrics of `nodes`.
    pub fn metrics(&self, query: &str, nodes: &[i32]) -> String {
        let pid = |node| format!("{node}={}", self.script(&format!("pid {node}")).exits(0).stdout);
        let mut java = Command::new("java");
        java.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]);
        java.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/support/Jmx.java"));
        Running::start(java, &format!("{query} {}", String::from_iter(nodes.iter().map(pid)))).exits(0).stdout
    }

    /// Runs the Java judge against this cluster.
    pub fn judge(&self, arguments: &str) -> Running {
        self.script(&format!("judge {arguments} -b {{b}}"))
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        if self.owned.is_some() {
            self.script("down").finish();
        }
    }
}
