//! Why nothing moves: what waits, where, since when, and the last answer that it got.
//!
//! Warnings, metrics, probes and the errors of runs that give up all read this one list. Whatever can be held up owns a
//! [`Wait`], notes each setback in it, and ends it with the first progress. Dropping a `Wait` ends it too, so the
//! list never names something that is gone.

mod list;
mod reason;
mod wait;
mod warnings;

pub(crate) use list::Waits;
pub(crate) use reason::{Obstacle, RAISE_QUOTA, Reason, Waiting, root_cause};
pub(crate) use wait::Wait;
pub(crate) use warnings::Warnings;
