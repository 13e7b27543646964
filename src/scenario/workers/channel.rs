//! The topic through which a coordinator and its workers meet. All of them use its first partition.
//!
//! A message is JSON, cut into records. Their keys read `VERSION/AUDIENCE/SENDER/PART/PARTS`.

use std::collections::{BTreeMap, VecDeque};
use std::marker::PhantomData;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::admin::{Cluster, TopicShape};
use crate::config::{Acks, Config, Reset};
use crate::error::{Error, ErrorKind, Result};
use crate::format::{Format, Record};
use crate::time::Time;
use crate::{Consumer, Position, Producer, driver};

pub(crate) const DEFAULT_TOPIC: &str = "oms-workers";
const VERSION: &str = "1";
const PART_BYTES: usize = 256 << 10;
/// For one message, and for all that are partly received.
const MESSAGE_BYTES_MAX: usize = 512 << 20;
const PARTIAL_MESSAGES_MAX: usize = 1_024;
const POOL_BYTES: usize = 16 << 20;
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// Nothing in the topic is of use once its run is over.
const TOPIC_CONFIGS: [(&str, &str); 3] =
    [("retention.ms", "3600000"), ("segment.ms", "600000"), ("segment.bytes", "67108864")];

/// Where to meet.
#[derive(Clone)]
pub(crate) struct Venue {
    pub config: Config,
    pub topic: String,
}

pub(super) trait Message: Serialize + DeserializeOwned {
    const AUDIENCE: &str;
}

pub(super) struct Received<M> {
    pub sender: u64,
    pub at: Time,
    pub message: M,
}

pub(super) struct Channel<In, Out> {
    /// Tells this process from every other.
    pub id: u64,
    topic: String,
    producer: Producer,
    consumer: Consumer,
    /// By sender: how many parts have come, and their bytes.
    partial: BTreeMap<u64, (usize, Vec<u8>)>,
    /// Those of the last batch that have not been taken.
    received: VecDeque<Received<In>>,
    has_warned: bool,
    sends: PhantomData<Out>,
}

impl<In: Message, Out: Message> Channel<In, Out> {
    /// Creates the topic if it is missing. Only what is written from about now on is received.
    pub fn open(Venue { config, topic }: &Venue) -> Result<Self> {
        // The load's tuning is not for these messages, which must be prompt and must not be lost.
        let config = Config {
            acks: Acks::All,
            idempotence: true,
            linger: Duration::ZERO,
            delivery_timeout: SEND_TIMEOUT,
            send_pool_bytes: POOL_BYTES,
            fetch_pool_bytes: POOL_BYTES,
            reset: Reset::Latest,
            pins_shards: false,
            // These threads compete with the load. The two sides notice silence by themselves.
            stall_timeout: Duration::from_secs(3_600),
            zero_copy: false,
            ..config.tuned(&Config::default().tuning())?
        };
        let mut cluster = Cluster::connect(&config)?;
        let missing = cluster.missing(std::slice::from_ref(topic))?;
        let configs = TOPIC_CONFIGS.map(|(key, value)| (key.into(), value.into())).into();
        cluster.create_for_run(&missing, &TopicShape { partitions: Some(1), replicas: None, configs })?;
        let consumer = Consumer::builder().format(Format::Raw).assign_at(topic, 0, Position::Latest);
        Ok(Self {
            id: fastrand::u64(..),
            topic: topic.clone(),
            producer: Producer::connect(&config)?,
            consumer: consumer.connect(&config)?,
            partial: BTreeMap::new(),
            received: VecDeque::new(),
            has_warned: false,
            sends: PhantomData,
        })
    }

    /// It does not wait for the brokers. The other side notices a message that is lost.
    pub fn send(&self, message: &Out) -> Result<()> {
        let text = serde_json::to_vec(message).expect("messages have only plain data");
        if text.len() > MESSAGE_BYTES_MAX {
            return Err(Error::config("a message for the workers' topic is over 512 MiB", "Use smaller payload files"));
        }
        let parts = text.len().div_ceil(PART_BYTES);
        for (part, bytes) in text.chunks(PART_BYTES).enumerate() {
            let key = format!("{VERSION}/{}/{}/{part}/{parts}", Out::AUDIENCE, self.id);
            drop(self.producer.send(Record::new(&self.topic, bytes).key(&key).partition(0)));
        }
        Ok(())
    }

    /// Like [`send`](Self::send), and waits until the brokers have it.
    pub fn deliver(&self, message: &Out) -> Result<()> {
        self.send(message)?;
        self.producer.flush().wait()
    }

    /// Returns `None` if nothing for this side has come. It may do so before `timeout`.
    pub fn receive(&mut self, timeout: Duration) -> Result<Option<Received<In>>> {
        if self.received.is_empty()
            && let Some(mut batch) = self.consumer.poll(timeout)?
        {
            let at = driver::now();
            while let Some(record) = batch.next_message() {
                let record = record?;
                self.take_in(record.key().unwrap_or_default(), record.original_value().unwrap_or_default(), at);
            }
        }
        Ok(self.received.pop_front())
    }

    fn take_in(&mut self, key: &[u8], bytes: &[u8], at: Time) {
        let fields = Vec::from_iter(str::from_utf8(key).unwrap_or_default().splitn(5, '/'));
        let [VERSION, audience, sender, part, parts] = fields[..] else { return self.warn_of_stranger() };
        let (Ok(sender), Ok(part), Ok(parts)) = (sender.parse(), part.parse::<usize>(), parts.parse::<usize>()) else {
            return self.warn_of_stranger();
        };
        if audience != In::AUDIENCE {
            return;
        }
        let (count, mut text) = self.partial.remove(&sender).filter(|_| part > 0).unwrap_or_default();
        if count != part {
            return;
        }
        text.extend_from_slice(bytes);
        if part + 1 < parts {
            let held: usize = self.partial.values().map(|(_, text)| text.len()).sum();
            if held + text.len() > MESSAGE_BYTES_MAX || self.partial.len() == PARTIAL_MESSAGES_MAX {
                return self.partial.clear();
            }
            return drop(self.partial.insert(sender, (part + 1, text)));
        }
        match serde_json::from_slice(&text) {
            Ok(message) => self.received.push_back(Received { sender, at, message }),
            Err(_) => self.warn_of_stranger(),
        }
    }

    fn warn_of_stranger(&mut self) {
        if !std::mem::replace(&mut self.has_warned, true) {
            let cause =
                format_args!("topic '{}' has records that this version cannot read, which are ignored", self.topic);
            tracing::warn!(
                "{}",
                Error::new(ErrorKind::Input, cause, "Use one version everywhere, and a topic for this alone")
            );
        }
    }
}
