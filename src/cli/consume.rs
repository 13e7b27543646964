//! `oms-engine consume`

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use clap::Args;
use rustix::fs::{OFlags, fcntl_getfl};

use super::Verdict;
use super::args::{ClusterArgs, EngineArgs, FormatArgs, SeekArgs, Sources, parse_duration, parse_id};
use super::progress::{self, Shown};
use super::signals;
use crate::admin::{Cluster, Found};
use crate::client::consumer::{Membership, TopicPattern, check_none_skipped};
use crate::config::Reset;
use crate::driver::host_error;
use crate::engine::{Page, jobs};
use crate::error::{Error, ErrorKind, Result};
use crate::format::Layout;
use crate::registry::{self, Caller};
use crate::report::{About, Consumed, Report, ReportFiles, Workload};
use crate::stats::Count;
use crate::workload::{Choice, PrinterPlan};

/// Print a topic's messages as JSON Lines
#[derive(Args)]
pub(super) struct Consume {
    /// The topic to read. Or several, as a,b, or in their order of preference with their shares, as T.high:9,T.low:1
    #[arg(short, long, value_parser = Sources::parse, required_unless_present = "topic_regex")]
    topic: Vec<Sources>,
    /// Read every topic whose whole name matches, and without an end or --partition those that come later
    #[arg(long, value_name = "REGEX", conflicts_with = "topic", alias = "include")]
    topic_regex: Option<String>,
    /// Print only the records for which this holds, such as 'key==user-7' or 'body.total>100 and header.source'
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,
    /// Print each record like this, such as '%p:%o %k %s\n'. The tokens are kcat's: %s value, %k key, %h headers,
    /// %t topic, %p partition, %o offset, %T timestamp, %S %K %R lengths
    #[arg(short = 'f', long, value_name = "FORMAT", value_parser = Layout::parse, conflicts_with = "quiet")]
    print: Option<Layout>,
    /// Share the topic with this group's other members, and commit what has been printed [default: read it all]
    #[arg(long, value_parser = parse_id)]
    group: Option<String>,
    /// Be a static member of the group under this name, and so keep the same partitions across a restart
    #[arg(long, value_name = "NAME", requires = "group", value_parser = parse_id)]
    instance: Option<String>,
    /// Stop after printing N records
    #[arg(short = 'c', long, value_name = "N", visible_alias = "max-messages")]
    num_records: Option<u64>,
    /// Stop after this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Only decode and count
    #[arg(long)]
    quiet: bool,
    #[command(flatten)]
    seek: SeekArgs,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

impl Consume {
    pub fn run(self) -> Result<Verdict> {
        let mut config = self.format.complete(self.cluster.config()?)?;
        if self.seek.from_beginning {
            config.reset = Reset::Earliest;
        }
        if self.group.is_some() {
            config.validate_membership()?;
            config.warn_of_auto_commit(true);
        }
        let search = self.seek.search(self.group.is_some())?;
        if search.is_bounded && !search.has_start && self.group.is_none() && config.reset == Reset::Latest {
            tracing::warn!("with auto.offset.reset=latest this starts where it ends. Give --from-beginning");
        }
        let pattern = self.topic_regex.as_deref().map(TopicPattern::new).transpose()?;
        let (format, naming) = self.format.for_printing(&config)?;
        let condition = self.condition.as_deref().map(|text| self.format.condition(text, &format)).transpose()?;
        let format = registry::attach(&format, &config, Caller::Shard)?;
        let layout = self.print.clone().map(|mut layout| {
            layout.escapes = io::stdout().is_terminal();
            layout
        });
        // One shard counts exactly, with no counter shared between cores.
        let cores = self.engine.layout(&config, if self.num_records.is_some() { 1 } else { usize::MAX })?;
        let (files, (output, sources, found, about)) =
            ReportFiles::create(&self.engine.report)?.after("consume", || {
                let output = (!self.quiet).then(open_output).transpose().map_err(unwritable)?;
                let mut cluster = Cluster::connect(&config)?;
                let sources = self.sources(&mut cluster, pattern.as_ref())?;
                let found = cluster.search(&sources.topics, &search)?;
                let about =
                    About::gather(&mut cluster, &sources.topics, Workload::default().with("group", &self.group));
                Ok((output, sources, found, about))
            })?;

        let shards = cores.shards();
        let (page_sender, pages) = mpsc::channel();
        let plans = (0..shards).map(|slot| {
            let mut starts = found.starts.clone();
            starts.retain(|(_, index), start| {
                *index as usize % shards == slot && (start.is_some() || !found.has_every_partition)
            });
            // A bounded run in a group keeps the pattern, so that it subscribes as the other members do.
            let follows_pattern = self.group.is_some() || found.has_every_partition && !search.is_bounded;
            PrinterPlan {
                topics: sources.topics.clone(),
                weights: sources.weights.clone(),
                membership: self.membership(&found, slot, shards),
                format: format.clone(),
                naming: naming.clone(),
                records_max: self.num_records,
                choice: Choice {
                    pattern: pattern.clone().filter(|_| follows_pattern),
                    starts,
                    condition: condition.clone(),
                },
                layout: layout.clone(),
            }
        });
        let job_set = jobs::printers(config.split(shards), plans.collect(), (!self.quiet).then(|| page_sender.clone()));
        job_set.order(|orders| orders.ends = found.ends.map(Arc::new));

        let (failures, write_failure) = mpsc::channel();
        let writer =
            std::thread::Builder::new().name("oms-output".into()).spawn(move || write_pages(&pages, output, &failures));
        let writer = writer.map_err(|error| host_error("start a thread", error))?;
        let shown = if self.quiet { Shown::Always } else { Shown::BesideData };
        let mut run = progress::start(cores, &config, vec![job_set.clone()], signals::catch()?, shown)?;
        run.run_to_end(|run| writer.is_finished() || self.duration.is_some_and(|duration| run.elapsed() >= duration));

        let skipped = if search.is_bounded { job_set.count(Count::SkippedOffsets) } else { 0 };
        let failure = match write_failure.try_recv() {
            // A broken pipe only means that whoever reads has had enough, as `head` does.
            Ok(error) if error.kind() != io::ErrorKind::BrokenPipe => Some(unwritable(error)),
            Ok(_) => job_set.failure().cloned(),
            Err(_) => run.failure().or(check_none_skipped(skipped).err()),
        };
        let mut consumed = Consumed::from(&job_set.totals());
        consumed.matched = condition.map(|_| consumed.consumed - job_set.count(Count::Unmatched));
        if consumed.matched.is_some_and(|matched| consumed.undecodable > matched) {
            tracing::warn!("--where finds no fields in records that cannot be decoded. Check --format");
        }
        Report { consumed: Some(consumed), ..Report::new("consume", &run, &config) }
            .about(about)
            .conclude(files, failure)
    }

