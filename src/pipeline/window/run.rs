//! Takes records from station to station.

use std::ops::Range;
use std::task::Poll;
use std::time::Duration;

use hashbrown::HashMap;

use super::Window;
use super::slots::{Crowding, Phase, Slots, Ticket};
use crate::client::Client;
use crate::client::metadata::PartitionRef;
use crate::client::waits::{Obstacle, Reason};
use crate::error::Result;
use crate::format::{Message, Undecoded};
use crate::pipeline::attempt::{self, Attempts};
use crate::pipeline::call::Work;
use crate::pipeline::context::{Context, Mishap, StateView, Step};
use crate::pipeline::outlet::Letter;
use crate::pipeline::plan::Spot;
use crate::pipeline::processor::{Failure, Verdict};
use crate::pipeline::provenance::Cause;
use crate::pipeline::state::StatePartition;
use crate::time::Time;

/// Calls are checked for their timeouts at an eighth of the shortest, within these bounds.
const CHECK_INTERVAL_MIN: Duration = Duration::from_millis(1);
const CHECK_INTERVAL_MAX: Duration = Duration::from_millis(250);
/// A call that takes longer is a wait.
const SLOW_AFTER: Duration = Duration::from_secs(2);

/// How an attempt at a station has gone, unless it has failed.
enum Passage {
    Passed,
    Pending,
    Decided(Phase),
}

/// How an attempt has gone. A failure is the record's, and never the job's.
type Attempt = Result<Passage, Failure>;

/// The state that has retired, and over it the writes of earlier records that have not.
struct View<'a> {
    state: &'a mut StatePartition,
    partition: PartitionRef,
    /// `None` for the first record of a lane. It is about to retire, so that only what has retired counts.
    earlier: Option<(&'a Slots, &'a HashMap<u64, Ticket>, Ticket)>,
    has_guessed: bool,
}

impl StateView for View<'_> {
    #[inline]
    fn read(&mut self, log: &mut Vec<u8>, key: Range<usize>) -> Result<()> {
        let key = &log[key];
        let guess = self.earlier.and_then(|(slots, writers, own)| {
            let writer =
                writers.get(&slots.hash(self.partition, key)).filter(|it| **it < own && slots.is_current(**it))?;
            // A dead letter keeps its writes, since it may run again, but they will not be applied as it is.
            let slot = Some(&slots[writer.slot]).filter(|slot| !matches!(slot.phase, Phase::DeadLetter(_)))?;
            let effects = &slot.memory.effects;
            Some(&effects.log[effects.written(key)?])
        });
        self.has_guessed |= guess.is_some();
        let value = guess.map_or_else(|| self.state.get(key), Ok)?;
        log.extend_from_slice(value);
        Ok(())
    }
}

impl Window {
    /// Moves on the records that have been waiting, until there are none or `is_time_up`.
    pub fn work(&mut self, client: &mut Client, mut is_time_up: impl FnMut() -> bool) -> Result<()> {
        if self.woken.is_empty() {
            self.scheduler.take_woken(&mut client.context, &mut self.woken);
            self.woken.reverse();
        } else {
            // Those that were woken since have to be taken too.
            client.context.clock.again();
        }
        while let Some((time, ticket)) = self.backing_off.first().copied()
            && client.context.clock.reached(time)
        {
            self.backing_off.pop_first();
            self.runnable.push_back(ticket);
        }
        loop {
            if let Some(id) = self.woken.pop() {
                if let Phase::Calling { .. } = self.slots[id].phase {
                    let result = self.poll(client, id, false);
                    self.go_on(client, id, result)?;
                }
            } else if let Some((id, is_probe)) = self.let_one_in(client) {
                let result = self.attempt(client, id, is_probe)?;
                self.go_on(client, id, result)?;
            } else if let Some(ticket) = self.runnable.pop_front() {
                if self.slots.is_current(ticket) {
                    self.advance(client, ticket.slot)?;
                }
            } else {
                return self.check_calls(client);
            }
            if is_time_up() {
                client.context.clock.again();
                return Ok(());
            }
        }
    }

