//! What a shard counts. It adds to plain integers of its own, which others see only as snapshots.

mod wire;

use std::collections::BTreeMap;
use std::ops::{AddAssign, Index, IndexMut};
use std::time::Duration;

use hdrhistogram::{Counter, Histogram};

/// Declares an enum whose variants index an array.
macro_rules! keys {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }
    };
}

keys! {
    /// Totals, which only grow.
    Count {
        /// Records that a producing job took on. Each ends as one of the next three.
        Submitted,
        Acknowledged,
        Failed,
        Unknown,
        /// Key and value bytes of the acknowledged records.
        AcknowledgedBytes,
        /// Sums over the acknowledged records, of [`Span::Queue`] and [`Span::Broker`]. They may wrap.
        QueueMicros,
        BrokerMicros,
        /// Records that a schedule made due, and that were still not sent when it ended.
        Unsent,
        /// Records that a consuming job has read.
        Consumed,
        /// Those of them that a condition has left out.
        Unmatched,
        ConsumedBytes,
        /// Consumed records that are not messages.
        Undecodable,
        /// Records committed to a route, not counting the error topic.
        Routed,
        DeadLettered,
        /// Records that a rule or a filter dropped.
        Dropped,
        RoutedBytes,
        /// Records whose commit was never confirmed. Each is either committed or read again.
        Unconfirmed,
        ProcessorRetries,
        /// Times that steps ran again for a record, since the state that they had read was not the final one.
        Reruns,
        /// Records of a changelog that were read to restore state.
        Restored,
        BreakerTrips,
        ShardRestarts,
        TransactionsCommitted,
        TransactionsAborted,
        BatchesSealed,
        BytesBeforeCompression,
        BytesAfterCompression,
        BatchRetries,
        /// Times that a broker's log lacked batches that it had acknowledged.
        SequenceGaps,
        /// Offsets that were deleted before they were read.
        SkippedOffsets,
        PoolWaits,
        /// Times that a load held back because the brokers had not taken what was ready.
        BacklogWaits,
        ThrottleMillis,
        Disconnects,
        Rebalances,
        BytesSent,
        BytesReceived,
    }
}

keys! {
    /// Levels, which go up and down. The shards' levels add up.
    Gauge {
        SendPoolBytes,
        FetchPoolBytes,
        /// Records that are due, and not yet in a batch.
        Overdue,
        /// Offsets not yet read.
        Lag,
        /// Offsets that cannot be read until an open transaction ends.
        HeldBack,
        /// 1 while a circuit breaker is open or half-open.
        BreakerOpen,
        /// Records that have been read, and whose output has not been appended.
        WindowRecords,
        /// Offsets of the changelog that are left to restore.
        RestoreLag,
    }
}

keys! {
    /// Spans of time whose distribution is kept.
    Span {
        /// From when a record was due until it was acknowledged.
        Acknowledgement,
        /// From when a record was due until its batch was last sent.
        Queue,
        /// From when a batch was last sent until the answer came.
        Broker,
        /// From when a message was due until the verifier read it.
        EndToEnd,
        /// From when a record was read until its transaction committed.
        Commit,
    }
}

/// Which of a job set's figures tell its progress.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Meter {
    pub verb: &'static str,
    pub records: &'static [Count],
    pub bytes: Count,
    pub latency: Option<Span>,
}

impl Meter {
    pub const PRODUCING: Self = Self {
        verb: "acknowledged",
        records: &[Count::Acknowledged],
        bytes: Count::AcknowledgedBytes,
        latency: Some(Span::Acknowledgement),
    };
    pub const ROUTING: Self = Self {
        verb: "routed",
        records: &[Count::Routed, Count::DeadLettered, Count::Dropped],
        bytes: Count::RoutedBytes,
        latency: Some(Span::Commit),
    };
    pub const CONSUMING: Self =
        Self { verb: "read", records: &[Count::Consumed], bytes: Count::ConsumedBytes, latency: None };
}

/// An hour. Longer spans count as this.
const MICROS_MAX: u64 = 3_600_000_000;

