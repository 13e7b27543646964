//! A peer's rounds. It stays resident from round to round, so that a JVM is measured warm.
//!
//! A peer reads a topic's name from each line of its input, and answers with a [`Sample`] as a line of JSON.

use std::io::{BufReader, Lines, Write};
use std::path::PathBuf;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use crate::common::Payload;
use crate::contender::Contender;
use crate::process::Process;
use crate::rig::{Rig, Topic};
use crate::sample::Sample;
use crate::work::{Broker, FIXED_RATE, Input, Job, KEYS, ORDER_SCHEMA, SPARSE_BATCH_BYTES, Steps, Work};
use crate::{ROOT, Result};

pub fn build(programs: &[&str]) -> Result<()> {
    let mut command = Command::new(format!("{ROOT}/benches/peers/build"));
    let status = Process::start(command.args(programs).stdin(Stdio::null()).stdout(std::io::stderr()))?.wait()?;
    if status.success() { Ok(()) } else { Err("the peers did not build".into()) }
}

pub struct Peer {
    topics: ChildStdin,
    samples: Lines<BufReader<ChildStdout>>,
    _process: Process,
}

impl Peer {
    pub fn start(rig: &Rig, work: &Work, contender: &Contender, program: &str) -> Result<Self> {
        let mut command = Command::new(format!("{ROOT}/benches/peers/target/bin/{program}"));
        match work.job {
            Job::Consume(_) => command.arg("consume").args((work.payload == Payload::Standard).then_some("--decode")),
            Job::Route => match work.payload {
                Payload::Json => command.args(["route", "--orders", "json"]),
                Payload::Avro => command.args(["route", "--orders", ORDER_SCHEMA]),
                _ => command.arg("route"),
            },
            Job::Process(Steps::Call) => command.arg("call"),
            Job::Process(Steps::Total) => command.arg("total"),
            _ => command.args(["produce", "--payloads"]).arg(write_list(rig, "payloads", work.payload.values())?),
        };
        if work.is_keyed {
            command.arg("--keys").arg(write_list(rig, "keys", keys())?);
        }
        if work.is_steady() {
            command.args(["--throughput", &FIXED_RATE.to_string()]);
        }
        if work.job == Job::Consume(Input::Sparse) {
            command.args(["--partition-fetch-bytes", &SPARSE_BATCH_BYTES.to_string()]);
        }
        let listener = rig.listener(work.broker().unwrap_or(Broker::Discard))?;
        if let Some(ca) = &listener.ca {
            command.arg("--ca").arg(ca);
        }
        command.args(["-b", &listener.address, "--partitions", &work.partitions().to_string()]);
        command.args(["--num-records", &work.records_for(contender).to_string()]);
        command.args(contender.options.split_whitespace()).env("TMPDIR", rig.scratch.folder());
        let (process, topics, samples) = Process::start_piped(&mut command)?;
        Ok(Self { topics, samples, _process: process })
    }

    pub fn round(&mut self, topic: &Topic<'_>) -> Result<Sample> {
        writeln!(self.topics, "{}", topic.name)?;
        let line = self.samples.next().ok_or("ended in the middle of a round")??;
        Ok(serde_json::from_str(&line)?)
    }
}

/// The keys that the engine draws from, in a random order that is the same on every run.
fn keys() -> Vec<Vec<u8>> {
    let mut keys: Vec<_> = (0..KEYS).map(|number| format!("key-{number}").into_bytes()).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut keys);
    keys
}

/// Each item behind its length. A peer has read the file by the end of its first round, before the next peer starts.
fn write_list(rig: &Rig, name: &str, items: Vec<Vec<u8>>) -> Result<PathBuf> {
    let sized = |item: Vec<u8>| (item.len() as u32).to_be_bytes().into_iter().chain(item);
    let path = rig.path(name);
    std::fs::write(&path, items.into_iter().flat_map(sized).collect::<Vec<_>>())?;
    Ok(path)
}
