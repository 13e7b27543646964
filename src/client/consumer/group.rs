//! Membership of a classic consumer group: join, sync, heartbeat, leave.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use oms_protocol::code::{Code, Handling};

use super::assignor::{self, Partitions, Share, Subscription};
use super::handout::Handout;
use super::rebalance::{Phase, RebalanceWait};
use crate::client::metadata::{Metadata, PartitionRef, TopicRef};
use crate::client::network::RequestOptions;
use crate::client::request::{Coordinator, Destination, RetriedRequest};
use crate::client::{Backoff, Client, text};
use crate::config::Assignor;
use crate::error::{Error, ErrorKind, Result};
use crate::stats::Count;
use crate::time::{Time, wire_millis};

const PROTOCOL_TYPE: StrBytes = StrBytes::from_static_str("consumer");
/// The coordinator may hold a join for the whole rebalance timeout.
const JOIN_MARGIN: Duration = Duration::from_secs(5);
const PROMPT_RESTARTS_MAX: u32 = 5;
/// Leaving is a courtesy: without it, the session times out.
const LEAVE_PATIENCE: Duration = Duration::from_secs(3);

/// What proves to the coordinator that a commit comes from a current member.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct MemberIdentity {
    pub group: GroupId,
    pub generation: i32,
    pub member_id: StrBytes,
    pub instance_id: Option<StrBytes>,
    /// A cooperative member commits while it waits for the others to join. Its generation may then end at any moment.
    is_joining: bool,
}

impl MemberIdentity {
    /// Whether a commit of generation `sent_in` got `code` only because a rebalance was completed meanwhile. It can
    /// then be sent again in the next generation, unless the partitions turn out to be lost.
    pub fn has_overtaken(&self, sent_in: i32, code: Code) -> bool {
        matches!(code, Code::IllegalGeneration | Code::RebalanceInProgress)
            && (self.is_joining || self.generation != sent_in)
    }

    /// Whether it is worth committing, if the generation `outdated` was overtaken.
    pub fn may_commit_after(&self, outdated: Option<i32>) -> bool {
        !self.is_joining || outdated != Some(self.generation)
    }
}

/// What the group has decided about this member's partitions.
pub(super) enum Change {
    /// Exactly these are to be ours. Any others stay ours until they are [released](Group::release_all_but).
    Assign(BTreeSet<PartitionRef>),
    /// Any of them may be another member's already.
    LoseAll,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RejoinReason {
    Rebalance,
    Evicted,
}

pub(super) struct Group {
    coordinator: Coordinator,
    topics: Vec<TopicRef>,
    /// Whether they differ from those of the last join.
    has_new_topics: bool,
    instance_id: Option<StrBytes>,
    member_id: StrBytes,
    generation: i32,
    state: State,
    /// What a cooperative member keeps through a rebalance, and the last generation in which it had those.
    owned: Vec<PartitionRef>,
    owned_since: i32,
    /// Whether members keep their partitions through a rebalance (KIP-429), as the last join has settled it.
    is_cooperative: bool,
    changes: VecDeque<Change>,
    handout: Handout,
    /// When the latest request that the group answered as a member's was sent, or a little before.
    confirmed_at: Time,
    pause: Backoff,
    /// Joins since the last one that ended in an assignment.
    restarts: u32,
    rebalance: RebalanceWait,
}

enum State {
    Joining(RetriedRequest<JoinGroupRequest>),
    /// Waits for metadata that is newer than the join. The leader hands out partitions by it. Any member needs it to
    /// know which incarnation of a topic the group's offsets belong to.
    Assigning {
        joined: Box<JoinGroupResponse>,
        since: Time,
    },
    Syncing {
        request: Box<SyncGroupRequest>,
        retried: RetriedRequest<SyncGroupRequest>,
        since: Time,
    },
    Stable {
        heartbeat: RetriedRequest<HeartbeatRequest>,
        due: Time,
        rejoin: Option<RejoinReason>,
    },
    Leaving {
        retried: RetriedRequest<LeaveGroupRequest>,
        until: Time,
        to_return: bool,
    },
    Left,
    /// Never joins. A coordinator takes its commits while the group has no members.
    Standalone,
}

impl Group {
    pub fn new(group: &str, instance_id: Option<&str>, topics: Vec<TopicRef>) -> Self {
        Self {
            coordinator: Coordinator::of_group(group),
            topics,
            has_new_topics: false,
            instance_id: instance_id.map(text),
            member_id: StrBytes::new(),
            generation: -1,
            state: State::Joining(RetriedRequest::default()),
            owned: Vec::new(),
            owned_since: -1,
            is_cooperative: false,
            changes: VecDeque::new(),
            handout: Handout::default(),
            confirmed_at: Time::default(),
            pause: Backoff::default(),
            restarts: 0,
            rebalance: RebalanceWait::default(),
        }
    }

