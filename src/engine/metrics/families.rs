//! The metrics, built from the job sets' totals at each scrape. Their names are part of the product's promise.

use hdrhistogram::Histogram;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use prometheus::proto::{self, Bucket, LabelPair, Metric, MetricFamily, MetricType};

use super::Subject;
use crate::client::waits::Reason;
use crate::driver;
use crate::stats::{Count, Gauge, Span, Stats};

const COUNTERS: &[(&str, Count, &str)] = &[
    ("records_submitted", Count::Submitted, "Records that a load has put into batches."),
    ("records_acknowledged", Count::Acknowledged, "Records that the brokers have acknowledged."),
    ("records_unsent", Count::Unsent, "Records that were due and still not sent when the load ended."),
    ("records_consumed", Count::Consumed, "Records read by consume or by the verifier."),
    ("records_routed", Count::Routed, "Records committed to a route."),
    ("records_dead_lettered", Count::DeadLettered, "Records committed to the error topic."),
    ("records_dropped", Count::Dropped, "Records that a rule or a filter dropped."),
    ("acknowledged_bytes", Count::AcknowledgedBytes, "Key and value bytes of the acknowledged records."),
    ("consumed_bytes", Count::ConsumedBytes, "Bytes of the records read by consume."),
    ("routed_bytes", Count::RoutedBytes, "Bytes of the routed records."),
    ("network_sent_bytes", Count::BytesSent, "Bytes written to the brokers."),
    ("network_received_bytes", Count::BytesReceived, "Bytes read from the brokers."),
    ("compressed_bytes", Count::BytesAfterCompression, "Bytes of sealed batches after compression."),
    ("state_restored_records", Count::Restored, "Records of the state's topic that were read to restore it."),
    ("rebalances", Count::Rebalances, "Rebalances that a shard took part in."),
    ("breaker_trips", Count::BreakerTrips, "Times that a circuit breaker opened."),
];

