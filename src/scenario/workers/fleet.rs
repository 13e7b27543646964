//! The workers of a run, as its coordinator sees them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::channel::{Channel, Received, Venue};
use super::clock::ClockEstimate;
use super::messages::{Answer, Assignment, Offer, Status, ToCoordinator, ToWorkers};
use crate::config::Config;
use crate::driver;
use crate::engine::Interrupt;
use crate::error::{Error, ErrorKind, Printable, Result};
use crate::printable::listed;
use crate::scenario::hosts::{Directions, HandedIn, Hosts, Progress, Round, Stage};
use crate::scenario::roles::{Roles, Slot};
use crate::stats::Count;
use crate::time::Time;
use crate::workload::Starts;

const CALL_INTERVAL: Duration = Duration::from_millis(250);
const CALL_NOTICE_INTERVAL: Duration = Duration::from_secs(5);
const ROUND: Duration = Duration::from_millis(500);
/// Before the load and after it, there is nothing to chart and something to wait for.
const QUICK_ROUND: Duration = Duration::from_millis(50);
/// A round goes on without those who have not answered by then.
const ROUND_MAX: Duration = Duration::from_secs(1);
const NOTICE: Duration = Duration::from_secs(1);
/// The first exchanges wait for connections, and say little about a clock.
const CLOCK_SAMPLES_MIN: u32 = 12;

pub(crate) struct Fleet {
    channel: Channel<ToCoordinator, ToWorkers>,
    topic: String,
    wanted: usize,
    timeout: Duration,
    members: Vec<Member>,
    /// Whether they keep themselves for a run that they have not been given.
    is_holding: bool,
    /// What was last said of their shares. The trials of a search need it said once.
    announced: Vec<String>,
    /// What the members' progress is added to.
    blank: Progress,
    accounts: Vec<HandedIn>,
    failure: Option<Error>,
}

struct Member {
    id: u64,
    offer: Offer,
    share: String,
    standing: Standing,
    heard_at: Time,
    /// When the orders were sent that it answered last.
    answered: u64,
    progress: Progress,
    accounts_received: usize,
    has_ends: bool,
    is_whole: bool,
    clock: ClockEstimate,
    /// The greatest since the load began.
    clock_uncertainty_micros: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Working,
    Done,
    Lost,
}

/// One worker in the report. Field names are part of its promise: add, never rename.
#[derive(Serialize)]
pub(crate) struct WorkerFigures {
    pub name: String,
    pub share: String,
    /// Whether it stayed to the end. If not, its figures are the last that it sent.
    pub complete: bool,
    pub shards: usize,
    pub cores: usize,
    pub acknowledged: u64,
    pub consumed: u64,
    pub cpu_seconds: f64,
    /// By how much its clock is ahead of the coordinator's.
    pub clock_offset_us: i64,
    pub clock_uncertainty_us: u64,
}

impl Fleet {
    /// `timeout` is how long a worker may be silent, and how long free ones are looked for.
    pub fn open(venue: &Venue, wanted: usize, timeout: Duration) -> Result<Self> {
        Ok(Self {
            channel: Channel::open(venue)?,
            topic: venue.topic.clone(),
            wanted,
            timeout,
            members: Vec::new(),
            is_holding: false,
            announced: Vec::new(),
            blank: Progress::default(),
            accounts: Vec::new(),
            failure: None,
        })
    }

    /// Waits for enough free workers whose load would go to the cluster with this id.
    pub fn gather(&mut self, cluster_id: Option<&str>, interrupt: &Interrupt) -> Result<()> {
        let count = self.wanted;
        let began = driver::now();
        let mut noticed_at = began;
        let mut offers = BTreeMap::new();
        let mut unfit = BTreeMap::new();
        while offers.len() < count {
            let waited = driver::now() - began;
            if interrupt.is_raised() {
                return Err(Error::new(
                    ErrorKind::Stopped,
                    "a signal came while workers were waited for",
                    "Run it again",
                ));
            }
            if waited > self.timeout {
                return Err(self.too_few(offers.len(), count, &unfit));
            }
            if driver::now() - noticed_at > CALL_NOTICE_INTERVAL {
                noticed_at = driver::now();
                tracing::info!(
                    "waiting for workers in topic '{}': {} of {count} have answered",
                    self.topic,
                    offers.len()
                );
            }
            self.channel.deliver(&ToWorkers::Call { cluster_id: cluster_id.map(String::from) })?;
            // One that answered an earlier call may be gone, or busy.
            offers.retain(|_, (_, at)| driver::now() - *at < ROUND_MAX + CALL_INTERVAL);
            let until = driver::now() + CALL_INTERVAL;
            while offers.len() < count && driver::now() < until {
                let Some((id, at, Answer::Offer(offer))) = self.receive(until)? else { continue };
                let name = Printable(&format!("{:.100}", offer.name)).to_string();
                if !offer.has_same_cluster {
                    unfit.insert(id, format!("{name} is connected to another cluster"));
                } else if offer.version != env!("CARGO_PKG_VERSION") {
                    unfit.insert(id, format!("{name} has another version"));
                } else if offer.is_busy {
                    offers.remove(&id);
                    unfit.insert(id, format!("{name} is busy with another run"));
                } else {
                    unfit.remove(&id);
                    offers.insert(id, (Offer { name, ..offer }, at));
                }
            }
        }
        self.members = offers.into_iter().map(|(id, (offer, _))| Member::new(id, offer)).collect();
        self.members.sort_by(|a, b| a.offer.name.cmp(&b.offer.name));
        for namesakes in self.members.chunk_by_mut(|a, b| a.offer.name == b.offer.name).filter(|all| all.len() > 1) {
            (1..).zip(namesakes).for_each(|(number, member)| member.offer.name += &format!(" ({number})"));
        }
        self.is_holding = true;
        let workers = self.members.iter().map(|member| member.id).collect();
        self.channel.deliver(&ToWorkers::Hold { workers, timeout: self.timeout })
    }

