//! The topics that a command may create.

use clap::Args;

use crate::admin::{Cluster, TopicShape};
use crate::error::Result;
use crate::pipeline::RouterPlan;
use crate::startup::create_outputs;

#[derive(Args, Clone)]
#[command(next_help_heading = "New topics")]
pub(in crate::cli) struct NewTopicArgs {
    /// How many partitions a new topic gets
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many replicas a new topic gets [default: 3, or as many as there are brokers]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
}

impl NewTopicArgs {
    pub fn shape(&self, default_partitions: usize) -> TopicShape {
        TopicShape {
            partitions: Some(self.partitions.map_or(default_partitions as u32, i32::unsigned_abs)),
            replicas: self.replication_factor.map(i16::unsigned_abs),
            configs: Vec::new(),
        }
    }
}

#[derive(Args, Clone)]
pub(in crate::cli) struct CreateArgs {
    /// Create the topics that do not exist
    #[arg(long, help_heading = "New topics")]
    create_topics: bool,
    #[command(flatten)]
    new: NewTopicArgs,
}

impl CreateArgs {
    pub const DEFAULT_PARTITIONS: usize = 16;

    /// Makes sure that `names` exist, and returns the first one's number of partitions.
    pub fn provide(&self, cluster: &mut Cluster, names: &[String], default_partitions: usize) -> Result<usize> {
        let missing = cluster.missing(names)?;
        if self.create_topics {
            cluster.create_for_run(&missing, &self.new.shape(default_partitions))?;
        }
        Ok(cluster.partition_counts(names)?.first().copied().unwrap_or(0))
    }

    /// Creates a router's topics, if that was asked for. The outputs take the input's partitions and limits.
    pub fn provide_for_router(&self, cluster: &mut Cluster, plan: &RouterPlan) -> Result<()> {
        if !self.create_topics {
            return Ok(());
        }
        for plan in plan.by_input() {
            let input = &plan.input().topic;
            let partitions = self.provide(cluster, std::slice::from_ref(input), Self::DEFAULT_PARTITIONS)?;
            let missing = cluster.missing(&plan.written_topics())?;
            create_outputs(cluster, input, &missing, &self.new.shape(partitions))?;
        }
        Ok(())
    }
}
