//! Fuzz targets, shared by the seeded mutation tests and the `fuzz` crate.
//!
//! Each takes any bytes, and returns whether they were accepted. None may panic, hang or reserve much
//! memory, and whatever is accepted must hold up when it is written again or read by other means.

use std::fmt::Debug;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, Message as Versioned, VersionRange};
use oms_protocol::batch::{
    Batch, BatchBuilder, BatchError, BatchHeader, Batches, LogEntries, LogEntry, Marker, Record, RecordCursor,
};
use oms_protocol::compression::{Codec, Compressor, Inflater};
use oms_protocol::frame::{self, RequestHeader, SIZE_LEN};
use oms_protocol::message::{Body, Message};
use oms_protocol::wire::{Encode, Malformed};
use oms_protocol::{fetch, produce};

const INFLATED_BYTES_MAX: usize = 256 << 10;

/// Record batches. Checksums are computed but not heeded, or no mutation would reach the records.
pub fn batch(input: &[u8]) -> bool {
    let mut inflater = Inflater::new(INFLATED_BYTES_MAX);
    let rewritten = Batches::new(input).map(|batch| rewrite(batch?, &mut inflater));
    rewritten.collect::<Result<Vec<()>, _>>().is_ok_and(|batches| !batches.is_empty())
}

fn rewrite(batch: Batch<'_>, inflater: &mut Inflater) -> Result<(), BatchError> {
    let _ = (batch.verify(), batch.header.next_offset());
    let inflated = inflater.inflate(batch.header.codec, batch.records())?;
    if batch.header.control {
        Marker::read(&batch.header, inflated)?;
    }
    let records = records_without_offsets(&batch.header, inflated)?;
    let mut builder = BatchBuilder::default();
    let mut written = Vec::new();
    for &record in &records {
        builder.append_to_vec(&mut written, &record.into());
    }
    assert_eq!(records_without_offsets(&builder.header(), &written), Ok(records));
    Ok(())
}

fn records_without_offsets<'a>(header: &BatchHeader, bytes: &'a [u8]) -> Result<Vec<Record<'a>>, Malformed> {
    let mut cursor = RecordCursor::new(header);
    let mut records = Vec::new();
    while let Some(record) = cursor.next(bytes)? {
        records.push(Record { offset: 0, ..record });
    }
    Ok(records)
}

/// Messages of formats 0 and 1. Their checksums are put right, or no mutation would reach the messages inside.
pub fn legacy(input: &[u8]) -> bool {
    let converted = LogEntries::new(input).map(|entry| convert(entry?.bytes()));
    converted.collect::<Result<Vec<()>, _>>().is_ok_and(|messages| !messages.is_empty())
}

fn convert(entry: &[u8]) -> Result<(), BatchError> {
    let mended = [&entry[..12], &crc_fast::crc32_iso_hdlc(&entry[16..]).to_be_bytes(), &entry[16..]].concat();
    let Some(Ok(LogEntry::Legacy(message))) = LogEntries::new(&mended).next() else { return Ok(()) };
    let mut records = Vec::new();
    let header = message.convert(&mut Inflater::new(INFLATED_BYTES_MAX), &mut records)?;
    let read = records_without_offsets(&header, &records).expect("converted records are sound");
    assert!(!read.is_empty() && header.base_offset >= 0);
    Ok(())
}

/// A request frame without its size. What follows the header is also read as the frame of its reply.
pub fn frame(input: &[u8]) -> bool {
    let mut rest = Bytes::copy_from_slice(input);
    let Ok(header) = RequestHeader::read(&mut rest) else { return false };
    let mut written = Vec::new();
    header.begin_request(&mut written, "fuzz");
    assert_eq!(RequestHeader::read(&mut Bytes::from(written).split_off(SIZE_LEN)), Ok(header));
    header.reply_body(&rest).inspect(|body| assert!(rest.ends_with(body))).is_ok()
}

/// LZ4 frames.
pub fn lz4(input: &[u8]) -> bool {
    inflate(Codec::Lz4, input)
}

/// A byte that picks the codec, then its data.
pub fn codecs(input: &[u8]) -> bool {
    input.split_first().is_some_and(|(&pick, data)| inflate(Codec::ALL[usize::from(pick) % Codec::ALL.len()], data))
}

fn inflate(codec: Codec, input: &[u8]) -> bool {
    let mut inflater = Inflater::new(INFLATED_BYTES_MAX.max(input.len()));
    let Ok(inflated) = inflater.inflate(codec, input) else { return false };
    assert!(inflated.len() <= INFLATED_BYTES_MAX.max(input.len()));
    assert_eq!(Inflater::new(inflated.len()).inflate(codec, Compressor::new(codec).compress(inflated)), Ok(inflated));
    true
}

