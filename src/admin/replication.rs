//! Changes a topic's replication factor, which Kafka has no setting for: each partition is given new replicas.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, BrokerId, TopicName};

use super::cluster::{Cluster, check};
use super::topics::controller_timeout_ms;
use super::{ClusterShape, PartitionDescription, TopicDescription, configs};
use crate::client::text;
use crate::error::{Error, ErrorKind, Result};

/// Brokers, each with its rack.
type Racks<'a> = BTreeMap<i32, Option<&'a str>>;

impl Cluster {
    pub(super) fn set_replication_factor(&mut self, name: &str, factor: usize) -> Result<usize> {
        let attempt = format!("change the replication factor of topic '{name}'");
        let (shape, topic) = self.topic(name)?;
        if !(1..=shape.brokers.len()).contains(&factor) {
            let cause = format_args!("cannot {attempt} to {factor}");
            return Err(Error::config(cause, format_args!("Ask for 1 to {}, the live brokers", shape.brokers.len())));
        }
        if topic.partitions.iter().all(|partition| partition.replicas.len() == factor) {
            return Ok(0);
        }
        self.check_safe(&attempt, &topic, factor)?;
        let cluster = self.whole()?;
        let racks = usable_brokers(&cluster);
        if racks.len() < factor {
            let cause = format_args!("cannot {attempt} to {factor}: only {} brokers keep up", racks.len());
            return Err(Error::new(ErrorKind::Refused, cause, "Wait until the others are in sync"));
        }
        let changed = resize(&topic, &racks, factor);

        let partitions = changed.iter().map(|(index, replicas)| {
            let replicas = replicas.iter().copied().map(BrokerId).collect();
            ReassignablePartition::default().with_partition_index(*index).with_replicas(Some(replicas))
        });
        let reassigned =
            ReassignableTopic::default().with_name(TopicName(text(name))).with_partitions(partitions.collect());
        let request = AlterPartitionReassignmentsRequest::default()
            .with_timeout_ms(controller_timeout_ms(self))
            .with_topics(vec![reassigned]);
        let reply = self.ask_controller(&attempt, &request, None)?.reply;
        check(&attempt, reply.error_code, reply.error_message.as_ref())?;
        for result in reply.responses.iter().flat_map(|topic| &topic.partitions) {
            check(&attempt, result.error_code, result.error_message.as_ref())?;
        }
        self.await_brokers(name, |seen| {
            seen.is_some_and(|seen| seen.partitions.iter().all(|partition| partition.replicas.len() == factor))
        })?;
        Ok(changed.len())
    }

    fn check_safe(&mut self, attempt: &str, topic: &TopicDescription, factor: usize) -> Result<()> {
        // Such a partition may be in the middle of a reassignment, which ours would replace.
        if let Some(partition) = topic.partitions.iter().find(|partition| partition.is_under_replicated()) {
            let cause = format_args!("cannot {attempt}: partition {} has a replica out of sync", partition.index);
            return Err(Error::new(ErrorKind::Refused, cause, "Wait until all replicas are in sync"));
        }
        if topic.partitions.iter().any(|partition| partition.replicas.len() > factor)
            && let Some(in_sync_min) = configs::number::<usize>(&self.topic_config(&topic.name)?, "min.insync.replicas")
            && factor < in_sync_min
        {
            let cause = format_args!("cannot {attempt} to {factor}: its min.insync.replicas is {in_sync_min}");
            return Err(Error::config(cause, "Lower min.insync.replicas first"));
        }
        Ok(())
    }
}

/// The live brokers, less those that have replicas and none in sync. One without any replica is most likely new.
fn usable_brokers(cluster: &ClusterShape) -> Racks<'_> {
    let in_sync = cluster.brokers_in_sync();
    let has_replicas = |id| cluster.partitions().any(|(_, partition)| partition.replicas.contains(id));
    let usable = cluster.brokers.iter().filter(|(id, _)| in_sync.contains(id) || !has_replicas(*id));
    usable.map(|(id, broker)| (*id, broker.rack.as_deref())).collect()
}

