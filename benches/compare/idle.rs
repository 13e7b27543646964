//! What a router and a producer cost while they have nothing to do.

use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::process::Process;
use crate::rig::{ENGINE, Rig};
use crate::sample::Spread;
use crate::work::Broker;
use crate::{Result, engine, library};

const WINDOW: Duration = Duration::from_secs(2);

/// The fraction of a core that a router takes while its input is empty, over `windows` stretches of time.
pub fn router(rig: &Rig, windows: u16) -> Result<Spread> {
    let input = rig.cluster(Broker::Kafka)?.fresh_topic(16)?;
    let _outputs = input.outputs(16)?;
    let arguments = format!("route --from {0} --group {0}", input.name);
    let mut command = engine::command(ENGINE.as_ref(), &input.cluster.plaintext(), &arguments);
    watch(&Process::start(command.stdin(Stdio::null()).stderr(Stdio::null()))?, windows)
}

/// The same for the library's producer, after it has sent some records and so has its connections.
pub fn producer(rig: &Rig, windows: u16) -> Result<Spread> {
    let topic = rig.cluster(Broker::Discard)?.fresh_topic(16)?;
    let (producer, _input, mut output) = Process::start_piped(&mut library::command("idle", &topic, 1_000)?)?;
    output.next().ok_or("the producer did not start")??;
    watch(&producer, windows)
}

/// One more window comes first, in which the process settles.
fn watch(process: &Process, windows: u16) -> Result<Spread> {
    let mut readings = Vec::new();
    for _ in 0..=windows {
        std::thread::sleep(WINDOW);
        if process.has_ended() {
            return Err("the idle process has ended".into());
        }
        readings.push(Reading { at: Instant::now(), cpu: cpu_time_of(process.id())? });
    }
    let fraction = |pair: &[Reading]| {
        let cpu = pair[1].cpu.checked_sub(pair[0].cpu).ok_or("a thread of the idle process has ended")?;
        Ok(cpu.div_duration_f64(pair[1].at - pair[0].at))
    };
    let fractions = readings.windows(2).map(fraction).collect::<Result<Vec<_>>>()?;
    Ok(Spread::of(fractions).ok_or("there was no window")?)
}

struct Reading {
    at: Instant,
    cpu: Duration,
}

/// From the scheduler's count of nanoseconds. The usual figures come in ticks, which are too coarse here.
fn cpu_time_of(process: u32) -> Result<Duration> {
    let mut nanos = 0;
    for thread in std::fs::read_dir(format!("/proc/{process}/task"))? {
        let figures = std::fs::read_to_string(thread?.path().join("schedstat"))?;
        nanos += figures.split(' ').next().unwrap_or_default().parse::<u64>()?;
    }
    Ok(Duration::from_nanos(nanos))
}
