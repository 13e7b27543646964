//! Keyed state. A compacted changelog has it all, written in the same transactions as the offsets of its inputs.
//!
//! A partition's state is ready once it has been restored to where the changelog ended *after* the group gave stable
//! offsets for its inputs. By then no earlier owner has a transaction that can still commit.

pub(super) mod entry;
mod partition;
mod store;
mod table;

use std::collections::BTreeMap;
use std::time::Duration;

pub(super) use partition::StatePartition;
pub(crate) use store::{Changes, Progress, Store, Stores};

use super::plan::RouterPlan;
use crate::client::consumer::{Consumer, Fetched, Flow};
use crate::client::metadata::{PartitionRef, TopicRef};
use crate::client::network::RequestOptions;
use crate::client::producer::{self, SettledBatch};
use crate::client::request::{LATEST, LeaderRequests, ListOffsets, Outcome, Question, no_answer, no_leader};
use crate::client::waits::{Obstacle, Reason, Wait};
use crate::client::{Backoff, Client};
use crate::config::Isolation;
use crate::error::{Error, ErrorKind, Result};
use crate::stats::{Count, Gauge};
use crate::time::Time;

/// Restoring that takes less is ordinary operation.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// A shard's `state.memory` is this many of its partitions' tables together. Each has two, which may be twice their
/// size, and changes on their way to the store. The other half is the store's.
const TABLES_PER_PARTITION: usize = 12;
const TABLE_BYTES_MIN: usize = 4 << 10;

/// What a shard needs to keep state.
pub(crate) struct Storage {
    pub stores: Box<dyn Stores>,
    /// A store that is older has missed deletions for good.
    pub tombstone_retention: Duration,
}

enum Phase {
    /// It waits for its store, and for the group's offsets.
    Opening,
    /// The changelog's leader has been asked where it ends.
    Measuring,
    Restoring {
        start: i64,
        end: i64,
    },
    Ready,
}

struct Held {
    state: StatePartition,
    phase: Phase,
    /// Tells answers for an earlier opening apart.
    serial: u64,
    backoff: Backoff,
    waiting_since: Time,
    report_at: Time,
    wait: Wait,
}

/// The state of one shard's partitions.
pub(super) struct States {
    pub changelog: TopicRef,
    inputs: Vec<TopicRef>,
    storage: Storage,
    /// By the number of the partition.
    held: BTreeMap<i32, Held>,
    /// Those that have been given up, until they have been written.
    closing: Vec<Box<dyn Store>>,
    restorer: Consumer,
    ends: LeaderRequests<ListOffsets, u64>,
    openings: u64,
    /// When metadata was last checked.
    as_of: Time,
    /// When the group was last known to count this member, and the time for which that is asked next.
    owned_at: Time,
    asked_at: Time,
}

/// The error for inputs, or an input and the changelog, that cannot share state.
pub(crate) fn partition_mismatch(one: (&str, usize), other: (&str, usize)) -> Error {
    let cause = format_args!(
        "'{}' has {} partitions and '{}' has {}, but state belongs to a partition",
        one.0, one.1, other.0, other.1
    );
    let remedy =
        "Give the inputs and the state's topic equal counts. Keys move when a count changes, and their state does not";
    Error::new(ErrorKind::Refused, cause, remedy).in_topic(other.0)
}

impl States {
    pub fn new(client: &mut Client, plan: &RouterPlan, changelog: &str, storage: Storage) -> Result<Self> {
        let mut restorer = Consumer::restoring(client, changelog)?;
        restorer.refuse_to_reread("The changelog was truncated. Check the cluster, and start again");
        Ok(Self {
            changelog: client.metadata.expect(changelog)?,
            inputs: plan.inputs.iter().map(|input| client.metadata.expect(&input.topic)).collect::<Result<_>>()?,
            storage,
            held: BTreeMap::new(),
            closing: Vec::new(),
            restorer,
            ends: LeaderRequests::default(),
            openings: 0,
            as_of: Time::default(),
            owned_at: Time::default(),
            asked_at: Time::default(),
        })
    }

    /// The state of a partition, once it has been restored.
    #[inline]
    pub fn ready(&mut self, index: i32) -> Option<&mut StatePartition> {
        self.held.get_mut(&index).filter(|held| matches!(held.phase, Phase::Ready)).map(|held| &mut held.state)
    }

