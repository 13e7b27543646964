//! One kind of job across the shards: its orders, its totals, and how it ended.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::task::Waker;

use super::lock;
use crate::client::Client;
use crate::client::waits::{Waiting, Waits, root_cause};
use crate::config::Config;
use crate::control::Pace;
use crate::driver::{self, ShardWaker};
use crate::error::{Error, ErrorKind, Result};
use crate::shard::{Job, JobState, Orders};
use crate::stats::{Count, Gauge, Meter, ShardStats, Stats};
use crate::time::Time;
use crate::workload::Account;

/// Where a job is to work.
pub(crate) struct ShardInfo {
    /// Which member of its job set, from zero. Unless the set is [spread](JobSet::spread), that is also its shard.
    pub slot: usize,
    /// Whether an earlier job in this shard stalled or died.
    pub is_successor: bool,
    pub inheritance: Inheritance,
    /// Gives the job a turn, from any thread.
    pub waker: Waker,
}

/// What a job takes over from the earlier ones in its shard.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Inheritance {
    /// The last one's [`JobState::taken`].
    pub taken: u64,
    /// How many of those records may or may not have been written.
    pub in_doubt: u64,
}

type MakeJob = Box<dyn Fn(&mut Client, &ShardInfo) -> Result<Box<dyn Job>> + Send + Sync>;

pub(crate) struct JobSet {
    pub meter: Meter,
    /// Of each member.
    pub(super) config: Config,
    /// Called on the shard's own thread.
    pub(super) make_job: MakeJob,
    /// `None` means one member on every shard.
    spread: Option<Spread>,
    orders: Mutex<Orders>,
    /// Lets a shard see that the orders are unchanged without taking their lock.
    orders_version: AtomicU64,
    shard_wakers: OnceLock<Vec<Arc<ShardWaker>>>,
    /// By member.
    snapshots: Mutex<Vec<Arc<JobSnapshot>>>,
    /// Notified, under the lock of `snapshots`, when a member finishes or is written off.
    member_ended: Condvar,
    /// The spans and routes that shards have handed in.
    pub(super) pooled: Mutex<Stats>,
    /// `None` unless the job set is a load with a rate.
    pace: Mutex<Option<Pace>>,
    failure: OnceLock<Error>,
    /// What members that have ended handed in.
    pub(super) account: Mutex<Account>,
}

/// A number of members that has nothing to do with the number of shards. They go to one shard after another.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Spread {
    pub members: usize,
    pub first_shard: usize,
}

/// One member's state and counters, as of its last turn. Only that member writes them.
pub(super) struct JobSnapshot {
    counts: [AtomicU64; Count::ALL.len()],
    gauges: [AtomicU64; Gauge::ALL.len()],
    /// Locked by the member once a second while it has waits, and never otherwise.
    waits: Mutex<ReviewedWaits>,
    /// By input. They are handed in with the spans.
    pub lags: Mutex<BTreeMap<String, u64>>,
    is_ready: AtomicBool,
    was_ready: AtomicBool,
    has_joined: AtomicBool,
    is_at_end: AtomicBool,
    taken: AtomicU64,
    committing: AtomicU64,
    pub inheritance: Inheritance,
    pub is_finished: AtomicBool,
}

#[derive(Default)]
struct ReviewedWaits {
    waits: Vec<Waiting>,
    at: Time,
}

impl JobSnapshot {
    fn of(stats: &ShardStats, inheritance: Inheritance, is_finished: bool) -> Arc<Self> {
        let counts = std::array::from_fn(|index| stats[Count::ALL[index]].into());
        Arc::new(Self {
            counts,
            gauges: std::array::from_fn(|_| 0.into()),
            waits: Mutex::default(),
            lags: Mutex::default(),
            is_ready: false.into(),
            was_ready: false.into(),
            has_joined: false.into(),
            is_at_end: false.into(),
            taken: inheritance.taken.into(),
            committing: 0.into(),
            inheritance,
            is_finished: is_finished.into(),
        })
    }

    pub fn publish(&self, stats: &ShardStats, state: JobState) {
        Count::ALL.iter().for_each(|&count| self.counts[count as usize].store(stats[count], Ordering::Relaxed));
        Gauge::ALL.iter().for_each(|&gauge| self.gauges[gauge as usize].store(stats[gauge], Ordering::Relaxed));
        self.taken.store(state.taken, Ordering::Relaxed);
        self.committing.store(state.committing, Ordering::Relaxed);
        self.has_joined.store(state.has_joined, Ordering::Relaxed);
        self.is_at_end.store(state.is_at_end, Ordering::Relaxed);
        self.is_ready.store(state.is_ready, Ordering::Relaxed);
        if state.is_ready {
            self.was_ready.store(true, Ordering::Relaxed);
        }
    }

    /// If a reader has the lock, the news keeps until the next turn.
    #[cold]
    pub fn publish_waits(&self, waits: &mut Waits, now: Time) {
        if let Ok(mut published) = self.waits.try_lock() {
            *published = ReviewedWaits { waits: waits.all(), at: now };
            waits.report_to_engine();
        }
    }

