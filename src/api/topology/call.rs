//! A step that calls something slow, for many messages at once.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::Duration;

use crate::engine::{CallPool, PoolCall};
use crate::error::{Error, Result};
use crate::format::Message;
use crate::pipeline::{CallLimits, Calls, Context, Failure, Work};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const THREADS_MAX: usize = 10_000;

/// Where a topology is about to run.
pub(crate) struct Setup {
    pub shards: usize,
    /// Without, a call that blocks is made where it is polled.
    pub has_threads: bool,
}

/// Makes one for a shard, on that shard's thread.
pub(super) type Maker<T> = Arc<dyn Fn() -> T + Send + Sync>;
/// Starts what all shards share.
pub(super) type Preparer<T> = Arc<dyn Fn(&Setup) -> Result<Maker<T>> + Send + Sync>;
/// It also gets the call's concurrency.
type FuturesPreparer<T> = Arc<dyn Fn(&Setup, usize) -> Result<Maker<Box<dyn Futures<T>>>> + Send + Sync>;
type Then<T> = Box<dyn FnMut(&mut Message<'_>, &T, &mut Context<'_>) -> Result<(), Failure>>;

/// A call to something slow, such as a service or a database, that gives a `T`. See [`Topology::call`](crate::Topology::call).
///
/// Calls for different keys are under way together, and those for one key one at a time, in order. Messages without a
/// key wait for none. What follows from the calls is committed exactly once, in each partition's order. **A call itself
/// may be repeated**, after a retry, an abort or a crash, so it must be safe to.
///
/// ```no_run
/// use std::time::Duration;
/// use oms_engine::{Call, Failure, Topology};
/// # async fn look_up_risk(_: String) -> std::io::Result<u8> { Ok(0) }
///
/// let risk = Call::future(|order| {
///     let id = order.id().to_owned();
///     async move { look_up_risk(id).await.map_err(Failure::transient) }
/// })
/// .timeout(Duration::from_secs(2))
/// .rate_limit(500.0)
/// .then(|order, risk, _| {
///     order.set_kafka_header("risk", risk.to_string());
///     Ok(())
/// });
/// let topology = Topology::source("orders", "scorers").call(risk).sink("orders.scored");
/// ```
#[must_use]
pub struct Call<T> {
    futures: FuturesPreparer<T>,
    then: Maker<Then<T>>,
    timeout: Duration,
    concurrency: Option<usize>,
    per_second: Option<f64>,
}