/// A partition, and the broker that led it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub partition: i32,
    pub broker: i32,
}

impl Place {
    pub const ANY_PARTITION: i32 = -1;
}

/// What was acknowledged somewhere.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub records: u64,
    pub bytes: u64,
    /// The sum of the records' broker times.
    pub broker_micros: u64,
}

impl Traffic {
    pub fn mean_broker_micros(&self) -> u64 {
        self.broker_micros / self.records.max(1)
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
        self.broker_micros += other.broker_micros;
    }
}

/// Counts and distributions over some span of time. Shards count in 32 bits, to halve their histograms.
#[derive(Debug, Clone)]
pub(crate) struct Stats<C: Counter = u64> {
    counts: [u64; Count::ALL.len()],
    gauges: [u64; Gauge::ALL.len()],
    /// Made on first use: most jobs record one kind.
    spans: [Option<Histogram<C>>; Span::ALL.len()],
    /// Committed records by output topic.
    pub routes: BTreeMap<String, u64>,
    /// Kept only if there are several inputs. For each, the ages of its records when they were committed or printed.
    pub ages: BTreeMap<String, Histogram<C>>,
    /// Likewise: the offsets not yet read.
    pub lags: BTreeMap<String, u64>,
    /// Where a load went, after its warm-up.
    pub places: BTreeMap<Place, Traffic>,
    /// By partition: its leader, and the traffic that is not yet in `places`. It spares each batch a search.
    latest_places: Vec<(i32, Traffic)>,
}

pub(crate) type ShardStats = Stats<u32>;

impl<C: Counter> Default for Stats<C> {
    fn default() -> Self {
        Self {
            counts: [0; Count::ALL.len()],
            gauges: [0; Gauge::ALL.len()],
            spans: Default::default(),
            routes: BTreeMap::new(),
            ages: BTreeMap::new(),
            lags: BTreeMap::new(),
            places: BTreeMap::new(),
            latest_places: Vec::new(),
        }
    }
}

macro_rules! indexed_by {
    ($($key:ty => $field:ident),*) => {$(
        impl<C: Counter> Index<$key> for Stats<C> {
            type Output = u64;

            #[inline]
            fn index(&self, key: $key) -> &u64 {
                &self.$field[key as usize]
            }
        }

        impl<C: Counter> IndexMut<$key> for Stats<C> {
            #[inline]
            fn index_mut(&mut self, key: $key) -> &mut u64 {
                &mut self.$field[key as usize]
            }
        }
    )*};
}

indexed_by!(Count => counts, Gauge => gauges);

impl<C: Counter> Stats<C> {
    #[inline]
    fn histogram(&mut self, span: Span) -> &mut Histogram<C> {
        self.spans[span as usize]
            .get_or_insert_with(|| Histogram::new_with_max(MICROS_MAX, 3).expect("the bounds are valid"))
    }

    /// Notes that `records` records each took `elapsed`.
    #[inline]
    pub fn record(&mut self, span: Span, elapsed: Duration, records: C) {
        self.histogram(span).saturating_record_n(elapsed.as_micros() as u64, records);
    }

    /// The distribution in microseconds, if anything was recorded.
    pub fn span(&self, span: Span) -> Option<&Histogram<C>> {
        self.spans[span as usize].as_ref().filter(|histogram| !histogram.is_empty())
    }

    /// What to add an acknowledged batch to.
    #[inline]
    pub fn traffic_at(&mut self, place: Place) -> &mut Traffic {
        let partition = place.partition as usize;
        if self.latest_places.len() <= partition {
            self.latest_places.resize(partition + 1, Default::default());
        }
        let (broker, traffic) = &mut self.latest_places[partition];
        let former = Place { broker: std::mem::replace(broker, place.broker), ..place };
        if former != place && traffic.records > 0 {
            *self.places.entry(former).or_default() += std::mem::take(traffic);
        }
        traffic
    }

    fn ages_of(&mut self, input: &str) -> &mut Histogram<C> {
        if !self.ages.contains_key(input) {
            // Two digits, since there may be hundreds.
            self.ages.insert(input.to_owned(), Histogram::new_with_max(MICROS_MAX, 2).expect("the bounds are valid"));
        }
        self.ages.get_mut(input).expect("it is there now")
    }

