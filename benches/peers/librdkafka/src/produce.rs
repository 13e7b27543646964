//! Produces through librdkafka's cheapest calls: many records at once to one partition, with borrowed values.

use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use peer_common::{
    Compression, LINGER, Load, Measurement, Meter, Payloads, ProduceOptions, Record, Result, StickyPartition,
};
use rdkafka::bindings as native;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::RDKafkaType;

use crate::client::{Client, NO_ERROR};

/// Neither `RD_KAFKA_MSG_F_COPY` nor `RD_KAFKA_MSG_F_FREE`.
const BORROW_VALUES: i32 = 0;
const ANY_PARTITION: i32 = -1;
const REPORT_WAIT_MS: i32 = 100;
/// A new client asks for its producer id on a timer of 500 ms, and no call waits for that. Records would.
const PRODUCER_ID_WAIT: Duration = Duration::from_millis(700);

pub fn round(options: &ProduceOptions, payloads: Payloads, topic: &str) -> Result<Measurement> {
    let codec = match options.compression {
        Compression::Lz4 => "lz4",
        Compression::None => "none",
    };
    let queue_records = options.queue_records.map(|records| records.to_string());
    let mut settings = vec![
        ("acks", "all"),
        ("enable.idempotence", "true"),
        ("max.in.flight", "5"),
        ("batch.size", "65536"),
        ("linger.ms", "5"),
        ("compression.type", codec),
        ("queue.buffering.max.kbytes", "131072"),
    ];
    settings.extend(queue_records.as_deref().map(|records| ("queue.buffering.max.messages", records)));
    if options.keys.is_some() {
        // Every broker will be needed, so it is connected to before the first record.
        settings.extend([("partitioner", "murmur2_random"), ("enable.sparse.connections", "false")]);
    }
    if let Some(ca) = &options.ca {
        settings.extend([
            ("security.protocol", "ssl"),
            ("ssl.ca.location", ca.to_str().ok_or("the authority's path is not UTF-8")?),
            // The broker's name may also stand for an IPv6 address, on which it does not listen.
            ("broker.address.family", "v4"),
        ]);
    }
    let client = Client::new(RDKafkaType::RD_KAFKA_PRODUCER, &options.bootstrap_server, topic, &settings)?;
    let mut meter = Meter::start();
    client.await_metadata(topic)?;
    thread::sleep(PRODUCER_ID_WAIT);
    meter.start_wall_clock();

    let mut producer =
        Producer { client, meter, paced: options.throughput.is_some(), epoch: Instant::now(), offered: Vec::new() };
    let load = Load::start(options, payloads);
    if options.keys.is_some() && !producer.paced {
        producer.send_by_key(load, options.partitions)?;
    } else {
        producer.send_all(load, options.partitions)?;
    }
    while producer.meter.records() < options.num_records {
        producer.collect_reports(REPORT_WAIT_MS)?;
    }
    Ok(producer.meter.stop())
}

struct Producer {
    client: Client,
    meter: Meter,
    /// Naming the partition saves CPU, but leaves each batch just short of full, so that it lingers. At a fixed rate,
    /// where latency is what counts, librdkafka's own partitioner chooses.
    paced: bool,
    /// A timed record's opaque pointer holds one more than the nanoseconds from here to its start. Others' are null.
    epoch: Instant,
    /// Records for one partition that librdkafka has not taken yet.
    offered: Vec<native::rd_kafka_message_t>,
}

impl Producer {
    fn send_all(&mut self, mut load: Load, partitions: i32) -> Result<()> {
        let mut sticky = StickyPartition::new(partitions);
        while !load.is_exhausted() {
            for _ in 0..load.due() {
                let record = load.take();
                let partition = sticky.current();
                if sticky.place(&record) != partition {
                    self.hand_over(partition)?;
                }
                self.offered.push(self.message(&record));
            }
            self.hand_over(sticky.current())?;
            // librdkafka waits in whole milliseconds, but unlike a sleep its wait ends with an acknowledgement.
            let pause = load.pause();
            if pause.as_millis() == 0 {
                thread::sleep(pause);
            }
            self.collect_reports(pause.as_millis() as i32)?;
        }
        Ok(())
    }

