//! Threads for calls that block. They are not pinned, and all shards share them.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::task::{Context, Poll, Waker};

use super::lock;
use crate::driver::host_error;
use crate::error::Result;
use crate::pipeline::Failure;

/// Its threads end when it is dropped, each after its call. They are not waited for, since a call may hang.
pub(crate) struct CallPool {
    shared: Arc<Shared>,
    threads: usize,
}

#[derive(Default)]
struct Shared {
    /// `None` once the pool is gone.
    queue: Mutex<Option<VecDeque<Job>>>,
    news: Condvar,
}

struct Job {
    /// Dead once no one waits for the result.
    wanted: Weak<dyn Send + Sync>,
    run: Box<dyn FnOnce() + Send>,
}

pub(crate) struct PoolCall<T>(Arc<Mutex<Outcome<T>>>);

struct Outcome<T> {
    has_begun: bool,
    result: Option<Result<T, Failure>>,
    waker: Option<Waker>,
}

impl CallPool {
    /// Call on a thread that is not pinned: new threads inherit that.
    pub fn start(threads: usize) -> Result<Self> {
        let pool = Self {
            shared: Arc::new(Shared { queue: Mutex::new(Some(VecDeque::new())), ..Shared::default() }),
            threads,
        };
        for _ in 0..threads {
            let shared = pool.shared.clone();
            let thread = std::thread::Builder::new().name("oms-call".into()).spawn(move || shared.serve());
            thread.map_err(|error| host_error("start a thread", error))?;
        }
        Ok(pool)
    }

    /// Dropping the future cancels the call, unless that has begun.
    pub fn run<T, W>(&self, work: W) -> PoolCall<T>
    where
        T: Send + 'static,
        W: FnOnce() -> Result<T, Failure> + Send + 'static,
    {
        let outcome = Arc::new(Mutex::new(Outcome { has_begun: false, result: None, waker: None }));
        let wanted = Arc::downgrade(&outcome);
        let destination = wanted.clone();
        let run = Box::new(move || {
            destination.upgrade().iter().for_each(|outcome| lock(outcome).has_begun = true);
            let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Failure::of_panic(&*panic)));
            let waker = destination.upgrade().and_then(|outcome| {
                let mut outcome = lock(&outcome);
                outcome.result = Some(result);
                outcome.waker.take()
            });
            waker.into_iter().for_each(Waker::wake);
        });
        if let Some(queue) = &mut *lock(&self.shared.queue) {
            // While every thread hangs, calls that are given up stay in the queue.
            if queue.len() > 4 * self.threads && queue.len() == queue.capacity() {
                queue.retain(|job| job.wanted.strong_count() > 0);
            }
            queue.push_back(Job { wanted, run });
        }
        self.shared.news.notify_one();
        PoolCall(outcome)
    }
}

impl<T> PoolCall<T> {
    pub fn has_begun(&self) -> bool {
        lock(&self.0).has_begun
    }
}

impl<T> Future for PoolCall<T> {
    type Output = Result<T, Failure>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let mut outcome = lock(&self.0);
        outcome.waker = Some(task.waker().clone());
        outcome.result.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for CallPool {
    fn drop(&mut self) {
        lock(&self.shared.queue).take();
        self.shared.news.notify_all();
    }
}

impl Shared {
    fn serve(&self) {
        loop {
            let is_idle = |queue: &mut Option<VecDeque<Job>>| queue.as_ref().is_some_and(VecDeque::is_empty);
            let mut queue = self.news.wait_while(lock(&self.queue), is_idle).unwrap_or_else(PoisonError::into_inner);
            let Some(job) = queue.as_mut().and_then(VecDeque::pop_front) else { return };
            drop(queue);
            if job.wanted.strong_count() > 0 {
                (job.run)();
            }
        }
    }
}
