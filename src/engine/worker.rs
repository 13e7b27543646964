//! A shard's thread: builds its tasks, and keeps each in touch with its team between turns.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
use std::time::Duration;

use super::team::Post;
use super::{Seat, Team, lock};
use crate::client::network::Network;
use crate::client::{Client, Context};
use crate::driver::{Doorbell, Driver, Machine};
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
    pub core: usize,
    pub is_successor: bool,
    pub driver: Driver,
    pub doorbell: Arc<Doorbell>,
    pub pulse: Arc<Pulse>,
    pub posts: Vec<(Arc<Team>, Arc<Post>)>,
}

impl Shard {
    pub fn run(self) {
        if !core_affinity::set_for_current(core_affinity::CoreId { id: self.core }) {
            tracing::warn!("shard {} could not be pinned to core {}", self.slot, self.core);
        }
        let unfinished = || self.posts.iter().filter(|(_, post)| !post.is_finished.load(Ordering::Acquire));
        let workers = unfinished().map(|(team, post)| self.hire(team, post)).collect::<Result<Vec<_>>>();
        let result = workers.and_then(|mut workers| {
            self.driver.run(&mut workers, &self.doorbell).inspect_err(|error| {
                for worker in workers.iter_mut().filter(|worker| !worker.post.is_finished.load(Ordering::Acquire)) {
                    worker.task.abandon(error.clone());
                    worker.report(Time::NEVER, true);
                }
            })
        });
        if let Err(error) = result {
            for (team, post) in unfinished() {
                team.fail(error.clone());
                team.finish(post);
            }
        }
    }

    fn hire(&self, team: &Arc<Team>, post: &Arc<Post>) -> Result<Worker> {
        let mut client = Client::new(team.config.clone(), fastrand::u64(..))?;
        client.context.stats = post.counts();
        client.context.waits.report_to_engine();
        let seat = Seat { slot: self.slot, is_successor: self.is_successor, waker: self.doorbell.clone().into() };
        let job = (team.hire)(&mut client, &seat)?;
        Ok(Worker {
            task: Task::new(client, job),
            team: team.clone(),
            post: post.clone(),
            pulse: self.pulse.clone(),
            orders: Orders::default(),
            orders_version: 0,
            hand_in_due: Time::default(),
        })
    }
}

struct Worker {
    task: Task,
    team: Arc<Team>,
    post: Arc<Post>,
    pulse: Arc<Pulse>,
    orders: Orders,
    orders_version: u64,
    hand_in_due: Time,
}

impl Worker {
    /// Returns false if the shard has been abandoned.
    fn report(&mut self, now: Time, is_last: bool) -> bool {
        let Context { stats, waits, .. } = &mut self.task.client.context;
        if waits.has_news() && !is_last {
            self.post.publish_waits(waits, now);
        }
        self.post.publish(stats);
        // Pairs with the supervisor's fence: either it sees these counts, or we see its mark and send nothing.
        fence(Ordering::SeqCst);
        if self.pulse.is_abandoned.load(Ordering::Relaxed) {
            return false;
        }
        if is_last {
            lock(&self.team.pooled).absorb(stats);
        } else if now >= self.hand_in_due
            // A reader of the totals never makes a shard wait.
            && let Ok(mut pooled) = self.team.pooled.try_lock()
        {
            pooled.absorb(stats);
            self.hand_in_due = now + HAND_IN_INTERVAL;
        }
        if let Some(failure) = self.task.failure().filter(|_| self.team.failure().is_none()) {
            self.team.fail(failure.clone());
        }
        if is_last {
            self.team.finish(&self.post);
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
        self.team.refresh(&mut self.orders, &mut self.orders_version);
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
