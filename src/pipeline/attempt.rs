//! One attempt at a record, however the steps are run: guarding it, and what a failure leads to.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::outlet::Letter;
use super::plan::{Probation, Spot};
use super::processor::Failure;
use super::provenance::Cause;
use crate::client::waits::{Obstacle, Reason, Wait};
use crate::client::{Backoff, Client};
use crate::control::Breaker;
use crate::error::Printable;
use crate::stats::Count;

/// Runs the user's code for the record at `spot`. A panic is a failure, and so is a record that has hung it before.
#[inline]
pub(super) fn guard<T>(
    probation: Option<&Probation>,
    spot: Spot,
    attempts: &mut u32,
    work: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    if let Some(probation) = probation {
        if probation.condemned.contains(&spot) {
            *attempts = 2;
            return Err(Failure::new(Cause::Stalled, "the processor did not return"));
        }
        (probation.note)(Some(spot));
    }
    // A processor that has panicked may be left in any state. That is its own affair: ours is not touched.
    let result = catch_unwind(AssertUnwindSafe(work));
    probation.inspect(|probation| (probation.note)(None));
    result.unwrap_or_else(|panic| Err(Failure::of_panic(&*panic)))
}

#[inline]
pub(super) fn note_success(breaker: &mut Breaker) {
    if !breaker.is_closed() {
        tracing::info!("the processor works again; the circuit breaker is closed");
    }
    breaker.succeeded();
}

/// Only a transient failure says anything about the processor's health. The others are about the record.
pub(super) fn note_failure(client: &mut Client, breaker: &mut Breaker, failure: &Failure) {
    if failure.is_transient() && breaker.failed(client.now()) {
        client.context.stats[Count::BreakerTrips] += 1;
        tracing::warn!(
            "the processor keeps failing ({}); the circuit breaker is open",
            Printable(&failure.to_string())
        );
    }
}

/// How often a record has been tried, and when it is next.
#[derive(Default)]
pub(super) struct Attempts {
    pub made: u32,
    pub backoff: Backoff,
}

impl Attempts {
    /// Gives `None` if the record is to be tried again after its backoff.
    pub fn fail(
        &mut self,
        client: &mut Client,
        max: u32,
        wait: &mut Wait,
        spot: Spot,
        failure: Failure,
    ) -> Option<Letter> {
        if !failure.is_transient() || self.made >= max {
            return Some(Letter::new(failure.cause(), failure));
        }
        client.context.stats[Count::ProcessorRetries] += 1;
        self.backoff.fail(&mut client.context);
        let place = format_args!("offset {} of {}", spot.1, client.metadata.label(spot.0));
        let obstacle = Obstacle::new(format_args!("{failure:.500}"), "Check what the processor depends on");
        wait.note(&mut client.context, Reason::Processor, place, obstacle);
        None
    }
}
