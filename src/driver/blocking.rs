//! Drives a client on the caller's thread until a step has its result.

use std::time::Duration;

use super::{Blocking, Machine};
use crate::client::Client;
use crate::client::network::Network;
use crate::error::Result;
use crate::time::Time;

/// A step may watch for things that book no turn, such as a signal.
const TURN_INTERVAL_MAX: Duration = Duration::from_millis(100);

struct StepRunner<'a, T, F> {
    client: &'a mut Client,
    step: F,
    result: Option<Result<T>>,
}

impl<T, F: FnMut(&mut Client) -> Result<Option<T>>> Machine for StepRunner<'_, T, F> {
    fn network(&mut self) -> &mut Network {
        &mut self.client.network
    }

    fn turn(&mut self, now: Time) -> Option<Time> {
        self.result = self.client.begin_turn(now).and_then(|()| (self.step)(self.client)).transpose();
        self.result.is_none().then(|| self.client.end_turn().min(now + TURN_INTERVAL_MAX))
    }
}

impl Blocking {
    /// Calls `step` once per turn of `client`, until it has a result.
    pub fn run_until<T>(
        &mut self,
        client: &mut Client,
        step: impl FnMut(&mut Client) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut runner = StepRunner { client, step, result: None };
        self.run(&mut runner)?;
        runner.result.expect("a runner ends only with a result")
    }
}
