//! Where the threads that send meet one shard. Records cross in chunks, in order with flushes and commits.
//!
//! - A sender locks only its own stripe, and shares nothing with other stripes but the counter that numbers records.
//! - The open chunks are sealed together, with every stripe locked. So a send that has returned is in an earlier
//!   submission than any that begins later, or in the same with a lower number.
//! - Stripes are locked in their order and before the queue, and nobody is woken under any lock.
//! - The inbox keeps the result table of everything that is not settled, even once the shard has taken it. So whatever
//!   happens to the shard, someone else can still resolve every ticket.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::task::{Poll, Waker};

use crossbeam_utils::CachePadded;

use super::chunk::{CHUNK_RECORDS_MAX, Chunk, Chunks};
use super::statistics::Fates;
use super::timestamp::Timestamps;
use crate::api::consumer::TransactionOffsets;
use crate::api::pending::{Issuer, ResultTable, Ticket, wake_all};
use crate::driver;
use crate::engine::lock;
use crate::error::Error;
use crate::format::{Encoder, Record};
use crate::time::Time;

/// More threads than this share stripes.
const STRIPES: usize = 8;
const _: () = assert!(STRIPES * CHUNK_RECORDS_MAX < u16::MAX as usize);
/// Senders wait while this many chunks are open or queued. The shard's pool is the real buffer.
const CHUNKS_MAX: usize = 2 * STRIPES;
/// They are woken at this many, so that a wake-up is good for several chunks. The open ones alone never exceed it.
const CHUNKS_TO_RESUME: usize = STRIPES;

pub(super) enum Command {
    Send(Chunks),
    /// A record that could not be encoded. It takes its turn, so that it spoils the right transaction.
    Reject(Error),
    Flush,
    Commit,
    CommitWith(TransactionOffsets),
    Abort,
}

impl Command {
    pub fn is_commit(&self) -> bool {
        matches!(self, Self::Commit | Self::CommitWith(_))
    }

    /// How much it counts towards [`CHUNKS_MAX`].
    fn weight(&self) -> usize {
        if let Self::Send(chunks) = self { chunks.chunks() } else { 1 }
    }
}

pub(super) struct Submission {
    /// Submissions are numbered in the order that they were handed in.
    pub serial: u64,
    pub command: Command,
    pub table: ResultTable,
    /// Of records: when the first was sent.
    pub queued_at: Time,
}

/// A shard's right to take submissions, which ends when it is written off.
pub(super) struct Reader {
    generation: u64,
    waker: Waker,
}

pub(super) struct Inbox {
    /// The simulation has a clock of its own.
    clock: fn() -> Time,
    stripes: [CachePadded<Mutex<Stripe>>; STRIPES],
    /// How many records the open chunks hold. It changes only under a stripe's lock.
    open_records: CachePadded<AtomicU16>,
    queue: Mutex<Queue>,
    fates: Mutex<Fates>,
}

impl Inbox {
    pub fn with_clock(clock: fn() -> Time) -> Self {
        Self {
            clock,
            stripes: Default::default(),
            open_records: CachePadded::default(),
            queue: Mutex::default(),
            fates: Mutex::default(),
        }
    }
}

impl Default for Inbox {
    fn default() -> Self {
        Self::with_clock(driver::now)
    }
}

#[derive(Default)]
struct Stripe {
    open: Option<(Chunk, Issuer)>,
    encoder: Encoder,
    timestamps: Timestamps,
}

#[derive(Default)]
struct Queue {
    /// The result table of the open chunks, and when the first was opened.
    open: Option<(ResultTable, Time)>,
    queued: VecDeque<Submission>,
    taken: BTreeMap<u64, ResultTable>,
    serial: u64,
    /// The open chunks, and the weight of what is queued.
    chunks: usize,
    /// The last was read most lately, and is the likeliest to be in the cache.
    spare: Vec<Chunk>,
    /// Why nothing more is accepted.
    closure: Option<Error>,
    /// The first failed record that no flush has told of.
    unreported: Option<Error>,
    /// How many shards have been written off.
    generation: u64,
    /// The shard, while it has found no submission.
    awaiting_submission: Option<Waker>,
    /// The shard, while it has found no open chunk either.
    awaiting_record: Option<Waker>,
    awaiting_room: Vec<Waker>,
}

