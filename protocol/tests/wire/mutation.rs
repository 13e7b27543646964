//! The fuzz targets on seeded mutations of valid input: no coverage feedback, but quick enough for every run.

use std::panic;

use fastrand::Rng;
use lz4_flex::frame::{BlockMode, FrameInfo};
use oms_protocol::batch::{BatchHeader, Marker, ProducerIdentity};
use oms_protocol::compression::Codec;
use oms_protocol::frame::SIZE_LEN;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

use crate::compression::{Data, compress, lz4_flex_frame};
use crate::targets::{self, REPLIES};
use crate::{batch, encoded, fetch, frame, guard, legacy, memory, message, produce, seed, seeded};

const BYTES_MAX: usize = 16 << 20;
const TEXT: Data = Data { length: 400, repeat_percent: 70, seed: 1 };

/// Extreme counts and lengths, as fixed integers and as varints.
const EDGES: &[&[u8]] = &[
    &[0],
    &[1],
    &[2],
    &[0xff],
    &[0, 0, 0, 1],
    &[0x7f, 0xff, 0xff, 0xff],
    &[0x80, 0, 0, 0],
    &[0xff, 0xff, 0xff, 0xff],
    &[0xfe, 0xff, 0xff, 0xff, 0x0f],
    &[0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
    &[0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01],
    &[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01],
];

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..=bytes.len());
    let edge = EDGES[rng.usize(..EDGES.len())];
    let span = |length: usize| at..bytes.len().min(at + length);
    let (replaced, replacement) = match rng.u8(..8) {
        0 => (span(bytes.len()), vec![]),
        1 => (span(rng.usize(1..8)), vec![]),
        2 => (span(0), bytes[span(rng.usize(1..40))].to_vec()),
        3 => (span(1), edge.to_vec()),
        4 | 5 => (span(edge.len()), edge.to_vec()),
        _ => (span(1), bytes[span(1)].iter().map(|byte| byte ^ 1 << rng.u8(..8)).collect()),
    };
    bytes.splice(replaced, replacement);
}

fn fuzz(target: fn(&[u8]) -> bool, corpus: &[Vec<u8>], rounds: usize) {
    for valid in corpus {
        assert!(target(valid), "refused before any mutation: {}", hex::encode(valid));
    }
    let mut rng = Rng::with_seed(seed());
    let mut accepted = 0;
    for valid in corpus.iter().cycle().take(rounds) {
        let mut input = valid.clone();
        for _ in 0..rng.u8(1..4) {
            mutate(&mut input, &mut rng);
        }
        let outcome = panic::catch_unwind(|| memory::capped(BYTES_MAX, || target(&input)));
        accepted += usize::from(outcome.unwrap_or_else(|_| panic!("seed {}, input {}", seed(), hex::encode(&input))));
    }
    assert!(0 < accepted && accepted < rounds, "{accepted} of {rounds} were accepted, so one side went untested");
}

#[test]
fn damaged_batches_are_survived() {
    let (header, records) = batch::build(&batch::awkward_samples());
    let plain = batch::seal(header, &records);
    let marker = Marker::Abort.encode(ProducerIdentity { id: 1, epoch: 0 }, 1_000);
    let mut corpus = vec![[&plain[..], &marker].concat(), plain, marker];
    corpus.extend(
        [Codec::Snappy, Codec::Lz4]
            .map(|codec| batch::seal(BatchHeader { codec, ..header }, &compress(codec, &records))),
    );
    fuzz(targets::batch, &corpus, 10_000);
}

#[test]
fn damaged_messages_of_formats_0_and_1_are_survived() {
    fuzz(targets::legacy, &Vec::from_iter(legacy::vectors().map(|(_, log)| log)), 5_000);
}

#[test]
fn damaged_frames_are_survived() {
    let corpus = frame::every_header().map(|header| {
        let mut request = Vec::new();
        header.begin_request(&mut request, "client");
        [&request[SIZE_LEN..], &header.correlation_id.to_be_bytes(), b"\0body"].concat()
    });
    fuzz(targets::frame, &corpus.collect::<Vec<_>>(), 20_000);
}

#[test]
fn damaged_lz4_frames_are_survived() {
    let checked = FrameInfo::new().block_checksums(true).content_checksum(true).content_size(Some(TEXT.length as u64));
    let corpus = [
        compress(Codec::Lz4, &TEXT.bytes()).repeat(2),
        compress(Codec::Lz4, b"stored"),
        lz4_flex_frame(checked, &TEXT.bytes()),
        lz4_flex_frame(FrameInfo::new().block_mode(BlockMode::Linked), &TEXT.bytes()),
    ];
    fuzz(targets::lz4, &corpus, 3_000);
}

#[test]
fn damaged_data_of_any_codec_is_survived() {
    let picked = |codec: Codec, data: Vec<u8>| [vec![codec as u8], data].concat();
    let mut corpus = Codec::ALL.map(|codec| picked(codec, compress(codec, &TEXT.bytes()))).to_vec();
    corpus.push(picked(Codec::Snappy, snap::raw::Encoder::new().compress_vec(&TEXT.bytes()).unwrap()));
    fuzz(targets::codecs, &corpus, 2_000);
}

#[test]
fn damaged_messages_are_survived() {
    let valid = message::vectors().filter(|(vector, _)| vector["error"] != true);
    let mut corpus: Vec<_> = valid.map(|(_, value)| value).collect();
    corpus.push([&[1, 1, 1, 1, 0, 0, 0, 0], &compress(Codec::Lz4, &corpus[0][8..])[..]].concat());
    fuzz(targets::message, &corpus, 10_000);
}

/// The input of [`targets::reply`] that holds `body`.
fn reply_input(kind: usize, version: i16, body: &[u8]) -> Vec<u8> {
    [&[kind as u8, (version - REPLIES[kind].versions.min) as u8], body].concat()
}

#[test]
fn damaged_replies_of_every_type_and_version_are_survived() {
    let mut corpus = Vec::new();
    for (index, kind) in REPLIES.iter().enumerate() {
        // Zeros after the body let a count that a mutation raises find elements to read.
        let padded = |version| reply_input(index, version, &[(kind.blank)(version), vec![0; 24]].concat());
        corpus.extend((kind.versions.min..=kind.versions.max).map(padded));
    }
    fuzz(targets::reply, &corpus, 30_000);
}

#[test]
fn damaged_replies_with_nested_arrays_are_survived() {
    let mut runner = TestRunner::new(seeded(0));
    let mut corpus = Vec::new();
    // The last fixed version and the first flexible one. Produce and Metadata turn together.
    for (version, fetch_version) in [(8, 11), (9, 12)].repeat(8) {
        let produce = produce::reply(version).new_tree(&mut runner).unwrap().current();
        let fetch = fetch::reply(fetch_version).new_tree(&mut runner).unwrap().current();
        corpus.push(reply_input(0, version, &encoded(&produce, version)));
        corpus.push(reply_input(1, fetch_version, &encoded(&fetch, fetch_version)));
        corpus.push(reply_input(2, version, &encoded(&guard::metadata(1, 2), version)));
    }
    fuzz(targets::reply, &corpus, 10_000);
}
