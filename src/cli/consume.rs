//! `oms-engine consume`

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use clap::Args;
use rustix::fs::{OFlags, fcntl_getfl};

use super::Verdict;
use super::args::{ClusterArgs, EngineArgs, FormatArgs, Sources, parse_duration, parse_id};
use super::progress::{self, Shown};
use super::signals;
use crate::admin::Cluster;
use crate::client::consumer::{Ends, Membership, check_none_skipped};
use crate::config::Isolation;
use crate::driver::host_error;
use crate::engine::{Page, jobs};
use crate::error::{Error, ErrorKind, Result};
use crate::registry::{self, Caller};
use crate::report::{Report, ReportFiles};
use crate::stats::Count;
use crate::workload::PrinterPlan;

/// Print a topic's messages as JSON Lines
#[derive(Args)]
pub(super) struct Consume {
    /// The topic to read. Or several, as a,b, or in their order of preference with their shares, as T.high:9,T.low:1
    #[arg(long, value_parser = Sources::parse)]
    topic: Sources,
    /// Share the topic with this group's other members, and commit what has been printed [default: read it all]
    #[arg(long, value_parser = parse_id)]
    group: Option<String>,
    /// Be a static member of the group under this name, and so keep the same partitions across a restart
    #[arg(long, value_name = "NAME", requires = "group", value_parser = parse_id)]
    instance: Option<String>,
    /// Stop at where the topic ended when the command began
    #[arg(long)]
    until_end: bool,
    /// Stop after N records
    #[arg(long, value_name = "N", visible_alias = "max-messages")]
    num_records: Option<u64>,
    /// Stop after this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Only decode and count
    #[arg(long)]
    quiet: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

impl Consume {
    pub fn run(self) -> Result<Verdict> {
        let config = self.format.complete(self.cluster.config()?)?;
        if self.group.is_some() {
            config.validate_membership()?;
            config.warn_of_auto_commit(true);
        }
        let (format, naming) = self.format.for_printing(&config)?;
        let format = registry::attach(&format, &config, Caller::Shard)?;
        // One shard counts exactly, with no counter shared between cores.
        let layout = self.engine.layout(&config, if self.num_records.is_some() { 1 } else { usize::MAX })?;
        let (files, (output, ends)) = ReportFiles::create(&self.engine.report)?.after("consume", || {
            let output = (!self.quiet).then(open_output).transpose().map_err(unwritable)?;
            let mut cluster = Cluster::connect(&config)?;
            cluster.partition_counts(&self.topic.topics)?;
            Ok((
                output,
                self.until_end.then(|| find_ends(&mut cluster, &self.topic.topics, config.isolation)).transpose()?,
            ))
        })?;

        let shards = layout.shards();
        let (page_sender, pages) = mpsc::channel();
        let plans = (0..shards).map(|slot| PrinterPlan {
            topics: self.topic.topics.clone(),
            weights: self.topic.weights.clone(),
            membership: self.membership(slot, shards),
            format: format.clone(),
            naming: naming.clone(),
            records_max: self.num_records,
        });
        let job_set = jobs::printers(config.split(shards), plans.collect(), (!self.quiet).then(|| page_sender.clone()));
        job_set.order(|orders| orders.ends = ends.map(Arc::new));

        let (failures, write_failure) = mpsc::channel();
        let writer =
            std::thread::Builder::new().name("oms-output".into()).spawn(move || write_pages(&pages, output, &failures));
        let writer = writer.map_err(|error| host_error("start a thread", error))?;
        let shown = if self.quiet { Shown::Always } else { Shown::BesideData };
        let mut run = progress::start(layout, &config, vec![job_set.clone()], signals::catch()?, shown)?;
        run.run_to_end(|run| writer.is_finished() || self.duration.is_some_and(|duration| run.elapsed() >= duration));

        let skipped = if self.until_end { job_set.count(Count::SkippedOffsets) } else { 0 };
        let failure = match write_failure.try_recv() {
            // A broken pipe only means that whoever reads has had enough, as `head` does.
            Ok(error) if error.kind() != io::ErrorKind::BrokenPipe => Some(unwritable(error)),
            _ => run.failure().or(check_none_skipped(skipped).err()),
        };
        Report { consumed: Some((&job_set.totals()).into()), ..Report::new("consume", &run, &config) }
            .conclude(files, failure)
    }

    fn membership(&self, slot: usize, shards: usize) -> Membership {
        let Some(group) = self.group.clone() else { return Membership::Share { part: slot, parts: shards } };
        Membership::Group { instance: self.instance.as_ref().map(|name| format!("{group}-{name}-{slot}")), group }
    }
}

/// Warns of what open transactions keep out of the run.
fn find_ends(cluster: &mut Cluster, topics: &[String], isolation: Isolation) -> Result<Ends> {
    let high_watermarks = cluster.ends(topics, Isolation::Uncommitted)?;
    if isolation == Isolation::Uncommitted {
        return Ok(high_watermarks);
    }
    let ends = cluster.ends(topics, isolation)?;
    let held_back =
        high_watermarks.iter().map(|(partition, high)| high.saturating_sub(*ends.get(partition).unwrap_or(&0)));
    let held_back = held_back.filter(|offsets| *offsets > 0).fold(0, i64::saturating_add);
    if held_back > 0 {
        tracing::warn!(
            "open transactions hold back {held_back} offsets of '{}', and this run ends before them",
            topics.join(",")
        );
    }
    Ok(ends)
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
