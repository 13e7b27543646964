//! Fetch replies, versions 11 to 13, read in place so that records stay in the buffer they arrived in.

use std::ops::Range;

use crate::code::{self, Code};
use crate::wire::{Dialect, Malformed, Reader};

const FIRST_FLEXIBLE_VERSION: i16 = 12;
const DIVERGING_EPOCH_TAG: u64 = 0;

/// The first version that names topics by id alone.
pub const FIRST_TOPIC_ID_VERSION: i16 = 13;

/// How a reply names a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TopicKey<'a> {
    /// Up to version 12.
    Name(&'a str),
    /// From version 13.
    Id([u8; 16]),
}

/// A transaction whose records a `read_committed` reader drops.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AbortedTransaction {
    /// Who wrote it.
    pub producer_id: i64,
    /// Where it began in this partition.
    pub first_offset: i64,
}

/// A broker's answer for one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Answer<'a> {
    /// The partition's topic.
    pub topic: TopicKey<'a>,
    /// The partition's index.
    pub partition: i32,
    /// Whether the partition could be read.
    pub result: Result<(), Code>,
    /// The end of what is replicated.
    pub high_watermark: i64,
    /// The end of what no open transaction holds back.
    pub last_stable_offset: i64,
    /// Set when the log was truncated below the fetch offset: where it stops matching what we read.
    pub diverges_at: Option<i64>,
    /// In the broker's order, which need not be by offset.
    pub aborted: Vec<AbortedTransaction>,
    /// Where the batches lie in the reply's body. The last may be cut.
    pub batches: Range<usize>,
}

/// What a reply says of the request as a whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Summary {
    /// How long the broker asks us to pause.
    pub throttle_time_ms: i32,
    /// An error here comes without partitions.
    pub result: Result<(), Code>,
}

/// All that a reply says of one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionReply<'a> {
    /// Its records and offsets, or its error.
    pub answer: Answer<'a>,
    /// The broker that the leader wants this partition read from (KIP-392).
    pub preferred_read_replica: Option<i32>,
}

/// All that a reply says apart from its partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionReply {
    /// Its throttle time and its error.
    pub summary: Summary,
    /// The fetch session that the next request may continue (KIP-227), or 0 if there is none.
    pub session_id: i32,
}

/// Visits each answer in the body of a Fetch reply.
pub fn read_reply<'a>(body: &'a [u8], version: i16, mut visit: impl FnMut(Answer<'a>)) -> Result<Summary, Malformed> {
    read_session_reply(body, version, |partition| visit(partition.answer)).map(|reply| reply.summary)
}

/// Like [`read_reply`], with the session id and the preferred read replicas.
pub fn read_session_reply<'a>(
    body: &'a [u8],
    version: i16,
    mut visit: impl FnMut(PartitionReply<'a>),
) -> Result<SessionReply, Malformed> {
    let dialect = Dialect::of(version, FIRST_FLEXIBLE_VERSION);
    let reader = &mut Reader::new(body);
    let summary = Summary { throttle_time_ms: reader.i32()?, result: code::check(reader.i16()?) };
    let session_id = reader.i32()?;
    for _ in 0..dialect.count(reader)? {
        let topic = match version {
            FIRST_TOPIC_ID_VERSION.. => TopicKey::Id(reader.array()?),
            _ => TopicKey::Name(dialect.string(reader)?.unwrap_or_default()),
        };
        for _ in 0..dialect.count(reader)? {
            visit(read_partition(reader, dialect, topic, body.len())?);
        }
        dialect.skip_tags(reader)?;
    }
    Ok(SessionReply { summary, session_id })
}

fn read_partition<'a>(
    reader: &mut Reader<'a>,
    dialect: Dialect,
    topic: TopicKey<'a>,
    body_len: usize,
) -> Result<PartitionReply<'a>, Malformed> {
    let partition = reader.i32()?;
    let result = code::check(reader.i16()?);
    let high_watermark = reader.i64()?;
    let last_stable_offset = reader.i64()?;
    let _log_start_offset = reader.i64()?;
    let mut aborted = Vec::new();
    for _ in 0..dialect.count(reader)? {
        aborted.push(AbortedTransaction { producer_id: reader.i64()?, first_offset: reader.i64()? });
        dialect.skip_tags(reader)?;
    }
    let preferred_read_replica = Some(reader.i32()?).filter(|id| *id >= 0);
    let batches_len = dialect.bytes(reader)?.len();
    let batches_end = body_len - reader.rest().len();
    let diverges_at = match dialect.tagged(reader, DIVERGING_EPOCH_TAG)? {
        Some(field) => {
            let mut field = Reader::new(field);
            let _epoch = field.i32()?;
            let end_offset = field.i64()?;
            (end_offset >= 0).then_some(end_offset)
        }
        None => None,
    };
    let batches = batches_end - batches_len..batches_end;
    let answer = Answer { topic, partition, result, high_watermark, last_stable_offset, diverges_at, aborted, batches };
    Ok(PartitionReply { answer, preferred_read_replica })
}