impl Queue {
    fn push(&mut self, command: Command, table: ResultTable, queued_at: Time) {
        self.serial += 1;
        self.queued.push_back(Submission { serial: self.serial, command, table, queued_at });
    }

    fn enqueue(&mut self, command: Command, now: Time) -> Ticket {
        if let Some(reason) = &self.closure {
            return Ticket::failed(reason.clone());
        }
        let table = ResultTable::default();
        let ticket = table.issue();
        self.chunks += command.weight();
        self.push(command, table, now);
        ticket
    }

    /// Without room, `sender` is woken when there is.
    fn poll_room(&mut self, sender: &Waker) -> Poll<()> {
        // Once one sender waits, all do. Others could else keep the queue too long for it ever to be woken.
        let has_room = self.chunks < CHUNKS_MAX && self.awaiting_room.is_empty();
        if has_room || self.closure.is_some() {
            return Poll::Ready(());
        }
        if !self.awaiting_room.iter().any(|known| known.will_wake(sender)) {
            self.awaiting_room.push(sender.clone());
        }
        Poll::Pending
    }
}

/// Threads take turns at the stripes, and keep theirs for life.
fn own_stripe() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Ordering::Relaxed) % STRIPES);
    STRIPE.with(|stripe| *stripe)
}

/// The side of the threads that send.
impl Inbox {
    /// Pending while the inbox is full, and then it has kept nothing of the record.
    #[inline]
    pub fn offer(&self, record: &Record<'_>, waker: &Waker) -> Poll<Ticket> {
        if let Err(error) = record.check() {
            return self.reject(error, waker);
        }
        let stripe = &self.stripes[own_stripe()];
        let ticket = self.append(&mut lock(stripe), record);
        ticket.map_or_else(|| self.append_to_new_chunk(stripe, record, waker), Poll::Ready)
    }

    /// Returns `None` unless the stripe has a chunk with room.
    #[inline(always)]
    fn append(&self, stripe: &mut Stripe, record: &Record<'_>) -> Option<Ticket> {
        let (chunk, issuer) = stripe.open.as_mut().filter(|(chunk, _)| !chunk.is_full())?;
        let now_ms = || stripe.timestamps.next_ms(driver::coarse_elapsed(), || driver::now().millis());
        let timestamp_ms = record.timestamp_ms.unwrap_or_else(now_ms);
        // Changes of one atomic have one order, which agrees with any order that the senders have among themselves.
        let number = self.open_records.fetch_add(1, Ordering::Relaxed);
        chunk.push(&mut stripe.encoder, record, number, timestamp_ms);
        Some(issuer.ticket(number.into()))
    }

    #[cold]
    fn append_to_new_chunk(&self, stripe: &Mutex<Stripe>, record: &Record<'_>, waker: &Waker) -> Poll<Ticket> {
        loop {
            let mut stripe = lock(stripe);
            let mut idle_shard = None;
            if stripe.open.is_none() {
                let mut queue = lock(&self.queue);
                if let Some(reason) = &queue.closure {
                    return Poll::Ready(Ticket::failed(reason.clone()));
                }
                std::task::ready!(queue.poll_room(waker));
                queue.chunks += 1;
                let issuer = queue.open.get_or_insert_with(|| (ResultTable::default(), (self.clock)())).0.issuer();
                stripe.open = Some((queue.spare.pop().unwrap_or_default(), issuer));
                idle_shard = queue.awaiting_record.take();
            }
            let ticket = self.append(&mut stripe, record);
            drop(stripe);
            wake_all(idle_shard);
            match ticket {
                Some(ticket) => return Poll::Ready(ticket),
                None => self.seal_and(|_| ()),
            }
        }
    }

    #[cold]
    fn reject(&self, error: Error, waker: &Waker) -> Poll<Ticket> {
        self.seal_and(|queue| queue.poll_room(waker).map(|()| queue.enqueue(Command::Reject(error), (self.clock)())))
    }

    /// Never waits. Flushes in a row are one.
    pub fn request(&self, command: Command) -> Ticket {
        self.seal_and(|queue| match (&command, queue.queued.back()) {
            (Command::Flush, Some(Submission { command: Command::Flush, table, .. })) => table.issue(),
            _ => queue.enqueue(command, (self.clock)()),
        })
    }

    /// Accepts nothing more. What was accepted is still sent.
    pub fn close(&self, reason: Error) {
        let senders = self.seal_and(|queue| {
            queue.closure.get_or_insert(reason);
            std::mem::take(&mut queue.awaiting_room)
        });
        wake_all(senders);
    }

