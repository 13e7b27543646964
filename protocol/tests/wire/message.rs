//! The message, against the shared vectors and apache-avro.

use std::collections::HashMap;
use std::sync::LazyLock;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use oms_protocol::compression::{Codec, Compressor, InflateError, Inflater};
use oms_protocol::message::{Body, COMPRESSED, Header, Message, MessageError, MetadataBuffer, SCHEMA_V1};
use oms_protocol::wire::{Encode, Malformed};
use proptest::collection::btree_map;
use proptest::prelude::*;
use serde_json::json;

use crate::{blob, memory, seeded, text};

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::parse_str(SCHEMA_V1).unwrap());

const HEADER: Header = Header { version: 1, kind: 2, priority: 9, flags: 0, seconds: 1_700_000_000 };

/// Each line of `messages.jsonl`, with the record value that it describes.
pub fn vectors() -> impl Iterator<Item = (serde_json::Value, Vec<u8>)> {
    include_str!("messages.jsonl").lines().map(|line| {
        let vector: serde_json::Value = serde_json::from_str(line).unwrap();
        let value = hex::decode(vector["hex"].as_str().unwrap()).unwrap();
        (vector, value)
    })
}

fn plain_value() -> Vec<u8> {
    vectors().next().unwrap().1
}

fn error_of(value: &[u8]) -> Option<MessageError> {
    Message::decode(Some(value), &mut Inflater::new(1 << 20)).err()
}

#[test]
fn every_vector_gives_its_result() {
    let mut inflater = Inflater::new(1 << 20);
    for (vector, value) in vectors() {
        let name = &vector["name"];
        let decoded = Message::decode(Some(&value), &mut inflater);
        assert_eq!(decoded.is_err(), vector["error"] == true, "{name}: {decoded:?}");
        let Ok(message @ Message { header, body }) = decoded else { continue };
        let Header { version, kind, priority, flags, seconds } = header;
        let header =
            json!({"version": version, "type": kind, "priority": priority, "flags": flags, "seconds": seconds});
        let body = json!({
            "id": body.id,
            "timestamp": body.timestamp_ms,
            "priority": body.priority,
            "content_hex": hex::encode(body.content),
            "metadata": body.metadata.iter().collect::<HashMap<_, _>>(),
        });
        assert_eq!((&header, &body), (&vector["header"], &vector["body"]), "{name}");
        assert_eq!(message.encode_to_vec(), value, "{name}");
    }
}

#[test]
fn only_priorities_from_1_to_10_are_accepted() {
    let mut value = plain_value();
    for priority in 0..=u8::MAX {
        value[2] = priority;
        let expected = (priority == 0 || priority > 10).then_some(MessageError::Priority(priority));
        assert_eq!(error_of(&value), expected);
    }
}

#[test]
fn a_tombstone_and_an_empty_value_fail_differently() {
    assert_eq!(Message::decode(None, &mut Inflater::new(0)), Err(MessageError::Null));
    assert_eq!(error_of(&[]), Some(MessageError::TooShort(0)));
}

#[test]
fn a_value_cut_anywhere_or_extended_is_refused() {
    let value = plain_value();
    for length in 0..value.len() {
        assert!(error_of(&value[..length]).is_some(), "cut at {length}");
    }
    assert_eq!(error_of(&[&value[..], &[0]].concat()), Some(Malformed::TrailingBytes.into()));
}

#[test]
fn an_id_that_is_not_utf8_is_refused() {
    let mut value = plain_value();
    value[9] = 0xff;
    assert_eq!(error_of(&value), Some(Malformed::NotUtf8.into()));
}

#[test]
fn a_body_is_inflated_only_under_the_flag_and_within_the_limit() {
    let datum = &plain_value()[8..];
    let frame = Compressor::new(Codec::Lz4).compress(datum).to_vec();
    let flagged = (Header { flags: COMPRESSED, ..HEADER }, &frame[..]).encode_to_vec();

    assert_eq!(
        Message::decode(Some(&flagged), &mut Inflater::new(datum.len())).unwrap().body,
        Body::decode(datum).unwrap()
    );
    assert_eq!(Message::decode(Some(&flagged), &mut Inflater::new(10)), Err(InflateError::TooLarge(10).into()));
    assert!(matches!(error_of(&(HEADER, &frame[..]).encode_to_vec()), Some(MessageError::Body(_))));
}

#[test]
fn the_last_of_a_repeated_metadata_key_counts() {
    let mut buffer = MetadataBuffer::default();
    let metadata = buffer.set([("region", "east"), ("source", "a"), ("region", "west")]);
    assert_eq!((metadata.get("region"), metadata.get("missing")), (Some("west"), None));
}

#[test]
fn decoding_allocates_nothing() {
    let value = plain_value();
    let mut inflater = Inflater::new(0);
    let message = memory::capped(0, || Message::decode(Some(&value), &mut inflater));
    assert_eq!(message.unwrap().body.metadata.get("threadId"), Some("3"));
}

fn generic(body: Body<'_>) -> Value {
    let metadata = body.metadata.iter().map(|(key, value)| (key.to_owned(), value.into())).collect();
    record(body.id, body.timestamp_ms, body.priority, body.content, metadata)
}

fn record(id: &str, timestamp_ms: i64, priority: i32, content: &[u8], metadata: HashMap<String, Value>) -> Value {
    Value::Record(vec![
        ("id".into(), id.into()),
        ("timestamp".into(), Value::Long(timestamp_ms)),
        ("priority".into(), Value::Int(priority)),
        ("content".into(), Value::Bytes(content.to_vec())),
        ("metadata".into(), Value::Map(metadata)),
    ])
}

/// From 64 entries on, a block's count takes two bytes.
fn entries() -> impl Strategy<Value = Vec<(String, String)>> {
    prop_oneof![9 => btree_map(text(), text(), 0..4), 1 => btree_map("[a-z]{4}", "[a-z]?", 60..70)]
        .prop_map(Vec::from_iter)
}

fn generic_map(entries: &[(String, String)]) -> HashMap<String, Value> {
    entries.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect()
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn apache_avro_reads_what_we_write(
        id in text(), timestamp_ms: i64, priority: i32, content in blob(), entries in entries(),
    ) {
        let mut buffer = MetadataBuffer::default();
        let metadata = buffer.set(entries.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        let datum = Body { id: &id, timestamp_ms, priority, content: &content[..], metadata }.encode_to_vec();

        let mut rest = &datum[..];
        let read = GenericDatumReader::builder(&SCHEMA).build()?.read_value(&mut rest)?;
        prop_assert_eq!(read, record(&id, timestamp_ms, priority, &content, generic_map(&entries)));
        prop_assert!(rest.is_empty());
    }

    #[test]
    fn we_read_what_apache_avro_writes(
        id in text(), timestamp_ms: i64, priority: i32, content in blob(), entries in entries(),
    ) {
        let written = record(&id, timestamp_ms, priority, &content, generic_map(&entries));
        let datum = GenericDatumWriter::builder(&SCHEMA).build()?.write_value_to_vec(written.clone())?;

        let body = Body::decode(&datum)?;
        prop_assert_eq!(generic(body), written);
        prop_assert_eq!(body.encode_to_vec(), datum);
    }
}
