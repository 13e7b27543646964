//! What a load's records are, and how they are sent.

use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, ValueEnum};

use super::parse_id;
use crate::error::{Error, Result};
use crate::format::Format;
use crate::workload::{Keys, LoadPlan, Payloads, Shape, parse_key_distribution, parse_sizes};

#[derive(Args)]
#[command(next_help_heading = "Generated records")]
pub(in crate::cli) struct ShapeArgs {
    /// Bytes of content, as N or A..B. Under --format raw, of the whole value [default: 100..5099]
    #[arg(long, value_name = "BYTES", value_parser = parse_sizes)]
    record_size: Option<RangeInclusive<usize>>,
    /// How much of the content a codec can save, from 0 to 100 [default: 0]
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(0..=100))]
    compressibility: Option<u8>,
    /// Draw each record's content from the lines of FILE
    #[arg(long, value_name = "FILE", conflicts_with_all = ["record_size", "compressibility"])]
    payload_file: Option<PathBuf>,
    /// Give each record one of N keys [default: no keys]
    #[arg(long, value_name = "N")]
    keys: Option<u64>,
    /// How often each key comes: uniform, zipf, or zipf:EXPONENT [default: uniform]
    #[arg(long, value_name = "LAW", requires = "keys", value_parser = parse_distribution)]
    key_distribution: Option<KeyDistribution>,
    /// Makes sizes, priorities, keys and contents the same from run to run
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

/// Zipf's exponent, unless it is uniform.
#[derive(Clone, Copy)]
struct KeyDistribution(Option<f64>);

impl ShapeArgs {
    /// Whether the user has said anything about generated records.
    pub fn is_given(&self) -> bool {
        self.record_size.is_some()
            || self.compressibility.is_some()
            || self.payload_file.is_some()
            || self.keys.or(self.seed).is_some()
    }

    pub fn has_payloads(&self) -> bool {
        self.payload_file.is_some()
    }

    pub fn shape(&self, format: Format) -> Result<Shape> {
        Ok(Shape {
            // Documents are checked once, and then sent as they are.
            format: if format == Format::Json { Format::Raw } else { format },
            content_bytes: self.record_size.clone().unwrap_or(Shape::default().content_bytes),
            compressible_percent: self.compressibility.unwrap_or(0),
            compresses_bodies: false,
            payloads: self.payload_file.as_deref().map(|path| read_payloads(path, format)).transpose()?.map(Arc::new),
            keys: Keys::new(self.keys.unwrap_or(0), self.key_distribution.and_then(|law| law.0)),
            seed: self.seed.unwrap_or_else(|| fastrand::u64(..)),
            run: fastrand::u64(..1 << 44),
        })
    }
}

fn read_payloads(path: &Path, format: Format) -> Result<Payloads> {
    let mut text = Vec::new();
    let name = path.display();
    File::open(path)
        .and_then(|file| file.take(Payloads::BYTES_MAX as u64 + 1).read_to_end(&mut text))
        .map_err(|error| Error::unreadable_file(format_args!("the payload file '{name}'"), error))?;
    let payloads = Payloads::parse(text).map_err(|flaw| {
        Error::config(format_args!("the payload file '{name}' {flaw}"), "Give it one payload per line, in UTF-8")
    })?;
    if format == Format::Json {
        payloads.check_json().map_err(|(line, flaw)| {
            let remedy = "Give it one document per line, or send the lines as they are with --format raw";
            Error::config(format_args!("line {line} of the payload file '{name}' is not JSON: {flaw}"), remedy)
        })?;
    }
    Ok(payloads)
}

#[derive(Args)]
#[command(next_help_heading = "Load")]
pub(in crate::cli) struct SendingArgs {
    /// How large batches grow
    #[arg(long, value_enum, value_name = "RULE", default_value_t = BatchSizing::Fixed)]
    batch_sizing: BatchSizing,
    /// Send in transactions, one per commit.interval.ms. Shard N has the id ID-N
    #[arg(long, value_name = "ID", value_parser = parse_id)]
    transactional_id: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum BatchSizing {
    /// Up to batch.size
    Fixed,
    /// 8, 16 or 32 KiB by the shard's rate, and batch.size while a backlog stands
    Adaptive,
}

impl SendingArgs {
    /// Each shard's part of `whole`, by slot.
    pub fn share(&self, whole: &LoadPlan, shards: usize) -> Vec<LoadPlan> {
        let shards = shards as u64;
        let part = |slot| LoadPlan {
            records: whole.records.map(|total| total / shards + u64::from(slot < total % shards)),
            phase: slot as f64 / shards as f64,
            sizes_batches: self.batch_sizing == BatchSizing::Adaptive,
            transactional_id: self.transactional_id.as_ref().map(|id| format!("{id}-{slot}")),
            ..whole.clone()
        };
        (0..shards).map(part).collect()
    }
}

fn parse_distribution(text: &str) -> Result<KeyDistribution, &'static str> {
    parse_key_distribution(text).map(KeyDistribution)
}
