//! Record batches, against kafka-protocol and in the cases that it gets wrong.

use bytes::Bytes;
use kafka_protocol::records::{self as oracle, Compression, RecordBatchDecoder, RecordBatchEncoder, TimestampType};
use oms_protocol::batch::{
    Batch, BatchBuilder, BatchError, BatchHeader, Batches, HeaderBuffer, Headers, Marker, NewRecord, ProducerIdentity,
    Record, RecordCursor, assign_offset, sequence_after,
};
use oms_protocol::wire::Malformed;
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;

use crate::{blob, seeded, str_bytes, text};

const PRODUCER: ProducerIdentity = ProducerIdentity { id: 7, epoch: 3 };

/// A record that owns its parts.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sample {
    timestamp_ms: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(String, Option<Vec<u8>>)>,
}

impl From<Record<'_>> for Sample {
    fn from(record: Record<'_>) -> Self {
        let owned = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
        let headers = record.headers.iter().map(|(name, value)| (str::from_utf8(name).unwrap().into(), owned(value)));
        Self {
            timestamp_ms: record.timestamp_ms,
            key: owned(record.key),
            value: owned(record.value),
            headers: headers.collect(),
        }
    }
}

/// Null and empty in every place, a repeated header, and time that runs backwards.
pub fn awkward_samples() -> Vec<Sample> {
    let header = |name: &str, value: Option<&[u8]>| (name.to_owned(), value.map(<[u8]>::to_vec));
    let headers = vec![header("a", Some(b"1")), header("", None), header("b", Some(b"")), header("a", Some(b"2"))];
    vec![
        Sample { timestamp_ms: 2_000, key: None, value: Some(vec![]), headers: vec![] },
        Sample { timestamp_ms: 3_000, key: Some(vec![]), value: None, headers },
        Sample { timestamp_ms: 1_000, key: Some(b"key".into()), value: Some(vec![7; 70]), headers: vec![] },
    ]
}

pub fn build(samples: &[Sample]) -> (BatchHeader, Vec<u8>) {
    let mut builder = BatchBuilder::default();
    let mut records = Vec::new();
    for sample in samples {
        let mut runs = [HeaderBuffer::default(), HeaderBuffer::default()];
        for (index, (name, value)) in sample.headers.iter().enumerate() {
            runs[index * 2 / sample.headers.len()].push(name.as_bytes(), value.as_deref());
        }
        let key = sample.key.as_deref();
        let value = sample.value.as_deref();
        let headers = runs.each_ref().map(HeaderBuffer::headers);
        builder.append_to_vec(&mut records, &NewRecord { timestamp_ms: sample.timestamp_ms, key, value, headers });
    }
    (builder.header(), records)
}

pub fn seal(header: BatchHeader, records: &[u8]) -> Vec<u8> {
    [&header.encode(records)[..], records].concat()
}

fn awkward_batch(adjust: impl FnOnce(&mut BatchHeader)) -> Vec<u8> {
    let (mut header, records) = build(&awkward_samples());
    adjust(&mut header);
    seal(header, &records)
}

fn first_batch(bytes: &[u8]) -> Batch<'_> {
    Batches::new(bytes).next().unwrap().unwrap()
}

fn read(bytes: &[u8]) -> Result<Vec<Record<'_>>, BatchError> {
    let mut records = Vec::new();
    for batch in Batches::new(bytes) {
        let batch = batch?;
        batch.verify()?;
        let mut cursor = RecordCursor::new(&batch.header);
        while let Some(record) = cursor.next(batch.records())? {
            records.push(record);
        }
    }
    Ok(records)
}

fn read_samples(bytes: &[u8]) -> Vec<Sample> {
    read(bytes).unwrap().into_iter().map(Sample::from).collect()
}

#[test]
fn null_stays_apart_from_empty_and_repeated_headers_keep_their_order() {
    let bytes = awkward_batch(|_| ());
    assert_eq!(read_samples(&bytes), awkward_samples());
    let headers = read(&bytes).unwrap()[1].headers;
    assert_eq!(["a", "b", ""].map(|name| headers.last(name)), [Some(&b"2"[..]), Some(b""), None]);
}

