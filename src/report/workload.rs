//! The work that a run was given, defaults included, as named values.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::html::plain;
use crate::control::RatePlan;
use crate::workload::{LoadPlan, Shape};

#[derive(Serialize, Clone, Default)]
#[serde(transparent)]
pub(crate) struct Workload {
    fields: BTreeMap<&'static str, Value>,
    /// From the start until no more records are due, if that is known beforehand.
    #[serde(skip)]
    pub(super) length: Option<Duration>,
}

impl Workload {
    /// How much the shards' `plans` send together, and how fast.
    pub fn of_load(plans: &[LoadPlan], rate: Option<&RatePlan>) -> Self {
        let Some(first) = plans.first() else { return Self::default() };
        Self { length: first.duration.map(|duration| duration.saturating_add(first.warmup)), ..Self::default() }
            .with("records", plans.iter().map(|plan| plan.records).sum::<Option<u64>>())
            .with("duration_seconds", first.duration.map(|duration| duration.as_secs_f64()))
            .with("warmup_seconds", first.warmup.as_secs_f64())
            .with("transactional", first.transactional_id.is_some())
            .with("rate_control", rate.map(|rate| rate.control))
            .with("target_per_second", rate.map(|rate| rate.start))
    }

    /// Adds what generated records look like.
    pub fn with_shape(self, shape: &Shape) -> Self {
        let is_random = shape.payloads.is_none() && shape.template.is_none();
        self.with("content_bytes_mean", shape.template.is_none().then(|| shape.mean_content_bytes()))
            .with("content_bytes_min", is_random.then_some(shape.content_bytes.start()))
            .with("content_bytes_max", is_random.then_some(shape.content_bytes.end()))
            .with("compressible_percent", is_random.then_some(shape.compressible_percent))
            // As text, since readers of JSON round numbers of this size.
            .with("seed", shape.seed.to_string())
    }

    /// Sets a field. `None` leaves it out.
    pub fn with(mut self, name: &'static str, value: impl Serialize) -> Self {
        match serde_json::to_value(value).expect("a report has only strings for keys") {
            Value::Null => self.fields.remove(name),
            value => self.fields.insert(name, value),
        };
        self
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    pub(super) fn lines(&self) -> impl ExactSizeIterator<Item = String> {
        self.fields.iter().map(|(name, value)| format!("{name}: {}", plain(value)))
    }
}
