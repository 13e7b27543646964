//! What a load's records are, and how they are sent.

use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, ValueEnum};

use super::text::read_text;
use super::{FormatArgs, SubjectArgs, parse_id};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::format::Format;
use crate::report::Workload;
use crate::workload::{Keys, LoadPlan, Payloads, Shape, Template, parse_key_distribution, parse_sizes};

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
    /// Make each record from the template in FILE, as JSON unless --format says otherwise
    #[arg(long, value_name = "FILE", conflicts_with_all = ["record_size", "compressibility", "payload_file"])]
    template: Option<PathBuf>,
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
        self.has_contents() || self.template.is_some() || self.keys.or(self.seed).is_some()
    }

    /// Adds to `workload` what the records of `shape`, which these options made, are like.
    pub fn describe(&self, shape: &Shape, format: Format, workload: Workload) -> Workload {
        workload
            .with_shape(shape)
            .with("format", shape.template.is_none().then(|| format!("{format:?}").to_lowercase()))
            .with("template", self.template.as_ref().map(|path| path.display().to_string()))
            .with("payload_file", self.payload_file.as_ref().map(|path| path.display().to_string()))
            .with("keys", self.keys)
            .with("zipf_exponent", self.key_distribution.and_then(|law| law.0))
    }

    fn has_contents(&self) -> bool {
        self.record_size.is_some() || self.compressibility.is_some() || self.payload_file.is_some()
    }

    fn is_templated(&self, args: &FormatArgs) -> bool {
        self.template.is_some() || args.has_value_schema()
    }

    /// The format for [`shape`](Self::shape). To the generator, what a template makes is raw.
    pub fn format(&self, args: &FormatArgs) -> Result<Format> {
        if self.is_templated(args) { Ok(Format::Raw) } else { args.generated(self.payload_file.is_some()) }
    }

    /// The template that is given, or the one that a schema implies. Blocks while a registry is asked.
    pub fn template(
        &self,
        args: &FormatArgs,
        subjects: &SubjectArgs,
        topic: &str,
        config: &Config,
    ) -> Result<Option<Arc<Template>>> {
        if !self.is_templated(args) {
            let refusal = Error::config("this format has no subjects or schema ids", "Give --format registry");
            return if subjects.is_given() { Err(refusal) } else { Ok(None) };
        }
        if self.has_contents() {
            let cause = "--record-size, --compressibility and --payload-file do not act on values in a schema";
            return Err(Error::config(cause, "Give the fields by --template, or the values by --input"));
        }
        let (name, text) = match &self.template {
            Some(path) => (format!("the template '{}'", path.display()), read_text(path)?),
            None => ("the generated record".into(), Template::EMPTY.into()),
        };
        let mut format = args.for_writing()?;
        if !args.describes_values() {
            format.value = Format::Json.into();
        }
        let has_keys = self.keys.is_some();
        if has_keys && format.key.format != Format::Raw {
            return Err(Error::config("the keys of --keys are raw", "Leave it out, and give `key` in a template"));
        }
        let template = subjects.with_encodings(args, &format, topic, config, |encodings| {
            let template = Template::new(&name, &text, encodings)?;
            if has_keys && template.has_key() {
                return Err(Error::config(format_args!("{name} has a key of its own"), "Leave out --keys"));
            }
            Ok(template)
        })?;
        Ok(Some(Arc::new(template)))
    }

    /// Without its [`template`](Self::template), and for one generator.
    pub fn shape(&self, format: Format) -> Result<Shape> {
        if self.template.is_some() && format == Format::Oms {
            return Err(Error::config(
                "the whole flow makes its own messages",
                "Give --template to produce or capacity",
            ));
        }
        Ok(Shape {
            // Documents are checked once, and then sent as they are.
            format: if format == Format::Json { Format::Raw } else { format },
            content_bytes: self.record_size.clone().unwrap_or(Shape::default().content_bytes),
            compressible_percent: self.compressibility.unwrap_or(0),
            compresses_bodies: false,
            payloads: self.payload_file.as_deref().map(|path| read_payloads(path, format)).transpose()?.map(Arc::new),
            template: None,
            generators: 1,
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
    pub fn is_given(&self) -> bool {
        self.batch_sizing != BatchSizing::Fixed || self.transactional_id.is_some()
    }

    /// Each shard's part of `whole`, by slot.
    pub fn share(&self, whole: &LoadPlan, shards: usize) -> Vec<LoadPlan> {
        let shards = shards as u64;
        let part = |slot| LoadPlan {
            records: whole.records.map(|total| total / shards + u64::from(slot < total % shards)),
            producer: slot as u32,
            other_producers: shards as u32 - 1,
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