    pub fn standalone(group: &str) -> Self {
        Self { state: State::Standalone, ..Self::new(group, None, Vec::new()) }
    }

    /// It takes effect with the next heartbeat.
    pub fn subscribe(&mut self, topics: &[TopicRef]) {
        self.topics = topics.to_vec();
        self.has_new_topics = true;
    }

    fn id(&self) -> GroupId {
        GroupId(self.coordinator.key().clone())
    }

    /// Whether the assignment is known, and nothing calls it into question.
    pub fn is_settled(&self) -> bool {
        matches!(self.state, State::Stable { rejoin: None, .. } | State::Standalone)
    }

    pub fn next_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    fn require_rejoin(&mut self, reason: RejoinReason) {
        let State::Stable { rejoin, .. } = &mut self.state else { return };
        if rejoin.is_none() && reason == RejoinReason::Rebalance && !self.is_cooperative {
            self.changes.push_back(Change::Assign(BTreeSet::new()));
        }
        *rejoin = Some(reason).max(*rejoin);
    }

    fn lose_all(&mut self) {
        self.owned.clear();
        self.changes.push_back(Change::LoseAll);
    }

    /// `None` while no commit would be accepted.
    pub fn identity(&self) -> Option<MemberIdentity> {
        let is_joining = match self.state {
            State::Stable { rejoin: None | Some(RejoinReason::Rebalance), .. } | State::Standalone => false,
            State::Joining(_) if !self.owned.is_empty() => true,
            _ => return None,
        };
        Some(MemberIdentity {
            group: self.id(),
            generation: self.generation,
            member_id: self.member_id.clone(),
            instance_id: self.instance_id.clone(),
            is_joining,
        })
    }

    pub fn is_confirmed_since(&self, time: Time) -> bool {
        self.is_settled() && self.confirmed_at >= time
    }

    /// Call whenever no partition is on its way out. If the group is waiting for that, this member joins again.
    pub fn release_all_but(&mut self, client: &mut Client, held: impl Iterator<Item = PartitionRef>) {
        if matches!(self.state, State::Stable { rejoin: Some(_), .. }) && self.changes.is_empty() {
            self.owned = held.collect();
            self.state = State::Joining(RetriedRequest::default());
            client.context.clock.again();
        }
    }

    /// Returns whether we are out.
    pub fn leave(&mut self, client: &mut Client) -> bool {
        match &mut self.state {
            State::Left | State::Standalone => return true,
            State::Leaving { to_return, .. } => *to_return = false,
            _ => self.start_leaving(client, false),
        }
        false
    }

    fn start_leaving(&mut self, client: &mut Client, to_return: bool) {
        self.state =
            State::Leaving { retried: RetriedRequest::default(), until: client.now() + LEAVE_PATIENCE, to_return };
        client.context.clock.again();
    }

    pub fn turn(&mut self, client: &mut Client) -> Result<()> {
        match self.state {
            State::Joining(_) => self.join(client)?,
            State::Assigning { .. } => self.assign(client)?,
            State::Syncing { .. } => self.sync(client)?,
            State::Stable { .. } => {
                self.handout.look_up(client, &mut self.coordinator, &self.member_id)?;
                self.heartbeat(client)?;
            }
            State::Leaving { .. } => self.say_goodbye(client)?,
            State::Left | State::Standalone => {}
        }
        self.note_wait(client);
        Ok(())
    }

    /// While the coordinator is not found or puts us off, the wait is for it and not for the other members.
    fn note_wait(&mut self, client: &mut Client) {
        let phase = match &self.state {
            State::Joining(retried) if retried.is_in_flight() => Phase::Joining,
            State::Joining(retried) if retried.has_failed() => return self.rebalance.end(),
            State::Joining(_) | State::Leaving { to_return: true, .. } => return,
            State::Assigning { .. } => Phase::Assigning,
            State::Syncing { .. } => Phase::Syncing,
            State::Stable { rejoin: Some(_), .. } => Phase::Settling,
            State::Stable { .. } if self.handout.needs_another_round(&client.metadata) => Phase::HandingOver,
            State::Stable { .. } | State::Leaving { .. } | State::Left | State::Standalone => {
                return self.rebalance.end();
            }
        };
        self.rebalance.note(&mut client.context, self.coordinator.key(), phase);
    }

