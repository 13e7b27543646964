//! The steps of a verdict that ask the cluster: where the topics began, where they end, and what they hold.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::failover::Failover;
use super::findings::{Accounts, GroupAccount, VerdictFigures};
use super::watch::LeaderWatch;
use crate::admin::{ByPartition, Cluster, RangeReader, Visit};
use crate::client::consumer::Ends;
use crate::client::request::{EARLIEST, LATEST};
use crate::config::{Config, Isolation};
use crate::driver;
use crate::engine::Interrupt;
use crate::error::{Error, ErrorKind, Result};
use crate::printable::listed;
use crate::time::Time;
use crate::workload::{Seen, Starts, Written};

/// Under `acks=1`, consumers see a record only once the followers have it, or have been dropped from the ISR. By
/// default that takes up to 45 s.
const REPLICATION_PATIENCE: Duration = Duration::from_secs(45);
const STILLNESS: Duration = Duration::from_secs(1);
const REPLICATION_POLL: Duration = Duration::from_millis(200);

pub(crate) struct Verification {
    run: u64,
    config: Config,
    interrupt: Interrupt,
    starts: ByPartition<i64>,
    topics: Vec<String>,
    watch: LeaderWatch,
}

impl Verification {
    /// Notes where `topics` end. Call it before the first record is sent.
    pub fn begin(cluster: &mut Cluster, config: &Config, run: u64, topics: &[String]) -> Result<Self> {
        warn_of_compaction(cluster, topics);
        let partitions = cluster.partitions_of(topics)?;
        Ok(Self {
            run,
            config: config.clone(),
            interrupt: Interrupt::default(),
            starts: cluster.all_offsets(&partitions, Isolation::Uncommitted, LATEST)?,
            topics: topics.to_vec(),
            watch: LeaderWatch::start(config, topics, partitions.len())?,
        })
    }

    pub fn interrupted_by(self, interrupt: Interrupt) -> Self {
        Self { interrupt, ..self }
    }

    pub fn run(&self) -> u64 {
        self.run
    }

    pub fn topics(&self) -> &[String] {
        &self.topics
    }

    pub fn starts(&self) -> Arc<Starts> {
        let mut starts = Starts::new();
        self.starts.iter().for_each(|((topic, _), offset)| starts.entry(topic.clone()).or_default().push(*offset));
        Arc::new(starts)
    }

    /// How far readers must read to have seen all that was `written`.
    pub fn ends(&self, cluster: &mut Cluster, written: &[Written]) -> Result<Ends> {
        let partitions = cluster.partitions_of(&self.topics)?;
        let began = driver::now();
        let deadline = began + REPLICATION_PATIENCE.min(self.config.api_timeout);
        let mut earlier = Ends::new();
        let mut moved_at = began;
        let mut has_said_so = false;
        loop {
            // The last markers may not be written yet, so the last stable offset would stop short.
            let ends = cluster.all_offsets(&partitions, Isolation::Uncommitted, LATEST)?;
            let now = driver::now();
            if ends != earlier {
                moved_at = now;
            }
            let mut short = BTreeSet::new();
            let mut unplaced = BTreeSet::new();
            for written in written.iter().filter(|written| written.acknowledged.count() > 0) {
                let partition = (written.topic.clone(), written.partition);
                match written.end_offset {
                    Some(wanted) if ends.get(&partition).is_some_and(|end| *end < wanted) => short.insert(partition),
                    Some(_) => false,
                    // Under acks=0 no broker says where a batch went, so the ends have to stand still.
                    None => unplaced.insert(partition),
                };
            }
            let is_still = unplaced.is_empty() || now - moved_at >= STILLNESS;
            if (short.is_empty() && is_still) || now > deadline {
                check_replicated(cluster, &(&short | &unplaced))?;
                return Ok(ends.into_iter().filter(|(_, end)| *end > 0).collect());
            }
            if now - began > 2 * STILLNESS && !std::mem::replace(&mut has_said_so, true) {
                let waiting = named(short.union(&unplaced));
                tracing::warn!("waiting up to {:.0?} for {waiting} to show all acknowledged records", deadline - now);
            }
            self.check_patience()?;
            std::thread::sleep(REPLICATION_POLL);
            earlier = ends;
        }
    }

    /// After a signal, checking may go on for `drain.timeout.ms`.
    pub fn check_patience(&self) -> Result<()> {
        if self.interrupt.age().is_some_and(|age| age > self.config.drain_timeout) {
            let cause = "stopped before every record was checked";
            return Err(Error::new(ErrorKind::Stopped, cause, "Raise drain.timeout.ms"));
        }
        Ok(())
    }

    /// `ends` are given if the accounts are whole, and every group has read that far. `start` is when the load began.
    /// The error says why a partition that was in doubt could not be read again.
    pub fn conclude(
        self,
        cluster: &mut Cluster,
        written: &[Written],
        groups: Vec<GroupAccount>,
        ends: Option<&Ends>,
        start: Time,
    ) -> (VerdictFigures, Option<Error>) {
        let mut accounts = Accounts::new(written, groups);
        let settled = ends.map(|ends| self.settle_doubts(cluster, &mut accounts, ends));
        let failover = Failover::new(written, self.watch.finish(), start);
        (accounts.judge(matches!(settled, Some(Ok(()))), failover), settled.and_then(Result::err))
    }

