//! Replaces shards that die or stall, and warns of what they have long been waiting for.
//!
//! A thread cannot be killed safely, so a stalled one is abandoned: marked so that it never sends again, and
//! left to itself. Its successor has the same slot, and so the same transactional and member ids, which
//! fences whatever the old one had under way. A shard that waits for brokers still takes turns, so an outage
//! is never taken for a stall.
//!
//! Each shard publishes when its next turn is due, and is late only after that. So a sleeping shard need not wake
//! to show that it lives, and no shard wakes the supervisor except by ending.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::status::Status;
use super::worker::{Member, Pulse, Shard};
use super::{JobSet, Layout};
use crate::client::waits::Warnings;
use crate::config::Config;
use crate::driver::{self, ShardWaker, host_error};
use crate::error::{Error, ErrorKind, Result};
use crate::time::Time;

/// The time between two checks while a shard is late.
const TICK: Duration = Duration::from_millis(100);
/// The same while none is. It is below [`ACTIVE_WITHIN`], so that a pause of the process makes no shard inactive.
const SLOW_TICK: Duration = Duration::from_millis(900);
/// A restart counts against the cap for this long, or for as long as the abandoned thread lives.
const RESTART_MEMORY: Duration = Duration::from_secs(600);
/// A shard that is later than this is not active.
const ACTIVE_WITHIN: Duration = Duration::from_secs(1);

pub(super) struct Supervisor {
    layout: Layout,
    stall_timeout: Duration,
    restarts_max: usize,
    is_pinning: bool,
    job_sets: Vec<Arc<JobSet>>,
    shard_wakers: Vec<Arc<ShardWaker>>,
    /// By slot. `None` once a slot's work has ended.
    shards: Vec<Option<Watched>>,
    abandoned: VecDeque<(Instant, JoinHandle<()>)>,
    status: Arc<Status>,
}

struct Watched {
    thread: JoinHandle<()>,
    pulse: Arc<Pulse>,
    lateness: Lateness,
}

/// How long a shard's turn has been overdue, or has lasted. It grows by at most one tick in each check, so that a
/// pause of the whole process stalls no one.
#[derive(Default)]
struct Lateness {
    turn_due: Time,
    counted: Duration,
}

impl Lateness {
    /// `slept` is the time since the last check, less any pause of the process.
    fn update(&mut self, turn_due: Time, now: Time, slept: Duration) {
        if turn_due != self.turn_due {
            *self = Self { turn_due, counted: Duration::ZERO };
        }
        self.counted = (self.counted + slept).min(now - turn_due);
    }
}

/// Tells the supervisor of a thread's end when it is dropped, which a panic does too.
struct EndNotice {
    pulse: Arc<Pulse>,
    status: Arc<Status>,
}

impl Drop for EndNotice {
    fn drop(&mut self) {
        self.pulse.has_ended.store(true, Ordering::Release);
        // A supervisor that is only just starting finds the mark in its first or second check.
        if let Some(supervisor) = self.status.supervisor.get() {
            supervisor.unpark();
        }
    }
}

impl Supervisor {
    pub fn start(
        layout: &Layout,
        config: &Config,
        job_sets: &[Arc<JobSet>],
        shard_wakers: Vec<Arc<ShardWaker>>,
        status: Arc<Status>,
    ) -> Result<Self> {
        let mut supervisor = Self {
            layout: layout.clone(),
            stall_timeout: config.stall_timeout,
            restarts_max: config.restarts_max,
            is_pinning: config.pins_shards,
            job_sets: job_sets.to_vec(),
            shard_wakers,
            shards: Vec::new(),
            abandoned: VecDeque::new(),
            status,
        };
        for slot in 0..layout.shards() {
            let shard = supervisor.spawn(slot, false)?;
            supervisor.shards.push(Some(shard));
        }
        Ok(supervisor)
    }

    fn spawn(&self, slot: usize, is_successor: bool) -> Result<Watched> {
        let pulse = Arc::<Pulse>::default();
        pulse.set_turn_due(driver::now());
        let shard = Shard {
            slot,
            core: self.is_pinning.then_some(self.layout.cores[slot]),
            is_successor,
            driver: self.layout.driver,
            shard_waker: self.shard_wakers[slot].clone(),
            pulse: pulse.clone(),
            members: members_on(&self.job_sets, slot).collect(),
        };
        let notice = EndNotice { pulse: pulse.clone(), status: self.status.clone() };
        let thread = thread::Builder::new().name(format!("oms-shard-{slot}")).spawn(|| {
            let _notice = notice;
            shard.run();
        });
        Ok(Watched {
            thread: thread.map_err(|error| host_error("start a thread", error))?,
            pulse,
            lateness: Lateness::default(),
        })
    }

