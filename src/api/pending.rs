//! Results that a shard has yet to give. They need no runtime: a `Waker` is all that they know of one.

use std::fmt;
use std::num::NonZeroU16;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::engine::lock;
use crate::error::{Error, Result};

/// Where a record was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The record's partition.
    pub partition: i32,
    /// Its offset. A broker that already had a record which was sent again may not say.
    pub offset: Option<i64>,
}

/// What becomes of one record. Await it on any runtime, or [`wait`](Self::wait) for it.
///
/// It always resolves. After an error the record is not in the topic, unless the error
/// [is in doubt](crate::Error::is_in_doubt). Dropping it does not hold the record back.
#[derive(Debug)]
pub struct Delivery(pub(super) Ticket);

impl Delivery {
    /// Blocks this thread until the record's fate is known.
    pub fn wait(self) -> Result<Receipt> {
        block_on(self)
    }
}

impl Future for Delivery {
    type Output = Result<Receipt>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll(context.waker())
    }
}

/// The end of something that is already under way. Await it on any runtime, or [`wait`](Self::wait) for it.
#[derive(Debug)]
#[must_use = "it has begun, and only this tells whether it succeeds"]
pub struct Completion {
    tickets: Vec<Ticket>,
    result: Result<()>,
}

impl Completion {
    /// Ends when all have, with the error of the last of them that failed. Each was [issued](ResultTable::issue) by itself.
    pub(super) fn of(tickets: impl IntoIterator<Item = Ticket>) -> Self {
        Self { tickets: tickets.into_iter().collect(), result: Ok(()) }
    }

    /// Blocks this thread until it has ended.
    pub fn wait(self) -> Result<()> {
        block_on(self)
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        while let Some(ticket) = self.tickets.last() {
            let result = ready!(ticket.poll(context.waker()));
            self.result = self.result.clone().and(result.map(drop));
            self.tickets.pop().into_iter().for_each(Ticket::give_back);
        }
        Poll::Ready(self.result.clone())
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        self.tickets.drain(..).for_each(Ticket::give_back);
    }
}

/// The results of many tickets behind one lock, so that a record costs no allocation of its own.
///
/// A result table is never used again, so a ticket may be kept for any length of time.
#[derive(Clone, Default)]
pub(super) struct ResultTable(Arc<Mutex<Results>>);

#[derive(Default)]
struct Results {
    runs: Vec<SettledRun>,
    /// By ticket: which of `runs` it is in, counting from 1. It is as long as the settled tickets need.
    run_numbers: Vec<Option<NonZeroU16>>,
    /// By ticket. It is as long as the tickets that were polled need.
    wakers: Vec<Option<Waker>>,
    /// Numbers to issue again. A router's result table lives as long as it does, and may be asked for any number of tickets.
    given_back: Vec<usize>,
    /// The result of every ticket, past or future, that is in no run.
    rest: Option<Result<Receipt>>,
}

/// Records in a row that have one fate: they failed for one reason, or have one offset after another.
pub(super) struct SettledRun {
    /// The number of the first one's ticket.
    pub first: usize,
    pub records: usize,
    /// Of the first.
    pub result: Result<Receipt>,
}

/// Gives out the tickets of one result table for one thread. Tickets count their references here, and not in the result table, so
/// that threads do not fight over one counter.
pub(super) struct Issuer(Arc<CachePadded<ResultTable>>);

pub(super) struct Ticket {
    table: Arc<CachePadded<ResultTable>>,
    number: usize,
}

impl ResultTable {
    /// A ticket of its own, for a result table that is [concluded](Self::conclude) as a whole.
    pub fn issue(&self) -> Ticket {
        let mut results = lock(&self.0);
        let number = results.given_back.pop().unwrap_or(results.wakers.len());
        if number == results.wakers.len() {
            results.wakers.push(None);
        }
        self.issuer().ticket(number)
    }

    /// For a result table whose tickets the caller numbers. There may be up to 65,535.
    pub fn issuer(&self) -> Issuer {
        Issuer(Arc::new(self.clone().into()))
    }

