//! `oms-engine produce`

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::Verdict;
use super::args::{ClusterArgs, CreateArgs, EncodingArgs, EngineArgs, FormatArgs, LoadArgs, ShapeArgs, parse_topic};
use super::input::{Input, Source};
use super::progress::{self, Shown};
use super::signals;
use super::stdin;
use crate::admin::Cluster;
use crate::control::capacity::Slo;
use crate::engine::jobs;
use crate::error::{Error, Result};
use crate::format::Format;
use crate::report::{About, Produced, Report, ReportFiles, Workload};
use crate::verdict::{ReadBack, Verification};
use crate::workload::Shape;

/// How long the other end of a pipe gets to write its first byte, before a load that no one asked for begins.
const STDIN_PATIENCE: Duration = Duration::from_secs(1);

/// Send generated load, or a file of JSON Lines, to a topic
#[derive(Args)]
pub(super) struct Produce {
    /// The topic to send to
    #[arg(short, long, value_parser = parse_topic)]
    topic: String,
    /// Send the records in FILE, in the form that consume prints: as lines, spread over lines or in an array. - is standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["ShapeArgs", "num_records", "duration"])]
    input: Option<PathBuf>,
    /// Send each line of the input to the partition that it names, whatever its key
    #[arg(long, requires = "input")]
    keep_partitions: bool,
    /// Take each line of the input as a body alone, or under --format raw as a value
    #[arg(long, requires = "input")]
    bare: bool,
    /// Put each body in an LZ4 frame, if that makes it smaller
    #[arg(long)]
    compress_bodies: bool,
    /// Read the records back, for end-to-end latency and a verdict on whether each arrived once and in order
    #[arg(long)]
    verify: bool,
    /// Verify with N consumer groups, each of which reads every record [default: readers without a group]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    consumer_groups: Option<u8>,
    /// Fail unless this holds: 'p99<20ms', 'e2e-p99<50ms' or 'rate>=50000'. May be repeated
    #[arg(long, value_delimiter = ',')]
    slo: Vec<Slo>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    encoding: EncodingArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    shape: ShapeArgs,
    #[command(flatten)]
    create: CreateArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

impl Produce {
    pub fn run(self) -> Result<Verdict> {
        let config = self.format.complete(self.cluster.config()?)?;
        config.validate_producing()?;
        let is_generated = self.input.is_none();
        // Kafka's console producer sends its standard input, so whoever pipes data here expects that.
        let is_default_load = is_generated && !self.load.is_given() && !self.shape.is_given();
        let is_input_ignored = |patience| is_default_load && stdin::has_data(patience);
        // Parsing JSON is slower than one shard, and one shard keeps the file's order.
        let layout = self.engine.layout(&config, if is_generated { usize::MAX } else { 1 })?;
        if is_input_ignored(STDIN_PATIENCE) {
            return Err(ignored_input("standard input has data, but produce would send generated records instead"));
        }
        let format = if is_generated { self.shape.format(&self.format)? } else { self.format.value_format() };
        if self.compress_bodies && format != Format::Oms {
            return Err(Error::config("only the oms format has bodies to compress", "Use -X compression.type"));
        }
        let source = self.input.as_deref().map(Source::open).transpose()?;
        let (mut plans, drive) = self.load.plan(&self.topic, layout.shards(), is_generated)?;
        let mut shape = Shape { compresses_bodies: self.compress_bodies, ..self.shape.shape(format)? };
        if is_generated {
            shape.template = self.shape.template(&self.format, &self.encoding.subjects, &self.topic, &config)?;
            shape.generators = plans.len();
        }
        let groups = usize::from(self.consumer_groups.unwrap_or(0));
        let is_verified = self.verify || groups > 0 || self.slo.iter().any(Slo::is_end_to_end);
        plans.iter_mut().for_each(|plan| plan.stamped_run = is_verified.then_some(shape.run));
        let topics = std::slice::from_ref(&self.topic);
        let workload = Workload::of_load(&plans, drive.rate.as_ref())
            .with("schedule", self.load.schedule())
            .with("consumer_groups", self.consumer_groups);
        let workload = if is_generated { self.shape.describe(&shape, format, workload) } else { workload };
        let checks = || {
            let input = source.map(|source| -> Result<_> {
                let lines = self.encoding.line_reader(&self.format, &self.topic, &config)?;
                Ok(Input::new(source, lines.bare(self.bare).compressing(self.compress_bodies), &config))
            });
            let input = input.transpose()?;
            let mut cluster = Cluster::connect(&config)?;
            let partitions = self.create.provide(&mut cluster, topics, CreateArgs::DEFAULT_PARTITIONS)?;
            let about = About::gather(&mut cluster, topics, workload);
            let verification = is_verified.then(|| Verification::begin(&mut cluster, &config, shape.run, topics));
            Ok((input, partitions, about, verification.transpose()?.zip(Some(cluster))))
        };
        let (files, (input, partitions, about, verifying)) =
            ReportFiles::create(&self.engine.report)?.after("produce", checks)?;
        let interrupt = signals::catch()?;
        let read_back = verifying.map(|(verification, cluster)| {
            ReadBack::new(verification.interrupted_by(interrupt.clone()), cluster, &config, groups, layout.shards())
        });

        let (input, feed) = input.map(Input::with_feed).unzip();
        let job_set = match feed {
            Some(feed) => jobs::feeder(config.clone(), plans[0].clone(), feed),
            None => jobs::generators(config.split(plans.len()), plans, shape, None),
        };
        let job_sets = std::iter::once(job_set.clone()).chain(read_back.iter().flat_map(ReadBack::job_sets)).collect();
        let mut run = progress::start(layout, &config, job_sets, interrupt, Shown::Always)?;
        // A group takes longer to form than a connection.
        run.begin_load(drive, if groups > 0 { config.api_timeout } else { config.connect_timeout });
        let reading = input
            .map(|input| {
                input.start(job_set.clone(), run.interrupt().clone(), self.keep_partitions.then_some(partitions))
            })
            .transpose()?;
        run.run_to_end(|_| is_input_ignored(Duration::ZERO));

        let mut failure = run.failure();
        let mut produced = Produced::from(&job_set.totals());
        if let Some(reading) = reading {
            let (unsent, flaw) = reading.finish(job_set.taken());
            produced.failed += unsent;
            failure = failure.or(flaw);
        }
        if is_input_ignored(Duration::ZERO) {
            let cause = "data came on standard input while produce was sending generated records instead";
            failure = failure.or(Some(ignored_input(cause)));
        }
        let (verdict, doubt) = read_back.map(|read_back| read_back.finish(&mut run)).unzip();
        let failure = failure.or(run.failure()).or(doubt.flatten()).or(run.finish_log().err());
        let mut report = Report { produced: Some(produced), ..Report::new("produce", &run, &config) };
        verdict.into_iter().for_each(|verdict| verdict.add_to(&mut report));
        report.about(about).judged_by(&self.slo).conclude(files, failure)
    }
}

fn ignored_input(cause: &str) -> Error {
    let remedy = "To send it, give --input - (for plain lines, with --bare --format raw). \
                  For generated load, give --duration or --num-records";
    Error::config(cause, remedy)
}