    fn sources(&self, cluster: &mut Cluster, pattern: Option<&TopicPattern>) -> Result<Sources> {
        let Some(pattern) = pattern else {
            return Sources::join(&self.topic)
                .map_err(|remedy| Error::config(format_args!("--topic: {remedy}"), "Correct it"));
        };
        let topics = cluster.matching(pattern)?;
        if topics.is_empty() {
            let remedy = r"It must match a whole name, as orders\..* does for orders.high";
            return Err(Error::new(ErrorKind::UnknownTopic, "no topic matches --topic-regex", remedy));
        }
        Ok(Sources { topics, weights: Vec::new() })
    }

    fn membership(&self, found: &Found, slot: usize, shards: usize) -> Membership {
        match self.group.clone() {
            Some(group) => Membership::Group {
                instance: self.instance.as_ref().map(|name| format!("{group}-{name}-{slot}")),
                group,
            },
            None if found.has_every_partition => Membership::Share { part: slot, parts: shards },
            None => Membership::Assigned { group: None },
        }
    }
}

/// Standard output as a file. [`io::Stdout`] reports success for a descriptor that cannot be written to.
fn open_output() -> io::Result<File> {
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    if fcntl_getfl(&output)? & OFlags::ACCMODE == OFlags::RDONLY {
        return Err(io::Error::other("standard output is not open for writing"));
    }
    Ok(output.into())
}

fn unwritable(error: io::Error) -> Error {
    Error::new(ErrorKind::Host, format_args!("cannot write the output: {error}"), "Check where it goes")
}

/// A failure is sent before its page is dropped, so it is there by the time that the shards have ended.
fn write_pages(pages: &Receiver<Page>, output: Option<File>, failures: &Sender<io::Error>) {
    for page in pages {
        if let Some(Err(error)) = output.as_ref().map(|mut output| output.write_all(&page.text)) {
            let _ = failures.send(error);
            return;
        }
        page.acknowledge();
    }
}
