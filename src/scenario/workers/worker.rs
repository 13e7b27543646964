//! A worker: waits for a coordinator's call, does its share of the run, and waits for the next.

use std::sync::Arc;
use std::time::Duration;

use super::channel::{Channel, Received, Venue};
use super::clock::Echo;
use super::messages::{Answer, Assignment, Fault, Offer, Status, ToCoordinator, ToWorkers};
use crate::admin::Cluster;
use crate::config::Config;
use crate::driver;
use crate::engine::{Interrupt, Layout};
use crate::error::{Error, ErrorKind, Printable, Result};
use crate::scenario::host::{Host, POLL};
use crate::scenario::hosts::{Directions, Stage};
use crate::scenario::roles::Slot;
use crate::time::Time;
use crate::workload::ClockOffset;

const IDLE_POLL: Duration = Duration::from_millis(100);
const OFFER_HOLDS: Duration = Duration::from_secs(3);
/// No coordinator can have a load go on unwatched for longer.
pub(crate) const TIMEOUT_MAX: Duration = Duration::from_secs(600);

pub(crate) struct Worker {
    name: String,
    /// For the cluster that is tested.
    config: Config,
    cluster_id: Option<String>,
    layout: Layout,
    interrupt: Interrupt,
    channel: Channel<ToWorkers, ToCoordinator>,
}

impl Worker {
    pub fn connect(name: String, config: Config, venue: &Venue, layout: Layout, interrupt: Interrupt) -> Result<Self> {
        let cluster_id = Cluster::connect(&config)?.id()?;
        Ok(Self { name, config, cluster_id, layout, interrupt, channel: Channel::open(venue)? })
    }

    /// Takes part in one run. Returns false if a signal came first, and an error if the coordinator has gone.
    pub fn serve(&mut self) -> Result<bool> {
        let mut held: Option<(u64, Time)> = None;
        while !self.interrupt.is_raised() {
            let Some(Received { sender: coordinator, message, .. }) = self.channel.receive(IDLE_POLL)? else {
                continue;
            };
            match message {
                ToWorkers::Call { cluster_id } => {
                    // All workers see the calls in one order, so they all offer themselves to the same coordinator.
                    let is_busy = held.is_some_and(|(holder, until)| holder != coordinator && driver::now() < until);
                    if !is_busy {
                        held = Some((coordinator, driver::now() + OFFER_HOLDS));
                    }
                    self.offer(coordinator, cluster_id, is_busy)?;
                }
                ToWorkers::Hold { workers, timeout } if workers.contains(&self.channel.id) => {
                    held = Some((coordinator, driver::now() + timeout.min(TIMEOUT_MAX)));
                }
                ToWorkers::Hold { .. } => held = held.filter(|(holder, _)| *holder != coordinator),
                ToWorkers::Assign(assignment) => {
                    if let Some(host) = assignment.workers.iter().position(|id| *id == self.channel.id) {
                        let slot = Slot { host, hosts: assignment.workers.len() };
                        return self.take_part(coordinator, *assignment, slot).map(|()| true);
                    }
                }
                ToWorkers::Orders { .. } => {}
            }
        }
        Ok(false)
    }

    fn offer(&self, coordinator: u64, cluster_id: Option<String>, is_busy: bool) -> Result<()> {
        let offer = Offer {
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            shards: self.layout.shards(),
            cores: self.layout.used_cores().len(),
            has_same_cluster: cluster_id == self.cluster_id,
            is_busy,
        };
        self.channel.send(&ToCoordinator { coordinator, answer: Answer::Offer(offer) })
    }

    fn take_part(&mut self, coordinator: u64, assignment: Assignment, slot: Slot) -> Result<()> {
        let timeout = assignment.timeout.min(TIMEOUT_MAX);
        let mut host = match self.start(assignment, slot) {
            Ok(host) => host,
            Err(error) => {
                tracing::error!("the run is declined: {error}");
                return self.withdraw(coordinator, &error);
            }
        };
        let followed = self.follow(coordinator, &mut host, timeout);
        // Whatever is on its way is still settled, and the groups are left.
        while !host.is_finished() {
            host.follow(&Directions { stage: Stage::Stopping, ..Directions::default() });
            std::thread::sleep(POLL);
        }
        host.failure().iter().for_each(|error| tracing::error!("{error}"));
        if followed.is_ok() {
            tracing::info!("the run is over");
        }
        followed
    }

    fn start(&self, Assignment { roles, starts, tuning, .. }: Assignment, slot: Slot) -> Result<Host> {
        roles.check()?;
        let config = self.config.tuned(&tuning)?;
        config.validate_producing()?;
        let name = Printable(&roles.scenario.name);
        tracing::info!("taking part in '{name}' ({}) with {}", roles.prefix(), roles.describe(slot));
        Host::start(&self.layout, &config, &roles, slot, &Arc::new(starts))
    }

    fn withdraw(&self, coordinator: u64, error: &Error) -> Result<()> {
        self.channel.deliver(&ToCoordinator { coordinator, answer: Answer::Withdrawal(Fault::of(error)) })
    }

    /// Follows orders until the last status has been sent.
    fn follow(&mut self, coordinator: u64, host: &mut Host, timeout: Duration) -> Result<()> {
        let stopped =
            |cause: &str, remedy| Error::new(ErrorKind::Stopped, format_args!("{cause}; its load has stopped"), remedy);
        let mut latest = Directions::default();
        let mut heard_at = driver::now();
        let mut accounts_sent = 0;
        loop {
            host.follow(&latest);
            if self.interrupt.is_raised() {
                let error = stopped("the worker was stopped during a run", "Run the scenario again");
                return self.withdraw(coordinator, &error).and(Err(error));
            }
            if driver::now() - heard_at > timeout {
                let cause = format!("the worker has not heard from the coordinator for {timeout:?}");
                return Err(stopped(&cause, "Check the coordinator, and the cluster of the workers' topic"));
            }
            let Some(Received { sender, at, message }) = self.channel.receive(POLL)? else { continue };
            let (asked_at, directions, clock_offsets) = match message {
                ToWorkers::Orders { asked_at, directions, clock_offsets } if sender == coordinator => {
                    (asked_at, directions, clock_offsets)
                }
                ToWorkers::Call { cluster_id } => {
                    self.offer(sender, cluster_id, true)?;
                    continue;
                }
                _ => continue,
            };
            let Some(clock_offset) = clock_offsets.get(&self.channel.id) else {
                let remedy = "Check this host's way to the workers' topic, or give the run a longer --worker-timeout";
                return Err(stopped("the coordinator has given this worker up", remedy));
            };
            heard_at = at;
            latest = directions;
            host.set_clock_offset(ClockOffset(*clock_offset));
            host.follow(&latest);

            let (progress, accounts) = host.progress();
            accounts_sent += accounts.len();
            let is_last = progress.is_finished && latest.stage == Stage::Stopping;
            let status = Status {
                progress,
                accounts,
                accounts_sent,
                has_ends: host.has_ends(),
                is_whole: host.is_whole(),
                fault: host.failure().as_ref().map(Fault::of),
                echo: Echo { asked_at, received_at: at.micros(), answered_at: driver::now().micros() },
            };
            let message = ToCoordinator { coordinator, answer: Answer::Status(Box::new(status)) };
            if is_last {
                return self.channel.deliver(&message);
            }
            self.channel.send(&message)?;
        }
    }
}
