//! What the Rust peers share. Every peer, in any language, behaves alike:
//!
//! ```text
//! PEER produce -b ADDR --payloads FILE --num-records N [--throughput R] [--compression lz4|none]
//!              [--partitions N] [--keys FILE] [--ca FILE] [--queue-records N]
//! PEER consume -b ADDR --num-records N [--decode] [--partitions N] [--partition-fetch-bytes N]
//! ```
//!
//! Each line of standard input names a topic. The peer runs one round on it with a fresh client, and answers with one
//! line of JSON. The first failure ends the process with exit code 1.

mod load;
mod message;
mod meter;
mod options;
mod payloads;
mod watchdog;

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

pub use crate::load::{Load, Record, StickyPartition};
pub use crate::meter::{Measurement, Meter};
use crate::options::Command;
pub use crate::options::{Compression, ConsumeOptions, ProduceOptions};
pub use crate::payloads::Payloads;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub const BATCH_BYTES: usize = 64 << 10;
/// What a batch holds of keys, values and [`RECORD_OVERHEAD`]. It is low enough that a client which cuts its own
/// batches does not leave a sliver behind each.
pub const BATCH_ROOM: usize = BATCH_BYTES - 256;
pub const RECORD_OVERHEAD: usize = 10;
pub const LINGER: Duration = Duration::from_millis(5);

/// A client library. Each call is one round, and closes its client before it returns.
pub trait Peer {
    fn version(&self) -> String;
    fn produce(&self, options: &ProduceOptions, payloads: Payloads, topic: &str) -> Result<Measurement>;
    fn consume(&self, options: &ConsumeOptions, topic: &str) -> Result<Measurement>;
}

/// The whole of a peer's `main`.
pub fn run(peer: &impl Peer) -> ExitCode {
    let served = match Command::parse() {
        Command::Produce(options) => {
            Payloads::read(&options).and_then(|payloads| serve(peer, |topic| peer.produce(&options, payloads, topic)))
        }
        Command::Consume(options) => serve(peer, |topic| peer.consume(&options, topic)),
    };
    match served {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn serve(peer: &impl Peer, round: impl Fn(&str) -> Result<Measurement>) -> Result<()> {
    for topic in io::stdin().lines() {
        let topic = topic?;
        let measurement = watchdog::guard(|| round(&topic)).map_err(|error| format!("{topic}: {error}"))?;
        println!("{}", measurement.report(&peer.version())?);
    }
    Ok(())
}
