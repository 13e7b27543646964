//! What joins the state machines to clocks, sockets and threads.
//!
//! Every driver runs the same cycle: take in what has completed, give the machine a turn, submit what it queued.
//! They differ only in how they carry out what is submitted, and how they sleep.

mod blocking;
mod clock;
mod dial;
mod epoll;
mod glommio;
mod probe;
mod pump;
mod readiness;
mod ring;
mod server;
mod shard_waker;
#[cfg(feature = "internals")]
pub(crate) mod socketless;
mod sockets;
mod tls;

pub(crate) use clock::{coarse_elapsed, now};
pub(crate) use epoll::Blocking;
pub(crate) use pump::Pump;
pub use server::{EmbeddedBroker, EmbeddedBrokerBuilder};
pub(crate) use shard_waker::ShardWaker;
#[cfg(feature = "testing")]
pub(crate) use sockets::Event;
pub(crate) use sockets::Sockets;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::client::network::Network;
use crate::config::{Config, DriverName};
use crate::error::{Error, ErrorKind, Result};
use crate::time::Time;

/// Keeps a timeout within what every system call takes.
const SLEEP_MAX: Duration = Duration::from_secs(60);

const DESCRIPTORS_REMEDY: &str = "Raise the limit on open files (ulimit -n or LimitNOFILE)";

/// Warns once in a process, though every shard meets the cause.
macro_rules! warn_once {
    ($($message:tt)*) => {{
        static WARNING: std::sync::Once = std::sync::Once::new();
        WARNING.call_once(|| tracing::warn!($($message)*));
    }};
}
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use warn_once;

/// What a driver drives.
pub(crate) trait Machine {
    fn network(&mut self) -> &mut Network;

    /// Returns when the next turn is due, or `None` when finished. A finished machine sends nothing more.
    fn turn(&mut self, now: Time) -> Option<Time>;
}

/// Set once a shard under [`Driver::Auto`] has had to use epoll.
static HAS_FALLEN_BACK: AtomicBool = AtomicBool::new(false);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Driver {
    /// Every byte goes through the ring.
    IoUring,
    Glommio,
    Epoll,
    /// The ring, but epoll on a shard where that fails to start. glommio is no faster than epoll.
    Auto,
    #[cfg(feature = "internals")]
    Socketless,
}

impl Driver {
    /// The one that `io.driver` names, if it is set.
    pub fn of_setting(config: &Config) -> Option<Self> {
        config.driver.map(Self::from)
    }

    /// The driver asked for, by the caller or else by `OMS_DRIVER`. Where another has to stand in, one line says why.
    pub fn choose(wish: Option<Self>, shards: usize) -> Result<Self> {
        match wish.map_or_else(Self::from_environment, Ok)? {
            Self::Auto => Ok(Self::check_ring(shards).map_or_else(
                |obstacle| {
                    tracing::warn!("using epoll: {}", obstacle.cause());
                    Self::Epoll
                },
                |()| Self::Auto,
            )),
            Self::IoUring => {
                probe::check_system_calls()?;
                let Err(obstacle) = ring::check_kernel() else {
                    return probe::check_locked_memory(ring::LOCKED_BYTES, shards).map(|()| Self::IoUring);
                };
                tracing::warn!("using glommio: {}", obstacle.cause());
                Self::choose(Some(Self::Glommio), shards)
            }
            Self::Glommio => {
                probe::check_system_calls()?;
                probe::check_locked_memory(glommio::LOCKED_BYTES, shards).map(|()| Self::Glommio)
            }
            needs_no_probe => Ok(needs_no_probe),
        }
    }

    /// Finds what keeps `shards` shards from running on the ring.
    pub fn check_ring(shards: usize) -> Result<()> {
        probe::check_system_calls()?;
        ring::check_kernel()?;
        probe::check_locked_memory(ring::LOCKED_BYTES, shards)
    }

    fn from_environment() -> Result<Self> {
        match &*std::env::var_os("OMS_DRIVER").unwrap_or_default().to_string_lossy() {
            "" | "auto" => Ok(Self::Auto),
            "io-uring" => Ok(Self::IoUring),
            "glommio" => Ok(Self::Glommio),
            "epoll" => Ok(Self::Epoll),
            other => Err(Error::config(
                format_args!("OMS_DRIVER={other} is invalid"),
                "Use auto, io-uring, glommio or epoll",
            )),
        }
    }

    /// Runs `machines` on this thread until all have finished.
    pub fn run<M: Machine>(self, machines: &mut [M], shard_waker: &Arc<ShardWaker>) -> Result<()> {
        match self {
            Self::IoUring => ring::run(ring::Ring::start()?, machines, shard_waker),
            Self::Glommio => glommio::Executor::start()?.run(machines, shard_waker),
            Self::Epoll => epoll::run(machines, shard_waker),
            Self::Auto => match ring::Ring::start() {
                Ok(ring) => ring::run(ring, machines, shard_waker),
                Err(obstacle) => {
                    if !HAS_FALLEN_BACK.swap(true, Ordering::Relaxed) {
                        tracing::warn!("using epoll: {}", obstacle.cause());
                    }
                    epoll::run(machines, shard_waker)
                }
            },
            #[cfg(feature = "internals")]
            Self::Socketless => {
                socketless::run(machines);
                Ok(())
            }
        }
    }
}

impl From<DriverName> for Driver {
    fn from(name: DriverName) -> Self {
        match name {
            DriverName::Auto => Self::Auto,
            DriverName::IoUring => Self::IoUring,
            DriverName::Glommio => Self::Glommio,
            DriverName::Epoll => Self::Epoll,
        }
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Epoll => "epoll",
            Self::Auto if HAS_FALLEN_BACK.load(Ordering::Relaxed) => "epoll",
            Self::Glommio => "glommio",
            _ => "io-uring",
        })
    }
}

/// One cycle of each machine that still has its pump. Returns when the next is due, or `None` when all have finished.
fn cycle_all<M: Machine, S: Sockets>(machines: &mut [M], pumps: &mut [Option<Pump<S>>]) -> Option<Time> {
    let mut earliest = None;
    let mut slots = machines.iter_mut().zip(pumps).peekable();
    while let Some((machine, slot)) = slots.next() {
        let Some(pump) = slot else { continue };
        let Some(next) = pump.cycle(machine, now) else {
            *slot = None;
            continue;
        };
        // The next machine's turn may be long, or stall.
        if slots.peek().is_some() {
            pump.sockets.flush();
        }
        earliest = Some(next.min(earliest.unwrap_or(Time::NEVER)));
    }
    earliest
}

pub(crate) fn host_error(attempt: &str, error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    let source = error.into();
    let remedy = "Check this process's limits (ulimit -a), or use fewer shards";
    Error::new(ErrorKind::Host, format!("cannot {attempt}: {source}"), remedy).with_source(source)
}

/// As far as the hard limit allows. Where that fails, running out of descriptors says so later.
pub(crate) fn raise_descriptor_limit() {
    let descriptors = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });
}
