//! The table of groups, and the requests by which members come and go.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::*;
use oms_protocol::code::Code;

use super::api::{Api, Served};
use super::group::Group;
use super::outbox::{Call, Outbox};
use super::wire::Claim;
use super::{Cluster, ID_BYTES_MAX, error_code};

const GROUPS_MAX: usize = 4096;
const PROTOCOLS_MAX: usize = 16;
/// Kafka's defaults for `group.min.session.timeout.ms` and `group.max.session.timeout.ms`.
const SESSION_TIMEOUTS_MS: RangeInclusive<i32> = 6_000..=1_800_000;

pub(super) fn check_group_id(id: &str) -> Result<(), Code> {
    if id.is_empty() || id.len() > ID_BYTES_MAX { Err(Code::InvalidGroupId) } else { Ok(()) }
}

impl Cluster {
    /// Checks that `call` came to the right node about a valid group id.
    pub(super) fn check_group(&self, call: Call, id: &str) -> Result<(), Code> {
        check_group_id(id)?;
        self.check_coordinator(call.node, id)
    }

    /// Works on a group. One that does not exist acts as an empty one, and is kept if that leaves something in it.
    pub(super) fn with_group<T>(
        &mut self,
        id: &str,
        work: impl FnOnce(&mut Group, Duration, &mut Outbox) -> Result<T, Code>,
    ) -> Result<T, Code> {
        if self.groups.len() >= GROUPS_MAX && !self.groups.contains_key(id) {
            return Err(Code::PolicyViolation);
        }
        let group = self.groups.entry(id.to_owned()).or_default();
        let outcome = work(group, self.now, &mut self.outbox);
        let deadline = group.deadline();
        if group.is_vacant() {
            self.groups.remove(id);
        }
        self.wake_by(deadline);
        outcome
    }
}

impl Api for JoinGroupRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<JoinGroupResponse> {
        cluster.check_group(call, &self.group_id)?;
        if !SESSION_TIMEOUTS_MS.contains(&self.session_timeout_ms) {
            return Err(Code::InvalidSessionTimeout);
        }
        let protocols = self.protocols.iter().map(|protocol| &protocol.name);
        let mut names = protocols.chain(&self.group_instance_id).chain([&self.protocol_type]);
        if self.protocols.len() > PROTOCOLS_MAX || names.any(|name| name.len() > ID_BYTES_MAX) {
            return Err(Code::InvalidRequest);
        }
        // Of one width, so that members sort by age.
        let fresh_id = format!("member-{:016x}", cluster.fresh_id());
        cluster.with_group(&self.group_id, |group, now, outbox| group.join(self, call, fresh_id, now, outbox))?;
        Ok(None)
    }

    fn refusal(&self, code: Code, _version: i16) -> JoinGroupResponse {
        JoinGroupResponse::default().with_error_code(code.code()).with_member_id(self.member_id.clone())
    }
}

impl Api for SyncGroupRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<SyncGroupResponse> {
        cluster.check_group(call, &self.group_id)?;
        cluster.with_group(&self.group_id, |group, now, outbox| group.sync(self, call, now, outbox))?;
        Ok(None)
    }

    fn refusal(&self, code: Code, _version: i16) -> SyncGroupResponse {
        SyncGroupResponse::default().with_error_code(code.code())
    }
}

impl Api for HeartbeatRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<HeartbeatResponse> {
        cluster.check_group(call, &self.group_id)?;
        let claim = Claim::new(&self.member_id, &self.group_instance_id, self.generation_id);
        cluster.with_group(&self.group_id, |group, now, _| group.heartbeat(claim, now))?;
        Ok(Some(HeartbeatResponse::default()))
    }

    fn refusal(&self, code: Code, _version: i16) -> HeartbeatResponse {
        HeartbeatResponse::default().with_error_code(code.code())
    }
}

impl Api for LeaveGroupRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<LeaveGroupResponse> {
        cluster.check_group(call, &self.group_id)?;
        cluster.with_group(&self.group_id, |group, now, outbox| {
            // Before version 3 a request names one member, and that member's error is the reply's.
            if call.version() < 3 {
                group.leave(&self.member_id, None, now, outbox)?;
            }
            let members = self.members.iter().map(|member| {
                let left = group.leave(&member.member_id, member.group_instance_id.as_deref(), now, outbox);
                MemberResponse::default()
                    .with_member_id(member.member_id.clone())
                    .with_group_instance_id(member.group_instance_id.clone())
                    .with_error_code(error_code(&left))
            });
            Ok(Some(LeaveGroupResponse::default().with_members(members.collect())))
        })
    }

    fn refusal(&self, code: Code, _version: i16) -> LeaveGroupResponse {
        LeaveGroupResponse::default().with_error_code(code.code())
    }
}

fn deletions(request: &DeleteGroupsRequest, mut delete: impl FnMut(&str) -> Result<(), Code>) -> DeleteGroupsResponse {
    let results = request
        .groups_names
        .iter()
        .map(|id| DeletableGroupResult::default().with_group_id(id.clone()).with_error_code(error_code(&delete(id))));
    DeleteGroupsResponse::default().with_results(results.collect())
}

impl Api for DeleteGroupsRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<DeleteGroupsResponse> {
        Ok(Some(deletions(self, |id| {
            cluster.check_group(call, id)?;
            if cluster.groups.get(id).ok_or(Code::GroupIdNotFound)?.has_members() {
                return Err(Code::NonEmptyGroup);
            }
            cluster.groups.remove(id);
            Ok(())
        })))
    }

    fn refusal(&self, code: Code, _version: i16) -> DeleteGroupsResponse {
        deletions(self, |_| Err(code))
    }
}
