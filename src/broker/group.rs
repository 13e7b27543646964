//! One group under the classic protocol: its members, and the rebalance that takes them from one generation
//! to the next.
//!
//! Every parked JoinGroup and SyncGroup is answered in the end, and its member's session does not run meanwhile.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;
use oms_protocol::code::Code;

use super::offsets::Offsets;
use super::outbox::{Call, Outbox};
use super::wire::Claim;
use super::{millis, text};

const MEMBERS_MAX: usize = 1024;
const FIRST_MEMBER_ID_REQUIRED_VERSION: i16 = 4;
const FIRST_SKIP_ASSIGNMENT_VERSION: i16 = 9;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
enum State {
    #[default]
    Empty,
    /// Waits for every member's JoinGroup.
    Joining {
        deadline: Duration,
    },
    /// Waits for the leader's assignment.
    Syncing {
        deadline: Duration,
    },
    Stable,
}

#[derive(Debug, Default)]
struct Member {
    instance_id: Option<String>,
    session_timeout: Duration,
    rebalance_timeout: Duration,
    /// Names and metadata, most preferred first.
    protocols: Vec<(String, Bytes)>,
    assignment: Bytes,
    heard_at: Duration,
    join: Option<Call>,
    sync: Option<Call>,
}

impl Member {
    fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, metadata)| metadata)
    }

    fn expires_at(&self) -> Option<Duration> {
        (self.join.is_none() && self.sync.is_none()).then(|| self.heard_at + self.session_timeout)
    }

    /// Takes on what a JoinGroup says, and returns whether the protocols changed.
    fn update(&mut self, request: &JoinGroupRequest, now: Duration) -> bool {
        let offered = request.protocols.iter();
        let protocols: Vec<_> = offered.map(|it| (it.name.to_string(), Bytes::copy_from_slice(&it.metadata))).collect();
        self.session_timeout = millis(request.session_timeout_ms);
        // Version 0 has one timeout for both.
        self.rebalance_timeout = match request.rebalance_timeout_ms {
            ..0 => self.session_timeout,
            timeout_ms => millis(timeout_ms),
        };
        self.heard_at = now;
        std::mem::replace(&mut self.protocols, protocols) != self.protocols
    }

    fn refuse_join(&mut self, code: Code, now: Duration, outbox: &mut Outbox) {
        if let Some(call) = self.join.take() {
            self.heard_at = now;
            outbox.reply(call, &JoinGroupResponse::default().with_error_code(code.code()));
        }
    }

    fn refuse_sync(&mut self, code: Code, now: Duration, outbox: &mut Outbox) {
        if let Some(call) = self.sync.take() {
            self.heard_at = now;
            outbox.reply(call, &SyncGroupResponse::default().with_error_code(code.code()));
        }
    }

    fn refuse_parked(&mut self, code: Code, now: Duration, outbox: &mut Outbox) {
        self.refuse_join(code, now, outbox);
        self.refuse_sync(code, now, outbox);
    }
}

#[derive(Debug, Default)]
pub(super) struct Group {
    pub offsets: Offsets,
    state: State,
    generation: i32,
    protocol_type: String,
    protocol: String,
    leader: String,
    members: BTreeMap<String, Member>,
    /// The ids handed out with MEMBER_ID_REQUIRED, and when each lapses.
    invited: BTreeMap<String, Duration>,
    /// When the last member went.
    emptied_at: Duration,
}