    fn join(&mut self, client: &mut Client) -> Result<()> {
        if !self.pause.elapsed(&mut client.context) {
            return Ok(());
        }
        let config = client.context.config.clone();
        let id = self.id();
        let State::Joining(retried) = &mut self.state else { return Ok(()) };
        let answer = self.coordinator.run(
            client,
            retried,
            RequestOptions::within(config.rebalance_timeout + JOIN_MARGIN),
            |metadata| {
                self.has_new_topics = false;
                let topics = self.topics.iter().map(|topic| metadata.topic(*topic).name.0.clone()).collect();
                let subscription =
                    Subscription { topics, owned: by_name(metadata, &self.owned), generation: self.owned_since };
                let offer = |assignor: &Assignor| {
                    JoinGroupRequestProtocol::default()
                        .with_name(text(assignor.name()))
                        .with_metadata(subscription.encode(*assignor))
                };
                JoinGroupRequest::default()
                    .with_group_id(id)
                    .with_session_timeout_ms(wire_millis(config.session_timeout))
                    .with_rebalance_timeout_ms(wire_millis(config.rebalance_timeout))
                    .with_member_id(self.member_id.clone())
                    .with_group_instance_id(self.instance_id.clone())
                    .with_protocol_type(PROTOCOL_TYPE)
                    .with_protocols(config.assignors.iter().map(offer).collect())
            },
        )?;
        let Some(answer) = answer else { return Ok(()) };
        match answer.result {
            Ok(()) => {
                let is_successor = self.instance_id.is_some() && self.member_id.is_empty();
                self.handout = if is_successor || answer.reply.skip_assignment {
                    Handout::Inherited { leader: answer.reply.leader.clone(), retried: Box::default() }
                } else {
                    Handout::NotOurs
                };
                self.member_id = answer.reply.member_id.clone();
                let prefers_cooperative = config.assignors.first() == Some(&Assignor::CooperativeSticky);
                self.is_cooperative = prefers_cooperative
                    && answer.reply.protocol_name.as_deref() == Some(Assignor::CooperativeSticky.name());
                // In a generation that we have missed, our claims were not heard.
                let has_missed_one =
                    answer.reply.generation_id.checked_sub(self.generation).is_none_or(|step| !(0..=1).contains(&step));
                self.generation = answer.reply.generation_id;
                if has_missed_one || !self.is_cooperative {
                    self.lose_all();
                }
                // Our claims hold in this generation even if its assignment never reaches us. Java's assignor before 3.5
                // would give away at once what is claimed from an older one.
                if !self.owned.is_empty() {
                    self.owned_since = self.generation;
                }
                self.state = State::Assigning { joined: Box::new(answer.reply), since: client.now() };
                client.context.clock.again();
            }
            Err(Code::MemberIdRequired) => self.member_id = answer.reply.member_id,
            // A copy of our own first join, given up for lost, has arrived after all.
            Err(Code::FencedInstanceId) if self.member_id.is_empty() && answer.lost_a_reply => {
                self.pause.fail(&mut client.context)
            }
            Err(code) => self.start_over(client, ApiKey::JoinGroup, code)?,
        }
        Ok(())
    }