    fn too_few(&self, found: usize, wanted: usize, unfit: &BTreeMap<u64, String>) -> Error {
        let reasons = String::from_iter(unfit.values().take(5).map(|reason| format!("; {reason}")));
        let cause = format_args!("{found} of {wanted} workers answered in topic '{}'{reasons}", self.topic);
        Error::new(
            ErrorKind::TimedOut,
            cause,
            "Start `oms-engine worker` on each host, with the same cluster and topic",
        )
    }

    pub fn shards(&self) -> usize {
        self.members.iter().map(|member| member.offer.shards).fold(0, usize::saturating_add)
    }

    pub(in crate::scenario) fn assign(&mut self, roles: &Roles, config: &Config, starts: Starts) -> Result<()> {
        let hosts = self.members.len();
        for (host, member) in self.members.iter_mut().enumerate() {
            member.share = roles.describe(Slot { host, hosts });
        }
        let lines = Vec::from_iter(self.members.iter().map(|it| format!("worker {} has {}", it.offer.name, it.share)));
        lines.iter().filter(|line| !self.announced.contains(line)).for_each(|line| tracing::info!("{line}"));
        self.announced = lines;
        self.is_holding = false;
        self.blank = Progress::of_no_host(&roles.scenario);
        self.accounts.clear();
        self.failure = None;
        self.channel.deliver(&ToWorkers::Assign(Box::new(Assignment {
            workers: self.members.iter().map(|member| member.id).collect(),
            roles: roles.clone(),
            starts,
            tuning: config.tuning(),
            timeout: self.timeout,
        })))?;
        self.members.iter_mut().for_each(|member| member.heard_at = driver::now());
        Ok(())
    }

    fn receive(&mut self, until: Time) -> Result<Option<(u64, Time, Answer)>> {
        let received = self.channel.receive(until - driver::now())?;
        let ours = received.filter(|received| received.message.coordinator == self.channel.id);
        Ok(ours.map(|Received { sender, at, message }| (sender, at, message.answer)))
    }

    fn working(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.standing == Standing::Working)
    }

    /// Sends the orders, and takes in the answers.
    fn exchange(&mut self, directions: &Directions, asked_at: Time) -> Result<()> {
        let mut sent = directions.clone();
        // The ends may be long.
        sent.ends.take_if(|_| self.working().all(|member| member.has_ends));
        let clock_offsets = self.working().map(|member| (member.id, member.clock.offset().0)).collect();
        self.channel.send(&ToWorkers::Orders { asked_at: asked_at.micros(), directions: sent, clock_offsets })?;
        let is_under_way = directions.start_micros.is_some() && directions.stage == Stage::Producing;
        let next_round =
            directions.next_division(asked_at).min(asked_at + if is_under_way { ROUND } else { QUICK_ROUND });
        loop {
            let have_answered = self.working().all(|member| member.answered == asked_at.micros());
            let until = if have_answered { next_round } else { asked_at + ROUND_MAX };
            // What has come is taken in first, so that a pause of this process is not taken for the workers' silence.
            match self.receive(until)? {
                Some((id, at, answer)) => self.note(id, at, answer, directions),
                None if driver::now() >= until => return Ok(()),
                None => {}
            }
        }
    }

    fn note(&mut self, id: u64, at: Time, answer: Answer, directions: &Directions) {
        let mut working = self.members.iter_mut().filter(|member| member.standing == Standing::Working);
        let Some(member) = working.find(|member| member.id == id) else { return };
        let failure = match answer {
            Answer::Offer(_) => None,
            Answer::Withdrawal(fault) => Some(member.lose(&format!("has withdrawn with {fault}"))),
            Answer::Status(mut status) => {
                member.accounts_received += status.accounts.len();
                self.accounts.append(&mut status.accounts);
                member.note(*status, at, directions)
            }
        };
        self.failure = self.failure.take().or(failure);
    }

    pub fn figures(&self) -> Vec<WorkerFigures> {
        Vec::from_iter(self.members.iter().map(|member| WorkerFigures {
            name: member.offer.name.clone(),
            share: member.share.clone(),
            complete: member.standing == Standing::Done,
            shards: member.offer.shards,
            cores: member.offer.cores,
            acknowledged: member.progress.produced()[Count::Acknowledged],
            consumed: member.progress.consumed()[Count::Consumed],
            cpu_seconds: member.progress.cpu_seconds,
            clock_offset_us: member.clock.offset().0,
            clock_uncertainty_us: member.clock_uncertainty_micros,
        }))
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if self.is_holding {
            // If this is lost, they are free when the timeout has passed.
            let _ = self.channel.deliver(&ToWorkers::Hold { workers: Vec::new(), timeout: self.timeout });
        }
    }
}

