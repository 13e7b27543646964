//! Looks for copies of the input's records at the ends of a router's outputs, within a budget.
//!
//! A copy names its source offset. That proves nothing alone, since the input may have been created again, so the
//! input's record at that offset is read and compared.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use oms_protocol::batch::Record;

use super::destinations::Destinations;
use super::{ComputedOutputs, Intent};
use crate::admin::{ByPartition, Cluster};
use crate::admin::{RangeReader, Visit};
use crate::client::consumer::Fetched;
use crate::client::request::{EARLIEST, LATEST};
use crate::config::{Config, Isolation};
use crate::error::{ErrorKind, Result};
use crate::pipeline::RouterPlan;
use crate::pipeline::provenance::{DeadLetter, Source, original_timestamp};

/// For each of the input's first records and the outputs' last.
const READ_BYTES_MAX: usize = 32 << 20;
const READ_OFFSETS_MAX: i64 = 1 << 20;
/// The first round reads this many offsets of each partition, and each further one this many times more.
const DEPTH_FACTOR: i64 = 8;
const SAMPLE_OFFSETS: i64 = 256;
const COMPUTED_OUTPUTS_MAX: usize = 100;
/// How many topics are looked into for their names alone.
const CANDIDATES_MAX: usize = 1_000;
/// How many copies from one input partition are compared in a round.
const COMPARISONS_MAX: usize = 8;

pub(super) enum Finding {
    /// The outputs hold nothing that would be written again.
    Nothing,
    /// One for each of some input partitions.
    Copies(BTreeMap<i32, RoutedCopy>),
    /// Why there may be copies, though none was found.
    Unsure(String),
}

/// An output record that names the input as its source.
#[derive(Clone)]
pub(super) struct RoutedCopy {
    pub topic: String,
    partition: i32,
    /// Its source's.
    pub offset: i64,
    timestamp_ms: i64,
    /// Whether its topic has replaced the source's timestamp by the broker's clock.
    has_append_time: bool,
    digest: u64,
    /// A dead letter that names no group. All groups on one input share an error topic.
    may_be_foreign: bool,
}

/// How a copy relates to the record that is at its source offset now.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Likeness {
    Same,
    /// It was made from an earlier topic of the input's name.
    Outdated,
    /// It is a copy, in a topic that these rules do not send its source to.
    SentElsewhere,
    Unclear,
}

impl RoutedCopy {
    /// Steps can change all but the timestamp. A topic with `LogAppendTime` changes only that: to a later one, unless
    /// the producer's clock is ahead.
    fn likeness(&self, record: &Record<'_>) -> Likeness {
        match self.timestamp_ms.cmp(&first_timestamp_ms(record)) {
            Ordering::Equal => Likeness::Same,
            Ordering::Less if !self.has_append_time => Likeness::Outdated,
            _ if self.digest == digest(record) => Likeness::Same,
            _ => Likeness::Unclear,
        }
    }
}

/// A dead letter may have been given another, which a replay takes back.
fn first_timestamp_ms(record: &Record<'_>) -> i64 {
    original_timestamp(record.headers).unwrap_or(record.timestamp_ms)
}

fn digest(record: &Record<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (record.key, record.value).hash(&mut hasher);
    hasher.finish()
}

/// Copies by input partition. One whose source offset holds no record has no likeness.
type Compared = BTreeMap<i32, Vec<(RoutedCopy, Option<Likeness>)>>;

pub(super) struct Search<'a> {
    config: &'a Config,
    plan: &'a RouterPlan,
    /// What would be routed from the start, by partition. None is empty.
    input: BTreeMap<i32, Range<i64>>,
    /// Whether the input may have lost a record from the middle of its log.
    may_be_compacted: bool,
    /// Connected on first use. Most first starts find empty outputs, and read nothing.
    reader: Option<RangeReader>,
    /// The first reason why copies may be out of sight.
    doubt: Option<String>,
}

impl<'a> Search<'a> {
    pub fn new(
        cluster: &mut Cluster,
        config: &'a Config,
        plan: &'a RouterPlan,
        partitions: &BTreeSet<i32>,
        may_be_compacted: bool,
    ) -> Result<Self> {
        let partitions = partitions.iter().map(|index| (plan.input().topic.clone(), *index)).collect();
        // A partition without a leader is waited for. Left out, it would be routed again unchecked.
        let starts = cluster.all_offsets(&partitions, Isolation::Committed, EARLIEST)?;
        let ends = cluster.all_offsets(&partitions, Isolation::Committed, LATEST)?;
        let extents = partitions.iter().map(|at| (at.1, starts[at]..ends[at]));
        let input = extents.filter(|(_, extent)| !extent.is_empty()).collect();
        Ok(Self { config, plan, input, may_be_compacted, reader: None, doubt: None })
    }

