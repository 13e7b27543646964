//! Sets up and observes a cluster with bare requests, which cost no JVM and share no logic with the engine's client.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, FindCoordinatorRequest, MetadataRequest, MetadataResponse, TopicName,
};
use kafka_protocol::protocol::{Request, StrBytes};
use oms_protocol::frame::{self, RequestHeader};

use super::proxy::read_frame;
use super::wait_until;

const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// Asks the first broker that answers among a list of them.
pub fn ask<R: Request>(brokers: &str, version: i16, request: &R) -> Option<R::Response> {
    brokers.split(',').find_map(|broker| ask_on(&TcpStream::connect(broker).ok()?, version, request))
}

pub fn ask_on<R: Request>(mut stream: &TcpStream, version: i16, request: &R) -> Option<R::Response> {
    let header = RequestHeader { api: frame::api_of::<R>(), version, correlation_id: 0 };
    let mut bytes = Vec::new();
    header.begin_request(&mut bytes, "tests");
    frame::encode(request, version, &mut bytes).unwrap();
    frame::set_size(&mut bytes, 0);
    stream.set_read_timeout(Some(REPLY_TIMEOUT)).unwrap();
    let reply = stream.write_all(&bytes).and_then(|()| read_frame(stream)).ok()?;
    Some(frame::decode(reply.slice_ref(header.reply_body(&reply).unwrap()), version).unwrap())
}

/// Tries until there is a result: brokers learn of changes one by one, and may be failing over.
#[track_caller]
pub fn patiently<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let mut result = None;
    wait_until(what, || {
        result = attempt();
        result.is_some()
    });
    result.unwrap()
}

/// Describes one topic, or all.
pub fn metadata(brokers: &str, topic: Option<&str>) -> MetadataResponse {
    let topics = topic.map(|name| vec![MetadataRequestTopic::default().with_name(Some(text::<TopicName>(name)))]);
    let request = MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(false);
    patiently("a broker describes the cluster", || ask(brokers, 9, &request))
}

pub fn topic_names(brokers: &str) -> Vec<String> {
    let name = |topic: MetadataResponseTopic| topic.name.unwrap().to_string();
    metadata(brokers, None).topics.into_iter().map(name).collect()
}

/// Whether each broker holds that every replica of every partition is in sync.
pub fn is_in_sync(brokers: &str) -> bool {
    let topics = brokers.split(',').flat_map(|broker| metadata(broker, None).topics);
    topics
        .flat_map(|topic| topic.partitions)
        .all(|partition| partition.isr_nodes.len() == partition.replica_nodes.len())
}

#[derive(Clone, Copy)]
pub enum Coordinated {
    Group = 0,
    Transaction = 1,
}

/// A coordinator's node id and address.
pub fn coordinator(brokers: &str, kind: Coordinated, key: &str) -> (i32, String) {
    let request = FindCoordinatorRequest::default().with_key(text(key)).with_key_type(kind as i8);
    let found = patiently("there is a coordinator", || ask(brokers, 3, &request).filter(|reply| reply.error_code == 0));
    (found.node_id.0, format!("{}:{}", found.host, found.port))
}

/// Sets or removes quotas of one client id, such as `producer_byte_rate`.
pub fn set_quota(brokers: &str, client_id: &str, keys: &[&str], value: Option<f64>) {
    let entity = EntityData::default().with_entity_type(text("client-id")).with_entity_name(Some(text(client_id)));
    let change = OpData::default().with_value(value.unwrap_or_default()).with_remove(value.is_none());
    let changes = keys.iter().map(|key| change.clone().with_key(text(key)));
    let quota = EntryData::default().with_entity(vec![entity]).with_ops(changes.collect());
    let request = AlterClientQuotasRequest::default().with_entries(vec![quota]);
    assert_eq!(patiently("a broker takes the quota", || ask(brokers, 0, &request)).entries[0].error_code, 0);
}
