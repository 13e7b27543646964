//! Produce, versions 3 to 12. The request is written around its batches, which stay in their own
//! buffers, and the reply is read without allocating.

use crate::code::{self, Code};
use crate::wire::{Dialect, Malformed, Reader};

const FIRST_FLEXIBLE_VERSION: i16 = 9;

/// The fields of a Produce request that precede its topics.
#[derive(Debug, Clone, Copy)]
pub struct Preamble<'a> {
    /// Set by transactional producers.
    pub transactional_id: Option<&'a str>,
    /// -1 waits for every in-sync replica.
    pub acks: i16,
    /// How long the broker waits for those replicas.
    pub timeout_ms: i32,
}

/// Writes the body of a Produce request, less the records.
#[derive(Debug)]
pub struct RequestWriter<'a> {
    out: &'a mut Vec<u8>,
    dialect: Dialect,
    partitions_left: usize,
}

impl<'a> RequestWriter<'a> {
    /// Starts a body of `topics` topics at the end of `out`.
    pub fn new(out: &'a mut Vec<u8>, version: i16, preamble: Preamble<'_>, topics: usize) -> Self {
        let dialect = Dialect::of(version, FIRST_FLEXIBLE_VERSION);
        dialect.put_string(out, preamble.transactional_id);
        out.extend_from_slice(&preamble.acks.to_be_bytes());
        out.extend_from_slice(&preamble.timeout_ms.to_be_bytes());
        dialect.put_count(out, topics);
        Self { out, dialect, partitions_left: 0 }
    }

    /// Starts a topic of one or more `partitions`.
    pub fn topic(&mut self, name: &str, partitions: usize) {
        self.dialect.put_string(self.out, Some(name));
        self.dialect.put_count(self.out, partitions);
        self.partitions_left = partitions;
    }

    /// Adds a partition's batch, and returns the position in `out` at which its records belong.
    pub fn batch(&mut self, partition: i32, batch_header: &[u8], records_len: usize) -> usize {
        self.out.extend_from_slice(&partition.to_be_bytes());
        self.dialect.put_count(self.out, batch_header.len() + records_len);
        self.out.extend_from_slice(batch_header);
        let position = self.out.len();
        self.dialect.put_no_tags(self.out);
        self.partitions_left -= 1;
        if self.partitions_left == 0 {
            self.dialect.put_no_tags(self.out);
        }
        position
    }

    /// Ends the body.
    pub fn finish(self) {
        self.dialect.put_no_tags(self.out);
    }
}

/// A broker's answer for one batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Answer<'a> {
    /// The batch's topic.
    pub topic: &'a str,
    /// The batch's partition.
    pub partition: i32,
    /// The offset of its first record, or why it has none.
    pub result: Result<i64, Code>,
    /// The broker's own words on an error.
    pub message: Option<&'a str>,
    /// The first record at fault, by its index in the batch, with the broker's words on it.
    pub culprit: Option<(i32, Option<&'a str>)>,
}

/// Every record at fault in one batch, by its index, with the broker's words on it.
#[derive(Debug, Clone)]
pub struct RecordErrors<'a> {
    reader: Reader<'a>,
    dialect: Dialect,
    left: usize,
}

impl<'a> Iterator for RecordErrors<'a> {
    type Item = (i32, Option<&'a str>);

    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        read_record_error(&mut self.reader, self.dialect).ok()
    }
}

fn read_record_error<'a>(reader: &mut Reader<'a>, dialect: Dialect) -> Result<(i32, Option<&'a str>), Malformed> {
    let record_error = (reader.i32()?, dialect.string(reader)?);
    dialect.skip_tags(reader)?;
    Ok(record_error)
}

/// Visits each answer in the body of a Produce reply, and returns the throttle time in milliseconds.
pub fn read_reply<'a>(body: &'a [u8], version: i16, mut visit: impl FnMut(Answer<'a>)) -> Result<i32, Malformed> {
    read_reply_in_full(body, version, |answer, _| visit(answer))
}

/// Like [`read_reply`], with all the records at fault and not only the first.
pub fn read_reply_in_full<'a>(
    body: &'a [u8],
    version: i16,
    mut visit: impl FnMut(Answer<'a>, RecordErrors<'a>),
) -> Result<i32, Malformed> {
    let dialect = Dialect::of(version, FIRST_FLEXIBLE_VERSION);
    let reader = &mut Reader::new(body);
    for _ in 0..dialect.count(reader)? {
        let topic = dialect.string(reader)?.unwrap_or_default();
        for _ in 0..dialect.count(reader)? {
            let partition = reader.i32()?;
            let code = reader.i16()?;
            let base_offset = reader.i64()?;
            let _log_append_time = reader.i64()?;
            if version >= 5 {
                let _log_start_offset = reader.i64()?;
            }
            let left = if version >= 8 { dialect.count(reader)? } else { 0 };
            let record_errors = RecordErrors { reader: reader.clone(), dialect, left };
            let mut culprit = None;
            for _ in 0..left {
                culprit.get_or_insert(read_record_error(reader, dialect)?);
            }
            let message = if version >= 8 { dialect.string(reader)? } else { None };
            dialect.skip_tags(reader)?;
            let result = code::check(code).map(|()| base_offset);
            visit(Answer { topic, partition, result, message, culprit }, record_errors);
        }
        dialect.skip_tags(reader)?;
    }
    reader.i32()
}
