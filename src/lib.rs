//! A thread-per-core Kafka engine, which speaks the wire protocol itself and needs no async runtime.
//!
//! | To | Use |
//! | --- | --- |
//! | read, process and write exactly once, with retries, a circuit breaker and an error topic | [`Topology`] |
//! | send records from any thread or task, in transactions or not | [`Producer`] |
//! | read records, seek, and commit by hand | [`Consumer`] |
//! | write JSON in the schemas of a Schema Registry | [`Serializer`] |
//! | name the cluster and its security, as in a `client.properties` | [`Config`] |
//! | look after topics, groups and transactions | [`Admin`] |
//! | test without a cluster | [`EmbeddedBroker`] |
//!
//! Each handle runs on threads of its own. Whatever takes time gives a [`Delivery`], a [`Completion`] or a
//! [`Pending`], which can be awaited on any runtime or waited for. Warnings go to the `tracing` crate.
//!
//! ```
//! use std::time::Duration;
//! use oms_engine::admin::NewTopic;
//! use oms_engine::{Admin, Config, Consumer, EmbeddedBroker, NewMessage, Producer, Record, Topology};
//!
//! let broker = EmbeddedBroker::builder().start()?;
//! let config = Config::new(&broker.address().to_string())?;
//! for topic in ["orders", "orders.urgent", "orders.later", "orders.errors"] {
//!     Admin::connect(&config)?.create_topic(&NewTopic::new(topic))?;
//! }
//!
//! let router = Topology::source("orders", "routers")
//!     .map(|order| order.set_metadata("seen", "yes"))
//!     .branch(|order| order.priority() >= 8, "orders.urgent")
//!     .sink("orders.later")
//!     .start(&config)?;
//!
//! let producer = Producer::connect(&config)?;
//! producer.send(Record::message("orders", NewMessage::new(9, "2 crates"))).wait()?;
//!
//! let mut consumer = Consumer::builder().topic("orders.urgent").group("billing").connect(&config)?;
//! let mut batch = consumer.poll(Duration::from_secs(300))?.expect("the order arrives");
//! let order = batch.next_message().expect("no batch is empty")?;
//! assert_eq!((order.content(), order.metadata("seen")), (&b"2 crates"[..], Some("yes")));
//! consumer.commit(&batch).wait()?;
//! router.stop().wait()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// The commands use parts of modules that the library has too.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

pub mod admin;
mod agenda;
mod api;
#[cfg(feature = "cli")]
mod audit;
mod background;
#[cfg_attr(all(feature = "testing", not(test)), allow(dead_code, unused_imports, reason = "as for `sim`"))]
mod broker;
#[cfg(feature = "cli")]
mod checkup;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod client;
mod config;
mod control;
mod driver;
mod engine;
mod error;
#[cfg(feature = "cli")]
mod flow;
mod format;
mod http;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod pipeline;
mod pool;
mod position;
mod printable;
mod registry;
#[cfg(feature = "cli")]
mod report;
mod rules;
#[cfg(feature = "cli")]
mod scenario;
mod shard;
#[cfg(feature = "testing")]
#[cfg_attr(not(test), allow(dead_code, reason = "our own simulations use more of it than users' do"))]
mod sim;
#[cfg(feature = "cli")]
mod skew;
mod spelling;
mod startup;
mod stats;
#[cfg(feature = "testing")]
pub mod testing;
mod time;
mod tls;
mod token;
#[cfg(feature = "cli")]
mod verdict;
mod workload;

pub use admin::Admin;
pub use api::{
    Batch, Call, Completion, Consumer, ConsumerBuilder, ConsumerEvent, Delivery, Offsets, OwnedMessage,
    PartitionPosition, Producer, ProducerBuilder, ProducerStatistics, Progress, Receipt, RunningTopology, Topology,
};
pub use background::Pending;
pub use config::Config;
pub use driver::{EmbeddedBroker, EmbeddedBrokerBuilder};
pub use error::{Error, ErrorKind, Result};
pub use format::{Field, Format, Message, NewMessage, Record, Schemas};
pub use pipeline::{Context, Event, Failure, Processor, Step, Verdict};
pub use position::Position;
pub use registry::{Serializer, SerializerBuilder};
pub use token::OAuthToken;
