//! The library's handles, used as an application would. Each round is a new child of this program, so that all of a
//! handle's threads count and nothing else does.

use std::hint::black_box;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use oms_engine::{Config, Consumer, Format, Producer, Record};
use rustix::time::ClockId;

use crate::common::Payload;
use crate::rig::Topic;
use crate::sample::{Sample, cpu_time, peak_rss_bytes};
use crate::topologies::{self, Bed};
use crate::work::{Job, Steps, Work};
use crate::{Result, process};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Task {
    Produce,
    Consume,
    Call,
    Total,
    /// These two print figures of their own.
    Urgent,
    State,
    /// Produce, print the sample, and then hold the producer until standard input ends.
    Idle,
}

/// The command line of the child.
#[derive(clap::Args)]
pub struct Round {
    task: Task,
    address: String,
    topic: String,
    records: u64,
    /// 100-byte values, in place of standard messages
    #[arg(long)]
    small: bool,
}

pub fn command(task: &str, topic: &Topic<'_>, records: u64) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["library", task, &topic.cluster.plaintext().address, &topic.name, &records.to_string()]);
    Ok(command)
}

pub fn round(work: &Work, topic: &Topic<'_>, records: u64) -> Result<Sample> {
    let task = match work.job {
        Job::Consume(_) => "consume",
        Job::Process(Steps::Call) => "call",
        Job::Process(Steps::Total) => "total",
        _ => "produce",
    };
    let mut command = command(task, topic, records)?;
    command.args((work.payload == Payload::Small).then_some("--small"));
    Ok(serde_json::from_str(&process::run(&mut command)?)?)
}

impl Round {
    /// Runs in the child, and prints a [`Sample`].
    pub fn run(&self) -> Result<()> {
        let config = Config::new(&self.address)?;
        match self.task {
            Task::Produce => self.produce(&config).map(drop),
            Task::Consume => self.consume(&config),
            Task::Call => self.process(config, Steps::Call),
            Task::Total => self.process(config, Steps::Total),
            Task::Urgent => topologies::urgent(config, &self.topic),
            Task::State => topologies::state(config, &self.topic),
            Task::Idle => {
                let _producer = self.produce(&config)?;
                std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
                Ok(())
            }
        }
    }

    /// Borrows values that were made beforehand, as the peers do.
    fn produce(&self, config: &Config) -> Result<Producer> {
        let values = if self.small { Payload::Small } else { Payload::Standard }.values();
        let meter = Meter::start();
        let producer = Producer::connect(config)?;
        for value in values.iter().cycle().take(self.records as usize) {
            // The flush fails if any record has, so no delivery is kept.
            drop(producer.send(Record::new(&self.topic, value)));
        }
        producer.flush().wait()?;
        meter.print(self.records)?;
        Ok(producer)
    }

    /// As for Kafka Streams, the time on the wall counts from when it has its partitions.
    fn process(&self, config: Config, steps: Steps) -> Result<()> {
        let meter = Meter::start();
        let bed = Bed::new(config, &self.topic)?;
        let assigned_at = Arc::new(OnceLock::new());
        let noted = assigned_at.clone();
        let topology = bed.topology(bed.source(), steps).on_event(move |_| _ = noted.get_or_init(Instant::now));
        let routed = bed.run_to_end(topology)?.routed;
        Meter { wall_start: *assigned_at.get().ok_or("it got no partition")?, ..meter }.print(routed)
    }

    fn consume(&self, config: &Config) -> Result<()> {
        let meter = Meter::start();
        let format = if self.small { Format::Raw } else { Format::Oms };
        let mut consumer = Consumer::builder().topic(&self.topic).format(format).connect(config)?;
        let mut consumed = 0;
        while consumed < self.records {
            let mut batch = consumer.poll(PATIENCE)?.ok_or("the consumer gets no more records")?;
            while let Some(message) = batch.next_message() {
                black_box(message?);
                consumed += 1;
            }
        }
        meter.print(consumed)
    }
}

struct Meter {
    cpu_start: Duration,
    wall_start: Instant,
}

impl Meter {
    fn start() -> Self {
        Self { cpu_start: cpu_time(ClockId::ProcessCPUTime), wall_start: Instant::now() }
    }

    fn print(self, records: u64) -> Result<()> {
        let sample = Sample {
            records,
            cpu_seconds: (cpu_time(ClockId::ProcessCPUTime) - self.cpu_start).as_secs_f64(),
            wall_seconds: self.wall_start.elapsed().as_secs_f64(),
            peak_rss_bytes: Some(peak_rss_bytes()?),
            version: Some(env!("CARGO_PKG_VERSION").into()),
            ..Sample::default()
        };
        println!("{}", serde_json::to_string(&sample)?);
        Ok(())
    }
}