    /// The first record of a gate's queue, if that gate opens. Later stations come first, which empties the window.
    fn let_one_in(&mut self, client: &mut Client) -> Option<(usize, bool)> {
        self.stations.iter_mut().rev().find_map(|station| {
            let gate = &mut station.gate;
            while gate.queue.front().is_some_and(|ticket| !self.slots.is_current(*ticket)) {
                gate.queue.pop_front();
            }
            gate.queue.front()?;
            let is_probe = gate.enter(&mut client.context.clock)?;
            Some((gate.queue.pop_front()?.slot, is_probe))
        })
    }

    /// Brings a record to its station's gate, and from there as far as it can go.
    #[inline]
    pub(super) fn advance(&mut self, client: &mut Client, id: usize) -> Result<()> {
        loop {
            // Steps may make a record much larger. The first of a lane is about to leave, so it may always go on.
            if self.bytes > self.bytes_max && !self.is_first(id) && self.slots[id].crowding == Crowding::Free {
                self.slots[id].crowding = Crowding::Parked;
                return Ok(());
            }
            let gate = &mut self.stations[self.slots[id].station].gate;
            let Some(is_probe) = gate.queue.is_empty().then(|| gate.enter(&mut client.context.clock)).flatten() else {
                gate.queue.push_back(self.slots.ticket(id));
                return Ok(());
            };
            let result = self.attempt(client, id, is_probe)?;
            if !self.settle(client, id, result) {
                return Ok(());
            }
        }
    }

    /// Lets a record go on, however full the window is.
    #[inline]
    pub(super) fn excuse(&mut self, client: &mut Client, id: usize) {
        if std::mem::replace(&mut self.slots[id].crowding, Crowding::Excused) == Crowding::Parked {
            self.runnable.push_back(self.slots.ticket(id));
            client.context.clock.again();
        }
    }

    fn go_on(&mut self, client: &mut Client, id: usize, result: Attempt) -> Result<()> {
        if self.settle(client, id, result) { self.advance(client, id) } else { Ok(()) }
    }

    /// Acts on how an attempt has gone. Returns whether the record has come to the next station.
    #[inline]
    fn settle(&mut self, client: &mut Client, id: usize, result: Attempt) -> bool {
        let ticket = self.slots.ticket(id);
        let slot = &mut self.slots[id];
        let is_last = slot.station + 1 == self.stations.len();
        let station = &mut self.stations[slot.station];
        let is_retry = slot.attempts.made > 1;
        let phase = match result {
            Ok(Passage::Pending) => return false,
            Ok(passage) => {
                station.gate.succeed(slot.is_probe);
                match passage {
                    Passage::Decided(phase) => phase,
                    _ if is_last => Phase::DeadLetter(Letter::new(Cause::Unroutable, Verdict::NO_ROUTE)),
                    _ => Phase::Waiting,
                }
            }
            Err(failure) => {
                station.gate.fail(client, slot.is_probe, !is_retry, &failure);
                if let Work::Call(calls, _) = &mut station.work {
                    calls.clear(id);
                }
                slot.phase = Phase::Waiting;
                let wait = &mut self.lanes.get_mut(&slot.spot.0).expect("it has a record").wait;
                let Some(letter) = slot.attempts.fail(client, self.attempts_max, wait, slot.spot, failure) else {
                    slot.memory.effects.rewind(slot.mark);
                    self.backing_off.insert((slot.attempts.backoff.until(), ticket));
                    return false;
                };
                Phase::DeadLetter(letter)
            }
        };
        slot.phase = phase;
        if !slot.is_finished() {
            slot.station += 1;
            slot.attempts = Attempts::default();
            slot.mark = slot.memory.effects.mark();
        }
        let is_finished = slot.is_finished();
        if is_finished {
            self.finish(client, id);
        }
        self.recount(id);
        !is_finished
    }

    /// Lets the next record of its key go.
    #[inline]
    fn finish(&mut self, client: &mut Client, id: usize) {
        if let Some(next) = self.slots.leave_line(id) {
            self.runnable.push_back(next);
            client.context.clock.again();
        }
        let partition = self.slots[id].spot.0;
        if self.is_first(id) {
            self.retirable.push_back(partition);
        }
    }

    #[inline]
    fn is_first(&self, id: usize) -> bool {
        self.lanes[&self.slots[id].spot.0].slots.front() == Some(&id)
    }

