//! The routers' processor, the rules of their outputs, and where each record may therefore end up.

use crate::format::Message;
use crate::pipeline::{Failure, PriorityRoutes, Processor, Verdict};
use crate::sim::checker::{Route, Stored};
use crate::sim::jobs::{INPUT, OUTPUTS};
use crate::time::Time;

pub(super) const HIGH: &str = OUTPUTS[0];
pub(super) const NORMAL: &str = OUTPUTS[1];
pub(super) const LOW: &str = OUTPUTS[2];
pub(super) const ERRORS: &str = OUTPUTS[3];
/// An output that routers learn of only from their processor.
pub(super) const COMPUTED: &str = "in.computed";
pub(super) const INTERNAL: &str = "__consumer_offsets";

/// Types of message that do not go by their priority.
const ALWAYS_FAILS: u8 = 20;
const FAILS_AT_TIMES: u8 = 19;
const TO_COMPUTED: u8 = 18;
const TO_INTERNAL: u8 = 17;

const TIMESTAMP_BOUNDS: &str = "message.timestamp.before.max.ms=3600000 message.timestamp.after.max.ms=3600000";
/// A value of this length leaves room under the limit of [`LOW`] for the key, the headers and the batch's own bytes.
const SMALL_VALUE_BYTES: usize = 550;

pub(super) struct Moody {
    routes: PriorityRoutes,
    random: fastrand::Rng,
}

impl Moody {
    pub fn new(random: fastrand::Rng) -> Self {
        Self { routes: PriorityRoutes::new(INPUT), random }
    }
}

impl Processor for Moody {
    fn process<'a>(&'a mut self, message: &mut Message<'_>) -> Result<Verdict<'a>, Failure> {
        match message.header().unwrap().kind {
            ALWAYS_FAILS => Err(Failure::permanent("poison")),
            FAILS_AT_TIMES if self.random.bool() => Err(Failure::transient("flaky")),
            TO_COMPUTED => Ok(Verdict::Send(COMPUTED)),
            TO_INTERNAL => Ok(Verdict::Send(INTERNAL)),
            _ => self.routes.process(message),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct TopicRules {
    high_is_compacted: bool,
    normal_bounds_timestamps: bool,
    low_limits_size: bool,
    errors_bounds_timestamps: bool,
}

impl TopicRules {
    pub fn draw(random: &mut fastrand::Rng) -> Self {
        if random.u8(..3) > 0 {
            return Self::default();
        }
        Self {
            high_is_compacted: random.bool(),
            normal_bounds_timestamps: random.bool(),
            low_limits_size: random.bool(),
            errors_bounds_timestamps: random.bool(),
        }
    }

    pub fn settings_of(&self, topic: &str) -> &'static str {
        match topic {
            HIGH if self.high_is_compacted => "cleanup.policy=compact",
            NORMAL if self.normal_bounds_timestamps => TIMESTAMP_BOUNDS,
            LOW if self.low_limits_size => "max.message.bytes=700",
            ERRORS if self.errors_bounds_timestamps => TIMESTAMP_BOUNDS,
            _ => "",
        }
    }

    /// Where `input` may be. Its own topic is always allowed, since the broker keeps out what breaks a rule.
    pub fn allowed_routes(&self, input: &Stored, now: Time, was_computed_deleted: bool) -> Vec<Route> {
        // A run lasts minutes, and records are dated within seconds of it or hours away.
        let is_far = input.timestamp_ms.abs_diff(now.millis()) > 3_600_000;
        let may_be_redated = is_far && self.errors_bounds_timestamps;
        let error = |cause| Route { topic: ERRORS, cause: Some(cause), may_be_redated };
        let Some(value @ &[_, kind, priority @ 1..=10, ..]) = input.value.as_deref() else {
            return vec![error("undecodable")];
        };
        let topic = match (kind, priority) {
            (ALWAYS_FAILS, _) => return vec![error("permanent")],
            (TO_INTERNAL, _) => return vec![error("unroutable")],
            (TO_COMPUTED, _) => COMPUTED,
            (_, ..=3) => LOW,
            (_, 4..=7) => NORMAL,
            (_, 8..) => HIGH,
        };
        let is_refused = match topic {
            HIGH => self.high_is_compacted && input.key.is_none(),
            NORMAL => self.normal_bounds_timestamps && is_far,
            LOW => self.low_limits_size && value.len() > SMALL_VALUE_BYTES,
            _ => false,
        };
        let mut routes = vec![Route::to(topic)];
        routes.extend(is_refused.then(|| error("refused")));
        routes.extend((kind == FAILS_AT_TIMES).then(|| error("exhausted")));
        routes.extend((topic == COMPUTED && was_computed_deleted).then(|| error("unroutable")));
        routes
    }
}
