//! Shares out partitions among a group's members, and speaks the consumer protocol that Java's members do.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition as AssignedTopic;
use kafka_protocol::messages::consumer_protocol_subscription::TopicPartition as OwnedTopic;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use oms_protocol::frame;

use crate::config::Assignor;
use crate::error::{Error, Result};

/// Later versions only add fields, so they are read as this one.
const PROTOCOL_VERSION: i16 = 3;

/// Partitions by topic.
pub(super) type Partitions = BTreeMap<StrBytes, Vec<i32>>;

/// What a member tells the leader.
#[derive(Debug, Clone, Default)]
pub(super) struct Subscription {
    pub topics: Vec<StrBytes>,
    /// Empty unless the member rebalances cooperatively.
    pub owned: Partitions,
    /// When it was given those.
    pub generation: i32,
}

impl Subscription {
    pub fn encode(&self, assignor: Assignor) -> Bytes {
        let owned = self.owned.iter().filter(|_| assignor == Assignor::CooperativeSticky).map(|(topic, indexes)| {
            OwnedTopic::default().with_topic(TopicName(topic.clone())).with_partitions(indexes.clone())
        });
        // Java's cooperative assignor carried the generation here before the protocol had a field for it.
        let user_data =
            (assignor == Assignor::CooperativeSticky).then(|| Bytes::copy_from_slice(&self.generation.to_be_bytes()));
        encode(
            &ConsumerProtocolSubscription::default()
                .with_topics(self.topics.clone())
                .with_user_data(user_data)
                .with_owned_partitions(owned.collect())
                .with_generation_id(self.generation),
        )
    }

    pub fn decode(bytes: Bytes) -> Result<Self> {
        let decoded: ConsumerProtocolSubscription = decode(bytes, "a member's subscription")?;
        let legacy_generation =
            decoded.user_data.and_then(|data| <[u8; 4]>::try_from(&*data).ok()).map_or(-1, i32::from_be_bytes);
        Ok(Self {
            topics: decoded.topics,
            owned: decoded.owned_partitions.into_iter().map(|owned| (owned.topic.0, owned.partitions)).collect(),
            generation: decoded.generation_id.max(legacy_generation),
        })
    }
}

/// What the leader tells a member.
#[derive(Debug, Default)]
pub(crate) struct Share {
    pub partitions: Partitions,
}

impl Share {
    pub fn encode(self) -> Bytes {
        let topics = self
            .partitions
            .into_iter()
            .map(|(topic, indexes)| AssignedTopic::default().with_topic(TopicName(topic)).with_partitions(indexes));
        encode(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect()))
    }

    pub fn decode(bytes: Bytes) -> Result<Self> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let decoded: ConsumerProtocolAssignment = decode(bytes, "the group's assignment")?;
        let mut partitions = Partitions::new();
        for assigned in decoded.assigned_partitions {
            partitions.entry(assigned.topic.0).or_default().extend(assigned.partitions);
        }
        Ok(Self { partitions })
    }
}

fn encode(message: &impl Encodable) -> Bytes {
    let mut bytes = PROTOCOL_VERSION.to_be_bytes().to_vec();
    frame::encode(message, PROTOCOL_VERSION, &mut bytes).expect("topic names came through the same protocol");
    bytes.into()
}

fn decode<T: Decodable>(mut bytes: Bytes, what: &str) -> Result<T> {
    let version = bytes.try_get_i16().map_err(|flaw| Error::corrupt_reply(what, flaw))?;
    frame::decode(bytes, version.min(PROTOCOL_VERSION)).map_err(|flaw| Error::corrupt_reply(what, flaw))
}

/// Each member's partitions, in the order of `members`. `counts` gives each topic's number of partitions.
pub(super) fn assign(
    assignor: Assignor,
    members: &[Subscription],
    counts: &BTreeMap<StrBytes, usize>,
) -> Vec<Partitions> {
    let mut topics: Vec<_> = counts
        .iter()
        .map(|(name, count)| {
            let readers = (0..members.len()).filter(|member| members[*member].topics.contains(name)).collect();
            Topic { name, readers, owners: vec![None; *count] }
        })
        .filter(|topic| !topic.readers.is_empty())
        .collect();
    match assignor {
        Assignor::Range => topics.iter_mut().for_each(Topic::assign_ranges),
        Assignor::RoundRobin => assign_in_turn(&mut topics),
        Assignor::CooperativeSticky => assign_sticky(members, &mut topics),
    }
    let mut assignments = vec![Partitions::new(); members.len()];
    for topic in topics {
        for (index, owner) in topic.owners.into_iter().enumerate() {
            if let Some(owner) = owner {
                assignments[owner].entry(topic.name.clone()).or_default().push(index as i32);
            }
        }
    }
    assignments
}

/// Members are known by their place in the list.
struct Topic<'a> {
    name: &'a StrBytes,
    readers: Vec<usize>,
    /// By partition.
    owners: Vec<Option<usize>>,
}

