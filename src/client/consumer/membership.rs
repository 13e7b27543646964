//! What the consumer's owner calls to follow its standing in the group, and to leave.

use oms_protocol::code::Code;

use super::member::Member;
use super::{Consumer, MemberIdentity, MembershipEvent, Phase, Source};
use crate::client::Client;
use crate::error::Result;
use crate::time::Time;

impl Consumer {
    /// What has happened to our partitions in this turn, in order. There may be events even if the turn has failed.
    pub fn next_event(&mut self) -> Option<MembershipEvent> {
        self.member_mut()?.next_event()
    }

    /// Whether partitions wait for a commit before they are handed over.
    pub fn is_revoking(&self) -> bool {
        self.member().is_some_and(Member::is_revoking)
    }

    /// Lets the partitions that are being revoked go, once what is finished by now has been committed.
    pub fn give_up_revoked(&mut self) {
        if let Source::Group(member) = &self.source {
            member.revoking().for_each(|partition| self.readings.give_up_unfinished(partition));
        }
    }

    /// The same for every partition, for an owner that will finish nothing more.
    pub fn give_up_unfinished(&mut self) {
        for partition in Vec::from_iter(self.readings.partitions()) {
            self.readings.give_up_unfinished(partition);
        }
    }

    /// Who we are in the group, while it would accept a commit.
    pub fn identity(&self) -> Option<MemberIdentity> {
        self.member()?.identity()
    }

    /// Whether the group has answered, as to a member in good standing, a request sent at `time` or later.
    pub fn is_confirmed_since(&self, time: Time) -> bool {
        self.member().is_none_or(|member| member.group.is_confirmed_since(time))
    }

    /// Notes that the group has refused a transaction's offsets, because it has dropped this member.
    pub fn note_evicted(&mut self, client: &Client, code: Code) -> Result<()> {
        let Source::Group(member) = &mut self.source else { return Ok(()) };
        member.group.commit_refused(code)?;
        member.follow_group(client, &mut self.readings);
        Ok(())
    }

    pub fn is_leaving(&self) -> bool {
        self.phase != Phase::Reading
    }

    /// Revokes every partition, and once they are handed over leaves the group, so that others take over at once.
    /// Call in every turn, until it returns that this is done.
    pub fn leave(&mut self, client: &mut Client) -> bool {
        if self.phase != Phase::Leaving {
            self.phase = Phase::HandingOver;
            if let Source::Group(member) = &mut self.source {
                member.begin_leaving(&mut self.readings);
            }
            if !self.hand_over(client) {
                return false;
            }
            self.phase = Phase::Leaving;
            // Requests are written between turns, so closing sessions takes one more. Their replies are not awaited.
            if self.inputs.all.iter_mut().map(|input| usize::from(input.fetcher.close_sessions(client))).sum::<usize>()
                > 0
            {
                client.context.clock.again();
                return false;
            }
        }
        self.member_mut().is_none_or(|member| member.group.leave(client))
    }
}