    fn count(&self, count: Count) -> u64 {
        self.counts[count as usize].load(Ordering::Relaxed)
    }

    fn gauge(&self, gauge: Gauge) -> u64 {
        self.gauges[gauge as usize].load(Ordering::Relaxed)
    }

    pub fn counts(&self) -> ShardStats {
        let mut stats = ShardStats::default();
        Count::ALL.iter().for_each(|&count| stats[count] = self.count(count));
        stats
    }
}

impl JobSet {
    pub fn new(
        meter: Meter,
        config: Config,
        make_job: impl Fn(&mut Client, &ShardInfo) -> Result<Box<dyn Job>> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Self::spread(meter, config, None, make_job)
    }

    pub fn spread(
        meter: Meter,
        config: Config,
        spread: Option<Spread>,
        make_job: impl Fn(&mut Client, &ShardInfo) -> Result<Box<dyn Job>> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            meter,
            spread,
            account: Mutex::default(),
            config,
            make_job: Box::new(make_job),
            orders: Mutex::default(),
            orders_version: AtomicU64::new(1),
            shard_wakers: OnceLock::new(),
            snapshots: Mutex::default(),
            member_ended: Condvar::new(),
            pooled: Mutex::default(),
            pace: Mutex::default(),
            failure: OnceLock::new(),
        })
    }

    pub(super) fn attach(&self, shard_wakers: &[Arc<ShardWaker>]) {
        let first = |_| JobSnapshot::of(&ShardStats::default(), Inheritance::default(), false);
        *lock(&self.snapshots) =
            (0..self.spread.map_or(shard_wakers.len(), |spread| spread.members)).map(first).collect();
        self.shard_wakers.get_or_init(|| shard_wakers.to_vec());
    }

    /// Those of the shard in `slot`.
    pub(super) fn members_on(&self, slot: usize) -> Vec<(usize, Arc<JobSnapshot>)> {
        let shards = self.shard_wakers.get().map_or(1, Vec::len);
        let first_shard = self.spread.map_or(0, |spread| spread.first_shard % shards);
        let first = (slot + shards - first_shard) % shards;
        let snapshots = lock(&self.snapshots);
        (first..snapshots.len()).step_by(shards).map(|member| (member, snapshots[member].clone())).collect()
    }

    /// Closes the books of a shard that is abandoned. What became of its work in progress can no longer be known.
    pub(super) fn write_off(&self, slot: usize, has_successor: bool) {
        self.members_on(slot).into_iter().for_each(|(member, _)| self.write_off_member(member, has_successor));
    }

    fn write_off_member(&self, member: usize, has_successor: bool) {
        let snapshot = &mut lock(&self.snapshots)[member];
        let mut stats = snapshot.counts();
        let ended = stats[Count::Acknowledged] + stats[Count::Failed] + stats[Count::Unknown];
        stats[Count::Unknown] += stats[Count::Submitted].saturating_sub(ended);
        stats[Count::Unconfirmed] += snapshot.committing.load(Ordering::Relaxed);
        stats[Count::ShardRestarts] += u64::from(has_successor);
        let inheritance =
            Inheritance { taken: snapshot.taken.load(Ordering::Relaxed), in_doubt: stats[Count::Unknown] };
        *snapshot =
            JobSnapshot::of(&stats, inheritance, !has_successor || snapshot.is_finished.load(Ordering::Acquire));
        self.member_ended.notify_all();
    }

    /// Marks a member's counters as final.
    pub(super) fn finish(&self, snapshot: &JobSnapshot) {
        let _snapshots = lock(&self.snapshots);
        snapshot.is_finished.store(true, Ordering::Release);
        self.member_ended.notify_all();
    }

    /// Changes the orders, and wakes every member.
    pub fn order(&self, change: impl FnOnce(&mut Orders)) {
        change(&mut lock(&self.orders));
        self.orders_version.fetch_add(1, Ordering::Release);
        self.wake();
    }

    /// Whether it reads up to offsets that were fixed at its start.
    pub fn is_bounded(&self) -> bool {
        lock(&self.orders).ends.is_some()
    }

    /// Passes on what a governor has decided.
    pub fn set_pace(&self, pace: Pace) {
        if lock(&self.pace).replace(pace).is_none_or(|last| last.share != pace.share) {
            self.order(|orders| orders.rate = Some(pace.share));
        }
    }

    pub fn pace(&self) -> Option<Pace> {
        *lock(&self.pace)
    }

    /// Updates a member's copy of the orders, if they have changed.
    pub(super) fn refresh(&self, orders: &mut Orders, version: &mut u64) {
        let current = self.orders_version.load(Ordering::Acquire);
        if std::mem::replace(version, current) != current {
            orders.clone_from(&lock(&self.orders));
        }
    }

    pub fn wake(&self) {
        self.shard_wakers.get().into_iter().flatten().for_each(|shard_waker| shard_waker.notify());
    }

    /// Has every member finish its work in progress, within `drain.timeout.ms` of the first call.
    pub fn stop(&self) {
        if lock(&self.orders).stop_by.is_none() {
            self.order(|orders| orders.stop_by = Some(driver::now() + self.config.drain_timeout));
        }
    }

    pub fn is_stopping(&self) -> bool {
        lock(&self.orders).stop_by.is_some()
    }

    /// Notes the first failure, and stops the job set.
    pub fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.stop();
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    /// Once this is true, the totals are final.
    pub fn is_finished(&self) -> bool {
        are_finished(&lock(&self.snapshots))
    }

    /// Blocks until the job set [is finished](Self::is_finished).
    pub fn wait_until_finished(&self) {
        let snapshots = self.member_ended.wait_while(lock(&self.snapshots), |snapshots| !are_finished(snapshots));
        drop(snapshots.unwrap_or_else(PoisonError::into_inner));
    }

    /// Whether no member has finished.
    pub fn is_whole(&self) -> bool {
        !lock(&self.snapshots).iter().any(|snapshot| snapshot.is_finished.load(Ordering::Acquire))
    }

    /// Whether every member is connected and placed.
    pub fn is_ready(&self) -> bool {
        lock(&self.snapshots).iter().all(|snapshot| snapshot.is_ready.load(Ordering::Relaxed))
    }

    /// Whether every member has read up to the ends.
    pub fn is_at_end(&self) -> bool {
        lock(&self.snapshots).iter().all(|snapshot| snapshot.is_at_end.load(Ordering::Relaxed))
    }

    /// What members have handed in since the last call. Each does so before it counts as finished.
    pub fn take_account(&self) -> Account {
        std::mem::take(&mut lock(&self.account))
    }

    /// Whether every member has been ready at some time.
    pub fn was_ready(&self) -> bool {
        lock(&self.snapshots).iter().all(|snapshot| snapshot.was_ready.load(Ordering::Relaxed))
    }

    pub fn is_any_ready(&self) -> bool {
        lock(&self.snapshots).iter().any(|snapshot| snapshot.is_ready.load(Ordering::Relaxed))
    }

    /// Whether any member has been in its group, which therefore exists.
    pub fn has_joined(&self) -> bool {
        lock(&self.snapshots).iter().any(|snapshot| snapshot.has_joined.load(Ordering::Relaxed))
    }

    /// How many records the members have taken on.
    pub fn taken(&self) -> u64 {
        lock(&self.snapshots).iter().map(|snapshot| snapshot.taken.load(Ordering::Relaxed)).sum()
    }

    /// How many records the members are done with, by the [`Meter`].
    pub fn records(&self) -> u64 {
        self.meter.records.iter().map(|count| self.count(*count)).sum()
    }

    /// What the members wait for. Each wait has lasted as long at `now` as it had when it was last seen, since it may
    /// have ended after that.
    pub fn waits(&self, now: Time) -> Vec<Waiting> {
        let mut waits = Vec::new();
        for snapshot in lock(&self.snapshots).iter().filter(|snapshot| !snapshot.is_finished.load(Ordering::Acquire)) {
            let reviewed = lock(&snapshot.waits);
            let age = now - reviewed.at;
            waits
                .extend(reviewed.waits.iter().map(|waiting| Waiting { since: waiting.since + age, ..waiting.clone() }));
        }
        waits
    }

    /// Why a member is stalled, if any is.
    pub fn stall(&self) -> Option<Error> {
        let now = driver::now();
        root_cause(&self.waits(now), now).filter(|waiting| waiting.is_stall(now)).map(|waiting| waiting.error(now))
    }

    /// Why a run that ends now has not done its work: a member is stalled, or has never been ready.
    pub fn shortfall(&self) -> Option<Error> {
        if self.was_ready() {
            return self.stall();
        }
        let now = driver::now();
        let cause = "the run ended before every shard was connected and placed";
        let error = Error::new(ErrorKind::TimedOut, cause, "Allow it more time");
        Some(match root_cause(&self.waits(now), now) {
            Some(waiting) => waiting.explain(&error, now),
            None => error,
        })
    }

    pub fn count(&self, count: Count) -> u64 {
        lock(&self.snapshots).iter().map(|snapshot| snapshot.count(count)).sum()
    }

    pub fn gauge(&self, gauge: Gauge) -> u64 {
        lock(&self.snapshots).iter().map(|snapshot| snapshot.gauge(gauge)).sum()
    }

    /// Everything so far. Spans and routes trail the counts by a moment until the job set has finished.
    pub fn totals(&self) -> Stats {
        let mut totals = lock(&self.pooled).clone();
        Count::ALL.iter().for_each(|&count| totals[count] = self.count(count));
        Gauge::ALL.iter().for_each(|&gauge| totals[gauge] = self.gauge(gauge));
        for snapshot in lock(&self.snapshots).iter() {
            lock(&snapshot.lags).iter().for_each(|(input, lag)| *totals.lags.entry(input.clone()).or_default() += lag);
        }
        totals
    }
}

fn are_finished(snapshots: &[Arc<JobSnapshot>]) -> bool {
    snapshots.iter().all(|snapshot| snapshot.is_finished.load(Ordering::Acquire))
}
