//! Record formats 0 and 1, against what Kafka's own classes write and read. `Legacy.java` made the vectors.

use oms_protocol::batch::{BatchError, LogEntries, LogEntry, RecordCursor};
use oms_protocol::compression::{InflateError, Inflater};
use serde_json::{Value, json};

/// Each vector, with its log.
pub fn vectors() -> impl Iterator<Item = (Value, Vec<u8>)> {
    include_str!("legacy.jsonl").lines().map(|line| {
        let vector: Value = serde_json::from_str(line).unwrap();
        let log = hex::decode(vector["log"].as_str().unwrap()).unwrap();
        (vector, log)
    })
}

fn read(log: &[u8], inflated_bytes_max: usize) -> Result<Vec<Value>, BatchError> {
    let mut inflater = Inflater::new(inflated_bytes_max);
    let mut converted = Vec::new();
    let mut found = Vec::new();
    for entry in LogEntries::new(log) {
        let entry = entry?;
        let (header, records) = match entry {
            LogEntry::Batch(batch) => (batch.header, inflater.inflate(batch.header.codec, batch.records())?),
            LogEntry::Legacy(message) => (message.convert(&mut inflater, &mut converted)?, &converted[..]),
        };
        assert_eq!(header.next_offset(), entry.next_offset());
        let mut cursor = RecordCursor::new(&header);
        while let Some(record) = cursor.next(records)? {
            found.push(json!({
                "offset": record.offset,
                "timestamp": record.timestamp_ms,
                "key": record.key.map(hex::encode),
                "value": record.value.map(hex::encode),
            }));
        }
    }
    Ok(found)
}

#[test]
fn every_format_and_codec_reads_as_in_java_wherever_the_log_is_cut() {
    let log: Vec<u8> = vectors().flat_map(|(_, log)| log).collect();
    let expected: Vec<Value> =
        vectors().flat_map(|(vector, _)| vector["records"].as_array().unwrap().clone()).collect();
    assert_eq!(expected.len(), 13 * 3);
    assert_eq!(read(&log, 1 << 20).unwrap(), expected);
    for length in (0..log.len()).step_by(7) {
        assert!(expected.starts_with(&read(&log[..length], 1 << 20).unwrap()));
    }
}

#[test]
fn no_flipped_bit_after_a_messages_length_goes_unnoticed() {
    for (vector, log) in vectors().filter(|(vector, _)| vector["format"] != 2) {
        let first_len = LogEntries::new(&log).next().unwrap().unwrap().bytes().len();
        for at in 12..first_len {
            let mut damaged = log.clone();
            damaged[at] ^= 1 << (at % 8);
            assert!(read(&damaged, 1 << 20).is_err(), "byte {at} of {vector}");
        }
    }
}

#[test]
fn a_wrapper_inflates_no_further_than_the_limit() {
    for (_, log) in vectors().filter(|(vector, _)| vector["codec"] != "none") {
        assert_eq!(read(&log, 20), Err(InflateError::TooLarge(20).into()));
    }
}
