//! A run of one job set, and its keeper: a thread that sees the run to its end, however that comes about.
//!
//! Shards may die or hang, and the handle may be gone. The keeper outlives them all, so it is the one who can
//! promise that nobody waits for ever.

use std::sync::{Arc, LazyLock, atomic};
use std::thread;
use std::time::Duration;

use super::pending::{Completion, ResultTable, Ticket};
use crate::config::Config;
use crate::driver::{self, Driver, host_error};
use crate::engine::{CoreList, JobSet, Layout, Run, allowed_cores};
use crate::error::{Error, ErrorKind, Result};
use crate::shard::Orders;
use crate::time::Clock;

/// A handle may be idle for most of a program's life, so its shards sleep longer than a command's. This also bounds
/// how late the supervisor notices one that hangs between two turns.
const TURN_INTERVAL_MAX: Duration = Duration::from_secs(1);

/// Dropping it stops the job set, and waits for the work in progress for up to `drain.timeout.ms`.
pub(super) struct EngineHandle {
    pub job_set: Arc<JobSet>,
    ending: ResultTable,
}

impl EngineHandle {
    /// `wind_up` is told why no shard will answer any more.
    pub fn start(
        layout: Layout,
        config: &Config,
        job_set: Arc<JobSet>,
        wind_up: impl FnOnce(Error) + Send + 'static,
    ) -> Result<Self> {
        job_set.order(|orders| orders.turn_interval_max = Some(TURN_INTERVAL_MAX));
        let run = Run::start(layout, config, vec![job_set.clone()])?;
        let ending = ResultTable::default();
        let keep = {
            let ending = ending.clone();
            move || {
                run.sleep_until_finished();
                let failure = run.failure();
                wind_up(failure.clone().unwrap_or_else(closed));
                drop(run);
                ending.conclude(failure.map_or(Ok(()), Err));
            }
        };
        let keeper = thread::Builder::new().name("oms-keeper".into()).spawn(keep);
        keeper.map_err(|error| host_error("start a thread", error))?;
        Ok(Self { job_set, ending })
    }

    /// Resolves, with the job set's failure if it had one, once its threads are gone.
    pub fn ended(&self) -> Ticket {
        self.ending.issue()
    }

    /// Has the job set finish the work in progress within `timeout`, or by an earlier deadline if it has one.
    pub fn stop_within(&self, timeout: Duration) -> Ticket {
        let deadline = driver::now() + timeout;
        self.job_set.order(|orders| orders.stop_by = Some(orders.stop_by.map_or(deadline, |old| old.min(deadline))));
        self.ended()
    }

    pub fn stop(&self) -> Ticket {
        self.job_set.stop();
        self.ended()
    }
}

impl Drop for EngineHandle {
    fn drop(&mut self) {
        // A failure was the business of whoever waited for it.
        let _ = Completion::of([self.stop()]).wait();
    }
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Stopped, "the client is closed", "Connect a new one")
}

/// Fails once the deadline that `close` was given has passed.
pub(super) fn check_deadline(clock: &mut Clock, orders: &Orders) -> Result<()> {
    if orders.stop_by.is_some_and(|deadline| clock.reached(deadline)) {
        let remedy = "Check the brokers, or allow more time";
        return Err(Error::new(ErrorKind::TimedOut, "work was still in progress at the deadline for closing", remedy));
    }
    Ok(())
}

/// A shard on each of `cores` that this process may use. By default one shard, and handles take turns at the
/// cores, so that those of one host do not all share the first.
pub(super) fn layout(config: &Config, cores: Option<&[usize]>) -> Result<Layout> {
    static TURN: LazyLock<atomic::AtomicUsize> = LazyLock::new(|| fastrand::usize(..).into());
    let allowed = allowed_cores();
    let wanted = cores.map(<[usize]>::to_vec).unwrap_or_else(|| {
        let turn = TURN.fetch_add(1, atomic::Ordering::Relaxed) % allowed.0.len().max(1);
        allowed.0.get(turn).copied().into_iter().collect()
    });
    let CoreList(cores) = CoreList(wanted).within(&allowed)?;
    Ok(Layout { driver: Driver::choose(Driver::of_setting(config), cores.len())?, cores, metrics: None })
}
