//! A record's last step: once all before it have retired, its outputs go to the producer and its writes to the state.

use oms_protocol::batch::{Headers, NewRecord};

use super::Window;
use super::slots::Phase;
use crate::client::Client;
use crate::client::consumer::Flow;
use crate::client::metadata::TopicRef;
use crate::client::producer::{Placement, Producer, Refusal};
use crate::error::Result;
use crate::pipeline::attempt::Attempts;
use crate::pipeline::effects::{Access, Effects};
use crate::pipeline::outlet::{Letter, Tally, source};
use crate::pipeline::provenance::Cause;
use crate::pipeline::state::entry;
use crate::stats::Count;
use crate::time::Time;

/// A change of state says where it is from only if a broker might refuse it for its size. That is how a refusal is traced.
const TRACED_BYTES_MIN: usize = 512;

/// What becomes of a finished record that is the first of its lane.
enum Review {
    Append,
    /// Its steps run again, or it has become a dead letter.
    Changed,
    Later,
}

impl Window {
    /// Retires all that can, until the producer takes no more.
    #[inline]
    pub fn retire(&mut self, client: &mut Client, producer: &mut Producer, tally: &mut Tally) -> Result<()> {
        if self.appending.is_some() && !self.is_blocked {
            // The turn then ends between two records. Under pressure, a commit might otherwise never find that.
            self.is_blocked = true;
            if self.append(client, producer, tally)? {
                client.context.clock.again();
            }
        }
        while let Some(partition) = self.retirable.front().filter(|_| !self.is_blocked) {
            let first = self.lanes.get(partition).and_then(|lane| lane.slots.front().copied());
            let Some(id) = first.filter(|id| self.slots[*id].is_finished()) else {
                self.retirable.pop_front();
                continue;
            };
            producer.set_spare_codec(self.slots[id].codec);
            let has_gone = match self.review(client, producer, id)? {
                Review::Changed => continue,
                Review::Later => false,
                Review::Append => self.begin_appending(client, producer, tally, id)?,
            };
            self.is_blocked = !has_gone || self.outlet.refusals.has_met_one;
            if has_gone && self.is_blocked {
                client.context.clock.again();
            }
        }
        Ok(())
    }

    #[inline]
    fn review(&mut self, client: &mut Client, producer: &Producer, id: usize) -> Result<Review> {
        if let Some(stale) = self.first_stale_read(client.now(), id)? {
            self.rerun(client, id, stale)?;
            return Ok(Review::Changed);
        }
        let slot = &self.slots[id];
        if let Phase::DeadLetter(_) = slot.phase {
            return Ok(Review::Append);
        }
        let fetched = slot.fetched();
        let changelog = self.states.as_ref().map(|states| states.changelog);
        let added = self.outlet.stamper.routed(source(client, &fetched));
        let mut next = 0;
        let letter = loop {
            let Some((topic, placement, record)) =
                output(&slot.memory.effects, next, changelog, fetched.partition.index, added, client.now())
            else {
                return Ok(Review::Append);
            };
            next += 1;
            if !self.outlet.refusals.is_empty()
                && let Some(objection) =
                    self.outlet.refusals.check(client, &fetched, topic, record.key.is_some(), record.timestamp_ms)
            {
                break Letter::new(Cause::Refused, objection.reason);
            }
            match producer.check(client, topic, placement, record.len_alone()) {
                Ok(()) => {}
                Err(Refusal::Later) => return Ok(Review::Later),
                Err(Refusal::Never(error)) => break Letter::of_refusal(client, topic, error)?,
            }
        };
        self.slots[id].phase = Phase::DeadLetter(letter);
        Ok(Review::Changed)
    }

