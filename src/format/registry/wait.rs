//! Pauses each partition whose next record needs a schema that has not come. The other partitions flow.

use std::collections::BTreeMap;
use std::time::Duration;

use super::source::{Awaited, Lookup, unanswered};
use crate::client::Client;
use crate::client::consumer::Consumer;
use crate::client::metadata::PartitionRef;
use crate::client::waits::{Reason, Wait};
use crate::time::Time;

/// A lookup is asked after at intervals of a quarter of its age, within these bounds.
const INTERVAL_MIN: Duration = Duration::from_millis(1);
const INTERVAL_MAX: Duration = Duration::from_millis(200);
/// A lookup that is younger, and has not failed, is ordinary operation.
const LATE_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct SchemaWaits {
    /// What the last delivery stopped at.
    newest: Option<(PartitionRef, Awaited)>,
    paused: BTreeMap<PartitionRef, Paused>,
}

struct Paused {
    awaited: Awaited,
    since: Time,
    ask_at: Time,
    wait: Wait,
}

impl SchemaWaits {
    /// Call for a record that is not taken for want of its schema.
    #[cold]
    pub fn hold(&mut self, partition: PartitionRef, awaited: Awaited) {
        self.newest = Some((partition, awaited));
    }

    /// For a reader that has no other partition to turn to.
    pub fn take_newest(&mut self) -> Option<Awaited> {
        self.newest.take().map(|(_, awaited)| awaited)
    }

    /// Call in every turn, after delivering. Returns whether it may have resumed a partition.
    #[inline]
    pub fn steer(&mut self, client: &mut Client, consumer: &mut Consumer) -> bool {
        let has_waits = self.newest.is_some() || !self.paused.is_empty();
        if has_waits {
            self.pause_and_resume(client, consumer);
        }
        has_waits
    }

    fn pause_and_resume(&mut self, client: &mut Client, consumer: &mut Consumer) {
        let now = client.now();
        if let Some((partition, awaited)) = self.newest.take() {
            consumer.pause(partition);
            self.paused
                .insert(partition, Paused { awaited, since: now, ask_at: now + INTERVAL_MIN, wait: Wait::default() });
            client.context.clock.again();
        }
        self.paused.retain(|partition, paused| {
            if !client.context.clock.reached(paused.ask_at) {
                return true;
            }
            // A partition that is not paused has been given up, or assigned anew.
            if !consumer.is_paused(*partition) {
                return false;
            }
            let Lookup::Pending(obstacle) = paused.awaited.source.look_up(paused.awaited.id) else {
                consumer.resume(client, *partition);
                return false;
            };
            let age = now - paused.since;
            if obstacle.is_some() || age >= LATE_AFTER {
                let place = format_args!("{} for {}", paused.awaited.id, client.metadata.label(*partition));
                let obstacle = obstacle.unwrap_or_else(unanswered);
                paused.wait.note_since(paused.since, &mut client.context, Reason::Registry, place, obstacle);
            }
            paused.ask_at = now + (age / 4).clamp(INTERVAL_MIN, INTERVAL_MAX);
            client.context.clock.wake_at(paused.ask_at);
            true
        });
    }
}
