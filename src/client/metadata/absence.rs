//! When to believe brokers that deny a topic.
//!
//! A broker hears of a new topic up to half a second after its creator does, and one that is cut off from the
//! controller never does. So a denial counts only once it has been repeated after a grace, and a second broker has
//! been asked. The controller itself could say at once, but only in requests that need the right to change topics.

use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use oms_protocol::code::{Code, Handling};

use crate::client::network::Endpoint;
use crate::time::Time;

const CREATION_GRACE: Duration = Duration::from_secs(1);
/// For a topic that brokers have described to this client.
pub(super) const DELETION_GRACE: Duration = Duration::from_secs(2);
/// For a topic whose absence ends the job. A broker that has just started may deny a live topic for a while.
pub(super) const EXPECTED_GRACE: Duration = Duration::from_secs(15);
/// Records wait behind one whose topic is in doubt. Graces that end in vain take at most one part in this many of the time.
const GRACE_SHARE: u32 = 20;
/// An older denial is checked before it is acted on, since the topic may have been created meanwhile.
const DENIAL_AGE_MAX: Duration = Duration::from_secs(1);

/// The grace of a topic that has never been described, given when another was last found absent.
pub(super) fn creation_grace(last_in_vain: Option<Time>, now: Time) -> Duration {
    last_in_vain.map_or(CREATION_GRACE, |last| CREATION_GRACE.min((now - last) / GRACE_SHARE))
}

/// One reply's source.
#[derive(Clone, Copy)]
pub(super) struct Witness {
    pub broker: Endpoint,
    pub asked_at: Time,
}

/// What brokers have said instead of describing a topic.
pub(super) struct Absence {
    pub code: Code,
    pub grace_ends_at: Time,
    /// Who denied it first, until another broker has been asked.
    pub sole_witness: Option<Endpoint>,
    heard_at: Time,
    is_confirmed: bool,
}

impl Absence {
    pub fn new(code: Code, witness: Witness, grace: Duration, now: Time) -> Self {
        let sole_witness = Some(witness.broker);
        Self { code, grace_ends_at: now + grace, sole_witness, heard_at: now, is_confirmed: false }
    }

    pub fn repeat(&mut self, witness: Witness, now: Time) {
        self.sole_witness.take_if(|first| *first != witness.broker);
        self.heard_at = now;
        self.is_confirmed |= self.sole_witness.is_none() && witness.asked_at >= self.grace_ends_at;
    }

    /// There is no other broker, or none that this client can reach.
    pub fn waive_second_witness(&mut self) {
        self.sole_witness = None;
    }

    /// Whether the topic does not exist.
    pub fn is_certain(&self) -> bool {
        self.code == Code::UnknownTopicOrPartition && self.is_confirmed
    }

    /// Whether this client may not use the topic.
    pub fn is_refusal(&self) -> bool {
        Handling::of(ApiKey::Metadata, self.code) == Handling::Stop
    }

    pub fn is_outdated(&self, now: Time) -> bool {
        now - self.heard_at > DENIAL_AGE_MAX
    }
}
