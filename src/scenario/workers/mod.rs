//! A run on many hosts. They meet through a Kafka topic, and open no port.
//!
//! The coordinator calls, free workers offer, and those that it assigns start their clients. From then on it sends its
//! whole directions twice a second, and each worker answers with its totals. That exchange is also the heartbeat in both
//! directions, and the measure of the worker's clock.

mod channel;
mod clock;
mod fleet;
mod messages;
mod worker;

pub(crate) use channel::{DEFAULT_TOPIC, Venue};
pub(crate) use fleet::{Fleet, WorkerFigures};
pub(crate) use worker::{TIMEOUT_MAX, Worker};
