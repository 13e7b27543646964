//! Measures what is written to each partition of a live cluster. It only reads.
//!
//! Kafka has no request for a partition's byte rate, so it is taken from the growth of the leader's log. Retention
//! and compaction shrink logs meanwhile. The sample is therefore cut into steps, and a step in which a log lost
//! something is counted in offsets instead.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::{Basis, Broker, DEFAULT_FETCHERS, Layout, Partition, Rate};
use crate::admin::{ByPartition, Cluster, ClusterShape};
use crate::client::request::{EARLIEST, LATEST};
use crate::config::Isolation;
use crate::error::{ErrorKind, Result};

const STEPS: u32 = 5;
const ASSUMED_RECORD_BYTES: f64 = 1024.0;

/// One partition's log at one moment.
#[derive(Debug, Clone, Copy)]
struct Reading {
    /// Since the sample began.
    seconds: f64,
    start_offset: i64,
    end_offset: i64,
    bytes: Option<u64>,
}

/// What a log gained in a sample.
#[derive(Debug, Default, PartialEq)]
struct Growth {
    seconds: f64,
    /// In the steps where its size can be trusted.
    bytes: u64,
    /// In the other steps.
    unsized_offsets: u64,
    bytes_per_offset: Option<f64>,
}

impl Growth {
    fn of(readings: &[Reading]) -> Self {
        let mut growth = Self::default();
        let mut sized_offsets = 0;
        let mut was_trimmed = false;
        for (before, after) in readings.iter().zip(readings.iter().skip(1)) {
            let offsets = u64::try_from(after.end_offset - before.end_offset).unwrap_or(0);
            let is_trimmed = after.start_offset != before.start_offset;
            // Sizes are read before offsets, and segments go after the start has moved: the loss may show a step late.
            match after.bytes.zip(before.bytes).and_then(|(after, before)| after.checked_sub(before)) {
                Some(bytes) if !is_trimmed && !was_trimmed => {
                    growth.bytes += bytes;
                    sized_offsets += offsets;
                }
                _ => growth.unsized_offsets += offsets,
            }
            growth.seconds += after.seconds - before.seconds;
            was_trimmed = is_trimmed;
        }
        let ratio = |bytes: u64, offsets: i64| (bytes > 0 && offsets > 0).then(|| bytes as f64 / offsets as f64);
        let of_whole_log = |reading: &Reading| ratio(reading.bytes?, reading.end_offset - reading.start_offset);
        growth.bytes_per_offset =
            ratio(growth.bytes, sized_offsets as i64).or_else(|| readings.iter().rev().find_map(of_whole_log));
        growth
    }

    fn lacks_record_size(&self) -> bool {
        self.unsized_offsets > 0 && self.bytes_per_offset.is_none()
    }

    fn rate(&self) -> (Rate, Basis) {
        let (record_bytes, basis) = match (self.unsized_offsets, self.bytes_per_offset) {
            (0, _) => (0.0, Basis::Measured),
            (_, Some(record_bytes)) => (record_bytes, Basis::Estimated),
            (_, None) => (ASSUMED_RECORD_BYTES, Basis::Assumed),
        };
        (Rate::of_bytes(self.bytes as f64 + self.unsized_offsets as f64 * record_bytes, self.seconds), basis)
    }
}

/// The layout of a live cluster, with every rate at zero. `asks_fetchers` is whether their number matters.
pub(crate) fn survey(cluster: &mut Cluster, asks_fetchers: bool) -> Result<Layout> {
    let topology = cluster.whole()?;
    let mut layout = Layout::from(&topology);
    let has_followers = layout.partitions.iter().any(|partition| partition.replicas.len() > 1);
    if asks_fetchers && has_followers {
        layout.ask_fetchers(cluster)?;
    }
    Ok(layout)
}

impl From<&ClusterShape> for Layout {
    fn from(topology: &ClusterShape) -> Self {
        let in_sync = topology.brokers_in_sync();
        let brokers = topology.brokers.iter().map(|(id, broker)| {
            let takes_replicas = in_sync.contains(id);
            (*id, Broker { fetchers: DEFAULT_FETCHERS, rack: broker.rack.clone(), takes_replicas })
        });
        let partitions = topology.partitions().map(|(topic, partition)| Partition {
            topic: topic.to_owned(),
            index: partition.index,
            leader: partition.leader,
            replicas: partition.replicas.clone(),
            is_in_sync: !partition.is_under_replicated(),
            is_watched: true,
            rate: Rate(0),
            basis: Basis::Measured,
        });
        Self { brokers: brokers.collect(), partitions: partitions.collect(), notes: Vec::new() }
    }
}