/// A name, its help, its label, and the count behind each of the label's values.
type Labelled = (&'static str, &'static str, &'static str, &'static [(&'static str, Count)]);

const LABELLED_COUNTERS: &[Labelled] = &[
    (
        "errors",
        "Things that went wrong, by kind.",
        "kind",
        &[
            ("failed", Count::Failed),
            ("unknown", Count::Unknown),
            ("unconfirmed", Count::Unconfirmed),
            ("undecodable", Count::Undecodable),
            ("sequence_gap", Count::SequenceGaps),
            ("skipped_offset", Count::SkippedOffsets),
            ("disconnect", Count::Disconnects),
        ],
    ),
    (
        "retries",
        "Batches sent again, and records processed again.",
        "kind",
        &[("batch", Count::BatchRetries), ("processor", Count::ProcessorRetries), ("state", Count::Reruns)],
    ),
    (
        "transactions",
        "Transactions that have ended.",
        "outcome",
        &[("committed", Count::TransactionsCommitted), ("aborted", Count::TransactionsAborted)],
    ),
    (
        "backpressure_waits",
        "Times that a shard held back, for want of memory or for the brokers.",
        "cause",
        &[("pool", Count::PoolWaits), ("backlog", Count::BacklogWaits)],
    ),
];

const GAUGES: &[(&str, Gauge, &str)] = &[
    ("records_overdue", Gauge::Overdue, "Records that are due and not yet in a batch."),
    ("consumer_lag_records", Gauge::Lag, "Offsets that this process has yet to read, or a router to commit."),
    ("consumer_held_back_records", Gauge::HeldBack, "Offsets that open transactions keep this process from reading."),
    ("records_in_flight", Gauge::WindowRecords, "Records that wait for a call, or for those before them."),
    ("state_restore_lag_records", Gauge::RestoreLag, "Offsets of the state's topic that are left to restore."),
    ("breakers_open", Gauge::BreakerOpen, "Shards whose circuit breaker is open or half-open."),
];

const HISTOGRAMS: &[(&str, Span, &str)] = &[
    ("acknowledgement_latency", Span::Acknowledgement, "From when a record was due until it was acknowledged."),
    ("queue_latency", Span::Queue, "From when a record was due until its batch was last sent."),
    ("broker_latency", Span::Broker, "From when a record's batch was last sent until the answer came."),
    ("end_to_end_latency", Span::EndToEnd, "From when a message was due until the verifier read it."),
    ("commit_latency", Span::Commit, "From when a router read a record until its transaction committed."),
];

const BUCKET_MICROS: [u64; 16] = [
    500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 150_000, 250_000, 500_000, 1_000_000, 2_500_000,
    5_000_000, 10_000_000, 60_000_000,
];

pub(super) fn gather(subject: &Subject) -> Vec<MetricFamily> {
    let totals = totals(subject);
    let mut out = Families::default();
    for (name, count, help) in COUNTERS {
        out.counter(name, help, [(None, totals[*count] as f64)]);
    }
    for (name, help, label, counts) in LABELLED_COUNTERS {
        out.counter(name, help, counts.iter().map(|(value, count)| (Some((*label, *value)), totals[*count] as f64)));
    }
    for (name, gauge, help) in GAUGES {
        out.gauge(name, help, [(None, totals[*gauge] as f64)]);
    }
    for (name, span, help) in HISTOGRAMS {
        out.histograms(name, help, [(None, totals.span(*span))]);
    }
    let ages = totals.ages.iter().map(|(input, ages)| (Some(("topic", &**input)), Some(ages)));
    out.histograms("input_latency", "From a record's timestamp until it was committed or printed, by input.", ages);
    let lags = totals.lags.iter().map(|(input, lag)| (Some(("topic", &**input)), *lag as f64));
    out.gauge("input_lag_records", "Offsets that this process has yet to read, by input.", lags);
    let routes = totals.routes.iter().map(|(topic, records)| (Some(("topic", &**topic)), *records as f64));
    out.counter("route_records", "Records committed, by output topic.", routes);
    let throttled = totals[Count::ThrottleMillis] as f64 / 1e3;
    out.counter("throttle_seconds", "Pauses that brokers asked for, summed over connections.", [(None, throttled)]);
    out.batches(&totals);
    out.pools(subject, &totals);
    out.rate(subject);
    out.shards(subject);
    out.waits(subject);
    out.0.extend(ProcessCollector::for_self().collect());
    out.0
}

/// Each kind of job has counts of its own, so the job sets' can be summed.
fn totals(subject: &Subject) -> Stats {
    let mut sum = Stats::default();
    for mut totals in subject.job_sets.iter().map(|job_set| job_set.totals()) {
        Count::ALL.iter().for_each(|&count| sum[count] = u64::wrapping_add(sum[count], totals[count]));
        Gauge::ALL.iter().for_each(|&gauge| sum[gauge] += totals[gauge]);
        sum.absorb(&mut totals);
        sum.lags.append(&mut totals.lags);
    }
    sum
}

/// A value, with a label's name and value if it has one.
type Sample<'a, T = f64> = (Option<(&'a str, &'a str)>, T);

#[derive(Default)]
struct Families(Vec<MetricFamily>);

impl Families {
    fn batches(&mut self, totals: &Stats) {
        let plain = totals[Count::BytesBeforeCompression];
        let compressed = totals[Count::BytesAfterCompression];
        let mut summary = proto::Summary::default();
        let mut metric = Metric::default();
        summary.set_sample_count(totals[Count::BatchesSealed]);
        summary.set_sample_sum(plain as f64);
        metric.set_summary(summary);
        self.add("batch_size_bytes", "Sizes of sealed batches before compression.", MetricType::SUMMARY, vec![metric]);
        let ratio = (compressed > 0).then(|| (None, plain as f64 / compressed as f64));
        self.gauge("compression_ratio", "Bytes before compression over bytes after, since the start.", ratio);
    }

    fn pools(&mut self, subject: &Subject, totals: &Stats) {
        let by_pool = |send, fetch| [(Some(("pool", "send")), send), (Some(("pool", "fetch")), fetch)];
        let used = by_pool(totals[Gauge::SendPoolBytes] as f64, totals[Gauge::FetchPoolBytes] as f64);
        self.gauge("pool_used_bytes", "Pooled memory that is lent out.", used);
        let capacity = by_pool(subject.send_pool_bytes as f64, subject.fetch_pool_bytes as f64);
        self.gauge("pool_capacity_bytes", "buffer.memory and fetch.memory.", capacity);
    }

    fn rate(&mut self, subject: &Subject) {
        let Some(pace) = subject.job_sets.iter().find_map(|job_set| job_set.pace()) else { return };
        let target = [(None, pace.target_per_second)];
        self.gauge("target_records_per_second", "The rate that the process aims for.", target);
        let adjustments = [("up", pace.increases), ("down", pace.decreases), ("cut", pace.cuts)];
        let adjustments = adjustments.map(|(direction, count)| (Some(("direction", direction)), count as f64));
        self.counter("rate_adjustments", "Changes that rate control has made.", adjustments);
    }

    fn shards(&mut self, subject: &Subject) {
        self.gauge("shards", "Shards that the engine runs.", [(None, subject.shards as f64)]);
        let active = subject.active_shards() as f64;
        self.gauge("shards_active", "Shards that have taken a turn within a second.", [(None, active)]);
        let is_ready = f64::from(subject.unreadiness().is_none());
        self.gauge(
            "ready",
            "1 while every shard is active, connected and placed, and none is stalled.",
            [(None, is_ready)],
        );
        // Every job set counts each restart.
        let restarts = subject.job_sets.first().map_or(0, |job_set| job_set.count(Count::ShardRestarts));
        self.counter("shard_restarts", "Shards replaced after a stall or a panic.", [(None, restarts as f64)]);
    }

    fn waits(&mut self, subject: &Subject) {
        let now = driver::now();
        let waits = Vec::from_iter(subject.job_sets.iter().flat_map(|job_set| job_set.waits(now)));
        let longest = Reason::ALL.map(|reason| {
            let spans = waits.iter().filter(|waiting| waiting.reason == reason).map(|waiting| now - waiting.since);
            (Some(("reason", reason.label())), spans.max().unwrap_or_default().as_secs_f64())
        });
        self.gauge("waiting_seconds", "How long the longest current wait has lasted, by what is waited for.", longest);
    }

    fn counter<'a>(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = Sample<'a>>) {
        let metrics = metrics(samples, |metric, value| {
            let mut counter = proto::Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        });
        self.add(&format!("{name}_total"), help, MetricType::COUNTER, metrics);
    }

    fn gauge<'a>(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = Sample<'a>>) {
        let metrics = metrics(samples, |metric, value| {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        });
        self.add(name, help, MetricType::GAUGE, metrics);
    }

    fn histograms<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = Sample<'a, Option<&'a Histogram<u64>>>>,
    ) {
        let metrics = metrics(samples, |metric, micros| metric.set_histogram(buckets(micros)));
        self.add(&format!("{name}_seconds"), help, MetricType::HISTOGRAM, metrics);
    }

    fn add(&mut self, name: &str, help: &str, kind: MetricType, metrics: Vec<Metric>) {
        if metrics.is_empty() {
            return;
        }
        let mut family = MetricFamily::default();
        family.set_name(format!("oms_{name}"));
        family.set_help(help.into());
        family.set_field_type(kind);
        family.set_metric(metrics);
        self.0.push(family);
    }
}

fn metrics<'a, T>(samples: impl IntoIterator<Item = Sample<'a, T>>, set: impl Fn(&mut Metric, T)) -> Vec<Metric> {
    let pair = |(name, value): (&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    let metric = |(label, value): Sample<'_, T>| {
        let mut metric = Metric::from_label(label.map(pair).into_iter().collect());
        set(&mut metric, value);
        metric
    };
    samples.into_iter().map(metric).collect()
}

fn buckets(micros: Option<&Histogram<u64>>) -> proto::Histogram {
    let mut histogram = proto::Histogram::default();
    let buckets = BUCKET_MICROS.map(|bound| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound as f64 / 1e6);
        bucket.set_cumulative_count(micros.map_or(0, |micros| micros.count_between(0, bound)));
        bucket
    });
    histogram.set_bucket(buckets.into());
    histogram.set_sample_count(micros.map_or(0, Histogram::len));
    // Summed as integers, so that rounding cannot make it step back.
    let values = micros.into_iter().flat_map(Histogram::iter_recorded);
    let sum: u128 = values.map(|at| u128::from(at.value_iterated_to()) * u128::from(at.count_at_value())).sum();
    histogram.set_sample_sum(sum as f64 / 1e6);
    histogram
}
