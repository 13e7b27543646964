//! Produces through `enqueue` and `flush`, the only calls with which barnabas keeps several requests in flight. They
//! take whole batches, so filling batches and lingering are done here.

use std::slice;
use std::time::Instant;

use barnabas_client::{Producer, Transport};
use barnabas_glommio::{CompressionCodec, Partitioner, ProducerRecord};
use peer_common::{
    BATCH_ROOM, Compression, LINGER, Load, Measurement, Meter, Payloads, ProduceOptions, Record, Result,
    StickyPartition,
};

use crate::CLIENT_ID;

/// Each has a batch for every partition.
const REQUESTS_PER_FLUSH: usize = 5;

pub async fn round(
    transport: impl Transport,
    options: &ProduceOptions,
    payloads: Payloads,
    topic: &str,
) -> Result<Measurement> {
    let mut producer = Producer::idempotent(transport, slice::from_ref(&options.bootstrap_server), CLIENT_ID).await?;
    producer.set_compression(match options.compression {
        Compression::Lz4 => CompressionCodec::Lz4,
        Compression::None => CompressionCodec::None,
    });
    let mut meter = Meter::start();
    // Only for the metadata that this fetches.
    producer.partition_for(topic, None).await?;
    meter.start_wall_clock();

    let open = (0..options.partitions).map(|_| Batch::default()).collect();
    let mut sender = Sender { producer, topic, meter, open, opened_at: None, enqueued: Tally::default() };
    let load = Load::start(options, payloads);
    if options.keys.is_some() {
        sender.send_by_key(load).await?;
    } else {
        sender.send_without_keys(load).await?;
    }
    Ok(sender.meter.stop())
}

struct Sender<'a, T: Transport> {
    producer: Producer<T>,
    topic: &'a str,
    meter: Meter,
    /// By partition.
    open: Vec<Batch>,
    /// When the open batches began to linger.
    opened_at: Option<Instant>,
    enqueued: Tally,
}

#[derive(Default)]
struct Batch {
    records: Vec<ProducerRecord>,
    value_bytes: usize,
    /// What it has taken of [`BATCH_ROOM`].
    batch_bytes: usize,
    timed_from: Vec<Instant>,
}

/// What the next flush acknowledges.
#[derive(Default)]
struct Tally {
    batches: usize,
    records: u64,
    bytes: usize,
    timed_from: Vec<Instant>,
}

impl<T: Transport> Sender<'_, T> {
    async fn send_without_keys(&mut self, mut load: Load) -> Result<()> {
        let mut sticky = StickyPartition::new(self.open.len() as i32);
        while !load.is_exhausted() {
            for _ in 0..load.due() {
                let record = load.take();
                let partition = sticky.current();
                if sticky.place(&record) != partition {
                    self.enqueue_full(partition).await?;
                    self.opened_at = None;
                    // The next partition takes over the emptied batch, whose memory is still in the cache.
                    self.open.swap(partition as usize, sticky.current() as usize);
                }
                self.append(sticky.current(), &record);
            }
            self.end_turn(&load).await?;
        }
        Ok(())
    }

    /// All open batches go together when the oldest has lingered, which makes the fewest requests.
    async fn send_by_key(&mut self, mut load: Load) -> Result<()> {
        let partitions = self.open.len() as i32;
        while !load.is_exhausted() {
            for count in 1..=load.due() {
                let record = load.take();
                let partition =
                    Partitioner::Murmur2.partition_for(record.key, partitions, &mut 0).ok_or("no partition")?;
                if self.open[partition as usize].batch_bytes + record.batch_bytes() > BATCH_ROOM {
                    self.enqueue_full(partition).await?;
                }
                self.append(partition, &record);
                // Reading the clock for every record would cost CPU.
                if count.is_multiple_of(1024) && self.has_lingered() {
                    break;
                }
            }
            self.end_turn(&load).await?;
        }
        Ok(())
    }

    /// Sends what is full or has lingered, and sleeps until the next record is due.
    async fn end_turn(&mut self, load: &Load) -> Result<()> {
        if load.is_exhausted() || self.has_lingered() {
            for partition in 0..self.open.len() as i32 {
                self.enqueue(partition).await?;
            }
            self.opened_at = None;
        }
        self.flush().await?;
        let pause = load.pause();
        if !pause.is_zero() {
            glommio::timer::sleep(pause).await;
        }
        Ok(())
    }

    fn has_lingered(&self) -> bool {
        self.opened_at.is_some_and(|opened_at| opened_at.elapsed() >= LINGER)
    }

    fn append(&mut self, partition: i32, record: &Record) {
        self.opened_at.get_or_insert_with(Instant::now);
        let batch = &mut self.open[partition as usize];
        batch.records.push(ProducerRecord::new(record.key.map(Into::into), Some(record.value.into())));
        batch.value_bytes += record.value.len();
        batch.batch_bytes += record.batch_bytes();
        batch.timed_from.extend(record.timed_from);
    }

    async fn enqueue_full(&mut self, partition: i32) -> Result<()> {
        self.enqueue(partition).await?;
        if self.enqueued.batches >= REQUESTS_PER_FLUSH * self.open.len() {
            self.flush().await?;
        }
        Ok(())
    }

    async fn enqueue(&mut self, partition: i32) -> Result<()> {
        let batch = &mut self.open[partition as usize];
        if batch.records.is_empty() {
            return Ok(());
        }
        self.producer.enqueue(self.topic, partition, &batch.records).await?;
        self.enqueued.batches += 1;
        self.enqueued.records += batch.records.len() as u64;
        self.enqueued.bytes += batch.value_bytes;
        self.enqueued.timed_from.append(&mut batch.timed_from);
        batch.records.clear();
        batch.value_bytes = 0;
        batch.batch_bytes = 0;
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        let Tally { batches, records, bytes, timed_from } = std::mem::take(&mut self.enqueued);
        if batches == 0 {
            return Ok(());
        }
        let acknowledged = self.producer.flush().await?.len();
        if acknowledged != batches {
            return Err(format!("{acknowledged} batches were acknowledged, of {batches} sent").into());
        }
        let now = Instant::now();
        self.meter.count(records, bytes);
        for start in timed_from {
            self.meter.record_latency(now - start);
        }
        Ok(())
    }
}
