//! What one broker is asked for, as a fetch session (KIP-227).
//!
//! A full request lists every partition, and its reply does too. If the broker grants a session, later requests
//! list only what has changed, and their replies only the partitions that have news.
//!
//! - `sent` is what the broker holds once it has the latest request. Only the next request changes it, so an answer
//!   is always matched with the position that it was read at.
//! - An answer is dropped if its partition has changed since the request left.
//! - A broker does not repeat a high watermark. So when one may have been dropped, the next request is a full one.
//!   The same follows any doubt about what the broker holds.

use std::collections::BTreeMap;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use oms_protocol::fetch::{FIRST_TOPIC_ID_VERSION, TopicKey};
use uuid::Uuid;

use super::reading::Lease;
use crate::client::Client;
use crate::client::metadata::{Metadata, PartitionRef, TopicRef};

const NO_SESSION: i32 = 0;
/// Closes the session that the request names, if any, and asks for a new one.
const INITIAL_EPOCH: i32 = 0;
/// Closes the session that the request names.
const FINAL_EPOCH: i32 = -1;
pub(super) const FIRST_LAST_EPOCH_VERSION: i16 = 12;

/// Where a partition is fetched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct FetchPosition {
    pub lease: Lease,
    pub topic_id: Uuid,
    pub leader_epoch: i32,
    pub fetch_offset: i64,
    pub last_epoch: i32,
}

impl FetchPosition {
    /// Whether only reading has happened since `earlier`.
    fn continues(&self, earlier: &Self) -> bool {
        self.lease == earlier.lease && self.topic_id == earlier.topic_id && self.leader_epoch == earlier.leader_epoch
    }
}

struct Sent {
    position: FetchPosition,
    /// The number of the request that it was last answered in.
    answered_in: u64,
}

#[derive(Default)]
pub(super) struct Session {
    id: i32,
    /// The epoch and the version of the latest request.
    epoch: i32,
    version: i16,
    requests: u64,
    /// How many partitions the reply to the latest request has answered.
    answers: usize,
    needs_full_request: bool,
    sent: BTreeMap<PartitionRef, Sent>,
    /// What the next request changes. `None` takes a partition out.
    changes: BTreeMap<PartitionRef, Option<FetchPosition>>,
    /// How many partitions there are once the changes are made.
    wanted: usize,
    topics_by_id: BTreeMap<Uuid, TopicRef>,
    /// The last partition that got records. A full request starts after it, or those at the end of the list would
    /// starve whenever the reply's size limit is reached. Within a session the broker rotates them itself.
    served_last: Option<PartitionRef>,
}

impl Session {
    /// Adds `partition`, or moves its position.
    pub fn set(&mut self, partition: PartitionRef, position: FetchPosition) {
        let sent = self.sent.get(&partition).map(|sent| sent.position);
        let change = self.changes.get(&partition).copied();
        let current = change.unwrap_or(sent);
        if current == Some(position) {
            return;
        }
        self.wanted += usize::from(current.is_none());
        self.needs_full_request |= sent.is_some_and(|sent| current.is_none() || !position.continues(&sent));
        self.changes.insert(partition, Some(position));
    }