    pub fn run(mut self) {
        self.status.supervisor.get_or_init(thread::current);
        let mut slept = Duration::ZERO;
        let mut warnings = Warnings::default();
        while !self.status.is_closing.load(Ordering::Acquire) {
            let now = driver::now();
            (0..self.shards.len()).for_each(|slot| self.examine(slot, now, slept));
            let active = self.shards.iter().flatten().filter(|shard| shard.lateness.counted < ACTIVE_WITHIN);
            self.status.active_shards.store(active.count(), Ordering::Relaxed);
            warnings.warn(&Vec::from_iter(self.job_sets.iter().flat_map(|job_set| job_set.waits(now))), now);
            let tick = self.tick();
            thread::park_timeout(tick);
            slept = (driver::now() - now).min(tick);
        }
    }

    fn tick(&self) -> Duration {
        if self.shards.iter().flatten().any(|shard| shard.lateness.counted >= TICK) {
            return TICK;
        }
        // One tick may be a pause of the process, so it must stay well short of a stall.
        (self.stall_timeout / 4).clamp(TICK, SLOW_TICK)
    }

    fn examine(&mut self, slot: usize, now: Time, slept: Duration) {
        let Some(shard) = &mut self.shards[slot] else { return };
        shard.lateness.update(shard.pulse.turn_due(), now, slept);
        let has_ended = shard.pulse.has_ended.load(Ordering::Acquire);
        if members_on(&self.job_sets, slot).all(|member| member.is_finished()) {
            self.shards[slot].take_if(|_| has_ended);
        } else if has_ended {
            self.replace(slot, "died".into());
        } else if shard.lateness.counted >= self.stall_timeout {
            self.replace(slot, format!("took no turn for {:?}", self.stall_timeout));
        }
    }

    fn replace(&mut self, slot: usize, symptom: String) {
        let Some(shard) = self.shards[slot].take() else { return };
        shard.pulse.is_abandoned.store(true, Ordering::Relaxed);
        // Pairs with the worker's fence.
        fence(Ordering::SeqCst);
        self.abandoned.retain(|(since, thread)| since.elapsed() < RESTART_MEMORY || !thread.is_finished());
        let may_restart = self.abandoned.len() < self.restarts_max;
        self.abandoned.push_back((Instant::now(), shard.thread));

        let successor = if may_restart {
            tracing::warn!("shard {slot} {symptom}; starting a successor");
            self.job_sets.iter().for_each(|job_set| job_set.write_off(slot, true));
            self.spawn(slot, true)
        } else {
            let cause = format_args!("shard {slot} {symptom}, after {} restarts already", self.restarts_max);
            Err(Error::new(
                ErrorKind::Stopped,
                cause,
                "Find what blocks the processor, or raise stall.timeout.ms or shard.restarts.max",
            ))
        };
        match successor {
            Ok(successor) => self.shards[slot] = Some(successor),
            Err(error) => self.job_sets.iter().for_each(|job_set| {
                job_set.fail(error.clone());
                job_set.write_off(slot, false);
            }),
        }
    }
}

fn members_on(job_sets: &[Arc<JobSet>], slot: usize) -> impl Iterator<Item = Member> {
    job_sets.iter().flat_map(move |job_set| {
        job_set.members_on(slot).into_iter().map(|(index, snapshot)| Member {
            job_set: job_set.clone(),
            index,
            snapshot,
        })
    })
}

impl Drop for Supervisor {
    /// Waits only a moment for the threads: one may be stuck in a processor.
    fn drop(&mut self) {
        for (shard, shard_waker) in self.shards.iter().zip(&self.shard_wakers) {
            shard.iter().for_each(|shard| shard.pulse.is_abandoned.store(true, Ordering::Relaxed));
            shard_waker.notify();
        }
        let deadline = Instant::now() + ACTIVE_WITHIN;
        while self.shards.iter().flatten().any(|shard| !shard.thread.is_finished()) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Time {
        Time::default() + Duration::from_millis(millis)
    }

    #[test]
    fn a_sleeping_shard_is_late_only_from_when_its_turn_is_due() {
        let mut lateness = Lateness::default();
        let counted = [900, 1_800, 2_700].map(|now| {
            lateness.update(at(1_200), at(now), SLOW_TICK);
            lateness.counted.as_millis()
        });
        assert_eq!(counted, [0, 600, 1_500]);
    }

    #[test]
    fn a_pause_of_the_process_counts_as_one_tick_and_the_next_turn_clears_it() {
        let mut lateness = Lateness::default();
        lateness.update(at(1_000), at(60_000), SLOW_TICK);
        assert_eq!(lateness.counted, SLOW_TICK);
        lateness.update(at(60_090), at(60_100), TICK);
        assert_eq!(lateness.counted, Duration::from_millis(10));
    }
}