    fn assign(&mut self, client: &mut Client) -> Result<()> {
        let State::Assigning { joined, since } = &mut self.state else { return Ok(()) };
        if joined.leader != self.member_id || joined.skip_assignment {
            if client.metadata.is_fresher_than(*since) {
                let protocol = joined.protocol_name.clone();
                self.start_sync(client, protocol, Vec::new());
            }
            return Ok(());
        }
        // Static members keep their order, and so their ranges, across restarts.
        joined.members.sort_by_key(|member| {
            (member.group_instance_id.is_none(), member.group_instance_id.clone(), member.member_id.clone())
        });
        let members = joined
            .members
            .iter()
            .map(|member| Subscription::decode(member.metadata.clone()))
            .collect::<Result<Vec<_>>>()?;
        // Another member's bad topic name is that member's problem.
        let topics: BTreeSet<_> = members
            .iter()
            .flat_map(|member| &member.topics)
            .filter_map(|name| client.metadata.track(name).ok())
            .collect();
        if !client.metadata.is_fresher_than(*since) {
            return Ok(());
        }
        let known = topics.into_iter().map(|topic| client.metadata.topic(topic));
        let counts: BTreeMap<_, _> = known.map(|topic| (topic.name.0.clone(), topic.leaders.len())).collect();
        let chosen = client
            .context
            .config
            .assignors
            .iter()
            .find(|assignor| joined.protocol_name.as_deref() == Some(assignor.name()));
        let chosen = *chosen
            .ok_or_else(|| Error::corrupt_reply("a JoinGroup reply", "it names an assignor that we did not offer"))?;
        let assigned = assignor::assign(chosen, &members, &counts);
        self.handout = Handout::of(&mut client.metadata, &members, &assigned);
        let shares = joined.members.iter().zip(assigned).map(|(member, partitions)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(Share { partitions }.encode())
        });
        let shares = shares.collect();
        let protocol = joined.protocol_name.clone();
        self.start_sync(client, protocol, shares);
        Ok(())
    }

