//! What limited a rate, as far as a client can see. A cause is named only on evidence.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::stats::{Count, Span, Stats, Traffic};

/// A share of the shards' cores from which they are the limit.
const CPU_SATURATED: f64 = 0.85;
/// How many times slower than its peers, or than before, something must be to be blamed.
const SLOWER: u64 = 3;
/// A partition is hot with this many times the mean of the others' records.
const HOTTER: u64 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cause {
    Quota,
    Cpu,
    Pool,
    Partition,
    Broker,
    /// The search was told to go no higher.
    MaxThroughput,
    Unknown,
}

#[derive(Debug, Serialize)]
pub(crate) struct Limit {
    pub cause: Cause,
    pub evidence: String,
}

/// What one trial showed.
pub(crate) struct Evidence {
    pub rate: f64,
    pub totals: Stats,
    /// How much of its cores' time this process used, from 0 to 1.
    pub cpu_share: f64,
}

impl Limit {
    /// `broken` is the slowest trial that broke the SLO, and `held` the fastest that did not.
    pub fn find(broken: &Evidence, held: Option<&Evidence>) -> Self {
        let (cause, evidence) = broken
            .own_limit()
            .or_else(|| broken.uneven_load())
            .or_else(|| broken.sole_broker(held?))
            .unwrap_or_else(|| (Cause::Unknown, broken.all_clear()));
        Self { cause, evidence: format!("at {:.0} records/s, {evidence}", broken.rate) }
    }
}

impl Evidence {
    /// In this order, since a quota also empties the pool.
    fn own_limit(&self) -> Option<(Cause, String)> {
        let throttled = self.totals[Count::ThrottleMillis];
        let waits = self.totals[Count::PoolWaits];
        if throttled > 0 {
            Some((Cause::Quota, format!("brokers throttled this client for {throttled} ms in all")))
        } else if self.cpu_share >= CPU_SATURATED {
            Some((Cause::Cpu, format!("this process used {:.0}% of its cores", 100.0 * self.cpu_share)))
        } else {
            (waits > 0).then(|| (Cause::Pool, format!("buffer.memory ran out {waits} times")))
        }
    }

    fn uneven_load(&self) -> Option<(Cause, String)> {
        let partitions = self.totals.traffic_by(|place| place.partition);
        let (hottest, hot, rest) = outlier(&partitions, |traffic| traffic.records)?;
        let slowest = outlier(&self.totals.traffic_by(|place| place.broker), Traffic::mean_broker_micros);
        let slowest = slowest.filter(|(_, slow, rest)| slow.mean_broker_micros() > SLOWER * rest.mean_broker_micros());
        let is_hot = hot.records * (partitions.len() as u64 - 1) > HOTTER * rest.records;
        // Being hot is no fault. It must also be slow, which with a single broker cannot be told.
        if is_hot && hot.mean_broker_micros() > SLOWER * rest.mean_broker_micros() {
            let percent = 100 * hot.records / (hot.records + rest.records);
            let times = compare(hot, rest);
            return Some((
                Cause::Partition,
                format!("partition {hottest} took {percent}% of the records, and {times}"),
            ));
        }
        slowest.map(|(id, slow, rest)| (Cause::Broker, format!("broker {id} {}", compare(slow, rest))))
    }

    /// With nothing beside it to compare, a broker or a partition is compared with itself at a lower rate.
    fn sole_broker(&self, held: &Self) -> Option<(Cause, String)> {
        let tail = |evidence: &Self| evidence.totals.span(Span::Broker).map(|micros| micros.value_at_quantile(0.99));
        let now = tail(self)?;
        let before = tail(held)?;
        let first = *self.totals.places.keys().next()?;
        if now <= SLOWER * before || self.totals.places.keys().any(|place| place.broker != first.broker) {
            return None;
        }
        let (cause, name) = match self.totals.places.len() {
            1 => (Cause::Partition, format!("partition {}", first.partition)),
            _ => (Cause::Broker, format!("broker {}", first.broker)),
        };
        let now = millis(now);
        let before = millis(before);
        let rate = held.rate;
        Some((
            cause,
            format!("{name} took every record, and its p99 was {now} against {before} at {rate:.0} records/s"),
        ))
    }

