//! The way of records whose steps make calls, emit records or keep state. Many are under way at once.
//!
//! A record is copied into a slot, and goes from station to station: steps, a call, steps again. What they make of it is
//! held back. It *retires* when all before it in its partition have: only then are its outputs appended and its writes
//! applied, and only then does its offset count.
//!
//! - Of one key, one record is under way at a time.
//! - A record reads the writes of earlier records that have not retired. When it retires, what it has read is compared
//!   with the state as it then is, and its steps run again if that differs. So the state and the output are always those
//!   of running the records one by one, in the order of their retirement.
//! - A record's outputs are all in one transaction, so there is no commit while one is half appended.

mod gate;
mod retire;
mod run;
mod slots;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use hashbrown::HashMap;

use super::call::{Scheduler, Work};
use super::outlet::{Outlet, Tally};
use super::plan::{Probation, RouterPlan};
use super::processor::Event;
use super::state::{States, Storage};
use crate::client::Client;
use crate::client::consumer::{Checkpoint, Consumer, Fetched, Flow};
use crate::client::metadata::PartitionRef;
use crate::client::producer::Producer;
use crate::client::waits::Wait;
use crate::error::{Error, ErrorKind, Result};
use crate::format::registry::SchemaWaits;
use crate::format::{Decoder, Encoder, Format, Undecoded};
use crate::time::Time;
use gate::Gate;
use slots::{Phase, Slots, Ticket};

/// A partition whose first record has stood for this long no longer makes the others wait for room.
const STUCK_AFTER: Duration = Duration::from_millis(200);
/// How long the records of a partition that is being given up may take to retire. The rest is left to the next owner.
const DRAIN_MAX: Duration = Duration::from_secs(2);

/// A topology's steps for one shard, and what they need.
pub(crate) struct Stations {
    /// Steps come first and last, and between any two calls.
    pub works: Vec<Work>,
    pub scheduler: Box<dyn Scheduler>,
    pub storage: Option<Storage>,
}

struct Station {
    work: Work,
    gate: Gate,
}

impl Station {
    fn new(work: Work) -> Self {
        let limits = if let Work::Call(_, limits) = &work { Some(*limits) } else { None };
        Self { work, gate: Gate::new(limits) }
    }
}

/// One partition's records, in their order.
#[derive(Default)]
struct Lane {
    slots: VecDeque<usize>,
    bytes: usize,
    incarnation: u32,
    /// When its first record became the first.
    moved_at: Time,
    /// Just past the last record that has retired, since the last abort.
    retired_until: Option<i64>,
    /// Set once the partition is being given up.
    closes_at: Option<Time>,
    /// Stands while one of its records is retried.
    wait: Wait,
}

pub(super) struct Window {
    stations: Vec<Station>,
    scheduler: Box<dyn Scheduler>,
    pub states: Option<States>,
    pub outlet: Outlet,
    pub probation: Option<Probation>,
    pub schema_waits: SchemaWaits,
    decoder: Decoder,
    encoder: Encoder,
    attempts_max: u32,
    records_max: usize,
    bytes_max: usize,
    slots: Slots,
    bytes: usize,
    lanes: BTreeMap<PartitionRef, Lane>,
    /// Those that are paused until they have room or their state, and the one that is about to be.
    held: BTreeSet<PartitionRef>,
    newly_held: Option<PartitionRef>,
    /// Records that may go to their station's gate now, and those that may after their backoff.
    runnable: VecDeque<Ticket>,
    backing_off: BTreeSet<(Time, Ticket)>,
    woken: Vec<usize>,
    /// When calls are next checked for their timeouts.
    check_at: Time,
    /// Stands while a call is slow.
    call_wait: Wait,
    /// The last record in the window to have written each key of the state, by its hash. It is only a good guess.
    writers: HashMap<u64, Ticket>,
    /// The lanes whose first record may have finished.
    retirable: VecDeque<PartitionRef>,
    /// The record whose outputs are being appended, and how many have been.
    appending: Option<(usize, usize)>,
    /// Why the rest of them never will be.
    torn_by: Option<Error>,
    /// Whether nothing more retires in this turn.
    is_blocked: bool,
    /// Whether the job is stopping for an error of the window's, so that nothing more will retire.
    pub has_failed: bool,
}