    #[inline]
    fn attempt(&mut self, client: &mut Client, id: usize, is_probe: bool) -> Result<Attempt> {
        let slot = &mut self.slots[id];
        slot.is_probe = is_probe;
        slot.attempts.made += 1;
        if let Work::Steps(_) = self.stations[slot.station].work {
            return self.run_steps(client, id);
        }
        Ok(self.start_call(id).and_then(|()| {
            self.slots[id].phase = Phase::Calling { since: client.now(), timed_from: client.now() };
            self.poll(client, id, true)
        }))
    }

    fn start_call(&mut self, id: usize) -> Result<(), Failure> {
        let slot = &mut self.slots[id];
        let Work::Call(calls, _) = &mut self.stations[slot.station].work else { unreachable!("it is at a call") };
        self.decoder.restore_edits(&slot.memory.edits);
        let (partition, offset) = slot.spot;
        let topic = self.outlet.topics.input_name(partition.topic);
        let message =
            self.decoder.resume(topic, partition.index, slot.memory.original.at(offset)).map_err(undecoded)?;
        attempt::guard(self.probation.as_ref(), slot.spot, &mut slot.attempts.made, || {
            calls.start(id, &message);
            Ok(())
        })
    }

    fn poll(&mut self, client: &mut Client, id: usize, is_new: bool) -> Attempt {
        let slot = &mut self.slots[id];
        let Work::Call(calls, _) = &mut self.stations[slot.station].work else { unreachable!("it is at a call") };
        attempt::guard(self.probation.as_ref(), slot.spot, &mut slot.attempts.made, || {
            match self.scheduler.poll(&mut client.context, id, is_new, &mut |task| calls.poll(id, task)) {
                Poll::Ready(result) => result.map(|()| Passage::Passed),
                Poll::Pending => Ok(Passage::Pending),
            }
        })
    }

    #[inline]
    fn run_steps(&mut self, client: &mut Client, id: usize) -> Result<Attempt> {
        let is_first = self.is_first(id);
        let own = self.slots.ticket(id);
        // Other slots are read meanwhile, so this one is lent out in parts.
        let mut effects = std::mem::take(&mut self.slots[id].memory.effects);
        let slot = &self.slots[id];
        let (partition, offset) = slot.spot;
        let mut attempts = slot.attempts.made;
        let mut view = self.states.as_mut().map(|states| View {
            state: states.ready(partition.index).expect("its records are dropped before its state"),
            partition,
            earlier: (!is_first).then_some((&self.slots, &self.writers, own)),
            has_guessed: false,
        });
        let version = view.as_ref().map(|view| view.state.version);
        let (before, current) = self.stations.split_at_mut(slot.station);
        let Work::Steps(steps) = &mut current[0].work else { unreachable!("it is at steps") };
        let record = slot.memory.original.at(offset);
        let mut context = Context {
            now: client.now(),
            metadata: &mut client.metadata,
            topics: &self.outlet.topics,
            encoder: &mut self.encoder,
            effects: &mut effects,
            state: view.as_mut().map(|view| view as _),
            partition: partition.index,
            timestamp_ms: record.timestamp_ms,
            bytes_max: self.bytes_max.max(2 * client.context.config.receive_bytes_max),
            mishap: None,
        };
        self.decoder.restore_edits(&slot.memory.edits);
        let result = match self.decoder.resume(self.outlet.topics.input_name(partition.topic), partition.index, record)
        {
            Ok(mut message) => attempt::guard(self.probation.as_ref(), slot.spot, &mut attempts, || {
                if let Some(Work::Call(calls, _)) = before.last_mut().map(|station| &mut station.work) {
                    calls.finish(id, &mut message, &mut context)?;
                }
                pass_steps(steps, &mut message, &mut context)
            }),
            Err(failure) => {
                attempts -= 1;
                Err(undecoded(failure))
            }
        };
        let mishap = context.mishap;
        let has_guessed = view.is_some_and(|view| view.has_guessed);

        let slot = &mut self.slots[id];
        slot.attempts.made = attempts;
        slot.reads_as_of = version.filter(|_| !has_guessed && (slot.mark.reads == 0 || slot.reads_as_of == version));
        slot.memory.effects = effects;
        let result = match mishap {
            None => result,
            Some(Mishap::OfRecord(failure)) => Err(failure),
            Some(Mishap::OfJob(error)) => return Err(error),
        };
        if let Ok(Passage::Passed) = result
            && slot.station + 1 < self.stations.len()
        {
            self.decoder.save_edits(&mut slot.memory.edits);
        }
        if matches!(result, Ok(Passage::Passed)) || result.is_ok() && !is_first {
            self.show_writes(own);
        }
        Ok(result)
    }

