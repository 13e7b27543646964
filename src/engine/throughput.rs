//! A job set's rate, without start-up, warm-up and idle tail.

use super::JobSet;
use crate::time::Time;

pub(crate) struct Measured {
    pub seconds: f64,
    pub records_per_second: f64,
    pub bytes_per_second: f64,
}

#[derive(Default)]
pub(super) struct Throughput {
    /// While the warm-up lasts, its end.
    warm_at: Option<Time>,
    warmup_records: u64,
    warmup_bytes: u64,
    busy: Option<Busy>,
    sampled_at: Time,
    sampled_records: u64,
}

/// When the job set was first and last seen to make progress.
#[derive(Clone, Copy)]
struct Busy {
    first: Time,
    last: Time,
}

impl Throughput {
    pub fn new(now: Time) -> Self {
        Self { sampled_at: now, ..Self::default() }
    }

    /// Has the time count from `now`, or from `warm_at` once that has come.
    pub fn begin(&mut self, now: Time, warm_at: Option<Time>) {
        self.busy = Some(Busy { first: now, last: now });
        self.warm_at = warm_at;
    }

    pub fn is_warming_up(&self) -> bool {
        self.warm_at.is_some()
    }

    pub fn sample(&mut self, job_set: &JobSet, now: Time) {
        let records = job_set.records();
        // A router's first records show only when they commit, so its time counts from when it had partitions.
        if self.busy.is_none() && (records > 0 || job_set.is_any_ready()) {
            self.busy = Some(Busy { first: self.sampled_at, last: now });
        }
        if let Some(busy) = self.busy.as_mut().filter(|_| records > self.sampled_records) {
            busy.last = now;
        }
        if self.warm_at.is_some_and(|warm_at| now >= warm_at) && !job_set.is_finished() {
            self.begin(now, None);
            self.warmup_records = records;
            self.warmup_bytes = job_set.count(job_set.meter.bytes);
        }
        self.sampled_at = now;
        self.sampled_records = records;
    }

    /// Counts the time up to the last sample, though there was no record in it.
    pub fn include_tail(&mut self) {
        if let Some(busy) = &mut self.busy {
            busy.last = self.sampled_at;
        }
    }

    pub fn measured(&self, job_set: &JobSet) -> Measured {
        let seconds = self.busy.map_or(0.0, |busy| (busy.last - busy.first).as_secs_f64());
        let per_second = |total: u64| if seconds > 0.0 { total as f64 / seconds } else { 0.0 };
        Measured {
            seconds,
            records_per_second: per_second(job_set.records() - self.warmup_records),
            bytes_per_second: per_second(job_set.count(job_set.meter.bytes) - self.warmup_bytes),
        }
    }
}
