//! Runs a user's command that prints a secret.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use super::wire::TEXT_BYTES_MAX;
use crate::error::{Error, ErrorKind, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const TRY_IT: &str = "Run it in a shell to see why: its output is not shown here, since it may hold secrets";

/// What `line` prints. `name` is what errors call it.
pub(super) fn run(name: &str, line: &str, timeout: Duration) -> Result<String> {
    let failure = |kind, flaw: String| Error::new(kind, format_args!("{name} {flaw}"), TRY_IT);
    let not_started = |error| failure(ErrorKind::Host, format!("cannot be started: {error}"));
    let group = ProcessGroup::new().map_err(not_started)?;
    let mut command = shell(line);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).process_group(group.id().as_raw_nonzero().get());
    let mut child = command.spawn().map_err(not_started)?;
    let mut output = Vec::new();
    let status = collect(&mut child, &mut output, timeout).map_err(|error| {
        let _ = kill_process_group(group.id(), Signal::KILL);
        // It may have left the group.
        let _ = child.kill();
        let _ = child.wait();
        failure(ErrorKind::Unreachable, format!("was ended: {error}"))
    })?;
    match status.code() {
        Some(0) => Ok(String::from_utf8_lossy(&output).into_owned()),
        Some(126 | 127) => Err(failure(ErrorKind::Config, "names a program that is missing or cannot be run".into())),
        _ => Err(failure(ErrorKind::Unreachable, format!("failed with {status}"))),
    }
}

fn shell(line: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", line]).stderr(Stdio::null());
    shell
}

/// Holds a command and whatever it starts, and ends them if this process ends first, even by SIGKILL.
///
/// Its leader reads a pipe that only this process can write to, and that the kernel closes when this process ends.
struct ProcessGroup {
    leader: Child,
}

impl ProcessGroup {
    fn new() -> io::Result<Self> {
        let mut leader = shell("read -r line; kill -s KILL 0");
        Ok(Self { leader: leader.stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0).spawn()? })
    }

    fn id(&self) -> Pid {
        Pid::from_child(&self.leader)
    }
}

/// Ends the leader alone: a command that has finished may have left a daemon for its next run.
impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = self.leader.kill();
        let _ = self.leader.wait();
    }
}

/// Reads until the command exits, and not until the pipe closes: a daemon that it has started may keep that open.
fn collect(child: &mut Child, output: &mut Vec<u8>, timeout: Duration) -> io::Result<ExitStatus> {
    let deadline = Instant::now() + timeout;
    let pipe = child.stdout.take().expect("it was piped");
    rustix::io::ioctl_fionbio(&pipe, true)?;
    let mut pipe = pipe.take(TEXT_BYTES_MAX);
    loop {
        let status = child.try_wait()?;
        match pipe.read_to_end(output) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            _ if pipe.limit() == 0 => return Err(io::Error::other("it printed more than 4 MiB")),
            _ => {}
        }
        if let Some(status) = status {
            return Ok(status);
        }
        if Instant::now() >= deadline {
            return Err(io::Error::other(format!("it ran for longer than sasl.login.read.timeout.ms ({timeout:?})")));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