impl<T: 'static> Call<T> {
    /// `start` gives a future for each message. That is polled on the shard's thread, so it must not block.
    ///
    /// It may belong to any runtime or to none. Tokio's timers and sockets need their runtime to be
    /// [entered](crate::Topology::on_shard_start) there. Dropping the future is how a call is given up.
    pub fn future<F>(start: impl FnMut(&Message<'_>) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<T, Failure>> + 'static,
    {
        Self::of(Arc::new(move |_, _| Ok(futures_of(start.clone(), |_| true))))
    }

    /// `start` gives a closure for each message. That runs on one of `threads`, which all shards share.
    ///
    /// A call that has begun cannot be stopped. If it is given up, it keeps its thread until it returns, and the next
    /// call for its key may overlap it. The timeout counts from when a call has its thread.
    pub fn blocking<W>(threads: usize, start: impl FnMut(&Message<'_>) -> W + Clone + Send + Sync + 'static) -> Self
    where
        W: FnOnce() -> Result<T, Failure> + Send + 'static,
        T: Send,
    {
        let call = Self::of(Arc::new(move |setup, concurrency| {
            if !(1..=THREADS_MAX).contains(&threads) {
                return Err(Error::config(format_args!("a call cannot have {threads} threads"), "Give it 1 to 10,000"));
            }
            let mut start = start.clone();
            if !setup.has_threads {
                return Ok(futures_of(move |message| std::future::ready(start(message)()), |_| true));
            }
            // The window no longer counts a call that it has given up, but the pool does.
            let pool = Arc::new(CallPool::start(threads.min(concurrency))?);
            Ok(futures_of(move |message| pool.run(start(message)), PoolCall::has_begun))
        }));
        // As many again wait in the pool's queue, so that no thread waits for a turn.
        call.concurrency(threads.saturating_mul(2))
    }

    fn of(futures: FuturesPreparer<T>) -> Self {
        let then: Maker<Then<T>> = Arc::new(|| Box::new(|_, _, _| Ok(())));
        Self { futures, then, timeout: DEFAULT_TIMEOUT, concurrency: None, per_second: None }
    }

    /// Acts on the result, as the first of the steps that follow the call. If those are run again, it gets the same result.
    pub fn then(
        self,
        act: impl FnMut(&mut Message<'_>, &T, &mut Context<'_>) -> Result<(), Failure> + Clone + Send + Sync + 'static,
    ) -> Self {
        Self { then: Arc::new(move || Box::new(act.clone())), ..self }
    }

    /// A call that takes longer is given up, as a [transient failure](Failure::transient). The default is 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How many calls this process has under way at most. Each shard has an equal part, and at least one. By default only
    /// `window.records` limits futures.
    pub fn concurrency(self, calls: usize) -> Self {
        Self { concurrency: Some(calls), ..self }
    }

    /// How many calls this process starts in a second at most, retries included. Each shard has an equal part.
    pub fn rate_limit(self, per_second: f64) -> Self {
        Self { per_second: Some(per_second), ..self }
    }

    pub(super) fn into_preparer(self) -> Preparer<Work> {
        Arc::new(move |setup| {
            if self.timeout.is_zero()
                || self.concurrency == Some(0)
                || self.per_second.is_some_and(|rate| rate.is_nan() || rate <= 0.0)
            {
                return Err(Error::config("a call's timeout, concurrency or rate limit is not above zero", "Raise it"));
            }
            let limits = CallLimits {
                timeout: self.timeout,
                concurrency: self.concurrency.map_or(usize::MAX, |calls| (calls / setup.shards).max(1)),
                per_second: self.per_second.map(|rate| rate.min(1e9) / setup.shards as f64),
            };
            let futures = (self.futures)(setup, self.concurrency.unwrap_or(usize::MAX))?;
            let then = self.then.clone();
            Ok(Arc::new(move || {
                Work::Call(Box::new(Results { futures: futures(), then: then(), by_slot: Vec::new() }), limits)
            }))
        })
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Call").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

/// The futures of one shard, by slot.
trait Futures<T> {
    fn start(&mut self, slot: usize, message: &Message<'_>);
    fn has_begun(&self, slot: usize) -> bool;
    fn poll(&mut self, slot: usize, task: &mut task::Context<'_>) -> Poll<Result<T, Failure>>;
    fn clear(&mut self, slot: usize);
}

fn futures_of<T, F>(
    start: impl FnMut(&Message<'_>) -> F + Clone + Send + Sync + 'static,
    has_begun: fn(&F) -> bool,
) -> Maker<Box<dyn Futures<T>>>
where
    F: Future<Output = Result<T, Failure>> + 'static,
{
    Arc::new(move || Box::new(Pinned { start: start.clone(), has_begun, by_slot: Vec::new() }))
}

/// Each slot's box is used again, so a call costs no allocation but its own.
struct Pinned<S, F> {
    start: S,
    has_begun: fn(&F) -> bool,
    by_slot: Vec<Pin<Box<Option<F>>>>,
}

impl<T, S: FnMut(&Message<'_>) -> F, F: Future<Output = Result<T, Failure>>> Futures<T> for Pinned<S, F> {
    fn start(&mut self, slot: usize, message: &Message<'_>) {
        if self.by_slot.len() <= slot {
            self.by_slot.resize_with(slot + 1, || Box::pin(None));
        }
        self.by_slot[slot].set(Some((self.start)(message)));
    }

    fn has_begun(&self, slot: usize) -> bool {
        Option::as_ref(&self.by_slot[slot]).is_none_or(self.has_begun)
    }

    fn poll(&mut self, slot: usize, task: &mut task::Context<'_>) -> Poll<Result<T, Failure>> {
        self.by_slot[slot].as_mut().as_pin_mut().expect("it has been started").poll(task)
    }

    fn clear(&mut self, slot: usize) {
        self.by_slot.get_mut(slot).into_iter().for_each(|future| future.set(None));
    }
}

struct Results<T> {
    futures: Box<dyn Futures<T>>,
    then: Then<T>,
    by_slot: Vec<Option<T>>,
}

impl<T> Calls for Results<T> {
    fn start(&mut self, slot: usize, message: &Message<'_>) {
        if self.by_slot.len() <= slot {
            self.by_slot.resize_with(slot + 1, || None);
        }
        self.futures.start(slot, message);
    }

    fn has_begun(&self, slot: usize) -> bool {
        self.futures.has_begun(slot)
    }

    fn poll(&mut self, slot: usize, task: &mut task::Context<'_>) -> Poll<Result<(), Failure>> {
        let result = ready!(self.futures.poll(slot, task));
        self.futures.clear(slot);
        Poll::Ready(result.map(|value| self.by_slot[slot] = Some(value)))
    }

    fn finish(&mut self, slot: usize, message: &mut Message<'_>, context: &mut Context<'_>) -> Result<(), Failure> {
        (self.then)(message, self.by_slot[slot].as_ref().expect("its call has succeeded"), context)
    }

    fn clear(&mut self, slot: usize) {
        self.futures.clear(slot);
        self.by_slot.get_mut(slot).map(Option::take);
    }
}
