//! The wire formats, held against independent implementations and against damaged input.
//!
//! Random tests start from a fixed seed. Set `OMS_TEST_SEED` to try others.

mod batch;
mod compression;
mod fetch;
mod frame;
mod guard;
mod legacy;
mod memory;
mod message;
mod mutation;
mod partitioner;
mod produce;
mod targets;
mod version;

use bytes::Bytes;
use kafka_protocol::protocol::{Encodable, StrBytes};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn seed() -> u64 {
    std::env::var("OMS_TEST_SEED").map_or(1, |seed| seed.parse().expect("OMS_TEST_SEED is a number"))
}

/// The seed replays a failure, so nothing is written to disk.
fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(seed()), failure_persistence: None, ..ProptestConfig::default() }
}

/// Sizes on both sides of 64 and 128, where varints grow a byte, and often empty.
fn blob() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![vec(any::<u8>(), 0..3), vec(any::<u8>(), 0..200)]
}

/// Mostly ASCII, which has a path of its own.
fn text() -> impl Strategy<Value = String> {
    prop_oneof![2 => "[ -~]{0,12}", 1 => "[a-z]{60,140}", 1 => ".{0,12}"]
}

fn str_bytes(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// What `kafka-protocol` writes for `body`.
fn encoded(body: &impl Encodable, version: i16) -> Bytes {
    let mut bytes = Vec::new();
    body.encode(&mut bytes, version).unwrap();
    bytes.into()
}
