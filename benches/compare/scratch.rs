//! The comparison's folder, and the one way in which everything ends: after the last work, a failure, a panic or a
//! signal.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::process::Children;
use crate::{ROOT, Result};

/// When it is dropped or a signal comes, every child and Apache Kafka are stopped, and the folder is removed.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new() -> Result<Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGQUIT])?;
        if !is_hangup_ignored()? {
            signals.add_signal(SIGHUP)?;
        }
        let scratch = Self(tempfile::Builder::new().prefix("oms-compare-").tempdir()?.keep());
        let folder = scratch.0.clone();
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            if let Some(signal) = signals.forever().next() {
                // The lock is never released, so the main thread stops at its next child.
                let children = Children::lock();
                clean_up(&children, &folder);
                let _ = emulate_default_handler(signal);
            }
        })?;
        Ok(scratch)
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// `tests/kafka`, for the cluster in this folder.
    pub fn kafka_script(&self) -> Command {
        kafka_script(&self.0)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        clean_up(&Children::lock(), &self.0);
    }
}

/// As it is under `nohup`, whose user wants the run to go on.
fn is_hangup_ignored() -> Result<bool> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:")).ok_or("/proc/self/status has no SigIgn")?;
    Ok(u64::from_str_radix(mask.trim(), 16)? & (1 << (SIGHUP - 1)) != 0)
}

fn kafka_script(folder: &Path) -> Command {
    let mut script = Command::new(format!("{ROOT}/tests/kafka"));
    script.env("KAFKA_DIR", folder.join("kafka"));
    // A JVM that is killed leaves its temporary files behind.
    script.env("JAVA_TOOL_OPTIONS", format!("-XX:-UsePerfData \"-Djava.io.tmpdir={}\"", folder.display()));
    script
}

fn clean_up(children: &Children, folder: &Path) {
    children.kill_all();
    // Apache Kafka is no child of ours. The script gets a group of its own, where a second Ctrl-C does not reach it.
    let _ = kafka_script(folder).arg("down").process_group(0).stdin(Stdio::null()).status();
    let _ = std::fs::remove_dir_all(folder);
}
