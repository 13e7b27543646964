//! Whether what a router commits survives the loss of a broker.
//!
//! That takes the outputs, and also the two topics in which Kafka keeps offsets and transactions: a commit that is
//! lost there has its records routed again.

use super::settings::{self, ByTopic, MIN_IN_SYNC, UNCLEAN_ELECTION};
use super::warn_of;
use crate::admin::{Cluster, ClusterShape, Settings, TopicDescription};
use crate::error::{ErrorKind, Result};

pub(crate) const REPLICAS_MIN: usize = 3;
pub(crate) const IN_SYNC_MIN: usize = 2;

const OFFSETS: &str = "__consumer_offsets";
/// Each topic, and the broker setting that gives its replicas. Brokers create them on first use.
pub(crate) const INTERNAL: [(&str, &str); 2] = [
    (OFFSETS, "offsets.topic.replication.factor"),
    ("__transaction_state", "transaction.state.log.replication.factor"),
];

/// What this client may see of Kafka's own topics. Most may see nothing, which is not worth a warning.
#[derive(Default)]
pub(super) struct InternalTopics {
    existing: Vec<TopicDescription>,
    settings: ByTopic,
    planned: Vec<Planned>,
}

/// A topic that brokers have yet to create.
struct Planned {
    name: &'static str,
    key: &'static str,
    replicas: usize,
}

impl InternalTopics {
    pub fn describe(cluster: &mut Cluster) -> Result<Self> {
        let mut topics = Self::default();
        for (name, key) in INTERNAL {
            match topics.add(cluster, name, key) {
                Err(error) if error.kind() == ErrorKind::Stopped => return Err(error),
                _ => {}
            }
        }
        Ok(topics)
    }

    fn add(&mut self, cluster: &mut Cluster, name: &'static str, key: &'static str) -> Result<()> {
        let names = [name.to_owned()];
        let Some(topic) = cluster.describe(&names)?.topics.pop() else {
            let replicas = cluster.settings_of_a_broker(&[key])?.number(key);
            self.planned.extend(replicas.map(|replicas| Planned { name, key, replicas }));
            return Ok(());
        };
        self.existing.push(topic);
        for (name, settings) in cluster.settings_of_topics(&names, settings::KEYS)? {
            self.settings.insert(name, settings?);
        }
        Ok(())
    }

    /// Whether no group has ever had an offset, nor can be asked for one.
    pub fn rules_out_offsets(&self, cluster: &ClusterShape) -> bool {
        self.planned.iter().any(|topic| topic.name == OFFSETS && topic.replicas > cluster.brokers.len())
    }
}

/// `written` describes the outputs and the error topic.
pub(super) fn warn(written: &ClusterShape, settings: &ByTopic, internal: &InternalTopics) {
    let brokers = written.brokers.len();
    for Planned { name, key, replicas } in internal.planned.iter().filter(|topic| topic.replicas > brokers) {
        tracing::warn!(
            "nothing can be routed until brokers create '{name}', for which {key}={replicas} needs more than the \
             {brokers} that are up. Lower that setting on the brokers, or start more"
        );
    }
    let topics = Vec::from_iter(written.topics.iter().chain(&internal.existing));
    if brokers == 1 && topics.iter().all(|topic| replicas(topic) == 1) {
        tracing::warn!(
            "the cluster has one broker and no replication, so its failure can lose or repeat records. In production, \
             use replication factor {REPLICAS_MIN} and {MIN_IN_SYNC}={IN_SYNC_MIN}"
        );
        return;
    }

    let few = topics.iter().filter(|topic| replicas(topic) < REPLICAS_MIN).map(|topic| topic.name.as_str());
    let few_planned = internal.planned.iter().filter(|topic| topic.replicas < REPLICAS_MIN).map(|topic| topic.name);
    warn_of(
        &Vec::from_iter(few.chain(few_planned)),
        &format!(
            "the replication factor is below {REPLICAS_MIN}, so a broker's failure can stop routing or lose records"
        ),
        "Raise it",
    );
    // Neither setting changes anything for a single replica.
    let replicated = |is_at_fault: fn(&Settings) -> bool| {
        let names = topics.iter().filter(|topic| replicas(topic) > 1).map(|topic| topic.name.as_str());
        Vec::from_iter(
            names.filter(|name| settings.get(*name).or(internal.settings.get(*name)).is_some_and(is_at_fault)),
        )
    };
    warn_of(
        &replicated(|settings| settings.number(MIN_IN_SYNC).is_some_and(|count: usize| count < IN_SYNC_MIN)),
        &format!("{MIN_IN_SYNC} is 1, so a commit may rest on one broker and be lost with it"),
        &format!("Set it to {IN_SYNC_MIN}"),
    );
    warn_of(
        &replicated(|settings| settings.value(UNCLEAN_ELECTION) == Some("true")),
        &format!("{UNCLEAN_ELECTION} is true, so a replica that lacks commits may become the leader"),
        "Set it to false",
    );
}

pub(crate) fn replicas(topic: &TopicDescription) -> usize {
    topic.partitions.iter().map(|partition| partition.replicas.len()).min().unwrap_or(0)
}
