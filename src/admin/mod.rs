//! What the `topics`, `groups` and `transactions` commands do, as calls.
//!
//! ```
//! use oms_engine::admin::{Admin, NewTopic};
//! use oms_engine::{Config, EmbeddedBroker};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let broker = EmbeddedBroker::builder().start()?;
//! let admin = Admin::connect(&Config::new(&broker.address().to_string())?)?;
//!
//! admin.create_topic(&NewTopic::new("orders").partitions(3))?;
//! admin.add_partitions("orders", 6)?;
//! assert_eq!(admin.describe_topic("orders")?.partitions.len(), 6);
//!
//! for group in admin.list_groups()? {
//!     println!("{} is {} behind", group.id, admin.describe_group(&group.id)?.lag());
//! }
//! # Ok(())
//! # }
//! ```

mod cluster;
mod configs;
mod describe;
mod extents;
mod group_changes;
mod groups;
mod lag;
mod logs;
mod producers;
mod quotas;
mod range_reader;
mod replication;
mod search;
mod selection;
mod shape;
mod tail;
mod topics;
mod transactions;

pub use configs::TopicSetting;
pub use extents::PartitionExtent;
pub use group_changes::{GroupChange, OffsetChange};
pub use groups::{GroupDescription, GroupListing, GroupMember};
pub use lag::PartitionLag;
pub use shape::{PartitionDescription, TopicDescription};
pub use topics::NewTopic;
pub use transactions::{HeldPartition, OpenTransaction, TransactionState};

pub(crate) use cluster::Cluster;
pub(crate) use configs::Settings;
pub(crate) use range_reader::{RangeReader, Visit};
pub(crate) use search::{Found, Search};
pub(crate) use selection::{OffsetRange, Selection};
#[cfg(test)]
pub(crate) use shape::Broker;
pub(crate) use shape::{ByPartition, ClusterShape};
pub(crate) use topics::TopicShape;

use std::collections::BTreeSet;
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use crate::background::Pending;
use crate::client::request::LATEST;
use crate::config::Config;
use crate::driver::host_error;
use crate::error::{Error, ErrorKind, Result};
use crate::position::Position;

type Task = Box<dyn FnOnce(&mut Cluster) + Send>;

/// A client for a cluster's topics, groups and transactions. Its calls block; [`call`](Self::call) does not.
///
/// A call retries through failovers for `default.api.timeout.ms`. A change returns once every live broker knows
/// of it. Clones share one thread and its connections, and take turns. The thread ends with the last clone.
#[derive(Debug, Clone)]
pub struct Admin {
    tasks: SyncSender<Task>,
}

impl Admin {
    /// Returns once a broker has answered.
    pub fn connect(config: &Config) -> Result<Self> {
        config.validate()?;
        let config = config.clone();
        let (tasks, queue) = mpsc::sync_channel::<Task>(0);
        let (report, outcome) = mpsc::sync_channel(1);
        // Connections cannot leave the thread that opened them, and a handle should be able to.
        let serve = move || match Cluster::connect(&config) {
            Ok(mut cluster) => {
                let _ = report.send(Ok(()));
                queue.into_iter().for_each(|task| task(&mut cluster));
            }
            Err(error) => _ = report.send(Err(error)),
        };
        thread::Builder::new()
            .name("oms-admin".into())
            .spawn(serve)
            .map_err(|error| host_error("start a thread", error))?;
        outcome.recv().map_err(ended)?.map(|()| Self { tasks })
    }

    /// Like [`connect`](Self::connect), without blocking.
    pub fn connect_async(config: &Config) -> Pending<Self> {
        let config = config.clone();
        Pending::in_background(move || Self::connect(&config))
    }