    /// Lets later records read what this one has written.
    fn show_writes(&mut self, writer: Ticket) {
        let slot = &self.slots[writer.slot];
        let effects = &slot.memory.effects;
        for write in &effects.writes {
            let latest = self.writers.entry(self.slots.hash(slot.spot.0, effects.resolve(write).0)).or_insert(writer);
            *latest = writer.max(*latest);
        }
        if self.writers.len() > 2 * self.records_max && self.writers.len() == self.writers.capacity() {
            self.writers.retain(|_, ticket| self.slots.is_current(*ticket));
        }
    }

    /// Books a turn for the timeouts of the calls that this one has started.
    pub fn watch_calls(&self, client: &mut Client) {
        if self.stations.iter().any(|station| station.gate.inside() > 0) {
            client.context.clock.wake_at(self.check_at);
        }
    }

    /// Fails the calls that are overdue, and keeps the wait for a slow one up to date.
    fn check_calls(&mut self, client: &mut Client) -> Result<()> {
        let busy = self.stations.iter().filter(|station| station.gate.inside() > 0);
        let timeouts =
            busy.filter_map(|it| if let Work::Call(_, limits) = &it.work { Some(limits.timeout) } else { None });
        let Some(shortest) = timeouts.min() else {
            self.call_wait.end();
            return Ok(());
        };
        if !client.context.clock.reached(self.check_at) {
            return Ok(());
        }
        let now = client.now();
        self.check_at = now + (shortest / 8).clamp(CHECK_INTERVAL_MIN, CHECK_INTERVAL_MAX);
        client.context.clock.wake_at(self.check_at);
        let mut overdue = Vec::new();
        let mut slowest: Option<(Time, Spot, bool)> = None;
        for (id, slot) in self.slots.in_use() {
            let (Phase::Calling { since, timed_from }, Work::Call(calls, limits)) =
                (&mut slot.phase, &self.stations[slot.station].work)
            else {
                continue;
            };
            // Waiting for a thread is no fault of this record's.
            let is_queued = !calls.has_begun(id);
            if is_queued {
                *timed_from = self.check_at;
            }
            if now > *timed_from && now - *timed_from >= limits.timeout {
                overdue.push((id, limits.timeout));
            } else if now - *since >= SLOW_AFTER && slowest.is_none_or(|(earliest, ..)| *since < earliest) {
                slowest = Some((*since, slot.spot, is_queued));
            }
        }
        self.call_wait.end();
        if let Some((since, (partition, offset), is_queued)) = slowest {
            let place = format_args!("offset {offset} of {}", client.metadata.label(partition));
            let obstacle = if is_queued {
                Obstacle::new(
                    "every thread is taken by an earlier call",
                    "Give what they call a timeout of its own, or the call more threads",
                )
            } else {
                Obstacle::new("it has not returned", "Check what is called, or give the call a shorter timeout")
            };
            self.call_wait.note_since(since, &mut client.context, Reason::Call, place, obstacle);
        }
        for (id, timeout) in overdue {
            self.go_on(
                client,
                id,
                Err(Failure::transient(format_args!("the call did not return within {timeout:?}"))),
            )?;
            client.context.clock.again();
        }
        Ok(())
    }
}

#[inline]
fn pass_steps(steps: &mut [Box<dyn Step>], message: &mut Message<'_>, context: &mut Context<'_>) -> Attempt {
    let mut passage = Passage::Passed;
    for step in steps {
        passage = match step.process(message, context)? {
            Verdict::Next if context.mishap.is_none() => continue,
            Verdict::Next | Verdict::Drop => Passage::Decided(Phase::Dropped),
            Verdict::Send(topic) => {
                context.forward(message, topic);
                Passage::Decided(Phase::Sent)
            }
        };
        break;
    }
    message.refused_edit().map_or(Ok(passage), |reason| Err(Failure::permanent(reason)))
}

/// A schema that was there when the record was taken in is missing only if thousands of others have come since.
#[cold]
fn undecoded(failure: Undecoded) -> Failure {
    match failure {
        Undecoded::Invalid(flaw) => Failure::new(Cause::Undecodable, flaw),
        Undecoded::NotYet(awaited) => Failure::transient(awaited.error().cause()),
    }
}