impl Window {
    pub fn new(
        client: &mut Client,
        plan: &RouterPlan,
        probation: Option<Probation>,
        stations: Stations,
    ) -> Result<Self> {
        let Stations { works, scheduler, storage } = stations;
        let outlet = Outlet::new(client, plan)?;
        let states =
            plan.changelog.as_ref().zip(storage).map(|(topic, storage)| States::new(client, plan, topic, storage));
        let states = states.transpose()?;
        let config = &client.context.config;
        Ok(Self {
            stations: works.into_iter().map(Station::new).collect(),
            scheduler,
            states,
            outlet,
            probation,
            schema_waits: SchemaWaits::default(),
            decoder: Decoder::new(&plan.format, config.receive_bytes_max),
            encoder: Encoder::default(),
            attempts_max: plan.attempts_max,
            records_max: config.window_records_max,
            bytes_max: config.window_bytes_max,
            slots: Slots::default(),
            bytes: 0,
            lanes: BTreeMap::new(),
            held: BTreeSet::new(),
            newly_held: None,
            runnable: VecDeque::new(),
            backing_off: BTreeSet::new(),
            woken: Vec::new(),
            check_at: Time::default(),
            call_wait: Wait::default(),
            writers: HashMap::new(),
            retirable: VecDeque::new(),
            appending: None,
            torn_by: None,
            is_blocked: false,
            has_failed: false,
        })
    }