    /// Notes that `records` records of `input` are done with, `age_ms` after their timestamp.
    pub fn record_age(&mut self, input: &str, age_ms: i64, records: C) {
        self.ages_of(input).saturating_record_n((age_ms.max(0) as u64).saturating_mul(1_000), records);
    }

    pub fn set_lag(&mut self, input: &str, lag: u64) {
        match self.lags.get_mut(input) {
            Some(known) => *known = lag,
            None => drop(self.lags.insert(input.to_owned(), lag)),
        }
    }

    pub fn add_route(&mut self, topic: &str, records: u64) {
        match self.routes.get_mut(topic) {
            Some(total) => *total += records,
            None => drop(self.routes.insert(topic.to_owned(), records)),
        }
    }
}

impl Stats {
    /// Moves the spans, ages, routes and places of `other` into these. `other` keeps its memory.
    pub fn absorb<C: Counter>(&mut self, other: &mut Stats<C>) {
        for &span in Span::ALL {
            if other.span(span).is_some() {
                move_into(self.histogram(span), other.histogram(span));
            }
        }
        other.ages.iter_mut().for_each(|(input, ages)| move_into(self.ages_of(input), ages));
        for (topic, records) in &mut other.routes {
            self.add_route(topic, std::mem::take(records));
        }
        let latest = (0..).zip(&mut other.latest_places);
        let latest = latest.map(|(partition, (broker, traffic))| (Place { partition, broker: *broker }, traffic));
        let earlier = other.places.iter_mut().map(|(place, traffic)| (*place, traffic));
        for (place, traffic) in latest.chain(earlier).filter(|(_, traffic)| traffic.records > 0) {
            *self.places.entry(place).or_default() += std::mem::take(traffic);
        }
    }

    /// Adds the counts, spans and places of `other`.
    pub fn add(&mut self, other: &Self) {
        Count::ALL.iter().for_each(|&count| self[count] = self[count].saturating_add(other[count]));
        for &span in Span::ALL {
            other.span(span).into_iter().for_each(|source| add_into(self.histogram(span), source));
        }
        other.places.iter().for_each(|(place, traffic)| *self.places.entry(*place).or_default() += *traffic);
    }

    /// What was recorded after these totals were the `earlier` ones, if anything was.
    pub fn span_since(&self, earlier: &Self, span: Span) -> Option<Histogram<u64>> {
        let mut since = self.span(span)?.clone();
        earlier.span(span).map_or(Ok(()), |earlier| since.subtract(earlier)).ok()?;
        (!since.is_empty()).then_some(since)
    }

    /// Keeps the places apart by broker alone, under the partition [`Place::ANY_PARTITION`].
    pub fn forget_partitions(&mut self) {
        let by_broker = self.traffic_by(|place| place.broker).into_iter();
        self.places =
            by_broker.map(|(broker, traffic)| (Place { partition: Place::ANY_PARTITION, broker }, traffic)).collect();
    }

    /// The places' traffic, summed by partition or by broker.
    pub fn traffic_by(&self, key: impl Fn(&Place) -> i32) -> BTreeMap<i32, Traffic> {
        let mut sums = BTreeMap::<i32, Traffic>::new();
        self.places.iter().for_each(|(place, traffic)| *sums.entry(key(place)).or_default() += *traffic);
        sums
    }
}

impl<'a> std::iter::Sum<&'a Self> for Stats {
    fn sum<I: Iterator<Item = &'a Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|stats| sum.add(stats));
        sum
    }
}

fn add_into<C: Counter>(total: &mut Histogram<u64>, source: &Histogram<C>) {
    for bucket in source.iter_recorded() {
        total.saturating_record_n(bucket.value_iterated_to(), bucket.count_at_value().as_u64());
    }
}

fn move_into<C: Counter>(total: &mut Histogram<u64>, source: &mut Histogram<C>) {
    add_into(total, source);
    source.reset();
}
