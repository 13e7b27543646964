//! Ctrl-C and SIGTERM: the first asks for a drain, the second ends the process. SIGHUP only asks for a drain,
//! unless the command has a file to read again.

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;
use signal_hook::iterator::Signals;

use crate::driver::host_error;
use crate::engine::Interrupt;
use crate::error::Result;

/// Until this is called, a signal ends the process in the usual way.
pub(super) fn catch() -> Result<Interrupt> {
    let interrupt = catch_all_but_hangup()?;
    // A terminal that closes can send it twice, from the shell and from the kernel.
    if !is_hangup_ignored() {
        flag::register(SIGHUP, interrupt.flag.clone()).map_err(|error| host_error("catch signals", error))?;
    }
    Ok(interrupt)
}

/// Those that come from now on are kept until they are asked for.
pub(super) fn hangups() -> Result<Signals> {
    Signals::new([SIGHUP]).map_err(|error| host_error("catch signals", error))
}

pub(super) fn catch_all_but_hangup() -> Result<Interrupt> {
    let interrupt = Interrupt::default();
    for signal in [SIGINT, SIGTERM] {
        // In this order, the first signal finds the flag clear and sets it.
        flag::register_conditional_shutdown(signal, 1, interrupt.flag.clone())
            .and_then(|_| flag::register(signal, interrupt.flag.clone()))
            .map_err(|error| host_error("catch signals", error))?;
    }
    Ok(interrupt)
}

/// Whether the process was started to outlive its terminal, as by `nohup`.
fn is_hangup_ignored() -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and without a new action the call only writes the current one to it.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(SIGHUP, std::ptr::null(), &raw mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}
