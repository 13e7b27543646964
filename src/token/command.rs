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
    let mut shell = Command::new("/bin/sh");
    // In a group of its own, so that whatever it starts can be ended with it.
    shell.args(["-c", line]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
    let mut child = shell.spawn().map_err(|error| failure(ErrorKind::Host, format!("cannot be started: {error}")))?;
    let mut output = Vec::new();
    let status = collect(&mut child, &mut output, timeout).map_err(|error| {
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        let _ = child.wait();
        failure(ErrorKind::Unreachable, format!("was ended: {error}"))
    })?;
    match status.code() {
        Some(0) => Ok(String::from_utf8_lossy(&output).into_owned()),
        Some(126 | 127) => Err(failure(ErrorKind::Config, "names a program that is missing or cannot be run".into())),
        _ => Err(failure(ErrorKind::Unreachable, format!("failed with {status}"))),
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
