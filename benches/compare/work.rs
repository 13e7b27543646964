//! What is compared: each kind of work, and who takes it on.

use std::time::Duration;

use crate::common::Payload::{self, Avro, Json, Small, Standard};
use crate::contender::*;

pub const ORDER_SCHEMA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/common/order.avsc");
pub const FIXED_RATE: u64 = 50_000;
const STEADY_RECORDS: u64 = 2 * FIXED_RATE;
pub const KEYS: u32 = 100_000;
pub const PROCESSED_KEYS: u64 = 10_000;
pub const PROCESSED_PARTITIONS: u32 = 4;
pub const CALL_TIME: Duration = Duration::from_millis(10);
pub const WIDE_NODES: u32 = 60;
const WIDE_PARTITIONS: u32 = 960;
const SPARSE_PARTITIONS: u32 = 1_000;
/// So many keys fill so many partitions, and leave the others empty.
const SPARSE_KEYS: u32 = 4;
/// Both a batch and a partition's share of a fetch. Small fetches show what the empty partitions add to each.
pub const SPARSE_BATCH_BYTES: u32 = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Broker {
    Discard,
    /// A discarding broker of [`WIDE_NODES`] nodes.
    Wide,
    Kafka,
    KafkaTls,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Job {
    Produce(Broker),
    /// At [`FIXED_RATE`], for the latency.
    ProduceSteadily(Broker),
    Consume(Input),
    Route,
    Process(Steps),
    ProduceWithoutSockets,
}

/// What a topology does with each record of [`PROCESSED_KEYS`] keys, before it writes it to one output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Steps {
    /// It waits for [`CALL_TIME`].
    Call,
    /// It adds the value's first byte to its key's total, which becomes the value.
    Total,
}

/// How the engine has filled the topic that consumers read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Input {
    Default,
    Lz4OnEveryBatch,
    /// A backlog in a few partitions of many.
    Sparse,
}

impl Input {
    pub fn producer_options(self) -> String {
        match self {
            Self::Default => String::new(),
            Self::Lz4OnEveryBatch => ENGINE_EVERY_BATCH.options.into(),
            Self::Sparse => format!("--keys {SPARSE_KEYS} -X batch.size={SPARSE_BATCH_BYTES}"),
        }
    }
}

pub struct Work {
    /// What `--only` takes, and targets refer to.
    pub id: &'static str,
    pub job: Job,
    pub payload: Payload,
    pub records: u64,
    /// Whether each record has one of [`KEYS`] keys.
    pub is_keyed: bool,
    pub contenders: Vec<Contender>,
}

impl Work {
    /// The works without Apache Kafka come first, so that its JVM does not run beside them.
    pub fn all() -> Vec<Self> {
        [Self::without_keys(), Self::with_keys(), Self::with_kafka()].into_iter().flatten().collect()
    }

    fn new(id: &'static str, job: Job, payload: Payload, records: u64, contenders: &[&[Contender]]) -> Self {
        Self { id, job, payload, records, is_keyed: false, contenders: contenders.concat() }
    }

    fn without_keys() -> Vec<Self> {
        use {Broker::*, Job::*};
        let variants = [ENGINE_EVERY_BATCH, ENGINE_ZERO_COPY, MANY_PARTITIONS, MANY_SHARDS, LIBRARY_PRODUCER, SOCKET];
        let engines = &[&[ENGINE, EPOLL, GLOMMIO], &variants[..]].concat();
        let engines = &Vec::from_iter(engines.iter().map(|contender| contender.times(4.0)));
        let socketless = &[ENGINE, TWO_CORES].map(Contender::without_baseline);
        vec![
            Self::new("socketless", ProduceWithoutSockets, Standard, 4_000_000, &[socketless]),
            Self::new("discard-standard", Produce(Discard), Standard, 200_000, &[engines, PRODUCERS]),
            Self::new("discard-small", Produce(Discard), Small, 1_500_000, &[engines, PRODUCERS]),
            Self::new("steady-discard", ProduceSteadily(Discard), Standard, STEADY_RECORDS, &[DRIVERS, FAST_PRODUCERS]),
        ]
    }

    fn with_keys() -> Vec<Self> {
        use {Broker::*, Job::*};
        let narrow = &[ENGINE.without_baseline(), EPOLL, ENGINE_EVERY_BATCH].map(|contender| contender.times(3.0));
        let engines = &[ENGINE, EPOLL, ENGINE_EVERY_BATCH];
        let all_drivers = &[ENGINE, EPOLL, GLOMMIO, ENGINE_EVERY_BATCH];
        let wide = &all_drivers.map(|contender| contender.times(2.0));
        let standard_peers = &[LIBRDKAFKA_WIDE.times(0.6), JAVA_WIDE.times(0.3), FRANZ_GO, BARNABAS_PLAIN];
        let small_peers = &[LIBRDKAFKA_WIDE.times(0.5), JAVA_WIDE.times(0.1), FRANZ_GO, BARNABAS_PLAIN.times(2.0)];
        let steady_peers = &[LIBRDKAFKA_WIDE, JAVA_WIDE, FRANZ_GO, BARNABAS_PLAIN];
        let steadily = ProduceSteadily(Wide);
        let works = [
            Self::new("keyed-standard", Produce(Discard), Standard, 120_000, &[narrow, FAST_PRODUCERS]),
            Self::new("keyed-small", Produce(Discard), Small, 800_000, &[narrow, FAST_PRODUCERS]),
            Self::new("wide-standard", Produce(Wide), Standard, 100_000, &[wide, standard_peers]),
            Self::new("wide-small", Produce(Wide), Small, 600_000, &[wide, small_peers]),
            Self::new("wide-steady-standard", steadily, Standard, STEADY_RECORDS, &[engines, steady_peers]),
            Self::new("wide-steady-small", steadily, Small, STEADY_RECORDS, &[all_drivers, steady_peers]),
        ];
        works.into_iter().map(|work| Self { is_keyed: true, ..work }).collect()
    }