    /// Takes out a partition that was [`set`](Self::set).
    pub fn forget(&mut self, partition: PartitionRef) {
        self.wanted -= 1;
        if self.sent.contains_key(&partition) {
            self.changes.insert(partition, None);
        } else {
            self.changes.remove(&partition);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.wanted == 0
    }

    /// Whether the broker may hold a session for us.
    pub fn is_open(&self) -> bool {
        self.id != NO_SESSION
    }

    /// Whether the latest request covered `partition`, by name or as part of the session.
    pub fn has_sent(&self, partition: PartitionRef) -> bool {
        self.sent.contains_key(&partition)
    }

    pub fn was_incremental(&self) -> bool {
        self.epoch > INITIAL_EPOCH
    }

    /// The version that the latest request must be sent in.
    pub fn version(&self) -> i16 {
        self.version
    }

    /// The session's part of the next request, for a connection that speaks up to `version_max`.
    pub fn next_request(&mut self, client: &Client, version_max: i16) -> FetchRequest {
        let mut listed = Vec::new();
        let mut forgotten = Vec::new();
        while let Some((partition, change)) = self.changes.pop_first() {
            if let Some(position) = change {
                self.sent.insert(partition, Sent { position, answered_in: 0 });
                listed.push((partition, position));
            } else if let Some(sent) = self.sent.remove(&partition) {
                forgotten.push((partition, sent.position));
            }
        }
        // A session names its topics in one way for all its life: by name or by id.
        let keeps_version = self.version <= version_for(&listed, version_max);
        if self.is_open() && keeps_version && !self.needs_full_request {
            self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        } else {
            listed = self.sent.iter().map(|(partition, sent)| (*partition, sent.position)).collect();
            let served = listed.partition_point(|(partition, _)| Some(*partition) <= self.served_last);
            listed.rotate_left(served);
            forgotten.clear();
            self.topics_by_id.clear();
            self.epoch = INITIAL_EPOCH;
            self.version = version_for(&listed, version_max);
        }
        self.topics_by_id.extend(listed.iter().map(|(partition, position)| (position.topic_id, partition.topic)));
        self.needs_full_request = false;
        self.requests += 1;
        self.answers = 0;
        FetchRequest::default()
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_topics(topic_runs(&listed).map(|run| self.fetch_topic(client, run)).collect())
            .with_forgotten_topics_data(topic_runs(&forgotten).map(|run| self.forgotten_topic(client, run)).collect())
    }

    fn fetch_topic(&self, client: &Client, run: &[(PartitionRef, FetchPosition)]) -> FetchTopic {
        let partitions = run.iter().map(|(partition, position)| {
            // Version 11 has no field for it, and the crate refuses to drop one silently.
            let last_epoch = if self.version >= FIRST_LAST_EPOCH_VERSION { position.last_epoch } else { -1 };
            FetchPartition::default()
                .with_partition(partition.index)
                .with_current_leader_epoch(position.leader_epoch)
                .with_fetch_offset(position.fetch_offset)
                .with_last_fetched_epoch(last_epoch)
                .with_partition_max_bytes(client.context.config.partition_fetch_bytes_max as i32)
        });
        let (first, position) = run[0];
        FetchTopic::default()
            .with_topic(client.metadata.topic(first.topic).name.clone())
            .with_topic_id(position.topic_id)
            .with_partitions(partitions.collect())
    }

    fn forgotten_topic(&self, client: &Client, run: &[(PartitionRef, FetchPosition)]) -> ForgottenTopic {
        let (first, position) = run[0];
        let topic = ForgottenTopic::default().with_partitions(run.iter().map(|(at, _)| at.index).collect());
        if self.version >= FIRST_TOPIC_ID_VERSION {
            topic.with_topic_id(position.topic_id)
        } else {
            topic.with_topic(client.metadata.topic(first.topic).name.clone())
        }
    }

    /// A request that fetches nothing, and frees the session's slot in the broker's cache.
    pub fn closing_request(&mut self) -> FetchRequest {
        let request = FetchRequest::default().with_session_id(self.id).with_session_epoch(FINAL_EPOCH);
        self.id = NO_SESSION;
        self.epoch = FINAL_EPOCH;
        request
    }

    pub fn is_closing(&self) -> bool {
        self.epoch == FINAL_EPOCH
    }

    /// The partition that an answer is for, and the lease that it was asked under. `None` if it is to be dropped.
    pub fn accept(&mut self, metadata: &Metadata, topic: TopicKey<'_>, index: i32) -> Option<(PartitionRef, Lease)> {
        let topic = match topic {
            TopicKey::Name(name) => metadata.find(name)?,
            TopicKey::Id(id) => *self.topics_by_id.get(&Uuid::from_bytes(id))?,
        };
        let partition = PartitionRef { topic, index };
        let sent = self.sent.get_mut(&partition).filter(|sent| sent.answered_in != self.requests)?;
        sent.answered_in = self.requests;
        self.answers += 1;
        (!self.changes.contains_key(&partition)).then_some((partition, sent.position.lease))
    }

    pub fn note_served(&mut self, partition: PartitionRef) {
        self.served_last = Some(partition);
    }

    /// Ends a reply without an error. Returns false if it left out partitions that it had to answer.
    pub fn confirm(&mut self, id: i32) -> bool {
        let is_complete = self.was_incremental() || self.answers == self.sent.len();
        self.needs_full_request |= !is_complete || self.was_incremental() && id != self.id;
        self.id = id;
        is_complete
    }

    /// What the broker holds is in doubt. The next request replaces its session.
    pub fn restart(&mut self) {
        self.needs_full_request = true;
    }

    /// The broker has no such session, and may give its id to another client.
    pub fn note_evicted(&mut self) {
        self.id = NO_SESSION;
    }
}

/// Topics go by name unless each has an id.
fn version_for(listed: &[(PartitionRef, FetchPosition)], version_max: i16) -> i16 {
    let has_ids = listed.iter().all(|(_, position)| !position.topic_id.is_nil());
    if has_ids { version_max } else { version_max.min(FIRST_TOPIC_ID_VERSION - 1) }
}

fn topic_runs(all: &[(PartitionRef, FetchPosition)]) -> impl Iterator<Item = &[(PartitionRef, FetchPosition)]> {
    all.chunk_by(|(a, at_a), (b, at_b)| a.topic == b.topic && at_a.topic_id == at_b.topic_id)
}
