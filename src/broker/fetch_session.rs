//! Fetch sessions (KIP-227). An incremental request is expanded to the full one that it stands for, and its reply
//! is then cut down to the partitions that have news.
//!
//! As in Kafka, a full cache evicts a session that has long been unused, and otherwise grants none.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use oms_protocol::code::Code;
use oms_protocol::fetch::FIRST_TOPIC_ID_VERSION;
use uuid::Uuid;

use super::outbox::Call;
use super::text;

const NO_SESSION: i32 = 0;
const INITIAL_EPOCH: i32 = 0;
const FINAL_EPOCH: i32 = -1;
/// For all nodes together, as is the next.
const SLOTS: usize = 1_000;
const PARTITIONS_MAX: usize = 100_000;
const TOPIC_NAME_LEN_MAX: usize = 249;
const EVICTABLE_AFTER: Duration = Duration::from_secs(120);

/// A request gives a topic's id or its name, and leaves the other empty.
type TopicKey = (Uuid, TopicName);

#[derive(Debug)]
pub(super) struct FetchSessions {
    pub slots: usize,
    by_id: BTreeMap<i32, Session>,
    last_id: i32,
}

#[derive(Debug)]
struct Session {
    node: i32,
    next_epoch: i32,
    uses_topic_ids: bool,
    used_at: Duration,
    topics: BTreeMap<TopicKey, BTreeMap<i32, Cached>>,
    last_rank: u64,
}

#[derive(Debug)]
struct Cached {
    wanted: FetchPartition,
    /// Partitions are read in this order. One that gets records goes last, so that none starves.
    rank: u64,
    /// The high watermark and the log start offset that the client was last told.
    told: Option<(i64, i64)>,
}

impl Default for FetchSessions {
    fn default() -> Self {
        Self { slots: SLOTS, by_id: BTreeMap::new(), last_id: NO_SESSION }
    }
}

impl FetchSessions {
    /// The request with every partition that it is for, and with the id of its session if it has one now.
    pub fn expand(&mut self, request: &FetchRequest, call: Call, now: Duration) -> Result<FetchRequest, Code> {
        let id = request.session_id;
        let is_known = self.by_id.get(&id).is_some_and(|session| session.node == call.node);
        if matches!(request.session_epoch, INITIAL_EPOCH | FINAL_EPOCH) {
            if is_known {
                self.by_id.remove(&id);
            }
            let opened = (request.session_epoch == INITIAL_EPOCH).then(|| self.open(request, call, now)).flatten();
            return Ok(request.clone().with_session_id(opened.unwrap_or(NO_SESSION)));
        }
        let session = self.by_id.get_mut(&id).filter(|_| is_known).ok_or(Code::FetchSessionIdNotFound)?;
        if request.session_epoch != session.next_epoch {
            return Err(Code::InvalidFetchSessionEpoch);
        }
        if session.uses_topic_ids != (call.version() >= FIRST_TOPIC_ID_VERSION) {
            return Err(Code::FetchSessionTopicIdError);
        }
        let len_before = session.len();
        session.update(request, now);
        let has_grown = session.len() > len_before;
        let expanded = request.clone().with_topics(session.in_order());
        if !has_legal_names(request) || has_grown && self.partitions() > PARTITIONS_MAX {
            self.by_id.remove(&id);
            return Err(Code::FetchSessionIdNotFound);
        }
        if expanded.topics.is_empty() {
            self.by_id.remove(&id);
            return Ok(expanded.with_session_id(NO_SESSION));
        }
        Ok(expanded)
    }

    fn open(&mut self, request: &FetchRequest, call: Call, now: Duration) -> Option<i32> {
        let count: usize = request.topics.iter().map(|topic| topic.partitions.len()).sum();
        let has_room = |all: &Self| all.by_id.len() < all.slots && all.partitions() + count <= PARTITIONS_MAX;
        if !has_room(self) {
            self.by_id.retain(|_, session| now < session.used_at + EVICTABLE_AFTER);
        }
        if count == 0 || !has_legal_names(request) || !has_room(self) {
            return None;
        }
        let mut session = Session {
            node: call.node,
            next_epoch: INITIAL_EPOCH,
            uses_topic_ids: call.version() >= FIRST_TOPIC_ID_VERSION,
            used_at: now,
            topics: BTreeMap::new(),
            last_rank: 0,
        };
        session.update(request, now);
        // Ids follow the time, so that a client that outlives one broker does not meet its id again in the next.
        let first = successor(self.last_id).max((now.as_millis() % i32::MAX as u128) as i32);
        let mut ids = std::iter::successors(Some(first), |id| Some(successor(*id)));
        self.last_id = ids.find(|id| !self.by_id.contains_key(id))?;
        self.by_id.insert(self.last_id, session);
        Some(self.last_id)
    }

