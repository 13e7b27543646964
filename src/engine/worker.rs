//! A shard's thread: builds its tasks, and keeps each in touch with its job set between turns.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
use std::time::Duration;

use super::job_set::JobSnapshot;
use super::{JobSet, ShardInfo, lock};
use crate::client::network::Network;
use crate::client::{Client, Context};
use crate::driver::{Driver, Machine, ShardWaker};
use crate::error::Result;
use crate::shard::{Orders, Task};
use crate::time::Time;

const HAND_IN_INTERVAL: Duration = Duration::from_millis(100);

/// What one thread and its supervisor know of each other.
#[derive(Default)]
pub(super) struct Pulse {
    /// In nanoseconds: when the current turn began, or between turns, when the next is due at the latest.
    turn_due: AtomicU64,
    /// Set when the thread has returned or panicked.
    pub has_ended: AtomicBool,
    /// Once set, the thread sends nothing more.
    pub is_abandoned: AtomicBool,
}

impl Pulse {
    /// The shard is late from this time on, until it names another.
    pub fn turn_due(&self) -> Time {
        Time::from_nanos(self.turn_due.load(Ordering::Relaxed))
    }

    pub fn set_turn_due(&self, time: Time) {
        self.turn_due.store(time.nanos(), Ordering::Relaxed);
    }
}

/// What a shard's thread starts with.
pub(super) struct Shard {
    pub slot: usize,
    /// `None` leaves the thread where the system puts it.
    pub core: Option<usize>,
    pub is_successor: bool,
    pub driver: Driver,
    pub shard_waker: Arc<ShardWaker>,
    pub pulse: Arc<Pulse>,
    pub members: Vec<Member>,
}

/// One of a shard's jobs.
pub(super) struct Member {
    pub job_set: Arc<JobSet>,
    pub index: usize,
    pub snapshot: Arc<JobSnapshot>,
}

impl Member {
    pub fn is_finished(&self) -> bool {
        self.snapshot.is_finished.load(Ordering::Acquire)
    }
}

impl Shard {
    pub fn run(self) {
        if let Some(id) = self.core
            && !core_affinity::set_for_current(core_affinity::CoreId { id })
        {
            tracing::warn!("shard {} could not be pinned to core {id}", self.slot);
        }
        let unfinished = || self.members.iter().filter(|member| !member.is_finished());
        let workers = unfinished().map(|member| self.make_job(member)).collect::<Result<Vec<_>>>();
        let result = workers.and_then(|mut workers| {
            self.driver.run(&mut workers, &self.shard_waker).inspect_err(|error| {
                for worker in workers.iter_mut().filter(|worker| !worker.snapshot.is_finished.load(Ordering::Acquire)) {
                    worker.task.abandon(error.clone());
                    worker.report(Time::NEVER, true);
                }
            })
        });
        if let Err(error) = result {
            for Member { job_set, snapshot, .. } in unfinished() {
                job_set.fail(error.clone());
                job_set.finish(snapshot);
            }
        }
    }

    fn make_job(&self, Member { job_set, index, snapshot }: &Member) -> Result<Worker> {
        let mut client = Client::new(job_set.config.clone(), fastrand::u64(..))?;
        client.context.stats = snapshot.counts();
        client.context.waits.report_to_engine();
        let shard = ShardInfo {
            slot: *index,
            is_successor: self.is_successor,
            inheritance: snapshot.inheritance,
            waker: self.shard_waker.clone().into(),
        };
        let job = (job_set.make_job)(&mut client, &shard)?;
        Ok(Worker {
            task: Task::new(client, job),
            job_set: job_set.clone(),
            snapshot: snapshot.clone(),
            pulse: self.pulse.clone(),
            orders: Orders::default(),
            orders_version: 0,
            hand_in_due: Time::default(),
        })
    }
}

struct Worker {
    task: Task,
    job_set: Arc<JobSet>,
    snapshot: Arc<JobSnapshot>,
    pulse: Arc<Pulse>,
    orders: Orders,
    orders_version: u64,
    hand_in_due: Time,
}

impl Worker {
    /// Returns false if the shard has been abandoned.
    fn report(&mut self, now: Time, is_last: bool) -> bool {
        let state = self.task.state();
        let Context { stats, waits, .. } = &mut self.task.client.context;
        if waits.has_news() && !is_last {
            self.snapshot.publish_waits(waits, now);
        }
        self.snapshot.publish(stats, state);
        // Pairs with the supervisor's fence: either it sees these counts, or we see its mark and send nothing.
        fence(Ordering::SeqCst);
        if self.pulse.is_abandoned.load(Ordering::Relaxed) {
            return false;
        }
        if is_last {
            lock(&self.job_set.pooled).absorb(stats);
            lock(&self.snapshot.lags).clone_from(&stats.lags);
        } else if now >= self.hand_in_due
            // A reader of the totals never makes a shard wait.
            && let Ok(mut pooled) = self.job_set.pooled.try_lock()
        {
            pooled.absorb(stats);
            if let Ok(mut lags) = self.snapshot.lags.try_lock() {
                lags.clone_from(&stats.lags);
            }
            self.hand_in_due = now + HAND_IN_INTERVAL;
        }
        if let Some(failure) = self.task.failure().filter(|_| self.job_set.failure().is_none()) {
            self.job_set.fail(failure.clone());
        }
        if is_last {
            lock(&self.job_set.account).add(self.task.take_account());
            self.job_set.finish(&self.snapshot);
        }
        true
    }
}

impl Machine for Worker {
    fn network(&mut self) -> &mut Network {
        &mut self.task.client.network
    }

    fn turn(&mut self, now: Time) -> Option<Time> {
        if self.pulse.is_abandoned.load(Ordering::Relaxed) {
            return None;
        }
        self.pulse.set_turn_due(now);
        self.job_set.refresh(&mut self.orders, &mut self.orders_version);
        let next = self.task.turn(now, self.orders.clone());
        if !self.report(now, next.is_none()) {
            return None;
        }
        if let Some(next) = next {
            self.pulse.set_turn_due(next.max(now));
        }
        next
    }
}