    pub fn partitions(&self) -> BTreeSet<i32> {
        self.input.keys().copied().collect()
    }

    pub fn run(&mut self, cluster: &mut Cluster, intent: &Intent) -> Result<Finding> {
        if self.input.is_empty() {
            return Ok(Finding::Nothing);
        }
        let mut topics = BTreeSet::from_iter(self.plan.written_topics());
        let mut partitions = partitions_of(cluster, &topics)?;
        let mut unsampled = None;
        match &intent.computed {
            ComputedOutputs::None => {}
            ComputedOutputs::Unknown => self.note_doubt("outputs whose names are computed cannot be looked into"),
            ComputedOutputs::ByRules(rules) => {
                let mut destinations = Destinations::new(self.config, self.plan, rules)?;
                let (first, are_all) = self.first_destinations(&mut destinations)?;
                match partitions_of(cluster, &first) {
                    Ok(computed) => partitions.extend(computed),
                    Err(error) if error.kind() == ErrorKind::Refused => self.note_doubt(error.cause()),
                    Err(error) => return Err(error),
                }
                topics.extend(first);
                unsampled = (!are_all).then_some(destinations);
            }
        }
        let mut found = self.find_copies(cluster, &partitions, None)?;
        if let Some(destinations) = unsampled.as_mut().filter(|_| found.is_empty()) {
            // These come last, since they may be other people's, which this router may not even read.
            let mut candidates = destinations.candidates(cluster)?.into_iter().filter(|name| !topics.contains(name));
            let partitions = partitions_of(cluster, &candidates.by_ref().take(CANDIDATES_MAX).collect())?;
            if candidates.next().is_some() {
                self.note_doubt("too many topics have names that the rules could compute");
            }
            found = self.find_copies(cluster, &partitions, Some(destinations))?;
        }
        Ok(if found.is_empty() {
            self.doubt.take().map_or(Finding::Nothing, Finding::Unsure)
        } else {
            Finding::Copies(found)
        })
    }

    /// Whether one of the input's first records is older than `time_ms`.
    pub fn has_record_before(&mut self, time_ms: i64) -> Result<bool> {
        let mut is_found = false;
        self.sample(|_, record| is_found |= record.timestamp_ms < time_ms)?;
        Ok(is_found)
    }

    fn note_doubt(&mut self, reason: impl Into<String>) {
        self.doubt.get_or_insert_with(|| reason.into());
    }

    /// What can be read of `partitions`.
    fn readable(
        &mut self,
        cluster: &mut Cluster,
        partitions: &BTreeSet<(String, i32)>,
    ) -> Result<ByPartition<Range<i64>>> {
        let mut extents = extents(cluster, partitions)?;
        let ends = cluster.offsets(partitions, Isolation::Uncommitted, LATEST)?;
        for at @ (topic, index) in partitions {
            match extents.get(at).zip(ends.get(at)) {
                None => self.note_doubt(format!("{topic}-{index} is offline")),
                Some((extent, _)) if extent.start > 0 => {
                    self.note_doubt(format!("the first records of {topic}-{index} have been deleted"));
                }
                Some((extent, end)) if extent.end < *end => {
                    self.note_doubt(format!("an open transaction hides the end of {topic}-{index}"));
                }
                Some(_) => {}
            }
        }
        extents.retain(|_, extent| !extent.is_empty());
        Ok(extents)
    }

