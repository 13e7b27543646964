//! When a shard collects the chunks that are not full yet.
//!
//! Only a record that finds the shard idle wakes it. While records keep coming, the shard collects them on a timer.
//! The time that they spent in their chunk counts towards `linger.ms`, so none waits longer for being collected late.

use std::time::Duration;

use crate::time::{Clock, Time};

/// Under a longer `linger.ms`, a batch that is full or a record that is refused should still not wait.
const COLLECTION_INTERVAL_MAX: Duration = Duration::from_millis(5);

pub(super) struct Linger {
    linger: Duration,
    /// When chunks were last collected. `None` if that found nothing, so that the next record wakes the shard.
    collected_at: Option<Time>,
    /// No record that lingers in a batch was sent before this.
    since: Option<Time>,
}

impl Linger {
    pub fn new(linger: Duration) -> Self {
        Self { linger, collected_at: None, since: None }
    }

    /// If not, there will be a turn when it is.
    pub fn is_collection_due(&self, clock: &mut Clock) -> bool {
        let interval = self.linger.min(COLLECTION_INTERVAL_MAX);
        self.collected_at.is_none_or(|time| clock.reached(time + interval)) || self.has_ended(clock)
    }

    /// Notes records that the shard has taken, of which the first was sent at `sent_at`.
    pub fn note_records(&mut self, sent_at: Time) {
        // Counting from the last collection ends the linger at the next, and spares a wake-up just after that.
        self.since.get_or_insert(self.collected_at.map_or(sent_at, |time| time.min(sent_at)));
    }

    /// Call it after [`note_records`](Self::note_records) for what was found.
    pub fn note_collection(&mut self, clock: &mut Clock, has_found_records: bool) {
        self.collected_at = has_found_records.then_some(clock.now());
        if has_found_records {
            clock.wake_at(clock.now() + self.linger.min(COLLECTION_INTERVAL_MAX));
        }
    }

    /// Whether the open batches must leave now. If not, there will be a turn when they must.
    pub fn has_ended(&self, clock: &mut Clock) -> bool {
        self.since.is_some_and(|since| clock.reached(since + self.linger))
    }

    /// Notes that no record lingers any more.
    pub fn reset(&mut self) {
        self.since = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays a shard that gets a record at each of `sends`, in microseconds. Returns the times of its turns, and
    /// the longest that a record waited to leave.
    fn play(linger_ms: u64, sends: &[u64]) -> (Vec<u64>, Duration) {
        let mut linger = Linger::new(Duration::from_millis(linger_ms));
        let mut unsent: Vec<_> = sends.iter().rev().map(|micros| Time::from_nanos(micros * 1_000)).collect();
        let mut clock = Clock::default();
        let mut turns = Vec::new();
        let mut oldest_in_batch = None;
        let mut longest = Duration::ZERO;
        let mut now = unsent[unsent.len() - 1];
        while now != Time::NEVER {
            turns.push(now.micros());
            clock.begin_turn(now);
            if linger.is_collection_due(&mut clock) {
                let found = std::iter::from_fn(|| unsent.pop_if(|sent_at| *sent_at <= now)).min();
                found.inspect(|sent_at| linger.note_records(*sent_at));
                linger.note_collection(&mut clock, found.is_some());
                oldest_in_batch = oldest_in_batch.or(found);
            }
            if linger.has_ended(&mut clock) {
                longest = longest.max(now - oldest_in_batch.take().unwrap());
                linger.reset();
            }
            let woken_at = unsent.last().filter(|_| linger.collected_at.is_none());
            now = clock.next_turn().min(woken_at.copied().unwrap_or(Time::NEVER));
        }
        assert!(unsent.is_empty() && oldest_in_batch.is_none());
        (turns, longest)
    }

    #[test]
    fn a_lone_record_is_taken_at_once_and_leaves_after_the_linger() {
        assert_eq!(play(5, &[1_000, 20_000]), (vec![1_000, 6_000, 20_000, 25_000], Duration::from_millis(5)));
    }

    #[test]
    fn a_stream_of_records_costs_one_turn_per_linger() {
        let sends: Vec<_> = (0..150).map(|number| number * 100).collect();
        assert_eq!(play(5, &sends).0, [0, 5_000, 10_000, 15_000, 20_000]);
    }

    #[test]
    fn no_record_waits_longer_than_the_linger() {
        let mut random = fastrand::Rng::with_seed(1);
        for linger_ms in [0, 1, 5, 7, 100] {
            let mut sends: Vec<_> = (0..300).map(|_| random.u64(..1_000_000)).collect();
            sends.sort_unstable();
            assert_eq!(play(linger_ms, &sends).1, Duration::from_millis(linger_ms));
        }
    }
}
