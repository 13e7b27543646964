//! What a coordinator keeps for one transactional id.

use std::collections::BTreeSet;
use std::time::Duration;

use oms_protocol::batch::{Marker, ProducerIdentity};
use oms_protocol::code::Code;

/// Something that a transaction writes to, and that gets its verdict.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Participant {
    /// By name, as in Kafka: a topic that is made again meanwhile gets the marker.
    Partition(String, i32),
    Group(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Empty,
    Ongoing { expires_at: Duration },
    Ending { verdict: Marker, writer: ProducerIdentity, lands_at: Duration },
    Ended(Marker),
}

#[derive(Debug)]
pub(super) struct Transaction {
    pub producer: ProducerIdentity,
    /// What the owner was before the latest bump, by which a resent request is known.
    pub previous: Option<ProducerIdentity>,
    pub timeout: Duration,
    pub state: State,
    pub participants: BTreeSet<Participant>,
    pub used_at: Duration,
}

impl Transaction {
    pub fn deadline(&self) -> Option<Duration> {
        match self.state {
            State::Ongoing { expires_at } => Some(expires_at),
            State::Ending { lands_at, .. } => Some(lands_at),
            State::Empty | State::Ended(_) => None,
        }
    }

    /// Checks that `producer` owns the id, and that no markers are under way.
    pub fn check_owner(&self, producer: ProducerIdentity) -> Result<(), Code> {
        if matches!(self.state, State::Ending { .. }) {
            Err(Code::ConcurrentTransactions)
        } else if producer.id != self.producer.id {
            Err(Code::InvalidProducerIdMapping)
        } else if producer.epoch != self.producer.epoch {
            Err(Code::ProducerFenced)
        } else {
            Ok(())
        }
    }

    /// Moves to the next epoch, and returns it under the old id, for markers. No client gets the last epoch,
    /// which is kept for fencing: it gets `spare_id` instead.
    pub fn bump(&mut self, spare_id: i64) -> ProducerIdentity {
        let bumped = ProducerIdentity { epoch: self.producer.epoch + 1, ..self.producer };
        self.previous = Some(self.producer);
        self.producer = if bumped.epoch == i16::MAX { ProducerIdentity { id: spare_id, epoch: 0 } } else { bumped };
        bumped
    }

    /// Aborts behind the owner's back, with a new epoch in the markers.
    pub fn abort_by_force(&mut self, owner_may_recover: bool, spare_id: i64, lands_at: Duration) {
        self.state = State::Ending { verdict: Marker::Abort, writer: self.bump(spare_id), lands_at };
        if !owner_may_recover {
            self.previous = None;
        }
    }
}
