//! Byte-rate quotas, measured as Kafka measures them by default: over eleven samples of a second.
//!
//! Each node counts for itself, and all clients share its count, as they share a user's quota. A client over the quota
//! is answered at once, and its connection is not read from for the throttle time (KIP-219).

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::outbox::{Call, ConnectionId};

const SAMPLE: Duration = Duration::from_secs(1);
const SAMPLES: u32 = 11;

#[derive(Debug)]
struct Sample {
    began_at: Duration,
    last_at: Duration,
    bytes: usize,
}

/// The quota for one direction: Produce or Fetch.
#[derive(Debug, Default)]
pub(super) struct Quota {
    bytes_per_second: Option<f64>,
    /// By node, oldest first.
    samples: BTreeMap<i32, VecDeque<Sample>>,
    /// Until when each connection is muted, for whoever carries the requests to collect.
    pub muted: BTreeMap<ConnectionId, Duration>,
}

impl Quota {
    #[cfg(feature = "testing")]
    pub fn set(&mut self, bytes_per_second: Option<f64>) {
        self.bytes_per_second = bytes_per_second;
        self.samples.clear();
    }

    /// The most that a client with no history may move without being throttled.
    pub fn burst_bytes(&self) -> usize {
        self.bytes_per_second.map_or(usize::MAX, |rate| (rate * (SAMPLE * (SAMPLES - 1)).as_secs_f64()) as usize)
    }

    /// Counts `bytes`, and returns the throttle time in milliseconds.
    pub fn record(&mut self, call: Call, bytes: usize, now: Duration) -> i32 {
        let Some(rate) = self.bytes_per_second else { return 0 };
        let samples = self.samples.entry(call.node).or_default();
        samples.retain(|sample| now - sample.last_at < SAMPLE * SAMPLES);
        match samples.back_mut().filter(|latest| now - latest.began_at < SAMPLE) {
            Some(latest) => {
                latest.last_at = now;
                latest.bytes += bytes;
            }
            None => samples.push_back(Sample { began_at: now, last_at: now, bytes }),
        }
        // A short history counts as if whole samples of silence had come before it.
        let elapsed = now - samples[0].began_at;
        let window = elapsed + SAMPLE * (SAMPLES - 1).saturating_sub(elapsed.div_duration_f64(SAMPLE) as u32);
        let total: usize = samples.iter().map(|sample| sample.bytes).sum();
        let throttle_ms = ((total as f64 / rate - window.as_secs_f64()) * 1e3).round().max(0.0) as i32;
        if throttle_ms > 0 {
            self.muted.insert(call.connection, now + super::millis(throttle_ms));
        }
        throttle_ms
    }

    /// Takes back what was just recorded: a throttled Fetch gets no records.
    pub fn unrecord(&mut self, call: Call, bytes: usize) {
        if let Some(latest) = self.samples.get_mut(&call.node).and_then(VecDeque::back_mut) {
            latest.bytes -= bytes;
        }
    }
}