    /// At full rate, sorts records by partition for up to one linger, and hands each partition's over in one call.
    /// Left to its own partitioner, librdkafka takes a lock for every record, and wakes a broker's thread for most.
    fn send_by_key(&mut self, mut load: Load, partitions: i32) -> Result<()> {
        let mut sorted = vec![Vec::new(); partitions as usize];
        while !load.is_exhausted() {
            let began = Instant::now();
            for _ in 0..load.due() {
                let record = load.take();
                sorted[self.partition_for(record.key.unwrap_or_default(), partitions)].push(self.message(&record));
                // Only a timed record has read the clock.
                if record.timed_from.is_some_and(|now| now - began >= LINGER) {
                    break;
                }
            }
            for (messages, partition) in sorted.iter_mut().zip(0..) {
                mem::swap(&mut self.offered, messages);
                self.hand_over(partition)?;
            }
        }
        Ok(())
    }

    fn partition_for(&self, key: &[u8], partitions: i32) -> usize {
        let unused = ptr::null_mut();
        // SAFETY: the topic is live, the key has that many bytes, and this partitioner reads neither opaque pointer.
        let partition = unsafe {
            native::rd_kafka_msg_partitioner_murmur2(
                self.client.topic,
                key.as_ptr().cast(),
                key.len(),
                partitions,
                unused,
                unused,
            )
        };
        partition as usize
    }

    fn message(&self, record: &Record) -> native::rd_kafka_message_t {
        let opaque = record.timed_from.map_or(0, |start| (start - self.epoch).as_nanos() as usize + 1);
        // SAFETY: the structure holds integers, pointers and an error code of which zero is "none".
        let blank = unsafe { mem::zeroed() };
        native::rd_kafka_message_t {
            key: record.key.map_or(ptr::null_mut(), |key| key.as_ptr().cast_mut().cast()),
            key_len: record.key.map_or(0, <[u8]>::len),
            payload: record.value.as_ptr().cast_mut().cast(),
            len: record.value.len(),
            _private: ptr::without_provenance_mut(opaque),
            ..blank
        }
    }

    /// Waits until librdkafka's buffer has taken all that is offered.
    fn hand_over(&mut self, partition: i32) -> Result<()> {
        let partition = if self.paced { ANY_PARTITION } else { partition };
        while !self.offered.is_empty() {
            let (messages, count) = (self.offered.as_mut_ptr(), self.offered.len() as i32);
            // SAFETY: the topic is live, and there are `count` messages, whose bytes live for ever and are only read.
            unsafe { native::rd_kafka_produce_batch(self.client.topic, partition, BORROW_VALUES, messages, count) };
            self.offered.retain(|message| message.err != NO_ERROR);
            match self.offered.first().map(|message| RDKafkaErrorCode::from(message.err)) {
                None => self.collect_reports(0)?,
                Some(RDKafkaErrorCode::QueueFull) => self.collect_reports(REPORT_WAIT_MS)?,
                Some(error) => return Err(format!("a record was refused: {error}").into()),
            }
        }
        Ok(())
    }

    /// Waits for the first report only.
    fn collect_reports(&mut self, mut wait_ms: i32) -> Result<()> {
        while let Some(mut report) = self.client.poll(mem::take(&mut wait_ms))? {
            let now = self.epoch.elapsed();
            while let Some(message) = report.next_message() {
                self.meter.count(1, message.len);
                if let Some(start) = message._private.addr().checked_sub(1) {
                    self.meter.record_latency(now - Duration::from_nanos(start as u64));
                }
            }
        }
        Ok(())
    }
}
