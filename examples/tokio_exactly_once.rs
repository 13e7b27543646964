//! Reads a topic, works on its messages concurrently on tokio, and writes the results exactly once.
//!
//! `cargo run --example tokio_exactly_once -- BROKERS FROM TO INSTANCE [KEY=VALUE]...`
//!
//! Processes with different instance names share the work. One that is killed is started again under its name.

use std::time::Duration;

use oms_engine::{Config, Consumer, ErrorKind, Format, OwnedMessage, Producer, Record};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Stands for a call to another service. After a failed commit it is made again, so it must be safe to repeat.
async fn shout(message: &OwnedMessage) -> Vec<u8> {
    tokio::time::sleep(Duration::from_millis(10)).await;
    message.value().unwrap_or_default().to_ascii_uppercase()
}

async fn run(config: Config, from: &str, to: &str, instance: &str) -> Result<()> {
    let id = format!("{from}-{instance}");
    // This comes first: it aborts the transaction that a killed predecessor has left open.
    let producer = Producer::builder().transactional_id(&id).connect_async(&config).await?;
    let reading = Consumer::builder().topic(from).group(from).instance(&id).format(Format::Raw);
    let mut consumer = reading.connect_async(&config).await?;
    loop {
        let batch = consumer.next_batch().await?;
        let offsets = batch.offsets();
        let tasks = Vec::from_iter(batch.map(|message| tokio::spawn(async move { (shout(&message).await, message) })));
        // Results are sent in the order of their messages, so each key keeps its order.
        for task in tasks {
            let (result, message) = task.await?;
            producer.send_async(message.pass_on(Record::new(to, &result))).await;
        }
        match producer.commit_with(offsets).await {
            // The batch comes again, here or at another instance.
            Err(error) if error.kind() == ErrorKind::Interrupted => producer.abort().await?,
            result => result?,
        }
    }
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [brokers, from, to, instance, settings @ ..] = &arguments[..] else {
        return Err("give BROKERS FROM TO INSTANCE [KEY=VALUE]...".into());
    };
    let mut config = Config::new(brokers)?;
    for setting in settings {
        let (key, value) = setting.split_once('=').ok_or("write a setting as KEY=VALUE")?;
        config = config.set(key, value)?;
    }
    tokio::runtime::Builder::new_multi_thread().enable_time().build()?.block_on(run(config, from, to, instance))
}
