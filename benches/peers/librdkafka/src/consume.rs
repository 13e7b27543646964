//! Consumes through librdkafka's cheapest calls: no group, every partition on one queue, and a callback that is served
//! under one lock for all that the queue holds.

use std::ffi::c_void;
use std::slice;

use peer_common::{ConsumeOptions, Measurement, Meter, Result};
use rdkafka::bindings as native;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::RDKafkaType;

use crate::client::{Client, NO_ERROR};

const WAIT_MS: i32 = 100;

const SETTINGS: &[(&str, &str)] = &[
    ("isolation.level", "read_committed"),
    ("check.crcs", "true"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    // By default, fetching rests for a second whenever the queue has been full.
    ("fetch.queue.backoff.ms", "1"),
];

pub fn round(options: &ConsumeOptions, topic: &str) -> Result<Measurement> {
    let fetch_bytes = options.partition_fetch_bytes.to_string();
    let settings = [SETTINGS, &[("max.partition.fetch.bytes", &fetch_bytes)]].concat();
    let client = Client::new(RDKafkaType::RD_KAFKA_CONSUMER, &options.bootstrap_server, topic, &settings)?;
    let mut reader = Reader { options, meter: Meter::start(), outcome: Ok(()) };
    client.await_metadata(topic)?;

    let fetching = Fetching::start(client, options.partitions)?;
    while reader.outcome.is_ok() && reader.meter.records() < options.num_records {
        let (queue, reader) = (fetching.client.queue, (&raw mut reader).cast());
        // SAFETY: the queue is live, and the callback runs only within this call, on this thread.
        unsafe { native::rd_kafka_consume_callback_queue(queue, WAIT_MS, Some(on_message), reader) };
    }
    reader.outcome.map(|()| reader.meter.stop())
}

struct Reader<'a> {
    options: &'a ConsumeOptions,
    meter: Meter,
    outcome: Result<()>,
}

/// # Safety
///
/// `message` must be live, and `reader` must point to a [`Reader`] that nothing else is using.
unsafe extern "C" fn on_message(message: *mut native::rd_kafka_message_t, reader: *mut c_void) {
    // SAFETY: the caller promises both.
    let (message, reader) = unsafe { (&*message, &mut *reader.cast::<Reader>()) };
    if message.err != NO_ERROR {
        reader.outcome = Err(RDKafkaErrorCode::from(message.err).into());
        return;
    }
    let value = if message.payload.is_null() {
        &[]
    } else {
        // SAFETY: a live message's value has `len` bytes.
        unsafe { slice::from_raw_parts(message.payload.cast(), message.len) }
    };
    if let Err(error) = reader.meter.consume(reader.options, value) {
        reader.outcome = Err(error);
    }
}

/// A client whose first `partitions` are being fetched. It could not close while they are.
struct Fetching {
    client: Client,
    partitions: i32,
}

impl Fetching {
    fn start(client: Client, partitions: i32) -> Result<Self> {
        let (topic, queue, earliest) = (client.topic, client.queue, native::RD_KAFKA_OFFSET_BEGINNING.into());
        let mut fetching = Self { client, partitions: 0 };
        for partition in 0..partitions {
            // SAFETY: the topic and the queue are live.
            if unsafe { native::rd_kafka_consume_start_queue(topic, partition, earliest, queue) } != 0 {
                return Err(format!("partition {partition} cannot be fetched").into());
            }
            fetching.partitions += 1;
        }
        Ok(fetching)
    }
}

impl Drop for Fetching {
    fn drop(&mut self) {
        for partition in 0..self.partitions {
            // SAFETY: the topic is live, and this partition was started.
            unsafe { native::rd_kafka_consume_stop(self.client.topic, partition) };
        }
    }
}
