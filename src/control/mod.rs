//! What decides how fast work may go.

mod breaker;
mod bucket;
pub(crate) mod capacity;
mod feedback;
mod governor;
mod sizing;

pub(crate) use breaker::Breaker;
pub(crate) use bucket::TokenBucket;
pub(crate) use feedback::TICK;
pub(crate) use governor::{BURST, Governor, Pace, RATE_MAX, RateControl, RatePlan};
pub(crate) use sizing::BatchSizer;