    pub fn are_ready(&self) -> bool {
        self.held.values().all(|held| matches!(held.phase, Phase::Ready))
    }

    /// Whether all that has been given up has reached its store.
    pub fn are_closed(&mut self) -> bool {
        // A store that has failed is only behind, and its next owner reads the rest from the changelog.
        self.closing.retain_mut(|store| store.is_busy().unwrap_or(false) && !store.is_displaced());
        self.held.is_empty() && self.closing.is_empty()
    }

    pub fn open(&mut self, client: &mut Client, index: i32) {
        if self.held.contains_key(&index) {
            return;
        }
        let now = client.now();
        self.openings += 1;
        let held = Held {
            state: StatePartition::new(self.storage.stores.open(index), 0, now),
            phase: Phase::Opening,
            serial: self.openings,
            backoff: Backoff::default(),
            waiting_since: now,
            report_at: now + REPORT_INTERVAL,
            wait: Wait::default(),
        };
        self.held.insert(index, held);
        self.share_memory(client);
        client.context.clock.again();
    }

    pub fn close(&mut self, client: &Client, index: i32) {
        let Some(held) = self.held.remove(&index) else { return };
        self.restorer.unassign(PartitionRef { topic: self.changelog, index });
        self.closing.push(held.state.close());
        self.share_memory(client);
    }

    fn share_memory(&mut self, client: &Client) {
        let bytes = client.context.config.state_bytes_max / TABLES_PER_PARTITION / self.held.len().max(1);
        self.held.values_mut().for_each(|held| held.state.table_bytes = bytes.max(TABLE_BYTES_MIN));
    }

    pub fn note_delivery(&mut self, delivery: &SettledBatch) {
        if delivery.partition.topic == self.changelog
            && let producer::Outcome::Acknowledged { base_offset: Some(offset) } = delivery.outcome
            && let Some(state) = self.ready(delivery.partition.index)
        {
            state.acknowledged_until = state.acknowledged_until.max(offset + i64::from(delivery.manifest.records));
        }
    }

    pub fn begin_commit(&mut self, client: &mut Client) -> Result<()> {
        self.held.values_mut().try_for_each(|held| held.state.begin_commit(&mut client.context.clock))
    }

    pub fn note_committed(&mut self) {
        self.held.values_mut().for_each(|held| held.state.note_committed());
    }

    /// Call after the consumer has been rewound.
    pub fn note_aborted(&mut self, client: &mut Client) {
        let changed = self.held.iter().filter(|(_, held)| held.state.has_uncommitted());
        for index in Vec::from_iter(changed.map(|(index, _)| *index)) {
            self.close(client, index);
            self.open(client, index);
        }
    }

    /// A shard that was replaced, or does not know yet that it has lost a partition, may take a store from its owner.
    /// The owner takes no more records there, and opens it again once those that it has are committed.
    pub fn reopen_displaced(&mut self, client: &mut Client, is_empty: impl Fn(i32) -> bool) {
        let mut due = Vec::new();
        for (index, held) in &mut self.held {
            held.state.is_displaced = held.state.store.is_displaced();
            due.extend(
                (held.state.is_displaced && !held.state.has_uncommitted() && is_empty(*index)).then_some(*index),
            );
        }
        for index in due {
            self.close(client, index);
            self.open(client, index);
        }
    }