/// A record's value.
pub fn message(input: &[u8]) -> bool {
    let mut inflater = Inflater::new(INFLATED_BYTES_MAX);
    let Ok(Message { header, body }) = Message::decode(Some(input), &mut inflater) else { return false };
    assert!(input.starts_with(&header.encode_to_vec()));
    assert_eq!(Body::decode(&body.encode_to_vec()), Ok(body));
    assert!(body.metadata.iter().take(8).all(|(key, _)| body.metadata.get(key).is_some()));
    true
}

/// A byte that picks from [`REPLIES`], a byte that picks the version, then the body.
pub fn reply(input: &[u8]) -> bool {
    let [kind, version, body @ ..] = input else { return false };
    let kind = &REPLIES[usize::from(*kind) % REPLIES.len()];
    let VersionRange { min, max } = kind.versions;
    (kind.read)(body, min + i16::from(*version) % (max - min + 1))
}

/// One type of reply.
pub struct ReplyKind {
    /// The versions that are read.
    pub versions: VersionRange,
    /// Encodes a reply with every field at its default.
    pub blank: fn(i16) -> Vec<u8>,
    read: fn(&[u8], i16) -> bool,
}

/// Every reply that a client reads, and the two structures that group members send each other.
pub const REPLIES: &[ReplyKind] = &[
    ReplyKind { versions: VersionRange { min: 3, max: 12 }, blank: blank::<ProduceResponse>, read: read_produce },
    ReplyKind { versions: VersionRange { min: 11, max: 13 }, blank: blank::<FetchResponse>, read: read_fetch },
    guarded::<MetadataResponse>(),
    guarded::<AddOffsetsToTxnResponse>(),
    guarded::<AddPartitionsToTxnResponse>(),
    guarded::<AlterPartitionReassignmentsResponse>(),
    guarded::<ApiVersionsResponse>(),
    guarded::<ConsumerGroupDescribeResponse>(),
    guarded::<ConsumerProtocolAssignment>(),
    guarded::<ConsumerProtocolSubscription>(),
    guarded::<CreatePartitionsResponse>(),
    guarded::<CreateTopicsResponse>(),
    guarded::<DeleteGroupsResponse>(),
    guarded::<DeleteTopicsResponse>(),
    guarded::<DescribeConfigsResponse>(),
    guarded::<DescribeGroupsResponse>(),
    guarded::<DescribeLogDirsResponse>(),
    guarded::<EndTxnResponse>(),
    guarded::<FetchResponse>(),
    guarded::<FindCoordinatorResponse>(),
    guarded::<HeartbeatResponse>(),
    guarded::<IncrementalAlterConfigsResponse>(),
    guarded::<InitProducerIdResponse>(),
    guarded::<JoinGroupResponse>(),
    guarded::<LeaveGroupResponse>(),
    guarded::<ListGroupsResponse>(),
    guarded::<ListOffsetsResponse>(),
    guarded::<OffsetCommitResponse>(),
    guarded::<OffsetFetchResponse>(),
    guarded::<OffsetForLeaderEpochResponse>(),
    guarded::<SyncGroupResponse>(),
    guarded::<TxnOffsetCommitResponse>(),
];

const fn guarded<T: Versioned + Decodable + Encodable + Default + PartialEq + Debug>() -> ReplyKind {
    ReplyKind { versions: T::VERSIONS, blank: blank::<T>, read: read_guarded::<T> }
}

fn blank<T: Encodable + Default>(version: i16) -> Vec<u8> {
    let mut body = Vec::new();
    frame::encode(&T::default(), version, &mut body).expect("defaults fit every version");
    body
}

/// What the guard lets through must be what the crate reads without it.
fn read_guarded<T: Decodable + PartialEq + Debug>(body: &[u8], version: i16) -> bool {
    let mut body = Bytes::copy_from_slice(body);
    let Ok(reply) = frame::decode::<T>(body.clone(), version) else { return false };
    assert_eq!(T::decode(&mut body, version).ok(), Some(reply));
    true
}

fn read_produce(body: &[u8], version: i16) -> bool {
    produce::read_reply(body, version, drop).is_ok()
}

fn read_fetch(body: &[u8], version: i16) -> bool {
    fetch::read_reply(body, version, |answer| _ = batch(&body[answer.batches])).is_ok()
}