#[test]
fn a_last_batch_cut_at_any_byte_is_left_out_without_error() {
    let batch = awkward_batch(|_| ());
    for length in 0..batch.len() {
        assert_eq!(read_samples(&[&batch[..], &batch[..length]].concat()), awkward_samples(), "cut at {length}");
    }
}

#[test]
fn any_flipped_bit_from_the_magic_on_is_an_error() {
    const MAGIC_AT: usize = 16;
    let batch = awkward_batch(|_| ());
    for bit in MAGIC_AT * 8..batch.len() * 8 {
        let mut damaged = batch.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(read(&damaged).is_err(), "bit {bit}");
    }
}

#[test]
fn nothing_is_read_past_a_batch_with_a_bad_header() {
    let mut bytes = awkward_batch(|_| ()).repeat(2);
    bytes[16] = 1;
    let errors: Vec<_> = Batches::new(&bytes).map(Result::err).collect();
    assert_eq!(errors, [Some(BatchError::Magic(1))]);
}

#[test]
fn a_record_count_that_disagrees_with_the_records_is_an_error() {
    for (count, cause) in
        [(2, Malformed::TrailingBytes), (i32::MAX, Malformed::Truncated), (-1, Malformed::NegativeLength)]
    {
        assert_eq!(read(&awkward_batch(|header| header.record_count = count)), Err(cause.into()));
    }
}

#[test]
fn log_append_time_stands_for_every_record() {
    let bytes = awkward_batch(|header| (header.log_append_time, header.max_timestamp_ms) = (true, 9_000));
    assert_eq!(read(&bytes).unwrap().iter().map(|record| record.timestamp_ms).collect::<Vec<_>>(), [9_000; 3]);
}

#[test]
fn the_next_offset_lies_past_a_compacted_tail() {
    let mut bytes = awkward_batch(|header| header.last_offset_delta = 9);
    assign_offset(&mut bytes, 100, 5);
    assert_eq!(read(&bytes).unwrap().iter().map(|record| record.offset).collect::<Vec<_>>(), [100, 101, 102]);
    let header = first_batch(&bytes).header;
    assert_eq!((header.next_offset(), header.leader_epoch), (110, 5));
}

#[test]
fn sequences_wrap_to_zero() {
    assert_eq!([4, 5, 8].map(|count| sequence_after(i32::MAX - 4, count)), [i32::MAX, 0, 3]);
    assert_eq!(sequence_after(i32::MAX, i32::MAX), i32::MAX - 1);
}

#[test]
fn a_record_is_written_whole_or_not_at_all() {
    let record = NewRecord { timestamp_ms: 1, key: None, value: Some(&[7; 100][..]), headers: [Headers::NONE; 2] };
    let (mut builder, mut buffer) = (BatchBuilder::default(), vec![0; record.len_alone()]);
    assert!(!builder.append(&mut buffer[1..], &record));
    assert!(builder.records_len() == 0 && buffer.iter().all(|&byte| byte == 0));
    assert!(builder.append(&mut buffer, &record));
    assert_eq!(builder.records_len(), buffer.len());
}

#[test]
fn markers_carry_their_verdict_in_the_key() {
    for (marker, key) in [(Marker::Abort, [0, 0, 0, 0]), (Marker::Commit, [0, 0, 0, 1])] {
        let bytes = marker.encode(PRODUCER, 1_000);
        let batch = first_batch(&bytes);
        assert_eq!(Marker::read(&batch.header, batch.records()), Ok(Some(marker)));

        let record = &RecordBatchDecoder::decode(&mut Bytes::from(bytes)).unwrap().records[0];
        assert!(record.control && record.transactional);
        assert_eq!((record.producer_id, record.key.as_deref()), (PRODUCER.id, Some(&key[..])));
    }
}