    /// Moves restoring and storing on. Returns whether any record was restored.
    pub fn turn(&mut self, client: &mut Client, inputs: &Consumer) -> Result<bool> {
        self.are_closed();
        if inputs.is_settled() && inputs.is_confirmed_since(self.asked_at) {
            self.owned_at = std::mem::replace(&mut self.asked_at, client.now());
        }
        self.check_topics(client)?;
        self.restorer.receive(client)?;
        for (question, outcome) in self.ends.receive(client)? {
            self.take_end(client, question.partition, question.tag, outcome)?;
        }
        let mut has_restored = false;
        self.restorer.deliver(client, |client, fetched| {
            has_restored = true;
            restore(client, &mut self.held, fetched)
        })?;
        if self.restorer.skipped_offsets() > 0 {
            let cause =
                format_args!("records of '{}' were deleted, so state is lost", client.metadata.name(self.changelog));
            return Err(Error::new(
                ErrorKind::Refused,
                cause,
                "Keep its cleanup.policy at compact, and delete no records",
            ));
        }
        let mut questions = Vec::new();
        let mut left = 0;
        for (index, held) in &mut self.held {
            let partition = PartitionRef { topic: self.changelog, index: *index };
            match held.phase {
                Phase::Ready => held.tend(client, partition, self.owned_at)?,
                Phase::Opening => questions.extend(held.ask_for_end(client, partition, &self.inputs, inputs)?),
                Phase::Measuring => {}
                Phase::Restoring { start, end } => {
                    left += held.follow(client, partition, &mut self.restorer, start, end)?
                }
            }
        }
        client.context.stats[Gauge::RestoreLag] = left;
        // Records of a transaction that is still open lie below this end, so restoring waits for its verdict.
        self.ends.ask(
            client,
            &ListOffsets(Isolation::Uncommitted),
            RequestOptions::quick(&client.context.config),
            questions,
        );
        self.restorer.send(client);
        Ok(has_restored)
    }

    fn check_topics(&mut self, client: &Client) -> Result<()> {
        let metadata = &client.metadata;
        if std::mem::replace(&mut self.as_of, metadata.answered_at()) == self.as_of {
            return Ok(());
        }
        let shape = |topic| (metadata.name(topic), metadata.topic(topic).leaders.len());
        let changelog = shape(self.changelog);
        if metadata.topic(self.changelog).incarnation > 0 {
            let cause = format_args!("'{}' was deleted and made again, so the state is lost", changelog.0);
            return Err(Error::new(ErrorKind::Refused, cause, "Start again to go on with empty state"));
        }
        let mut counts = self.inputs.iter().map(|input| shape(*input));
        match counts.find(|(_, count)| *count > 0 && changelog.1 > 0 && *count != changelog.1) {
            Some(input) => Err(partition_mismatch(input, changelog)),
            None => Ok(()),
        }
    }

    fn take_end(&mut self, client: &mut Client, index: i32, serial: u64, outcome: Outcome<Option<i64>>) -> Result<()> {
        let Some(held) = self.held.get_mut(&index).filter(|held| held.serial == serial) else { return Ok(()) };
        let partition = PartitionRef { topic: self.changelog, index };
        let end = match outcome {
            Outcome::Answered(Some(end)) => end,
            Outcome::Answered(None) | Outcome::Retry(_) => {
                held.ask_later(
                    client,
                    partition,
                    if let Outcome::Retry(obstacle) = outcome { obstacle } else { no_answer() },
                );
                return Ok(());
            }
            Outcome::Refused(code) => {
                let label = client.metadata.label(partition);
                return Err(Error::refused(format_args!("find the end of {label}"), code, None).in_partition(&label));
            }
        };
        let topic_id = client.metadata.topic(self.changelog).id;
        let now = client.now();
        let stored = held.state.store.progress();
        let usable = stored.filter(|progress| {
            // Restoring itself takes time, during which the deletions that it needs must stay.
            progress.topic_id == topic_id
                && progress.offset <= end
                && now - progress.as_of < self.storage.tombstone_retention / 2
        });
        if usable != stored {
            tracing::info!("the stored state of {} is outdated, and is read anew", client.metadata.label(partition));
            held.state.store.clear();
            client.context.clock.again();
            held.phase = Phase::Opening;
            return Ok(());
        }
        held.state.progress = Some(usable.unwrap_or(Progress { topic_id, offset: 0, as_of: now }));
        let start = usable.map_or(0, |progress| progress.offset);
        held.phase = Phase::Restoring { start, end };
        if start < end {
            self.restorer.assign(client, partition, Some(start).filter(|start| *start > 0));
        }
        Ok(())
    }
}

