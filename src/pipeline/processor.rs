//! Where business logic goes.

use std::any::Any;
use std::fmt;

use super::provenance::Cause;
use crate::format::Message;

/// A step of a [`Topology`](crate::Topology) with state of its own. Each shard has one, so it needs no lock.
///
/// The output is committed exactly once, but a message may be processed again after a retry or an aborted
/// transaction. Effects outside Kafka should therefore be safe to repeat.
///
/// ```
/// use oms_engine::{Failure, Message, Processor, Verdict};
///
/// /// Sends one message in a hundred to be checked by hand.
/// struct Sampler(u64);
///
/// impl Processor for Sampler {
///     fn process<'a>(&'a mut self, _: &mut Message<'_>) -> Result<Verdict<'a>, Failure> {
///         self.0 += 1;
///         Ok(if self.0 % 100 == 0 { Verdict::Send("orders.review") } else { Verdict::Next })
///     }
/// }
/// ```
pub trait Processor {
    /// Decides what becomes of `message`, and may change it on the way.
    ///
    /// # Errors
    ///
    /// A [`Failure`] has the message retried, or sent to the error topic. A panic counts as a permanent one.
    fn process<'a>(&'a mut self, message: &mut Message<'_>) -> Result<Verdict<'a>, Failure>;

    /// Whether a call may take long. If so, the router looks at a clock between calls, to keep its turns short.
    fn may_block(&self) -> bool {
        true
    }

    /// Is told of changes in this shard's partitions, and of how its transactions end.
    fn on_event(&mut self, event: Event<'_>) {
        let _ = event;
    }
}

/// What has happened on a shard. A step that keeps something in its own memory can follow the input by these.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Messages of this partition will come.
    #[non_exhaustive]
    Assigned {
        /// An input.
        topic: &'a str,
        /// Its partition.
        partition: i32,
    },
    /// No more will. Those that were not committed go to the next owner.
    #[non_exhaustive]
    Revoked {
        /// An input.
        topic: &'a str,
        /// Its partition.
        partition: i32,
    },
    /// All that was made of the messages before `offset` is committed. Later ones may have been seen already.
    #[non_exhaustive]
    Committed {
        /// An input.
        topic: &'a str,
        /// Its partition.
        partition: i32,
        /// The first that is not committed.
        offset: i64,
    },
    /// A transaction has not been confirmed, so every partition is read again from the group's offset. That is the last
    /// `Committed`, unless the transaction did commit and only the answer was lost.
    Aborted,
}

/// What becomes of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict<'a> {
    /// It goes to this topic.
    Send(&'a str),
    /// It goes nowhere, on purpose.
    Drop,
    /// The next step decides. After the last one, it goes to the error topic.
    Next,
}

impl Verdict<'_> {
    /// What the error topic is told of a message that passes the last step.
    pub(super) const NO_ROUTE: &'static str = "no route matches it";
}

/// Why a message could not be processed.
#[derive(Debug, Clone)]
pub struct Failure {
    kind: FailureKind,
    reason: Box<str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum FailureKind {
    Transient,
    /// With what the error topic is told.
    Final(Cause),
}

impl Failure {
    /// Another attempt may succeed. The message is retried, and those behind it wait.
    pub fn transient(reason: impl fmt::Display) -> Self {
        Self { kind: FailureKind::Transient, reason: reason.to_string().into() }
    }

    /// No attempt will succeed. The message goes to the error topic.
    pub fn permanent(reason: impl fmt::Display) -> Self {
        Self::new(Cause::Permanent, reason)
    }

    #[cold]
    pub(super) fn new(cause: Cause, reason: impl fmt::Display) -> Self {
        Self { kind: FailureKind::Final(cause), reason: reason.to_string().into() }
    }

    #[cold]
    pub(crate) fn of_panic(panic: &(dyn Any + Send)) -> Self {
        let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Self::new(Cause::Panic, text.unwrap_or("the processor panicked"))
    }

    /// Whether the message is to be retried.
    pub fn is_transient(&self) -> bool {
        self.kind == FailureKind::Transient
    }

    /// What the error topic is told, if the message goes there over this failure.
    pub(super) fn cause(&self) -> Cause {
        match self.kind {
            FailureKind::Transient => Cause::Exhausted,
            FailureKind::Final(cause) => cause,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.reason)
    }
}

impl std::error::Error for Failure {}

/// A closure as a processor. It is lent a string, in which it can build the name of a topic.
pub(crate) struct Closure<F> {
    decide: F,
    topic: String,
}

impl<F: for<'a> FnMut(&mut Message<'_>, &'a mut String) -> Result<Verdict<'a>, Failure>> Closure<F> {
    pub fn new(topic: &str, decide: F) -> Self {
        Self { decide, topic: topic.to_owned() }
    }
}

impl<F: for<'a> FnMut(&mut Message<'_>, &'a mut String) -> Result<Verdict<'a>, Failure>> Processor for Closure<F> {
    fn process<'a>(&'a mut self, message: &mut Message<'_>) -> Result<Verdict<'a>, Failure> {
        (self.decide)(message, &mut self.topic)
    }
}

/// Processors in a row. The first that decides has the last word.
pub(crate) struct Chain(Vec<Box<dyn Processor>>);

impl Chain {
    /// A single step is called directly.
    pub fn of(steps: Vec<Box<dyn Processor>>) -> Box<dyn Processor> {
        <[_; 1]>::try_from(steps).map_or_else(|steps| Box::new(Self(steps)) as _, |[only]| only)
    }
}

impl Processor for Chain {
    fn process<'a>(&'a mut self, message: &mut Message<'_>) -> Result<Verdict<'a>, Failure> {
        let mut verdicts = self.0.iter_mut().map(|step| step.process(message));
        verdicts.find(|verdict| !matches!(verdict, Ok(Verdict::Next))).unwrap_or(Ok(Verdict::Next))
    }

    fn may_block(&self) -> bool {
        self.0.iter().any(|step| step.may_block())
    }

    fn on_event(&mut self, event: Event<'_>) {
        self.0.iter_mut().for_each(|step| step.on_event(event));
    }
}