impl Layout {
    /// Turns a refusal into a note that ends with what is done `instead`.
    fn unless_refused<T>(&mut self, result: Result<T>, instead: &str) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind() == ErrorKind::Refused => {
                let note = format!("{}; {instead}", error.cause());
                if !self.notes.contains(&note) {
                    self.notes.push(note);
                }
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn ask_fetchers(&mut self, cluster: &mut Cluster) -> Result<()> {
        const INSTEAD: &str =
            "Kafka's default of 1 is assumed. Give --fetchers, or allow DescribeConfigs on the cluster";
        let answers = self.unless_refused(cluster.broker_numbers("num.replica.fetchers"), INSTEAD)?;
        for (id, answer) in answers.into_iter().flatten() {
            match (self.unless_refused(answer, INSTEAD)?, self.brokers.get_mut(&id)) {
                (Some(Some(fetchers @ 1..)), Some(broker)) => broker.fetchers = fetchers,
                (Some(_), Some(_)) => {
                    self.notes.push(format!("broker {id} shows no num.replica.fetchers; 1 is assumed"))
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Watches the cluster for `duration`, and sets the rate of every partition that has not been given one.
    pub fn sample(&mut self, cluster: &mut Cluster, duration: Duration) -> Result<()> {
        let readings = self.watch(cluster, duration)?;
        let mut growths =
            ByPartition::from_iter(readings.iter().map(|(at, readings)| (at.clone(), Growth::of(readings))));

        let unknown = growths.iter().filter(|(_, growth)| growth.lacks_record_size()).filter_map(|(at, _)| {
            let first = readings[at].first()?;
            let last = readings[at].last()?;
            Some((at.clone(), first.end_offset.max(last.start_offset)..last.end_offset))
        });
        let excerpts =
            self.unless_refused(cluster.excerpts(&unknown.collect()), "the size of records cannot be seen")?;
        for (at, excerpt) in excerpts.into_iter().flatten().filter(|(_, excerpt)| excerpt.offsets > 0) {
            growths
                .entry(at)
                .and_modify(|it| it.bytes_per_offset = Some(excerpt.bytes as f64 / excerpt.offsets as f64));
        }

        for partition in &mut self.partitions {
            if let Some(growth) = growths.get(&(partition.topic.clone(), partition.index)) {
                (partition.rate, partition.basis) = growth.rate();
            }
        }
        let assumed = self.partitions.iter().filter(|partition| partition.basis == Basis::Assumed).count();
        if assumed > 0 {
            self.notes.push(format!(
                "the rates of {assumed} partitions are guesses that take a record for 1 KiB. Give --topic-rate for true ones"
            ));
        }
        Ok(())
    }

    fn watch(&mut self, cluster: &mut Cluster, duration: Duration) -> Result<ByPartition<Vec<Reading>>> {
        const INSTEAD: &str = "rates are estimated from offsets. Allow Describe on the cluster to measure them";
        let unrated = self.partitions.iter().filter(|partition| partition.basis != Basis::Given);
        let leaders = ByPartition::from_iter(unrated.filter_map(|it| Some(((it.topic.clone(), it.index), it.leader?))));
        let partitions = BTreeSet::from_iter(leaders.keys().cloned());
        let mut readings = ByPartition::<Vec<_>>::new();
        let mut may_read_sizes = true;
        let began = Instant::now();
        for step in 0..=STEPS {
            std::thread::sleep((duration / STEPS * step).saturating_sub(began.elapsed()));
            let sizes = if may_read_sizes { self.unless_refused(cluster.log_sizes(), INSTEAD)? } else { None };
            may_read_sizes = sizes.is_some();
            let seconds = began.elapsed().as_secs_f64();
            let ends = cluster.offsets(&partitions, Isolation::Uncommitted, LATEST)?;
            let starts = cluster.offsets(&partitions, Isolation::Uncommitted, EARLIEST)?;
            for (at, leader) in &leaders {
                if let (Some(&start_offset), Some(&end_offset)) = (starts.get(at), ends.get(at)) {
                    // Replicas cut their segments at different times, so only sizes from one broker compare.
                    let bytes = sizes.as_ref().and_then(|sizes| BTreeMap::get(sizes.get(at)?, leader).copied());
                    readings.entry(at.clone()).or_default().push(Reading { seconds, start_offset, end_offset, bytes });
                }
            }
        }
        Ok(readings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From a reading every second of start offset, end offset and size.
    fn rate(readings: &[(i64, i64, u64)]) -> (Rate, Basis) {
        let readings = readings.iter().zip(0..).map(|(&(start_offset, end_offset, bytes), second)| Reading {
            seconds: f64::from(second),
            start_offset,
            end_offset,
            bytes: Some(bytes),
        });
        Growth::of(&readings.collect::<Vec<_>>()).rate()
    }

    #[test]
    fn a_log_that_only_grows_is_measured() {
        assert_eq!(rate(&[(0, 10, 1_000), (0, 20, 2_000), (0, 30, 3_000)]), (Rate(8_000), Basis::Measured));
        assert_eq!(rate(&[(0, 10, 1_000)]), (Rate(0), Basis::Measured));
    }

    #[test]
    fn a_log_that_shrinks_keeps_its_true_rate() {
        let much = [(0, 100, 10_000), (0, 110, 11_000), (90, 120, 3_000), (90, 130, 4_000)];
        let less_than_was_written = [(0, 100, 10_000), (0, 110, 11_000), (5, 120, 11_500), (5, 130, 12_500)];
        let a_step_late = [(0, 100, 10_000), (0, 110, 11_000), (5, 120, 12_000), (5, 130, 12_500)];
        let compacted = [(0, 100, 10_000), (0, 110, 11_000), (0, 120, 2_000), (0, 130, 3_000)];
        let in_every_step = [(0, 100, 10_000), (10, 110, 10_000), (20, 120, 10_000), (30, 130, 10_000)];
        for readings in [much, less_than_was_written, a_step_late, compacted, in_every_step] {
            assert_eq!(rate(&readings), (Rate(8_000), Basis::Estimated), "{readings:?}");
        }
    }

    #[test]
    fn an_idle_log_that_is_emptied_or_made_anew_has_no_rate() {
        assert_eq!(rate(&[(0, 100, 10_000), (100, 100, 0)]).0, Rate(0));
        assert_eq!(rate(&[(50, 100, 10_000), (0, 0, 0)]).0, Rate(0));
    }
}
