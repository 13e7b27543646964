//! The cluster's behaviour as a client sees it: frames in, frames out, on a clock that the test turns.

mod groups;
mod logs;
mod refusals;
mod requests;
mod transactions;

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use oms_protocol::batch::{BatchBuilder, BatchHeader, Batches, Headers, NewRecord, ProducerIdentity};
use oms_protocol::code::{self, Code};
use oms_protocol::frame::{self, RequestHeader, SIZE_LEN};

use super::{Cluster, ConnectionId, Fault, Output, Release, Settings, text};

const TOPIC: &str = "topic";
const TRANSACTIONAL_ID: &str = "router";

fn name<T: From<kafka_protocol::protocol::StrBytes>>(name: &str) -> T {
    text(name).into()
}

/// A cluster with two partitions of [`TOPIC`]. Each request comes on a connection of its own.
struct Rig {
    cluster: Cluster,
    now: Duration,
    /// The node that requests go to.
    node: i32,
    connections: u64,
    outputs: BTreeMap<ConnectionId, Output>,
}

/// A request that was sent.
struct Sent<R> {
    connection: ConnectionId,
    header: RequestHeader,
    request: PhantomData<R>,
}

impl Rig {
    fn new() -> Self {
        Self::with(|_| {})
    }

    fn with(adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::new(vec![([127, 0, 0, 1], 9092).into()]);
        adjust(&mut settings);
        let mut cluster = Cluster::new(settings);
        cluster.create_topic(TOPIC, 2);
        Self { cluster, now: Duration::from_secs(1_700_000_000), node: 1, connections: 0, outputs: BTreeMap::new() }
    }

    fn with_two_nodes() -> Self {
        Self::with(|settings| settings.nodes.push(([127, 0, 0, 1], 9093).into()))
    }

    /// Lets time pass, ticking only when the cluster asks for it.
    fn pass_ms(&mut self, count: u64) {
        self.now += Duration::from_millis(count);
        while let Some(deadline) = self.cluster.next_deadline().filter(|deadline| *deadline <= self.now) {
            self.cluster.tick(deadline);
        }
    }

    fn send_frame(&mut self, frame: &[u8]) -> ConnectionId {
        self.connections += 1;
        let connection = ConnectionId(self.connections);
        let frame = Bytes::copy_from_slice(frame);
        self.cluster.handle(self.now, self.node, connection, frame.clone());
        let is_parked = self.cluster.fetches.iter().any(|fetch| fetch.connection() == connection);
        assert!(is_parked || frame.is_empty() || frame.is_unique(), "the cluster holds on to a frame");
        connection
    }

    fn send<R: Request>(&mut self, version: i16, request: &R) -> Sent<R> {
        let (header, frame) = encode(version, request);
        Sent { connection: self.send_frame(&frame), header, request: PhantomData }
    }

    fn output(&mut self, connection: ConnectionId) -> Option<Output> {
        self.outputs.extend(std::iter::from_fn(|| self.cluster.poll_output()));
        self.outputs.remove(&connection)
    }

    fn reply<R: Request>(&mut self, sent: &Sent<R>) -> Option<R::Response> {
        let Output::Reply(frame) = self.output(sent.connection)? else { panic!("{:?} got no reply", sent.header) };
        let body = sent.header.reply_body(&frame[SIZE_LEN..]).unwrap();
        Some(frame::decode(Bytes::copy_from_slice(body), sent.header.version).unwrap())
    }

    fn ask<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let sent = self.send(version, request);
        self.reply(&sent).expect("the request is not parked")
    }

    fn produce(&mut self, version: i16, partition: i32, batch: Vec<u8>) -> Result<i64, Code> {
        let reply = self.ask(version, &produce_request(partition, batch));
        let answer = &reply.responses[0].partition_responses[0];
        code::check(answer.error_code).map(|()| answer.base_offset)
    }

    /// Appends batches of one record, from no producer in particular.
    fn fill(&mut self, partition: i32, batches: usize) {
        for _ in 0..batches {
            self.produce(12, partition, plain_batch()).unwrap();
        }
    }

    fn fetch(&mut self, request: &FetchRequest) -> PartitionData {
        self.ask(12, request).responses.remove(0).partitions.remove(0)
    }

    /// Commits an offset for partition 0.
    fn commit(&mut self, group: &str, member_id: &str, generation: i32, offset: i64) -> Result<(), Code> {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let request = OffsetCommitRequest::default()
            .with_group_id(name(group))
            .with_member_id(name(member_id))
            .with_generation_id_or_member_epoch(generation)
            .with_topics(vec![
                OffsetCommitRequestTopic::default().with_name(name(TOPIC)).with_partitions(vec![partition]),
            ]);
        code::check(self.ask(8, &request).topics[0].partitions[0].error_code)
    }

    fn stored(&self, partition: i32) -> Vec<i64> {
        base_offsets(&self.cluster.batches(TOPIC, partition))
    }
}

/// A request frame without its size.
fn encode<R: Request>(version: i16, request: &R) -> (RequestHeader, Vec<u8>) {
    let header = RequestHeader { api: frame::api_of::<R>(), version, correlation_id: 7 };
    let mut frame = Vec::new();
    header.begin_request(&mut frame, "test");
    frame::encode(request, version, &mut frame).unwrap();
    (header, frame.split_off(SIZE_LEN))
}

/// A batch of one record of a kilobyte.
fn batch(producer: ProducerIdentity, base_sequence: i32, transactional: bool) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    let mut records = Vec::new();
    let record = NewRecord { timestamp_ms: 0, key: None, value: Some(&[7; 1000][..]), headers: [Headers::NONE; 2] };
    builder.append_to_vec(&mut records, &record);
    let header = BatchHeader { producer, base_sequence, transactional, ..builder.header() };
    [&header.encode(&records)[..], &records].concat()
}

fn plain_batch() -> Vec<u8> {
    batch(ProducerIdentity::NONE, -1, false)
}

fn base_offsets(batches: &[u8]) -> Vec<i64> {
    Batches::new(batches).map(|batch| batch.unwrap().header.base_offset).collect()
}

fn produce_request(partition: i32, batch: Vec<u8>) -> ProduceRequest {
    let data = PartitionProduceData::default().with_index(partition).with_records(Some(batch.into()));
    ProduceRequest::default()
        .with_acks(-1)
        .with_transactional_id(Some(name(TRANSACTIONAL_ID)))
        .with_topic_data(vec![TopicProduceData::default().with_name(name(TOPIC)).with_partition_data(vec![data])])
}

fn from_offset(offset: i64) -> FetchPartition {
    FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(1 << 20)
}

/// A `read_committed` Fetch that does not wait.
fn fetch_request(partitions: impl Into<Vec<FetchPartition>>) -> FetchRequest {
    let topic = FetchTopic::default().with_topic(name(TOPIC)).with_partitions(partitions.into());
    FetchRequest::default().with_isolation_level(1).with_min_bytes(1).with_topics(vec![topic])
}

fn records(data: &PartitionData) -> &[u8] {
    data.records.as_deref().unwrap_or_default()
}