impl Topic<'_> {
    fn assign_ranges(&mut self) {
        let share = self.owners.len() / self.readers.len();
        let extra = self.owners.len() % self.readers.len();
        let ranges = self
            .readers
            .iter()
            .enumerate()
            .flat_map(|(rank, reader)| std::iter::repeat_n(Some(*reader), share + usize::from(rank < extra)));
        self.owners = ranges.collect();
    }

    /// Who holds each partition now. Of two claims, the one from the later generation stands.
    fn holders(&self, members: &[Subscription]) -> Vec<Option<usize>> {
        let mut holders: Vec<Option<usize>> = vec![None; self.owners.len()];
        for (member, subscription) in members.iter().enumerate() {
            for index in subscription.owned.get(self.name).into_iter().flatten() {
                if let Some(holder) = holders.get_mut(*index as usize)
                    && holder.is_none_or(|other| members[other].generation < subscription.generation)
                {
                    *holder = Some(member);
                }
            }
        }
        holders
    }

    fn idlest_reader(&self, loads: &[usize]) -> usize {
        *self.readers.iter().min_by_key(|reader| loads[**reader]).expect("topics without readers were left out")
    }
}

/// Deals out the partitions of all topics like cards, passing over the members that do not read a topic.
fn assign_in_turn(topics: &mut [Topic<'_>]) {
    let mut next = 0;
    for topic in topics {
        for owner in &mut topic.owners {
            let reader = *topic.readers.iter().find(|reader| **reader >= next).unwrap_or(&topic.readers[0]);
            *owner = Some(reader);
            next = reader + 1;
        }
    }
}

/// Leaves partitions where they are, as far as balance allows. One that must move is given to no one in this
/// round: its holder gives it up and joins again, and the next round hands it out.
fn assign_sticky(members: &[Subscription], topics: &mut [Topic<'_>]) {
    let holders: Vec<_> = topics.iter().map(|topic| topic.holders(members)).collect();
    let mut loads = vec![0; members.len()];
    for (topic, holders) in topics.iter_mut().zip(&holders) {
        topic.owners = holders.iter().map(|holder| holder.filter(|holder| topic.readers.contains(holder))).collect();
        topic.owners.iter().flatten().for_each(|owner| loads[*owner] += 1);
    }
    for topic in topics.iter_mut() {
        for index in 0..topic.owners.len() {
            if topic.owners[index].is_none() {
                let reader = topic.idlest_reader(&loads);
                topic.owners[index] = Some(reader);
                loads[reader] += 1;
            }
        }
    }
    while move_from_busiest(topics, &mut loads) {}
    for (topic, holders) in topics.iter_mut().zip(holders) {
        for (owner, holder) in topic.owners.iter_mut().zip(holders) {
            owner.take_if(|owner| holder.is_some_and(|holder| holder != *owner));
        }
    }
}

/// Makes the one move that narrows the widest gap. Returns false if no gap is wider than one.
fn move_from_busiest(topics: &mut [Topic<'_>], loads: &mut [usize]) -> bool {
    let moves = topics.iter().enumerate().flat_map(|(at, topic)| {
        let to = topic.idlest_reader(loads);
        let loads = &*loads;
        topic
            .owners
            .iter()
            .enumerate()
            .filter_map(move |(index, from)| Some((loads[(*from)?] - loads[to], at, index, (*from)?, to)))
    });
    let Some((2.., topic, index, from, to)) = moves.max() else { return false };
    topics[topic].owners[index] = Some(to);
    loads[from] -= 1;
    loads[to] += 1;
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOPIC: StrBytes = StrBytes::from_static_str("t");

    fn member(owned: &[i32], generation: i32) -> Subscription {
        Subscription { topics: vec![TOPIC], owned: [(TOPIC, owned.to_vec())].into(), generation }
    }

    fn shares(assignor: Assignor, members: &[Subscription], partitions: usize) -> Vec<Vec<i32>> {
        let assigned = assign(assignor, members, &[(TOPIC, partitions)].into());
        assigned.into_iter().map(|partitions| partitions.into_values().flatten().collect()).collect()
    }

    #[test]
    fn range_gives_the_first_members_the_remainder() {
        let members = [member(&[], -1), member(&[], -1), member(&[], -1)];
        assert_eq!(shares(Assignor::Range, &members, 7), [vec![0, 1, 2], vec![3, 4], vec![5, 6]]);
    }

    #[test]
    fn roundrobin_deals_partitions_to_the_members_that_read_them() {
        let members = [member(&[], -1), Subscription::default(), member(&[], -1)];
        assert_eq!(shares(Assignor::RoundRobin, &members, 5), [vec![0, 2, 4], vec![], vec![1, 3]]);
    }

    #[test]
    fn a_cooperative_move_takes_two_rounds_and_disturbs_the_fewest() {
        let first =
            shares(Assignor::CooperativeSticky, &[member(&[0, 1, 2], 4), member(&[3, 4, 5], 4), member(&[], -1)], 6);
        assert_eq!(first, [vec![0, 1], vec![3, 4], vec![]]);
        let members: Vec<_> = first.iter().map(|owned| member(owned, 5)).collect();
        assert_eq!(shares(Assignor::CooperativeSticky, &members, 6), [vec![0, 1], vec![3, 4], vec![2, 5]]);
    }

    #[test]
    fn of_two_claims_the_later_generation_stands() {
        assert_eq!(shares(Assignor::CooperativeSticky, &[member(&[0], 3), member(&[0], 7)], 2), [vec![1], vec![0]]);
    }

    #[test]
    fn a_subscription_in_a_newer_version_is_read_as_ours() {
        let mut bytes = member(&[2], 9).encode(Assignor::CooperativeSticky).to_vec();
        bytes[1] = 7;
        bytes.extend_from_slice(b"fields of the future");
        let read = Subscription::decode(bytes.into()).unwrap();
        assert_eq!((read.owned, read.generation), ([(TOPIC, vec![2])].into(), 9));
    }
}
