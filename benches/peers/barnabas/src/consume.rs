//! Consumes with assigned partitions. barnabas always checks CRCs, and its fetch sizes cannot be set.

use std::slice;

use barnabas_glommio::{Consumer, ConsumerRecords, EARLIEST, Glommio, IsolationLevel};
use peer_common::{ConsumeOptions, Measurement, Meter, Result};

use crate::CLIENT_ID;

pub async fn round(options: &ConsumeOptions, topic: &str) -> Result<Measurement> {
    let bootstrap = slice::from_ref(&options.bootstrap_server);
    let mut consumer = Consumer::new(Glommio, bootstrap, CLIENT_ID, IsolationLevel::ReadCommitted).await?;
    let mut meter = Meter::start();
    for partition in 0..options.partitions {
        consumer.assign(topic, partition, EARLIEST).await?;
    }
    while meter.records() < options.num_records {
        for record in consumer.poll().await?.iter().flat_map(ConsumerRecords::iter) {
            meter.consume(options, &record.value().unwrap_or_default())?;
        }
    }
    Ok(meter.stop())
}