    fn all_clear(&self) -> String {
        let tail =
            |span| self.totals.span(span).map_or("unknown".into(), |micros| millis(micros.value_at_quantile(0.99)));
        format!(
            "nothing was throttled, the pool sufficed, this process used {:.0}% of its cores, and no broker or partition \
             stood out; the p99 was {} in the queue (linger.ms included) and {} at the brokers",
            100.0 * self.cpu_share,
            tail(Span::Queue),
            tail(Span::Broker),
        )
    }
}

/// The entry that is highest by `measure`, and the sum of the others, if there are others.
fn outlier(all: &BTreeMap<i32, Traffic>, measure: impl Fn(&Traffic) -> u64) -> Option<(i32, Traffic, Traffic)> {
    let (highest, traffic) = all.iter().max_by_key(|(_, traffic)| measure(traffic))?;
    let mut rest = Traffic::default();
    all.iter().filter(|(id, _)| *id != highest).for_each(|(_, traffic)| rest += *traffic);
    (rest.records > 0).then_some((*highest, *traffic, rest))
}

fn compare(one: Traffic, rest: Traffic) -> String {
    let one = millis(one.mean_broker_micros());
    let rest = millis(rest.mean_broker_micros());
    format!("answered in {one} on average, against {rest} for the others")
}

fn millis(micros: u64) -> String {
    format!("{:.1} ms", micros as f64 / 1e3)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::stats::Place;

    /// By partition: its broker, its records, and their broker time in milliseconds.
    fn trial(places: &[(i32, u64, u64)]) -> Evidence {
        let mut totals = Stats::default();
        for (partition, &(broker, records, millis)) in (0..).zip(places) {
            let traffic = Traffic { records, bytes: records, broker_micros: records * millis * 1_000 };
            totals.places.insert(Place { partition, broker }, traffic);
            totals.record(Span::Broker, Duration::from_millis(millis), records);
        }
        Evidence { rate: 1_000.0, totals, cpu_share: 0.2 }
    }

    #[test]
    fn a_quota_is_blamed_before_the_cpu_and_that_before_the_pool() {
        let mut broken = trial(&[(1, 100, 2), (2, 100, 50)]);
        broken.totals[Count::PoolWaits] = 3;
        assert_eq!(Limit::find(&broken, None).cause, Cause::Pool);
        broken.cpu_share = 0.97;
        assert_eq!(Limit::find(&broken, None).cause, Cause::Cpu);
        broken.totals[Count::ThrottleMillis] = 800;
        assert_eq!(Limit::find(&broken, None).cause, Cause::Quota);
    }

    #[test]
    fn a_slow_broker_is_told_from_a_hot_partition() {
        let broker = Limit::find(&trial(&[(1, 100, 2), (2, 100, 40), (1, 100, 2), (2, 100, 40)]), None);
        assert_eq!(broker.cause, Cause::Broker);
        assert!(broker.evidence.contains("broker 2 answered in 40.0 ms on average, against 2.0 ms"));
        let partition = Limit::find(&trial(&[(1, 100, 2), (2, 700, 40), (1, 100, 2), (2, 100, 20)]), None);
        assert_eq!(partition.cause, Cause::Partition);
        assert!(partition.evidence.contains("partition 1 took 70%"));
    }

    #[test]
    fn a_lone_broker_is_compared_with_itself() {
        let held = trial(&[(1, 100, 2), (1, 100, 2)]);
        assert_eq!(Limit::find(&trial(&[(1, 100, 30), (1, 100, 30)]), Some(&held)).cause, Cause::Broker);
        assert_eq!(Limit::find(&trial(&[(1, 100, 30)]), Some(&held)).cause, Cause::Partition);
        assert_eq!(Limit::find(&trial(&[(1, 100, 3), (1, 100, 3)]), Some(&held)).cause, Cause::Unknown);
    }

    #[test]
    fn a_cluster_that_is_evenly_slow_gets_no_guess() {
        let limit = Limit::find(&trial(&[(1, 700, 40), (2, 100, 35), (3, 100, 45)]), Some(&trial(&[(1, 9, 2)])));
        assert_eq!(limit.cause, Cause::Unknown);
    }
}