    fn start_sync(&mut self, client: &mut Client, protocol: Option<StrBytes>, shares: Vec<SyncGroupRequestAssignment>) {
        let request = SyncGroupRequest::default()
            .with_group_id(self.id())
            .with_generation_id(self.generation)
            .with_member_id(self.member_id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_protocol_type(Some(PROTOCOL_TYPE))
            .with_protocol_name(protocol)
            .with_assignments(shares);
        self.state =
            State::Syncing { request: Box::new(request), retried: RetriedRequest::default(), since: client.now() };
        client.context.clock.again();
    }

    fn sync(&mut self, client: &mut Client) -> Result<()> {
        let State::Syncing { request, retried, since } = &mut self.state else { return Ok(()) };
        let options = RequestOptions::within(client.context.config.rebalance_timeout + JOIN_MARGIN);
        let Some(answer) = self.coordinator.run(client, retried, options, |_| (**request).clone())? else {
            return Ok(());
        };
        if let Err(code) = answer.result {
            return self.start_over(client, ApiKey::SyncGroup, code);
        }
        self.confirmed_at = *since;
        let mut partitions = BTreeSet::new();
        let share = Share::decode(answer.reply.assignment)?;
        for (name, indexes) in share.partitions {
            let Some(topic) = client.metadata.find(&name).filter(|topic| self.topics.contains(topic)) else {
                // A static member inherits its predecessor's share, even of another topic. Leaving voids that.
                self.pause.fail(&mut client.context);
                self.lose_all();
                self.start_leaving(client, true);
                return Ok(());
            };
            partitions.extend(indexes.into_iter().map(|index| PartitionRef { topic, index }));
        }
        self.pause.succeed();
        self.restarts = 0;
        client.context.stats[Count::Rebalances] += 1;
        let owned = std::mem::take(&mut self.owned);
        self.owned_since = self.generation;
        // What a cooperative member gives up is handed out only in another round.
        let rejoin = owned.iter().any(|partition| !partitions.contains(partition)).then_some(RejoinReason::Rebalance);
        self.state = State::Stable {
            heartbeat: RetriedRequest::default(),
            due: client.now() + client.context.config.heartbeat_interval,
            rejoin,
        };
        self.changes.push_back(Change::Assign(partitions));
        Ok(())
    }

    fn heartbeat(&mut self, client: &mut Client) -> Result<()> {
        let State::Stable { due, .. } = self.state else { return Ok(()) };
        let Some(member) = client.context.clock.reached(due).then(|| self.identity()).flatten() else {
            return Ok(());
        };
        let State::Stable { heartbeat, due, .. } = &mut self.state else { return Ok(()) };
        let config = client.context.config.clone();
        // A coordinator that has frozen must be given up on while the session lasts.
        let options = RequestOptions::within(config.request_timeout.min(config.session_timeout / 2));
        let request = HeartbeatRequest::default()
            .with_group_id(member.group)
            .with_generation_id(member.generation)
            .with_member_id(member.member_id)
            .with_group_instance_id(member.instance_id);
        let Some(answer) = self.coordinator.run(client, heartbeat, options, |_| request)? else { return Ok(()) };
        let sent_after = std::mem::replace(due, client.now() + config.heartbeat_interval);
        match answer.result {
            // Not before a heartbeat, so that the other members have had time to fetch their shares.
            Ok(()) if self.has_new_topics || self.handout.needs_another_round(&client.metadata) => {
                self.require_rejoin(RejoinReason::Rebalance)
            }
            Ok(()) => self.confirmed_at = sent_after,
            Err(Code::RebalanceInProgress) => self.require_rejoin(RejoinReason::Rebalance),
            Err(code) => self.evicted(ApiKey::Heartbeat, code)?,
        }
        Ok(())
    }

    /// A commit is refused as "rebalance in progress" only once the next generation has begun.
    pub fn commit_refused(&mut self, code: Code) -> Result<()> {
        if matches!(self.state, State::Standalone) {
            let error =
                Error::refused(format_args!("commit offsets in group '{}'", self.coordinator.key()), code, None);
            let has_members =
                matches!(code, Code::UnknownMemberId | Code::IllegalGeneration | Code::RebalanceInProgress);
            let remedy = "A consumer that is assigned its partitions needs a group without members: name another";
            return Err(if has_members { error.with_remedy(remedy) } else { error });
        }
        self.evicted(
            ApiKey::OffsetCommit,
            if code == Code::RebalanceInProgress { Code::IllegalGeneration } else { code },
        )
    }

    fn evicted(&mut self, api: ApiKey, code: Code) -> Result<()> {
        self.forget_standing(api, code)?;
        tracing::warn!("dropped from group '{}'; joining again", self.coordinator.key().escape_debug());
        self.require_rejoin(RejoinReason::Evicted);
        Ok(())
    }

    fn start_over(&mut self, client: &mut Client, api: ApiKey, code: Code) -> Result<()> {
        self.rebalance.note_refusal(code);
        if code != Code::RebalanceInProgress {
            self.forget_standing(api, code)?;
        }
        // One rebalance on the heels of another is common while members start. Many in a row must not spin.
        self.restarts += 1;
        if code != Code::RebalanceInProgress || self.restarts > PROMPT_RESTARTS_MAX {
            self.pause.fail(&mut client.context);
        }
        self.state = State::Joining(RetriedRequest::default());
        Ok(())
    }

    fn forget_standing(&mut self, api: ApiKey, code: Code) -> Result<()> {
        self.lose_all();
        match Handling::of(api, code) {
            Handling::Rejoin if code == Code::UnknownMemberId => self.member_id = StrBytes::new(),
            Handling::Rejoin => {}
            Handling::Fenced => {
                self.state = State::Left;
                let group = self.coordinator.key();
                let instance = self.instance_id.clone().unwrap_or_default();
                let cause = format_args!("fenced: another process has joined group '{group}' as '{instance}'");
                return Err(
                    Error::new(ErrorKind::Fenced, cause, "Give each process its own instance name").with_code(code)
                );
            }
            _ => {
                let attempt = match api {
                    ApiKey::Heartbeat => "stay in",
                    ApiKey::OffsetCommit => "commit offsets in",
                    _ => "join",
                };
                return Err(Error::refused(format_args!("{attempt} group '{}'", self.coordinator.key()), code, None));
            }
        }
        Ok(())
    }

    fn say_goodbye(&mut self, client: &mut Client) -> Result<()> {
        let member = leave_group_request::MemberIdentity::default()
            .with_member_id(self.member_id.clone())
            .with_group_instance_id(self.instance_id.clone());
        let request = LeaveGroupRequest::default().with_group_id(self.id()).with_members(vec![member]);
        let State::Leaving { retried, until, to_return } = &mut self.state else { return Ok(()) };
        let options = RequestOptions::quick(&client.context.config);
        // Without a member id, the request would remove whoever holds the instance id by now.
        if self.member_id.is_empty()
            || client.context.clock.reached(*until)
            || self.coordinator.run(client, retried, options, |_| request)?.is_some()
        {
            self.state = if *to_return { State::Joining(RetriedRequest::default()) } else { State::Left };
            self.member_id = StrBytes::new();
            client.context.clock.again();
        }
        Ok(())
    }
}

fn by_name(metadata: &Metadata, partitions: &[PartitionRef]) -> Partitions {
    let mut named = BTreeMap::<_, Vec<_>>::new();
    for partition in partitions {
        named.entry(metadata.topic(partition.topic).name.0.clone()).or_default().push(partition.index);
    }
    named
}
