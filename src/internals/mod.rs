//! What the project's own benchmarks, tests and fuzz targets need from inside. This is no part of the API, and changes
//! without notice.

pub mod formats;

use std::time::{Duration, Instant};

use crate::admin::Cluster;
use crate::client::request::LATEST;
use crate::config::{Config, Isolation};
use crate::control::TokenBucket;
use crate::driver::{self, Driver, socketless};
use crate::engine::{Layout, Run, jobs};
use crate::error::Result;
use crate::stats::Count;
use crate::time::Time;
use crate::workload::{LoadPlan, Shape};

/// Has one shard on each of `cores` generate `records` standard messages and send them through no socket.
/// Returns how many were acknowledged, and in what time.
pub fn produce_without_sockets(cores: &[usize], records: u64) -> Result<(u64, Duration)> {
    let config = Config::new("127.0.0.1:1")?;
    let plan = LoadPlan { topics: vec![socketless::TOPIC.into()], records: Some(records), ..LoadPlan::default() };
    let job_set = jobs::generators(config.split(cores.len()), vec![plan; cores.len()], Shape::default(), None);
    let layout = Layout { cores: cores.to_vec(), driver: Driver::Socketless, metrics: None };
    let started = Instant::now();
    let run = Run::start(layout, &config, vec![job_set.clone()])?;
    job_set.order(|orders| orders.start = Some(driver::now()));
    run.sleep_until_finished();
    run.failure().map_or(Ok((job_set.count(Count::Acknowledged), started.elapsed())), Err)
}

/// The sum of a topic's end offsets, by the broker's own count.
pub fn offsets_in(config: &Config, topic: &str) -> Result<i64> {
    Ok(Cluster::connect(config)?.topic_offsets(topic, Isolation::Uncommitted, LATEST)?.iter().sum())
}

/// A shard's token bucket.
pub struct Bucket(TokenBucket);

impl Bucket {
    /// One that never spills a token.
    pub fn new(per_second: f64) -> Self {
        Self(TokenBucket::new(Time::default(), per_second, Duration::MAX))
    }

    /// Takes a token, and returns the nanosecond at which it was due.
    #[inline]
    pub fn take(&mut self) -> u64 {
        let due = self.0.next_due();
        self.0.take();
        due.nanos()
    }
}
