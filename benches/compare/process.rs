//! The child processes. Each leads a process group of its own, so that what it has started ends with it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Lines, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use crate::Result;

/// The ids of the children. A child is reaped only after it has left this set, so no id here can have been reused.
static CHILDREN: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

/// While this is held, no child starts and none is reaped.
pub struct Children(MutexGuard<'static, BTreeSet<u32>>);

impl Children {
    pub fn lock() -> Self {
        Self(CHILDREN.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Returns when all have ended.
    pub fn kill_all(&self) {
        for &id in self.0.iter() {
            kill_group(id);
            has_ended(id, WaitIdOptions::empty());
        }
    }
}

fn pid(id: u32) -> Pid {
    Pid::from_raw(id as i32).expect("a child's id is positive")
}

fn kill_group(id: u32) {
    // It fails only if the whole group has ended already.
    let _ = kill_process_group(pid(id), Signal::KILL);
}

/// Waits for the child, unless `options` say otherwise, and does not reap it.
fn has_ended(id: u32, options: WaitIdOptions) -> bool {
    let options = options | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    !matches!(rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid(id)), options)), Ok(None))
}

/// Ends a child, however the run ends.
pub struct Process(Child);

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut children = Children::lock();
        let started = command.process_group(0).spawn();
        let child = started.map_err(|error| format!("cannot run {}: {error}", command.get_program().display()))?;
        children.0.insert(child.id());
        Ok(Self(child))
    }

    /// Starts a child that takes lines and answers with lines.
    pub fn start_piped(command: &mut Command) -> Result<(Self, ChildStdin, Lines<BufReader<ChildStdout>>)> {
        let mut process = Self::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let input = process.0.stdin.take().ok_or("no pipe")?;
        let output = process.0.stdout.take().ok_or("no pipe")?;
        Ok((process, input, BufReader::new(output).lines()))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn has_ended(&self) -> bool {
        has_ended(self.id(), WaitIdOptions::NOHANG)
    }

    pub fn wait(mut self) -> Result<ExitStatus> {
        has_ended(self.id(), WaitIdOptions::empty());
        Children::lock().0.remove(&self.id());
        Ok(self.0.wait()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let mut children = Children::lock();
        if children.0.remove(&self.id()) {
            kill_group(self.id());
            let _ = self.0.wait();
        }
    }
}

/// Runs `command` to its end, and returns the last line of its output.
pub fn run(command: &mut Command) -> Result<String> {
    // Unlike pipes, files need no reader that would wake beside the child.
    let output = tempfile::tempfile()?;
    let errors = tempfile::tempfile()?;
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(errors.try_clone()?);
    if !Process::start(command)?.wait()?.success() {
        return Err(format!("{} failed:\n{}", command.get_program().display(), text_of(errors)?).into());
    }
    Ok(text_of(output)?.lines().last().unwrap_or_default().into())
}

fn text_of(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