    /// The place among its reads of the first that would now give something else.
    #[inline]
    fn first_stale_read(&mut self, now: Time, id: usize) -> Result<Option<usize>> {
        let slot = &self.slots[id];
        let effects = &slot.memory.effects;
        let state = self.states.as_mut().filter(|_| !effects.reads.is_empty());
        let Some(state) = state.and_then(|states| states.ready(slot.spot.0.index)) else { return Ok(None) };
        if slot.reads_as_of == Some(state.version) {
            return Ok(None);
        }
        for (place, read) in effects.reads.iter().enumerate() {
            let (key, seen) = effects.resolve(read);
            let stored = state.get(key)?;
            if !entry::is_still(stored, seen, now) {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }

    /// If only the steps after its last call have read something stale, no call is made again.
    #[cold]
    fn rerun(&mut self, client: &mut Client, id: usize, stale_read: usize) -> Result<()> {
        client.context.stats[Count::Reruns] += 1;
        let slot = &mut self.slots[id];
        if stale_read >= slot.mark.reads {
            slot.phase = Phase::Waiting;
            slot.attempts = Attempts::default();
            slot.memory.effects.rewind(slot.mark);
        } else {
            self.clear_calls(id);
            self.slots.reset(id);
        }
        // The last steps make no call, so they need not wait for their key.
        if self.slots[id].station + 1 == self.stations.len() || self.slots.join_line(id) {
            return self.advance(client, id);
        }
        let mut ahead = id;
        while let Some(next) = self.slots.ahead_of(ahead) {
            self.excuse(client, next);
            ahead = next;
        }
        Ok(())
    }

    /// Returns whether it has retired.
    #[inline]
    fn begin_appending(
        &mut self,
        client: &mut Client,
        producer: &mut Producer,
        tally: &mut Tally,
        id: usize,
    ) -> Result<bool> {
        let slot = &mut self.slots[id];
        if let Phase::DeadLetter(Letter { cause, reason }) = &slot.phase {
            let failure = (*cause, &**reason, slot.attempts.made);
            if self.outlet.dead_letter(client, producer, tally, &slot.fetched(), failure)? == Flow::Later {
                return Ok(false);
            }
            self.leave(client, tally, id);
            return Ok(true);
        }
        // From here on the transaction has work, even if the partition is lost before the last output.
        tally.add_input(&slot.fetched());
        tally.dropped += u64::from(matches!(slot.phase, Phase::Dropped));
        let effects = &mut slot.memory.effects;
        if let Some(state) =
            self.states.as_mut().filter(|_| !effects.writes.is_empty()).and_then(|it| it.ready(slot.spot.0.index))
        {
            // Deletions go along with a record, whose offset makes the group refuse them from a former owner.
            state.sweep(client.now(), |key| {
                if effects.written(key).is_none() {
                    let key = effects.note(&[key]);
                    effects.writes.push(Access { key, value: 0..0 });
                }
            })?;
        }
        self.appending = Some((id, 0));
        self.append(client, producer, tally)
    }

    /// Goes on with the record that is being appended. Returns whether it has retired.
    #[inline]
    fn append(&mut self, client: &mut Client, producer: &mut Producer, tally: &mut Tally) -> Result<bool> {
        let Some((id, next)) = &mut self.appending else { return Ok(true) };
        let id = *id;
        let slot = &self.slots[id];
        let effects = &slot.memory.effects;
        let index = slot.spot.0.index;
        let changelog = self.states.as_ref().map(|states| states.changelog);
        let added = self.outlet.stamper.routed(source(client, &slot.fetched()));
        while let Some((topic, placement, record)) = output(effects, *next, changelog, index, added, client.now()) {
            match producer.append(client, topic, placement, &record, 0) {
                Ok(()) if Some(topic) == changelog => {}
                Ok(()) => tally.add_output(topic),
                Err(Refusal::Later) => return Ok(false),
                Err(Refusal::Never(error)) => {
                    // Its topic has gone since the review. Those before it cannot be taken back, but by an abort.
                    self.torn_by = Some(error);
                    return Ok(false);
                }
            }
            *next += 1;
        }
        if let Some(state) = self.states.as_mut().filter(|_| !effects.writes.is_empty()).and_then(|it| it.ready(index))
        {
            effects.writes.iter().map(|write| effects.resolve(write)).for_each(|(key, value)| state.write(key, value));
        }
        self.appending = None;
        self.leave(client, tally, id);
        Ok(true)
    }

    #[inline]
    fn leave(&mut self, client: &mut Client, tally: &mut Tally, id: usize) {
        let slot = &self.slots[id];
        tally.add_reads(slot.read_at, 1);
        let lane = self.lanes.get_mut(&slot.spot.0).expect("it has a record");
        lane.slots.pop_front();
        lane.moved_at = client.now();
        lane.retired_until = Some(slot.spot.1 + 1);
        lane.wait.end();
        if let Some(first) = lane.slots.front().copied() {
            self.excuse(client, first);
        }
        self.release(id);
    }
}

/// One of a record's outputs: first those that it has emitted, and then its changes of state.
#[inline(always)]
fn output<'a>(
    effects: &'a Effects,
    place: usize,
    changelog: Option<TopicRef>,
    index: i32,
    added: Headers<'a>,
    now: Time,
) -> Option<(TopicRef, Placement, NewRecord<'a>)> {
    if let Some(emitted) = effects.outputs().get(place) {
        let mut record = NewRecord::from(emitted.record.at(0));
        record.headers[1] = added;
        return Some((emitted.topic, emitted.placement, record));
    }
    let (key, value) = effects.resolve(effects.writes.get(place - effects.outputs().len())?);
    let added = if key.len() + value.len() < TRACED_BYTES_MIN { Headers::NONE } else { added };
    let value = Some(value).filter(|value| !value.is_empty());
    let record = NewRecord { timestamp_ms: now.millis(), key: Some(key), value, headers: [Headers::NONE, added] };
    Some((changelog?, Placement::Exactly(index), record))
}
