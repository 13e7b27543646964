//! The records that a topic's settings make it refuse. One of them fails its whole batch.
//!
//! The messages are Kafka's, word for word, because clients pass them on to their users.

use oms_protocol::batch::{Batch, Record, RecordCursor};
use oms_protocol::code::Code;
use oms_protocol::compression::Inflater;

use super::FRAME_BYTES_MAX;
use super::topics::Topic;

/// Bounds the reply. A producer that leaves out these records is told of the next ones.
const RECORD_ERRORS_MAX: usize = 10_000;
const NO_TIMESTAMP: i64 = -1;

/// Why a batch was not appended.
#[derive(Debug)]
pub(super) struct Rejection {
    pub code: Code,
    pub message: Option<String>,
    /// Each with the record's place in the batch (KIP-467).
    pub record_errors: Vec<(i32, String)>,
}

impl From<Code> for Rejection {
    fn from(code: Code) -> Self {
        Self { code, message: None, record_errors: Vec::new() }
    }
}

/// Opens the batch only if the topic has a rule for records.
pub(super) fn check_records(topic: &Topic, partition: i32, batch: &Batch<'_>, now_ms: i64) -> Result<(), Rejection> {
    let config = &topic.config;
    if !config.is_compacted() && config.timestamp_after_max_ms.is_none() && config.timestamp_before_max_ms.is_none() {
        return Ok(());
    }
    let mut inflater = Inflater::new(FRAME_BYTES_MAX);
    let records = inflater.inflate(batch.header.codec, batch.records()).map_err(|_| Code::InvalidRecord)?;
    let mut cursor = RecordCursor::new(&batch.header);
    let mut record_errors = Vec::new();
    let mut has_bad_timestamp = false;
    let mut index = 0;
    while record_errors.len() < RECORD_ERRORS_MAX
        && let Some(record) = cursor.next(records).map_err(|_| Code::InvalidRecord)?
    {
        if config.is_compacted() && record.key.is_none() {
            let place = format_args!("{}-{partition}", topic.name);
            let message = format!("Compacted topic cannot accept message without key in topic partition {place}");
            record_errors.push((index, message));
        } else if let Some(message) = timestamp_error(topic, &record, now_ms) {
            has_bad_timestamp = true;
            record_errors.push((index, message));
        }
        index += 1;
    }
    if record_errors.is_empty() {
        return Ok(());
    }
    if has_bad_timestamp {
        let message = "One or more records have been rejected due to invalid timestamp".to_owned();
        return Err(Rejection { code: Code::InvalidTimestamp, message: Some(message), record_errors });
    }
    let shown = record_errors.iter().take(3);
    let shown = shown.map(|(index, message)| format!("RecordError(batchIndex={index}, message='{message}')"));
    let message = format!(
        "One or more records have been rejected due to {} record errors in total, and only showing the first three \
         errors at most: [{}]",
        record_errors.len(),
        Vec::from_iter(shown).join(", "),
    );
    Err(Rejection { code: Code::InvalidRecord, message: Some(message), record_errors })
}

fn timestamp_error(topic: &Topic, record: &Record<'_>, now_ms: i64) -> Option<String> {
    let before_max_ms = topic.config.timestamp_before_max_ms.unwrap_or(i64::MAX);
    let after_max_ms = topic.config.timestamp_after_max_ms.unwrap_or(i64::MAX);
    let age_ms = now_ms.wrapping_sub(record.timestamp_ms);
    let is_out_of_range = age_ms > before_max_ms || age_ms.wrapping_neg() > after_max_ms;
    (is_out_of_range && record.timestamp_ms != NO_TIMESTAMP).then(|| {
        format!(
            "Timestamp {} of message with offset {} is out of range. The timestamp should be within [{}, {}]",
            record.timestamp_ms,
            record.offset,
            now_ms.wrapping_sub(before_max_ms),
            now_ms.wrapping_add(after_max_ms),
        )
    })
}
