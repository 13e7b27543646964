//! The topic settings that bear on routing, as far as this client may read them.

use std::collections::BTreeMap;

use super::go_on_without;
use crate::admin::{Cluster, Settings};
use crate::error::Result;
use crate::printable::listed;

pub(super) const CLEANUP_POLICY: &str = "cleanup.policy";
pub(super) const RETENTION_MS: &str = "retention.ms";
pub(super) const RETENTION_BYTES: &str = "retention.bytes";
pub(super) const MESSAGE_BYTES: &str = "max.message.bytes";
pub(super) const TIMESTAMP_TYPE: &str = "message.timestamp.type";
pub(super) const TIMESTAMP_BEFORE: &str = "message.timestamp.before.max.ms";
pub(super) const TIMESTAMP_AFTER: &str = "message.timestamp.after.max.ms";
/// Both bounds in one, until Kafka 4.0.
pub(super) const TIMESTAMP_DIFFERENCE: &str = "message.timestamp.difference.max.ms";
pub(super) const TIERED_STORAGE: [&str; 3] = ["remote.storage.enable", "local.retention.ms", "local.retention.bytes"];
pub(crate) const MIN_IN_SYNC: &str = "min.insync.replicas";
pub(crate) const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";

pub(super) const KEYS: &[&str] = &[
    CLEANUP_POLICY,
    RETENTION_MS,
    RETENTION_BYTES,
    MESSAGE_BYTES,
    TIMESTAMP_TYPE,
    TIMESTAMP_BEFORE,
    TIMESTAMP_AFTER,
    TIMESTAMP_DIFFERENCE,
    TIERED_STORAGE[0],
    TIERED_STORAGE[1],
    TIERED_STORAGE[2],
    MIN_IN_SYNC,
    UNCLEAN_ELECTION,
];

pub(super) type ByTopic = BTreeMap<String, Settings>;

/// Leaves out, with one warning, the topics whose settings cannot be read.
pub(super) fn read(cluster: &mut Cluster, topics: &[String]) -> Result<ByTopic> {
    let answers = match cluster.settings_of_topics(topics, KEYS) {
        Ok(answers) => answers,
        Err(error) => return go_on_without("the topics' settings are", error).map(|()| ByTopic::new()),
    };
    if let Some(error) = answers.values().find_map(|answer| answer.clone().err()) {
        let hidden = answers.iter().filter(|(_, answer)| answer.is_err()).map(|(name, _)| name.as_str());
        go_on_without(&format!("the settings of {} are", listed(&Vec::from_iter(hidden))), error)?;
    }
    Ok(answers.into_iter().filter_map(|(name, answer)| Some((name, answer.ok()?))).collect())
}