impl Member {
    fn new(id: u64, offer: Offer) -> Self {
        Self {
            id,
            offer,
            share: String::new(),
            standing: Standing::Working,
            heard_at: driver::now(),
            answered: 0,
            progress: Progress::default(),
            accounts_received: 0,
            has_ends: false,
            is_whole: true,
            clock: ClockEstimate::default(),
            clock_uncertainty_micros: 0,
        }
    }

    /// Returns what has gone wrong on it, if anything has.
    fn note(&mut self, status: Status, at: Time, directions: &Directions) -> Option<Error> {
        self.heard_at = at;
        self.answered = status.echo.asked_at;
        self.clock.note(status.echo, at.micros());
        let uncertainty = self.clock.uncertainty_micros(at.micros()).unwrap_or(0);
        let earlier = if directions.start_micros.is_some() { self.clock_uncertainty_micros } else { 0 };
        self.clock_uncertainty_micros = uncertainty.max(earlier);
        self.progress = status.progress;
        self.progress.is_ready &= self.clock.samples >= CLOCK_SAMPLES_MIN;
        self.has_ends = status.has_ends;
        self.is_whole = status.is_whole;
        if status.accounts_sent != self.accounts_received {
            return Some(self.lose("sent an account of its records that did not arrive"));
        }
        if self.progress.is_finished && directions.stage == Stage::Stopping {
            self.standing = Standing::Done;
        }
        let cause = format!("worker {} has failed with {}", self.offer.name, status.fault?);
        Some(Error::new(ErrorKind::Stopped, cause, "Its log has the cause"))
    }

    fn lose(&mut self, what_happened: &str) -> Error {
        self.standing = Standing::Lost;
        self.is_whole = false;
        let cause =
            format_args!("the run is incomplete: worker {} {what_happened}. It had {}", self.offer.name, self.share);
        Error::new(ErrorKind::Stopped, cause, "Look at its log, its host, and the cluster of the workers' topic")
    }
}

impl Hosts for Fleet {
    fn round(&mut self, directions: &Directions) -> Round {
        let at = driver::now();
        let exchanged = self.exchange(directions, at);
        let silence = format!("has not answered for {:?}", self.timeout);
        let mut failure = self.failure.take().or(exchanged.clone().err());
        for member in self.members.iter_mut().filter(|member| member.standing == Standing::Working) {
            if exchanged.is_err() || driver::now() - member.heard_at > self.timeout {
                failure = failure.or(Some(member.lose(&silence)));
            }
        }
        self.failure.clone_from(&failure);

        let mut progress = self.blank.clone();
        for member in &mut self.members {
            if member.standing == Standing::Lost {
                // No one waits for it.
                member.progress.has_produced_all = true;
                member.progress.is_finished = true;
            }
            progress.add(&member.progress);
        }
        // A worker that has nothing left to do must still hear that the run is over.
        progress.is_finished &= self.working().next().is_none();
        let is_whole = self.members.iter().all(|member| member.is_whole);
        Round { at, progress, accounts: std::mem::take(&mut self.accounts), failure, is_whole }
    }

    fn notice(&self) -> Duration {
        NOTICE
    }

    fn shortfall(&self) -> Option<Error> {
        let unready = self.working().filter(|member| !member.progress.is_ready).map(|member| &member.offer.name);
        let cause = format!("the clients of worker {} did not get ready", listed(&Vec::from_iter(unready)));
        Some(Error::new(ErrorKind::TimedOut, cause, "Its log says what they wait for"))
    }
}