    /// Reads `partitions` backwards until it has a copy. With `destinations`, one counts only where they would send it:
    /// another group may have written to a topic of a like name.
    fn find_copies(
        &mut self,
        cluster: &mut Cluster,
        partitions: &BTreeSet<(String, i32)>,
        mut destinations: Option<&mut Destinations>,
    ) -> Result<BTreeMap<i32, RoutedCopy>> {
        let mut unread = self.readable(cluster, partitions)?;
        let mut bytes_left = READ_BYTES_MAX;
        let mut offsets_left = READ_OFFSETS_MAX;
        let mut depth = DEPTH_FACTOR;
        while !unread.is_empty() && bytes_left > 0 && offsets_left > 0 {
            depth = depth.min(offsets_left / unread.len() as i64).max(DEPTH_FACTOR);
            let mut tails = unread.clone();
            for (tail, rest) in tails.values_mut().zip(unread.values_mut()) {
                tail.start = tail.start.max(tail.end - depth);
                rest.end = tail.start;
                offsets_left -= tail.end - tail.start;
            }
            unread.retain(|_, rest| !rest.is_empty());
            depth *= DEPTH_FACTOR;

            let candidates = self.last_copies(&tails, &mut bytes_left)?;
            let mut found = BTreeMap::new();
            for (partition, copies) in self.compare(candidates, destinations.as_deref_mut())? {
                let has_outdated = copies.iter().any(|(_, likeness)| *likeness == Some(Likeness::Outdated));
                let without_source = if has_outdated {
                    Likeness::Outdated
                } else if self.may_be_compacted && destinations.is_none() {
                    // Compaction removes a source, and may leave records before it that would be routed again.
                    Likeness::Same
                } else {
                    Likeness::Unclear
                };
                for (copy, likeness) in copies {
                    match likeness.unwrap_or(without_source) {
                        // All that lies before it is older still.
                        Likeness::Outdated => _ = unread.remove(&(copy.topic, copy.partition)),
                        Likeness::SentElsewhere => {}
                        Likeness::Same if !copy.may_be_foreign => _ = found.entry(partition).or_insert(copy),
                        Likeness::Same | Likeness::Unclear => self.note_doubt(format!(
                            "'{}' holds records from a topic of this name, which may be this group's",
                            copy.topic
                        )),
                    }
                }
            }
            if !found.is_empty() {
                return Ok(found);
            }
        }
        if !unread.is_empty() || bytes_left == 0 {
            self.note_doubt("the outputs hold too many other records to be read in full");
        }
        Ok(BTreeMap::new())
    }

    /// By input partition, the last copy that each of `tails` holds.
    fn last_copies(
        &mut self,
        tails: &ByPartition<Range<i64>>,
        bytes_left: &mut usize,
    ) -> Result<BTreeMap<i32, Vec<RoutedCopy>>> {
        let plan = self.plan;
        let mut last = BTreeMap::new();
        self.read(tails, bytes_left, |topic, fetched| {
            let record = &fetched.record;
            let Some(source) = Source::read(record.headers).filter(|source| source.topic == plan.input().topic) else {
                return;
            };
            let is_dead_letter = plan.input().errors.as_deref() == Some(topic);
            let group = DeadLetter::read(record.headers).and_then(|letter| letter.group);
            if group.is_some_and(|group| group != plan.group) {
                return;
            }
            let copy = RoutedCopy {
                topic: topic.to_owned(),
                partition: fetched.partition.index,
                offset: source.offset,
                timestamp_ms: first_timestamp_ms(record),
                has_append_time: fetched.has_append_time && original_timestamp(record.headers).is_none(),
                digest: digest(record),
                may_be_foreign: is_dead_letter && group.is_none(),
            };
            last.insert((source.partition, topic.to_owned(), copy.partition), copy);
        })?;
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        for ((partition, ..), copy) in last {
            // A record that the input no longer holds cannot be routed again.
            if self.input.get(&partition).is_some_and(|extent| copy.offset >= extent.start) {
                by_source.entry(partition).or_default().push(copy);
            }
        }
        Ok(by_source)
    }

