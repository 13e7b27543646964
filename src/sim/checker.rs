//! Judges a run from the brokers' raw logs.

use std::collections::BTreeMap;

use super::jobs::{INPUT, OUTPUTS, Sightings};
pub(super) use super::log::{Log, Stored, log};
use super::writer::{Receipts, SERIAL, Told};
use crate::broker::Cluster;

/// Every partition of a topic, or none if it does not exist.
fn logs(cluster: &Cluster, topic: &str) -> Vec<Log> {
    let partitions = (0..).take_while(|partition| cluster.extent(topic, *partition).is_some());
    partitions.map(|partition| log(cluster, topic, partition)).collect()
}

/// What each writer was told is true, and its records are in the order written.
pub(super) fn check_receipts(cluster: &Cluster, partitions: i32, writers: &[Receipts]) {
    check_writers(cluster, partitions, writers, None);
}

/// Of a `forgotten` writer, whose producer state may have expired, records may be repeated. The first copies of
/// those that were acknowledged must still be in order, and what it was told must still be true.
pub(super) fn check_writers(cluster: &Cluster, partitions: i32, writers: &[Receipts], forgotten: Option<usize>) {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for partition in 0..partitions {
        let mut latest = BTreeMap::new();
        for record in log(cluster, INPUT, partition).committed {
            let number = u64::from_be_bytes(record.header(SERIAL).unwrap().try_into().unwrap());
            let writer = (number >> 56) as usize;
            let serial = number as u32 as usize;
            let places = places.entry((writer, serial)).or_default();
            places.push((partition, record.offset));
            let is_forgotten = forgotten == Some(writer);
            assert!(places.len() == 1 || is_forgotten, "record {serial} of writer {writer} is duplicated");
            if !is_forgotten || places.len() == 1 && matches!(writers[writer].borrow()[serial], Told::Written(_)) {
                let previous = latest.insert(writer, serial);
                assert!(previous < Some(serial), "record {serial} of writer {writer} is reordered");
            }
        }
    }
    for (writer, receipts) in writers.iter().enumerate() {
        for (serial, told) in receipts.borrow().iter().enumerate() {
            let places = places.remove(&(writer, serial)).unwrap_or_default();
            let is_true = match *told {
                Told::Nothing => false,
                Told::Written(None) => !places.is_empty(),
                Told::Written(Some(stated)) => places.contains(&stated),
                Told::NotWritten => places.is_empty(),
                Told::Unknown => true,
            };
            assert!(is_true, "writer {writer} was told {told:?} of record {serial}, which is at {places:?}");
        }
    }
}

/// What has happened that the logs no longer show.
#[derive(Default)]
pub(super) struct History {
    /// Each partition of each deleted topic, as it was then.
    deleted: Vec<(&'static str, Log)>,
    /// Partitions of the input whose committed offset expired, each with that offset. Routers then begin at the
    /// start, so each record below it is routed once more.
    pub expired_offsets: Vec<(i32, i64)>,
}

impl History {
    pub fn delete_topic(&mut self, cluster: &mut Cluster, topic: &'static str) {
        self.deleted.extend(logs(cluster, topic).into_iter().map(|log| (topic, log)));
        cluster.delete_topic(topic);
    }

    pub fn has_deleted(&self, topic: &str) -> bool {
        self.deleted.iter().any(|(deleted, _)| *deleted == topic)
    }