    fn settle_doubts(&self, cluster: &mut Cluster, accounts: &mut Accounts<'_>, ends: &Ends) -> Result<()> {
        let doubtful = accounts.doubtful(ends);
        if doubtful.is_empty() {
            return Ok(());
        }
        let mut ranges = ByPartition::from_iter(doubtful.into_iter().map(|(partition, lowest)| {
            // A truncation may have cut into what was there before the run.
            let start = self.starts.get(&partition).copied().unwrap_or(0).min(lowest);
            let end = ends.get(&partition).copied().unwrap_or(0);
            (partition, start..end)
        }));
        let mut expired = find_expired(cluster, &ranges)?;
        ranges.retain(|partition, _| !expired.contains(partition));
        if !ranges.is_empty() {
            tracing::info!("reading {} again, to see what the log holds now", named(ranges.keys()));
        }
        let mut logs = vec![Seen::default(); ranges.len()];
        let mut records = 0_u16;
        RangeReader::isolated(&self.config, self.config.isolation)?.read_by_place(&ranges, |place, fetched| {
            logs[place].enter(self.run, &fetched.record);
            records = records.wrapping_add(1);
            if records == 0 {
                self.check_patience()?;
            }
            Ok(Visit::Next)
        })?;
        // The reading skips what retention takes meanwhile.
        expired.extend(find_expired(cluster, &ranges)?);
        let logs = ranges.into_keys().zip(logs).filter(|(partition, _)| !expired.contains(partition)).collect();
        accounts.note_logs(logs, expired);
        let unknown = accounts.unknowable();
        if unknown.is_empty() {
            return Ok(());
        }
        let cause =
            format_args!("records of {} were deleted or compacted before they could be checked", named(unknown.iter()));
        Err(Error::new(ErrorKind::Interrupted, cause, "Use a topic that keeps the whole run"))
    }
}

/// The partitions whose logs no longer begin before their ranges.
fn find_expired(cluster: &mut Cluster, ranges: &ByPartition<Range<i64>>) -> Result<BTreeSet<(String, i32)>> {
    let log_starts = cluster.all_offsets(&ranges.keys().cloned().collect(), Isolation::Uncommitted, EARLIEST)?;
    let has_expired = |partition: &_, log_start| ranges.get(partition).is_some_and(|range| log_start > range.start);
    Ok(log_starts.into_iter().filter(|(partition, start)| has_expired(partition, *start)).map(|(it, _)| it).collect())
}

/// Below `min.insync.replicas` a leader still takes records under `acks=1`, and shows them to no one. They are not lost.
fn check_replicated(cluster: &mut Cluster, partitions: &BTreeSet<(String, i32)>) -> Result<()> {
    const MINIMUM: &str = "min.insync.replicas";
    let topics = Vec::from_iter(BTreeSet::from_iter(partitions.iter().map(|(topic, _)| topic.clone())));
    if topics.is_empty() {
        return Ok(());
    }
    let settings = cluster.settings_of_topics(&topics, &[MINIMUM]).unwrap_or_default();
    let shape = cluster.describe(&topics)?;
    let frozen = shape.partitions().filter(|(topic, partition)| {
        let minimum = settings.get(*topic).and_then(|settings| settings.as_ref().ok()?.number(MINIMUM));
        partition.isr.len() < partition.replicas.len().min(minimum.unwrap_or(usize::MAX))
    });
    let frozen =
        &BTreeSet::from_iter(frozen.map(|(topic, partition)| (topic.to_owned(), partition.index))) & partitions;
    if frozen.is_empty() {
        return Ok(());
    }
    let cause =
        format_args!("the last records of {} cannot be read while too few replicas are in sync", named(frozen.iter()));
    Err(Error::new(ErrorKind::TimedOut, cause, "Bring the brokers back before the run ends"))
}

/// Deletes groups that the run has made.
pub(crate) fn delete_groups(cluster: &mut Cluster, groups: impl IntoIterator<Item = String>) {
    for group in groups {
        match cluster.delete_group(&group) {
            Err(error) if error.kind() != ErrorKind::UnknownGroup => {
                return tracing::warn!("the run's groups, from {group} on, are left to expire: {error}");
            }
            _ => {}
        }
    }
}

fn named<'a>(partitions: impl Iterator<Item = &'a (String, i32)>) -> String {
    listed(&Vec::from_iter(partitions.map(|(topic, index)| format!("{topic}-{index}"))))
}

fn warn_of_compaction(cluster: &mut Cluster, topics: &[String]) {
    // Whoever may not read settings can still verify.
    let settings = cluster.settings_of_topics(topics, &["cleanup.policy"]).unwrap_or_default();
    let compacted = settings.iter().filter_map(|(topic, settings)| {
        settings.as_ref().ok()?.value("cleanup.policy")?.contains("compact").then_some(topic)
    });
    let compacted = Vec::from_iter(compacted);
    if !compacted.is_empty() {
        tracing::warn!("{} is compacted: a record that compaction removes may count as lost", listed(&compacted));
    }
}