    /// Call while it is empty.
    pub fn set_works(&mut self, works: Vec<Work>) {
        self.stations = works.into_iter().map(Station::new).collect();
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Whether some of a record's outputs have been appended, and not all.
    pub fn is_mid_record(&self) -> bool {
        self.appending.is_some()
    }

    /// Why a record that is half appended will stay so. Its transaction must be aborted.
    pub fn take_tear(&mut self) -> Option<Error> {
        let is_given_up = self.has_failed && self.appending.is_some();
        let stopping = || Error::new(ErrorKind::Interrupted, "the router is stopping", "See its first error");
        self.torn_by.take().or_else(|| is_given_up.then(stopping))
    }

    pub fn is_breaker_open(&self) -> bool {
        self.stations.iter().any(|station| station.gate.is_breaker_open())
    }

    pub fn notify(&mut self, event: Event<'_>) {
        for station in &mut self.stations {
            if let Work::Steps(steps) = &mut station.work {
                steps.iter_mut().for_each(|step| step.on_event(event));
            }
        }
    }

    /// Takes a record in, and as far as it can go at once.
    #[inline]
    pub fn admit(
        &mut self,
        client: &mut Client,
        producer: &mut Producer,
        tally: &mut Tally,
        fetched: &Fetched<'_>,
    ) -> Result<Flow> {
        let partition = fetched.partition;
        // A record that would only stand in line stays with the consumer, where an urgent one can overtake it.
        if self.is_blocked
            || !self.runnable.is_empty()
            || self.stations.iter().any(|station| !station.gate.queue.is_empty())
        {
            return Ok(Flow::Later);
        }
        let lane = self.lanes.get(&partition).expect("only what is assigned is delivered");
        if !self.has_room(lane) {
            if !lane.slots.is_empty() && client.context.clock.reached(lane.moved_at + STUCK_AFTER) {
                self.newly_held = Some(partition);
            }
            return Ok(Flow::Later);
        }
        if !self.has_state(partition) {
            self.newly_held = Some(partition);
            return Ok(Flow::Later);
        }
        if [&self.decoder.format.key, &self.decoder.format.value].iter().any(|part| part.format == Format::Registry)
            && let Err(Undecoded::NotYet(awaited)) = self.decoder.decode("", partition.index, fetched.record)
        {
            self.schema_waits.hold(partition, *awaited);
            return Ok(Flow::Later);
        }
        let id = self.slots.insert(fetched, client.now());
        let lane = self.lanes.get_mut(&partition).expect("it was just found");
        if lane.slots.is_empty() {
            lane.moved_at = client.now();
        }
        lane.slots.push_back(id);
        self.recount(id);
        if self.slots.join_line(id) {
            self.advance(client, id)?;
        }
        self.retire(client, producer, tally)?;
        Ok(if self.outlet.refusals.has_met_one { Flow::TakenLast } else { Flow::Taken })
    }

    /// A partition takes no more than it leaves free, so one that is stuck cannot crowd the others out.
    #[inline]
    fn has_room(&self, lane: &Lane) -> bool {
        lane.slots.len() + self.slots.len() < self.records_max && lane.bytes + self.bytes < self.bytes_max
    }

    #[inline]
    fn has_state(&mut self, partition: PartitionRef) -> bool {
        self.states.as_mut().is_none_or(|states| states.ready(partition.index).is_some_and(|state| !state.is_full()))
    }

    /// Brings the totals up to date with a record's size.
    #[inline]
    fn recount(&mut self, id: usize) {
        let slot = &mut self.slots[id];
        let after = slot.len();
        let before = std::mem::replace(&mut slot.bytes, after);
        self.bytes = self.bytes + after - before;
        if let Some(lane) = self.lanes.get_mut(&slot.spot.0) {
            lane.bytes = lane.bytes + after - before;
        }
    }

    /// Call in every turn, before delivering. It gives up what can no longer retire.
    pub fn follow(&mut self, client: &mut Client, consumer: &mut Consumer) {
        self.is_blocked = false;
        if self.slots.len() > 0 {
            consumer.note_progress(client);
        }
        let mut outdated = Vec::new();
        for (partition, lane) in &mut self.lanes {
            let incarnation = client.metadata.topic(partition.topic).incarnation;
            let is_another_log = std::mem::replace(&mut lane.incarnation, incarnation) != incarnation;
            let Some((first, last)) = lane.slots.front().zip(lane.slots.back()) else { continue };
            // After a truncation, the consumer has gone back.
            let position = consumer.position(*partition).unwrap_or(i64::MAX);
            if is_another_log || position <= self.slots[*last].spot.1 {
                outdated.push((*partition, if is_another_log { i64::MIN } else { position }));
            } else if lane.closes_at.is_some_and(|time| client.context.clock.reached(time))
                && self.appending.is_none_or(|(id, _)| id != *first)
            {
                consumer.take_back(*partition, self.slots[*first].spot.1, lane.retired_until);
                outdated.push((*partition, i64::MIN));
            }
        }
        for (partition, offset) in outdated {
            self.discard_from(partition, offset);
            client.context.clock.again();
        }
    }

    /// Moves restoring and storing on.
    pub fn tend_state(&mut self, client: &mut Client, consumer: &mut Consumer) -> Result<()> {
        let Some(states) = &mut self.states else { return Ok(()) };
        states.reopen_displaced(client, |index| {
            self.lanes.iter().all(|(at, lane)| at.index != index || lane.slots.is_empty())
        });
        if states.turn(client, consumer)? {
            consumer.note_progress(client);
        }
        Ok(())
    }

    /// Call in every turn, after delivering. Pauses the partitions that must wait, so that the others need not.
    pub fn steer(&mut self, client: &mut Client, consumer: &mut Consumer) {
        self.schema_waits.steer(client, consumer);
        if let Some(partition) = self.newly_held.take() {
            consumer.pause(partition);
            self.held.insert(partition);
            client.context.clock.again();
        }
        let mut held = std::mem::take(&mut self.held);
        held.retain(|partition| {
            let must_wait = !self.has_room(&self.lanes[partition]) || !self.has_state(*partition);
            if !must_wait {
                consumer.resume(client, *partition);
            }
            must_wait
        });
        self.held = held;
    }

    /// Leaves out of `checkpoint` the records that have not retired.
    pub fn hold_back(&self, checkpoint: &mut Checkpoint) {
        checkpoint.hold_back(|partition| Some(self.slots[*self.lanes.get(&partition)?.slots.front()?].spot.1));
    }

    pub fn assign(&mut self, client: &mut Client, partition: PartitionRef) {
        let incarnation = client.metadata.topic(partition.topic).incarnation;
        self.lanes.insert(partition, Lane { incarnation, ..Lane::default() });
        self.states.iter_mut().for_each(|states| states.open(client, partition.index));
    }

    /// Has the records of the partitions that `is_chosen` retire soon, or else be read again by whoever has them next.
    pub fn drain(&mut self, client: &mut Client, is_chosen: impl Fn(&PartitionRef) -> bool) {
        let config = &client.context.config;
        let patience = DRAIN_MAX.min(config.drain_timeout / 4).min(config.rebalance_timeout / 4);
        let time = client.now() + if self.has_failed { Duration::ZERO } else { patience };
        for (_, lane) in
            self.lanes.iter_mut().filter(|(partition, lane)| is_chosen(partition) && !lane.slots.is_empty())
        {
            let closes_at = lane.closes_at.map_or(time, |earlier| earlier.min(time));
            if lane.closes_at.replace(closes_at) != Some(closes_at) {
                client.context.clock.wake_at(closes_at);
            }
        }
    }

    /// If a record was half appended, its transaction must be aborted.
    pub fn unassign(&mut self, client: &Client, partition: PartitionRef) {
        self.appending.take_if(|(id, _)| self.slots[*id].spot.0 == partition);
        self.discard_from(partition, i64::MIN);
        self.lanes.remove(&partition);
        self.held.remove(&partition);
        if self.lanes.keys().all(|other| other.index != partition.index) {
            self.states.iter_mut().for_each(|states| states.close(client, partition.index));
        }
    }

    /// Call after the consumer has been rewound.
    pub fn note_aborted(&mut self, client: &mut Client) {
        self.appending = None;
        self.lanes.values_mut().for_each(|lane| lane.retired_until = None);
        for partition in Vec::from_iter(self.lanes.keys().copied()) {
            self.discard_from(partition, i64::MIN);
        }
        self.states.iter_mut().for_each(|states| states.note_aborted(client));
    }

    /// Drops a partition's records from `offset` on, with their calls. One that is half appended stays.
    fn discard_from(&mut self, partition: PartitionRef, offset: i64) {
        while let Some(lane) = self.lanes.get_mut(&partition) {
            let is_discarded =
                |id: &usize| self.slots[*id].spot.1 >= offset && self.appending.is_none_or(|(own, _)| own != *id);
            let Some(id) = lane.slots.back().copied().filter(is_discarded) else { return lane.wait.end() };
            lane.slots.pop_back();
            let slot = &self.slots[id];
            if let Phase::Calling { .. } = slot.phase {
                self.stations[slot.station].gate.leave(slot.is_probe);
            }
            self.runnable.extend(self.slots.leave_line(id));
            self.release(id);
        }
    }

    /// Frees the slot of a record that has left its lane.
    #[inline]
    fn release(&mut self, id: usize) {
        self.clear_calls(id);
        let slot = &self.slots[id];
        self.bytes -= slot.bytes;
        self.lanes.get_mut(&slot.spot.0).into_iter().for_each(|lane| lane.bytes -= slot.bytes);
        self.slots.remove(id, self.bytes_max);
    }

    #[inline]
    fn clear_calls(&mut self, id: usize) {
        for station in &mut self.stations[..=self.slots[id].station] {
            if let Work::Call(calls, _) = &mut station.work {
                calls.clear(id);
            }
        }
    }
}
