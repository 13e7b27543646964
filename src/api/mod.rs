//! The handles that programs hold. Each runs a job set on an engine of its own, and talks to it from any thread.

mod consumer;
mod engine_handle;
mod pending;
mod producer;
mod topology;

#[cfg(test)]
pub(crate) use consumer::harness::TestConsumer;
pub use consumer::{Batch, Consumer, ConsumerBuilder, ConsumerEvent, Offsets, OwnedMessage, PartitionPosition};
#[cfg(feature = "testing")]
pub(crate) use pending::block_for;
pub use pending::{Completion, Delivery, Receipt};
#[cfg(test)]
pub(crate) use producer::harness::TestProducer;
pub use producer::{Producer, ProducerBuilder, ProducerStatistics};
#[cfg(feature = "testing")]
pub(crate) use topology::{Assembly, Setup};
pub use topology::{Call, Progress, RunningTopology, Topology};

use crate::error::{Error, Result};

/// For ids that go on the wire, and into logs.
fn check_id(what: &str, id: &str) -> Result<()> {
    if (1..=512).contains(&id.len()) && !id.contains(char::is_control) {
        return Ok(());
    }
    Err(Error::config(format_args!("'{id:.100}' is not a valid {what}"), "Use 1 to 512 printable characters"))
}
