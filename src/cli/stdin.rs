//! Tells whether someone has handed this process data, without reading any.

use std::io::{self, IsTerminal};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Whether bytes wait on standard input, or come within `patience`. Only an open and empty pipe takes that long.
///
/// Being readable is not enough: so are `/dev/null` and a pipe whose writer has gone. What is typed ahead on a terminal
/// is meant for the shell.
pub(super) fn has_data(patience: Duration) -> bool {
    let stdin = io::stdin();
    if stdin.is_terminal() {
        return false;
    }
    let timeout = Timespec::try_from(patience).unwrap_or_default();
    let _ = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&timeout));
    rustix::io::ioctl_fionread(&stdin).is_ok_and(|bytes| bytes > 0)
}
