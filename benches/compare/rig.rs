//! The cores, brokers and files that every round uses. All that is started here ends when it is dropped.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use core_affinity::CoreId;
use oms_engine::admin::NewTopic;
use oms_engine::{Admin, Config, Producer, Record};

use crate::Result;
use crate::process::{self, Process};
use crate::scratch::Scratch;
use crate::work::{Broker, WIDE_NODES};

pub const ENGINE: &str = env!("CARGO_BIN_EXE_oms-engine");

pub struct Rig {
    pub client_core: CoreId,
    pub broker_core: CoreId,
    discard: OnceCell<Cluster>,
    wide: OnceCell<Cluster>,
    kafka: OnceCell<Cluster>,
    pub scratch: Scratch,
}

impl Rig {
    /// Moves to the first core, and keeps the last for brokers. A child inherits the core of its parent.
    pub fn new(scratch: Scratch) -> Result<Self> {
        let [client_core, .., broker_core] = core_affinity::get_core_ids().unwrap_or_default()[..] else {
            return Err("the comparison needs two cores: one for the client, one for the broker".into());
        };
        core_affinity::set_for_current(client_core);
        Ok(Self {
            client_core,
            broker_core,
            discard: OnceCell::new(),
            wide: OnceCell::new(),
            kafka: OnceCell::new(),
            scratch,
        })
    }

    /// A broker starts when it is first needed. Even an idle JVM would disturb the works that come before.
    pub fn cluster(&self, broker: Broker) -> Result<&Cluster> {
        let cell = match broker {
            Broker::Discard => &self.discard,
            Broker::Wide => &self.wide,
            Broker::Kafka | Broker::KafkaTls => &self.kafka,
        };
        if let Some(cluster) = cell.get() {
            return Ok(cluster);
        }
        core_affinity::set_for_current(self.broker_core);
        let started = match broker {
            Broker::Discard => Cluster::discarding(1),
            Broker::Wide => Cluster::discarding(WIDE_NODES),
            Broker::Kafka | Broker::KafkaTls => Cluster::kafka(&self.scratch),
        };
        core_affinity::set_for_current(self.client_core);
        let cluster = started?;
        Ok(cell.get_or_init(|| cluster))
    }

    /// Where the contenders connect.
    pub fn listener(&self, broker: Broker) -> Result<Listener> {
        let cluster = self.cluster(broker)?;
        match broker {
            Broker::KafkaTls => Ok(cluster.tls.clone().ok_or("the broker has no TLS listener")?),
            _ => Ok(cluster.plaintext()),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.folder().join(name)
    }
}

#[derive(Clone)]
pub struct Listener {
    pub address: String,
    /// The authority to trust, as a PEM file. `None` means no TLS.
    pub ca: Option<PathBuf>,
}

pub struct Cluster {
    address: String,
    tls: Option<Listener>,
    config: Config,
    admin: Admin,
    _process: Option<Process>,
}

impl Cluster {
    fn discarding(nodes: u32) -> Result<Self> {
        let mut command = Command::new(ENGINE);
        command.args(["broker", "--discard", "--listen", "0", "--nodes", &nodes.to_string()]).stderr(Stdio::null());
        let (broker, _, mut output) = Process::start_piped(&mut command)?;
        Self::connect(output.next().ok_or("the broker did not start")??, Some(broker))
    }

    /// One broker serves with and without TLS, so that only one has to start and warm up.
    fn kafka(scratch: &Scratch) -> Result<Self> {
        let address = process::run(scratch.kafka_script().args(["up", "--secure"]))?;
        let secrets = PathBuf::from(process::run(scratch.kafka_script().arg("secrets"))?);
        let properties = std::fs::read_to_string(secrets.join("tls.properties"))?;
        let tls_address = properties.lines().find_map(|line| line.strip_prefix("bootstrap.servers="));
        let tls_address = tls_address.ok_or("tls.properties names no broker")?.to_owned();
        let tls = Listener { address: tls_address, ca: Some(secrets.join("ca.pem")) };
        Ok(Self { tls: Some(tls), ..Self::connect(address, None)? })
    }

    fn connect(address: String, process: Option<Process>) -> Result<Self> {
        let config = Config::new(&address)?;
        Ok(Self { admin: Admin::connect(&config)?, config, address, tls: None, _process: process })
    }

    pub fn plaintext(&self) -> Listener {
        Listener { address: self.address.clone(), ca: None }
    }

    pub fn topic(&self, name: String, partitions: u32) -> Result<Topic<'_>> {
        self.admin.create_topic(&NewTopic::new(&name).partitions(partitions))?;
        let topic = Topic { cluster: self, name };
        // Asking for its offsets waits until every leader serves. A peer that starts earlier may stall.
        topic.records()?;
        Ok(topic)
    }

    pub fn fresh_topic(&self, partitions: u32) -> Result<Topic<'_>> {
        self.topic(format!("compare-{:08x}", fastrand::u32(..)), partitions)
    }
}

#[derive(Clone, Copy)]
pub enum Keys {
    None,
    /// Drawn from so many.
    Random(u64),
    Distinct,
}

/// Deleted when dropped, so that what one round wrote is not flushed to disk during the next.
pub struct Topic<'a> {
    pub cluster: &'a Cluster,
    pub name: String,
}

impl Topic<'_> {
    pub fn records(&self) -> Result<u64> {
        Ok(oms_engine::internals::offsets_in(&self.cluster.config, &self.name)? as u64)
    }

    /// Adds `records` of `values`, in turn.
    pub fn fill(&self, values: &[Vec<u8>], keys: Keys, records: u64) -> Result<()> {
        let producer = Producer::connect(&self.cluster.config)?;
        let mut random = fastrand::Rng::with_seed(1);
        for (number, value) in (0..records).zip(values.iter().cycle()) {
            let record = Record::new(&self.name, value);
            drop(match keys {
                Keys::None => producer.send(record),
                Keys::Random(count) => producer.send(record.key(&format!("key-{}", random.u64(..count)))),
                // An odd factor scatters the numbers, and keeps them apart.
                Keys::Distinct => {
                    producer.send(record.key(&format!("{:016x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15))))
                }
            });
        }
        Ok(producer.flush().wait()?)
    }

    /// The topics that a router of this one writes to.
    pub fn outputs(&self, partitions: u32) -> Result<Vec<Self>> {
        let output = |route| self.cluster.topic(format!("{}.{route}", self.name), partitions);
        ["high", "normal", "low", "errors"].into_iter().map(output).collect()
    }
}

impl Drop for Topic<'_> {
    fn drop(&mut self) {
        let _ = self.cluster.admin.delete_topic(&self.name);
    }
}
