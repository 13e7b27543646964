//! Notes the changes of leaders and in-sync replicas during a run, on a thread of its own.

use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde::Serialize;

use crate::admin::{ByPartition, Cluster, ClusterShape};
use crate::config::Config;
use crate::driver::{self, host_error};
use crate::error::Result;
use crate::time::Time;

const INTERVAL_MIN: Duration = Duration::from_millis(250);
/// Describing many partitions is work for the brokers that are being measured.
const INTERVAL_PER_PARTITION: Duration = Duration::from_micros(200);
const CHANGES_MAX: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ChangeKind {
    Leader,
    Isr,
}

pub(super) struct Change {
    pub at: Time,
    pub partition: (String, i32),
    pub kind: ChangeKind,
    /// Broker ids. For a leader, one or none.
    pub from: Vec<i32>,
    pub to: Vec<i32>,
}

#[derive(Default)]
pub(super) struct History {
    pub changes: Vec<Change>,
    /// Those beyond the limit.
    pub unlisted: u64,
    pub ended_at: Time,
    latest: ByPartition<Standing>,
}

#[derive(Clone)]
struct Standing {
    leader_epoch: i32,
    leader: Vec<i32>,
    isr: Vec<i32>,
}

impl History {
    fn note(&mut self, shape: &ClusterShape, at: Time) {
        for (topic, described) in shape.partitions() {
            let partition = (topic.to_owned(), described.index);
            let mut isr = described.isr.clone();
            isr.sort_unstable();
            let leader_epoch = shape.leader_epochs.get(&partition).copied().unwrap_or(-1);
            let standing = Standing { leader_epoch, leader: Vec::from_iter(described.leader), isr };
            let former = match self.latest.entry(partition.clone()) {
                // A broker that has just started may know less than the last one that answered.
                Entry::Occupied(known) if (0..known.get().leader_epoch).contains(&leader_epoch) => continue,
                Entry::Occupied(mut known) => known.insert(standing.clone()),
                Entry::Vacant(unknown) => unknown.insert(standing.clone()).clone(),
            };
            let pairs =
                [(ChangeKind::Leader, former.leader, standing.leader), (ChangeKind::Isr, former.isr, standing.isr)];
            for (kind, from, to) in pairs.into_iter().filter(|(_, from, to)| from != to) {
                if self.changes.len() < CHANGES_MAX {
                    self.changes.push(Change { at, partition: partition.clone(), kind, from, to });
                } else {
                    self.unlisted += 1;
                }
            }
        }
    }
}

/// Dropping it ends the thread.
pub(super) struct LeaderWatch {
    is_over: Arc<AtomicBool>,
    thread: Option<JoinHandle<History>>,
}

impl LeaderWatch {
    pub fn start(config: &Config, topics: &[String], partitions: usize) -> Result<Self> {
        let interval = INTERVAL_MIN.max(INTERVAL_PER_PARTITION * partitions as u32);
        let is_over = Arc::<AtomicBool>::default();
        let thread = thread::Builder::new().name("oms-leader-watch".into()).spawn({
            let config = config.clone();
            let topics = topics.to_vec();
            let is_over = is_over.clone();
            move || watch(&config, &topics, interval, &is_over)
        });
        Ok(Self { is_over, thread: Some(thread.map_err(|error| host_error("start a thread", error))?) })
    }

    pub fn finish(mut self) -> History {
        self.end().unwrap_or_default()
    }

    fn end(&mut self) -> Option<History> {
        let thread = self.thread.take()?;
        self.is_over.store(true, Ordering::Relaxed);
        thread.thread().unpark();
        thread.join().ok()
    }
}

impl Drop for LeaderWatch {
    fn drop(&mut self) {
        self.end();
    }
}

/// While no broker answers there is nothing to note. The load itself says why.
fn watch(config: &Config, topics: &[String], interval: Duration, is_over: &Arc<AtomicBool>) -> History {
    let mut history = History::default();
    let mut cluster = None;
    while !is_over.load(Ordering::Relaxed) {
        if cluster.is_none() {
            cluster = Cluster::connect(config).ok();
            let is_over = is_over.clone();
            if let Some(cluster) = &mut cluster {
                cluster.cancel_when(move || is_over.load(Ordering::Relaxed));
            }
        }
        if let Some(Ok(shape)) = cluster.as_mut().map(|cluster| cluster.describe(topics)) {
            history.note(&shape, driver::now());
        }
        thread::park_timeout(interval);
    }
    History { ended_at: driver::now(), ..history }
}