    fn with_kafka() -> Vec<Self> {
        use {Broker::*, Input::*, Job::*};
        let engines = &[ENGINE, EPOLL, ENGINE_EVERY_BATCH];
        let all_drivers = &[ENGINE, EPOLL, GLOMMIO, ENGINE_EVERY_BATCH];
        let consumers = &[LIBRDKAFKA, JAVA, FRANZ_GO, BARNABAS];
        // The size of barnabas's fetches cannot be set.
        let sparse = &[ENGINE, EPOLL, LIBRDKAFKA, JAVA, FRANZ_GO];
        vec![
            Self::new("kafka-standard", Produce(Kafka), Standard, 150_000, &[engines, PRODUCERS]),
            Self::new("kafka-small", Produce(Kafka), Small, 1_500_000, &[engines, PRODUCERS]),
            Self::new("kafka-json", Produce(Kafka), Json, 300_000, &[&[ENGINE, ENGINE_PLAIN], PRODUCERS]),
            Self::new("tls", Produce(KafkaTls), Standard, 80_000, &[all_drivers, FAST_PRODUCERS]),
            Self::new(
                "consume-standard",
                Consume(Default),
                Standard,
                500_000,
                &[DRIVERS, &[LIBRARY_CONSUMER], consumers],
            ),
            Self::new(
                "consume-small",
                Consume(Default),
                Small,
                4_000_000,
                &[&[ENGINE, EPOLL, LIBRARY_CONSUMER], consumers],
            ),
            Self::new("consume-lz4-standard", Consume(Lz4OnEveryBatch), Standard, 400_000, &[&[ENGINE], consumers]),
            Self::new("consume-lz4-small", Consume(Lz4OnEveryBatch), Small, 3_000_000, &[&[ENGINE], consumers]),
            Self::new("route", Route, Standard, 150_000, &[all_drivers, &[STREAMS]]),
            Self::new("route-json", Route, Json, 300_000, &[&[ENGINE, STREAMS]]),
            Self::new("route-avro", Route, Avro, 300_000, &[&[ENGINE.without_baseline(), STREAMS]]),
            Self::new("call", Process(Steps::Call), Small, 200_000, &[&[TOPOLOGY, PARALLEL_CONSUMER]]),
            Self::new("total", Process(Steps::Total), Small, 1_000_000, &[&[TOPOLOGY, STREAMS]]),
            Self::new(
                "steady-kafka",
                ProduceSteadily(Kafka),
                Standard,
                STEADY_RECORDS,
                &[&[ENGINE, EPOLL], FAST_PRODUCERS],
            ),
            Self::new("consume-sparse", Consume(Sparse), Standard, 6_000, &[sparse]),
        ]
    }

    pub fn broker(&self) -> Option<Broker> {
        match self.job {
            Job::Produce(broker) | Job::ProduceSteadily(broker) => Some(broker),
            Job::Consume(_) | Job::Route | Job::Process(_) => Some(Broker::Kafka),
            Job::ProduceWithoutSockets => None,
        }
    }

    pub fn partitions(&self) -> u32 {
        match self.job {
            Job::Produce(Broker::Wide) | Job::ProduceSteadily(Broker::Wide) => WIDE_PARTITIONS,
            Job::Consume(Input::Sparse) => SPARSE_PARTITIONS,
            Job::Process(_) => PROCESSED_PARTITIONS,
            _ => 16,
        }
    }

    pub fn is_steady(&self) -> bool {
        matches!(self.job, Job::ProduceSteadily(_))
    }

    pub fn records_for(&self, contender: &Contender) -> u64 {
        (self.records as f64 * contender.share) as u64
    }

    pub fn title(&self) -> String {
        let broker = match self.broker() {
            Some(Broker::Kafka) => "Apache Kafka".into(),
            Some(Broker::KafkaTls) => "Apache Kafka over TLS".into(),
            Some(Broker::Wide) => format!("{WIDE_NODES} discarding brokers with {WIDE_PARTITIONS} partitions"),
            Some(Broker::Discard) | None => "`broker --discard`".into(),
        };
        let keys = if self.is_keyed { " with keys" } else { "" };
        let job = match self.job {
            Job::Produce(_) => format!("Produce{keys} to {broker}"),
            Job::ProduceSteadily(_) => format!("Produce {FIXED_RATE} a second{keys} to {broker}"),
            Job::Consume(Input::Default) => "Consume and decode".into(),
            Job::Consume(Input::Lz4OnEveryBatch) => "Consume and decode, written with LZ4 on every batch".into(),
            Job::Consume(Input::Sparse) => {
                format!("Consume {SPARSE_PARTITIONS} partitions, of which {SPARSE_KEYS} hold records")
            }
            Job::Route if self.payload == Standard => "Route exactly once".into(),
            Job::Route => "Route exactly once on one field".into(),
            Job::Process(Steps::Call) => format!("Process exactly once, with a call of {CALL_TIME:?}"),
            Job::Process(Steps::Total) => "Keep a running total exactly once".into(),
            Job::ProduceWithoutSockets => "Produce without sockets".into(),
        };
        format!("{job}: {}", self.payload.name())
    }
}
