//! The command line.

use std::num::NonZeroU64;
use std::path::PathBuf;

/// Runs one round for each topic that is named on standard input
#[derive(clap::Parser)]
pub enum Command {
    /// Produce records
    Produce(ProduceOptions),
    /// Read committed records from the earliest offset
    Consume(ConsumeOptions),
}

#[derive(clap::Args)]
pub struct ProduceOptions {
    #[arg(short, long)]
    pub bootstrap_server: String,
    /// Use TLS, and trust the authority in this PEM file
    #[arg(long)]
    pub ca: Option<PathBuf>,
    /// How many partitions each topic has
    #[arg(long, default_value_t = 16)]
    pub partitions: i32,
    /// Values to send in rotation, each after its length as a big-endian u32
    #[arg(long)]
    pub payloads: PathBuf,
    /// Keys to send in rotation, in the same form [default: no keys]
    #[arg(long)]
    pub keys: Option<PathBuf>,
    #[arg(long)]
    pub num_records: u64,
    /// Records per second [default: unlimited]
    #[arg(long)]
    pub throughput: Option<NonZeroU64>,
    #[arg(long, value_enum, default_value = "lz4")]
    pub compression: Compression,
    /// How many records may await their acknowledgement, where the client has such a limit [default: the client's]
    #[arg(long)]
    pub queue_records: Option<u64>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Compression {
    Lz4,
    None,
}

#[derive(clap::Args)]
pub struct ConsumeOptions {
    #[arg(short, long)]
    pub bootstrap_server: String,
    #[arg(long)]
    pub num_records: u64,
    /// How many partitions each topic has
    #[arg(long, default_value_t = 16)]
    pub partitions: i32,
    /// How much one partition may take of a fetch, where the client lets that be set
    #[arg(long, default_value_t = 1 << 20)]
    pub partition_fetch_bytes: u32,
    /// Check that each value is a standard message
    #[arg(long)]
    pub decode: bool,
}