    /// Gives tickets their results. A run may be settled in parts, in order, which all name its first ticket: that
    /// is how the halves of a split batch come back.
    pub fn settle(&self, runs: impl IntoIterator<Item = SettledRun>) {
        let mut guard = lock(&self.0);
        let results = &mut *guard;
        if results.rest.is_some() {
            return;
        }
        let mut wakers = Vec::new();
        for mut run in runs {
            while let Some(part) = results.run_of(run.first) {
                run.first = part.first + part.records;
            }
            let tickets = run.first..run.first + run.records;
            results.runs.push(run);
            if results.run_numbers.len() < tickets.end {
                results.run_numbers.resize(tickets.end.next_power_of_two(), None);
            }
            results.run_numbers[tickets.clone()].fill(NonZeroU16::new(results.runs.len() as u16));
            if let Some(polled) = results.wakers.get_mut(tickets.start..) {
                wakers.extend(polled.iter_mut().take(tickets.len()).filter_map(Option::take));
            }
        }
        drop(guard);
        wake_all(wakers);
    }

    /// Settles all that are left. Only the first call counts. Only a [`Completion`] may be told of success.
    pub fn conclude(&self, result: Result<()>) {
        let mut results = lock(&self.0);
        results.rest.get_or_insert(result.map(|()| Receipt { partition: -1, offset: None }));
        let wakers: Vec<_> = results.wakers.iter_mut().filter_map(Option::take).collect();
        drop(results);
        wake_all(wakers);
    }
}

impl Results {
    fn run_of(&self, ticket: usize) -> Option<&SettledRun> {
        let number = (*self.run_numbers.get(ticket)?)?;
        Some(&self.runs[usize::from(number.get()) - 1])
    }

    fn result_of(&self, ticket: usize) -> Option<Result<Receipt>> {
        let Some(run) = self.run_of(ticket) else { return self.rest.clone() };
        let position = (ticket - run.first) as i64;
        Some(run.result.clone().map(|first| Receipt { offset: first.offset.map(|offset| offset + position), ..first }))
    }
}

impl Issuer {
    #[inline]
    pub fn ticket(&self, number: usize) -> Ticket {
        Ticket { table: self.0.clone(), number }
    }
}

impl Ticket {
    /// One that has its result already.
    pub fn failed(reason: Error) -> Self {
        let table = ResultTable::default();
        table.conclude(Err(reason));
        table.issue()
    }

    fn give_back(self) {
        let mut results = lock(&self.table.0);
        let waker = results.wakers[self.number].take();
        results.given_back.push(self.number);
        // Dropping a waker runs the user's code.
        drop(results);
        drop(waker);
    }

    fn poll(&self, waker: &Waker) -> Poll<Result<Receipt>> {
        let mut results = lock(&self.table.0);
        if let Some(result) = results.result_of(self.number) {
            return Poll::Ready(result);
        }
        if results.wakers.len() <= self.number {
            results.wakers.resize(self.number + 1, None);
        }
        results.wakers[self.number].get_or_insert_with(|| waker.clone()).clone_from(waker);
        Poll::Pending
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("..")
    }
}

/// Wakers are the user's code, so no lock may be held, and one that panics must not keep the others asleep.
pub(super) fn wake_all(wakers: impl IntoIterator<Item = Waker>) {
    // The panic hook has told of it.
    wakers.into_iter().for_each(|waker| drop(catch_unwind(AssertUnwindSafe(|| waker.wake()))));
}

pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    block_for(Duration::MAX, future).expect("there is no deadline")
}

/// `None` if `timeout` passes first.
pub(crate) fn block_for<T>(timeout: Duration, future: impl Future<Output = T>) -> Option<T> {
    struct Sleeper(Thread);

    impl Wake for Sleeper {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    fn this_thread() -> Waker {
        Arc::new(Sleeper(thread::current())).into()
    }

    thread_local!(static WAKER: Waker = this_thread());
    // A handle that is itself in a thread-local may be dropped after this one.
    let waker = WAKER.try_with(Waker::clone).unwrap_or_else(|_| this_thread());
    let mut future = pin!(future);
    let mut began = None;
    loop {
        if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(result);
        }
        thread::park_timeout(timeout.checked_sub(began.get_or_insert_with(Instant::now).elapsed())?);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn completions_that_are_given_up_on_leave_nothing_behind_and_take_no_ones_place() {
        let table = ResultTable::default();
        let kept = Completion::of([table.issue()]);
        for _ in 0..1_000 {
            assert!(block_for(Duration::ZERO, Completion::of([table.issue()])).is_none());
        }
        assert_eq!(lock(&table.0).wakers.len(), 2);
        assert!(lock(&table.0).wakers.iter().all(Option::is_none));
        table.conclude(Ok(()));
        kept.wait().unwrap();
    }
}
