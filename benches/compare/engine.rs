//! The engine's rounds. Each is a new process, so its start-up counts against it.

use std::path::Path;
use std::process::Command;

use rustix::time::ClockId;
use serde_json::Value;

use crate::common::Payload;
use crate::rig::{ENGINE, Listener, Rig, Topic};
use crate::sample::{Sample, cpu_time};
use crate::work::{Broker, FIXED_RATE, Input, Job, KEYS, ORDER_SCHEMA, SPARSE_BATCH_BYTES, Work};
use crate::{Result, process};

pub fn command(binary: &Path, listener: &Listener, arguments: &str) -> Command {
    let mut command = Command::new(binary);
    command.args(arguments.split_whitespace()).args(["-b", &listener.address]);
    if let Some(ca) = &listener.ca {
        command.args(["-X", "security.protocol=SSL", "-X", &format!("ssl.truststore.location={}", ca.display())]);
    }
    command
}

/// Writes the file that [`round`] sends JSON from.
pub fn prepare(rig: &Rig) -> Result<()> {
    Ok(std::fs::write(rig.path("json.lines"), Payload::Json.values().join(&b'\n'))?)
}

pub fn round(rig: &Rig, binary: &Path, work: &Work, topic: &Topic<'_>, records: u64, options: &str) -> Result<Sample> {
    let name = &topic.name;
    let by_state = format!(
        "--route body.state==paid:{name}.high --route body.state==placed:{name}.normal --route default:{name}.low"
    );
    let format = match (work.payload, work.job) {
        (Payload::Standard, _) => "oms".into(),
        (Payload::Json, Job::Route) => format!("json {by_state}"),
        (Payload::Avro, Job::Route) => format!("avro --schema {ORDER_SCHEMA} {by_state}"),
        _ => "raw".into(),
    };
    let keys = if work.is_keyed { format!("--keys {KEYS}") } else { String::new() };
    let produce = format!("produce --topic {name} --num-records {records} {keys}");
    let (arguments, count) = match work.job {
        Job::Produce(_) | Job::ProduceWithoutSockets => (format!("{produce} --throughput -1"), "acknowledged"),
        // The first fifth is left out of the latencies, as the peers leave it out.
        Job::ProduceSteadily(_) => {
            (format!("{produce} --throughput {FIXED_RATE} --warmup {}ms", 200 * records / FIXED_RATE), "acknowledged")
        }
        // With --until-end, the engine would be free to leave the empty partitions alone, which no peer is.
        Job::Consume(Input::Sparse) => {
            let fetches = format!("-X max.partition.fetch.bytes={SPARSE_BATCH_BYTES}");
            (format!("consume --topic {name} --quiet --num-records {records} {fetches}"), "consumed")
        }
        Job::Consume(_) => (format!("consume --topic {name} --quiet --until-end"), "consumed"),
        Job::Process(_) => return Err("only a topology has such steps".into()),
        Job::Route => (format!("route --from {name} --group {:08x} --until-end", fastrand::u32(..)), "routed"),
    };
    let listener = rig.listener(work.broker().unwrap_or(Broker::Discard))?;
    let mut command = command(binary, &listener, &format!("{arguments} --format {format} {options}"));
    match work.payload {
        Payload::Small if count == "acknowledged" => command.args(["--record-size", "100"]),
        Payload::Json if count == "acknowledged" => command.arg("--payload-file").arg(rig.path("json.lines")),
        _ => &mut command,
    };
    let path = rig.path("report.json");
    process::run(command.arg("--report").arg(&path))?;
    let version = (binary == Path::new(ENGINE)).then(|| env!("CARGO_PKG_VERSION").into());
    Ok(Sample { version, ..read_report(&path, count)? })
}

fn read_report(path: &Path, count: &str) -> Result<Sample> {
    let report: Value = serde_json::from_slice(&std::fs::read(path)?)?;
    let figure = |name: &str| report[name].as_f64().ok_or(format!("the report has no {name}"));
    if figure("undecodable").is_ok_and(|undecodable| undecodable > 0.0) {
        return Err("some records could not be decoded".into());
    }
    Ok(Sample {
        records: figure(count)? as u64,
        cpu_seconds: figure("cpu_seconds")?,
        wall_seconds: figure(count)? / figure("records_per_second")?,
        peak_rss_bytes: report["peak_memory_bytes"].as_u64(),
        latency_us: serde_json::from_value(report["latency_us"].clone())?,
        version: None,
        driver: report["driver"].as_str().map(Into::into),
    })
}

/// Fails unless each of the `records` of `input` is in its outputs exactly once.
pub fn audit(rig: &Rig, input: &Topic<'_>, records: u64, keeps_order: bool) -> Result<()> {
    let path = rig.path("audit.json");
    let mut command = command(ENGINE.as_ref(), &input.cluster.plaintext(), &format!("audit --from {}", input.name));
    std::fs::write(&path, "null")?;
    let ending = process::run(command.arg("--report").arg(&path));
    if keeps_order {
        ending?;
    }
    let findings: Value = serde_json::from_slice(&std::fs::read(path)?)?;
    if findings["verified"] == records && findings["duplicated"] == 0 {
        Ok(())
    } else {
        Err(format!("the audit found {findings}").into())
    }
}

/// One shard on each of `cores`, in this process, with `records` each.
pub fn without_sockets(rig: &Rig, cores: usize, records: u64) -> Result<Sample> {
    let cores = &[rig.client_core.id, rig.broker_core.id][..cores];
    let before = cpu_time(ClockId::ProcessCPUTime);
    let (records, wall) = oms_engine::internals::produce_without_sockets(cores, records)?;
    let cpu_seconds = (cpu_time(ClockId::ProcessCPUTime) - before).as_secs_f64();
    let wall_seconds = wall.as_secs_f64();
    Ok(Sample { records, cpu_seconds, wall_seconds, ..Sample::default() })
}
