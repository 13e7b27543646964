//! Whether this host lets the process use io_uring at all, and what to do if not.

use std::fmt::Display;
use std::io;

use rustix::io_uring::{IoringEnterFlags, IoringRegisterOp, io_uring_enter, io_uring_register, io_uring_setup};
use rustix::process::{Resource, getrlimit};

use super::DESCRIPTORS_REMEDY;
use crate::error::{Error, ErrorKind, Result};

/// What glommio needs. The ring driver asks the kernel for each of its own needs.
const KERNEL_MIN: (u32, u32) = (5, 8);

fn obstacle(cause: impl Display, remedy: &str) -> Error {
    Error::new(ErrorKind::Host, cause, format_args!("{remedy}, or use OMS_DRIVER=epoll"))
}

/// No probe can foresee every failure: locked memory, for one, is counted over all of a user's processes.
pub(super) fn did_not_start(error: impl Into<io::Error>) -> Error {
    let error = error.into();
    let remedy = match error.raw_os_error() {
        Some(libc::EMFILE) => DESCRIPTORS_REMEDY,
        _ => "Raise the limit on locked memory (ulimit -l or LimitMEMLOCK)",
    };
    obstacle(format_args!("io_uring did not start: {error}"), remedy)
}

pub(super) fn check_system_calls() -> Result<()> {
    let uname = rustix::system::uname();
    let release = uname.release().to_string_lossy();
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < KERNEL_MIN {
        return Err(obstacle(format_args!("io_uring needs Linux 5.8, and this is {release}"), "Upgrade the kernel"));
    }
    try_each_call().map_err(|error| {
        let remedy = "Allow it in the seccomp profile (Docker's default does not) and in kernel.io_uring_disabled";
        obstacle(format_args!("io_uring is not available to this process: {error}"), remedy)
    })
}

pub(super) fn check_locked_memory(bytes_per_shard: u64, shards: usize) -> Result<()> {
    let may_lock_any = rustix::thread::capabilities(None)
        .is_ok_and(|held| held.effective.contains(rustix::thread::CapabilitySet::IPC_LOCK));
    // `CAP_IPC_LOCK` lifts the limit, but not from inside a user namespace, and glommio ignores it. So the limit
    // must hold one shard in any case.
    let needed = bytes_per_shard * if may_lock_any { 1 } else { shards as u64 };
    match getrlimit(Resource::Memlock).current {
        Some(limit) if limit < needed => Err(obstacle(
            format_args!("io_uring needs {} KiB of locked memory, and the limit is {} KiB", needed >> 10, limit >> 10),
            "Raise it with ulimit -l or LimitMEMLOCK",
        )),
        _ => Ok(()),
    }
}

/// A seccomp profile may deny any one of the three.
fn try_each_call() -> rustix::io::Result<()> {
    // The kernel wants a probe's header zeroed. With no entries asked for, it writes nothing beyond it.
    let mut header = [0u64; 2];
    // SAFETY: the parameters are all zero, so they name no descriptor and no memory, and nothing is submitted.
    // `header` has the size of `io_uring_probe`, and outlives the call.
    unsafe {
        let ring = io_uring_setup(1, &mut Default::default())?;
        io_uring_register(&ring, IoringRegisterOp::RegisterProbe, header.as_mut_ptr().cast(), 0)?;
        io_uring_enter(&ring, 0, 0, IoringEnterFlags::empty()).map(drop)
    }
}