    /// Queues the open chunks, makes `change` right behind them, and wakes the shard if it has something to take.
    fn seal_and<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = self.seal();
        let result = change(&mut queue);
        let idle_shard = if queue.queued.is_empty() { None } else { queue.awaiting_submission.take() };
        drop(queue);
        wake_all(idle_shard);
        result
    }

    /// Queues the open chunks as one submission. None can be opened until the queue that this returns is unlocked.
    fn seal(&self) -> MutexGuard<'_, Queue> {
        let mut stripes = self.stripes.each_ref().map(|stripe| lock(stripe));
        let mut queue = lock(&self.queue);
        if let Some((table, opened_at)) = queue.open.take() {
            let chunks = stripes.iter_mut().filter_map(|stripe| stripe.open.take()).map(|(chunk, _)| chunk);
            queue.push(Command::Send(Chunks::new(chunks.collect())), table, opened_at);
            self.open_records.store(0, Ordering::Relaxed);
        }
        queue
    }
}

/// The side of the shard, and of those who outlive it.
impl Inbox {
    pub fn reader(&self, waker: Waker) -> Reader {
        Reader { generation: lock(&self.queue).generation, waker }
    }

    /// The next submission. Without one, the reader is woken when there is one.
    pub fn take(&self, reader: &Reader) -> Option<Submission> {
        let mut queue = lock(&self.queue);
        // A stalled shard may come back to life in the middle of a turn, and would never settle what it took.
        if reader.generation != queue.generation {
            return None;
        }
        let Some(submission) = queue.queued.pop_front() else {
            queue.awaiting_submission.get_or_insert_with(|| reader.waker.clone());
            return None;
        };
        queue.taken.insert(submission.serial, submission.table.clone());
        queue.chunks -= submission.command.weight();
        if queue.chunks <= CHUNKS_TO_RESUME {
            let senders = std::mem::take(&mut queue.awaiting_room);
            drop(queue);
            wake_all(senders);
        }
        Some(submission)
    }

    /// Like [`take`](Self::take), with the open chunks too. Without a submission, the next record wakes the reader.
    pub fn collect(&self, reader: &Reader) -> Option<Submission> {
        let mut queue = lock(&self.queue);
        if reader.generation != queue.generation {
            return None;
        }
        if queue.open.is_some() {
            drop(queue);
            drop(self.seal());
        } else {
            if queue.queued.is_empty() {
                queue.awaiting_record.get_or_insert_with(|| reader.waker.clone());
            }
            drop(queue);
        }
        self.take(reader)
    }

    /// Takes back chunks that have been read.
    pub fn recycle(&self, chunks: Chunks) {
        for chunk in chunks.into_chunks().into_iter().filter_map(Chunk::emptied) {
            lock(&self.queue).spare.push(chunk);
        }
    }

    /// Forgets a submission whose tickets are all settled.
    pub fn release(&self, serial: u64) {
        lock(&self.queue).taken.remove(&serial);
    }

    pub fn fates(&self) -> Fates {
        *lock(&self.fates)
    }

    pub fn note_fates(&self, change: impl FnOnce(&mut Fates)) {
        change(&mut lock(&self.fates));
    }

    pub fn note_failure(&self, error: &Error) {
        lock(&self.queue).unreported.get_or_insert_with(|| error.clone());
    }

    pub fn take_failure(&self) -> Option<Error> {
        lock(&self.queue).unreported.take()
    }

    /// Resolves all that a shard has taken and will never settle. Any of it may have reached a broker.
    pub fn write_off(&self, reason: &Error) {
        let mut queue = lock(&self.queue);
        queue.generation += 1;
        let taken = std::mem::take(&mut queue.taken);
        drop(queue);
        let reason = reason.in_doubt();
        for table in taken.into_values() {
            self.note_failure(&reason);
            table.conclude(Err(reason.clone()));
        }
    }

    /// Resolves everything, for good.
    pub fn wind_up(&self, reason: &Error) {
        self.close(reason.clone());
        self.write_off(reason);
        let queued = std::mem::take(&mut lock(&self.queue).queued);
        queued.into_iter().for_each(|submission| submission.table.conclude(Err(reason.clone())));
    }
}

#[cfg(test)]
mod tests;