    fn expiries(&self, partition: i32) -> impl Iterator<Item = i64> {
        self.expired_offsets.iter().filter(move |(index, _)| *index == partition).map(|(_, offset)| *offset)
    }
}

/// Where a record may end up.
#[derive(Debug, Clone, Copy)]
pub(super) struct Route {
    pub topic: &'static str,
    /// The `oms.error.cause` that it must have there. `None` allows any.
    pub cause: Option<&'static str>,
    /// Whether it may have another timestamp there, with its own in `oms.error.timestamp`.
    pub may_be_redated: bool,
}

impl Route {
    pub fn to(topic: &'static str) -> Self {
        Self { topic, cause: None, may_be_redated: false }
    }
}

struct Input {
    partition: i32,
    record: Stored,
    /// How many more times it is to be found in the committed output.
    owed: usize,
}

/// [`check_routes`] for a run without a history, whose records go by their values alone.
pub(super) fn check_routing(
    cluster: &Cluster,
    input_partitions: i32,
    output_partitions: i32,
    routes: impl Fn(Option<&[u8]>) -> Vec<&'static str>,
) {
    assert!(cluster.extent(INPUT, input_partitions - 1).is_some());
    assert!(OUTPUTS.iter().all(|topic| cluster.extent(topic, output_partitions - 1).is_some()));
    check_routes(cluster, &History::default(), &OUTPUTS, |input| {
        routes(input.value.as_deref()).into_iter().map(Route::to).collect()
    });
}

/// Each committed input is in the committed output once, unchanged, in order, and on a route that `routes` allows
/// for it. Nothing else is there.
pub(super) fn check_routes(
    cluster: &Cluster,
    history: &History,
    outputs: &[&'static str],
    routes: impl Fn(&Stored) -> Vec<Route>,
) {
    let mut inputs = BTreeMap::new();
    for (log, partition) in logs(cluster, INPUT).into_iter().zip(0..) {
        for record in log.committed {
            let owed = 1 + history.expiries(partition).filter(|expired| record.offset < *expired).count();
            inputs.insert(format!("{INPUT}:{partition}:{}", record.offset), Input { partition, record, owed });
        }
    }
    let present =
        Vec::from_iter(outputs.iter().flat_map(|topic| logs(cluster, topic).into_iter().map(|log| (*topic, log))));
    for (topic, log) in history.deleted.iter().chain(&present) {
        let mut latest = BTreeMap::new();
        let mut restarts = BTreeMap::<i32, usize>::new();
        for output in &log.committed {
            let source = output.text("oms.source").unwrap_or_else(|| panic!("{output:?} names no source"));
            let input = inputs.get_mut(source).unwrap_or_else(|| panic!("{source} was never committed"));
            input.owed = input.owed.checked_sub(1).unwrap_or_else(|| panic!("{source} is duplicated, on {topic}"));
            if latest.insert(input.partition, input.record.offset) >= Some(input.record.offset) {
                let restarts = restarts.entry(input.partition).or_default();
                *restarts += 1;
                assert!(*restarts <= history.expiries(input.partition).count(), "{source} is reordered");
            }
            check_copy(source, &input.record, topic, output, &routes(&input.record));
        }
    }
    // A transaction that was open when its topic was deleted may have committed since.
    for output in history.deleted.iter().flat_map(|(_, log)| &log.undecided) {
        if let Some(input) = output.text("oms.source").and_then(|source| inputs.get_mut(source)) {
            input.owed = input.owed.saturating_sub(1);
        }
    }
    let lost = Vec::from_iter(inputs.iter().filter(|(_, input)| input.owed > 0).map(|(source, _)| source).take(10));
    assert!(lost.is_empty(), "lost: {lost:?}");
}

fn check_copy(source: &str, input: &Stored, topic: &str, output: &Stored, routes: &[Route]) {
    let cause = output.text("oms.error.cause");
    let route = routes.iter().find(|route| route.topic == topic && (route.cause.is_none() || route.cause == cause));
    let route = route.unwrap_or_else(|| {
        panic!("{source} is on {topic}, not in {routes:?}: {cause:?}, {:?}", output.text("oms.error.message"))
    });
    let mut copy = Stored { offset: input.offset, ..output.clone() };
    if let Some(original) = output.text("oms.error.timestamp") {
        assert!(route.may_be_redated, "{source} was given another timestamp without need");
        copy.timestamp_ms = original.parse().unwrap();
    }
    copy.headers.retain(|(name, _)| !name.starts_with("oms."));
    assert_eq!(copy, *input, "{source} is altered");
}

/// A reader saw exactly the committed records of `topic`, in order: none aborted, none twice.
pub(super) fn check_sightings(cluster: &Cluster, topic: &str, partitions: i32, sightings: &Sightings) {
    for partition in 0..partitions {
        let seen = sightings
            .borrow()
            .iter()
            .filter(|seen| seen.0 == topic && seen.1 == partition)
            .map(|seen| seen.2)
            .collect::<Vec<_>>();
        let committed = log(cluster, topic, partition).committed.iter().map(|record| record.offset).collect::<Vec<_>>();
        assert!(seen == committed, "the reader of {topic}-{partition} saw {seen:?}, not {committed:?}");
    }
}