    fn partitions(&self) -> usize {
        self.by_id.values().map(Session::len).sum()
    }

    /// Makes `reply`, which answers all of an expanded `request`, the reply of its session.
    pub fn reduce(&mut self, request: &FetchRequest, mut reply: FetchResponse) -> FetchResponse {
        // The session may have been closed while the request waited. A whole reply without an id says so.
        let Some(session) = self.by_id.get_mut(&request.session_id) else { return reply };
        let is_full = request.session_epoch == INITIAL_EPOCH;
        for topic in &mut reply.responses {
            let Some(cached) = session.topics.get_mut(&(topic.topic_id, topic.topic.clone())) else { continue };
            topic.partitions.retain(|data| {
                let Some(cached) = cached.get_mut(&data.partition_index) else { return false };
                if has_records(data) {
                    session.last_rank += 1;
                    cached.rank = session.last_rank;
                }
                cached.note_answer(data) || is_full
            });
        }
        reply.responses.retain(|topic| !topic.partitions.is_empty());
        reply.with_session_id(request.session_id)
    }

    /// The reply of a broker that holds back all records for a quota. It opens no session.
    pub fn withhold(&mut self, request: &FetchRequest) -> FetchResponse {
        if request.session_epoch == INITIAL_EPOCH {
            self.by_id.remove(&request.session_id);
            return FetchResponse::default();
        }
        FetchResponse::default().with_session_id(request.session_id)
    }

    #[cfg(feature = "testing")]
    pub fn evict_all(&mut self) {
        self.by_id.clear();
    }

    #[cfg(feature = "testing")]
    pub fn count(&self) -> usize {
        self.by_id.len()
    }
}

impl Session {
    fn len(&self) -> usize {
        self.topics.values().map(BTreeMap::len).sum()
    }

    fn update(&mut self, request: &FetchRequest, now: Duration) {
        self.next_epoch = successor(self.next_epoch);
        self.used_at = now;
        for topic in &request.topics {
            // The name is copied, and unknown tags are dropped, because both borrow from the request's frame.
            let partitions = self.topics.entry((topic.topic_id, TopicName(text(&topic.topic)))).or_default();
            for wanted in &topic.partitions {
                let wanted = wanted.clone().with_unknown_tagged_fields(BTreeMap::new());
                if let Some(cached) = partitions.get_mut(&wanted.partition) {
                    cached.wanted = wanted;
                } else {
                    self.last_rank += 1;
                    partitions.insert(wanted.partition, Cached { wanted, rank: self.last_rank, told: None });
                }
            }
        }
        for topic in &request.forgotten_topics_data {
            if let Some(partitions) = self.topics.get_mut(&(topic.topic_id, topic.topic.clone())) {
                for index in &topic.partitions {
                    partitions.remove(index);
                }
            }
        }
        self.topics.retain(|_, partitions| !partitions.is_empty());
    }

    fn in_order(&self) -> Vec<FetchTopic> {
        let all = self.topics.iter().flat_map(|(key, partitions)| partitions.values().map(move |cached| (key, cached)));
        let mut all = Vec::from_iter(all);
        all.sort_unstable_by_key(|(_, cached)| cached.rank);
        let topics = all.chunk_by(|(a, _), (b, _)| std::ptr::eq(*a, *b)).map(|run| {
            let (id, name) = run[0].0;
            let partitions = run.iter().map(|(_, cached)| cached.wanted.clone()).collect();
            FetchTopic::default().with_topic_id(*id).with_topic(name.clone()).with_partitions(partitions)
        });
        topics.collect()
    }
}

impl Cached {
    /// Returns whether `data` is news. As in Kafka, a new last stable offset alone is not.
    fn note_answer(&mut self, data: &PartitionData) -> bool {
        let offsets = (data.error_code == 0).then_some((data.high_watermark, data.log_start_offset));
        let told = std::mem::replace(&mut self.told, offsets);
        offsets.is_none()
            || offsets != told
            || has_records(data)
            || data.diverging_epoch.end_offset >= 0
            || *data.preferred_read_replica >= 0
    }
}

fn has_records(data: &PartitionData) -> bool {
    data.records.as_ref().is_some_and(|records| !records.is_empty())
}

fn has_legal_names(request: &FetchRequest) -> bool {
    request.topics.iter().all(|topic| topic.topic.len() <= TOPIC_NAME_LEN_MAX)
}

/// Ids and epochs are positive, and wrap.
fn successor(number: i32) -> i32 {
    number.checked_add(1).unwrap_or(1)
}