#[test]
fn a_control_batch_that_compaction_emptied_has_no_marker() {
    let header = first_batch(&Marker::Abort.encode(PRODUCER, 1_000)).header;
    assert_eq!(Marker::read(&BatchHeader { record_count: 0, ..header }, &[]), Ok(None));
}

prop_compose! {
    /// Header names are distinct, and timestamps lie within 32 bits of each other: the oracle needs both.
    fn sample()(
        timestamp_ms in 1_700_000_000_000..1_702_000_000_000_i64,
        key in option::of(blob()),
        value in option::of(blob()),
        headers in btree_map(text(), option::of(blob()), 0..3),
    ) -> Sample {
        Sample { timestamp_ms, key, value, headers: Vec::from_iter(headers) }
    }
}

prop_compose! {
    /// A batch's header and records, with kafka-protocol's view of the same.
    fn batch()(
        samples in prop_oneof![9 => vec(sample(), 1..6), 1 => vec(sample(), 60..70)],
        base_offset in 0..i64::MAX / 2,
        leader_epoch in 0..i32::MAX,
        producer in (0..i64::MAX, 0..i16::MAX).prop_map(|(id, epoch)| ProducerIdentity { id, epoch }),
        base_sequence in 0..i32::MAX / 2,
        transactional: bool,
    ) -> (BatchHeader, Vec<Sample>, Vec<oracle::Record>) {
        let (built, _) = build(&samples);
        let header = BatchHeader { base_offset, leader_epoch, producer, base_sequence, transactional, ..built };
        let records = (0..).zip(&samples).map(|(index, sample)| oracle_record(&header, index, sample)).collect();
        (header, samples, records)
    }
}

fn oracle_record(header: &BatchHeader, index: i32, sample: &Sample) -> oracle::Record {
    let shared = |bytes: &Option<Vec<u8>>| bytes.clone().map(Bytes::from);
    oracle::Record {
        transactional: header.transactional,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: header.leader_epoch,
        producer_id: header.producer.id,
        producer_epoch: header.producer.epoch,
        timestamp_type: TimestampType::Creation,
        offset: header.base_offset + i64::from(index),
        sequence: header.base_sequence + index,
        timestamp: sample.timestamp_ms,
        key: shared(&sample.key),
        value: shared(&sample.value),
        headers: sample.headers.iter().map(|(name, value)| (str_bytes(name), shared(value))).collect(),
    }
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn kafka_protocol_reads_what_we_write((header, samples, expected) in batch()) {
        let mut bytes = Bytes::from(seal(header, &build(&samples).1));
        prop_assert_eq!(RecordBatchDecoder::decode(&mut bytes).unwrap().records, expected);
        prop_assert!(bytes.is_empty());
    }

    #[test]
    fn we_read_what_kafka_protocol_writes((header, samples, records) in batch()) {
        let options = oracle::RecordEncodeOptions { version: 2, compression: Compression::None };
        let mut bytes = Vec::new();
        RecordBatchEncoder::encode(&mut bytes, &records, &options).unwrap();

        // The oracle counts time from the earliest record, where Java and we count from the first.
        let base_timestamp_ms = samples.iter().map(|sample| sample.timestamp_ms).min().unwrap();
        prop_assert_eq!(first_batch(&bytes).header, BatchHeader { base_timestamp_ms, ..header });
        prop_assert!(read(&bytes)?.iter().map(|record| record.offset).eq(records.iter().map(|record| record.offset)));
        prop_assert_eq!(read_samples(&bytes), samples);
    }

    #[test]
    fn timestamps_any_distance_apart_survive(timestamps in vec(any::<i64>(), 1..5)) {
        let samples: Vec<_> =
            timestamps.iter().map(|&timestamp_ms| Sample { timestamp_ms, ..Sample::default() }).collect();
        let (header, records) = build(&samples);
        prop_assert_eq!(Some(&header.max_timestamp_ms), timestamps.iter().max());
        prop_assert_eq!(read_samples(&seal(header, &records)), samples);
    }
}
