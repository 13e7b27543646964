//! What each stage of a record's way costs alone: `cargo bench --bench stages [-- FILTER]`.

mod common;

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput};
use oms_engine::internals::Bucket;
use oms_protocol::batch::{BatchBuilder, Headers, NewRecord, RecordCursor};
use oms_protocol::compression::{Codec, Compressor, Inflater};
use oms_protocol::message::Message;
use oms_protocol::wire::{Encode, Writer};

use common::Payload;

const BATCH_BYTES: usize = 64 << 10;

/// Writes as many of `values` as fit in `buffer`.
fn fill(buffer: &mut [u8], values: &[Vec<u8>]) -> BatchBuilder {
    let mut builder = BatchBuilder::default();
    for value in values {
        let record = NewRecord { timestamp_ms: 0, key: None, value: Some(&value[..]), headers: [Headers::NONE; 2] };
        if !builder.append(buffer, &record) {
            break;
        }
    }
    builder
}

/// The records of one full batch.
fn full_batch(payload: Payload) -> (BatchBuilder, Vec<u8>) {
    let mut records = vec![0; BATCH_BYTES];
    let builder = fill(&mut records, &payload.values());
    records.truncate(builder.records_len());
    (builder, records)
}

fn message(criterion: &mut Criterion) {
    let (values, mut inflater) = (&Payload::Standard.values()[..24], Inflater::new(0));
    let mut group = criterion.benchmark_group("message");
    group.throughput(Throughput::Elements(values.len() as u64));
    group.bench_function("decode", |bencher| {
        bencher.iter(|| {
            for value in values {
                black_box(Message::decode(Some(black_box(value)), &mut inflater).unwrap());
            }
        });
    });

    let mut inflaters: Vec<_> = values.iter().map(|_| Inflater::new(0)).collect();
    let decoded = values.iter().zip(&mut inflaters).map(|(value, inflater)| Message::decode(Some(value), inflater));
    let (messages, mut out) = (decoded.collect::<Result<Vec<_>, _>>().unwrap(), vec![0; 2 * BATCH_BYTES]);
    group.bench_function("encode", |bencher| {
        bencher.iter(|| {
            let mut writer = Writer::new(black_box(&mut out));
            black_box(&messages).iter().for_each(|message| message.encode(&mut writer));
        });
    });
}

fn batch(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("batch");
    for payload in [Payload::Standard, Payload::Small] {
        let (values, (builder, records), mut out) = (payload.values(), full_batch(payload), vec![0; BATCH_BYTES]);
        group.throughput(Throughput::Elements(builder.header().record_count as u64));
        group.bench_function(format!("write/{}", payload.name()), |bencher| {
            bencher.iter(|| fill(black_box(&mut out), black_box(&values)));
        });
        group.bench_function(format!("read/{}", payload.name()), |bencher| {
            bencher.iter(|| {
                let mut cursor = RecordCursor::new(&builder.header());
                while black_box(cursor.next(black_box(&records)).unwrap()).is_some() {}
            });
        });
    }
}

fn lz4(criterion: &mut Criterion) {
    let (mut compressor, mut inflater) = (Compressor::new(Codec::Lz4), Inflater::new(usize::MAX));
    let mut group = criterion.benchmark_group("lz4");
    for payload in [Payload::Standard, Payload::Small, Payload::Json, Payload::Avro] {
        let (_, records) = full_batch(payload);
        let frame = compressor.compress(&records).to_vec();
        group.throughput(Throughput::BytesDecimal(records.len() as u64));
        group.bench_function(format!("compress/{}", payload.name()), |bencher| {
            bencher.iter(|| compressor.compress(black_box(&records)).len());
        });
        group.bench_function(format!("inflate/{}", payload.name()), |bencher| {
            bencher.iter(|| inflater.inflate(Codec::Lz4, black_box(&frame)).unwrap().len());
        });
    }
}

fn crc(criterion: &mut Criterion) {
    let (builder, records) = full_batch(Payload::Standard);
    let mut group = criterion.benchmark_group("crc");
    group.throughput(Throughput::BytesDecimal(records.len() as u64));
    group.bench_function("batch", |bencher| bencher.iter(|| builder.header().encode(black_box(&records))));
}

fn bucket(criterion: &mut Criterion) {
    let mut bucket = Bucket::new(50_000.0);
    criterion.bench_function("bucket/take", |bencher| bencher.iter(|| black_box(&mut bucket).take()));
}

fn main() {
    let criterion =
        Criterion::default().warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
    let mut criterion = criterion.configure_from_args();
    for stage in [message, batch, lz4, crc, bucket] {
        stage(&mut criterion);
    }
    criterion.final_summary();
}
