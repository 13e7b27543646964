//! Creates a run's topics, and deletes those again. Their names have the run's random number, so they are no one else's.

use super::plan::Topics;
use super::roles::Roles;
use crate::admin::{Cluster, TopicShape};
use crate::error::Result;

impl Roles {
    /// If that fails, nothing is left behind.
    pub fn provide_topics(&self, cluster: &mut Cluster) -> Result<()> {
        for load in &self.scenario.loads {
            if let Topics::Existing(names) = &load.topics {
                cluster.partition_counts(names)?;
            }
        }
        let created = self.scenario.loads.iter().try_for_each(|load| {
            let Topics::New { partitions, replicas, configs, .. } = &load.topics else { return Ok(()) };
            let shape = TopicShape { partitions: Some(*partitions), replicas: *replicas, configs: configs.clone() };
            cluster.create_for_run(&self.topics(load), &shape)
        });
        created.inspect_err(|_| self.delete_own_topics(cluster))
    }

    pub fn own_topics(&self) -> Vec<String> {
        let loads = self.scenario.loads.iter().filter(|load| matches!(load.topics, Topics::New { .. }));
        loads.flat_map(|load| self.topics(load)).collect()
    }

    pub fn delete_own_topics(&self, cluster: &mut Cluster) {
        if let Err(error) = cluster.delete_topics(&self.own_topics()) {
            tracing::warn!("the run's topics, {}-*, may be left behind: {error}", self.prefix());
        }
    }
}
