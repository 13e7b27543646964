//! The topologies that are measured, and the two trials of them that have no peer. These run in a child.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use oms_engine::{Admin, Call, Config, Consumer, Format, Producer, Progress, Record, Topology};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::Result;
use crate::sample::peak_rss_bytes;
use crate::work::{CALL_TIME, PROCESSED_KEYS, Steps};

pub const WEIGHTS: [u32; 2] = [9, 1];
const URGENT_RECORDS: usize = 1_000;
const URGENT_INTERVAL: Duration = Duration::from_millis(3);
/// So many urgent records then come at once, to compete with the low ones.
const BURST_RECORDS: u64 = 200_000;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Urgency {
    /// From before an urgent record is sent until a `read_committed` consumer has its output.
    pub p99_ms: f64,
    /// Of the records that were taken while both inputs had a backlog.
    pub low_percent: f64,
}

#[derive(Serialize, Deserialize)]
pub struct StateUse {
    pub keys: u64,
    pub keys_per_second: f64,
    pub peak_mib: f64,
    pub restored_at_restart: u64,
}

/// What a topology over one input needs around it. Its state's topic is deleted with it.
pub struct Bed {
    config: Config,
    input: String,
    group: String,
    runtime: Runtime,
    _folder: TempDir,
}

impl Bed {
    pub fn new(config: Config, input: &str) -> Result<Self> {
        let folder = TempDir::new()?;
        let config = config.set("state.dir", folder.path().to_string_lossy())?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_time().build()?;
        Ok(Self { config, input: input.into(), group: format!("{:08x}", fastrand::u32(..)), runtime, _folder: folder })
    }

    pub fn source(&self) -> Topology {
        Topology::source(&self.input, &self.group)
    }

    /// It has one shard, since this process has one core.
    pub fn topology(&self, source: Topology, steps: Steps) -> Topology {
        let handle = self.runtime.handle().clone();
        let source = source.format(Format::Raw).on_shard_start(move || std::mem::forget(handle.enter()));
        let processed = match steps {
            Steps::Call => source.call(Call::future(|_| async {
                tokio::time::sleep(CALL_TIME).await;
                Ok(())
            })),
            Steps::Total => source.state(&self.group).process_with(|message, context| {
                let key = message.key().unwrap_or_default();
                let before = context.get(key).and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_be_bytes);
                let total = (before + u64::from(message.content()[0])).to_be_bytes();
                context.put(key, total);
                message.set_content(total);
                Ok(())
            }),
        };
        processed.sink(&format!("{}.high", self.input))
    }

    pub fn run_to_end(&self, topology: Topology) -> Result<Progress> {
        let router = topology.until_end().start(&self.config)?;
        router.finished().wait()?;
        Ok(router.progress())
    }
}

impl Drop for Bed {
    fn drop(&mut self) {
        let _ = Admin::connect(&self.config).and_then(|admin| admin.delete_topic(&self.group));
    }
}

/// `input` holds the backlog. Urgent records go through the empty topic `{input}.normal`, and are marked by their length.
pub fn urgent(config: Config, input: &str) -> Result<()> {
    let bed = Bed::new(config, input)?;
    let urgent = format!("{input}.normal");
    let taken = Arc::new([AtomicU64::new(0), AtomicU64::new(0)]);
    let counted = taken.clone();
    let sources = Topology::weighted_sources([&*urgent, input].into_iter().zip(WEIGHTS), &bed.group);
    let counting = sources.errors_to(&format!("{input}.errors")).map(move |message| {
        counted[usize::from(message.content().len() != size_of::<u64>())].fetch_add(1, Relaxed);
    });
    let producer = Producer::connect(&bed.config)?;
    let mut outputs = Consumer::builder().topic(&format!("{input}.high")).format(Format::Raw).connect(&bed.config)?;
    let router = bed.topology(counting, Steps::Call).start(&bed.config)?;
    outputs.poll(PATIENCE)?.ok_or("the backlog does not move")?;

    let began = Instant::now();
    let send = || {
        let key = format!("key-{}", fastrand::u64(..PROCESSED_KEYS));
        drop(producer.send(Record::new(&urgent, &(began.elapsed().as_micros() as u64).to_be_bytes()).key(&key)));
    };
    let mut micros = Vec::new();
    std::thread::scope(|scope| -> Result<()> {
        scope.spawn(|| {
            for _ in 0..URGENT_RECORDS {
                send();
                std::thread::sleep(URGENT_INTERVAL);
            }
        });
        while micros.len() < URGENT_RECORDS {
            let mut batch = outputs.poll(PATIENCE)?.ok_or("the urgent records do not come")?;
            while let Some(message) = batch.next_message() {
                let sent = message?.content().try_into().map(u64::from_be_bytes);
                micros.extend(sent.map(|sent| began.elapsed().as_micros() as u64 - sent));
            }
        }
        Ok(())
    })?;
    micros.sort_unstable();

    (0..BURST_RECORDS).for_each(|_| send());
    producer.flush().wait()?;
    let look = || taken.each_ref().map(|count| count.load(Relaxed));
    let [urgent_before, low_before] = look();
    while look()[0] < BURST_RECORDS * 9 / 10 && began.elapsed() < PATIENCE {
        std::thread::sleep(CALL_TIME);
    }
    let [urgent, low] = look();
    if router.progress().lag < BURST_RECORDS {
        return Err("the backlog has run out".into());
    }
    let low_percent = 100.0 * (low - low_before) as f64 / (low - low_before + urgent - urgent_before) as f64;
    println!(
        "{}",
        serde_json::to_string(&Urgency { p99_ms: micros[URGENT_RECORDS * 99 / 100] as f64 / 1e3, low_percent })?
    );
    Ok(())
}

/// Each record of `input` has a key of its own.
pub fn state(config: Config, input: &str) -> Result<()> {
    let bed = Bed::new(config, input)?;
    let began = Instant::now();
    let keys = bed.run_to_end(bed.topology(bed.source(), Steps::Total))?.routed;
    let keys_per_second = keys as f64 / began.elapsed().as_secs_f64();
    let peak_mib = (peak_rss_bytes()? >> 20) as f64;

    // A record for every partition, so that the second run needs all its state.
    let producer = Producer::connect(&bed.config)?;
    (0..100).for_each(|key| drop(producer.send(Record::new(input, "1").key(&key.to_string()))));
    producer.flush().wait()?;
    let restored_at_restart = bed.run_to_end(bed.topology(bed.source(), Steps::Total))?.restored;
    println!("{}", serde_json::to_string(&StateUse { keys, keys_per_second, peak_mib, restored_at_restart })?);
    Ok(())
}