    /// Makes any of the other calls on a thread of the library's, without blocking.
    ///
    /// ```no_run
    /// # async fn run(admin: oms_engine::Admin) -> oms_engine::Result<()> {
    /// let lag = admin.call(|admin| admin.describe_group("billing")).await?.lag();
    /// # Ok(())
    /// # }
    /// ```
    pub fn call<T: Send + 'static>(&self, calls: impl FnOnce(&Self) -> Result<T> + Send + 'static) -> Pending<T> {
        let admin = self.clone();
        Pending::in_background(move || calls(&admin))
    }

    fn run<T: Send + 'static>(&self, work: impl FnOnce(&mut Cluster) -> Result<T> + Send + 'static) -> Result<T> {
        let (report, outcome) = mpsc::sync_channel(1);
        self.tasks.send(Box::new(move |cluster| _ = report.send(work(cluster)))).map_err(ended)?;
        outcome.recv().map_err(ended)?
    }

    /// [`run`](Self::run), for work on one topic or group.
    fn run_on<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&mut Cluster, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let name = name.to_owned();
        self.run(move |cluster| work(cluster, &name))
    }

    /// Every topic that this client may describe, internal ones too, in order of name.
    pub fn list_topics(&self) -> Result<Vec<TopicDescription>> {
        self.run(|cluster| Ok(cluster.whole()?.topics))
    }

    /// A topic's partitions, with their leaders and replicas.
    ///
    /// # Errors
    /// [`ErrorKind::UnknownTopic`] if it does not exist, as in every call that names a topic.
    pub fn describe_topic(&self, topic: &str) -> Result<TopicDescription> {
        self.run_on(topic, |cluster, topic| Ok(cluster.topic(topic)?.1))
    }

    /// How many offsets open transactions hold back, in those of `partitions` that have a leader.
    pub(crate) fn held_back(&self, partitions: BTreeSet<(String, i32)>) -> Result<ByPartition<u64>> {
        self.run(move |cluster| cluster.held_back(&partitions))
    }

    /// Where each partition of these topics starts and ends, and its size. In order of topic and index.
    pub fn topic_offsets(&self, topics: &[&str]) -> Result<Vec<PartitionExtent>> {
        let topics = owned(topics);
        self.run(move |cluster| cluster.extents(&topics))
    }

    /// By partition: where a consumer of the configured isolation would stop.
    pub(crate) fn ends(&self, topic: &str) -> Result<Vec<i64>> {
        self.run_on(topic, |cluster, topic| cluster.topic_offsets(topic, cluster.config.isolation, LATEST))
    }

    /// Creates a topic, and describes it.
    ///
    /// # Errors
    /// [`ErrorKind::Refused`] if it exists, or if the cluster does not accept its shape or settings.
    pub fn create_topic(&self, topic: &NewTopic) -> Result<TopicDescription> {
        let topic = topic.clone();
        self.run(move |cluster| cluster.create_topic(&topic))
    }

    /// Deletes a topic and its records.
    pub fn delete_topic(&self, topic: &str) -> Result<()> {
        self.run_on(topic, Cluster::delete_topic)
    }

    /// Adds partitions until the topic has `total`. Most keys then belong to another partition than before.
    pub fn add_partitions(&self, topic: &str, total: u32) -> Result<()> {
        self.run_on(topic, move |cluster, topic| cluster.add_partitions(topic, total))
    }

    /// Every setting of a topic, defaults too, in order of name.
    pub fn topic_config(&self, topic: &str) -> Result<Vec<TopicSetting>> {
        self.run_on(topic, Cluster::topic_config)
    }

    /// Changes some settings of a topic, all or none. A setting without a value returns to the cluster's default.
    ///
    /// ```no_run
    /// # fn run(admin: oms_engine::Admin) -> oms_engine::Result<()> {
    /// admin.set_topic_config("orders", &[("retention.ms", Some("3600000")), ("min.insync.replicas", None)])
    /// # }
    /// ```
    pub fn set_topic_config(&self, topic: &str, changes: &[(&str, Option<&str>)]) -> Result<()> {
        let changes = Vec::from_iter(changes.iter().map(|&(name, value)| (name.to_owned(), value.map(str::to_owned))));
        self.run_on(topic, move |cluster, topic| cluster.set_topic_config(topic, &changes))
    }

    /// Adds or drops followers until each partition has `replicas` copies, and returns how many partitions change.
    ///
    /// Leaders stay, and replicas spread over racks. Brokers copy the data after this returns, without a throttle.
    ///
    /// # Errors
    /// [`ErrorKind::Refused`] while a replica is out of sync, and [`ErrorKind::Config`] if `replicas` is above the
    /// number of live brokers, or would fall below the topic's `min.insync.replicas`.
    pub fn set_replication_factor(&self, topic: &str, replicas: u16) -> Result<usize> {
        self.run_on(topic, move |cluster, topic| cluster.set_replication_factor(topic, replicas.into()))
    }

    /// The groups of all brokers, each once, in order of id.
    pub fn list_groups(&self) -> Result<Vec<GroupListing>> {
        self.run(Cluster::list_groups)
    }

    /// A consumer group's members, and its lag on each partition.
    ///
    /// # Errors
    /// [`ErrorKind::UnknownGroup`] if it has neither members nor offsets on record.
    pub fn describe_group(&self, group: &str) -> Result<GroupDescription> {
        self.run_on(group, Cluster::describe_group)
    }

    /// Plans to move `group` in these `partitions` of `topic`, or without any in all. An offset outside the log
    /// becomes its nearer end. A group that does not exist is created.
    ///
    /// ```no_run
    /// # fn run(admin: oms_engine::Admin) -> oms_engine::Result<()> {
    /// let change = admin.plan_reset("billing", "orders", &[], oms_engine::Position::Shift(-10))?;
    /// admin.apply(&change)
    /// # }
    /// ```
    ///
    /// # Errors
    /// [`ErrorKind::Refused`] if the group has members, as in every plan and in [`apply`](Self::apply).
    pub fn plan_reset(&self, group: &str, topic: &str, partitions: &[i32], to: Position) -> Result<GroupChange> {
        let topic = topic.to_owned();
        let partitions = partitions.to_vec();
        self.run_on(group, move |cluster, group| cluster.plan_reset(group, &topic, &partitions, to))
    }

    /// Plans to give the group `to` the offsets that `from` has now. It keeps those of other partitions.
    pub fn plan_copy(&self, from: &str, to: &str) -> Result<GroupChange> {
        let to = to.to_owned();
        self.run_on(from, move |cluster, from| cluster.plan_copy(from, &to))
    }

    /// Plans to delete a group, with all its offsets.
    pub fn plan_deletion(&self, group: &str) -> Result<GroupChange> {
        self.run_on(group, Cluster::plan_deletion)
    }

    /// Makes a change that was planned.
    pub fn apply(&self, change: &GroupChange) -> Result<()> {
        let change = change.clone();
        self.run(move |cluster| cluster.apply(&change))
    }

    /// The open transactions that have a partition in one of `topics`, or without any topics all. The oldest comes first.
    ///
    /// # Errors
    /// [`ErrorKind::Refused`] before Kafka 3.0.
    pub fn list_transactions(&self, topics: &[&str]) -> Result<Vec<OpenTransaction>> {
        let topics = owned(topics);
        self.run(move |cluster| cluster.open_transactions(&topics))
    }

    /// Aborts a transaction that was listed as ongoing or as hanging. The producer of an ongoing one is fenced.
    ///
    /// One whose state is unknown is refused. A caller who knows that its producer is gone can set that to hanging.
    pub fn abort_transaction(&self, transaction: &OpenTransaction) -> Result<()> {
        let transaction = transaction.clone();
        self.run(move |cluster| cluster.abort_transaction(&transaction))
    }
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| (*name).to_owned()).collect()
}

fn ended<T>(_: T) -> Error {
    Error::new(ErrorKind::Stopped, "the admin client's thread has ended", "Connect again")
}