impl Group {
    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    /// As Kafka calls it.
    pub fn state_name(&self) -> &'static str {
        match self.state {
            State::Empty => "Empty",
            State::Joining { .. } => "PreparingRebalance",
            State::Syncing { .. } => "CompletingRebalance",
            State::Stable => "Stable",
        }
    }

    /// Members' hosts and client ids are not kept. As in Kafka, assignments show only while they hold.
    pub fn describe(&self) -> DescribedGroup {
        let protocol = (self.state == State::Stable).then_some(self.protocol.as_str());
        let members = self.members.iter().map(|(id, member)| {
            DescribedGroupMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.instance_id.as_deref().map(text))
                .with_member_metadata(protocol.and_then(|name| member.metadata(name)).cloned().unwrap_or_default())
                .with_member_assignment(protocol.map(|_| member.assignment.clone()).unwrap_or_default())
        });
        DescribedGroup::default()
            .with_group_state(self.state_name().into())
            .with_protocol_type(text(&self.protocol_type))
            .with_protocol_data(text(protocol.unwrap_or_default()))
            .with_members(members.collect())
    }

    /// Whether there is nothing to remember.
    pub fn is_vacant(&self) -> bool {
        self.members.is_empty() && self.invited.is_empty() && self.offsets.is_empty()
    }

    pub fn deadline(&self) -> Option<Duration> {
        let rebalance = match self.state {
            State::Joining { deadline } | State::Syncing { deadline } => Some(deadline),
            State::Empty | State::Stable => None,
        };
        let sessions = self.members.values().filter_map(Member::expires_at);
        sessions.chain(self.invited.values().copied()).chain(rebalance).min()
    }

    /// Takes a JoinGroup, and answers it now or when the rebalance ends. A newcomer is given `fresh_id`.
    pub fn join(
        &mut self,
        request: &JoinGroupRequest,
        call: Call,
        fresh_id: String,
        now: Duration,
        outbox: &mut Outbox,
    ) -> Result<(), Code> {
        let instance_id = request.group_instance_id.as_deref();
        self.check_protocols(request)?;
        if !request.member_id.is_empty() {
            let id = request.member_id.as_str();
            if self.invited.remove(id).is_none() || instance_id.is_some() {
                self.check_member(id, instance_id)?;
            }
            self.admit(id, request, call, now, outbox);
        } else if let Some(old_id) = instance_id.and_then(|instance_id| self.holder_of(instance_id)).map(str::to_owned)
        {
            self.replace(&old_id, fresh_id, request, call, now, outbox);
        } else if self.members.len() + self.invited.len() >= MEMBERS_MAX {
            return Err(Code::GroupMaxSizeReached);
        } else if instance_id.is_none() && call.version() >= FIRST_MEMBER_ID_REQUIRED_VERSION {
            let reply = JoinGroupResponse::default().with_error_code(Code::MemberIdRequired.code());
            outbox.reply(call, &reply.with_member_id(text(&fresh_id)));
            self.invited.insert(fresh_id, now + millis(request.session_timeout_ms));
        } else {
            self.admit(&fresh_id, request, call, now, outbox);
        }
        Ok(())
    }

    /// Takes a SyncGroup, and answers it now or when the leader's has come.
    pub fn sync(
        &mut self,
        request: &SyncGroupRequest,
        call: Call,
        now: Duration,
        outbox: &mut Outbox,
    ) -> Result<(), Code> {
        let claim = Claim::new(&request.member_id, &request.group_instance_id, request.generation_id);
        self.heartbeat(claim, now)?;
        let differs = |theirs: &Option<StrBytes>, ours: &str| theirs.as_deref().is_some_and(|theirs| theirs != ours);
        if differs(&request.protocol_type, &self.protocol_type) || differs(&request.protocol_name, &self.protocol) {
            return Err(Code::InconsistentGroupProtocol);
        }
        let member = self.members.get_mut(claim.member_id).ok_or(Code::UnknownMemberId)?;
        member.refuse_sync(Code::RebalanceInProgress, now, outbox);
        member.sync = Some(call);
        if self.state != State::Stable && claim.member_id == self.leader {
            for assigned in &request.assignments {
                if let Some(member) = self.members.get_mut(assigned.member_id.as_str()) {
                    member.assignment = Bytes::copy_from_slice(&assigned.assignment);
                }
            }
            self.state = State::Stable;
        }
        if self.state == State::Stable {
            let reply = SyncGroupResponse::default()
                .with_protocol_type(Some(text(&self.protocol_type)))
                .with_protocol_name(Some(text(&self.protocol)));
            for member in self.members.values_mut() {
                if let Some(call) = member.sync.take() {
                    member.heard_at = now;
                    outbox.reply(call, &reply.clone().with_assignment(member.assignment.clone()));
                }
            }
        }
        Ok(())
    }

    pub fn heartbeat(&mut self, claim: Claim<'_>, now: Duration) -> Result<(), Code> {
        self.hear_from(claim, now)?;
        if matches!(self.state, State::Joining { .. }) { Err(Code::RebalanceInProgress) } else { Ok(()) }
    }

    /// Removes a member. A static one may be named by its instance id alone.
    pub fn leave(
        &mut self,
        id: &str,
        instance_id: Option<&str>,
        now: Duration,
        outbox: &mut Outbox,
    ) -> Result<(), Code> {
        let holder = instance_id.filter(|_| id.is_empty()).and_then(|instance_id| self.holder_of(instance_id));
        let id = holder.unwrap_or(id).to_owned();
        if self.invited.remove(&id).is_none() {
            self.check_member(&id, instance_id)?;
            self.evict(|member_id, _| member_id == id, now, outbox);
        }
        self.try_next_generation(now, outbox);
        Ok(())
    }

    /// Checks that offsets may be committed under `claim`.
    pub fn check_commit(&mut self, claim: Claim<'_>, transactional: bool, now: Duration) -> Result<(), Code> {
        let is_anonymous = claim.generation < 0 && claim.member_id.is_empty() && claim.instance_id.is_none();
        // Producers from before KIP-447 name no member, so nothing can fence them.
        if (claim.generation < 0 && self.state == State::Empty) || (is_anonymous && transactional) {
            return Ok(());
        }
        if transactional {
            return self.check_claim(claim);
        }
        self.hear_from(claim, now)?;
        if matches!(self.state, State::Syncing { .. }) { Err(Code::RebalanceInProgress) } else { Ok(()) }
    }

    pub fn tick(&mut self, now: Duration, outbox: &mut Outbox) {
        self.invited.retain(|_, lapses_at| *lapses_at > now);
        self.evict(|_, member| member.expires_at().is_some_and(|expires_at| expires_at <= now), now, outbox);
        if matches!(self.state, State::Syncing { deadline } if deadline <= now) {
            self.evict(|_, member| member.sync.is_none(), now, outbox);
        }
        self.try_next_generation(now, outbox);
    }

    /// Fails every parked request, and keeps the members.
    #[cfg(feature = "testing")]
    pub fn refuse_parked(&mut self, code: Code, now: Duration, outbox: &mut Outbox) {
        self.members.values_mut().for_each(|member| member.refuse_parked(code, now, outbox));
    }

    /// Removes and returns the offsets that Kafka's sweep would (KIP-211). A group with members keeps all of them,
    /// although Kafka would drop those of topics that no member reads.
    #[cfg(feature = "testing")]
    pub fn expire_offsets(&mut self, retention: Duration, now: Duration) -> Vec<(super::topics::PartitionId, i64)> {
        if self.state != State::Empty {
            return Vec::new();
        }
        let emptied_at = (!self.protocol_type.is_empty()).then_some(self.emptied_at);
        self.offsets.expire(|committed_at| now >= emptied_at.unwrap_or(committed_at) + retention)
    }

    /// What a static member was assigned, while that holds.
    #[cfg(feature = "testing")]
    pub fn assignment(&self, instance_id: &str) -> Option<Bytes> {
        let id = self.holder_of(instance_id).filter(|_| self.state == State::Stable)?;
        Some(self.members[id].assignment.clone())
    }

    fn holder_of(&self, instance_id: &str) -> Option<&str> {
        let holds = |member: &Member| member.instance_id.as_deref() == Some(instance_id);
        self.members.iter().find(|(_, member)| holds(member)).map(|(id, _)| id.as_str())
    }

    fn check_member(&self, id: &str, instance_id: Option<&str>) -> Result<(), Code> {
        match instance_id.map(|instance_id| self.holder_of(instance_id)) {
            Some(Some(holder)) if holder != id => Err(Code::FencedInstanceId),
            Some(Some(_)) | None if self.members.contains_key(id) => Ok(()),
            _ => Err(Code::UnknownMemberId),
        }
    }

    fn check_claim(&self, claim: Claim<'_>) -> Result<(), Code> {
        self.check_member(claim.member_id, claim.instance_id)?;
        if claim.generation == self.generation { Ok(()) } else { Err(Code::IllegalGeneration) }
    }

    fn hear_from(&mut self, claim: Claim<'_>, now: Duration) -> Result<(), Code> {
        self.check_claim(claim)?;
        self.members.get_mut(claim.member_id).ok_or(Code::UnknownMemberId)?.heard_at = now;
        Ok(())
    }

    fn all_support(&self, protocol: &str) -> bool {
        self.members.values().all(|member| member.metadata(protocol).is_some())
    }

    /// Keeps it true that the members have a protocol in common.
    fn check_protocols(&self, request: &JoinGroupRequest) -> Result<(), Code> {
        let fits = !request.protocol_type.is_empty()
            && (self.members.is_empty() || *request.protocol_type == self.protocol_type)
            && request.protocols.iter().any(|protocol| self.all_support(&protocol.name));
        if fits { Ok(()) } else { Err(Code::InconsistentGroupProtocol) }
    }

    /// Of the protocols that all support, the one that most members prefer.
    fn vote(&self) -> String {
        let mut votes = BTreeMap::<&str, usize>::new();
        if let Some(member) = self.members.values().next() {
            let names = member.protocols.iter().map(|(name, _)| name.as_str());
            votes.extend(names.filter(|name| self.all_support(name)).map(|name| (name, 0)));
        }
        for member in self.members.values() {
            if let Some((choice, _)) = member.protocols.iter().find(|(name, _)| votes.contains_key(name.as_str())) {
                *votes.entry(choice).or_default() += 1;
            }
        }
        votes.into_iter().max_by_key(|(_, count)| *count).map(|(name, _)| name.to_owned()).unwrap_or_default()
    }

    /// Takes the JoinGroup of a new or known member.
    fn admit(&mut self, id: &str, request: &JoinGroupRequest, call: Call, now: Duration, outbox: &mut Outbox) {
        self.protocol_type = request.protocol_type.to_string();
        let instance_id = request.group_instance_id.as_deref().map(str::to_owned);
        let member = self.members.entry(id.to_owned()).or_insert_with(|| Member { instance_id, ..Member::default() });
        let changed = member.update(request, now);
        // A member with nothing new has only missed a reply. But a leader rejoins to have the partitions dealt again.
        let missed_reply = match self.state {
            State::Syncing { .. } => !changed,
            State::Stable => !changed && id != self.leader,
            State::Empty | State::Joining { .. } => false,
        };
        if missed_reply {
            outbox.reply(call, &self.joined(id));
        } else {
            self.park_join(id, call, now, outbox);
        }
    }

    /// Gives a static member's place to its next incarnation, without a rebalance if the group is stable.
    fn replace(
        &mut self,
        old_id: &str,
        id: String,
        request: &JoinGroupRequest,
        call: Call,
        now: Duration,
        outbox: &mut Outbox,
    ) {
        let Some(mut member) = self.members.remove(old_id) else { return };
        member.refuse_parked(Code::FencedInstanceId, now, outbox);
        member.update(request, now);
        self.members.insert(id.clone(), member);
        // An older client that learnt that it leads would assign, in vain. It is told the old leader's id.
        let reply_as_follower = self.joined(&id);
        if self.leader == old_id {
            self.leader.clone_from(&id);
        }
        if self.state != State::Stable || self.vote() != self.protocol {
            self.park_join(&id, call, now, outbox);
        } else if call.version() >= FIRST_SKIP_ASSIGNMENT_VERSION {
            outbox.reply(call, &self.joined(&id).with_skip_assignment(self.leader == id));
        } else {
            outbox.reply(call, &reply_as_follower);
        }
    }

    fn park_join(&mut self, id: &str, call: Call, now: Duration, outbox: &mut Outbox) {
        if let Some(member) = self.members.get_mut(id) {
            member.refuse_join(Code::RebalanceInProgress, now, outbox);
            member.join = Some(call);
        }
        self.begin_rebalance(now, outbox);
        self.try_next_generation(now, outbox);
    }

    fn evict(&mut self, is_out: impl Fn(&str, &Member) -> bool, now: Duration, outbox: &mut Outbox) {
        let before = self.members.len();
        self.members.retain(|id, member| {
            let is_out = is_out(id, member);
            if is_out {
                member.refuse_parked(Code::UnknownMemberId, now, outbox);
            }
            !is_out
        });
        if self.members.len() < before {
            self.begin_rebalance(now, outbox);
        }
    }

    fn rebalance_deadline(&self, now: Duration) -> Duration {
        let longest = self.members.values().map(|member| member.rebalance_timeout).max().unwrap_or_default();
        // A deadline that is always due would spin whoever drives the timers.
        now + longest.max(Duration::from_millis(10))
    }

    fn begin_rebalance(&mut self, now: Duration, outbox: &mut Outbox) {
        if !matches!(self.state, State::Joining { .. }) {
            self.state = State::Joining { deadline: self.rebalance_deadline(now) };
            for member in self.members.values_mut() {
                member.refuse_sync(Code::RebalanceInProgress, now, outbox);
                member.assignment.clear();
            }
        }
    }

    /// Ends the joining, if all are there or the time is up.
    fn try_next_generation(&mut self, now: Duration, outbox: &mut Outbox) {
        let State::Joining { deadline } = self.state else { return };
        let has_joined = |member: &Member| member.join.is_some();
        if now < deadline && !(self.invited.is_empty() && self.members.values().all(has_joined)) {
            return;
        }
        // A static member keeps its place until its session ends.
        self.members.retain(|_, member| has_joined(member) || member.instance_id.is_some());
        if self.members.is_empty() {
            self.generation = self.generation.wrapping_add(1);
            self.state = State::Empty;
            self.emptied_at = now;
            return;
        }
        let deadline = self.rebalance_deadline(now);
        if !self.members.get(&self.leader).is_some_and(has_joined) {
            let Some((id, _)) = self.members.iter().find(|(_, member)| has_joined(member)) else {
                self.state = State::Joining { deadline };
                return;
            };
            self.leader.clone_from(id);
        }
        self.generation = self.generation.wrapping_add(1);
        self.protocol = self.vote();
        self.state = State::Syncing { deadline };
        for (id, member) in &self.members {
            if let Some(call) = member.join {
                outbox.reply(call, &self.joined(id));
            }
        }
        for member in self.members.values_mut().filter(|member| has_joined(member)) {
            member.join = None;
            member.heard_at = now;
        }
    }

    /// The current generation as member `id` is told it. Only the leader learns of the others.
    fn joined(&self, id: &str) -> JoinGroupResponse {
        let members = self.members.iter().take_while(|_| id == self.leader).map(|(id, member)| {
            JoinGroupResponseMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.instance_id.as_deref().map(text))
                .with_metadata(member.metadata(&self.protocol).cloned().unwrap_or_default())
        });
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(Some(text(&self.protocol)))
            .with_leader(text(&self.leader))
            .with_member_id(text(id))
            .with_members(members.collect())
    }
}