/// The new replicas of each partition that does not have `factor` of them. A partition keeps as many racks as it
/// can, and after that the topic's replicas are kept even among brokers.
fn resize(topic: &TopicDescription, racks: &Racks<'_>, factor: usize) -> Vec<(i32, Vec<i32>)> {
    let mut held = BTreeMap::<i32, usize>::new();
    for id in topic.partitions.iter().flat_map(|partition| &partition.replicas) {
        *held.entry(*id).or_default() += 1;
    }
    let resize_one = |partition: &PartitionDescription| {
        let mut replicas = partition.replicas.clone();
        loop {
            let crowding = |id: &i32| {
                let neighbours = replicas.iter().filter(|other| racks.get(other) == racks.get(id)).count();
                (neighbours, held.get(id).copied().unwrap_or(0))
            };
            // Racks come before the preferred leader, which may share one with the actual leader.
            let dispensability = |id: &i32| {
                let (neighbours, held) = crowding(id);
                (neighbours, Some(id) != replicas.first(), held)
            };
            if replicas.len() < factor
                && let Some(&id) = racks.keys().filter(|id| !replicas.contains(id)).min_by_key(|id| crowding(id))
            {
                replicas.push(id);
                *held.entry(id).or_default() += 1;
            } else if replicas.len() > factor
                && let followers = replicas.iter().filter(|id| Some(**id) != partition.leader)
                && let Some(&id) = followers.min_by_key(|id| Reverse(dispensability(id)))
            {
                replicas.retain(|other| *other != id);
                *held.entry(id).or_default() -= 1;
            } else {
                return (partition.index, replicas);
            }
        }
    };
    topic.partitions.iter().filter(|partition| partition.replicas.len() != factor).map(resize_one).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::admin::Broker;

    fn resized(replicas: &[&[i32]], factor: usize) -> Vec<Vec<i32>> {
        let partitions = replicas.iter().zip(0..).map(|(ids, index)| PartitionDescription {
            index,
            leader: Some(ids[0]),
            replicas: ids.to_vec(),
            isr: ids.to_vec(),
        });
        let topic = TopicDescription { name: "orders".into(), is_internal: false, partitions: partitions.collect() };
        let racks = [(1, Some("a")), (2, Some("a")), (3, Some("b")), (4, Some("b"))].into();
        resize(&topic, &racks, factor).into_iter().map(|(_, replicas)| replicas).collect()
    }

    #[test]
    fn new_replicas_go_to_other_racks_and_to_the_emptiest_brokers() {
        assert_eq!(resized(&[&[1], &[2], &[3], &[4]], 2), [[1, 3], [2, 4], [3, 1], [4, 2]]);
    }

    #[test]
    fn dropping_replicas_keeps_the_leader_and_the_racks() {
        assert_eq!(resized(&[&[1, 3, 2], &[4, 3, 2], &[1, 4]], 2), [[1, 3], [4, 2]]);
    }

    #[test]
    fn dropping_replicas_keeps_as_many_racks_as_it_can_whichever_replica_leads() {
        let racks: Racks<'_> = (0..9).map(|id| (id, Some(["a", "b", "c"][id as usize % 3]))).collect();
        let rack_count = |ids: &[i32]| BTreeSet::from_iter(ids.iter().map(|id| racks[id])).len();
        for seed in 0..1_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut replicas = Vec::from_iter(0..9);
            random.shuffle(&mut replicas);
            replicas.truncate(random.usize(2..7));
            let leader = random.choice(replicas.clone());
            let factor = random.usize(1..replicas.len());
            let partition =
                PartitionDescription { index: 0, leader, replicas: replicas.clone(), isr: replicas.clone() };
            let topic = TopicDescription { name: "orders".into(), is_internal: false, partitions: vec![partition] };
            let kept = resize(&topic, &racks, factor).remove(0).1;
            assert!(kept.len() == factor && kept.contains(&leader.unwrap()), "seed {seed}");
            assert_eq!(rack_count(&kept), rack_count(&replicas).min(factor), "seed {seed}");
        }
    }

    #[test]
    fn an_empty_broker_may_get_replicas_and_one_that_is_behind_on_all_of_its_own_may_not() {
        let brokers = (1..4).map(|id| (id, Broker { host: String::new(), port: 0, rack: None })).collect();
        let partition = PartitionDescription { index: 0, leader: Some(1), replicas: vec![1, 2], isr: vec![1] };
        let topic = TopicDescription { name: "other".into(), is_internal: false, partitions: vec![partition] };
        let cluster = ClusterShape { brokers, leader_epochs: BTreeMap::new(), topics: vec![topic] };
        assert_eq!(Vec::from_iter(usable_brokers(&cluster).into_keys()), [1, 3]);
    }
}
