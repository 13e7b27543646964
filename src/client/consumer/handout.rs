//! How many of each topic's partitions the group's leader has handed out, by which it can tell that a rebalance is due.
//!
//! A static member that takes over from the leader inherits its share without a rebalance, so it asks the coordinator
//! what the others have. The leader cannot leave it a note: user data in an assignment keeps a broker from converting
//! the group for members with `group.protocol=consumer`.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::{DescribeGroupsRequest, GroupId};
use kafka_protocol::protocol::StrBytes;

use super::assignor::{Partitions, Share, Subscription};
use crate::client::Client;
use crate::client::metadata::{Metadata, TopicRef};
use crate::client::network::RequestOptions;
use crate::client::request::{Coordinator, Destination, RetriedRequest};
use crate::error::Result;

#[derive(Default)]
pub(super) enum Handout {
    /// Another member leads.
    #[default]
    NotOurs,
    /// We may have replaced the leader. A broker before 3.2 does not say so, and names the predecessor as `leader`.
    Inherited {
        leader: StrBytes,
        retried: Box<RetriedRequest<DescribeGroupsRequest>>,
    },
    Known(Vec<(TopicRef, usize)>),
    /// The coordinator would not say. A rebalance makes it known.
    Unknown,
}

impl Handout {
    pub fn of(metadata: &mut Metadata, members: &[Subscription], shares: &[Partitions]) -> Self {
        let mut counts = BTreeMap::from_iter(members.iter().flat_map(|member| &member.topics).map(|name| (name, 0)));
        for (name, indexes) in shares.iter().flatten() {
            counts.entry(name).and_modify(|count| *count += indexes.len());
        }
        Self::Known(counts.into_iter().filter_map(|(name, count)| Some((metadata.track(name).ok()?, count))).collect())
    }

    /// Call while the group is stable.
    pub fn look_up(&mut self, client: &mut Client, coordinator: &mut Coordinator, member_id: &StrBytes) -> Result<()> {
        let Self::Inherited { leader, retried } = self else { return Ok(()) };
        let request = DescribeGroupsRequest::default().with_groups(vec![GroupId(coordinator.key().clone())]);
        let options = RequestOptions::quick(&client.context.config);
        let Some(answer) = coordinator.run(client, retried, options, |_| request)? else { return Ok(()) };
        let Some(group) = answer.reply.groups.first().filter(|_| answer.result.is_ok()) else {
            *self = Self::Unknown;
            return Ok(());
        };
        let is_led_by_another = leader != member_id && group.members.iter().any(|member| member.member_id == *leader);
        // A group in any other state is about to have its partitions handed out again.
        *self = if is_led_by_another || &*group.group_state != "Stable" {
            Self::NotOurs
        } else {
            Self::described(&mut client.metadata, group).unwrap_or(Self::Unknown)
        };
        Ok(())
    }

    fn described(metadata: &mut Metadata, group: &DescribedGroup) -> Result<Self> {
        let mut members = Vec::new();
        let mut shares = Vec::new();
        for member in &group.members {
            members.push(Subscription::decode(member.member_metadata.clone())?);
            shares.push(Share::decode(member.member_assignment.clone())?.partitions);
        }
        Ok(Self::of(metadata, &members, &shares))
    }

    /// Whether a topic has other partitions than were handed out. They may be new, or held back until a cooperative
    /// member has given them up. That member asks for the next round itself, but its static successor would not.
    pub fn needs_another_round(&self, metadata: &Metadata) -> bool {
        match self {
            Self::NotOurs | Self::Inherited { .. } => false,
            Self::Unknown => true,
            // A topic not described yet, or described by a broker that lags, has not shrunk.
            Self::Known(counts) => counts.iter().any(|&(topic, count)| {
                let topic = metadata.topic(topic);
                topic.leaders.len() > count || topic.leaders.len() < count && topic.incarnation > 0
            }),
        }
    }
}
