//! What a member waits for while its group rebalances.

use oms_protocol::code::{self, Code};

use crate::client::Context;
use crate::client::waits::{Obstacle, Reason, Wait};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// The owner has yet to settle its work.
    Settling,
    Joining,
    Assigning,
    Syncing,
    /// The leader has held partitions back until their owners have given them up.
    HandingOver,
}

/// One wait for all the rounds that it takes until every partition has an owner.
#[derive(Default)]
pub(super) struct RebalanceWait {
    wait: Wait,
    noted: Option<Phase>,
    refusal: Option<Code>,
}

impl RebalanceWait {
    pub fn note(&mut self, context: &mut Context, group: &str, phase: Phase) {
        if self.noted.replace(phase) == Some(phase) {
            return;
        }
        let stuck_member = "Check for a stuck member. The group drops it after session.timeout.ms, or \
                            max.poll.interval.ms if it still sends heartbeats";
        let mut obstacle = match phase {
            Phase::Settling => Obstacle::new(
                "this member has not finished with the records that it has read",
                "Check whatever takes its records",
            ),
            Phase::Joining => Obstacle::new("not every member has joined again", stuck_member),
            Phase::Assigning => Obstacle::new("no broker has described the group's topics", "Check the brokers"),
            Phase::Syncing => Obstacle::new("the group's leader has not handed out the partitions", stuck_member),
            Phase::HandingOver => Obstacle::new("partitions are on their way between members", stuck_member),
        };
        if let Some(code) = self.refusal {
            obstacle.answer += &format!(", and the last answer was {}", code::Name(code));
        }
        self.wait.note(context, Reason::Rebalance, format_args!("group '{group}'"), obstacle);
    }

    pub fn note_refusal(&mut self, code: Code) {
        self.refusal = Some(code);
        self.noted = None;
    }

    pub fn end(&mut self) {
        *self = Self::default();
    }
}