    /// Reads the sources of each partition's latest copies, until one is the same.
    fn compare(
        &mut self,
        mut candidates: BTreeMap<i32, Vec<RoutedCopy>>,
        mut destinations: Option<&mut Destinations>,
    ) -> Result<Compared> {
        let mut compared = Compared::new();
        for (partition, copies) in &mut candidates {
            let beyond = copies.extract_if(.., |copy| copy.offset >= self.input[partition].end);
            compared.insert(*partition, beyond.map(|copy| (copy, Some(Likeness::Outdated))).collect());
            copies.sort_unstable_by_key(|copy| (!copy.may_be_foreign, copy.timestamp_ms, copy.offset));
        }
        for _ in 0..COMPARISONS_MAX {
            let mut asked = BTreeMap::new();
            for (partition, copies) in &mut candidates {
                asked.extend(copies.pop().map(|copy| (*partition, (copy, None))));
            }
            let source = |copy: &RoutedCopy| copy.offset..copy.offset + 1;
            let sources =
                asked.iter().map(|(at, (copy, _))| ((self.plan.input().topic.clone(), *at), source(copy))).collect();
            // One record of each partition is bound enough.
            let mut bytes_left = usize::MAX;
            let mut failure = None;
            self.read(&sources, &mut bytes_left, |_, fetched| {
                let partition = fetched.partition.index;
                let Some((copy, likeness)) = asked.get_mut(&partition) else { return };
                let found = likeness.insert(copy.likeness(&fetched.record));
                match destinations.as_mut().map(|destinations| destinations.of(partition, &fetched.record)) {
                    Some(Ok(names)) if *found != Likeness::Outdated && !names.contains(&copy.topic) => {
                        *found = Likeness::SentElsewhere
                    }
                    Some(Err(error)) => failure = Some(error),
                    _ => {}
                }
            })?;
            failure.map_or(Ok(()), Err)?;
            for (partition, (copy, likeness)) in asked {
                if likeness == Some(Likeness::Same) {
                    candidates.remove(&partition);
                }
                compared.entry(partition).or_default().push((copy, likeness));
            }
        }
        Ok(compared)
    }

    /// Where the input's first records go, and whether that is where all of them go. If anything was routed before,
    /// those were.
    fn first_destinations(&mut self, destinations: &mut Destinations) -> Result<(BTreeSet<String>, bool)> {
        let mut topics = BTreeSet::new();
        let mut failure = None;
        let is_whole = self.sample(|partition, record| {
            if topics.len() < COMPUTED_OUTPUTS_MAX && failure.is_none() {
                match destinations.of(partition, record) {
                    Ok(names) => topics.extend(names),
                    Err(error) => failure = Some(error),
                }
            }
        })?;
        let are_all = is_whole && topics.len() < COMPUTED_OUTPUTS_MAX;
        failure.map_or(Ok((topics, are_all)), Err)
    }

    /// Visits the input's first records. Returns whether those are all.
    fn sample(&mut self, mut visit: impl FnMut(i32, &Record<'_>)) -> Result<bool> {
        let heads = self.input.iter().map(|(index, extent)| {
            ((self.plan.input().topic.clone(), *index), extent.start..extent.end.min(extent.start + SAMPLE_OFFSETS))
        });
        let mut bytes_left = READ_BYTES_MAX;
        self.read(&heads.collect(), &mut bytes_left, |_, fetched| visit(fetched.partition.index, &fetched.record))?;
        Ok(bytes_left > 0 && self.input.values().all(|extent| extent.end - extent.start <= SAMPLE_OFFSETS))
    }

    fn read(
        &mut self,
        ranges: &ByPartition<Range<i64>>,
        bytes_left: &mut usize,
        mut visit: impl FnMut(&str, &Fetched<'_>),
    ) -> Result<()> {
        if ranges.is_empty() {
            return Ok(());
        }
        let reader = match &mut self.reader {
            Some(reader) => reader,
            empty => empty.insert(RangeReader::for_samples(self.config)?),
        };
        reader.read(ranges, |client, fetched| {
            visit(client.metadata.name(fetched.partition.topic), fetched);
            *bytes_left = bytes_left.saturating_sub(fetched.record.payload_len());
            Ok(if *bytes_left == 0 { Visit::Stop } else { Visit::Next })
        })
    }
}

/// A topic that does not exist has none.
fn partitions_of(cluster: &mut Cluster, topics: &BTreeSet<String>) -> Result<BTreeSet<(String, i32)>> {
    let described = cluster.describe(&Vec::from_iter(topics.iter().cloned()))?;
    Ok(described.partitions().map(|(topic, partition)| (topic.to_owned(), partition.index)).collect())
}

/// From the first offset to the last stable one. A partition that is offline is left out.
fn extents(cluster: &mut Cluster, partitions: &BTreeSet<(String, i32)>) -> Result<ByPartition<Range<i64>>> {
    let starts = cluster.offsets(partitions, Isolation::Committed, EARLIEST)?;
    let ends = cluster.offsets(partitions, Isolation::Committed, LATEST)?;
    Ok(starts.into_iter().filter_map(|(at, start)| ends.get(&at).map(|end| (at, start..*end))).collect())
}
