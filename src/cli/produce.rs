//! `oms-engine produce`

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clap::Args;

use super::Verdict;
use super::args::{ClusterArgs, CreateArgs, EngineArgs, FormatArgs, LoadArgs, ShapeArgs, parse_topic};
use super::input::Input;
use super::monitor::{Meter, Monitor};
use super::report::{Produced, Report, ReportFiles};
use super::signals::Interrupt;
use super::stdin;
use crate::config::Config;
use crate::engine::{JobSet, Session};
use crate::error::{Error, ErrorKind, Result};
use crate::format::Format;
use crate::format::jsonl::LineReader;
use crate::stats::Count;
use crate::workload::{Feed, Generator, Load, LoadPlan, Shape};

/// How long the other end of a pipe gets to write its first byte, before a load that no one asked for begins.
const STDIN_PATIENCE: Duration = Duration::from_secs(1);

/// Send generated load, or a file of JSON Lines, to a topic
#[derive(Args)]
pub(super) struct Produce {
    /// The topic to send to
    #[arg(long, value_parser = parse_topic)]
    topic: String,
    /// Send the JSON Lines in FILE, in the form that consume prints. - is standard input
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
    #[command(flatten)]
    format: FormatArgs,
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
        let (config, is_generated) = (self.cluster.config()?, self.input.is_none());
        // Kafka's console producer sends its standard input, so whoever pipes data here expects that.
        let is_default_load = is_generated && !self.load.is_given() && !self.shape.is_given();
        let is_input_ignored = |patience| is_default_load && stdin::has_data(patience);
        // Parsing JSON is slower than one shard, and one shard keeps the file's order.
        let layout = self.engine.layout(if is_generated { usize::MAX } else { 1 })?;
        if is_input_ignored(STDIN_PATIENCE) {
            return Err(ignored_input("standard input has data, but produce would send generated records instead"));
        }
        let format = if is_generated { self.format.generated()? } else { self.format.format() };
        if self.compress_bodies && format != Format::Oms {
            return Err(Error::config("only the oms format has bodies to compress", "Use -X compression.type"));
        }
        let lines = LineReader::new(format, self.format.schemas()?).bare(self.bare).compressing(self.compress_bodies);
        let input = self.input.as_deref().map(|path| Input::open(path, lines, &config)).transpose()?;
        let (plans, drive) = self.load.plan(&self.topic, layout.shards(), is_generated)?;
        let shape = Shape { compresses_bodies: self.compress_bodies, ..self.shape.shape(format)? };
        let (files, partitions) = ReportFiles::create(&self.engine.report)?.after("produce", || {
            self.create.provide(
                &mut Session::connect(&config)?,
                std::slice::from_ref(&self.topic),
                CreateArgs::DEFAULT_PARTITIONS,
            )
        })?;

        let (input, feed) = input.map(Input::with_feed).unzip();
        let job_set = match feed {
            Some(feed) => feeder(&config, plans, feed),
            None => generators(&config, plans, shape),
        };
        let mut monitor =
            Monitor::start(layout, &config, Interrupt::catch()?, vec![(job_set.clone(), Meter::PRODUCING)])?;
        monitor.begin_load(drive, config.connect_timeout);
        let reading = input
            .map(|input| {
                input.start(job_set.clone(), monitor.interrupt.clone(), self.keep_partitions.then_some(partitions))
            })
            .transpose()?;
        monitor.run_to_end(|_| is_input_ignored(Duration::ZERO));

        let (totals, mut failure) = (job_set.totals(), job_set.failure().cloned());
        let mut produced = Produced::from(&totals);
        if let Some(reading) = reading {
            let (unsent, flaw) = reading.finish(totals[Count::Submitted]);
            produced.failed += unsent;
            failure = failure.or(flaw);
        }
        if is_input_ignored(Duration::ZERO) {
            let cause = "data came on standard input while produce was sending generated records instead";
            failure = failure.or(Some(ignored_input(cause)));
        }
        let failure = failure.or(monitor.finish_log().err());
        Report { produced: Some(produced), ..Report::new("produce", &monitor, &config) }.conclude(files, failure)
    }
}

fn ignored_input(cause: &str) -> Error {
    let remedy = "To send it, give --input - (for plain lines, with --bare --format raw). \
                  For generated load, give --duration or --num-records";
    Error::config(cause, remedy)
}

/// A job set that sends generated records, with a plan for each shard.
pub(super) fn generators(config: &Config, plans: Vec<LoadPlan>, shape: Shape) -> Arc<JobSet> {
    JobSet::new(config.split(plans.len()), move |client, shard| {
        let generator = Generator::new(shape.clone(), shard.slot as u16, client.context.stats[Count::Submitted]);
        Ok(Box::new(Load::new(client, plans[shard.slot].clone(), generator)?))
    })
}

fn feeder(config: &Config, plans: Vec<LoadPlan>, feed: Feed) -> Arc<JobSet> {
    let feed = Mutex::new(Some(feed));
    JobSet::new(config.clone(), move |client, shard| {
        let feed = feed.lock().ok().and_then(|mut feed| feed.take()).ok_or_else(|| {
            Error::new(ErrorKind::Stopped, "the shard that sent the input stalled", "Check the topic for what arrived")
        })?;
        Ok(Box::new(Load::new(client, plans[shard.slot].clone(), feed)?))
    })
}