fn restore(client: &mut Client, held: &mut BTreeMap<i32, Held>, fetched: &Fetched<'_>) -> Result<Flow> {
    let state = &mut held.get_mut(&fetched.partition.index).expect("only what is held is assigned").state;
    if state.is_full() {
        return Ok(Flow::Later);
    }
    let record = &fetched.record;
    let Some(key) = record.key.filter(|key| entry::is_known(key, record.value)) else {
        let label = client.metadata.label(fetched.partition);
        let cause = format_args!("offset {} of {label} is no state that this release has written", record.offset);
        let remedy = "Give the state a topic of its own, and run the newest release that has written to it";
        return Err(Error::new(ErrorKind::Corrupt, cause, remedy).at_offset(&label, record.offset));
    };
    state.restore(key, record.value.unwrap_or_default());
    client.context.stats[Count::Restored] += 1;
    Ok(Flow::Taken)
}

impl Held {
    fn tend(&mut self, client: &mut Client, partition: PartitionRef, owned_at: Time) -> Result<()> {
        self.state.note_complete(owned_at);
        self.state.tend(&mut client.context.clock)?;
        if self.state.is_full() && self.state.store.is_busy()? {
            self.report(client, partition, || Obstacle::new("its folder takes no more changes", "Check the disk"));
        } else {
            self.wait.end();
            self.waiting_since = client.now();
            self.report_at = client.now() + REPORT_INTERVAL;
        }
        Ok(())
    }

    fn ask_for_end(
        &mut self,
        client: &mut Client,
        partition: PartitionRef,
        topics: &[TopicRef],
        inputs: &Consumer,
    ) -> Result<Option<Question<i64, u64>>> {
        let mut partitions = topics.iter().map(|topic| PartitionRef { topic: *topic, ..partition });
        if let Some(input) = partitions.find(|input| inputs.position(*input).is_none()) {
            if !inputs.is_assigned(input) && inputs.is_settled() {
                let answer = format!("{} shares it, and is not this member's", client.metadata.label(input));
                self.report(client, partition, || {
                    Obstacle::new(answer, "Have every member of the group read the same inputs")
                });
            }
            return Ok(None);
        }
        if self.state.store.is_busy()? {
            self.report(client, partition, || Obstacle::new("its folder is being opened or written", "Check the disk"));
            return Ok(None);
        }
        if !self.backoff.elapsed(&mut client.context) {
            return Ok(None);
        }
        let question = Question::about(client, partition, LATEST, self.serial);
        match question {
            Some(_) => self.phase = Phase::Measuring,
            None => self.ask_later(client, partition, no_leader()),
        }
        Ok(question)
    }

    fn ask_later(&mut self, client: &mut Client, partition: PartitionRef, obstacle: Obstacle) {
        self.phase = Phase::Opening;
        client.metadata.refresh();
        self.backoff.fail(&mut client.context);
        self.wait.note(&mut client.context, Reason::State, client.metadata.label(partition), obstacle);
    }

    /// Returns how many offsets are left to restore.
    fn follow(
        &mut self,
        client: &mut Client,
        partition: PartitionRef,
        restorer: &mut Consumer,
        start: i64,
        end: i64,
    ) -> Result<u64> {
        let position = restorer.position(partition).unwrap_or(start);
        self.state.progress.iter_mut().for_each(|progress| progress.offset = position);
        if position < end {
            self.state.tend(&mut client.context.clock)?;
            self.report(client, partition, || {
                let answer = format_args!("{} of {} offsets have been restored", position - start, end - start);
                Obstacle::new(answer, "Keep state.dir across restarts to spare this")
            });
            return Ok((end - position) as u64);
        }
        if self.wait.is_waiting() {
            let seconds = (client.now() - self.waiting_since).as_secs();
            tracing::info!("the state of {} is restored, after {seconds} s", client.metadata.label(partition));
        }
        self.state.note_complete(self.waiting_since);
        restorer.unassign(partition);
        self.wait.end();
        self.phase = Phase::Ready;
        client.context.clock.again();
        Ok(0)
    }

    fn report(&mut self, client: &mut Client, partition: PartitionRef, obstacle: impl FnOnce() -> Obstacle) {
        if client.context.clock.reached(self.report_at) {
            self.report_at = client.now() + REPORT_INTERVAL;
            client.context.clock.wake_at(self.report_at);
            let place = client.metadata.label(partition);
            self.wait.note_since(self.waiting_since, &mut client.context, Reason::State, place, obstacle());
        }
    }
}
