//! When a connection is a reason to wait: it keeps failing, a reply is late, or the broker has asked for a pause.
//!
//! Such a wait ends with the next reply, or soon after anyone last needed the connection.

use std::time::Duration;

use kafka_protocol::messages::ApiKey;

use super::{CHECK_BROKER, Connection, State};
use crate::client::Context;
use crate::client::network::{Lane, awaits_other_members};
use crate::client::waits::{Obstacle, RAISE_QUOTA, Reason};
use crate::time::Time;
use crate::tls::NAME_A_CERTIFICATE;

/// A healthy broker is never this slow, so in ordinary operation no wait is noted.
const LATE_AFTER: Duration = Duration::from_secs(2);

impl Connection {
    /// Whether no other broker can stand in. What any broker answers is asked of another after a failure, and whoever
    /// asks has a wait for when none does.
    pub(super) fn is_irreplaceable(&self) -> bool {
        let sent = self.exchanges.iter().map(|exchange| exchange.header.api);
        let mut apis = sent.chain(self.deferred.iter().map(|request| request.api));
        self.lane != Lane::Control || apis.any(|api| api == ApiKey::ListOffsets)
    }

    pub(super) fn note_failure(&mut self, is_irreplaceable: bool, obstacle: &Obstacle, context: &mut Context) {
        self.failed_at = context.clock.now();
        if is_irreplaceable {
            self.note(self.failed_at, Reason::Broker, obstacle.clone(), context);
        } else {
            self.wait.end();
        }
    }

    /// At the end of a turn in which the connection was looked at.
    #[inline]
    pub(super) fn update_wait(&mut self, context: &mut Context) {
        let now = context.clock.now();
        if now < self.throttled_until {
            context.clock.wake_at(self.throttled_until);
            return self.note_throttle(context);
        }
        let allowance = self.exchanges.front().and_then(|oldest| self.allowance(oldest.header.api));
        if let Some((since, allowance)) = self.waiting_since.zip(allowance)
            && self.awaits_reply()
            && !self.is_starved()
        {
            let due = since.max(self.throttled_until) + allowance;
            if context.clock.reached(due + LATE_AFTER) {
                return self.note_lateness(due, context);
            }
        }
        if self.wait.is_waiting() {
            let is_opening = matches!(self.state, State::Wanted | State::Negotiating { .. });
            let will_know_soon = is_opening || allowance.is_some_and(|allowance| allowance < LATE_AFTER);
            // Whoever still needs it asks again after a backoff.
            let asked_again_by = self.failed_at + self.config.backoff_max.mul_f64(1.5);
            self.wait.keep_until(if will_know_soon { Time::NEVER } else { asked_again_by });
        }
    }

    /// How long a healthy broker may keep a request of `api` unanswered. `None` if there is no telling.
    fn allowance(&self, api: ApiKey) -> Option<Duration> {
        match api {
            ApiKey::Fetch => Some(self.config.fetch_wait_max),
            _ if awaits_other_members(api) => None,
            _ => Some(Duration::ZERO),
        }
    }

    #[cold]
    fn note_lateness(&mut self, due: Time, context: &mut Context) {
        let obstacle = Obstacle::new(format_args!("no reply to {:?}", self.exchanges[0].header.api), CHECK_BROKER);
        self.note(due, Reason::Broker, self.with_likely_cause(obstacle), context);
    }

    /// Older brokers send no readable alert when they miss a client certificate. They hang up, or fall silent.
    pub(super) fn with_likely_cause(&self, obstacle: Obstacle) -> Obstacle {
        if !self.lacks_certificate || self.versions().is_some() {
            return obstacle;
        }
        let answer = format_args!("it wants a client certificate, and none is set: {}", obstacle.answer);
        Obstacle::new(answer, NAME_A_CERTIFICATE)
    }

    fn note_throttle(&mut self, context: &mut Context) {
        let pause = self.throttled_until - self.throttled_at;
        if pause < LATE_AFTER {
            return;
        }
        let answer = format_args!("it asked for a pause of {}s", pause.as_secs());
        let obstacle = Obstacle::new(answer, RAISE_QUOTA);
        self.note(self.throttled_at, Reason::Quota, obstacle, context);
    }

    fn note(&mut self, since: Time, reason: Reason, obstacle: Obstacle, context: &mut Context) {
        self.wait.note_since(since, context, reason, format_args!("broker {}", self.address), obstacle);
    }
}
